"""The primal system under the constraint w >= 0, solved exactly by an active-set method.

The answer is the ordinary fit on some of the columns, its support. It is optimal when no other column has a positive
slope, xᵀ residual. So each step solves an ordinary system, which also gives the estimate of the error. A column whose
slope is zero to within rounding might belong to the support, so it counts in that estimate too.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ridgedask.linalg import blas
from ridgedask.linalg.factors import DenseMatrix, gram_rank, probes
from ridgedask.linalg.orthogonal import RowSpace, row_space
from ridgedask.linalg.systems import ROUNDING, GramSystem, RootSystem, Solution, System
from ridgedask.model import Array

# Sweeps of coordinate descent that guess the supports. On easy data they leave one or two factorisations to do.
SWEEPS = 10
# The shares of a step that are tried when the whole step would make coefficients negative.
SHARES = 0.5 ** np.arange(8)
# A value counts as zero until it is this many times its estimated rounding error.
MARGIN = 4
# Only rounding can lead to more rounds that get nowhere, or to more rounds for each feature, than these.
MOST_STALLS, MOST_ROUNDS = 3, 10


@dataclass(frozen=True)
class _Target:
    """One column of a summary's xy, with its sum of squares and its alpha."""

    xy: Array
    squares: float
    alpha: float


class PositiveSystem(System):
    """Each target costs a few factorisations of the size of its support. Sets of columns are masks (p,)."""

    # The size of the rounding error in each column of X, (p,).
    _noise: Array
    # Gives the indices of this many targets. They take long in all, so a caller may put a progress bar here.
    each_target: Callable[[int], Iterable[int]] = range

    @abstractmethod
    def _restricted(self, columns: Array) -> System:
        """The unconstrained system of these columns."""

    @abstractmethod
    def _right_side(self, xy: Array, columns: Array) -> Array:
        """The xy that their system takes."""

    @abstractmethod
    def _normal_equations(self, xy: Array) -> tuple[Array, Array]:
        """XᵀX, column-major, and Xᵀy."""

    @abstractmethod
    def _slopes(self, xy: Array | float, coef: Array) -> Array:
        """Xᵀ (y - X coef)."""

    def _second_look(self, target: _Target, system: System, fit: Solution, doubtful: Array) -> tuple[Array, Array]:
        """For the `doubtful` columns: the sign of each slope, or 0 if it is not known; and which should stay out."""
        return np.zeros(doubtful.sum()), np.zeros(doubtful.sum(), bool)

    def solve(self, xy: Array, y_squares: Array, alphas: Array) -> Solution:
        targets = self.each_target(len(alphas))
        coef = _guess(*self._normal_equations(xy), self.penalty, alphas)
        solution = Solution(coef, np.zeros(coef.shape), 1.0)
        self._candidates, self._drift = np.zeros(coef.shape, bool), np.zeros(coef.shape)
        for k in targets:
            found, self._candidates[:, k], self._drift[:, k] = self._optimum(
                _Target(xy[:, k], y_squares[k], alphas[k]), coef[:, k]
            )
            coef[:, k], solution.error[:, k] = found.coef, found.error
            solution.condition = max(solution.condition, found.condition)
        return solution

    def drift_of(self, coef: Array) -> Array:
        return self._drift

    def correct(self, gradient: Array, alphas: Array, coef: Array) -> Solution:
        """The step keeps to each support. Whatever it shows to be wrong with a support counts as error."""
        step = Solution(np.zeros(coef.shape), np.zeros(coef.shape), 1.0)
        for k in self.each_target(len(alphas)):
            support, own, error, alpha = coef[:, k] > 0, step.coef[:, k], step.error[:, k], alphas[k]
            system = self._restricted(support)
            if support.any():
                found = system.correct(gradient[support, k, None], alphas[[k]], coef[support, k, None])
                own[support], error[support] = found.coef[:, 0], found.error[:, 0]
            noise = self._slope_noise(system, support, alpha) * self._size(0.0, own)
            rising = np.maximum(gradient[:, k] + self._slopes(0.0, own) + noise, 0.0) * ~support
            del system
            if rising.any():
                columns = self._candidates[:, k] | (rising > 0)
                error[columns] += np.abs(self._restricted(columns).factorise(alpha).solve(rising[columns, None])[:, 0])
            error += np.maximum(-(coef[:, k] + own), 0.0)
            np.maximum(own, -coef[:, k], out=own)
        return step

    def _fit(self, target: _Target, columns: Array) -> tuple[System, Solution]:
        """The unconstrained fit on these columns, as vectors (p,) with zeros for the others."""
        system, fit = self._restricted(columns), Solution(np.zeros(len(columns)), np.zeros(len(columns)), 1.0)
        if columns.any():
            xy = self._right_side(target.xy, columns)[:, None]
            found = system.solve(xy, np.array([target.squares]), np.array([target.alpha]))
            fit.coef[columns], fit.error[columns], fit.condition = found.coef[:, 0], found.error[:, 0], found.condition
        return system, fit

    def _optimum(self, target: _Target, guess: Array) -> tuple[Solution, Array, Array]:
        """The fit, the columns that are or may be in its support, and the error that refinement cannot see.

        Each round lets some columns in and lowers the objective, so only rounding can bring a support back. Then
        they enter one at a time, as in Lawson and Hanson's method. If that fails too, the step left counts as error.
        """
        coef, columns, seen, stalls, is_tied = np.zeros(len(guess)), guess > 0, set[bytes](), 0, False
        while True:
            system, fit = self._descend(target, coef, columns)
            support, slopes = fit.coef > 0, self._slopes(target.xy, fit.coef)
            noise = self._slope_noise(system, support, target.alpha) * self._size(target.squares, fit.coef)
            candidates, entering = support | (slopes > -noise), ~support & (slopes > noise)
            key = np.packbits(support).tobytes()
            has_stalled = key in seen or (is_tied and np.abs(fit.coef - coef).max() <= MARGIN * fit.error.max())
            # On nearly dependent columns few of those that enter stay, and the rest only make the systems larger.
            most = 1 if has_stalled else 2 * np.count_nonzero(support & (coef == 0)) + 2
            coef, stalls, is_tied = fit.coef, stalls + has_stalled, False
            seen.add(key)
            if not entering.any() and (doubtful := candidates & ~support).any():
                signs, stays_out = self._second_look(target, system, fit, doubtful)
                is_tied = not (signs > 0).any()
                candidates[doubtful], entering[doubtful] = (
                    signs >= 0,
                    (signs == 0) & ~stays_out if is_tied else signs > 0,
                )
            is_stuck = stalls > MOST_STALLS or len(seen) > MOST_ROUNDS * len(coef)
            if is_tied or is_stuck or not entering.any():
                wider = fit
                if (candidates != support).any():
                    del system
                    system, wider = self._fit(target, candidates)
                gap, drift = np.abs(wider.coef - coef) * entering.any(), np.zeros(len(coef))
                if is_stuck or (gap <= MARGIN * wider.error).all():
                    if system.name == "svd":
                        drift[candidates] = gap[candidates] + system.drift_of(wider.coef[candidates, None])[:, 0]
                    return Solution(coef, np.maximum(fit.error, wider.error) + gap, wider.condition), candidates, drift
            del system
            if not is_tied:
                entering[np.argsort(np.where(entering, -slopes / self.norms, np.inf))[most:]] = False
            columns = support | entering

    def _descend(self, target: _Target, coef: Array, columns: Array) -> tuple[System, Solution]:
        """From coef >= 0, downhill to a fit that is positive on all its columns. Each step drops at least one."""
        while True:
            system, fit = self._fit(target, columns)
            if not (falling := columns & (fit.coef <= 0)).any():
                return system, fit
            del system
            # The share of the step at which each coefficient reaches zero. Going to the first of them is always safe.
            reach = np.where(falling, 0.0, np.inf)
            np.divide(coef, coef - fit.coef, out=reach, where=falling & (coef > 0))
            shares, ridge = np.append(reach.min(), SHARES[reach.min() < SHARES]), target.alpha * self.penalty
            points = np.maximum(coef[:, None] + np.outer(fit.coef - coef, shares), 0.0) * (reach[:, None] > shares)
            steps, slopes = points - coef[:, None], self._slopes(target.xy, coef) - ridge * coef
            gains = (steps * (2 * slopes[:, None] + self._slopes(0.0, steps) - ridge[:, None] * steps)).sum(axis=0)
            gains[1:] -= 2 * self._size(target.squares, coef) * (self._noise @ np.abs(steps[:, 1:]))
            best = gains.argmax()
            coef, columns = points[:, best], columns & (reach > shares[best])

    def _size(self, y_squares: float, coef: Array) -> float:
        """Of the terms whose difference is the residual."""
        return float(np.sqrt(y_squares) + blas.column_norms(coef[:, None], self.norms)[0])

    def _slope_noise(self, system: System, support: Array, alpha: float) -> Array:
        """The error of each slope, its own and what it inherits from the coefficients, as a multiple of `_size`."""
        moved = self._noise[:, None] * probes(len(support)) * support[:, None]
        if support.any():
            moved[support] = system.factors.at(alpha).solve(moved[support])
        return self._noise + blas.column_norms(self._slopes(0.0, moved).T)


