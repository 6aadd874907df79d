"""Plan and run the dual at given alphas, refining the solution while its passes for the coefficients show an error."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from operator import add

import numpy as np

from ridgedask.errors import MemoryLimitError, SingularError
from ridgedask.linalg.columns import ColumnView
from ridgedask.linalg.dual import DualProgress, DualSystem
from ridgedask.linalg.moments import centred, spreads_of
from ridgedask.methods.base import MOST_REFINEMENTS, REFINABLE, TOLERANCE, Fit, FitSpec, Job, tolerances
from ridgedask.methods.dual.coefficients import Coefficients, coefficients_for, plan_coefficients
from ridgedask.methods.dual.stages import DualStage, dual_ladder, plan_columns, plan_kernel, view_for
from ridgedask.methods.ladder import Ladder, does_not_fit
from ridgedask.model import Array, ColumnSet, Diagnostics
from ridgedask.planning.layout import regular_edges
from ridgedask.planning.passes import MATRICES, Planner
from ridgedask.planning.schedule import Schedule, Step, tiled_schedule
from ridgedask.planning.sparse import search_notes
from ridgedask.planning.tiling import right_side_bytes


def plan_dual(planner: Planner, spec: FitSpec, size: int) -> Schedule:
    """For `size` targets at a time."""
    n, p, t = planner.shape
    edges = regular_edges(t, size)
    block = min(spec.unpenalised + (2 * n if spec.is_orthogonal else 0), p)
    # A block of columns is solved by QR, as a primal problem of its own.
    side = n + block if spec.is_orthogonal else max(n, 2 * block)
    solving = planner.keeping(planner.y.decoding_bytes + row_set_bytes(n, spec, size))
    client_bytes, share_factors = solving.client_solve(side, size, spec.is_orthogonal, spec.distinct_alphas)
    passes = {"kernel": Step(plan_kernel(planner, spec.objective, False, spec.unpenalised))}
    if spec.is_orthogonal:
        passes["qr"] = Step(plan_kernel(planner, spec.objective, True, block))
    gathering = plan_coefficients(planner, size, _solution_bytes(n, block, size, spec))
    passes["coefficients"] = Step(gathering, len(edges) - 1)
    notes = search_notes(planner.x, passes.values())
    return Schedule("dual", planner, edges, passes, client_bytes, share_factors, notes=notes)


def plan_tiled_dual(planner: Planner, spec: FitSpec, size: int, triangles: int = 2) -> Schedule:
    """A pass for the columns' means and scales, one for the tiles of XXᵀ, and those for the coefficients."""
    (n, p, _), block = planner.shape, spec.unpenalised
    needed = right_side_bytes(n, size) + 24 * p + 8 * n * MATRICES["qr"] * block + planner.y.decoding_bytes
    needed += row_set_bytes(n, spec, size, is_tiled=True)
    tiled = tiled_schedule(planner, "dual", size, needed, triangles, spec.distinct_alphas)
    gathering = plan_coefficients(tiled.planner, size, _solution_bytes(n, block, size, spec, is_tiled=True))
    passes = {"columns": Step(plan_columns(tiled.planner.keeping(24 * p), block))} | tiled.passes
    return replace(tiled, passes=passes | {"coefficients": Step(gathering, len(tiled.targets) - 1)})


def row_set_bytes(n: int, spec: FitSpec, targets: int, is_tiled: bool = False) -> int:
    """What sharing a kernel adds: one set's block of it at a time, and each set's rows and solution."""
    return 8 * n * ((0 if is_tiled else n) + 3 * targets) * (spec.row_sets > 1)


def _solution_bytes(n: int, block: int, targets: int, spec: FitSpec, is_tiled: bool = False) -> int:
    """What the client keeps while the coefficients are gathered: the kernel, its factor and the solution."""
    return 8 * n * ((0 if is_tiled else 2 * n) + 4 * block + (8 if spec.row_sets > 1 else 5) * targets)


def target_loader(job: Job) -> Callable[[int], Array]:
    """Loads a block of y by its number, and keeps the latest. It loads the first now, to show a fault early."""
    load = lru_cache(1)(lambda index: job.load_targets(job.blocks[index]))
    load(0)
    return load


def fit_dual(job: Job, alphas: Array) -> Fit:
    weights, targets = job.load_weights(), target_loader(job)
    return fit_blocks(job, dual_ladder(job, view_for(job, weights, weights > 0)), targets, alphas)


def fit_blocks(job: Job, ladder: Ladder[DualStage], targets: Callable[[int], Array], alphas: Array) -> Fit:
    """One kernel serves each block of targets in turn."""
    coef, found = coefficients_for(job), []
    for index, block in enumerate(job.blocks):
        found.append(solve_dual(job, ladder, targets(index), alphas[block], coef, block))
    return Fit(coef.model(), reduce(add, found))


