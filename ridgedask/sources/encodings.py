"""Refuse stored arrays whose plain values are not the data that their writer meant."""

import base64
from typing import Any

import numpy as np
import zarr

from ridgedask.errors import StoreError

DECODE_WITH_XARRAY = "Open it with xarray, which decodes it, and pass the variable's .data."


def refuse_pickle(array: "zarr.Array[Any]", name: str) -> None:
    metadata: Any = array.metadata
    codecs = [*(metadata.filters or ()), metadata.compressor] if metadata.zarr_format == 2 else []
    if any(getattr(codec, "codec_id", "") == "pickle" for codec in codecs):
        raise StoreError(f"{name} is stored with the pickle codec, which can run code. Save it with another codec.")


def refuse_packing(array: "zarr.Array[Any]", name: str) -> None:
    for attribute, neutral in (("scale_factor", 1), ("add_offset", 0), ("_Unsigned", "false")):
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
    return [float(each) for each in numbers if not np.isnan(each)] if array.dtype.kind in "fiu" else []
