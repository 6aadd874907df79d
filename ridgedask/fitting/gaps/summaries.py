"""The summary of rows, with or without gaps."""

from dataclasses import replace

import numpy as np

from ridgedask.errors import InputError
from ridgedask.fitting.gaps.parts import Rule, mended
from ridgedask.fitting.job import planner_for
from ridgedask.fitting.row_passes import RowPasses
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.accumulate import TileBuffer, summary_accumulator
from ridgedask.linalg.imputed import Gaps
from ridgedask.linalg.moments import Moments
from ridgedask.planning.gaps import plan_census
from ridgedask.planning.schedule import Schedule, schedule_summary
from ridgedask.sources.dataset import Dataset
from ridgedask.sources.filled import Filled
from ridgedask.sources.targets import Targets


def summary_of(data: Dataset, kind: str, missing: str, runner: Runner) -> tuple[Moments, Gaps | None, Schedule]:
    """With the schedule that could be known, and refused, before X was read."""
    schedule = schedule_summary(planner_for(data, runner.resources), kind)
    if missing == "raise":
        return _read(data, kind, schedule, runner), None, schedule
    census = plan_census(schedule.planner, 1, missing == "drop")
    return *_with_gaps(data, kind, missing, runner), replace(schedule, passes=[(census, 1), *schedule.passes])


def _read(data: Dataset, kind: str, schedule: Schedule, runner: Runner) -> Moments:
    return RowPasses(data, data.y.whole[1], schedule.planner, runner).summarize(kind, schedule.passes[0][0])


def _with_gaps(data: Dataset, kind: str, missing: str, runner: Runner) -> tuple[Moments, Gaps]:
    """A target with no values is summarised as zeros. One batch among many may have no usable row."""
    found = mended(data, Rule(missing), runner)
    gaps, targets = found.gaps, data.y.shape[1]
    if not found.parts:
        nothing = summary_accumulator(kind, data.x.shape[1] + len(gaps.masked), targets, TileBuffer())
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
    schedule = schedule_summary(planner_for(data, runner.resources), kind)
    return replace(_read(data, kind, schedule, runner), rows=part.rows), gaps
