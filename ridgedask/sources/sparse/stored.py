"""AnnData's CSR and CSC groups in zarr as sources."""

import threading
import weakref
from dataclasses import replace
from typing import Any

import numpy as np
import zarr
from dask.task_spec import Task

from ridgedask.errors import StoreError
from ridgedask.model import Array
from ridgedask.sources.base import Graph, Origins
from ridgedask.sources.boxes import check_size
from ridgedask.sources.failures import describe
from ridgedask.sources.paths import as_given
from ridgedask.sources.sparse.compressed import Compressed, CompressedSource
from ridgedask.sources.zarr.arrays import StoredArray
from ridgedask.sources.zarr.chunks import MOST_IN_FLIGHT
from ridgedask.sources.zarr.stores import read_metadata

VECTORS = ("data", "indices", "indptr")
# The chunks of a remote vector are fetched together, to hide latency, up to this many bytes.
BYTES_IN_FLIGHT = 4 * 2**20

_latest_reader = threading.local()


def _step(stored: StoredArray) -> int:
    """The entries that are read at once."""
    (size,), (length,) = stored.chunks, stored.shape
    together = min(BYTES_IN_FLIGHT // (size * stored.dtype.itemsize), MOST_IN_FLIGHT, -(-length // size))
    return size * (max(together, 1) if stored.is_remote else 1)


class _Vector:
    """Keeps the chunks that it read last, since the next slice usually starts in them."""

    def __init__(self, stored: StoredArray, key: str) -> None:
        self._stored, self._key, self.shape, self.dtype = stored, key, stored.shape, stored.dtype
        self.forget()

    def forget(self) -> None:
        self._latest: tuple[int, Array] = 0, np.empty(0, self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Vector, (self._stored, self._key)

    def _around(self, position: int) -> tuple[int, Array]:
        """Whole chunks that hold this position, and where they start."""
        first, kept = self._latest
        if first <= position < first + len(kept):
            return first, kept
        del kept
        # A thread keeps the chunks of one matrix only, however many stores its task runs through.
        for each in (self, vars(_latest_reader).get(self._key, lambda: None)()):
            if each is not None:
                each.forget()
        setattr(_latest_reader, self._key, weakref.ref(self))
        first = position - position % self._stored.chunks[0]
        found = first, self._stored.read_box((slice(first, min(first + _step(self._stored), self.shape[0])),))
        self._latest = found
        return found

    def __getitem__(self, span: slice) -> Array:
        out, done = np.empty(span.stop - span.start, self.dtype), 0
        while done < len(out):
            first, kept = self._around(span.start + done)
            count = min(first + len(kept), span.stop) - span.start - done
            out[done : done + count] = kept[span.start + done - first :][:count]
            done += count
            del kept
        return out


def _reader(matrix: Compressed) -> Compressed:
    vectors: dict[str, Any] = {key: _Vector(getattr(matrix, key).for_task(()), key) for key in VECTORS}
    return replace(matrix, **vectors)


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
            for length in (rows, columns):
                check_size(name, (length,), (length,))
            return rows, columns
        case other:
            raise StoreError(f'{name} is a damaged sparse matrix: its "shape" is {other!r}, not two sizes.')


class SparseZarrSource(CompressedSource):
    """AnnData's CSR group in zarr as a source. For a CSC group, this is its transpose."""

    def __init__(self, group: zarr.Group, is_transposed: bool, name: str, missing_chunks: str) -> None:
        rows, columns = _declared_shape(group, name)
        data, indices, indptr = vectors = [_open_vector(group, key, name, missing_chunks) for key in VECTORS]
        matrix = Compressed(data, indices, indptr, (columns, rows) if is_transposed else (rows, columns), name)
        matrix.check_sizes()
        # Each vector keeps its latest chunks, and one of them at a time has their compressed copies beside it.
        kept = [_step(each) * each.dtype.itemsize for each in vectors]
        lines = min(max(data.chunks[0] * matrix.shape[0] // max(matrix.stored, 1), 1), matrix.shape[0])
        copies = max(each.chunk_copies for each in vectors) + data.is_remote
        super().__init__(matrix, "store", sum(kept) + copies * max(kept), lines)
        self.is_local = data.is_local

    def origins(self) -> Origins:
        return {"path": as_given(self.name)}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        return Task(None, _reader, self.matrix)
