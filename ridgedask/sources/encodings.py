"""What the attributes of a stored array say of its values: how they are packed, and which of them are no data."""

import base64
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from ridgedask.errors import StoreError

DECODE_WITH_XARRAY = "Pass the path of a store that xarray wrote, or a DataArray, and it is decoded."
NEUTRAL = {"scale_factor": 1, "add_offset": 0, "_Unsigned": "false"}
# The values of "encoding-type" by which AnnData marks a group that stands for one array.
SPARSE_MATRICES = ("csr_matrix", "csc_matrix")
ENCODED_COLUMNS = ("categorical", "nullable-integer", "nullable-boolean", "nullable-string-array")
# What netCDF writes for a masked or unwritten value if there is no _FillValue. Its guide exempts single bytes.
DEFAULT_FILLS = {
    "int16": -(2**15) + 1,
    "int32": -(2**31) + 1,
    "int64": -(2**63) + 2,
    "uint16": 2**16 - 1,
    "uint32": 2**32 - 1,
    "uint64": 2**64 - 2,
    "float32": 15.0 * 2**119,
    "float64": 15.0 * 2**119,
}


@dataclass(frozen=True)
class Validity:
    """Stored values that are gaps besides those of an encoding, and the bounds that the others are said to keep."""

    gaps: tuple[float, ...] = ()
    bounds: tuple[float, float] | None = None

    def __bool__(self) -> bool:
        return bool(self.gaps or self.bounds)


def validity(attrs: Mapping[str, Any], dtype: np.dtype[Any], is_netcdf: bool) -> Validity:
    def numbers(key: str) -> list[float]:
        found = np.ravel(attrs.get(key, []))
        return found.tolist() if found.dtype.kind in "fiu" and dtype.kind in "fiu" else []

    has_default = is_netcdf and dtype.name in DEFAULT_FILLS and "_Unsigned" not in attrs
    gaps = (DEFAULT_FILLS[dtype.name],) if has_default and attrs.get("_FillValue") is None else ()
    both = numbers("valid_range") or [*(numbers("valid_min") or [-math.inf]), *(numbers("valid_max") or [math.inf])]
    return Validity(gaps, (both[0], both[1]) if len(both) == 2 and both != [-math.inf, math.inf] else None)


def packing(attrs: Mapping[str, Any]) -> list[str]:
    """The attributes that pack an array's values, as text, to notice if they change after it is opened."""
    return [str(np.ravel(attrs.get(key, neutral))) for key, neutral in NEUTRAL.items()]


def refuse_pickle(array: "zarr.Array[Any]", name: str) -> None:
    metadata: Any = array.metadata
    codecs = [*(metadata.filters or ()), metadata.compressor] if metadata.zarr_format == 2 else []
    if any(getattr(codec, "codec_id", "") == "pickle" for codec in codecs):
        raise StoreError(f"{name} is stored with the pickle codec, which can run code. Save it with another codec.")


def refuse_packing(array: "zarr.Array[Any]", name: str) -> None:
    for attribute, neutral in NEUTRAL.items():
        if array.attrs.get(attribute, neutral) != neutral:
            raise StoreError(f"{name} holds packed values: it has the attribute {attribute}. {DECODE_WITH_XARRAY}")


def gap_markers(array: "zarr.Array[Any]") -> list[float]:
    """The numbers that stand for a gap, by the conventions that xarray follows."""
    markers: list[Any] = [array.attrs.get("_FillValue"), *np.ravel(np.array(array.attrs.get("missing_value"), object))]
    # In format 2 xarray keeps _FillValue as the fill value. Other writers leave that at 0 for real zeros.
    if array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in array.attrs and array.fill_value:
        markers.append(array.fill_value)
    # In format 3 it writes a float as its eight bytes in base 64.
    if isinstance(markers[0], str) and len(markers[0]) == 12 and markers[0].endswith("="):
        markers[0] = np.frombuffer(base64.b64decode(markers[0]), "<f8")[0]
    numbers = [each for each in markers if isinstance(each, int | float | np.number)]
    return [np.asarray(each).item() for each in numbers if not np.isnan(each)] if array.dtype.kind in "fiu" else []


def cf_encoding(attrs: Mapping[str, Any], dtype: np.dtype[Any], name: str) -> dict[str, Any]:
    """The attributes by which xarray would change the values. Every marker of a gap is under `missing_value`."""
    if dtype.kind not in "fiu":
        return {}
    # netCDF keeps a number as an array of one, and text as bytes.
    found = {key: np.ravel(attrs[key]) for key in (*NEUTRAL, "_FillValue", "missing_value") if key in attrs}
    for key in ("scale_factor", "add_offset"):
        if key in found and (len(np.unique(found[key])) > 1 or found[key].dtype.kind not in "fiu"):
            raise StoreError(
                f"The {key} of {name} is {np.array2string(found[key], threshold=6)}, but it must be one number for the "
                "whole array. Apply it yourself to a Dask array of the stored values, as dask.array.from_array gives."
            )
    first = {
        key: each.astype(str)[0] if each.dtype.kind in "SO" else each[0] for key, each in found.items() if len(each)
    }
    encoding = {key: first[key] for key in NEUTRAL if key in first and first[key] != NEUTRAL[key]}
    if first.get("_Unsigned") == "false" and dtype.kind == "u":
        encoding["_Unsigned"] = "false"
    markers = [found[key] for key in ("_FillValue", "missing_value") if key in found and found[key].dtype.kind in "fiu"]
    values = [each for group in markers for each in group.tolist() if each == each]
    if dtype.kind != "f":
        values = [each for each in values if np.iinfo(dtype).min <= each <= np.iinfo(dtype).max and each == int(each)]
    return encoding | ({"missing_value": np.unique(np.array(values, dtype))} if values else {})


def zarr_encoding(array: "zarr.Array[Any]", name: str) -> dict[str, Any]:
    attrs = {key: array.attrs[key] for key in NEUTRAL if key in array.attrs}
    markers: list[Any] = gap_markers(array)
    # Whoever packs values follows the conventions, so there a fill value of 0 is a gap too.
    if cf_encoding(attrs, array.dtype, name) and array.metadata.zarr_format == 2 and array.fill_value == 0:
        markers.append(0)
    return cf_encoding(attrs | {"missing_value": markers}, array.dtype, name)
