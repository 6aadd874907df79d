"""Every format version that was ever written must still open. The folders in saved/ never change.

Each was fitted to X and Y below, by the call that the test repeats with scikit-learn.
"""

from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from sklearn import kernel_ridge, linear_model

import ridgedask as rd
from ridgedask.storage.records import FORMAT_VERSION
from tests.support.gaps import imputed, ridge_with_gaps

SAVED = Path(__file__).parent / "saved"
VERSIONS = pytest.mark.parametrize("folder", [SAVED / f"version-{each + 1}" for each in range(FORMAT_VERSION)])

X = np.cos(np.arange(1, 25)[:, None] ** 2 * np.arange(1, 4)) + 3
Y = X @ [[1, 0.2], [-2, 0], [0.5, 0.1]] + np.sin(np.arange(48).reshape(24, 2) ** 2)
LABELS = np.array(["ant", "bée", "cat"])[np.argsort(np.argsort(Y[:, 0])) // 8]
ALPHAS = [0.01, 1.0, 30.0, 1000.0]
MODELS = {
    "ridge": ("Ridge", {"alpha": np.array([1.0, 5.0])}, Y),
    "ridge-cv": ("RidgeCV", {"alphas": ALPHAS, "alpha_per_target": True}, Y),
    "classifier": ("RidgeClassifier", {"class_weight": {"cat": 2.0}}, LABELS),
    "classifier-cv": ("RidgeClassifierCV", {"alphas": ALPHAS, "cv": 3}, LABELS),
    "multilabel": ("RidgeClassifier", {}, (np.median(Y, axis=0) < Y).astype(int)),
}
GAPPY_X = np.where(np.arange(72).reshape(24, 3) % 14 == 4, np.nan, X)
GAPPY_Y = np.where(np.arange(48).reshape(24, 2) % 20 == 7, np.nan, Y)
GRID = xr.DataArray(X[:, 1:], {"depth": [10, 20]}, ("time", "depth"))


@VERSIONS
@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_opens_whole(folder, name):
    kind, parameters, y = MODELS[name]
    loaded, peer = rd.load(folder / name), getattr(linear_model, kind)(**parameters).fit(X, y)
    assert type(loaded).__name__ == kind
    for parameter, value in parameters.items():
        np.testing.assert_equal(getattr(loaded, parameter), value)
    for attribute in {"coef_", "intercept_", "alpha_", "best_score_"} & set(vars(peer)):
        np.testing.assert_allclose(getattr(loaded, attribute), getattr(peer, attribute), rtol=1e-10)
    assert loaded.score(X, y) == pytest.approx(peer.score(X, y), rel=1e-10)
    assert (loaded.plan_.n_samples, loaded.report_.rank) == (24, 3)


@VERSIONS
@pytest.mark.parametrize("kind", ["gram", "qr"])
def test_a_saved_summary_opens_whole(folder, kind):
    summary = rd.load(folder / f"summary-{kind}")
    assert (summary.kind, summary.n_samples) == (kind, 24)
    model, peer = rd.Ridge().fit_summary(summary), linear_model.Ridge().fit(X, Y)
    np.testing.assert_allclose(model.predict(X), peer.predict(X), rtol=1e-10)


@VERSIONS
@pytest.mark.parametrize("name", ["kernel", "kernel-cv", "kernel-lazy", "nystrom"])
def test_a_saved_kernel_model_opens_whole(folder, name):
    """Each has the RBF kernel, with gamma 0.3 and alpha 0.1. Nystrom's landmarks are all the rows."""
    loaded, peer = rd.load(folder / name), kernel_ridge.KernelRidge(0.1, kernel="rbf", gamma=0.3).fit(X, Y)
    assert isinstance(loaded.X_fit_, da.Array) == (name == "kernel-lazy")
    np.testing.assert_allclose(loaded.X_fit_, X, rtol=1e-15)
    np.testing.assert_allclose(loaded.predict(X + 0.1), peer.predict(X + 0.1), rtol=1e-8)


@VERSIONS
def test_saved_lazy_coefficients_open_whole(folder):
    loaded = rd.load(folder / "ridge-lazy")
    assert isinstance(loaded.coef_, da.Array)
    np.testing.assert_allclose(loaded.predict(X), linear_model.Ridge().fit(X, Y).predict(X), rtol=1e-10)


@VERSIONS
@pytest.mark.parametrize("missing", ["mean", "drop"])
def test_a_saved_model_and_summary_with_gaps_open_whole(folder, missing):
    """A summary's means are those of one fit, so its y has no gaps."""
    loaded, summary = rd.load(folder / f"ridge-{missing}"), rd.load(folder / f"summary-{missing}")
    x = imputed(GAPPY_X, np.ones(24)) if missing == "mean" else GAPPY_X
    for model, y in ((loaded, GAPPY_Y), (rd.Ridge(missing=missing).fit_summary(summary), Y)):
        coef, intercept = ridge_with_gaps(GAPPY_X, y, 1.0, missing, np.ones(24))
        np.testing.assert_allclose(model.predict(GAPPY_X), x @ coef.T + intercept, rtol=1e-10)
        assert model.report_.gaps["in_X"] == 5


@VERSIONS
def test_a_saved_model_and_summary_of_blocks_open_whole(folder):
    """The blocks are a plain column and a grid."""
    for model in (rd.load(folder / "ridge-blocks"), rd.Ridge().fit_summary(rd.load(folder / "summary-blocks"))):
        predicted = model.predict(rd.hstack([X[:, 0], GRID]))
        np.testing.assert_allclose(predicted, linear_model.Ridge().fit(X, Y).predict(X), rtol=1e-10)
        with pytest.raises(rd.InputError, match="depth"):
            model.predict(rd.hstack([X[:, 0], GRID[:, ::-1]]))
