"""From whatever the user passes to a source."""

import os
from typing import Any

import dask
import dask.array as da
import numpy as np
import zarr

from ridgedask.errors import InputError, InputTypeError
from ridgedask.model import Array
from ridgedask.sources.base import Source
from ridgedask.sources.embedded import with_checked_stores
from ridgedask.sources.lazy import DaskSource, as_dask, wrapped_by
from ridgedask.sources.locations import StorageOptions, open_zarr, redacted
from ridgedask.sources.memory import MemorySource
from ridgedask.sources.schema import Schema
from ridgedask.sources.sparse.opening import sparse_source
from ridgedask.sources.stored import ZarrSource
from ridgedask.sources.tables.opening import table_source
from ridgedask.sources.views import RowRange, Transposed

MISSING_CHUNKS = ("warn", "raise", "fill")


def open_array(
    source: Any,
    *,
    transpose: bool = False,
    rows: Any = None,
    storage_options: StorageOptions = None,
    missing_chunks: str = "warn",
) -> da.Array:
    """Open a path, URL or array as a Dask array, which keeps its checks when it is sliced.

    transpose: the data is stored as features x samples.
    rows: the samples to keep, as a slice, a mask or indices.
    storage_options: passed to fsspec, for a URL.
    missing_chunks: whether a chunk absent from the store gives a warning ("warn"), an error ("raise"),
        or the fill value in silence ("fill").
    """
    if missing_chunks not in MISSING_CHUNKS:
        raise InputError(f"missing_chunks={missing_chunks!r} is not one of: {', '.join(MISSING_CHUNKS)}.")
    opened = _resolve(source, "The array", storage_options, missing_chunks)
    if isinstance(opened, Source):
        if transpose and not opened.is_vector:
            opened = Transposed(opened)
        if isinstance(rows, slice) and _selection(rows, opened.shape[0]).step == 1:
            opened, rows = RowRange(opened, _selection(rows, opened.shape[0])), None
        array = as_dask(opened)
    else:
        array = opened if isinstance(opened, da.Array) else da.from_array(opened, name=False)
        array = with_checked_stores(array.T if transpose else array, missing_chunks)
    if rows is None:
        return array
    array = with_known_sizes(array)
    return array[_selection(rows, array.shape[0])]


def _selection(rows: Any, count: int) -> Any:
    if isinstance(rows, slice):
        try:
            picked = range(count)[rows]
        except (TypeError, ValueError):
            raise InputError(f"rows={rows} must hold whole numbers, and a step other than 0.") from None
        selection: Any = slice(picked.start, picked.stop, 1) if picked.step == 1 else rows
    else:
        picked = selection = np.asarray(rows)  # type: ignore[assignment]
        if selection.ndim != 1 or (selection.size and selection.dtype.kind not in "biu"):
            raise InputError("rows must be a slice, a 1-D boolean mask or 1-D integer indices.")
        if selection.dtype == bool:
            if len(selection) != count:
                raise InputError(f"The mask has {len(selection):,} entries, but the array has {count:,} rows.")
            picked = selection = np.flatnonzero(selection)  # type: ignore[assignment]
        if selection.size and not -count <= selection.min() <= selection.max() < count:
            raise InputError(f"rows has indices outside the array's {count:,} rows.")
    if not len(picked):
        raise InputError(f"rows selects none of the array's {count:,} rows.")
    return selection


def has_unknown_sizes(value: Any) -> bool:
    return isinstance(value, da.Array) and bool(np.isnan(value.shape).any())


def with_known_sizes(array: da.Array) -> da.Array:
    """Finding unknown sizes computes the array once. It works on a copy, since Dask does it in place."""
    if not has_unknown_sizes(array):
        return array
    sized = with_checked_stores(array).compute_chunk_sizes()
    if any(declared != found for declared, found in zip(array.shape, sized.shape, strict=True) if declared >= 0):
        raise InputError(f"A Dask array declares the shape {array.shape}, but its blocks make up {sized.shape}.")
    return sized


def _resolve(
    value: Any, role: str, storage_options: StorageOptions = None, missing_chunks: str = "warn"
) -> Source | da.Array | Array:
    """A stored source, or else a Dask or NumPy array, of one or two dimensions."""
    name = ""
    if isinstance(value, str | os.PathLike):
        value, name = open_zarr(value, storage_options), redacted(os.fspath(value))
    elif isinstance(value, da.Array) and (original := wrapped_by(value)) is not None:
        value = original
    if isinstance(value, Source):
        return value
    if (sparse := sparse_source(value, role, name, missing_chunks)) is not None:
        return sparse
    if isinstance(value, zarr.Group):
        raise InputError(f"{role} is a zarr group, not an array. Pass one of: {', '.join(value.array_keys())}.")
    if not isinstance(value, zarr.Array | da.Array):
        value = _in_memory(value, role)
    elif isinstance(value, da.Array) and not isinstance(value._meta, np.ndarray):
        raise InputTypeError(f"{role} has blocks of type {type(value._meta).__name__}. Only dense NumPy blocks work.")
    if value.ndim not in (1, 2):
        raise InputError(f"{role} has shape {value.shape}, but it must have one or two dimensions.")
    return ZarrSource(value, name, missing_chunks) if isinstance(value, zarr.Array) else value


def _in_memory(value: Any, role: str) -> Array:
    if hasattr(value, "nnz"):
        raise InputTypeError(f"{role} is sparse, and sparse input is not supported. Pass a dense array.")
    if dask.is_dask_collection(value):
        raise InputTypeError(
            f"{role} is a lazy {type(value).__name__}. Pass its Dask array: .data from xarray, or "
            ".to_dask_array() from a Dask DataFrame."
        )
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise InputError(f"{role} has masked values. Fill them, or leave their rows out.")
    try:
        values = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{role} is not a rectangular array: {error}") from None
    if not values.ndim and values.dtype.kind in "OS":
        raise InputTypeError(f"{role} is a {type(value).__name__}. Pass a path, a URL, or a NumPy, Dask or zarr array.")
    return values


def open_source(value: Any, role: str, *, numeric: bool = True, like: Schema | None = None) -> Source:
    """`role` names the argument in errors. With `numeric`, anything but real numbers is refused.

    `like` is the schema that a model was fitted on.
    """
    opened = table_source(value, role, numeric, like) or _resolve(value, role)
    if numeric and isinstance(opened, np.ndarray) and opened.dtype == object:
        opened = _objects_as_numbers(opened, role)
    if numeric and opened.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {role} has dtype {opened.dtype}. Pass real numbers.")
    if numeric and opened.dtype.kind not in "biuf":
        raise InputError(f"{role} has dtype {opened.dtype}, which is not numeric. Encode text and dates as numbers.")
    if isinstance(opened, da.Array):
        return DaskSource(with_known_sizes(opened), "a Dask array")
    return opened if isinstance(opened, Source) else MemorySource(opened, "an array in memory")


def _objects_as_numbers(values: Array, role: str) -> Array:
    try:
        return values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputTypeError(f"{role} holds something other than numbers: {error}") from None
