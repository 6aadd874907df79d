"""The primal fit: Cholesky, and only if its error is too large, refinement, a QR pass and the SVD."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ridgedask.errors import MemoryLimitError, SingularError
from ridgedask.fitting.job import MOST_REFINEMENTS, NEARLY_SINGULAR, NOT_ESCALATED, REFINABLE, Fit, Job, tolerances
from ridgedask.fitting.row_passes import RowPasses
from ridgedask.linalg.moments import Moments
from ridgedask.linalg.primal import Problem, Refinement
from ridgedask.linalg.systems import Solution, System
from ridgedask.model import Array, Diagnostics, LinearModel, Objective
from ridgedask.planning.passes import Planner

NEEDS_QR_SUMMARY = 'A summary of XᵀX keeps half the digits. Summarise the data again with solver="qr".'
# With dependent columns and an alpha this small, refinement would fit the rounding of the stored values.
LARGEST_SINGULAR_CONDITION = 1e9
# Up to this many rows x features x targets, a pass takes a few milliseconds, so least squares is always refined.
ALWAYS_REFINED = 100_000


@dataclass(frozen=True)
class Attempt:
    """A solution, each target's relative error (t,), and how many times over its tolerance the worst is."""

    model: LinearModel
    solution: Solution
    error: Array
    excess: float


def judged(problem: Problem, system: System, solution: Solution, model: LinearModel, alphas: Array) -> Attempt:
    error = strict = system.relative_error(solution, problem.moments.y_squares(), alphas)
    if not alphas.all():
        strict = np.where(alphas > 0, error, np.maximum(error, problem.entry_error(solution)))
    return Attempt(model, solution, error, float((strict / tolerances(alphas)).max()))


