"""Variables from DataArrays, and from the zarr stores that xarray and the VCF Zarr tools write."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import zarr

from ridgedask.errors import InputError, InputTypeError, StoreError
from ridgedask.sources import encodings
from ridgedask.sources.arrays.anndata import ZarrPlace, names_beside
from ridgedask.sources.arrays.flat import Held, decoded
from ridgedask.sources.arrays.variables import CALL_DIMS, Variable
from ridgedask.sources.dask.arrays import with_room_for_gaps
from ridgedask.sources.dask.internals import empty_block
from ridgedask.sources.encodings import NEUTRAL, Validity
from ridgedask.sources.labels.grid import CONTIG, CONTIG_INDEX, COUNTED, ID, REFERENCE, Coordinate, text_attributes
from ridgedask.sources.labels.pairing import as_text
from ridgedask.sources.paths import Location
from ridgedask.sources.request import Request, is_from
from ridgedask.sources.zarr.arrays import StoredArray

# What VCF Zarr has in place of coordinates.
CALL_COORDINATES = ("sample_id", "variant_contig", "variant_position")
# The size of the blocks that a variable is read in, if xarray has neither loaded nor chunked it.
BLOCK_BYTES = 2**20


def is_xarray(value: Any) -> bool:
    return is_from("xarray", value, "DataArray", "Dataset")


def _levels(array: Any, name: Any) -> tuple[str, ...]:
    index = array.indexes.get(name) if name in array.dims else None
    return tuple(map(str, index.names)) if index is not None and index.nlevels > 1 else ()


def coordinates_of(array: Any) -> dict[str, Coordinate]:
    return {
        str(name): Coordinate(
            tuple(map(str, each.dims)), each.values, text_attributes(each.attrs), _levels(array, name)
        )
        for name, each in array.coords.items()
        # One that runs along every dimension is as large as the data, and describes neither rows nor columns.
        if 0 < each.ndim < max(array.ndim, 2)
    }


def _validity(array: Any, role: str) -> Validity:
    """xarray leaves netCDF's default fill among the values, and leaves the valid range in the units of the file."""
    read, stored = array.encoding, np.dtype(array.encoding.get("dtype", array.dtype))
    # Its netCDF 4 readers note the "original_shape", and its netCDF 3 reader notes only what it has decoded.
    is_netcdf = "original_shape" in read or {"dtype"} == read.keys() - {*NEUTRAL, "missing_value", "coordinates"}
    found = encodings.validity(array.attrs | read, stored, is_netcdf) if array.dtype.kind in "fiu" else Validity()
    if not (found and (applied := encodings.cf_encoding(read, stored, role))):
        return found
    gaps = tuple(decoded(np.array(found.gaps, stored), applied, role).tolist())
    if found.bounds is None or "_Unsigned" in applied:
        return Validity(gaps)
    # Half a step allows for the rounding of packed values.
    bounds = np.add(found.bounds, np.multiply([-0.5, 0.5], stored.kind != "f"))
    low, high = sorted((bounds * applied.get("scale_factor", 1) + applied.get("add_offset", 0)).tolist())
    return Validity(gaps, (low, high))


