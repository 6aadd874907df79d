"""Every format version that was ever written must still open. The folders in saved/ never change.

Each was fitted to X and Y below, by the call that the test repeats with scikit-learn.
"""

import json
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn import kernel_ridge, linear_model
from sklearn.model_selection import KFold, cross_val_score

import ridgedask as rd
from ridgedask.storage.records import FORMAT_VERSION
from tests.support.gaps import imputed, ridge_with_gaps
from tests.support.labelled import anndata_store, dosages, variant_store
from tests.support.lags import by_hand
from tests.support.mixed import DenseModel
from tests.support.plink import bim_rows, write_plink
from tests.support.reference import nnls_ridge

SAVED = Path(__file__).parent / "saved"
FIRST, SECOND = SAVED / "version-1", SAVED / "version-2"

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
COUNTS = pd.DataFrame(np.rint(X - 2), [f"cell{each}" for each in range(24)], ["rs5", "rs6", "rs7"])


def test_each_format_version_has_examples():
    assert len([*SAVED.glob("version-*")]) == FORMAT_VERSION


def test_each_parameter_and_attribute_that_can_be_saved_has_an_example():
    roots = [json.loads(each.read_text())["attributes"].get("ridgedask", {}) for each in SAVED.glob("*/*/zarr.json")]
    models = [each["values"] for each in roots if each.get("kind") == "model"]
    kinds = [kind for name in rd.__all__ if hasattr(kind := getattr(rd, name), "fit")]
    names = {name for kind in kinds for name in (*kind._saved, *kind().get_params())} - {"memory_limit", "progress"}
    assert names - {name for each in models for name in (*each["parameters"], *each["attributes"])} == set()


@pytest.mark.mostly_slow
@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_opens_whole(name):
    kind, parameters, y = MODELS[name]
    loaded, peer = rd.load(FIRST / name), getattr(linear_model, kind)(**parameters).fit(X, y)
    assert type(loaded).__name__ == kind
    for parameter, value in parameters.items():
        np.testing.assert_equal(getattr(loaded, parameter), value)
    for attribute in {"coef_", "intercept_", "alpha_", "best_score_"} & set(vars(peer)):
        np.testing.assert_allclose(getattr(loaded, attribute), getattr(peer, attribute), rtol=1e-10)
    assert loaded.score(X, y) == pytest.approx(peer.score(X, y), rel=1e-10)
    assert (loaded.plan_.n_samples, loaded.report_.rank) == (24, 3)


@pytest.mark.parametrize("kind", ["gram", "qr"])
def test_a_saved_summary_opens_whole(kind):
    summary = rd.load(FIRST / f"summary-{kind}")
    assert (summary.kind, summary.n_samples) == (kind, 24)
    model, peer = rd.Ridge().fit_summary(summary), linear_model.Ridge().fit(X, Y)
    np.testing.assert_allclose(model.predict(X), peer.predict(X), rtol=1e-10)


@pytest.mark.parametrize("name", ["kernel", "kernel-cv", "kernel-lazy", "nystrom"])
def test_a_saved_kernel_model_opens_whole(name):
    """Each has the RBF kernel, with gamma 0.3 and alpha 0.1. Nystrom's landmarks are all the rows."""
    loaded, peer = rd.load(FIRST / name), kernel_ridge.KernelRidge(0.1, kernel="rbf", gamma=0.3).fit(X, Y)
    assert isinstance(loaded.X_fit_, da.Array) == (name == "kernel-lazy")
    np.testing.assert_allclose(loaded.X_fit_, X, rtol=1e-15)
    np.testing.assert_allclose(loaded.predict(X + 0.1), peer.predict(X + 0.1), rtol=1e-8)


def test_saved_lazy_coefficients_open_whole():
    loaded = rd.load(FIRST / "ridge-lazy")
    assert isinstance(loaded.coef_, da.Array)
    np.testing.assert_allclose(loaded.predict(X), linear_model.Ridge().fit(X, Y).predict(X), rtol=1e-10)


