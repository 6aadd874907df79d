"""float32 products give float64's answer, or give way to float64."""

import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn import linear_model

import ridgedask as rd
from ridgedask.linalg import products
from tests.methods.test_checkpoints import interrupt
from tests.support.reference import random_problem, relative_error, svd_ridge
from tests.support.stores import write

X, Y = random_problem(300, 12)
X = X.astype("f4")
FLOAT32 = "float32 cholesky"


def error_of(model, x, y, weights=None):
    return relative_error(model.coef_, svd_ridge(x, y, model.alpha, weights, model.fit_intercept)[0])


def stays_float32(model):
    return model.report_.steps[0] == FLOAT32 and {*model.report_.steps[1:]} == {"refinement"}


def test_the_planner_takes_it_only_where_the_flops_outweigh_the_reads(tmp_path):
    def passes(features=4096, targets=1, dtype="f4", given=lambda x: x, place=f"{tmp_path}/x", **options):
        x = zarr.create_array(place, shape=(200_000, features), chunks=(4096, features), dtype=dtype, overwrite=True)
        plan = rd.Ridge(memory_limit="8GiB", **options).plan(given(x), np.broadcast_to(1.0, (200_000, targets)))
        assert ("float32" in plan.pass_details[0]) == (plan.passes == 3)
        return plan.passes

    assert passes() == 3
    others = [{"features": 512}, {"features": 2048}, {"targets": 500}, {"dtype": "f8"}, {"solver": "cholesky"}]
    others += [{"given": lambda x: da.from_zarr(x) + 1}, {"place": "memory://float32/x"}]
    assert [passes(**each) for each in others] == [1] * len(others)


def test_many_tasks_and_flushes(float32_products, finely_cut, anywhere, tmp_path, monkeypatch):
    monkeypatch.setattr(products, "FLOAT32_LINES", 10)
    weights = np.arange(len(X)) % 4
    model = rd.Ridge([1.0, 30.0]).fit(write(tmp_path / "x", X, (40, 12)), Y, weights)
    assert stays_float32(model) and error_of(model, X, Y, weights) <= 1e-13
    assert (model.report_.rank, model.report_.passes, model.solver_) == (12, model.plan_.passes, "cholesky")
    np.testing.assert_allclose(model.intercept_, svd_ridge(X, Y, model.alpha, weights)[1], rtol=1e-11)


@pytest.mark.slow
def test_any_problem_is_as_accurate_as_in_float64(float32_products):
    """The reference refines a QR factor of the same values, with no float32 in it."""
    stayed = []
    for seed in range(60):
        random = np.random.default_rng(seed)
        n, p = random.integers(30, 600), random.integers(1, 25)
        mixing = np.linalg.qr(random.standard_normal((p, p)))[0] * np.logspace(0, -random.uniform(0, 3), p)
        x = (
            random.standard_normal((n, p)) @ mixing.T
            + random.choice([0, 3, 100])
            + seed % 3 * np.arange(n)[:, None] / n
        )
        x = (x * 10.0 ** (random.uniform(-3, 3, p) * (seed % 2))).astype("f4")
        y = x @ (random.standard_normal(p) / x.std(axis=0)) + random.choice([0, 1, 100]) * random.standard_normal(n)
        options = {
            "alpha": random.choice([0, 1e-3, 1, 1e3]),
            "fit_intercept": bool(seed % 5),
            "standardize": bool(random.integers(2)),
            "penalty_factor": [None, np.linspace(0, 2, p)][random.integers(2)],
        }
        weights = [None, 10.0 ** random.uniform(-3, 3, n)][random.integers(2)]
        model, reference = (rd.Ridge(solver=each, **options).fit(x, y, weights) for each in ("auto", "qr"))
        stayed.append(stays_float32(model))
        assert relative_error(model.coef_, reference.coef_) <= (1e-11 if stayed[-1] else 1e-8), seed
    assert 15 < sum(stayed) < 55


