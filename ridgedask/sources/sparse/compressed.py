"""Windows of a CSR matrix, whose three vectors are checked as they are read: SciPy crashes on a damaged structure."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.sparse import csr_array

from ridgedask.errors import InputError, StoreError
from ridgedask.linalg.blas import spans
from ridgedask.linalg.sparse import Sparse, with_values
from ridgedask.model import Array
from ridgedask.planning.layout import ROWS, Layout, Nonzeros, regular_edges, shifted
from ridgedask.sources.base import Source
from ridgedask.sources.boxes import extent

# Entries are handled this many at a time, and take up to this many bytes meanwhile.
PIECE, PIECE_BYTES = 2**14, 2**20

# Rows and columns, counted from the window's corner, and values.
Entries = tuple[Array, Array, Array]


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
        window = np.zeros(extent((rows, columns)), self.dtype)
        for i, j, values in self.entries(rows, columns):
            np.add.at(window.reshape(-1), i.astype(np.intp, copy=False) * window.shape[1] + j, values)
        return window

    def counts(self, axis: int, rows: slice, columns: slice) -> Array:
        counts = np.zeros(extent((rows, columns))[axis], np.int64)
        for piece in self.entries(rows, columns):
            np.add.at(counts, piece[axis], 1)
        return counts

    def read_sparse(self, rows: slice, columns: slice) -> Sparse:
        window = self.in_own_type(rows, columns)
        return with_values(window, window.data.astype(np.float64, copy=False))

    def in_own_type(self, rows: slice, columns: slice) -> Sparse:
        """Sorted CSR, whose duplicates were added up as `toarray` does it."""
        shape = extent((rows, columns))
        index = np.int32 if max(shape) < 2**31 else np.int64
        pieces = [(i.astype(index), j.astype(index), values.copy()) for i, j, values in self.entries(rows, columns)]
        if not pieces:
            return csr_array(shape, dtype=self.dtype)
        i, j, values = (np.concatenate(each) for each in zip(*pieces, strict=True))
        del pieces
        return csr_array((values.astype(self.dtype, copy=False), (i, j)), shape=shape)


def _first_at_least(indices: Array, low: Array, high: Array, column: int) -> Array:
    """A binary search in each of the sorted stretches indices[low:high], all at once."""
    low, high = low.copy(), high.copy()
    while len(open_ := np.flatnonzero(low < high)):
        middle = (low[open_] + high[open_]) // 2
        is_left = indices[middle] < column
        low[open_[is_left]], high[open_[~is_left]] = middle[is_left] + 1, middle[~is_left]
    return low


def _owners(pointers: Array, piece: slice) -> Array:
    """The row of each position in `piece`."""
    first, stop = pointers.searchsorted(piece.start, "right") - 1, pointers.searchsorted(piece.stop)
    return np.repeat(np.arange(first, stop), np.diff(pointers[first : stop + 1].clip(piece.start, piece.stop)))


@dataclass(frozen=True)
class Compressed(EntryReader):
    """Each vector is an array, or has an array's `shape`, `dtype` and slices. CSC is read as its transpose.

    `is_sorted` is set only for arrays in memory that have been checked in full.
    """

    data: Any
    indices: Any
    indptr: Any
    shape: tuple[int, int]
    name: str
    is_sorted: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return usable_dtype(self.data.dtype)

    @property
    def stored(self) -> int:
        return int(self.data.shape[0])

    def refuse(self, fault: str) -> NoReturn:
        if isinstance(self.data, np.ndarray):
            raise InputError(f"{self.name} is not a valid sparse matrix: {fault}. Build it again.")
        raise StoreError(f"{self.name} is a damaged sparse matrix: {fault}. Restore it, or write it again.")

    def check_sizes(self) -> None:
        shapes = self.data.shape, self.indices.shape, self.indptr.shape
        if len(shapes[0]) != 1 or shapes[1:] != (shapes[0], (self.shape[ROWS] + 1,)):
            self.refuse(
                f"data, indices and indptr have the shapes {shapes}, but the first two must be equal, and the last "
                f"({self.shape[ROWS] + 1},)"
            )
        if self.indices.dtype.kind not in "iu" or self.indptr.dtype.kind not in "iu":
            self.refuse(f"indices and indptr hold {self.indices.dtype} and {self.indptr.dtype}, not integers")

    def pointers(self, rows: slice) -> Array:
        pointers: Array = self.indptr[rows.start : rows.stop + 1].astype(np.int64)
        is_wrong = (pointers < 0) | (pointers > self.stored)
        is_wrong[1:] |= pointers[1:] < pointers[:-1]
        is_wrong[0] |= rows.start == 0 and pointers[0] != 0
        is_wrong[-1] |= rows.stop == self.shape[ROWS] and pointers[-1] != self.stored
        if is_wrong.any():
            at = int(is_wrong.argmax())
            self.refuse(f"indptr[{rows.start + at}] is {pointers[at]}, but indptr must rise from 0 to {self.stored}")
        return pointers

    def columns_at(self, piece: slice) -> Array:
        indices: Array = self.indices[piece]
        if len(indices) and not 0 <= int(indices.min()) <= int(indices.max()) < self.shape[1]:
            at = int(((indices < 0) | (indices >= self.shape[1])).argmax())
            self.refuse(f"indices[{piece.start + at}] is {indices[at]}, outside 0 to {self.shape[1] - 1}")
        return indices.astype(np.int32 if self.shape[1] < 2**31 else np.int64, copy=False)

    def _stretches(self, rows: slice, columns: slice) -> tuple[Array, Array]:
        """Where the window's part of each row starts and stops, for sorted indices."""
        pointers = self.pointers(rows)
        starts = _first_at_least(self.indices, pointers[:-1], pointers[1:], columns.start)
        return starts, _first_at_least(self.indices, starts, pointers[1:], columns.stop)

    def _is_whole(self, columns: slice) -> bool:
        return bool(columns.stop - columns.start == self.shape[1])

    def entries(self, rows: slice, columns: slice) -> Iterator[Entries]:
        for part in spans(rows.stop - rows.start, PIECE // 4):
            is_searched = self.is_sorted and not self._is_whole(columns)
            for i, j, values in (self._searched if is_searched else self._scanned)(shifted(part, rows.start), columns):
                yield i + part.start, j - columns.start, values

    def _searched(self, rows: slice, columns: slice) -> Iterator[Entries]:
        starts, stops = self._stretches(rows, columns)
        pointers = np.append(0, np.cumsum(stops - starts))
        for piece in spans(int(pointers[-1]), PIECE):
            i = _owners(pointers, piece)
            positions = np.arange(piece.start, piece.stop) + (starts - pointers[:-1])[i]
            yield i, self.indices[positions], self.data[positions]

    def _scanned(self, rows: slice, columns: slice) -> Iterator[Entries]:
        pointers = self.pointers(rows)
        for span in spans(int(pointers[-1] - pointers[0]), PIECE):
            piece = shifted(span, int(pointers[0]))
            j = self.columns_at(piece)
            if self._is_whole(columns):
                yield _owners(pointers, piece), j, self.data[piece]
            elif len(kept := np.flatnonzero((j >= columns.start) & (j < columns.stop))):
                yield pointers.searchsorted(kept + piece.start, "right") - 1, j[kept], self.data[piece][kept]

    def counts(self, axis: int, rows: slice, columns: slice) -> Array:
        if axis == ROWS and self._is_whole(columns):
            return np.diff(self.pointers(rows))
        return super().counts(axis, rows, columns)

    def in_own_type(self, rows: slice, columns: slice) -> Sparse:
        if not self._is_whole(columns):
            return super().in_own_type(rows, columns)
        pointers = self.pointers(rows)
        piece = slice(int(pointers[0]), int(pointers[-1]))
        indices, values = self.columns_at(piece), self.data[piece].astype(self.dtype, copy=False)
        # SciPy copies a small view of a large array, but not one whose base it cannot see.
        vectors = as_strided(values), as_strided(indices), (pointers - pointers[0]).astype(indices.dtype)
        window = csr_array(vectors, shape=extent((rows, columns)))
        if not window.has_canonical_format:
            window = window.copy()  # The vectors may be the user's own.
            window.sum_duplicates()
        return window


# Seen as a Dask array, the matrix has dense blocks of about this size, unless that makes too many.
BLOCK_BYTES, MOST_BLOCKS = 2 * 2**20, 2**15


class CompressedSource(Source):
    """A CSR matrix. A reader of it holds `held` bytes of stored chunks, each of about `chunk_rows` rows."""

    def __init__(self, matrix: Compressed, access: Literal["memory", "store"], held: int, chunk_rows: int) -> None:
        self.name, self.dtype, self.matrix = matrix.name, matrix.dtype, matrix
        (n, p), itemsize = matrix.shape, self.dtype.itemsize
        step = max(BLOCK_BYTES // max(p * itemsize, 1), math.ceil(n / MOST_BLOCKS))
        edges, chunk_shape = (regular_edges(n, step), np.array([0, p])), (chunk_rows, p * bool(chunk_rows))
        held += PIECE_BYTES * min(matrix.stored + n, 2**14) // 2**14
        value_bytes = matrix.data.dtype.itemsize + matrix.indices.dtype.itemsize
        nonzeros = Nonzeros(matrix.stored, value_bytes, None if matrix.is_sorted else ROWS)
        self.layout = Layout(edges, itemsize, access, chunk_shape, sparse_bytes=held).offering(nonzeros)
