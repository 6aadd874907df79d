"""explained_variance, f1_macro and top_K_accuracy, against scikit-learn's metrics."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics
from sklearn.model_selection import KFold, LeaveOneOut

import ridgedask as rd
from tests.support.refits import qr_ridge

pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
ALPHAS, RANDOM = [0.1, 30.0], np.random.default_rng(0)
X, WEIGHTS = RANDOM.standard_normal((30, 6)) + 1, RANDOM.uniform(0.2, 3, 30)
Y = (X - 1) @ RANDOM.standard_normal((6, 5)) + RANDOM.standard_normal((30, 5))
LABELS = {"classes": Y.argmax(axis=1), "binary": (Y[:, 0] > 0).astype(int), "multilabel": (Y > [0, 1, 2, 0, 99]) * 1}


def metric(scoring, labels, values, weights):
    """From decision values (m, t)."""
    if scoring == "explained_variance":
        return metrics.explained_variance_score(labels, values, sample_weight=weights)
    values = values[:, 0] if values.shape[1] == 1 else values
    if scoring == "f1_macro":
        predicted = values.argmax(axis=1) if values.ndim > labels.ndim else (values > 0) * 1
        return metrics.f1_score(labels, predicted, average="macro", sample_weight=weights, zero_division=0)
    classes = range(values.shape[1] if values.ndim > 1 else 2)
    return metrics.top_k_accuracy_score(labels, values, k=int(scoring[4]), sample_weight=weights, labels=classes)


CASES = [("explained_variance", None), ("top_3_accuracy", "classes"), ("top_1_accuracy", "binary")]
CASES += [("f1_macro", kind) for kind in LABELS]


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("scoring", "kind"), CASES)
@pytest.mark.parametrize("cv", [KFold(6), None], ids=["folds", "rows"])
def test_searches_and_score_match_scikit_learn(scoring, kind, cv, tmp_path):
    """Folds of five rows lack some of the five classes."""
    given = LABELS.get(kind, Y)
    y = Y if kind is None else 2.0 * (np.eye(5)[given] if kind == "classes" else given.reshape(30, -1)) - 1
    splits, expected = list((cv or LeaveOneOut()).split(X)), []
    for alpha in ALPHAS:
        values = np.empty(y.shape)
        for train, test in splits:
            values[test] = qr_ridge(X[train], y[train], alpha, WEIGHTS[train], np.ones(6), True)(X[test])
        tests = [test for _, test in splits] if cv else [slice(None)]
        expected.append(np.mean([metric(scoring, given[each], values[each], WEIGHTS[each]) for each in tests]))
    search = partial(rd.RidgeClassifierCV if kind else rd.RidgeCV, ALPHAS, cv=cv, scoring=scoring)
    models = [search(form="primal"), search(form="dual"), *([search(solver="cg")] if cv else [])]
    models += [] if kind else [rd.KernelRidgeCV(ALPHAS, cv=cv, scoring=scoring, fit_intercept=True)]
    for model in models:
        np.testing.assert_allclose(model.fit(X, given, WEIGHTS).cv_scores_, expected, rtol=1e-8)
    values = (model.decision_function if kind else model.predict)(X).reshape(y.shape)
    assert model.score(X, given, WEIGHTS, scoring=scoring) == pytest.approx(metric(scoring, given, values, WEIGHTS))


def test_ties_and_classes_that_the_model_has_not_seen():
    labels = LABELS["classes"]
    model = rd.RidgeClassifier().fit(X, labels)
    model.coef_, model.intercept_ = np.eye(5, 6), np.zeros(5)
    x = np.round(X)
    for scoring in ("top_1_accuracy", "top_2_accuracy", "f1_macro"):
        assert model.score(x, labels, scoring=scoring) == pytest.approx(metric(scoring, labels, x[:, :5], None))
    unseen = np.where(np.arange(30) < 6, 9, labels)
    expected = metrics.f1_score(unseen, model.predict(x), average="macro")
    assert model.score(x, unseen, scoring="f1_macro") == pytest.approx(expected)
    with pytest.warns(rd.RidgeDaskWarning, match="top_6_accuracy tells nothing"):
        assert model.score(x, unseen, scoring="top_6_accuracy") == pytest.approx(24 / 30)


def test_a_constant_target_has_scikit_learns_explained_variance():
    model, y = rd.Ridge().fit(X, np.column_stack([Y[:, 0], np.full(30, 2.0)])), np.ones((30, 2))
    with pytest.warns(rd.RidgeDaskWarning, match="explained_variance is undefined"):
        found = model.score(X, y, scoring="explained_variance", per_target=True)
    assert found.tolist() == metrics.explained_variance_score(y, model.predict(X), multioutput="raw_values").tolist()


@pytest.mark.parametrize(
    ("scoring", "kind", "words"),
    [
        ("top_2_accuracy", "multilabel", "top_2_accuracy is undefined for a multilabel"),
        ("top_5_accuracy", "classes", "only 5 classes"),
        ("top_k_accuracy", "classes", "needs a number"),
        ("top_0_accuracy", "classes", "not supported"),
        ("explained_variance", "classes", "not supported"),
    ],
)
def test_scores_that_cannot_choose_are_refused(scoring, kind, words):
    with pytest.raises(rd.InputError, match=words):
        rd.RidgeClassifierCV(scoring=scoring).plan(X, LABELS[kind])