def from_xarray(array: Any, role: str) -> Variable:
    if hasattr(array, "data_vars"):
        raise InputError(f"{role} is an xarray Dataset. Pass one of its variables: {', '.join(map(str, array))}.")
    if array.chunks is None and not array.variable._in_memory:
        whole = array.encoding.get("preferred_chunks") or {}
        lines = max(BLOCK_BYTES * len(array) // max(array.nbytes, 1), 1) if array.ndim else 1
        array = array.chunk({dim: whole.get(dim, -1 if axis else lines) for axis, dim in enumerate(array.dims)})
    if not isinstance(empty_block(array.data), np.ndarray):
        raise InputTypeError(f"{role} is a DataArray of {type(array.data).__name__}. Pass its .data instead.")
    data = with_room_for_gaps(array.data) if array.chunks else Held(array.data, "an array in memory")
    # These are among the attributes only if the variable was opened without decoding.
    encoding, attrs = encodings.cf_encoding(array.attrs, data.dtype, role), text_attributes(array.attrs)
    name, dims = None if array.name is None else str(array.name), tuple(map(str, array.dims))
    return Variable(data, dims, coordinates_of(array), encoding, name, attrs, True, validity=_validity(array, role))


def dimension_names(array: "zarr.Array[Any]") -> tuple[str, ...]:
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    is_whole = len(names) == array.ndim and all(isinstance(each, str) for each in names)
    return tuple(names) if is_whole else ()


def from_zarr(array: "zarr.Array[Any]", location: Location | None, name: str, request: Request) -> Variable:
    """Only an array that was opened by its `location` is unpacked. Any has the coordinates that lie beside it."""
    stored, dims = StoredArray(array, name, request.missing_chunks), dimension_names(array)
    place, is_calls = ZarrPlace(array.store, array.path), set(dims) == set(CALL_DIMS)
    validity = encodings.validity(array.attrs, array.dtype, False)
    if not dims or location is None:
        markers = (
            [] if is_calls else [each for each in encodings.gap_markers(array) if each not in request.missing_values]
        )
        stored.as_plain_values((*request.missing_values, *markers))
        validity = Validity(tuple(markers), validity.bounds)
    if not dims:
        # AnnData marks its arrays, which spares other remote ones a request.
        names = names_beside(place) if "encoding-type" in array.attrs or not stored.is_remote else None
        return Variable(stored, name=array.basename or None, names=names, validity=validity)
    group = place.parent()
    wanted = [*dims, *str(array.attrs.get("coordinates", "")).split(), *CALL_COORDINATES * is_calls]
    coords = _coordinates(group, wanted, array, stored.name)
    further = _of_variants(group, array, stored.name) if group and {"variants", "samples"} <= set(dims) else {}
    added = tuple(each for each in further | coords if location is None or each not in coords)
    if location is None:
        return Variable(stored, dims, further | coords, name=array.basename or None, added=added, validity=validity)
    # The fill value of genotypes is an allele or a gap by their own convention, whatever xarray would make of it.
    encoding = {} if is_calls and place.name == "call_genotype" else encodings.zarr_encoding(array, stored.name)
    attrs = text_attributes(array.attrs)
    return Variable(stored, dims, further | coords, encoding, place.name, attrs, added=added, validity=validity)


def _coordinates(
    group: ZarrPlace | None, names: Iterable[str], array: "zarr.Array[Any]", name: str
) -> dict[str, Coordinate]:
    """Those of the arrays of these names that run along some of the dimensions of `array`."""
    coords, dims = {}, dimension_names(array)
    for each in dict.fromkeys(names):
        sibling = group.child(each).array() if group and each.strip(".") and "/" not in each else None
        found = () if sibling is None else dimension_names(sibling)
        if sibling is None or not 0 < len(found) < max(len(dims), 2) or not set(found) <= set(dims):
            continue
        if sibling.shape != tuple(array.shape[dims.index(dim)] for dim in found):
            raise StoreError(f"{name} has shape {array.shape}, but its coordinate {each} has {sibling.shape}.")
        # A chunk of nothing but the fill value, such as a coordinate that is just [0], is never written.
        stored = StoredArray(sibling, missing_chunks="fill")
        values = stored.read_all()
        encoding = {} if each in CALL_COORDINATES else encodings.zarr_encoding(sibling, stored.name)
        values = decoded(values, encoding, stored.name) if encoding else values
        coords[each] = Coordinate(found, values, text_attributes(sibling.attrs)).with_dates(stored.name)
    return coords


def _of_variants(group: ZarrPlace, array: "zarr.Array[Any]", name: str) -> dict[str, Coordinate]:
    """What VCF Zarr says of each sample and variant. A call counts the first alternate allele."""
    coords = _coordinates(group, (*CALL_COORDINATES, ID), array, name)
    along, count = ("variants",), array.shape[dimension_names(array).index("variants")]
    if (alleles := group.child("variant_allele").values()) is not None:
        if alleles.ndim != 2 or len(alleles) != count:
            raise StoreError(f"{name} has shape {array.shape}, but its variant_allele has {alleles.shape}.")
        for key, column in zip((REFERENCE, COUNTED), alleles.T, strict=False):
            coords[key] = Coordinate(along, as_text(column))
    contigs, index = group.child(CONTIG).values(), coords.get(CONTIG_INDEX)
    if contigs is not None and index and index.values.dtype.kind in "iu" and index.values.max(initial=0) < len(contigs):
        coords[CONTIG] = Coordinate(along, as_text(contigs)[index.values])
    return coords
