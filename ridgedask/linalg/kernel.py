"""Accumulate the dual's n x n kernel, and its coefficients, one tile of whole columns at a time."""

from dataclasses import dataclass

import numpy as np

from ridgedask.linalg import blas
from ridgedask.linalg.accumulate import TileBuffer
from ridgedask.linalg.means import Mean, centre
from ridgedask.model import Array, Objective


@dataclass(frozen=True)
class ColumnView:
    """How the dual sees X: Z = (X - mean) / √penalty, without the columns of the primal block.

    `weights` (n,) give the means and deviations. Rows outside `used` (n,) are zeroed. `block` holds
    sorted column indices: the unpenalised columns, and those that would swamp the others in Z Zᵀ.
    """

    objective: Objective
    weights: Array
    used: Array
    block: Array


@dataclass(frozen=True)
class Block:
    """Columns kept out of the kernel: indices, means and penalties (k,), and centred values (n, k)."""

    columns: Array
    means: Array
    penalty: Array
    values: Array

    @classmethod
    def join(cls, blocks: "list[Block]") -> "Block":
        parts = [(each.columns, each.means, each.penalty, each.values) for each in blocks]
        return cls(*(np.hstack(part) for part in zip(*parts, strict=True)))


@dataclass(frozen=True)
class Tile:
    """Z (n, c) for some columns. `scales` and `squares` (Z's weighted mean squares) are 0 in the block."""

    z: Array
    mean: Mean
    scales: Array
    squares: Array
    constant: Array
    block: Block
    fingerprint: Array


def prepare_tile(x: Array, start: int, view: ColumnView, buffer: TileBuffer) -> Tile:
    """Centre and scale columns start... of X, given whole as x (n, c)."""
    z = buffer.take_like(x)
    mean = centre(x, view.weights, z)
    means = mean.value
    if view.weights.min() == view.weights.max():
        variance = blas.column_squares(z) / len(z)
    else:
        variance = np.einsum("i,ij,ij->j", view.weights / view.weights.sum(), z, z)
    faint = np.flatnonzero(variance < 1e-290)
    if len(faint) and z[np.ix_(view.weights > 0, faint)].any():
        variance[:] = np.nan  # Underflow is reported in the same way as overflow.
    fingerprint = np.array([np.sqrt(variance).sum(), means.sum(), np.abs(means).sum()])
    squares = variance
    if not view.objective.fit_intercept:
        np.copyto(z, x)
        squares, mean, means = variance + means**2, Mean.zero(len(means)), np.zeros(len(means))
    if not view.used.all():
        z[~view.used] = 0.0

    penalty = view.objective.penalty(variance, slice(start, start + len(means)))
    apart = view.block[slice(*np.searchsorted(view.block, [start, start + len(means)]))] - start
    block = Block(apart + start, means[apart], penalty[apart], z[:, apart])
    scales = 1.0 / np.sqrt(np.where(penalty > 0, penalty, 1.0))
    scales[apart] = 0.0
    if (scales != 1.0).any():
        z *= scales
    return Tile(z, mean, scales, squares * scales**2, start + np.flatnonzero(variance == 0), block, fingerprint)


@dataclass(frozen=True)
class Largest:
    """The columns of Z with the largest mean squares, in falling order, and the sum for all others."""

    capacity: int
    columns: Array
    squares: Array
    rest: float = 0.0

    def __add__(self, other: "Largest") -> "Largest":
        columns, squares = np.append(self.columns, other.columns), np.append(self.squares, other.squares)
        kept, dropped = np.split(np.argsort(-squares, kind="stable"), [self.capacity])
        return Largest(self.capacity, columns[kept], squares[kept], self.rest + other.rest + squares[dropped].sum())

    def dominant(self, rows: int) -> Array:
        """The few columns that hold nearly all of the kernel's trace, if there are such."""
        few = rows // 2
        rest = self.rest + self.squares[few:].sum()
        large = self.squares[:few] > 100 * rest / rows
        swamped = self.squares[:few][large].sum() > 1e3 * (rest + self.squares[:few][~large].sum()) / rows
        return self.columns[:few][large & swamped]


