"""Predictions that are NaN for a row with a gap, and for a target that had no values."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ridgedask.fitting.applying import Model
from ridgedask.graphs.passes import Pass
from ridgedask.graphs.tasks import Start
from ridgedask.model import Array, LinearModel
from ridgedask.planning.layout import ROWS
from ridgedask.sources.targets import Targets


class _Blanking:
    """Hands its tiles on with zeros in their gaps."""

    def __init__(self, start: Start, by_rows: bool, empty: Array, has_gaps: bool, lines: slice) -> None:
        self._inner, self._by_rows, self._empty, self._has_gaps = start(lines), by_rows, empty, has_gaps
        self._incomplete: list[Array] = []

    def add(self, x: Array, *others: Any) -> None:
        gaps = np.isnan(x) if self._has_gaps and not issparse(x) else np.zeros((x.shape[0], 1), bool)
        found: Any = gaps.any(axis=1)
        self._incomplete = [*self._incomplete, found] if self._by_rows else [reduce(or_, self._incomplete, found)]
        self._inner.add(np.where(gaps, 0.0, x) if found.any() else x, *others)

    def is_finite(self) -> bool:
        return bool(self._inner.is_finite())

    def result(self) -> Array:
        values: Array = self._inner.result()
        values[np.concatenate(self._incomplete)] = values[:, self._empty] = np.nan
        return values


def blanked(work: Pass, empty_targets: Array, has_gaps: bool) -> Pass:
    """Without `has_gaps`, X is known to have none, and is not searched."""
    return replace(work, start=partial(_Blanking, work.start, work.sweep.axis == ROWS, empty_targets, has_gaps))


@dataclass(frozen=True)
class ModelWithGaps:
    """`model` predicts 0 for the `empty_targets`, whose intercept was NaN."""

    model: Model
    empty_targets: Array

    @classmethod
    def of(cls, model: Model) -> "ModelWithGaps":
        linear = LinearModel(model.linear.coef, np.nan_to_num(model.linear.intercept))
        return cls(replace(model, linear=linear), np.isnan(model.linear.intercept))

    def for_targets(self, targets: Array) -> Model:
        model, linear = self.model, self.model.linear
        if len(targets) == model.targets:
            return model
        source = Targets(model.source, targets) if model.source and not model.kernel else model.source
        return replace(model, linear=LinearModel(linear.coef[:, targets], linear.intercept[targets]), source=source)
