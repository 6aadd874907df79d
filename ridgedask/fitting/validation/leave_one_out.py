"""Leave-one-out in the primal: the full fit, then a pass for each row's leverage and residual."""

from dataclasses import replace
from functools import partial

import numpy as np

from ridgedask.fitting.row_passes import RowPasses
from ridgedask.fitting.validation.search import SearchJob
from ridgedask.fitting.validation.totals import Totals
from ridgedask.graphs.passes import over_rows
from ridgedask.keys import checkpoint_key
from ridgedask.linalg.moments import Moments
from ridgedask.linalg.primal import Problem
from ridgedask.linalg.systems import RootSystem
from ridgedask.linalg.validation.complement import Design
from ridgedask.linalg.validation.folds import RootPath, path_for
from ridgedask.linalg.validation.leverage import Hat, LeaveOneOutScorer, LeftOut, Rows
from ridgedask.linalg.validation.selection import HeldOut, Scoreboard
from ridgedask.model import Array
from ridgedask.sources.memory import MemorySource
from ridgedask.sources.views import Mapped


@checkpoint_key("without")
def _without(indices: Array, rows: slice, columns: slice, weights: Array) -> Array:
    return np.where(np.isin(np.arange(rows.start, rows.stop), indices)[:, None], 0.0, weights)


def _summary_of_the_rest(job: SearchJob, block: slice, aside: Rows) -> Moments:
    weights = job.data.weights or MemorySource(np.broadcast_to(True, job.data.x.shape[0]), "weights")
    data = replace(job.data, weights=Mapped(partial(_without, aside.indices), [weights], 1, np.float64))
    return RowPasses(data, block, job.schedule.planner, job.runner).summarize("qr", job.schedule.passes[0][0])


def _design(problem: Problem, system: RootSystem, rest: Moments, aside: Rows) -> Design:
    """The rest as its triangular factor and one row for its mean, then the rows set aside."""
    active, whole = problem.active, problem.moments
    roots = np.sqrt(np.append(rest.weight, aside.weights))
    x = np.vstack([rest.x_mean[active] - whole.x_mean, whole.x_mean.subtract_from(aside.x[:, active])])
    y = np.vstack([rest.y_mean - whole.y_mean, whole.y_mean.subtract_from(aside.y)])
    x, y = np.vstack([rest.xx[:, active], roots[:, None] * x]), np.vstack([rest.xy, roots[:, None] * y])
    ones = np.append(np.zeros(len(rest.xx)), roots) if problem.fit_intercept else None
    return Design(x, y, ones, roots[1:], system.penalty, system.space)


def _with_rows_set_aside(
    job: SearchJob, block: slice, problem: Problem, path: RootPath, alphas: Array, left_out: LeftOut
) -> LeftOut:
    aside, y_mean = left_out.aside, problem.moments.y_mean
    assert isinstance(path.system, RootSystem)
    errors, doubt = _design(problem, path.system, _summary_of_the_rest(job, block, aside), aside).left_out(alphas)
    sums = job.scoring.measure_about(y_mean, aside.y, [y_mean.subtract_from(aside.y)[:, None] - errors], aside.weights)
    return left_out + LeftOut(sums, doubt, aside)


def score_leave_one_out(job: SearchJob, kind: str, totals: Totals, board: Scoreboard) -> None:
    (summary_sweep, _), (scoring_sweep, _) = job.schedule.passes
    path = None
    for block in job.blocks:
        total = RowPasses(job.data, block, job.schedule.planner, job.runner).summarize(kind, summary_sweep)
        totals.keep(block, total)
        problem = Problem.of(total, job.objective)
        if path is None or kind == "qr":
            path = path_for(problem, totals.alphas)
        start = partial(LeaveOneOutScorer, Hat.of(problem, path), job.scoring)
        left_out = job.runner.reduce(over_rows(scoring_sweep, job.data, block, start))
        del start
        if isinstance(path, RootPath) and len(left_out.aside.indices):
            left_out = _with_rows_set_aside(job, block, problem, path, totals.alphas, left_out)
            board.is_suspect = True
        board.add(block, HeldOut(left_out.sums, left_out.doubt), total.y_squares() / total.weight)
