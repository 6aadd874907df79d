"""HDF5 datasets, read chunk by chunk, so that one that was never written or is damaged is seen."""

import gc
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ridgedask.errors import InputError, MissingExtraError, PathNotFoundError, RidgeDaskError, StoreError
from ridgedask.model import Array
from ridgedask.sources import encodings
from ridgedask.sources.arrays.anndata import Hdf5Place, encoded_column, names_beside
from ridgedask.sources.arrays.files import File, even_chunks, listed
from ridgedask.sources.arrays.flat import Held, decoded
from ridgedask.sources.arrays.netcdf import named
from ridgedask.sources.arrays.variables import Variable
from ridgedask.sources.boxes import (
    Box,
    Boxed,
    Take,
    changed,
    check_size,
    chunks_in,
    note_absent,
    out_of_reach,
    overlap,
    row_major,
)
from ridgedask.sources.failures import describe, retried
from ridgedask.sources.labels.grid import Coordinate
from ridgedask.sources.request import Request, is_from, needed

SUFFIXES = ("h5", "hdf5", "he5", "h5ad", "mat", "nc", "nc4")
NOT_FOLLOWED = "{} is kept in another file, which is not followed at a URL. Copy both to a disk."
_remote_lock = threading.RLock()


def is_hdf5(value: Any) -> bool:
    return is_from("h5py", value, "Dataset", "Group")


@contextmanager
def _target(file: File) -> Iterator[Any]:
    """What h5py opens: a path, or a stream from a URL.

    h5py holds its lock while it waits for fsspec's thread. If that thread collected garbage with an h5py object in it,
    each would wait for the other for ever. So collection pauses, for one reader at a time.
    """
    if not file.is_remote:
        yield file.address
        return
    with file.open() as stream, _remote_lock:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield stream
        finally:
            if was_collecting:
                gc.enable()


@contextmanager
def opened(file: File) -> Iterator[Any]:
    h5py = needed("h5py", "hdf5", "An HDF5 or netCDF 4 file")
    # Each chunk is read once, so a cache would only take memory.
    with _target(file) as target, retried(lambda: h5py.File(target, "r", rdcc_nbytes=0)) as root:
        yield root


def dataset_in(group: Any, path: str, name: str, is_remote: bool = False) -> Any:
    """`name` is that of the group, or of the dataset if `path` is empty."""
    node = group.get(path) if path else group
    if hasattr(node, "dtype"):
        return node
    for end in range(len(parts := path.split("/")) if node is None else 0):
        link = group.get(inner := "/".join(parts[: end + 1]), getlink=True)
        if group.get(inner) is None:
            link = group.get(link.path, getlink=True) if type(link).__name__ == "SoftLink" else link
            if hasattr(link, "filename") and is_remote:
                raise StoreError(NOT_FOLLOWED.format(f"{name}/{path}"))
            if hasattr(link, "filename"):
                raise PathNotFoundError(f"{name}/{inner} links to {link.path} in {link.filename}, which is not there.")
            break
    names: list[str] = []

    def note(key: str, each: Any) -> bool | None:
        if hasattr(each, "dtype") and not getattr(each, "is_scale", False):
            names.append(key)
        return len(names) > 20 or None

    (group if node is None else node).visititems(note)
    if node is None:
        raise PathNotFoundError(f"There is no {path} in {name}. {listed(names, name)}")
    name = f"{name}/{path}".rstrip("/")
    if "encoding-type" in node.attrs and "indptr" in node:
        raise InputError(f"{name} is a sparse matrix in HDF5. Write it to zarr with anndata, or pass it as a matrix.")
    raise InputError(f"{name} is a group, not an array. {listed(names, name)}")


