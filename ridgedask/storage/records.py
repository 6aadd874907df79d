"""A record is a zarr group of arrays and JSON values. docs/formats.md describes it.

Its arrays go into a folder with a new name, and the root's zarr.json then switches to that folder in
one step. So a reader sees the old record or the new one, on a disk and on an object store alike.
"""

import hashlib
import json
import math
import operator
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from ridgedask.errors import InputError, OutputExistsError, PathNotFoundError, RidgeDaskError, StoreError
from ridgedask.model import Array
from ridgedask.sources.arrays.flat import Flattened
from ridgedask.sources.dask.arrays import as_dask
from ridgedask.sources.failures import UnreadableError, describe, explained, retried
from ridgedask.sources.paths import Location, StorageOptions
from ridgedask.sources.zarr.arrays import StoredArray
from ridgedask.sources.zarr.stores import open_zarr
from ridgedask.storage.places import Place

FORMAT_VERSION = 2
CHUNK_BYTES = 4 * 2**20
_FOLDER = re.compile(r"arrays-[0-9a-f]{12}")


@dataclass(frozen=True)
class Streamed:
    """An array that is too large to hold, as consecutive blocks of rows. It is read back as a lazy array."""

    shape: tuple[int, ...]
    dtype: Any
    blocks: Iterable[Array]
    chunk_bytes: int


@dataclass(frozen=True)
class Record:
    kind: str
    values: dict[str, Any]
    arrays: dict[str, Any]


def array_options(shape: tuple[int, ...], dtype: Any, chunk_bytes: int = CHUNK_BYTES) -> dict[str, Any]:
    """How every array is written. zstd has no checksum, and an omitted chunk would look like a lost one."""
    chunks, room = [], chunk_bytes // max(np.dtype(dtype).itemsize, 1)
    for length in reversed(shape):
        chunks.append(max(min(length, room), 1))
        room //= chunks[-1]
    options = {"compressors": [ZstdCodec(level=1), Crc32cCodec()], "config": {"write_empty_chunks": True}}
    return {"shape": shape, "dtype": dtype, "chunks": tuple(chunks[::-1]), "zarr_format": 3, **options}


def _digest(array: Array | Streamed, blocks: Iterable[Array]) -> str:
    """The SHA-256 of the shape, the type, and the little-endian bytes in row order."""
    digest = hashlib.sha256(f"{array.shape}{array.dtype.name}".encode())
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for block in blocks:
        for part in np.nditer(block, flags, op_dtypes=[array.dtype.newbyteorder("<")], order="C", buffersize=2**16):
            digest.update(np.ascontiguousarray(part).data)
    return digest.hexdigest()


def _written(stored: Any, array: Array | Streamed) -> Iterator[Array]:
    """Each block, once it is stored."""
    first = 0
    for block in array.blocks if isinstance(array, Streamed) else [array]:
        stored[slice(first, first + len(block)) if block.ndim else ...] = block
        first += len(block) if block.ndim else 0
        yield block


def _root_document(record: Record, folder: str, digests: dict[str, str]) -> bytes:
    header = {"format_version": FORMAT_VERSION, "kind": record.kind, "folder": folder, "arrays": digests}
    header |= {"values": record.values}
    if lazy := [name for name, array in record.arrays.items() if isinstance(array, Streamed)]:
        header["lazy"] = lazy
    attributes = {"ridgedask": header | {"checksum": _checksum(header)}}
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}, indent=1).encode()


def _checksum(header: dict[str, Any]) -> str:
    content = {key: value for key, value in header.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True, allow_nan=False).encode()).hexdigest()


class _SavedArray(StoredArray):
    """An array that is left in its record, and read when it is used."""

    def not_found(self) -> StoreError:
        return StoreError(
            f"{self.name} is not where it was when the model was loaded. If the model has been overwritten or moved "
            "since, load it again. On a cluster, every worker must see it at the same path."
        )


def _header(place: Place) -> dict[str, Any] | None:
    """None where there is no record. Raises ValueError if the root is not JSON, as it is not with a NaN."""
    try:
        document = json.loads(retried(lambda: place.files.cat_file(f"{place.root}/zarr.json")), parse_constant=int)
    except (FileNotFoundError, NotADirectoryError):
        return None
    attributes = document.get("attributes") if isinstance(document, dict) else None
    header = attributes.get("ridgedask") if isinstance(attributes, dict) else None
    return header if isinstance(header, dict) else None


def check_destination(location: Location, kind: str, overwrite: bool, storage_options: StorageOptions) -> None:
    """Raise now what `write_record` would raise after the long work."""
    place = Place(location, storage_options)
    with explained("write", location):
        place.check_writable()
        _check_contents(place, kind, overwrite)


