"""xarray's data by every route, and what comes back on its grid."""

import pickle
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import ridgedask as rd
from tests.support.checks import assert_exact
from tests.support.fields import FILES, ROUTES, field, flat, given
from tests.support.reference import relative_error, svd_ridge
from tests.support.shared import shared_path

X, Y = field(), field(shape=(2, 3), name="rain", seed=1)
COEF, INTERCEPT = svd_ridge(flat(X), flat(Y), 1.0)
FITTED = Y.copy(data=(flat(X) @ COEF.T + INTERCEPT).reshape(Y.shape))


@pytest.fixture(scope="module")
def model():
    return rd.Ridge().fit(X, Y)


def assert_on_the_grids(model):
    coef = model.coef_xarray()
    assert coef.dims == ("target_lat", "target_lon", "lat", "lon")
    for name, expected in {"lat": X.lat, "lon": X.lon, "target_lat": Y.lat, "target_lon": Y.lon}.items():
        np.testing.assert_array_equal(coef[name], expected)
    assert relative_error(coef.values, COEF) <= 1e-8
    predicted = model.predict(X)
    xr.testing.assert_allclose(predicted, FITTED, rtol=1e-8)
    assert (predicted.name, predicted.attrs) == ("rain", {"units": "K"})


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("route", ROUTES)
def test_fields_by_every_route(route, tmp_path, finely_cut):
    x, y = given(route, X, tmp_path), given(route, Y, tmp_path)
    for form in ("primal", "dual"):
        assert_on_the_grids(fitted := rd.Ridge(form=form).fit(x, y))
    predicted = fitted.predict(x)
    assert isinstance(predicted.data, da.Array) == (route != "NumPy")
    xr.testing.assert_allclose(predicted.compute(), FITTED, rtol=1e-8)


def test_fields_on_workers(tmp_path, client):
    for route in ("Dask", *FILES):
        assert_on_the_grids(rd.Ridge().fit(given(route, X, tmp_path), Y.transpose("lat", "time", "lon")))


def test_the_grids_are_saved_and_pickled(model, tmp_path):
    model.save(tmp_path / "model")
    assert_on_the_grids(rd.load(tmp_path / "model"))
    assert_on_the_grids(pickle.loads(pickle.dumps(model)))


def test_the_saved_example_opens_whole():
    assert_on_the_grids(rd.load(Path(__file__).parents[2] / "storage/saved/version-1/ridge-grid"))


def test_text_dates_and_curved_coordinates_are_saved(tmp_path):
    x = X.assign_coords(lat=list("abcdé"), lon=X.time.values[:4], depth=(("lon", "lat"), np.arange(20.0).reshape(4, 5)))
    rd.Ridge().fit(x, Y[:, 0, 0]).save(tmp_path / "model")
    loaded = rd.load(tmp_path / "model")
    xr.testing.assert_equal(loaded.coef_xarray().coords.to_dataset(), x.drop_vars("time").coords.to_dataset())
    assert loaded.predict(x.transpose("lon", "lat", "time")).dims == ("time",)
    with pytest.raises(rd.InputError, match=r"depth is 1\.0 against 0\.0"):
        loaded.predict(x.assign_coords(depth=x.depth + 1))


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("route", FILES)
def test_packing_and_fill_values_are_decoded(route, tmp_path):
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 3.0, "_FillValue": -9999}
    path = given(route, X.where(X < 4.5), tmp_path, **packing)
    options = {} if "netCDF" in route else {"engine": "zarr", "consolidated": False}
    with xr.open_dataset(Path(path).parent, **options) as decoded:
        assert decoded["sst"].isnull().any()
        np.testing.assert_array_equal(rd.open_array(path), flat(decoded["sst"]))
    with xr.open_dataset(Path(path).parent, mask_and_scale=False, **options) as raw:
        np.testing.assert_allclose(rd.open_array(raw["sst"]), flat(X.where(X < 4.5)), atol=0.0051)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("route", ["NumPy", "Dask", "zarr 3", "netCDF 3"])
