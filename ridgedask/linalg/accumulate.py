"""Accumulate a summary in place, one float64 slab of rows at a time."""

import numpy as np

from ridgedask.linalg import blas
from ridgedask.linalg.integers import MOST_VECTORS, NativeIntegerProduct, shift_to_mean, small_integers, times
from ridgedask.linalg.moments import GramMoments, Mean, QRMoments, centre, centred
from ridgedask.linalg.products import Float64Product, SparseProduct, SymmetricProduct
from ridgedask.linalg.sparse import Sparse, crowded_columns, dense_spans, scaled_rows, with_values
from ridgedask.model import Array

# Up to this many targets ride in X's symmetric product, which is cheaper than a second product.
FUSED_TARGETS = 16
# The shift is renewed when the weight has grown this much, which caps the cancellation at four bits.
WEIGHT_GROWTH = 16.0


class SlabBuffer:
    """Reused float64 scratch space, so that converting a slab touches no fresh pages."""

    def __init__(self) -> None:
        self._memory = np.empty(0)

    def release(self) -> None:
        self._memory = np.empty(0)

    def take_like(self, block: Array) -> Array:
        return self.take(len(block), block.shape[1], runs_down_columns(block))

    def take(self, rows: int, columns: int, column_major: bool) -> Array:
        return self.take_flat(rows * columns).reshape((rows, columns), order="F" if column_major else "C")

    def take_flat(self, size: int) -> Array:
        if self._memory.size < size:
            self._memory = np.empty(size)
        return self._memory[:size]


def runs_down_columns(block: Array) -> bool:
    """Whether a copy is faster into a column-major slab."""
    return abs(block.strides[0]) < abs(block.strides[1])


def _positive_rows(y: Array, weights: Array | None) -> int:
    return len(y) if weights is None else int(np.count_nonzero(weights))


class GramAccumulator:
    """Products of Z = √s [X - shift | 1 | y - shift], whose column of ones gives the sums.

    With `gram=False`, XᵀX is left out (0 x 0), for further targets of rows that were already summarised.
    """

    def __init__(
        self, features: int, targets: int, buffer: SlabBuffer, gram: bool, product: type[SymmetricProduct]
    ) -> None:
        self._features, self._buffer = features, buffer
        self._rows, self._positive, self._weight, self._weight_at_shift = 0, 0, 0.0, 0.0
        width = features + 1 + targets
        self._shift = np.zeros(width)
        is_fused = gram and product.is_direct and targets <= FUSED_TARGETS
        self._fused = np.zeros((width, width), order="F") if is_fused else None
        if self._fused is None:
            self._xx = np.zeros((features, features) if gram else (0, 0), order="F")
            self._cross = np.zeros((features + 1, targets + 1), order="F")  # [X | 1]ᵀ [1 | y]
        else:
            self._xx = self._fused[:features, :features]
            self._cross = self._fused[features:, : features + 1].T
        self._product = product(self._xx if self._fused is None else self._fused)
        self._yy = np.zeros(targets)

    def add(self, x: Array, y: Array, weights: Array | None) -> None:
        """Add x (m, p) and y (m, t), of any real dtype. Costs m p² + 2 m p t flops."""
        weight = float(len(x) if weights is None else weights.sum())
        if self._weight + weight > WEIGHT_GROWTH * self._weight_at_shift:
            slab = self._joined(x, y)
            self._move_shift(centre(slab, weights, slab), weight)
        if self._fused is None or not self._product.add_shifted(x, y, self._shift, weights, self._buffer.take_flat):
            slab = self._joined(x, y)
            slab -= self._shift
            if weights is not None:
                slab *= np.sqrt(weights)[:, None]
            self._multiply(slab, 1.0)
        self._rows += len(x)
        self._positive += _positive_rows(y, weights)
        self._weight += weight

    def _joined(self, x: Array, y: Array) -> Array:
        """[x | 1 | y] in float64."""
        ones = self._features
        slab = self._buffer.take(len(x), len(self._shift), runs_down_columns(x))
        np.copyto(slab[:, :ones], x)
        np.copyto(slab[:, ones + 1 :], y)
        slab[:, ones] = 1.0
        return slab

    def _multiply(self, slab: Array, sign: float) -> None:
        ones = self._features
        if self._fused is not None:
            self._product.add(slab, sign)
            return
        self._product.add(slab[:, :ones], sign)
        blas.add_product(self._cross, slab[:, : ones + 1].T, slab[:, ones:], sign)
        self._yy += sign * blas.column_squares(slab[:, ones + 1 :])

    def _remove_mean(self) -> Mean:
        """Centre the products in place, by taking out the one row that carries the mean."""
        if not self._weight:
            return Mean.zero(len(self._shift))
        remainder = np.concatenate([self._cross[:, 0], self._cross[-1, 1:]]) / self._weight
        self._multiply(np.sqrt(self._weight) * remainder[None, :], -1.0)
        self._cross[:, 0] = self._cross[-1, :] = 0.0
        return Mean(self._shift, remainder)

    def _move_shift(self, incoming: Mean, incoming_weight: float) -> None:
        mean = self._remove_mean()
        self._shift = mean.blend(self._weight, incoming, incoming_weight).value
        self._shift[self._features] = 0.0
        if self._weight:
            row = (mean.shift - self._shift) + mean.remainder
            self._multiply(np.sqrt(self._weight) * row[None, :], 1.0)
        self._weight_at_shift = self._weight + incoming_weight

    def is_finite(self) -> bool:
        return bool(np.isfinite(self._xx.diagonal()).all() and np.isfinite(self._cross[:, 0]).all())

    def result(self) -> GramMoments:
        """The summary, which takes over the accumulator's memory."""
        ones, mean = self._features, self._remove_mean()
        total = self._product.result()
        yy = self._yy if self._fused is None else total.diagonal()[ones + 1 :].copy()
        moments = blas.mirror(self._xx), self._cross[:-1, 1:], yy
        return GramMoments(
            self._rows, self._weight, mean[:ones], mean[ones + 1 :], *moments, positive_rows=self._positive
        )


