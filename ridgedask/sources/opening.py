"""From whatever the user passes to a source."""

import numbers
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import zarr
from scipy.sparse import issparse

from ridgedask.errors import InputError, InputTypeError
from ridgedask.model import Array
from ridgedask.sources.arrays.anndata import ZarrPlace, encoded_column, is_anndata, names_beside, names_of_object
from ridgedask.sources.arrays.flat import Held, is_narrow
from ridgedask.sources.arrays.formats import from_file
from ridgedask.sources.arrays.hdf5 import from_dataset, is_hdf5
from ridgedask.sources.arrays.named import from_xarray, from_zarr, is_xarray
from ridgedask.sources.arrays.plink import bed_named, genotypes_in
from ridgedask.sources.arrays.variables import Variable, source_of
from ridgedask.sources.base import MemorySource, Source, objects_as_numbers, unmasked
from ridgedask.sources.dask.arrays import DaskSource, as_dask, with_known_sizes, with_room_for_gaps, wrapped_by
from ridgedask.sources.dask.internals import Reopen, empty_block, is_opened, origin_of, with_checked_stores
from ridgedask.sources.encodings import SPARSE_MATRICES
from ridgedask.sources.failures import redacted
from ridgedask.sources.labels.features import Blocks, Lags, has_bands_or_lags, unlagged
from ridgedask.sources.labels.grid import Grid
from ridgedask.sources.labels.schema import Schema, TableSchema
from ridgedask.sources.paths import StorageOptions, is_url, matches
from ridgedask.sources.request import Request, Use
from ridgedask.sources.sparse.memory import SparseDaskSource, SparseMemorySource, compressed
from ridgedask.sources.sparse.stored import SparseZarrSource
from ridgedask.sources.tables.files import names_a_table
from ridgedask.sources.tables.opening import table_source
from ridgedask.sources.views.columns import matched, positions_of_columns, with_columns
from ridgedask.sources.views.concatenation import is_list_of_stores, one_below_another
from ridgedask.sources.views.rows import selected, whole_rows
from ridgedask.sources.views.transformed import Transposed
from ridgedask.sources.zarr.stores import open_zarr

MISSING_CHUNKS = ("warn", "raise", "fill")
Opened = Source | da.Array | Array


def open_array(
    source: Any,
    *,
    transpose: bool = False,
    rows: Any = None,
    storage_options: StorageOptions = None,
    missing_chunks: str = "warn",
    sample_dim: str | int | None = None,
    missing_value: Any = None,
    sum_axis: str | int | None = None,
    columns: Any = None,
) -> da.Array:
    """Open a path, URL or array as a lazy Dask array, with the samples as rows.

    `fit` takes a path as it is, so you need this function only for its options, or to look at the data.

    Parameters
    ----------
    source : path, URL, array-like, or a list of them
        A zarr store, a .npy or PLINK .bed file, a variable inside HDF5 or netCDF such as "sea.nc/sst", or an array.
        A list or a glob is joined by rows, and the other arguments apply to each part, apart from `rows` and `columns`.
        Several .bed files are joined by variants instead.
    transpose : bool, default=False
        Whether the data is stored as features x samples.
    rows : slice, mask or indices, default=None
        The samples to keep. None keeps all.
    storage_options : dict, default=None
        Options that fsspec needs to open a URL, such as credentials.
    missing_chunks : {"warn", "raise", "fill"}, default="warn"
        Whether a chunk that is absent from the store is read as the fill value with a warning, is an error, or is read
        as the fill value in silence. The check stays in force when the array is sliced.
    sample_dim : str or int, default=None
        The name or number of the axis that holds the samples. The other axes flatten into the columns.
    missing_value : number or list of numbers, default=None
        Values that stand for a gap, and are read as NaN.
    sum_axis : str or int, default=None
        The name or number of an axis to sum once the gaps are marked, such as the ploidy of genotypes.
    columns : names, mask, indices or slice, default=None
        The features to keep. They keep their names, which slicing the result would lose.

    Returns
    -------
    dask.array.Array of shape (n, p) or (n,)
        A lazy array to use as X, y, weights or groups.

    Examples
    --------
    >>> import numpy as np, ridgedask as rd
    >>> np.save("by_feature.npy", np.ones((3, 100)))
    >>> rd.open_array("by_feature.npy", transpose=True, rows=slice(80)).shape
    (80, 3)
    """
    if missing_chunks not in MISSING_CHUNKS:
        raise InputError(f"missing_chunks={missing_chunks!r} is not one of: {', '.join(MISSING_CHUNKS)}.")
    request = Request(transpose, sample_dim, _markers(missing_value), sum_axis, storage_options, missing_chunks)
    if is_list_of_stores(source):
        source = _Parts(source)
    if missing_chunks != "warn" or storage_options:
        _refuse_opened(source if isinstance(source, _Parts) else [source])
    opened = _resolve(source, request, Use("The array", numeric=getattr(source, "ndim", 2) != 1))
    if isinstance(opened, da.Array) and rows is None and columns is None and not transpose:
        return with_checked_stores(opened, missing_chunks)
    whole = _as_source(opened, request)
    if columns is not None and whole.is_vector:
        raise InputError(f"{whole.name} has one dimension, so it has no columns to pick.")
    columns = None if columns is None else positions_of_columns(whole, columns)
    part = _part_of(whole, rows, columns)
    return opened_array(part, partial(_reopened, source, request, rows, columns, part))


