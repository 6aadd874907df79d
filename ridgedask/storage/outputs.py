"""Predictions and scores, at a path or a URL. An output gets its name only once it is whole."""

import json
import math
import os
import re
import shutil
import uuid
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from fsspec.implementations.local import LocalFileSystem

from ridgedask.errors import InputError, OutputExistsError, StoreError
from ridgedask.model import Array
from ridgedask.sources.locations import Location, StorageOptions
from ridgedask.sources.tables.extras import needing_tables
from ridgedask.storage.records import _Place, check_folder, explained
from ridgedask.storage.writers import MARK, Blocks, Output, write_csv, write_npy, write_parquet, write_zarr

FILES = {".npy": write_npy, ".csv": write_csv, ".parquet": write_parquet}
SCORE_HEADINGS = ["target", "score"]
_OWN_HEADER = re.compile(rb'(prediction|"?predicted_.*|target,score)\r\n', re.DOTALL)


def _suffix(place: _Place) -> str:
    return PurePosixPath(place.root).suffix.lower()


def _may_replace(place: _Place) -> bool:
    """Only a .npy file, or what was written here, so that a slip cannot destroy the data."""
    files, root, suffix = place.files, place.root, _suffix(place)
    if suffix != ".zarr" and not files.isfile(root):
        return False
    with suppress(OSError, ValueError, KeyError):
        if suffix == ".zarr":
            return bool(json.loads(files.cat_file(f"{root}/zarr.json"))["attributes"]["ridgedask"] == MARK["ridgedask"])
        with files.open(root, "rb") as file:
            if suffix == ".parquet":
                import pyarrow.parquet as pq

                # pandas carries this mark along to a table that a user has added to, but adds its own.
                return list(pq.read_schema(file).metadata or ()) == [b"ridgedask"]
            return suffix == ".npy" or bool(_OWN_HEADER.fullmatch(file.readline()))
    return False


def check_output(location: Location, overwrite: bool, storage_options: StorageOptions = None) -> _Place:
    """Raise now what `write_output` would raise after the long work."""
    place = _Place(location, storage_options)
    if _suffix(place) not in (".zarr", *FILES):
        raise InputError(f"Cannot write {place.name}: the output must end in .zarr, .npy, .parquet or .csv.")
    if _suffix(place) == ".parquet":
        with needing_tables("Writing Parquet"):
            import pyarrow.parquet  # noqa: F401
    with explained("write", location):
        if isinstance(place.files, LocalFileSystem):
            check_folder(Path(place.root), place.name)
        elif "http" in place.files.protocol:
            raise StoreError(f"Cannot write {place.name}: HTTP is for reading only. Use a path or an object store.")
        place.files.invalidate_cache()
        exists = place.files.exists(place.root)
        if exists and not _may_replace(place):
            raise OutputExistsError(f"{place.name} exists and is not an output of ridgedask, so it is never replaced.")
    if exists and not overwrite:
        raise OutputExistsError(f"{place.name} already exists. Pass --overwrite to replace it.")
    return place


def _staging_name(name: str) -> str:
    return f".{name}.{uuid.uuid4().hex[:12]}.partial"


def _write_locally(path: Path, suffix: str, output: Output) -> None:
    staging = path.with_name(_staging_name(path.name))
    try:
        staging.mkdir(parents=True)
        if suffix == ".zarr":
            write_zarr(staging / "new", output, None)
        else:
            with (staging / "new").open("wb") as file:
                FILES[suffix](file, output)
        if path.is_dir():
            path.rename(staging / "old")
        os.replace(staging / "new", path)
    finally:
        if (staging / "old").exists() and not path.exists():
            (staging / "old").rename(path)
        shutil.rmtree(staging, ignore_errors=True)


def _write_remotely(place: _Place, suffix: str, output: Output) -> None:
    """An object store renames one object at a time. So an array's metadata is the first to go and the last to come."""
    files, (parent, _, name) = place.files, place.root.rpartition("/")
    staged = _staging_name(name)
    staging = f"{parent}/{staged}"
    try:
        if suffix != ".zarr":
            with files.open(staging, "wb") as file:
                FILES[suffix](file, output)
            files.mv(staging, place.root)
            return
        write_zarr(staged.join(place.url.rsplit(name, 1)), output, place.options)
        files.invalidate_cache()
        keys = sorted(path.removeprefix(staging) for path in files.find(staging))
        if files.exists(place.root):
            files.rm_file(f"{place.root}/zarr.json")
            with suppress(FileNotFoundError):
                files.rm(place.root, recursive=True)
        try:
            for key in sorted(keys, key=lambda key: key == "/zarr.json"):
                files.cp_file(staging + key, place.root + key)
        except BaseException:
            with suppress(Exception):
                files.rm(place.root, recursive=True)
            raise
    finally:
        # A store that refused the write may refuse this too, and the first error is the one to tell.
        with suppress(Exception):
            files.invalidate_cache()
            files.rm(staging, recursive=True)


def _write(location: Location, overwrite: bool, storage_options: StorageOptions, output: Output) -> None:
    place = check_output(location, overwrite, storage_options)
    with explained("write", location):
        if isinstance(place.files, LocalFileSystem):
            _write_locally(Path(place.root), _suffix(place), output)
        else:
            _write_remotely(place, _suffix(place), output)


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