@pytest.mark.parametrize("missing", ["mean", "drop"])
def test_a_saved_model_and_summary_with_gaps_open_whole(missing):
    """A summary's means are those of one fit, so its y has no gaps."""
    loaded, summary = rd.load(FIRST / f"ridge-{missing}"), rd.load(FIRST / f"summary-{missing}")
    x = imputed(GAPPY_X, np.ones(24)) if missing == "mean" else GAPPY_X
    for model, y in ((loaded, GAPPY_Y), (rd.Ridge(missing=missing).fit_summary(summary), Y)):
        coef, intercept = ridge_with_gaps(GAPPY_X, y, 1.0, missing, np.ones(24))
        np.testing.assert_allclose(model.predict(GAPPY_X), x @ coef.T + intercept, rtol=1e-10)
        assert model.report_.gaps["in_X"] == 5


def test_a_saved_model_and_summary_of_blocks_open_whole():
    """The blocks are a plain column and a grid."""
    for model in (rd.load(FIRST / "ridge-blocks"), rd.Ridge().fit_summary(rd.load(FIRST / "summary-blocks"))):
        predicted = model.predict(rd.hstack([X[:, 0], GRID]))
        np.testing.assert_allclose(predicted, linear_model.Ridge().fit(X, Y).predict(X), rtol=1e-10)
        with pytest.raises(rd.InputError, match="depth"):
            model.predict(rd.hstack([X[:, 0], GRID[:, ::-1]]))


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("name", ["ridge-genes", "summary-genes", "ridge-variants"])
def test_saved_names_open_whole(name, tmp_path):
    """Each was fitted to COUNTS, in AnnData or in VCF Zarr."""
    loaded, others = rd.load(SECOND / name), COUNTS.iloc[:, ::-1]
    model = rd.Ridge().fit_summary(loaded) if "summary" in name else loaded
    x = (
        anndata_store(others, tmp_path / "x") / "X"
        if "genes" in name
        else dosages(variant_store(others, tmp_path / "x", ["rs6"]))
    )
    np.testing.assert_allclose(model.predict(x), linear_model.Ridge().fit(COUNTS, Y).predict(COUNTS), rtol=1e-10)


def test_a_saved_dual_form_of_lagged_blocks_opens_whole():
    """Fitted to these blocks with standardize=True, under a limit that made its coefficients lazy."""
    values, y = np.sin(np.arange(4)[:, None] * np.arange(1500) % 17), np.cos(np.arange(160).reshape(4, 40) ** 2)
    loaded, design = rd.load(SECOND / "ridge-dual-form"), by_hand(values, [0, 1])
    scales = np.where(design.std(axis=0) > 0, design.std(axis=0), 1)
    peer = linear_model.Ridge().fit(design / scales, y)
    x = rd.lagged(rd.hstack({"motion": values[:, 500:], "words": values[:, :500]}), [0, 1])
    np.testing.assert_allclose(loaded.predict(x), peer.predict(design / scales), rtol=1e-9)
    np.testing.assert_allclose(loaded.coef_, peer.coef_ / scales, rtol=1e-8, atol=1e-14)


def test_a_saved_dual_form_that_was_refined_opens_whole():
    """Fitted to these lags, with lazy coefficients."""
    values, y = np.sin(np.arange(240.0).reshape(6, 40) ** 2) + 3e4, np.cos(np.arange(72).reshape(6, 12) ** 2)
    design = by_hand(values, [0, 3])
    found = rd.load(SECOND / "ridge-dual-form-refined").predict(rd.lagged(values, [0, 3]))
    np.testing.assert_allclose(found, linear_model.Ridge(solver="svd").fit(design, y).predict(design), atol=1e-9)


def test_a_saved_banded_model_opens_whole():
    """Fitted to hstack({"first": X[:, :1], "rest": X[:, 1:]}), with 3 folds and the candidates below."""
    loaded = rd.load(SECOND / "banded")
    assert (loaded.band_names_.tolist(), loaded.candidates_.tolist()) == (["first", "rest"], [[0.5, 0.5], [0.9, 0.1]])
    for target, alphas, parts in zip(Y.T, loaded.alpha_.T, loaded.predict(X, split=True).T, strict=True):
        scaled = X / np.sqrt(alphas[[0, 1, 1]])
        terms = scaled * linear_model.Ridge().fit(scaled, target).coef_
        np.testing.assert_allclose(parts, np.c_[terms[:, 0], terms[:, 1:].sum(axis=1)], rtol=1e-10)


