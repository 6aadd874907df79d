"""Predict and score under the rule for gaps that a model was fitted with."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ridgedask.errors import InputError
from ridgedask.estimators.gaps.fits import spread
from ridgedask.fitting.applying import Model, prediction_pass
from ridgedask.fitting.gaps.parts import Rule, mended
from ridgedask.fitting.gaps.predictions import ModelWithGaps, blanked
from ridgedask.graphs.passes import Pass
from ridgedask.graphs.runner import Runner
from ridgedask.model import Array
from ridgedask.planning.layout import Resources
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import Dataset
from ridgedask.sources.filled import Filled


def predictions_of(estimator: Any, model: Model, x: Source, resources: Resources) -> Pass:
    if not hasattr(estimator, "missing_"):
        return prediction_pass(model, x, resources)
    known, means = ModelWithGaps.of(model), getattr(estimator, "feature_means_", None)
    has_gaps, keeps_gaps = x.dtype.kind == "f", estimator.missing_ == "drop"
    # Integers have no gaps, but a kernel has no coefficients of 0 to hide the columns that were set aside.
    if means is not None and (has_gaps or (model.kernel and np.isnan(means).any())):
        x, has_gaps = Filled(x, means, keeps_gaps=keeps_gaps), has_gaps and keeps_gaps
    return blanked(prediction_pass(known.model, x, resources), known.empty_targets, has_gaps)


def scores_of(estimator: Any, data: Dataset, runner: Runner, score: Callable[[Model, Dataset], Array]) -> Array:
    """`score` gives one for each target, or one for all. A target with no values, then or now, gets NaN."""
    if not hasattr(estimator, "missing_"):
        return score(estimator._model(), data)
    known, rule = ModelWithGaps.of(estimator._model()), rule_for(estimator, estimator.missing_)
    ignored = None if rule.is_labelled else known.empty_targets
    found = mended(data, rule, runner, getattr(estimator, "feature_means_", None), ignored)
    if not found.parts:
        raise InputError("Every row has a gap, so there is nothing to score.")
    if rule.is_labelled:
        return score(known.model, found.parts[0].data)
    scores: Array = spread([score(known.for_targets(part.targets), part.data) for part in found.parts], found, np.nan)
    return scores


def rule_for(estimator: Any, missing: str) -> Rule:
    tags = estimator.__sklearn_tags__()
    return Rule(missing, tags.estimator_type == "classifier", tags.input_tags.pairwise)
