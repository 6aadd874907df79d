"""The classifiers against scikit-learn's."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model, metrics
from sklearn import model_selection as splitters
from sklearn.utils.estimator_checks import check_estimator

import ridgedask as rd
from tests.support.reference import relative_error
from tests.support.stores import counted, write

pytestmark = [pytest.mark.mostly_slow, pytest.mark.filterwarnings("ignore::ridgedask.errors.GridEdgeWarning")]
ALPHAS = [0.1, 30.0, 300.0, 1e4]
FORMS = pytest.mark.parametrize("form", ["primal", "dual"])
KINDS = pytest.mark.parametrize("kind", ["binary", "text", "multilabel"])


def labelled(kind, n=90, p=10):
    """Sorted by class, so that most chunks lack some class."""
    random = np.random.default_rng(0)
    x = random.standard_normal((n, p))
    signal = x @ random.standard_normal((p, 3)) + 2 * random.standard_normal((n, 3)) + [2, 0, -1]
    order = np.argsort(signal.argmax(axis=1), kind="stable")
    x, signal = x[order], signal[order]
    labels = {
        "binary": np.where(signal[:, 0] > 0, 7, -3),
        "text": np.array(["ëlk", "<b>cat</b>", "[red]dog"])[signal.argmax(axis=1)],
        "multilabel": (signal > 0).astype(int),
    }
    return x, labels[kind]


def stored(path, y):
    return write(path, y.astype("T") if y.dtype.kind == "U" else y, (13, 2)[: y.ndim])


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [rd.RidgeClassifier, rd.RidgeClassifierCV])
def test_passes_scikit_learns_checks(estimator):
    check_estimator(estimator(), on_skip=None)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    ("anywhere", "kind", "form", "class_weight"),
    [
        ("threads", "binary", "primal", "balanced"),
        ("threads", "binary", "dual", None),
        ("threads", "text", "primal", None),
        ("threads", "multilabel", "primal", None),
        ("threads", "multilabel", "dual", "balanced"),
        ("cluster", "text", "dual", "balanced"),
        ("cluster", "multilabel", "primal", "balanced"),
    ],
    indirect=["anywhere"],
)
def test_matches_scikit_learn_from_stores(tmp_path, anywhere, finely_cut, kind, form, class_weight):
    (x, y), weights = labelled(kind), np.linspace(0, 2, 90)
    paths = write(tmp_path / "x", x, (31, 6)), stored(tmp_path / "y", y)
    model = rd.RidgeClassifier(2.0, class_weight=class_weight, form=form).fit(*paths, weights)
    peer = linear_model.RidgeClassifier(2.0, class_weight=class_weight).fit(x, y, weights)
    assert (model.coef_.shape, model.intercept_.shape) == (peer.coef_.shape, peer.intercept_.shape)
    np.testing.assert_array_equal(model.classes_, peer.classes_)
    np.testing.assert_allclose(model.decision_function(paths[0]).compute(), peer.decision_function(x), atol=1e-10)
    np.testing.assert_array_equal(model.predict(paths[0]).compute(), peer.predict(x))
    assert model.score(*paths, weights) == pytest.approx(peer.score(x, y, weights))


@pytest.mark.mostly_slow(quick=1)
@KINDS
@pytest.mark.parametrize("cv", [None, 4])
@pytest.mark.parametrize(("class_weight", "weights"), [(None, None), ("balanced", np.linspace(0.1, 2, 90))])
def test_the_search_matches_scikit_learn(kind, cv, class_weight, weights):
    x, y = labelled(kind)
    peer = linear_model.RidgeClassifierCV(ALPHAS, cv=cv, class_weight=class_weight).fit(x, y, weights)
    for form in ("primal", "dual"):
        model = rd.RidgeClassifierCV(ALPHAS, cv=cv, class_weight=class_weight, form=form).fit(x, y, weights)
        assert (model.alpha_, model.best_score_) == (peer.alpha_, pytest.approx(peer.best_score_, rel=1e-9))
        assert relative_error(model.coef_, peer.coef_) <= 1e-8


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_a_number_of_folds_is_stratified_as_in_scikit_learn(tmp_path, anywhere, finely_cut):
    x, random = labelled("text", n=47)[0], np.random.default_rng(1)
    y = random.permutation(np.repeat(list("abcde"), [2, 21, 7, 11, 6]))
    options = {"alphas": ALPHAS, "scoring": "neg_mean_squared_error"}
    model = rd.RidgeClassifierCV(cv=4, **options).fit(x, stored(tmp_path / "y", y))
    signs = np.where(y[:, None] == np.unique(y), 1.0, -1.0)
    peer = linear_model.RidgeCV(cv=list(splitters.StratifiedKFold(4).split(x, y)), **options).fit(x, signs)
    assert (model.alpha_, model.best_score_) == (peer.alpha_, pytest.approx(peer.best_score_, rel=1e-9))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["binary", "text"])
def test_leave_one_out_hits_equal_refits(kind):
    x, y = labelled(kind, n=24)
    refits = (linear_model.RidgeClassifier(alpha) for alpha in ALPHAS[:2])
    predicted = [splitters.cross_val_predict(each, x, y, cv=splitters.LeaveOneOut()) for each in refits]
    for scoring in ("accuracy", "balanced_accuracy"):
        expected = [getattr(metrics, f"{scoring}_score")(y, each) for each in predicted]
        for form in ("primal", "dual"):
            model = rd.RidgeClassifierCV(ALPHAS[:2], scoring=scoring, form=form).fit(x, y)
            np.testing.assert_allclose(model.cv_scores_, expected)


TEXT_AS = {
    "objects": lambda y, _: y.astype(object),
    "categories": lambda y, _: pd.Series(y, dtype="category"),
    "dask": lambda y, _: da.from_array(y.astype(object), 13),
    "bytes": lambda y, _: np.char.encode(y, "utf-8"),
    "zarr 2": lambda y, path: write(path, y.astype("T"), (40,), zarr_format=2),
    "zarr 2, fixed width": lambda y, path: write(path, y, (40,), zarr_format=2),
}


@pytest.mark.parametrize("kind", [*TEXT_AS, "bool", "float32", "uint64"])
def test_any_type_of_label_is_fitted_saved_and_predicted(tmp_path, kind):
    x, y = labelled("text")
    y = y if kind in TEXT_AS else np.unique(y, return_inverse=True)[1].astype(kind)
    given = TEXT_AS[kind](y, tmp_path / "y") if kind in TEXT_AS else y
    rd.RidgeClassifierCV(cv=2).fit(x, given).save(tmp_path / "model")
    loaded = rd.load(tmp_path / "model")
    peer = linear_model.RidgeClassifier(loaded.alpha_).fit(x, y)
    np.testing.assert_array_equal(loaded.predict(x), peer.predict(x), strict=True)
    assert loaded.score(x, given) == pytest.approx(peer.score(x, y))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["many classes", "many labels", "many rows"])
def test_the_limit_holds(kind):
    random = np.random.default_rng(0)
    x = random.standard_normal((200_000 if kind == "many rows" else 3000, 3))
    y = np.arange(len(x)) % (300 if kind == "many classes" else 2)
    y = random.random((len(x), 300)) < 0.5 if kind == "many labels" else y
    model = rd.RidgeClassifierCV(cv=3, class_weight="balanced", memory_limit="6MiB")
    tracemalloc.start()
    try:
        model.fit(x, y)
        assert tracemalloc.get_traced_memory()[1] <= 6 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.mostly_slow(quick=1)
@FORMS
@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true", "ignore:A single label was found")
def test_a_class_may_be_absent_from_a_fold(tmp_path, form):
    x, y = labelled("text")
    options, (array, reads) = {"cv": splitters.KFold(3), "scoring": "balanced_accuracy"}, counted(tmp_path, x, (20, 5))
    assert len(set(y[:60])) < 3
    model = rd.RidgeClassifierCV(ALPHAS, form=form, **options).fit(array, y)
    search = splitters.GridSearchCV(linear_model.RidgeClassifier(), {"alpha": ALPHAS}, **options).fit(x, y)
    np.testing.assert_allclose(model.cv_scores_, search.cv_results_["mean_test_score"])
    assert set(reads.values()) == {2}


@pytest.mark.parametrize("kind", ["binary", "text"])
def test_a_label_that_was_never_seen_counts_as_a_miss(kind):
    x, y = labelled(kind)
    model, later = rd.RidgeClassifier().fit(x, y), y.copy()
    later[::7] = "ant" if kind == "text" else 0
    assert model.score(x, later) == pytest.approx(metrics.accuracy_score(later, model.predict(x)))
    balanced = metrics.balanced_accuracy_score(later, model.predict(x))
    assert model.score(x, later, scoring="balanced_accuracy") == pytest.approx(balanced)
    with pytest.raises(rd.InputError, match="but the classes are"):
        model.score(x, np.zeros(90) if kind == "text" else y.astype(str))


@KINDS
@pytest.mark.parametrize("estimator", [rd.RidgeClassifier, rd.RidgeClassifierCV])
def test_labels_survive_saving(tmp_path, estimator, kind):
    x, y = labelled(kind)
    class_weight = None if kind == "multilabel" else {y[0]: 3.0}
    model = estimator(class_weight=class_weight).fit(x, y)
    model.save(tmp_path / "model")
    loaded = rd.load(tmp_path / "model")
    assert (type(loaded), loaded.class_weight) == (estimator, class_weight)
    assert loaded.classes_.tolist() == model.classes_.tolist()
    peer = getattr(linear_model, estimator.__name__)(class_weight=class_weight).fit(x, y)
    np.testing.assert_array_equal(loaded.predict(x), peer.predict(x))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (["a"] * 6, {}, r"only one class \('a'\)"),
        ([0.5, 1, 2, 3, 4, 5], {}, "y is continuous"),
        ([0, 1, np.nan, 0, 1, 0], {}, "y contains NaN at row 2"),
        (np.array(["a", None, "b", "a", "b", "a"]), {}, "missing values"),
        (np.arange(12).reshape(6, 2), {}, "only 0 and 1"),
        ([0, 1] * 3, {"class_weight": {"0": 2}}, "class_weight names '0'"),
        ([0, 1] * 3, {"class_weight": {0: -2}}, "class_weight.* is -2"),
        ([0, 1] * 3, {"class_weight": "even"}, "class_weight='even'"),
        ([0, 1] * 3, {"scoring": "r2"}, "Use one of: accuracy"),
        ([0, 1] * 3, {"cv": 4}, "more folds than any class has rows"),
        (np.arange(6).astype("M8[D]"), {}, "y holds dates"),
        (np.eye(6, 2), {"scoring": "balanced_accuracy"}, "undefined for a multilabel"),
    ],
)
def test_bad_labels_are_refused_before_the_pass(tmp_path, y, options, message):
    array, reads = counted(tmp_path, np.eye(6, 3), (2, 3))
    with pytest.raises(rd.InputError, match=message):
        rd.RidgeClassifierCV(**options).fit(array, y)
    assert not reads


def test_labels_that_are_all_spelt_otherwise_give_a_warning():
    x = np.arange(8.0)[:, None]
    model = rd.RidgeClassifier().fit(x, ["1"] * 4 + ["2"] * 4)
    with pytest.warns(rd.RidgeDaskWarning, match=r"No label of y, such as '1\.0'"):
        assert model.score(x, ["1.0"] * 4 + ["2.0"] * 4) == 0
