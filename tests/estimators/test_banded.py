"""Banded ridge, against a refit for every candidate, alpha and fold."""

import tracemalloc

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from sklearn.base import clone
from sklearn.model_selection import KFold, LeaveOneGroupOut, ShuffleSplit, TimeSeriesSplit

import ridgedask as rd
from ridgedask.graphs.base import local_threads
from ridgedask.graphs.calls import Call
from ridgedask.linalg.validation import folds, kernel_folds
from ridgedask.methods import banded, linear
from ridgedask.methods.primal import folds as primal_folds
from ridgedask.methods.primal import search as primal_search
from ridgedask.planning import spread
from tests.support.reference import relative_error
from tests.support.refits import qr_ridge, refit_scores
from tests.support.stores import write

pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
ALPHAS, FORMS = [0.03, 3.0, 300.0], ["primal", "dual"]
CANDIDATES = np.array([[1 / 3, 1 / 3, 1 / 3], [1, 1e-16, 0], [0, 0.99, 0.01], [1e-3, 0, 1]])
GROUPS = np.arange(24) // 6


def problem(features=9, targets=5, rows=24):
    """X, y and each feature's band. The bands are interleaved, and the targets depend on them in turn."""
    random, bands = np.random.default_rng(0), np.arange(features) // 2 % 3
    x = random.standard_normal((rows, features)) + 2
    coef = random.standard_normal((features, targets)) * (bands[:, None] == np.arange(targets) % 3)
    return x, x @ coef + random.standard_normal((rows, targets)) * np.geomspace(0.1, 2, targets), bands


def brute_force(model, x, y, bands, splits, weights=None):
    """The penalties (bands, t), each candidate's best scores, and the predictions."""
    weights, alphas = np.ones(len(x)) if weights is None else weights, np.array(model.alphas_)
    factors = np.ones(x.shape[1]) if model.penalty_factor is None else model.penalty_factor

    def reduced(candidate):
        kept = (candidate[bands] > 0) | (factors == 0)
        return x[:, kept], factors[kept] / np.where(factors > 0, candidate[bands], 1)[kept]

    options = model.scoring, weights, model.fit_intercept, model.standardize
    tables = np.array(
        [refit_scores(own, y, alphas, splits, *options, by) for own, by in map(reduced, model.candidates_)]
    )
    tables = tables if model.alpha_per_target else tables.mean(axis=2, keepdims=True)
    best = np.broadcast_to(tables.reshape(-1, tables.shape[2]).argmax(axis=0), y.shape[1])
    winners, positions, fitted = *np.divmod(best, len(alphas)), []
    for target, winner, alpha in zip(y.T, winners, alphas[positions], strict=True):
        own, penalty = reduced(model.candidates_[winner])
        penalty = penalty * (np.cov(own.T, aweights=weights, ddof=0).diagonal() if model.standardize else 1)
        fitted.append(qr_ridge(own, target[:, None], alpha, weights, penalty, model.fit_intercept)(own))
    with np.errstate(divide="ignore"):
        return alphas[positions] / model.candidates_[winners].T, tables.max(axis=1).squeeze(), np.hstack(fitted)


def assert_matches(model, x, y, bands, splits, weights=None):
    penalties, scores, fitted = brute_force(model, x, y, bands, splits, weights)
    np.testing.assert_allclose(model.cv_scores_, scores, rtol=1e-8)
    np.testing.assert_allclose(model.best_score_, scores.max(axis=0), rtol=1e-8)
    np.testing.assert_array_equal(model.alpha_, penalties)
    assert relative_error(model.predict(x).T, fitted.T) <= 1e-8


def by_groups(groups):
    return [*LeaveOneGroupOut().split(groups, groups=groups)]


CASES = {
    "groups": {},
    "one row": {"cv": None, "weighted": True, "unpenalised": True},
    "weighted": {"cv": KFold(3), "weighted": True, "unpenalised": True, "scoring": "r2"},
    "standardised": {"standardize": True, "weighted": True, "unpenalised": True},
    "forward": {"cv": TimeSeriesSplit(3), "fit_intercept": False, "scoring": "neg_root_mean_squared_error"},
    "overlapping": {"cv": ShuffleSplit(4, test_size=8, random_state=0), "alpha_per_target": False},
    "no intercept": {"fit_intercept": False, "solver": "cholesky"},
    "correlation": {"scoring": "pearson", "solver": "qr", "unpenalised": True},
    "svd": {"solver": "svd"},
    "correlation, by Cholesky": {"scoring": "pearson"},
}


