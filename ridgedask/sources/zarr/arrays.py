"""zarr arrays, read in boxes with checks."""

import copy
import itertools
import math
from contextlib import aclosing
from operator import lt, ne
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import zarr
from zarr.storage import LocalStore, MemoryStore, ZipStore

from ridgedask.errors import StoreError
from ridgedask.model import Array
from ridgedask.sources import encodings
from ridgedask.sources.boxes import (
    Box,
    Boxed,
    Index,
    Take,
    changed,
    check_size,
    chunks_in,
    extent,
    note_absent,
    out_of_reach,
    overlap,
    relative,
)
from ridgedask.sources.failures import describe, redacted
from ridgedask.sources.zarr.chunks import Chunks, Pending, depth_for, fetched
from ridgedask.sources.zarr.internals import run_here, sync
from ridgedask.sources.zarr.stores import is_in_this_process, portable, read_directly, read_metadata


def _corner(box: Box) -> Index:
    return tuple(span.start for span in box)


class _Expected(NamedTuple):
    """Where the next box should start, and what was begun for it: the indexes of shards, and fetches in flight."""

    corner: Index
    chunks: Chunks
    pending: Pending


class StoredArray(Boxed):
    """A zarr array of any rank, read with checks. It is reopened, and compared, after it is pickled."""

    def __init__(self, array: "zarr.Array[Any]", name: str = "", missing_chunks: str = "warn") -> None:
        array = read_directly(array)
        self.name = name or redacted(array.store_path).removeprefix("file://")
        encodings.refuse_pickle(array, self.name)
        self.shape, self.dtype = array.shape, array.dtype
        chunks = Chunks(array, self.name)
        self.chunks, self.chunk_copies = chunks.shape, chunks.copies
        check_size(self.name, self.shape, self.chunks)
        self._packing = encodings.packing(array.attrs)
        # The stored metadata that was found to agree with all of the above.
        self._described_by: dict[bytes, zarr.Array[Any]] = {}
        self._is_checked = self._is_for_task = False
        self.missing_chunks, self.markers = missing_chunks, list[float]()
        self.is_local = is_in_this_process(array.store)
        self.is_remote = not isinstance(array.store, LocalStore | MemoryStore | ZipStore)
        self._is_sharded = array.shards is not None
        self._next: _Expected | None = None
        self._store: Any = array.store
        self._path = array.path
        self._array: zarr.Array[Any] | None = array

    def as_plain_values(self, masked: tuple[float, ...] = ()) -> Self:
        """For values that are used as they are stored: refuse packing, and find the gaps that are not `masked`."""
        assert self._array is not None
        encodings.refuse_packing(self._array, self.name)
        self.markers = [each for each in encodings.gap_markers(self._array) if each not in masked]
        return self

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_store": portable(self._store), "_array": None, "_next": None, "_described_by": {}}

    def not_found(self) -> StoreError:
        return out_of_reach(self.name)

    def _reopen(self, may_have_grown: bool = False) -> "zarr.Array[Any]":
        """Open the array again and compare it. One that is no longer there would otherwise read as its fill value."""
        try:
            store = ZipStore(self._store, mode="r") if isinstance(self._store, Path) else self._store
            array = read_metadata(store, self._path)
        except FileNotFoundError:
            raise self.not_found() from None
        except Exception as error:  # each file system has its own exceptions
            raise StoreError(f"Cannot read the zarr metadata of {self.name}. {describe(error)}") from None
        encodings.refuse_pickle(array, self.name)
        found = array.dtype, Chunks(array, self.name).shape, encodings.packing(array.attrs)
        is_other_size = any(map(lt if may_have_grown else ne, array.shape, self.shape))
        if is_other_size or found != (self.dtype, self.chunks, self._packing):
            raise changed(self.name)
        return array

    def _current_chunks(self) -> Chunks:
        """A store that was rewritten since it was opened must not be decoded as it was then.

        This costs one small read, so a task's own copy checks only once, as does a remote array.
        """
        if self._array is None:
            self._array = self._reopen()
        elif not self._is_checked:
            document = (sync if self.is_remote else run_here)(Chunks(self._array, self.name).document())
            # With none there, the array was opened from consolidated metadata, or its chunks are gone too.
            if document and document not in self._described_by:
                self._described_by[document] = self._reopen(may_have_grown=True)
            self._array = self._described_by.get(document, self._array)
        self._is_checked = self._is_for_task or self.is_remote
        return Chunks(self._array, self.name)

    def for_task(self, box: Box) -> Self:
        """Each task has its own fetches in flight, its own indexes of shards, and its own check of the metadata."""
        own = copy.copy(self)
        own._store, own._array, own._described_by = self._store, self._array, self._described_by
        own._is_checked, own._is_for_task = False, True
        return own

    def visit(self, box: Box, take: Take, ahead: Box | None = None) -> None:
        try:
            self._visit(box, take, ahead)
        except StoreError as error:
            # A worker pickles an error with its context, which may hold credentials or fail to pickle.
            error.__context__ = None
            raise

    def _visit(self, box: Box, take: Take, ahead: Box | None) -> None:
        # Only reads that move forward keep anything, since the store may be rewritten between two runs of them.
        kept, self._next = self._next, None
        if kept is None or any(map(lt, _corner(box), kept.corner)):
            kept = _Expected(_corner(box), self._current_chunks(), {})
        _, chunks, pending = kept
        indices, absent = chunks_in(box, self.chunks), list[Index]()

        async def place(index: Index, stored: Any) -> None:
            part = overlap(index, self.chunks, box)
            if stored is None:
                absent.append(index)
                values = np.broadcast_to(self._fill_value(), extent(part))
            else:
                origin = tuple(slice(position * size, None) for position, size in zip(index, self.chunks, strict=True))
                values = np.asarray((await chunks.decode(index, stored))[relative(part, origin)])
            take(part, self._with_gaps(values, chunks, index))

        async def place_local() -> None:
            for index in indices:
                await place(index, await chunks.fetch_one(index))

        async def place_remote() -> None:
            depth = depth_for(*(math.prod(shape) * self.dtype.itemsize for shape in (extent(box), self.chunks)))
            later = chunks_in(ahead, self.chunks) if ahead and depth else []
            async with aclosing(fetched(chunks, indices, later, depth, pending)) as arriving:
                async for index, stored in arriving:
                    await place(index, stored)
                    del stored

        run_here(place_remote() if self.is_remote else place_local())
        if absent:
            self._note_absent(absent, chunks)
        if ahead and (self._is_sharded or self.is_remote):
            self._next = _Expected(_corner(ahead), chunks, pending)

    def _fill_value(self) -> Array:
        assert self._array is not None
        fill = self._array.fill_value
        return np.zeros((), self.dtype) if fill is None else np.array(fill, self.dtype)

    def _with_gaps(self, values: Array, chunks: Chunks, index: Index) -> Array:
        for marker in self.markers:
            if not (is_gap := values == marker).any():
                continue
            if self.dtype.kind != "f":
                raise StoreError(
                    f"Chunk {chunks.label(index)} of {self.name} holds {marker:g}, which its metadata declares to "
                    f"mean a missing value, but {self.dtype} cannot hold a gap. {encodings.DECODE_WITH_XARRAY}"
                )
            values = np.where(is_gap, np.nan, values)
        return values

    def _note_absent(self, absent: list[Index], chunks: Chunks) -> None:
        self._reopen()
        if misnamed := (sync if self.is_remote else run_here)(chunks.misnamed(absent)):
            key, other_key = misnamed
            raise StoreError(
                f"{self.name} keeps chunk {key} under the name {other_key}, so it would read as its fill value. "
                f'Set "dimension_separator": "{"/" if "." in key else "."}" in its metadata file.'
            )
        note_absent(self.name, map(chunks.label, absent), self._fill_value(), self.missing_chunks)


class IndexedArray(StoredArray):
    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __dask_tokenize__(self) -> object:
        return id(self)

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


class _AxisByAxis:
    def __init__(self, stored: IndexedArray) -> None:
        self._stored = stored

    def __getitem__(self, selection: Any) -> Array:
        values, rest = self._stored.bounded(selection)
        for axis in reversed(range(len(rest))):
            values = values[(*[slice(None)] * axis, rest[axis])]
        return values
