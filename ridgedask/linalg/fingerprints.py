"""Σ r_i x_ij c_j over the cells that were read, with a fixed random factor for each row and column.

It is the same, to rounding, however the cells are cut into windows, and it changes when they change or trade places.
Checkpoints hold these sums, so the factors are part of the stored format.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import issparse

from ridgedask.linalg import native
from ridgedask.linalg.blas import column_norms, spans
from ridgedask.linalg.sparse import Sparse, with_values
from ridgedask.model import Array

# Lines at a time, so that their factors take little memory.
MOST_LINES = 2**13
# What another order of summation may change, as a share of the norm of the values.
SUMMATION_NOISE = 1e-11
# The types that c/fingerprints.c reads.
NATIVE_TYPES = {np.dtype(name): name for name in ("float64", "float32", "int8", "uint8")}
# Odd constants whose products scramble the positions along each axis.
_MIXERS = 0xD1342543DE82EF95, 0xAF251AF3B0F025B5


def scrambled(positions: Array, axis: int) -> Array:
    """64 fixed pseudo-random bits for each position."""
    mixed = np.add(positions, 1, dtype=np.uint64, casting="unsafe")
    mixed *= np.uint64(_MIXERS[axis])
    mixed ^= mixed >> np.uint64(32)
    mixed *= np.uint64(_MIXERS[axis])
    return mixed


def _factors(positions: Array, axis: int) -> Array:
    """A fixed pseudo-random factor between -1 and 1 for each position."""
    return scrambled(positions, axis).view(np.int64) * 2.0**-63


def _row_sums(values: Array, factors: Array) -> Array:
    """values (m, c) @ factors (c,) in float64, with no copy of the values. A gap counts as 0."""
    library, size = native.library(), values.itemsize
    if library and values.dtype in NATIVE_TYPES and values.flags.aligned and size in values.strides:
        lines, step = ("columns", values.strides[1]) if values.strides[0] == size else ("rows", values.strides[0])
        sums = np.zeros(len(values))
        library.call(f"sum_{lines}_{NATIVE_TYPES[values.dtype]}", sums, values, *values.shape, step // size, factors)
    else:
        sums = np.einsum("ij,j->i", values, factors, dtype=np.float64, casting="unsafe")
    unknown = np.flatnonzero(~np.isfinite(sums))
    for span in spans(len(unknown), 4 * MOST_LINES // len(factors)):
        rows = values[unknown[span]]
        sums[unknown[span]] = np.where(np.isfinite(rows), rows, 0) @ factors
    return sums


@dataclass(frozen=True)
class Fingerprint:
    """`cells` is a hash of which cells were read, and how often. Rounding may have moved `value` by `slack`."""

    cells: int = 0
    value: float = 0.0
    slack: float = 0.0

    @classmethod
    def of(cls, values: Array | Sparse, rows: slice, columns: slice, noise: float = 0.0) -> "Fingerprint":
        """Of a dense, CSR or CSC window whose values have this relative `noise`. Costs 2 flops a value."""
        window, parts = (rows, columns), []
        with np.errstate(all="ignore"):
            if issparse(values):
                sparse: Sparse = values
                axis = int(sparse.format == "csc")
                if not (is_finite := np.isfinite(sparse.data)).all():
                    sparse = with_values(sparse, np.where(is_finite, sparse.data, 0.0))
                factors = _factors(np.arange(window[1 - axis].start, window[1 - axis].stop), 1 - axis)
                parts.append(_weighed((sparse.T if axis else sparse) @ factors, window[axis].start, axis))
            else:
                for across in spans(values.shape[1], MOST_LINES):
                    factors = _factors(np.arange(across.start, across.stop) + columns.start, 1)
                    for down in spans(len(values), MOST_LINES):
                        parts.append(_weighed(_row_sums(values[down, across], factors), rows.start + down.start, 0))
        # Differences add up to the same whole however a range is cut.
        ends = (scrambled(np.array([each.start, each.stop]), axis).tolist() for axis, each in enumerate(window))
        cells, norm = math.prod(stop - start for start, stop in ends), math.hypot(*(norm for _, norm in parts))
        return cls(cells % 2**64, sum(value for value, _ in parts), (SUMMATION_NOISE + noise) * norm)

    def __add__(self, other: "Fingerprint") -> "Fingerprint":
        cells = (self.cells + other.cells) % 2**64
        return Fingerprint(cells, self.value + other.value, math.hypot(self.slack, other.slack))

    def differs_from(self, other: "Fingerprint") -> bool:
        """Whether two reads of the same cells differ by more than rounding."""
        return abs(self.value - other.value) > self.slack + other.slack


def _weighed(sums: Array, first: int, axis: int) -> tuple[float, float]:
    """The total of these lines' sums, and their norm, which is about that of the values in them."""
    if library := native.library():
        found = np.empty(2)
        library.call("weigh_lines", found, np.ascontiguousarray(sums, np.float64), len(sums), first, _MIXERS[axis])
        if 1e-280 < found[1] < np.inf:
            return float(found[0]), math.sqrt(found[1])
    total = np.einsum("i,i", sums, _factors(np.arange(first, first + len(sums)), axis))
    return float(total), float(column_norms(sums[:, None])[0])
