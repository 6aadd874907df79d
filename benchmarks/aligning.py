"""Align a Parquet table with a shuffled one that lacks a twentieth of its samples, and fit."""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import ridgedask as rd
from benchmarks import data
from benchmarks.harness import MIB, arguments, compare, print_table

COEF = np.array([1.0, -2.0, 0.5])


def write(folder, samples):
    random = np.random.default_rng(0)
    ids = pc.binary_join_element_wise("sample-", pa.array(random.permutation(samples)).cast(pa.string()), "")
    x, kept = random.standard_normal((samples, 3)), random.permutation(samples)[samples // 20 :]
    pq.write_table(pa.table({"id": ids, "a": x[:, 0], "b": x[:, 1], "c": x[:, 2]}), folder / "x.parquet")
    pq.write_table(pa.table({"id": ids.take(kept), "y": x[kept] @ COEF}), folder / "y.parquet")


def aligned_fit(folder):
    def call():
        x = rd.open_table(folder / "x.parquet", target=None, id="id")[0]
        y = rd.open_table(folder / "y.parquet", target="y", id="id")[1]
        return rd.Ridge(0.0, memory_limit="2GiB").fit(*rd.align(x, y))

    return call


if __name__ == "__main__":
    options, rows = arguments(__doc__), []
    for samples in (1_000,) if options.toy else (1_000_000, 10_000_000):
        with data.scratch(100 * samples) as folder:
            write(folder, samples)
            result = compare(folder, {"fit": ("aligning.aligned_fit", {})}, options.repeats)["fit"]
        error = np.abs(result.coef - COEF).max()
        rows.append([f"{samples:,}", result.timing, result.peak // MIB, f"{error:.0e}"])
        if not error < 1e-10:
            sys.exit("The fit is wrong.")
    print_table("Opening, aligning and fitting", ["samples", "seconds", "peak MiB", "error"], rows)
