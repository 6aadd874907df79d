"""zarr arrays as sources."""

import itertools
import math
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.storage import LocalStore, MemoryStore, WrapperStore, ZipStore

from ridgedask.errors import StoreError
from ridgedask.model import Array
from ridgedask.planning.layout import Layout, regular_edges
from ridgedask.sources import encodings
from ridgedask.sources.base import Graph, Source
from ridgedask.sources.chunks import Chunks, Index, run_here
from ridgedask.sources.locations import local_path, read_metadata, redacted
from ridgedask.sources.log import ReadLog, record

# Chunks are fetched together, to hide latency, up to this many of them and this many bytes.
MOST_IN_FLIGHT, BYTES_IN_FLIGHT = 64, 4 * 2**20


def _portable(store: Store) -> Store:
    """The store as another process should open it. Unpickling a writable zip store would empty the file."""
    if isinstance(store, ZipStore):
        return ZipStore(local_path(store.path), mode="r")
    return LocalStore(local_path(store.root), read_only=True) if type(store) is LocalStore else store


def _is_in_this_process(store: Store) -> bool:
    if isinstance(store, WrapperStore):
        return _is_in_this_process(store._store)
    file_system = getattr(store, "fs", None)
    in_memory = "memory" in getattr(getattr(file_system, "sync_fs", file_system), "protocol", "")
    return in_memory or isinstance(store, MemoryStore) or (isinstance(store, ZipStore) and not store.read_only)


