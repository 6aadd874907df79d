"""AnnData's CSR and CSC groups in zarr as sources."""

from dataclasses import replace
from typing import Any

import numpy as np
import zarr
from dask.task_spec import Task

from ridgedask.errors import StoreError
from ridgedask.model import Array
from ridgedask.sources.base import Graph
from ridgedask.sources.locations import describe, read_metadata
from ridgedask.sources.sparse.compressed import Compressed
from ridgedask.sources.sparse.source import CompressedSource
from ridgedask.sources.stored import StoredArray

VECTORS = ("data", "indices", "indptr")


class _Vector:
    """Keeps the chunk that it read last, since the next slice usually starts in it."""

    def __init__(self, stored: StoredArray) -> None:
        self._stored, self.shape, self.dtype = stored, stored.shape, stored.dtype
        self._latest: tuple[int, Array] = 0, np.empty(0, self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Vector, (self._stored,)

    def __getitem__(self, span: slice) -> Array:
        (first, kept), size = self._latest, self._stored.chunks[0]
        if span.start == span.stop or first <= span.start <= span.stop <= first + len(kept):
            return kept[span.start - first : span.stop - first]
        out, start = np.empty(span.stop - span.start, self.dtype), span.start
        while start < span.stop:
            if not first <= start < first + len(kept):
                first = start - start % size
                stop = min(first + size * self._stored.in_flight, self.shape[0])
                self._latest, kept = (0, out[:0]), out[:0]
                self._latest = first, (kept := self._stored.read_box((slice(first, stop),)))
            part = kept[start - first : span.stop - first]
            out[start - span.start :][: len(part)] = part
            start += len(part)
            del part
        return out


def _reader(matrix: Compressed) -> Compressed:
    return replace(matrix, data=_Vector(matrix.data), indices=_Vector(matrix.indices), indptr=_Vector(matrix.indptr))


def _open_vector(group: zarr.Group, key: str, name: str, missing_chunks: str) -> StoredArray:
    try:
        # Indexing the group would fail on any unsupported array in its consolidated metadata.
        array = read_metadata(group.store, f"{group.path}/{key}".lstrip("/"))
    except FileNotFoundError:
        raise StoreError(f"{name} is a damaged sparse matrix: it has no array {key!r}. Write it again.") from None
    except Exception as error:  # each file system, and each part of the metadata, has its own exceptions
        raise StoreError(f"Cannot read the zarr metadata of {name}/{key}. {describe(error)}") from None
    return StoredArray(array, f"{name}/{key}", missing_chunks).as_plain_values()


def _declared_shape(group: zarr.Group, name: str) -> tuple[int, int]:
    match group.attrs.get("shape"):
        case [int(rows), int(columns)] if min(rows, columns) >= 0:
            return rows, columns
        case other:
            raise StoreError(f'{name} is a damaged sparse matrix: its "shape" is {other!r}, not two sizes.')


class SparseZarrSource(CompressedSource):
    """For a CSC group, this is its transpose."""

    def __init__(self, group: zarr.Group, is_transposed: bool, name: str, missing_chunks: str) -> None:
        rows, columns = _declared_shape(group, name)
        data, indices, indptr = vectors = [_open_vector(group, key, name, missing_chunks) for key in VECTORS]
        matrix = Compressed(data, indices, indptr, (columns, rows) if is_transposed else (rows, columns), name)
        matrix.check_sizes()
        # Each vector keeps its latest chunks, and one of them at a time has their compressed copies beside it.
        sizes = [(min(each.in_flight, -(-each.shape[0] // each.chunks[0])), each) for each in vectors]
        kept = [count * each.chunks[0] * each.dtype.itemsize for count, each in sizes]
        lines = min(max(data.chunks[0] * matrix.shape[0] // max(matrix.stored, 1), 1), matrix.shape[0])
        super().__init__(matrix, "store", sum(kept) + 2 * max(kept), lines)
        self.is_local = data.is_local

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        return Task(None, _reader, self.matrix)
