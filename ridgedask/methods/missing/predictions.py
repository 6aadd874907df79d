"""Predict and score under a rule for gaps. A row with a gap may give NaN, as does a target that had no values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ridgedask.errors import InputError
from ridgedask.graphs.passes import Pass
from ridgedask.graphs.runner import Runner
from ridgedask.graphs.tasks import Start
from ridgedask.linalg.sparse import with_values
from ridgedask.methods.missing.parts import Rule, complete_data
from ridgedask.methods.predict import Model, prediction_pass
from ridgedask.model import Array, LinearModel
from ridgedask.planning.layout import ROWS, Resources
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import Dataset
from ridgedask.sources.views.columns import Targets
from ridgedask.sources.views.transformed import Filled


class _Blanking:
    """Hands its slabs on with zeros in their gaps. Without `has_gaps`, X is known to have none, and is not searched."""

    takes_gaps = True

    def __init__(self, start: Start, by_rows: bool, empty: Array, has_gaps: bool, lines: slice) -> None:
        self._inner, self._by_rows, self._empty, self._has_gaps = start(lines), by_rows, empty, has_gaps
        self._incomplete: list[Array] = []

    def add(self, x: Any, *others: Any) -> None:
        found: Any = np.zeros(x.shape[0], bool)
        if self._has_gaps and (gaps := np.isnan(x.data if issparse(x) else x)).any():
            if issparse(x):
                found[x.tocoo().row[gaps]], x = True, with_values(x, np.where(gaps, 0.0, x.data))
            else:
                found, x = gaps.any(axis=1), np.where(gaps, 0.0, x)
        self._incomplete = [*self._incomplete, found] if self._by_rows else [reduce(or_, self._incomplete, found)]
        self._inner.add(x, *others)

    def is_finite(self) -> bool:
        return bool(self._inner.is_finite())

    def result(self) -> Array:
        values: Array = self._inner.result()
        values[np.concatenate(self._incomplete)] = values[:, self._empty] = np.nan
        return values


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
        return Model(LinearModel(linear.coef[:, targets], linear.intercept[targets]), source, model.kernel)


def predictions_with_gaps(model: Model, x: Source, resources: Resources, missing: str, means: Array | None) -> Pass:
    """`means` (p,) are those that the model was fitted with."""
    known, has_gaps, keeps_gaps = ModelWithGaps.of(model), x.dtype.kind == "f", missing == "drop"
    # Integers have no gaps, but a kernel has no coefficients of 0 to hide the columns that were set aside.
    if means is not None and (has_gaps or (model.kernel and np.isnan(means).any())):
        x, has_gaps = Filled(x, means, keeps_gaps=keeps_gaps), has_gaps and keeps_gaps
    work = prediction_pass(known.model, x, resources)
    return replace(work, start=partial(_Blanking, work.start, work.sweep.axis == ROWS, known.empty_targets, has_gaps))


def scores_with_gaps(
    score: Callable[[Model, Dataset], Array],
    model: Model,
    data: Dataset,
    rule: Rule,
    means: Array | None,
    runner: Runner,
) -> Array:
    """`score` gives one for each target, or one for all. A target with no values, then or now, gets NaN."""
    known = ModelWithGaps.of(model)
    found = complete_data(data, rule, runner, means, None if rule.is_labelled else known.empty_targets)
    if not found.parts:
        raise InputError("Every row has a gap, so there is nothing to score.")
    if rule.is_labelled:
        return score(known.model, found.parts[0].data)
    scores: Array = found.spread([score(known.for_targets(part.targets), part.data) for part in found.parts], np.nan)
    return scores
