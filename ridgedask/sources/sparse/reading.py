"""Dense and sparse windows of any matrix that can list its entries."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ridgedask.linalg.sparse import Sparse, with_values
from ridgedask.model import Array

# Entries are handled this many at a time, and take up to this many bytes meanwhile.
PIECE, PIECE_BYTES = 2**14, 2**20

# Rows and columns, counted from the window's corner, and values.
Entries = tuple[Array, Array, Array]


def shape_of(rows: slice, columns: slice) -> tuple[int, int]:
    return rows.stop - rows.start, columns.stop - columns.start


def usable_dtype(dtype: Any) -> np.dtype[Any]:
    """SciPy takes neither float16 nor another byte order."""
    native: np.dtype[Any] = np.dtype(dtype).newbyteorder("=")
    return np.dtype(np.float32) if native == np.float16 else native


class EntryReader(ABC):
    dtype: np.dtype[Any]

    @abstractmethod
    def entries(self, rows: slice, columns: slice) -> Iterator[Entries]:
        """A piece at a time, in any order, with any duplicates."""

    def read(self, rows: slice, columns: slice) -> Array:
        window = np.zeros(shape_of(rows, columns), self.dtype)
        for i, j, values in self.entries(rows, columns):
            np.add.at(window.reshape(-1), i.astype(np.intp, copy=False) * window.shape[1] + j, values)
        return window

    def counts(self, axis: int, rows: slice, columns: slice) -> Array:
        counts = np.zeros(shape_of(rows, columns)[axis], np.int64)
        for piece in self.entries(rows, columns):
            np.add.at(counts, piece[axis], 1)
        return counts

    def read_sparse(self, rows: slice, columns: slice) -> Sparse:
        window = self.in_own_type(rows, columns)
        return with_values(window, window.data.astype(np.float64, copy=False))

    def in_own_type(self, rows: slice, columns: slice) -> Sparse:
        """Sorted CSR, whose duplicates were added up as `toarray` does it."""
        shape = shape_of(rows, columns)
        index = np.int32 if max(shape) < 2**31 else np.int64
        pieces = [(i.astype(index), j.astype(index), values.copy()) for i, j, values in self.entries(rows, columns)]
        if not pieces:
            return csr_array(shape, dtype=self.dtype)
        i, j, values = (np.concatenate(each) for each in zip(*pieces, strict=True))
        del pieces
        return csr_array((values.astype(self.dtype, copy=False), (i, j)), shape=shape)
