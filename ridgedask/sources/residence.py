"""Where a zarr store lives, and how another process gets at it."""

import mmap
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from fsspec.implementations.local import LocalFileSystem
from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath, WrapperStore, ZipStore

from ridgedask.sources.locations import local_path

# Files from this size on get memory of their own.
LARGE_FILE_BYTES = 4 * 2**20


class _Folder(LocalStore):
    """Reads a whole file on the calling thread, and a large one into pages that go back to the system at once.

    The allocator would keep them, and split them for small results, so that the process grew by a chunk.
    """

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        if byte_range is not None or prototype is None:
            return await super().get(key, prototype, byte_range)
        with (
            suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError),
            open(f"{self.root}/{key}", "rb") as file,
        ):
            if (size := os.fstat(file.fileno()).st_size) < LARGE_FILE_BYTES or sys.platform != "linux":
                return prototype.buffer.from_bytes(file.read())
            pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
            with suppress(OSError):  # not every kernel has huge pages
                pages.madvise(mmap.MADV_HUGEPAGE)
            return prototype.buffer.from_array_like(np.frombuffer(pages, np.uint8, file.readinto(pages)))
        return None


def _local_folder(store: Store) -> Path | None:
    """The absolute path of a store on disk. `da.from_zarr` reaches one through fsspec, which is slower."""
    if type(store) is LocalStore:
        return local_path(store.root)
    if type(store) is FsspecStore and type(getattr(store.fs, "sync_fs", None)) is LocalFileSystem:
        return Path(store.fs.sync_fs._strip_protocol(store.path))
    return None


def read_directly(array: "zarr.Array[Any]") -> "zarr.Array[Any]":
    if (folder := _local_folder(array.store)) is None:
        return array
    store = _Folder(folder, read_only=True)
    # Threads would race to open it. A folder that is absent here may still be there for the workers.
    with suppress(FileNotFoundError):
        sync(store._ensure_open())
    return zarr.Array(zarr.AsyncArray(array.metadata, StorePath(store, array.path)))


def portable(store: Store) -> Store | Path:
    """A zip file goes as its path: unpickling its store fails where the file is absent, and empties a writable one."""
    return local_path(store.path) if isinstance(store, ZipStore) else store


def is_in_this_process(store: Store) -> bool:
    if isinstance(store, WrapperStore):
        return is_in_this_process(store._store)
    file_system = getattr(store, "fs", None)
    in_memory = "memory" in getattr(getattr(file_system, "sync_fs", file_system), "protocol", "")
    return in_memory or isinstance(store, MemoryStore) or (isinstance(store, ZipStore) and not store.read_only)
