"""`to_sklearn` gives scikit-learn's own objects, which predict what the model does."""

import pickle
from importlib.metadata import version

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version
from scipy import sparse
from sklearn import linear_model
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

import ridgedask as rd

pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.errors.GridEdgeWarning")

random = np.random.default_rng(0)
X = random.standard_normal((90, 6)) * [1, 10, 0.1, 1, 1, 1] + 2
Y = X @ random.standard_normal((6, 3)) + random.standard_normal((90, 3))
WORDS = np.array(["ant", "bee", "cat"])[(Y - Y.mean(axis=0)).argmax(axis=1)]
IS_HIGH = np.median(Y, axis=0) < Y

MODELS = {
    "one target": (rd.Ridge(3.0, standardize=True, penalty_factor=[0, 1, 1, 2, 1, 1]), Y[:, 0]),
    "a column": (rd.Ridge(fit_intercept=False), Y[:, :1]),
    "reml": (rd.Ridge("reml", form="dual"), Y),
    "search": (rd.RidgeCV(alpha_per_target=True), Y),
    "bands": (rd.BandedRidgeCV([0.1, 10], bands=list("aaabbb"), candidates=3, random_state=0), Y),
    "two classes": (rd.RidgeClassifier(fit_intercept=False), IS_HIGH[:, 0]),
    "words": (rd.RidgeClassifierCV(class_weight="balanced"), WORDS),
    "labels": (rd.RidgeClassifier(), IS_HIGH.astype(int)),
    "linear kernel": (rd.KernelRidge(fit_intercept=True), Y[:, :1]),
    "kernel": (rd.KernelRidge(kernel="poly", degree=2, gamma=0.01), Y),
    "kernel and intercept": (rd.KernelRidgeCV(kernel="rbf", gammas=[0.01, 0.1], fit_intercept=True), Y[:, 0]),
    "landmarks": (rd.KernelRidge(kernel="laplacian", n_components=20, random_state=0, fit_intercept=True), Y[:, :1]),
}


def assert_predicts_alike(model, x):
    converted = model.to_sklearn()
    check_is_fitted(converted)
    assert b"ridgedask" not in pickle.dumps(converted)
    if is_classifier(model):
        assert_array_equal(converted.classes_, model.classes_)
        assert_array_equal(converted.predict(x), model.predict(x))
    method = "decision_function" if is_classifier(model) else "predict"
    assert_allclose(getattr(converted, method)(x), getattr(model, method)(x), rtol=1e-10, atol=1e-10, strict=True)
    return converted


@pytest.mark.mostly_slow(quick=4)
@pytest.mark.parametrize("name", MODELS)
def test_the_converted_model_predicts_the_same_under_each_rule_for_gaps(name, tmp_path):
    model, y = MODELS[name]
    model.set_params(missing="raise").fit(X, y).save(tmp_path / "model.zarr")
    assert_predicts_alike(rd.load(tmp_path / "model.zarr"), X + 0.1)

    holed = X.copy()
    holed[::9, 0] = np.nan
    for empty in ([], [4]):
        holed[:, empty] = np.nan
        assert_predicts_alike(model.set_params(missing="drop").fit(holed, y), holed[1::9])
        if name != "bands":
            assert_predicts_alike(model.set_params(missing="mean").fit(holed, y), np.vstack([holed, X]))


def test_a_plain_fit_becomes_what_scikit_learn_fits_and_shares_no_memory():
    frame, targets = pd.DataFrame(X, columns=list("abcdef")), pd.DataFrame(Y, columns=list("uvw"))
    model = rd.Ridge(pd.Series({"w": 3.0, "u": 1.0, "v": 2.0})).fit(frame, targets)
    converted, expected = model.to_sklearn(), linear_model.Ridge(np.array([1.0, 2.0, 3.0])).fit(X, Y)
    np.testing.assert_equal(converted.get_params(), expected.get_params())
    assert_allclose(converted.coef_, expected.coef_, rtol=1e-10, strict=True)
    assert_allclose(converted.intercept_, expected.intercept_, rtol=1e-10, strict=True)
    assert not np.shares_memory(converted.coef_, model.coef_)


def test_lazy_coefficients_stored_rows_and_given_kernels_are_converted(tmp_path):
    wide = np.random.default_rng(1).standard_normal((20, 20_000)).astype(np.float32)
    targets = np.random.default_rng(2).standard_normal((20, 60))
    store = zarr.create_array(tmp_path / "X", data=wide, chunks=(20, 500))
    lazy = rd.Ridge(memory_limit="8MiB").fit(store, targets)
    assert isinstance(lazy.coef_, da.Array)
    assert_predicts_alike(lazy, wide[:3].astype(float))
    assert_predicts_alike(rd.KernelRidge(kernel="cosine").fit(store, targets), wide[:3].astype(float))
    assert_predicts_alike(rd.KernelRidge(kernel="rbf").fit(sparse.csr_array(X), Y), X)
    assert_predicts_alike(rd.KernelRidge(kernel="precomputed", fit_intercept=True).fit(X @ X.T, Y), X[:5] @ X.T)
    assert_predicts_alike(rd.Ridge().partial_fit(X, Y).set_params(alpha="reml"), X)


def test_an_rbf_kernel_keeps_its_digits_far_from_the_origin():
    far = X + 1e7
    far[::9, 0] = np.nan
    assert_predicts_alike(rd.KernelRidge(kernel="rbf", missing="mean", fit_intercept=True).fit(far, Y), far + 0.1)


def test_what_cannot_be_converted_is_refused():
    with pytest.raises(rd.UnfittedError):
        rd.Ridge().to_sklearn()
    with pytest.raises(rd.InputError, match="A callable kernel"):
        rd.KernelRidge(kernel=lambda a, b: a @ b.T).fit(X, Y).to_sklearn()


@pytest.mark.slow
@pytest.mark.skipif(
    Version(version("scikit-learn")) >= Version("1.10") and Version(version("skl2onnx")) < Version("1.21"),
    reason="this skl2onnx imports a class that this scikit-learn has removed",
)
def test_onnx_runtime_predicts_the_same():
    import onnxruntime
    import skl2onnx

    def outputs(model, x, **options):
        converted = skl2onnx.to_onnx(model.to_sklearn(), x[:1], **options)
        return onnxruntime.InferenceSession(converted.SerializeToString()).run(None, {"X": x})

    holed = X.astype(np.float32)
    holed[::9, 0] = holed[:, 4] = np.nan
    for y in (Y, Y[:, 0]):
        model = rd.Ridge(standardize=True).fit(X, y)
        assert_allclose(outputs(model, X)[0].reshape(y.shape), model.predict(X), rtol=1e-10)
    model = rd.Ridge(missing="mean").fit(holed, Y)
    assert_allclose(outputs(model, holed)[0], model.predict(holed), atol=1e-4)
    for labels in (WORDS, IS_HIGH[:, 0], IS_HIGH.astype(int)):
        model = rd.RidgeClassifier().fit(X, labels)
        assert_array_equal(outputs(model, X.astype(np.float32))[0], model.predict(X))
