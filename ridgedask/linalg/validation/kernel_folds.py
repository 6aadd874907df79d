"""Held-out errors in the dual: from one kernel's blocks, a compressed design, or a factorisation for each alpha."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.dual import BorderedFactor, CompressedSystem, DualSystem, border_space
from ridgedask.linalg.factors import Factor, SymmetricMatrix, probes
from ridgedask.linalg.moments import Mean, centred
from ridgedask.linalg.scores import MomentSums, Scoring, alphas_at_once
from ridgedask.linalg.systems import ROUNDING
from ridgedask.linalg.threads import side_by_side
from ridgedask.linalg.validation.grid import Basis, bases_for, error_in_squares, root_perturbation
from ridgedask.linalg.validation.leave_one_out import Design, error_in_left_out_squares
from ridgedask.linalg.validation.selection import HeldOut
from ridgedask.model import Array

SERIES_TERMS = 4


@checkpoint_key("Fold")
@dataclass(frozen=True)
class Fold:
    """The weights (n,) that rows have in training and in testing. Leave-one-out has the same in both."""

    train: Array
    test: Array
    fit_intercept: bool

    def centre(self, values: Array) -> tuple[Array, Mean]:
        """values (n, c) less their training mean, if there is an intercept."""
        if self.fit_intercept:
            return centred(values, self.train)
        return values.astype(np.float64), Mean.zero(values.shape[1])

    def variance(self, y: Array) -> Array:
        """Of the training targets about their mean (t,), even without an intercept."""
        return self.train @ centred(y, self.train)[0] ** 2 / self.train.sum()

    def held_out(self, scoring: Scoring, y: Array, predictions: Iterator[tuple[int, Array, Array]]) -> HeldOut:
        """From each alpha's position, centred predictions for the test rows, and error estimate."""
        rows, mean = self.test > 0, self.centre(y)[1]
        _, fitted, error_estimates = zip(*sorted(predictions, key=lambda each: each[0]), strict=True)
        groups = (np.stack(fitted[each], axis=1) for each in blas.spans(len(fitted), alphas_at_once(y.shape[1])))
        sums = scoring.measure_about(mean, y[rows], groups, self.test[rows])
        return HeldOut(sums, np.stack(error_estimates))


class _Diagonal(Factor):
    """An eigenbasis's factor at one alpha, in the eigenbasis's own coordinates."""

    def __init__(self, basis: Basis, index: int) -> None:
        self._roots = np.sqrt(basis.gains[index])[:, None]
        self.size = self.rank = len(self._roots)
        self.condition, self.slack = basis.eigenbasis.condition, float(basis.slack[index] * basis.gains[index].max())

    def whiten(self, right: Array) -> Array:
        return self._roots * right

    def expand(self, whitened: Array) -> Array:
        return self._roots * whitened


@dataclass(frozen=True)
class _Step:
    """The solution at one alpha: a = basis.vectors @ diag(gains) (y - border @ block_coef).

    y (rank, t) and the border (rank, k) are in the basis's coordinates. Rounding errors scale with `sizes` (t,).
    """

    position: int
    gains: Array
    bordered: BorderedFactor
    y: Array
    border: Array
    block_coef: Array
    sizes: Array


def _bases(system: DualSystem, alphas: Array) -> list[Basis]:
    diagonal = system.kernel.diagonal()
    return bases_for(system.factorise, 1.0 / system.weights, diagonal, alphas, diagonal)


def _steps(system: DualSystem, basis: Basis, y: Array) -> Iterator[_Step]:
    """Never forms a, since with many targets that takes as long as the predictions do."""
    y, border = basis.vectors.T @ y, basis.vectors.T @ system.border
    space = border_space(border, system.offsets, system.border_penalty)
    emphases = basis.gains**2 * (basis.exposure + basis.slack[:, None] ** 2)
    for index, (gains, emphasis, squares) in enumerate(zip(basis.gains, emphases, emphases @ y**2, strict=True)):
        bordered = BorderedFactor(_Diagonal(basis, index), border, system.border_penalty, space)
        block_coef = bordered.inner.expand(bordered.inner.project(y, np.sqrt(gains)))
        # The weighted squares of y - border @ block_coef, multiplied out, and no less than what cancelling may hide.
        weighted = emphasis * border.T
        change = np.einsum("kt,kt->t", block_coef, weighted @ border @ block_coef - 2 * (weighted @ y))
        hidden = ROUNDING * (squares + (np.sqrt(emphasis @ border**2) @ np.abs(block_coef)) ** 2)
        sizes = np.sqrt(np.maximum(squares + change, 0.0) + hidden)
        yield _Step(basis.eigenbasis.positions[index], gains, bordered, y, border, block_coef, sizes)


