"""The three vectors of a CSR matrix, checked as they are read: SciPy's routines crash on a damaged structure."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from scipy.sparse import csr_array

from ridgedask.errors import InputError, StoreError
from ridgedask.linalg.blas import spans
from ridgedask.linalg.sparse import Sparse
from ridgedask.model import Array
from ridgedask.planning.layout import ROWS, shifted
from ridgedask.sources.sparse.reading import PIECE, Entries, EntryReader, shape_of, usable_dtype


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
        vectors = values, indices, (pointers - pointers[0]).astype(indices.dtype)
        window = csr_array(vectors, shape=shape_of(rows, columns))
        if not window.has_canonical_format:
            window = window.copy()  # The vectors may be the user's own.
            window.sum_duplicates()
        return window
