"""From `cv` and `groups` to splits, checked before X is read."""

import numbers
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from sklearn.model_selection import LeaveOneGroupOut

from ridgedask.errors import InputError
from ridgedask.estimators.labels import comparable, find_levels, positions_in
from ridgedask.graphs.runner import Runner
from ridgedask.model import Array
from ridgedask.planning.layout import USABLE
from ridgedask.planning.splits import Splits
from ridgedask.planning.sweep import refusal
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import ALL_ZERO, Dataset, checked_weights, open_column
from ridgedask.sources.memory import MemorySource
from ridgedask.sources.views import Mapped
from ridgedask.units import counted

# What a splitter's indices, the y that it sees and the tables made from them take at their peak.
SPLITTER_ROW_BYTES = 50


@dataclass(frozen=True)
class Folds:
    """`labels` gives each row's label in `splits`. It is None where each row is its own label."""

    splits: Splits
    labels: Source | None


class _Unread:
    """Stands for an array too large to hand to a splitter, nearly all of which want only its length."""

    def __init__(self, role: str, shape: tuple[int, int]) -> None:
        self._role, self.shape = role, shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(f"This splitter reads {self._role}, which is not in memory. Pass its splits as a list.")

    __array__ = __getitem__


def _fold_counts(fold_of: Array, fold: int) -> Array:
    return np.array([fold_of != fold, fold_of == fold], dtype=np.uint8)


def _partition(fold_of: Array, labels: Source) -> Folds:
    return Folds(Splits(list(range(fold_of.max() + 1)), len(fold_of), partial(_fold_counts, fold_of)), labels)


def _fold_by_position(stops: Array, rows: slice, columns: slice, blank: Array) -> Array:
    return stops.searchsorted(np.arange(rows.start, rows.stop), "right")[:, None]


