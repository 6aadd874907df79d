"""The first pass of a tiled fit: all that a summary holds, apart from the matrix."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.accumulate import SlabBuffer
from ridgedask.linalg.columns import ColumnView, KernelAccumulator, KernelSums, ScaledColumns
from ridgedask.linalg.moments import GramMoments, Mean, centre, centred
from ridgedask.model import Array


class DiagonalMoments(GramMoments):
    """xx holds only the diagonal of XᵀX, (p,)."""

    def _joined(self, other: Self | None, x_row: Array, y_row: Array) -> tuple[Array, Array, Array]:
        xx, xy, yy = self.xx + x_row**2, self.xy + np.outer(x_row, y_row), self.yy + y_row**2
        return (xx, xy, yy) if other is None else (xx + other.xx, np.add(xy, other.xy, out=xy), yy + other.yy)

    def select(self, features: Array) -> Self:
        return replace(self, x_mean=self.x_mean[features], xx=self.xx[features], xy=self.xy[features])

    def x_squares(self) -> Array:
        return self.xx


@checkpoint_key("DiagonalAccumulator")
class DiagonalAccumulator:
    """Sums the means, Xᵀy and the diagonal of XᵀX. Costs 2 p t flops a row."""

    def __init__(self, rows: slice) -> None:
        self._buffer = SlabBuffer()
        self._moments: DiagonalMoments | None = None

    def add(self, x: Array, y: Array, weights: Array | None) -> None:
        z = self._buffer.take_like(x)
        x_mean, (y, y_mean) = centre(x, weights, z), centred(y, weights)
        if weights is not None:
            z *= np.sqrt(weights)[:, None]
            y *= np.sqrt(weights)[:, None]
        weight = float(len(x) if weights is None else weights.sum())
        part = DiagonalMoments(len(x), weight, x_mean, y_mean, blas.column_squares(z), z.T @ y, blas.column_squares(y))
        self._is_finite = bool(np.isfinite(part.xx).all())
        self._moments = part if self._moments is None else self._moments + part

    def is_finite(self) -> bool:
        return self._is_finite

    def result(self) -> DiagonalMoments | None:
        return self._moments


@dataclass(frozen=True)
class ColumnFacts:
    """For a run of c columns: their sums with no kernel, and the shifts, remainders and scales (3, c) of Z."""

    sums: KernelSums
    scaling: Array


@checkpoint_key("ColumnAccumulator")
class ColumnAccumulator(KernelAccumulator):
    """Finds how each column is centred and scaled, and forms no kernel."""

    def __init__(self, view: ColumnView, columns: slice) -> None:
        super().__init__(view, False, columns, side=0)
        self._scalings: list[Array] = []

    def _multiply(self, scaled: ScaledColumns) -> None:
        self._scalings.append(np.array([scaled.mean.shift, scaled.mean.remainder, scaled.scales]))

    def result(self) -> ColumnFacts:  # type: ignore[override]
        return ColumnFacts(super().result(), np.hstack(self._scalings))


def mean_and_scales(scaling: Array) -> tuple[Mean, Array]:
    return Mean(scaling[0].copy(), scaling[1].copy()), scaling[2].copy()
