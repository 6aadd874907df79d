"""A single file that holds arrays, on disk or at a URL, and those that lie uncompressed in it: .npy and netCDF 3."""

import math
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import fsspec
import numpy as np

from ridgedask.errors import InputError, PathNotFoundError, RidgeDaskError, StoreError
from ridgedask.model import Array
from ridgedask.sources.boxes import Box, Boxed, Index, Take, changed, extent, out_of_reach, split_box
from ridgedask.sources.failures import RetriedFile, describe, redacted, retried
from ridgedask.sources.paths import Location, StorageOptions, cannot_open, is_url, local_path


@dataclass(frozen=True)
class File:
    """`address` is an absolute path or a URL."""

    address: str = field(repr=False)
    storage_options: StorageOptions = field(default=None, repr=False)

    @property
    def is_remote(self) -> bool:
        return is_url(self.address)

    @property
    def is_in_this_process(self) -> bool:
        return self.address.startswith("memory://")

    def system(self) -> tuple[Any, str]:
        """Its file system, and its path there."""
        files, path = fsspec.url_to_fs(self.address, **self.storage_options or {})
        return files, path

    def open(self) -> Any:
        if not self.is_remote:
            return open(self.address, "rb")
        files, path = self.system()
        files.invalidate_cache(path)
        # A cache would take memory that no plan counts.
        return RetriedFile(files, path, cache_type="none")

    def signature(self) -> bytes:
        def read() -> bytes:
            with self.open() as stream:
                return bytes(stream.read(8))

        return retried(read)


def file_at(location: Location, storage_options: StorageOptions, suffixes: list[str]) -> tuple[File, str] | None:
    """The file that a path runs through, and the rest of the path. None for what may be a zarr store."""
    if is_url(location):
        pattern = rf"([^?]*?\.(?:{'|'.join(suffixes)}))(?:/([^?]*))?(\?.*)?"
        found = None if "::" in os.fspath(location) else re.fullmatch(pattern, os.fspath(location), re.IGNORECASE)
        if found is None or ".zarr" in (found[2] or ""):
            return None
        return File(found[1] + (found[3] or ""), storage_options), (found[2] or "").strip("/")
    path = local_path(location)
    nearest = next((each for each in (path, *path.parents) if os.path.isfile(each)), None)
    return None if nearest is None else (File(str(nearest)), "/".join(path.relative_to(nearest).parts))


@contextmanager
def opening(name: str) -> Iterator[None]:
    """Each file system and each format has its own exceptions, and their text may hold credentials."""
    try:
        yield
    except (RidgeDaskError, MemoryError):
        raise
    except FileNotFoundError:
        raise PathNotFoundError(f"{redacted(name)} does not exist.") from None
    except Exception as error:
        raise cannot_open(name, error) from None


def listed(names: list[str], inside: str) -> str:
    some = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
    return f"Name one of its arrays, as in {inside}/{names[0]}: {some}." if names else "It holds no arrays."


# This much of a file is mapped at a time, since mapped pages count as resident until they are unmapped.
MAPPED_BYTES = 2**19
# A read across the stored order takes at least a page from each line.
PAGE_BYTES = 4096
MOST_IN_FLIGHT = 32


