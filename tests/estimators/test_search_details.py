"""fold_scores_, select="one_std_error" and cv_results_, against refits and scikit-learn."""

import numpy as np
import pytest
from scipy.stats import sem
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import KFold

import ridgedask as rd
from ridgedask.linalg.scores import Scoring
from ridgedask.linalg.validation.selection import Scoreboard
from ridgedask.methods.primal import search as primal_search
from tests.methods.test_checkpoints import interrupt
from tests.support.checks import peak_of
from tests.support.refits import refit_scores
from tests.support.stores import write

pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
RANDOM = np.random.default_rng(3)
ALPHAS = RANDOM.permutation(np.geomspace(0.1, 300, 16))
X, WEIGHTS = RANDOM.standard_normal((36, 8)), RANDOM.uniform(0.2, 3, 36)
Y = X @ RANDOM.standard_normal((8, 5)) + RANDOM.standard_normal((36, 5)) * [0.5, 1, 2, 3, 4] + 7
SPLITS, MSE, MAE = list(KFold(4).split(X)), "neg_mean_squared_error", "neg_mean_absolute_error"
ONE = {"select": "one_std_error"}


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
def in_pieces(monkeypatch, finely_cut):
    """Blocks of three targets, pieces of one, and rounds of two folds."""
    choose = primal_search.choose_target_blocks
    monkeypatch.setattr(
        primal_search, "choose_target_blocks", lambda t, plan, is_cut: choose(t, lambda _: plan(3 if is_cut else t))
    )
    for name, value in {"MOST_PARTS": 3, "PIECE_TARGETS": 1, "FEATURES_PER_PART": 1}.items():
        monkeypatch.setattr(primal_search, name, value)


@pytest.mark.mostly_slow
@pytest.mark.usefixtures("in_pieces")
@pytest.mark.parametrize("per_target", [True, False])
@pytest.mark.parametrize("scoring", ["r2", MAE])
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
        np.testing.assert_allclose(model.fold_scores_.reshape(4, 16, -1), np.insert(folds, 1, np.nan, 0), rtol=1e-8)
        assert_chosen(model, folds.mean(axis=0), sem(folds))
        peer = linear_model.Ridge(model.alpha_).fit(X, Y, weights)
        np.testing.assert_allclose(model.predict(X), peer.predict(X), rtol=1e-9)


@pytest.mark.usefixtures("long_scoring")
@pytest.mark.parametrize("form", ["primal", "dual"])
def test_tasks_on_workers_give_the_same_details(form, client, tmp_path):
    x, each = write(tmp_path / "x", X, (10, 8)), {"alpha_per_target": True, "form": form, **ONE}
    folds = np.array([refit_scores(X, Y, ALPHAS, [split], "r2") for split in SPLITS])
    np.testing.assert_allclose(rd.RidgeCV(ALPHAS, cv=4, **each).fit(x, Y).fold_scores_, folds, rtol=1e-8)
    peer = linear_model.RidgeCV(ALPHAS, store_cv_results=True).fit(X, Y)
    model = rd.RidgeCV(ALPHAS, store_cv_results=True, **each).fit(x, Y)
    np.testing.assert_allclose(model.cv_results_, peer.cv_results_, rtol=1e-7)
    assert_chosen(model, -peer.cv_results_.mean(axis=0).T, sem(peer.cv_results_).T)


@pytest.mark.mostly_slow
@pytest.mark.usefixtures("in_pieces")
@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("per_target", [True, False])
def test_bands_keep_each_candidates_fold_scores_at_its_best_alpha(form, per_target):
    candidates, bands = np.array([[1, 1], [1, 0.1]]), np.arange(8) % 2
    options = {"bands": bands, "candidates": candidates, "alpha_per_target": per_target, "form": form}
    found = rd.BandedRidgeCV(ALPHAS, cv=4, **options).fit(X, Y).fold_scores_.reshape(4, 2, -1)
    for own, weights in zip(found.swapaxes(0, 1), candidates, strict=True):
        folds = np.array([refit_scores(X * np.sqrt(weights[bands]), Y, ALPHAS, [split], MSE) for split in SPLITS])
        folds = folds if per_target else folds.mean(axis=2, keepdims=True)
        np.testing.assert_allclose(own, np.take_along_axis(folds, folds.mean(axis=0).argmax(0)[None, None], 1)[:, 0])


