"""A dual fit whose coefficients outgrow the limit."""

import pickle

import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn import linear_model

import ridgedask as rd
from ridgedask.linalg.dual_weights import DualWeights
from ridgedask.methods.dual.form import DualRows
from tests.support.command import facts, run
from tests.support.lags import by_hand
from tests.support.reference import random_problem, relative_error, svd_ridge
from tests.support.stores import write

LIMIT = "2MiB"
X, Y = random_problem(12, 6000, targets=40)


@pytest.fixture
def stored(tmp_path):
    return write(tmp_path / "x", X, (12, 1000))


@pytest.mark.slow
def test_it_predicts_scores_and_saves(stored, anywhere, tmp_path):
    model, (coef, intercept) = rd.Ridge(50.0, memory_limit=LIMIT).fit(stored, Y), svd_ridge(X, Y, 50.0)
    assert "coef_ will be a lazy array" in repr(model.plan_)
    model.save(tmp_path / "model")
    for each in (model, rd.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert isinstance(each.coef_, da.Array)
        assert relative_error(each.coef_.compute(), coef) <= 1e-8
        for x in (X, stored):
            np.testing.assert_allclose(np.asarray(each.predict(x)), X @ coef.T + intercept, rtol=1e-8)
    error = np.mean((Y - X @ coef.T - intercept) ** 2)
    assert model.score(stored, Y, scoring="neg_mean_squared_error") == pytest.approx(-error, rel=1e-8)


def orders_of_products(monkeypatch):
    """A list that gets "kernel" or "coefficients" whenever that product is the first."""
    orders = []

    def noting(order, product):
        return lambda *arguments: orders.append(order) or product(*arguments)

    monkeypatch.setattr(DualWeights, "times", noting("kernel", DualWeights.times))
    monkeypatch.setattr(DualWeights, "coefficients", noting("coefficients", DualWeights.coefficients))
    return orders


@pytest.mark.slow
def test_in_memory_it_keeps_and_saves_the_dual_weights_and_x(anywhere, tmp_path):
    x, new = X.copy(), random_problem(5, 6000, seed=1)[0]
    model, (coef, intercept) = rd.Ridge(50.0, memory_limit=LIMIT).fit(x, Y), svd_ridge(X, Y, 50.0)
    model.save(tmp_path / "model")
    assert sum(each.stat().st_size for each in tmp_path.rglob("*") if each.is_file()) < coef.nbytes / 3
    rd.load(tmp_path / "model").save(tmp_path / "again")
    copies = rd.load(tmp_path / "model"), rd.load(tmp_path / "again"), pickle.loads(pickle.dumps(model))
    assert relative_error(model.predict(new), new @ coef.T + intercept) <= 1e-8
    x[3, 4321] += 1e-9
    for use in (model.coef_.compute, lambda: model.predict(new), lambda: model.save(tmp_path / "late")):
        with pytest.raises(rd.StoreError, match="have changed since the fit"):
            use()
    for each in copies:
        assert relative_error(each.coef_.compute(), coef) <= 1e-8
        assert relative_error(each.predict(da.from_array(new)).compute(), new @ coef.T + intercept) <= 1e-8
    error = np.mean((Y - X @ coef.T - intercept) ** 2)
    assert copies[0].score(X, Y, scoring="neg_mean_squared_error") == pytest.approx(-error, rel=1e-8)


@pytest.mark.slow
def test_it_predicts_in_the_cheaper_order(monkeypatch):
    x, y = random_problem(40, 12_000, targets=20)
    model, (coef, intercept) = rd.Ridge(memory_limit="2MiB").fit(x, y), svd_ridge(x, y, 1.0)
    orders, model.memory_limit = orders_of_products(monkeypatch), None
    for rows, order in ((2, "kernel"), (100, "coefficients")):
        new = random_problem(rows, 12_000, seed=1)[0]
        assert relative_error(model.predict(new), new @ coef.T + intercept) <= 1e-8
        assert set(orders) == {order}
        orders.clear()
    model.coef_ = 2 * model.coef_
    assert relative_error(model.predict(x[:2]), 2 * x[:2] @ coef.T + intercept) <= 1e-8


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@pytest.mark.parametrize(
    ("kind", "standardize", "offset", "order"),
    [
        ("Ridge", True, 1e4, "kernel"),
        ("RidgeCV", False, 1e4, "coefficients"),
        ("BandedRidgeCV", False, 1e4, "coefficients"),
        ("BandedRidgeCV", False, 0.0, "kernel"),
    ],
)
def test_lagged_blocks_in_memory_with_every_option(kind, standardize, offset, order, monkeypatch, tmp_path):
    """One column swamps the kernel, and one is unpenalised. A fit that is refined does not predict by the kernel."""
    values, y = random_problem(16, 1000, targets=150, offset=offset)
    values[:, 0] *= 1e9
    x = rd.lagged(rd.hstack({"a": values[:, :300], "b": values[:, 300:]}), [0, 2], groups=np.arange(16) // 8)
    options = {"standardize": standardize, "penalty_factor": np.r_[np.full(1998, 2.0), 0, 1]}
    options |= {"alpha": 30.0} if kind == "Ridge" else {"alphas": [30.0, 3e3], "cv": 2, "alpha_per_target": True}
    options |= {"candidates": [[0.9, 0.1], [0.0, 1.0]]} if kind == "BandedRidgeCV" else {}
    lazy, held = (getattr(rd, kind)(memory_limit=each, **options).fit(x, y, np.arange(16.0)) for each in (LIMIT, None))
    assert isinstance(lazy.coef_, da.Array) and isinstance(held.coef_, np.ndarray)
    lazy.save(tmp_path / "model")
    loaded, orders = rd.load(tmp_path / "model"), orders_of_products(monkeypatch)
    for each in (lazy.set_params(memory_limit=None), loaded):
        assert relative_error(each.predict(x).compute(), held.predict(x).compute()) <= 1e-8
    if kind == "BandedRidgeCV":
        assert 0 < np.isinf(loaded.alpha_[0]).sum() < 150
        parts = (each.predict(x, split=True).compute().reshape(2, -1) for each in (loaded, held))
        assert relative_error(*parts) <= 1e-8
        np.testing.assert_allclose(loaded.score(x, y, split=True), held.score(x, y, split=True), rtol=1e-8)
    assert set(orders) == {order}
    assert relative_error(loaded.coef_.compute(), held.coef_) <= 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("is_stored", [False, True])
def test_it_keeps_what_refinement_gained(is_stored, tmp_path):
    """The lags' zeros lie far from the other values, so the sums that give the coefficients cancel."""
    values, weights, runs = X[:, :3000] + 1e5, np.arange(12.0), np.arange(12) // 6
    x = rd.lagged(write(tmp_path / "x", values, (12, 500)) if is_stored else values, [0, 2], groups=runs)
    model, design = rd.Ridge(memory_limit=LIMIT).fit(x, Y, weights), by_hand(values, [0, 2], runs)
    assert isinstance(model.coef_, da.Array) and "refinement" in model.report_.steps
    coef, intercept = svd_ridge(design, Y, 1.0, weights)
    model.set_params(memory_limit=None).save(tmp_path / "model")
    found = [each.predict(x).compute() for each in (model, rd.load(tmp_path / "model"))]
    if not is_stored:
        found.append(DualRows(model._model().dual, slice(0, 40), model.intercept_).predict(design))
    for each in found:
        assert relative_error(each, design @ coef.T + intercept) <= 1e-9


@pytest.mark.slow
def test_the_kernel_loses_nothing_to_an_offset():
    """Repeated rows and a small alpha make the dual weights far larger than the coefficients."""
    x, new = np.vstack([X[:6], X[:6]]) + 1e5, X[6:] + 1e5
    model, coef = rd.Ridge(0.01, memory_limit=LIMIT).fit(x, Y), svd_ridge(x, Y, 0.01)[0]
    assert relative_error(model.predict(new), (new - x.mean(axis=0)) @ coef.T + Y.mean(axis=0)) <= 1e-8


@pytest.mark.slow
def test_coefficients_that_are_smaller_than_x_are_saved_themselves(tmp_path):
    x, y = random_problem(30, 12_000, targets=20)
    rd.Ridge(memory_limit=LIMIT).fit(x, y).save(tmp_path / "model")
    assert [*tmp_path.glob("model/*/coef_")] and not [*tmp_path.glob("model/*/dual_form-*")]
    assert relative_error(rd.load(tmp_path / "model").coef_.compute(), svd_ridge(x, y, 1.0)[0]) <= 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Ridge", "RidgeCV", "BandedRidgeCV"])
def test_an_encoding_model_of_a_whole_brain_plans_within_8_gib(kind):
    words, motion, y = (np.broadcast_to(np.float32(1), (3600, width)) for width in (1705, 6555, 84_038))
    runs, options = np.arange(3600) // 300, {"alphas": np.logspace(1, 20, 20), "alpha_per_target": True}
    x = rd.lagged(rd.hstack({"words": words, "motion": motion}), [1, 2, 3, 4], groups=runs)
    model = getattr(rd, kind)(memory_limit="8GiB", **({} if kind == "Ridge" else options))
    plan = model.plan(x, y, **({} if kind == "Ridge" else {"groups": runs}))
    assert (plan.form, plan.n_features, plan.tiles_in) == ("dual", 33_040, None)
    assert plan.central_bytes > 8 * 3600 * 84_038 and max(plan.peak_bytes, plan.central_bytes) <= 8 * 2**30


def test_a_stored_x_is_not_refused_for_want_of_a_residue():
    """The dual weights take 2 GB, and a residue would take 1 GB more."""
    x, y = (zarr.create_array({}, shape=(5000, width), dtype="f4", chunks=(5000, 2000)) for width in (10**5, 50_000))
    plan = rd.Ridge(memory_limit="3GB").plan(x, y)
    assert 8 * 5000 * 50_000 < plan.central_bytes <= 3e9


@pytest.mark.slow
def test_a_changed_source_raises_but_a_saved_model_stands(stored, tmp_path):
    model = rd.Ridge(memory_limit=LIMIT).fit(stored, Y)
    model.save(tmp_path / "model")
    zarr.open_array(stored)[3, 4321] += 1e-9
    for use in (model.coef_.compute, lambda: model.predict(X), lambda: model.save(tmp_path / "model", overwrite=True)):
        with pytest.raises(rd.StoreError, match="have changed since the fit"):
            use()
    assert relative_error(rd.load(tmp_path / "model").coef_.compute(), svd_ridge(X, Y, 1.0)[0]) <= 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["lost", "flipped"])
def test_damage_to_a_saved_lazy_array_raises_when_it_is_read(damage, stored, tmp_path):
    rd.Ridge(memory_limit=LIMIT).fit(stored, Y).save(tmp_path / "model")
    (chunk,) = tmp_path.glob("model/*/coef_/c/0/0")
    chunk.unlink() if damage == "lost" else chunk.write_bytes(b"x" + chunk.read_bytes()[1:])
    with pytest.raises(rd.StoreError, match="coef_"):
        rd.load(tmp_path / "model").set_params(memory_limit=None).predict(X)


@pytest.mark.slow
def test_every_option_of_the_dual(tmp_path):
    x, weights = X * np.r_[1e9, np.ones(5999)], np.arange(12.0)
    options = {"alpha": np.arange(1.0, 41), "penalty_factor": np.r_[np.full(5998, 2.0), 0, 1]}
    stored = write(tmp_path / "x", x, (12, 1000))
    lazy, held = (rd.Ridge(memory_limit=limit, **options).fit(stored, Y, weights) for limit in (LIMIT, None))
    assert isinstance(lazy.coef_, da.Array) and isinstance(held.coef_, np.ndarray)
    assert relative_error(lazy.coef_.compute(), held.coef_) <= 1e-8
    np.testing.assert_allclose(lazy.intercept_, held.intercept_, rtol=1e-8)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
def test_a_validated_classifier(stored):
    labels = (Y > 5).astype(int)
    ours, theirs = (
        rd.RidgeClassifierCV(memory_limit=LIMIT).fit(stored, labels),
        linear_model.RidgeClassifierCV().fit(X, labels),
    )
    assert isinstance(ours.coef_, da.Array)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), rtol=1e-8)
    assert ours.score(stored, labels) == theirs.score(X, labels)


@pytest.mark.slow
def test_one_target(tmp_path):
    x, y = random_problem(4, 300_000, targets=1)
    model = rd.Ridge(memory_limit=LIMIT).fit(write(tmp_path / "x", x, (4, 2000)), y[:, 0])
    assert isinstance(model.coef_, da.Array) and model.coef_.shape == (300_000,)
    model.save(tmp_path / "model")
    assert relative_error(rd.load(tmp_path / "model").coef_.compute(), svd_ridge(x, y, 1.0)[0]) <= 1e-8
    assert model.predict(x).shape == (4,)


@pytest.mark.slow
def test_the_command(stored, tmp_path):
    y, model = write(tmp_path / "y", Y), tmp_path / "model"
    assert "240,000 values, in a lazy array" in run("fit", stored, y, "-o", model, "--memory-limit", LIMIT)
    assert facts("score", model, stored, y)["score"] == pytest.approx(linear_model.Ridge().fit(X, Y).score(X, Y))