@pytest.mark.mostly_slow(quick=4)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("form", "features"), [("primal", 9), ("dual", 25)])
def test_it_matches_brute_force_from_the_planned_passes(case, form, features, tmp_path, finely_cut):
    (x, y, bands), options = problem(features), dict(CASES[case])
    weights = np.linspace(0.2, 3, 24) * (np.arange(24) != 7) if options.pop("weighted", False) else None
    factors = np.linspace(0, 2, features) if options.pop("unpenalised", False) else None
    groups = None if "cv" in options else GROUPS
    splits = by_groups(GROUPS) if groups is not None else options["cv"] and [*options["cv"].split(x)]
    model = rd.BandedRidgeCV(ALPHAS, bands=bands, candidates=CANDIDATES, form=form, penalty_factor=factors, **options)
    model.fit(write(tmp_path / "x", x, (11, 7)), y, weights, groups=groups)
    assert_matches(model, x, y, bands, splits, weights)
    expected = 1 + (form == "dual" or splits is None) + (form == "dual" and model.solver in ("qr", "svd"))
    assert model.report_.passes == model.plan_.passes == expected


@pytest.mark.slow
@pytest.mark.parametrize("per_target", [True, False])
@pytest.mark.parametrize(("form", "cv"), [("primal", 4), ("primal", None), ("dual", 4)])
def test_blocks_of_targets_and_rounds_of_splits_change_nothing(form, cv, per_target, monkeypatch):
    for module in (primal_search, banded.dual):
        monkeypatch.setattr(module, "choose_target_blocks", lambda targets, plan, *_: plan(2))
    monkeypatch.setattr(primal_search, "MOST_PARTS", 3)
    x, y, bands = problem()
    model = rd.BandedRidgeCV(ALPHAS, bands=bands, candidates=CANDIDATES, cv=cv, form=form, alpha_per_target=per_target)
    assert model.fit(x, y).plan_.target_blocks == 3
    assert_matches(model, x, y, bands, cv and by_groups(GROUPS))


@pytest.mark.parametrize("cv", [KFold(2), KFold(3, shuffle=True, random_state=0)])
def test_pieces_of_the_targets_and_of_a_slab_change_nothing(cv, monkeypatch):
    monkeypatch.setattr(primal_folds, "PIECE_TARGETS", 2)
    monkeypatch.setattr(primal_folds, "FEATURES_PER_PART", 1)
    monkeypatch.setattr(folds, "COPIED_VALUES", 0)
    monkeypatch.setattr(folds, "LEAST_ROWS", 5)
    (x, y, bands), weights = problem(), np.linspace(0.2, 3, 24)
    model = rd.BandedRidgeCV(ALPHAS, bands=bands, candidates=CANDIDATES[:2], cv=cv, standardize=True).fit(x, y, weights)
    assert_matches(model, x, y, bands, [*cv.split(x)], weights)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_ill_conditioned_candidates_are_scored_again(form):
    x, y, bands = problem(12)
    x[:, 1] = x[:, 0] + 1e-6 * y[:, 0]
    model = rd.BandedRidgeCV([1e-13, 1e-3, 10], bands=bands, candidates=CANDIDATES, cv=4, form=form).fit(x, y)
    assert model.report_.passes > model.plan_.passes
    penalties, scores, fitted = brute_force(model, x, y, bands, by_groups(GROUPS))
    np.testing.assert_allclose(model.cv_scores_, scores, rtol=1e-6)
    np.testing.assert_array_equal(model.alpha_, penalties)
    assert relative_error(model.predict(x).T, fitted.T) <= 1e-8


@pytest.mark.slow
def test_a_band_with_columns_in_huge_units_takes_a_pass_that_all_candidates_share():
    x, y, bands = problem(60)
    x[:, [0, 2]] *= 1e7
    model = rd.BandedRidgeCV(ALPHAS, bands=bands, candidates=CANDIDATES, cv=4).fit(x, y)
    assert (model.report_.steps, model.report_.passes) == (["cholesky", "dominant columns", "cholesky"], 3)
    assert_matches(model, x, y, bands, by_groups(GROUPS))


def test_one_decomposition_serves_all_folds_unless_one_alone_has_an_unpenalised_column(monkeypatch):
    sizes, bases = [], kernel_folds._bases
    monkeypatch.setattr(kernel_folds, "_bases", lambda *given: sizes.append(len(given[0].weights)) or bases(*given))
    x, y, bands = problem(30)
    model = rd.BandedRidgeCV(ALPHAS, bands=bands, candidates=CANDIDATES).fit(x, y, groups=GROUPS)
    assert sizes == [24] * len(CANDIDATES)
    x[:, 0] = GROUPS == 1
    model.set_params(penalty_factor=np.arange(30) > 0).fit(x, y, groups=GROUPS)
    primal = clone(model).set_params(form="primal").fit(x, y, groups=GROUPS)
    assert model.report_.passes == 2
    np.testing.assert_allclose(model.cv_scores_, primal.cv_scores_, rtol=1e-8)


