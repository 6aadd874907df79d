"""Cross-validation with gaps, against a refit for every fold, alpha and target."""

import numpy as np
import pytest
from sklearn import impute, linear_model, metrics, model_selection, pipeline

import ridgedask as rd
from tests.support.gaps import complete, gappy_problem, imputed, ridge_with_gaps
from tests.support.kernels import dense_solve, kernel_values
from tests.support.reference import relative_error
from tests.support.stores import write

pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
ALPHAS = [0.01, 3.0, 100.0]


def refitted(x, y, weights, splits, **kernel):
    """R² (alphas, t), with each fold's means from its own training rows."""
    scores = np.zeros((len(ALPHAS), y.shape[1]))
    for train, test in splits:
        filled = imputed(x, weights, train)
        values = kernel_values(filled, filled, **kernel)
        for (a, j), _ in np.ndenumerate(scores):
            has = ~np.isnan(y[:, j])
            own = weights * has * np.isin(np.arange(len(x)), train)
            dual, intercept = dense_solve(values, np.nan_to_num(y[:, j]), ALPHAS[a], own, True)
            rows = test[has[test]]
            scores[a, j] += metrics.r2_score(y[rows, j], values[rows] @ dual + intercept, sample_weight=weights[rows])
    return scores / len(splits)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("shape", [(70, 9), (36, 60)])
@pytest.mark.parametrize(("per_target", "in_y"), [(False, False), (False, True), (True, True)])
@pytest.mark.parametrize("listed", [False, True])
def test_means_stay_inside_the_folds(shape, per_target, in_y, listed, tmp_path):
    (x, y), weights = gappy_problem(*shape, in_y=in_y), np.linspace(0.5, 2, shape[0])
    x[: shape[0] * 2 // 3 + 1, 5] = np.nan
    splits = list(model_selection.KFold(3).split(x))
    model = rd.RidgeCV(ALPHAS, cv=iter(splits) if listed else 3, missing="mean", alpha_per_target=per_target)
    model.fit(write(tmp_path / "x", x, (16, 20)), y, weights)
    expected = refitted(x, y, weights, splits)
    expected = expected if per_target else expected.mean(axis=1)
    np.testing.assert_allclose(model.cv_scores_, expected, rtol=1e-8)
    np.testing.assert_array_equal(model.alpha_, np.take(ALPHAS, expected.argmax(axis=0)))
    assert relative_error(model.coef_, ridge_with_gaps(x, y, model.alpha_, "mean", weights)[0]) <= 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("components", [None, 45])
def test_kernel_folds_and_an_empty_target(components):
    x, y = gappy_problem(45, 5)
    options = {"kernel": "rbf", "gammas": [0.05, 2], "fit_intercept": True, "n_components": components}
    model = rd.KernelRidgeCV(ALPHAS, cv=3, missing="mean", alpha_per_target=True, **options)
    model.fit(x, np.insert(y, 1, np.nan, axis=1))
    splits = list(model_selection.KFold(3).split(x))
    expected = [refitted(x, y, np.ones(45), splits, kernel="rbf", gamma=gamma) for gamma in (0.05, 2)]
    np.testing.assert_allclose(model.grid_scores_, np.insert(expected, 1, np.nan, axis=2), rtol=1e-7)
    assert model.gamma_ == model.kernel_params_["gamma"] == 0.05 and np.isnan(model.alpha_[1])


@pytest.mark.parametrize("targets", [slice(None), slice(1, None)])
def test_leave_one_out_holds_the_means(targets):
    x, y = gappy_problem(50, 6)
    model = rd.RidgeCV(ALPHAS, missing="mean", alpha_per_target=True).fit(x, y[:, targets])
    for j, column in enumerate(y[:, targets].T):
        rows = ~np.isnan(column)
        peer = linear_model.RidgeCV(ALPHAS).fit(imputed(x, np.ones(50))[rows], column[rows])
        assert (model.alpha_[j], model.best_score_[j]) == pytest.approx((peer.alpha_, peer.best_score_))


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("kind", ["loo", "count", "groups", "splitter", "one group out"])
def test_dropped_rows_are_in_no_fold(kind):
    x, y = gappy_problem(70, 6)
    rows, groups = complete(x, y), np.arange(70) % 7
    apart = model_selection.PredefinedSplit
    cv, peer_cv, given = {
        "loo": (None, None, None),
        "count": (3, 3, None),
        "groups": (3, list(model_selection.GroupKFold(3).split(x[rows], groups=groups[rows])), groups),
        "splitter": (apart(groups), apart(groups[rows]), None),
        "one group out": (model_selection.LeaveOneGroupOut(), apart(groups[rows]), groups),
    }[kind]
    model = rd.RidgeCV(ALPHAS, cv=cv, missing="drop").fit(x, y, groups=given)
    peer = linear_model.RidgeCV(ALPHAS, cv=peer_cv).fit(np.nan_to_num(x[rows]), y[rows])
    assert (model.alpha_, model.best_score_) == pytest.approx((peer.alpha_, peer.best_score_))


def test_a_classifier_is_scikit_learns_pipeline():
    x, y = gappy_problem(80, 6, in_y=False)
    labels = y.argsort(axis=0).argsort(axis=0)[:, 0] // 27
    steps = pipeline.make_pipeline(impute.SimpleImputer(keep_empty_features=True), linear_model.RidgeClassifier())
    peer = model_selection.GridSearchCV(steps, {"ridgeclassifier__alpha": ALPHAS}, cv=4).fit(x, labels)
    model = rd.RidgeClassifierCV(ALPHAS, cv=4, missing="mean").fit(x, labels)
    np.testing.assert_allclose(model.cv_scores_, peer.cv_results_["mean_test_score"])
    np.testing.assert_allclose(model.decision_function(x), peer.decision_function(x), atol=1e-9)


def test_one_automatic_grid_serves_every_fold():
    x, y = gappy_problem(60, 6)
    model = rd.RidgeCV("auto", cv=3, missing="mean").fit(x, y)
    np.testing.assert_allclose(model.cv_scores_, rd.RidgeCV(model.alphas_, cv=3, missing="mean").fit(x, y).cv_scores_)
