"""SciPy's sparse matrices and arrays as sources."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ridgedask.errors import InputError
from ridgedask.linalg.blas import spans
from ridgedask.linalg.sparse import Sparse
from ridgedask.model import Array
from ridgedask.planning.layout import shifted
from ridgedask.sources.base import Graph, Origins
from ridgedask.sources.sparse.compressed import Compressed
from ridgedask.sources.sparse.source import CompressedSource

CHECKED_AT_ONCE = 2**16


def _as_csr(matrix: Sparse, name: str) -> Sparse:
    """SciPy's conversions trust the indices, so those that a user can set are checked first."""
    try:
        if matrix.format == "coo":
            matrix = type(matrix)((matrix.data, matrix.coords), shape=matrix.shape)
        elif matrix.format == "bsr":
            matrix = matrix.copy()
            matrix.check_format()
    except ValueError as error:
        raise InputError(f"{name} is not a valid sparse matrix: {error}. Build it again.") from None
    return matrix.tocsr()


def compressed(matrix: Sparse, name: str) -> tuple[Compressed, bool]:
    """The vectors of a 2-D matrix, and whether they are those of its transpose. Only CSR and CSC need no copy."""
    is_transposed = matrix.format == "csc"
    if matrix.format not in ("csr", "csc"):
        matrix = _as_csr(matrix, name)
    # In memory, the vectors may have spare room at their ends.
    used = slice(0, max(int(matrix.indptr[-1]), 0))
    shape = matrix.shape[::-1] if is_transposed else matrix.shape
    vectors = Compressed(matrix.data[used], matrix.indices[used], matrix.indptr, shape, name)
    vectors.check_sizes()
    return vectors, is_transposed


def checked_in_full(matrix: Compressed) -> Compressed:
    """SciPy's own flag for sorted indices may be stale, and asking for it changes the user's object."""
    for rows in spans(matrix.shape[0], CHECKED_AT_ONCE):
        matrix.pointers(rows)
    is_sorted = True
    for piece in spans(matrix.stored, CHECKED_AT_ONCE):
        indices = matrix.columns_at(slice(piece.start, piece.stop + 1))
        if is_sorted:
            falls = (np.flatnonzero(indices[1:] < indices[:-1]) + piece.start + 1).astype(matrix.indptr.dtype)
            is_sorted = bool((matrix.indptr[matrix.indptr.searchsorted(falls)] == falls).all())
    return replace(matrix, is_sorted=is_sorted)


@dataclass(frozen=True)
class _Window:
    """Some of a matrix whose first entry is at `corner` of its source. Only that part is sent to a worker."""

    matrix: Compressed
    rows: slice
    columns: slice
    corner: tuple[int, int] = (0, 0)

    def _within(self, rows: slice, columns: slice) -> tuple[slice, slice]:
        return shifted(rows, -self.corner[0]), shifted(columns, -self.corner[1])

    def read(self, rows: slice, columns: slice) -> Array:
        return self.matrix.read(*self._within(rows, columns))

    def counts(self, axis: int, rows: slice, columns: slice) -> Array:
        return self.matrix.counts(axis, *self._within(rows, columns))

    def read_sparse(self, rows: slice, columns: slice) -> Sparse:
        return self.matrix.read_sparse(*self._within(rows, columns))

    def __reduce__(self) -> tuple[Any, ...]:
        part = self.matrix.in_own_type(*self._within(self.rows, self.columns))
        matrix = Compressed(part.data, part.indices, part.indptr, part.shape, self.matrix.name, is_sorted=True)
        return _Window, (matrix, self.rows, self.columns, (self.rows.start, self.columns.start))


class SparseMemorySource(CompressedSource):
    is_local = True

    def __init__(self, matrix: Compressed) -> None:
        super().__init__(checked_in_full(matrix), "memory", 0, 0)

    def origins(self) -> Origins:
        return {"data": self.matrix.data, "indices": self.matrix.indices, "indptr": self.matrix.indptr}

    def window(self, rows: slice, columns: slice, graph: Graph) -> _Window:
        return _Window(self.matrix, rows, columns)
