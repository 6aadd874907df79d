"""Solve a summary: by Cholesky, and only if its error is too large, refinement, a QR pass and the SVD."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from ridgedask.errors import MemoryLimitError, SingularError
from ridgedask.graphs.runner import Progress
from ridgedask.linalg.factors import SymmetricMatrix
from ridgedask.linalg.moments import Moments
from ridgedask.linalg.positive import PositiveSystem
from ridgedask.linalg.primal import Problem, Refinement
from ridgedask.linalg.systems import GramSystem, Solution, System
from ridgedask.methods.base import (
    MOST_REFINEMENTS,
    NEARLY_SINGULAR,
    NO_TILED_QR,
    NOT_ESCALATED,
    REFINABLE,
    Fit,
    FitSpec,
    Job,
    tolerances,
)
from ridgedask.methods.ladder import Ladder, does_not_fit
from ridgedask.methods.primal.passes import RowPasses, tiled_gram
from ridgedask.model import Array, Diagnostics, LinearModel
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
    """Solves summaries of one X for blocks of targets, which share its Cholesky system.

    If the summaries leave XᵀX out, `tiled_gram(problem)` forms it as tiles, when it is first needed.
    """

    def __init__(
        self,
        spec: FitSpec,
        planner: Planner,
        share_factors: bool,
        tiled_gram: Callable[[Problem], SymmetricMatrix] | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._objective, self._solver, self._planner = spec.objective, spec.solver, planner
        self._share_factors, self._tiled_gram, self._positive = share_factors, tiled_gram, spec.positive
        self._progress = progress
        self._gram_system: System | None = None

    @classmethod
    def of(cls, job: Job, share_factors: bool) -> Self:
        tiles = partial(tiled_gram, job) if job.tiles else None
        return cls(job.spec, job.schedule.planner, share_factors, tiles, job.runner.progress)

    def solve(self, moments: Moments, alphas: Array, passes: RowPasses | None) -> Fit:
        """Without `passes`, the summary is all there is."""
        problem, summary = Problem.of(moments, self._objective), None if self._tiled_gram else moments
        if not len(problem.active):
            solver = "cholesky" if self._solver == "auto" else self._solver
            found = Diagnostics(
                solver, 1.0, 0.0, 0, problem.constant.tolist(), self._steps(solver), "", problem.spreads
            )
            return Fit(problem.model(np.zeros((0, len(alphas)))), found, summary)
        if self._solver == "cholesky" and moments.kind == "qr":
            problem = replace(problem, moments=problem.moments.as_gram())
        if self._solver == "auto" and moments.kind == "gram" and not self._tiled_gram:
            return self._escalated(moments, problem, alphas, passes)
        return replace(self._on(problem, alphas, passes if self._solver == "auto" else None)[0], summary=summary)

    def _escalated(self, gram: Moments, problem: Problem, alphas: Array, passes: RowPasses | None) -> Fit:
        """From a Gram summary, from a QR pass if that falls short, and failing that from what XᵀX resolves."""
        ladder, steps = Ladder(gram, [partial(self._plan_qr, passes)] if passes else []), ["cholesky"]

        def attempt() -> tuple[Fit, float]:
            is_gram = ladder.state is gram
            fit, excess = self._on(problem if is_gram else Problem.of(ladder.state, self._objective), alphas, passes)
            steps[:] = fit.diagnostics.steps if is_gram else steps + fit.diagnostics.steps
            return Fit(fit.model, replace(fit.diagnostics, steps=steps), ladder.state), excess

        try:
            fit, excess = ladder.climb(attempt, lambda found: found[1] <= 1)
        except SingularError:
            if ladder.state is not gram:
                raise
            fit, excess = None, np.inf
        if fit is not None and (excess <= 1 or ladder.state is not gram):
            return fit
        self._gram_system = None
        if fit is None or fit.diagnostics.error > REFINABLE:
            try:
                fit = self._from_singular_gram(problem, alphas)
            except MemoryLimitError:
                if fit is None:
                    raise
        return Fit(fit.model, replace(fit.diagnostics, remedy=ladder.remedy("A QR pass", NEEDS_QR_SUMMARY)), gram)

    def _plan_qr(self, passes: RowPasses, gram: Moments) -> Callable[[], Moments]:
        self._gram_system = None
        return passes.plan_qr()

    def _system(self, problem: Problem) -> System:
        if problem.moments.kind == "qr":
            return problem.system(reveal_rank=self._solver != "qr", positive=self._positive)
        if self._gram_system is None:
            self._gram_system = (
                GramSystem(self._tiled_gram(problem), problem.penalty, self._share_factors)
                if self._tiled_gram
                else problem.system(share_factors=self._share_factors, positive=self._positive)
            )
        return self._gram_system

    def _steps(self, solver: str) -> list[str]:
        return ["tiled cholesky" if self._tiled_gram else solver]

    def _on(self, problem: Problem, alphas: Array, passes: RowPasses | None) -> tuple[Fit, float]:
        """Factorise and solve, then refine if there are `passes` and that can help."""
        system = self._system(problem)
        if isinstance(system, PositiveSystem) and self._progress:
            system.each_target = partial(self._progress.counting, "Solving each target")
        solution = problem.solve(system, alphas)
        best = judged(problem, system, solution, problem.model(solution.coef), alphas)
        name = system.name if self._solver == "auto" else self._solver
        rank = (problem.system() if self._solver == "qr" else system).rank(alphas.max())
        steps = ["qr", "svd"] if name == "svd" else self._steps(name)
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
                remedy = does_not_fit("Refinement", refused)
        remedy = NO_TILED_QR if self._tiled_gram and self._solver == "auto" else remedy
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
