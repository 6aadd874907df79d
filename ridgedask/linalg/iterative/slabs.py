"""What the passes of conjugate gradients do with each slab of X.

A slab's lines are its rows in the primal, and its columns in the dual. With L the lines and W their weights, both forms
sum Lᵀ W L V for a few vectors V. Each fold has its own column of weights.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas, native
from ridgedask.linalg.accumulate import QRAccumulator, SlabBuffer
from ridgedask.linalg.diagonals import DiagonalMoments
from ridgedask.linalg.moments import Mean, centre
from ridgedask.linalg.scores import Scoring
from ridgedask.linalg.sparse import dense_spans, shifted_columns, with_values
from ridgedask.linalg.validation.folds import Parts
from ridgedask.model import Array

# Dense lines are converted about this many values at a time, so that their second product finds them in the cache.
CACHED_VALUES, LEAST_LINES = 2**16, 16

# A NumPy array, or a SciPy one in CSR or CSC form.
Slab = Any


def _sparse_kernel(name: str, lines: Slab, by_line: Array, by_index: Array, *others: Array | None) -> bool:
    """False if the native library cannot do it. The arrays that it writes to must be C-ordered."""
    if not (issparse(lines) and lines.indices.dtype == lines.indptr.dtype == np.int32 and (found := native.library())):
        return False
    assert lines.format == "csr" and lines.shape == (len(by_line), len(by_index))
    assert by_line.shape[1] == by_index.shape[1] and lines.dtype == by_line.dtype == by_index.dtype == np.float64
    arrays = lines.indptr, lines.indices, lines.data, by_line, by_index, *others
    found.call(name, *by_line.shape, *(each if each is None else np.require(each, None, ["C", "A"]) for each in arrays))
    return True


def times(lines: Slab, vectors: Array) -> Array:
    """Dense or CSR lines (m, breadth) @ vectors (breadth, k)."""
    out = np.empty((lines.shape[0], vectors.shape[1]))
    return out if _sparse_kernel("sparse_times", lines, out, vectors) else lines @ vectors


def add_transposed(total: Array, lines: Slab, factors: Array) -> None:
    """C-ordered total (breadth, k) += linesᵀ @ factors (m, k)."""
    if not _sparse_kernel("sparse_add_transposed", lines, factors, total):
        total += lines.T @ factors


def add_round_trip(total: Array, lines: Slab, vectors: Array, values: Array, weights: Array | None) -> None:
    """values (m, k) += lines @ vectors, and then total += linesᵀ @ (weights * values). Both must be C-ordered."""
    if vectors.shape[1] > 1 or not _sparse_kernel("sparse_round_trip", lines, values, vectors, weights, total):
        values += times(lines, vectors)
        add_transposed(total, lines, values if weights is None else weights * values)


def dense_columns(x: Slab, columns: Array) -> Array:
    if not len(columns):
        return np.empty((x.shape[0], 0))
    return x[:, columns].toarray() if issparse(x) else x[:, columns].astype(np.float64)


def column_moments(x: Slab, weights: Array, buffer: SlabBuffer) -> DiagonalMoments:
    """The means and the centred squares of x (m, c). Those of a constant column are exactly zero."""
    (rows, width), weight = x.shape, float(weights.sum())
    if issparse(x):
        sums, raw = x.T @ weights, with_values(x, x.data**2).T @ weights
        mean = Mean(np.zeros(width), sums / (weight or 1.0))
        squares = raw - sums * mean.remainder
        # That difference cancels only in a column that is mostly non-zero.
        full = np.flatnonzero(squares < raw / 2)
        for columns in (full[span] for span in dense_spans(x, len(full), rows)):
            part = column_moments(dense_columns(x, columns), weights, buffer)
            mean.shift[columns], mean.remainder[columns] = part.x_mean.shift, part.x_mean.remainder
            squares[columns] = part.xx
    else:
        z = buffer.take_like(x)
        mean = centre(x, weights, z)
        if (weights != 1).any():
            z *= np.sqrt(weights)[:, None]
        squares = blas.column_squares(z)
    return DiagonalMoments(rows, weight, mean, Mean.zero(0), squares, np.empty((width, 0)), np.empty(0))


@checkpoint_key("RowMoments")
class RowMoments:
    """For each fold: the moments of all columns, and the QR factor of the `unpenalised` ones."""

    def __init__(self, unpenalised: Array, rows: slice) -> None:
        self._unpenalised, self._buffer, self._moments = unpenalised, SlabBuffer(), Parts()
        self._factors: list[QRAccumulator] = []

    def add(self, x: Slab, weights: Array | None) -> None:
        by_fold = np.ones((1, x.shape[0])) if weights is None else np.ascontiguousarray(weights.T)
        block = dense_columns(x, self._unpenalised)
        if block.size and not self._factors:
            self._factors = [QRAccumulator(block.shape[1], 0, self._buffer) for _ in by_fold]
        for fold, own in enumerate(by_fold):
            self._moments += Parts({fold: column_moments(x, own, self._buffer)})
            if block.size:
                self._factors[fold].add(block, block[:, :0], own)

    def is_finite(self) -> bool:
        return all(np.isfinite(each.xx).all() for each in self._moments.values())

    def result(self) -> Parts:
        return Parts({0: self._moments, 1: Parts(enumerate(each.result() for each in self._factors))})


@checkpoint_key("ColumnMoments")
class ColumnMoments:
    """For `weights` (folds, n): the means' two parts and the squares (folds, 3, c), and the `unpenalised` columns."""

    def __init__(self, unpenalised: Array, weights: Array, columns: slice) -> None:
        self._unpenalised, self._weights, self._buffer = unpenalised, weights, SlabBuffer()
        self._moments, self._blocks = list[Array](), list[Array]()

    def add(self, x: Slab, first: int) -> None:
        found = (column_moments(x, own, self._buffer) for own in self._weights)
        self._moments.append(np.array([[each.x_mean.shift, each.x_mean.remainder, each.xx] for each in found]))
        own = self._unpenalised - first
        self._blocks.append(dense_columns(x, own[(own >= 0) & (own < x.shape[1])]))

    def is_finite(self) -> bool:
        return bool(np.isfinite(self._moments[-1]).all())

    def result(self) -> tuple[Array, Array]:
        return np.concatenate(self._moments, axis=2), np.hstack(self._blocks)


