"""Variables from DataArrays, and from the zarr stores that xarray and the VCF Zarr tools write."""

import sys
import warnings
from contextlib import suppress
from typing import Any

import dask.array as da
import numpy as np
import zarr

from ridgedask.errors import InputError, InputTypeError, StoreError
from ridgedask.sources import encodings
from ridgedask.sources.arrays.conversion import decoded
from ridgedask.sources.arrays.flat import Held
from ridgedask.sources.arrays.grid import Coordinate, text_attributes
from ridgedask.sources.arrays.variables import CALL_DIMS, Variable
from ridgedask.sources.locations import open_sibling
from ridgedask.sources.request import Request, needed
from ridgedask.sources.stored import StoredArray

# What VCF Zarr has in place of coordinates.
CALL_COORDINATES = ("sample_id", "variant_contig", "variant_position")
# The size of the blocks that a variable is read in, if xarray has neither loaded nor chunked it.
BLOCK_BYTES = 2**20


def is_xarray(value: Any) -> bool:
    xr = sys.modules.get("xarray")
    return xr is not None and isinstance(value, xr.DataArray | xr.Dataset)


def coordinates_of(array: Any) -> dict[str, Coordinate]:
    return {
        str(name): Coordinate(tuple(map(str, each.dims)), each.values, text_attributes(each.attrs))
        for name, each in array.coords.items()
        # One that runs along every dimension is as large as the data, and describes neither rows nor columns.
        if 0 < each.ndim < max(array.ndim, 2)
    }


def from_xarray(array: Any, role: str) -> Variable:
    if hasattr(array, "data_vars"):
        raise InputError(f"{role} is an xarray Dataset. Pass one of its variables: {', '.join(map(str, array))}.")
    if array.chunks is None and not array.variable._in_memory:
        whole = array.encoding.get("preferred_chunks") or {}
        lines = max(BLOCK_BYTES * len(array) // max(array.nbytes, 1), 1) if array.ndim else 1
        array = array.chunk({dim: whole.get(dim, -1 if axis else lines) for axis, dim in enumerate(array.dims)})
    if not isinstance(getattr(array.data, "_meta", array.data), np.ndarray):
        raise InputTypeError(f"{role} is a DataArray of {type(array.data).__name__}. Pass its .data instead.")
    data = array.data if isinstance(array.data, da.Array) else Held(array.data, "an array in memory")
    # These are among the attributes only if the variable was opened without decoding.
    encoding = encodings.cf_encoding(array.attrs, array.dtype)
    name, dims = None if array.name is None else str(array.name), tuple(map(str, array.dims))
    return Variable(data, dims, coordinates_of(array), encoding, name, text_attributes(array.attrs), True)


def with_times(coordinate: Coordinate, name: str) -> Coordinate:
    """Dates where xarray can make them. Otherwise the numbers stay, beside their units."""
    if " since " not in coordinate.attrs.get("units", ""):
        return coordinate
    xr = needed("xarray", "xarray", f"Decoding the dates in {name}")
    with suppress(ValueError, OverflowError, ImportError), warnings.catch_warnings(action="ignore"):
        dates = xr.conventions.decode_cf_variable(
            name, xr.Variable(coordinate.dims, coordinate.values, coordinate.attrs)
        )
        return Coordinate(coordinate.dims, dates.values, text_attributes(dates.attrs))
    return coordinate


def dimension_names(array: "zarr.Array[Any]") -> tuple[str, ...]:
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    is_whole = len(names) == array.ndim and all(isinstance(each, str) for each in names)
    return tuple(names) if is_whole else ()


def from_zarr(array: "zarr.Array[Any]", location: Any, name: str, request: Request) -> Variable:
    """Coordinates lie beside the array, so only one that was opened by its `location` has them."""
    stored, dims = StoredArray(array, name, request.missing_chunks), dimension_names(array)
    if not dims or location is None:
        stored.as_plain_values(request.missing_values)
        return Variable(stored, dims, name=array.basename or None)
    is_calls = set(dims) == set(CALL_DIMS)
    wanted = [*dims, *str(array.attrs.get("coordinates", "")).split(), *CALL_COORDINATES * is_calls]
    coords = {}
    for each in dict.fromkeys(wanted):
        sibling = open_sibling(location, each, request.storage_options)
        found = () if sibling is None else dimension_names(sibling)
        if sibling is None or not 0 < len(found) < max(len(dims), 2) or not set(found) <= set(dims):
            continue
        if sibling.shape != tuple(array.shape[dims.index(dim)] for dim in found):
            raise StoreError(f"{name} has shape {array.shape}, but its coordinate {each} has {sibling.shape}.")
        coords[each] = _coordinate(sibling, found, each)
    own = name.rstrip("/").rpartition("/")[2]
    # The fill value of genotypes is an allele or a gap by their own convention, whatever xarray would make of it.
    encoding = {} if is_calls and own == "call_genotype" else encodings.zarr_encoding(array)
    return Variable(stored, dims, coords, encoding, own, text_attributes(array.attrs))


def _coordinate(array: "zarr.Array[Any]", dims: tuple[str, ...], name: str) -> Coordinate:
    # A chunk of nothing but the fill value, such as a coordinate that is just [0], is never written.
    stored = StoredArray(array, missing_chunks="fill")
    values, encoding = stored.read_all(), {} if name in CALL_COORDINATES else encodings.zarr_encoding(array)
    values = decoded(values, encoding, stored.name) if encoding else values
    return with_times(Coordinate(dims, values, text_attributes(array.attrs)), stored.name)
