"""Accumulate the dual's n x n kernel, one tile of whole columns at a time."""

from dataclasses import dataclass

import numpy as np

from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.accumulate import TileBuffer
from ridgedask.linalg.column_tiles import Block, ColumnView, Tile, prepare_tiles
from ridgedask.linalg.integers import IntegerGram
from ridgedask.linalg.sparse.pairs import add_sparse_gram
from ridgedask.model import Array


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

    `offset_squares` sums the squared means that were taken out of Z. `trace` sums Z's mean squares, and
    `scaled_trace` does so with each multiplied by its column's squared scale.
    """

    matrix: Array
    is_root: bool
    block: Block
    largest: Largest
    offset_squares: float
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
            self.trace + other.trace,
            self.scaled_trace + other.scaled_trace,
        )


def _absorb(upper: Array, rows: Array) -> None:
    blas.absorb_rows(upper, np.empty((len(upper), 0)), rows, np.empty((len(rows), 0)))


@checkpoint_key("KernelAccumulator")
class KernelAccumulator:
    """Costs n² flops a column, or 2 n² as a root. `in_float32` is for an X of bytes, and takes 4 n² bytes more."""

    def __init__(
        self, view: ColumnView, is_root: bool, columns: slice, side: int | None = None, in_float32: bool = False
    ) -> None:
        rows = len(view.weights)
        self._view, self._is_root, self._buffer = view, is_root, TileBuffer()
        self._matrix = np.zeros((rows, rows) if side is None else (side, side), order="F")
        self._blocks: list[Block] = []
        self._largest = Largest(2 * rows, np.empty(0, dtype=np.intp), np.empty(0))
        self._offset_squares = 0.0
        self._trace = self._scaled_trace = 0.0
        self._integers = IntegerGram(self._matrix) if in_float32 else None
        # This is v: centring a sparse or integer tile takes v uᵀ + u vᵀ from its product, with u for the used rows.
        self._centring = np.zeros(len(self._matrix))

    def _multiply_integers(self, integers: IntegerGram, tile: Tile) -> None:
        """Shifted by the integers nearest their means, the columns stay whole, and lose under two bits to centring."""
        offsets = (tile.mean.shift - np.rint(tile.mean.value) + tile.mean.remainder) * tile.scales
        whole = np.add(tile.z, offsets, out=np.empty_like(tile.z, np.float32), casting="same_kind")
        whole[~self._view.used] = 0.0
        integers.add(np.rint(whole, out=whole))
        self._centring += tile.z @ offsets + (offsets @ offsets / 2) * self._view.used

    def _multiply(self, tile: Tile) -> None:
        if tile.offsets is not None:
            add_sparse_gram(self._matrix, tile.z.T)
            self._centring += tile.z @ tile.offsets - (tile.offsets @ tile.offsets / 2) * self._view.used
        elif self._is_root:
            _absorb(self._matrix, np.asfortranarray(tile.z.T))
        else:
            blas.add_gram(self._matrix, tile.z.T)

    def add(self, x: Array, start: int) -> None:
        is_bytes = isinstance(x, np.ndarray) and x.itemsize == 1
        for tile in prepare_tiles(x, start, self._view, self._buffer):
            if self._integers and is_bytes and np.isin(tile.scales, (0.0, 1.0)).all():
                self._multiply_integers(self._integers, tile)
            else:
                self._multiply(tile)
            self._note(tile)

    def _note(self, tile: Tile) -> None:
        if tile.block.columns.size or not self._blocks:
            self._blocks.append(tile.block)
        varying = np.flatnonzero(tile.squares)
        self._largest += Largest(0, tile.columns[varying], tile.squares[varying])
        self._offset_squares += np.square(tile.mean.value * tile.scales)[varying].sum()
        self._trace += tile.squares.sum()
        self._scaled_trace += tile.squares @ tile.scales**2

    def is_finite(self) -> bool:
        return bool(np.isfinite(self._trace) and np.isfinite(self._matrix.diagonal()).all())

    def result(self) -> KernelSums:
        if self._integers:
            self._integers.flush()
        if self._centring.any():
            pair = np.array([self._centring, self._view.used])
            blas.add_product(self._matrix, pair.T, pair[::-1].copy(), -1.0)
        sums = self._largest, self._offset_squares, self._trace, self._scaled_trace
        return KernelSums(self._matrix, self._is_root, Block.join(self._blocks), *sums)
