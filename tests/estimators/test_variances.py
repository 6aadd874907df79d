"""REML, GCV and standard deviations, against a dense model from the definition, rrBLUP, mgcv and simulation."""

import json
import pickle
import re
import shutil

import dask.array as da
import numpy as np
import pytest

import ridgedask as rd
from ridgedask.linalg.variances import contrasts, eigen
from ridgedask.methods.variances import predictions
from tests.support import shared
from tests.support.gaps import imputed
from tests.support.mixed import DenseModel
from tests.support.stores import write

TALL, WIDE = (60, 9), (40, 62)
FORMS = ["primal", "dual"]


def problem(shape, targets=2, seed=0):
    """A few shared factors spread the spectrum, so that both criteria have an optimum inside it."""
    random, (n, p) = np.random.default_rng(seed), shape
    x = random.standard_normal((n, 8)) @ random.standard_normal((8, p)) / 3 + random.normal(2, 0.3, shape)
    signal = x @ random.standard_normal((p, targets))
    return x, 5 + signal + 0.7 * signal.std(axis=0) * random.standard_normal((n, targets))


def check(model, x, y, weights=None, rtol=1e-7, new=None):
    """Everything that the model has, for each target. Returns the dense models."""
    options = {name: getattr(model, name) for name in ("penalty_factor", "standardize", "fit_intercept")}
    dense = [DenseModel(x, each, weights, **options) for each in y.reshape(len(y), -1).T]
    new = x[:7] + 0.5 if new is None else new

    def same(found, expected, **looser):
        found = np.reshape(found, np.shape(expected))
        np.testing.assert_allclose(
            found, expected, **{"rtol": rtol, "atol": 1e-3 * rtol * np.abs(expected).max()} | looser
        )

    alphas = np.broadcast_to(getattr(model, "alpha_", model.alpha), len(dense))
    pairs, p = list(zip(dense, alphas, strict=True)), x.shape[1]
    same(model.coef_, [each.coefficients(alpha)[:p] for each, alpha in pairs])
    expected = [each.statistics(alpha) for each, alpha in pairs]
    for name, found in vars(model.statistics_).items():
        same(found, [each[name] for each in expected])
    if model.uncertainty:
        deviations = np.array([np.append(each.deviations(alpha), 0.0) for each, alpha in pairs])
        same(model.coef_std_, deviations[:, :p], atol=0)
        same(model.intercept_std_, deviations[:, p])
        for fixed_effects in (True, False):
            rows = dense[0].widened(new) * (fixed_effects | (dense[0].penalty > 0))
            mean, std = model.predict(new, return_std=True, fixed_effects=fixed_effects)
            same(mean.T, [rows @ each.coefficients(alpha) for each, alpha in pairs])
            same(model.predict(new, fixed_effects=fixed_effects), mean)
            same(std.T, [each.deviations(alpha, rows) for each, alpha in pairs])
    return dense


def check_alphas(model, dense, **grid):
    np.testing.assert_allclose(model.alpha_, [each.best_alpha(model.alpha, **grid) for each in dense], rtol=1e-5)


CHOICES = {
    "alpha": ["reml", "gcv", "reml", 3.0],
    "form": FORMS,
    "solver": ["auto", "cholesky", "qr", "svd"],
    "standardize": [False, True],
    "fit_intercept": [True, True, False],
    "uncertainty": [True, True, False],
    "shape": [TALL, WIDE],
    "targets": [1, 2],
    "is_weighted": [False, True],
    "has_factors": [False, True],
    "missing": ["raise", "mean", "drop"],
}


