"""Stores of 8 GiB on two workers of 1 GiB, with the answer checked by a separate pass through zarr."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import zarr
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_limits

import ridgedask as rd
from benchmarks import data
from benchmarks.harness import MIB, arguments, memory, print_table

ALPHA = 1.0
WORKLOADS = {
    "tall": data.Workload((4_194_304, 512), (16_384, 512)),
    "wide": data.Workload((2_000, 1_080_000), (500, 10_000)),
}


def _over_chunks(x, function):
    windows = data.windows(x.shape, x.chunks)
    with threadpool_limits(1), ThreadPoolExecutor(data.CORES) as pool:
        yield from zip(windows, pool.map(lambda w: function(x[w].astype(np.float64), *w), windows), strict=True)


def relative_gradient(folder, model):
    """|Xᵀ(y - Xw - b) - alpha w| / |Xᵀy|, with X and y centred."""
    x, y = zarr.open_array(folder / "X", mode="r"), zarr.open_array(folder / "y", mode="r")[:].astype(np.float64)
    residual, products = y - model.intercept_, np.zeros((x.shape[1], 3))
    for (rows, _), fitted in _over_chunks(x, lambda block, rows, columns: block @ model.coef_[columns]):
        residual[rows] -= fitted
    vectors = np.column_stack([residual, y - y.mean(), np.ones(len(y))])
    for (_, columns), product in _over_chunks(x, lambda block, rows, columns: block.T @ vectors[rows]):
        products[columns] += product
    gradient = products[:, 0] - products[:, 2] * residual.mean() - ALPHA * model.coef_
    return np.linalg.norm(gradient) / np.linalg.norm(products[:, 1]), abs(residual.mean()) / y.std()


def _spilled(dask_worker):
    return int(dask_worker.data.cumulative_metrics["disk-write", "bytes"])


@contextmanager
def workers(memory_limit, folder, count=2):
    sizes = {"n_workers": count, "threads_per_worker": 1, "memory_limit": memory_limit, "local_directory": folder}
    sizes["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", dashboard_address=None, **sizes) as cluster, Client(cluster) as client:
        yield client


def watched(client, call):
    """The call's seconds, a worker's peak, the bytes that the workers spilled, and their restarts."""
    addresses, start = set(client.nthreads()), time.perf_counter()
    call()
    seconds, peak = time.perf_counter() - start, max(client.run(memory, "VmHWM").values())
    return seconds, peak, sum(client.run(_spilled).values()), len(addresses - set(client.nthreads()))


def run(name, workload):
    with data.scratch(workload.size) as folder:
        data.write(folder, workload)
        with workers("1GiB", folder) as client:
            model = rd.Ridge(ALPHA, progress=False)
            seconds, peak, spilled, restarts = watched(client, lambda: model.fit(folder / "X", folder / "y"))
        checks = [f"{each:.0e}" for each in relative_gradient(folder, model)]
    return [
        name,
        f"{workload.size / 2**30:.2f}",
        model.form_,
        f"{seconds:.3g}",
        peak // MIB,
        spilled,
        restarts,
        *checks,
    ]


if __name__ == "__main__":
    options = arguments(__doc__, WORKLOADS)
    header = [
        "",
        "GiB",
        "form",
        "seconds",
        "worker's peak MiB",
        "bytes spilled",
        "restarts",
        "gradient",
        "mean residual",
    ]
    print_table(__doc__, header, (run(n, WORKLOADS[n].toy() if options.toy else WORKLOADS[n]) for n in options.only))
