"""Calls in the VCF Zarr layout, and sentinels in other arrays."""

import sys

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import ridgedask as rd
from ridgedask.sources.opening import open_source
from tests.support.fields import calls, write_vcf_zarr
from tests.support.reference import relative_error, svd_ridge
from tests.support.shared import wheat
from tests.support.stores import write

ALLELES, DOSAGES = calls()
AS_DOSAGES = {"missing_value": -1, "sum_axis": 2, "transpose": True}
ROUTES = {
    "path": lambda path: path,
    "zarr": zarr.open_array,
    "Dask": lambda path: da.from_zarr(path)[:, ::-1][:, ::-1],
    "NumPy": lambda path: zarr.open_array(path)[...],
    "xarray": lambda path: xr.open_zarr(path.rpartition("/")[0], consolidated=False)["call_genotype"],
}


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("chunks", [(7, 5, 2), (25, 18, 1)], ids=str)
@pytest.mark.parametrize("route", ROUTES)
def test_gaps_are_nan_and_padding_counts_for_nothing(route, chunks, tmp_path):
    alleles, dosages = ALLELES.copy(), DOSAGES.copy()
    alleles[3, :4], dosages[:4, 3] = [[1, -2], [0, -2], [-1, -2], [-2, -2]], [1, 0, np.nan, np.nan]
    source = ROUTES[route](write_vcf_zarr(tmp_path / "calls.vcz", alleles, chunks, fill_value=-1))
    np.testing.assert_array_equal(rd.open_array(source, **AS_DOSAGES), dosages)
    dosages[:4, 3] = np.nan
    np.testing.assert_array_equal(rd.open_array(source, missing_value=[-1, -2], sum_axis=-1, sample_dim=1), dosages)


def test_tasks_read_the_calls_from_the_store_and_need_no_xarray(tmp_path, monkeypatch):
    path = write_vcf_zarr(tmp_path / "calls.vcz", ALLELES, fill_value=0)
    monkeypatch.setitem(sys.modules, "xarray", None)
    x = rd.open_array(path, missing_value=-1, sum_axis="ploidy", rows=np.arange(18) != 4)
    assert open_source(x, "X").layout.access == "store" and x.dtype == "f4"
    model, dosages = rd.Ridge(missing="mean").fit(x, np.arange(17)), np.delete(DOSAGES, 4, axis=0)
    np.testing.assert_allclose(np.asarray(model.predict(x)), model.predict(dosages), rtol=1e-10)


def test_calls_that_a_sum_would_misread_are_refused(tmp_path):
    with pytest.raises(rd.InputError, match="missing_value=-1"):
        rd.open_array(write_vcf_zarr(tmp_path / "gaps", ALLELES), sum_axis=2).compute()
    path = write_vcf_zarr(tmp_path / "three", np.where(ALLELES < 0, 2, ALLELES))
    with pytest.raises(rd.InputError, match=r"several alternates.*missing_value=\[-1, 2\]"):
        rd.open_array(path, **AS_DOSAGES).compute()
    np.testing.assert_array_equal(rd.open_array(path, missing_value=[-1, 2], sum_axis=2), DOSAGES)


def test_other_variants_and_other_samples_are_refused(tmp_path):
    x, moved = (write_vcf_zarr(tmp_path / str(first), ALLELES, first_position=first) for first in (100, 101))
    x, moved = rd.open_array(x, **AS_DOSAGES), rd.open_array(moved, **AS_DOSAGES)
    y = xr.DataArray(np.arange(18.0), {"samples": [f"line{each}" for each in range(18)]})
    model = rd.Ridge(missing="mean").fit(x, y)
    np.testing.assert_array_equal(model.coef_xarray().variant_position, 100 + 10 * np.arange(25))
    with pytest.raises(rd.InputError, match="variant_position is 101 against 100"):
        model.predict(moved)
    with pytest.raises(rd.InputError, match="line2 against line10"):
        model.fit(x, y.sortby("samples"))


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(("dtype", "marker"), [("f4", 1e20), ("f4", np.float64(-99.9)), (">i2", -999), ("i8", 2**62)])
def test_a_sentinel_in_a_matrix(dtype, marker, tmp_path):
    values = np.arange(12).reshape(4, 3).astype(dtype)
    values[2, 1] = marker
    expected = np.where(np.arange(12).reshape(4, 3) == 7, np.nan, values)
    for source in (values, da.from_array(values, 2), write(tmp_path / "x", values, (3, 2))):
        np.testing.assert_array_equal(rd.open_array(source, missing_value=marker, missing_chunks="fill"), expected)
    assert values[2, 1] == np.array(marker).astype(dtype)


def test_a_sum_does_not_overflow():
    np.testing.assert_array_equal(rd.open_array(np.full((2, 3, 4), 100, "i1"), sum_axis=2), np.full((2, 3), 400))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transpose": True}, "sample_dim, or sum one with sum_axis"),
        ({"sum_axis": 3}, "number below 3"),
        ({"sum_axis": "ploidy"}, "have no names"),
        ({"sum_axis": 2, "sample_dim": -1}, "the same axis"),
        ({"sum_axis": 2, "sample_dim": 0, "transpose": True}, "Give only one"),
        ({"sum_axis": 2, "missing_value": "."}, "must be a number"),
        ({"sum_axis": 2, "missing_value": 255}, "cannot occur"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(rd.InputError, match=message):
        rd.open_array(ALLELES, **options)


@pytest.mark.slow
def test_wheat_as_vcf_zarr_with_gaps_and_covariates(tmp_path, anywhere):
    (markers, y), random = wheat(), np.random.default_rng(0)
    is_gap, covariates = random.random(markers.shape) < 0.02, random.standard_normal((len(y), 3))
    alleles = np.repeat(np.where(is_gap, -1, markers).astype("i1").T[:, :, None], 2, axis=2)
    genotypes = rd.open_array(write_vcf_zarr(tmp_path / "wheat.vcz", alleles, (500, 250, 2)), **AS_DOSAGES)
    model = rd.Ridge(missing="mean", penalty_factor=np.r_[np.zeros(3), np.ones(markers.shape[1])])
    model.fit(rd.hstack([covariates, genotypes]), y)

    dosages = np.where(is_gap, np.nan, 2.0 * markers)
    dosages = np.where(is_gap, np.nanmean(dosages, axis=0), dosages)
    # The unpenalised columns are projected out, and then fitted to what the markers leave.
    free = np.column_stack([np.ones(len(y)), covariates])
    rest = [each - free @ np.linalg.lstsq(free, each)[0] for each in (dosages, y)]
    effects = svd_ridge(*rest, 1.0, fit_intercept=False)[0]
    fixed = np.linalg.lstsq(free, y - dosages @ effects.T)[0].T
    assert relative_error(model.coef_, np.hstack([fixed[:, 1:], effects])) <= 1e-8
    np.testing.assert_allclose(model.intercept_, fixed[:, 0], rtol=1e-8)
