"""XᵀX from float32 products, at twice the speed. It only guides refinement, whose gradients decide the answer."""

from dataclasses import replace

import numpy as np

from ridgedask.linalg import blas
from ridgedask.linalg.accumulate import GramAccumulator, SlabBuffer
from ridgedask.linalg.factors import gram_rank, leans_on_ridge
from ridgedask.linalg.moments import GramMoments
from ridgedask.linalg.systems import GramSystem
from ridgedask.model import Array

EPS32 = float(np.finfo(np.float32).eps)
# The sums move to float64 this often, so that their error does not grow with the rows.
FLOAT32_ROWS = 2**13
# The diagonal is summed both ways. A larger gap shows underflow, overflow, or rounding errors that do not cancel.
LARGEST_GAP = 1e-5


class RoughAccumulator(GramAccumulator):
    """Only XᵀX's entries off the diagonal are rough. Where float32 fails they are NaN, which no factorisation takes.

    Costs m p² float32 flops for m rows, and 4 p² bytes more than a float64 summary.
    """

    def __init__(self, features: int, targets: int, buffer: SlabBuffer) -> None:
        super().__init__(features, targets, buffer, gram=False)
        self._total, self._squares = np.zeros((features, features), order="F"), np.zeros(features)
        self._recent, self._recent_rows = np.zeros((features, features), np.float32, order="F"), 0

    def _multiply(self, slab: Array, sign: float) -> None:
        super()._multiply(slab, sign)
        x = slab[:, : self._features]
        self._squares += sign * blas.column_squares(x)
        if self._recent_rows >= FLOAT32_ROWS:
            self._flush()
            self._recent[:] = 0.0
        with np.errstate(over="ignore"):
            blas.add_gram(self._recent, x.astype(np.float32), sign)
        self._recent_rows += len(x)

    def _flush(self) -> None:
        with np.errstate(invalid="ignore"):
            self._total += self._recent
        self._recent_rows = 0

    def is_finite(self) -> bool:
        return super().is_finite() and bool(np.isfinite(self._squares).all())

    def result(self) -> GramMoments:
        moments = super().result()
        self._flush()
        if not (np.abs(self._total.diagonal() - self._squares) <= LARGEST_GAP * np.abs(self._squares)).all():
            self._total[:] = np.nan
        np.fill_diagonal(self._total, self._squares)
        return replace(moments, xx=blas.mirror(self._total))


class RoughSystem(GramSystem):
    rounding = EPS32

    def rank(self, alpha: float) -> int | None:
        """float32 can show only that it is full."""
        if leans_on_ridge(self.factors.at(alpha), alpha * self.penalty):
            self.factors.release()
            if self.gram.values is None or gram_rank(self.gram.values, EPS32) < len(self.gram):
                return None
        return len(self.gram)
