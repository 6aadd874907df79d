"""Summarise rows, with or without gaps, and plan a solve from a summary alone."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ridgedask.errors import InputError
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.accumulate import SlabBuffer, summary_accumulator
from ridgedask.linalg.missing import Gaps
from ridgedask.linalg.moments import Moments
from ridgedask.methods.base import Fit, FitSpec, planner_for
from ridgedask.methods.missing.census import plan_census
from ridgedask.methods.missing.parts import Rule, complete_data
from ridgedask.methods.primal.fit import with_room_for_positive
from ridgedask.methods.primal.passes import RowPasses, plan_summaries
from ridgedask.methods.primal.solver import PrimalSolver
from ridgedask.methods.variances.deviations import with_deviations
from ridgedask.methods.variances.primal import VarianceSolver, with_room_for_variances
from ridgedask.planning.layout import Layout, Resources, regular_edges
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule, Step
from ridgedask.sources.dataset import Dataset
from ridgedask.sources.views.columns import Targets
from ridgedask.sources.views.transformed import Filled


def summary_of(data: Dataset, kind: str, missing: str, runner: Runner) -> tuple[Moments, Gaps | None, Schedule]:
    """The summary, its gaps, and the schedule as it was planned before X was read."""
    schedule = _plan_summary(planner_for(data, runner.resources), kind)
    if missing == "raise":
        return _read(data, kind, schedule, runner), None, schedule
    census = plan_census(schedule.planner, 1, missing == "drop")
    return *_with_gaps(data, kind, missing, runner), replace(
        schedule, passes={"census": Step(census)} | schedule.passes
    )


def _plan_summary(planner: Planner, kind: str) -> Schedule:
    """One pass that keeps every target, and no solve."""
    _, p, t = planner.shape
    client_bytes = planner.client_peak(16 * p * (p + t), f"A summary of {p:,} features and {t:,} targets")
    passes = {"summary": Step(plan_summaries(planner, kind, t))}
    return Schedule("primal", planner, regular_edges(t, t), passes, client_bytes, reason="a summary holds XᵀX")


def _read(data: Dataset, kind: str, schedule: Schedule, runner: Runner) -> Moments:
    return RowPasses(data, data.y.whole[1], schedule.planner, runner).summarize(kind, schedule.sweep("summary"))


def _with_gaps(data: Dataset, kind: str, missing: str, runner: Runner) -> tuple[Moments, Gaps]:
    """A target with no values is summarised as zeros. One batch among many may have no usable row."""
    found = complete_data(data, Rule(missing), runner)
    gaps, targets = found.gaps, data.y.shape[1]
    if not found.parts:
        nothing = summary_accumulator(kind, data.x.shape[1] + len(gaps.masked), targets, SlabBuffer())
        return nothing.result(), gaps
    if len(found.parts) > 1:
        first, second = (part.targets[0] for part in found.parts[:2])
        raise InputError(
            f"Targets {first} and {second} have their gaps in different rows, so one summary cannot serve both. "
            'Summarise them apart, use missing="drop", or call `fit`.'
        )
    part, y = found.parts[0], found.data.y
    x = Filled(data.x, gaps.observed.means, gaps.masked) if len(gaps.masked) else part.data.x
    y = Targets(y, np.arange(targets)) if gaps.in_targets.any() else y
    data = replace(part.data, x=x, y=y)
    # Only now is it known how many masks widen X.
    schedule = _plan_summary(planner_for(data, runner.resources), kind)
    return replace(_read(data, kind, schedule, runner), rows=part.rows), gaps


def plan_summary_solve(resources: Resources, features: int, spec: FitSpec, kind: str) -> Callable[[Moments], Fit]:
    """The solve, for when it is needed. Raises MemoryLimitError now if it would not fit."""
    targets = len(spec.alphas)
    planner = Planner(Layout.in_memory((0, features), 8), Layout.in_memory((0, targets), 8), (), resources)
    planner = with_room_for_variances(planner, spec, targets)[0] if spec.variance_option else planner
    planner = with_room_for_positive(planner, spec, features, targets)
    is_orthogonal = kind == "qr" or spec.is_orthogonal
    return partial(
        _solve, spec, planner, planner.client_solve(features, targets, is_orthogonal, spec.distinct_alphas)[1]
    )


def _solve(spec: FitSpec, planner: Planner, share_factors: bool, moments: Moments) -> Fit:
    if not spec.variance_option:
        return PrimalSolver(spec, planner, share_factors).solve(moments, spec.alphas, None)
    solver = VarianceSolver(spec, planner, share_factors)
    fit = solver.solve(moments, spec.alphas, None)
    return replace(fit, variances=with_deviations(solver.variances(), len(moments.xy)))
