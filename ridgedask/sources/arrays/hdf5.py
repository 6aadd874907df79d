"""HDF5 datasets, read chunk by chunk, so that one that was never written or is damaged is seen."""

import gc
import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ridgedask.errors import InputError, PathNotFoundError, RidgeDaskError, StoreError
from ridgedask.model import Array
from ridgedask.sources import encodings
from ridgedask.sources.arrays.files import File, listed
from ridgedask.sources.arrays.netcdf import named
from ridgedask.sources.arrays.strided import even_chunks
from ridgedask.sources.arrays.variables import Variable
from ridgedask.sources.boxes import Box, Boxed, Take, changed, chunks_in, note_absent, out_of_reach, overlap, row_major
from ridgedask.sources.redaction import describe
from ridgedask.sources.request import Request, needed
from ridgedask.sources.retries import retried

SUFFIXES = ("h5", "hdf5", "he5", "h5ad", "nc", "nc4")
_remote_lock = threading.RLock()


def is_hdf5(value: Any) -> bool:
    h5py = sys.modules.get("h5py")
    return h5py is not None and isinstance(value, h5py.Dataset | h5py.Group)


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


def dataset_in(group: Any, path: str, name: str) -> Any:
    """`name` is that of the group, or of the dataset if `path` is empty."""
    node = group.get(path) if path else group
    if hasattr(node, "dtype"):
        return node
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


class Hdf5Array(Boxed):
    """Each read opens `file` anew. Without one, the dataset is the user's own, which only this process can use."""

    def __init__(self, dataset: Any, file: File | None, name: str, missing_chunks: str) -> None:
        if dataset.is_virtual:
            raise StoreError(
                f"{name} is a virtual dataset, in which HDF5 reads a lost file as the fill value. Pass the "
                "datasets that it is made of, as a list, to open_array."
            )
        self._file, self._path, self._own = file, dataset.name, None if file else dataset
        self.name, self.shape, self.dtype = name, dataset.shape or (), dataset.dtype
        self.is_local, self._missing_chunks = file is None or file.is_in_this_process, missing_chunks
        self._stored_chunks, self._absent = dataset.chunks, _unwritten(dataset)
        itemsize, is_remote = self.dtype.itemsize, bool(file and file.is_remote)
        self.chunks = dataset.chunks or even_chunks(self.shape, row_major(self.shape, itemsize), itemsize, is_remote)

    @classmethod
    def of(cls, dataset: Any, missing_chunks: str) -> "Hdf5Array":
        if not dataset:
            raise InputError("The HDF5 dataset's file is closed. Keep it open, or pass its path, as in file.h5/X.")
        name, owner = f"{dataset.file.filename}{dataset.name}", dataset.file
        dataset = dataset_in(dataset, "", name.rstrip("/"))
        # A file that is open for writing is locked, and may hold changes that are not on disk yet.
        is_shared = owner.mode == "r" and not owner.swmr_mode and owner.driver in ("sec2", "windows")
        is_shared = is_shared and os.path.isfile(owner.filename) and _is_same_file(owner)
        return cls(dataset, File(os.path.abspath(owner.filename)) if is_shared else None, name, missing_chunks)

    @contextmanager
    def _dataset(self) -> Iterator[Any]:
        if self._file is None:
            yield self._own
            return
        with opened(self._file) as root:
            dataset = root.get(self._path)
            found = [getattr(dataset, attribute, None) for attribute in ("shape", "dtype", "chunks")]
            if found != [self.shape, self.dtype, self._stored_chunks]:
                raise changed(self.name)
            yield dataset

    def visit(self, box: Box, take: Take, ahead: Box | None = None) -> None:
        place, absent = "the metadata", []
        try:
            with self._dataset() as dataset:
                for index in chunks_in(box, self.chunks):
                    part, place = overlap(index, self.chunks, box), f"chunk {index}"
                    if self._absent if isinstance(self._absent, bool) else self._absent[index]:
                        absent.append(str(index))
                    take(part, _plain(retried(partial(dataset.__getitem__, part))))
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


def from_dataset(dataset: Any, request: Request) -> Variable:
    """An h5py object."""
    array = Hdf5Array.of(dataset, request.missing_chunks)
    return Variable(array, encoding=encodings.cf_encoding(dataset.attrs, array.dtype))


def variable_in(file: File, inner: str, outer: str, request: Request) -> Variable:
    with opened(file) as root:
        dataset = dataset_in(root, inner, outer)
        array = Hdf5Array(dataset, file, f"{outer}/{inner}", request.missing_chunks)
        variable = Variable(array, encoding=encodings.cf_encoding(dataset.attrs, array.dtype))
        has_names = array.shape and (dataset.is_scale or all(len(scales) for scales in dataset.dims))
    if not has_names:
        return variable
    needed("h5netcdf", "xarray", f"The netCDF file {outer}")
    group, _, own = inner.rpartition("/")
    with _target(file) as target:
        options = {"engine": "h5netcdf", "group": group or None, "phony_dims": "access"}
        return named(variable, target, own, options)
