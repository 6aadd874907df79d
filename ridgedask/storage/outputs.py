"""Predictions and scores as a zarr array or a .npy file. It gets its name only once it is whole."""

import json
import math
import os
import shutil
import uuid
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from ridgedask.errors import InputError, OutputExistsError, RidgeDaskError, StoreError
from ridgedask.model import Array
from ridgedask.planning.layout import between, inside, regular_edges, shifted
from ridgedask.sources.locations import Location, describe, is_url, local_path, redacted
from ridgedask.storage.records import CHUNK_BYTES, array_options, check_folder, explained

Blocks = Iterable[tuple[slice, Array]]
MARK = {"ridgedask": {"kind": "predictions"}}


def _may_replace(path: Path) -> bool:
    """Only a .npy file, or a zarr array that was written here, so that a slip cannot destroy the data."""
    if path.suffix == ".npy":
        return path.is_file()
    try:
        return bool(json.loads((path / "zarr.json").read_bytes())["attributes"]["ridgedask"] == MARK["ridgedask"])
    except (OSError, ValueError, KeyError):
        return False


def check_output(location: Location, overwrite: bool) -> Path:
    path = local_path(location)
    if is_url(location) or path.suffix not in (".zarr", ".npy"):
        raise InputError(
            f"Cannot write {redacted(location)}: the output must be a local path that ends in .zarr or .npy."
        )
    with explained("write", location):
        check_folder(path, str(location))
    if path.exists() and not _may_replace(path):
        raise OutputExistsError(f"{location} exists and is not an output of ridgedask, so it is never replaced.")
    if path.exists() and not overwrite:
        raise OutputExistsError(f"{location} already exists. Pass --overwrite to replace it.")
    return path


def _write_npy(path: Path, blocks: Blocks, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    with path.open("wb") as file:
        header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for _, block in blocks:
            file.write(np.ascontiguousarray(block, dtype).reshape(-1).view(np.uint8).data)


def _write_zarr(path: Path, blocks: Blocks, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    # Writing a chunk takes a few copies of it, which no plan counts, so only a large output has large chunks.
    chunk_bytes = min(max(math.prod(shape) * dtype.itemsize // 4096, CHUNK_BYTES // 32), CHUNK_BYTES)
    with warnings.catch_warnings():
        # zarr warns that its fixed-width text types have no specification yet.
        warnings.simplefilter("ignore", zarr.errors.UnstableSpecificationWarning)
        array = zarr.create_array(path, attributes=dict(MARK), **array_options(shape, dtype, chunk_bytes))
    first, edges = 0, regular_edges(shape[0], array.chunks[0])
    for _, block in blocks:
        # A chunk at a time, since zarr would encode many at once.
        for rows in between(inside(edges, slice(first, first + len(block)))):
            array[rows] = block[shifted(rows, -first)]
        first += len(block)


def write_output(location: Location, overwrite: bool, blocks: Blocks, shape: tuple[int, ...], dtype: Any) -> None:
    """`blocks` are runs of rows, in order."""
    path = check_output(location, overwrite)
    staging = path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.partial")
    try:
        staging.mkdir(parents=True)
        (_write_npy if path.suffix == ".npy" else _write_zarr)(staging / "new", blocks, shape, np.dtype(dtype))
        if path.is_dir():
            path.rename(staging / "old")
        os.replace(staging / "new", path)
    except OSError as error:
        if isinstance(error, RidgeDaskError):
            raise
        raise StoreError(f"Cannot write {location}. {describe(error)}") from None
    finally:
        if (staging / "old").exists() and not path.exists():
            (staging / "old").rename(path)
        shutil.rmtree(staging, ignore_errors=True)
