"""The passes of conjugate gradients in each form. They give the maths its `System`, and take back its `Models`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from ridgedask.graphs.held import hold_runs
from ridgedask.graphs.passes import Pass, as_it_is
from ridgedask.graphs.runner import Ledger
from ridgedask.linalg.accumulate import QRAccumulator, SlabBuffer
from ridgedask.linalg.blas import spans
from ridgedask.linalg.iterative import slabs
from ridgedask.linalg.iterative.slabs import Targets
from ridgedask.linalg.iterative.systems import Columns, DualSystem, Fold, Models, PrimalSystem, System, shift_for
from ridgedask.linalg.moments import Mean, Moments
from ridgedask.linalg.scores import Scoring
from ridgedask.linalg.validation.folds import Parts
from ridgedask.methods.base import Job
from ridgedask.methods.iterative.schedule import IterativeSchedule, with_held
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS
from ridgedask.sources.base import MemorySource, Source


def _as_float64(block: Array, row: int) -> Array:
    return np.asarray(block, np.float64)


def _whole(source: Source | None) -> tuple[Source | None, slice, Any]:
    """As a companion. y and the weights are checked once, before the first pass."""
    return source, source.whole[COLUMNS] if source else slice(0, 1), _as_float64


class Passes(ABC):
    """The first system must be that of all rows, which decides the `shift` (p,). `name` is that of the next pass."""

    shift: Array

    def __init__(self, job: Job, schedule: IterativeSchedule) -> None:
        self._job, self._unpenalised, self.name = job, job.objective.unpenalised(), "the preconditioner"
        self._first = self._sweep = schedule.sweep("moments")
        self._held = hold_runs(Pass(self._sweep, job.data.x, id), schedule.held_runs, schedule.line_bytes, job.runner)

    def _pass(self, start: Any, *companions: Any, is_kept: bool = False) -> Pass:
        return Pass(replace(self._sweep, name=self.name), self._job.data.x, start, [*companions], self._held, is_kept)

    def _moments_pass(self, start: Any, *companions: Any) -> Pass:
        """The first of these counts the reading of the runs that are held."""
        self.name = self._first.name
        work = self._pass(start, *companions, is_kept=True)
        self.name, self._sweep = "the preconditioner", with_held(self._first, len(self._held))
        return work

    def _summed(self, work: Pass) -> Array:
        return np.require(self._job.runner.reduce(work), requirements=["C", "A", "W"])

    def _folds(self, moments: Sequence[tuple[float, Mean, Array, Moments | None]]) -> list[Fold]:
        if not hasattr(self, "shift"):
            self.shift = shift_for(*moments[0][:3], self._job.objective)
        return [Fold.of(*each, self._job.objective, self.shift) for each in moments]

    def ledger(self, columns: Columns, weights: Source | None) -> tuple[Ledger, slice]:
        """Where a checkpoint keeps the iterate of these systems, as if it were the result of all the lines."""
        self.name = "the latest iterate"
        # Rounding moves the shift of y, and any iterate will do for a start, so that is no part of the key.
        assert columns.y is not None
        work = self._pass((replace(columns, y=None), columns.y.block), _whole(weights))
        return self._job.runner.ledger_for(work), slice(0, int(self._sweep.runs[-1]))

    @abstractmethod
    def system(self, weights: Source | None) -> System:
        """For the folds that have these weights (n, folds)."""

    @abstractmethod
    def coefficients(self, system: System, models: Models) -> Array:
        """(p, k), for a system of one fold."""

    @abstractmethod
    def scores(self, models: Models, y: Targets, scoring: Scoring, weights: Source) -> Parts:
        """Each fold's sums, for its test weights."""


