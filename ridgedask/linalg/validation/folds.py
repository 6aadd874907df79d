"""Folds in the primal: a summary for each part of the rows, training sets merged from those, and held-out errors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.moments import Mean, Moments
from ridgedask.linalg.primal import Problem
from ridgedask.linalg.scores import MomentSums, Scoring, alphas_at_once
from ridgedask.linalg.sparse import centred_product
from ridgedask.linalg.systems import ROUNDING, RootSystem
from ridgedask.linalg.validation.grid import Basis, bases_for, error_in_squares, root_perturbation
from ridgedask.linalg.validation.selection import HeldOut
from ridgedask.model import Array

# A slab is long enough for all its parts. One part's rows are copied only this many values of y at a time, though in
# no fewer rows than BLAS needs to reach its speed.
COPIED_VALUES, LEAST_ROWS = 2**19, 256


class Parts(dict[int, Any]):
    """Values that merge, for each part (a set of rows that all splits treat alike). Empty parts are absent."""

    def __add__(self, other: "Parts") -> "Parts":
        return Parts(self | other | {key: value + other[key] for key, value in self.items() if key in other})

    def of_targets(self, targets: Array | slice) -> "Parts":
        return Parts({part: summary.of_targets(targets) for part, summary in self.items()})


class PartAccumulator:
    """Sends each row to the accumulator of its part."""

    def __init__(self, start: Callable[[], Any]) -> None:
        self._start = start
        self._accumulators: dict[int, Any] = {}
        self._latest: list[int] = []

    def add(self, x: Array, y: Array, weights: Array | None, parts: Array) -> None:
        self._latest = np.flatnonzero(np.bincount(parts)).tolist()
        step = max(LEAST_ROWS, COPIED_VALUES // y.shape[1])
        for part in self._latest:
            if part not in self._accumulators:
                self._accumulators[part] = self._start()
            own = np.flatnonzero(parts == part)
            for span in blas.spans(len(own), step):
                rows = span if len(own) == len(y) else own[span]
                self._accumulators[part].add(x[rows], y[rows], None if weights is None else weights[rows])

    def is_finite(self) -> bool:
        return all(self._accumulators[part].is_finite() for part in self._latest)

    def result(self) -> Parts:
        return Parts({part: each.result() for part, each in self._accumulators.items()})


@checkpoint_key("SideBySide")
class SideBySide:
    """Sends each slab to every one of several accumulators."""

    def __init__(self, starts: list[Callable[[slice], Any]], columns: slice) -> None:
        self._accumulators = [start(columns) for start in starts]

    def add(self, x: Array, *others: Any) -> None:
        for each in self._accumulators:
            each.add(x, *others)

    def is_finite(self) -> bool:
        return all(each.is_finite() for each in self._accumulators)

    def result(self) -> Parts:
        return Parts(enumerate(each.result() for each in self._accumulators))


def merged(parts: Parts, counts: Array, base: Moments | None = None) -> Any:
    """`base` plus each part as many times as `counts` (parts,) says."""
    for part in np.repeat(np.arange(len(counts)), counts).tolist():
        if part in parts:
            base = parts[part] if base is None else base + parts[part]
    return base


def training_sets(parts: Parts, counts: Array, base: Moments | None = None) -> Iterator[Moments]:
    """The merge for each row of counts (splits, parts).

    Subtracting a fold from the total would cancel. Halving shares the merges instead: k log k for k folds.
    """
    common = counts.min(axis=0)
    base = merged(parts, common, base)
    if len(counts) == 1:
        assert base is not None
        yield base
    else:
        for half in np.array_split(counts - common, 2):
            yield from training_sets(parts, half, base)


@checkpoint_key("Models")
@dataclass(frozen=True)
class Models:
    """A model for each alpha: y - y_mean ≈ (X - x_mean) coef, with coef (p, alphas, t)."""

    x_mean: Mean
    y_mean: Mean
    coef: Array

    @classmethod
    def of(cls, problem: Problem, coef: Array) -> "Models":
        mean = problem.moments.x_mean
        x_mean = Mean(problem.embed(mean.shift), problem.embed(mean.remainder))
        return cls(x_mean, problem.moments.y_mean, problem.embed(coef))

    def groups(self) -> Iterator[slice]:
        """The alphas whose predictions are scored together."""
        return blas.spans(self.coef.shape[1], alphas_at_once(self.coef.shape[2]))

    def predict(self, centred: Array, alphas: slice) -> Array:
        """(m, alphas, t), less y_mean."""
        return np.tensordot(centred, self.coef[:, alphas], 1)

    def predict_rows(self, x: Array) -> Iterator[Array]:
        """`predict` for each group of alphas, from rows as they are, which may be sparse."""
        centred = None if issparse(x) else self.x_mean.subtract_from(x)
        for alphas in self.groups():
            if centred is None:
                flat = centred_product(x, self.x_mean, self.coef[:, alphas].reshape(len(self.coef), -1))
                yield flat.reshape(x.shape[0], -1, self.coef.shape[2])
            else:
                yield self.predict(centred, alphas)


class GramPath:
    """The solutions of one training set for every alpha. Its eigenbases serve any targets of the same rows."""

    def __init__(self, problem: Problem, alphas: Array, test: Moments | None = None) -> None:
        self._alphas, diagonal = alphas, problem.moments.x_squares()
        squares = diagonal if test is None else diagonal + test.x_squares()[problem.active]
        self.bases = bases_for(problem.system().factorise, problem.penalty, squares, alphas, diagonal)
        self._halves = []
        if test is not None:
            gram = test.xx[np.ix_(problem.active, problem.active)]
            self._halves = [_half(each.vectors.T @ gram @ each.vectors) for each in self.bases]

    @checkpoint_key("models")
    def models(self, problem: Problem) -> Models:
        """Costs 2 p² t flops for each alpha."""
        coef = np.empty((len(problem.active), len(self._alphas), len(problem.moments.yy)))
        for basis in self.bases:
            rotated = basis.vectors.T @ problem.moments.xy
            for position, gains in zip(basis.eigenbasis.positions, basis.gains, strict=True):
                coef[:, position] = basis.vectors @ (gains[:, None] * rotated)
        return Models.of(problem, coef)

    def sizes(self, problem: Problem) -> Array:
        """What the rounding errors of each solution scale with, (alphas, t)."""
        sizes = np.empty((len(self._alphas), len(problem.moments.yy)))
        for basis in self.bases:
            sizes[basis.eigenbasis.positions] = basis.sizes(basis.vectors.T @ problem.moments.xy)
        return sizes + np.sqrt(problem.moments.y_squares())

    def held_out(self, problem: Problem, test: Moments) -> HeldOut:
        """Costs p² t flops for each alpha, and never forms the coefficients."""
        train = problem.moments
        ff, fy, bias, perturbation, terms = np.empty((5, len(self._alphas), len(train.yy)))
        for basis, half in zip(self.bases, self._halves, strict=True):
            at, gains = basis.eigenbasis.positions, basis.gains
            rotated = (train.xy.T @ basis.vectors).T
            gap = (test.x_mean[problem.active] - train.x_mean) @ basis.vectors
            fy[at] = gains @ (rotated * (test.xy[problem.active].T @ basis.vectors).T)
            bias[at] = (test.y_mean - train.y_mean) - (gains * gap) @ rotated
            ff[at] = _quadratic_forms(half, gains, rotated)
            terms[at] = basis.term_sizes(rotated)
            reach = gains**2 @ (basis.exposure * (2 * np.abs(half.diagonal()) + test.weight * gap**2))
            perturbation[at] = ROUNDING * np.sqrt(reach)[:, None] * (basis.sizes(rotated) + np.sqrt(train.y_squares()))
        # The three terms cancel on a near-exact fit.
        squared = np.maximum(test.y_squares() - 2 * fy + ff, 0.0) + test.weight * bias**2
        error_estimate = error_in_squares(perturbation, squared) + ROUNDING * (terms**2 + ff + test.y_squares())
        return HeldOut(MomentSums(test.weight, test.y_squares(), ff, fy, squared), error_estimate)


def _half(matrix: Array) -> Array:
    """L with L + Lᵀ = matrix, since a triangular product takes half the flops."""
    half = np.asfortranarray(np.tril(matrix))
    np.fill_diagonal(half, matrix.diagonal() / 2)
    return half


def _quadratic_forms(half: Array, gains: Array, rotated: Array) -> Array:
    """vᵀ (half + halfᵀ) v (alphas, t), for v = gains * rotated. The alphas share two arrays, to spare page faults."""
    forms = np.empty((len(gains), rotated.shape[1]))
    columns, product = np.empty(rotated.shape, order="F"), np.empty(rotated.shape, order="F")
    for position, each in enumerate(gains):
        product[:] = np.multiply(each[:, None], rotated, out=columns)
        blas.multiply_by_lower(half, product, 2.0)
        forms[position] = np.einsum("ij,ij->j", columns, product)
    return forms


class RootPath:
    """As `GramPath`, but from QR summaries, which square nothing. Costs a QR factorisation for each alpha."""

    def __init__(self, problem: Problem, alphas: Array, test: Moments | None = None) -> None:
        self._alphas, self.system = alphas, problem.system()

    @property
    def bases(self) -> list[Basis]:
        return bases_for(self.system.factorise, self.system.penalty, self.system.norms**2, self._alphas)

    def _coef(self, problem: Problem, alpha: float) -> Array:
        targets = len(problem.moments.yy)
        if not len(problem.active):
            return np.zeros((0, targets))
        return problem.solve(self.system, np.full(targets, alpha)).coef

    def models(self, problem: Problem) -> Models:
        return Models.of(problem, np.stack([self._coef(problem, alpha) for alpha in self._alphas], axis=1))

    def held_out(self, problem: Problem, test: Moments) -> HeldOut:
        train, system = problem.moments, self.system
        assert isinstance(system, RootSystem)
        ff, fy, squared, perturbation = np.zeros((4, len(self._alphas), len(train.yy)))
        gap = test.x_mean[problem.active] - train.x_mean
        rows = np.vstack([test.xx[:, problem.active], np.sqrt(test.weight) * gap])
        for position, alpha in enumerate(self._alphas):
            coef = self._coef(problem, alpha)
            fitted, bias = rows[:-1] @ coef, (test.y_mean - train.y_mean) - gap @ coef
            ff[position], fy[position] = blas.column_squares(fitted), np.einsum("ij,ij->j", fitted, test.xy)
            squared[position] = blas.column_squares(test.xy - fitted) + test.yy + test.weight * bias**2
            if len(coef):
                perturbation[position] = root_perturbation(system, alpha, coef, train.xy, train.y_squares(), rows)
        return HeldOut(
            MomentSums(test.weight, test.y_squares(), ff, fy, squared), error_in_squares(perturbation, squared)
        )


def path_for(problem: Problem, alphas: Array, test: Moments | None = None) -> GramPath | RootPath:
    return (GramPath if problem.moments.kind == "gram" else RootPath)(problem, alphas, test)


@checkpoint_key("FoldScorer")
class FoldScorer:
    """Scores each split's models on its test rows. `counts` (splits, parts) says which those are."""

    def __init__(self, models: list[Models], counts: Array, scoring: Scoring, rows: slice) -> None:
        self._models, self._counts, self._scoring, self._sums = models, counts, scoring, Parts()

    def add(self, x: Array, y: Array, weights: Array | None, parts: Array) -> None:
        for split in np.flatnonzero(self._counts[:, np.unique(parts)].any(axis=1)).tolist():
            models, counts = self._models[split], self._counts[split, parts]
            rows = np.flatnonzero(counts)
            fitted = models.predict_rows(x[rows])
            row_weights = counts[rows] * (1.0 if weights is None else weights[rows])
            self._sums += Parts({split: self._scoring.measure_about(models.y_mean, y[rows], fitted, row_weights)})

    def is_finite(self) -> bool:
        """The first pass has already refused values that are not finite."""
        return True

    def result(self) -> Parts:
        return self._sums
