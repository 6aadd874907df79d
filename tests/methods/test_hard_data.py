"""Accuracy against exact answers. Any warning that a test does not expect fails it."""

import numpy as np
import pytest

import ridgedask as rd
from ridgedask.linalg import blas
from ridgedask.linalg.factors import probes
from tests.support.exact import exact_ridge
from tests.support.hard import EXCUSED, WITHIN, KnownSVD, assert_exact, fit_noting_warning, ill_conditioned
from tests.support.reference import random_problem, relative_error, svd_ridge

pytestmark = pytest.mark.mostly_slow
forms = pytest.mark.parametrize("form", ["primal", "dual"])
shapes = pytest.mark.parametrize(("n", "p"), [(24, 7), (7, 24)], ids=["tall", "wide"])
intercepts = pytest.mark.parametrize("fit_intercept", [True, False])


@shapes
@intercepts
def test_the_two_references_agree(n, p, fit_intercept):
    (x, y), weights = random_problem(n, p, targets=1), np.arange(n, dtype=float)
    for alpha in (0, 2.0):
        coef, intercept = svd_ridge(x, y, alpha, weights, fit_intercept)
        exact = exact_ridge(x, y[:, 0], alpha, weights, fit_intercept)
        assert relative_error(np.append(coef, intercept), np.append(*exact)) < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 60, 20))
def test_known_svd_problems_are_as_accurate_as_qr(finely_cut, first):
    for seed in range(first, first + 20):
        problem = KnownSVD(seed)
        for form in ("primal", "dual"):
            outcome = problem.outcome(form)
            assert outcome.verdict in (WITHIN, EXCUSED), (seed, outcome)
            assert outcome.warned or outcome.error <= 1e-8, (seed, outcome)
            assert not (outcome.warned and problem.condition <= 1e3 and problem.scaling == "none"), (seed, outcome)


@forms
@shapes
@intercepts
def test_a_falling_alpha_reaches_the_minimum_norm_solution(form, n, p, fit_intercept):
    random = np.random.default_rng(1)
    x = random.integers(-4, 5, (n, 4)) @ random.integers(-4, 5, (4, p)) * 2.0 ** random.integers(-3, 4, p)
    y = random.standard_normal(n)
    for alpha in (1e-2, 1e-6, 1e-10, 1e-14, 1e-30, 0):
        model = rd.Ridge(alpha, form=form, fit_intercept=fit_intercept).fit(x, y)
        assert_exact(model, x, y)
        assert model.report_.rank == 4
    assert relative_error(model.coef_, svd_ridge(x, y, 0, fit_intercept=fit_intercept)[0]) < 1e-11


@pytest.mark.parametrize(("n", "p"), [(400, 40), (40, 400)], ids=["tall", "wide"])
def test_a_rank_that_is_plainly_full_costs_no_second_factorisation(monkeypatch, n, p):
    """Alpha is about a hundredth of each eigenvalue. Those shares add up to 0.4, but none is near 1."""
    monkeypatch.delattr(blas, "pivoted_cholesky_in_place")
    x, y = np.random.default_rng(0).standard_normal((n, p)), np.arange(n)
    assert rd.Ridge(4.0).fit(x, y).report_.rank == min(n - 1, p)


def test_the_copied_column_that_the_probes_see_least_lowers_the_rank():
    gaps = np.square(probes(400)[:, None] - probes(400)).sum(axis=2) + 100 * np.eye(400)
    first, second = np.unravel_index(gaps.argmin(), gaps.shape)
    x = np.random.default_rng(0).standard_normal((1000, 400))
    x[:, second] = x[:, first]
    assert rd.Ridge(0.1).fit(x, np.arange(1000)).report_.rank == 399


@forms
def test_columns_that_are_dependent_up_to_rounding_count_as_dependent(form):
    x, y = random_problem(20, 5)
    x[:, 4] = 0.1 * x[:, 0] + 0.7 * x[:, 1]
    model = rd.Ridge(0, form=form).fit(x, y)
    assert model.report_.rank == 4
    assert relative_error(model.coef_, svd_ridge(x, y, 0)[0]) < 1e-11


@forms
@shapes
@pytest.mark.parametrize("solver", ["auto", "svd"])
@pytest.mark.parametrize(("alpha", "standardize"), [(0, False), (1.0, True)])
def test_constant_columns_get_zero(finely_cut, form, n, p, solver, alpha, standardize):
    x, y = random_problem(n, p, targets=1)
    x[:, [0, 3, 6]] = 0.1, 1e9, 0
    weights = np.linspace(0, 3, n)
    x[0] = 7.0  # its weight is zero
    model = rd.Ridge(alpha, form=form, solver=solver, standardize=standardize).fit(x, y[:, 0], weights)
    assert model.report_.constant_columns == [0, 3, 6]
    assert not model.coef_[[0, 3, 6]].any()
    assert_exact(model, x, y[:, 0], weights)


