"""The benchmarks' data: standard normal, plus 8 shared factors, plus an offset of 3."""

import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import zarr

FACTORS = 8
CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Workload:
    shape: tuple[int, int]
    chunks: tuple[int, int]
    dtype: str = "float32"
    targets: int = 1
    noise: float = 1.0  # what a column holds besides the shared factors: the less, the worse the conditioning

    @property
    def size(self):
        return (self.shape[0] * self.shape[1] + self.shape[0] * self.targets) * np.dtype(self.dtype).itemsize

    @property
    def long_axis(self):
        return int(self.shape[1] > self.shape[0])

    def toy(self):
        """A size at which a run only shows that the benchmark works."""
        shape = (2000, 16) if self.long_axis == 0 else (32, 2000)
        return replace(self, shape=shape, chunks=(shape[0] // 4, shape[1] // 2), targets=min(self.targets, 20))


WORKLOADS = {
    "tall": Workload((1_000_000, 512), (16_384, 512)),
    "narrow": Workload((8_000_000, 32), (262_144, 32), "float64"),
    "wide": Workload((2_000, 200_000), (500, 10_000)),
}


@contextmanager
def scratch(needed):
    """A folder that is removed afterwards. Set TMPDIR to choose its disk."""
    with tempfile.TemporaryDirectory(prefix="ridgedask-benchmark-") as folder:
        if shutil.disk_usage(folder).free < 1.2 * needed:
            sys.exit(f"This benchmark needs {1.2 * needed / 2**30:.1f} GiB free in {folder}.")
        yield Path(folder)


def windows(shape, chunks):
    rows, columns = (
        [slice(start, start + step) for start in range(0, size, step)] for size, step in zip(shape, chunks, strict=True)
    )
    return [(row, column) for row in rows for column in columns]


def write(folder, workload):
    """Writes X and y into `folder`. Targets differ in noise, so that their best alphas differ."""
    (n, p), t, random = workload.shape, workload.targets, np.random.default_rng(0)
    scores, loadings = (
        random.standard_normal((n, FACTORS), np.float32),
        random.standard_normal((FACTORS, p), np.float32),
    )
    truth = random.standard_normal((p, t), np.float32) / np.float32(np.sqrt(p))
    x = zarr.create_array(folder / "X", shape=(n, p), chunks=workload.chunks, dtype=workload.dtype)

    def write_chunk(window):
        rows, columns = window
        block = (scores[rows] @ loadings[:, columns] + 3).astype(workload.dtype, copy=False)
        own = np.random.default_rng([rows.start, columns.start])
        block += workload.noise * own.standard_normal(block.shape, block.dtype)
        x[window] = block
        return rows, block @ truth[columns]

    y = random.standard_normal((n, t), np.float32).astype(workload.dtype, copy=False)
    y *= np.geomspace(1, 10, t, dtype=np.float32)
    with ThreadPoolExecutor(CORES) as pool:
        for rows, signal in pool.map(write_chunk, windows((n, p), workload.chunks)):
            y[rows] += signal
    y = y[:, 0] if t == 1 else y
    zarr.create_array(folder / "y", data=y, chunks=(workload.chunks[0], min(t, 1000))[: y.ndim])


def write_parquet(folder, workload):
    """Also writes the same X and y as a table, with a list of values in each row and a file for each chunk."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    write(folder, workload)
    (folder / "table").mkdir()
    x, y = (zarr.open_array(folder / name, mode="r") for name in "Xy")
    for rows, _ in windows(x.shape, (x.chunks[0], x.shape[1])):
        table = pa.table({"x": pa.FixedSizeListArray.from_arrays(x[rows].reshape(-1), x.shape[1]), "y": y[rows]})
        pq.write_table(table, folder / "table" / f"part-{rows.start:09}.parquet")


def write_genotypes(folder, workload, gaps=0.0, by_allele=False):
    """Counts of 0, 1 and 2, stored as variants x samples. A share `gaps` of them is -1.

    `by_allele` adds an axis for the two alleles of each count, as in VCF Zarr's call_genotype.
    """
    (n, p), random, ploidy = workload.shape, np.random.default_rng(0), (2,) * by_allele
    x = zarr.create_array(folder / "X", shape=(p, n, *ploidy), chunks=workload.chunks[::-1] + ploidy, dtype="i1")
    y = random.standard_normal(n)
    for variants, _ in windows((p, 1), (workload.chunks[1], 1)):
        frequencies = random.uniform(0.05, 0.5, (len(range(p)[variants]), 1)).astype(np.float32)
        alleles = [(random.random((len(frequencies), n), np.float32) < frequencies).view("i1") for _ in range(2)]
        counts = alleles[0] + alleles[1]
        y += random.standard_normal(len(counts), np.float32) @ counts / np.sqrt(p)
        calls = np.stack(alleles, axis=2) if by_allele else counts
        if gaps:
            calls[random.random(counts.shape, np.float32) < gaps] = -1
        x[variants] = calls
    zarr.create_array(folder / "y", data=y)


def lengthen(source, target, axis, times):
    """An array `times` as long, whose chunks are hard links to the source's whole chunks, in rotation."""
    array = zarr.open_array(source, mode="r")
    shape, whole = list(array.shape), array.shape[axis] // array.chunks[axis]
    shape[axis] *= times
    longer = zarr.create_array(target, shape=shape, chunks=array.chunks, dtype=array.dtype)
    for index in np.ndindex(longer.cdata_shape):
        original = (*index[:axis], index[axis] % whole, *index[axis + 1 :])
        link = target / longer.metadata.encode_chunk_key(index)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.hardlink_to(source / array.metadata.encode_chunk_key(original))
