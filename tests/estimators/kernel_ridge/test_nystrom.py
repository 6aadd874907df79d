"""The Nystrom approximation against its definition, and against the exact fit."""

import dask.array as da
import numpy as np
import pytest
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import KFold

import ridgedask as rd
from tests.support.kernels import dense_solve, kernel_values, smooth_problem
from tests.support.reference import relative_error, svd_ridge
from tests.support.refits import refit_scores
from tests.support.stores import counted, write

X, Y = smooth_problem(90)
NEW = smooth_problem(9, seed=1)[0]
WEIGHTS = np.random.default_rng(0).uniform(0.1, 4, 90)


def features_of(model):
    """scikit-learn's map, on the model's own landmarks."""
    return (
        Nystroem(model.kernel, n_components=len(model.X_fit_), random_state=0, **model.kernel_params_)
        .fit(model.X_fit_)
        .transform
    )


@pytest.mark.mostly_slow
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "linear", "cosine"])
def test_with_every_row_as_a_landmark_it_is_the_exact_fit(kernel, fit_intercept):
    x = np.vstack([X[:-2], X[:2]])
    options = {"alpha": [0.1, 2], "kernel": kernel, "fit_intercept": fit_intercept}
    exact, mapped = (rd.KernelRidge(n_components=count, **options).fit(x, Y, WEIGHTS) for count in (None, 90))
    assert relative_error(mapped.predict(NEW).T, exact.predict(NEW).T) <= 1e-8


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("kind", ["store", "dask"])
def test_it_is_ridge_on_the_mapped_rows(kind, anywhere, finely_cut, tmp_path):
    x = write(tmp_path / "x", X, (20, 3)) if kind == "store" else da.from_array(X, (20, 3))
    model = rd.KernelRidge(0.1, kernel="rbf", fit_intercept=True, n_components=15, random_state=0).fit(x, Y, WEIGHTS)
    np.testing.assert_array_equal(model.X_fit_, X[model.component_indices_])
    assert len(set(model.component_indices_)) == 15 and model.dual_coef_.shape == (15, 2) and model.form_ == "primal"
    coef, intercept = svd_ridge(features_of(model)(X), Y, 0.1, WEIGHTS)
    assert relative_error(model.predict(NEW).T, (features_of(model)(NEW) @ coef.T + intercept).T) <= 1e-8


def test_a_large_map_reaches_the_workers(client, tmp_path):
    x, y = smooth_problem(500)
    options = {"kernel": "laplacian", "n_components": 400, "random_state": 0}
    here, there = (rd.KernelRidge(**options).fit(each, y) for each in (x, write(tmp_path / "x", x, (100, 4))))
    assert "worker" in there.plan_.runs_on
    np.testing.assert_allclose(there.predict(NEW), here.predict(NEW), rtol=1e-9)


def test_the_seed_picks_the_landmarks():
    picks = [
        rd.KernelRidge(n_components=4, random_state=seed).fit(X, Y).component_indices_.tolist() for seed in (0, 0, 1)
    ]
    assert picks[0] == picks[1] != picks[2]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@pytest.mark.parametrize("cv", [None, 3])
def test_cross_validation_scores_the_mapped_rows(cv, finely_cut, tmp_path):
    alphas, gammas = [1e-3, 0.1, 10], [3.0, 0.1, 1.0]
    options = {"kernel": "rbf", "fit_intercept": True, "n_components": 12, "random_state": 0}
    stored, reads = counted(tmp_path / "x", X, (30, 4))
    model = rd.KernelRidgeCV(alphas, gammas=gammas, cv=cv, scoring="r2", **options).fit(stored, Y, WEIGHTS)
    assert reads.total() == model.plan_.chunk_reads
    splits = cv and list(KFold(cv).split(X))
    for gamma, scores in zip(gammas, model.grid_scores_, strict=True):
        features = Nystroem(gamma=gamma, n_components=12).fit(model.X_fit_).transform(X)
        np.testing.assert_allclose(
            scores, refit_scores(features, Y, alphas, splits, "r2", WEIGHTS).mean(axis=1), rtol=1e-8
        )
    assert model.gamma_ == gammas[model.grid_scores_.max(axis=1).argmax()] == 0.1
    plain = rd.KernelRidge(model.alpha_, gamma=model.gamma_, **options).fit(X, Y, WEIGHTS)
    np.testing.assert_allclose(model.predict(NEW), plain.predict(NEW), rtol=1e-9)


def test_a_landmark_that_is_far_from_every_row_with_weight_is_harmless():
    x, y, weights = np.array([[0.0], [0.5], [1.0], [20.0]]), np.array([1.0, 2, 4, 8]), np.array([1.0, 1, 1, 0])
    model = rd.KernelRidge(kernel="rbf", gamma=1.0, n_components=4).fit(x, y, weights)
    matrix = kernel_values(x, x, "rbf", gamma=1.0)
    np.testing.assert_allclose(model.predict(x), matrix @ dense_solve(matrix, y, 1.0, weights)[0][:, 0], atol=1e-12)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("kernel", ["rbf", "cosine", "linear"])
def test_wide_landmarks_in_several_blocks_give_the_exact_fit(kernel, finely_cut):
    x, y = smooth_problem(30, 200)
    model, matrix = rd.KernelRidge(kernel=kernel, n_components=30).fit(x, y), kernel_values(x, x, kernel)
    np.testing.assert_allclose(model.predict(x), matrix @ dense_solve(matrix, y, 1.0)[0], rtol=1e-9)


@pytest.mark.parametrize("x", [X * [1e8, 1, 1, 1], X + 1e8], ids=["scale", "offset"])
@pytest.mark.parametrize("model", [rd.KernelRidge(n_components=30), rd.KernelRidgeCV([1.0], n_components=30, cv=3)])
def test_directions_that_rounding_swamps_are_warned_of(model, x):
    with pytest.warns(rd.AccuracyWarning, match="rounding swamps it. Rescale X"):
        model.set_params(random_state=0).fit(x, Y)
