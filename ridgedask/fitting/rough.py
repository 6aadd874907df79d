"""The primal fit from float32 products, refined to float64's accuracy. Where that fails, it is fitted in float64."""

from dataclasses import replace

import numpy as np

from ridgedask.errors import SingularError
from ridgedask.fitting.job import MOST_REFINEMENTS, NEARLY_SINGULAR, REFINABLE, Fit, Job
from ridgedask.fitting.primal import fit_primal, judged
from ridgedask.fitting.row_passes import RowPasses
from ridgedask.linalg.primal import Problem, Refinement
from ridgedask.linalg.rough import RoughSystem
from ridgedask.linalg.systems import ROUNDING
from ridgedask.model import Array, Diagnostics
from ridgedask.planning.passes import MATRICES

# A slower fall of the error would take more passes than float64 costs.
LEAST_GAIN = 30


def fit_rough(job: Job, alphas: Array) -> Fit:
    """Its XᵀX is no summary to continue from, so the fit has one only after falling back."""
    steps = ["float32 cholesky"]
    if fit := _refined(job, alphas, steps):
        return fit
    exact = job.schedule.planner.summaries("gram", len(alphas))
    fit = fit_primal(replace(job, schedule=replace(job.schedule, passes=[(exact, 1)])), alphas)
    return replace(fit, diagnostics=replace(fit.diagnostics, steps=steps + fit.diagnostics.steps))


def _refined(job: Job, alphas: Array, steps: list[str]) -> Fit | None:
    matrices = MATRICES["shared" if job.schedule.share_factors else "cholesky"]
    passes = RowPasses(job.data, slice(0, len(alphas)), job.schedule.planner, job.runner, matrices)
    problem = Problem.of(passes.summarize_for_fit("rough", job.schedule.passes[0][0]), job.objective)
    if not len(problem.active):
        return None
    system = RoughSystem(problem.moments.xx, problem.penalty, job.schedule.share_factors)
    try:
        solution = problem.solve(system, alphas)
    except SingularError:
        return None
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
            diagnostics = Diagnostics("cholesky", solution.condition, *found, steps, NEARLY_SINGULAR, problem.spreads)
            return Fit(attempt.model, diagnostics)
        if not (LEAST_GAIN * attempt.error < error)[is_short].all():
            break
        error = attempt.error
    return None
