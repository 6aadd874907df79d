"""Accumulate a summary in place, one float64 slab of rows at a time."""

import numpy as np

from ridgedask.linalg import blas
from ridgedask.linalg.moments import GramMoments, Mean, QRMoments, centre, centred
from ridgedask.linalg.sparse import SparseGramAccumulator
from ridgedask.model import Array

# Up to this many targets ride in X's symmetric product, which is cheaper than a second product.
FUSED_TARGETS = 16
# The shift is renewed when the weight has grown this much, which caps the cancellation at four bits.
WEIGHT_GROWTH = 16.0


class SlabBuffer:
    """Reused float64 scratch space, so that converting a slab touches no fresh pages."""

    def __init__(self) -> None:
        self._memory = np.empty(0)

    def take_like(self, block: Array) -> Array:
        return self.take(len(block), block.shape[1], runs_down_columns(block))

    def take(self, rows: int, columns: int, column_major: bool) -> Array:
        if self._memory.size < rows * columns:
            self._memory = np.empty(rows * columns)
        return self._memory[: rows * columns].reshape((rows, columns), order="F" if column_major else "C")


def runs_down_columns(block: Array) -> bool:
    """Whether a copy is faster into a column-major slab."""
    return abs(block.strides[0]) < abs(block.strides[1])


class GramAccumulator:
    """Products of Z = √s [X - shift | 1 | y - shift], whose column of ones gives the sums.

    With `gram=False`, XᵀX is left out (0 x 0), for further targets of rows that were already summarised.
    """

    def __init__(self, features: int, targets: int, buffer: SlabBuffer, gram: bool = True) -> None:
        self._features, self._buffer = features, buffer
        self._rows, self._weight, self._weight_at_shift = 0, 0.0, 0.0
        width = features + 1 + targets
        self._shift = np.zeros(width)
        self._fused = np.zeros((width, width), order="F") if gram and targets <= FUSED_TARGETS else None
        if self._fused is None:
            self._xx = np.zeros((features, features) if gram else (0, 0), order="F")
            self._cross = np.zeros((features + 1, targets + 1), order="F")  # [X | 1]ᵀ [1 | y]
        else:
            self._xx = self._fused[:features, :features]
            self._cross = self._fused[features:, : features + 1].T
        self._yy = np.zeros(targets)

    def add(self, x: Array, y: Array, weights: Array | None) -> None:
        """Add x (m, p) and y (m, t), of any real dtype. Costs m p² + 2 m p t flops."""
        ones = self._features
        slab = self._buffer.take(len(x), len(self._shift), runs_down_columns(x))
        np.copyto(slab[:, :ones], x)
        np.copyto(slab[:, ones + 1 :], y)
        slab[:, ones] = 1.0
        weight = float(len(x) if weights is None else weights.sum())
        if self._weight + weight > WEIGHT_GROWTH * self._weight_at_shift:
            self._move_shift(centred(slab, weights)[1], weight)
        slab -= self._shift
        if weights is not None:
            slab *= np.sqrt(weights)[:, None]
        self._multiply(slab, 1.0)
        self._rows += len(x)
        self._weight += weight

    def _multiply(self, slab: Array, sign: float) -> None:
        ones = self._features
        if self._fused is not None:
            blas.add_gram(self._fused, slab, sign)
            return
        blas.add_gram(self._xx, slab[:, :ones], sign)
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
        yy = self._yy if self._fused is None else self._fused.diagonal()[ones + 1 :].copy()
        moments = blas.mirror(self._xx), self._cross[:-1, 1:], yy
        return GramMoments(self._rows, self._weight, mean[:ones], mean[ones + 1 :], *moments)


class QRAccumulator:
    """A triangular factor, updated with each centred slab and the one row that joins the two means."""

    def __init__(self, features: int, targets: int, buffer: SlabBuffer) -> None:
        self._buffer, self._rows, self._weight = buffer, 0, 0.0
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
        self._weight += weight

    def is_finite(self) -> bool:
        return bool(np.isfinite(blas.column_squares(self._upper)).all())

    def result(self) -> QRMoments:
        moments = self._upper, self._rotated, self._unexplained
        return QRMoments(self._rows, self._weight, self._x_mean, self._y_mean, *moments)


def summary_accumulator(
    kind: str, features: int, targets: int, buffer: SlabBuffer, is_sparse: bool = False
) -> GramAccumulator | QRAccumulator | SparseGramAccumulator:
    """The kind is "gram", "qr", or "cross" for a Gram summary without XᵀX. QR takes no sparse slabs."""
    if is_sparse:
        return SparseGramAccumulator(features, targets, gram=kind == "gram")
    if kind == "qr":
        return QRAccumulator(features, targets, buffer)
    return GramAccumulator(features, targets, buffer, gram=kind == "gram")