class _BlockArray(da.Array):
    """Choosing rows keeps its bands and lags, so that a split into train and test is not paired by position."""

    def __getitem__(self, key: Any) -> Any:
        # Assigning to a Dask array changes it in place. It then has no origin, and a copy of it stays as it was.
        rows = None if origin_of(self) is None else whole_rows(key, self.shape)
        return super().__getitem__(key) if rows is None else open_array(self.copy(), rows=rows)


def opened_array(source: Source, reopen: Reopen) -> da.Array:
    """A source as the Dask array that the user gets. `reopen` opens the same input for another use."""
    plain = as_dask(source, reopen)
    is_blocks = has_bands_or_lags(source.schema)
    return _BlockArray(plain.dask, plain.name, plain.chunks, meta=empty_block(plain)) if is_blocks else plain


class _Parts(tuple[Any, ...]):
    """A list of stores to be joined by rows. It has a type of its own, since outside `open_array` a list is data."""


def _refuse_opened(values: Iterable[Any]) -> None:
    lazy = (each for each in values if isinstance(each, da.Array) or (is_xarray(each) and each.chunks))
    if any(map(is_opened, lazy)):
        raise InputError(
            "missing_chunks and storage_options do not apply to an array that was opened before, which keeps its own. "
            "Give them where it is first opened."
        )


def _markers(missing_value: Any) -> tuple[float, ...]:
    markers = [] if missing_value is None else np.ravel(np.array(missing_value, object)).tolist()
    if not all(isinstance(each, numbers.Real) for each in markers):
        raise InputError(f"missing_value={missing_value!r} must be a number or a list of numbers.")
    # A Python number is compared in the array's own type, so that 1e20 is found among float32 values.
    return tuple(each.item() if isinstance(each, np.generic) else each for each in markers if each == each)


def _part_of(whole: Source, rows: Any, columns: Array | None) -> Source:
    part = whole if columns is None else with_columns(whole, columns)
    return part if rows is None else selected(part, rows)


def suits(schema: Schema | None, use: Use) -> bool:
    """Whether opening the same input for this use would give the same rows and columns."""
    like = use.like
    if isinstance(schema, Lags):
        return suits(schema.inner, replace(use, like=unlagged(like)))
    if isinstance(schema, Blocks):
        likes = like.parts if isinstance(like, Blocks) else [None] * len(schema.parts)
        is_alike = not isinstance(like, Blocks) or like.is_cut_like(schema)
        return is_alike and all(
            suits(part, replace(use, like=own)) for part, own in zip(schema.parts, likes, strict=False)
        )
    if isinstance(schema, TableSchema):  # A table is read by the model's columns and levels.
        return like is None and use.numeric
    if isinstance(schema, Grid) and {use.along, like.sample_dim if isinstance(like, Grid) else None} & {*schema.dims}:
        return False
    return schema is None or like is None or schema.same_as(like)


