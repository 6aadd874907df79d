"""KernelRidgeCV against a refit for every fold, alpha and gamma."""

import gc

import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit

import ridgedask as rd
from ridgedask.methods.kernel.exact import KernelSystem
from tests.support.kernels import dense_solve, kernel_values, refit_kernel_scores, smooth_problem
from tests.support.refits import SCORES

pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")

X, Y = smooth_problem(31)
WEIGHTS = np.r_[np.random.default_rng(0).uniform(0.1, 4, 29), 0, 1]
ALPHAS = [1e-3, 0.1, 10.0]


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("cv", [None, 2])
def test_scores_and_the_final_fit_wherever_the_tiles_are(cv, tile_location):
    gammas, splits = [0.02, 0.3], cv and list(KFold(cv).split(X))
    options = {"kernel": "rbf", "gammas": gammas, "fit_intercept": True, "scoring": "r2", "alpha_per_target": True}
    model = rd.KernelRidgeCV(ALPHAS[:2], cv=cv, **options).fit(X, Y, WEIGHTS)
    kernels = [kernel_values(X, X, "rbf", gamma=gamma) for gamma in gammas]
    expected = np.array([refit_kernel_scores(each, Y, ALPHAS[:2], splits, "r2", WEIGHTS, True) for each in kernels])
    best = expected.max(axis=1).mean(axis=1).argmax()
    assert (model.plan_.tiles_in, model.plan_.factorizations) == (tile_location, 4 * (cv or 1) + 1)
    np.testing.assert_allclose(model.grid_scores_, expected, rtol=1e-8, strict=True)
    np.testing.assert_array_equal(model.cv_scores_, model.grid_scores_[best])
    assert model.gamma_ == model.kernel_params_["gamma"] == gammas[best]
    for target, alpha in enumerate(np.take(ALPHAS, expected[best].argmax(axis=0))):
        dual, intercept = dense_solve(kernels[best], Y[:, target], alpha, WEIGHTS, True)
        assert model.alpha_[target] == alpha
        np.testing.assert_allclose(model.predict(X)[:, target], kernels[best] @ dual[:, 0] + intercept, rtol=1e-8)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("scoring", SCORES)
@pytest.mark.parametrize("cv", [None, ShuffleSplit(3, test_size=0.3, random_state=0)], ids=["one out", "shuffled"])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(
    "kernel", [{"kernel": "poly"}, {"kernel": "sigmoid", "gamma": 1.0}], ids=["poly", "indefinite"]
)
def test_every_score(scoring, cv, fit_intercept, kernel):
    options = {"kernel": kernel["kernel"], "gammas": kernel.get("gamma"), "fit_intercept": fit_intercept}
    model = rd.KernelRidgeCV(ALPHAS[1:], cv=cv, scoring=scoring, **options).fit(X, Y, WEIGHTS)
    matrix, splits = kernel_values(X, X, **kernel), cv and list(cv.split(X))
    expected = refit_kernel_scores(matrix, Y, ALPHAS[1:], splits, scoring, WEIGHTS, fit_intercept).mean(axis=1)
    np.testing.assert_allclose(model.cv_scores_, expected, rtol=1e-8)
    assert model.alpha_ == ALPHAS[1:][expected.argmax()]


def test_groups_with_a_precomputed_kernel():
    # The groups differ in size, since an older GroupKFold breaks ties in no fixed order.
    matrix, groups = (
        kernel_values(X, X, "laplacian"),
        np.repeat(range(7), [1, 2, 3, 4, 6, 7, 8])[np.arange(31) * 7 % 31],
    )
    model = rd.KernelRidgeCV(ALPHAS, kernel="precomputed", cv=3).fit(matrix, Y, groups=groups)
    splits = list(GroupKFold(3).split(X, groups=groups))
    expected = refit_kernel_scores(matrix, Y, ALPHAS, splits, "r2", np.ones(31), False)
    np.testing.assert_allclose(model.cv_scores_, expected.mean(axis=1), rtol=1e-8)
    assert not hasattr(model, "gamma_")


@pytest.mark.parametrize("cv", [None, 4])
def test_the_linear_kernel_with_an_intercept_is_ridge_cv(cv):
    ours = rd.KernelRidgeCV(ALPHAS[1:], fit_intercept=True, cv=cv).fit(X + 1e5, Y, WEIGHTS)
    linear = rd.RidgeCV(ALPHAS[1:], cv=cv).fit(X + 1e5, Y, WEIGHTS)
    for name in ("alpha_", "best_score_", "cv_scores_", "coef_", "intercept_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(linear, name), rtol=1e-8)


def test_the_automatic_grid_brackets_the_best_alpha():
    model = rd.KernelRidgeCV("auto", kernel="rbf", fit_intercept=True).fit(*smooth_problem(200))
    assert len(model.alphas_) == model.plan_.factorizations - 1 == 10
    assert model.alphas_[0] < model.alpha_ < model.alphas_[-1]


def test_a_gamma_at_the_edge_of_its_list_warns():
    with pytest.warns(rd.GridEdgeWarning, match=r"best gamma is the smallest in the list \(1\)"):
        rd.KernelRidgeCV([0.1], kernel="rbf", gammas=[10, 1, 100]).fit(X, Y)


def test_scores_lost_in_rounding_warn():
    with pytest.warns(rd.AccuracyWarning, match="validation scores may be off"):
        rd.KernelRidgeCV([1e-14, 1.0], cv=3).fit(X, Y)


@pytest.mark.filterwarnings("ignore::ridgedask.RidgeDaskWarning")
def test_a_failed_factorisation_leaves_no_system_waiting_for_the_garbage_collector():
    x = np.random.default_rng(0).standard_normal((60, 20))
    gc.collect()
    gc.disable()
    try:
        model = rd.KernelRidgeCV([0.1], kernel="sigmoid", gammas=1, cv=2).fit(x, x[:, 0])
        left = sum(type(each) is KernelSystem for each in gc.get_objects())
    finally:
        gc.enable()
    assert (model.solver_, left) == ("eigh", 0)
