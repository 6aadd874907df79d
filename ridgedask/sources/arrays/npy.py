"""NumPy's .npy files."""

import os

import numpy as np

from ridgedask.errors import PathNotFoundError, StoreError
from ridgedask.sources.arrays.files import File, Strided
from ridgedask.sources.arrays.variables import Variable
from ridgedask.sources.boxes import row_major
from ridgedask.sources.failures import retried
from ridgedask.sources.request import Request

SUFFIXES = ("npy",)


def recognises(signature: bytes, name: str) -> bool:
    return signature.startswith(b"\x93NUMPY")


def variable_in(file: File, inner: str, outer: str, request: Request) -> Variable:
    if inner:
        raise PathNotFoundError(f"{outer} holds a single array, so there is no {inner} in it.")
    return Variable(retried(lambda: _opened(file, outer)))


def _opened(file: File, name: str) -> Strided:
    """Only the header is parsed, so nothing is ever unpickled."""
    with file.open() as stream:
        version = np.lib.format.read_magic(stream)
        read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, is_fortran, dtype = read(stream)
        offset, length = stream.tell(), stream.seek(0, os.SEEK_END)
        stream.seek(0)
        header = stream.read(offset)
    if dtype.hasobject:
        raise StoreError(f"{name} holds pickled objects, which can run code. Save it as numbers or fixed-width text.")
    strides = row_major(shape[::-1], dtype.itemsize)[::-1] if is_fortran else row_major(shape, dtype.itemsize)
    array = Strided(file, name, shape, dtype, strides, offset, header)
    array.check_length(length, tuple(slice(0, size) for size in shape))
    return array
