"""Run conjugate gradients for a fit or a search, one block of systems after another."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ridgedask.errors import InputError
from ridgedask.graphs.passes import Check, target_check
from ridgedask.linalg.blas import spans
from ridgedask.linalg.iterative.slabs import Targets
from ridgedask.linalg.iterative.steps import Iterate, Stopping, solve, strong_factors
from ridgedask.linalg.iterative.systems import Columns, Models, System
from ridgedask.linalg.validation.grid import alphas_near
from ridgedask.linalg.validation.selection import CHOICE_TOLERANCE, SCORE_TOLERANCE, HeldOut, Scoreboard
from ridgedask.methods.base import TOLERANCE, Fit, Job, Scored, SearchJob
from ridgedask.methods.iterative.passes import ByColumns, ByRows
from ridgedask.methods.iterative.schedule import IterativeSchedule
from ridgedask.methods.weights import counted_rows
from ridgedask.model import Array, ColumnSet, Diagnostics, LinearModel
from ridgedask.planning.layout import COLUMNS
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import ALL_ZERO, checked_weights
from ridgedask.sources.log import Logged, ReadLog
from ridgedask.sources.views.transformed import Mapped

# The bound that ends the final fit. The iteration aims at a quarter of it.
WANTED = 0.4 * TOLERANCE
# A checkpoint passes over iterates if writing every one would take more than this share of the time.
WRITING_SHARE = 0.2
STALLED = (
    "Conjugate gradients can prove no more, since alpha is so small beside the spread of X. Use a larger alpha, "
    'standardize=True if the columns differ in their units, or a direct solver such as solver="cholesky".'
)


class StalledError(Exception):
    """The bound stays above the tolerance, and the schedule says that a direct solver takes over."""


def _with_weights(check: Check, rows: slice, columns: slice, block: Array, *weights: Array) -> Array:
    own = checked_weights(weights[0], rows.start) if weights else np.ones(len(block))
    return np.column_stack([check(block, rows.start), own])


def _extent(block: Array, row: int) -> tuple[float, Array, Array, Array]:
    """The weight, and each target's weighted sum, least and greatest, over the rows that have weight."""
    y, weights = block[:, :-1], block[:, -1]
    used = weights[:, None] > 0
    return weights.sum(), weights @ y, y.min(axis=0, initial=np.inf, where=used), y.max(0, initial=-np.inf, where=used)


def _scanned_targets(job: Job) -> tuple[Array, Array, Array]:
    """Each target's shift, unit and range. This also checks y and the weights, before X is read."""
    y, inputs = job.data.y, job.data.sources[1:]
    both = Mapped(partial(_with_weights, target_check(y, y.whole[COLUMNS])), inputs, y.shape[COLUMNS] + 1, np.float64)
    weight, sums, least, most = 0.0, 0.0, np.inf, -np.inf
    for _, found in job.runner.scan(both, both.whole[COLUMNS], _extent):
        weight, sums = weight + found[0], sums + found[1]
        least, most = np.minimum(least, found[2]), np.maximum(most, found[3])
    if not weight:
        raise InputError(ALL_ZERO)
    # Clipping makes a constant target exactly zero, and powers of two scale exactly.
    shift = np.clip(sums / weight, least, most) * job.objective.fit_intercept
    return shift, np.ldexp(1.0, np.frexp(np.maximum(most - shift, shift - least))[1] - 1), np.subtract(most, least)


