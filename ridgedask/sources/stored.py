"""zarr arrays as sources."""

import itertools
import math
from pathlib import Path
from typing import Any, Self

import numpy as np
import zarr
from zarr.core.sync import sync
from zarr.storage import LocalStore, MemoryStore, ZipStore

from ridgedask.errors import StoreError
from ridgedask.model import Array
from ridgedask.planning.layout import Layout, regular_edges
from ridgedask.sources import encodings
from ridgedask.sources.base import Graph, Source
from ridgedask.sources.chunks import Chunks, Index, run_here
from ridgedask.sources.locations import describe, read_metadata, redacted
from ridgedask.sources.log import ReadLog, record
from ridgedask.sources.residence import is_in_this_process, portable, read_directly

# Remote chunks are fetched together, to hide latency, up to this many of them and this many bytes.
MOST_IN_FLIGHT, BYTES_IN_FLIGHT = 64, 4 * 2**20


class StoredArray:
    """A zarr array of any rank, read with checks. It is reopened, and compared, after it is pickled."""

    def __init__(self, array: "zarr.Array[Any]", name: str = "", missing_chunks: str = "warn") -> None:
        array = read_directly(array)
        self.name = name or redacted(array.store_path).removeprefix("file://")
        encodings.refuse_pickle(array, self.name)
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim
        self.chunks: Index = Chunks(array, self.name).shape
        self.missing_chunks, self.markers = missing_chunks, list[float]()
        self.is_local = is_in_this_process(array.store)
        self._is_remote = not isinstance(array.store, LocalStore | MemoryStore | ZipStore)
        chunk_bytes = max(math.prod(self.chunks) * self.dtype.itemsize, 1)
        self.in_flight = min(max(BYTES_IN_FLIGHT // chunk_bytes, 1), MOST_IN_FLIGHT) if self._is_remote else 1
        self._store: Any = array.store
        self._path = array.path
        self._array: zarr.Array[Any] | None = array

    def as_plain_values(self) -> Self:
        """For values that are used as they are stored: refuse packing, and the markers of gaps."""
        assert self._array is not None
        encodings.refuse_packing(self._array, self.name)
        self.markers = encodings.gap_markers(self._array)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_store": portable(self._store), "_array": None}

    def __dask_tokenize__(self) -> object:
        return id(self)

    def _reopen(self) -> "zarr.Array[Any]":
        """Without this check, an array that is not there would read as its fill value."""
        try:
            store = ZipStore(self._store, mode="r") if isinstance(self._store, Path) else self._store
            array = read_metadata(store, self._path)
        except FileNotFoundError:
            raise StoreError(
                f"{self.name} cannot be found by the process that should read it. On a cluster, every worker "
                "needs the store at the same path: use a shared file system or a URL."
            ) from None
        except Exception as error:  # each file system has its own exceptions
            raise StoreError(f"Cannot read the zarr metadata of {self.name}. {describe(error)}") from None
        if (array.shape, array.dtype, Chunks(array, self.name).shape) != (self.shape, self.dtype, self.chunks):
            raise StoreError(f"{self.name} has changed its shape, type or chunks since it was opened.")
        return array

    def read_box(self, box: tuple[slice, ...]) -> Array:
        """The values in slices that lie within the array and have no step."""
        try:
            return self._read_box(box)
        except StoreError as error:
            # A worker pickles an error with its context, which may hold credentials or fail to pickle.
            error.__context__ = None
            raise

    def _read_box(self, box: tuple[slice, ...]) -> Array:
        if self._array is None:
            self._array = self._reopen()
        chunks, absent = Chunks(self._array, self.name), list[Index]()
        ranges = [range(s.start // size, -(-s.stop // size)) for s, size in zip(box, self.chunks, strict=True)]
        indices = list(itertools.product(*ranges))
        out = None if len(indices) == 1 else np.empty([span.stop - span.start for span in box], self.dtype)

        async def place(index: Index, stored: Any) -> None:
            nonlocal out
            within_chunk, within_box = self._overlap(index, box)
            if stored is None:
                absent.append(index)
                values = np.broadcast_to(self._fill_value(), self.chunks)[within_chunk]
            else:
                values = (await chunks.decode(index, stored))[within_chunk]
            self._refuse_markers(values, chunks, index)
            if out is None:
                out = values
            else:
                out[within_box] = values

        async def place_all(batch: list[Index], fetched: list[Any] | None = None) -> None:
            for index in batch:
                await place(index, await chunks.fetch_one(index) if fetched is None else fetched.pop(0))

        if self._is_remote:
            # A remote store's connections belong to zarr's own event loop.
            for start in range(0, len(indices), self.in_flight):
                batch = indices[start : start + self.in_flight]
                run_here(place_all(batch, sync(chunks.fetch(batch))))
        else:
            run_here(place_all(indices))
        if absent:
            self._note_absent(absent, chunks)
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

    def _refuse_markers(self, values: Array, chunks: Chunks, index: Index) -> None:
        for marker in self.markers:
            if (values == marker).any():
                raise StoreError(
                    f"Chunk {chunks.label(index)} of {self.name} holds {marker:g}, which its metadata declares to "
                    f"mean a missing value. Drop or fill the gaps first. {encodings.DECODE_WITH_XARRAY}"
                )

    def _note_absent(self, absent: list[Index], chunks: Chunks) -> None:
        self._reopen()
        if misnamed := (sync if self._is_remote else run_here)(chunks.misnamed(absent)):
            key, other_key = misnamed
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
            record(ReadLog({(self.name, str(self._fill_value())): {chunks.label(index) for index in absent}}))

    def bounded(self, selection: Any) -> tuple[Array, list[Any]]:
        """The box that bounds some slices, integers and lists, and the same selection within it."""
        selection = selection if isinstance(selection, tuple) else (selection,)
        box, rest = [], []
        for length, part in itertools.zip_longest(self.shape, selection, fillvalue=slice(None)):
            assert isinstance(length, int)
            picked: Any = range(length)[part] if isinstance(part, slice) else np.asarray(part, np.intp) % length
            ends = np.array([*picked[:1], *picked[-1:]]) if isinstance(picked, range) else picked
            first, stop = (int(ends.min()), int(ends.max()) + 1) if ends.size else (0, 0)
            box.append(slice(first, stop))
            rest.append(slice(None, None, picked.step) if isinstance(picked, range) else picked - first)
        return self.read_box(tuple(box)), rest

    def __getitem__(self, selection: Any) -> Array:
        values, rest = self.bounded(selection)
        return values[tuple(rest)]

    # xarray reads through zarr's two other ways of indexing as well.
    @property
    def vindex(self) -> Self:
        return self

    @property
    def oindex(self) -> "_AxisByAxis":
        return _AxisByAxis(self)

    def read(self, rows: slice, columns: slice) -> Array:
        return self.read_box((rows,))[:, None] if self.ndim == 1 else self.read_box((rows, columns))


class _AxisByAxis:
    def __init__(self, stored: StoredArray) -> None:
        self._stored = stored

    def __getitem__(self, selection: Any) -> Array:
        values, rest = self._stored.bounded(selection)
        for axis in reversed(range(len(rest))):
            values = values[(*[slice(None)] * axis, rest[axis])]
        return values


class ZarrSource(Source):
    def __init__(self, array: "zarr.Array[Any]", name: str, missing_chunks: str) -> None:
        self._stored = stored = StoredArray(array, name, missing_chunks).as_plain_values()
        self.name, self.dtype, self.is_local = stored.name, stored.dtype, stored.is_local
        self.is_vector = stored.ndim == 1
        (n, p), (rows, columns) = (*stored.shape, 1)[:2], (*stored.chunks, 1)[:2]
        edges = regular_edges(n, rows), regular_edges(p, columns)
        self.layout = Layout(edges, self.dtype.itemsize, "store", (rows, columns), stored.in_flight)

    def window(self, rows: slice, columns: slice, graph: Graph) -> StoredArray:
        return self._stored
