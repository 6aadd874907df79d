"""Preconditioned conjugate gradients on many columns at once, until a fresh residual bounds the error of each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgedask.linalg.blas import column_norms
from ridgedask.linalg.iterative.systems import Accuracy, Columns, Models, System
from ridgedask.model import Array

# The low-rank part takes this many passes. One alone would lose the factors among the many small eigenvalues.
SKETCH_PASSES = 2
# The diagonal keeps at least this share, or rounding could leave the preconditioner indefinite.
LEAST_REST = 1e-8
# The iteration aims this far below the wanted bound, and is started again only while that lowers the bound as much.
MARGIN = 4


def strong_factors(system: System, rank: int) -> Array:
    """B (side, at most rank), where BBᵀ is the Nystrom approximation of the first fold's M on a unit diagonal."""
    diagonal, columns = system.diagonals[0], Columns.of_fold(0, rank)
    if not rank:
        return np.empty((len(diagonal), 0))
    units = 1 / np.sqrt(np.where(diagonal > 0, diagonal, np.inf))[:, None]
    basis = product = np.random.default_rng(0).standard_normal((len(diagonal), rank))
    for _ in range(SKETCH_PASSES):
        basis = np.ascontiguousarray(np.linalg.qr(product)[0])
        system.project(product := units * basis, columns)
        system.project(product := system.times(product, columns), columns)
        product *= units
    values, vectors = np.linalg.eigh(basis.T @ product)
    kept = values > LEAST_REST * max(values[-1], 1.0)
    return product @ (vectors[:, kept] / np.sqrt(values[kept]))


class Preconditioner:
    """The inverse of T (BBᵀ + R) T + αI, by Woodbury's identity.

    T² is the diagonal of each column's M, B holds the strong `factors`, and R is what they leave of a unit diagonal.
    """

    def __init__(self, system: System, columns: Columns, factors: Array) -> None:
        rest = np.maximum(1 - np.einsum("ij,ij->i", factors, factors), LEAST_REST)
        self._factors, self._inverses = factors, np.empty((len(factors), len(columns.folds)))
        for fold, span in columns.by_fold():
            np.add((system.diagonals[fold] * rest)[:, None], columns.alphas[span], out=self._inverses[:, span])
        np.reciprocal(self._inverses, out=self._inverses)
        if factors.size:
            self._links, cores = np.sqrt(system.diagonals).T.take(columns.folds, axis=1), {}
            pairs = list(zip(columns.folds, columns.alphas, strict=True))
            for pair, column in dict(zip(pairs, range(len(pairs)), strict=True)).items():
                scaled = factors * (self._links[:, column] * np.sqrt(self._inverses[:, column]))[:, None]
                cores[pair] = np.linalg.inv(np.eye(factors.shape[1]) + scaled.T @ scaled)
            self._cores = np.array([cores[pair] for pair in pairs])
            self._links *= self._inverses

    def __call__(self, residual: Array) -> Array:
        if not self._factors.size:
            return self._inverses * residual
        along = np.einsum("kij,jk->ik", self._cores, self._factors.T @ (self._links * residual))
        return self._inverses * residual - self._links * (self._factors @ along)