class IterativeSolver:
    """Holds what the folds and the final fit share: the runs of X that stay decoded, and the preconditioner."""

    def __init__(self, job: Job) -> None:
        assert isinstance(job.schedule, IterativeSchedule)
        self._job, self._schedule = job, job.schedule
        self._shift, self._units, self._spreads = _scanned_targets(job)
        self._passes = (ByRows if job.schedule.form == "primal" else ByColumns)(job, job.schedule)
        self._whole = self._passes.system(job.data.weights)
        self._factors = strong_factors(self._whole, job.schedule.rank)

    def _targets(self, block: slice) -> Targets:
        return Targets(block, self._shift[block], self._units[block])

    def _solved(
        self, system: System, weights: Source | None, columns: Columns, stopping: Stopping, tolerance: float
    ) -> tuple[Models, float]:
        """The models, and the worst of their bounds."""
        (ledger, lines), steps, due = self._passes.ledger(columns, weights), itertools.count(2), 0.0

        def observe(iterate: Iterate, bound: float) -> None:
            nonlocal due
            stage = f"iteration {next(steps)}" if len(iterate.active) else "a fresh residual"
            self._passes.name = f"{stage}, error under {bound:.0e}"
            if (began := time.perf_counter()) >= due or not len(iterate.active):
                ledger.keep(lines, Logged(dict(vars(iterate)), ReadLog()))
                due = began + (time.perf_counter() - began) / WRITING_SHARE

        self._passes.name = "the first iteration"
        earlier = next((Iterate(**kept.value) for _, kept in ledger.earlier()), None)
        models, bounds = solve(system, columns, self._factors, stopping, earlier, observe)
        if bounds.max() > tolerance and self._schedule.falls_back:
            raise StalledError
        return models, float(bounds.max())

    def fit(self, alphas: Array) -> Fit:
        (fold,), stopping = self._whole.folds, Stopping(WANTED, 1e-8, self._schedule.patience)
        constant, steps = ColumnSet(np.packbits(fold.is_constant)), ["low rank"] * bool(self._factors.size) + ["cg"]

        def fit_block(block: slice) -> Fit:
            y, count = self._targets(block), block.stop - block.start
            columns = Columns(np.zeros(count, np.intp), np.array(alphas[block]), np.arange(count), y)
            models, bound = self._solved(self._whole, self._job.data.weights, columns, stopping, TOLERANCE)
            coef = self._passes.coefficients(self._whole, models)
            coef *= y.units
            intercept = (y.shift - self._passes.shift @ coef) + y.units * models.offsets
            condition = 1 + float(fold.diagonal.sum()) / float(columns.alphas.min())
            found = Diagnostics("cg", condition, bound, None, constant, steps, STALLED, self._spreads[block])
            return Fit(LinearModel(coef, intercept), found)

        return self._job.in_blocks(fit_block)

    def scored(self, job: SearchJob) -> Scored:
        spec, whole, error = job.spec, self._whole.folds[0], 0.0
        assert spec.splits is not None
        grid = alphas_near(whole.diagonal.sum() / job.data.x.shape[0]) if spec.grid is None else spec.grid
        board = job.scoreboard(len(grid))
        for span in spans(spec.fold_count, self._schedule.folds):
            counts = np.stack([spec.splits.counts(number) for number in spec.splits.numbers[span]], axis=-1)
            train, test = (counted_rows(job.data, each, job.labels).weights for each in counts)
            error = max(error, self._score_folds(job, spec.splits.numbers[span], train, test, grid, board))
        error = max(error * (error > SCORE_TOLERANCE), board.error_to_report())
        found = grid, board.scores, self.fit, whole.weight, error, STALLED
        return Scored(*found, explained=board.explained(grid), details=board.details())

    def _score_folds(
        self, job: SearchJob, numbers: Sequence[int], train: Any, test: Any, grid: Array, board: Scoreboard
    ) -> float:
        """Add the folds that have these numbers and weights to the board. Returns the worst bound."""
        system, scoring, error = self._passes.system(train), job.spec.scoring, 0.0
        # A count of hits changes only where a decision is that close to a tie.
        wanted = SCORE_TOLERANCE if scoring.counts_hits else CHOICE_TOLERANCE
        stopping = Stopping(wanted, 1.0, self._schedule.patience)
        for y in map(self._targets, job.blocks):
            found, count = [], len(y.units)
            for alphas in (grid[span] for span in spans(len(grid), self._schedule.alphas)):
                folds, positions, targets = np.indices((len(system.folds), len(alphas), count)).reshape(3, -1)
                columns = Columns(folds, alphas[positions], targets, y)
                models, bound = self._solved(system, train, columns, stopping, SCORE_TOLERANCE)
                # At a large alpha, an offset would round a correlation away.
                models = replace(models, offsets=models.offsets * (not scoring.score.is_relative))
                self._passes.name, error = "the folds' scores", max(error, bound)
                found.append(self._passes.scores(models, y, scoring, test))
                del models
            for fold, number in enumerate(numbers):
                sums = type(found[0][fold]).joined([each[fold] for each in found])
                board.add(y.block, HeldOut(sums, np.zeros((len(grid), count))), np.ones(count), number)
        return error
