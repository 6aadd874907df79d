"""Targets whose gaps lie in different rows share the passes, and each is still fitted as if alone on its own rows."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model, model_selection

import ridgedask as rd
from tests.support import hard
from tests.support.gaps import ridge_with_gaps
from tests.support.reference import random_problem, relative_error
from tests.support.refits import qr_ridge
from tests.support.shared import shared_path
from tests.support.stores import counted

pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
ALPHAS, WIDE, TALL = [1.0, 30.0, 1000.0], (40, 90), (90, 8)


def with_gaps(y):
    """Four sets of rows: the first and the last of five targets have the same. No target has row 3."""
    gaps = np.random.default_rng(1).random((len(y), 4)) < [0.2, 0.1, 0.3, 0]
    gaps[3] = True
    return np.where(gaps[:, [0, 1, 2, 3, 0]], np.nan, y)


def traits(shape):
    x, y = random_problem(*shape, 5)
    return x, with_gaps(y)


def assert_as_if_alone(model, x, y, weights=None):
    alphas = getattr(model, "alpha_", None) if isinstance(model, rd.RidgeCV) else model.alpha
    coef, intercept = ridge_with_gaps(x, y, alphas, "mean", np.ones(len(x)) if weights is None else weights)
    assert relative_error(model.coef_, coef) <= 1e-8
    np.testing.assert_allclose(model.intercept_, intercept, rtol=1e-8)


# One pass is the census of X.
@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("shape", "options", "fixture", "passes"),
    [
        (WIDE, {"alpha": [1, 2, 3, 4, 5]}, "finely_cut", 3),
        (WIDE, {}, "tiled", 4),
        (WIDE, {"solver": "qr"}, None, 1 + 4 * 3),
        (WIDE, {"standardize": True}, None, 1 + 4 * 2),
        (WIDE, {"alphas": ALPHAS, "alpha_per_target": True}, None, 3),
        (WIDE, {"alphas": ALPHAS, "cv": 3}, None, 3),
        (WIDE, {"alphas": ALPHAS[:2], "cv": 2}, "tiled", 4),
        (WIDE, {"alphas": ALPHAS, "cv": 3, "standardize": True}, None, 1 + 4 * 3),
        (TALL, {"alphas": ALPHAS}, None, 1 + 4 * 2 + 1),
        (TALL, {"alphas": ALPHAS, "cv": 3}, None, 1 + 4 + 1),
        (TALL, {"alphas": ALPHAS[:2], "cv": 2}, "tiled", 1 + 4 * (2 * 3 + 2)),
        (TALL, {"solver": "qr"}, None, 2),
        (TALL, {"alpha": [1, 2, 3, 4, 5]}, "finely_cut", 2),
    ],
)
def test_the_plan_counts_the_passes_that_are_taken(shape, options, fixture, passes, request, tmp_path):
    if fixture:
        request.getfixturevalue(fixture)
    (x, y), weights = traits(shape), np.linspace(0, 2, shape[0])
    stored, reads = counted(tmp_path / "x", x, (20, 30))
    model = (rd.RidgeCV if "alphas" in options else rd.Ridge)(missing="mean", **options)
    plan = model.plan(stored, y, weights)
    assert not reads and any("4 different sets of rows" in note for note in plan.notes)
    report = model.fit(stored, y, weights).report_
    assert (plan.passes, report.passes) == (passes, passes)
    assert reads.total() == report.chunk_reads == plan.chunk_reads
    if not model.standardize:
        assert_as_if_alone(model, x, y, weights)


@pytest.mark.parametrize("cv", [None, 3])
def test_the_grid_and_the_scores_are_those_of_each_target_alone(cv):
    """The first target's rows lie apart from the others', and the third has none in the first fold."""
    x, y = traits(WIDE)
    x[~np.isnan(y[:, 0])] += 30
    y[:14, 2] = np.nan
    options = {"missing": "mean", "cv": cv, "alpha_per_target": True}
    model = rd.RidgeCV("auto", **options).fit(x, np.insert(y, 1, np.nan, axis=1))
    np.testing.assert_array_equal(model.alphas_, rd.RidgeCV("auto", **options).fit(x, y[:, 0]).alphas_)
    for scores, target in zip(np.delete(model.cv_scores_, 1, axis=1).T, y.T, strict=True):
        rows, best = ~np.isnan(target), scores.argmax()
        if cv is None:
            expected = linear_model.RidgeCV(model.alphas_[[best]]).fit(x[rows], target[rows]).best_score_
        else:
            folds = model_selection.PredefinedSplit(np.repeat([0, 1, 2], [14, 13, 13])[rows])
            peer = linear_model.Ridge(model.alphas_[best], solver="svd")
            expected = model_selection.cross_val_score(peer, x[rows], target[rows], cv=folds).mean()
        assert scores[best] == pytest.approx(expected, rel=1e-7)


def test_each_folds_means_take_one_kernel_for_all_targets():
    x, y = traits(WIDE)
    x[5, 7] = np.nan
    # The census, the folds' means, a kernel for each fold, and then the fit.
    assert rd.RidgeCV(ALPHAS, cv=3, missing="mean").fit(x, y).report_.passes == 2 + 3 + 2


def test_refinement_is_shared():
    x, y = hard.ill_conditioned(1e5, 30, 70, 5)
    model = rd.Ridge(0.0, missing="mean").fit(x, with_gaps(y))
    refinements = model.report_.steps.count("refinement")
    assert refinements and model.report_.passes == 3 + refinements
    assert_as_if_alone(model, x, with_gaps(y))


def test_a_covariate_is_centred_on_each_targets_own_rows():
    """One does not vary among a target's rows, as sex for milk yield. The other is huge in a row that it lacks."""
    x, y = traits(WIDE)
    rows, factors = ~np.isnan(y[:, 0]), np.r_[0, 0, np.ones(88)]
    x[:, 0], x[np.flatnonzero(~rows)[-1], 1] = rows, 1e13
    model = rd.Ridge(missing="mean", penalty_factor=factors).fit(x, y)
    alone = qr_ridge(x[rows, 1:], y[rows, :1], 1.0, np.ones(rows.sum()), factors[1:], True)
    assert model.report_.passes == 3 and model.coef_[0, 0] == 0
    np.testing.assert_allclose(model.predict(x[rows] * 1.5)[:, :1], alone(x[rows, 1:] * 1.5), rtol=1e-9)