def test_alphas_far_above_the_spectrum_keep_their_digits():
    """The scores differ from those of a constant only by about 1 / alpha, so that difference is what is compared."""
    (x, y, bands), alphas = problem(30), np.logspace(6, 12, 7)
    y = np.random.default_rng(1).standard_normal((24, 12))
    model = rd.BandedRidgeCV(alphas, bands=bands, candidates=[[1, 1, 1]]).fit(x, y, groups=GROUPS)
    scores = refit_scores(x, y, [*alphas, 1e30], by_groups(GROUPS), model.scoring)
    np.testing.assert_allclose(model.best_score_ - scores[-1], scores[:-1].max(axis=0) - scores[-1], 1e-7, 1e-14)


@pytest.mark.parametrize("form", FORMS)
def test_the_workers_leave_one_out(form, client, long_scoring, tmp_path):
    x, y, bands = problem()
    model = rd.BandedRidgeCV(ALPHAS, bands=bands, candidates=CANDIDATES[1:3], form=form)
    assert "runs on the workers" in " ".join(model.fit(write(tmp_path / "x", x, (11, 7)), y).plan_.notes)
    assert_matches(model, x, y, bands, None)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_a_checkpoint_keeps_the_finished_candidates_even_without_a_seed(form, tmp_path, monkeypatch):
    monkeypatch.setattr(spread, "LONG_SECONDS", 0)
    (x, y, bands), started, start = problem(), [], Call.start

    def counted(call, *arguments):
        if call.function.__name__ in ("_score_splits", "_score_folds"):
            started.append(call.function)
            if len(started) == 3:
                raise KeyboardInterrupt
        return start(call, *arguments)

    monkeypatch.setattr(Call, "start", counted)
    model = rd.BandedRidgeCV(ALPHAS, bands=bands, candidates=4, cv=4, form=form)
    np.random.seed(0)
    with pytest.raises(KeyboardInterrupt):
        clone(model).fit(x, y, checkpoint=tmp_path / "work")
    with pytest.raises(rd.InputError, match="another candidates"):
        clone(model).set_params(candidates=CANDIDATES).fit(x, y, checkpoint=tmp_path / "work")
    # Another number of cores takes up the same calls.
    with dask.config.set(num_workers=local_threads() + 1):
        model.fit(x, y, checkpoint=tmp_path / "work")
    assert len(started) == 4 + 1
    assert_matches(model, x, y, bands, by_groups(GROUPS))
    assert (clone(model).fit(x, y, checkpoint=tmp_path / "work").candidates_[1:] != model.candidates_[1:]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "options"),
    [((400, 60), {"cv": 4}), ((200, 40), {}), ((60, 90), {"cv": 4}), ((40, 70), {"cv": 3, "standardize": True})],
)
def test_the_memory_limit_holds(shape, options):
    (x, y, bands), limit = problem(shape[1], 600, shape[0]), 5 * 2**20
    model = rd.BandedRidgeCV(
        np.logspace(0, 12, 13), bands=bands, candidates=CANDIDATES[:2], memory_limit=limit, **options
    )
    tracemalloc.start()
    try:
        assert model.fit(x, y).plan_.target_blocks > 1
        assert tracemalloc.get_traced_memory()[1] <= limit
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", FORMS)
def test_sparse_bytes_gaps_and_the_automatic_grid(form):
    x, y, bands = problem(30)
    counts, model = (x > 3).astype("i1"), rd.BandedRidgeCV(bands=bands, candidates=CANDIDATES[[0, 2]], cv=3, form=form)
    expected = clone(model).fit(counts.astype(float), y)
    gappy = np.vstack([np.full(30, np.nan), counts]), np.vstack([y[:1], y])
    gappy[0][0, 1:] = 0
    for found in (
        clone(model).fit(sp.csc_array(counts), y),
        clone(model).fit(counts, y),
        model.set_params(missing="drop").fit(*gappy),
    ):
        np.testing.assert_allclose(found.cv_scores_, expected.cv_scores_, rtol=1e-8)
        np.testing.assert_allclose(
            found.score(counts, y, split=True), expected.score(sp.csr_array(counts), y, split=True), atol=1e-8
        )
    assert expected.alphas_[-1] >= 100 * np.linalg.norm(counts - counts.mean(axis=0), 2) ** 2 / 3


