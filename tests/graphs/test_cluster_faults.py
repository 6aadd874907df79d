"""Clusters that are empty, unfit for the work, shared or lost, and commands that are stopped."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest
from distributed import Client

import ridgedask as rd
from ridgedask.graphs import cluster as workers
from ridgedask.graphs.cluster import Cluster
from tests.support.checks import assert_exact, wait_until
from tests.support.clusters import endless, local_cluster
from tests.support.reference import random_problem
from tests.support.stores import write

COMMAND = [sys.executable, "-m", "ridgedask"]


def started(stack, command, **options):
    process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options))
    stack.callback(process.kill)
    return process


@pytest.mark.cluster
def test_an_adaptive_cluster_is_asked_for_a_worker_and_two_fits_share_it(tmp_path, finely_cut, caplog):
    problems = [random_problem(*shape) for shape in ((300, 8), (8, 300))]
    paths = [(write(tmp_path / str(x.shape), x, (20, 20)), y) for x, y in problems]
    with local_cluster(0, threads=2) as cluster, Client(cluster), ThreadPoolExecutor() as pool:
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=1000)
        caplog.set_level("WARNING")  # This cluster has silenced it again.
        alone = [rd.Ridge().fit(*each) for each in paths]
        assert caplog.text.count("has no workers, so ridgedask is waiting") == 1
        failing = pool.submit(rd.Ridge().fit, paths[0][0], paths[0][1] * np.nan)
        together = list(pool.map(lambda each: rd.Ridge().fit(*each), paths))
        assert isinstance(failing.exception(), rd.InputError)
    for first, second, problem in zip(alone, together, problems, strict=True):
        assert_exact(second, *problem)
        np.testing.assert_array_equal(first.coef_, second.coef_)


def test_another_version_on_one_worker_is_refused_before_any_task(tmp_path, client, monkeypatch):
    def pretend(version):
        __import__("ridgedask").__version__ = version

    (x, y), worker = random_problem(20, 3), [max(client.nthreads())]
    monkeypatch.setattr(client, "get", None)
    client.run(pretend, "0.0.1", workers=worker)
    try:
        with pytest.raises(rd.ClusterError, match=f"but 0.0.1 on worker {worker[0]}"):
            Cluster(client, None).share(np.zeros(2**18))
        monkeypatch.undo()
        # As for workers that join after the check.
        client.run(pretend, "0.0.1")
        with mock.patch.object(workers, "check_versions"), pytest.raises(rd.ClusterError, match=r"0\.1 on a worker"):
            rd.Ridge().fit(write(tmp_path / "late", x), y)
    finally:
        client.run(pretend, rd.__version__)
    assert_exact(rd.Ridge().fit(write(tmp_path / "x", x), y), x, y)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_store_that_one_worker_cannot_see(tmp_path, client, monkeypatch):
    """The path leads through each process's own working directory."""
    (x, y), (seeing, blind), home = random_problem(20, 3), client.nthreads(), os.getcwd()
    write(tmp_path / "x", x)
    monkeypatch.chdir(tmp_path)
    client.run(os.chdir, tmp_path, workers=[seeing])
    try:
        with pytest.raises(rd.StoreError, match=f"same path.*1 of the workers found that, such as {blind}"):
            rd.Ridge().fit("/proc/self/cwd/x", y)
    finally:
        client.run(os.chdir, home)


def test_the_scheduler_forgets_each_wave(tmp_path, client, two_workers, many_waves, monkeypatch):
    (x, y), submit, known = random_problem(300, 3), Cluster.submit, []

    def watched(*arguments):
        known.append(len(two_workers.scheduler.tasks))
        return submit(*arguments)

    monkeypatch.setattr(Cluster, "submit", watched)
    rd.Ridge().fit(write(tmp_path / "x", x, (5, 3)), y)
    assert len(known) >= 30 and max(known) <= 12


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_command_leaves_the_workers_empty(stop, tmp_path, client, two_workers):
    theirs = client.submit(abs, -7)
    with ExitStack() as stack:
        command = [
            *COMMAND,
            "fit",
            *endless(tmp_path),
            "-o",
            tmp_path / "m",
            "--scheduler",
            two_workers.scheduler_address,
        ]
        process = started(stack, command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        wait_until(lambda: len(two_workers.scheduler.tasks) > 20, 90)
        process.send_signal(stop)
        assert (process.wait(60), process.stderr.read().strip()) == (130, "")
    wait_until(lambda: list(two_workers.scheduler.tasks) == [theirs.key])
    wait_until(lambda: sum(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values()) == 1)
    assert theirs.result() == 7


@pytest.mark.cluster
def test_a_frozen_scheduler_and_a_dead_one_are_errors(tmp_path):
    file = tmp_path / "scheduler.json"
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
    command = [*COMMAND, "fit", *endless(tmp_path), "-o", tmp_path / "m", "--scheduler-file", file]

    def clients_with_work(dask_scheduler):
        return sum(len(each.wants_what) > 1 for each in dask_scheduler.clients.values())

    with ExitStack() as stack:
        scheduler = started(stack, [sys.executable, "-m", "dask", "scheduler", "--port", "0", *loopback])
        started(stack, [sys.executable, "-m", "dask", "worker", "--nthreads", "1", "--no-nanny", *loopback])
        wait_until(lambda: file.exists() and file.stat().st_size, 90)
        impatient = started(stack, command, env=os.environ | {"DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "5s"})
        patient = started(stack, command)
        with Client(scheduler_file=str(file), set_as_default=False) as client:
            wait_until(lambda: client.run_on_scheduler(clients_with_work) == 2, 90)
        for fault, process, cause in ((signal.SIGSTOP, impatient, "not answered"), (signal.SIGKILL, patient, "closed")):
            scheduler.send_signal(fault)
            assert process.wait(60) == 1
            shown = process.stderr.read()
            assert "scheduler was lost" in shown and cause in shown and "Traceback" not in shown, shown
