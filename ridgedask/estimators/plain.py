"""Schedule a fit at given alphas."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ridgedask.estimators.options import alpha_per_target, objective_of
from ridgedask.fitting.job import Fit, Job, planner_for
from ridgedask.fitting.recipes import fit_linear
from ridgedask.graphs.runner import Runner
from ridgedask.planning.choice import schedule_fit
from ridgedask.planning.schedule import Request, Schedule
from ridgedask.sources.dataset import Dataset


def schedule_plain(estimator: Any, data: Dataset, runner: Runner) -> tuple[Schedule, Callable[[], Fit]]:
    objective = objective_of(estimator, data.x.shape[1], data.x.schema)
    alphas = alpha_per_target(estimator.alpha, data.y.shape[1], data.y.schema)
    request = Request(estimator.form, estimator.solver, len(objective.unpenalised()), len(np.unique(alphas)))
    request = replace(request, has_gap_rule=estimator.missing != "raise")
    schedule = schedule_fit(planner_for(data, runner.resources), request)
    job = Job(data, objective, estimator.solver, schedule, runner)
    return schedule, lambda: fit_linear(job, alphas)