@pytest.mark.mostly_slow(quick=6)
@pytest.mark.parametrize("number", range(24))
def test_crossed_options_match_the_dense_model(number, tmp_path):
    case = {
        name: values[np.random.default_rng(list(name.encode())).permutation(24)[number] % len(values)]
        for name, values in CHOICES.items()
    }
    (x, y), (n, p) = problem(case["shape"], case.pop("targets")), case.pop("shape")
    weights = np.linspace(0.3, 2, n) * (np.arange(n) % 11 > 0) if case.pop("is_weighted") else np.ones(n)
    factors = np.linspace(0.5, 2, p) * ~np.isin(np.arange(p), [1, 6]) if case.pop("has_factors") else None
    x[:, 3] = 1.5
    if case["missing"] != "raise":
        x[[12, 20], [1, 4]] = y[[13, 17], [0, -1]] = np.nan
    case["uncertainty"] |= case["alpha"] == 3.0
    model = rd.Ridge(**case, penalty_factor=factors).fit(x, y, None if weights.all() else weights)
    plain = rd.Ridge(**case | {"alpha": 3.0, "uncertainty": False}, penalty_factor=factors).fit(x, y, weights)
    assert model.report_.passes == plain.report_.passes + (model.uncertainty and model.form_ == "dual")
    assert model.report_.rank == plain.report_.rank
    assert model.plan_.passes - plain.plan_.passes == model.report_.passes - plain.report_.passes
    if number % 4 == 0:
        model.save(tmp_path / "model")
        model = rd.load(tmp_path / "model")
    weights = weights * ((case["missing"] != "drop") | ~np.isnan(np.hstack([x, y])).any(axis=1))
    dense = check(model, imputed(x, weights), y, weights)
    if model.alpha != 3.0:
        check_alphas(model, dense)


@pytest.mark.parametrize("size", [1, 2, 9, 10, 11, 75])
@pytest.mark.parametrize("in_cache", [0, 100])
def test_the_band_gives_the_eigenvalues_and_the_rotated_targets(size, in_cache, monkeypatch):
    monkeypatch.setattr(eigen, "LARGEST_IN_CACHE", in_cache)
    monkeypatch.setattr(eigen, "STRIP", 20)
    random = np.random.default_rng(size)
    root, targets = random.standard_normal((size, size + 1)), random.standard_normal((size, 3))
    values, vectors = np.linalg.eigh(root @ root.T)
    rotated = np.array(targets, order="F")
    found = eigen.eigenvalues_rotating(np.asfortranarray(np.tril(root @ root.T)), rotated, 1.0)
    np.testing.assert_allclose(found[::-1], values, atol=1e-12 * values.max())
    np.testing.assert_allclose(np.abs(rotated[::-1]), np.abs(vectors.T @ targets), atol=1e-9)


def published(source):
    return json.loads(shared.shared_path("reml/expected.json").read_text())[source]


@pytest.mark.slow
def test_wheat_matches_rrblup():
    (x, y), effects = shared.wheat(), np.load(shared.shared_path("reml/effects.npz"))
    model, without_vectors = (rd.Ridge("reml", uncertainty=each).fit(x, y[:, :2]) for each in (True, False))
    np.testing.assert_allclose(without_vectors.alpha_, model.alpha_, rtol=1e-9)
    for target, name in enumerate(["wheat1", "wheat2"]):
        expected, found = published("rrBLUP")[name], model.statistics_
        ours = model.alpha_, found.coef_variance, found.residual_variance, found.heritability, found.log_likelihood
        theirs = [expected[key] for key in ("alpha", "Vu", "Ve", "h2", "log_likelihood")]
        np.testing.assert_allclose(np.array(ours)[:, target], theirs, rtol=1e-5)
        coef = np.append(model.intercept_[target], model.coef_[target])
        np.testing.assert_allclose(coef, effects[f"{name}_u"], rtol=1e-5, atol=1e-7)
        deviations = np.append(model.intercept_std_[target], model.coef_std_[target])
        np.testing.assert_allclose(deviations, effects[f"{name}_se"], rtol=1e-5)


def test_diamonds_match_mgcv():
    expected = published("mgcv")
    model = rd.Ridge(expected["alpha"], uncertainty=True).fit(*shared.diamonds())
    for name in ("edf", "residual_variance", "gcv"):
        assert getattr(model.statistics_, name) == pytest.approx(expected[name], rel=1e-8)
    np.testing.assert_allclose(np.append(model.intercept_, model.coef_), expected["intercept_and_coef"], rtol=1e-8)
    np.testing.assert_allclose(np.append(model.intercept_std_, model.coef_std_), expected["posterior_std"], rtol=1e-8)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@pytest.mark.parametrize("shape", [(200, 40), (150, 160)])
