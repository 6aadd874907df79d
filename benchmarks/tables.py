"""A fit from Parquet with an embedding column, under a memory limit, beside reading the same files alone."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import ridgedask as rd
from benchmarks import data
from benchmarks.harness import MIB, arguments, blas_rate, memory, print_table

ALPHA, LIMIT, LEVELS = 1.0, "1GiB", ["book", "film", "game", "song"]
# Files, the rows of each, the rows of a row group, and the embedding's length. Each set holds 4.4 GB.
SETS = {"small-groups": (8, 180_000, 10_000, 768), "one-group-a-file": (4, 360_000, 360_000, 768)}


def write(folder, files, rows, group, width):
    random = np.random.default_rng(0)
    truth = random.standard_normal(width)
    for number in range(files):
        values, kinds = random.standard_normal((rows, width), dtype=np.float32), random.integers(len(LEVELS), size=rows)
        values += 3
        embeddings = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * width, values.reshape(-1))
        rating = values @ truth.astype(np.float32) + kinds + random.standard_normal(rows)
        table = pa.table({"embedding": embeddings, "kind": np.array(LEVELS)[kinds], "rating": rating})
        pq.write_table(table, folder / f"part-{number}.parquet", row_group_size=group)


def _groups(folder):
    files = sorted(folder.glob("*.parquet"))
    return [(path, group) for path in files for group in range(pq.ParquetFile(path).num_row_groups)]


def _batches(path, group, rows):
    file = pq.ParquetFile(path, buffer_size=2**18, pre_buffer=False)
    return file.iter_batches(rows, [group], use_threads=False)


def read(folder, rows=None):
    """Every row group through pyarrow on all cores, whole or in batches, and nothing more."""

    def one(path, group):
        if rows is None:
            return len(pq.ParquetFile(path).read_row_group(group, use_threads=False))
        return sum(map(len, _batches(path, group, rows)))

    with ThreadPoolExecutor(data.CORES) as pool:
        list(pool.map(lambda each: one(*each), _groups(folder)))


def fit(folder):
    model = rd.Ridge(ALPHA, memory_limit=LIMIT).fit(*rd.open_table(folder, target="rating"))
    return [*model.coef_, model.intercept_]


CONTENDERS = {"ridgedask": fit, "read in batches": partial(read, rows=256), "read whole row groups": read}


def relative_gradient(folder, solution):
    """|Xᵀ(y - Xw - b) - alpha w| / |Xᵀ(y - mean)|, without the library. It is zero at the exact solution."""
    coef, intercept = np.array(solution[:-1]), solution[-1]
    gradient, scale = -ALPHA * coef, np.zeros(len(coef))
    mean = pq.read_table(folder, columns=["rating"])["rating"].to_numpy().mean()
    for batch in (batch for each in _groups(folder) for batch in _batches(*each, 4096)):
        kinds = batch["kind"].to_numpy(zero_copy_only=False)[:, None] == np.array(LEVELS)
        x = np.hstack([batch["embedding"].flatten().to_numpy().reshape(len(batch), -1), kinds], dtype=np.float64)
        y = batch["rating"].to_numpy()
        gradient, scale = gradient + x.T @ (y - x @ coef - intercept), scale + x.T @ (y - mean)
    return np.linalg.norm(gradient) / np.linalg.norm(scale)


def _measure(label, folder):
    rd.Ridge().fit(*rd.open_table(Path(folder).with_name("first"), target="rating"))  # Imports are not timed.
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = memory("VmRSS"), time.perf_counter()
    solution = CONTENDERS[label](Path(folder))
    print(json.dumps({"seconds": time.perf_counter() - start, "peak": memory("VmHWM") - before, "solution": solution}))


def run(name, options):
    files, rows, group, width = SETS[name]
    if options.toy:
        files, rows, group, width = 2, rows // 200, group // 200, 16
    n, p, runs = files * rows, width + len(LEVELS), {label: [] for label in CONTENDERS}
    with data.scratch(4 * n * width) as scratch:
        folder, first = scratch / "table", scratch / "first"
        folder.mkdir()
        first.mkdir()
        write(folder, files, rows, group, width)
        write(first, 1, 50, 50, 2)
        size = sum(path.stat().st_size for path in folder.iterdir())
        os.sync()
        for label in [*CONTENDERS] * options.repeats:
            command = [sys.executable, "-m", "benchmarks.tables", "measure", label, str(folder)]
            runs[label].append(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
        gradient = relative_gradient(folder, runs["ridgedask"][-1]["solution"])
        flops = n * p * p / blas_rate(folder, options)
    seconds = {label: np.median([run["seconds"] for run in each]) for label, each in runs.items()}
    table = [[label, f"{seconds[label]:.3g}", max(run["peak"] for run in each) // MIB] for label, each in runs.items()]
    target = 1.5 * min(each for label, each in seconds.items() if label != "ridgedask") + flops
    table += [["the flops alone", f"{flops:.3g}", ""], ["target: 1.5 x the faster read + flops", f"{target:.3g}", ""]]
    title = f"{name}: {n:,} x {p:,} in {size / 1e9:.2g} GB, limit {LIMIT}, relative gradient {gradient:.0e}"
    print_table(title, ["", "seconds", "peak MiB"], table)
    if not gradient <= 1e-8:
        sys.exit("The fit is wrong.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["measure"]:
        _measure(*sys.argv[2:])
    else:
        options = arguments(__doc__, SETS)
        for name in options.only:
            run(name, options)
