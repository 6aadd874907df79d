"""From a .npy, HDF5 or netCDF file to a variable. xarray reads the names and coordinates, and we read the values."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from ridgedask.errors import InputError, PathNotFoundError, StoreError
from ridgedask.sources import encodings
from ridgedask.sources.arrays import hdf5
from ridgedask.sources.arrays.files import File, file_at, listed, opening
from ridgedask.sources.arrays.grid import text_attributes
from ridgedask.sources.arrays.named import coordinates_of, with_times
from ridgedask.sources.arrays.strided import Strided, open_npy
from ridgedask.sources.arrays.variables import Variable
from ridgedask.sources.locations import Location
from ridgedask.sources.redaction import redacted
from ridgedask.sources.request import Request, needed
from ridgedask.sources.retries import retried


def from_file(location: Location, request: Request) -> Variable | None:
    """None unless the path runs through a file in one of these formats."""
    if (found := file_at(location, request.storage_options)) is None:
        return None
    (file, inner), name = found, redacted(location).rstrip("/")
    outer = name.removesuffix(inner).rstrip("/")
    with opening(outer):
        signature = file.signature()
        if signature.startswith(b"\x93NUMPY"):
            if inner:
                raise PathNotFoundError(f"{outer} holds a single array, so there is no {inner} in it.")
            return Variable(retried(lambda: open_npy(file, name)))
        if signature.startswith(b"CDF"):
            return _from_netcdf3(file, inner, outer, signature)
        # The signature of HDF5 may come after a block of the writer's own, as in MATLAB's files.
        if signature.startswith((b"\x89HDF", b"MATLAB 7")) or outer.endswith((".h5", ".hdf5")):
            return _from_hdf5(file, inner, outer, request)
    if outer.endswith(".npz"):
        raise StoreError(f"{outer} is an archive, which cannot be read in parts. Save each array with numpy.save.")
    return None


def from_dataset(dataset: Any, request: Request) -> Variable:
    """An h5py object."""
    array = hdf5.Hdf5Array.of(dataset, request.missing_chunks)
    return Variable(array, encoding=encodings.cf_encoding(dataset.attrs, array.dtype))


def _from_hdf5(file: File, inner: str, outer: str, request: Request) -> Variable:
    with hdf5.opened(file) as root:
        dataset = hdf5.dataset_in(root, inner, outer)
        array = hdf5.Hdf5Array(dataset, file, f"{outer}/{inner}", request.missing_chunks)
        variable = Variable(array, encoding=encodings.cf_encoding(dataset.attrs, array.dtype))
        has_names = array.shape and (dataset.is_scale or all(len(scales) for scales in dataset.dims))
    if not has_names:
        return variable
    needed("h5netcdf", "xarray", f"The netCDF file {outer}")
    group, _, own = inner.rpartition("/")
    with file.open() as stream:
        options = {"engine": "h5netcdf", "group": group or None, "phony_dims": "access"}
        return _named(variable, stream if file.is_remote else file.address, own, options)


def _from_netcdf3(file: File, inner: str, outer: str, signature: bytes) -> Variable:
    from scipy.io import netcdf_file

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
    array = Strided(file, f"{outer}/{inner}", *place, signature)
    variable = Variable(array, encoding=encodings.cf_encoding(attrs, array.dtype))
    return _named(variable, file.address, inner, {"engine": "scipy"})


def _place_of(values: Any) -> tuple[tuple[int, ...], Any, tuple[int, ...], int]:
    """The shape, type, strides and offset of SciPy's view of a mapped file, whose pages it would never give back."""
    whole = values
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    return values.shape, values.dtype, values.strides, values.ctypes.data - whole.ctypes.data


def _named(variable: Variable, target: Any, name: str, options: dict[str, Any]) -> Variable:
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
        coords = {key: with_times(each, key) for key, each in coordinates_of(array).items()}
        dims = tuple(map(str, array.dims))
        return replace(variable, dims=dims, coords=coords, name=name, attrs=text_attributes(array.attrs))
