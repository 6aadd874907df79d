"""positive=True: against its optimality conditions, SciPy's nnls, and every support in 300-digit arithmetic."""

import re

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import ridgedask as rd
from tests.methods.test_checkpoints import interrupt
from tests.support.checks import peak_of
from tests.support.command import attempt, run
from tests.support.exact import exact_positive_ridge
from tests.support.hard import fit_noting_warning, with_spectrum
from tests.support.reference import nnls_ridge, random_problem, relative_error
from tests.support.stores import write

X, Y = random_problem(60, 12, 3)


def expected(model, x, y, weights=None):
    """coef (t, p), by nnls."""
    y, weights = y.reshape(len(x), -1), np.ones(len(x)) if weights is None else weights
    alphas = np.broadcast_to(model.alpha, y.shape[1])
    found = [nnls_ridge(x, each, alpha, weights, model.fit_intercept) for each, alpha in zip(y.T, alphas, strict=True)]
    return np.array(found)


@pytest.mark.parametrize("solver", ["auto", "cholesky", "qr", "svd"])
@pytest.mark.parametrize("shape", [(200, 40), (30, 70)])
def test_the_optimality_conditions_hold_after_one_pass(shape, solver):
    x, y = random_problem(*shape, 3)
    x, x[:, 5] = x * np.geomspace(0.1, 10, shape[1]), 7.0
    weights, alphas, factors = np.linspace(0.1, 2, len(x)), np.array([0.5, 20, 3e3]), np.arange(shape[1]) % 9 / 3
    model = rd.Ridge(alphas, positive=True, standardize=True, penalty_factor=factors, solver=solver).fit(x, y, weights)
    coef, residuals = model.coef_.T, weights[:, None] * (y - model.predict(x))
    penalty = np.outer(factors * np.cov(x.T, aweights=weights, ddof=0).diagonal(), alphas)
    slopes = (x.T @ residuals - penalty * coef) / np.outer(np.linalg.norm(x, axis=0), np.linalg.norm(y, axis=0))
    assert coef.min() == 0 and not coef[5].any() and ((coef > 0).sum(axis=0) > 5).all()
    assert slopes.max() < 1e-13 and slopes[coef > 0].min() > -1e-13 and np.abs(residuals.sum(axis=0)).max() < 1e-9
    assert (model.form_, model.report_.passes) == ("primal", 1)
    assert ("positive=True has no dual form" in model.plan_.reason) == (shape[1] > shape[0])


def test_a_constraint_that_binds_nowhere_or_everywhere():
    y = np.column_stack([X.sum(axis=1), -X[:, 0], np.full(len(X), 2.0)])
    x = X + 10 * X[:, :1]
    assert relative_error(rd.Ridge(positive=True).fit(X, y[:, 0]).coef_, rd.Ridge().fit(X, y[:, 0]).coef_) < 1e-13
    for solver in ("auto", "svd"):
        model = rd.Ridge(positive=True, solver=solver).fit(x, y[:, 1:])
        assert not model.coef_.any() and model.report_.error == 0
        np.testing.assert_allclose(model.intercept_, y[:, 1:].mean(axis=0))


@pytest.mark.parametrize("alpha", [1e-3, pytest.param(1e-8, marks=pytest.mark.slow)])
def test_a_deconvolution_that_takes_many_rounds(alpha):
    random = np.random.default_rng(0)
    x = np.exp(-(((np.linspace(0, 1, 150)[:, None] - np.linspace(0, 1, 80)) / 0.08) ** 2))
    y = x @ (random.random(80) < 0.1) + 0.01 * random.standard_normal(150)
    model = rd.Ridge(alpha, positive=True).fit(x, y)
    assert relative_error(model.coef_, expected(model, x, y)) < 1e-8


