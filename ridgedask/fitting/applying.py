"""Predictions and scores, streamed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ridgedask.errors import InputError, warn
from ridgedask.fitting.job import planner_for
from ridgedask.graphs.passes import Pass, as_it_is, over_rows
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.kernel_ridge.functions import Kernel
from ridgedask.linalg.kernel_ridge.model import KernelModel
from ridgedask.linalg.predictions import ColumnPredictor, RowModel, RowPredictor, Scorer
from ridgedask.linalg.scores import Scoring
from ridgedask.model import Array, LinearModel
from ridgedask.planning.layout import ROWS, Resources, between
from ridgedask.planning.products import Linear, ModelCost, Nonlinear, plan_predictions, schedule_scores
from ridgedask.planning.sweep import Sweep
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import ALL_ZERO, Dataset
from ridgedask.sources.memory import MemorySource
from ridgedask.sources.opening import open_source


@dataclass(frozen=True)
class Model:
    """Coefficients for X's columns, or with a `kernel` for its values at the training rows.

    `source` holds those rows; or, with no kernel, coefficients (p, t) that are too large for `linear`.
    """

    linear: LinearModel
    source: Source | None = None
    kernel: Kernel | None = None

    @property
    def targets(self) -> int:
        return len(self.linear.intercept)

    @property
    def sources(self) -> list[Source]:
        """Those that may need the cluster that holds them."""
        return [self.source] if self.source else []

    def cost(self, resources: Resources) -> ModelCost:
        if self.source and self.kernel:
            return Nonlinear(self.source.layout, resources.limit // resources.threads)
        return Linear(self.source.layout if self.source else None)

    def for_rows(self, targets: slice, resources: Resources) -> RowModel:
        linear, cost = self.linear.for_targets(targets), self.cost(resources)
        if not isinstance(cost, Nonlinear):
            return linear
        assert self.source and self.kernel
        return KernelModel(
            self.kernel, self.source.standalone_reader(*self.source.whole).read, between(cost.edges), linear
        )

    def applied(self, targets: slice, x: Source, sweep: Sweep, resources: Resources) -> Pass:
        if sweep.axis == ROWS:
            return Pass(sweep, x, partial(RowPredictor, self.for_rows(targets, resources)))
        start = partial(ColumnPredictor, self.linear.for_targets(targets), x.shape[ROWS])
        return Pass(sweep, x, start, [(self.source, targets, as_it_is)] if self.source else [])


def linear_model(linear: LinearModel) -> Model:
    """Its coefficients may be a lazy array."""
    if isinstance(linear.coef, np.ndarray):
        return Model(linear)
    return Model(replace(linear, coef=np.empty((0, len(linear.intercept)))), open_source(linear.coef, "coef_"))


def prediction_pass(model: Model, x: Source, resources: Resources) -> Pass:
    sweep = plan_predictions(x.layout, model.targets, resources, model.cost(resources))
    return model.applied(slice(0, model.targets), x, sweep, resources)


def stream_predictions(work: Pass, runner: Runner) -> Iterator[tuple[slice, Array]]:
    """Runs of rows in order, each with its predictions (m, t)."""
    return runner.stream(work) if work.sweep.axis == ROWS else iter([(work.x.whole[ROWS], runner.reduce(work))])


def streamed_scores(scoring: Scoring, runner: Runner, model: Model, data: Dataset) -> Array:
    """One for each target, or one for all. Takes a pass for each block of targets."""
    resources, measure, found, spreads = runner.resources, scoring.measure, [], []
    model = replace(model, linear=scoring.to_score(model.linear))
    schedule = schedule_scores(planner_for(data, resources), not scoring.counts_hits, model.cost(resources))
    for block in between(schedule.targets):
        sweep = schedule.passes[0][0]
        if sweep.axis == ROWS:
            work = over_rows(sweep, data, block, partial(Scorer, model.for_rows(block, resources), measure))
        else:
            fitted = MemorySource(runner.reduce(model.applied(block, data.x, sweep, resources)), "predictions")
            work = over_rows(schedule.passes[1][0], replace(data, x=fitted), block, partial(Scorer, None, measure))
        sums = runner.reduce(work)
        if not sums.weight:
            raise InputError(ALL_ZERO)
        if scoring.score.needs_spread and sums.rows == 1:
            warn(f"{scoring.name} is undefined on one row, so it is NaN.")
            return np.full(model.targets, np.nan)
        found.append(scoring.score.value(sums))
        spreads.append(np.empty(0) if scoring.counts_hits else sums.spreads)
    if flat := scoring.check_spreads(np.concatenate(spreads)):
        warn(flat)
    return np.concatenate(found)


def mean_score(scores: Array) -> float:
    """Over the targets that have one."""
    return np.nan if np.isnan(scores).all() else float(np.nanmean(scores))
