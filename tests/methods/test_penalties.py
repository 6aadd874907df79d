import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

import ridgedask as rd
from tests.support.exact import exact_ridge
from tests.support.hard import assert_exact
from tests.support.reference import random_problem, relative_error
from tests.support.stores import counted

pytestmark = pytest.mark.mostly_slow
forms = pytest.mark.parametrize("form", ["primal", "dual"])
natural_shapes = pytest.mark.parametrize(("form", "n", "p"), [("primal", 30, 8), ("dual", 8, 30)])


def mixed_units(n, p):
    x, y = random_problem(n, p)
    return x * np.geomspace(1e-5, 1e5, p), y


@pytest.mark.mostly_slow(quick=1)
@natural_shapes
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("standardize", "zeros"), [(True, None), (True, 2), (False, 0), (False, 2)])
def test_penalties_cost_no_further_pass(tmp_path, finely_cut, form, n, p, fit_intercept, standardize, zeros):
    x, y = mixed_units(n, p) if standardize else random_problem(n, p)
    factors = None if zeros is None else np.roll(np.append(np.zeros(zeros), np.geomspace(0.1, 10, p - zeros)), -1)
    weights, (stored, reads) = np.linspace(0, 2, n), counted(tmp_path / "x", x, (8, 8))
    model = rd.Ridge([0.5, 20], fit_intercept=fit_intercept, standardize=standardize, penalty_factor=factors)
    assert_exact(model.fit(stored, y, weights), x, y, weights)
    assert model.form_ == form
    assert set(reads.values()) == {model.report_.passes} == {1 if form == "primal" else 2}


@forms
@pytest.mark.parametrize("solver", ["auto", "svd"])
@pytest.mark.parametrize(("n", "p"), [(20, 6), (6, 20)])
@pytest.mark.parametrize("alpha", [0, 3.0])
def test_penalties_in_either_form_and_at_zero_alpha(form, solver, n, p, alpha):
    x, y = mixed_units(n, p)
    model = rd.Ridge(alpha, form=form, solver=solver, standardize=True, penalty_factor=np.arange(p) % 11)
    assert_exact(model.fit(x, y), x, y)


@natural_shapes
def test_standardize_is_a_weighted_standard_scaler(anywhere, form, n, p):
    (x, y), weights = mixed_units(n, p), np.linspace(0.5, 2, n)
    scaler = StandardScaler().fit(x, sample_weight=weights)
    expected = Ridge(2.0, solver="svd").fit(scaler.transform(x), y, weights)
    model = rd.Ridge(2.0, standardize=True, form=form).fit(x, y, weights)
    assert relative_error(model.coef_ * scaler.scale_, expected.coef_) < 1e-11
    assert relative_error(model.predict(x), expected.predict(scaler.transform(x))) < 1e-11


@forms
@pytest.mark.parametrize("solver", ["auto", "svd"])
@pytest.mark.parametrize("decades", [0, 2])
def test_unpenalised_one_hot_covariates_beside_the_intercept(form, solver, decades):
    for seed in range(4):
        (x, y), random = random_problem(9, 20, targets=1, seed=seed), np.random.default_rng(seed)
        x *= 10 ** random.uniform(-decades, decades, 20)
        factors, covariates = np.ones(20), random.choice(20, 3, replace=False)
        x[:, covariates], factors[covariates] = np.eye(3)[np.arange(9) % 3], 0
        assert_exact(rd.Ridge(form=form, solver=solver, penalty_factor=factors).fit(x, y), x, y)


@forms
@pytest.mark.filterwarnings("ignore::ridgedask.errors.AccuracyWarning")
def test_one_hot_covariates_among_extreme_units_can_only_trade_with_the_intercept(form):
    (x, y), random = random_problem(9, 20, targets=1, seed=17), np.random.default_rng(17)
    x *= 10 ** random.uniform(-6, 6, 20)
    factors, covariates = np.ones(20), random.choice(20, 3, replace=False)
    x[:, covariates], factors[covariates] = np.eye(3)[np.arange(9) % 3], 0
    model = rd.Ridge(form=form, solver="svd", penalty_factor=factors).fit(x, y[:, 0])
    coef, intercept = exact_ridge(x, y[:, 0], 1.0, penalty_factor=factors)
    free = factors == 0
    assert relative_error(model.coef_ + free * model.intercept_, coef + free * intercept) < 1e-8


@forms
def test_more_unpenalised_columns_than_rows_take_the_least_norm(form):
    x, y = random_problem(9, 20)
    assert_exact(rd.Ridge(form=form, penalty_factor=np.arange(20) >= 14).fit(x, y), x, y)


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ([1, -1, 1], r"penalty_factor\[1\] is -1"),
        ([1, 1, np.nan], r"penalty_factor\[2\] is nan"),
        ([np.inf, 1, 1], r"penalty_factor\[0\] is inf"),
        ([1, 1], r"shape \(2,\), but X has 3 features"),
        (2.0, "X has 3 features"),
        ([[1, 1, 1]], "1-D array"),
    ],
)
def test_bad_factors_are_refused_before_reading(tmp_path, factors, message):
    x, y = random_problem(10, 3)
    stored, reads = counted(tmp_path / "x", x, (5, 3))
    with pytest.raises(rd.InputError, match=message):
        rd.Ridge(penalty_factor=factors).fit(stored, y)
    assert not reads