def _consecutive(rows: int, count: int) -> Folds:
    """KFold, with nothing the size of the rows."""
    stops = np.cumsum(rows // count + (np.arange(count) < rows % count))
    blank = MemorySource(np.broadcast_to(False, rows), "folds")
    return _partition(np.arange(count), Mapped(partial(_fold_by_position, stops), [blank], 1, np.intp))


def _by_group(groups: Source, count: int | None, runner: Runner) -> Folds:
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
    return _partition(fold_of, positions_in(levels.values, groups))


def _stratified(classes: Source, count: int, runner: Runner) -> Folds:
    """StratifiedKFold in a byte a row.

    It lines the classes up in order of appearance and deals their rows to the folds in turn. That gives each
    fold's share of a class, and the class's rows then fill the folds one after another.
    """
    levels = find_levels(classes, "y", runner)
    if levels.counts.max() < count:
        raise InputError(f"cv={count} is more folds than any class has rows. The largest has {levels.counts.max()}.")
    fold_of = np.empty(classes.shape[0], np.min_scalar_type(count))
    stops: dict[int, Array] = {}
    seen, dealt = np.zeros(len(levels.counts), np.int64), 0
    for rows, block in runner.scan(positions_in(levels.values, classes), slice(0, 1), _labels_in):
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


def _check_room_for_indices(rows: int, runner: Runner) -> None:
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


def _explicit(pairs: Iterable[Any], rows: int) -> Folds:
    """The tables are kept compressed, since many small test sets would take rows x splits bytes."""
    tables = []
    for number, pair in enumerate(pairs):
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise InputError(f"Split {number} of cv is not a pair (train indices, test indices).")
        names = f"The training set of split {number}", f"The test set of split {number}"
        table = np.array([_row_counts(part, rows, name) for part, name in zip(pair, names, strict=True)])
        tables.append((zlib.compress(table.tobytes(), 1), table.dtype))
    if not tables:
        raise InputError("cv gives no splits. A generator can be used only once, so pass a list.")
    size = sum(len(packed) for packed, _ in tables)
    return Folds(Splits(list(range(len(tables))), rows, partial(_inflated, tables), size), None)


def _labels_in(block: Array, row: int) -> Array:
    return comparable(block)[:, 0]


def _for_splitter(source: Source, role: str, runner: Runner) -> Any:
    if source.shape[1] == 1 and role != "X":
        return runner.load(source, slice(0, 1), _labels_in)
    return source.values if isinstance(source, MemorySource) else _Unread(role, source.shape)


def _from_splitter(splitter: Any, x: Any, y: Any, groups: Any) -> Folds:
    try:
        return _explicit(splitter.split(x, y, groups), len(x))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{type(splitter).__name__} cannot split this data: {error}") from None


def find_folds(cv: Any, groups: Any, X: Any, data: Dataset, y: Source, stratify: bool, runner: Runner) -> Folds | None:
    """None stands for leave-one-out. `y` is what a splitter sees: for a classifier, the labels."""
    rows, is_count = data.x.shape[0], isinstance(cv, numbers.Integral)
    groups = None if groups is None else open_column(groups, "groups", data.x, numeric=False)
    if is_count and cv < 2:
        raise InputError(f"cv={cv} is too few folds. Use at least 2, or None for leave-one-out.")
    if is_count and cv > rows:
        raise InputError(f"cv={cv} is more folds than the data has rows (n_samples={rows}).")
    # Its splits follow from the groups, with nothing the size of the rows.
    if type(cv) is LeaveOneGroupOut and groups is not None:
        return _by_group(groups, None, runner)
    if isinstance(cv, type):
        raise InputError(f"cv is the class {cv.__name__}. Pass an instance of it, such as {cv.__name__}(...).")
    if cv is None or is_count:
        if groups is not None:
            return _by_group(groups, cv, runner)
        if cv is None or not stratify:
            return None if cv is None else _consecutive(rows, cv)
        return _stratified(y, cv, runner)
    if hasattr(cv, "split") and not isinstance(cv, str):
        _check_room_for_indices(rows, runner)
        x = X if hasattr(X, "iloc") else _for_splitter(data.x, "X", runner)
        return _from_splitter(cv, x, _for_splitter(y, "y", runner), groups and _for_splitter(groups, "groups", runner))
    if isinstance(cv, str) or not isinstance(cv, Iterable):
        raise InputError(f"cv={cv!r} is not supported. Use None, a number of folds, a splitter or a list of splits.")
    if groups is not None:
        raise InputError("groups would be ignored, since cv is a list of splits. Leave one of them out.")
    _check_room_for_indices(rows, runner)
    return _explicit(cv, rows)


def _labelled_weights(rows: slice, columns: slice, labels: Array, weights: Array) -> Array:
    return np.column_stack([labels[:, 0], checked_weights(weights, rows.start) > 0])


def _count_by_label(labels: int, block: Array, row: int) -> Array:
    return np.bincount(block[:, 0], block[:, 1], labels)


def _weighted_rows(data: Dataset, labels: Source | None, count: int, runner: Runner) -> Array:
    """How many rows of each label have a positive weight. Without `labels`, each row is its own."""
    weights = data.weights or MemorySource(np.broadcast_to(True, data.x.shape[0]), "weights")
    if labels is None:
        return runner.load(weights, slice(0, 1), checked_weights) > 0
    pairs = Mapped(_labelled_weights, [labels, weights], 2, np.intp)
    return sum(
        (counts for _, counts in runner.scan(pairs, slice(0, 2), partial(_count_by_label, count))), np.zeros(count)
    )


def _count_positive(block: Array, row: int) -> int:
    return int(np.count_nonzero(checked_weights(block, row)))


def check_leave_one_out(data: Dataset, runner: Runner) -> None:
    rows = data.x.shape[0]
    if data.weights is not None:
        rows = sum(count for _, count in runner.scan(data.weights, slice(0, 1), _count_positive))
    if rows < 2:
        raise InputError(
            "Leave-one-out needs 2 samples with a positive weight, but there is 1 sample." if rows else ALL_ZERO
        )


def checked(folds: Folds, data: Dataset, scoring: str, runner: Runner) -> Folds:
    """The splits that have something to test on, once all are known to have something to train on."""
    present, kept = _weighted_rows(data, folds.labels, folds.splits.labels, runner), []
    if not present.any():
        raise InputError(ALL_ZERO)
    for number in folds.splits.numbers:
        train, test = (folds.splits.counts(number) > 0) @ present.astype(np.float64)
        if not train:
            raise InputError(f"Fold {number} has no training rows with a positive weight. Use other splits.")
        if test == 1 and scoring in ("r2", "pearson"):
            raise InputError(
                f"Fold {number} has one test row, on which {scoring} is undefined. Use larger folds, "
                'scoring="neg_mean_squared_error", or cv=None without groups for leave-one-out.'
            )
        kept += [number] if test else []
    if not kept:
        raise InputError("No fold has test rows with a positive weight.")
    return replace(folds, splits=replace(folds.splits, numbers=kept))
