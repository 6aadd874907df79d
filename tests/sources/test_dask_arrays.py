"""Dask arrays as input, and as what open_array returns."""

from functools import partial

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import pytest
import xarray as xr

import ridgedask as rd
from ridgedask.sources.base import Graph
from ridgedask.sources.opening import open_source
from tests.support.checks import assert_exact
from tests.support.stores import write

SELECTIONS = [slice(13, 47), slice(-20, None), slice(None, None, -3), np.arange(60) % 3 > 0, [5, 59, 5, -2, 30]]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("rows", SELECTIONS, ids=["range", "tail", "step", "mask", "indices"])
@pytest.mark.parametrize("kind", ["store", "dask", "numpy"])
def test_open_array_transposes_and_then_selects(rows, kind, problem, tmp_path, finely_cut):
    x, y = problem
    source = {"store": write(tmp_path / "x", x.T, (3, 7)), "dask": da.from_array(x.T, (3, 7)), "numpy": x.T}[kind]
    array = rd.open_array(source, transpose=True, rows=rows)
    np.testing.assert_array_equal(array.compute(), x[rows])
    assert_exact(rd.Ridge().fit(array, y[rows]), x[rows], y[rows])


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    "rows", [slice(5, 5), slice(0, 9, 0), slice(0.5), [], [60], [-61], [0.5], [True, False], [[1]], 3], ids=str
)
def test_open_array_refuses_bad_rows(rows, problem, tmp_path):
    with pytest.raises(rd.InputError, match="rows"):
        rd.open_array(write(tmp_path / "x", problem[0]), rows=rows)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("opened", [rd.open_array, da.from_zarr])
def test_an_assignment_to_an_opened_array_counts(opened, problem, tmp_path):
    x, y = problem
    array = opened(write(tmp_path / "x", x, (7, 3)))
    array[5:20, 2] = x[5:20, 2] = 9.0
    assert_exact(rd.Ridge().fit(array, y), x, y)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("form", ["primal", "dual"])
def test_x_and_y_cut_from_one_table(form, problem, tmp_path, anywhere, finely_cut):
    table = da.from_zarr(write(tmp_path / "table", np.hstack(problem), (25, 4)))
    assert_exact(rd.Ridge(form=form).fit(table[:, :8], table[:, 8:]), *problem)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("form", ["primal", "dual"])
def test_persisted_arrays_are_used_and_left_unchanged(form, problem, anywhere):
    x, y = problem
    held_x, held_y = dask.persist(da.from_array(x, (25, 3)) + 0, da.from_array(y, 11) + 0)
    model = rd.Ridge(form=form).fit(held_x, held_y)
    assert_exact(model, x, y)
    for array in (held_x, 1 * held_x):
        np.testing.assert_allclose(model.predict(array).compute(), x @ model.coef_.T + model.intercept_)
    np.testing.assert_array_equal(held_x.compute(), x)


def test_unknown_sizes_are_found_without_changing_the_input(problem, anywhere):
    x, y = problem
    keep = da.from_array((x[:, 0] > 3) & (np.arange(60) >= 10), 10)
    lazy_x, lazy_y = da.from_array(x, (10, 3))[keep], da.from_array(y, 10)[keep]
    assert rd.Ridge().plan(lazy_x, lazy_y).n_samples is None
    assert_exact(rd.Ridge().fit(lazy_x, lazy_y), x[keep.compute()], y[keep.compute()])
    assert np.isnan(lazy_x.shape[0])


def test_a_block_of_the_wrong_shape_is_refused_whole_or_in_parts(problem, finely_cut):
    x, y = problem
    lying = da.from_delayed(dask.delayed(np.vstack)([y, y]), y.shape, float)
    for features in (da.from_array(x, -1), da.from_array(x, 10)):
        with pytest.raises(rd.InputError, match=r"has shape \(120, 2\), but its array declares \(60, 2\)"):
            rd.Ridge().fit(features, lying)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    "use",
    [
        lambda x: x,
        lambda x: rd.hstack([x, x]),
        lambda x: rd.open_array([x]),
        lambda x: rd.open_array(x, missing_value=-1),
    ],
    ids=["alone", "side by side", "listed", "converted"],
)
def test_a_block_that_its_declared_type_cannot_hold_is_refused(use, problem):
    x, y = problem
    with pytest.raises(rd.InputError, match="holds float64, but its array declares int8"):
        rd.Ridge().fit(use(da.from_array(x, 25).map_blocks(np.copy, dtype="i1")), y)
    narrow = x.astype("f4")
    wide = use(da.from_array(narrow, 25).map_blocks(np.copy, dtype="f8"))
    assert_exact(rd.Ridge().fit(wide, y), np.tile(narrow, wide.shape[1] // 8).astype("f8"), y)


def test_a_read_within_one_block_copies_no_other(problem):
    x, graph = problem[0], Graph()
    window = open_source(da.from_array(x, (20, 8)), "X").window(slice(0, 60), slice(0, 8), graph)
    blocks = {key: x[20 * key[1] :][:20] for key in window.dependencies}
    assert np.shares_memory(window(blocks).read(slice(22, 30), slice(1, 5)), x[22:30])
    np.testing.assert_array_equal(window(blocks).read(slice(15, 45), slice(1, 5)), x[15:45, 1:5])


@pytest.mark.parametrize("option", [{"missing_chunks": "raise"}, {"storage_options": {"anon": True}}])
def test_options_of_a_store_are_refused_once_it_is_open(option, problem, tmp_path):
    path = write(tmp_path / "x", problem[0], (10, 8))
    opened = rd.open_array(path)
    for source in (opened, opened[:30], [path, opened], xr.DataArray(opened), rd.open_array(da.from_zarr(path) + 1)):
        with pytest.raises(rd.InputError, match="opened before"):
            rd.open_array(source, **option)
    np.testing.assert_array_equal(rd.open_array(da.from_zarr(path)[:30], **option), problem[0][:30])


def test_a_wrong_width_beside_unknown_sizes_is_refused(problem):
    x, y = problem
    with pytest.raises(rd.InputError, match=r"declares the shape \(nan, 1\), but its blocks make up \(60, 2\)"):
        rd.Ridge().fit(x, da.from_delayed(dask.delayed(y), (np.nan, 1), float))


def test_masked_integers_that_the_array_does_not_declare_are_refused(problem):
    x = da.from_array(problem[0].astype(int), 10).map_blocks(np.ma.masked_greater, 2, meta=np.empty((0, 0), int))
    with pytest.raises(rd.InputError, match=r"masked.*astype\(float\)"):
        rd.Ridge(missing="mean").fit(x, problem[1])


def test_an_array_that_changes_between_the_dual_passes_is_refused(problem):
    random = np.random.default_rng(0)
    x = da.from_delayed(dask.delayed(lambda: random.random((60, 80)))(), (60, 80), float)
    with pytest.raises(rd.StoreError, match="other values in a later pass"):
        rd.Ridge(form="dual").fit(x, problem[1])


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats_are_numbers(name, problem):
    x, y = (each.astype(getattr(ml_dtypes, name)) for each in problem)
    for wrap in (np.asarray, partial(da.from_array, chunks=7), xr.DataArray):
        assert_exact(model := rd.Ridge().fit(wrap(x), wrap(y)), x.astype(float), y.astype(float))
        np.testing.assert_allclose(model.predict(wrap(x)), model.predict(x.astype(float)), rtol=1e-12)
