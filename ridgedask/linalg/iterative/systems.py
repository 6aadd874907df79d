"""The system (M + αI) x = b of each form, known only by its products, and the bound on the error of a solution.

Z is √S X D^(−1/2), less its projection on the intercept and the unpenalised columns, which eliminates those exactly.
The primal has M = ZᵀZ, and x is z = D^(1/2) w. The dual has M = ZZᵀ, and z = Zᵀx. As M has no negative eigenvalue,
a residual r leaves an error in z of at most |r| / α in the primal, and |r| / (2 √α) in the dual.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

import numpy as np

from ridgedask.keys import checkpoint_key
from ridgedask.linalg.blas import column_norms
from ridgedask.linalg.iterative.slabs import Targets
from ridgedask.linalg.moments import Mean, Moments
from ridgedask.linalg.primal import Problem, refuse_underflow
from ridgedask.linalg.systems import ROUNDING
from ridgedask.model import Array, Objective

# The rounding of the variances and the scales moves z by less than this share.
SCALING_ERROR = 64 * ROUNDING


def shift_for(weight: float, mean: Mean, squares: Array, objective: Objective) -> Array:
    """What is subtracted from each column (p,) as it is multiplied: its mean, if products would cancel otherwise."""
    return np.where(np.abs(mean.value) > 2 * np.sqrt(squares / weight), mean.value, 0.0) * objective.fit_intercept


def _whitener(unpenalised: Moments | None, fit_intercept: bool) -> tuple[Array, float]:
    """W (u, rank) that makes the centred unpenalised columns orthonormal, and about their condition number.

    If they are dependent, it gives the coefficients of least norm, as the direct solvers do.
    """
    if unpenalised is None:
        return np.empty((0, 0)), 1.0
    problem = Problem.of(unpenalised, Objective(fit_intercept, False, np.zeros(len(unpenalised.xx))))
    if not len(problem.active):
        return np.empty((problem.width, 0)), 1.0
    factor = (system := problem.system()).factorise(0.0)
    whitener = factor.expand(np.eye(factor.rank))
    return problem.embed(whitener), max(float(np.linalg.norm(system.norms[:, None] * whitener)), 1.0)


@dataclass(frozen=True)
class Fold:
    """How one set of weights centres and scales the columns.

    `means` (p,) are those of the shifted columns, or 0 without an intercept. `scales` (p,) are D^(−1/2), or 0 for a
    column that is unpenalised or has nothing to fit. `diagonal` (p,) is that of ZᵀZ, were no column unpenalised, and
    `norm` is the Frobenius norm of Z as it is multiplied: shifted, but not centred.
    """

    weight: float
    means: Array
    scales: Array
    diagonal: Array
    norm: float
    is_constant: Array
    whitener: Array
    condition: float

    @classmethod
    def of(
        cls, weight: float, mean: Mean, squares: Array, unpenalised: Moments | None, objective: Objective, shift: Array
    ) -> Self:
        refuse_underflow((squares < 1e-290) & (mean.remainder != 0))
        penalty, means = objective.penalty(squares / weight), (mean.shift - shift) + mean.remainder
        raw = squares + weight * means**2
        fitted = squares if objective.fit_intercept else raw
        scales = 1 / np.sqrt(np.where((penalty > 0) & (fitted > 0), penalty, np.inf))
        sizes = fitted * scales**2, float(np.sqrt(raw @ scales**2)), squares == 0
        return cls(
            weight, means * objective.fit_intercept, scales, *sizes, *_whitener(unpenalised, objective.fit_intercept)
        )


@checkpoint_key("Columns")
@dataclass(frozen=True)
class Columns:
    """k systems that share each pass. Each has a fold, in rising order, an alpha, and one of the targets of `y`."""

    folds: Array
    alphas: Array
    targets: Array
    y: Targets | None = None

    @classmethod
    def of_fold(cls, fold: int, count: int) -> Self:
        """For products that belong to no system."""
        return cls(np.full(count, fold), np.zeros(count), np.zeros(count, np.intp))

    def __getitem__(self, chosen: Array) -> Self:
        return replace(self, folds=self.folds[chosen], alphas=self.alphas[chosen], targets=self.targets[chosen])

    def by_fold(self) -> Iterator[tuple[int, slice]]:
        stop = 0
        for fold, members in groupby(self.folds.tolist()):
            yield fold, slice(stop, stop := stop + len(list(members)))


@dataclass(frozen=True)
class Accuracy:
    """For each column: the `bound` on the coefficients' relative error, and the `floor` that rounding adds to it.

    A residual r adds about `rate` |r| / |x| to that floor, so one with a norm under `negligible` adds next to nothing.
    """

    bound: Array
    floor: Array
    rate: Array
    negligible: Array


@dataclass(frozen=True)
class Models:
    """Each column's model of the scaled y, from the shifted X.

    `vectors` are the primal's coefficients, or what the dual multiplies by D⁻¹Xᵀ for those that are penalised. The dual
    also has the `fitted` values (n, k), without the `offsets` (k,).
    """

    vectors: Array
    unpenalised: Array
    offsets: Array
    fitted: Array | None = None


class System(ABC):
    """`diagonals` has about the diagonal of M for each fold. `multiply` takes a pass over X."""

    diagonals: list[Array]

    def __init__(
        self, folds: list[Fold], unpenalised: Array, fit_intercept: bool, multiply: Callable[..., Array]
    ) -> None:
        self.folds, self._unpenalised, self._fit_intercept, self._multiply = folds, unpenalised, fit_intercept, multiply

    @abstractmethod
    def times(self, x: Array, columns: Columns) -> Array:
        """M x for a projected x (side, k), but not yet projected itself."""

    @abstractmethod
    def checked(self, x: Array, columns: Columns, faint: float) -> tuple[Array, Accuracy, Models]:
        """The residual of x, from the data and by no recurrence, with its bound and its models.

        Coefficients that are zero have no relative error. So they count as at least a share `faint` of the least that
        a y of this size would need.
        """

    def project(self, x: Array, columns: Columns) -> None:  # noqa: B027
        """Take out of x, in place, what lies outside the space of the solution."""

    def _accuracy(
        self, columns: Columns, faint: float, is_dual: bool, x: Array, residual: Array, *norms: Array
    ) -> Accuracy:
        """`norms` are those of z, of w, of the errors that were multiplied, and of the dual solution."""
        facts = [(each.norm, each.condition, each.scales.max(), np.linalg.norm(each.whitener)) for each in self.folds]
        (norm, condition, largest, lever), alphas = np.array(facts)[columns.folds].T, columns.alphas
        (z, w, errors, dual), size, left = norms, column_norms(x), column_norms(residual)
        # A change in the fitted values moves z by at most this factor: the norm of (ZᵀZ + αI)⁻¹Zᵀ.
        response = np.minimum(0.5 / np.sqrt(alphas), norm / alphas)
        noise, gain = ROUNDING * condition * (norm * z + errors), response if is_dual else 1 / alphas
        rounding = response * noise + ROUNDING * norm * dual + SCALING_ERROR * z
        least = faint * errors * norm / (norm**2 + alphas * len(x))
        sizes = np.maximum([z, w], [least, least * largest + faint * errors * lever])

        def relative(error: Array) -> Array:
            """The worse of z's and w's. The unpenalised coefficients follow the fitted values, through the whitener."""
            both = np.array([error, np.hypot(largest * error, lever * (norm * error + noise))])
            return np.nan_to_num(np.where(both == 0, 0.0, both / sizes).max(axis=0), nan=np.inf, posinf=np.inf)

        bound, floor = relative(rounding + gain * left), relative(rounding)
        guess = gain * (np.sqrt(len(x)) / norm if is_dual else 1.0)
        return Accuracy(bound, floor, np.where(size > 0, (bound - floor) * size / left, guess), rounding / gain / 8)


class PrimalSystem(System):
    """`multiply(coef, offsets, columns)` is the result of a `RowProduct`."""

    def __init__(
        self, folds: list[Fold], unpenalised: Array, fit_intercept: bool, multiply: Callable[..., Array]
    ) -> None:
        super().__init__(folds, unpenalised, fit_intercept, multiply)
        self.diagonals = [each.diagonal for each in folds]
        self._crossed = [self._with_unpenalised(number, each) for number, each in enumerate(folds)]

    def _with_unpenalised(self, number: int, fold: Fold) -> Array:
        """The products (p, rank) of X's columns with the whitened unpenalised ones."""
        coef = np.zeros((len(fold.scales), rank := fold.whitener.shape[1]))
        coef[self._unpenalised] = fold.whitener
        return self._multiply(coef, -(fold.means @ coef), Columns.of_fold(number, rank))[:-3] if rank else coef

    def _lifted(self, x: Array, columns: Columns) -> tuple[Array, Array]:
        """The coefficients and the offsets that give Z x as their fitted values."""
        coef, offsets = np.empty(x.shape), np.empty(x.shape[1])
        for number, span in columns.by_fold():
            fold = self.folds[number]
            own = np.multiply(x[:, span], fold.scales[:, None], out=coef[:, span])
            own[self._unpenalised] = -(fold.whitener @ (self._crossed[number].T @ own))
            offsets[span] = -(fold.means @ own)
        return coef, offsets

    def times(self, x: Array, columns: Columns) -> Array:
        product = self._multiply(*self._lifted(x, columns), replace(columns, y=None))[:-3]
        for number, span in columns.by_fold():
            product[:, span] *= self.folds[number].scales[:, None]
        return product

    def checked(self, x: Array, columns: Columns, faint: float) -> tuple[Array, Accuracy, Models]:
        coef, offsets = self._lifted(x, columns)
        sums, free = self._multiply(coef, offsets, columns), self._unpenalised
        residual, totals, errors = sums[:-3], sums[-3], np.sqrt(sums[-2])
        for number, span in columns.by_fold():
            fold, gradient = self.folds[number], residual[:, span]
            # The errors still hold what the intercept and the unpenalised columns explain of y.
            gradient -= np.outer(fold.means, totals[span])
            explained = fold.whitener.T @ gradient[free]
            gradient -= self._crossed[number] @ explained
            gradient *= -fold.scales[:, None]
            coef[free, span] -= (step := fold.whitener @ explained)
            offsets[span] += fold.means[free] @ step - self._fit_intercept * totals[span] / fold.weight
        residual -= columns.alphas * x
        norms = column_norms(x), column_norms(coef), errors, errors / columns.alphas
        return residual, self._accuracy(columns, faint, False, x, residual, *norms), Models(coef, coef[free], offsets)


