"""Folds that follow from a count, groups or classes, with no list of indices."""

import heapq
from dataclasses import dataclass
from functools import partial

import numpy as np

from ridgedask.errors import InputError
from ridgedask.estimators.labels import PIECE_VALUES, Levels, find_levels, positions_in
from ridgedask.graphs.passes import as_vector
from ridgedask.graphs.runner import Runner
from ridgedask.keys import checkpoint_key
from ridgedask.linalg.blas import spans
from ridgedask.model import Array
from ridgedask.planning.layout import USABLE
from ridgedask.planning.splits import Splits
from ridgedask.planning.sweep import refusal
from ridgedask.sources.base import Source
from ridgedask.sources.memory import MemorySource
from ridgedask.sources.views import Mapped
from ridgedask.units import counted


@dataclass(frozen=True)
class Folds:
    """`labels` gives each row's label in `splits`. It is None where each row is its own label.

    `sizes` counts the rows in each fold of a partition, if that is known.
    """

    splits: Splits
    labels: Source | None
    sizes: Array | None = None


def _fold_counts(fold_of: Array, fold: int) -> Array:
    return np.array([fold_of != fold, fold_of == fold], dtype=np.uint8)


def _partition(fold_of: Array, labels: Source, sizes: Array | None, held: int = 0, **costs: int) -> Folds:
    """`held` is what `labels` keeps in memory. Looking at one split takes a few bytes for each label."""
    size = held + fold_of.nbytes + 8 * len(fold_of) + (0 if sizes is None else sizes.nbytes)
    splits = Splits(range(int(fold_of.max()) + 1), len(fold_of), partial(_fold_counts, fold_of), size, fold_of, **costs)
    return Folds(splits, labels, sizes)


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


def _dealt(counts: Array, folds: int) -> tuple[Array, Array]:
    """Each group's fold, and each fold's rows. The groups go, from the largest down, to the first lightest fold."""
    order, fold_of = np.argsort(counts, kind="stable")[::-1], np.empty(len(counts), np.min_scalar_type(folds))
    loads = [(0, fold) for fold in range(folds)]
    for span in spans(len(order), PIECE_VALUES):
        fold_of[order[span]] = [
            heapq.heapreplace(loads, (loads[0][0] + rows, loads[0][1]))[1] for rows in counts[order[span]].tolist()
        ]
    return fold_of, np.array([rows for rows, _ in sorted(loads, key=lambda load: load[1])])


def group_folds(groups: Source, count: int | None, runner: Runner) -> Folds:
    """GroupKFold, or one group a fold."""
    levels = find_levels(groups, "groups", runner)
    found = len(levels.values)
    if found < (count or 2):
        raise InputError(f"The data has {counted(found, 'group')}, too few for {count or 2} folds.")
    if count is None:
        fold_of, sizes = np.arange(found, dtype=np.min_scalar_type(found)), levels.counts
    else:
        fold_of, sizes = _dealt(levels.counts, count)
    costs = {"peak_bytes": levels.peak_bytes, "task_bytes": levels.value_bytes + found}
    return _partition(fold_of, positions_in(levels.values, groups), sizes, levels.value_bytes, **costs)


def stratified_folds(classes: Source, levels: Levels, count: int, runner: Runner) -> Folds:
    """StratifiedKFold in a byte a row.

    It lines the classes up in order of appearance and deals their rows to the folds in turn. That gives each
    fold's share of a class, and the class's rows then fill the folds one after another.
    """
    if levels.counts.max() < count:
        raise InputError(f"cv={count} is more folds than any class has rows. The largest has {levels.counts.max()}.")
    rows, dtype, limit = classes.shape[0], np.min_scalar_type(count), runner.resources.central_limit
    if rows * dtype.itemsize > USABLE * limit:
        raise refusal(f"Stratifying {rows:,} rows", rows * dtype.itemsize, limit, "give groups")
    fold_of, dealt = np.empty(rows, dtype), 0
    # For each class, the rows of it so far, and the fold that was dealt its first.
    seen, starts = np.zeros((2, len(levels.counts)), np.int64)
    for run, block in runner.scan(positions_in(levels.values, classes), slice(0, 1), as_vector):
        for span in spans(len(block), PIECE_VALUES):
            labels = block[span]
            order = np.argsort(labels, kind="stable")
            present, first, sizes = np.unique(labels[order], return_index=True, return_counts=True)
            new = labels[np.sort(order[first[seen[present] == 0]])]
            starts[new] = (dealt + np.cumsum(levels.counts[new]) - levels.counts[new]) % count
            dealt += int(levels.counts[new].sum())
            ranks = np.arange(len(labels)) + np.repeat(seen[present] - first, sizes)
            fold_of[run][span][order] = _filled(ranks, levels.counts[labels[order]], starts[labels[order]], count)
            seen[present] += sizes
    return _partition(np.arange(count), MemorySource(fold_of, "folds"), None, fold_of.nbytes)


def _filled(ranks: Array, totals: Array, starts: Array, count: int) -> Array:
    """The fold of the row at `ranks` in a class of `totals` rows, whose dealing began at the fold `starts`.

    The folds that got one row more begin at `starts` and may wrap round, so there are four stretches of equal folds.
    """
    share, extra = np.divmod(totals, count)
    wrapped = np.maximum(starts + extra - count, 0)
    stretches = (wrapped, share + 1), (starts - wrapped, share), (extra - wrapped, share + 1), (count, share)
    folds = np.zeros(len(ranks), np.int64)
    for length, size in stretches:
        folds += np.where(ranks >= length * size, length, np.maximum(ranks, 0) // np.maximum(size, 1))
        ranks = ranks - length * size
    return folds