def test_intervals_cover_the_truth_as_often_as_they_claim(shape):
    """Each target is a draw from the model, with its own alpha by REML."""
    random, (n, p), count = np.random.default_rng(1), shape, 400
    x = random.standard_normal((n + 30, p)) * np.geomspace(0.05, 1, p) + 1
    weights, truth = random.uniform(0.5, 2, n), random.normal(0, 0.4, (p, count))
    y = 3 + x[:n] @ truth + random.standard_normal((n, count)) / np.sqrt(weights)[:, None]
    model = rd.Ridge("reml", uncertainty=True).fit(x[:n], y, weights)
    mean, std = model.predict(x[n:], return_std=True)
    for errors, deviations in ((model.coef_ - truth.T, model.coef_std_), (mean - 3 - x[n:] @ truth, std)):
        assert np.mean(np.abs(errors) < 1.96 * deviations) == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("faint_signal", [3.5, 7.0])
def test_the_best_of_two_optima_is_found(form, faint_signal):
    """Large columns have small effects, and small ones large effects, so each group has its own best alpha."""
    random = np.random.default_rng(0)
    x = np.linalg.qr(random.standard_normal((60, 12)))[0]
    y = x @ np.repeat([8.0, faint_signal], 6) + random.standard_normal(60)
    x *= np.repeat([300.0, 1.0], 6)
    dense = DenseModel(x, y)
    losses = np.array([dense.loss("reml", each) for each in np.geomspace(1e-5, 1e6, 45)])
    assert ((losses[1:-1] < losses[:-2]) & (losses[1:-1] < losses[2:])).sum() == 2
    model = rd.Ridge("reml", form=form).fit(x, y)
    assert model.alpha_ == pytest.approx(dense.best_alpha("reml", 1e-5, 1e6, 45), rel=1e-5)
    assert (model.alpha_ < 1) == (faint_signal > 5)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("criterion", ["reml", "gcv"])
def test_optima_at_zero_and_at_infinity_are_explained(form, criterion):
    x, y = problem(TALL, 1)
    design = np.column_stack([x, np.ones(len(x))])
    noise = y - 0.999 * design @ np.linalg.lstsq(design, y - y.mean())[0] - y.mean()
    with pytest.warns(rd.GridEdgeWarning, match="for target 1, 2 is infinity: the penalised features explain no more"):
        model = rd.Ridge(criterion, form=form, uncertainty=True).fit(x, np.hstack([y, noise + 4, 0 * y + 7]))
    assert model.statistics_.heritability[1] < 1e-7 and "infinity" in model.report_.warnings[0]
    np.testing.assert_allclose(model.predict(x)[:, 1:], np.tile([4, 7], (len(x), 1)))
    assert model.intercept_std_[1:] == pytest.approx([noise.std(ddof=1) / np.sqrt(len(x)), 0], rel=1e-5)
    with pytest.warns(rd.GridEdgeWarning, match=f"by {criterion.upper()} is zero: it leaves no residual variance"):
        model = rd.Ridge(criterion, form=form).fit(x, x.sum(axis=1))
    np.testing.assert_allclose(model.coef_, 1, rtol=1e-6)


def test_a_repeated_row_draws_gcv_to_zero_with_more_features_than_samples():
    x, y = (np.vstack([each, each[:1]]) for each in problem(WIDE, 1))
    with pytest.warns(rd.GridEdgeWarning, match="by GCV is zero.*repeated rows"):
        model = rd.Ridge("gcv").fit(x, y)
    assert model.report_.rank == rd.Ridge().fit(x, y).report_.rank == 39
    np.testing.assert_allclose(model.predict(x), y[:, 0], atol=1e-5)


@pytest.mark.parametrize("form", FORMS)
def test_fixed_effects_that_leave_nothing_give_no_heritability_in_silence(form):
    x, y = problem(TALL, 1)
    model = rd.Ridge("reml", form=form, penalty_factor=np.arange(9) > 1)
    with pytest.warns(rd.RidgeDaskWarning, match="may be off by|is zero"):
        model.fit(x, 0.3 * x[:, 0] + x[:, 1])
    with pytest.warns(rd.GridEdgeWarning, match="is infinity"):
        model.fit(1e6 * np.tile(x[:, :2], 5)[:, :9], y)
    assert model.statistics_.heritability < 1e-7


