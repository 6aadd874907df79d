"""A dual fit whose coefficients outgrow the limit."""

import pickle

import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn import linear_model

import ridgedask as rd
from tests.support.command import facts, run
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


def test_it_is_never_lazy_for_data_in_memory():
    with pytest.raises(rd.MemoryLimitError, match="coefficients"):
        rd.Ridge(memory_limit=LIMIT).fit(X, Y)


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