class DualSystem(System):
    """`multiply(vectors, columns)` is the result of a `ColumnProduct`, and `load(y)` gives those targets, scaled.

    `weights` are (folds, n), `block` (n, u) holds the shifted unpenalised columns, and `squares` (n,) is `RowSquares`'.
    """

    def __init__(
        self,
        folds: list[Fold],
        unpenalised: Array,
        fit_intercept: bool,
        multiply: Callable[..., Array],
        load: Callable[[Targets], Array],
        weights: Array,
        block: Array,
        squares: Array,
    ) -> None:
        super().__init__(folds, unpenalised, fit_intercept, multiply)
        self._load, self._block, self._roots = load, block, np.sqrt(weights)[:, :, None]
        self.diagonals, self._bases = list(weights * np.maximum(squares, 0.0)), []
        for fold, roots in zip(folds, self._roots, strict=True):
            constant = np.full((len(block), 1), fit_intercept / np.sqrt(fold.weight))
            self._bases.append(roots * np.hstack([constant, (block - fold.means[unpenalised]) @ fold.whitener]))

    def project(self, x: Array, columns: Columns) -> None:
        for number, span in columns.by_fold():
            x[:, span] -= self._bases[number] @ (self._bases[number].T @ x[:, span])

    def _weighted(self, x: Array, columns: Columns, out: Array) -> Array:
        for number, span in columns.by_fold():
            np.multiply(x[:, span], self._roots[number], out=out[:, span])
        return out

    def times(self, x: Array, columns: Columns) -> Array:
        product = self._multiply(self._weighted(x, columns, np.empty(x.shape)), replace(columns, y=None))[:-3]
        return self._weighted(product, columns, product)

    def checked(self, x: Array, columns: Columns, faint: float) -> tuple[Array, Accuracy, Models]:
        assert columns.y is not None
        self.project(x, columns)
        vectors = self._weighted(x, columns, np.empty(x.shape))
        sums = self._multiply(vectors, columns) if x.any() else np.zeros((len(x) + 3, x.shape[1]))
        fitted, residual = sums[:-3], self._load(columns.y).take(columns.targets, axis=1)
        residual -= fitted
        errors = column_norms(self._weighted(residual, columns, residual))
        free, offsets = np.empty((len(self._unpenalised), x.shape[1])), np.empty(x.shape[1])
        for number, span in columns.by_fold():
            fold, explained = self.folds[number], self._bases[number].T @ residual[:, span]
            free[:, span] = fold.whitener @ explained[1:]
            offsets[span] = explained[0] / np.sqrt(fold.weight) - fold.means[self._unpenalised] @ free[:, span]
        fitted += self._block @ free
        self.project(residual, columns)
        residual -= columns.alphas * x
        norms = np.sqrt(sums[-2]), np.hypot(np.sqrt(sums[-1]), column_norms(free)), errors, column_norms(x)
        accuracy = self._accuracy(columns, faint, True, x, residual, *norms)
        return residual, accuracy, Models(vectors, free, offsets, fitted)
