"""From a summary and an objective to a primal system, a model, and its refinement."""

from dataclasses import dataclass, replace

import numpy as np

from ridgedask.errors import InputError
from ridgedask.linalg import blas
from ridgedask.linalg.factors import DenseMatrix, gram_root
from ridgedask.linalg.gradient import ShiftedModel
from ridgedask.linalg.moments import Mean, Moments, QRMoments
from ridgedask.linalg.orthogonal import RowSpace, noise_level, noise_scales, row_space
from ridgedask.linalg.positive import PositiveGramSystem, PositiveRootSystem
from ridgedask.linalg.scores import LEAST_SPREAD
from ridgedask.linalg.systems import GramSystem, RootSystem, Solution, System
from ridgedask.model import Array, LinearModel, Objective


@dataclass(frozen=True)
class Problem:
    """A summary as the objective sees it: centred or not, and cut to the columns that vary and have a finite penalty.

    `moments` and `penalty` cover the `active` columns only; `width` counts all of them. `spreads` (t,) are
    about the norms of the centred targets.
    """

    moments: Moments
    penalty: Array
    active: Array
    constant: Array
    width: int
    fit_intercept: bool
    spreads: Array

    @classmethod
    def of(cls, moments: Moments, objective: Objective) -> "Problem":
        squares = moments.x_squares()
        spreads = _spreads(moments, squares)
        _check_range(moments, squares, spreads)
        penalty, constant = objective.penalty(squares / moments.weight), np.flatnonzero(squares == 0)
        if not objective.fit_intercept:
            moments = moments.about_origin()
        active = np.flatnonzero((moments.x_squares() > 0) & (penalty < np.inf))
        if len(active) < len(squares):
            moments = moments.select(active)
        return cls(moments, penalty[active], active, constant, len(squares), objective.fit_intercept, spreads)

    def system(self, reveal_rank: bool = True, share_factors: bool = False, positive: bool = False) -> System:
        """The system that suits the summary's kind. With `positive`, its solutions have no negative coefficient."""
        xx, penalty = self.moments.xx, self.penalty
        if self.moments.kind == "gram":
            return PositiveGramSystem(xx, penalty) if positive else GramSystem(DenseMatrix(xx), penalty, share_factors)
        offsets = np.sqrt(self.moments.weight) * self.moments.x_mean.value
        scales = noise_scales(np.sqrt(self.moments.x_squares()), offsets)
        noise = noise_level(self.moments.rows, len(self.active))
        space = row_space(xx, scales, penalty, noise) if reveal_rank else RowSpace(len(self.active))
        return PositiveRootSystem(xx, penalty, space, scales, noise) if positive else RootSystem(xx, penalty, space)

    def as_root(self) -> "Problem":
        """A singular XᵀX recast as a QR summary. It keeps only the half of the digits that XᵀX had."""
        gram = self.moments
        root, basic = gram_root(gram.xx)
        rotated = blas.solve_lower(np.asfortranarray(root[:, basic].T), gram.xy[basic])
        unexplained = np.maximum(gram.yy - blas.column_squares(rotated), 0.0)
        moments = QRMoments(gram.rows, gram.weight, gram.x_mean, gram.y_mean, root, rotated, unexplained)
        return replace(self, moments=moments)

    def solve(self, system: System, alphas: Array) -> Solution:
        return system.solve(self.moments.xy, self.moments.y_squares(), alphas)

    def embed(self, values: Array) -> Array:
        """values (active, ...) with zeros for the other columns."""
        if len(self.active) == self.width:
            return values
        full = np.zeros((self.width, *values.shape[1:]))
        full[self.active] = values
        return full

    def model(self, coef: Array) -> LinearModel:
        x_mean, y_mean = self.moments.x_mean, self.moments.y_mean
        intercept = (y_mean.shift - x_mean.shift @ coef) + (y_mean.remainder - x_mean.remainder @ coef)
        return LinearModel(self.embed(coef), intercept)

    def entry_error(self, solution: Solution) -> Array:
        """The worst relative error of one coefficient or the intercept (t,), for terms that matter.

        A term under a thousandth of the whole is measured against that thousandth.
        """
        norms = np.sqrt(self.moments.x_squares())
        whole = blas.column_norms(solution.coef, norms)
        sizes = np.maximum(np.abs(solution.coef), np.outer(1e-3 / norms, whole))
        worst = (solution.error / np.where(sizes > 0, sizes, 1.0)).max(axis=0, initial=0.0)
        means = self.moments.x_mean.value
        size = np.maximum(np.abs(self.model(solution.coef).intercept), 1e-3 * blas.column_norms(solution.coef, means))
        return np.maximum(worst, blas.column_norms(solution.error, means) / np.where(size > 0, size, 1.0))


