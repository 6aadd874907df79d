"""Xᵀ S (y - X w - b) with about 19 more bits than float64, at BLAS speed.

Each operand is split into a coarse part, whose products and sums are exact, and a small rest. The
residuals are kept in two floats, since rounding a large one would move the solution by more than the rest does.
Refinement with this gradient converges to the solution of the data as stored, even where the
residual is large, and its last step is then a true measure of the error.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, hstack, issparse

from ridgedask.keys import checkpoint_key
from ridgedask.linalg.accumulate import SlabBuffer, runs_down_columns
from ridgedask.linalg.sparse import Sparse, dense_spans, shifted_columns, with_values
from ridgedask.model import Array

# Two coarse parts take 38 bits, which leaves 15 of a float64's 53 for their sum.
COARSE_BITS = 19
# A sparse slab has no more rows than this, which keeps its sums within those bits.
MOST_EXACT_ROWS = 2**13


def _grid(size: Array) -> Array:
    """Adding this to a value of about `size`, and subtracting it again, keeps its leading bits."""
    return np.ldexp(1.5, np.frexp(size)[1] + 52 - COARSE_BITS)


def _split(values: Array, size: Array) -> Array:
    """[coarse | rest] (m, 2 t), which add up to values (m, t) exactly."""
    grid = _grid(size)
    coarse = (values + grid) - grid
    return np.hstack([coarse, values - coarse])


def _two_sum(first: Array, second: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what its rounding lost."""
    high = first + second
    taken = high - first
    return high, (first - (high - taken)) + (second - taken)


def _halves(values: Array) -> tuple[Array, Array]:
    """Two parts of at most 26 bits, so that the product of any two such parts is exact."""
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


def _two_product(first: Array, second: Array) -> tuple[Array, Array]:
    """The rounded product, and exactly what its rounding lost."""
    high, (a, b), (c, d) = first * second, _halves(first), _halves(second)
    return high, ((a * c - high) + a * d + b * c) + b * d


@dataclass(frozen=True)
class LongSum:
    """A sum with its rounding errors kept beside it, since partial gradients cancel."""

    high: Array
    low: Array | float

    def __add__(self, other: "LongSum") -> "LongSum":
        high, lost = _two_sum(self.high, other.high)
        return LongSum(high, self.low + other.low + lost)

    @property
    def value(self) -> Array:
        return self.high + self.low


@checkpoint_key("ShiftedModel")
@dataclass(frozen=True)
class ShiftedModel:
    """y - y_shift ≈ [X - x_shift | 1] coef, with coef (p + 1, t). `sizes` (p + 1,) are typical values.

    With `splits_twice`, the product of X and the residuals has 38 more bits than float64, at twice the cost.
    """

    x_shift: Array
    y_shift: Array
    sizes: Array
    coef: Array
    splits_twice: bool = False


def _split_columns(x: Array | Sparse, grid: Array) -> tuple[Array | Sparse, Array | Sparse]:
    """The coarse part and the rest of dense or CSR x (m, c), on each column's grid (c,)."""
    if not issparse(x):
        coarse = (x + grid) - grid
        return coarse, x - coarse
    rows: Sparse = x
    coarse, rest = _split_columns(rows.data, grid[rows.indices])
    return with_values(rows, coarse), with_values(rows, rest)


class GradientAccumulator:
    """Sums [X - x_shift | 1]ᵀ S residual, (p + 1, t). Costs 12 p t flops a row."""

    def __init__(self, model: ShiftedModel) -> None:
        self._model, self._buffers = model, (SlabBuffer(), SlabBuffer())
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
        return _split_columns(whole, self._grid)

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
        residual, low = _two_sum(np.subtract(y, self._model.y_shift, dtype=np.float64), -fitted[:, :targets])
        residual, low = _two_sum(residual, low - (fitted[:, targets:] + rest @ self._model.coef))
        del fitted
        if weights is not None:
            residual, lost = _two_product(residual, weights[:, None])
            low = low * weights[:, None] + lost
        size = np.abs(residual).max(axis=0)
        parts, factors = _split(residual, size), [coarse]
        if self._model.splits_twice:
            parts = np.hstack([parts[:, :targets], _split(parts[:, targets:], np.ldexp(size, -COARSE_BITS))])
            middle, rest = _split_columns(rest, np.ldexp(self._grid, -COARSE_BITS))
            factors.append(middle)
        parts[:, -targets:] += low
        for factor in factors:
            for term in np.hsplit(factor.T @ parts, parts.shape[1] // targets):
                self._sum += LongSum(term, 0.0)
        self._sum += LongSum(rest.T @ residual, 0.0)

    def is_finite(self) -> bool:
        return bool(np.isfinite(self._sum.high).all())

    def result(self) -> LongSum:
        return self._sum
