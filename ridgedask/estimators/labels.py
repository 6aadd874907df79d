"""Class labels and groups: find the distinct ones, and encode and weight them a block at a time."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from dask.task_spec import Task

from ridgedask.errors import InputError
from ridgedask.estimators.options import non_negative
from ridgedask.graphs.runner import Runner
from ridgedask.keys import checkpoint_key
from ridgedask.linalg.blas import spans
from ridgedask.methods.weights import looked_up, times_weights
from ridgedask.model import Array
from ridgedask.planning.layout import USABLE
from ridgedask.planning.passes import plan_reading
from ridgedask.planning.sweep import refusal
from ridgedask.sources.base import Graph, MemorySource, Origins, Reader, Source
from ridgedask.sources.dataset import Dataset, refuse_non_finite
from ridgedask.sources.views.transformed import Mapped

PIECE_VALUES = 2**13
# About what a short label takes as a Python string.
STRING_BYTES = 64


@dataclass(frozen=True)
class Levels:
    """Sorted distinct values, how many rows have each, and the memory that it took to find them."""

    values: Array
    counts: Array
    peak_bytes: int = 0

    @property
    def value_bytes(self) -> int:
        """The size of Python objects is taken from a sample."""
        if self.values.dtype != object or not len(self.values):
            return self.values.nbytes
        sample = self.values[:: 1 + len(self.values) // 256]
        return self.values.nbytes + sum(map(sys.getsizeof, sample)) * len(self.values) // len(sample)


def comparable(block: Array) -> Array:
    """Variable-width text as Python strings, which NumPy can search and join with any other text.

    Bytes are how many stores hold text, so they are decoded.
    """
    if block.dtype.kind == "S":
        return np.char.decode(block, "utf-8", "backslashreplace")
    return block.astype(object) if block.dtype.kind == "T" else block


def _comparable_bytes(source: Source) -> int:
    """What one value takes once it is read and made comparable."""
    size = source.dtype.itemsize
    # Bytes are decoded through a Python string, to four bytes a character.
    return size * (5 if source.dtype.kind == "S" else 1) + STRING_BYTES * (source.dtype.kind in "STO")


class _Tally:
    """Joins the levels of consecutive rows, and refuses to outgrow `limit` beside the `reading` bytes of the scan."""

    def __init__(self, role: str, values: int, limit: int, reading: int) -> None:
        self._role, self._expected, self._limit, self._reading = role, values, limit, reading

    def _mixed(self) -> InputError:
        rule = ', or pass missing="drop"' * (self._role == "y")
        return InputError(
            f"{self._role} mixes text with numbers or missing values. Give every row a label of one type{rule}."
        )

    def _pieces(self, block: Array, row: int) -> Iterator[Levels]:
        """Sorting copies, and an array in memory comes as one block."""
        for span in spans(len(block), PIECE_VALUES // block.shape[1] + 1):
            refuse_non_finite(block[span], self._role, row + span.start, None)
            values, counts = np.unique(comparable(block[span]), return_counts=True)
            if block.dtype.kind in "OTmM" and any(each is None or each != each for each in values):
                raise self._mixed()
            yield Levels(values, counts)

    def of_block(self, block: Array, row: int) -> Levels:
        return self.of_all(self._pieces(block, row))

    def of_all(self, found: Iterable[Levels]) -> Levels:
        """A join copies all that is known. To keep the time linear, pieces wait until they are a sixteenth of that."""
        known: list[Array] = []
        waiting, length, peak = list[Levels](), 0, 0
        try:
            for each in found:
                waiting.append(each)
                length += len(each.values)
                if not known or length > len(known[0]) // 16:
                    peak, waiting, length = self._join(known, waiting), [], 0
            peak = self._join(known, waiting) if waiting else peak
        except TypeError:
            raise self._mixed() from None
        return Levels(known[0], known[1], peak)

    def _join(self, known: list[Array], waiting: list[Levels]) -> int:
        """Add to the values and counts in `known`, which frees the one before it copies the other. Gives the peak."""
        values, inverse = np.unique(np.concatenate([each.values for each in waiting]), return_inverse=True)
        counts = np.bincount(inverse, np.concatenate([each.counts for each in waiting])).astype(np.int64)
        known[:] = known or [values[:0], counts[:0]]
        known[0] = known[0].astype(np.result_type(known[0], values), copy=False)
        places = known[0].searchsorted(values)
        is_new = places == known[0].searchsorted(values, "right")
        known[1][places[~is_new]] += counts[~is_new]
        peak = self._checked_peak([Levels(known[0], known[1]), Levels(values[is_new], counts[is_new])])
        known[0] = np.insert(known[0], places[is_new], values[is_new])
        known[1] = np.insert(known[1], places[is_new], counts[is_new])
        return peak

    def _checked_peak(self, parts: list[Levels]) -> int:
        """The values are there twice in a join, and the counts and an order of them once each."""
        size = sum(each.value_bytes + 5 * each.values.nbytes // 4 + 20 * len(each.values) for each in parts)
        if self._reading + size > USABLE * self._limit:
            distinct, seen = sum(len(each.values) for each in parts), sum(int(each.counts.sum()) for each in parts)
            cause = f"Listing the distinct values of {self._role} ({distinct:,} in the first {seen:,} rows)"
            needed = self._reading + size * self._expected / seen
            # Reading takes a further eighth of a larger limit.
            raise refusal(cause, 8 / 7 * needed, self._limit, "use fewer of them, and integers in place of text")
        return self._reading + size


def find_levels(source: Source, role: str, runner: Runner) -> Levels:
    """Raises MemoryLimitError as soon as the distinct values outgrow the limit."""
    resources, (rows, width) = runner.resources, source.shape
    sweep = plan_reading(source.layout, width, resources, 2 * _comparable_bytes(source) + 16)
    # An array in memory is read in place.
    reading = 0 if resources.is_cluster or isinstance(source, MemorySource) else sweep.peak_bytes
    tally = _Tally(role, rows * width, resources.client_limit, reading)
    runs = (each for _, each in runner.scan(source, source.whole[1], tally.of_block, sweep))
    return next(runs) if isinstance(source, MemorySource) else tally.of_all(runs)


@checkpoint_key("positions")
def _positions(values: Array, rows: slice, columns: slice, block: Array) -> Array:
    return values.searchsorted(comparable(block))


def positions_in(values: Array, source: Source) -> Source:
    """Each row's position in the sorted `values`, which must hold them all."""
    positions = Mapped(partial(_positions, values), [source], 1, np.intp)
    positions.layout = replace(positions.layout, copy_bytes=source.layout.copy_bytes + _comparable_bytes(source))
    return positions