def hard_problem(kind, seed):
    """X with six columns, y, and the penalty factors. Every other seed has columns in wildly mixed units."""
    random = np.random.default_rng(seed)
    x, factors = random.integers(-9, 10, (16, 6)).astype(float), None
    coef, noise = random.standard_normal(6) + 1, 0.1
    if kind == "repeated":
        x[:, 3], x[:, 4], x[:, 5] = x[:, 0], x[:, 1] + x[:, 2], 1.0
    elif kind == "unpenalised levels":
        x[:, 2:], factors = np.eye(4)[np.arange(16) % 4], [1, 1, 0, 0, 0, 0]
    elif kind == "either sign":
        x[:, 5], factors = -x[:, 0], [0, 1, 1, 1, 1, 0]
    elif kind == "wide":
        x = x[:4]
    elif kind == "offset":
        x += 1e9
    elif kind == "degenerate":
        # Without noise, the slope of each zero coefficient is zero too.
        x, coef, noise = with_spectrum(16, 6, 10.0 ** (2 + 2 * seed), random), coef * (np.arange(6) % 2), 0.0
    else:
        x, noise = with_spectrum(16, 6, 10.0 ** (4 + 2 * seed), random), 1e-9
    y = x @ coef + noise * random.standard_normal(len(x))
    return x * 2.0 ** (random.integers(-20, 20, 6) * (seed % 2)), y, factors


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "kind", ["repeated", "unpenalised levels", "either sign", "wide", "offset", "degenerate", "ill-conditioned"]
)
def test_hard_data_gets_the_optimum_of_least_penalty_or_a_warning(kind, seed):
    (x, y, factors), alpha = hard_problem(kind, seed), [0, 0, 1e-20, 0, 1e-6][seed]
    model = rd.Ridge(alpha, positive=True, penalty_factor=factors)
    warned = fit_noting_warning(model, x, y)
    error = relative_error(model.coef_, exact_positive_ridge(x, y, alpha, factors))
    assert model.coef_.min() >= 0 and error <= max(10 * model.report_.error, 1e-14)
    assert (kind == "degenerate" and seed > 1) if warned else error <= 1e-8


def test_it_escalates_as_any_fit_does_and_a_summary_warns_instead():
    for condition, steps in ((1e5, ["cholesky", "refinement"]), (1e9, ["cholesky", "qr", "refinement"])):
        x = with_spectrum(40, 5, condition, np.random.default_rng(0))
        x, y = np.column_stack([x, X[:40, 0]]), x.sum(axis=1) - 1e-3 * X[:40, 0] * condition**-1
        model = rd.Ridge(0, positive=True).fit(x, y)
        assert model.report_.steps[: len(steps)] == steps and model.coef_[-1] == 0
        assert relative_error(model.coef_, exact_positive_ridge(x, y, 0)) < 1e-10
        with pytest.warns(rd.AccuracyWarning, match='solver="qr"'):
            assert model.fit_summary(rd.summarize(x, y)).coef_.min() >= 0


@pytest.mark.parametrize("solver", ["auto", "qr"])
def test_summaries_and_batches(solver):
    model = rd.Ridge([0, 1, 100], positive=True, fit_intercept=False, solver=solver)
    summarised = clone(model).fit_summary(rd.summarize(X, Y, solver=solver))
    for fitted in (summarised, clone(model).fit(X[:25], Y[:25]).partial_fit(X[25:], Y[25:])):
        assert relative_error(fitted.coef_, expected(model, X, Y)) < 1e-12


def test_the_progress_bar_counts_the_targets(capsys):
    rd.Ridge(positive=True, progress=True).fit(X, Y)
    assert re.search("Solving each target.* 3/3", capsys.readouterr().err)


def test_class_weights_and_several_labels():
    labels = np.median(Y, axis=0) < Y
    model = rd.RidgeClassifier(positive=True).fit(X, labels)
    assert relative_error(model.coef_, expected(model, X, 2.0 * labels - 1)) < 1e-12
    model.set_params(class_weight={True: 5}).fit(X, labels[:, 0])
    assert relative_error(model.coef_, expected(model, X, 2.0 * labels[:, 0] - 1, 1.0 + 4 * labels[:, 0])) < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "solver", "limit"), [((700, 300, 1), "auto", 5e6), ((80, 60, 400), "qr", 2e6)])
