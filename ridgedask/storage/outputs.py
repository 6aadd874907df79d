"""Predictions, scores and coefficients, at a path or a URL. An output gets its name only once it is whole."""

import csv
import io
import math
import re
import tempfile
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import dropwhile
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal

import numpy as np

from ridgedask.errors import InputError, OutputExistsError
from ridgedask.model import Array
from ridgedask.sources.failures import explained
from ridgedask.sources.paths import Location, StorageOptions
from ridgedask.sources.request import needed, needing_tables
from ridgedask.storage import stores
from ridgedask.storage.groups import Group, mark_of, write_group, write_netcdf
from ridgedask.storage.places import Place
from ridgedask.storage.writers import (
    NPY_MARK,
    Blocks,
    Output,
    inert,
    write_delimited,
    write_npy,
    write_parquet,
    write_zarr,
)

Form = Literal["table", "array", "grid"]
FORMS: dict[str, Form] = {".zarr": "array", ".npy": "array", ".nc": "grid"}
FORMS |= dict.fromkeys((".parquet", ".csv", ".tsv"), "table")
DELIMITED = {".csv": (",", "\r\n"), ".tsv": ("\t", "\n")}
FILES: dict[str, Any] = {".npy": write_npy, ".parquet": write_parquet}
FILES |= {suffix: partial(write_delimited, *marks) for suffix, marks in DELIMITED.items()}
_PREDICTED = re.compile("prediction|(predicted|decision)_.*", re.DOTALL)
# An automatic grid changes with the data, so any alpha will do. It is always written as a float.
_TRIAL = re.compile(r"alpha_\d+[.e][-+e\d]+|candidate_\d+")
_DEVIATION = re.compile("std(_.*)?", re.DOTALL)


def _suffix(place: Place) -> str:
    return PurePosixPath(place.root).suffix.lower()


def form_of(location: Location, storage_options: StorageOptions, grid: bool = False) -> Form:
    """With `grid`, a .zarr is a group with coordinates, as a .nc always is."""
    place = Place(location, storage_options)
    if (suffix := _suffix(place)) not in FORMS:
        raise InputError(f"Cannot write {place.name}: the output must end in .zarr, .npy, .nc, .parquet, .csv or .tsv.")
    return "grid" if grid and suffix == ".zarr" else FORMS[suffix]


def _has_our_headings(found: list[str], headings: Sequence[str]) -> bool:
    """Text has no room for a mark. Columns with names of the user's own must be among those that replace them."""
    known = {inert(each).casefold() for each in headings}
    if found[0] == "feature" and "feature" in headings and {each.casefold() for each in found} <= known | {"allele"}:
        return len(found) > 1
    if found[0] == "target" and found[-1].startswith(("alpha_", "share_")):  # A column for each band.
        return {each.casefold() for each in found} <= known
    if found[0] in ("fold", "sample") and _TRIAL.fullmatch(found[-1]):
        return any(map(_TRIAL.fullmatch, headings)) and all(
            each.casefold() in known or _TRIAL.fullmatch(each) for each in found
        )
    rest = [*dropwhile(lambda each: each.casefold() in known and not _PREDICTED.fullmatch(each), found)]
    rest = rest[:1] + [each for each in rest[1:] if not _DEVIATION.fullmatch(each)]
    return found in (["target", "score"], ["target", "alpha"]) or bool(rest and all(map(_PREDICTED.fullmatch, rest)))


def _is_our_file(file: IO[bytes], suffix: str, headings: Sequence[str], marked: bool) -> bool:
    if suffix == ".parquet":
        import pyarrow.parquet as pq

        # A table that pandas has saved again has metadata of its own too.
        return list(pq.read_schema(file).metadata or ()) == [b"ridgedask"]
    if suffix == ".nc":
        import h5netcdf

        with h5netcdf.File(file, "r") as opened:
            return not opened.groups and str(opened.attrs["ridgedask"]) == mark_of(opened.variables)
    if suffix == ".npy":
        return not marked or NPY_MARK in file.read(32)
    text = io.TextIOWrapper(file, "utf-8", newline="")
    return _has_our_headings(next(csv.reader(text, delimiter=DELIMITED[suffix][0]), []) or [""], headings)


def _may_replace(place: Place, headings: Sequence[str], marked: bool) -> bool:
    """Only what was written here, so that a slip cannot destroy the data. Predictions replace any .npy file."""
    with suppress(OSError, ValueError, KeyError, TypeError, csv.Error):
        if _suffix(place) == ".zarr":
            return stores.is_ours(place)
        if place.files.isfile(place.root):
            with place.files.open(place.root, "rb") as file:
                return _is_our_file(file, _suffix(place), headings, marked)
    return False


