"""PLINK 1 files, written and read a call at a time from the format's definition."""

from pathlib import Path

import numpy as np

# The two bits of each count of A1, with the lower first.
BITS = {2: (0, 0), 1: (0, 1), 0: (1, 1), None: (1, 0)}


def random_counts(samples, variants, gaps=0.0, seed=0):
    random = np.random.default_rng(seed)
    counts = random.binomial(2, random.uniform(0.1, 0.9, variants), (samples, variants)).astype(float)
    return np.where(random.random(counts.shape) < gaps, np.nan, counts)


def fam_rows(count):
    return [[f"family{row // 3}", f"s{row}", 0, 0, 1 + row % 2, -9] for row in range(count)]


def bim_rows(count):
    return [[1 + row // 10, f"rs{row}", 0, 100 * (row + 1), *"ACGTA"[row % 4 :][:2]] for row in range(count)]


def write_rows(path, rows, separator="\t", end="\n"):
    Path(path).write_bytes("".join(separator.join(map(str, row)) + end for row in rows).encode())


def write_plink(prefix, counts, fam=None, bim=None, **text):
    """Returns the path of the .bed."""
    write_rows(f"{prefix}.fam", fam or fam_rows(len(counts)), **text)
    write_rows(f"{prefix}.bim", bim or bim_rows(counts.shape[1]), **text)
    bits = [
        [bit for count in variant for bit in BITS[count if count == count else None]] for variant in counts.T.tolist()
    ]
    Path(f"{prefix}.bed").write_bytes(bytes([108, 27, 1]) + np.packbits(bits, axis=1, bitorder="little").tobytes())
    return f"{prefix}.bed"


def read_bed(path, samples):
    bits = np.unpackbits(np.fromfile(path, np.uint8, offset=3), bitorder="little").reshape(-1, 8 * -(-samples // 4))
    low, high = bits[:, 0 : 2 * samples : 2], bits[:, 1 : 2 * samples : 2]
    return np.where(low > high, np.nan, 2.0 - low - high).T
