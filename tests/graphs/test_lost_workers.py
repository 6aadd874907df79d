"""Workers that are killed, restarted, added and retired in mid-fit change no bit."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client
from sklearn.base import clone

import ridgedask as rd
from ridgedask.graphs import base
from ridgedask.graphs.cluster import Cluster
from tests.support.checks import wait_until
from tests.support.clusters import local_cluster
from tests.support.reference import random_problem
from tests.support.stores import write

# Starting a worker takes seconds, so the fits of a group run side by side and meet the same faults.
GROUPS = {
    "on the client": [
        (rd.Ridge(), (120, 6)),
        (rd.Ridge(), (8, 80)),
        (rd.Ridge(solver="cg"), (20, 3)),
        (rd.RidgeCV([1e-9, 0.1, 1e5], cv=3, scoring="neg_mean_absolute_error"), (80, 6)),
        (rd.RidgeCV([0.1, 1e5], cv=2), (81, 5, 30)),
        (rd.RidgeCV([0.1, 1e5], cv=2), (9, 40, 30)),
    ],
    "tiled": [(rd.Ridge(), (47, 29)), (rd.KernelRidge([1.0, 2.0], kernel="rbf"), (37, 3))],
}


@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.cluster
def test_no_bit_changes(group, many_waves, long_scoring, tmp_path, monkeypatch, request):
    if group == "tiled":
        request.getfixturevalue("tiled")
    # Every argument then lives on the workers, and may be lost there.
    monkeypatch.setattr(base, "INLINE_BYTES", 0)
    fits, own, submit = GROUPS[group], threading.local(), Cluster.submit
    problems = [random_problem(*shape) for _, shape in fits]
    stores = [write(tmp_path / str(x.shape), x, (10, 10)) for x, _ in problems]

    def outcome(index, faults):
        own.waves, own.faults = 0, faults
        model = clone(fits[index][0]).fit(stores[index], problems[index][1])
        assert not faults
        return own.waves, [getattr(model, each, None) for each in ("coef_", "dual_coef_", "intercept_", "cv_scores_")]

    def disturbed(executor, *arguments):
        batch = submit(executor, *arguments)
        own.waves += 1
        if fault := own.faults.pop(own.waves, None):
            if fault is killing:
                batch.wait()
            fault.wait(120)
        return batch

    def kill_the_fullest_and_add_one():
        """Its nanny starts it again."""
        held = client.run(lambda dask_worker: (len(dask_worker.data), os.getpid()))
        os.kill(max(held.values())[1], signal.SIGKILL)
        cluster.scale(3)

    def retire_the_survivor():
        wait_until(lambda: len(set(client.nthreads()) - before) == 2, 100)
        client.retire_workers(list(before & set(client.nthreads())))

    killing = threading.Barrier(len(fits), kill_the_fullest_and_add_one)
    retiring = threading.Barrier(len(fits), retire_the_survivor)
    with local_cluster(2) as cluster, Client(cluster) as client, ThreadPoolExecutor(len(fits)) as pool:
        monkeypatch.setattr(Cluster, "submit", disturbed)
        before, indices = set(client.nthreads()), range(len(fits))
        expected = list(pool.map(outcome, indices, [{} for _ in fits]))
        faults = [{waves // 2: killing, waves - 1: retiring} for waves, _ in expected]
        np.testing.assert_equal(list(pool.map(outcome, indices, faults)), expected)
        assert len(before) == 2 and not before & set(client.nthreads())
