"""SciPy's sparse matrices as sources, alone or as the blocks of a Dask array."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import List, Task
from scipy.sparse import csr_array, issparse

from ridgedask.errors import InputError
from ridgedask.linalg.blas import spans
from ridgedask.linalg.sparse import Sparse
from ridgedask.model import Array
from ridgedask.planning.layout import Nonzeros, shifted
from ridgedask.sources.base import Graph, Origins, touched
from ridgedask.sources.boxes import extent
from ridgedask.sources.dask.arrays import DaskSource, Place, check_block
from ridgedask.sources.sparse.compressed import (
    PIECE_BYTES,
    Compressed,
    CompressedSource,
    Entries,
    EntryReader,
    usable_dtype,
)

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


def _checked(block: Any, place: Place, dtype: np.dtype[Any]) -> tuple[Compressed, bool]:
    name = check_block(block, place, dtype)
    matrix, is_transposed = compressed(block if issparse(block) else csr_array(block), name)
    return checked_in_full(matrix), is_transposed


class _Mosaic(EntryReader):
    """Whole blocks at their `places`, which cover a window."""

    def __init__(self, blocks: Sequence[Any], places: Sequence[Place], dtype: np.dtype[Any]) -> None:
        self.dtype, self._places = dtype, places
        self._blocks = [_checked(block, place, dtype) for block, place in zip(blocks, places, strict=True)]

    def _parts(self, *window: slice) -> Iterator[tuple[Compressed, bool, list[slice], list[int]]]:
        """Each block's part of the window, as it is stored, and where that part starts in the window."""
        for (matrix, is_transposed), place in zip(self._blocks, self._places, strict=True):
            shared = [slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(window, place, strict=True)]
            if all(span.start < span.stop for span in shared):
                part = [shifted(span, -own.start) for span, own in zip(shared, place, strict=True)]
                corner = [span.start - whole.start for span, whole in zip(shared, window, strict=True)]
                yield matrix, is_transposed, part[::-1] if is_transposed else part, corner

    def entries(self, rows: slice, columns: slice) -> Iterator[Entries]:
        for matrix, is_transposed, part, (row, column) in self._parts(rows, columns):
            for i, j, values in matrix.entries(*part):
                i, j = (j, i) if is_transposed else (i, j)
                yield i.astype(np.intp) + row, j.astype(np.intp) + column, values

    def counts(self, axis: int, rows: slice, columns: slice) -> Array:
        counts = np.zeros(extent((rows, columns))[axis], np.int64)
        for matrix, is_transposed, part, corner in self._parts(rows, columns):
            found = matrix.counts(axis ^ is_transposed, *part)
            counts[corner[axis] :][: len(found)] += found
        return counts

    def read_sparse(self, rows: slice, columns: slice) -> Sparse:
        match list(self._parts(rows, columns)):
            case [(matrix, is_transposed, part, _)]:
                slab = matrix.read_sparse(*part)
                return slab.T if is_transposed else slab
        return super().read_sparse(rows, columns)


class SparseDaskSource(DaskSource):
    """A task holds the blocks that its window touches, whose size cannot be known beforehand."""

    def __init__(self, array: da.Array, name: str, missing_chunks: str) -> None:
        super().__init__(array, name, missing_chunks)
        self.dtype = usable_dtype(array.dtype)
        layout = replace(self.layout, itemsize=self.dtype.itemsize, sparse_bytes=PIECE_BYTES)
        self.layout = layout.offering(Nonzeros(None, self.dtype.itemsize + 4, None))

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        row_edges, column_edges = self.layout.edges
        cells = list(product(touched(row_edges, rows), touched(column_edges, columns)))
        blocks = List(*(self._block(i, j, graph) for (i, _, _), (j, _, _) in cells))
        return Task(None, _Mosaic, blocks, [(down, along) for (_, down, _), (_, along, _) in cells], self.dtype)
