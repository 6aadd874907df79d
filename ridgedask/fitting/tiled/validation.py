"""Cross-validation in tiles: a factorisation for each alpha and fold."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ridgedask.fitting.job import NO_TILED_QR, TOLERANCE
from ridgedask.fitting.kernels import Kernels
from ridgedask.fitting.tiled.dual import TiledDualSystem, TiledKernels
from ridgedask.fitting.tiled.primal import TiledPrimal, fit_in_tiles
from ridgedask.fitting.validation.dual import DualSearch
from ridgedask.fitting.validation.search import SearchJob, Selection
from ridgedask.fitting.weights import counted_rows
from ridgedask.graphs.passes import over_rows
from ridgedask.graphs.tiles.homes import Home, home_for
from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.factors import probes
from ridgedask.linalg.moments import Moments
from ridgedask.linalg.predictions import Scorer
from ridgedask.linalg.primal import Problem
from ridgedask.linalg.validation.factorised import FactorisedFold, Solved
from ridgedask.linalg.validation.grid import alphas_around
from ridgedask.linalg.validation.kernel_folds import Fold
from ridgedask.linalg.validation.selection import HeldOut
from ridgedask.model import Array, LinearModel


@checkpoint_key("by_alpha")
def _by_alpha(measure: Callable[..., Any], y: Array, fitted: Array, weights: Array | None) -> Any:
    return measure(y, fitted.reshape(len(y), -1, y.shape[1]), weights)


def _primal_grid(job: SearchJob, moments: Moments) -> Array:
    problem = Problem.of(moments, job.objective)
    penalised = problem.penalty > 0
    squares = problem.moments.x_squares()[penalised] / problem.penalty[penalised]
    return alphas_around(squares.sum() / max(len(squares), 1))


def _search_primal(job: SearchJob, home: Home) -> Selection:
    """Each fold is a fit of its own, with refinement, and a pass that scores every alpha."""
    assert job.search.splits is not None
    board, alphas, error = job.scoreboard(), job.alphas, 0.0
    for number in job.search.splits.numbers:
        train, test = (counted_rows(job.data, each[:, None], job.labels) for each in job.search.splits.counts(number))
        solver = TiledPrimal(replace(job, data=train), home)
        for block in job.blocks:
            moments, targets = solver.moments(block), block.stop - block.start
            alphas = _primal_grid(job, moments) if alphas is None else alphas
            models = LinearModel(
                np.empty((job.data.x.shape[1], len(alphas) * targets)), np.empty(len(alphas) * targets)
            )
            for alpha, outputs in zip(alphas, blas.spans(len(models.intercept), targets), strict=True):
                fit = solver.fit(block, np.full(targets, alpha))
                models.coef[:, outputs], models.intercept[outputs] = fit.model.coef, fit.model.intercept
                error = max(error, fit.diagnostics.error)
            start = partial(Scorer, job.scoring.to_score(models), partial(_by_alpha, job.scoring.measure))
            sums = job.runner.reduce(over_rows(job.schedule.passes[2][0], test, block, start))
            board.add(block, HeldOut(sums, np.zeros((len(alphas), targets))), moments.y_squares() / moments.weight)
        del solver
    assert alphas is not None
    final = job.final(partial(fit_in_tiles, job, home, job.best_alphas(alphas, board)))
    doubt = error * (error > 100 * TOLERANCE)
    return Selection(final, alphas, board.scores, 0.0, max(doubt, board.doubt_to_report()), NO_TILED_QR)


def _solved(system: TiledDualSystem, alpha: float, y: Array) -> Solved:
    factor = system.factorise(alpha)
    bordered = system.bordered(factor)

    def diagonals() -> tuple[Array, Array]:
        explained = factor.expand(bordered.whitened @ bordered.inner.expand(np.eye(bordered.inner.rank)))
        return factor.inverse_diagonal(), blas.column_squares(explained.T)

    return Solved(*bordered.solve(np.hstack([y, factor.scales[:, None] * probes(len(y))])), factor.scales, diagonals)


class _TiledDualSearch(DualSearch):
    """Parts of one kernel's tiles serve every fold, unless each has its own scales."""

    can_escalate = False

    def __init__(self, job: SearchJob, home: Home) -> None:
        super().__init__(job)
        self._home, self._remedy = home, NO_TILED_QR

    def _kernels(self, weightings: list[Array]) -> Iterator[Kernels]:
        return (TiledKernels(self._home, self._job, weights, self._used) for weights in weightings)

    def _grid(self, kernels: Any) -> Array:
        system = kernels.system
        return alphas_around(np.mean(system.weights * (system.kernel.diagonal() - system.lift)))

    def _evaluator(self, kernels: Any, fold: Fold, alphas: Array) -> FactorisedFold:
        whole, train = kernels.system, fold.train > 0
        values, mean = fold.centre(whole.block.values)
        block = replace(whole.block, means=whole.block.means + mean.value, values=values[train])
        kernel, weights = whole.kernel.restricted(train), fold.train[train]
        system = TiledDualSystem(kernel, whole.lift, block, weights, fold.fit_intercept, False, whole.unit)
        border = np.hstack([values, whole.border[:, values.shape[1] :]])
        return FactorisedFold(whole.kernel, border, fold, alphas, partial(_solved, system), not self._job.search.splits)


def search_tiled(job: SearchJob) -> Selection:
    with home_for(job.schedule.tiling, job.runner) as home:
        return _search_primal(job, home) if job.schedule.form == "primal" else _TiledDualSearch(job, home).run()
