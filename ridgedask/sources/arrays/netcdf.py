"""netCDF 3 files, and the names and coordinates of any netCDF variable. xarray reads those, and we the values."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from ridgedask.errors import InputError, PathNotFoundError, StoreError
from ridgedask.sources import encodings
from ridgedask.sources.arrays.files import File, Strided, listed
from ridgedask.sources.arrays.named import coordinates_of
from ridgedask.sources.arrays.variables import Variable
from ridgedask.sources.labels.grid import text_attributes
from ridgedask.sources.request import Request, needed

SUFFIXES = ("nc",)


def recognises(signature: bytes, name: str) -> bool:
    return signature.startswith(b"CDF")


def variable_in(file: File, inner: str, outer: str, request: Request) -> Variable:
    from scipy.io import netcdf_file

    signature = file.signature()
    if file.is_remote or signature[3:4] not in (b"\x01", b"\x02"):
        cause = "is netCDF 3, which is read only from a disk. Copy it to one" if file.is_remote else "is CDF-5. Open it"
        raise StoreError(f"{outer} {cause}{'' if file.is_remote else ' with xarray'}, or convert it to netCDF 4.")
    with netcdf_file(file.address, mmap=True) as root:
        names = [name for name in root.variables if name not in root.dimensions]
        if not inner:
            raise InputError(f"{outer} is a group, not an array. {listed(names, outer)}")
        if inner not in root.variables:
            raise PathNotFoundError(f"There is no {inner} in {outer}. {listed(names, outer)}")
        place, attrs = _place_of(root.variables[inner].data), dict(root.variables[inner]._attributes)
        header_bytes = min((_place_of(each.data)[3] for each in root.variables.values() if each.data.size), default=8)
    with file.open() as stream:
        array = Strided(file, f"{outer}/{inner}", *place, stream.read(header_bytes))
    encoding = encodings.cf_encoding(attrs, array.dtype, array.name)
    variable = Variable(array, encoding=encoding, validity=encodings.validity(attrs, array.dtype, True))
    return named(variable, file.address, inner, {"engine": "scipy"})


def _place_of(values: Any) -> tuple[tuple[int, ...], Any, tuple[int, ...], int]:
    """The shape, type, strides and offset of SciPy's view of a mapped file, whose pages it would never give back."""
    whole = values
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    return values.shape, values.dtype, values.strides, values.ctypes.data - whole.ctypes.data


def named(variable: Variable, target: Any, name: str, options: dict[str, Any]) -> Variable:
    xr = needed("xarray", "xarray", "A netCDF file")
    with (
        warnings.catch_warnings(action="ignore", category=xr.SerializationWarning),
        xr.open_dataset(target, decode_times=False, decode_timedelta=False, **options) as dataset,
    ):
        array = dataset[name]
        if array.shape != variable.data.shape:
            if variable.data.dtype.kind == "S":
                raise InputError(f"{name} holds text as characters. Open it with xarray, and pass the DataArray.")
            raise StoreError(f"{name} has shape {variable.data.shape}, but its dimensions make {array.shape}.")
        coords = {key: each.with_dates(key) for key, each in coordinates_of(array).items()}
        dims = tuple(map(str, array.dims))
        return replace(variable, dims=dims, coords=coords, name=name, attrs=text_attributes(array.attrs))