class StoredArray:
    """A zarr array of any rank, read with checks. It is reopened, and compared, after it is pickled."""

    def __init__(self, array: "zarr.Array[Any]", name: str = "", missing_chunks: str = "warn") -> None:
        self.name = name or redacted(array.store_path).removeprefix("file://")
        encodings.refuse_pickle(array, self.name)
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim
        self.chunks: Index = Chunks(array, self.name).shape
        self.missing_chunks, self.markers = missing_chunks, list[float]()
        self.is_local = _is_in_this_process(array.store)
        self._store, self._path = array.store, array.path
        self._array: zarr.Array[Any] | None = array

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_store": _portable(self._store), "_array": None}

    def __dask_tokenize__(self) -> object:
        return id(self)

    def _reopen(self) -> "zarr.Array[Any]":
        """Without this check, an array that is not there would read as its fill value."""
        try:
            array = read_metadata(self._store, self._path)
        except FileNotFoundError:
            raise StoreError(
                f"{self.name} cannot be found by the process that should read it. On a cluster, every worker "
                "needs the store at the same path: use a shared file system or a URL."
            ) from None
        if (array.shape, array.dtype, Chunks(array, self.name).shape) != (self.shape, self.dtype, self.chunks):
            raise StoreError(f"{self.name} has changed its shape, type or chunks since it was opened.")
        return array

    def read_box(self, box: tuple[slice, ...]) -> Array:
        """The values in slices that lie within the array and have no step."""
        if self._array is None:
            self._array = self._reopen()
        chunks, log = Chunks(self._array, self.name), ReadLog()
        ranges = [range(s.start // size, -(-s.stop // size)) for s, size in zip(box, self.chunks, strict=True)]
        indices = list(itertools.product(*ranges))
        out = None if len(indices) == 1 else np.empty([span.stop - span.start for span in box], self.dtype)
        step = min(max(BYTES_IN_FLIGHT // (math.prod(self.chunks) * self.dtype.itemsize), 1), MOST_IN_FLIGHT)
        # A remote store's connections belong to zarr's own event loop.
        fetch = run_here if isinstance(self._store, LocalStore | MemoryStore | ZipStore) else sync

        async def place(batch: list[Index], stored: list[Any]) -> None:
            nonlocal out
            for index in batch:
                within_chunk, within_box = self._overlap(index, box)
                if stored[0] is None:
                    values = np.broadcast_to(self._fill_value(), self.chunks)[within_chunk]
                else:
                    values = (await chunks.decode(index, stored[0]))[within_chunk]
                del stored[0]
                self._refuse_markers(values, chunks.label(index))
                if out is None:
                    out = values
                else:
                    out[within_box] = values
                del values

        for start in range(0, len(indices), step):
            batch = indices[start : start + step]
            stored = fetch(chunks.fetch(batch))
            absent = [index for index, each in zip(batch, stored, strict=True) if each is None]
            if absent:
                self._note_absent(absent, chunks, log)
            run_here(place(batch, stored))
        record(log)
        assert out is not None
        return out

    def _overlap(self, index: Index, box: tuple[slice, ...]) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
        within_chunk, within_box = [], []
        for position, size, span in zip(index, self.chunks, box, strict=True):
            start, stop = max(position * size, span.start), min((position + 1) * size, span.stop)
            within_chunk.append(slice(start - position * size, stop - position * size))
            within_box.append(slice(start - span.start, stop - span.start))
        return tuple(within_chunk), tuple(within_box)

    def _fill_value(self) -> Array:
        assert self._array is not None
        fill = self._array.fill_value
        return np.zeros((), self.dtype) if fill is None else np.array(fill, self.dtype)

    def _refuse_markers(self, values: Array, label: str) -> None:
        for marker in self.markers:
            if (values == marker).any():
                raise StoreError(
                    f"Chunk {label} of {self.name} holds {marker:g}, which its metadata declares to mean a missing "
                    f"value. Drop or fill the gaps first. {encodings.DECODE_WITH_XARRAY}"
                )

    def _note_absent(self, absent: list[Index], chunks: Chunks, log: ReadLog) -> None:
        key, array = chunks.key(absent[0]), self._reopen()
        other_key = key.replace(".", "/") if "." in key else key.replace("/", ".")
        if other_key != key and sync((array.store_path / other_key).exists()):
            raise StoreError(
                f"{self.name} keeps chunk {key} under the name {other_key}, so it would read as its fill value. "
                f'Set "dimension_separator": "{"/" if "." in key else "."}" in its metadata file.'
            )
        if self.missing_chunks == "raise":
            raise StoreError(
                f"Chunk {chunks.label(absent[0])} of {self.name} is missing. Restore it, or pass "
                'missing_chunks="fill" if it held only the fill value.'
            )
        if self.missing_chunks == "warn":
            log.update(ReadLog({(self.name, str(self._fill_value())): {chunks.label(index) for index in absent}}))

    def __getitem__(self, selection: Any) -> Array:
        """Slices, integers and lists, as Dask passes them, read through the box that bounds them."""
        selection = selection if isinstance(selection, tuple) else (selection,)
        box, rest = [], []
        for length, part in itertools.zip_longest(self.shape, selection, fillvalue=slice(None)):
            assert isinstance(length, int)
            picked: Any = range(length)[part] if isinstance(part, slice) else np.asarray(part) % length
            ends = np.array([*picked[:1], *picked[-1:]]) if isinstance(picked, range) else picked
            first, stop = (int(ends.min()), int(ends.max()) + 1) if ends.size else (0, 0)
            box.append(slice(first, stop))
            rest.append(slice(None, None, picked.step) if isinstance(picked, range) else picked - first)
        return self.read_box(tuple(box))[tuple(rest)]

    def read(self, rows: slice, columns: slice) -> Array:
        return self.read_box((rows,))[:, None] if self.ndim == 1 else self.read_box((rows, columns))


class ZarrSource(Source):
    def __init__(self, array: "zarr.Array[Any]", name: str, missing_chunks: str) -> None:
        self._stored = stored = StoredArray(array, name, missing_chunks)
        encodings.refuse_packing(array, stored.name)
        stored.markers = encodings.gap_markers(array)
        self.name, self.dtype, self.is_local = stored.name, stored.dtype, stored.is_local
        self.is_vector = stored.ndim == 1
        (n, p), (rows, columns) = (*stored.shape, 1)[:2], (*stored.chunks, 1)[:2]
        edges = regular_edges(n, rows), regular_edges(p, columns)
        self.layout = Layout(edges, self.dtype.itemsize, "store", (rows, columns))

    def window(self, rows: slice, columns: slice, graph: Graph) -> StoredArray:
        return self._stored
