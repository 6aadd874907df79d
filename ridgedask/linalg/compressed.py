"""The dual without squaring: X compressed to an equivalent design that fits in memory.

With Z = U Σ Vᵀ known through the QR factor of Zᵀ, the design [B | U Σ] has the same fits and the same
penalty as X. B holds the largest columns as they are, so columns in mixed units keep their digits.
"""

import numpy as np

from ridgedask.linalg import blas
from ridgedask.linalg.dual import DualProgress
from ridgedask.linalg.kernel import KernelSums
from ridgedask.linalg.orthogonal import noise_level, noise_scales, row_space
from ridgedask.linalg.systems import ROUNDING, RootSystem
from ridgedask.linalg.threads import threads_safe_for
from ridgedask.model import Array


class CompressedDesign:
    """[B | U Σ] (n, k + r) on the used rows, with its penalties. Costs an n x n SVD."""

    def __init__(self, sums: KernelSums, used: Array, features: int) -> None:
        self.block, self.noise = sums.block, noise_level(features, len(sums.matrix))
        self.unit = sums.unit
        with threads_safe_for(len(sums.matrix)):
            left, singular, _ = np.linalg.svd(sums.matrix[:, used].T, full_matrices=False)
        self._offset = np.sqrt(sums.offset_squares / max(min(features, len(left)), 1))
        kept = singular > self.noise * noise_scales(singular[:1], self._offset * np.sqrt(len(left)))
        self.left, self.singular = left[:, kept], singular[kept]
        self.values = np.hstack([sums.block.values[used], self.left * self.singular])
        self.penalty = np.append(sums.block.penalty, np.ones(len(self.singular)))

    def system(self, rows: Array, weights: Array) -> RootSystem:
        """The primal system of some centred rows (m, k + r) of the design."""
        root, width = np.sqrt(weights)[:, None] * rows, len(self.block.columns)
        norms = blas.column_norms(root)
        # Every column of U Σ carries the rounding of the largest.
        norms[width:] = norms[width:].max(initial=0.0)
        offsets = np.append(self.block.means, np.full(len(self.singular), self._offset)) * np.sqrt(weights.sum())
        return RootSystem(root, self.penalty, row_space(root, noise_scales(norms, offsets), self.penalty, self.noise))


class CompressedSystem:
    """The part of a compressed dual problem that does not depend on y."""

    def __init__(self, design: CompressedDesign, weights: Array) -> None:
        self.design, self.weights, self.block = design, weights, design.block
        self.primal = design.system(design.values, weights)

    def rank(self, alpha: float) -> int:
        return self.primal.rank(alpha)

    def start(self, y: Array, alphas: Array) -> "CompressedSolution":
        return CompressedSolution(self, y, alphas)


class CompressedSolution(DualProgress):
    """Solves in memory for [v, z], then finds w = V z as Zᵀa. Refinement brings Z w to U Σ z."""

    def __init__(self, system: CompressedSystem, y: Array, alphas: Array) -> None:
        self._design = design = system.design
        targets = np.sqrt(system.weights)[:, None] * y
        y_squares, width = blas.column_squares(targets), len(design.block.columns)
        solution = system.primal.solve(targets, y_squares, alphas)
        rotated, self._top = solution.coef[width:], design.singular.max(initial=0.0)
        step = design.left @ (rotated / design.singular[:, None])
        self._residual = design.left @ (rotated * design.singular[:, None])
        size = np.hypot(blas.column_norms(solution.coef[:width]), design.unit * blas.column_norms(rotated))
        y_norms = blas.column_norms(y)
        self._y_norms = np.where(y_norms > 0, y_norms, np.inf)
        floor = system.primal.relative_error(solution, y_squares, alphas)
        floor += ROUNDING * design.unit * self._top * blas.column_norms(step) / np.where(size > 0, size, np.inf)
        super().__init__(step, solution.coef[:width], self._misfit(step), floor, solution.condition)

    def _misfit(self, step: Array) -> Array:
        """The relative error that rounding in Zᵀ step leaves in the predictions."""
        return ROUNDING * self._top**2 * blas.column_norms(step) / self._y_norms

    def correct(self, fitted: Array) -> None:
        self._residual -= fitted
        left = self._design.left
        self.step = left @ ((left.T @ self._residual) / self._design.singular[:, None] ** 2)
        self.error = self._misfit(self.step)