@pytest.mark.slow
@pytest.mark.parametrize(("form", "features"), [("primal", 9), ("dual", 30)])
def test_it_equals_himalaya(form, features):
    ridge, scoring = pytest.importorskip("himalaya.ridge"), pytest.importorskip("himalaya.scoring")
    x, y, bands = problem(features)
    blocks = [x[:, bands == each] for each in range(3)]
    model = rd.BandedRidgeCV(ALPHAS, candidates=6, cv=4, form=form, random_state=3).fit(rd.hstack(blocks), y)
    options = {"fit_intercept": True, "return_weights": True, "progress_bar": False, "warn": False}
    deltas, coef, _, intercept = ridge.solve_group_ridge_random_search(
        blocks, y, 6, alphas=np.array(ALPHAS), cv=4, random_state=3, **options
    )
    np.testing.assert_allclose(model.alpha_, np.exp(-deltas), rtol=1e-12)
    assert relative_error(model.coef_, coef.T) <= 1e-8
    np.testing.assert_allclose(model.intercept_, intercept, rtol=1e-8)
    parts = np.asarray(model.predict(rd.hstack(blocks), split=True))
    shares = scoring.r2_score_split(y - y.mean(axis=0), parts - parts.mean(axis=1, keepdims=True))
    np.testing.assert_allclose(model.score(rd.hstack(blocks), y, split=True, per_target=True), shares, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("is_lazy", [False, True])
def test_the_parts_and_their_shares_survive_saving(is_lazy, tmp_path, monkeypatch):
    (x, y, _), weights = problem(40), np.linspace(0.2, 3, 24)
    if is_lazy:
        plan = banded.plan_banded_dual
        refuse = lambda planner, spec: plan(planner, spec) if planner.is_lazy else planner.client_peak(1e18, "")  # noqa: E731
        monkeypatch.setattr(banded, "plan_banded_dual", refuse)
        monkeypatch.setattr(linear, "LAZY_SHARE", 0)
    blocks = {"words": x[:, :15], "motion": x[:, 15:]}
    fitted = rd.BandedRidgeCV(ALPHAS, candidates=4, cv=4, random_state=0, form="dual").fit(rd.hstack(blocks), y)
    assert hasattr(fitted.coef_, "dask") == is_lazy
    assert_matches(fitted, x, y, (np.arange(40) >= 15).astype(int), by_groups(GROUPS))
    fitted.save(tmp_path / "model")
    model, coef = rd.load(tmp_path / "model"), np.asarray(fitted.coef_)
    assert model.band_names_.tolist() == ["words", "motion"]
    np.testing.assert_array_equal(model.alpha_, fitted.alpha_)
    x = x + np.random.default_rng(1).standard_normal(x.shape)
    parts = np.array([x[:, :15] @ coef[:, :15].T, x[:, 15:] @ coef[:, 15:].T])
    swapped = rd.hstack({"motion": write(tmp_path / "motion", x[:, 15:]), "words": x[:, :15]})
    for given in (x, swapped):
        np.testing.assert_allclose(model.predict(given, split=True), parts, atol=1e-10)
    parts, y_centred = (each - np.average(each, -2, weights)[..., None, :] for each in (parts, y))
    shares = weights @ (parts * (2 * y_centred - parts.sum(axis=0))) / (weights @ y_centred**2)
    np.testing.assert_allclose(model.score(swapped, y, weights, split=True, per_target=True), shares, atol=1e-10)
    np.testing.assert_allclose(model.score(x, y, weights, split=True), shares.mean(axis=1), atol=1e-10)


def test_labels_go_by_name_and_parts_keep_the_grid(tmp_path):
    x, y, _ = problem(4, 6)
    frame, labels = pd.DataFrame(x, columns=[*"abcd"]), pd.Series(["two", "one", "two", "two"], [*"dcba"])
    y = xr.DataArray(y.reshape(24, 2, 3), dims=["time", "lat", "lon"])
    rd.BandedRidgeCV(ALPHAS, bands=labels, candidates=3, cv=3).fit(frame, y).save(tmp_path / "model")
    model = rd.load(tmp_path / "model")
    assert model.bands.tolist() == model.band_names_[model.feature_bands_].tolist() == ["two", "two", "one", "two"]
    parts = model.predict(frame, split=True)
    assert parts.dims == ("band", "time", "lat", "lon")
    np.testing.assert_allclose(parts.sel(band="one").values.reshape(24, 6), np.outer(x[:, 2], model.coef_[:, 2]))


def test_random_candidates_alternate_and_leave_out_a_band_with_no_penalty():
    x, y, bands = problem()
    model = rd.BandedRidgeCV([1.0], bands=bands, candidates=41, cv=2, random_state=0, penalty_factor=bands != 1)
    weights = model.fit(x, y[:, 0]).candidates_
    assert (model.alpha_.shape, model.cv_scores_.shape) == ((3, 1), (41,))
    assert weights[0].tolist() == [0.5, 1, 0.5]
    np.testing.assert_allclose(weights.sum(axis=1), 2)
    assert np.median(weights[2::2].min(axis=1)) < 0.01 < 0.1 < np.median(weights[1::2].min(axis=1))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bands": None}, "X has no bands"),
        ({"bands": [0, 1]}, r"bands has shape \(2,\), but X has 9"),
        ({"bands": [None] * 9}, r"bands\[0\] is None"),
        ({"candidates": 0}, "candidates=0 is too few"),
        ({"candidates": [1, 1, 1]}, r"array of weights \(k, bands\)"),
        ({"candidates": [[1, 1]]}, "X has 3 bands"),
        ({"candidates": [[1, 1, 1], [0, 0, 0]]}, r"candidates\[1\] is \[0.0, 0.0, 0.0\]"),
        ({"candidates": [[1, -1, np.nan]]}, "must be finite"),
        ({"random_state": "a"}, "random_state='a'"),
        ({"alphas": [1, 0], "cv": 3}, r"alphas\[1\] is 0"),
        ({"solver": "cg"}, 'solver="cg"'),
        ({"missing": "mean"}, 'missing="mean"'),
        ({"scoring": "neg_mean_absolute_error"}, 'scoring="neg_mean_absolute_error"'),
        ({"memory_limit": 30_000}, "Banded ridge has no tiled form"),
    ],
)
def test_what_does_not_work_is_refused_by_name_before_the_pass(options, words):
    x, y, bands = problem()
    with pytest.raises(rd.RidgeDaskError, match=words):
        rd.BandedRidgeCV(**{"bands": bands} | options).plan(x, y)


