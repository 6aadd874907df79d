"""Plan and score leave-one-out in the primal: the full fit, and then a pass for each row's leverage."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np

from ridgedask.graphs.calls import Call, shared
from ridgedask.graphs.passes import over_rows
from ridgedask.keys import checkpoint_key
from ridgedask.linalg.moments import Moments
from ridgedask.linalg.primal import Problem
from ridgedask.linalg.systems import RootSystem
from ridgedask.linalg.validation.folds import (
    GramPath,
    Models,
    RootPath,
    path_for,
)
from ridgedask.linalg.validation.leave_one_out import Design, Hat, LeaveOneOutScorer, LeftOut, Rows
from ridgedask.linalg.validation.selection import HeldOut, Scoreboard
from ridgedask.methods.base import SearchJob, SearchSpec
from ridgedask.methods.primal.passes import RowPasses, plan_summaries
from ridgedask.methods.primal.scoring import Totals, scoring_sweep, solve_bytes, totals_bytes
from ridgedask.model import Array
from ridgedask.planning.layout import USABLE, regular_edges
from ridgedask.planning.passes import TARGET_ARRAYS, Planner
from ridgedask.planning.schedule import FEWER, Schedule, Step, repeated
from ridgedask.planning.spread import IN_FLIGHT, SpreadWork, plan_spread
from ridgedask.sources.base import MemorySource
from ridgedask.sources.views.transformed import Mapped


def plan_leave_one_out(planner: Planner, kind: str, spec: SearchSpec, size: int) -> Schedule:
    _, p, t = planner.shape
    edges = regular_edges(t, size)
    held = planner.keeping(totals_bytes(p, kind, len(edges) - 1) + 8 * p**2 * spec.eigenbases * (size < t))
    # After a QR pass, up to p rows are set aside and factorised with the complement in full.
    needed = solve_bytes(p, size, kind) + 8 * p * (spec.eigenbases * p + 2 * spec.distinct_alphas * size)
    needed += 8 * p * (24 * p + 8 * spec.distinct_alphas * size) * (kind == "qr")
    # Further candidates share the pass, as long as their models take only a part of the room.
    fit_bytes = 8 * p * (spec.eigenbases * p + spec.distinct_alphas * size) + 160 * spec.distinct_alphas * size
    room = USABLE * min(planner.resources.limit, planner.resources.client_limit) - held.kept - needed
    together = int(np.clip(room / 4 // fit_bytes, 1, spec.candidate_count))
    needed += (together - 1) * fit_bytes
    client_bytes = held.client_peak(needed, f"Leave-one-out with the {p:,} x {p:,} system", FEWER)
    passes = {"summary": Step(plan_summaries(held, kind, size))}
    scoring = scoring_sweep(held, "the leave-one-out errors", spec, size, together, together * spec.eigenbases)
    passes["scores"] = Step(scoring, math.ceil(spec.candidate_count / together))
    # The pass scores the rows, so all that is left between the passes is a model for each alpha.
    alphas, bases = spec.distinct_alphas, 8 * p**2 * (spec.eigenbases + 1)
    work = SpreadWork(
        "Fitting every alpha",
        items=1,
        targets=size,
        item_flops=0,
        target_flops=2 * p**2 * alphas,
        call_bytes=lambda width: bases + 8 * p * width * (TARGET_ARRAYS + (IN_FLIGHT + 1) * alphas),
        shared_bytes=bases,
        result_bytes=8 * p * alphas * size,
        is_divisible=kind == "gram",
    )
    spread = plan_spread(planner.resources, work)
    return Schedule("primal", planner, edges, repeated(passes, len(edges) - 1), client_bytes, True, spread=spread)


@checkpoint_key("without")
def _without(indices: Array, rows: slice, columns: slice, weights: Array) -> Array:
    return np.where(np.isin(np.arange(rows.start, rows.stop), indices)[:, None], 0.0, weights)


def _summary_of_the_rest(job: SearchJob, block: slice, aside: Rows) -> Moments:
    weights = job.data.weights or MemorySource(np.broadcast_to(True, job.data.x.shape[0]), "weights")
    data = replace(job.data, weights=Mapped(partial(_without, aside.indices), [weights], 1, np.float64))
    return RowPasses(data, block, job.schedule.planner, job.runner).summarize("qr", job.schedule.sweep("summary"))


def _design(problem: Problem, system: RootSystem, rest: Moments, aside: Rows) -> Design:
    """The rest as its triangular factor and one row for its mean, then the rows set aside."""
    active, whole = problem.active, problem.moments
    roots = np.sqrt(np.append(rest.weight, aside.weights))
    x = np.vstack([rest.x_mean[active] - whole.x_mean, whole.x_mean.subtract_from(aside.x[:, active])])
    y = np.vstack([rest.y_mean - whole.y_mean, whole.y_mean.subtract_from(aside.y)])
    x, y = np.vstack([rest.xx[:, active], roots[:, None] * x]), np.vstack([rest.xy, roots[:, None] * y])
    ones = np.append(np.zeros(len(rest.xx)), roots) if problem.fit_intercept else None
    return Design(x, y, ones, roots[1:], system.penalty, system.space)


def with_rows_set_aside(
    job: SearchJob, block: slice, problem: Problem, path: RootPath, alphas: Array, left_out: LeftOut
) -> LeftOut:
    aside, y_mean = left_out.aside, problem.moments.y_mean
    assert isinstance(path.system, RootSystem)
    errors, error_estimate = _design(problem, path.system, _summary_of_the_rest(job, block, aside), aside).left_out(
        alphas
    )
    sums = job.spec.scoring.measure_about(
        y_mean, aside.y, [y_mean.subtract_from(aside.y)[:, None] - errors], aside.weights
    )
    return replace(left_out, sums=left_out.sums + sums, error_estimate=left_out.error_estimate + error_estimate)


def all_models(job: SearchJob, problem: Problem, path: GramPath | RootPath) -> Models:
    spread = job.schedule.spread
    if not spread.on_workers:
        return path.models(problem)
    pieces, sent = spread.pieces(len(problem.spreads)), shared(path)
    calls = (Call(GramPath.models, sent, replace(problem, moments=problem.moments.of_targets(each))) for each in pieces)
    found = list(job.runner.spread(spread, calls, len(pieces)))
    return Models(found[0].x_mean, problem.moments.y_mean, np.concatenate([each.coef for each in found], axis=2))


def _storing_rows(runs: Iterator[tuple[slice, LeftOut]], results: Array) -> Iterator[LeftOut]:
    """Move each run's results into their rows of `results` (n, t, alphas) as it comes."""
    for rows, left_out in runs:
        np.concatenate(left_out.sums.results, out=results[rows])
        left_out.sums.results.clear()
        yield left_out


def score_leave_one_out(job: SearchJob, kind: str, totals: Totals, board: Scoreboard, results: Array | None) -> None:
    path = None
    for block in job.blocks:
        total = RowPasses.of(job, block).summarize(kind, job.schedule.sweep("summary"))
        totals.keep(block, total)
        problem = Problem.of(total, job.objective)
        if path is None or kind == "qr":
            path = path_for(problem, totals.alphas)
        start = partial(LeaveOneOutScorer, Hat.of(problem, path, all_models(job, problem, path)), job.spec.scoring)
        work = over_rows(job.schedule.sweep("scores"), job.data, block, start)
        if results is None:
            left_out = job.runner.reduce(work)
        else:
            left_out = reduce(add, _storing_rows(job.runner.stream(work), results[:, block]))
        del start, work
        if isinstance(path, RootPath) and len(left_out.aside.indices):
            left_out = with_rows_set_aside(job, block, problem, path, totals.alphas, left_out)
            board.is_suspect = True
            if results is not None:
                (results[left_out.aside.indices, block],) = left_out.sums.results
        board.add(block, HeldOut(left_out.sums, left_out.error_estimate), total.y_squares() / total.weight)
