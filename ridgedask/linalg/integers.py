"""Matrices that were stored as bytes, such as genotypes: their moments with no float64 copy, and their products."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ridgedask.linalg import blas, native, threads
from ridgedask.linalg.moments import Mean
from ridgedask.linalg.products import ProductCost, SparseProduct, SymmetricProduct
from ridgedask.model import Array

# With more vectors than this, a float64 copy and BLAS are faster than a product for each.
MOST_VECTORS = 4
# c/integers.c: its panels fit the caches up to this many steps, and below the least, 16-bit halves beat bytes.
MOST_STEPS, LEAST_STEPS = 512, 64
# It pads the side by less than this, and copies up to SPAN rows at a time to multiply them by fractions.
PADDING, SPAN = 192, 64
# c/levels.c takes lines in groups, with a table for every four. Filling the tables pays only from this side.
GROUP, LEAST_TABLE_SIDE = 32, 1000
# With more than one exception in this many values, BLAS is nearly as fast.
VALUES_PER_EXCEPTION = 16
# The weighted square of a smaller fraction might underflow, which only the float64 route notices.
SMALLEST_FRACTION = 1e-20


def small_integers(x: Array) -> Array | None:
    """A contiguous int16 copy of bytes, or of float32 that holds only whole numbers up to 255 in size."""
    if x.itemsize == 1:
        return x.astype(np.int16)
    if x.dtype != np.float32 or (x[:32, :32] != np.rint(x[:32, :32])).any() or not -255 <= x.min() <= x.max() <= 255:
        return None
    whole = x.astype(np.int16)
    return whole if (whole == x).all() else None


@dataclass(frozen=True)
class Fractions:
    """What a few cells of a matrix hold beyond their nearest whole number, as gaps do that were filled with means."""

    rows: Array
    columns: Array
    values: Array

    @property
    def T(self) -> "Fractions":
        return Fractions(self.columns, self.rows, self.values)

    def within(self, columns: Array) -> "Fractions":
        """Those in the columns that a mask keeps."""
        kept = columns[self.columns]
        return Fractions(self.rows[kept], (np.cumsum(columns) - 1)[self.columns[kept]], self.values[kept])

    def times(self, vector: Array, length: int) -> Array:
        return np.bincount(self.rows, self.values * vector[self.columns], length)


def seems_whole(x: Array) -> bool:
    """Whether `split_integers` is worth trying, to judge by about a thousand values."""
    sample = x[:: len(x) // 32 + 1, :: x.shape[1] // 32 + 1]
    return x.itemsize == 1 or bool(np.mean((sample != np.rint(sample)) | (np.abs(sample) > 255)) <= 1 / 8)


def split_integers(x: Array, weights: Array) -> tuple[Array, Fractions, Array] | None:
    """x (m, c) as contiguous int16 plus fractions, and a mask (c,) of the columns for which that holds and is safe.

    None if over one value in VALUES_PER_EXCEPTION is a fraction. It takes under 8 bytes a value at its peak.
    """
    with np.errstate(invalid="ignore"):
        whole, width = x.astype(np.int16), x.shape[1]
        if x.itemsize == 1:
            return whole, Fractions(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0)), np.ones(width, bool)
        order: Any = "F" if whole.flags.f_contiguous else "C"
        differs = (whole != x).ravel(order)
        if np.count_nonzero(differs) * VALUES_PER_EXCEPTION > x.size:
            return None
        rows, columns = np.unravel_index(np.flatnonzero(differs), x.shape, order)
        values = x[rows, columns].astype(np.float64)
        # This leaves out NaN too. Only the native library multiplies fractions.
        is_good = (np.abs(values) <= 255) & bool(native.library())
        whole[rows, columns] = nearest = np.rint(values)
        values -= nearest
    is_good &= np.abs(values) > SMALLEST_FRACTION
    fits = (
        (np.bincount(columns[~is_good], minlength=width) == 0)
        & (whole.min(axis=0) >= -255)
        & (whole.max(axis=0) <= 255)
    )
    # With half of its weight on whole numbers, a column's deviation is not far below its mean's distance from one.
    fits &= np.bincount(columns, weights[rows], width) <= weights.sum() / 2
    return whole, Fractions(rows, columns, values), fits


def times(whole: Array, vector: Array, power: int = 1) -> Array:
    """whole (m, c), contiguous int16, with its values to the `power` 1 or 2, @ vector (c,), in float64."""
    out, vector = np.zeros(len(whole)), np.ascontiguousarray(vector, np.float64)
    assert whole.dtype == np.int16 and whole.flags.forc and vector.shape == whole.shape[1:]
    if not (library := native.library()):
        np.einsum("ij," * power + "j->i", *[whole] * power, vector, out=out, dtype=np.float64)
    elif whole.flags.c_contiguous:
        library.call("integers_times_vector", whole, *whole.shape, power, vector, out)
    else:
        library.call("vector_times_integers", whole, *whole.T.shape, power, vector, out)
    return out


def shift_to_mean(whole: Array, weights: Array) -> Mean:
    """Subtract from each column of whole (m, c) the integer nearest its mean, which is the shift of the Mean.

    What remains of the mean is then no more than the deviation, so taking it out of products costs at most one bit.
    """
    weights = weights / weights.max()
    sums, weight = times(whole.T, weights), weights.sum()
    shift = np.rint(sums / weight)
    whole -= shift.astype(np.int16)
    # With equal weights, the sums are exact.
    return Mean(shift, (sums - weight * shift if weights.min() == 1 else times(whole.T, weights)) / weight)


@dataclass(frozen=True)
class ScaledIntegers:
    """diag(left) (whole + fractions) diag(right), for contiguous int16 `whole` (m, c)."""

    whole: Array
    fractions: Fractions
    left: Array
    right: Array

    @property
    def T(self) -> "ScaledIntegers":
        return ScaledIntegers(self.whole.T, self.fractions.T, self.right, self.left)

    def __matmul__(self, other: Array) -> Array:
        """For other (c,) or (c, t). Costs 2 m c t flops."""
        if other.ndim == 1:
            other = self.right * other
            return self.left * (times(self.whole, other) + self.fractions.times(other, len(self.left)))
        return np.column_stack([self @ vector for vector in other.T])


def _in_shares(side: int, work: Callable[[int, int], object]) -> None:
    """Threads take disjoint parts of the total, so their number cannot change the bits."""
    shares = max(min(threads.allowed(), side // 256), 1)
    threads.side_by_side([partial(work, share, shares) for share in range(shares)], shares)


def _strides(matrix: Array) -> list[int]:
    return [stride // matrix.itemsize for stride in matrix.strides]


class NativeIntegerProduct(SymmetricProduct):
    """For whole numbers below 4,096, and exact. Those within 15 of each other are multiplied as bytes."""

    is_direct = needs_integers = True

    @staticmethod
    def name() -> str:
        library = native.library()
        return f"{library.instructions} on exact integers" if library else "float64 BLAS"

    @staticmethod
    def cost(side: int) -> ProductCost:
        return ProductCost(side**2 / 6, value_bytes=6, scratch_bytes=8 * PADDING * MOST_STEPS, slab_factor=8)

    def add(self, slab: Array, sign: float = 1.0) -> None:
        if not (library := native.library()):
            return blas.add_gram(self.total, slab.astype(np.float64), sign)
        slab, total, side = slab.astype(np.int16, copy=False), self.total, len(self.total)
        assert total.flags.f_contiguous and slab.shape[1] == side
        least = int(slab.min())
        # A step adds two products to each sum, which has 16 bits for bytes on AVX2, and otherwise 32.
        growth = 2 * max(int(slab.max()) - least, 1) ** 2
        per_word, largest = (4, 2**15 - 1) if LEAST_STEPS * growth < 2**15 else (2, 2**31 - 1)
        most_steps = min(largest // growth, MOST_STEPS, -(-len(slab) // per_word))
        packed = *np.empty((2, (side + PADDING) * most_steps), np.int32), np.empty(side)

        def multiply(lines: Array) -> None:
            library.call("pack_integers", lines, *lines.shape, *_strides(lines), least, per_word, *packed)
            arguments = *packed, -(-len(lines) // per_word), per_word, float(sign), total, side
            _in_shares(side, lambda *share: library.call("multiply_integers", *arguments, *share))

        for span in blas.spans(len(slab), most_steps * per_word):
            multiply(slab[span])


def add_fractions(total: Array, whole: Array, fractions: Fractions) -> None:
    """Add (W + F)(W + F)ᵀ - W Wᵀ to the lower triangle of total (m, m), for int16 W (m, c) and its fractions F.

    Costs 2 m flops for each fraction.
    """
    if not len(fractions.values):
        return
    library, side = native.library(), len(total)
    assert library and total.flags.f_contiguous and whole.dtype == np.int16 and len(whole) == side
    by_row = csr_array((fractions.values, (fractions.rows, fractions.columns)), whole.shape)
    SparseProduct(total).add(by_row.T.tocsr())
    places = (each.astype(np.int64) for each in (by_row.indptr, by_row.indices))
    given: tuple[Any, ...] = whole, *whole.shape, *_strides(whole), *places, by_row.data, total

    def add(is_mirrored: bool, *share: int) -> None:
        library.call("add_fractions", *given, is_mirrored, np.zeros((whole.shape[1], SPAN), np.int32), *share)

    # In two rounds, so that no two threads write to one place.
    for is_mirrored in (False, True):
        _in_shares(side, partial(add, is_mirrored))


class TableProduct(SymmetricProduct):
    """For any float64 slab, to float64's accuracy. It is faster than BLAS if each line nearly always takes one of three
    values, as a column of genotypes does however it is centred, scaled and imputed. BLAS multiplies any other slab.
    """

    is_direct = True

    @staticmethod
    def name() -> str:
        library = native.library()
        return f"{library.instructions} tables of float64 sums" if library else "float64 BLAS"

    @staticmethod
    def cost(side: int) -> ProductCost:
        return ProductCost(side**2 / 2, value_bytes=2, slab_factor=4)

    def add(self, slab: Array, sign: float = 1.0) -> None:
        total, side, groups = self.total, len(self.total), len(slab) // GROUP
        assert total.flags.f_contiguous and slab.shape[1] == side and slab.dtype == np.float64
        if groups and (library := native.library()):
            lines, allowance = GROUP * groups, GROUP * side // VALUES_PER_EXCEPTION
            levels, entries = np.empty((lines, 3)), np.empty(lines // 4 * side, np.uint16)
            code = levels, entries, np.empty((groups * allowance, 2)), np.empty(groups, np.int64)
            given: tuple[Any, ...] = slab, groups, side, *_strides(slab)
            if library.call("code_levels", *given, allowance, *code):
                arguments = *given, *code, float(sign), total
                _in_shares(side, lambda *at: library.call("multiply_levels", *arguments, np.empty((side + 1, 8)), *at))
                slab = slab[lines:]
        if len(slab):
            blas.add_gram(total, slab, sign)

    def result(self) -> Array:
        # Exceptions leave rounding where a position is 0 in every line, which a tiny alpha would magnify.
        self.total[self.total.diagonal() == 0] = 0.0
        return self.total