@pytest.mark.parametrize("order", [("lon", "lat", "time"), ("lon", "time", "lat"), ("time", "lon", "lat")], ids=str)
def test_another_order_of_dimensions_is_matched(route, order, model, tmp_path, finely_cut):
    x, y = (given(route, each.transpose(*order), tmp_path) for each in (X, Y))
    for opened in (x, rd.open_array(x, sample_dim="time")):
        xr.testing.assert_allclose(model.predict(opened).compute(), FITTED, rtol=1e-8)
    assert model.score(x, y) == pytest.approx(model.score(flat(X), flat(Y)), rel=1e-10)
    refitted = rd.Ridge(form="dual").fit(rd.open_array(x, sample_dim="time"), y)
    xr.testing.assert_allclose(refitted.coef_xarray().transpose(*model.coef_xarray().dims), model.coef_xarray())


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X.sortby("lat", ascending=False), "lat is 30.1 against -30.1"),
        (X.assign_coords(lon=X.lon + 5), "lon is 5 against 0"),
        (X.rename(lat="y"), r"\(y: 5, lon: 4\) against \(lat: 5, lon: 4\)"),
        (field(shape=(4, 5)), r"\(lat: 4, lon: 5\) against"),
        (X.stack(cell=("lon", "lat")), r"\(cell: 20\) against"),
    ],
    ids=["reversed", "shifted", "renamed", "reshaped", "stacked"],
)
def test_another_grid_is_refused(x, message, model):
    continued = rd.Ridge().partial_fit(X, Y)
    for call in (lambda: model.predict(x), lambda: model.score(x, Y), lambda: continued.partial_fit(x, Y)):
        with pytest.raises(rd.InputError, match=message):
            call()
    with pytest.raises(rd.InputError):
        rd.summarize(X, Y) + rd.summarize(x, Y)


def test_the_same_grid_in_single_precision_or_with_no_labels_is_taken(model):
    for x in (X.assign_coords(lat=X.lat.astype("f4")), X.drop_vars(["lat", "lon"]), X.rename(time="day")):
        np.testing.assert_allclose(model.predict(x), FITTED, rtol=1e-8)
    xr.testing.assert_allclose(model.predict(flat(X)), FITTED.drop_vars("time"), rtol=1e-8)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("route", ROUTES)
def test_samples_that_differ_are_refused(route, tmp_path):
    x, later = given(route, X, tmp_path), Y.assign_coords(time=Y.time + np.timedelta64(1, "D"))
    for y, weights in ((given(route, later, tmp_path), None), (Y[::-1], None), (Y, later[:, 0, 0] ** 2)):
        with pytest.raises(rd.InputError, match="assign_coords"):
            rd.Ridge().fit(x, y, weights)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    "rows", [slice(3, 25), np.arange(30) % 3 > 0, [29, 4, 4, 17, 8]], ids=["range", "mask", "list"]
)
@pytest.mark.parametrize("route", ["NumPy", "Dask", "zarr 3"])
def test_chosen_rows_keep_their_labels(route, rows, model, tmp_path):
    x = rd.open_array(given(route, X, tmp_path), rows=rows)
    xr.testing.assert_allclose(model.predict(x).compute(), FITTED[rows], rtol=1e-8)
    assert_exact(rd.Ridge().fit(x, Y[rows]), flat(X[rows]), flat(Y[rows]))
    with pytest.raises(rd.InputError, match="assign_coords"):
        rd.Ridge().fit(x, Y[: x.shape[0]])


def test_samples_with_no_index_are_compared_by_their_other_coordinates(model):
    x, y = (each.rename(time="case").assign_coords(day=("case", X.time.values)).drop_vars("case") for each in (X, Y))
    np.testing.assert_array_equal(model.predict(x).day, X.time)
    assert rd.RidgeCV([1.0], cv=2).fit(x, y, groups=x.day.dt.dayofweek).alpha_ == 1
    with pytest.raises(rd.InputError, match=r"day is 2001-01-01.*assign_coords"):
        rd.Ridge().fit(x, y[::-1])


def test_stacked_cells_can_be_put_back_on_their_grid():
    coef = rd.Ridge().fit(X.stack(cell=("lon", "lat")), Y[:, 0, 0]).coef_xarray()
    assert relative_error(coef.set_index(cell=["lat", "lon"]).unstack().values, COEF[0]) <= 1e-8


def test_a_square_array_is_not_paired_along_the_wrong_dimension():
    x, y = X[:5, :, 0].T, Y[:5, 0, 0]
    with pytest.raises(rd.InputError, match="sample_dim='time'"):
        rd.Ridge().fit(x.drop_vars(["time", "lat"]), y)
    with pytest.raises(rd.InputError, match="one of 'lat', 'time'"):
        rd.open_array(x, sample_dim="day")
    assert_exact(rd.Ridge().fit(rd.open_array(x, transpose=True), y), x.values.T, y.values)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("route", ["zarr 3", "unloaded"])
