"""fold_scores_, select="one_std_error" and cv_results_, against refits and scikit-learn."""

import re
from functools import cache

import numpy as np
import pytest
from scipy.stats import sem
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut, StratifiedKFold

import ridgedask as rd
from ridgedask.linalg.scores import Scoring
from ridgedask.linalg.validation.selection import Scoreboard
from ridgedask.methods.banded import dual as banded_dual
from ridgedask.methods.primal import folds as primal_folds
from ridgedask.methods.primal import search as primal_search
from tests.methods.test_checkpoints import interrupt
from tests.support.checks import peak_of
from tests.support.command import attempt
from tests.support.refits import qr_ridge, refit_scores
from tests.support.stores import write

pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
RANDOM = np.random.default_rng(3)
ALPHAS = RANDOM.permutation(np.geomspace(0.3, 100, 8))
X, WEIGHTS = RANDOM.standard_normal((36, 8)), RANDOM.uniform(0.2, 3, 36)
Y = X @ RANDOM.standard_normal((8, 5)) + RANDOM.standard_normal((36, 5)) * [0.5, 1, 2, 3, 4] + 7
SPLITS, MSE, MAE = list(KFold(4).split(X)), "neg_mean_squared_error", "neg_mean_absolute_error"
ONE = {"select": "one_std_error"}


@cache
def fold_scores(scoring, odd_columns=1.0):
    """(folds, alphas, t), with this weight for the band of odd columns."""
    x = X * np.sqrt(np.tile([1, odd_columns], 4))
    return np.array([refit_scores(x, Y, ALPHAS, [split], scoring) for split in SPLITS])


def within_one_error(scores, std_errors):
    """The largest alpha for each column of scores (alphas, t), and its score."""
    chosen = []
    for own, errors in zip(scores.T, std_errors.T, strict=True):
        alpha = ALPHAS[own >= own.max() - errors[own.argmax()]].max()
        chosen.append((alpha, own[alpha == ALPHAS][0]))
    assert (np.array(chosen)[:, 0] > ALPHAS[scores.argmax(axis=0)]).any()
    return np.array(chosen).T


def assert_chosen(model, scores, std_errors):
    found = np.reshape([model.alpha_, model.best_score_], (2, -1))
    np.testing.assert_allclose(found, within_one_error(scores, std_errors), rtol=1e-8)


@pytest.fixture
def in_pieces(monkeypatch):
    """Blocks of three targets, pieces of one, and rounds of two folds."""
    choose = primal_search.choose_target_blocks
    monkeypatch.setattr(
        primal_search, "choose_target_blocks", lambda t, plan, is_cut: choose(t, lambda _: plan(3 if is_cut else t))
    )
    monkeypatch.setattr(primal_search, "MOST_PARTS", 3)
    monkeypatch.setattr(primal_folds, "PIECE_TARGETS", 1)
    monkeypatch.setattr(primal_folds, "FEATURES_PER_PART", 1)
    monkeypatch.setattr(banded_dual, "FOLD_TARGETS", 3)


