"""The dual system, with a small primal block B for the columns that do not belong in the kernel:

(K + alpha S⁻¹) a + B v = y,    Bᵀa = diag(penalty) v,    w = Zᵀa.

The intercept is an unpenalised column of ones in B. That forces Σa = 0, so any constant may be added
to K, and a sub-block of K serves a fold, or a target with gaps, with no new centring.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.columns import Block, KernelSums
from ridgedask.linalg.factors import (
    Factor,
    FactorFamily,
    SymmetricMatrix,
    gram_rank,
    has_full_rank,
    probes,
)
from ridgedask.linalg.missing import row_sets
from ridgedask.linalg.moments import Mean, centred
from ridgedask.linalg.orthogonal import QRFactor, RowSpace, noise_level, noise_scales, row_space
from ridgedask.linalg.systems import MOST_CHOLESKY_FACTORS, ROUNDING, RootSystem
from ridgedask.linalg.threads import threads_safe_for
from ridgedask.model import Array


def lift_for(diagonal: Array, fit_intercept: bool) -> float:
    """A constant to add to K. It raises the zero eigenvalue that centring leaves, which would look ill-conditioned."""
    return float(np.median(diagonal)) / len(diagonal) if fit_intercept else 0.0


def finish_kernel(sums: KernelSums, used: Array, fit_intercept: bool) -> tuple[Array, float]:
    """The symmetric kernel, in the sums' own memory, and the constant that was added to it."""
    kernel = blas.mirror(sums.matrix)
    lift = lift_for(kernel.diagonal()[used], fit_intercept)
    kernel += lift
    return kernel, lift


def border_space(border: Array, offsets: Array, penalty: Array) -> RowSpace:
    """The rank is decided before whitening, whose rounding would hide faint columns and part equal ones."""
    norms = blas.column_norms(border)
    return row_space(border, noise_scales(norms, offsets * norms), penalty, noise_level(*border.shape))


class BorderedFactor:
    """Solves the system at one alpha, given the factor of K + alpha S⁻¹ and the border B (n, k).

    v is the ridge fit of the whitened y on the whitened B, so dependent covariates are harmless.
    """

    def __init__(self, factor: Factor, border: Array, penalty: Array, space: RowSpace) -> None:
        self.factor, self.space = factor, space
        self.whitened = factor.whiten(border)
        self.inner = QRFactor(self.whitened, penalty, self.space)

    def solve(self, right: Array, border_right: Array | None = None) -> tuple[Array, Array]:
        """a (n, t) and v (k, t). `border_right` (k, t) is the residual Bᵀa - penalty v of an earlier solve."""
        whitened = self.factor.whiten(right)
        projected = self.inner.project(whitened)
        if border_right is not None:
            projected += self.inner.whiten(border_right)
        block_coef = self.inner.expand(projected)
        whitened -= self.whitened @ block_coef
        return self.factor.expand(whitened), block_coef


