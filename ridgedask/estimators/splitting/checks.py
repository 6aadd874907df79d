"""Refuse folds that have nothing to train on, or too little to score."""

from dataclasses import replace
from functools import partial

import numpy as np

from ridgedask.errors import InputError
from ridgedask.estimators.splitting.partitions import Folds
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.scores import Scoring
from ridgedask.model import Array
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import ALL_ZERO, Dataset, checked_weights
from ridgedask.sources.memory import MemorySource
from ridgedask.sources.views import Mapped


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


def checked(folds: Folds, data: Dataset, scoring: Scoring, runner: Runner) -> Folds:
    """The splits that have something to test on, once all are known to have something to train on."""
    present, kept = folds.sizes, []
    if present is None or data.weights is not None:
        present = _weighted_rows(data, folds.labels, folds.splits.labels, runner)
    if not present.any():
        raise InputError(ALL_ZERO)
    for number in folds.splits.numbers:
        train, test = (folds.splits.counts(number) > 0) @ present.astype(np.float64)
        if not train:
            raise InputError(f"Fold {number} has no training rows with a positive weight. Use other splits.")
        if test == 1 and scoring.score.needs_spread:
            raise InputError(
                f"Fold {number} has one test row, on which {scoring.name} is undefined. Use larger folds, "
                'scoring="neg_mean_squared_error", or cv=None without groups for leave-one-out.'
            )
        kept += [number] if test else []
    if not kept:
        raise InputError("No fold has test rows with a positive weight.")
    return replace(folds, splits=replace(folds.splits, numbers=kept))