def test_the_memory_limit_holds_with_blocks_of_targets_too(shape, solver, limit):
    x, y = random_problem(*shape)
    y += 3 * x.sum(axis=1, keepdims=True)
    model = rd.Ridge(positive=True, solver=solver, memory_limit=limit)
    assert peak_of(model.fit, x, y) < limit
    assert (model.report_.passes > 1) == (shape[2] > 1)
    assert relative_error(model.coef_.reshape(shape[2], -1)[-3:], expected(model, x, y[:, -3:])) < 1e-10


@pytest.mark.parametrize("positive", [False, True])
def test_a_checkpoint_resumes_only_the_same_kind_of_fit(positive, tmp_path, caplog):
    model, x, folder = rd.Ridge(positive=positive), write(tmp_path / "x", X, (20, 12)), tmp_path / "kept"
    assert interrupt(model, (x, Y), folder, 1)
    with pytest.raises(rd.InputError, match="another positive"):
        rd.Ridge(positive=not positive).fit(x, Y, checkpoint=folder)
    np.testing.assert_array_equal(model.fit(x, Y, checkpoint=folder).coef_, clone(model).fit(x, Y).coef_)
    assert "Resuming" in caplog.text and (model.coef_.min() == 0) == positive


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"form": "dual"}, "positive=True has no dual form"),
        ({"solver": "cg"}, "positive=True, which has no iterative form"),
        ({"alpha": "reml"}, 'alpha="reml" .* cannot go with positive=True'),
        ({"alpha": "gcv"}, 'alpha="gcv" .* cannot go with positive=True'),
        ({"uncertainty": True}, "uncertainty=True .* cannot go with positive=True"),
        ({"positive": "yes"}, "positive must be True or False"),
    ],
)
def test_what_cannot_be_constrained_is_refused(options, words):
    model = rd.Ridge(**{"positive": True} | options)
    for method in (model.plan, model.fit, *[model.partial_fit] * ("solver" not in options)):
        with pytest.raises(rd.InputError, match=words):
            method(X, Y)


def test_wide_data_whose_primal_does_not_fit_is_refused_with_a_limit_that_works():
    x, model = np.ones((20, 2000)), rd.Ridge(memory_limit="16MiB")
    assert model.plan(x, x[:, 0]).form == "dual"
    with pytest.raises(rd.MemoryLimitError, match=r"2,000 x 2,000 system.*memory_limit.*positive=True has no tiled"):
        model.set_params(positive=True).plan(x, x[:, 0])


@pytest.mark.slow
def test_the_command_constrains_covariates_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, values in {"x": X[:, 1:], "c": X[:, :1], "y": Y[:, 0] - 9 * X[:, 0]}.items():
        np.save(f"{name}.npy", values)
    inputs = "fit", "x.npy", "y.npy", "--positive", "-o", "model.zarr"
    for flags in (["--cv", "3"], ["--kernel", "rbf"], ["--band", "c=c.npy"]):
        assert "--positive cannot go with" in attempt(*inputs, *flags).error
    assert "positive=True" in run(*inputs, "--covariates", "c.npy")
    model = rd.load("model.zarr")
    assert model.positive is True and np.count_nonzero(model.coef_) < 11
    coef = model.coef_[model.penalty_factor > 0]
    assert relative_error(coef, expected(model, X[:, 1:], np.load("y.npy"))) < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize("kind", [rd.Ridge, rd.RidgeClassifier])
def test_check_estimator(kind):
    results = check_estimator(kind(positive=True), on_fail=None, on_skip=None)
    assert [(each["check_name"], each["exception"]) for each in results if each["status"] == "failed"] == []