def test_saved_codes_open_whole(tmp_path):
    """Fitted to this table, whose labels would merge as numbers."""
    codes = np.array(["01", "1", "2"])[np.unique(LABELS, return_inverse=True)[1]]
    COUNTS.assign(code=codes).to_csv(tmp_path / "table.csv", index=False)
    loaded, peer = rd.load(SECOND / "classifier-codes"), linear_model.RidgeClassifier().fit(COUNTS, codes)
    assert loaded.score(*rd.open_table(tmp_path / "table.csv", target="code")) == peer.score(COUNTS, codes)
    assert loaded.classes_.tolist() == ["01", "1", "2"]


def test_a_saved_model_with_uncertainty_opens_whole():
    """Fitted in the dual, with the first column as a fixed effect."""
    loaded, dense = rd.load(SECOND / "ridge-uncertainty"), DenseModel(X, Y[:, 0], penalty_factor=[0, 1, 1])
    assert loaded.alpha_ == pytest.approx(dense.best_alpha("reml"), rel=1e-5)
    assert vars(loaded.statistics_) == pytest.approx(dense.statistics(loaded.alpha_), rel=1e-8)
    np.testing.assert_allclose([*loaded.coef_std_, loaded.intercept_std_], dense.deviations(loaded.alpha_), rtol=1e-8)
    expected = dense.deviations(loaded.alpha_, dense.widened(X + 0.1))
    np.testing.assert_allclose(loaded.predict(X + 0.1, return_std=True)[1], expected, rtol=1e-8)


def test_the_saved_details_of_a_search_open_whole():
    """Both were fitted to the first target, with select="one_std_error"."""
    rows, folds = rd.load(SECOND / "ridge-cv-results"), rd.load(SECOND / "ridge-fold-scores")
    peer = linear_model.RidgeCV(ALPHAS, store_cv_results=True).fit(X, Y[:, 0])
    np.testing.assert_allclose(rows.cv_results_, peer.cv_results_, rtol=1e-9)
    scores = [cross_val_score(linear_model.Ridge(alpha), X, Y[:, 0], cv=3) for alpha in ALPHAS]
    np.testing.assert_allclose(folds.fold_scores_.T, scores, rtol=1e-9)
    assert (rows.select, rows.store_cv_results, folds.select) == ("one_std_error", True, "one_std_error")


def test_a_search_from_before_those_details_is_saved_again(tmp_path):
    rd.load(FIRST / "classifier-cv").save(tmp_path / "model")
    loaded = rd.load(tmp_path / "model")
    assert loaded.select == "best" and not hasattr(loaded, "fold_scores_")


def test_a_saved_positive_model_of_genotypes_opens_whole(tmp_path):
    """Fitted to a .bed of these calls, with missing="mean", aligned with a y that lacked the first sample."""
    calls = np.where(np.isnan(GAPPY_X), np.nan, COUNTS)
    loaded, x = rd.load(SECOND / "ridge-positive-bed"), imputed(calls[1:], np.ones(23))
    coef = nnls_ridge(x, Y[1:, 0], np.ones(3), np.ones(23), True)
    assert loaded.positive and coef.min() == 0 < coef.max()
    assert loaded.coef_frame()["height"].to_dict() == pytest.approx(dict(zip(["rs0", "rs1", "rs2"], coef, strict=True)))
    assert sorted(loaded.report_.samples_lost.values()) == [0, 1]
    # The variants come backwards, and each counts its other allele.
    bim = [[*row[:4], row[5], row[4]] for row in bim_rows(3)[::-1]]
    found = loaded.predict(write_plink(tmp_path / "x", 2 - calls[1:, ::-1], bim=bim))
    np.testing.assert_allclose(found, (x - x.mean(axis=0)) @ coef + Y[1:, 0].mean(), rtol=1e-10)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("criterion", ["reml", "gcv"])