class QRAccumulator:
    """A triangular factor, updated with each centred slab and the one row that joins the two means."""

    def __init__(self, features: int, targets: int, buffer: SlabBuffer) -> None:
        self._buffer, self._rows, self._positive, self._weight = buffer, 0, 0, 0.0
        self._x_mean, self._y_mean = Mean.zero(features), Mean.zero(targets)
        self._upper = np.zeros((features, features), order="F")
        self._rotated = np.zeros((features, targets), order="F")
        self._unexplained = np.zeros(targets)

    def add(self, x: Array, y: Array, weights: Array | None) -> None:
        """Add x (m, p) and y (m, t), of any real dtype. Costs 2 m p² + 4 m p t flops."""
        features, targets = self._rotated.shape
        slab = self._buffer.take(len(x) + 1, features + targets, column_major=True)
        rows, values = slab[:, :features], slab[:, features:]
        x_mean, y_mean = centre(x, weights, rows[1:]), centre(y, weights, values[1:])
        if weights is not None:
            slab[1:] *= np.sqrt(weights)[:, None]
        weight = float(len(x) if weights is None else weights.sum())
        root = np.sqrt(weight / (weight + self._weight) * self._weight) if weight else 0.0
        rows[0], values[0] = root * (x_mean - self._x_mean), root * (y_mean - self._y_mean)
        blas.absorb_rows(self._upper, self._rotated, rows, values)
        self._unexplained += blas.column_squares(values)
        self._x_mean = self._x_mean.blend(self._weight, x_mean, weight)
        self._y_mean = self._y_mean.blend(self._weight, y_mean, weight)
        self._rows += len(x)
        self._positive += _positive_rows(y, weights)
        self._weight += weight

    def is_finite(self) -> bool:
        return bool(np.isfinite(blas.column_squares(self._upper)).all())

    def result(self) -> QRMoments:
        moments = self._upper, self._rotated, self._unexplained
        return QRMoments(self._rows, self._weight, self._x_mean, self._y_mean, *moments, positive_rows=self._positive)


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
        self._rows, self._positive, self._weight = 0, 0, 0.0
        self._x_mean, self._y_mean = Mean.zero(features), Mean.zero(targets)
        self._xx = np.zeros((features, features) if gram else (0, 0), order="F")
        self._xy, self._yy = np.zeros((features, targets), order="F"), np.zeros(targets)
        self._waiting: list[tuple[Array, Array]] = []
        self._uses_upper = False

    def add(self, x: Sparse, y: Array, weights: Array | None) -> None:
        """Add CSR x (m, p) and y (m, t). Costs a product for each pair of non-zeros in a row."""
        self._rows += len(y)
        self._positive += _positive_rows(y, weights)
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
            SparseProduct(self._xx).add(thin)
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
                Float64Product(self._xx).add(z)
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
        if len(self._waiting) > SparseProduct.most_waiting(len(self._xx)):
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
        moments = blas.mirror(xx), self._xy, self._yy
        return GramMoments(self._rows, self._weight, self._x_mean, self._y_mean, *moments, positive_rows=self._positive)


class IntegerGramAccumulator(SparseGramAccumulator):
    """Multiplies each dense slab about the integers nearest its means, and joins it to the rest as a sparse one is."""

    def add(self, x: Array, y: Array, weights: Array | None) -> None:
        """Add x (m, p) and y (m, t). Only unweighted small integers are spared a float64 copy."""
        self._rows += len(y)
        self._positive += _positive_rows(y, weights)
        whole = small_integers(x) if weights is None else None
        weights = np.ones(len(y)) if weights is None else weights
        if not (weight := float(weights.sum())):
            return
        roots, (y, y_mean) = np.sqrt(weights), centred(y, weights)
        y *= roots[:, None]
        if whole is None:
            z, x_mean = centred(x, weights)
            z *= roots[:, None]
            Float64Product(self._xx).add(z)
            x_left = np.zeros(x.shape[1])
        else:
            z, x_mean = whole, shift_to_mean(whole, weights)
            NativeIntegerProduct(self._xx).add(whole)
            x_left = x_mean.remainder
        if whole is None or y.shape[1] > MOST_VECTORS:
            self._xy += z.T @ y
        else:
            self._xy += np.column_stack([times(whole.T, target) for target in y.T])
        self._yy += blas.column_squares(y)
        self._join(weight, x_mean, y_mean, x_left, roots @ y / weight)


def summary_accumulator(
    kind: str,
    features: int,
    targets: int,
    buffer: SlabBuffer,
    is_sparse: bool = False,
    product: type[SymmetricProduct] = Float64Product,
) -> GramAccumulator | QRAccumulator | SparseGramAccumulator:
    """The kind is "gram", "qr", or "cross" for a Gram summary without XᵀX. `product` multiplies dense slabs."""
    if is_sparse:
        return SparseGramAccumulator(features, targets, gram=kind == "gram")
    if kind == "qr":
        return QRAccumulator(features, targets, buffer)
    if kind == "gram" and product is NativeIntegerProduct:
        return IntegerGramAccumulator(features, targets)
    return GramAccumulator(features, targets, buffer, kind == "gram", product)
