"""Memory for chunks, which a task uses again: the system takes as long to clear fresh pages as to read a file."""

import math
import mmap
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np

from ridgedask.model import Array

# The allocator itself reuses anything smaller.
LARGE_BYTES = 4 * 2**20

_spares: ContextVar[list[mmap.mmap] | None] = ContextVar("spares", default=None)


@contextmanager
def reusing(spares: list[mmap.mmap]) -> Iterator[None]:
    """Large buffers that this thread takes meanwhile come from `spares`, and go there once nothing views them."""
    token = _spares.set(spares)
    try:
        yield
    finally:
        _spares.reset(token)


def _pages(size: int, spares: list[mmap.mmap]) -> mmap.mmap:
    """The spares are dropped if none fits, so that with them a thread never holds more than it once had in use."""
    if fitting := [each for each in spares if size <= len(each) <= size + size // 8]:
        spares.remove(pages := min(fitting, key=len))
        return pages
    spares.clear()
    try:
        # Compressed chunks differ a little in size. Pages that are never written take no memory.
        pages = mmap.mmap(-1, size + size // 32, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"Unable to allocate {size:,} bytes for a chunk") from error
    with suppress(OSError):  # not every kernel has huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def empty(shape: tuple[int, ...], dtype: Any = np.uint8) -> Array:
    """As `np.empty`, but a large array has pages of its own, which go back to the system when they are dropped.

    The allocator would keep them, and split them for small results, so that the process grew by a chunk.
    """
    dtype, count = np.dtype(dtype), math.prod(shape)
    if count * dtype.itemsize < LARGE_BYTES or dtype.kind not in "biuf" or sys.platform != "linux":
        return np.empty(shape, dtype)
    spares = _spares.get()
    pages = _pages(count * dtype.itemsize, spares or [])
    values = np.frombuffer(pages, dtype, count)
    if spares is not None:
        # Every view keeps this array alive.
        weakref.finalize(values, spares.append, pages)
    return values.reshape(shape)
