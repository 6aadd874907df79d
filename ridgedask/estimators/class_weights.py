"""`class_weight` as sample weights, made a block at a time."""

from functools import partial
from typing import Any

import numpy as np

from ridgedask.errors import InputError
from ridgedask.estimators.labels import PIECE_VALUES, Levels, positions_in
from ridgedask.estimators.options import non_negative
from ridgedask.fitting.weights import looked_up, times_weights
from ridgedask.graphs.runner import Runner
from ridgedask.keys import checkpoint_key
from ridgedask.model import Array
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import Dataset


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
