"""Class labels and groups: find the distinct ones, and encode them a block at a time."""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from dask.task_spec import Task

from ridgedask.errors import InputError
from ridgedask.graphs.runner import Runner
from ridgedask.keys import checkpoint_key
from ridgedask.model import Array
from ridgedask.sources.base import Graph, Origins, Reader, Source
from ridgedask.sources.dataset import refuse_non_finite
from ridgedask.sources.views import Mapped

PIECE_VALUES = 2**15


@dataclass(frozen=True)
class Levels:
    """Sorted distinct values, and how many rows have each."""

    values: Array
    counts: Array


def comparable(block: Array) -> Array:
    """Variable-width text as Python strings, which NumPy can search and join with any other text.

    Bytes are how many stores hold text, so they are decoded.
    """
    if block.dtype.kind == "S":
        return np.char.decode(block, "utf-8", "backslashreplace")
    return block.astype(object) if block.dtype.kind == "T" else block


def _levels_of(piece: Array, role: str, earlier: Levels | None) -> Levels:
    try:
        levels = _joined(earlier, Levels(*np.unique(comparable(piece), return_counts=True)))
        has_gaps = piece.dtype.kind in "OTmM" and any(each is None or each != each for each in levels.values)
    except TypeError:
        has_gaps = True
    if has_gaps:
        rule = ', or pass missing="drop"' * (role == "y")
        raise InputError(f"{role} mixes text with numbers or missing values. Give every row a label of one type{rule}.")
    return levels


def _joined(earlier: Levels | None, later: Levels) -> Levels:
    if earlier is None:
        return later
    values, inverse = np.unique(np.concatenate([earlier.values, later.values]), return_inverse=True)
    return Levels(values, np.bincount(inverse, np.concatenate([earlier.counts, later.counts])).astype(np.int64))


def _levels_in(role: str, block: Array, row: int) -> Levels:
    """A piece at a time, since sorting copies, and an array in memory comes as one block."""
    levels, first = None, 0
    while levels is None or first < len(block):
        # A piece never has fewer values than were found so far, so that joining costs no more than sorting.
        size = max(PIECE_VALUES, len(levels.values) if levels else 0) // block.shape[1] + 1
        refuse_non_finite(block[first : first + size], role, row + first, None)
        levels, first = _levels_of(block[first : first + size], role, levels), first + size
    return levels


def find_levels(source: Source, role: str, runner: Runner) -> Levels:
    return reduce(_joined, (each for _, each in runner.scan(source, source.whole[1], partial(_levels_in, role))))


@checkpoint_key("positions")
def _positions(values: Array, rows: slice, columns: slice, block: Array) -> Array:
    order = np.argsort(values)
    return order[np.searchsorted(values, comparable(block), sorter=order)]


def positions_in(values: Array, source: Source) -> Source:
    """Each row's position in `values`, which must hold them all."""
    return Mapped(partial(_positions, values), [source], 1, np.intp)


@checkpoint_key("signs")
def _signs(first: int, rows: slice, columns: slice, positions: Array) -> Array:
    return 2 * (positions == np.arange(first + columns.start, first + columns.stop)).astype(np.int8) - 1


@dataclass(frozen=True)
class _SignReader:
    inner: Reader

    def read(self, rows: slice, columns: slice) -> Array:
        return 2 * (self.inner.read(rows, columns) > 0).astype(np.int8) - 1


class _IndicatorSigns(Source):
    """A multilabel y as ±1. Unlike `Mapped`, it reads only the columns that are asked for."""

    def __init__(self, inner: Source) -> None:
        self._inner, self.name, self.is_local, self.layout = inner, inner.name, inner.is_local, inner.layout
        self.dtype = np.dtype(np.int8)

    def origins(self) -> Origins:
        return {"_IndicatorSigns": {"_inner": self._inner, "is_local": self.is_local, "dtype": self.dtype}}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        return Task(None, _SignReader, self._inner.window(rows, columns, graph))


def signs_of(labels: Source, classes: Array, is_multilabel: bool) -> Source:
    """±1 targets with a column for each class, or one column for two classes."""
    if is_multilabel:
        return _IndicatorSigns(labels)
    is_binary = len(classes) == 2
    width = 1 if is_binary else len(classes)
    return Mapped(partial(_signs, int(is_binary)), [positions_in(classes, labels)], width, np.int8)