def check_output(
    location: Location,
    overwrite: bool,
    storage_options: StorageOptions = None,
    headings: Sequence[str] = (),
    marked: bool = False,
) -> Place:
    """Raise now what `write` would raise after the long work. `headings` and `marked` are as far as they are known."""
    form_of(location, storage_options)
    place = Place(location, storage_options)
    if (suffix := _suffix(place)) == ".parquet":
        with needing_tables("Writing Parquet"):
            import pyarrow.parquet  # noqa: F401
    for module in ("h5py", "h5netcdf") if suffix == ".nc" else ():
        needed(module, "xarray", "Writing netCDF")
    with explained("write", location):
        place.check_writable()
        place.files.invalidate_cache()
        exists = place.files.exists(place.root) and not (suffix == ".zarr" and stores.is_unfinished(place))
        if exists and not _may_replace(place, headings, marked):
            what = (
                "has columns that this command would not write"
                if suffix in DELIMITED
                else "is not an output of ridgedask"
            )
            raise OutputExistsError(f"{place.name} exists and {what}, so it is never replaced. Choose another path.")
    if exists and not overwrite:
        raise OutputExistsError(f"{place.name} already exists. Pass --overwrite to replace it.")
    return place


def _stage(place: Place, staging: str, output: Output | Group) -> None:
    if place.is_local:
        Path(staging).parent.mkdir(parents=True, exist_ok=True)
    if _suffix(place) == ".zarr":
        name, staged = (PurePosixPath(each).name for each in (place.root, staging))
        store = Path(staging) if place.is_local else staged.join(place.url.rsplit(name, 1))
        return (
            write_group(store, output, place.options)
            if isinstance(output, Group)
            else write_zarr(store, output, place.options)
        )
    if isinstance(output, Output):
        with place.files.open(staging, "wb") as file:
            FILES[_suffix(place)](file, output)
    elif place.is_local:
        write_netcdf(staging, output)
    else:
        # HDF5 goes back to what it has written, which an object store does not allow.
        with tempfile.TemporaryDirectory(prefix="ridgedask-") as folder:
            write_netcdf(f"{folder}/output.nc", output)
            place.files.put_file(f"{folder}/output.nc", staging)


def write(location: Location, overwrite: bool, storage_options: StorageOptions, output: Output | Group) -> None:
    known = (output.all_headings, output.marked) if isinstance(output, Output) else ((), False)
    place = check_output(location, overwrite, storage_options, *known)
    files, name = place.files, PurePosixPath(place.root).name
    staging = f"{place.root.removesuffix(name)}.{name}.{uuid.uuid4().hex[:12]}.partial"
    try:
        with explained("write", location):
            _stage(place, staging, output)
            files.invalidate_cache()
            if _suffix(place) == ".zarr" and (not place.is_local or files.exists(place.root)):
                stores.move_store(place, staging)
            else:
                place.move(staging, place.root)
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
    labels: dict[str, Iterable[Array]] | None = None,
    prefix: Literal["predicted", "decision"] = "predicted",
    has_std: bool = False,
) -> None:
    """Predictions, as runs of rows in order. In a table, they follow the `labels` and are named after the `targets`.

    If it `has_std`, the second half of the columns holds the deviations of the first.
    """
    width = math.prod(shape[1:]) // (1 + has_std)
    headings = ["prediction"] if width == 1 and not targets else [f"{prefix}_{name}" for name in _names(targets, width)]
    headings += [
        each.replace("prediction" if each == "prediction" else prefix, "std", 1) for each in headings * has_std
    ]
    if clashes := [name for name in labels or () if name in headings]:
        raise InputError(f"The column {clashes[0]!r} cannot be copied, since the predictions have that heading.")
    write(location, overwrite, storage_options, Output(blocks, shape, np.dtype(dtype), headings, labels or {}))


def write_scores(
    location: Location,
    overwrite: bool,
    scores: Array,
    storage_options: StorageOptions,
    targets: list[str] | None,
    heading: str = "score",
    marked: bool = False,
) -> None:
    """Write a score, or any other number, for each target."""
    labels: dict[str, Iterable[Array]] = {"target": [np.array(_names(targets, len(scores)), object)]}
    output = Output([(slice(None), scores)], scores.shape, scores.dtype, [heading], labels, marked)
    write(location, overwrite, storage_options, output)