def test_missing_and_corrupt_chunks_are_still_seen(route, tmp_path):
    x, chunk = (
        given(route, X, tmp_path, dtype="int16", scale_factor=0.01, _FillValue=-9),
        tmp_path / "0.zarr/sst/c/1/1/0",
    )
    chunk.write_bytes(chunk.read_bytes()[:-5])
    with pytest.raises(rd.StoreError, match=r"c/1/1/0 of .* is corrupt"):
        rd.Ridge().fit(x, Y)
    chunk.unlink()
    with pytest.warns(rd.MissingChunkWarning):
        rd.Ridge().fit(x, Y)
    with pytest.raises(rd.StoreError, match=r"c/1/1/0 of .* is missing"):
        rd.Ridge().fit(rd.open_array(x, missing_chunks="raise"), Y)


def test_flattening_keeps_each_block_with_its_own_samples():
    cube = xr.concat([X, X**2], "level").transpose("time", ...).chunk(time=7, level=1, lat=2, lon=2)
    opened = rd.open_array(cube)
    assert opened.chunks == ((7, 7, 7, 7, 2), (8, 8, 4, 8, 8, 4))
    np.testing.assert_array_equal(opened, flat(cube))


def test_classes_and_kernels_on_a_grid():
    labels = X.time.copy(data=np.array(["dry", "mild", "wet"])[np.arange(30) % 3]).rename("season")
    classifier, plain = rd.RidgeClassifier().fit(X, labels), rd.RidgeClassifier().fit(flat(X), labels.values)
    xr.testing.assert_equal(classifier.predict(X), labels.copy(data=plain.predict(flat(X))))
    np.testing.assert_allclose(classifier.coef_xarray().sel({"class": "wet"}).values.ravel(), plain.coef_[2])
    assert classifier.decision_function(X).dims == ("time", "class")
    xr.testing.assert_allclose(rd.KernelRidge(fit_intercept=True).fit(X, Y).predict(X), FITTED, rtol=1e-8)


def test_plain_arrays_get_plain_dimensions():
    fitted = rd.Ridge().fit(flat(X), flat(Y))
    assert fitted.coef_xarray().sizes == {"target": 6, "feature": 20}
    assert fitted.predict(X).dims == ("time", "target") and type(fitted.predict(flat(X))) is np.ndarray
    assert rd.Ridge().fit(X, Y[:, :1, :1]).predict(X).shape == (30, 1, 1)


def test_without_xarray_the_message_gives_the_command(tmp_path, monkeypatch):
    paths = [given(route, X, tmp_path) for route in FILES]
    monkeypatch.setitem(sys.modules, "xarray", None)
    for path in paths:
        with pytest.raises(rd.MissingExtraError, match=r'pip install "\.\[xarray\]"'):
            rd.open_array(path)


def test_sea_temperature_predicts_geopotential_height():
    sea, air = shared_path("geo/sst_ndjfm_anom.nc"), shared_path("geo/hgt_djf.nc")
    with pytest.raises(rd.InputError, match="assign_coords"):
        rd.Ridge(missing="drop").fit(sea / "sst", rd.open_array(air / "z", rows=slice(15, None)))
    sst = xr.load_dataset(sea)["sst"]
    with xr.open_dataset(air, decode_times=False) as heights:
        z = heights["z"][15:].assign_coords(time=sst.time)
        fitted, is_sea = rd.Ridge(missing="drop").fit(sea / "sst", z), sst.notnull().all("time").values
        coef, intercept = svd_ridge(sst.values[:, is_sea], flat(z), 1.0)
    found = fitted.coef_xarray()
    assert found.dims == ("pressure", "target_latitude", "target_longitude", "latitude", "longitude")
    assert (~is_sea).sum() == 90 and np.isnan(found.values[..., ~is_sea]).all()
    assert relative_error(found.values[..., is_sea], coef) <= 1e-8
    assert relative_error(flat(fitted.predict(sea / "sst")), sst.values[:, is_sea] @ coef.T + intercept) <= 1e-8


def test_cells_of_y_that_are_always_empty_come_back_empty():
    fitted = rd.Ridge(missing="mean").fit(X, Y.where(Y.lon > 0))
    xr.testing.assert_allclose(fitted.predict(X), FITTED.where(Y.lon > 0), rtol=1e-8)
    assert (fitted.coef_xarray().isnull() == (fitted.coef_xarray().target_lon == 0)).all()
