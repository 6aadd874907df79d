"""The primal system (XᵀX + alpha diag(penalty)) w = Xᵀy, solved with an estimate of its error.

The estimate pushes random vectors the size of the rounding errors through the factor. Unlike a bound
from the condition number it sees the user's units, and it raises no false alarm on easy problems.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.factors import (
    Factor,
    FactorFamily,
    SymmetricMatrix,
    gram_rank,
    has_full_rank,
    leans_on_ridge,
    probes,
)
from ridgedask.linalg.orthogonal import QRFactor, RowSpace
from ridgedask.model import Array

# Rounding errors are taken to be this large, relative to the norms they scale with.
ROUNDING = 4 * blas.EPS
# Beyond this many distinct alphas, one eigendecomposition is cheaper than a Cholesky for each.
MOST_CHOLESKY_FACTORS = 24


@dataclass
class Solution:
    """coef (p, t) and the estimated absolute error of each entry (p, t)."""

    coef: Array
    error: Array
    condition: float


def spread(factor: Factor, noise: Array) -> Array:
    """The size of each entry of A⁻¹ e, (size,), for independent errors e of size `noise`."""
    return blas.column_norms(factor.solve(noise[:, None] * probes(factor.size)).T)


def _root_spread(factor: Factor) -> Array:
    """The size of each entry of W e, (size,), for independent errors e of size one."""
    return blas.column_norms(factor.expand(probes(factor.rank)).T)


class System(ABC):
    """The part of a primal problem that does not depend on y. `norms` (p,) are the columns' norms."""

    name: str
    factors: FactorFamily

    def __init__(self, norms: Array, penalty: Array) -> None:
        self.norms, self.penalty = norms, penalty

    @abstractmethod
    def factorise(self, alpha: float) -> Factor: ...

    @abstractmethod
    def rank(self, alpha: float) -> int | None:
        """The numerical rank of X. The factor at `alpha` may spare the work of finding it."""

    @abstractmethod
    def _solve(self, factor: Factor, alpha: float, xy: Array, y_squares: Array) -> tuple[Array, Array]: ...

    @abstractmethod
    def _solve_error(self, factor: Factor, alpha: float, coef: Array, fitted: Array) -> Array:
        """The error (p, t) that the factor's own rounding gives `coef`, where |whitened| = fitted (t,)."""

    def solve(self, xy: Array, y_squares: Array, alphas: Array) -> Solution:
        """Solve for a summary's xy, with one alpha for each of its t targets."""
        shape = len(self.norms), len(alphas)
        solution = Solution(np.empty(shape), np.empty(shape), 1.0)
        for alpha, targets, factor in self.factors.each(alphas):
            parts = self._solve(factor(), alpha, xy[:, targets], y_squares[targets])
            solution.coef[:, targets], solution.error[:, targets] = parts
            solution.condition = max(solution.condition, factor().condition)
        return solution

    def drift_of(self, coef: Array) -> Array:
        """The error (p, t) along directions that X cannot see, which refinement therefore leaves."""
        return np.broadcast_to(0.0, coef.shape)

    def correct(self, gradient: Array, alphas: Array, coef: Array) -> Solution:
        """The Newton step A⁻¹ gradient (p, t) from `coef`, with the error that will be left after it."""
        step = Solution(np.empty(gradient.shape), np.empty(gradient.shape), 1.0)
        for alpha, targets, factor in self.factors.each(alphas):
            whitened = factor().whiten(gradient[:, targets])
            step.coef[:, targets] = change = factor().expand(whitened)
            step.error[:, targets] = self._solve_error(factor(), alpha, change, blas.column_norms(whitened))
        return step

    def relative_error(self, solution: Solution, y_squares: Array, alphas: Array) -> Array:
        """Each target's error relative to its coefficients (t,), in the user's units or scaled if worse."""
        trace = self.norms @ self.norms
        # Coefficients that are exactly zero have no relative error, so they are measured against
        # a small fraction of the least that a y of this size could produce.
        least = 1e-8 * np.sqrt(y_squares) * np.sqrt(trace) / np.maximum(trace + alphas * self.penalty.sum(), 1e-300)
        worst = np.zeros(len(alphas))
        for units in (np.ones(len(self.norms)), self.norms):
            size = np.maximum(blas.column_norms(solution.coef, units), least * units.max(initial=0.0))
            worst = np.maximum(worst, blas.column_norms(solution.error, units) / np.where(size > 0, size, 1.0))
        return np.where(np.isnan(worst), np.inf, worst)