class ByRows(Passes):
    def system(self, weights: Source | None) -> System:
        start = partial(slabs.RowMoments, self._unpenalised)
        found = self._job.runner.reduce(self._moments_pass(start, _whole(weights)))
        moments = [(each.weight, each.x_mean, each.xx, found[1].get(fold)) for fold, each in sorted(found[0].items())]
        folds, fit_intercept = self._folds(moments), self._job.objective.fit_intercept
        return PrimalSystem(folds, self._unpenalised, fit_intercept, partial(self._multiply, weights))

    def _over_rows(self, kind: Any, weights: Source | None, y: Targets | None, *arguments: Any) -> Pass:
        start = partial(kind, self.shift if self.shift.any() else None, *arguments)
        return self._pass(start, _whole(weights), *([(self._job.data.y, y.block, as_it_is)] if y else []))

    def _multiply(self, weights: Source | None, coef: Array, offsets: Array, columns: Columns) -> Array:
        arguments = coef, offsets, columns.folds, columns.y, columns.targets
        return self._summed(self._over_rows(slabs.RowProduct, weights, columns.y, *arguments))

    def coefficients(self, system: System, models: Models) -> Array:
        return models.vectors

    def scores(self, models: Models, y: Targets, scoring: Scoring, weights: Source) -> Parts:
        work = self._over_rows(slabs.RowScores, weights, y, models.vectors, models.offsets, y, scoring)
        sums: Parts = self._job.runner.reduce(work)
        return sums


class ByColumns(Passes):
    _squares: Array

    def _table(self, *columns: Array) -> tuple[Source | None, slice, Any]:
        """A companion with a row for each column of X, which starts with its shift."""
        return _whole(MemorySource(np.column_stack([self.shift, *columns]), "scales"))

    def _loaded(self, weights: Source | None) -> Array:
        return self._job.runner.load(weights, *_whole(weights)[1:]) if weights else np.ones((self._rows, 1))

    @property
    def _rows(self) -> int:
        return self._job.data.x.shape[ROWS]

    def system(self, weights: Source | None) -> System:
        job, by_fold = self._job, np.ascontiguousarray(self._loaded(weights).T)
        work = self._moments_pass(partial(slabs.ColumnMoments, self._unpenalised, by_fold))
        moments, blocks = zip(*(result for _, result in job.runner.stream(work)), strict=True)
        block, found = np.hstack(blocks), []
        for own, (shift, remainder, squares) in zip(by_fold, np.concatenate(moments, axis=2), strict=True):
            factor = QRAccumulator(block.shape[1], 0, SlabBuffer())
            if block.size:
                factor.add(block, block[:, :0], own)
            found.append((float(own.sum()), Mean(shift, remainder), squares, factor.result() if block.size else None))
        folds = self._folds(found)
        del moments, blocks, found
        if not hasattr(self, "_squares"):
            table = self._table(folds[0].scales ** 2, folds[0].means)
            self._squares = self._summed(self._pass(partial(slabs.RowSquares, self._rows), table))
        multiply = partial(self._multiply, self._table(*(each.scales**2 for each in folds)))
        given = by_fold, block - self.shift[self._unpenalised], self._squares
        return DualSystem(folds, self._unpenalised, job.objective.fit_intercept, multiply, self._scaled, *given)

    def _scaled(self, y: Targets) -> Array:
        return y.scaled(self._job.load_targets(y.block))

    def _multiply(self, table: Any, vectors: Array, columns: Columns) -> Array:
        start = partial(slabs.ColumnProduct, vectors, columns.folds, columns.y is not None)
        return self._summed(self._pass(start, table))

    def coefficients(self, system: System, models: Models) -> Array:
        self.name, coef = "the coefficients", np.empty((len(self.shift), len(models.offsets)))
        work = self._pass(partial(slabs.ColumnCoefficients, models.vectors), self._table(system.folds[0].scales ** 2))
        for columns, found in self._job.runner.stream(work):
            coef[columns] = found
        coef[self._unpenalised] = models.unpenalised
        return coef

    def scores(self, models: Models, y: Targets, scoring: Scoring, weights: Source) -> Parts:
        """The pass that checked the models has predicted every row, so this takes none."""
        fitted, values, by_fold = models.fitted, self._job.load_targets(y.block), self._loaded(weights)
        assert fitted is not None
        pieces = spans(self._rows, self._rows // 4 + 1)
        return reduce(add, (y.scored(scoring, values[at], fitted[at] + models.offsets, by_fold[at]) for at in pieces))
