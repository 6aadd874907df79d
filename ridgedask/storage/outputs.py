"""Predictions and scores, at a path or a URL. An output gets its name only once it is whole."""

import csv
import io
import json
import math
import os
import uuid
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ridgedask.errors import InputError, OutputExistsError
from ridgedask.model import Array
from ridgedask.sources.locations import Location, StorageOptions
from ridgedask.sources.redaction import explained
from ridgedask.sources.tables.extras import needing_tables
from ridgedask.storage.places import Place
from ridgedask.storage.writers import MARK, Blocks, Output, write_csv, write_npy, write_parquet, write_zarr

FILES = {".npy": write_npy, ".csv": write_csv, ".parquet": write_parquet}
SCORE_HEADINGS = ["target", "score"]
# It lies in a zarr array's folder while chunks are moved in, and so tells them from anyone else's.
MOVING = "ridgedask.partial"


def _suffix(place: Place) -> str:
    return PurePosixPath(place.root).suffix.lower()


def _may_replace(place: Place) -> bool:
    """Only a .npy file, or what was written here, so that a slip cannot destroy the data."""
    files, root, suffix = place.files, place.root, _suffix(place)
    if suffix != ".zarr" and not files.isfile(root):
        return False
    with suppress(OSError, ValueError, KeyError, csv.Error):
        if suffix == ".zarr":
            return bool(json.loads(files.cat_file(f"{root}/zarr.json"))["attributes"]["ridgedask"] == MARK["ridgedask"])
        with files.open(root, "rb") as file:
            if suffix == ".parquet":
                import pyarrow.parquet as pq

                # A table that pandas has saved again has metadata of its own too.
                return list(pq.read_schema(file).metadata or ()) == [b"ridgedask"]
            if suffix == ".npy":
                return True
            headings = next(csv.reader(io.TextIOWrapper(file, "utf-8", newline="")), [""])
            return headings in (["prediction"], SCORE_HEADINGS) or {each[:10] for each in headings} == {"predicted_"}
    return False


def _is_unfinished(place: Place) -> bool:
    """Chunks with no metadata, which a first write to an object store leaves if it is killed."""
    return _suffix(place) == ".zarr" and set(place.entries()) - {"c"} == {MOVING}


def check_output(location: Location, overwrite: bool, storage_options: StorageOptions = None) -> Place:
    """Raise now what `write_output` would raise after the long work."""
    place = Place(location, storage_options)
    if _suffix(place) not in (".zarr", *FILES):
        raise InputError(f"Cannot write {place.name}: the output must end in .zarr, .npy, .parquet or .csv.")
    if _suffix(place) == ".parquet":
        with needing_tables("Writing Parquet"):
            import pyarrow.parquet  # noqa: F401
    with explained("write", location):
        place.check_writable()
        place.files.invalidate_cache()
        exists = place.files.exists(place.root) and not _is_unfinished(place)
        if exists and not _may_replace(place):
            raise OutputExistsError(f"{place.name} exists and is not an output of ridgedask, so it is never replaced.")
    if exists and not overwrite:
        raise OutputExistsError(f"{place.name} already exists. Pass --overwrite to replace it.")
    return place


def _move(place: Place, source: str, target: str) -> None:
    """The target appears, or is replaced, in one step."""
    if place.is_local:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)
    else:
        place.files.cp_file(source, target)


def _spare_separator(place: Place) -> str:
    """zarr names a chunk c/0/0 or c.0.0. This is the way that the array in place, if there is one, does not use."""
    try:
        document = json.loads(place.files.cat_file(f"{place.root}/zarr.json"))
    except FileNotFoundError:
        return "/"
    return "." if document["chunk_key_encoding"]["configuration"]["separator"] == "/" else "/"


def _remove_spare_chunks(place: Place) -> None:
    separator = _spare_separator(place)
    for entry in place.entries():
        if f"{entry}/".startswith(f"c{separator}"):
            place.files.rm(f"{place.root}/{entry}", recursive=True)


def _move_array(place: Place, staging: str) -> None:
    """Two folders cannot be swapped in one step. So the new chunks go beside the old, and the metadata switches."""
    files, separator = place.files, _spare_separator(place)
    document = json.loads(files.cat_file(f"{staging}/zarr.json"))
    document["chunk_key_encoding"]["configuration"]["separator"] = separator
    files.pipe_file(f"{staging}/zarr.json", json.dumps(document, indent=1).encode())
    _remove_spare_chunks(place)
    try:
        files.pipe_file(f"{place.root}/{MOVING}", b"")
        for path in files.find(f"{staging}/c"):
            _move(place, path, f"{place.root}/{path.removeprefix(f'{staging}/').replace('/', separator)}")
        _move(place, f"{staging}/zarr.json", f"{place.root}/zarr.json")
    finally:
        with suppress(Exception):
            _remove_spare_chunks(place)
            files.rm_file(f"{place.root}/{MOVING}")


def _write(location: Location, overwrite: bool, storage_options: StorageOptions, output: Output) -> None:
    place = check_output(location, overwrite, storage_options)
    files, suffix, name = place.files, _suffix(place), PurePosixPath(place.root).name
    staged, is_local = f".{name}.{uuid.uuid4().hex[:12]}.partial", place.is_local
    staging = place.root.removesuffix(name) + staged
    try:
        with explained("write", location):
            if is_local:
                Path(staging).parent.mkdir(parents=True, exist_ok=True)
            if suffix == ".zarr":
                write_zarr(Path(staging) if is_local else staged.join(place.url.rsplit(name, 1)), output, place.options)
            else:
                with files.open(staging, "wb") as file:
                    FILES[suffix](file, output)
            files.invalidate_cache()
            if suffix == ".zarr" and (not is_local or files.exists(place.root)):
                _move_array(place, staging)
            else:
                _move(place, staging, place.root)
    finally:
        # A store that refused the write may refuse this too, and the first error is the one to tell.
        with suppress(Exception):
            files.invalidate_cache()
            files.rm(staging, recursive=True)


def _names(names: list[str] | None, count: int) -> list[str]:
    return names if names and len(names) == count else [str(index) for index in range(count)]


def write_output(
    location: Location,
    overwrite: bool,
    blocks: Blocks,
    shape: tuple[int, ...],
    dtype: Any,
    storage_options: StorageOptions = None,
    targets: list[str] | None = None,
) -> None:
    """Predictions, as runs of rows in order. In a table, their columns are named after the `targets`."""
    width = math.prod(shape[1:])
    headings = (
        ["prediction"] if width == 1 and not targets else [f"predicted_{name}" for name in _names(targets, width)]
    )
    _write(location, overwrite, storage_options, Output(blocks, shape, np.dtype(dtype), headings))


def write_scores(
    location: Location, overwrite: bool, scores: Array, storage_options: StorageOptions, targets: list[str] | None
) -> None:
    index = _names(targets, len(scores))
    output = Output([(slice(None), scores)], scores.shape, scores.dtype, SCORE_HEADINGS, index)
    _write(location, overwrite, storage_options, output)
