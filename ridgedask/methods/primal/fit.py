"""Plan and run the primal at given alphas: with XᵀX in this process or in tiles, and from float32 products."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ridgedask.errors import MemoryLimitError
from ridgedask.linalg.factors import DenseMatrix
from ridgedask.linalg.primal import Problem, Refinement
from ridgedask.linalg.products import Float32Product
from ridgedask.linalg.systems import ROUNDING, Float32System
from ridgedask.methods.base import MOST_REFINEMENTS, NEARLY_SINGULAR, REFINABLE, Fit, FitSpec, Job
from ridgedask.methods.ladder import Ladder
from ridgedask.methods.primal.passes import RowPasses, plan_gradient, plan_summaries, with_weight
from ridgedask.methods.primal.solver import PrimalSolver, judged
from ridgedask.model import Array, Diagnostics
from ridgedask.planning.layout import regular_edges
from ridgedask.planning.passes import MATRICES, Planner
from ridgedask.planning.schedule import Schedule, Step, tiled_schedule
from ridgedask.planning.sparse import search_notes
from ridgedask.planning.tiling import right_side_bytes

# float32 products are tried only if planned at under this share of float64's time, since ill-conditioned data wastes
# them. With fewer features than this, they never are.
FLOAT32_SHARE, FLOAT32_FEATURES = 0.8, 2048
# A slower fall of the error would take more passes than float64 costs.
LEAST_GAIN = 30


def with_room_for_positive(planner: Planner, spec: FitSpec, features: int, targets: int) -> Planner:
    """A positive fit also holds a copy of some columns of the matrix, and each target's support."""
    return planner.keeping(8 * features * (features + 2 * targets) * spec.positive)


def plan_primal(planner: Planner, spec: FitSpec, size: int) -> Schedule:
    """For `size` targets at a time."""
    _, p, t = planner.shape
    edges, planner = regular_edges(t, size), with_room_for_positive(planner, spec, p, size)
    client_bytes, share_factors = planner.client_solve(p, size, spec.is_orthogonal, spec.distinct_alphas)
    if spec.is_orthogonal:
        passes = {"summary": Step(plan_summaries(planner, "qr", size), len(edges) - 1)}
    else:
        passes = {"summary": Step(plan_summaries(planner, "gram", size))}
        if size < t:
            passes["further targets"] = Step(plan_summaries(planner.keeping(24 * p**2), "cross", size), len(edges) - 2)
    notes = search_notes(planner.x, passes.values())
    plain = Schedule("primal", planner, edges, passes, client_bytes, share_factors, notes=notes)
    # Gaps are found in the first pass, so a plan under a rule for them cannot know what reading again will cost.
    may_use_float32 = spec.solver == "auto" and size == t and not spec.has_gap_rule and not spec.positive
    return _in_float32_if_faster(plain) if may_use_float32 else plain


def plan_tiled_primal(planner: Planner, spec: FitSpec, size: int) -> Schedule:
    """A pass for the means and Xᵀy, and one for the tiles of XᵀX."""
    needed = right_side_bytes(planner.shape[1], size)
    tiled = tiled_schedule(planner, "primal", size, needed, 2, spec.distinct_alphas)
    blocks = len(tiled.targets) - 1
    summary = Step(plan_summaries(tiled.planner.keeping(needed * (blocks > 1)), "diagonal", size), blocks)
    return replace(tiled, passes={"summary": summary} | tiled.passes)


def fit_primal(job: Job, alphas: Array, given: PrimalSolver | None = None) -> Fit:
    """One pass for each block of targets. Only the first forms XᵀX, unless that has a pass of its own, for tiles."""
    solver, schedule = given or PrimalSolver.of(job, job.schedule.share_factors), job.schedule
    kind = "diagonal" if job.tiles else "qr" if job.spec.is_orthogonal else "gram"
    gram: Array | None = None

    def fit_block(block: slice) -> Fit:
        nonlocal gram
        passes = RowPasses.of(job, block)
        if gram is None:
            moments = with_weight(job.gathered or passes.summarize(kind, schedule.sweep("summary")))
            gram = moments.xx if kind == "gram" else None
        else:
            moments = replace(passes.summarize("cross", schedule.sweep("further targets")), xx=gram)
        return solver.solve(moments, alphas[block], passes)

    return job.in_blocks(fit_block)


