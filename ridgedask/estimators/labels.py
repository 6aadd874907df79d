"""Class labels and groups: find the distinct ones, and encode them a block at a time."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ridgedask.errors import InputError
from ridgedask.graphs.runner import Runner
from ridgedask.model import Array
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import refuse_non_finite
from ridgedask.sources.views import Mapped


@dataclass(frozen=True)
class Levels:
    """Sorted distinct values, and how many rows have each."""

    values: Array
    counts: Array


def comparable(block: Array) -> Array:
    """Variable-width text as Python strings, which NumPy can search and join with any other text."""
    return block.astype(object) if block.dtype.kind == "T" else block


def _levels_in(role: str, block: Array, row: int) -> tuple[Array, Array]:
    refuse_non_finite(block, role, row, None)
    try:
        values, counts = np.unique(comparable(block), return_counts=True)
        has_gaps = values.dtype == object and any(each is None or each != each for each in values)
    except TypeError:
        has_gaps = True
    if has_gaps:
        raise InputError(f"{role} mixes text with numbers or missing values. Give every row a label of one type.")
    return values, counts


def find_levels(source: Source, role: str, runner: Runner) -> Levels:
    values: Array = np.empty(0)
    counts: Array = np.empty(0)
    for _, (found, found_counts) in runner.scan(source, source.whole[1], partial(_levels_in, role)):
        values, inverse = np.unique(np.concatenate([values, found]) if len(values) else found, return_inverse=True)
        counts = np.bincount(inverse, np.concatenate([counts, found_counts]))
    return Levels(values, counts.astype(np.int64))


def _positions(values: Array, rows: slice, columns: slice, block: Array) -> Array:
    order = np.argsort(values)
    return order[np.searchsorted(values, comparable(block), sorter=order)]


def positions_in(values: Array, source: Source) -> Source:
    """Each row's position in `values`, which must hold them all."""
    return Mapped(partial(_positions, values), [source], 1, np.intp)


def _signs(first: int, rows: slice, columns: slice, positions: Array) -> Array:
    return 2 * (positions == np.arange(first + columns.start, first + columns.stop)).astype(np.int8) - 1


def _indicator_signs(rows: slice, columns: slice, indicators: Array) -> Array:
    return 2 * (indicators[:, columns] > 0).astype(np.int8) - 1


def signs_of(labels: Source, classes: Array, is_multilabel: bool) -> Source:
    """±1 targets with a column for each class, or one column for two classes."""
    if is_multilabel:
        return Mapped(_indicator_signs, [labels], labels.shape[1], np.int8)
    is_binary = len(classes) == 2
    width = 1 if is_binary else len(classes)
    return Mapped(partial(_signs, int(is_binary)), [positions_in(classes, labels)], width, np.int8)
