"""Dask arrays whose blocks are SciPy's sparse matrices, as sources."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import List, Task
from scipy.sparse import csr_array, issparse

from ridgedask.linalg.sparse import Sparse
from ridgedask.model import Array
from ridgedask.planning.layout import Nonzeros, between, overlapping, shifted
from ridgedask.sources.base import Graph
from ridgedask.sources.lazy import DaskSource, Place, check_block
from ridgedask.sources.sparse.compressed import Compressed
from ridgedask.sources.sparse.memory import checked_in_full, compressed
from ridgedask.sources.sparse.reading import PIECE_BYTES, Entries, EntryReader, shape_of, usable_dtype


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
        counts = np.zeros(shape_of(rows, columns)[axis], np.int64)
        for matrix, is_transposed, part, corner in self._parts(rows, columns):
            found = matrix.counts(axis ^ is_transposed, *part)
            counts[corner[axis] :][: len(found)] += found
        return counts

    def read_sparse(self, rows: slice, columns: slice) -> Sparse:
        match list(self._parts(rows, columns)):
            case [(matrix, is_transposed, part, _)]:
                tile = matrix.read_sparse(*part)
                return tile.T if is_transposed else tile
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
        cells = list(product(overlapping(row_edges, rows), overlapping(column_edges, columns)))
        places = [(between(row_edges[i : i + 2])[0], between(column_edges[j : j + 2])[0]) for i, j in cells]
        return Task(None, _Mosaic, List(*(self._block(i, j, graph) for i, j in cells)), places, self.dtype)
