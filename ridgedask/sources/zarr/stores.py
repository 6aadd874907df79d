"""Open the zarr store at a path or URL, or say what is there instead, and tell how other processes can reach it."""

import asyncio
import os
import re
import threading
import warnings
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import zarr
from fsspec.implementations.local import LocalFileSystem
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath, ZipStore

from ridgedask.errors import InputError, PathNotFoundError, StoreError
from ridgedask.sources import buffers
from ridgedask.sources.encodings import ENCODED_COLUMNS, SPARSE_MATRICES
from ridgedask.sources.failures import UnreadableError, describe, is_denied, redacted, retried, retried_async
from ridgedask.sources.paths import Location, StorageOptions, cannot_open, is_url, local_path
from ridgedask.sources.zarr.internals import Buffer, default_buffer_prototype, ensure_open, innermost, sync

ARRAY_FILES = ("zarr.json", ".zarray")
# catch_warnings is process-wide, so two that overlap would leave their filter behind.
_filters_lock = threading.Lock()


def rectilinear(name: str) -> StoreError:
    return StoreError(
        f"{name} has rectilinear chunks, whose sizes vary, and those are not read. Copy it to a store with one chunk "
        "shape, as zarr.from_array(new_store, data=array, chunks=...) does in a zarr that reads them."
    )


