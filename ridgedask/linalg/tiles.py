"""What one task of a tiled product, factorisation or solve does. Tiles are column-major.

Right-hand sides are held transposed, (t, b), so that a forward substitution is one more row of the Cholesky.
"""

import numpy as np

from ridgedask.errors import SingularError
from ridgedask.linalg import blas
from ridgedask.linalg.moments import Mean
from ridgedask.model import Array

NOT_POSITIVE_DEFINITE = (
    "The tiled Cholesky factorisation failed: the matrix is singular to working precision, and the QR and SVD "
    "steps that would handle that have no tiled form. Use a larger alpha, or a memory_limit that holds the "
    "whole matrix."
)


def writable(tile: Array, in_place: bool) -> Array:
    """A worker's copy of an input may be needed again, so only local threads work in place."""
    return np.array(tile, dtype=np.float64, order="F", copy=None if in_place else True)


def centred_rows(x: Array, columns: Array, mean: Mean, weights: Array | None) -> Array:
    """A piece of the primal: (√s (x[:, columns] - mean))ᵀ, for weights (m, 1), without the rows that have none."""
    x = x if len(columns) == x.shape[1] else x[:, columns]
    if weights is None:
        return mean.subtract_from(x).T
    weights = weights[:, 0].astype(np.float64)
    piece = mean.subtract_from(x if weights.all() else x[weights > 0])
    piece *= np.sqrt(weights[weights > 0])[:, None]
    return piece.T


def scaled_columns(x: Array, rows: Array, mean: Mean, scales: Array) -> Array:
    """A piece of the dual: (x[rows] - mean) scales."""
    piece = mean.subtract_from(x if len(rows) == len(x) else x[rows])
    piece *= scales
    return piece


def plus_product(in_place: bool, sign: float, total: Array | None, left: Array, right: Array | None) -> Array:
    """total + sign left rightᵀ. Without `right` it is left leftᵀ, in the lower triangle alone."""
    shape = len(left), len(left if right is None else right)
    total = np.zeros(shape, order="F") if total is None else writable(total, in_place)
    if right is None:
        blas.add_gram(total, left.T, sign)
    elif left.size:
        blas.add_product(total, left, right.T, sign)
    return total


def plus_backward_product(total: Array, left: Array, lower: Array) -> Array:
    """total - left lower, in memory of its own."""
    return plus_product(False, -1.0, total, left, lower.T)


def sub_tile(tile: Array, rows: Array, columns: Array) -> Array:
    return tile.T[np.ix_(columns, rows)].T


def with_ridge(tile: Array, is_fresh: bool, constant: float, ridge: Array | None) -> Array:
    """tile + constant + diag(ridge), in memory of its own."""
    tile = writable(tile, is_fresh)
    if constant:
        tile += constant
    if ridge is not None:
        tile[np.diag_indices(len(tile))] += ridge
    return tile


def factorised(in_place: bool, tile: Array) -> Array:
    tile = writable(tile, in_place)
    if not blas.cholesky_in_place(tile):
        raise SingularError(NOT_POSITIVE_DEFINITE)
    return tile


def divided(in_place: bool, transpose: bool, rows: Array, lower: Array) -> Array:
    """rows lower⁻ᵀ, or rows lower⁻¹."""
    rows = writable(rows, in_place)
    blas.divide_by_lower(rows, lower, transpose)
    return rows


def diagonal_of(tile: Array) -> Array:
    return tile.diagonal().copy()


def products(tile: Array, right: Array, other: Array | None) -> tuple[Array, ...]:
    """tile right, and for a tile below the diagonal also tileᵀ other."""
    return (tile @ right,) if other is None else (tile @ right, tile.T @ other)


def row_squares(tile: Array) -> Array:
    return blas.column_squares(tile.T)


def scaled_squares(lower: Array, scales: Array, is_diagonal: bool) -> Array:
    """The squared norms of a few columns of diag(scales)⁻¹ lower."""
    columns = np.tril(lower[:, :32]) if is_diagonal else lower[:, :32]
    return blas.column_squares(columns / scales[:, None])