def _guess(gram: Array, xy: Array, penalty: Array, alphas: Array) -> Array:
    """Coordinate descent for all targets at once. Costs 2 p² t flops a sweep."""
    coef = np.zeros(xy.shape)
    for _ in range(SWEEPS):
        for j, column in enumerate(gram.T):
            coef[j] = 0.0
            coef[j] = np.maximum(xy[j] - column @ coef, 0.0) / (column[j] + alphas * penalty[j])
    return coef


class PositiveGramSystem(PositiveSystem, GramSystem):
    def __init__(self, gram: Array, penalty: Array) -> None:
        super().__init__(DenseMatrix(gram), penalty)
        self._gram, self._noise = gram, MARGIN * ROUNDING * self.norms

    def rank(self, alpha: float) -> int:
        """All the columns together are never factorised, so they may well be dependent."""
        if self._rank < 0:
            self._rank = gram_rank(self._gram)
        return self._rank

    def _restricted(self, columns: Array) -> System:
        # The transpose of this symmetric matrix is the same matrix, in the order that is quick to gather.
        return GramSystem(DenseMatrix(self._gram.T[np.ix_(columns, columns)].T), self.penalty[columns])

    def _right_side(self, xy: Array, columns: Array) -> Array:
        return xy[columns]

    def _normal_equations(self, xy: Array) -> tuple[Array, Array]:
        return self._gram, xy

    def _slopes(self, xy: Array | float, coef: Array) -> Array:
        return xy - self._gram @ coef


