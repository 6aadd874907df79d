import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ridgedask as rd
from ridgedask.methods.primal.solver import PrimalSolver
from tests.support.hard import assert_exact, ill_conditioned
from tests.support.reference import random_problem


def before_each_solve(monkeypatch, action):
    solve = PrimalSolver.solve
    monkeypatch.setattr(PrimalSolver, "solve", lambda *arguments: (action(), solve(*arguments))[1])


@pytest.mark.mostly_slow
@pytest.mark.parametrize("solver", ["auto", "qr"])
@pytest.mark.parametrize("batch", [1, 7])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_any_batches_give_the_one_fit(solver, batch, offset):
    (x, y), weights = random_problem(20, 4, offset=offset), np.arange(20) % 3
    model = rd.Ridge([0.1, 4.0], solver=solver, standardize=True, penalty_factor=[0, 1, 2, 1])
    for start in range(0, 20, batch):
        model.partial_fit(*(each[start : start + batch] for each in (x, y, weights)))
    assert_exact(model, x, y, weights, 1e-12)
    assert model.report_.n_samples == 20


def test_nothing_is_solved_until_it_is_read(monkeypatch):
    solves, (x, y), model = [], random_problem(12, 3), rd.Ridge()
    before_each_solve(monkeypatch, lambda: solves.append(1))
    for row in range(11):
        model.partial_fit(x[row : row + 1], y[row : row + 1])
    assert not solves
    assert model.predict(x).shape == y.shape
    assert_exact(model, x[:11], y[:11])
    assert len(solves) == 1
    assert_exact(model.partial_fit(x[11:], y[11:]), x, y)
    assert len(solves) == 2


def test_two_threads_may_read_an_unsolved_model(monkeypatch):
    x, y = random_problem(12, 3)
    model = rd.Ridge().partial_fit(x, y)
    before_each_solve(monkeypatch, threading.Barrier(2, timeout=10).wait)
    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(*pool.map(lambda _: model.coef_, range(2)))
    assert_exact(model, x, y)


def test_the_options_are_those_of_the_last_call():
    x, y = random_problem(12, 3)
    model = rd.Ridge(2.0).partial_fit(x, y).set_params(alpha=50.0)
    assert_array_equal(model.coef_, rd.Ridge(2.0).fit(x, y).coef_)
    assert_exact(model.partial_fit(x, y), x, y, np.full(12, 2))


@pytest.mark.parametrize("start", ["fit", "fit_summary", "pickle"])
def test_it_continues_and_fit_starts_again(start):
    x, y = random_problem(20, 4)
    model = {
        "fit": lambda: rd.Ridge().fit(x[:9], y[:9]),
        "fit_summary": lambda: rd.Ridge().fit_summary(rd.summarize(x[:9], y[:9], solver="qr")),
        "pickle": lambda: pickle.loads(pickle.dumps(rd.Ridge().partial_fit(x[:9], y[:9]))),
    }[start]()
    assert_exact(model.partial_fit(x[9:], y[9:]), x, y)
    assert_exact(model.partial_fit(x, y).fit(x[:9], y[:9]), x[:9], y[:9])


def test_it_keeps_the_qr_factor_of_a_fit_that_escalated():
    x, y = random_problem(20, 4)
    x[:, 3] = x[:, 0]
    assert_exact(rd.Ridge(0).fit(x[:9], y[:9]).partial_fit(x[9:], y[9:]), x, y)


def test_too_few_digits_warn_when_the_model_is_read():
    model = rd.Ridge(0).partial_fit(*ill_conditioned(1e6))
    with pytest.warns(rd.AccuracyWarning, match='solver="qr"'):
        assert model.report_.error > 1e-8


def test_a_bad_batch_leaves_the_earlier_rows():
    x, y = random_problem(20, 4)
    model = rd.Ridge().partial_fit(x[:9], y[:9])
    for batch, message in (((x[:, :3], y), "3 features"), ((x, y[:, 0]), "1 targets"), ((x * np.nan, y), "NaN")):
        with pytest.raises(rd.InputError, match=message):
            model.partial_fit(*batch)
    assert_exact(model.partial_fit(x[9:], y[9:]), x, y)


def test_a_model_without_a_summary_never_starts_again_silently(tmp_path):
    x, y = random_problem(5, 20)
    rd.Ridge().partial_fit(x, y).save(tmp_path / "model")
    for model in (rd.load(tmp_path / "model"), rd.Ridge().partial_fit(x, y).fit(x, y)):
        with pytest.raises(rd.InputError, match="cannot continue"):
            model.partial_fit(x, y)
        assert_exact(model, x, y)
    assert model.form_ == "dual"