@dataclass(frozen=True)
class Targets:
    """A `block` of y's columns. They are solved for less their `shift` and in their `units`, both (t,)."""

    block: slice
    shift: Array
    units: Array

    def scaled(self, y: Array) -> Array:
        return np.subtract(y, self.shift, dtype=np.float64) / self.units

    def scored(self, scoring: Scoring, y: Array, fitted: Array, weights: Array) -> Parts:
        """The sums of each fold that has test `weights` (m, folds), from scaled predictions (m, folds x alphas x t)."""
        fitted = fitted.reshape(len(y), weights.shape[1], -1, len(self.units))
        mean, sums = Mean(self.shift, np.zeros(len(self.shift))), Parts()
        for fold, own in enumerate(weights.T):
            if len(rows := np.flatnonzero(own)):
                sums[fold] = scoring.measure_about(mean, y[rows], [fitted[rows, fold] * self.units], own[rows])
        return sums


class _Lines:
    """Takes slabs as float64 lines, less a shift for each column of X. The pass for the moments has checked them."""

    def __init__(self, vectors: Array) -> None:
        self._vectors, self._buffer = vectors, SlabBuffer()

    def _pieces(self, x: Slab, shift: Array | None, by_rows: bool) -> Iterator[tuple[slice, Slab]]:
        if issparse(x):
            slab = x if shift is None else shifted_columns(x, shift)
            yield slice(None), slab if by_rows else slab.T
            return
        lines = x if by_rows else x.T
        for span in blas.spans(len(lines), max(CACHED_VALUES // lines.shape[1], LEAST_LINES, self._vectors.shape[1])):
            piece = self._buffer.take_like(lines[span])
            np.copyto(piece, lines[span])
            if shift is not None:
                piece -= shift if by_rows else shift[span, None]
            yield span, piece

    def _columns(self, x: Slab, table: Array) -> Iterator[tuple[Array, Slab]]:
        """`table` has a row for each column: its shift, and then the values that are given with the lines."""
        pieces = self._pieces(x, table[:, 0] if table[:, 0].any() else None, False)
        return ((table[span, 1:], lines) for span, lines in pieces)

    def is_finite(self) -> bool:
        return True


class _Product(_Lines):
    """With U = L V: Lᵀ W U (breadth, k), and if it `measures`, below that the sums of W U, W U² and (W U)²."""

    def __init__(self, vectors: Array, folds: Array, measures: bool, lines: slice) -> None:
        super().__init__(vectors)
        self._folds, self._measures = folds, measures
        self._sums = np.zeros((len(vectors) + 3, len(folds)))

    def _add(self, lines: Slab, values: Array, weights: Array | None) -> None:
        """`values` (m, k) holds what U has besides L V."""
        if weights is not None and weights.shape[1] > 1:
            weights = weights.take(self._folds, axis=1)
        add_round_trip(self._sums[:-3], lines, self._vectors, values, weights)
        if self._measures:
            weighted = values if weights is None else weights * values
            self._sums[-3:] += weighted.sum(axis=0), (weighted * values).sum(axis=0), blas.column_squares(weighted)

    def result(self) -> Array:
        return self._sums


class RowProduct(_Product):
    """U also has the `offsets` (k,) added, and with `y`, these `targets` (k,) of it subtracted."""

    def __init__(
        self,
        shift: Array | None,
        coef: Array,
        offsets: Array,
        folds: Array,
        y: Targets | None,
        targets: Array,
        rows: slice,
    ) -> None:
        super().__init__(coef, folds, y is not None, rows)
        self._shift, self._offsets, self._y, self._targets = shift, offsets, y, targets

    def add(self, x: Slab, weights: Array | None, y: Array | None = None) -> None:
        for span, lines in self._pieces(x, self._shift, True):
            values = np.full((lines.shape[0], len(self._offsets)), self._offsets)
            if y is not None and self._y:
                values -= self._y.scaled(y[span]).take(self._targets, axis=1)
            self._add(lines, values, None if weights is None else weights[span])


class ColumnProduct(_Product):
    def add(self, x: Slab, first: int, table: Array) -> None:
        for weights, lines in self._columns(x, table):
            self._add(lines, np.zeros((len(weights), len(self._folds))), weights)


class ColumnCoefficients(_Lines):
    """W L V (c, k), for a run of c columns and one fold."""

    def __init__(self, vectors: Array, columns: slice) -> None:
        super().__init__(vectors)
        self._found: list[Array] = []

    def add(self, x: Slab, first: int, table: Array) -> None:
        self._found += [times(lines, self._vectors) * weights for weights, lines in self._columns(x, table)]

    def result(self) -> Array:
        return np.vstack(self._found)


class RowSquares(_Lines):
    """The diagonal (n,) of the dual's matrix, from each column's weight, and its mean less its shift."""

    def __init__(self, rows: int, columns: slice) -> None:
        super().__init__(np.zeros((rows, 1)))

    def add(self, x: Slab, first: int, table: Array) -> None:
        for beside, lines in self._columns(x, table):
            weights, means = beside[:, :1], beside[:, 1:]
            add_transposed(self._vectors, with_values(lines, lines.data**2) if issparse(lines) else lines**2, weights)
            add_transposed(self._vectors, lines, -2 * weights * means)
            self._vectors += (weights * means**2).sum()

    def result(self) -> Array:
        return self._vectors[:, 0]


class RowScores(_Lines):
    """Each fold's sums over its test rows, for the models of `Targets.scored`."""

    def __init__(
        self, shift: Array | None, coef: Array, offsets: Array, y: Targets, scoring: Scoring, rows: slice
    ) -> None:
        super().__init__(coef)
        self._shift, self._offsets, self._y, self._scoring, self._sums = shift, offsets, y, scoring, Parts()

    def add(self, x: Slab, weights: Array, y: Array) -> None:
        if weights.any():
            fitted = np.vstack([times(lines, self._vectors) for _, lines in self._pieces(x, self._shift, True)])
            self._sums += self._y.scored(self._scoring, y, fitted + self._offsets, weights)

    def result(self) -> Parts:
        return self._sums
