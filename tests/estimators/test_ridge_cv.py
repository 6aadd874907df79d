"""RidgeCV against scikit-learn and against brute-force refits."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model
from sklearn import model_selection as splitters
from sklearn.utils.estimator_checks import check_estimator

import ridgedask as rd
from tests.support import shared
from tests.support.reference import random_problem, relative_error, svd_ridge
from tests.support.refits import SCORES, refit_scores
from tests.support.stores import write

pytestmark = [pytest.mark.mostly_slow, pytest.mark.filterwarnings("ignore::ridgedask.errors.GridEdgeWarning")]
ALPHAS = np.logspace(-1, 4, 6)
FORMS = pytest.mark.parametrize("form", ["primal", "dual"])


def assert_same(model, peer):
    np.testing.assert_array_equal(model.alpha_, peer.alpha_)
    np.testing.assert_allclose(model.best_score_, peer.best_score_, rtol=1e-9)
    assert model.coef_.shape == peer.coef_.shape
    assert relative_error(model.coef_, peer.coef_) <= 1e-8
    np.testing.assert_allclose(model.intercept_, peer.intercept_, rtol=1e-7)


@pytest.mark.slow
def test_passes_scikit_learns_checks():
    check_estimator(rd.RidgeCV(), on_skip=None)


@pytest.mark.slow
def test_wheat_with_its_given_folds(tmp_path):
    x, y = shared.wheat()
    with np.load(shared.shared_path("wheat/wheat.npz")) as data:
        cv = splitters.PredefinedSplit(data["folds"])
    peer = linear_model.RidgeCV([30, 300, 3000], cv=cv).fit(x.astype(float), y)
    model = rd.RidgeCV([30, 300, 3000], cv=cv).fit(write(tmp_path / "x", x, (599, 500)), y)
    assert_same(model, peer)
    assert (model.form_, model.report_.passes) == ("dual", 2)


def test_bike_with_time_ordered_folds(tmp_path, anywhere):
    x, y = shared.bike()
    cv = splitters.TimeSeriesSplit(5, gap=24)
    model = rd.RidgeCV(ALPHAS, cv=cv).fit(write(tmp_path / "x", x, (4000, 5)), y)
    assert_same(model, linear_model.RidgeCV(ALPHAS, cv=cv).fit(x, y))
    assert (model.form_, model.report_.passes) == ("primal", 1)


@FORMS
@pytest.mark.parametrize("scoring", [None, "r2", "neg_mean_squared_error", "neg_mean_absolute_error"])
@pytest.mark.parametrize("per_target", [False, True])
def test_leave_one_out_matches_scikit_learn(form, scoring, per_target):
    x, y = random_problem(40, 25, targets=3)
    y[:, 0] = np.random.default_rng(1).standard_normal(40)
    weights, options = np.arange(1, 41) / 7, {"scoring": scoring, "alpha_per_target": per_target}
    model = rd.RidgeCV(ALPHAS, form=form, **options).fit(x, y, weights)
    assert_same(model, linear_model.RidgeCV(ALPHAS, gcv_mode="svd", **options).fit(x, y, weights))
    assert model.cv_scores_.shape == ((6, 3) if per_target else (6,))


@pytest.mark.mostly_slow(quick=1)
@FORMS
@pytest.mark.parametrize(
    "cv",
    [
        4,
        splitters.KFold(3, shuffle=True, random_state=0),
        splitters.RepeatedKFold(n_splits=4, n_repeats=3, random_state=0),
        splitters.ShuffleSplit(9, train_size=0.5, test_size=0.3, random_state=0),
        [(np.r_[0:30, 0:10, 5:15], np.r_[30:50, 45:50]), (np.arange(20, 50), np.arange(25))],
    ],
    ids=["count", "shuffled", "repeated", "overlapping", "rows repeated"],
)
def test_splitters_match_scikit_learn(finely_cut, form, cv):
    x, y = random_problem(50, 12, targets=1)
    weights = np.random.default_rng(2).uniform(size=50)
    model = rd.RidgeCV(ALPHAS, cv=cv, form=form).fit(x, y[:, 0], weights)
    assert_same(model, linear_model.RidgeCV(ALPHAS, cv=cv).fit(x, y[:, 0], weights))


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    ("anywhere", "form", "cv", "splitter"),
    [
        ("threads", "primal", 3, splitters.GroupKFold(3)),
        ("threads", "dual", None, splitters.LeaveOneGroupOut()),
        ("threads", "primal", *[splitters.LeaveOneGroupOut()] * 2),
        ("threads", "dual", *[splitters.GroupKFold(2)] * 2),
        ("cluster", "primal", None, splitters.LeaveOneGroupOut()),
        ("cluster", "dual", 3, splitters.GroupKFold(3)),
    ],
    indirect=["anywhere"],
)
def test_groups_in_a_store(tmp_path, anywhere, finely_cut, form, cv, splitter):
    x, y = random_problem(60, 8)
    groups = np.random.default_rng(3).permutation(np.repeat(list("abcdefgh"), [9, 9, 9, 5, 5, 5, 8, 10]))
    stored = write(tmp_path / "groups", groups.astype("T"), (17,))
    model = rd.RidgeCV(ALPHAS, cv=cv, form=form).fit(write(tmp_path / "x", x, (25, 4)), y, groups=stored)
    assert_same(model, linear_model.RidgeCV(ALPHAS, cv=list(splitter.split(x, y, groups))).fit(x, y))


@pytest.mark.slow
@given(
    seed=st.integers(0, 999),
    width=st.sampled_from([2, 6, 24]),
    folds=st.sampled_from([None, 2, 4]),
    scoring=st.sampled_from(list(SCORES)),
    form=st.sampled_from(["primal", "dual"]),
    solver=st.sampled_from(["auto", "cholesky", "svd"]),
    flags=st.tuples(*[st.booleans()] * 4),
)
def test_every_score_equals_its_refits(seed, width, folds, scoring, form, solver, flags):
    fit_intercept, standardize, is_weighted, has_factors = flags
    random, (x, y) = np.random.default_rng(seed), random_problem(16, width, seed=seed)
    weights = np.append(random.uniform(0.2, 3, 15), 0.0) if is_weighted else None
    factors = np.append(0.0, random.uniform(0.5, 2, width - 1)) if has_factors else None
    options = {"fit_intercept": fit_intercept, "standardize": standardize, "penalty_factor": factors}
    alphas, splits = [3.0, 0.1, 50.0], folds and list(splitters.KFold(folds).split(x))
    model = rd.RidgeCV(alphas, cv=folds, scoring=scoring, alpha_per_target=True, form=form, solver=solver, **options)
    model.fit(da.from_array(x, (5, 4)), y, weights)
    expected = refit_scores(x, y, alphas, splits, scoring, weights, **options)
    np.testing.assert_allclose(model.cv_scores_, expected, rtol=1e-8, atol=1e-9)
    assert relative_error(model.coef_, rd.Ridge(model.alpha_, **options).fit(x, y, weights).coef_) <= 1e-8


def hard_problem(kind, n, p, seed):
    random = np.random.default_rng(seed)
    x, weights, alphas = random.standard_normal((n, p)), np.ones(n), np.logspace(-3, 3, 4)
    y = x @ random.standard_normal(p) / np.sqrt(p) + 0.1 * random.standard_normal(n)
    if kind == "scales":
        x *= 10.0 ** random.uniform(-6, 6, p)
    elif kind == "weights":
        weights = 10.0 ** random.uniform(-6, 6, n)
    elif kind == "tiny alphas":
        alphas = np.array([1e-12, 1e-8, 1e-4, 1.0])
    elif kind == "collinear":
        x[:, 1:] = x[:, :1] + 1e-5 * x[:, 1:]
        alphas = np.array([1e-13, 1e-11, 1e-9, 1.0])
    elif kind == "lone row":
        x[:, 0] = np.arange(n) == 3
        alphas = np.array([1e-14, 1e-7, 1.0])
    elif kind == "offset":
        x, y = x + 1e9, y + 1e3
    return x, y, weights, alphas


@pytest.mark.mostly_slow(quick=1)
@FORMS
@pytest.mark.parametrize("folds", [None, 3])
@pytest.mark.parametrize("width", [5, 30])
@pytest.mark.parametrize("kind", ["scales", "weights", "tiny alphas", "collinear", "lone row", "offset"])
def test_the_choice_is_right_on_hard_data(kind, width, folds, form):
    x, y, weights, alphas = hard_problem(kind, 18, width, seed=0)
    model = rd.RidgeCV(alphas, cv=folds, scoring="neg_mean_squared_error", form=form).fit(x, y, weights)
    splits = folds and list(splitters.KFold(folds).split(x))
    expected = refit_scores(x, y, alphas, splits, "neg_mean_squared_error", weights)[:, 0]
    assert expected.max() - expected[alphas == model.alpha_][0] <= 1e-9 * y.var()
    np.testing.assert_allclose(model.cv_scores_, expected, rtol=1e-6, atol=1e-6 * y.var())


@FORMS
@pytest.mark.parametrize("folds", [None, 3])
def test_one_eigendecomposition_serves_a_grid_from_below_the_spectrum_to_far_above_it(monkeypatch, form, folds):
    random, alphas, sides, eigh = np.random.default_rng(0), np.logspace(-2, 22, 7), [], np.linalg.eigh
    x = random.standard_normal((18, 1)) * random.standard_normal(24) + random.standard_normal((18, 24))
    y = x @ random.standard_normal((24, 2)) + random.standard_normal((18, 2))
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: sides.append(len(matrix)) or eigh(matrix))
    # Unlike a squared error, a correlation needs the coefficients' digits where they are tiny. An intercept would
    # round those away in the refits.
    options = {"scoring": "pearson", "fit_intercept": False} if folds else {"scoring": "neg_mean_squared_error"}
    model = rd.RidgeCV(alphas, cv=folds, alpha_per_target=True, form=form, solver="cholesky", **options).fit(x, y)
    assert len(sides) == (folds or 1)
    expected = refit_scores(x, y, alphas, folds and list(splitters.KFold(folds).split(x)), **options)
    np.testing.assert_allclose(model.cv_scores_, expected, rtol=1e-10)


def test_an_offset_without_an_intercept_does_not_hide_rounding_errors():
    x, y = random_problem(12, 5, targets=1, offset=1e6)
    y, options = y - y.mean() + 1e5, {"scoring": "pearson", "fit_intercept": False}
    model = rd.RidgeCV(ALPHAS, form="primal", **options).fit(x, y)
    np.testing.assert_allclose(model.cv_scores_, refit_scores(x, y, ALPHAS, None, **options)[:, 0], atol=1e-6)


@FORMS
def test_outlying_rows_raise_no_warning_in_a_correlation(form):
    x, y = random_problem(18, 5, targets=1, offset=0)
    x[0] *= 1e4
    model = rd.RidgeCV(ALPHAS, scoring="pearson", form=form).fit(x, y)
    np.testing.assert_allclose(model.cv_scores_, refit_scores(x, y, ALPHAS, None, "pearson")[:, 0], atol=1e-9)
    assert not any("validation scores" in each for each in model.report_.warnings)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_standardised_fold_escalates_on_its_own_kernel():
    x, y, _, alphas = hard_problem("tiny alphas", 18, 5, seed=0)
    model = rd.RidgeCV(alphas, cv=3, standardize=True, form="dual").fit(x, y)
    expected = refit_scores(x, y, alphas, list(splitters.KFold(3).split(x)), "r2", standardize=True)[:, 0]
    assert model.report_.passes > model.plan_.passes
    np.testing.assert_allclose(model.cv_scores_, expected, atol=1e-9)


@pytest.mark.parametrize(("shape", "solver"), [((200, 8), "auto"), ((40, 60), "auto"), ((40, 60), "svd")])
def test_the_automatic_grid_reaches_columns_in_small_units(shape, solver):
    x, y = random_problem(*shape, targets=1)
    x[:, 0] *= 1e8
    model = rd.RidgeCV("auto", solver=solver).fit(x, y)
    fine = rd.RidgeCV(np.logspace(-3, 4, 15)).fit(x, y)
    assert model.best_score_ >= fine.best_score_ - 0.01 * y.var()


def test_outliers_in_training_do_not_hide_rounding_errors_in_a_correlation():
    x, y = random_problem(12, 22, targets=1, offset=0)
    x[-3:] = x[:3]
    x[:2], y[:2] = 1e4 * x[:2], 1e4 * y[:2]
    alphas, splits = [1e-6, 1.0], [(np.r_[0:4, 8:12], np.arange(4, 8))]
    model = rd.RidgeCV(alphas, cv=splits, scoring="pearson", form="dual").fit(x, y)
    expected = refit_scores(x, y, alphas, splits, "pearson")[:, 0]
    np.testing.assert_allclose(model.cv_scores_, expected, atol=1e-6)


@FORMS
def test_scores_that_even_a_qr_factor_cannot_resolve_warn(form):
    x, y, _, _ = hard_problem("collinear", 12, 10, seed=0)
    with pytest.warns(rd.AccuracyWarning) as caught:
        rd.RidgeCV([1e-14, 1e-11, 1e-5], cv=3, fit_intercept=False, standardize=True, form=form).fit(x + 1e6, y)
    assert any("validation scores may be off" in str(each.message) for each in caught)


def test_a_named_solver_warns_instead_of_escalating():
    x, y, weights, alphas = hard_problem("collinear", 18, 5, seed=0)
    with pytest.warns(rd.AccuracyWarning) as caught:
        model = rd.RidgeCV(alphas, cv=3, solver="cholesky").fit(x, y, weights)
    assert any("validation scores may be off" in str(each.message) for each in caught)
    assert model.report_.passes == 1


@FORMS
def test_alpha_zero_on_dependent_columns_is_the_minimum_norm_fit(form):
    x, y = random_problem(30, 4)
    x = np.hstack([x, x[:, :1]])
    model = rd.RidgeCV([0.0, 1e4], cv=3, form=form).fit(x, y)
    peer = splitters.cross_val_score(linear_model.LinearRegression(), x, y, cv=3).mean()
    assert model.alpha_ == 0
    assert model.best_score_ == pytest.approx(peer, abs=1e-10)
    assert relative_error(model.coef_, svd_ridge(x, y, 0.0)[0]) <= 1e-8


@FORMS
@pytest.mark.parametrize("cv", [None, 3])
def test_constant_data_scores_as_the_mean_does(form, cv):
    y = np.arange(12.0) % 5
    model = rd.RidgeCV(cv=cv, form=form).fit(np.full((12, 2), 0.1), y)
    peer = linear_model.RidgeCV(cv=cv).fit(np.zeros((12, 2)), y)
    assert not model.coef_.any()
    assert model.best_score_ == pytest.approx(peer.best_score_)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("shape", [(300, 30), (40, 200)])
def test_the_automatic_grid_follows_the_data_and_holds_the_best_alpha(shape):
    x, y = random_problem(*shape)
    y += 5 * np.random.default_rng(5).standard_normal(y.shape)
    primal, dual = (rd.RidgeCV("auto", form=form).fit(x, y) for form in ("primal", "dual"))
    np.testing.assert_allclose(primal.alphas_, dual.alphas_)
    np.testing.assert_allclose(rd.RidgeCV("auto").fit(1000 * x, y).alphas_, 1e6 * primal.alphas_)
    fine = linear_model.RidgeCV(np.logspace(-4, 8, 200)).fit(x, y)
    assert primal.best_score_ == pytest.approx(fine.best_score_, rel=0.01)


def test_an_edge_warns_but_a_tie_or_zero_does_not():
    x, y = random_problem(60, 4)
    with pytest.warns(rd.GridEdgeWarning, match=r"smallest in the grid \(100\)"):
        assert "smallest" in rd.RidgeCV([100, 1000]).fit(x, y).report_.warnings[0]
    with pytest.warns(rd.GridEdgeWarning, match="for 1 of 2 targets is the largest"):
        rd.RidgeCV([1e-3, 10], alpha_per_target=True).fit(x, np.c_[y[:, 0], np.cos(np.arange(60))])
    with pytest.warns(rd.GridEdgeWarning, match="almost a constant. To look further, give a list"):
        rd.RidgeCV("auto").fit(x, y - linear_model.LinearRegression().fit(x, y).predict(x))
    assert not rd.RidgeCV([0, 1000], cv=3).fit(x, y).report_.warnings
    assert not rd.RidgeCV([1, 2, 3]).fit(x, np.ones(60)).report_.warnings


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("cv", [None, 3, splitters.KFold(3)])
def test_a_saved_search_keeps_its_results(tmp_path, cv):
    x, y = random_problem(30, 4)
    model = rd.RidgeCV(ALPHAS, cv=cv, alpha_per_target=True).fit(x, y)
    model.save(tmp_path / "model")
    loaded = rd.load(tmp_path / "model")
    for name in ("alpha_", "best_score_", "alphas_", "cv_scores_", "scoring_", "coef_", "intercept_"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(model, name))
    if isinstance(cv, splitters.KFold):
        with pytest.raises(rd.InputError, match="KFold, not saved"):
            loaded.fit(x, y)


@FORMS
@pytest.mark.parametrize("folds", [None, 3])
@pytest.mark.parametrize("width", [5, 30])
def test_a_covariate_that_is_constant_in_a_training_fold_is_left_out_of_it(form, folds, width):
    x, y = random_problem(18, width)
    x[:, 0] = 0.1 + (np.arange(18) < (6 if folds else 1))
    factors, alphas = np.append(0.0, np.ones(width - 1)), [0.1, 10.0]
    options = {"cv": folds, "scoring": "neg_mean_squared_error", "penalty_factor": factors, "form": form}
    errors = []
    for train, test in splitters.KFold(folds or 18).split(x):
        kept = slice(int(np.ptp(x[train, 0]) == 0), None)
        split = [(train, test)]
        errors.append(refit_scores(x[:, kept], y, alphas, split, options["scoring"], penalty_factor=factors[kept]))
    expected = np.mean(errors, axis=(0, 2))
    np.testing.assert_allclose(rd.RidgeCV(alphas, **options).fit(x, y).cv_scores_, expected, rtol=1e-9)
