"""The ways to multiply a slab by itself, which is most of a fit's work: XᵀX in the primal, and XXᵀ in the dual."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import ClassVar, Protocol

import numpy as np

from ridgedask.linalg import blas, native, threads
from ridgedask.linalg.sparse import Sparse, with_values
from ridgedask.model import Array

# float32 sums move to float64 after this many lines, so that their error does not grow with the data.
FLOAT32_LINES = 2**13
# The diagonal is summed in both precisions. A larger gap shows underflow, overflow, or errors that do not cancel.
LARGEST_GAP = 1e-5
# float32 holds every integer up to this.
LARGEST_EXACT = 2**24
# This many pairs of non-zeros stay in the cache, and fewer are not worth a thread.
BATCH = 2**16


@dataclass(frozen=True)
class ProductCost:
    """What the planner counts for a product, besides the float64 slab and the total."""

    line_flops: float  # the time for each line of a slab, in float64 flops
    value_bytes: int = 0  # the copies of each value of a slab
    scratch_bytes: int = 0  # held for as long as a task runs
    slab_factor: int = 1  # how many times the usual length a slab needs to reach that speed
    pair_seconds: float = 0.0  # if zeros are skipped, the time for each pair of non-zeros in a line


class SymmetricProduct(Protocol):
    """Adds slabᵀ slab to the lower triangle of `total`, which is column-major float64 (side, side)."""

    # Whether `add` brings `total` up to date at once, to float64's accuracy. Only then can y share X's product.
    is_direct: ClassVar[bool] = False
    needs_integers: ClassVar[bool] = False
    total: Array

    def __init__(self, total: Array) -> None:
        self.total = total

    @staticmethod
    def name() -> str:
        """What would multiply in this process, for the plan to show after "by"."""

    @staticmethod
    def cost(side: int) -> ProductCost: ...

    def add(self, slab: Array, sign: float = 1.0) -> None:
        """For a slab (lines, side). A value that is not finite must show on the total's diagonal at once."""

    def add_shifted(
        self, x: Array, y: Array, shift: Array, weights: Array | None, scratch: Callable[[int], Array]
    ) -> bool:
        """Add the slab √weights ([x | 1 | y] - shift) without forming it, or return False if that cannot be done.

        `scratch(size)` lends that many float64 values, which may be about as many as the slab has.
        """
        return False

    def result(self) -> Array:
        """The total, with any sums that were held back. No slab may follow."""
        return self.total


class Float64Product(SymmetricProduct):
    is_direct = True

    @staticmethod
    def name() -> str:
        return "float64 BLAS"

    @staticmethod
    def cost(side: int) -> ProductCost:
        return ProductCost(side**2)

    def add(self, slab: Array, sign: float = 1.0) -> None:
        blas.add_gram(self.total, slab, sign)


class Float32Product(SymmetricProduct):
    """Twice as fast, but only the diagonal has float64's digits, so the total can only guide refinement.

    It must start at zero. Where float32 fails, all but its diagonal becomes NaN, which no factorisation takes.
    """

    def __init__(self, total: Array) -> None:
        self.total, self._float32_diagonal = total, np.zeros(len(total))
        self._sums, self._lines = np.zeros(total.shape, np.float32, order="F"), 0

    @staticmethod
    def name() -> str:
        return "float32 BLAS"

    @staticmethod
    def cost(side: int) -> ProductCost:
        return ProductCost(side * (side / 2 + 50), value_bytes=4, scratch_bytes=4 * side**2, slab_factor=2)

    def add(self, slab: Array, sign: float = 1.0) -> None:
        np.fill_diagonal(self.total, self.total.diagonal() + sign * blas.column_squares(slab))
        if self._lines >= FLOAT32_LINES:
            self._flush()
            self._sums[:], self._lines = 0.0, 0
        with np.errstate(over="ignore"):
            blas.add_gram(self._sums, slab.astype(np.float32), sign)
        self._lines += len(slab)

    def _flush(self) -> None:
        with np.errstate(invalid="ignore"):
            self._float32_diagonal += self._sums.diagonal()
            np.fill_diagonal(self._sums, 0.0)
            self.total += self._sums

    def result(self) -> Array:
        self._flush()
        diagonal = self.total.diagonal().copy()
        if not (np.abs(self._float32_diagonal - diagonal) <= LARGEST_GAP * np.abs(diagonal)).all():
            self.total[:] = np.nan
            np.fill_diagonal(self.total, diagonal)
        return self.total