@pytest.mark.parametrize("scale", [1e-30, 1e-21, 1e20, 1e37])
def test_products_out_of_float32s_range_fall_back(scale, float32_products):
    x = X * np.float32(scale)
    model = rd.Ridge(scale**2).fit(x, Y)
    assert model.report_.steps == [FLOAT32, "cholesky"] and error_of(model, x, Y) <= 1e-12


@pytest.mark.parametrize("gap", [0.0, 1e-5, 1e-3])
def test_columns_that_float32_cannot_tell_apart_fall_back(gap, float32_products):
    x = np.column_stack([X[:, 1:], X[:, 1] + np.float32(gap) * X[:, 0]])
    model = rd.Ridge(1e-3).fit(x, Y)
    assert model.report_.steps[:2] == [FLOAT32, "cholesky"] and error_of(model, x, Y) <= 1e-8


def test_a_rank_that_may_be_deficient_is_unknown(float32_products):
    x = np.column_stack([X, X[:, 0], np.full(len(X), 0.1, "f4")])
    model = rd.Ridge(100.0).fit(x, Y)
    assert stays_float32(model) and error_of(model, x, Y) <= 1e-13
    assert (model.report_.rank, model.report_.constant_columns) == (None, [13])
    assert rd.Ridge(100.0).fit(X, Y).report_.rank == 12


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.filterwarnings("ignore::ridgedask.AccuracyWarning")
def test_a_constant_y_hides_no_dependent_column(seed, float32_products):
    x = np.random.default_rng(seed).standard_normal((500, 5), "f4")
    assert rd.Ridge(0.0).fit(np.column_stack([x, x[:, 0]]), np.ones(500)).report_.rank == 5


@pytest.mark.parametrize("missing", ["mean", "drop"])
def test_a_rule_for_gaps_keeps_to_its_plan(missing, float32_products):
    model = rd.Ridge(missing=missing).fit(X, Y)
    assert model.report_.steps == ["cholesky"] and model.report_.passes <= model.plan_.passes


def test_constant_data_and_gaps(float32_products):
    assert not rd.Ridge().fit(np.ones((9, 2), "f4"), Y[:9]).coef_.any()
    model = rd.Ridge().fit(X, np.full(len(X), 0.1))
    assert not model.coef_.any() and model.intercept_ == 0.1
    with pytest.raises(rd.InputError, match="NaN at row 7, column 0"):
        rd.Ridge().fit(np.where(np.arange(len(X))[:, None] == 7, np.float32("nan"), X), Y)


def test_a_classifier(float32_products):
    labels = Y[:, 0] > np.median(Y[:, 0])
    model, peer = rd.RidgeClassifier().fit(X, labels), linear_model.RidgeClassifier().fit(X.astype("f8"), labels)
    assert stays_float32(model) and relative_error(model.coef_, peer.coef_) <= 1e-12


def test_float32_sums_are_never_continued(float32_products):
    with pytest.raises(rd.InputError, match="float32 products"):
        rd.Ridge().fit(X, Y).partial_fit(X, Y)
    model = rd.Ridge().partial_fit(X[:100], Y[:100]).partial_fit(X[100:], Y[100:])
    assert error_of(model, X, Y) <= 1e-13


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("is_float32_again", [True, False])
def test_a_checkpoint_keeps_float32_sums_for_a_float32_fit(
    is_float32_again, many_waves, float32_products, tmp_path, monkeypatch
):
    x, folder = write(tmp_path / "x", X, (30, 12)), tmp_path / "checkpoint"
    assert interrupt(rd.Ridge(), (x, Y), folder, 2)
    if not is_float32_again:
        monkeypatch.setattr("ridgedask.methods.primal.fit.FLOAT32_SHARE", 0)
    model = rd.Ridge().fit(x, Y, checkpoint=folder)
    assert stays_float32(model) == is_float32_again and error_of(model, X, Y) <= 1e-13
    assert (model.report_.chunk_reads < model.plan_.chunk_reads) == is_float32_again