def _spreads(moments: Moments, squares: Array) -> Array:
    """Where a target's squares underflow, its products with X and the remainder of its mean still show its size."""
    spreads = np.sqrt(moments.y_squares())
    norms = np.sqrt(np.where(squares > 0, squares, np.inf)) if moments.kind == "gram" else 1.0
    for target in np.flatnonzero(spreads < LEAST_SPREAD):
        along = np.abs(moments.xy[:, target] / norms).max(initial=0.0)
        spreads[target] = max(spreads[target], along, abs(moments.y_mean.remainder[target]))
    return spreads


def refuse_underflow(is_faint: Array) -> None:
    if is_faint.any():
        raise InputError(
            f"Column {is_faint.argmax()} of X varies by less than 1e-145, so its squares underflow float64. Rescale it."
        )


def _check_range(moments: Moments, squares: Array, spreads: Array) -> None:
    if not np.isfinite(moments.yy).all() or not np.isfinite(squares).all():
        raise InputError("The values are too large: their squares overflow float64. Rescale them to under 1e150.")
    # A truly constant column has no remainder and no product with y, whereas one that underflowed has.
    faint = (squares < 1e-290) & (moments.xy.any(axis=1) if moments.kind == "gram" else moments.xx.any(axis=0))
    refuse_underflow(faint)
    lost = (spreads > 0) & (spreads < 1e-305 / np.sqrt(squares[squares > 0].min(initial=np.inf)))
    if moments.kind == "gram" and lost.any():
        raise InputError("The products of X and y underflow float64. Rescale y to above 1e-140.")


def _exact_shift(mean: Mean, deviation: Array) -> Array:
    """A shift only where the values are within a factor of two of it, so that subtracting is exact."""
    return np.where(np.abs(mean.value) > 8 * deviation, mean.value, 0.0)


class Refinement:
    """Newton steps on a solution, from gradients that the caller takes on the data."""

    def __init__(self, problem: Problem, system: System, solution: Solution, alphas: Array) -> None:
        self._problem, self._system, self._alphas = problem, system, alphas
        self.solution = solution
        moments = problem.moments
        deviation = np.sqrt(moments.x_squares() / moments.weight)
        self._x_shift = _exact_shift(moments.x_mean, deviation)
        self._y_shift = _exact_shift(moments.y_mean, np.sqrt(moments.y_squares() / moments.weight))
        self._x_mean = moments.x_mean - Mean(self._x_shift, np.zeros(len(deviation)))
        self._sizes = np.hypot(deviation, self._x_mean)
        self._offset = (moments.y_mean.shift - self._y_shift) + moments.y_mean.remainder
        self._offset -= self._x_mean @ solution.coef
        # The gradient has 19 extra bits, which bounds what refinement can gain.
        self._floor = 2.0**-19 * solution.error

    def shifted_model(self, splits_twice: bool = False) -> ShiftedModel:
        embed = self._problem.embed
        coef = np.vstack([embed(self.solution.coef), self._offset])
        return ShiftedModel(embed(self._x_shift), self._y_shift, np.append(embed(self._sizes), 1.0), coef, splits_twice)

    def step(self, sums: Array) -> None:
        """Apply the step that the gradient's data term (p + 1, t) calls for."""
        problem, coef = self._problem, self.solution.coef
        gradient = sums[problem.active] - np.outer(self._x_mean, sums[-1])
        gradient -= np.outer(problem.penalty, self._alphas) * coef
        step = self._system.correct(gradient, self._alphas, coef)
        if problem.fit_intercept:
            self._offset = self._offset + (sums[-1] / problem.moments.weight - self._x_mean @ step.coef)
        coef = coef + step.coef
        error = step.error + self._floor + blas.EPS * np.abs(coef) + self._system.drift_of(coef)
        self.solution = replace(self.solution, coef=coef, error=error)

    def model(self) -> LinearModel:
        coef = self.solution.coef
        return LinearModel(self._problem.embed(coef), (self._y_shift - self._x_shift @ coef) + self._offset)
