"""Refuse folds that have nothing to train on, or too little to score."""

from array import array
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from ridgedask.errors import InputError
from ridgedask.estimators.splitting.partitions import Folds
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.scores import Scoring
from ridgedask.model import Array
from ridgedask.sources.dataset import ALL_ZERO, Dataset, checked_weights
from ridgedask.sources.memory import MemorySource
from ridgedask.sources.views import Mapped


def _weighted_folds(fold_of: Array, rows: slice, columns: slice, labels: Array, weights: Array) -> Array:
    """The fold of each row, or -1 if its weight is 0."""
    return np.where(checked_weights(weights, rows.start) > 0, fold_of[labels[:, 0]], np.intp(-1))[:, None]


def _count_by_fold(block: Array, row: int) -> tuple[Array, Array]:
    return np.unique(block[block >= 0], return_counts=True)


def _is_positive(block: Array, row: int) -> Array:
    return checked_weights(block, row) > 0


def _set_sizes(folds: Folds, data: Dataset, runner: Runner) -> tuple[Array, Array]:
    """For each split, how many rows with a positive weight it trains on, and how many it tests on."""
    splits, rows = folds.splits, data.x.shape[0]
    weights = data.weights or MemorySource(np.broadcast_to(True, rows), "weights")
    if splits.fold_of is None or folds.labels is None:
        present = runner.load(weights, slice(0, 1), _is_positive)
        if not present.any():
            raise InputError(ALL_ZERO)
        train, test = np.array([np.count_nonzero(splits.counts(each)[:, present], axis=1) for each in splits.numbers]).T
        return train, test
    sizes = folds.sizes
    if sizes is None or data.weights is not None:
        sizes = np.zeros(int(splits.fold_of.max()) + 1, np.int64)
        weighted = Mapped(partial(_weighted_folds, splits.fold_of), [folds.labels, weights], 1, np.intp)
        weighted.layout = replace(weighted.layout, copy_bytes=folds.labels.layout.copy_bytes + 40)
        for _, (found, counts) in runner.scan(weighted, slice(0, 1), _count_by_fold):
            sizes[found] += counts
    if not sizes.any():
        raise InputError(ALL_ZERO)
    test = sizes if len(splits.numbers) == len(sizes) else sizes[splits.numbers]
    return sizes.sum() - test, test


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


def checked(folds: Folds, data: Dataset, scoring: Scoring, runner: Runner) -> Folds:
    """The splits that have something to test on, once all are known to have something to train on."""
    numbers, (train, test) = folds.splits.numbers, _set_sizes(folds, data, runner)
    is_refused = (train == 0) | ((test == 1) & scoring.score.needs_spread)
    first = int(is_refused.argmax())
    if not train[first]:
        raise InputError(f"Fold {numbers[first]} has no training rows with a positive weight. Use other splits.")
    if is_refused[first]:
        raise InputError(
            f"Fold {numbers[first]} has one test row, on which {scoring.name} is undefined. Use larger folds, "
            'scoring="neg_mean_squared_error", or cv=None without groups for leave-one-out.'
        )
    if not test.any():
        raise InputError("No fold has test rows with a positive weight.")
    # Unlike a list, this takes 8 bytes for each split.
    kept = numbers if test.all() else array("q", compress(numbers, test))
    return replace(folds, splits=replace(folds.splits, numbers=kept))