@pytest.mark.mostly_slow
@pytest.mark.usefixtures("in_pieces")
@pytest.mark.parametrize(("scoring", "per_target"), [("r2", True), ("r2", False), (MAE, True)])
def test_folds_keep_their_scores_and_give_the_standard_error(scoring, per_target):
    """The second fold has no weight."""
    weights = WEIGHTS * (np.arange(36) // 9 != 1)
    folds = np.array([refit_scores(X, Y, ALPHAS, [SPLITS[each]], scoring, weights) for each in (0, 2, 3)])
    folds = folds if per_target else folds.mean(axis=2, keepdims=True)
    options = {"cv": 4, "scoring": scoring, "alpha_per_target": per_target, **ONE}
    models = [rd.RidgeCV(ALPHAS, form=form, **options) for form in ("primal", "dual")]
    for model in (*models, rd.KernelRidgeCV(ALPHAS, fit_intercept=True, **options)):
        model.fit(X, Y, weights)
        assert model.fold_scores_.shape == (4, *model.cv_scores_.shape)
        np.testing.assert_allclose(model.fold_scores_.reshape(4, 8, -1), np.insert(folds, 1, np.nan, 0), rtol=1e-8)
        assert_chosen(model, folds.mean(axis=0), sem(folds))
        peer = linear_model.Ridge(model.alpha_).fit(X, Y, weights)
        np.testing.assert_allclose(model.predict(X), peer.predict(X), rtol=1e-9)


@pytest.mark.usefixtures("long_scoring")
@pytest.mark.parametrize("form", ["primal", "dual"])
def test_tasks_on_workers_give_the_same_details(form, client, tmp_path):
    x, each = write(tmp_path / "x", X, (18, 8)), {"alpha_per_target": True, "form": form, **ONE}
    np.testing.assert_allclose(rd.RidgeCV(ALPHAS, cv=4, **each).fit(x, Y).fold_scores_, fold_scores("r2"), rtol=1e-8)
    peer = linear_model.RidgeCV(ALPHAS, store_cv_results=True).fit(X, Y)
    model = rd.RidgeCV(ALPHAS, store_cv_results=True, **each).fit(x, Y)
    np.testing.assert_allclose(model.cv_results_, peer.cv_results_, rtol=1e-7)
    assert_chosen(model, -peer.cv_results_.mean(axis=0).T, sem(peer.cv_results_).T)


@pytest.mark.mostly_slow
@pytest.mark.usefixtures("in_pieces")
@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("per_target", [True, False])
def test_bands_take_the_standard_error_of_each_targets_best_candidate(form, per_target):
    candidates, bands = np.array([[1, 0.3], [1, 1], [1, 3]]), np.arange(8) % 2
    options = {"bands": bands, "candidates": candidates, "alpha_per_target": per_target, "form": form, **ONE}
    by_fold = np.array([fold_scores(MSE, each) for each in candidates[:, 1]])
    peer = linear_model.RidgeCV(ALPHAS, store_cv_results=True)
    by_row = np.array([-peer.fit(X * np.sqrt(each[bands]), Y).cv_results_.swapaxes(1, 2) for each in candidates])
    for cv, scores in ((None, by_row), (4, by_fold)):
        scores = scores if per_target else scores.mean(axis=3, keepdims=True)
        means, model = scores.mean(axis=1), rd.BandedRidgeCV(ALPHAS, cv=cv, **options).fit(X, Y)
        winners = means.max(axis=1).argmax(axis=0)
        won = np.take_along_axis(scores, winners[None, None, None], 0)[0]
        alphas, best = within_one_error(won.mean(axis=0), sem(won))
        np.testing.assert_allclose(model.alpha_, np.broadcast_to(alphas / candidates[winners].T, (2, 5)))
        np.testing.assert_allclose(model.best_score_, best)
    at_best = np.take_along_axis(scores, means.argmax(axis=1)[:, None, None], 2)[:, :, 0]
    np.testing.assert_allclose(model.fold_scores_.reshape(4, 3, -1), at_best.swapaxes(0, 1))


@pytest.mark.parametrize("cv", [None, 3, "classes"])
def test_folds_come_in_the_order_of_scikit_learns_splitter(cv):
    labels, groups = Y.argmax(axis=1), np.random.default_rng(0).choice(list("qzbm"), 36)
    if cv == "classes":
        model, splits = rd.RidgeClassifierCV(cv=3), StratifiedKFold(3).split(X, labels)
        found = model.fit(X, labels, WEIGHTS).fold_scores_
    else:
        model, splits = rd.RidgeCV(cv=cv), (GroupKFold(3) if cv else LeaveOneGroupOut()).split(X, groups=groups)
        found = model.fit(X, labels, WEIGHTS, groups=groups).fold_scores_
    alone = [model.set_params(cv=[split]).fit(X, labels, WEIGHTS).cv_scores_ for split in splits]
    np.testing.assert_allclose(found, alone)


@pytest.mark.mostly_slow
@pytest.mark.usefixtures("in_pieces", "finely_cut")
@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize(
    ("scoring", "y", "per_target"),
    [(None, Y, True), (None, Y[:, 3], False), (MAE, Y, False), (MSE, Y[:, 3:4], False)],
    ids=["each target", "vector", "predictions", "column"],
)
def test_rows_keep_scikit_learns_results_and_give_the_standard_error(form, scoring, y, per_target):
    options = {"scoring": scoring, "alpha_per_target": per_target, "store_cv_results": True}
    expected = linear_model.RidgeCV(ALPHAS, **options).fit(X, y, WEIGHTS).cv_results_
    model = rd.RidgeCV(ALPHAS, form=form, **options, **ONE).fit(X, y, WEIGHTS)
    assert model.cv_results_.shape == expected.shape and not hasattr(model, "fold_scores_")
    np.testing.assert_allclose(model.cv_results_, expected, rtol=1e-7)
    expected, y = expected.reshape(36, -1, 8), y.reshape(36, -1, 1)
    losses = np.abs(expected - y) ** (1 + (scoring == MSE)) if scoring else expected / WEIGHTS[:, None, None]
    losses = losses if per_target else losses.mean(axis=1, keepdims=True)
    mean = np.average(losses, axis=0, weights=WEIGHTS)
    std_errors = np.sqrt(np.average((losses - mean) ** 2, axis=0, weights=WEIGHTS) / 35)
    scale = 1.0 if scoring else WEIGHTS.mean()
    assert_chosen(model, -scale * mean.T, scale * std_errors.T)


@pytest.mark.parametrize("labels", [Y.argmax(axis=1), Y[:, 0] > 7], ids=["classes", "binary"])
def test_a_classifier_keeps_scikit_learns_results(labels):
    for scoring in (None, "accuracy"):
        options = {"scoring": scoring, "store_cv_results": True, "class_weight": "balanced"}
        expected = linear_model.RidgeClassifierCV(ALPHAS, **options).fit(X, labels).cv_results_
        found = rd.RidgeClassifierCV(ALPHAS, **options).fit(X, labels).cv_results_
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_accuracy_has_a_standard_error_over_the_rows():
    labels, options = Y[:, 1:4].argmax(axis=1), {"scoring": "accuracy", "store_cv_results": True}
    hits = labels == linear_model.RidgeClassifierCV(ALPHAS, **options).fit(X, labels).cv_results_.argmax(axis=1).T
    model = rd.RidgeClassifierCV(ALPHAS, scoring="accuracy", **ONE).fit(X, labels)
    assert_chosen(model, hits.mean(axis=1)[:, None], sem(hits.T)[:, None])


def without_each_row(x, y, weights, rows):
    """The predictions at alpha 1, from a refit on the rest of `rows`."""
    rests = ((rows[rows != row], x[[row]]) for row in rows)
    return np.vstack([qr_ridge(x[rest], y[rest], 1.0, weights[rest], np.ones(9), True)(own) for rest, own in rests])


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_rows_of_no_weight_with_gaps_or_of_high_leverage(form):
    """Row 0 has no weight, row 1 lacks a target, and row 2 alone has the last feature, so QR sets it aside."""
    x, y, weights = np.c_[X, 100 * (np.arange(36) == 2)], np.c_[Y[:, :2], np.full(36, np.nan)], WEIGHTS.copy()
    weights[0], y[1, 0] = 0, np.nan
    options = {"form": form, "solver": "qr", "missing": "mean", "store_cv_results": True}
    fitted = np.full((36, 3, 1), np.nan)
    for target, rows in enumerate((np.arange(2, 36), np.arange(1, 36))):
        fitted[rows, target] = without_each_row(x, y[:, [target]], weights, rows)
    squares = weights[:, None, None] * (y[..., None] - fitted) ** 2
    squares[0, :2] = 0
    for scoring, expected in ((None, squares), (MSE, fitted)):
        found = rd.RidgeCV([1.0], scoring=scoring, **options).fit(x, y, weights).cv_results_
        np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_a_target_that_a_fold_lacks_adds_nothing_to_the_standard_error():
    y = np.c_[Y[:, 0], np.where(np.arange(36) < 9, np.nan, 100 * Y[:, 1])]
    folds = rd.RidgeCV(ALPHAS, cv=SPLITS, scoring=MSE, missing="mean", alpha_per_target=True).fit(X, y).fold_scores_
    folds[0, :, 1] = folds[1:, :, 1].mean(axis=0)
    model = rd.RidgeCV(ALPHAS, cv=SPLITS, scoring=MSE, missing="mean", **ONE).fit(X, y)
    np.testing.assert_allclose(model.fold_scores_, folds.mean(axis=2))
    np.testing.assert_allclose(model.fold_scores_.mean(axis=0), model.cv_scores_)


def test_gaps_leave_each_target_its_own_standard_error():
    y = np.where(np.arange(36)[:, None] % 12 == np.arange(2), np.nan, Y[:, :2])
    for cv in (None, SPLITS):
        model = rd.RidgeCV(ALPHAS, cv=cv, missing="mean", alpha_per_target=True, **ONE).fit(X, y, WEIGHTS)
        for target, alpha in zip(y.T, model.alpha_, strict=True):
            alone = rd.RidgeCV(ALPHAS, cv=cv, **ONE).fit(X, np.nan_to_num(target), WEIGHTS * ~np.isnan(target))
            assert alpha == alone.alpha_ > ALPHAS[alone.cv_scores_.argmax()]


@pytest.mark.slow
@pytest.mark.usefixtures("long_scoring", "many_waves")
@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("options", [{"cv": 4}, {"store_cv_results": True}], ids=["folds", "rows"])
def test_a_checkpoint_keeps_the_details(form, options, tmp_path):
    model, x = rd.RidgeCV(ALPHAS, form=form, **options, **ONE), write(tmp_path / "x", X, (18, 8))
    name, expected = "fold_scores_" if "cv" in options else "cv_results_", clone(model).fit(x, Y)
    assert interrupt(model, (x, Y), tmp_path / "saved", 2 if "cv" in options and form == "primal" else 3)
    model.fit(x, Y, checkpoint=tmp_path / "saved")
    np.testing.assert_array_equal(getattr(model, name), getattr(expected, name))
    assert model.alpha_ == expected.alpha_


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3000, 20), (100, 150)], ids=["primal", "dual"])
def test_the_results_of_the_rows_keep_to_the_limit(shape):
    x, y = RANDOM.standard_normal(shape), RANDOM.standard_normal((shape[0], 90_000 // shape[0]))
    with pytest.raises(rd.MemoryLimitError, match=r"store_cv_results=True takes 5\.49 MiB"):
        rd.RidgeCV(ALPHAS, store_cv_results=True, memory_limit="6MiB").plan(x, y)
    assert peak_of(rd.RidgeCV(ALPHAS, store_cv_results=True, memory_limit="12MiB").fit, x, y) < 12 * 2**20


@pytest.mark.slow
def test_fold_scores_give_way_to_the_limit_unless_they_choose_alpha(tmp_path):
    y = RANDOM.standard_normal((36, 2000))
    model = rd.RidgeCV(ALPHAS, cv=18, scoring=MSE, alpha_per_target=True, memory_limit="6MiB")
    assert not hasattr(clone(model).set_params(missing="mean").fit(X, y), "fold_scores_")
    model.fit(X, y).save(tmp_path / "model")
    assert "Raise --memory-limit" in attempt("inspect", tmp_path / "model", "--fold-scores", tmp_path / "o.csv").error
    with pytest.raises(AttributeError, match=r"no fold_scores_.* takes 6\.59 MiB of the limit") as raised:
        _ = model.fold_scores_
    advised = re.search(r"at least (\S+ MiB)", str(raised.value))[1]
    assert clone(model).set_params(memory_limit=advised).fit(X, y).fold_scores_.shape == (18, 8, 2000)
    with pytest.raises(rd.MemoryLimitError, match='select="one_std_error" takes'):
        model.set_params(**ONE).plan(X, y)
    assert peak_of(model.set_params(memory_limit="14MiB").fit, X, y) < 14 * 2**20


def test_a_refit_leaves_no_details_of_the_earlier_search():
    model = rd.RidgeCV(store_cv_results=True).fit(X, Y)
    with pytest.raises(AttributeError, match="if store_cv_results=True"):
        _ = model.set_params(cv=3, store_cv_results=False).fit(X, Y).cv_results_
    with pytest.raises(AttributeError, match="needs a search with folds"):
        _ = model.set_params(cv=None).fit(X, Y).fold_scores_


@pytest.mark.parametrize(("grid", "expected"), [(None, 0), ([1, 2], 1e-7), ([2, 1], 0)])
def test_an_alpha_that_may_be_chosen_must_be_as_accurate_as_the_best(grid, expected):
    board = Scoreboard(Scoring("r2"), 2, 1, 1, False, grid=grid and np.array(grid))
    board.include(slice(1), np.array([[0.9], [0.8]]), np.array([[0], [1e-7]]), 1.0, np.zeros(1), folds=[0])
    assert board.error_estimate() == expected


@pytest.mark.filterwarnings("error::ridgedask.GridEdgeWarning")
def test_a_chosen_alpha_at_the_edge_is_reported_though_the_best_is_not():
    rd.RidgeCV([0.01, 3, 6], cv=4).fit(X, Y[:, 3])
    with pytest.warns(rd.GridEdgeWarning, match=r"chosen alpha is the largest in the grid \(6\)"):
        rd.RidgeCV([0.01, 3, 6], cv=4, **ONE).fit(X, Y[:, 3])


@pytest.mark.parametrize(
    ("model", "groups", "words"),
    [
        (rd.RidgeCV(select="1se"), None, "Use one of: best, one_std_error"),
        (rd.RidgeCV(scoring="r2", **ONE), None, "r2 is not a mean over the rows"),
        (rd.RidgeCV(cv=SPLITS[:1], **ONE), None, "needs 2 folds"),
        (rd.RidgeCV(cv=3, store_cv_results=True), None, "cv!=None and store_cv_results=True are incompatible"),
        (rd.RidgeCV(store_cv_results=True), np.arange(36) % 3, "groups and store_cv_results=True"),
        (rd.BandedRidgeCV(store_cv_results=True), None, "does not support store_cv_results"),
    ],
)
def test_what_has_no_such_details_is_refused_by_the_plan(model, groups, words):
    with pytest.raises(rd.InputError, match=words):
        model.plan(X, Y, groups=groups)
