"""Folds from a splitter or from a list of indices."""

import zlib
from collections.abc import Iterable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ridgedask.errors import InputError
from ridgedask.estimators.labels import comparable
from ridgedask.estimators.splitting.partitions import Folds
from ridgedask.graphs.runner import Runner
from ridgedask.model import Array
from ridgedask.planning.layout import USABLE
from ridgedask.planning.splits import Splits
from ridgedask.planning.sweep import refusal
from ridgedask.sources.base import Source
from ridgedask.sources.memory import MemorySource
from ridgedask.units import counted

# What a splitter's indices, the y that it sees and the tables made from them take at their peak.
SPLITTER_ROW_BYTES = 50
# The Python objects around one split's table.
TABLE_BYTES = 128


class _Unread:
    """Stands for an array too large to hand to a splitter, nearly all of which want only its length."""

    def __init__(self, role: str, shape: tuple[int, int]) -> None:
        self._role, self.shape = role, shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(f"This splitter reads {self._role}, which is not in memory. Pass its splits as a list.")

    __array__ = __getitem__


def check_room_for_indices(rows: int, runner: Runner) -> None:
    size, limit = SPLITTER_ROW_BYTES * rows, runner.resources.central_limit
    if size > USABLE * limit:
        raise refusal(f"Splitting {rows:,} rows by their indices", size, limit, "give cv as a number of folds")


def _row_counts(indices: Any, rows: int, what: str) -> Array:
    try:
        indices = np.asarray(indices)
    except ValueError:
        indices = np.array(None)
    if indices.dtype == bool and indices.shape == (rows,):
        indices = np.flatnonzero(indices)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise InputError(f"{what} must be 1-D integer indices, or a mask of the {rows:,} rows.")
    outside = indices[(indices >= rows) | (indices < -rows)]
    if len(outside):
        raise InputError(f"{what} has the index {outside[0]}, which is out of range for {counted(rows, 'row')}.")
    counts = np.bincount(indices.astype(np.intp) % rows, minlength=rows)
    return counts.astype(np.min_scalar_type(counts.max()))


def _inflated(tables: list[tuple[bytes, Any]], number: int) -> Array:
    return np.frombuffer(zlib.decompress(tables[number][0]), tables[number][1]).reshape(2, -1)


def listed_folds(pairs: Iterable[Any], rows: int, limit: int) -> Folds:
    """The tables are kept compressed, since many small test sets would take rows x splits bytes.

    Splits past the limit are only counted, so that the refusal names a limit that holds them all.
    """
    tables, size, working = [], 0, SPLITTER_ROW_BYTES * rows
    for number, pair in enumerate(pairs):
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise InputError(f"Split {number} of cv is not a pair (train indices, test indices).")
        names = f"The training set of split {number}", f"The test set of split {number}"
        table = np.array([_row_counts(part, rows, name) for part, name in zip(pair, names, strict=True)])
        packed = zlib.compress(table.tobytes(), 1)
        size += len(packed) + TABLE_BYTES
        if working + size <= USABLE * limit:
            tables.append((packed, table.dtype))
    if working + size > USABLE * limit:
        raise refusal(f"Holding the splits of {rows:,} rows", working + size, limit, "give cv as a number of folds")
    if not tables:
        raise InputError("cv gives no splits. A generator can be used only once, so pass a list.")
    return Folds(Splits(range(len(tables)), rows, partial(_inflated, tables), size, peak_bytes=working + size), None)


def _labels_in(block: Array, row: int) -> Array:
    return comparable(block)[:, 0]


def shown_to_splitter(source: Source, role: str, runner: Runner) -> Any:
    if source.shape[1] == 1 and role != "X":
        return runner.load(source, slice(0, 1), _labels_in)
    return source.values if isinstance(source, MemorySource) else _Unread(role, source.shape)


def splitter_folds(splitter: Any, x: Any, y: Any, groups: Any, limit: int) -> Folds:
    try:
        return listed_folds(splitter.split(x, y, groups), len(x), limit)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{type(splitter).__name__} cannot split this data: {error}") from None