def training_system(whole: DualSystem, fold: Fold) -> tuple[DualSystem, Array]:
    """The system of the fold's training rows, and the border of all rows, centred on those."""
    values = fold.centre(whole.block.values)[0]
    return whole.restricted(fold.train), np.hstack([values, whole.border[:, values.shape[1] :]])


class KernelFold:
    """Costs an eigendecomposition for each eigenbasis, then 2 t flops for each alpha, training row and test row."""

    def __init__(self, whole: DualSystem, fold: Fold, alphas: Array) -> None:
        self._fold, train, test = fold, np.flatnonzero(fold.train), np.flatnonzero(fold.test)
        self._system, border = training_system(whole, fold)
        self._border, kernel = border[test], whole.kernel.values
        assert kernel is not None
        self._bases = _bases(self._system, alphas)
        self._crossed = [kernel[np.ix_(test, train)] @ basis.vectors for basis in self._bases]
        self._test_squares = fold.test @ whole.kernel.diagonal()

    def predictions(self, y: Array) -> Iterator[tuple[int, Array, Array]]:
        fold, y = self._fold, self._fold.centre(y)[0]
        weights, y_test = fold.test[fold.test > 0], y[fold.test > 0]
        for basis, crossed in zip(self._bases, self._crossed, strict=True):
            reach = basis.exposure * (weights @ crossed**2)
            for step in _steps(self._system, basis, y[fold.train > 0]):
                scaled = crossed * step.gains
                fitted = scaled @ step.y
                blas.add_product(fitted.T, step.block_coef.T, (self._border - scaled @ step.border).T)
                perturbation = ROUNDING * step.sizes * np.sqrt(self._test_squares + step.gains**2 @ reach)
                errors = y_test - fitted
                yield step.position, fitted, error_in_squares(perturbation, weights @ np.square(errors, out=errors))


class KernelLeaveOneOut:
    """Row i's error is a_i / G_ii, where G is the part of the bordered system's inverse that maps y to a."""

    def __init__(self, whole: DualSystem, fold: Fold, alphas: Array) -> None:
        self._system, self._fold, self._bases = whole, fold, _bases(whole, alphas)

    def predictions(self, y: Array) -> Iterator[tuple[int, Array, Array]]:
        y = self._fold.centre(y)[0]
        for basis in self._bases:
            squares = basis.vectors**2
            for step in _steps(self._system, basis, y):
                inner, factor = step.bordered.inner, step.bordered.factor
                explained = basis.vectors @ factor.expand(step.bordered.whitened @ inner.expand(np.eye(inner.rank)))
                unbordered, exposure = squares @ step.gains, squares @ (step.gains**2 * basis.exposure)
                diagonal = np.maximum(unbordered - blas.column_squares(explained.T), blas.EPS * unbordered)
                dual = step.gains[:, None] * (step.y - step.border @ step.block_coef)
                errors = basis.vectors @ dual / diagonal[:, None]
                noises = ROUNDING * np.array([np.sqrt(exposure), exposure + factor.slack * unbordered]) / diagonal
                error_estimate = error_in_left_out_squares(
                    errors[:, None], self._fold.train, noises[0, :, None], step.sizes[None], noises[1, :, None]
                )
                yield step.position, y - errors, error_estimate[0]


def _at_each_alpha(basis: Basis, vectors: Array, y: Array) -> Iterator[Array]:
    """vectors (m, rank) @ diag(gains) @ y (rank, t), for each of the basis's alphas.

    A gain is q / (1 + q) = q - q² + ..., where q falls as 1 / alpha. So all the alphas that lie far above the spectrum
    share the few products that this series needs.
    """
    largest, powers, growth = basis.gains.max(axis=1), np.arange(1, SERIES_TERMS + 1), basis.eigenbasis.growth
    is_far = largest**SERIES_TERMS < blas.EPS
    is_far &= is_far.sum() > SERIES_TERMS
    terms = np.empty((SERIES_TERMS * is_far.any(), len(vectors), y.shape[1]))
    for power, term in zip(powers, terms, strict=False):
        np.matmul(vectors * (growth.min() / growth) ** power, y, out=term)
    for gains, gain, by_series in zip(basis.gains, largest, is_far, strict=True):
        yield np.tensordot(-((gain / (gain - 1)) ** powers), terms, 1) if by_series else (vectors * gains) @ y