def solve_dual(
    job: Job,
    ladder: Ladder[DualStage],
    y: Array,
    alphas: Array,
    coef: Coefficients,
    targets: slice,
    rank: int | None = None,
) -> Diagnostics:
    """Fill these targets of `coef` from their y (n, t), from the first stage that is accurate enough.

    A caller that knows X's `rank` at the present stage spares a factorisation.
    """
    view, y_mean = ladder.state.view, np.zeros(len(alphas))
    spreads = spreads_of(y[view.used])
    if job.objective.fit_intercept and not view.is_shared:
        # A checkpoint knows the next pass by the solution's bits, and the first release rounded as NumPy does.
        right, mean = centred(y[view.used], view.weights[view.used], may_be_native=False)
        y_mean = mean.value
    else:
        right = y[view.used].astype(np.float64)
    # a is of the size of y / X², which leaves float64's range long before w does. Powers of two scale exactly.
    units = np.ldexp(1.0, np.frexp(np.maximum(np.fmax.reduce(right), -np.fmin.reduce(right)))[1] - 1)
    right /= units

    def attempt() -> tuple[Diagnostics, Array]:
        coef.restart(targets)
        return _converge(job, ladder, right, alphas, coef, coef.intercept[targets])

    diagnostics, block_coef = ladder.climb(attempt, lambda found: found[0].error <= TOLERANCE)
    coef.finish(ladder.state.system.block.columns, block_coef, units)
    coef.intercept[targets] = coef.intercept[targets] * units + y_mean
    if rank is None or ladder.state.view is not view:
        # Where the targets have different rows, this is the rank of the first one's.
        rank = next(ladder.state.by_rows(y))[1].system.rank(alphas.max())
    return replace(diagnostics, rank=rank, spreads=spreads)


def _start(ladder: Ladder[DualStage], y: Array, alphas: Array) -> DualProgress:
    """The solution at the first stage that refinement can bring within the tolerance, or at the last."""
    try:
        return ladder.climb(
            lambda: ladder.state.start(y, alphas),
            lambda found: found.error.max() <= REFINABLE and found.floor.max() <= TOLERANCE,
        )
    except SingularError:
        if not ladder.refusal:
            raise
        remedy = does_not_fit("A further pass", ladder.refusal)
        raise MemoryLimitError(f"XXᵀ is singular to working precision at this alpha. {remedy}") from None


def _converge(
    job: Job, ladder: Ladder[DualStage], y: Array, alphas: Array, coef: Coefficients, intercept: Array
) -> tuple[Diagnostics, Array]:
    """Add the fit of y (used rows, t), refining while that helps. Also returns the primal block's part."""
    progress, previous = _start(ladder, y, alphas), np.inf
    stage, solver = ladder.state, job.spec.solver
    may_refine = solver != "cholesky"
    for done in range(MOST_REFINEMENTS + 1):
        excess = float((progress.error / np.maximum(tolerances(alphas), progress.floor)).max())
        refine = may_refine and 1 < excess < previous / 4 and done < MOST_REFINEMENTS
        gathered = _add_coefficients(job, stage.view, progress.step, coef, refine)
        intercept -= gathered.mean_term
        if not refine:
            break
        progress.correct(gathered.fitted)
        stage.steps.append("refinement")
        previous = excess
    block = stage.system.block
    block_coef = progress.block_coef[: len(block.columns)]
    intercept -= block.means @ block_coef
    # Where the targets' own rows centred X, the column of ones has nothing to fit but the kernel's rounding.
    if stage.view.is_shared:
        intercept += progress.block_coef[len(block.columns) :].sum(axis=0)
    error = float(np.nan_to_num(progress.error + progress.floor, nan=np.inf, posinf=np.inf).max())
    if solver == "auto":
        solver = "cholesky" if isinstance(stage.system, DualSystem) else "svd"
    remedy = ladder.remedy("A further pass", job.remedy)
    return Diagnostics(
        solver, progress.condition, error, None, gathered.constant, list(stage.steps), remedy
    ), block_coef


@dataclass
class _Gathered:
    """What a pass for the coefficients found besides them."""

    fitted: Array
    mean_term: Array
    constant: ColumnSet


def _add_coefficients(job: Job, view: ColumnView, step: Array, coef: Coefficients, with_fitted: bool) -> _Gathered:
    """w += Zᵀ step, in the user's units."""
    targets = step.shape[1]
    dual = np.zeros((len(view.used), targets))
    dual[view.used] = step
    client_bytes = _solution_bytes(len(dual), len(view.block), targets, job.spec, job.schedule.tiling is not None)
    gathered = _Gathered(np.zeros(step.shape), np.zeros(targets), ColumnSet.of(job.data.x.shape[1]))
    for columns, result in job.runner.stream(coef.step(view, dual, with_fitted, client_bytes)):
        run = coef.take(columns, result)
        if run.fitted is not None:
            gathered.fitted += run.fitted[view.used]
        gathered.mean_term += run.mean_term
        gathered.constant.add(run.constant)
    return gathered