def test_saved_variances_of_targets_with_different_rows_open_whole(criterion):
    """Both were fitted to GAPPY_Y in the primal, with the first column as a fixed effect. Only GCV has uncertainty."""
    loaded = rd.load(SECOND / f"ridge-{criterion}").set_params(penalty_factor=None)
    assert (loaded.alpha, hasattr(loaded, "coef_std_")) == (criterion, criterion == "gcv")
    for target, alpha in enumerate(loaded.alpha_):
        dense = DenseModel(X, GAPPY_Y[:, target], penalty_factor=[0, 1, 1])
        assert alpha == pytest.approx(dense.best_alpha(criterion), rel=1e-5)
        statistics = {name: each[target] for name, each in vars(loaded.statistics_).items()}
        assert statistics == pytest.approx(dense.statistics(alpha), rel=1e-8)
        rows = dense.widened(X) * [0, 1, 1, 0]
        np.testing.assert_allclose(loaded.predict(X, fixed_effects=False)[:, target], rows @ dense.coefficients(alpha))
        if loaded.uncertainty:
            found = loaded.predict(X, return_std=True, fixed_effects=False)[1][:, target]
            np.testing.assert_allclose(found, dense.deviations(alpha, rows), rtol=1e-8)


def test_a_saved_summary_of_lagged_blocks_opens_whole():
    """Of these lags and weights, and the first target."""
    x, weights = rd.lagged(rd.hstack({"plain": X[:, :1], "grid": GRID}), [0, -1]), np.arange(24) % 4
    model = rd.Ridge("reml").fit_summary(rd.load(SECOND / "summary-lags"))
    # Only the 18 rows with a weight count in these.
    dense = DenseModel(by_hand(X, [0, -1]), Y[:, 0], weights)
    assert vars(model.statistics_) == pytest.approx(dense.statistics(model.alpha_), rel=1e-8)
    np.testing.assert_allclose(model.predict(x), dense.widened(by_hand(X, [0, -1])) @ dense.coefficients(model.alpha_))
    with pytest.raises(rd.InputError, match="lag"):
        model.predict(rd.lagged(rd.hstack({"plain": X[:, :1], "grid": GRID}), [0, 1]))


def test_a_saved_dual_form_of_bands_opens_whole():
    """Fitted to X and Y, with these factors, two folds and lazy coefficients. Each column is a band."""
    loaded, factors = rd.load(SECOND / "banded-dual-form"), np.array([0, 1, 2])
    assert isinstance(loaded.coef_, da.Array) and loaded.fold_scores_.shape == (2, 2, 2)
    assert loaded.band_names_.tolist() == ["a", "b", "c"]
    for target, alphas, parts in zip(Y.T, loaded.alpha_.T, loaded.predict(X, split=True).T, strict=True):
        coef = DenseModel(X, target, penalty_factor=alphas * factors).coefficients(1.0)
        np.testing.assert_allclose(parts, X * coef[:3], rtol=1e-9)
    assert np.ptp(loaded.alpha_[1] / loaded.alpha_[2]) > 0


def test_a_saved_classifier_of_chosen_cells_opens_whole():
    """Searched by conjugate gradients, on the cells below. Its constant columns are stored as bits."""
    field = xr.DataArray(np.c_[X, np.ones((24, 3))].reshape(24, 2, 3), {"lat": [10, 20]}, ("time", "lat", "lon"))
    loaded, cells = rd.load(SECOND / "classifier-cells"), rd.open_array(field, columns=[4, 0, 1, 2, 5])
    assert (loaded.solver_, loaded.scoring_, list(loaded.report_.constant_columns)) == ("cg", "f1_macro", [0, 4])
    scores = [
        cross_val_score(linear_model.RidgeClassifier(each), X, LABELS, cv=KFold(2), scoring="f1_macro")
        for each in ALPHAS
    ]
    np.testing.assert_allclose(loaded.fold_scores_.T, scores, rtol=1e-10)
    peer = linear_model.RidgeClassifier(loaded.alpha_).fit(X, LABELS)
    np.testing.assert_allclose(loaded.decision_function(cells), peer.decision_function(X), rtol=1e-7)
    np.testing.assert_allclose(loaded.coef_xarray().unstack().sel(lat=10), peer.coef_, rtol=1e-7)
