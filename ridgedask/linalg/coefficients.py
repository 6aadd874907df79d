"""Turn the dual's solution into coefficients, one tile of whole columns at a time."""

from dataclasses import dataclass

import numpy as np

from ridgedask.keys import checkpoint_key
from ridgedask.linalg.accumulate import TileBuffer
from ridgedask.linalg.column_tiles import ColumnView, Tile, prepare_tiles
from ridgedask.model import Array


@dataclass
class CoefficientRun:
    """For a run of c columns: w = Zᵀa in the user's units (c, t), Z Zᵀa (n, t) if asked for, mean·w (t,).

    `constant` holds the indices in X of the columns that do not vary. A checkpoint may give them as a list.
    """

    coef: Array
    fitted: Array | None
    mean_term: Array
    constant: Array


@checkpoint_key("CoefficientAccumulator")
class CoefficientAccumulator:
    """Turns dual coefficients (n, t) into those of a run of columns. Costs 2 n t flops a column."""

    def __init__(self, view: ColumnView, dual: Array, with_fitted: bool, columns: slice) -> None:
        self._view, self._dual, self._first, self._buffer = view, dual, columns.start, TileBuffer()
        targets = dual.shape[1]
        fitted = np.zeros(dual.shape) if with_fitted else None
        coef = np.empty((columns.stop - columns.start, targets))
        self._run = CoefficientRun(coef, fitted, np.zeros(targets), np.empty(0, np.intp))
        self._is_finite = True
        self._is_constant = np.zeros(len(coef), bool)

    def add(self, x: Array, start: int) -> None:
        for tile in prepare_tiles(x, start, self._view, self._buffer):
            self._add(tile)

    def _add(self, tile: Tile) -> None:
        run, first, used = self._run, int(tile.columns[0]) - self._first, self._view.used
        is_in_place = tile.offsets is None and tile.columns[-1] - tile.columns[0] < len(tile.columns)
        if is_in_place:
            coef = np.matmul(tile.z.T, self._dual, out=run.coef[first : first + len(tile.columns)])
        else:
            coef = tile.z.T @ self._dual
        if tile.offsets is not None:
            coef -= np.outer(tile.offsets, used @ self._dual)
        if run.fitted is not None:
            run.fitted += tile.z @ coef
            if tile.offsets is not None:
                run.fitted[used] -= tile.offsets @ coef
        coef *= tile.scales[:, None]
        if not is_in_place:
            run.coef[tile.columns - self._first] = coef
        run.mean_term += tile.mean.value @ coef
        self._is_constant[tile.constant - self._first] = True
        self._is_finite &= bool(np.isfinite(tile.squares).all())

    def is_finite(self) -> bool:
        return self._is_finite

    def result(self) -> CoefficientRun:
        self._run.constant = np.flatnonzero(self._is_constant)
        self._run.constant += self._first
        return self._run