def _exists(path: Path) -> bool:
    """From Python 3.14, `Path.exists` takes a path that it may not look at for one that is absent."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def open_store(location: Location, storage_options: StorageOptions) -> tuple[Store, str]:
    """A read-only store, and the path inside it."""
    if is_url(location):
        try:
            return FsspecStore.from_url(os.fspath(location), dict(storage_options or {}), read_only=True), ""
        except (ImportError, ValueError, TypeError, OSError) as error:
            raise cannot_open(location, error) from None
    path = local_path(location)
    try:
        nearest = next(each for each in (path, *path.parents) if _exists(each))
    except OSError as error:
        raise StoreError(f"Cannot open {location}. {describe(error)}") from None
    if nearest.is_file():
        if not zipfile.is_zipfile(nearest):
            raise StoreError(
                f"{nearest} is neither a zarr store (a folder, or a readable zip file of one), nor a .npy, HDF5 or "
                "netCDF file. For a table, use open_table or --target."
            )
        return ZipStore(nearest, mode="r"), "/".join(path.relative_to(nearest).parts)
    if nearest != path:
        is_store = any((nearest / name).exists() for name in ("zarr.json", ".zgroup"))
        raise PathNotFoundError(f"{location} does not exist.{_contents(LocalStore(nearest), '', nearest) * is_store}")
    return LocalStore(path, read_only=True), ""


def read_metadata(store: Store, path: str) -> "zarr.Array[Any]":
    metadata = retried(lambda: _metadata(zarr.open_array, store, path))
    return zarr.Array(zarr.AsyncArray(metadata, StorePath(store, path)))


def read_group(store: Store, path: str) -> zarr.Group:
    # One unsupported array in the consolidated metadata would make the whole group fail.
    metadata = retried(lambda: _metadata(partial(zarr.open_group, use_consolidated=False), store, path))
    return zarr.Group(zarr.AsyncGroup(metadata, StorePath(store, path)))


def _metadata(open_node: Callable[..., Any], store: Store, path: str) -> Any:
    with _filters_lock, warnings.catch_warnings():
        # zarr warns of codecs outside its specification, and of v2 and v3 metadata side by side.
        warnings.simplefilter("ignore", zarr.errors.ZarrUserWarning)
        try:
            # Given a writable store itself, zarr wants a read-only copy, which a zip file cannot make.
            return open_node(store if store.read_only else StorePath(store), path=path, mode="r").metadata
        except Exception as error:  # each file system has its own exceptions
            if not is_denied(error):
                raise
            # A bucket that may be read but not listed denies the files that are not there.
            answers = _metadata_files(store, path)
            files = {name: each for name, each in answers.items() if isinstance(each, Buffer)}
            # A store that calls some file absent means its denials, and .zattrs may say that values are packed.
            if "zarr.json" not in files and (None in answers.values() or not files.keys() - {".zattrs"}):
                raise
        return open_node(MemoryStore(files, read_only=True), mode="r").metadata


def _metadata_files(store: Store, path: str) -> dict[str, Any]:
    """For each file that may describe an array or a group: its bytes, None if it is absent, or its denial."""
    names, prototype = (*ARRAY_FILES, ".zgroup", ".zattrs"), default_buffer_prototype()

    async def answers() -> list[Any]:
        reads = (retried_async(partial(store.get, f"{path}/{name}".lstrip("/"), prototype)) for name in names)
        return await asyncio.gather(*reads, return_exceptions=True)

    found = sync(answers())
    if failures := [each for each in found if isinstance(each, BaseException) and not is_denied(each)]:
        raise failures[0]
    return dict(zip(names, found, strict=True))


def denies_what_it_lacks(store: Store, path: str) -> bool:
    """Every array and group lacks some of the metadata files, so it shows how its store answers for those."""
    return None not in _metadata_files(store, path).values()


def open_zarr(location: Location, storage_options: StorageOptions) -> Any:
    """An array, or the group of a sparse matrix or of an encoded column."""
    store, path = open_store(location, storage_options)
    name = redacted(location)
    group = None
    try:
        with suppress(FileNotFoundError, zarr.errors.NodeTypeValidationError):
            return read_metadata(store, path)
        with suppress(FileNotFoundError, ValueError):
            group = read_group(store, path)
    except Exception as error:  # each file system, and each part of the metadata, has its own exceptions
        if "rectilinear" in str(error).lower() and isinstance(error, ValueError):
            raise rectilinear(name) from None
        kind = StoreError if isinstance(error, ValueError | TypeError | LookupError) else UnreadableError
        raise kind(f"Cannot read the zarr metadata of {name}. {describe(error)}") from None
    if group is not None and group.attrs.get("encoding-type") in (*SPARSE_MATRICES, *ENCODED_COLUMNS):
        return group
    if (contents := _contents(store, path, name)) or group is not None:
        raise InputError(f"{name} is a group, not an array.{contents or ' Name an array inside it.'}")
    if is_url(location) and (parts := re.fullmatch(r"((?!zip://).*\.zip)(?:/(.*))?", name)):
        raise PathNotFoundError(
            f"There is no zarr array at {name}. For a zip file at a URL, write zip://{parts[2] or ''}::{parts[1]}"
        )
    contents = _contents(store, "", name.removesuffix(path).rstrip("/")) if path else ""
    raise PathNotFoundError(f"There is no zarr array at {name}.{contents}")


def _contents(store: Store, path: str, name: object) -> str:
    try:
        arrays = sync(_arrays_under(store, path))
    except Exception:  # not every server lists its folders, and each refuses in its own way
        return ""
    listed = ", ".join(arrays[:20]) + ", ..." * (len(arrays) > 20)
    return f" Name one of the arrays in {name}, as in {name}/{arrays[0]}: {listed}." if arrays else ""


async def _arrays_under(store: Store, root: str) -> list[str]:
    """The first arrays below `root`, found by name, since one unsupported array breaks zarr's own listing."""
    await ensure_open(store)
    prototype, arrays, folders = default_buffer_prototype(), [], [root]
    for folder in folders:
        children = sorted({child.strip("/") async for child in store.list_dir(folder)})
        prefix = f"{folder}/" if folder else ""
        document = await store.get(f"{prefix}zarr.json", prototype) if "zarr.json" in children else None
        if ".zarray" in children or (document and not re.search(rb'"node_type":\s*"group"', document.to_bytes())):
            arrays.append(folder.removeprefix(root).strip("/"))
        elif len(folders) < 500:
            folders += [prefix + child for child in children if child not in ARRAY_FILES and child[:1] not in "."]
    return [each for each in arrays if each]


class _Folder(LocalStore):
    """Reads a whole file on the calling thread, into memory that is used again."""

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        if byte_range is not None or prototype is None:
            return await super().get(key, prototype, byte_range)
        with (
            suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError),
            open(f"{self.root}/{key}", "rb") as file,
        ):
            stored = buffers.empty((os.fstat(file.fileno()).st_size,))
            return prototype.buffer.from_array_like(stored[: file.readinto(stored.data)])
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
        sync(ensure_open(store))
    return zarr.Array(zarr.AsyncArray(array.metadata, StorePath(store, array.path)))


def portable(store: Store) -> Store | Path:
    """A zip file goes as its path: unpickling its store fails where the file is absent, and empties a writable one."""
    return local_path(store.path) if isinstance(store, ZipStore) else store


def is_in_this_process(store: Store) -> bool:
    store = innermost(store)
    file_system = getattr(store, "fs", None)
    in_memory = "memory" in getattr(getattr(file_system, "sync_fs", file_system), "protocol", "")
    return in_memory or isinstance(store, MemoryStore) or (isinstance(store, ZipStore) and not store.read_only)