def degenerate_cases():
    x, y = random_problem(9, 5, targets=1)
    return {
        "duplicate columns": (x[:, [0, 1, 1, 2, 0]], y[:, 0]),
        "duplicate rows": (x[[0, 1, 1, 2, 0]], y[:5, 0]),
        "one-hot": (np.eye(3)[np.arange(9) % 3], y[:, 0]),
        "one sample": (x[:1], y[:1, 0]),
        "one feature": (x[:, :1], y[:, 0]),
        "one value": (x[:1, :1], y[:1, 0]),
        "constant target": (x, np.full(9, 0.1)),
        "zero target": (x, np.zeros(9)),
        "all constant": (np.full((9, 5), 0.1), y[:, 0]),
        "all zero": (np.zeros((9, 5)), y[:, 0]),
    }


@forms
@pytest.mark.parametrize("name", degenerate_cases())
def test_degenerate_data(form, name, capfd):
    x, y = degenerate_cases()[name]
    for alpha, solver in ((0, "auto"), (1.0, "auto"), (0, "svd"), (1.0, "qr")):
        for fit_intercept in (True, False):
            assert_exact(rd.Ridge(alpha, form=form, solver=solver, fit_intercept=fit_intercept).fit(x, y), x, y)
    assert capfd.readouterr() == ("", "")


@forms
@shapes
@pytest.mark.parametrize("alpha", [1e-3, 1.0])
def test_weights_over_twelve_orders_of_magnitude(finely_cut, form, n, p, alpha):
    x, y = random_problem(n, p, targets=1)
    weights = np.random.default_rng(0).permutation(np.geomspace(1e-6, 1e6, n))
    assert_exact(rd.Ridge(alpha, form=form).fit(x, y[:, 0], weights), x, y[:, 0], weights)


@pytest.mark.parametrize(("form", "n", "p"), [("primal", 30, 5), ("dual", 5, 30)])
@pytest.mark.parametrize(("x_power", "y_power"), [(400, 400), (-400, -400), (400, -400), (-400, 400), (0, -600)])
def test_extreme_units_change_neither_the_fit_nor_its_estimate(form, n, p, x_power, y_power):
    x, y = ill_conditioned(1e6, n, p)
    model = rd.Ridge(0, form=form).fit(np.ldexp(x, x_power), np.ldexp(y, y_power))
    assert relative_error(np.ldexp(model.coef_, x_power - y_power), exact_ridge(x, y, 0)[0]) < 1e-10
    assert 0 < model.report_.error < 1e-8


@pytest.mark.parametrize("condition", [1e7, 1e9, 1e11])
def test_the_dual_drops_no_faint_direction_of_its_block(condition):
    for seed in range(5):
        x, y = ill_conditioned(condition, 20, 3, seed=seed)
        model = rd.Ridge(1.0, form="dual", penalty_factor=np.zeros(3), fit_intercept=False)
        warned = fit_noting_warning(model, x, y)
        error = relative_error(model.coef_, exact_ridge(x, y, 0, fit_intercept=False)[0])
        assert error <= (model.report_.error if warned else 1e-8)
        assert error < 1e-14 * condition


@pytest.mark.mostly_slow(quick=1)
@forms
def test_dependent_columns_in_mixed_units_are_never_wrong_in_silence(form):
    for seed in range(30):
        random = np.random.default_rng(seed)
        x = random.integers(-4, 5, (8, 2)) @ random.integers(-4, 5, (2, 6)) * 2.0 ** random.integers(-20, 21, 6)
        y, weights = x @ random.standard_normal(6) + random.standard_normal(8), 10 ** random.uniform(-4, 4, 8)
        options = {"standardize": True, "penalty_factor": np.arange(6)} if seed % 2 else {}
        model = rd.Ridge(1.0 if seed % 2 else 1e-7, form=form, **options)
        if not fit_noting_warning(model, x, y, weights):
            assert_exact(model, x, y, weights)


def test_a_wide_primal_with_a_fair_alpha_does_not_warn():
    for seed in range(5):
        x, y = ill_conditioned(1e12, 8, 19, seed=seed)
        assert_exact(rd.Ridge(1e-10, form="primal").fit(x, y), x, y)


def test_the_duals_intercept_is_as_accurate_as_its_coefficients():
    for seed in range(20):
        random = np.random.default_rng(seed)
        x, y = random.standard_normal((8, 13)) * 2.0 ** random.integers(-20, 21, 13), random.standard_normal(8)
        model = rd.Ridge(1e-7, form="dual").fit(x, y)
        assert model.intercept_ == pytest.approx(y.mean() - x.mean(axis=0) @ model.coef_, rel=0, abs=1e-12)