class IntegerProduct(SymmetricProduct):
    """For whole numbers below 4,096: at float32's speed, and exact, since the sums move on before they can round.

    In whatever order BLAS adds, no partial sum exceeds the sum over the lines of their largest squares.
    """

    needs_integers = True

    def __init__(self, total: Array) -> None:
        self.total, self._sums, self._bound = total, np.zeros(total.shape, np.float32, order="F"), 0.0

    @staticmethod
    def name() -> str:
        return "BLAS on exact integers"

    @staticmethod
    def cost(side: int) -> ProductCost:
        return ProductCost(side**2 / 2, value_bytes=4, scratch_bytes=4 * side**2)

    def add(self, slab: Array, sign: float = 1.0) -> None:
        slab = slab.astype(np.float32, copy=False)
        largest = float(max(slab.max(), -slab.min(), 1.0)) ** 2
        for span in blas.spans(len(slab), int(LARGEST_EXACT // largest)):
            growth = largest * (span.stop - span.start)
            if self._bound + growth > LARGEST_EXACT:
                self.total += self._sums
                self._sums[:], self._bound = 0.0, 0.0
            blas.add_gram(self._sums, slab[span], sign)
            self._bound += growth

    def result(self) -> Array:
        self.total += self._sums
        return self.total


class SparseProduct(SymmetricProduct):
    """For CSR slabs. It visits each pair of non-zeros in a line once, where SciPy's own product does so four times.

    The indices must be sorted, distinct and in range. Sources see to that as they read.
    """

    is_direct = True

    @staticmethod
    def name() -> str:
        library = native.library()
        return f"the native sparse kernel for {library.instructions}" if library else "SciPy's sparse kernels"

    @staticmethod
    def most_waiting(side: int) -> int:
        """The slabs whose centring may be put off, since it visits the whole total. Each keeps about three rows."""
        return 5 + side // 200

    @staticmethod
    def cost(side: int) -> ProductCost:
        scratch = 8 * side * (1 + 3 * SparseProduct.most_waiting(side))
        return ProductCost(side**2, scratch_bytes=scratch, pair_seconds=2e-9 if native.library() else 1e-8)

    def add(self, slab: Sparse, sign: float = 1.0) -> None:
        """Threads take disjoint columns of the total, so they need no copies, and timing cannot change the bits."""
        total, library = self.total, native.library()
        assert total.flags.f_contiguous and total.shape == (slab.shape[1],) * 2 and slab.nnz < 2**31
        if not slab.nnz:
            return
        pairs = _NativePairs(slab, library) if library else _SciPyPairs(slab)
        # A thread may hold a column of sums, and together these must not outgrow the slab.
        count = int(min(threads.allowed(), pairs.before_column[-1] // BATCH + 1, 8 + slab.nnz // len(total)))
        edges = pairs.before_column.searchsorted(np.arange(count + 1) * pairs.before_column[-1] // count).tolist()
        threads.side_by_side([partial(pairs.add, total, sign, count, *ends) for ends in pairwise(edges)], count)


class _NativePairs:
    """The non-zeros by column, for c/sparse.c. Takes 8 bytes for each."""

    def __init__(self, rows: Sparse, library: native.Library) -> None:
        self._library, side = library, rows.shape[1]
        pointers, indices = (np.require(each, np.int32, ["C", "A"]) for each in (rows.indptr, rows.indices))
        self.before_column = np.zeros(side + 1, np.int64)
        lists = np.zeros(side + 2, np.int32), np.zeros(side, np.int64), np.empty((rows.nnz, 2), np.int32)
        library.call("sparse_by_column", *rows.shape, pointers, indices, *lists)
        np.cumsum(lists[1], out=self.before_column[1:])
        self._arrays = indices, np.require(rows.data, np.float64, ["C", "A"]), *lists

    def add(self, total: Array, sign: float, shares: int, left: int, right: int) -> None:
        self._library.call(
            "sparse_add", left, right, len(total), float(sign), *self._arrays, np.zeros(len(total)), total
        )


class _SciPyPairs:
    """The non-zeros by column. Each one's partners are itself and those to its right in its row.

    This takes the kernels behind SciPy's indexing, scaling and `toarray`, since its public calls cannot add in place,
    and NumPy's `repeat` and `add.at` hold the GIL.
    """

    def __init__(self, rows: Sparse) -> None:
        self._values, self._columns = rows.data, rows.indices.astype(np.int32, copy=False)
        by_column = with_values(rows, np.arange(rows.nnz, dtype=np.int32)).tocsc()
        self.column_starts = by_column.indptr
        self._first, self._stop = by_column.data, rows.indptr[1:].astype(np.int32).take(by_column.indices)
        self.before = np.zeros(rows.nnz + 1, np.int64)
        np.cumsum(self._stop - self._first, out=self.before[1:])
        self.before_column = self.before[self.column_starts]

    def add(self, whole: Array, sign: float, shares: int, left: int, right: int) -> None:
        """Add the pairs of the columns from `left` up to `right`, as one of `shares` threads."""
        from scipy.sparse import _sparsetools as kernels

        transposed, width, before = whole.T, len(whole), self.before
        (start, stop), batch = self.column_starts[[left, right]], min(BATCH, len(self._first) // shares + 1)
        cuts = np.unique(np.append(before.searchsorted(np.arange(before[start], before[stop], batch)), stop))
        longest = np.diff(before[cuts]).max(initial=0)
        columns, products = np.empty(longest, np.int32), np.empty(longest)
        for low, high in pairwise(cuts.tolist()):
            # As row pointers, these make every other row one non-zero's partners.
            bounds = np.column_stack([self._first[low:high], self._stop[low:high]]).ravel()
            even = np.arange(0, len(bounds), 2, dtype=np.int32)
            kernels.csr_row_index(len(even), even, bounds, self._columns, self._values, columns, products)
            pointers = (before[low : high + 1] - before[low]).astype(np.int32)
            factors = sign * self._values.take(self._first[low:high])
            kernels.csr_scale_rows(len(even), width, pointers, columns, products, factors)
            first, last = self._columns[self._first[[low, high - 1]]].tolist()
            by_column = pointers[self.column_starts[first : last + 2].clip(low, high) - low]
            total = transposed[first : last + 1]
            # Where an entry gets many terms, they are summed apart first, or rounding would grow with the whole run.
            part = np.zeros(total.shape) if total.size <= pointers[-1] else total
            kernels.csr_todense(len(total), width, by_column, columns, products, part)
            if part is not total:
                total += part