@dataclass
class Iterate:
    """All that the iteration needs to go on. Checkpoints store these fields by name.

    `solution` (side, k) has every column, and `to_beat` (k,) the bound that each must get under to be iterated again.
    The other fields have only the `active` columns, on their last axis. `waits` counts the steps since the residual's
    norm last fell to a tenth, when it was `marks`. `rate` and `negligible` are `Accuracy`'s.
    """

    solution: Array
    to_beat: Array
    active: Array
    x: Array
    residual: Array
    direction: Array
    energy: Array
    rate: Array
    negligible: Array
    marks: Array
    waits: Array

    @classmethod
    def starting(cls, solution: Array, residual: Array, accuracy: Accuracy, is_active: Array) -> "Iterate":
        count, to_beat = len(is_active), np.where(is_active, accuracy.bound / MARGIN, 0.0)
        vectors = solution.copy(), residual, np.zeros(residual.shape)
        numbers = np.ones(count), accuracy.rate, accuracy.negligible, column_norms(residual), np.zeros(count)
        iterate = cls(solution, to_beat, np.arange(count), *vectors, *numbers)
        iterate.retire(~is_active)
        return iterate

    def retire(self, is_done: Array) -> None:
        """Columns that are done cost no further flops."""
        if is_done.any():
            self.solution[:, self.active[is_done]] = self.x[:, is_done]
            for name in vars(self).keys() - {"solution", "to_beat"}:
                setattr(self, name, getattr(self, name).compress(~is_done, axis=-1))

    def step(self, system: System, columns: Columns, precondition: Preconditioner) -> Array:
        """One pass. Returns the length of each column's step, which is 0 where rounding has left no way down."""
        system.project(work := precondition(self.residual), columns)
        energy = np.einsum("ij,ij->j", self.residual, work)
        self.direction *= energy / self.energy
        self.direction += work
        self.energy, product = energy, system.times(self.direction, columns)
        product += np.multiply(self.direction, columns.alphas, out=work)
        length = energy / np.einsum("ij,ij->j", self.direction, product)
        length[~(np.isfinite(length) & (length > 0))] = 0.0
        self.x += np.multiply(self.direction, length, out=work)
        self.residual -= np.multiply(product, length, out=product)
        system.project(self.residual, columns)
        return length


@dataclass(frozen=True)
class Stopping:
    """A column stops at the `wanted` bound, or has stalled if `patience` steps do not cut its residual to a tenth.

    `faint` is as in `System.checked`.
    """

    wanted: float
    faint: float
    patience: int


# Sees the iterate after each step, with about the worst bound that it has.
Observer = Callable[[Iterate, float], None]


def _descend(
    system: System, columns: Columns, factors: Array, stopping: Stopping, iterate: Iterate, observe: Observer
) -> None:
    """Step until the recurrence's residual says that each column is done. Only a fresh one can prove it."""
    while count := len(iterate.active):
        active = columns[iterate.active]
        precondition = Preconditioner(system, active, factors)
        while len(iterate.active) == count:
            is_stuck, left = iterate.step(system, active, precondition) == 0, column_norms(iterate.residual)
            has_gained = left < iterate.marks / 10
            iterate.marks, iterate.waits = np.where(has_gained, left, iterate.marks), (iterate.waits + 1) * ~has_gained
            has_stalled, bound = iterate.waits >= stopping.patience, iterate.rate * left / column_norms(iterate.x)
            iterate.to_beat[iterate.active[has_stalled]] = 0.0
            iterate.retire(is_stuck | has_stalled | (bound <= stopping.wanted / MARGIN) | (left <= iterate.negligible))
            observe(iterate, float(bound.max()))
        del precondition


def solve(
    system: System, columns: Columns, factors: Array, stopping: Stopping, iterate: Iterate | None, observe: Observer
) -> tuple[Models, Array]:
    """Each column's model, and the bound (k,) on its relative error. It goes on from `iterate`, if there is one."""
    solution, to_beat = np.zeros((len(factors), len(columns.folds))), np.array(np.inf)
    with np.errstate(all="ignore"):
        while True:
            if iterate is not None:
                _descend(system, columns, factors, stopping, iterate, observe)
                solution, to_beat = iterate.solution, iterate.to_beat
            residual, accuracy, models = system.checked(solution, columns, stopping.faint)
            bound = accuracy.bound
            is_active = (bound > np.maximum(stopping.wanted, 2 * accuracy.floor)) & (bound < to_beat)
            if not is_active.any():
                # The bound is relative to the coefficients that were found, and the true ones may be that much smaller.
                return models, np.where(bound < 0.5, bound / (1 - bound), np.inf)
            del models
            iterate = Iterate.starting(solution, residual, accuracy, is_active)
            del residual
