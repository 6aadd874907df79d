"""Kernel ridge beside scikit-learn, matrices that outgrow two workers of 2 GiB, and Nystrom's memory."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics.pairwise import rbf_kernel

import ridgedask as rd
from benchmarks import data
from benchmarks.cluster import ALPHA, relative_gradient, watched, workers
from benchmarks.harness import MIB, arguments, blas_rate, compare, memory, print_table

DIAMONDS = Path(__file__).resolve().parents[2] / "shared" / "data" / "diamonds" / "diamonds.csv"


def _sized(workload, options):
    return workload.toy() if options.toy else workload


def kernel(options):
    workload = _sized(data.Workload((8_000, 32), (8_000, 32), "float64"), options)
    peers = {"ridgedask": ("kernel", {"is_ours": True}), "scikit-learn": ("kernel", {"is_ours": False})}
    with data.scratch(workload.size) as folder:
        data.write(folder, workload)
        results = compare(folder, peers, options.repeats)
    ours = results["ridgedask"]
    rows = [
        [label, each.timing, f"{each.seconds / ours.seconds:.2f}", each.peak // MIB, f"{ours.error(each):.0e}"]
        for label, each in results.items()
    ]
    print_table("kernel", ["", "seconds", "over ours", "peak MiB", "predictions differ by"], rows)


def _on_the_workers(name, model, arrays, flops, check, folder, options):
    """The client gets the workers' limit too, since this machine could hold the matrix."""
    rate = blas_rate(folder, options)
    with workers("2GiB", folder) as client:
        model.set_params(memory_limit="2GiB", progress=False)
        Path("/proc/self/clear_refs").write_text("5")
        seconds, peak, spilled, restarts = watched(client, lambda: model.fit(*arrays))
    facts = {
        "tiles": f"{model.plan_.tile_size} in {model.plan_.tiles_in}",
        "seconds": f"{seconds:.3g}",
        "over BLAS": f"{seconds * rate / flops:.2f} at {rate / 1e9:.0f} GFLOP/s",
        "worker's peak MiB": peak // MIB,
        "client's peak MiB": memory("VmHWM") // MIB,
        "MiB spilled": spilled // MIB,
        "restarts": restarts,
        "check": f"{check():.0e}",
    }
    print_table(name, list(facts), [facts.values()])


def diamonds(options):
    table = pd.read_csv(DIAMONDS).sample(300 if options.toy else 30_000, random_state=0)
    x, y = pd.get_dummies(table.drop(columns="price")).to_numpy(float), np.log(table["price"].to_numpy())
    x, (n, p), model = (x - x.mean(axis=0)) / x.std(axis=0), x.shape, rd.KernelRidge(ALPHA, kernel="rbf")

    def residual():
        """|(K + alpha I) a - y| / |y|, with scikit-learn's K."""
        fitted = np.concatenate([rbf_kernel(rows, x) @ model.dual_coef_ for rows in np.array_split(x, 30)])
        return np.linalg.norm(fitted + ALPHA * model.dual_coef_ - y) / np.linalg.norm(y)

    with data.scratch(8 * n**2) as folder:
        _on_the_workers("diamonds", model, (x, y), n**3 / 3 + n**2 * p, residual, folder, options)


def linear(options):
    workload = _sized(data.Workload((30_000, 20_000), (2_000, 2_000)), options)
    (n, p), model = workload.shape, rd.Ridge(ALPHA)
    with data.scratch(workload.size + 16 * p**2) as folder:
        data.write(folder, workload)
        arrays, flops = (folder / "X", folder / "y"), n * p**2 + p**3 / 3
        _on_the_workers("linear", model, arrays, flops, lambda: relative_gradient(folder, model)[0], folder, options)


def nystrom(options):
    workload = _sized(data.Workload((2_000_000, 32), (65_536, 32)), options)
    settings = {"n_components": 20 if options.toy else 1000, "memory_limit": "1GiB"}
    with data.scratch(workload.size) as folder:
        data.write(folder, workload)
        (ours,) = compare(folder, {"ridgedask": ("nystrom", settings)}, 1).values()
    print_table("nystrom", ["seconds", "peak MiB"], [[ours.timing, ours.peak // MIB]])


if __name__ == "__main__":
    cases = {each.__name__: each for each in (kernel, diamonds, linear, nystrom)}
    options = arguments(__doc__, cases)
    for name in options.only:
        cases[name](options)
