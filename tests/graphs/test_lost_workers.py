"""Workers that are killed, restarted, added and retired in mid-fit change no bit."""

import os
import signal

import numpy as np
import pytest
from distributed import Client

import ridgedask as rd
from ridgedask.graphs import base
from ridgedask.graphs.cluster.executor import Cluster
from tests.support.checks import wait_until
from tests.support.clusters import local_cluster
from tests.support.reference import random_problem
from tests.support.stores import write

FITS = {
    "primal": (rd.Ridge(), (120, 6)),
    "dual": (rd.Ridge(), (8, 80)),
    "cross-validated": (rd.RidgeCV([1e-9, 0.1, 1e5], cv=3, scoring="neg_mean_absolute_error"), (80, 6)),
    "tiled": (rd.Ridge(), (47, 29)),
    "tiled kernel": (rd.KernelRidge([1.0, 2.0], kernel="rbf"), (47, 3)),
}


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as own:
        yield own


def kill_the_fullest(client):
    """Its nanny starts it again."""
    held = client.run(lambda dask_worker: (len(dask_worker.data), os.getpid()))
    os.kill(max(held.values())[1], signal.SIGKILL)


@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@pytest.mark.parametrize("name", FITS)
def test_no_bit_changes(name, cluster, many_waves, tmp_path, monkeypatch, request):
    model, shape = FITS[name]
    if "tiled" in name:
        request.getfixturevalue("tiled")
    # Every argument then lives on the workers, and may be lost there.
    monkeypatch.setattr(base, "INLINE_BYTES", 0)
    x, y = random_problem(*shape)
    stored, submit, waves = write(tmp_path / "x", x, (10, 10)), Cluster.submit, []

    def outcome():
        model.fit(stored, y)
        return [getattr(model, each, None) for each in ("coef_", "dual_coef_", "intercept_", "cv_scores_")]

    def disturbed(executor, *arguments):
        batch = submit(executor, *arguments)
        waves.append(None)
        if len(waves) in faults:
            faults.pop(len(waves))(batch)
        return batch

    def kill_and_add(batch):
        batch.wait()
        kill_the_fullest(client)
        cluster.scale(3)

    def retire(batch):
        wait_until(lambda: len(set(client.nthreads()) - before) == 2, 60)
        (survivor,) = (each["name"] for at, each in client.scheduler_info()["workers"].items() if at in before)
        cluster.sync(cluster.scheduler.retire_workers, names=[survivor], close_workers=True)
        cluster.sync(cluster.scale_down, [survivor])

    with Client(cluster) as client:
        monkeypatch.setattr(Cluster, "submit", disturbed)
        faults, before = {}, set(client.nthreads())
        expected = outcome()
        faults = {len(waves) // 2: kill_and_add, len(waves) - 1: retire}
        waves.clear()
        np.testing.assert_equal(outcome(), expected)
        assert not faults and len(before) == 2 and not before & set(client.nthreads())
