"""The dual fit: the kernel, a central solve, and a second pass that turns its solution into w."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from ridgedask.errors import MemoryLimitError, SingularError
from ridgedask.fitting.coefficients import Coefficients, coefficients_for
from ridgedask.fitting.job import MOST_REFINEMENTS, REFINABLE, TOLERANCE, Fit, Job, tolerances
from ridgedask.fitting.kernels import Kernels
from ridgedask.graphs.passes import target_check
from ridgedask.linalg.dual import DualProgress
from ridgedask.linalg.means import centred, spreads_of
from ridgedask.model import Array, ColumnSet, Diagnostics
from ridgedask.planning.schedule import dual_solution_bytes


@dataclass
class _Gathered:
    """What a pass for the coefficients found besides them."""

    fitted: Array
    mean_term: Array
    constant: ColumnSet


def _add_coefficients(job: Job, kernels: Kernels, step: Array, coef: Coefficients, with_fitted: bool) -> _Gathered:
    """w += Zᵀ step, in the user's units."""
    view, targets = kernels.view, step.shape[1]
    dual = np.zeros((len(view.used), targets))
    dual[view.used] = step
    central = dual_solution_bytes(len(dual), len(view.block), targets, job.schedule.tiling is not None)
    gathered = _Gathered(np.zeros(step.shape), np.zeros(targets), ColumnSet.of(job.data.x.shape[1]))
    for columns, result in job.runner.stream(coef.step(view, dual, with_fitted, central)):
        run = coef.take(columns, result)
        if run.fitted is not None:
            gathered.fitted += run.fitted[view.used]
        gathered.mean_term += run.mean_term
        gathered.constant.add(run.constant)
    return gathered


def _start(kernels: Kernels, y: Array, alphas: Array) -> DualProgress:
    """The solution at the first stage that refinement can bring within the tolerance, or at the last."""
    while True:
        try:
            progress = kernels.system.start(y, alphas)
        except SingularError as singular:
            message = str(singular)
        else:
            if progress.error.max() <= REFINABLE and progress.floor.max() <= TOLERANCE:
                return progress
            message = ""
            del progress
        if not kernels.escalate():
            if message and kernels.remedy.startswith("A further pass"):
                raise MemoryLimitError(f"XXᵀ is singular to working precision at this alpha. {kernels.remedy}")
            if message:
                raise SingularError(message)
            return kernels.system.start(y, alphas)


def _converge(
    job: Job, kernels: Kernels, y: Array, alphas: Array, coef: Coefficients, intercept: Array
) -> tuple[Diagnostics, Array]:
    """Add the fit of centred y (used rows, t), refining while that helps. Also returns the primal block's part."""
    progress, previous = _start(kernels, y, alphas), np.inf
    may_refine = job.solver != "cholesky"
    for done in range(MOST_REFINEMENTS + 1):
        excess = float((progress.error / np.maximum(tolerances(alphas), progress.floor)).max())
        refine = may_refine and 1 < excess < previous / 4 and done < MOST_REFINEMENTS
        gathered = _add_coefficients(job, kernels, progress.step, coef, refine)
        intercept -= gathered.mean_term
        if not refine:
            break
        progress.correct(gathered.fitted)
        kernels.steps.append("refinement")
        previous = excess
    block = kernels.system.block
    block_coef = progress.block_coef[: len(block.columns)]
    intercept -= block.means @ block_coef
    # Where the used rows alone centred X, the column of ones has nothing to fit but the kernel's rounding.
    if kernels.view.weights[~kernels.view.used].any():
        intercept += progress.block_coef[len(block.columns) :].sum(axis=0)
    error = float(np.nan_to_num(progress.error + progress.floor, nan=np.inf, posinf=np.inf).max())
    rank, steps = kernels.system.rank(alphas.max()), list(kernels.steps)
    found = Diagnostics(kernels.solver, progress.condition, error, rank, gathered.constant, steps, kernels.remedy)
    return found, block_coef


def solve_dual(job: Job, kernels: Kernels, y: Array, alphas: Array, coef: Coefficients, targets: slice) -> Diagnostics:
    """Fill these targets of `coef` from their y (n, t), from the first stage that is accurate enough."""
    used, y_mean = kernels.view.used, np.zeros(len(alphas))
    spreads = spreads_of(y[used])
    if job.objective.fit_intercept:
        y, mean = centred(y[used], kernels.view.weights[used])
        y_mean = mean.value
    else:
        y = y[used].astype(np.float64)
    # a is of the size of y / X², which leaves float64's range long before w does. Powers of two scale exactly.
    units = np.ldexp(1.0, np.frexp(np.maximum(y.max(axis=0), -y.min(axis=0)))[1] - 1)
    y /= units
    while True:
        coef.restart(targets)
        diagnostics, block_coef = _converge(job, kernels, y, alphas, coef, coef.intercept[targets])
        if diagnostics.error <= TOLERANCE or not kernels.escalate():
            coef.finish(kernels.system.block.columns, block_coef, units)
            coef.intercept[targets] = coef.intercept[targets] * units + y_mean
            return replace(diagnostics, spreads=spreads)


def load_targets(job: Job, block: slice) -> Array:
    return job.runner.load(job.data.y, block, target_check(job.data.y, block))


def fit_dual(job: Job, alphas: Array, start: Callable[[Job, Array, Array], Kernels] = Kernels) -> Fit:
    weights, coef = job.load_weights(), coefficients_for(job)
    kernels, found = None, []
    for block in job.blocks:
        # y comes first, so that a fault in it shows before the long pass.
        y = load_targets(job, block)
        kernels = kernels or start(job, weights, weights > 0)
        found.append(solve_dual(job, kernels, y, alphas[block], coef, block))
    return Fit(coef.model(), reduce(add, found))
