"""Predictions and scores, streamed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ridgedask.errors import InputError
from ridgedask.fitting.job import planner_for
from ridgedask.graphs.passes import Pass, over_rows
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.predictions import ColumnPredictor, RowPredictor, Scorer
from ridgedask.model import Array, LinearModel
from ridgedask.planning.layout import ROWS, Resources, between
from ridgedask.planning.products import plan_predictions, schedule_scores
from ridgedask.planning.sweep import Sweep
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import ALL_ZERO, Dataset
from ridgedask.sources.memory import MemorySource


def _applying(model: LinearModel, x: Source, sweep: Sweep) -> Pass:
    start = partial(RowPredictor, model) if sweep.axis == ROWS else partial(ColumnPredictor, model, x.shape[ROWS])
    return Pass(sweep, x, start)


def prediction_pass(model: LinearModel, x: Source, resources: Resources) -> Pass:
    return _applying(model, x, plan_predictions(x.layout, len(model.intercept), resources))


def stream_predictions(model: LinearModel, x: Source, runner: Runner) -> Iterator[tuple[slice, Array]]:
    """Runs of rows in order, each with its predictions (m, t)."""
    work = prediction_pass(model, x, runner.resources)
    return runner.stream(work) if work.sweep.axis == ROWS else iter([(x.whole[ROWS], runner.reduce(work))])


def score_sums(
    model: LinearModel, data: Dataset, runner: Runner, measure: Callable[..., Any], separable: bool
) -> Iterator[Any]:
    """The sum of `measure(y, predictions, weights)` over the rows, for each block of targets in turn."""
    schedule = schedule_scores(planner_for(data, runner.resources), separable)
    for block in between(schedule.targets):
        part, sweep = model.for_targets(block), schedule.passes[0][0]
        if sweep.axis == ROWS:
            work = over_rows(sweep, data, block, partial(Scorer, part, measure))
        else:
            fitted = replace(data, x=MemorySource(runner.reduce(_applying(part, data.x, sweep)), "predictions"))
            work = over_rows(schedule.passes[1][0], fitted, block, partial(Scorer, None, measure))
        sums = runner.reduce(work)
        if not sums.weight:
            raise InputError(ALL_ZERO)
        yield sums
