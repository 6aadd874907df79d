"""Many groups and classes, splits that can be drawn only once, and groups that scikit-learn routes."""

import re

import numpy as np
import pytest
import sklearn
from sklearn import linear_model
from sklearn import model_selection as splitters

import ridgedask as rd
from tests.support.checks import peak_of
from tests.support.reference import random_problem
from tests.support.stores import write

pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.errors.GridEdgeWarning")
ALPHAS = [0.1, 10.0]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("missing", ["raise", "mean"])
@pytest.mark.parametrize("kind", [rd.RidgeCV, rd.RidgeClassifierCV, rd.KernelRidgeCV])
@pytest.mark.filterwarnings("ignore:The best R² is negative")
def test_a_plan_leaves_a_generator_of_splits_for_the_fit(kind, missing):
    x, y = random_problem(30, 3, targets=1)
    y, splits = y.ravel() > np.median(y), splitters.KFold(3, shuffle=True, random_state=0)
    model = kind(ALPHAS, cv=splits.split(x), missing=missing)
    plan = model.plan(x, y)
    assert model.fit(x, y).plan_ == plan
    np.testing.assert_array_equal(model.cv_scores_, kind(ALPHAS, cv=splits, missing=missing).fit(x, y).cv_scores_)
    with pytest.raises(rd.InputError, match="A generator can be used only once"):
        model.fit(x[:20], y[:20])


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("inner", ["groups", "alias", "no groups"])
def test_groups_are_routed_as_in_scikit_learn(inner):
    (x, y), rows = random_problem(60, 3, targets=1), np.arange(60)
    with sklearn.config_context(enable_metadata_routing=True):
        cv, params = splitters.KFold(3) if inner == "no groups" else splitters.GroupKFold(2), {"groups": rows % 5}
        if inner == "alias":
            cv, params = cv.set_split_request(groups="site"), params | {"site": rows // 9}
        ours, theirs = (
            splitters.cross_validate(
                kind(ALPHAS, cv=cv), x, y.ravel(), cv=splitters.GroupKFold(3), params=params, return_estimator=True
            )["estimator"]
            for kind in (rd.RidgeCV, linear_model.RidgeCV)
        )
    assert [each.best_score_ for each in ours] == pytest.approx([each.best_score_ for each in theirs], rel=1e-9)


def test_a_request_for_groups_outweighs_what_the_splitter_asks_for():
    with sklearn.config_context(enable_metadata_routing=True):
        model = rd.RidgeCV(cv=3).set_fit_request(groups=True)
        assert model.get_metadata_routing().consumes("fit", ["groups"]) == {"groups"}


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("count", [2, 7])
def test_many_uneven_classes_are_stratified_as_in_scikit_learn(count, tmp_path, finely_cut):
    random = np.random.default_rng(count)
    labels = random.permutation(np.repeat(np.arange(30), np.arange(30) % 17 + 1))
    x, options = random.standard_normal((len(labels), 3)), {"scoring": "neg_mean_squared_error"}
    model = rd.RidgeClassifierCV(ALPHAS, cv=count, **options).fit(x, write(tmp_path / "y", labels, (50,)))
    peer = rd.RidgeClassifierCV(ALPHAS, cv=splitters.StratifiedKFold(count), **options).fit(x, labels)
    np.testing.assert_allclose(model.cv_scores_, peer.cv_scores_, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["i8", "T"])
def test_many_groups_are_refused_with_a_limit_that_holds_them(dtype, tmp_path):
    rows, (x, y) = np.arange(120_000), random_problem(120_000, 2, targets=1)
    stored = write(tmp_path / "groups", (rows // 2).astype(dtype), (5000,))
    with pytest.raises(rd.MemoryLimitError, match="distinct values of groups") as refused:
        rd.RidgeCV(ALPHAS, cv=3, memory_limit="2MiB").plan(x, y, groups=stored)
    model = rd.RidgeCV(ALPHAS, cv=3, memory_limit=re.search("limit of (.*?), but", str(refused.value))[1])
    peak = peak_of(model.fit, x, y, groups=stored)
    assert peak <= max(model.plan_.peak_bytes, model.plan_.central_bytes) <= model.plan_.memory_limit
    # Groups of one size go to the folds in turn, from the last in sorted order.
    ranks = np.unique((rows // 2).astype(dtype), return_inverse=True)[1]
    peer = linear_model.RidgeCV(ALPHAS, cv=splitters.PredefinedSplit(ranks % 3)).fit(x, y)
    assert model.best_score_ == pytest.approx(peer.best_score_, rel=1e-9)


def test_planning_holds_nothing_that_grows_with_the_square_of_the_groups_or_classes():
    (x, y), labels = random_problem(40_000, 2, targets=1), np.arange(40_000) // 2
    assert peak_of(rd.RidgeCV(memory_limit="4MiB").plan, x, y, groups=labels) <= 4 * 2**20
    assert peak_of(rd.RidgeClassifierCV(cv=2, class_weight={0: 2.0}).plan, x, labels) <= 4 * 2**20
