"""Threads and clusters."""

import os
import pickle
import sys
import threading

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info

import ridgedask as rd
from tests.support.checks import assert_exact
from tests.support.clusters import local_cluster
from tests.support.reference import random_problem
from tests.support.stores import write

SHAPES = pytest.mark.parametrize("shape", [(120, 10), (10, 120)], ids=["primal", "dual"])


@pytest.mark.mostly_slow(quick=1)
@SHAPES
def test_many_waves_give_the_same_bits_each_time(shape, tmp_path, anywhere, finely_cut):
    x, y = random_problem(*shape)
    weights = np.arange(len(x)) % 4
    paths = write(tmp_path / "x", x, (9, 9)), write(tmp_path / "y", y, (13, 1)), write(tmp_path / "w", weights, (50,))
    first, second = (rd.Ridge().fit(*paths) for _ in range(2))
    assert first.plan_.tasks > 4
    assert_exact(first, x, y, weights)
    np.testing.assert_array_equal(first.coef_, second.coef_)


@SHAPES
def test_only_the_workers_compute_x(shape, client):
    (x, y), here = random_problem(*shape), os.getpid()
    lazy = da.from_array(x, 40).map_blocks(lambda block: block if os.getpid() != here else np.nan * block, meta=x[:0])
    model = rd.Ridge().fit(lazy, y)
    assert_exact(model, x, y)
    assert model.plan_.runs_on == "2 workers with 1 thread each"
    assert model.score(lazy, y) == pytest.approx(model.score(x, y))


def test_an_array_in_memory_is_not_sent_to_the_cluster(client):
    assert "local thread" in rd.Ridge().plan(*random_problem(20, 3)).runs_on


def test_a_model_too_large_to_inline_reaches_the_workers(tmp_path, client):
    x, y = random_problem(20, 500, targets=300)
    model, path = rd.Ridge().fit(x, y), write(tmp_path / "x", x, (5, 500))
    np.testing.assert_allclose(model.predict(path).compute(), x @ model.coef_.T + model.intercept_, atol=1e-9)
    assert model.score(path, y) == pytest.approx(model.score(x, y))


def test_every_worker_is_counted(tmp_path):
    """Dask's usual description of a cluster stops at five."""
    x, y = random_problem(30, 3)
    with local_cluster(7, processes=False) as cluster, Client(cluster):
        assert rd.Ridge().plan(write(tmp_path / "x", x), y).runs_on.startswith("7 workers")


def test_the_limit_is_no_more_than_the_workers_have(tmp_path, client):
    x, y = random_problem(20, 3)
    for limit in (None, "100GiB"):
        assert rd.Ridge(memory_limit=limit).plan(da.from_array(x), y).memory_limit < 0.7 * 2**30


@pytest.mark.cluster
def test_workers_do_not_import_scikit_learn(tmp_path):
    x, y = random_problem(20, 3)
    path = write(tmp_path / "x", x)
    # A cluster of its own, since other tests send their own imports to the shared one.
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster) as client:
        for form in ("primal", "dual"):
            model = rd.Ridge(form=form).fit(path, y)
        model.score(path, y)
        rd.RidgeCV([1.0], cv=2).fit(path, y)
        (modules,) = client.run(lambda: set(sys.modules)).values()
    assert "ridgedask.graphs.tasks" in modules and "sklearn" not in modules


def test_lazy_predictions_need_no_scikit_learn_either(tmp_path):
    x, y = random_problem(20, 3)
    graph = rd.Ridge().fit(x, y).predict(write(tmp_path / "x", x)).dask
    assert b"ridgedask.estimators" not in pickle.dumps(graph)


def test_a_failure_leaves_no_threads_and_no_blas_limit(tmp_path, finely_cut):
    x, y = random_problem(200, 4)
    rd.Ridge().fit(x, y)
    x[150, 1], before = np.nan, threadpool_info()
    with pytest.raises(rd.InputError):
        rd.Ridge().fit(write(tmp_path / "x", x, (10, 4)), y)
    assert threadpool_info() == before
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("ridgedask")]
