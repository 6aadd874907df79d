"""Huge cells, faint targets and undefined scores: each result is right, or comes with a warning or an error."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.stats import pearsonr
from sklearn.model_selection import KFold

import ridgedask as rd
from ridgedask.linalg import scores
from tests.support.exact import exact_ridge
from tests.support.refits import refit_scores

pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
ALPHAS = [0.1, 10, 1000]
shapes = pytest.mark.parametrize("shape", [(60, 5), (24, 50)])


def problem(shape, place=(), value=None):
    random = np.random.default_rng(0)
    x = random.standard_normal(shape)
    y = x[:, :5].sum(axis=1) + random.standard_normal(len(x))
    if value:
        x[place] = value
    return x, y


def messages_of(fit, *arguments):
    with pytest.warns(rd.AccuracyWarning) as seen:
        fit(*arguments)
    return " ".join(str(each.message) for each in seen)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(("shape", "cv"), [((60, 5), None), ((24, 50), None), ((24, 50), 4)])
@pytest.mark.parametrize("container", [lambda x: da.from_array(x, 7) + 0, sparse.csr_array])
def test_a_search_names_a_huge_cell(finely_cut, shape, cv, container):
    x, y = problem(shape, (17, 2), -1e20)
    x[3, 4], weights = 1e30, np.arange(len(x)) != 3
    said = messages_of(rd.RidgeCV(ALPHAS, cv=cv).fit, container(x), y, weights)
    assert "size 1e+20 at row 17, column 2," in said


@pytest.mark.mostly_slow(quick=1)
@shapes
@pytest.mark.parametrize(
    "model",
    [
        rd.Ridge(),
        rd.Ridge(form="dual"),
        rd.Ridge(solver="svd", missing="mean"),
        rd.RidgeClassifierCV(ALPHAS),
        rd.KernelRidge(fit_intercept=True),
    ],
)
def test_a_fit_names_a_huge_row(shape, model):
    x, y = problem(shape, 7, 1e20)
    assert "size 1e+20 at row 7," in messages_of(model.fit, x, y > 0)


def test_a_failed_factorisation_names_the_cell_by_its_column():
    x, y = problem((60, 5), 7, [1e20, 1e20, 1e22, 1e20, 1e20])
    with pytest.raises(rd.SingularError, match=r"row 7, column 2 \('c'\)"):
        rd.Ridge(solver="qr").fit(pd.DataFrame(x, columns=list("abcde")), y)


@pytest.mark.mostly_slow(quick=1)
@shapes
def test_one_huge_cell_does_no_harm_to_a_plain_fit(shape):
    x, y = problem(shape, (17, 2), 1e20)
    assert_allclose(rd.Ridge().fit(x, y).coef_, exact_ridge(x, y, 1.0)[0], rtol=1e-8)


@pytest.mark.parametrize("size", [1e12, 1e26])
def test_the_row_of_a_huge_cell_is_predicted_without_an_intercept(size):
    """That cell's coefficient is tiny, so w can be right in norm while the row's prediction is far off."""
    x, y = problem((24, 50), (17, 2), size)
    coef = exact_ridge(x, y, 1.0, fit_intercept=False)[0]
    assert_allclose(rd.Ridge(fit_intercept=False).fit(x, y).predict(x), x @ coef, rtol=1e-8)
    assert 'solver="auto"' in messages_of(rd.Ridge(fit_intercept=False, solver="cholesky").fit, x, y)


def test_coefficients_that_underflow_are_reported():
    x, y = problem((60, 5))
    with pytest.raises(rd.InputError, match="products of X and y underflow"):
        rd.Ridge(1e-200).fit(x * 1e-100, y * 1e-250)
    for model, scale in ((rd.KernelRidge(1e200), 1e-130), (rd.Ridge(), 1e-250), (rd.Ridge(form="dual"), 1e-250)):
        assert "target 0 may have underflowed" in messages_of(model.fit, x * 1e100, y * scale)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("cv", [None, 4])
@pytest.mark.parametrize("search", [rd.RidgeCV(form="primal"), rd.RidgeCV(form="dual"), rd.KernelRidgeCV()])
def test_a_search_refuses_a_target_whose_squares_underflow(search, cv):
    x, y = problem((60, 5))
    with pytest.raises(rd.InputError, match="underflow"):
        search.set_params(alphas=ALPHAS, cv=cv).fit(x, y * 1e-170)


def test_only_scores_of_squares_refuse_a_faint_target():
    x, y = problem((60, 5))
    model = rd.Ridge().fit(x, y * 1e-170)
    with pytest.raises(rd.InputError, match="underflow"):
        model.score(x, y * 1e-170)
    expected = -np.abs(model.predict(x) - y * 1e-170).mean()
    assert_allclose(model.score(x, y * 1e-170, scoring="neg_mean_absolute_error"), expected)


@shapes
@pytest.mark.parametrize("alpha", [1e20, 1e200])
def test_a_correlation_outlasts_any_alpha(shape, alpha):
    x, y = problem(shape)
    expected = pearsonr(x @ x.T @ (y - y.mean()), y)[0]
    for model in (rd.Ridge(alpha, form="primal"), rd.KernelRidge(alpha, fit_intercept=True)):
        assert_allclose(model.fit(x, y + 1000).score(x, y + 1000, scoring="pearson"), expected)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("in_tiles", [False, True])
def test_folds_keep_a_correlation_at_a_large_alpha(form, in_tiles, request):
    if in_tiles:
        request.getfixturevalue("tiled")
    x, y = problem((60, 5))
    folds = [pearsonr(x[b] @ x[a].T @ (y[a] - y[a].mean()), y[b])[0] for a, b in KFold(3).split(x)]
    search = rd.RidgeCV([1e20], cv=3, scoring="pearson", form=form).fit(x, y + 1000)
    assert_allclose(search.best_score_, np.mean(folds))


@pytest.mark.parametrize("scoring", ["r2", "pearson"])
def test_one_row_has_no_score_that_needs_a_spread(scoring):
    x, y = problem((60, 5))
    model = rd.Ridge().fit(x, y)
    for rows, weights in ((1, None), (3, [0, 2, 0])):
        with pytest.warns(rd.RidgeDaskWarning, match="undefined on one row"):
            assert np.isnan(model.score(x[:rows], y[:rows], weights, scoring=scoring))


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    "search", [rd.RidgeCV(form="primal"), rd.RidgeCV(form="dual"), rd.KernelRidgeCV(fit_intercept=True)]
)
@pytest.mark.parametrize("has_gaps", [False, True])
def test_constant_targets_are_reported(search, has_gaps, tmp_path):
    x, y = problem((60, 5))
    y = np.column_stack([y, np.full(60, 0.1), y**2, np.zeros(60)])
    y[5, 1] = np.nan if has_gaps else 0.1
    with pytest.warns(rd.RidgeDaskWarning, match="2 constant targets"):
        search.set_params(alphas=ALPHAS, cv=3, missing="mean" if has_gaps else "raise").fit(x, y)
    search.save(tmp_path / "model")
    assert rd.load(tmp_path / "model").report_.constant_targets == [1, 3]
    with pytest.warns(rd.RidgeDaskWarning, match="constant target"):
        assert search.score(x, y, per_target=True)[[1, 3]].tolist() == [1, 1]


@pytest.mark.parametrize(("form", "cv"), [("primal", None), ("primal", 3), ("dual", 3)])
def test_alphas_that_are_scored_in_groups_keep_their_order(monkeypatch, form, cv):
    monkeypatch.setattr(scores, "SCORED_AT_ONCE", 4)
    (x, y), alphas, name = problem((30, 5)), [10, 0.1, 1e3, 1, 100], "neg_mean_absolute_error"
    y = np.column_stack([y, y**2])
    search = rd.RidgeCV(alphas, cv=cv, form=form, scoring=name, alpha_per_target=True).fit(x, y)
    assert_allclose(search.cv_scores_, refit_scores(x, y, alphas, cv and list(KFold(cv).split(x)), name))


def test_probabilities_are_no_huge_cells():
    """They sum to 1, so the fit drops a direction and looks for the cause."""
    random = np.random.default_rng(0)
    odds = np.exp(15 * random.standard_normal((200, 10)))
    report = rd.Ridge(0).fit(odds / odds.sum(axis=1, keepdims=True), random.standard_normal(200)).report_
    assert (report.rank, report.warnings) == (9, [])


@shapes
def test_a_huge_cell_is_named_beside_the_gaps_of_a_sparse_matrix(shape):
    x, y = problem(shape, (17, 2), 1e20)
    x[3, 4] = np.nan
    assert "row 17, column 2," in messages_of(rd.RidgeCV(ALPHAS, missing="drop").fit, sparse.csr_array(x), y)
