"""From a path or URL to an open zarr array, or to a message that says what is there instead."""

import os
import re
import threading
import warnings
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import zarr
from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, ZipStore

from ridgedask.errors import InputError, PathNotFoundError, StoreError
from ridgedask.sources.redaction import describe, redacted
from ridgedask.sources.retries import UnreadableError, retried

Location = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None
ARRAY_FILES = ("zarr.json", ".zarray")
# catch_warnings is process-wide, so two that overlap would leave their filter behind.
_filters_lock = threading.Lock()


def is_url(location: Location) -> bool:
    return "://" in os.fspath(location)


def cannot_open(location: Location, error: Exception) -> StoreError:
    lacks_s3 = isinstance(error, ImportError) and re.search(r"\bs3a?://", os.fspath(location))
    cause = "S3 needs s3fs. Install it with: pip install 'ridgedask[s3]'" if lacks_s3 else describe(error)
    return StoreError(f"Cannot open {redacted(location)}. {cause}")


def local_path(location: Location) -> Path:
    """Absolute, since a worker has its own working directory."""
    return Path(os.path.abspath(Path(location).expanduser()))


def as_given(name: str) -> str:
    """One spelling for x, ./x and x/. It stays relative, so that data may move with the working directory."""
    return PurePath(name).as_posix()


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
    return retried(lambda: _read_metadata(store, path))


def _read_metadata(store: Store, path: str) -> "zarr.Array[Any]":
    with _filters_lock, warnings.catch_warnings():
        # zarr warns of codecs outside its specification, and of v2 and v3 metadata side by side.
        warnings.simplefilter("ignore", zarr.errors.ZarrUserWarning)
        try:
            return zarr.open_array(store, path=path, mode="r")
        except PermissionError:
            # A bucket that may be read but not listed denies the other format's files, which are not there.
            for zarr_format in (3, 2):
                with suppress(PermissionError, FileNotFoundError):
                    return zarr.open_array(store, path=path, mode="r", zarr_format=zarr_format)
            raise


def open_sibling(location: Location, name: str, storage_options: StorageOptions) -> "zarr.Array[Any] | None":
    """The array of this name in the same group as the array at `location`, if there is one."""
    if not name.strip(".") or "/" in name:
        return None
    if is_url(location):
        # The array's own path ends before a query, or before the URL of the file that it is in.
        own, rest = re.fullmatch(r"(.*?)/*((?:::|\?).*)?", os.fspath(location)).groups("")  # type: ignore[union-attr]
        if own.startswith("zip://") and own.count("/") == 2:
            address = f"zip://{name}{rest}"
        elif own.count("/") > 2:
            address = f"{own.rpartition('/')[0]}/{name}{rest}"
        else:
            return None
    else:
        address = str(local_path(location).parent / name)
    try:
        store, path = open_store(address, storage_options)
        return read_metadata(store, path)
    except (FileNotFoundError, zarr.errors.NodeTypeValidationError):
        return None
    except Exception as error:  # each file system, and each part of the metadata, has its own exceptions
        if not is_url(location) and os.path.isfile(address):
            return None
        raise StoreError(f"Cannot read the coordinate {redacted(address)}. {describe(error)}") from None


def open_zarr(location: Location, storage_options: StorageOptions) -> Any:
    """An array, or the group of a sparse matrix."""
    store, path = open_store(location, storage_options)
    name = redacted(location)
    try:
        return read_metadata(store, path)
    except (FileNotFoundError, zarr.errors.NodeTypeValidationError):
        pass
    except Exception as error:  # each file system, and each part of the metadata, has its own exceptions
        kind = StoreError if isinstance(error, ValueError | TypeError | LookupError) else UnreadableError
        raise kind(f"Cannot read the zarr metadata of {name}. {describe(error)}") from None
    attributes = _group_attributes(store, path)
    # anndata keeps a CSR or CSC matrix as a group, whose `data` would pass for a vector.
    if attributes and attributes.get("encoding-type") in ("csr_matrix", "csc_matrix"):
        return zarr.open_group(store, path=path, mode="r", use_consolidated=False)
    if (contents := _contents(store, path, name)) or attributes is not None:
        raise InputError(f"{name} is a group, not an array.{contents or ' Name an array inside it.'}")
    if is_url(location) and (parts := re.fullmatch(r"((?!zip://).*\.zip)(?:/(.*))?", name)):
        raise PathNotFoundError(
            f"There is no zarr array at {name}. For a zip file at a URL, write zip://{parts[2] or ''}::{parts[1]}"
        )
    contents = _contents(store, "", name.removesuffix(path).rstrip("/")) if path else ""
    raise PathNotFoundError(f"There is no zarr array at {name}.{contents}")


def _group_attributes(store: Store, path: str) -> Mapping[str, Any] | None:
    try:
        return zarr.open_group(store, path=path, mode="r", use_consolidated=False).attrs
    except Exception:  # whatever is there, it is not a group
        return None


def _contents(store: Store, path: str, name: object) -> str:
    try:
        arrays = sync(_arrays_under(store, path))
    except Exception:  # not every server lists its folders, and each refuses in its own way
        return ""
    listed = ", ".join(arrays[:20]) + ", ..." * (len(arrays) > 20)
    return f" Name one of the arrays in {name}, as in {name}/{arrays[0]}: {listed}." if arrays else ""


async def _arrays_under(store: Store, root: str) -> list[str]:
    """The first arrays below `root`, found by name, since one unsupported array breaks zarr's own listing."""
    await store._ensure_open()
    prototype, arrays, folders = zarr.core.buffer.default_buffer_prototype(), [], [root]
    for folder in folders:
        children = sorted({child.strip("/") async for child in store.list_dir(folder)})
        prefix = f"{folder}/" if folder else ""
        document = await store.get(f"{prefix}zarr.json", prototype) if "zarr.json" in children else None
        if ".zarray" in children or (document and not re.search(rb'"node_type":\s*"group"', document.to_bytes())):
            arrays.append(folder.removeprefix(root).strip("/"))
        elif len(folders) < 500:
            folders += [prefix + child for child in children if child not in ARRAY_FILES and child[:1] not in "."]
    return [each for each in arrays if each]