def _check_contents(place: Place, kind: str, overwrite: bool) -> None:
    # Folders of arrays with no root are what a killed write leaves.
    if all(_FOLDER.fullmatch(entry) for entry in place.entries()) and not place.files.isfile(place.root):
        return
    try:
        found = (_header(place) or {}).get("kind")
    except ValueError:
        found = None
    if found != kind:
        raise OutputExistsError(
            f"{place.name} exists and is not a ridgedask {kind}, so it is never replaced. Choose another path."
        )
    if not overwrite:
        raise OutputExistsError(
            f"{place.name} already holds a {kind}. Pass overwrite=True (--overwrite) to replace it."
        )


def write_record(record: Record, location: Location, overwrite: bool, storage_options: StorageOptions) -> None:
    check_destination(location, record.kind, overwrite, storage_options)
    place, folder = Place(location, storage_options), f"arrays-{uuid.uuid4().hex[:12]}"
    # A bucket has no empty folders, and there someone else may write beside us, so only our own folder is cleared.
    existed = not place.is_local or place.files.exists(place.root)
    digests = {}
    try:
        # As a URL, a local path would get no new folders, and "::" in it would be misread.
        if place.is_local:
            group = zarr.create_group(Path(place.root, folder), zarr_format=3)
        else:
            group = zarr.create_group(f"{place.url}/{folder}", zarr_format=3, storage_options=place.options)
        for name, array in record.arrays.items():
            chunk_bytes = min(array.chunk_bytes, CHUNK_BYTES) if isinstance(array, Streamed) else CHUNK_BYTES
            stored = zarr.create_array(group.store, name=name, **array_options(array.shape, array.dtype, chunk_bytes))
            digests[name] = _digest(array, _written(stored, array))
        _commit(place, folder, _root_document(record, folder, digests))
    except BaseException as error:
        unfinished = f"{place.root}/{folder}" if existed else place.root
        # A store that refused the write may refuse this too, and the first error is the one to tell.
        with suppress(Exception):
            place.files.invalidate_cache()
            if not existed or (_header(place) or {}).get("folder") != folder:
                place.files.rm(unfinished, recursive=True)
        if isinstance(error, Exception) and not isinstance(error, MemoryError | RidgeDaskError):
            raise StoreError(f"Cannot write {place.name}; nothing there has changed. {describe(error)}") from None
        raise
    # The new record is whole. Where old arrays may not be deleted, they only take room.
    with suppress(OSError):
        for entry in place.entries():
            if _FOLDER.fullmatch(entry) and entry != folder:
                place.files.rm(f"{place.root}/{entry}", recursive=True)


def _commit(place: Place, folder: str, document: bytes) -> None:
    if place.is_local:
        place.files.pipe_file(f"{place.root}/{folder}/root.partial", document)
        os.replace(f"{place.root}/{folder}/root.partial", f"{place.root}/zarr.json")
    else:
        place.files.pipe_file(f"{place.root}/zarr.json", document)


def _check_last_chunk(array: StoredArray) -> None:
    """Every chunk is written, so this finds a shape that has grown before any memory or time is spent on it."""
    if math.prod(array.shape) and any(map(operator.gt, array.shape, array.chunks)):
        array.read_box(tuple(slice(length - 1, length) for length in array.shape))


def read_record(location: Location, storage_options: StorageOptions) -> Record:
    place = Place(location, storage_options)

    def damaged(cause: object) -> StoreError:
        return StoreError(f"{place.name} is damaged: {str(cause).rstrip('.')}. Restore it from a copy, or fit again.")

    with explained("read", location):
        try:
            header = _header(place)
        except ValueError:
            raise damaged("its zarr.json is not JSON") from None
        place.files.invalidate_cache()
        if header is None and not place.files.exists(place.root):
            raise PathNotFoundError(f"{place.name} does not exist.")
    if header is None or header.get("kind") == "predictions":
        raise InputError(f"{place.name} is not a saved ridgedask model or summary. Those are written by `save`.")
    if isinstance(header.get("format_version"), int) and header["format_version"] > FORMAT_VERSION:
        raise StoreError(
            f"{place.name} has format version {header['format_version']}, which is newer than this ridgedask's "
            f"({FORMAT_VERSION}). Upgrade ridgedask to open it."
        )
    if header.get("checksum") != _checksum(header):
        raise damaged("its zarr.json does not match its checksum")
    arrays: dict[str, Any] = {}
    for name, digest in header["arrays"].items():
        try:
            stored = open_zarr(f"{place.url}/{header['folder']}/{name}", place.options)
            _check_last_chunk(StoredArray(stored, name, "raise"))
            if name in header.get("lazy", ()):  # Each chunk has a checksum of its own.
                arrays[name] = as_dask(
                    Flattened(_SavedArray(stored, f"{name} in {place.name}", "raise"), range(stored.ndim))
                )
                continue
            arrays[name] = np.require(StoredArray(stored, name, "raise").read_all(), requirements="W")
        except UnreadableError:
            raise
        except RidgeDaskError as error:
            raise damaged(getattr(error, "fault", "") or error) from None
        if _digest(arrays[name], [arrays[name]]) != digest:
            raise damaged(f"its array {name} does not match its checksum")
    return Record(header["kind"], header["values"], arrays)