def test_conjugate_gradients_do_not_stand_in_for_a_search_that_does_not_fit():
    model = rd.BandedRidgeCV(ALPHAS, bands=np.arange(800) > 2, cv=3, memory_limit="12MiB")
    with pytest.raises(rd.MemoryLimitError, match="would fit, but cannot search the penalties of bands"):
        model.plan(np.zeros((900, 800)), np.zeros(900))


def test_the_tutorial_of_himalaya_plans_within_8_gib():
    x, y = (np.broadcast_to(np.float32(0), (3600, width)) for width in (33_040, 84_038))
    model = rd.BandedRidgeCV(np.logspace(1, 20, 20), bands=np.arange(33_040) >= 6820, memory_limit="8GiB")
    plan = model.plan(x, y, groups=np.arange(3600) // 300)
    assert plan.form == "dual"
    assert max(plan.central_bytes, plan.peak_bytes) <= 8 * 2**30


@pytest.mark.filterwarnings("error::ridgedask.GridEdgeWarning")
@pytest.mark.mostly_slow
@pytest.mark.parametrize("options", [{"cv": 4}, {"form": "dual"}, {"cv": 4, "penalty_factor": np.arange(9) > 0}])
@pytest.mark.parametrize("is_banded", [True, False])
def test_targets_with_no_signal_are_counted_and_not_told_to_widen_the_grid(is_banded, options):
    x, y, bands = problem(9, 3, 60)
    noise = np.random.default_rng(1).standard_normal((60, 4))
    design = np.c_[x, np.ones(60)]
    noise -= 0.9 * design @ np.linalg.lstsq(design, noise)[0]
    y = np.c_[y + 3 * noise[:, :3], noise + 2 * x[:, :1] * ("penalty_factor" in options)]
    own = {"bands": bands, "candidates": CANDIDATES[:1]} if is_banded else {"alpha_per_target": True}
    model = (rd.BandedRidgeCV if is_banded else rd.RidgeCV)(np.logspace(-2, 6, 9), **own, **options)
    y[:, :3] += 2 * x[:, 1:4]
    assert model.fit(x, y).report_.targets_without_signal == 4
    assert "no signal" in repr(model.report_)
    with pytest.warns(rd.GridEdgeWarning, match="for 7 of 7 targets is the largest.*Widen"):
        assert model.set_params(alphas=[1e-4, 1e-3, 1e-2]).fit(x, y).report_.targets_without_signal == 0