def _reopened(value: Any, request: Request, rows: Any, columns: Array | None, first: Source, use: Use) -> Source:
    """Open the input of `open_array` again for `use`. Picked columns keep their places, and only alleles flip."""
    found, wanted = (each.variants if isinstance(each, Grid) else None for each in (first.schema, use.like))
    if suits(first.schema, use) or not (columns is None or (wanted and found)):
        return first
    whole = _source(request, value, use)
    # Stores that are joined come back with the model's columns already, among which the positions mean nothing.
    if columns is not None and whole.schema is use.like:
        is_picked = wanted and found and (wanted.positions_in(found) >= 0).all()
        return _part_of(whole, rows, None) if is_picked else first
    return _part_of(whole, rows, columns)


def _as_stored(use: Use, request: Request) -> Use:
    """The columns of what is yet to be transposed are samples, so the model's names are not among them."""
    return replace(use, like=None, along=None) if request.transpose else use


def _resolve(value: Any, request: Request, use: Use) -> Opened:
    """A source, or else a plain Dask or NumPy array, with the samples along the first of one or two dimensions."""
    if request.storage_options and isinstance(value, str) and is_url(value) and names_a_table(value):
        raise InputError(f"{redacted(value)} is a table, so give it and its storage_options to open_table.")
    if (table := table_source(value, _as_stored(use, request))) is not None:
        return _as_it_is(table, request)
    if isinstance(value, str | os.PathLike) and (paths := matches(value, request.storage_options)) is not None:
        value = _Parts(paths)
    if all(beds := [bed_named(each) for each in (value if isinstance(value, _Parts) else [value])]):
        return source_of(genotypes_in(beds, request.storage_options), request, use)
    if isinstance(value, _Parts):
        return one_below_another(value, partial(_source, request), use)
    found = _found(value, request, use)
    if isinstance(found, Source):
        return _as_it_is(found, request)
    if isinstance(found, Variable):
        return source_of(found, request, use)
    if isinstance(found, da.Array) and not isinstance(empty_block(found), np.ndarray):
        raise InputTypeError(
            f"{use.role} has blocks of type {type(empty_block(found)).__name__}. Only dense NumPy blocks work."
        )
    if request.converts or found.ndim not in (1, 2) or is_narrow(found.dtype):
        return source_of(
            Variable(found if isinstance(found, da.Array) else Held(found, "an array in memory")), request, use
        )
    return found.T if request.transpose else found


def _found(value: Any, request: Request, use: Use) -> Opened | Variable:
    name, location = "", None
    if isinstance(value, str | os.PathLike):
        if (variable := from_file(value, request)) is not None:
            return variable
        location, name, value = value, redacted(os.fspath(value)), open_zarr(value, request.storage_options)
    elif isinstance(value, da.Array):
        original = wrapped_by(value, _as_stored(use, request))
        value = value if original is None else original
    if isinstance(value, Source):
        return value
    if is_anndata(value):
        return names_of_object(value).label(_source(Request(), value.X, Use(use.role)), False)
    if is_xarray(value):
        return from_xarray(value, use.role)
    if is_hdf5(value):
        return from_dataset(value, request)
    if (sparse := sparse_source(value, use.role, name, request.missing_chunks)) is not None:
        names = names_beside(ZarrPlace(value.store, value.path)) if isinstance(value, zarr.Group) else None
        return names.label(sparse, False) if names else sparse
    if isinstance(value, zarr.Group):
        if (column := encoded_column(place := ZarrPlace(value.store, value.path))) is not None:
            return Variable(Held(column, name or place.address), names=names_beside(place))
        raise InputError(f"{use.role} is a zarr group, not an array. Pass one of: {', '.join(value.array_keys())}.")
    if isinstance(value, zarr.Array):
        return from_zarr(value, location, name, request)
    return with_room_for_gaps(value) if isinstance(value, da.Array) else _in_memory(value, use.role)


def _as_it_is(source: Source, request: Request) -> Source:
    """Apply a request to a source that has its two dimensions already, which can only be transposed."""
    if request.converts:
        raise InputError(
            f"sample_dim, missing_value and sum_axis do not apply to {source.name}, which is a table, is sparse, or "
            "was opened before. Give them where a dense array is first opened."
        )
    return Transposed(source) if request.transpose and not source.is_vector else source