def even_chunks(shape: Index, strides: Index, itemsize: int, whole_lines: bool = False) -> Index:
    """Chunks for an array that has none: what is cheap to read alone, and small along both axes of a plan."""
    chunks, size = [1] * len(shape), itemsize
    order = sorted(range(len(shape)), key=lambda axis: (strides[axis], -axis))
    for axis in order[:-1]:
        chunks[axis] = max(shape[axis] if whole_lines else min(shape[axis], PAGE_BYTES // size), 1)
        size *= chunks[axis]
    # A plan allows for two chunks, which then cover the mapped pages.
    for axis in order[-1:]:
        chunks[axis] = max(min(shape[axis], MAPPED_BYTES // 2 // max(strides[axis], 1)), 1)
    return tuple(chunks)


class Strided(Boxed):
    """Its first value is `offset` bytes into the file. `header` is what the file began with when it was opened."""

    def __init__(self, file: File, name: str, shape: Index, dtype: Any, strides: Index, offset: int, header: bytes):
        self._file, self._strides, self._offset, self._header = file, strides, offset, header
        self.name, self.shape, self.dtype = name, shape, np.dtype(dtype)
        self.is_remote, self.is_local = file.is_remote, file.is_in_this_process
        self.chunks = even_chunks(shape, strides, self.dtype.itemsize, file.is_remote)

    def _bytes_of(self, box: Box) -> tuple[int, int]:
        first = self._offset + sum(span.start * stride for span, stride in zip(box, self._strides, strict=True))
        last = self._offset + sum((span.stop - 1) * stride for span, stride in zip(box, self._strides, strict=True))
        return first, last + self.dtype.itemsize

    def _values(self, buffer: Any, offset: int, box: Box) -> Array:
        return np.ndarray(extent(box), self.dtype, buffer, offset, self._strides)

    def visit(self, box: Box, take: Take, ahead: Box | None = None) -> None:
        if not math.prod(extent(box)):
            return
        parts = list(split_box(box, self._strides, MAPPED_BYTES))
        try:
            (self._fetch if self.is_remote else self._map)(box, parts, take)
            return
        except FileNotFoundError:
            failure = out_of_reach(self.name)
        except (StoreError, InputError, MemoryError):
            raise
        except Exception as error:  # each file system has its own exceptions
            first, stop = self._bytes_of(box)
            failure = StoreError(f"Cannot read bytes {first:,} to {stop:,} of {self.name}. {describe(error)}")
        # Outside the handler, since a worker pickles an error with its context, which may hold credentials.
        raise failure

    def check_length(self, length: int, box: Box) -> None:
        if math.prod(extent(box)) and length < (needed := self._bytes_of(box)[1]):
            raise StoreError(
                f"{self.name} is cut short: it has {length:,} bytes, and its values reach to {needed:,}. "
                "Restore it from a copy, or write it again."
            )

    def _map(self, box: Box, parts: list[Box], take: Take) -> None:
        with retried(self._file.open) as stream:
            if stream.read(len(self._header)) != self._header:
                raise changed(self.name)
            # Touching a mapped page past the end of the file would kill the process.
            self.check_length(os.fstat(stream.fileno()).st_size, box)
            for part in parts:
                first, stop = self._bytes_of(part)
                start = first - first % mmap.ALLOCATIONGRANULARITY
                pages = mmap.mmap(stream.fileno(), stop - start, access=mmap.ACCESS_READ, offset=start)
                values = self._values(pages, first - start, part)
                # The pages are unmapped once nothing refers to them, and a whole box is kept by its reader.
                take(part, values.copy("K") if part == box else values)
                del pages, values

    def _fetch(self, box: Box, parts: list[Box], take: Take) -> None:
        files, path = self._file.system()
        count = min(max(math.prod(extent(box)) * self.dtype.itemsize // MAPPED_BYTES, 1), MOST_IN_FLIGHT)

        def fetched(ranges: list[tuple[int, int]]) -> list[bytes]:
            starts, stops = map(list, zip(*ranges, strict=True))
            found = files.cat_ranges([path] * len(ranges), starts, stops, on_error="return")
            if failures := [each for each in found if isinstance(each, Exception)]:
                raise failures[0]
            return list(found)

        for start in range(0, len(parts), count):
            batch = parts[start : start + count]
            ranges = [(0, len(self._header)), *map(self._bytes_of, batch)]
            header, *bodies = retried(lambda: fetched(ranges))  # noqa: B023
            if header != self._header:
                raise changed(self.name)
            for part, body, (first, _) in zip(batch, bodies, ranges[1:], strict=True):
                self.check_length(first + len(body), part)
                take(part, self._values(body, 0, part))
            del bodies, body
