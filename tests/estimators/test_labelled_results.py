"""Coefficients and each target's figures by name, and stacked indexes in what a model returns."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn import linear_model

import ridgedask as rd
from tests.support.reference import random_problem, svd_ridge

X, Y = random_problem(40, 3, targets=2)
FRAME = pd.DataFrame(X, columns=["size", "age", "rooms"])


def reloaded(model, folder):
    model.save(folder / "model")
    return rd.load(folder / "model")


@pytest.mark.mostly_slow
@pytest.mark.parametrize("model", [rd.Ridge(), rd.RidgeCV([1.0]), rd.KernelRidge(fit_intercept=True)])
@pytest.mark.parametrize(
    ("x", "y", "features", "targets"),
    [
        (X, Y[:, 0], ["x0", "x1", "x2"], ["coef"]),
        (FRAME, Y, [*FRAME], [0, 1]),
        (FRAME, pd.Series(Y[:, 0], name="price"), [*FRAME], ["price"]),
        (FRAME, xr.DataArray(Y[:, 0], name="price"), [*FRAME], ["price"]),
        (rd.hstack([FRAME[["size"]], X[:, 1:]]), pd.DataFrame(Y, columns=[*"pq"]), ["size", "x1", "x2"], [*"pq"]),
    ],
)
def test_a_frame_names_each_coefficient(model, x, y, features, targets, tmp_path):
    coef = svd_ridge(X, Y[:, : len(targets)], 1.0)[0].reshape(len(targets), 3).T
    expected = pd.DataFrame(coef, pd.Index(features, name="feature"), targets)
    pd.testing.assert_frame_equal(reloaded(model.fit(x, y), tmp_path).coef_frame(), expected, rtol=1e-9)


@pytest.mark.parametrize("classes", [["no", "yes"], [3, 5, 7]])
def test_a_classifiers_columns_are_its_classes(classes):
    labels = np.resize(classes, 40)
    frame = rd.RidgeClassifier().fit(FRAME, labels).coef_frame()
    assert [*frame] == (classes if len(classes) > 2 else ["yes"])
    np.testing.assert_allclose(frame.T, np.atleast_2d(linear_model.RidgeClassifier().fit(X, labels).coef_), rtol=1e-9)


def test_changing_the_frame_leaves_the_model():
    model = rd.Ridge().fit(X, Y)
    frame = model.coef_frame()
    frame.iloc[:] = 0
    assert model.coef_.all()


@pytest.mark.parametrize("method", ["coef_frame", "coef_xarray"])
def test_only_a_fitted_linear_model_has_coefficients(method):
    with pytest.raises(rd.InputError, match="'rbf' has no coefficient for each feature"):
        getattr(rd.KernelRidge(kernel="rbf").fit(X, Y), method)()
    with pytest.raises(rd.UnfittedError):
        getattr(rd.KernelRidge(), method)()


def field(shape, **coords):
    return xr.DataArray(np.random.default_rng(shape).standard_normal(shape), coords, [*coords])


def test_each_targets_value_lies_on_the_grid_of_y(tmp_path):
    y = field((40, 2, 3), time=np.arange(40), lat=[10, 0], lon=[1, 2, 3])
    model = reloaded(rd.KernelRidge(np.arange(1.0, 7), kernel="rbf").fit(X, y), tmp_path)
    errors = ((model.predict(X) - y.values) ** 2).mean("time")
    scores = model.score(X, y, scoring="neg_mean_squared_error", per_target=True)
    xr.testing.assert_allclose(model.target_xarray(scores), -errors)
    assert model.target_xarray(model.alpha).sel(lat=0, lon=1) == 4
    assert model.target_xarray(2.0).values.tolist() == [[2, 2, 2]] * 2
    with pytest.raises(rd.InputError, match="the model has 6 targets"):
        model.target_xarray(scores[1:])


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("masked", [False, True])
def test_stacked_samples_unstack(lazy, masked):
    image = field((4, 5, 3), lat=[30, 20, 10, 0], lon=[1, 2, 3, 4, 5], band=[*"rgb"])
    image.lat.attrs["units"] = "degrees_north"
    pixels = image.stack(pixel=("lat", "lon")).T[int(masked) :]
    model = rd.Ridge().fit(pixels, Y[: len(pixels), 0])
    found = model.predict(pixels.chunk(7) if lazy else pixels)
    expected = image.dot(image.band.copy(data=model.coef_)) + model.intercept_
    expected[0, 0] = np.nan if masked else expected[0, 0]
    xr.testing.assert_allclose(found.unstack(), expected)
    assert found.lat.attrs == image.lat.attrs


def test_stacked_features_and_targets_unstack_after_loading(tmp_path):
    x = field((40, 2, 3), time=np.arange(40), lat=[10, 0], band=[*"rgb"])
    y = field((40, 2, 2), time=np.arange(40), lat=[5, 7], day=pd.date_range("2020", periods=2))
    whole, cells = rd.Ridge().fit(x, y), x.stack(cell=("lat", "band"))
    model = reloaded(rd.Ridge().fit(cells, y.stack(cell=("lat", "day"))), tmp_path)
    xr.testing.assert_allclose(model.coef_xarray().unstack().transpose(*whole.coef_xarray().dims), whole.coef_xarray())
    xr.testing.assert_allclose(model.predict(cells).unstack(), whole.predict(x))
    xr.testing.assert_allclose(model.target_xarray(model.intercept_).unstack(), whole.target_xarray(whole.intercept_))
