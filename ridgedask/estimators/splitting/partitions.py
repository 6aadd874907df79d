"""Folds that follow from a count, groups or classes, with no list of indices."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ridgedask.errors import InputError
from ridgedask.estimators.labels import Levels, find_levels, positions_in
from ridgedask.graphs.passes import as_vector
from ridgedask.graphs.runner import Runner
from ridgedask.keys import checkpoint_key
from ridgedask.model import Array
from ridgedask.planning.splits import Splits
from ridgedask.sources.base import Source
from ridgedask.sources.memory import MemorySource
from ridgedask.sources.views import Mapped
from ridgedask.units import counted


@dataclass(frozen=True)
class Folds:
    """`labels` gives each row's label in `splits`. It is None where each row is its own label.

    `sizes` counts the rows with each label, if that is known.
    """

    splits: Splits
    labels: Source | None
    sizes: Array | None = None


def _fold_counts(fold_of: Array, fold: int) -> Array:
    return np.array([fold_of != fold, fold_of == fold], dtype=np.uint8)


def _partition(fold_of: Array, labels: Source, sizes: Array | None = None) -> Folds:
    return Folds(Splits(list(range(fold_of.max() + 1)), len(fold_of), partial(_fold_counts, fold_of)), labels, sizes)


@checkpoint_key("fold_by_position")
def _fold_by_position(stops: Array, rows: slice, columns: slice, blank: Array) -> Array:
    return stops.searchsorted(np.arange(rows.start, rows.stop), "right")[:, None]


def consecutive_folds(rows: int, count: int) -> Folds:
    """KFold, with nothing the size of the rows."""
    stops = np.cumsum(rows // count + (np.arange(count) < rows % count))
    blank = MemorySource(np.empty((rows, 0), bool), "folds")
    return _partition(
        np.arange(count), Mapped(partial(_fold_by_position, stops), [blank], 1, np.intp), np.diff(stops, prepend=0)
    )


def group_folds(groups: Source, count: int | None, runner: Runner) -> Folds:
    """GroupKFold, which deals the groups from the largest down to the lightest fold; or one group a fold."""
    levels = find_levels(groups, "groups", runner)
    fold_of = np.arange(len(levels.values))
    if len(fold_of) < (count or 2):
        raise InputError(f"The data has {counted(len(fold_of), 'group')}, too few for {count or 2} folds.")
    if count is not None:
        sizes = np.zeros(count)
        for group in np.argsort(levels.counts, kind="stable")[::-1]:
            fold_of[group] = sizes.argmin()
            sizes[fold_of[group]] += levels.counts[group]
    return _partition(fold_of, positions_in(levels.values, groups), levels.counts)


def stratified_folds(classes: Source, levels: Levels, count: int, runner: Runner) -> Folds:
    """StratifiedKFold in a byte a row.

    It lines the classes up in order of appearance and deals their rows to the folds in turn. That gives each
    fold's share of a class, and the class's rows then fill the folds one after another.
    """
    if levels.counts.max() < count:
        raise InputError(f"cv={count} is more folds than any class has rows. The largest has {levels.counts.max()}.")
    fold_of = np.empty(classes.shape[0], np.min_scalar_type(count))
    stops: dict[int, Array] = {}
    seen, dealt = np.zeros(len(levels.counts), np.int64), 0
    for rows, block in runner.scan(positions_in(levels.values, classes), slice(0, 1), as_vector):
        for label, members in _members(block):
            if label not in stops:
                share, extra = divmod(levels.counts[label], count)
                stops[label] = np.cumsum(share + ((np.arange(count) - dealt) % count < extra))
                dealt += levels.counts[label]
            fold_of[rows][members] = stops[label].searchsorted(seen[label] + np.arange(len(members)), "right")
            seen[label] += len(members)
    folds = _partition(np.arange(count), MemorySource(fold_of, "folds"))
    return replace(folds, splits=replace(folds.splits, size_in_bytes=fold_of.nbytes))


def _members(labels: Array) -> list[tuple[int, Array]]:
    """Each label with its rows, in order of appearance."""
    order = np.argsort(labels, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    return [(int(labels[run[0]]), run) for run in sorted(runs, key=lambda run: run[0])]
