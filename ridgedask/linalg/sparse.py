"""Sparse slabs: which columns may stay sparse, and how they are scaled and shifted without filling in."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ridgedask.linalg.blas import spans
from ridgedask.linalg.moments import Mean
from ridgedask.model import Array

# A SciPy array in CSR or CSC form.
Sparse = Any

# From this share of non-zeros, BLAS multiplies a column faster with its zeros than SciPy does without.
FASTER_DENSE = 0.08
# mean² <= share * mean square, so raw squares are at most 4/3 of the centred ones, and nothing cancels.
SAFE_SHARE = 0.25


def with_values(x: Sparse, values: Array) -> Sparse:
    """Other values in the same places. The indices are shared."""
    return type(x)((values, x.indices, x.indptr), shape=x.shape)


def scaled_rows(x: Sparse, factors: Array) -> Sparse:
    """diag(factors) x, for CSR."""
    return with_values(x, x.data * np.repeat(factors, np.diff(x.indptr)))


def _column_counts(x: Sparse) -> Array:
    """CSR's indices are counted in pieces, since `bincount` copies what it is given."""
    if x.format == "csc":
        return np.diff(x.indptr)
    counts = np.zeros(x.shape[1], np.intp)
    for span in spans(x.nnz, 2**15 + len(counts)):
        counts += np.bincount(x.indices[span], minlength=len(counts))
    return counts


def crowded_columns(x: Sparse, weights: Array) -> Array:
    """A mask (c,) of the columns of x (m, c) that are too full, by count or by weight, for raw sparse sums."""
    crowded: Array = _column_counts(x) > FASTER_DENSE * len(weights)
    if (weights != 1).any():
        crowded |= with_values(x, np.ones(x.nnz)).T @ weights > SAFE_SHARE * weights.sum()
    return crowded


def dense_spans(x: Sparse, lines: int, breadth: int) -> Iterator[slice]:
    """Spans of `lines` whose dense values take about as much memory as the slab x does."""
    return spans(lines, max(max(2 * x.nnz, 2**12) // max(breadth, 1), 1))


def shifted_columns(x: Sparse, shift: Array) -> Sparse:
    """x - shift for x (m, p), in the same format. That fills the columns whose shift (p,) is not zero."""
    rows, columns = x.shape[0], np.flatnonzero(shift != 0).astype(x.indices.dtype)
    if not len(columns):
        return x
    pointers = len(columns) * np.arange(rows + 1, dtype=columns.dtype)
    return x - csr_array((np.tile(shift[columns], rows), np.tile(columns, rows), pointers), shape=x.shape)


def centred_product(x: Sparse, mean: Mean, coef: Array) -> Array:
    """(x - mean) coef, for CSR (m, p) and coef (p, t).

    A column that is half zeros is as large after centring as its mean, so only the others are shifted first.
    """
    early = np.where(2 * _column_counts(x) > x.shape[0], mean.shift, 0.0)
    product: Array = shifted_columns(x, early) @ coef
    product -= ((mean.shift - early) + mean.remainder) @ coef
    return product
