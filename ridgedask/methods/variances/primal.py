"""Variance components from a summary. Its triangular root stands for the rows, with one more row for the intercept."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ridgedask.errors import MemoryLimitError
from ridgedask.linalg import blas
from ridgedask.linalg.moments import Moments
from ridgedask.linalg.orthogonal import QRFactor, noise_level
from ridgedask.linalg.primal import Problem
from ridgedask.linalg.systems import ROUNDING
from ridgedask.linalg.variances.contrasts import Contrasts, FixedEffects, from_kernel, from_root, has_many_targets
from ridgedask.linalg.variances.criteria import Spectrum
from ridgedask.linalg.variances.posterior import Posterior
from ridgedask.methods.base import Fit, FitSpec, Job
from ridgedask.methods.primal.fit import fit_primal, plan_primal
from ridgedask.methods.primal.passes import RowPasses
from ridgedask.methods.primal.solver import PrimalSolver
from ridgedask.methods.variances.results import FIGURE_BYTES, Variances, kept_note
from ridgedask.model import Array
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule, choose_target_blocks

# XᵀX cannot tell columns from dependent ones if they are independent by less than this.
GRAM_NOISE = 1e-7
# If the columns' norms are within this factor, the rounding of XᵀX itself outweighs that of its eigenvalues.
EVEN_SCALES = 100


def _posterior_bytes(spec: FitSpec, p: int, t: int) -> int:
    return spec.uncertainty * 8 * p * (spec.parts * (p + 2 * spec.unpenalised + 8) + 3 * t)


def with_room_for_variances(planner: Planner, spec: FitSpec, size: int) -> tuple[Planner, int]:
    """The planner for the solve, beside which the root and its vectors stay, and the peak of their SVD."""
    _, p, t = planner.shape
    planner = planner.keeping(_posterior_bytes(spec, p, t) + FIGURE_BYTES * t)
    return planner.keeping(16 * p**2), planner.solve(p, size, "qr")


@dataclass(frozen=True)
class PrimalWithVariances:
    is_tiled: bool = False

    def plan(self, planner: Planner, spec: FitSpec) -> Schedule:
        if self.is_tiled:
            raise MemoryLimitError(f"{spec.variance_option} has no tiled form.")
        return choose_target_blocks(planner.shape[2], partial(_plan, planner, spec))

    def fit(self, job: Job, alphas: Array) -> Fit:
        solver = VarianceSolver.of(job, job.schedule.share_factors)
        return replace(fit_primal(job, alphas, solver), variances=solver.variances())


def _plan(planner: Planner, spec: FitSpec, size: int) -> Schedule:
    planner, peak = with_room_for_variances(planner, spec, size)
    # "auto" alone might choose float32 products, whose spectrum no refinement could mend.
    plain = plan_primal(planner, spec if spec.is_orthogonal else replace(spec, solver="cholesky"), size)
    notes = plain.notes + [kept_note(_posterior_bytes(spec, *planner.shape[1:]))] * spec.uncertainty
    return replace(plain, client_bytes=max(plain.client_bytes, peak), notes=notes)


def _independent_rows(problem: Problem) -> tuple[Array, Array, Array]:
    """A root (rank, p) of XᵀX, the matching targets (rank, t), and the squares of y (t,) outside them."""
    if not len(problem.active):
        return np.empty((0, problem.width)), problem.moments.xy, problem.moments.y_squares()
    moments = (problem.as_root() if problem.moments.kind == "gram" else problem).moments
    root, targets, outside = moments.xx, moments.xy, moments.yy
    if problem.moments.kind == "qr":
        factor = problem.system().factorise(0.0)
        assert isinstance(factor, QRFactor)
        root, targets = factor.project(root), factor.project(targets)
        outside = outside + blas.column_squares(moments.xy - moments.xx @ factor.expand(targets))
    return problem.embed(root.T).T, targets, outside


class VarianceSolver(PrimalSolver):
    """Finds each block's variances from its summary, and then solves that summary at their alphas."""

    def __init__(self, spec: FitSpec, *arguments: Any) -> None:
        super().__init__(spec, *arguments)
        self._spec, self._blocks = spec, list[Variances]()
        # For each kind of summary: the latest root, its decomposition, and any posterior.
        self._decomposed: dict[str, tuple[Array, Contrasts, tuple[Posterior, ...]]] = {}

    def variances(self) -> Variances:
        """Of all the blocks that were solved, in their order."""
        ends = np.cumsum([len(each["alpha"]) for each in self._blocks])
        return Variances.joined([*zip(self._blocks, np.split(np.arange(ends[-1]), ends[:-1]), strict=True)], ends[-1])

    def solve(self, moments: Moments, alphas: Array, passes: RowPasses | None) -> Fit:
        found = self._estimated(moments, alphas)
        fit = super().solve(moments, found["alpha"], passes)
        if fit.summary and fit.summary.kind != moments.kind:
            # The solve needed a QR pass, whose summary has twice the digits for the variances too.
            moments, steps = fit.summary, fit.diagnostics.steps
            found = self._estimated(moments, alphas)
            if self._spec.criterion:
                fit = super().solve(moments, found["alpha"], passes)
                steps = steps + [each for each in fit.diagnostics.steps if each == "refinement"]
                fit = replace(fit, diagnostics=replace(fit.diagnostics, steps=steps))
        found["error"][:] += self._error_of_summary(moments, fit, found)
        self._blocks.append(found)
        return fit

    def _error_of_summary(self, moments: Moments, fit: Fit, found: Variances) -> Array:
        """The residuals are a difference of y and each column's part of the fit, which cancels if that is good."""
        centred = moments if self._objective.fit_intercept else moments.about_origin()
        squares = centred.y_squares() + blas.column_norms(fit.model.coef, np.sqrt(centred.x_squares())) ** 2
        residual = found["residual_variance"] * (moments.counted_rows - found["edf"])
        ratio = squares / np.where(residual > 0, residual, np.inf)
        return ROUNDING * ((ratio if moments.kind == "gram" else np.sqrt(ratio)) + fit.diagnostics.condition)

    def _estimated(self, moments: Moments, alphas: Array) -> Variances:
        objective, variance = self._objective, moments.x_squares() / moments.weight
        problem, penalty = Problem.of(moments, objective), objective.penalty(variance)
        root, y, outside = _independent_rows(problem)
        # The row of the intercept is orthogonal to the centred ones, and holds nothing of the centred y.
        root, y = (np.pad(each, ((0, int(objective.fit_intercept)), (0, 0))) for each in (root, y))
        scales = 1 / np.sqrt(np.where(penalty > 0, penalty, np.inf))
        earlier = self._decomposed.get(moments.kind)
        if earlier and np.array_equal(earlier[0], root):
            contrasts, posteriors, rotated = *earlier[1:], earlier[1].of(y)
        else:
            contrasts, posteriors, rotated = self._decompose(moments, root, scales, y)
        noise = 4 * ROUNDING if moments.kind == "gram" else noise_level(moments.rows, len(root)) ** 2
        sizes = moments.counted_rows, contrasts.fixed
        spectrum = Spectrum.of(contrasts.values, rotated, outside, noise * problem.moments.y_squares(), *sizes)
        found = Variances.of(spectrum, self._spec.criterion, alphas, float(variance @ scales**2))
        found["error"][:] = contrasts.error(found["alpha"])
        return replace(found, posteriors=tuple(replace(each, targets=np.arange(len(alphas))) for each in posteriors))

    def _decompose(
        self, moments: Moments, root: Array, scales: Array, y: Array
    ) -> tuple[Contrasts, tuple[Posterior, ...], Array]:
        is_fixed, ones, is_gram = scales == 0, int(self._objective.fit_intercept), moments.kind == "gram"
        means, unit = moments.x_mean.value * ones, np.sqrt(moments.weight)
        columns = np.hstack([root[:, is_fixed], unit * np.eye(len(root), ones, ones - len(root))])
        offsets, noise = np.pad(unit * means[is_fixed], (0, ones)), noise_level(moments.rows, len(scales))
        fixed = FixedEffects(columns, offsets * (not is_gram), GRAM_NOISE if is_gram else noise)
        z = root[:, ~is_fixed] * scales[~is_fixed]
        norms = blas.column_norms(z)
        is_even = is_gram and norms.max(initial=0.0) <= EVEN_SCALES * norms[norms > 0].min(initial=np.inf)
        if is_even and not self._spec.uncertainty and not has_many_targets(len(z), len(self._spec.alphas)):
            kernel = np.zeros((len(z), len(z)), order="F")
            blas.add_gram(kernel, z.T)
            contrasts, rotated = from_kernel(kernel, fixed, y, keeps_vectors=False)
            return contrasts, (), rotated
        contrasts, posteriors = from_root(z, fixed, is_summary=True), list[Posterior]()
        assert contrasts.right is not None
        if self._spec.uncertainty:
            values, vectors = np.zeros(z.shape[1]), np.zeros((len(scales), contrasts.right.shape[1]))
            values[: len(contrasts.values)], vectors[~is_fixed] = contrasts.values[: len(values)], contrasts.right
            nothing = np.empty(0)
            posteriors = [Posterior(nothing, values, vectors, nothing, fixed.inverse, means, scales, nothing)]
        self._decomposed[moments.kind] = root, replace(contrasts, right=None), tuple(posteriors)
        return *self._decomposed[moments.kind][1:], contrasts.of(y)