@checkpoint_key("DualSystem")
class DualSystem:
    """The part of a dual problem that does not depend on y, on rows whose weights (n,) are positive."""

    def __init__(
        self,
        kernel: SymmetricMatrix,
        lift: float,
        block: Block,
        weights: Array,
        fit_intercept: bool,
        share_factors: bool,
        unit: float = 1.0,
    ) -> None:
        self.kernel, self.lift, self.weights, self.block = kernel, lift, weights, block
        self.fit_intercept, self.share_factors, self.unit = fit_intercept, share_factors, unit
        self.border = _with_ones(block.values, fit_intercept)
        self.border_penalty = np.append(block.penalty, np.zeros(int(fit_intercept)))
        deviations = np.sqrt(blas.column_squares(block.values) / len(weights))
        relative_means = block.means / np.where(deviations > 0, deviations, np.inf)
        self.offsets = np.append(relative_means, np.zeros(int(fit_intercept)))
        most_direct = MOST_CHOLESKY_FACTORS if share_factors else np.inf
        # A fold's own kernel also holds its test rows, which have no weight and are never factorised.
        self.factors = FactorFamily(self.factorise, 1.0 / np.where(weights > 0, weights, np.inf), most_direct)

    def centre(self, values: Array, weights: Array) -> tuple[Array, Mean]:
        """values (m, c) less their weighted mean, if there is an intercept."""
        return centred(values, weights) if self.fit_intercept else (values, Mean.zero(values.shape[1]))

    def restricted(self, weights: Array) -> "DualSystem":
        """The system of the rows whose `weights` (n,) are positive: a fold's training rows, or those of a target."""
        kept, (values, mean) = weights > 0, self.centre(self.block.values, weights)
        block = replace(self.block, means=self.block.means + mean.value, values=values[kept])
        options = self.fit_intercept, self.share_factors, self.unit
        return DualSystem(self.kernel.restricted(kept), self.lift, block, weights[kept], *options)

    def centring(self) -> Array:
        """o (n,) such that K - o[:, None] - o is the kernel of X centred on this system's rows, without the lift."""
        shares = self.weights / self.weights.sum() * self.fit_intercept
        means = (self.kernel @ shares[:, None])[:, 0]
        return means - shares @ means / 2

    def factorise(self, alpha: float) -> Factor:
        return self.kernel.factorise(alpha / self.weights)

    def bordered(self, factor: Factor) -> BorderedFactor:
        space = border_space(self.border, self.offsets, self.border_penalty)
        return BorderedFactor(factor, self.border, self.border_penalty, space)

    def rank(self, alpha: float) -> int | None:
        """The numerical rank of X, centred if there is an intercept."""
        if has_full_rank(self.factors.at(alpha), alpha / self.weights):
            return len(self.kernel) - self.fit_intercept
        if (kernel := self.kernel.values) is None:
            return None
        self.factors.release()
        norms = blas.column_norms(self.border)
        border = self.border * (np.sqrt(self.kernel.diagonal().mean() or 1.0) / np.where(norms > 0, norms, 1.0))
        whole = kernel + border @ border.T.copy() if self.block.columns.size else kernel
        return max(gram_rank(whole) - self.fit_intercept, 0)

    def size(self, dual: Array, block_coef: Array) -> Array:
        """The norm (t,) of the coefficients [unit Zᵀa, v] that a and v stand for, without the intercept."""
        sums = dual.sum(axis=0)
        squares = np.einsum("ij,ij->j", dual, self.kernel @ dual) - self.lift * sums * sums
        return np.hypot(self.unit * np.sqrt(np.abs(squares)), blas.column_norms(block_coef[: len(self.block.columns)]))

    def start(self, y: Array, alphas: Array) -> "DualSolution":
        return DualSolution(lambda: self, y, alphas)


def _with_ones(values: Array, fit_intercept: bool) -> Array:
    return np.hstack([values, np.ones((len(values), int(fit_intercept)))])


@dataclass
class DualProgress(ABC):
    """A dual solution on its way to w.

    `step` (n, t) is the part of a that w lacks so far. Once it is applied, `error` (t,) is the relative
    error that another pass could remove, and `floor` (t,) is the error that none can.
    """

    step: Array
    block_coef: Array
    error: Array
    floor: Array
    condition: float

    @abstractmethod
    def correct(self, fitted: Array) -> None:
        """Find the next step from Z Zᵀ step (n, t), as measured on the data."""


