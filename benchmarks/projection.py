"""Measure what a task costs the scheduler and the client, and project a 4 TB fit onto many workers."""

import math
import os
import time
from unittest import mock

import psutil
import zarr

import ridgedask as rd
from benchmarks import data
from benchmarks.harness import MIB, arguments, print_table
from benchmarks.processes import separate_cluster
from ridgedask.methods.base import planner_for
from ridgedask.methods.primal.passes import plan_summaries
from ridgedask.planning import sweep
from ridgedask.planning.layout import Resources
from ridgedask.sources.dataset import open_dataset

ROWS, FEATURES, CHUNK_ROWS = 10**9, 1000, 1000
# Assumed, since one machine has no network to measure: 10 Gbit/s, and a round trip through the scheduler.
NETWORK_RATE, LATENCY = 1.25e9, 0.02


def _cpu(pid):
    return sum(psutil.Process(pid).cpu_times()[:2])


def bookkeeping(options):
    """The client's and the scheduler's CPU seconds for each task that reads, with its merge and its progress tick."""
    runs = 50 if options.toy else 5200
    with data.scratch(0) as folder, separate_cluster(2, "1GiB") as (_, pids):
        data.write(folder, data.Workload((4 * runs, 2), (4, 2)))
        # A task for each chunk, in the waves of a large cluster.
        with mock.patch.multiple(sweep, DECODE_RATE=1.0, PANEL_BYTES=1, MOST_RUNS_PER_SLOT=650):
            y, before = zarr.open_array(folder / "y")[:], [_cpu(pid) for pid in (os.getpid(), pids[0])]
            tasks = rd.Ridge(progress=True).fit(folder / "X", y).plan_.tasks
        return [(_cpu(pid) - start) / tasks for pid, start in zip((os.getpid(), pids[0]), before, strict=True)]


def _sent():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def work(options):
    """A worker's seconds for a row, and the bytes that cross the network for each task."""
    workload = data.Workload((2000 if options.toy else 400_000, FEATURES), (CHUNK_ROWS, FEATURES))
    with data.scratch(workload.size) as folder, separate_cluster(2, "2GiB"):
        data.write(folder, workload)
        start, before = time.perf_counter(), _sent()
        plan = rd.Ridge(progress=False).fit(folder / "X", folder / "y").plan_
        return 2 * (time.perf_counter() - start) / workload.shape[0], (_sent() - before) / plan.tasks


def projected(workers, row_seconds, client_seconds, scheduler_seconds):
    """No work starts until a wave has been built and taken in, and no worker is busy during a wave's merges."""
    with data.scratch(0) as folder:
        x = zarr.create_array(folder / "X", shape=(ROWS, FEATURES), chunks=(CHUNK_ROWS, FEATURES), dtype="f4")
        y = zarr.create_array(folder / "y", shape=ROWS, chunks=10**6, dtype="f4")
        resources = Resources(workers, 1, 2**31, 2**33, True, "")
        plan = plan_summaries(planner_for(open_dataset(x, y, None), resources), "gram", 1)
    wave, waves, summary = min(plan.wave, plan.tasks), math.ceil(plan.tasks / plan.wave), 8 * FEATURES**2
    reading = math.ceil(plan.tasks / workers) * ROWS / plan.tasks * row_seconds
    merging = waves * (math.log2(wave) + 2) * (summary / NETWORK_RATE + 3 * summary / sweep.COPY_RATE + LATENCY)
    busy = plan.tasks * max(client_seconds, scheduler_seconds)
    seconds = wave * (client_seconds + scheduler_seconds) + max(reading + merging, busy)
    efficiency, rate = ROWS * row_seconds / workers / seconds, 4 * ROWS * FEATURES / seconds / 1e9
    moved = f"{wave * summary / 2**30:.1f}"
    return [
        workers,
        plan.tasks,
        waves,
        moved,
        f"{seconds:.0f}",
        f"{efficiency:.0%}",
        f"{busy / seconds:.0%}",
        f"{rate:.1f}",
    ]


if __name__ == "__main__":
    options = arguments(__doc__)
    costs, (row_seconds, sent) = bookkeeping(options), work(options)
    measured = [*(f"{1e3 * each:.2f}" for each in costs), f"{1e6 * row_seconds:.1f}", f"{sent / MIB:.1f}"]
    print_table("measured", ["client ms a task", "scheduler ms a task", "µs a row", "MiB sent a task"], [measured])
    header = ["workers", "tasks", "waves", "GiB moved a wave", "seconds", "efficiency", "scheduler busy", "GB/s read"]
    print_table("projected", header, [projected(count, row_seconds, *costs) for count in (10, 100, 1000)])