@pytest.mark.mostly_slow
@pytest.mark.usefixtures("in_pieces")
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
    expected, y = expected.reshape(36, -1, 16), y.reshape(36, -1, 1)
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
    labels, options = Y[:, :3].argmax(axis=1), {"scoring": "accuracy", "store_cv_results": True}
    hits = labels == linear_model.RidgeClassifierCV(ALPHAS, **options).fit(X, labels).cv_results_.argmax(axis=1).T
    model = rd.RidgeClassifierCV(ALPHAS, scoring="accuracy", **ONE).fit(X, labels)
    assert_chosen(model, hits.mean(axis=1)[:, None], sem(hits.T)[:, None])


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_rows_of_no_weight_with_gaps_or_of_high_leverage(form):
    """Row 0 has no weight, row 1 lacks a target, and row 2 alone has the last feature, so QR sets it aside."""
    x, y, weights = np.c_[X, 100 * (np.arange(36) == 2)], np.c_[Y[:, :2], np.full(36, np.nan)], WEIGHTS.copy()
    weights[0], y[1, 0] = 0, np.nan
    options = {"form": form, "solver": "qr", "missing": "mean", "store_cv_results": True}
    for scoring, blank in ((None, 0), (MSE, np.nan)):
        expected = np.full((36, 3, 1), np.nan)
        expected[0, :2] = blank
        for target, rows in enumerate((np.arange(2, 36), np.arange(1, 36))):
            for row in rows:
                rest = rows[rows != row]
                fitted = linear_model.Ridge().fit(x[rest], y[rest, target], weights[rest]).predict(x[[row]])
                expected[row, target] = fitted if scoring else weights[row] * (y[row, target] - fitted) ** 2
        found = rd.RidgeCV([1.0], scoring=scoring, **options).fit(x, y, weights).cv_results_
        np.testing.assert_allclose(found, expected, rtol=1e-7)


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
    for after in (2, 3):
        interrupt(model, (x, Y), tmp_path / "saved", after)
        model.fit(x, Y, checkpoint=tmp_path / "saved")
        np.testing.assert_array_equal(getattr(model, name), getattr(expected, name))
        assert model.alpha_ == expected.alpha_


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(6000, 20), (100, 150)], ids=["primal", "dual"])
def test_the_results_of_the_rows_keep_to_the_limit(shape):
    x, y = RANDOM.standard_normal(shape), RANDOM.standard_normal((shape[0], 90_000 // shape[0]))
    with pytest.raises(rd.MemoryLimitError, match="store_cv_results=True takes 11"):
        rd.RidgeCV(ALPHAS, store_cv_results=True, memory_limit="12MiB").plan(x, y)
    assert peak_of(rd.RidgeCV(ALPHAS, store_cv_results=True, memory_limit="20MiB").fit, x, y) < 20 * 2**20


@pytest.mark.slow
def test_fold_scores_give_way_to_the_limit_unless_they_choose_alpha():
    y = RANDOM.standard_normal((36, 2000))
    model = rd.RidgeCV(ALPHAS, cv=18, scoring=MSE, alpha_per_target=True, memory_limit="12MiB")
    assert "fold_scores_ will not be kept" in " ".join(model.plan(X, y).notes)
    assert not hasattr(clone(model).set_params(missing="mean").fit(X, y), "fold_scores_")
    with pytest.raises(rd.MemoryLimitError, match='select="one_std_error" takes'):
        model.set_params(**ONE).plan(X, y)
    assert peak_of(model.set_params(memory_limit="24MiB").fit, X, y) < 24 * 2**20
    assert model.fold_scores_.shape == (18, 16, 2000)


@pytest.mark.parametrize(("sizes", "expected"), [(None, 0), ([1, 2], 1e-7), ([2, 1], 0)])
def test_an_alpha_that_may_be_chosen_must_be_as_accurate_as_the_best(sizes, expected):
    board = Scoreboard(Scoring("r2"), 2, 1, 1, False, sizes=sizes and np.array(sizes))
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
        (rd.BandedRidgeCV(**ONE), None, 'does not support select="one_std_error"'),
        (rd.BandedRidgeCV(store_cv_results=True), None, "does not support store_cv_results"),
    ],
)
def test_what_has_no_such_details_is_refused_by_the_plan(model, groups, words):
    with pytest.raises(rd.InputError, match=words):
        model.plan(X, Y, groups=groups)