def test_a_column_may_be_fixed_at_one_lag_alone():
    (x, y), factors = problem((60, 2)), np.array([0, 1, 1, 0])
    model = rd.Ridge(penalty_factor=factors).fit(design := rd.lagged(x, [0, 1]), y)
    np.testing.assert_allclose(model.predict(design, fixed_effects=False), design @ (model.coef_ * factors).T)
    # It is as wide as the penalised columns.
    with pytest.raises(rd.InputError, match="lag"):
        model.predict(x, fixed_effects=False)


def test_the_fixed_columns_are_those_of_the_fit(tmp_path):
    (x, y), factors = problem(TALL), np.arange(9) > 1
    model = rd.Ridge(penalty_factor=factors).fit(x, y).set_params(penalty_factor=None)
    model.save(tmp_path / "model")
    for each in (model, rd.load(tmp_path / "model")):
        np.testing.assert_allclose(each.predict(x, fixed_effects=False), x @ (model.coef_ * factors).T)


def test_a_nearly_perfect_fit_says_that_a_summary_of_squares_has_lost_its_digits():
    x, _ = problem(TALL)
    y = x.sum(axis=1) + 3e-6 * np.random.default_rng(1).standard_normal(len(x))
    with pytest.warns(rd.AccuracyWarning, match='may be off by .* solver="qr"'):
        rd.Ridge("reml").fit(x, y)
    model, design = rd.Ridge("reml", solver="qr").fit(x, y), np.column_stack([x, np.ones(len(x))])
    variance = np.linalg.lstsq(design, y)[1][0] / (len(x) - design.shape[1])
    # So small an alpha shrinks nothing, and each coefficient is 1.
    assert (model.statistics_.residual_variance, model.alpha_) == pytest.approx((variance, variance), rel=1e-5, abs=0)


@pytest.mark.parametrize("form", FORMS)
def test_a_column_in_huge_units_does_not_hide_the_others(form):
    x, y = problem(WIDE, 1)
    y += 4 * x[:, 1:].sum(axis=1, keepdims=True)
    x[:, 0] *= 1e8
    model = rd.Ridge("reml", form=form).fit(x, y[:, 0])
    # Its prior is so wide that it is as good as a fixed effect.
    expected = DenseModel(x / np.append(1e8, np.ones(61)), y[:, 0], penalty_factor=np.arange(62) > 0)
    root = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    assert model.statistics_.edf == pytest.approx(expected.statistics(model.alpha_)["edf"], rel=1e-6)
    values, squares = root.S[:-1] ** 2, (root.U.T @ (y[:, 0] - y.mean()))[:-1] ** 2
    left = model.alpha_ / (values + model.alpha_)
    assert squares @ left**2 / (squares @ left) == pytest.approx(left.mean(), rel=1e-6)
    assert model.alpha_ < 1e4


@pytest.mark.parametrize("form", FORMS)
def test_least_squares_and_dependent_columns_have_the_deviations_of_the_least_norm(form):
    x, y = problem(TALL, 1)
    x[:, 0] = x[:, 0] > 2
    x[:, 1], centred = 1 - x[:, 0], y[:, 0] - y.mean()
    inverse = np.linalg.pinv(x - x.mean(axis=0), 1e-10)
    variance = np.square(centred - (x - x.mean(axis=0)) @ inverse @ centred).sum() / (len(x) - 9)
    for factors in (None, np.arange(9) > 1):
        model = rd.Ridge(0, form=form, uncertainty=True, penalty_factor=factors).fit(x, y[:, 0])
        assert (model.statistics_.edf, model.statistics_.residual_variance) == pytest.approx((9, variance))
        np.testing.assert_allclose(model.coef_std_, np.sqrt(variance) * np.linalg.norm(inverse, axis=1), rtol=1e-8)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_units_change_nothing(form, unit):
    x, y = problem(TALL)
    plain, scaled = (rd.Ridge("reml", form=form, uncertainty=True).fit(x * each, y / each**0.75) for each in (1, unit))
    np.testing.assert_allclose(scaled.alpha_, plain.alpha_ * unit**2, rtol=1e-9)
    np.testing.assert_allclose(scaled.coef_std_, plain.coef_std_ / unit**1.75, rtol=1e-9)
    expected = plain.predict(x, return_std=True)[1] / unit**0.75
    np.testing.assert_allclose(scaled.predict(x * unit, return_std=True)[1], expected, rtol=1e-9)