class DualSolution(DualProgress):
    """Refines w += Zᵀδa with residuals taken from w, since refining a alone cannot undo w's rounding.

    The system comes behind a call, so that several solutions can wait for one pass without a matrix each.
    """

    def __init__(self, get_system: Callable[[], DualSystem], y: Array, alphas: Array) -> None:
        system = get_system()
        targets, width = len(alphas), system.border.shape[1]
        super().__init__(np.empty(y.shape), np.zeros((width, targets)), np.empty(targets), np.empty(targets), 1.0)
        self._get_system, self._alphas = get_system, alphas
        self._residual, self._dual = y.copy(), np.zeros(y.shape)
        self._y_norms = blas.column_norms(y, np.sqrt(system.weights))
        self._advance(system)

    def correct(self, fitted: Array) -> None:
        self._residual -= fitted
        self._advance(self._get_system())

    def _advance(self, system: DualSystem) -> None:
        border_residual = system.border.T @ self._dual - system.border_penalty[:, None] * self.block_coef
        for alpha, targets, factor in system.factors.each(self._alphas):
            bordered = system.bordered(factor())
            step, block_step = bordered.solve(self._residual[:, targets], border_residual[:, targets])
            self.step[:, targets] = step
            self._dual[:, targets] += step
            self.block_coef[:, targets] += block_step
            self._residual[:, targets] -= system.border @ block_step + (alpha / system.weights)[:, None] * step
            self._estimate(system, bordered, alpha, targets, block_step)
            self.condition = max(self.condition, bordered.factor.condition)
            del bordered

    def _estimate(
        self, system: DualSystem, bordered: BorderedFactor, alpha: float, targets: Array, block_step: Array
    ) -> None:
        rows, dual, block_coef = len(self.step), self._dual[:, targets], self.block_coef[:, targets]
        row_norms = np.sqrt(system.kernel.diagonal())
        scales = np.sqrt(row_norms**2 + alpha / system.weights)

        def response(noise: Array, border_noise: Array | None = None) -> float:
            """How far the coefficients move under independent errors of these sizes in the two equations."""
            border = None if border_noise is None else border_noise[:, None] * probes(len(border_noise))
            return float(np.hypot.reduce(system.size(*bordered.solve(noise[:, None] * probes(rows), border))))

        step_size = blas.column_norms(self.step[:, targets], scales)
        error = response(scales) * bordered.factor.slack * step_size
        # Rounding in Zᵀa, in y - B v and in Bᵀa: the errors of a QR solve, which refinement leaves.
        border_norms = blas.column_norms(system.border, np.sqrt(system.weights))
        terms = self._y_norms[targets] + blas.column_norms(block_coef, border_norms)
        coef_rounding = blas.column_norms(dual, row_norms)
        floor = system.unit * coef_rounding
        floor += response(1.0 / np.sqrt(rows * system.weights)) * terms
        if system.block.columns.size:
            floor += response(np.zeros(rows), blas.column_norms(system.border)) * blas.column_norms(dual)
            floor += blas.column_norms(bordered.space.drift_of(block_coef)) / ROUNDING
            # The QR of the whitened border spreads the rounding of its largest rows over all of them, and
            # taking the border's fit out of the whitened y cancels.
            norms, evenly = blas.column_norms(bordered.whitened), probes(len(bordered.whitened)) / np.sqrt(rows)
            moved = system.size(bordered.factor.expand(evenly), bordered.inner.expand(bordered.inner.project(evenly)))
            error += np.hypot.reduce(moved) * blas.column_norms(block_step, norms)
            error += response(np.zeros(rows), norms / np.sqrt(rows)) * step_size
        least = 1e-8 * self._y_norms[targets] * np.sqrt(system.weights @ row_norms**2) / (system.weights @ scales**2)
        size = np.maximum(system.size(dual, block_coef), system.unit * least)
        size = np.where(size > 0, size, np.inf)
        floor = np.maximum(floor / size, self._largest_row_error(row_norms, coef_rounding, targets, system.weights))
        self.error[targets], self.floor[targets] = ROUNDING * error / size, ROUNDING * floor

    def _largest_row_error(self, row_norms: Array, coef_rounding: Array, targets: Array, weights: Array) -> Array:
        """The relative error (t,) of the largest row's prediction, in units of ROUNDING.

        A row with one huge cell multiplies the rounding of a tiny coefficient, which the norm of w does not show.
        Centring spreads such a cell over all rows, so only a fit with no intercept has a row that stands out this far.
        """
        largest, y_sizes = row_norms.max(), self._y_norms[targets] / np.sqrt(weights.sum())
        excess = largest / np.median(row_norms[row_norms > 0]) if largest > 0 else 0.0
        error: Array = np.minimum(excess, largest * (coef_rounding / np.where(y_sizes > 0, y_sizes, np.inf)))
        return error


class SharedSolution(DualProgress):
    """For an uncentred y (n, t) with NaN in its gaps. Each set of rows is solved on its own block of the kernel.

    A step is 0 in the gaps, so one pass serves all targets. The coefficient of the ones makes up for each set's means.
    """

    def __init__(self, system: DualSystem, y: Array, alphas: Array) -> None:
        count, width = len(alphas), system.border.shape[1]
        super().__init__(np.zeros(y.shape), np.zeros((width, count)), np.empty(count), np.empty(count), 1.0)
        self._sets: list[tuple[Array, Array, Array, Array, DualSolution]] = []
        for rows, targets in row_sets(y):
            weights = system.weights * rows
            own, y_mean = system.centre(y[np.ix_(rows, targets)], weights[rows])
            block_mean = system.centre(system.block.values, weights)[1]
            solution = DualSolution(partial(system.restricted, weights), own, alphas[targets])
            self._sets.append((rows, targets, y_mean.value, block_mean.value, solution))
        self._gather()

    def correct(self, fitted: Array) -> None:
        for rows, targets, *_, solution in self._sets:
            solution.correct(fitted[np.ix_(rows, targets)])
        self._gather()

    def _gather(self) -> None:
        for rows, targets, y_mean, block_mean, own in self._sets:
            self.step[np.ix_(rows, targets)], self.block_coef[:, targets] = own.step, own.block_coef
            self.block_coef[len(block_mean) :, targets] += y_mean - block_mean @ own.block_coef[: len(block_mean)]
            self.error[targets], self.floor[targets] = own.error, own.floor
            self.condition = max(self.condition, own.condition)


@checkpoint_key("CompressedDesign")
class CompressedDesign:
    """X compressed, without squaring, to [B | U Σ] (n, k + r) on the used rows. Costs an n x n SVD.

    With Z = U Σ Vᵀ known through the QR factor of Zᵀ, this design has the same fits and the same penalty as X.
    B holds the largest columns as they are, so columns in mixed units keep their digits.
    """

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


@checkpoint_key("CompressedSystem")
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