def _taken(table: Array, rows: slice, columns: slice, positions: Array) -> Array:
    return table[positions]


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
    is_binary, order = len(classes) == 2, np.argsort(classes)
    width, positions = 1 if is_binary else len(classes), positions_in(classes[order], labels)
    # Classes that a model has not seen come after its own.
    if (np.diff(order) < 0).any():
        positions = Mapped(partial(_taken, order), [positions], 1, np.intp)
    signs = Mapped(partial(_signs, int(is_binary)), [positions], width, np.int8)
    signs.layout = replace(signs.layout, copy_bytes=(positions.layout.copy_bytes + positions.layout.itemsize) / width)
    return signs


def _class_weights(class_weight: Any, levels: Levels) -> Array:
    if isinstance(class_weight, str) and class_weight == "balanced":
        return levels.counts.sum() / (len(levels.counts) * levels.counts)
    if not isinstance(class_weight, dict):
        raise InputError(f'class_weight={class_weight!r} is not supported. Use None, "balanced" or a dict by label.')
    classes = levels.values.tolist()
    known = set(classes)
    unknown = [label for label in class_weight if label not in known]
    if unknown and any(label not in class_weight for label in classes):
        raise InputError(f"class_weight names {unknown[0]!r}, which is not one of the classes {classes[:20]}.")
    return non_negative("class_weight", [class_weight.get(label, 1.0) for label in classes])


def _count_ones(block: Array, row: int) -> Array:
    return np.count_nonzero(block, axis=0)


@checkpoint_key("factors_by_label")
def _factors_by_label(table: Array, indicators: Array) -> Array:
    # A few rows at a time, since their factors take eight times the bytes of boolean labels.
    pieces = np.array_split(indicators, 1 + indicators.size // PIECE_VALUES)
    return np.vstack([np.where(each > 0, table[1], table[0]).prod(axis=1, keepdims=True) for each in pieces])


def _balanced_labels(class_weight: Any, data: Dataset, runner: Runner) -> Array:
    """(2, labels): the factor of a row that lacks each label, and of one that has it."""
    if not isinstance(class_weight, str) or class_weight != "balanced":
        raise InputError('With a multilabel y, class_weight must be None or "balanced".')
    ones = sum(counts for _, counts in runner.scan(data.y, data.y.whole[1], _count_ones))
    counts = np.array([data.y.shape[0] - ones, ones])
    return data.y.shape[0] / ((counts > 0).sum(axis=0) * np.maximum(counts, 1))


def class_weighted(class_weight: Any, data: Dataset, levels: Levels, runner: Runner) -> Source:
    """Each row's sample weight times the factor of its class. `levels` are those of y."""
    if data.y.shape[1] > 1:
        return times_weights(data, data.y, partial(_factors_by_label, _balanced_labels(class_weight, data, runner)))
    table = _class_weights(class_weight, levels)[:, None]
    return times_weights(data, positions_in(levels.values, data.y), partial(looked_up, table))
