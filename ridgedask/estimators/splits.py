"""The folds that `cv` and `groups` ask for.

Those that follow from a count, groups or classes are partitions, which need no list of indices.
"""

import heapq
import numbers
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ridgedask.errors import InputError
from ridgedask.estimators.labels import PIECE_VALUES, Levels, comparable, find_levels, positions_in
from ridgedask.graphs.passes import as_vector
from ridgedask.graphs.runner import Runner
from ridgedask.keys import checkpoint_key
from ridgedask.linalg.blas import spans
from ridgedask.methods.base import Folds
from ridgedask.model import Array
from ridgedask.planning.layout import USABLE
from ridgedask.planning.splits import Splits
from ridgedask.planning.sweep import refusal
from ridgedask.sources.base import MemorySource, Source
from ridgedask.sources.dataset import Dataset
from ridgedask.sources.views.rows import Mask, RowSubset
from ridgedask.sources.views.transformed import Mapped
from ridgedask.units import counted

# What a splitter's indices, the y that it sees and the tables made from them take at their peak.
SPLITTER_ROW_BYTES = 50
# The Python objects around one split's table.
TABLE_BYTES = 128


@dataclass(frozen=True)
class Splitter:
    """`cv` is the user's, or the `Folds` that it has given. `X` is as it was passed, for a splitter that reads it."""

    cv: Any
    groups: Source | None
    X: Any
    runner: Runner

    def with_indices_listed(self, data: Dataset) -> "Splitter":
        """The indices of a splitter or a list refer to all the rows, so they are taken before any row is dropped."""
        is_partition = self.cv is None or isinstance(self.cv, numbers.Integral)
        return self if is_partition else replace(self, cv=self.folds(data.x, data.y), groups=None)

    def on_rows(self, mask: Mask | None) -> "Splitter":
        """Listed folds lose the other rows, whereas a number of folds cuts the rows that are kept."""
        if mask is None or not isinstance(self.cv, Folds):
            return replace(self, groups=RowSubset(self.groups, mask)) if mask and self.groups else self
        splits, labels = self.cv.splits, self.cv.labels
        if labels:
            return replace(self, cv=Folds(splits, RowSubset(labels, mask)))
        kept = replace(splits, labels=len(mask), counts=lambda number: splits.counts(number)[:, mask.kept])
        return replace(self, cv=Folds(kept, None))

    def folds(self, x: Source, y: Source, strata: Levels | None = None) -> Folds | None:
        """None stands for leave-one-out. `y` is what a splitter sees: a classifier's labels, with their `strata`."""
        # Workers import this module to look up their rows' folds, and must not need scikit-learn.
        from sklearn.model_selection import LeaveOneGroupOut

        cv, groups, runner = self.cv, self.groups, self.runner
        if isinstance(cv, Folds):
            return cv
        rows, is_count = x.shape[0], isinstance(cv, numbers.Integral)
        if is_count and cv < 2:
            raise InputError(f"cv={cv} is too few folds. Use at least 2, or None for leave-one-out.")
        if is_count and cv > rows:
            raise InputError(f"cv={cv} is more folds than the data has rows (n_samples={rows}).")
        # Its splits follow from the groups, with nothing the size of the rows.
        if type(cv) is LeaveOneGroupOut and groups is not None:
            return _group_folds(groups, None, runner)
        if isinstance(cv, type):
            raise InputError(f"cv is the class {cv.__name__}. Pass an instance of it, such as {cv.__name__}(...).")
        if cv is None or is_count:
            if groups is not None:
                return _group_folds(groups, cv, runner)
            if cv is None or strata is None:
                return None if cv is None else _consecutive_folds(rows, cv)
            return _stratified_folds(y, strata, cv, runner)
        if hasattr(cv, "split") and not isinstance(cv, str):
            _check_room_for_indices(rows, runner)
            shown = self.X if hasattr(self.X, "iloc") else _shown_to_splitter(x, "X", runner)
            beside = _shown_to_splitter(y, "y", runner), groups and _shown_to_splitter(groups, "groups", runner)
            return _splitter_folds(cv, shown, *beside, runner.resources.client_limit)
        if isinstance(cv, str) or not isinstance(cv, Iterable):
            raise InputError(
                f"cv={cv!r} is not supported. Use None for leave-one-out, a number of folds, a splitter or a list of "
                "splits."
            )
        if groups is not None:
            raise InputError("groups would be ignored, since cv is a list of splits. Leave one of them out.")
        _check_room_for_indices(rows, runner)
        return _listed_folds(cv, rows, runner.resources.client_limit)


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


def _consecutive_folds(rows: int, count: int) -> Folds:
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


def _group_folds(groups: Source, count: int | None, runner: Runner) -> Folds:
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


def _stratified_folds(classes: Source, levels: Levels, count: int, runner: Runner) -> Folds:
    """StratifiedKFold in a byte a row.

    It lines the classes up in order of appearance and deals their rows to the folds in turn. That gives each
    fold's share of a class, and the class's rows then fill the folds one after another.
    """
    if levels.counts.max() < count:
        raise InputError(f"cv={count} is more folds than any class has rows. The largest has {levels.counts.max()}.")
    rows, dtype, limit = classes.shape[0], np.min_scalar_type(count), runner.resources.client_limit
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


class _Unread:
    """Stands for an array too large to hand to a splitter, nearly all of which want only its length."""

    def __init__(self, role: str, shape: tuple[int, int]) -> None:
        self._role, self.shape = role, shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(f"This splitter reads {self._role}, which is not in memory. Pass its splits as a list.")

    __array__ = __getitem__


def _check_room_for_indices(rows: int, runner: Runner) -> None:
    size, limit = SPLITTER_ROW_BYTES * rows, runner.resources.client_limit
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


def _listed_folds(pairs: Iterable[Any], rows: int, limit: int) -> Folds:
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


def _shown_to_splitter(source: Source, role: str, runner: Runner) -> Any:
    if source.shape[1] == 1 and role != "X":
        return runner.load(source, slice(0, 1), _labels_in)
    return source.values if isinstance(source, MemorySource) else _Unread(role, source.shape)


def _splitter_folds(splitter: Any, x: Any, y: Any, groups: Any, limit: int) -> Folds:
    try:
        return _listed_folds(splitter.split(x, y, groups), len(x), limit)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{type(splitter).__name__} cannot split this data: {error}") from None