class GramSystem(System):
    """Solves from XᵀX (p, p) by Cholesky. The error grows with the square of X's condition number."""

    name = "cholesky"
    # The relative rounding error of XᵀX's entries.
    rounding = ROUNDING

    def __init__(self, gram: SymmetricMatrix, penalty: Array, share_factors: bool = False) -> None:
        super().__init__(np.sqrt(np.maximum(gram.diagonal(), 0.0)), penalty)
        self.gram, self._rank = gram, -1
        self.factors = FactorFamily(self.factorise, penalty, MOST_CHOLESKY_FACTORS if share_factors else np.inf)

    def factorise(self, alpha: float) -> Factor:
        return self.gram.factorise(alpha * self.penalty)

    def rank(self, alpha: float) -> int | None:
        if self.gram.values is None:
            return len(self.gram) if has_full_rank(self.factors.at(alpha), alpha * self.penalty) else None
        if self._rank < 0:
            may_be_singular = not has_full_rank(self.factors.at(alpha), alpha * self.penalty)
            if may_be_singular:
                self.factors.release()
            self._rank = gram_rank(self.gram.values) if may_be_singular else len(self.gram)
        return self._rank

    def _solve(self, factor: Factor, alpha: float, xy: Array, y_squares: Array) -> tuple[Array, Array]:
        whitened = factor.whiten(xy)
        coef = factor.expand(whitened)
        error = self._solve_error(factor, alpha, coef, blas.column_norms(whitened))
        error += np.outer(spread(factor, ROUNDING * self.norms), np.sqrt(y_squares))
        return coef, error

    def _solve_error(self, factor: Factor, alpha: float, coef: Array, fitted: Array) -> Array:
        scales = np.sqrt(self.norms**2 + alpha * self.penalty)
        error = np.outer(spread(factor, self.rounding * scales), blas.column_norms(coef, scales))
        if factor.slack > 1:
            error += np.outer(blas.EPS * factor.slack * _root_spread(factor), fitted)
        return error


class Float32System(GramSystem):
    """For an XᵀX whose entries off the diagonal were summed in float32."""

    rounding = float(np.finfo(np.float32).eps)

    def rank(self, alpha: float) -> int | None:
        """float32 can show only that the rank is full, so any other rank is None."""
        if leans_on_ridge(self.factors.at(alpha), alpha * self.penalty):
            self.factors.release()
            if self.gram.values is None or gram_rank(self.gram.values, self.rounding) < len(self.gram):
                return None
        return len(self.gram)


@checkpoint_key("RootSystem")
class RootSystem(System):
    """Solves from a root (m, p) of XᵀX and the matching targets (m, t), by QR on a row space."""

    def __init__(self, root: Array, penalty: Array, space: RowSpace) -> None:
        super().__init__(blas.column_norms(root), penalty)
        self.root, self.space = root, space
        self.name = "qr" if space.basis is None else "svd"
        self.factors = FactorFamily(self.factorise, penalty, np.inf)

    def factorise(self, alpha: float) -> QRFactor:
        return QRFactor(self.root, alpha * self.penalty, self.space)

    def rank(self, alpha: float) -> int:
        return self.space.rank

    def drift_of(self, coef: Array) -> Array:
        return self.space.drift_of(coef)

    def _solve(self, factor: Factor, alpha: float, xy: Array, y_squares: Array) -> tuple[Array, Array]:
        assert isinstance(factor, QRFactor)
        whitened = factor.project(xy)
        coef = factor.expand(whitened)
        outside = np.maximum(y_squares - blas.column_squares(xy) * (1 + 64 * blas.EPS), 0.0)
        residual = np.sqrt(outside + blas.column_squares(xy - self.root @ coef))
        error = self._solve_error(factor, alpha, coef, residual)
        return coef, error + self.space.drift_of(coef)

    def _solve_error(self, factor: Factor, alpha: float, coef: Array, fitted: Array) -> Array:
        first_order = np.outer(_root_spread(factor), blas.column_norms(coef, self.norms) + fitted)
        return ROUNDING * (first_order + np.outer(spread(factor, self.norms), fitted))