class PositiveRootSystem(PositiveSystem, RootSystem):
    """Where dependent columns allow several optima, it finds the one of least penalty.

    `scales` (p,) and `noise` decide the rank of any set of columns, as in `row_space`.
    """

    def __init__(self, root: Array, penalty: Array, space: RowSpace, scales: Array, noise: float) -> None:
        super().__init__(root, penalty, space)
        self._scales, self._level = scales, noise
        self._noise = MARGIN * ROUNDING * self.norms if space.basis is None else noise * scales

    def _restricted(self, columns: Array) -> System:
        root, penalty = self.root[:, columns], self.penalty[columns]
        if self.space.basis is None:
            return RootSystem(root, penalty, RowSpace(len(penalty)))
        return RootSystem(root, penalty, row_space(root, self._scales[columns], penalty, self._level))

    def _right_side(self, xy: Array, columns: Array) -> Array:
        return xy

    def _normal_equations(self, xy: Array) -> tuple[Array, Array]:
        return (self.root.T @ self.root).T, self.root.T @ xy

    def _slopes(self, xy: Array | float, coef: Array) -> Array:
        return self.root.T @ (xy - self.root @ coef)

    def _second_look(self, target: _Target, system: System, fit: Solution, doubtful: Array) -> tuple[Array, Array]:
        """The plain slope keeps half the digits. That of the part of a column that the support leaves keeps them all.

        If even that is zero, the column should enter only if it would lower the penalty: first the user's, and then
        the norm of the unpenalised coefficients.
        """
        if not (support := fit.coef > 0).any():
            return super()._second_look(target, system, fit, doubtful)
        coef, others, penalty = fit.coef[support], self.root[:, doubtful], self.penalty[support]
        mix = system.solve(others, self.norms[doubtful] ** 2, np.full(doubtful.sum(), target.alpha))
        left, residual = others - self.root[:, support] @ mix.coef, target.xy - self.root @ fit.coef
        slopes = residual @ left + target.alpha * (penalty * coef) @ mix.coef
        outside = max(target.squares - (target.xy @ target.xy) * (1 + 64 * blas.EPS), 0.0)
        column_noise = self._noise[doubtful] + blas.column_norms(mix.coef, self._noise[support])
        residual_noise = MARGIN * ROUNDING * np.sqrt(target.squares) + self._noise @ fit.coef
        noise = column_noise * (np.sqrt(outside + residual @ residual) + residual_noise)
        noise += blas.column_norms(left) * residual_noise
        saving = np.zeros(len(slopes))
        for weights in (penalty, penalty == 0):
            unsure = (weights * coef) @ mix.error + (weights * fit.error[support]) @ np.abs(mix.coef)
            saving = np.where(saving, saving, _sign((weights * coef) @ mix.coef, MARGIN * unsure))
        return _sign(slopes, noise), saving < 0


def _sign(values: Array, noise: Array) -> Array:
    """0 for a value within its noise."""
    return np.where(np.abs(values) > noise, np.sign(values), 0.0)
