"""A 4 TB plan, 100 GB through two small workers, and two workers against one."""

import os
import signal
import threading
import time
from contextlib import suppress

import dask
import dask.array as da
import numpy as np
import psutil
import zarr

import ridgedask as rd
from benchmarks import data
from benchmarks.harness import MIB, arguments, compare, print_table
from benchmarks.processes import separate_cluster


def unwritten(folder, shape, chunks):
    """A store with no chunks, which reads as zeros."""
    zarr.create_array(folder / "X", shape=shape, chunks=chunks, dtype="f4")
    zarr.create_array(folder / "y", shape=shape[:1], chunks=(10**6,), dtype="f4")
    return [rd.open_array(folder / name, missing_chunks="fill") for name in "Xy"]


def _until_the_first_task(model, arrays, client, pids):
    """Seconds, and the tasks that the scheduler then holds."""
    found, start = [], time.perf_counter()

    def watch():
        while not any(str(key).startswith("('accumulate") for keys in client.processing().values() for key in keys):
            time.sleep(0.02)
        found.append(f"{time.perf_counter() - start:.2f}")
        time.sleep(3)
        found.append(client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
        found.extend(psutil.Process(pid).memory_info().rss // MIB for pid in (os.getpid(), pids[0]))
        os.kill(os.getpid(), signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Thread(target=watch, daemon=True).start()
    with suppress(KeyboardInterrupt):
        model.fit(*arrays)
    while any(client.processing().values()):
        time.sleep(0.1)
    return found


def terabytes(options):
    rows = []
    with data.scratch(0) as folder, separate_cluster(2, "1GiB") as (client, pids):
        start = time.perf_counter()
        arrays = unwritten(folder, (10**9, 1000), (1000, 1000))
        opening = time.perf_counter() - start
        for model in (rd.Ridge(), rd.RidgeCV(cv=5), rd.RidgeCV())[: 1 if options.toy else None]:
            start = time.perf_counter()
            model.plan(folder / "X", folder / "y")
            rows.append(
                [model, f"{time.perf_counter() - start:.2f}", *_until_the_first_task(model, arrays, client, pids)]
            )
    header = ["", "plan, s", "first task, s", "scheduler's tasks", "client MiB", "scheduler MiB"]
    print_table(f"1e9 x 1,000 float32 in a million chunks; open_array takes {opening:.2f} s", header, rows)


def _gradient(x, y, model):
    """|Xᵀ(y - Xw - b) - alpha w| / |Xᵀy|, with X and y centred, from plain sums."""

    def sums(block, values):
        vectors = np.column_stack([values[:, 0] - block @ model.coef_ - model.intercept_, values, np.ones(len(block))])
        return np.vstack([block.T @ vectors, vectors.sum(axis=0)])[None]

    total = da.map_blocks(sums, x, y, new_axis=2, chunks=(1, x.shape[1] + 1, 3), dtype=float).sum(axis=0).compute()
    gradient, scale = (total[:-1, :2] - np.outer(total[:-1, 2], total[-1, :2] / total[-1, 2])).T
    return np.linalg.norm(gradient - model.alpha * model.coef_) / np.linalg.norm(scale)


def lazy(options):
    rows, random, samples = 2**16 if options.toy else 49_000_000, da.random.default_rng(0), []
    x = random.random((rows, 256), chunks=(2**14, 256))
    truth = np.linspace(-0.1, 0.1, 256)[:, None]
    y = x.map_blocks(lambda block: np.sin(block @ truth), chunks=(x.chunks[0], 1), dtype=float)
    with separate_cluster(2, "1GiB") as (_, pids):
        processes, start = [psutil.Process(pid) for pid in (os.getpid(), *pids)], time.perf_counter()
        model = rd.Ridge(progress=False)
        fitting = threading.Thread(target=model.fit, args=(x, y))
        fitting.start()
        while fitting.is_alive() or len(samples) < 4:
            samples.append([each.memory_info().rss // MIB for each in processes])
            time.sleep(0.1)
        seconds = time.perf_counter() - start
    with dask.config.set(scheduler="threads"):
        title = f"{x.nbytes / 1e9:.1f} GB in {seconds:.3g} s, gradient {_gradient(x, y, model):.0e}; peak MiB"
    quarters = [[index + 1, *part.max(axis=0)] for index, part in enumerate(np.array_split(np.array(samples), 4))]
    print_table(title, ["quarter", "client", "scheduler", "worker", "worker"], quarters)


def workers(options):
    workload = data.WORKLOADS["tall"].toy() if options.toy else data.WORKLOADS["tall"]
    contenders = {"one worker": ("on_workers", {"count": 1}), "two workers": ("on_workers", {"count": 2})}
    with data.scratch(workload.size) as folder:
        data.write(folder, workload)
        results = compare(folder, contenders | {"local threads": ("ridgedask", {})}, options.repeats)
    rows = [
        [label, each.timing, f"{each.seconds / results['two workers'].seconds:.2f}"] for label, each in results.items()
    ]
    print_table("tall", ["", "seconds", "over two workers"], rows)


if __name__ == "__main__":
    cases = {"terabytes": terabytes, "lazy": lazy, "workers": workers}
    options = arguments(__doc__, cases)
    for name in options.only:
        cases[name](options)
