"""Solve (K + alpha S⁻¹) a + b = y, where an intercept b comes with the condition Σa = 0."""

from collections.abc import Callable

import numpy as np

from ridgedask.linalg import blas
from ridgedask.linalg.factors import probes
from ridgedask.linalg.systems import ROUNDING, weighted_norms
from ridgedask.linalg.threads import threads_safe_for
from ridgedask.linalg.validation.factorised import Solved
from ridgedask.model import Array

# The square matrices that an eigendecomposition holds at its peak.
SPECTRUM_MATRICES = 5


def with_intercept(solution: Array, ones: Array, scales: Array, inverse_diagonal: Callable[[], Array]) -> Solved:
    """From A⁻¹ [y, probes] and A⁻¹ 1, where A = K + alpha S⁻¹. `ones` is (n, 1), or (n, 0) for no intercept."""
    total = ones.sum(axis=0)
    intercept = solution.sum(axis=0) / total[:, None]
    return Solved(solution - ones @ intercept, intercept, scales, lambda: (inverse_diagonal(), ones**2 @ (1 / total)))


def relative_error(solved: Solved, targets: int) -> float:
    """How far the rounding of K's entries and of the factorisation moves the worst target's a."""
    dual, response = np.hsplit(solved.dual, [targets])
    norms = blas.column_norms(dual)
    sizes = weighted_norms(solved.scales, dual) / np.where(norms > 0, norms, np.inf)
    error = ROUNDING * np.hypot.reduce(blas.column_norms(response)) * sizes.max()
    return float(error) if np.isfinite(error) else np.inf


class Spectrum:
    """An eigendecomposition, for a K + alpha S⁻¹ that is indefinite or singular. It destroys `kernel` (n, n).

    Costs about 10 n³ flops, and then serves every alpha.
    """

    def __init__(self, kernel: Array, weights: Array, fit_intercept: bool) -> None:
        self._weights, roots = weights, np.sqrt(weights)
        self._shares = np.tile(weights / weights.sum(), (int(fit_intercept), 1))
        self._row_means = self._shares @ kernel
        # The entries of an indefinite kernel can be far larger than its diagonal.
        self._sizes = np.maximum(kernel.max(axis=0), -kernel.min(axis=0))
        kernel *= roots[:, None]
        kernel *= roots
        largest = np.sqrt(blas.column_squares(kernel).sum())
        # The intercept takes the direction √s out of both sides.
        flat = np.sqrt(self._shares).T
        along = kernel @ flat
        along -= flat @ (flat.T @ along) / 2
        if fit_intercept:
            blas.add_product(kernel, np.hstack([flat, along]), np.hstack([along, flat]).T, -1.0)
        with threads_safe_for(len(kernel)):
            self._values, vectors = np.linalg.eigh(kernel)
        vectors -= flat @ (flat.T @ vectors)
        vectors *= roots[:, None]
        self._vectors, self._noise = vectors, 4 * blas.EPS * np.sqrt(len(weights)) * largest

    def _gains(self, alpha: float) -> Array:
        values = self._values + alpha
        return 1.0 / np.where(np.abs(values) > self._noise, values, np.inf)

    def dropped(self, alpha: float) -> int:
        """The directions that are lost in rounding, which a solve leaves out as least squares does."""
        return int((self._gains(alpha) == 0).sum()) - len(self._shares) * bool(alpha <= self._noise)

    def condition(self, alpha: float) -> float:
        return max(float(np.abs(self._values + alpha).max() * np.abs(self._gains(alpha)).max()), 1.0)

    def solve(self, alpha: float, y: Array) -> Solved:
        gains, scales = self._gains(alpha), np.sqrt(self._sizes + alpha / self._weights)
        right = np.hstack([y, scales[:, None] * probes(len(y))])
        dual = self._vectors @ (gains[:, None] * (self._vectors.T @ right))

        def diagonals() -> tuple[Array, Array]:
            return np.einsum("ij,ij,j->i", self._vectors, self._vectors, gains), np.zeros(len(y))

        return Solved(dual, self._shares @ right - self._row_means @ dual, scales, diagonals)