@pytest.mark.parametrize("solver", ["auto", "qr"])
def test_summaries_count_the_rows_of_positive_weight(solver, tmp_path):
    (x, y), weights = problem(TALL), np.arange(60) % 4 / 2
    halves = [rd.summarize(x[rows], y[rows], weights[rows], solver=solver) for rows in (slice(25), slice(25, None))]
    sum(halves).save(tmp_path / "summary")
    model = rd.Ridge("reml", uncertainty=True, standardize=True).fit_summary(rd.load(tmp_path / "summary"))
    check_alphas(model, check(model, x, y, weights))
    growing = rd.Ridge("gcv", uncertainty=True, solver=solver).fit(x[:30], y[:30], weights[:30])
    check_alphas(growing, check(growing.partial_fit(x[30:], y[30:], weights[30:]), x, y, weights))


@pytest.mark.parametrize("form", FORMS)
def test_blocks_of_targets_share_one_decomposition(form, monkeypatch):
    calls, (x, y) = [], problem(TALL, 5)
    for module, name in ((contrasts, "eigenvalues_and_vectors"), (np.linalg, "svd")):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, own=function, **named: calls.append(1) or own(*given, **named))
    for module in ("methods.dual", "methods.variances.primal"):
        monkeypatch.setattr(f"ridgedask.{module}.choose_target_blocks", lambda targets, schedule: schedule(2))
    model = rd.Ridge("reml", form=form, uncertainty=True).fit(x, y)
    assert (model.plan_.target_blocks, len(calls)) == (3, 1)
    check(model, x, y)


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_deviations_stream_from_stores(shape, anywhere, finely_cut, monkeypatch, tmp_path):
    monkeypatch.setattr(predictions, "BATCH_SHARE", 2e-4)
    (x, y), factors = problem(shape), np.arange(shape[1]) % 8 > 0
    stored = write(tmp_path / "x", x, (16, 20))
    model = rd.Ridge("reml", uncertainty=True, penalty_factor=factors, memory_limit="64MiB").fit(stored, y)
    assert "uncertainty=True keeps" in repr(model.plan_)
    dense = check(pickle.loads(pickle.dumps(model)), x, y, new=x[:2])
    mean, std = model.predict(stored, return_std=True)
    assert isinstance(std, da.Array) and std.numblocks[0] > 1
    np.testing.assert_allclose(mean, model.predict(x), rtol=1e-10)
    np.testing.assert_allclose(std[:, 1], dense[1].deviations(model.alpha_[1], dense[1].widened(x)), rtol=1e-8)
    alone = model.predict(x[:3, factors], return_std=True, fixed_effects=False)
    np.testing.assert_allclose(alone, model.predict(x[:3], return_std=True, fixed_effects=False), rtol=1e-10)


def test_a_dual_model_needs_its_training_rows_until_it_is_saved(tmp_path):
    x, y = problem(WIDE)
    stored = write(tmp_path / "x", x, (40, 20))
    from_store, from_memory = (rd.Ridge(uncertainty=True).fit(each, y) for each in (stored, x))
    from_store.save(tmp_path / "model")
    original, x[5, 17] = x.copy(), 0.0
    shutil.rmtree(tmp_path / "x")
    for use in (lambda: from_memory.predict(x, return_std=True), lambda: from_memory.save(tmp_path / "other")):
        with pytest.raises(rd.StoreError, match=r"training X .* column 17 has changed"):
            use()
    with pytest.raises(rd.RidgeDaskError, match=str(tmp_path / "x")):
        from_store.predict(x, return_std=True)
    check(rd.load(tmp_path / "model"), original, y)