@pytest.mark.parametrize("model", [rd.Ridge(), rd.Ridge(solver="cholesky"), rd.RidgeCV(ALPHAS)], ids=str)
def test_targets_that_one_kernel_cannot_serve_take_their_own(model):
    """About the mean of all rows, either half's differences would be lost in the kernel's rounding."""
    x, y = random_problem(*WIDE, 2)
    x[20:] += 1e8
    y[:20, 0] = y[20:, 1] = np.nan
    assert model.set_params(missing="mean").fit(x, y).report_.passes > model.plan_.passes
    assert_as_if_alone(model, x, y)


@pytest.mark.parametrize("shape", [WIDE, TALL])
def test_a_target_with_no_weight_is_named(shape):
    x, y = traits(shape)
    with pytest.raises(rd.InputError, match=r"Every sample weight is zero.*for target 1"):
        rd.Ridge(missing="mean").fit(x, y, np.isnan(y[:, 1]))


@pytest.mark.slow
def test_seventeen_mouse_traits_take_three_passes(tmp_path):
    """On every sixth mouse and twentieth variant, so that an SVD for each trait is quick. Deviations take a fourth."""
    packed = np.fromfile(shared_path("mice/mice.bed"), np.uint8)[3:].reshape(10_346, -1)[::20]
    codes = (packed[:, :, None] >> np.uint8([0, 2, 4, 6]) & 3).reshape(len(packed), -1)[:, :1814:6]
    x = np.int8([2, -1, 1, 0])[codes].T
    y = pd.read_csv(shared_path("mice/mice_pheno.csv")).loc[::6, "Biochem.Albumin":"Biochem.Urea"].to_numpy()
    stored, reads = counted(tmp_path / "x", x, (len(x), 300))
    for model in (rd.Ridge(100.0), rd.RidgeCV([100.0, 1e3, 1e4], alpha_per_target=True)):
        reads.clear()
        model.set_params(missing="mean").fit(stored, y)
        assert y.shape[1] == 17 and {model.plan_.passes, model.report_.passes, *reads.values()} == {3}
        assert_as_if_alone(model, x, y)
    reads.clear()
    with warnings.catch_warnings(action="ignore"):  # So few mice show no heritability for some traits.
        model = rd.Ridge("reml", uncertainty=True, missing="mean").fit(stored, y)
    assert {model.plan_.passes, model.report_.passes, *reads.values()} == {4}
    rows = ~np.isnan(y[:, 1])
    alone = rd.Ridge("reml", uncertainty=True).fit(x[rows], y[rows, 1])
    np.testing.assert_allclose(model.coef_std_[1], alone.coef_std_, rtol=1e-8)
    assert model.alpha_[1] == pytest.approx(alone.alpha_, rel=1e-8)