def _in_float32_if_faster(plain: Schedule) -> Schedule:
    """Refinement reads X again, so that must be cheap: not a Dask graph, a remote store, or a conversion."""
    planner, x = plain.planner, plain.planner.x
    _, p, t = planner.shape
    if p < FLOAT32_FEATURES or x.itemsize > 4 or x.access == "graph" or x.copy_bytes or x.is_sparse or x.mapped_width:
        return plain
    held = 8 * p * (MATRICES["shared" if plain.share_factors else "cholesky"] * p + 6 * t)
    with suppress(MemoryLimitError):
        summary = Step(plan_summaries(planner, "gram", t, product=Float32Product))
        refinement = Step(plan_gradient(planner, t, held), 2)
        faster = replace(plain, passes={"float32 summary": summary, "refinement": refinement})
        if faster.seconds < FLOAT32_SHARE * plain.seconds:
            return faster
    return plain


def fit_from_float32(job: Job, alphas: Array) -> Fit:
    """Refined to float64's accuracy, or where that fails, fitted in float64. Only then is there a summary to keep."""
    ladder, steps = Ladder(job, [_plan_float64]), ["float32 cholesky"]
    fit = ladder.climb(
        lambda: _refined_from_float32(job, alphas, steps) if ladder.state is job else fit_primal(ladder.state, alphas),
        bool,
    )
    if fit is None:
        raise MemoryLimitError(ladder.refusal)
    return replace(fit, diagnostics=replace(fit.diagnostics, steps=steps + fit.diagnostics.steps))


def _plan_float64(job: Job) -> Callable[[], Job]:
    passes = {"summary": Step(plan_summaries(job.schedule.planner, "gram", job.data.y.shape[1]))}
    return lambda: replace(job, schedule=replace(job.schedule, passes=passes))


def _refined_from_float32(job: Job, alphas: Array, steps: list[str]) -> Fit | None:
    matrices = MATRICES["shared" if job.schedule.share_factors else "cholesky"]
    passes = RowPasses(job.data, slice(0, len(alphas)), job.schedule.planner, job.runner, matrices)
    problem = Problem.of(with_weight(passes.summarize("gram", job.schedule.sweep("float32 summary"))), job.objective)
    if not len(problem.active):
        return None
    system = Float32System(DenseMatrix(problem.moments.xx), problem.penalty, job.schedule.share_factors)
    solution = problem.solve(system, alphas)
    error = system.relative_error(solution, problem.moments.y_squares(), alphas)
    # Beyond this, rounding may have lifted an eigenvalue so far that small steps would hide a large error.
    # A constant y has no error, and so says nothing of that.
    if not 0 < error.max() <= REFINABLE:
        return None
    # Float64 products would have left this share of the error.
    share = ROUNDING / system.rounding
    wanted = np.maximum(share * error, ROUNDING)
    refinement = Refinement(problem, system, replace(solution, error=share * solution.error), alphas)
    for _ in range(MOST_REFINEMENTS):
        refinement.step(passes.gradient(refinement.shifted_model()))
        steps.append("refinement")
        attempt = judged(problem, system, refinement.solution, refinement.model(), alphas)
        is_short = ~(attempt.error <= wanted)
        if not is_short.any() and attempt.excess <= 1:
            found = float(attempt.error.max()), system.rank(alphas.max()), problem.constant.tolist()
            diagnostics = Diagnostics("cholesky", solution.condition, *found, [], NEARLY_SINGULAR, problem.spreads)
            return Fit(attempt.model, diagnostics)
        if not (LEAST_GAIN * attempt.error < error)[is_short].all():
            break
        error = attempt.error
    return None