@pytest.mark.parametrize("form", FORMS)
def test_gaps_at_predict_follow_the_rule(form):
    x, y = problem(TALL)
    x[:, 8] = y[:, 1] = np.nan
    new = x[:3].copy()
    new[1, 2] = np.nan
    for missing in ("drop", "mean"):
        model = rd.Ridge("reml", form=form, uncertainty=True, missing=missing).fit(x, y)
        mean, std = model.predict(new, return_std=True)
        np.testing.assert_allclose(mean, model.predict(new))
        assert (np.isnan(std) == np.isnan(mean)).all() and np.isnan(std[1, 0]) == (missing == "drop")
        assert np.isnan([model.alpha_[1], model.statistics_.edf[1], model.intercept_std_[1]]).all()
    with pytest.raises(rd.InputError, match="NaN at row 1, column 2"):
        rd.Ridge(form=form, uncertainty=True).fit(x[:, :8], y[:, 0]).predict(new[:, :8], return_std=True)


@pytest.mark.parametrize(
    ("options", "name"), [({"alpha": "reml"}, 'alpha="reml"'), ({"uncertainty": True}, "uncertainty=True")]
)
@pytest.mark.parametrize("shape", [(9000, 2000), (2000, 9000)])
def test_what_has_no_tiled_or_iterative_form_is_refused_by_name(options, name, shape):
    x, y = np.broadcast_to(np.nan, shape), np.zeros(shape[0])
    assert rd.Ridge(memory_limit="64MiB", solver="cholesky").plan(x, y).tiles_in
    with pytest.raises(rd.MemoryLimitError, match=f"Raise memory_limit.*{name} has no tiled form"):
        rd.Ridge(**options, memory_limit="64MiB").fit(x, y)
    with pytest.raises(rd.InputError, match=f"{name}, which has no iterative form"):
        rd.Ridge(**options, solver="cg").fit(x, y)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
def test_coefficients_may_be_lazy_unless_they_have_deviations():
    (x, y), factors = problem((20, 4000), 300), np.arange(4000) > 0
    lazy, held = (rd.Ridge("reml", penalty_factor=factors, memory_limit=each).fit(x, y) for each in ("8MiB", None))
    assert isinstance(lazy.coef_, da.Array)
    np.testing.assert_allclose(lazy.predict(x, fixed_effects=False), x[:, 1:] @ held.coef_[:, 1:].T, atol=1e-6)
    with pytest.raises(rd.MemoryLimitError, match="needs a memory limit of"):
        lazy.set_params(uncertainty=True).plan(x, y)


def test_other_mistakes_are_explained():
    x, y = problem(TALL, 1)
    model = rd.Ridge("reml", uncertainty=True).fit(x, y[:, 0])
    assert {type(each) for each in (model.alpha_, model.intercept_std_, *vars(model.statistics_).values())} == {float}
    model.set_params(alpha=1.0, uncertainty=False).fit(x, y)
    assert not any(hasattr(model, name) for name in ("alpha_", "statistics_", "coef_std_", "intercept_std_"))
    for words, mistake in {
        "not fitted with uncertainty=True": lambda: model.predict(x, return_std=True),
        "only for linear regression": lambda: rd.KernelRidge("reml").fit(x, y),
        "1 sample for 1 fixed effect": lambda: rd.Ridge("gcv").fit(x[:1], y[:1]),
        "uncertainty must be True or False": lambda: rd.Ridge(uncertainty="yes").fit(x, y),
    }.items():
        with pytest.raises(rd.InputError, match=words):
            mistake()


def test_twenty_thousand_genotypes_are_planned_centrally_within_16_gib():
    x = np.broadcast_to(np.int8(0), (20_000, 200_000))
    plan = rd.Ridge("reml", memory_limit="16GiB").plan(x, np.zeros(len(x)))
    assert (plan.form, plan.passes, plan.tiles_in) == ("dual", 2, None)
    # Each task of the deviations reads 3 GB of eigenvectors, which is only worth it for hundreds of columns.
    plan = rd.Ridge("reml", uncertainty=True, memory_limit="18GiB").plan(x, np.zeros(len(x)))
    assert int(re.search(r"deviations: ([\d,]+) tasks", repr(plan))[1].replace(",", "")) < 1000
