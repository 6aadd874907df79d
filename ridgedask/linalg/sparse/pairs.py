"""The symmetric product of a sparse matrix, added in place to a dense triangle.

SciPy's own product visits every pair of non-zeros in a row four times: in both orders, to count and then to
multiply. Here each is visited once. That takes the kernels behind SciPy's indexing, scaling and `toarray`, since
its public calls cannot add in place, and NumPy's `repeat` and `add.at` hold the GIL.
"""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from ridgedask.linalg import threads
from ridgedask.linalg.sparse.tiles import Sparse, with_values
from ridgedask.model import Array

# This many pairs stay in the cache, and fewer are not worth a thread.
BATCH = 2**16


class _Pairs:
    """The non-zeros by column. Each one's partners are itself and those to its right in its row."""

    def __init__(self, rows: Sparse) -> None:
        self._values, self._columns = rows.data, rows.indices.astype(np.int32, copy=False)
        by_column = with_values(rows, np.arange(rows.nnz, dtype=np.int32)).tocsc()
        self.column_starts = by_column.indptr
        self._first, self._stop = by_column.data, rows.indptr[1:].astype(np.int32).take(by_column.indices)
        self.before = np.zeros(rows.nnz + 1, np.int64)
        np.cumsum(self._stop - self._first, out=self.before[1:])

    def add(self, transposed: Array, start: int, stop: int, batch: int) -> None:
        """Add the pairs of these non-zeros, each to the row of `transposed` that is its column."""
        from scipy.sparse import _sparsetools as kernels

        width, before = len(transposed), self.before
        cuts = np.unique(np.append(before.searchsorted(np.arange(before[start], before[stop], batch)), stop))
        longest = np.diff(before[cuts]).max(initial=0)
        columns, products = np.empty(longest, np.int32), np.empty(longest)
        for low, high in pairwise(cuts.tolist()):
            # As row pointers, these make every other row one non-zero's partners.
            bounds = np.column_stack([self._first[low:high], self._stop[low:high]]).ravel()
            even = np.arange(0, len(bounds), 2, dtype=np.int32)
            kernels.csr_row_index(len(even), even, bounds, self._columns, self._values, columns, products)
            pointers = (before[low : high + 1] - before[low]).astype(np.int32)
            factors = self._values.take(self._first[low:high])
            kernels.csr_scale_rows(len(even), width, pointers, columns, products, factors)
            first, last = self._columns[self._first[[low, high - 1]]].tolist()
            by_column = pointers[self.column_starts[first : last + 2].clip(low, high) - low]
            total = transposed[first : last + 1]
            # Where an entry gets many terms, they are summed apart first, or rounding would grow with the whole run.
            part = np.zeros(total.shape) if total.size <= pointers[-1] else total
            kernels.csr_todense(len(total), width, by_column, columns, products, part)
            if part is not total:
                total += part


def add_sparse_gram(total: Array, rows: Sparse) -> None:
    """Lower triangle of the column-major total (p, p) += rowsᵀ rows, for CSR (m, p).

    Threads take disjoint columns, so they need no copies of it, and their timing cannot change the bits.
    """
    assert total.flags.f_contiguous and total.shape == (rows.shape[1],) * 2 and rows.nnz < 2**31
    if not rows.nnz:
        return
    pairs = _Pairs(rows)
    by_column = pairs.before[pairs.column_starts]
    count = int(min(threads.allowed(), by_column[-1] // BATCH + 1))
    edges = pairs.column_starts[by_column.searchsorted(np.arange(count + 1) * by_column[-1] // count)].tolist()
    batch = min(BATCH, rows.nnz // count + 1)
    if count == 1:
        return pairs.add(total.T, 0, rows.nnz, batch)
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda ends: pairs.add(total.T, ends[0], ends[1], batch), pairwise(edges)))
