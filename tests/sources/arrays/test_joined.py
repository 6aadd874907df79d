"""Stores joined by rows, and blocks side by side."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import ridgedask as rd
from tests.support.checks import assert_exact
from tests.support.fields import field, flat, given
from tests.support.stores import write


def parts_of(x, folder, axis, kinds):
    """Three uneven parts, each kept in its own way."""
    keepers = {
        "zarr": lambda part, path: write(path, part, (7, 2)),
        "npy": lambda part, path: np.save(path, part) or f"{path}.npy",
        "NumPy": lambda part, path: part,
        "Dask": lambda part, path: da.from_array(part, (11, 3)) + 0,
    }
    parts = np.split(x, [[13, 14], [1, 4]][axis], axis)
    return [
        keepers[kind](part, folder / str(i)) for i, (kind, part) in enumerate(zip(kinds.split(), parts, strict=True))
    ]


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("axis", [0, 1], ids=["rows", "columns"])
@pytest.mark.parametrize("kinds", ["zarr NumPy npy", "NumPy NumPy NumPy", "NumPy zarr Dask"])
def test_parts_of_any_kind(axis, kinds, problem, tmp_path, finely_cut):
    x, y = problem
    joined = (rd.open_array, rd.hstack)[axis](parts_of(x, tmp_path, axis, kinds))
    np.testing.assert_array_equal(joined[5:50:2, 1:], x[5:50:2, 1:])
    for form in ("primal", "dual"):
        assert_exact(model := rd.Ridge(form=form).fit(joined, y), x, y)
    np.testing.assert_allclose(model.predict(joined), model.predict(x), rtol=1e-12)
    assert_exact(rd.Ridge().fit(rd.open_array(joined, rows=slice(9, 40)), y[9:40]), x[9:40], y[9:40])


@pytest.mark.parametrize("kinds", ["zarr NumPy npy", "NumPy zarr Dask"])
def test_parts_on_workers(kinds, problem, tmp_path, client):
    x, y = problem
    joined = rd.hstack([rd.open_array(parts_of(x[:, 1:], tmp_path, 0, kinds)), x[:, 0]])
    assert_exact(model := rd.Ridge().fit(joined, y), np.roll(x, -1, axis=1), y)
    np.testing.assert_allclose(model.predict(joined).compute(), model.predict(joined.compute()), rtol=1e-12)


def test_a_glob_counts_as_people_do(problem, tmp_path):
    x, y = problem
    for number, rows in enumerate(np.split(np.arange(60), 12)):
        write(tmp_path / f"part-{number}.zarr/X", x[rows].T)
        np.save(tmp_path / f"y{number}.npy", y[rows, 0])
    joined = rd.open_array(tmp_path / "part-*.zarr/X", transpose=True)
    np.testing.assert_array_equal(joined, x)
    assert_exact(rd.Ridge().fit(joined, tmp_path / "y*.npy"), x, y[:, 0])
    write(tmp_path / "part-12.zarr/other", x)
    with pytest.raises(rd.PathNotFoundError, match=r"part-12\.zarr/X does not exist"):
        rd.open_array(tmp_path / "part-*.zarr/X")
    with pytest.raises(rd.PathNotFoundError, match="Nothing matches"):
        rd.open_array(tmp_path / "typo-*.zarr/X")


def test_a_name_with_brackets_is_not_a_glob(problem, tmp_path):
    write(tmp_path / "run1/x", problem[1])
    np.testing.assert_array_equal(rd.open_array(write(tmp_path / "run[1]/x", problem[0])), problem[0])


def test_types_widen_and_empty_parts_add_nothing():
    parts = [np.array([[1, 2]], "i1"), np.empty((0, 2), "f4"), np.array([[0.1, 2**40]])]
    np.testing.assert_array_equal(rd.open_array(parts), [[1, 2], [0.1, 2**40]])
    np.testing.assert_array_equal(rd.open_array([[1, 2], [3, 4]]), [[1, 2], [3, 4]])


def test_years_of_a_field_keep_their_grid_and_their_dates(tmp_path):
    x, y = field(), field(shape=(2, 3), seed=1)
    years = [given("netCDF 3", x[:12], tmp_path), given("zarr 3", x[12:].transpose("lon", "lat", "time"), tmp_path)]
    model = rd.Ridge().fit(rd.open_array(years), y)
    assert_exact(model, flat(x), flat(y))
    xr.testing.assert_allclose(model.predict(rd.open_array(years)).compute(), model.predict(x))
    with pytest.raises(rd.InputError, match="assign_coords"), pytest.warns(match="runs backwards"):
        rd.Ridge().fit(rd.open_array(years[::-1], sample_dim="time"), y)
    with pytest.raises(rd.InputError, match="not on the grid"):
        rd.open_array([years[0], x[12:].sortby("lat", ascending=False)])


def test_each_block_is_held_to_its_own_grid_after_loading(tmp_path):
    x, covariates, y = field(), np.arange(60.0).reshape(30, 2) ** 0.5, field(seed=1)[:, 0, 0]
    rd.Ridge().fit(rd.hstack([covariates, x]), y).save(tmp_path / "model")
    model = rd.load(tmp_path / "model")
    predicted = model.predict(rd.hstack([covariates, x.transpose("time", "lon", "lat")]))
    xr.testing.assert_allclose(
        predicted, y.copy(data=model.predict(np.hstack([covariates, flat(x)]))).reset_coords(drop=True)
    )
    for blocks, message in [
        ([covariates, x.assign_coords(lon=x.lon + 1)], "not on the grid"),
        ([flat(x), covariates], "the same blocks in the same order"),
        ([x], "the same blocks in the same order"),
    ]:
        with pytest.raises(rd.InputError, match=message):
            model.predict(rd.hstack(blocks))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rd.open_array([np.eye(2), np.eye(3)]), "the same columns"),
        (lambda: rd.open_array([np.ones(2), np.array(["a"])]), "Numbers cannot be joined"),
        (lambda: rd.hstack([np.eye(2), np.eye(3)]), "the same rows"),
        (lambda: rd.hstack([np.eye(2), np.array(["a", "b"])]), "block 1 of hstack has dtype"),
        (lambda: rd.hstack([field(), field()[::-1]]), "assign_coords"),
        (lambda: rd.hstack([]), "a list of one or more"),
        (lambda: rd.hstack(np.eye(2)), "a list of one or more"),
    ],
)
def test_parts_that_do_not_fit(call, message):
    with pytest.raises(rd.InputError, match=message):
        call()
