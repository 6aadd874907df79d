"""What cross-validation reads and holds, and what it refuses before it reads."""

import tracemalloc

import numpy as np
import pytest
from sklearn import model_selection as splitters

import ridgedask as rd
from tests.support.reference import random_problem, relative_error
from tests.support.stores import counted, write

pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.errors.GridEdgeWarning")
ALPHAS = np.logspace(-2, 4, 20)
TALL, WIDE = (400, 12), (40, 150)


@pytest.mark.parametrize(
    ("shape", "options", "passes"),
    [
        (TALL, {"cv": 10, "alpha_per_target": True}, 1),
        (TALL, {"cv": splitters.KFold(10, shuffle=True, random_state=0), "standardize": True}, 1),
        (TALL, {"cv": splitters.TimeSeriesSplit(10), "scoring": "pearson"}, 1),
        (TALL, {"cv": 5, "alphas": "auto"}, 1),
        (TALL, {"cv": 5, "scoring": "neg_mean_absolute_error"}, 2),
        (TALL, {"cv": None, "scoring": "neg_mean_absolute_error"}, 2),
        (TALL, {"cv": splitters.ShuffleSplit(10, test_size=0.5, random_state=0)}, 2),
        (WIDE, {"cv": 10, "alpha_per_target": True}, 2),
        (WIDE, {"cv": 10, "standardize": True}, 2),
        (WIDE, {"cv": 5, "scoring": "neg_mean_absolute_error", "alphas": "auto"}, 2),
        (WIDE, {"cv": None}, 2),
    ],
)
def test_each_chunk_is_read_as_often_as_the_plan_says(tmp_path, shape, options, passes):
    x, y = random_problem(*shape)
    stored, reads = counted(tmp_path / "x", x, (37, 50))
    model = rd.RidgeCV(**{"alphas": ALPHAS} | options)
    plan = model.plan(stored, y)
    assert not reads
    model.fit(stored, y)
    assert set(reads.values()) == {passes}
    assert (
        (plan.passes, plan.chunk_reads) == (passes, reads.total()) == (model.report_.passes, model.report_.chunk_reads)
    )


@pytest.mark.parametrize(
    ("shape", "targets", "options", "limit", "note"),
    [
        ((200, 40), 3000, {"cv": 4, "alpha_per_target": True}, 8, "blocks of"),
        ((200, 40), 3000, {"cv": 4}, 8, "blocks of"),
        ((200, 40), 1500, {"cv": 4, "scoring": "neg_mean_absolute_error"}, 8, "blocks of"),
        ((200, 40), 1500, {"alpha_per_target": True}, 8, "blocks of"),
        ((40, 90), 1500, {"cv": 4, "alpha_per_target": True}, 8, "blocks of"),
        ((1200, 150), 1, {"cv": 40}, 10, "rounds"),
        ((150, 900), 1, {"cv": 12, "standardize": True}, 6, "its own kernel"),
    ],
)
def test_a_tight_limit_holds_and_changes_nothing(tmp_path, shape, targets, options, limit, note):
    x, y = random_problem(*shape, targets=targets)
    y += np.geomspace(0.1, 30, targets) * np.random.default_rng(1).standard_normal(y.shape)
    (stored, reads), stored_y = counted(tmp_path / "x", x, (100, 100)), write(tmp_path / "y", y, (100, 100))
    model = rd.RidgeCV(ALPHAS[::4], memory_limit=limit * 2**20, **options)
    tracemalloc.start()
    model.fit(stored, stored_y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= limit * 2**20
    assert note in repr(model.plan_)
    assert reads.total() == model.plan_.chunk_reads
    roomy = rd.RidgeCV(ALPHAS[::4], **options).fit(x, y)
    assert model.plan_.passes > roomy.plan_.passes
    np.testing.assert_allclose(model.cv_scores_, roomy.cv_scores_, rtol=1e-9, atol=1e-12)
    assert relative_error(model.coef_, roomy.coef_) <= 1e-9


ROWS = np.arange(20)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"alphas": []}, {}, "alphas is empty"),
        ({"alphas": [1, -1]}, {}, r"alphas\[1\] is -1"),
        ({"alphas": [1, np.nan]}, {}, r"alphas\[1\] is nan"),
        ({"alphas": "best"}, {}, "alphas='best'"),
        ({"alphas": [0, 1]}, {}, "leave-one-out needs alphas > 0"),
        ({"scoring": "f1"}, {}, "Use one of: r2, "),
        ({"scoring": len}, {}, "Use one of: r2, "),
        ({"scoring": "accuracy"}, {}, "Use one of: r2, "),
        ({"cv": 1}, {}, "too few folds"),
        ({"cv": 21}, {}, "more folds than the data has rows"),
        ({"cv": 2.5}, {}, "cv=2.5 is not supported"),
        ({"cv": 20}, {}, "one test row, on which r2 is undefined"),
        ({"cv": 4}, {"groups": ROWS % 3}, "3 groups, too few for 4 folds"),
        ({}, {"groups": np.zeros(20)}, "1 group, too few"),
        ({"cv": 2}, {"groups": ROWS[1:]}, "X has 20 rows, but groups has 19"),
        ({"cv": 2}, {"groups": np.where(ROWS == 7, np.nan, ROWS)}, "groups contains NaN at row 7"),
        ({"cv": splitters.GroupKFold(2)}, {}, "GroupKFold cannot split"),
        ({"cv": 2}, {"sample_weight": ROWS < 10}, "Fold 0 has no training rows with a positive weight"),
        ({}, {"sample_weight": ROWS == 0}, "there is 1 sample"),
        ({"cv": [(ROWS[:10], [11, 20])]}, {}, "index 20, which is out of range"),
        ({"cv": [(ROWS[:10], [11.0, 12.0])]}, {}, "integer indices"),
        ({"cv": [ROWS]}, {}, "not a pair"),
        ({"cv": []}, {}, "no splits"),
        ({"cv": 5, "memory_limit": 4000}, {}, "needs a memory limit of"),
    ],
)
def test_bad_input_is_refused_before_the_pass(tmp_path, options, arguments, message):
    x, y = random_problem(20, 3)
    stored, reads = counted(tmp_path / "x", x, (7, 3))
    with pytest.raises(rd.RidgeDaskError, match=message):
        rd.RidgeCV(**options).fit(stored, y, **arguments)
    assert not reads


def test_a_splitter_that_reads_a_stored_x_is_refused(tmp_path):
    class BySign:
        def split(self, X, y, groups):
            yield np.flatnonzero(X[:, 0] > 3), np.flatnonzero(X[:, 0] <= 3)

    x, y = random_problem(20, 3)
    with pytest.raises(rd.InputError, match="This splitter reads X"):
        rd.RidgeCV(cv=BySign()).fit(write(tmp_path / "x", x), y)
    explicit = rd.RidgeCV(cv=list(BySign().split(x, y, None))).fit(x, y)
    assert rd.RidgeCV(cv=BySign()).fit(x, y).best_score_ == explicit.best_score_
