"""Refuse stored arrays whose plain values are not the data that their writer meant."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
import zarr

from ridgedask.errors import StoreError

DECODE_WITH_XARRAY = "Pass the path of a store that xarray wrote, or a DataArray, and it is decoded."
NEUTRAL = {"scale_factor": 1, "add_offset": 0, "_Unsigned": "false"}
# The values of "encoding-type" by which AnnData marks a group that stands for one array.
SPARSE_MATRICES = ("csr_matrix", "csc_matrix")
ENCODED_COLUMNS = ("categorical", "nullable-integer", "nullable-boolean", "nullable-string-array")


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


def cf_encoding(attrs: Mapping[str, Any], dtype: np.dtype[Any]) -> dict[str, Any]:
    """The attributes by which xarray would change the values. Every marker of a gap is under `missing_value`."""
    if dtype.kind not in "fiu":
        return {}
    # netCDF keeps a number as an array of one, and text as bytes.
    found = {key: np.ravel(attrs[key]) for key in (*NEUTRAL, "_FillValue", "missing_value") if key in attrs}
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


def zarr_encoding(array: "zarr.Array[Any]") -> dict[str, Any]:
    attrs = {key: array.attrs[key] for key in NEUTRAL if key in array.attrs}
    markers: list[Any] = gap_markers(array)
    # Whoever packs values follows the conventions, so there a fill value of 0 is a gap too.
    if cf_encoding(attrs, array.dtype) and array.metadata.zarr_format == 2 and array.fill_value == 0:
        markers.append(0)
    return cf_encoding(attrs | {"missing_value": markers}, array.dtype)
