"""Fit PLINK's .bed files under a memory limit, with and without missing calls."""

from functools import partial

import numpy as np
import zarr

import ridgedask as rd
from benchmarks import data
from benchmarks.answers import contest
from benchmarks.harness import OURS, arguments

ALPHA, LIMIT, BLOCK_BYTES = 1e4, "16GiB", 2**16
# The samples and variants, the share of calls that are missing, and the rule for gaps.
CASES = {"large": ((20_000, 200_000), 0.0, "raise"), "gaps": ((4_000, 200_000), 0.01, "mean")}


def fit(folder, missing):
    model = rd.Ridge(ALPHA, missing=missing, memory_limit=LIMIT, progress=False)
    return lambda: model.fit(folder / "X.bed", folder / "y")


def write(folder, workload, gaps):
    """Random bytes, in which the code for a missing call becomes that for no copy of A1. y is noise."""
    (n, p), random = workload.shape, np.random.default_rng(0)
    (folder / "X.fam").write_text("".join(f"{row} s{row} 0 0 0 -9\n" for row in range(n)))
    (folder / "X.bim").write_text("".join(f"1 rs{row} 0 {row + 1} A G\n" for row in range(p)))
    with open(folder / "X.bed", "wb") as bed:
        bed.write(bytes([108, 27, 1]))
        for start in range(0, n * p // 4, 2**22):
            calls = np.frombuffer(random.bytes(min(n * p // 4 - start, 2**22)), np.uint8)
            calls = calls | (calls & 0b01010101) << 1
            places, bits = (random.integers(0, stop, int(4 * gaps * len(calls))) for stop in (len(calls), 4))
            calls[places] = calls[places] & ~(3 << 2 * bits) | 1 << 2 * bits
            bed.write(calls)
    zarr.create_array(folder / "y", data=random.standard_normal(n))


def pieces(folder):
    """X as `answers.chunks_of` gives it, decoded bit by bit, with each gap filled by its variant's mean."""
    n, first = zarr.open_array(folder / "y", mode="r").shape[0], 0
    with open(folder / "X.bed", "rb") as bed:
        bed.seek(3)
        while block := bed.read(n // 4 * (4 * BLOCK_BYTES // n)):
            pairs = np.unpackbits(np.frombuffer(block, np.uint8), bitorder="little").view("<u2").reshape(-1, n)
            low, high = pairs & 1, pairs >> 8
            values = (2 - low - high).astype(np.float64)
            if len(gaps := np.flatnonzero(low > high)):
                absent = np.bincount(gaps // n, minlength=len(values))
                values.flat[gaps] = ((values.sum(axis=1) - absent) / (n - absent))[gaps // n]
            yield slice(None), slice(first, first + len(values)), values.T, 1.0
            first += len(values)


if __name__ == "__main__":
    options = arguments(__doc__, CASES)
    for name in options.only:
        shape, gaps, missing = CASES[name]
        contenders = {OURS: ("plink.fit", {"missing": missing})}
        contest(name, data.Workload(shape, shape, "int8"), contenders, options, partial(write, gaps=gaps), pieces)
