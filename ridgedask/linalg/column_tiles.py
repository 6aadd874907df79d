"""A tile of whole columns as the dual sees it: centred and scaled."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import issparse

from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.accumulate import TileBuffer
from ridgedask.linalg.means import Mean, centre
from ridgedask.linalg.sparse.tiles import Sparse, crowded_columns, dense_spans, scaled_rows, with_values
from ridgedask.model import Array, Objective


@checkpoint_key("ColumnView")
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
    """Z (n, c) for some `columns`. `scales` and `squares` (Z's weighted mean squares) are 0 in the block.

    A sparse z is not centred yet: Z is z minus `offsets` (c,) in the used rows.
    """

    z: Array
    mean: Mean
    scales: Array
    squares: Array
    constant: Array
    block: Block
    columns: Array
    offsets: Array | None = None


def prepare_tile(x: Array, columns: Array, view: ColumnView, buffer: TileBuffer) -> Tile:
    """Centre and scale these sorted columns of X, given whole as x (n, c)."""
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
    squares = variance
    if not view.objective.fit_intercept:
        np.copyto(z, x)
        squares, mean, means = variance + means**2, Mean.zero(len(means)), np.zeros(len(means))
    if not view.used.all():
        z[~view.used] = 0.0

    penalty = view.objective.penalty(variance, columns)  # type: ignore[arg-type]
    apart = np.flatnonzero(np.isin(columns, view.block)) if len(view.block) else view.block
    block = Block(columns[apart], means[apart], penalty[apart], z[:, apart])
    scales = 1.0 / np.sqrt(np.where(penalty > 0, penalty, 1.0))
    scales[apart] = 0.0
    if (scales != 1.0).any():
        z *= scales
    return Tile(z, mean, scales, squares * scales**2, columns[variance == 0], block, columns)


def _thin_tile(lines: Sparse, columns: Array, view: ColumnView) -> Tile:
    """For columns that are mostly zero, given as the rows of CSR `lines`. None of them is in the block."""
    shares = view.weights / view.weights.sum()
    means, squares = lines @ shares, with_values(lines, lines.data**2) @ shares
    variance = squares - means**2
    if view.objective.fit_intercept:
        squares = variance
    else:
        means = np.zeros(len(means))
    penalty = view.objective.penalty(variance, columns)  # type: ignore[arg-type]
    scales = 1.0 / np.sqrt(np.where(penalty > 0, penalty, 1.0))
    z = lines if view.used.all() else with_values(lines, lines.data * view.used[lines.indices])
    z = scaled_rows(z, scales) if (scales != 1.0).any() else z
    mean, block = (
        Mean(np.zeros(len(means)), means),
        Block(columns[:0], means[:0], means[:0], np.empty((len(shares), 0))),
    )
    return Tile(z.T, mean, scales, squares * scales**2, columns[variance == 0], block, columns, means * scales)


def prepare_tiles(x: Array | Sparse, start: int, view: ColumnView, buffer: TileBuffer) -> Iterator[Tile]:
    """One tile for dense columns start... of X. For CSC, the columns that must be dense, and then the others."""
    columns = np.arange(start, start + x.shape[1])
    if not issparse(x):
        yield prepare_tile(x, columns, view, buffer)
        return
    lines: Sparse = x.T
    # The dense tiles also find the values whose squares underflow.
    sizes = with_values(lines, np.abs(lines.data)) @ (view.weights / view.weights.sum())
    is_dense = crowded_columns(x, view.weights) | np.isin(columns, view.block) | ((sizes > 0) & (sizes < 1e-140))
    dense, thin = np.flatnonzero(is_dense), np.flatnonzero(~is_dense)
    for group in dense_spans(x, len(dense), x.shape[0]):
        yield prepare_tile(lines[dense[group]].toarray().T, columns[dense[group]], view, buffer)
    if len(thin):
        yield _thin_tile(lines[thin] if len(dense) else lines, columns[thin], view)
