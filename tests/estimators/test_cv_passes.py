"""What cross-validation reads and holds, and what it refuses before it reads."""

import numpy as np
import pytest
from sklearn import model_selection as splitters

import ridgedask as rd
from tests.support.checks import peak_of
from tests.support.reference import random_problem, relative_error, svd_ridge
from tests.support.stores import counted, write

pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.errors.GridEdgeWarning")
ALPHAS = np.logspace(-2, 4, 20)
TALL, WIDE = (400, 12), (40, 150)


@pytest.mark.mostly_slow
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


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    ("shape", "targets", "options", "limit", "note"),
    [
        ((100, 40), 1200, {"cv": 4, "alpha_per_target": True}, 4, "blocks of"),
        ((100, 40), 1200, {"cv": 4}, 4, "blocks of"),
        ((100, 40), 400, {"cv": 4, "scoring": "neg_mean_absolute_error"}, 4, "blocks of"),
        ((100, 40), 800, {"alpha_per_target": True}, 4, "blocks of"),
        ((40, 90), 500, {"cv": 4, "alpha_per_target": True}, 4, "blocks of"),
        ((400, 100), 1, {"cv": 24}, 4, "rounds"),
        ((100, 300), 1, {"cv": 10, "standardize": True}, 3, "its own kernel"),
    ],
)
def test_a_tight_limit_holds_and_changes_nothing(tmp_path, shape, targets, options, limit, note):
    x, y = random_problem(*shape, targets=targets)
    y += np.geomspace(0.1, 30, targets) * np.random.default_rng(1).standard_normal(y.shape)
    (stored, reads), stored_y = counted(tmp_path / "x", x, (100, 100)), write(tmp_path / "y", y, (100, 200))
    model = rd.RidgeCV(ALPHAS[::4], memory_limit=limit * 2**20, **options)
    assert peak_of(model.fit, stored, stored_y) <= limit * 2**20
    assert note in repr(model.plan_)
    assert reads.total() == model.plan_.chunk_reads
    roomy = rd.RidgeCV(ALPHAS[::4], **options).fit(x, y)
    assert model.plan_.passes > roomy.plan_.passes
    np.testing.assert_allclose(model.cv_scores_, roomy.cv_scores_, rtol=1e-9, atol=1e-12)
    assert relative_error(model.coef_, roomy.coef_) <= 1e-9


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("splitter", [splitters.LeaveOneGroupOut(), splitters.GroupKFold(100)])
def test_many_splits_do_not_take_rows_times_splits(splitter):
    x, y = random_problem(20_000, 2)
    model = rd.RidgeCV(cv=splitter, memory_limit="3MiB")
    assert peak_of(model.plan, x, y, groups=np.arange(20_000) % 100) <= 3 * 2**20


@pytest.mark.slow
def test_hundreds_of_groups_fit_in_the_limit():
    x, y = random_problem(1000, 8, targets=1)
    model, groups = rd.RidgeCV([1.0], scoring="neg_mean_absolute_error", memory_limit="2MiB"), np.arange(1000) % 200
    assert peak_of(model.fit, x, y, groups=groups) <= 2 * 2**20
    errors = []
    for group in range(200):
        coef, intercept = svd_ridge(x[groups != group], y[groups != group], 1.0)
        errors.append(np.abs(x[groups == group] @ coef.T + intercept - y[groups == group]).mean())
    assert model.best_score_ == pytest.approx(-np.mean(errors), rel=1e-9)


def test_scores_per_target_stream():
    x, y = random_problem(200, 4, targets=3000)
    model = rd.Ridge().fit(x, y).set_params(memory_limit="2MiB")
    assert peak_of(model.score, x, y, per_target=True) <= 2 * 2**20 < y.nbytes


def test_indices_that_would_outgrow_the_limit_are_refused():
    with pytest.raises(rd.MemoryLimitError, match="Splitting 100,000 rows by their indices"):
        rd.RidgeCV(cv=splitters.KFold(3), memory_limit="2MiB").plan(*random_problem(100_000, 1))


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("cv", [None, 5])
@pytest.mark.parametrize("kind", ["one-hot", "noiseless", "square", "wide"])
@pytest.mark.filterwarnings("error::ridgedask.errors.GridEdgeWarning")
def test_ordinary_data_takes_no_further_pass_and_gives_no_warning(kind, cv):
    random = np.random.default_rng(2)
    x = random.standard_normal({"square": (100, 99), "wide": (40, 150)}.get(kind, (1000, 12)))
    if kind == "one-hot":
        x = np.hstack([x, *np.eye(7)[random.integers(0, 7, (4, len(x)))]])
    y = x @ random.standard_normal(x.shape[1]) + (1e-7 if kind == "noiseless" else 1) * random.standard_normal(len(x))
    model = rd.RidgeCV("auto", cv=cv, standardize=True).fit(x, y)
    assert model.report_.passes == model.plan_.passes


ROWS = np.arange(20)


@pytest.mark.mostly_slow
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
        ({"cv": [(ROWS[:10], [[11], [12, 13]])]}, {}, "integer indices"),
        ({"cv": splitters.KFold}, {}, "cv is the class KFold"),
        ({}, {"groups": np.array(["2020", "2021", "NaT", "2022"] * 5, "M8[D]")}, "missing values"),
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