def _in_memory(value: Any, role: str) -> Array:
    if hasattr(value, "nnz"):
        raise InputTypeError(f"{role} is a sparse array, but not SciPy's. Convert it, as with `.tocsr()`.")
    if dask.is_dask_collection(value):
        raise InputTypeError(f"{role} is a lazy {type(value).__name__}. Pass a Dask array, or compute it first.")
    if getattr(value, "requires_grad", None) is True:
        raise InputTypeError(f"{role} is a tensor that needs gradients, and a fit gives none. Pass its .detach().")
    # PyTorch hands NumPy no bfloat16.
    value = value.float() if str(getattr(value, "dtype", "")) == "torch.bfloat16" else value
    # asarray would drop the masks of a list's rows, and the one that a netCDF4 variable is read with.
    has_masked_rows = isinstance(value, list | tuple) and any(map(np.ma.isMA, value))
    try:
        values = unmasked(np.ma.stack(value) if has_masked_rows else np.asanyarray(value))
    except TypeError as error:
        raise InputTypeError(f"{role} is a {type(value).__name__} that NumPy cannot read: {error}") from None
    except ValueError as error:
        raise InputError(f"{role} is not a rectangular array: {error}") from None
    if not values.ndim and values.dtype.kind in "OS":
        raise InputTypeError(f"{role} is a {type(value).__name__}. Pass a path, a URL, or a NumPy, Dask or zarr array.")
    return values


def open_source(
    value: Any,
    role: str,
    *,
    numeric: bool = True,
    like: Schema | None = None,
    along: str | None = None,
    is_features: bool = True,
) -> Source:
    """Any input as a source, with the columns of the schema `like`. `Use` describes the arguments after `value`."""
    source = _source(Request(), value, Use(role, numeric, like, along, is_features), numeric)
    # A lone target stands for the model's, whatever its name.
    if not is_features and source.shape[1] == 1 and not isinstance(source.schema, Grid):
        return source
    return matched(source, like, role if source.is_local or source.name.startswith("a ") else f"{role} ({source.name})")


def _source(request: Request, value: Any, use: Use, numeric: bool = False) -> Source:
    """Any input as a source, with its columns as they come. With `numeric`, anything but real numbers is refused."""
    opened, role = _resolve(value, request, use), use.role
    if numeric and isinstance(opened, np.ndarray) and opened.dtype == object:
        opened = objects_as_numbers(opened, role)
    if numeric and opened.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {role} has dtype {opened.dtype}. Pass real numbers.")
    if numeric and opened.dtype.kind not in "biuf":
        raise InputError(f"{role} has dtype {opened.dtype}, which is not numeric. Encode text and dates as numbers.")
    return _as_source(opened, request)


def _as_source(opened: Opened, request: Request) -> Source:
    if isinstance(opened, da.Array):
        choices = {"transposed": True} if request.transpose else {}
        return DaskSource(with_known_sizes(opened), "a Dask array", request.missing_chunks, choices)
    return opened if isinstance(opened, Source) else MemorySource(opened, "an array in memory")


def sparse_source(value: Any, role: str, name: str, missing_chunks: str) -> Source | None:
    """None unless `value` is sparse. `name` is its path, if it was given by one."""
    if isinstance(value, zarr.Group) and value.attrs.get("encoding-type") in SPARSE_MATRICES:
        is_transposed = value.attrs["encoding-type"] == "csc_matrix"
        name = name or redacted(value.store_path).removeprefix("file://")
        source: Source = SparseZarrSource(value, is_transposed, name, missing_chunks)
        return Transposed(source) if is_transposed else source
    if isinstance(value, da.Array) and issparse(empty_block(value)):
        if value.ndim != 2:
            raise InputError(f"{role} has shape {value.shape}, but a Dask array of sparse blocks must be 2-D.")
        return SparseDaskSource(with_known_sizes(value), "a Dask array of sparse blocks", missing_chunks)
    return _sparse_in_memory(value, role) if issparse(value) else None


def _sparse_in_memory(value: Any, role: str) -> Source:
    if value.ndim > 2:
        raise InputError(f"{role} has shape {value.shape}, but it must have one or two dimensions.")
    matrix, is_transposed = compressed(value.tocoo().reshape(-1, 1) if value.ndim == 1 else value, role)
    source: Source = SparseMemorySource(matrix)
    source.name, source.is_vector = "a sparse matrix in memory", value.ndim == 1
    return Transposed(source) if is_transposed else source