@checkpoint_key("ComplementaryFolds")
class ComplementaryFolds:
    """Folds that each train on all the rows that they do not test. One eigendecomposition serves them all.

    As in leave-one-out, with G the map from y to a, the errors on the rows f are (G_ff)⁻¹ a_f. For k folds that
    costs (2 + 2 / k) n² t flops for each alpha.
    """

    def __init__(self, whole: DualSystem, folds: list[Fold], alphas: Array) -> None:
        self.whole, self._system = Fold(whole.weights, whole.weights, whole.fit_intercept), whole
        self._tests = [(rows := np.flatnonzero(fold.test), np.sqrt(fold.test[rows])) for fold in folds]
        self._bases, self._alphas = _bases(whole, alphas), len(alphas)

    @staticmethod
    def serves(folds: list[Fold], weights: Array) -> bool:
        return all(np.array_equal(fold.train, np.where(fold.test > 0, 0.0, weights)) for fold in folds)

    def held_out(self, y: Array, threads: int) -> list[HeldOut]:
        """For each fold. At most half of them run at a time, so that their arrays stay small beside y's."""
        y = self.whole.centre(y)[0]
        solved = [(basis, list(_steps(self._system, basis, y))) for basis in self._bases]
        calls = [partial(self._one_fold, solved, y, *test) for test in self._tests]
        return side_by_side(calls, min(threads, len(calls) // 2), threads)

    def _one_fold(self, solved: list[tuple[Basis, list[_Step]]], y: Array, rows: Array, roots: Array) -> HeldOut:
        """The sums of the predictions follow from those of the errors."""
        tested, weight = roots[:, None] * centred(y[rows], roots**2)[0], float(roots @ roots)
        squared, total, crossed, moved = np.empty((4, self._alphas, y.shape[1]))
        for basis, steps in solved:
            for step, dual in zip(steps, _at_each_alpha(basis, basis.vectors[rows], steps[0].y), strict=True):
                (errors, absolute, relative), at = self._errors(basis, step, rows, roots, dual), step.position
                squared[at], total[at] = blas.column_squares(errors), roots @ errors
                crossed[at] = np.einsum("ij,ij->j", errors, tested)
                moved[at] = absolute * step.sizes + relative * np.sqrt(squared[at] * len(rows) / weight)
        yy = blas.column_squares(tested)
        sums = MomentSums(weight, yy, yy - 2 * crossed + squared - total**2 / weight, yy - crossed, squared)
        return HeldOut(sums, error_in_squares(ROUNDING * moved, squared))

    @staticmethod
    def _errors(basis: Basis, step: _Step, rows: Array, roots: Array, dual: Array) -> tuple[Array, float, float]:
        """One fold's errors (m, t), times the `roots` of its weights, and how far rounding moves them in norm.

        That is in two parts: for each unit of the solution's size, and for each unit of the errors' own. `dual` (m, t)
        is a_f before the border's fit is taken out of it.
        """
        inner, factor, gain_roots = step.bordered.inner, step.bordered.factor, np.sqrt(step.gains)
        vectors = basis.vectors[rows]
        vectors *= gain_roots
        explained = vectors @ (step.bordered.whitened @ inner.expand(np.eye(inner.rank)))
        corner = vectors @ vectors.T
        unbordered = corner.diagonal().copy()
        # G_ff is singular if only these rows have some unpenalised column. The error estimate then says so.
        inverse = roots[:, None] * np.linalg.inv(corner - explained @ explained.T + np.diag(ROUNDING * unbordered))
        vectors *= gain_roots
        blas.add_product(dual.T, step.block_coef.T, (vectors @ step.border).T, -1.0)
        reach = float(np.sqrt(blas.column_squares(probes(len(rows)).T @ inverse @ vectors) @ basis.exposure))
        # The fold's own solution is the whole one less G's columns times the errors.
        exposure = blas.column_squares(vectors) @ (basis.exposure + (factor.slack / step.gains.max()) ** 2) / len(rows)
        return inverse @ dual, reach, reach * np.sqrt(exposure) + factor.slack * np.linalg.norm(inverse * unbordered)


class CompressedFold:
    """Costs a QR factorisation for each alpha."""

    def __init__(self, whole: CompressedSystem, fold: Fold, alphas: Array) -> None:
        self._fold, self._alphas = fold, alphas
        values, train = fold.centre(whole.design.values)[0], fold.train > 0
        self._system, self._test = whole.design.system(values[train], fold.train[train]), values[fold.test > 0]

    def predictions(self, y: Array) -> Iterator[tuple[int, Array, Array]]:
        fold, system, y = self._fold, self._system, self._fold.centre(y)[0]
        targets, weights = (np.sqrt(fold.train)[:, None] * y)[fold.train > 0], fold.test[fold.test > 0]
        squares, rows = blas.column_squares(targets), np.sqrt(weights)[:, None] * self._test
        for position, alpha in enumerate(self._alphas):
            coef = system.solve(targets, squares, np.full(y.shape[1], alpha)).coef
            fitted, perturbation = self._test @ coef, root_perturbation(system, alpha, coef, targets, squares, rows)
            yield position, fitted, error_in_squares(perturbation, weights @ (y[fold.test > 0] - fitted) ** 2)


class CompressedLeaveOneOut:
    def __init__(self, whole: CompressedSystem, fold: Fold, alphas: Array) -> None:
        self._system, self._fold, self._alphas = whole.primal, fold, alphas

    def predictions(self, y: Array) -> Iterator[tuple[int, Array, Array]]:
        system, roots, y = self._system, np.sqrt(self._fold.train), self._fold.centre(y)[0]
        ones = roots if self._fold.fit_intercept else None
        design = Design(system.root, roots[:, None] * y, ones, roots, system.penalty, system.space)
        errors, error_estimate = design.left_out(self._alphas)
        return ((position, y - errors[:, position], error_estimate[position]) for position in range(len(self._alphas)))


Evaluator = KernelFold | KernelLeaveOneOut | CompressedFold | CompressedLeaveOneOut


@checkpoint_key("evaluator_for")
def evaluator_for(whole: DualSystem | CompressedSystem, fold: Fold, alphas: Array, leave_one_out: bool) -> Evaluator:
    if isinstance(whole, DualSystem):
        return (KernelLeaveOneOut if leave_one_out else KernelFold)(whole, fold, alphas)
    return (CompressedLeaveOneOut if leave_one_out else CompressedFold)(whole, fold, alphas)


@dataclass(frozen=True)
class Solved:
    """a (m, t + 8) and the border's coefficients (k, t + 8), for t targets and then the probes times `scales` (m,).

    `diagonals()` gives that of (K + alpha S⁻¹)⁻¹, and what the border takes from it.
    """

    dual: Array
    border_coef: Array
    scales: Array
    diagonals: Callable[[], tuple[Array, Array]]


@dataclass(frozen=True)
class FactorisedFold:
    """`kernel` is that of all n rows. `solve(alpha, y)` is on the fold's training rows."""

    kernel: SymmetricMatrix
    border: Array
    fold: Fold
    alphas: Array
    solve: Callable[[float, Array], Solved]
    leave_one_out: bool

    def predictions(self, y: Array) -> Iterator[tuple[int, Array, Array]]:
        y = self.fold.centre(y)[0]
        if self.leave_one_out:
            return ((position, *self._left_out(y, alpha)) for position, alpha in enumerate(self.alphas))
        return self._held_out(y)

    def _left_out(self, y: Array, alpha: float) -> tuple[Array, Array]:
        """Row i's error is a_i / G_ii, where G maps y to a."""
        solved = self.solve(alpha, y)
        (dual, response), (unbordered, taken) = np.hsplit(solved.dual, [y.shape[1]]), solved.diagonals()
        diagonal = unbordered - taken
        diagonal = np.copysign(np.maximum(np.abs(diagonal), blas.EPS * np.abs(unbordered)), diagonal)
        errors, exposure = dual / diagonal[:, None], blas.column_squares(response.T)
        noises = ROUNDING * np.array([np.sqrt(exposure), exposure + np.abs(unbordered)]) / np.abs(diagonal)
        sizes = blas.column_norms(dual, solved.scales)[None]
        noise, relative = noises[:, :, None]
        return y - errors, error_in_left_out_squares(errors[:, None], self.fold.train, noise, sizes, relative)[0]

    def _held_out(self, y: Array) -> Iterator[tuple[int, Array, Array]]:
        train, test, targets = self.fold.train > 0, self.fold.test > 0, y.shape[1]
        duals, terms, sizes = np.zeros((len(y), len(self.alphas), targets + 8)), [], []
        for position, alpha in enumerate(self.alphas):
            solved = self.solve(alpha, y[train])
            duals[train, position] = solved.dual
            terms.append(self.border[test] @ solved.border_coef)
            sizes.append(blas.column_norms(solved.dual[:, :targets], solved.scales))
            del solved
        # One visit to the kernel serves every alpha.
        products, weights = (self.kernel @ duals.reshape(len(y), -1)).reshape(duals.shape), self.fold.test[test]
        own = self.fold.test @ np.abs(self.kernel.diagonal())
        for position, size in enumerate(sizes):
            fitted, response = np.hsplit(products[test, position] + terms[position], [targets])
            perturbation = ROUNDING * size * np.sqrt(own + (weights @ response**2).sum())
            yield position, fitted, error_in_squares(perturbation, weights @ (y[test] - fitted) ** 2)