def _unwritten(dataset: Any) -> Array | bool:
    """Which chunks have no storage, and so would read as the fill value: all, none, or those that are marked."""
    if dataset.chunks is None:
        return bool(dataset.size) and not dataset.id.get_storage_size()
    counts = [-(-length // size) for length, size in zip(dataset.shape, dataset.chunks, strict=True)]
    if dataset.id.get_num_chunks() == math.prod(counts):
        return False
    absent = np.ones(counts, bool)
    dataset.id.chunk_iter(
        lambda chunk: absent.__setitem__(tuple(np.floor_divide(chunk.chunk_offset, dataset.chunks)), 0)
    )
    return absent


def _check_raw_files(dataset: Any, name: str) -> None:
    """A dataset may keep its values in other files, and HDF5 reads zeros past the end of those."""
    left = dataset.nbytes
    for raw, offset, size in dataset.external or ():
        path = os.path.join(os.fsdecode(dataset.id.get_access_plist().get_efile_prefix()), raw)
        if (taken := min(size, left)) and (not os.path.isfile(path) or os.path.getsize(path) < offset + taken):
            raise StoreError(
                f"{name} keeps its values in {os.path.abspath(path)}, which is absent or cut short: they reach to "
                f"byte {offset + taken:,}. Restore it from a copy, or write it again."
            )
        left -= taken


def _refuse_absent_filters(dataset: Any, name: str) -> None:
    import h5py

    creation = dataset.id.get_create_plist()
    for code, _, _, label in map(creation.get_filter, range(creation.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            title = label.decode(errors="replace").partition(";")[0] or "with no name"
            raise StoreError(
                f"{name} is stored with the HDF5 filter {code} ({title}), which this process lacks. The package "
                "hdf5plugin has most: install it, and set HDF5_PLUGIN_PATH to its PLUGIN_PATH, on every worker too."
            ) from None


class Hdf5Array(Boxed):
    """Each read opens `path` in `file` anew. Without a file, it is the user's own, which only this process can use."""

    def __init__(self, dataset: Any, file: File | None, path: str, name: str, missing_chunks: str) -> None:
        if dataset.is_virtual:
            raise StoreError(
                f"{name} is a virtual dataset, in which HDF5 reads a lost file as the fill value. Pass the "
                "datasets that it is made of, as a list, to open_array."
            )
        self._file, self._path, self._own = file, path, None if file else dataset
        self.name, self.shape, self.dtype = name, dataset.shape or (), dataset.dtype
        self.is_local, self._missing_chunks = file is None or file.is_in_this_process, missing_chunks
        itemsize, is_remote = self.dtype.itemsize, bool(file and file.is_remote)
        self.chunks = dataset.chunks or even_chunks(self.shape, row_major(self.shape, itemsize), itemsize, is_remote)
        check_size(name, self.shape, self.chunks)
        _check_raw_files(dataset, name)
        self._stored_chunks, self._packing = dataset.chunks, encodings.packing(dataset.attrs)
        self._absent = _unwritten(dataset)

    @classmethod
    def of(cls, dataset: Any, missing_chunks: str) -> "Hdf5Array":
        name, owner = f"{dataset.file.filename}{dataset.name}", dataset.file
        dataset = dataset_in(dataset, "", name.rstrip("/"))
        # A file that is open for writing is locked, and may hold changes that are not on disk yet.
        is_shared = owner.mode == "r" and not owner.swmr_mode and owner.driver in ("sec2", "windows")
        is_shared = is_shared and os.path.isfile(owner.filename) and _is_same_file(owner)
        # Reached through links, it may have no name in its own file.
        is_shared = is_shared and bool(dataset.name) and owner.get(dataset.name) == dataset
        file = File(os.path.abspath(owner.filename)) if is_shared else None
        return cls(dataset, file, dataset.name, name, missing_chunks)

    @contextmanager
    def _dataset(self) -> Iterator[Any]:
        if self._file is None:
            yield self._own
            return
        with opened(self._file) as root:
            dataset = root.get(self._path)
            found = [getattr(dataset, attribute, None) for attribute in ("shape", "dtype", "chunks")]
            if (
                found != [self.shape, self.dtype, self._stored_chunks]
                or encodings.packing(dataset.attrs) != self._packing
            ):
                raise changed(self.name)
            yield dataset

    def _read(self, dataset: Any, part: Box) -> Array:
        try:
            return _plain(retried(partial(dataset.__getitem__, part)))
        except OSError:
            _refuse_absent_filters(dataset, self.name)
            raise

    def visit(self, box: Box, take: Take, ahead: Box | None = None) -> None:
        place, absent = "the metadata", []
        try:
            with self._dataset() as dataset:
                _check_raw_files(dataset, self.name)
                for index in chunks_in(box, self.chunks):
                    part, place = overlap(index, self.chunks, box), f"chunk {index}"
                    if self._absent if isinstance(self._absent, bool) else self._absent[index]:
                        absent.append(str(index))
                    take(part, self._read(dataset, part))
                if absent:
                    note_absent(self.name, absent, dataset.fillvalue, self._missing_chunks)
            return
        except (RidgeDaskError, MemoryError):
            raise
        except FileNotFoundError:
            failure = out_of_reach(self.name)
        except Exception as error:  # HDF5 and each file system have their own exceptions
            failure = StoreError(f"Cannot read {place} of {self.name}. {describe(error)}")
        # Outside the handler, since a worker pickles an error with its context, which may hold credentials.
        raise failure


def _is_same_file(owner: Any) -> bool:
    """A relative name may mean another file since the working directory changed."""
    return os.path.samestat(os.fstat(owner.id.get_vfd_handle()), os.stat(owner.filename))


def _plain(values: Array) -> Array:
    """h5py gives variable-length text as bytes."""
    if values.dtype != object:
        return values
    texts = [each.decode(errors="backslashreplace") if isinstance(each, bytes) else each for each in values.flat]
    return np.array(texts, object).reshape(values.shape)


def recognises(signature: bytes, name: str) -> bool:
    # The signature may come after a block of the writer's own, as in MATLAB's files.
    return signature.startswith((b"\x89HDF", b"MATLAB 7")) or name.endswith((".h5", ".hdf5"))


def _column(place: Hdf5Place, name: str) -> Variable | None:
    """None unless one of AnnData's encoded columns is there."""
    values = encoded_column(place)
    return None if values is None else Variable(Held(values, name), names=names_beside(place))


def _variable(array: Hdf5Array, dataset: Any, place: Hdf5Place) -> Variable:
    # Plain HDF5 has dimension scales too. An old netCDF file lacks the attribute, but declares the default as its fill.
    default = encodings.DEFAULT_FILLS.get(array.dtype.name)
    is_old_netcdf = "DIMENSION_LIST" in dataset.attrs and default is not None and dataset.fillvalue == default
    is_netcdf = "_NCProperties" in dataset.file.attrs or is_old_netcdf
    return Variable(
        array,
        encoding=encodings.cf_encoding(dataset.attrs, array.dtype, array.name),
        names=names_beside(place),
        validity=encodings.validity(dataset.attrs, array.dtype, is_netcdf),
    )


def _scales(dataset: Any) -> list[Any]:
    """The dataset that stands for each of its dimensions. None at all unless each has one."""
    if not getattr(dataset, "shape", None):
        return []
    return [dataset] if dataset.is_scale else [each[0] for each in dataset.dims if all(map(len, dataset.dims))]


def _dimensions(dataset: Any) -> tuple[str, ...]:
    names = tuple(each.name.rpartition("/")[2] for each in _scales(dataset))
    return names if names and len(names) == dataset.ndim else ()


def _text(dataset: Any, key: str) -> str:
    value = dataset.attrs.get(key)
    return value.decode(errors="replace") if isinstance(value, bytes) else value if isinstance(value, str) else ""


def _coordinate(node: Any, dims: tuple[str, ...], name: str) -> Coordinate:
    values, encoding = _plain(node[...]), encodings.cf_encoding(node.attrs, node.dtype, name)
    attrs = {key: text for key in ("units", "calendar") if (text := _text(node, key))}
    return Coordinate(dims, decoded(values, encoding, name) if encoding else values, attrs).with_dates(name)


def from_dataset(dataset: Any, request: Request) -> Variable:
    """An h5py object. We read its coordinates ourselves, since xarray cannot open a file that is being written."""
    if not dataset:
        raise InputError("The HDF5 dataset's file is closed. Keep it open, or pass its path, as in file.h5/X.")
    place = Hdf5Place(dataset.file, (dataset.name or "").strip("/"))
    if column := _column(place, place.address):
        return column
    variable = _variable(Hdf5Array.of(dataset, request.missing_chunks), dataset, place)
    if not (dims := _dimensions(dataset)):
        return variable
    coords, sizes = {}, dict(zip(dims, dataset.shape, strict=True))
    further = (dataset.parent.get(each) for each in _text(dataset, "coordinates").split())
    for node in (*_scales(dataset), *further):
        along, name = _dimensions(node), getattr(node, "name", "").rpartition("/")[2]
        is_real = along and not _text(node, "NAME").startswith("This is a netCDF dimension but not")
        if is_real and len(along) < max(len(dims), 2) and node.shape == tuple(map(sizes.get, along)):
            # Without xarray, a coordinate that needs decoding is left out, since an h5py dataset must not need it.
            with suppress(MissingExtraError):
                coords[name] = _coordinate(node, along, name)
    return replace(variable, dims=dims, coords=coords, name=place.name, added=tuple(coords))


def variable_in(file: File, inner: str, outer: str, request: Request) -> Variable:
    name = f"{outer}/{inner}"
    with opened(file) as root:
        place = Hdf5Place(root, inner)
        if column := _column(place, name):
            return column
        dataset = dataset_in(root, inner, outer, file.is_remote)
        is_linked = dataset.id.fileno != root.id.fileno
        # HDF5 would look for a link's target in this same stream, and for raw files on this machine.
        if file.is_remote and (is_linked or dataset.external):
            raise StoreError(NOT_FOLLOWED.format(name))
        variable = _variable(Hdf5Array(dataset, file, inner, name, request.missing_chunks), dataset, place)
        if not _scales(dataset):
            return variable
        if is_linked:
            file, inner = File(os.path.abspath(dataset.file.filename)), dataset.name
    needed("h5netcdf", "xarray", f"The netCDF file {outer}")
    group, _, own = inner.strip("/").rpartition("/")
    with _target(file) as target:
        options = {"engine": "h5netcdf", "group": group or None, "phony_dims": "access"}
        return named(variable, target, own, options)
