"""Xᵀ S (y - X w - b) with about 19 more bits than float64, at BLAS speed.

Each operand is split into a coarse part, whose products and sums are exact, and a small rest.
Refinement with this gradient converges to the solution of the data as stored, even where the
residual is large, and its last step is then a true measure of the error.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, hstack, issparse

from ridgedask.keys import checkpoint_key
from ridgedask.linalg.accumulate import TileBuffer, runs_down_columns
from ridgedask.linalg.sparse.tiles import Sparse, dense_spans, shifted_columns, with_values
from ridgedask.model import Array

# Two coarse parts take 38 bits, which leaves 15 of a float64's 53 for their sum.
COARSE_BITS = 19
# A sparse tile has no more rows than this, which keeps its sums within those bits.
MOST_EXACT_ROWS = 2**13


def _grid(size: Array) -> Array:
    """Adding this to a value of about `size`, and subtracting it again, keeps its leading bits."""
    return np.ldexp(1.5, np.frexp(size)[1] + 52 - COARSE_BITS)


def _split(values: Array, size: Array) -> Array:
    """[coarse | rest] (m, 2 t), which add up to values (m, t) exactly."""
    grid = _grid(size)
    coarse = (values + grid) - grid
    return np.hstack([coarse, values - coarse])


@dataclass(frozen=True)
class LongSum:
    """A sum with its rounding errors kept beside it, since partial gradients cancel."""

    high: Array
    low: Array

    def __add__(self, other: "LongSum") -> "LongSum":
        high = self.high + other.high
        taken = high - self.high
        lost = (self.high - (high - taken)) + (other.high - taken)
        return LongSum(high, self.low + other.low + lost)

    @property
    def value(self) -> Array:
        return self.high + self.low


@checkpoint_key("ShiftedModel")
@dataclass(frozen=True)
class ShiftedModel:
    """y - y_shift ≈ [X - x_shift | 1] coef, with coef (p + 1, t). `sizes` (p + 1,) are typical values."""

    x_shift: Array
    y_shift: Array
    sizes: Array
    coef: Array


class GradientAccumulator:
    """Sums [X - x_shift | 1]ᵀ S residual, (p + 1, t). Costs 12 p t flops a row."""

    def __init__(self, model: ShiftedModel) -> None:
        self._model, self._buffers = model, (TileBuffer(), TileBuffer())
        units = np.ldexp(1.0, np.frexp(model.sizes)[1])[:, None]
        in_units = model.coef * units
        self._coef_parts = _split(in_units, np.abs(in_units).max(axis=0)) / units
        self._shift, self._grid = np.append(model.x_shift, 0.0), _grid(model.sizes)
        self._sum = LongSum(np.zeros(model.coef.shape), np.zeros(model.coef.shape))

    def add(self, x: Array, y: Array, weights: Array | None) -> None:
        if not issparse(x):
            return self._add_parts(*self._dense_parts(x), y, weights)
        # Only columns that are nearly full have a shift, but with skewed weights it may be in a few rows alone.
        for rows in dense_spans(x, len(y), 4 * int(np.count_nonzero(self._shift))):
            self._add_parts(*self._sparse_parts(x[rows]), y[rows], None if weights is None else weights[rows])

    def _sparse_parts(self, x: Sparse) -> tuple[Sparse, Sparse]:
        whole = hstack([shifted_columns(x, self._model.x_shift), csr_array(np.ones((x.shape[0], 1)))], format="csr")
        grid = self._grid[whole.indices]
        coarse = (whole.data + grid) - grid
        return with_values(whole, coarse), with_values(whole, whole.data - coarse)

    def _dense_parts(self, x: Array) -> tuple[Array, Array]:
        coarse, rest = (each.take(len(x), len(self._grid), runs_down_columns(x)) for each in self._buffers)
        np.copyto(rest[:, :-1], x)
        rest[:, -1] = 1.0
        if self._shift.any():
            rest -= self._shift
        np.add(rest, self._grid, out=coarse)
        coarse -= self._grid
        rest -= coarse
        return coarse, rest

    def _add_parts(self, coarse: Array, rest: Array, y: Array, weights: Array | None) -> None:
        targets = y.shape[1]
        fitted = coarse @ self._coef_parts
        residual = np.subtract(y, self._model.y_shift, dtype=np.float64) - fitted[:, :targets]
        residual -= fitted[:, targets:] + rest @ self._model.coef
        if weights is not None:
            residual *= weights[:, None]
        products = coarse.T @ _split(residual, np.abs(residual).max(axis=0))
        self._sum += LongSum(products[:, :targets], products[:, targets:] + rest.T @ residual)

    def is_finite(self) -> bool:
        return bool(np.isfinite(self._sum.high).all())

    def result(self) -> LongSum:
        return self._sum
