"""Accumulate a Gram summary in place, one sparse tile of rows at a time."""

import numpy as np

from ridgedask.linalg import blas
from ridgedask.linalg.means import Mean, centred
from ridgedask.linalg.moments import GramMoments
from ridgedask.linalg.sparse.pairs import add_sparse_gram
from ridgedask.linalg.sparse.tiles import Sparse, crowded_columns, dense_spans, scaled_rows, with_values
from ridgedask.model import Array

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
    """In each tile, the crowded columns are centred as dense values, and the others are multiplied as they are.

    The tile's own mean is then taken out, and the pairwise update joins it to the rest. Until the end, a product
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
        """The tile's products were taken about a point that is `x_left` and `y_left` from its means."""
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