@dataclass(frozen=True)
class KernelSums:
    """Sums over columns. `matrix` (n, n) is Z Zᵀ (lower triangle) or, if `is_root`, R with RᵀR = Z Zᵀ.

    `offset_squares` sums the squared means that were taken out of Z. `fingerprint` tells whether a
    later pass saw the same data. `trace` sums Z's mean squares, and `scaled_trace` does so with each
    multiplied by its column's squared scale.
    """

    matrix: Array
    is_root: bool
    block: Block
    largest: Largest
    offset_squares: float
    fingerprint: Array
    trace: float = 0.0
    scaled_trace: float = 0.0

    @property
    def unit(self) -> float:
        """The typical factor from a coefficient of Z to one of X, which makes it comparable with the block's."""
        return float(np.sqrt(self.scaled_trace / self.trace)) if 0 < self.scaled_trace < np.inf else 1.0

    def __add__(self, other: "KernelSums") -> "KernelSums":
        if self.is_root:
            matrix = np.array(self.matrix, order="F")
            _absorb(matrix, np.array(other.matrix, order="F"))
        else:
            matrix = self.matrix + other.matrix
        return KernelSums(
            matrix,
            self.is_root,
            Block.join([self.block, other.block]),
            self.largest + other.largest,
            self.offset_squares + other.offset_squares,
            self.fingerprint + other.fingerprint,
            self.trace + other.trace,
            self.scaled_trace + other.scaled_trace,
        )


def _absorb(upper: Array, rows: Array) -> None:
    blas.absorb_rows(upper, np.empty((len(upper), 0)), rows, np.empty((len(rows), 0)))


class KernelAccumulator:
    """Costs n² flops a column, or 2 n² as a root."""

    def __init__(self, view: ColumnView, is_root: bool, columns: slice, side: int | None = None) -> None:
        rows = len(view.weights)
        self._view, self._is_root, self._buffer = view, is_root, TileBuffer()
        self._matrix = np.zeros((rows, rows) if side is None else (side, side), order="F")
        self._blocks: list[Block] = []
        self._largest = Largest(2 * rows, np.empty(0, dtype=np.intp), np.empty(0))
        self._offset_squares, self._fingerprint = 0.0, np.zeros(3)
        self._trace = self._scaled_trace = 0.0

    def _multiply(self, tile: Tile) -> None:
        if self._is_root:
            _absorb(self._matrix, np.asfortranarray(tile.z.T))
        else:
            blas.add_gram(self._matrix, tile.z.T)

    def add(self, x: Array, start: int) -> None:
        tile = prepare_tile(x, start, self._view, self._buffer)
        self._multiply(tile)
        if tile.block.columns.size or not self._blocks:
            self._blocks.append(tile.block)
        varying = np.flatnonzero(tile.squares)
        self._largest += Largest(0, start + varying, tile.squares[varying])
        self._offset_squares += np.square(tile.mean.value * tile.scales)[varying].sum()
        self._fingerprint += tile.fingerprint
        self._trace += tile.squares.sum()
        self._scaled_trace += tile.squares @ tile.scales**2

    def is_finite(self) -> bool:
        return bool(np.isfinite(self._fingerprint).all() and np.isfinite(self._matrix.diagonal()).all())

    def result(self) -> KernelSums:
        sums = self._largest, self._offset_squares, self._fingerprint, self._trace, self._scaled_trace
        return KernelSums(self._matrix, self._is_root, Block.join(self._blocks), *sums)


@dataclass
class CoefficientRun:
    """For a run of c columns: w = Zᵀa in the user's units (c, t), Z Zᵀa (n, t) if asked for, mean·w (t,)."""

    coef: Array
    fitted: Array | None
    mean_term: Array
    constant: list[int]
    fingerprint: Array


class CoefficientAccumulator:
    """Turns dual coefficients (n, t) into those of a run of columns. Costs 2 n t flops a column."""

    def __init__(self, view: ColumnView, dual: Array, with_fitted: bool, columns: slice) -> None:
        self._view, self._dual, self._first, self._buffer = view, dual, columns.start, TileBuffer()
        targets = dual.shape[1]
        fitted = np.zeros(dual.shape) if with_fitted else None
        coef = np.empty((columns.stop - columns.start, targets))
        self._run = CoefficientRun(coef, fitted, np.zeros(targets), [], np.zeros(3))

    def add(self, x: Array, start: int) -> None:
        tile, run = prepare_tile(x, start, self._view, self._buffer), self._run
        coef = run.coef[start - self._first : start - self._first + x.shape[1]]
        np.matmul(tile.z.T, self._dual, out=coef)
        if run.fitted is not None:
            run.fitted += tile.z @ coef
        coef *= tile.scales[:, None]
        run.mean_term += tile.mean.value @ coef
        run.constant += tile.constant.tolist()
        run.fingerprint += tile.fingerprint

    def is_finite(self) -> bool:
        return bool(np.isfinite(self._run.fingerprint).all())

    def result(self) -> CoefficientRun:
        return self._run


def same_data(first: Array, second: Array) -> bool:
    """Whether two passes' fingerprints differ by no more than another order of summation explains."""
    return bool((np.abs(first - second) <= 1e-10 * (first[0] + np.array([0, 1, 1]) * first[2])).all())
