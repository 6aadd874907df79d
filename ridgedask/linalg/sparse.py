"""Sparse slabs: which columns may stay sparse, their symmetric product, and the summary of their rows."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ridgedask.linalg import blas, threads
from ridgedask.linalg.blas import spans
from ridgedask.linalg.moments import GramMoments, Mean, centred
from ridgedask.model import Array

# A SciPy array in CSR or CSC form.
Sparse = Any

# From this share of non-zeros, BLAS multiplies a column faster with its zeros than SciPy does without.
FASTER_DENSE = 0.08
# mean² <= share * mean square, so raw squares are at most 4/3 of the centred ones, and nothing cancels.
SAFE_SHARE = 0.25


def with_values(x: Sparse, values: Array) -> Sparse:
    """Other values in the same places. The indices are shared."""
    return type(x)((values, x.indices, x.indptr), shape=x.shape)


def scaled_rows(x: Sparse, factors: Array) -> Sparse:
    """diag(factors) x, for CSR."""
    return with_values(x, x.data * np.repeat(factors, np.diff(x.indptr)))


def crowded_columns(x: Sparse, weights: Array) -> Array:
    """A mask (c,) of the columns of x (m, c) that are too full, by count or by weight, for raw sparse sums."""
    pattern = with_values(x, np.ones(x.nnz)).T
    is_slow = pattern @ np.ones(len(weights)) > FASTER_DENSE * len(weights)
    crowded: Array = is_slow | (pattern @ weights > SAFE_SHARE * weights.sum())
    return crowded


def dense_spans(x: Sparse, lines: int, breadth: int) -> Iterator[slice]:
    """Spans of `lines` whose dense values take about as much memory as the slab x does."""
    return spans(lines, max(max(2 * x.nnz, 2**12) // max(breadth, 1), 1))


def shifted_columns(x: Sparse, shift: Array) -> Sparse:
    """x - shift for CSR (m, p), which fills the columns whose shift (p,) is not zero."""
    rows, columns = x.shape[0], np.flatnonzero(shift).astype(x.indices.dtype)
    if not len(columns):
        return x
    pointers = len(columns) * np.arange(rows + 1, dtype=columns.dtype)
    return x - csr_array((np.tile(shift[columns], rows), np.tile(columns, rows), pointers), shape=x.shape)


def centred_product(x: Sparse, mean: Mean, coef: Array) -> Array:
    """(x - mean) coef, for CSR (m, p) and coef (p, t).

    A column that is half zeros is as large after centring as its mean, so only the others are shifted first.
    """
    early = np.where(2 * np.bincount(x.indices, minlength=x.shape[1]) > x.shape[0], mean.shift, 0.0)
    product: Array = shifted_columns(x, early) @ coef
    product -= ((mean.shift - early) + mean.remainder) @ coef
    return product


# The symmetric product of a sparse matrix, added in place to a dense triangle.
#
# SciPy's own product visits every pair of non-zeros in a row four times: in both orders, to count and then to
# multiply. Here each is visited once. That takes the kernels behind SciPy's indexing, scaling and `toarray`, since
# its public calls cannot add in place, and NumPy's `repeat` and `add.at` hold the GIL.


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


# Updates of rank one wait until there are this many, since each visits the whole matrix.
MOST_WAITING = 6


def _mean_of(x: Sparse, weights: Array, strips: list[slice]) -> Mean:
    mean, weight = Mean.zero(x.shape[1]), 0.0
    for strip in strips:
        strip_weight = float(weights[strip].sum())
        mean = mean.blend(weight, centred(x[strip].toarray(), weights[strip])[1], strip_weight)
        weight += strip_weight
    return mean


class SparseGramAccumulator:
    """In each slab, the crowded columns are centred as dense values, and the others are multiplied as they are.

    The slab's own mean is then taken out, and the pairwise update joins it to the rest. Until the end, a product
    of two columns may lie in either triangle. With `gram=False`, XᵀX is left out (0 x 0).
    """

    def __init__(self, features: int, targets: int, gram: bool = True) -> None:
        self._rows, self._weight = 0, 0.0
        self._x_mean, self._y_mean = Mean.zero(features), Mean.zero(targets)
        self._xx = np.zeros((features, features) if gram else (0, 0), order="F")
        self._xy, self._yy = np.zeros((features, targets), order="F"), np.zeros(targets)
        self._waiting: list[tuple[Array, Array]] = []
        self._uses_upper = False

    def add(self, x: Sparse, y: Array, weights: Array | None) -> None:
        """Add CSR x (m, p) and y (m, t). Costs a product for each pair of non-zeros in a row."""
        self._rows += len(y)
        is_weighted, weights = weights is not None, np.ones(len(y)) if weights is None else weights
        if not (weight := float(weights.sum())):
            return
        roots, (y, y_mean) = np.sqrt(weights), centred(y, weights)
        y *= roots[:, None]
        crowded = crowded_columns(x, weights)
        crowded |= crowded.mean() > 0.5
        thin = x
        if crowded.any():
            thin = with_values(x, np.where(crowded[x.indices], 0.0, x.data)).copy()
            thin.eliminate_zeros()
        thin = scaled_rows(thin, roots) if is_weighted else thin
        if self._xx.size:
            add_sparse_gram(self._xx, thin)
        self._xy += thin.T @ y
        self._yy += blas.column_squares(y)
        x_mean = Mean(np.zeros(len(crowded)), thin.T @ roots / weight)
        taken_out = x_mean.remainder.copy()
        if crowded.any():
            columns = np.flatnonzero(crowded)
            mean, taken_out[columns] = self._add_crowded(x, columns, thin, y, weights)
            x_mean.shift[columns], x_mean.remainder[columns] = mean.shift, mean.remainder + taken_out[columns]
        self._join(weight, x_mean, y_mean, taken_out, roots @ y / weight)

    def _add_crowded(self, x: Sparse, columns: Array, thin: Sparse, y: Array, weights: Array) -> tuple[Mean, Array]:
        """Also returns the mean that these columns were shifted by, and the mean that its rounding left."""
        full, strips = x[:, columns], list(dense_spans(x, len(y), len(columns)))
        mean, sums = _mean_of(full, weights, strips), np.zeros(len(columns))
        for strip in strips:
            z, roots = full[strip].toarray(), np.sqrt(weights[strip])
            mean.subtract_from(z, out=z)
            z *= roots[:, None]
            sums += roots @ z
            self._xy[columns] += z.T @ y[strip]
            if len(columns) == len(self._xx):
                blas.add_gram(self._xx, z)
            elif self._xx.size:
                self._uses_upper, others = True, thin[strip].T
                for group in dense_spans(x, len(columns), 2 * len(self._xx)):
                    products = others @ z[:, group]
                    products[columns[group.start :]] = np.tril(z[:, group.start :].T @ z[:, group])
                    self._xx[:, columns[group]] += products
        return mean, sums / weights.sum()

    def _join(self, weight: float, x_mean: Mean, y_mean: Mean, x_left: Array, y_left: Array) -> None:
        """The slab's products were taken about a point that is `x_left` and `y_left` from its means."""
        y_mean = Mean(y_mean.shift, y_mean.remainder + y_left)
        root = np.sqrt(self._weight / (self._weight + weight) * weight)
        x_rows = root * (x_mean - self._x_mean), np.sqrt(weight) * x_left
        y_rows = root * (y_mean - self._y_mean), np.sqrt(weight) * y_left
        for sign, x_row, y_row in zip((1.0, -1.0), x_rows, y_rows, strict=True):
            blas.add_product(self._xy, x_row[:, None], y_row[None, :], sign)
            self._yy += sign * y_row**2
        self._waiting.append(x_rows)
        if len(self._waiting) == MOST_WAITING:
            self._update()
        self._x_mean = self._x_mean.blend(self._weight, x_mean, weight)
        self._y_mean = self._y_mean.blend(self._weight, y_mean, weight)
        self._weight += weight

    def _update(self) -> None:
        for sign, rows in zip((1.0, -1.0), zip(*self._waiting, strict=True), strict=False):
            blas.add_gram(self._xx, np.array(rows), sign)
        self._waiting.clear()

    def is_finite(self) -> bool:
        return bool(np.isfinite(self._xx.diagonal()).all() and np.isfinite(self._x_mean.remainder).all())

    def result(self) -> GramMoments:
        """The summary, which takes over the accumulator's memory."""
        self._update()
        xx = self._xx
        for span in blas.spans(len(xx) * self._uses_upper, 64):
            xx[span, span] += np.triu(xx[span, span], 1).T
            xx[span.stop :, span] += xx[span, span.stop :].T
        return GramMoments(self._rows, self._weight, self._x_mean, self._y_mean, blas.mirror(xx), self._xy, self._yy)