class PrimalSolver:
    """Solves summaries of one X for blocks of targets, which share its Cholesky system."""

    def __init__(self, objective: Objective, solver: str, planner: Planner, share_factors: bool) -> None:
        self._objective, self._solver, self._planner, self._share_factors = objective, solver, planner, share_factors
        self._gram_system: System | None = None

    def solve(self, moments: Moments, alphas: Array, passes: RowPasses | None) -> Fit:
        """Without `passes`, the summary is all there is."""
        problem = Problem.of(moments, self._objective)
        if not len(problem.active):
            solver = "cholesky" if self._solver == "auto" else self._solver
            diagnostics = Diagnostics(solver, 1.0, 0.0, 0, problem.constant.tolist(), [solver], "", problem.spreads)
            return Fit(problem.model(np.zeros((0, len(alphas)))), diagnostics, moments)
        if self._solver == "cholesky" and moments.kind == "qr":
            problem = replace(problem, moments=problem.moments.as_gram())
        if self._solver != "auto":
            return replace(self._on(problem, alphas, None)[0], summary=moments)
        if moments.kind == "qr":
            return replace(self._on(problem, alphas, passes)[0], summary=moments)
        return self._escalating(moments, problem, alphas, passes)

    def _escalating(self, moments: Moments, problem: Problem, alphas: Array, passes: RowPasses | None) -> Fit:
        """From a Gram summary, and from a QR pass if that falls short."""
        try:
            first, excess = self._on(problem, alphas, passes)
        except SingularError:
            first, excess = None, np.inf
        if first is not None and excess <= 1:
            return replace(first, summary=moments)
        self._gram_system = None
        remedy = NEEDS_QR_SUMMARY
        if passes is not None:
            try:
                moments = passes.factorise()
            except MemoryLimitError as refused:
                remedy = f"A QR pass would help, but it does not fit. {refused}"
            else:
                fit = self._on(Problem.of(moments, self._objective), alphas, passes)[0]
                steps = (first.diagnostics.steps if first else ["cholesky"]) + fit.diagnostics.steps
                return Fit(fit.model, replace(fit.diagnostics, steps=steps), moments)
        if first is None or first.diagnostics.error > REFINABLE:
            try:
                first = self._from_singular_gram(problem, alphas)
            except MemoryLimitError:
                if first is None:
                    raise
        return Fit(first.model, replace(first.diagnostics, remedy=remedy), moments)

    def _system(self, problem: Problem) -> System:
        if problem.moments.kind == "qr":
            return problem.system(reveal_rank=self._solver != "qr")
        if self._gram_system is None:
            self._gram_system = problem.system(share_factors=self._share_factors)
        return self._gram_system

    def _on(self, problem: Problem, alphas: Array, passes: RowPasses | None) -> tuple[Fit, float]:
        """Factorise and solve, then refine if there are `passes` and that can help."""
        system = self._system(problem)
        solution = problem.solve(system, alphas)
        best = judged(problem, system, solution, problem.model(solution.coef), alphas)
        name = system.name if self._solver == "auto" else self._solver
        rank = (problem.system() if self._solver == "qr" else system).rank(alphas.max())
        steps = ["qr", "svd"] if name == "svd" else [name]
        remedy = NEARLY_SINGULAR if self._solver in ("auto", "svd") else NOT_ESCALATED
        is_gram = problem.moments.kind == "gram"
        is_deficient = is_gram and rank is not None and rank < len(problem.active)
        singular = is_deficient and solution.condition > LARGEST_SINGULAR_CONDITION
        if singular:
            best = replace(best, excess=max(best.excess, 2.0))
        elif passes is not None and (best.error.max() <= REFINABLE or not is_gram):
            is_cheap = not alphas.all() and math.prod(passes.planner.shape) <= ALWAYS_REFINED
            try:
                if best.excess > (0 if is_cheap else 1):
                    best = _refined(problem, system, best, alphas, passes, steps, is_cheap)
            except MemoryLimitError as refused:
                remedy = f"Refinement would help, but it does not fit. {refused}"
        constant, error = problem.constant.tolist(), float(best.error.max())
        found = Diagnostics(name, solution.condition, error, rank, constant, steps, remedy, problem.spreads)
        return Fit(best.model, found), best.excess

    def _from_singular_gram(self, problem: Problem, alphas: Array) -> Fit:
        """The minimum-norm fit on the directions that XᵀX resolves.

        Whether the others are dependent, or only faint, it cannot tell, so the error is unbounded.
        """
        self._planner.solve(len(problem.active), len(alphas), "singular")
        fit = self._on(problem.as_root(), alphas, None)[0]
        return replace(fit, diagnostics=replace(fit.diagnostics, error=np.inf, steps=["cholesky", "svd"], solver="svd"))


def _refined(
    problem: Problem, system: System, best: Attempt, alphas: Array, passes: RowPasses, steps: list[str], is_cheap: bool
) -> Attempt:
    refinement = Refinement(problem, system, best.solution, alphas)
    for _ in range(MOST_REFINEMENTS):
        refinement.step(passes.gradient(refinement.shifted_model(splits_twice=is_cheap)))
        steps.append("refinement")
        attempt = judged(problem, system, refinement.solution, refinement.model(), alphas)
        stalled = not attempt.excess < best.excess / 4
        best = attempt if attempt.excess < best.excess else best
        if stalled or best.excess <= 1:
            break
    return best


def fit_primal(job: Job, alphas: Array) -> Fit:
    """One pass for each block of targets, of which only the first forms XᵀX."""
    solver = PrimalSolver(job.objective, job.solver, job.schedule.planner, job.schedule.share_factors)
    sweeps = [sweep for sweep, _ in job.schedule.passes]
    kind = "qr" if job.solver in ("qr", "svd") else "gram"
    gram: Array | None = None

    def fit_block(block: slice) -> Fit:
        nonlocal gram
        passes = RowPasses(job.data, block, job.schedule.planner, job.runner)
        if gram is None:
            moments = passes.summarize_for_fit(kind, sweeps[0])
            gram = moments.xx if kind == "gram" else None
        else:
            moments = replace(passes.summarize("cross", sweeps[1]), xx=gram)
        return solver.solve(moments, alphas[block], passes)

    return job.in_blocks(fit_block)
