"""The primal in tiles: a pass for the means and Xᵀy, one for the tiles of XᵀX, and refinement as at the centre."""

from dataclasses import replace
from typing import Any

import numpy as np

from ridgedask.fitting.job import NO_TILED_QR, Fit, Job
from ridgedask.fitting.primal import PrimalSolver
from ridgedask.fitting.row_passes import RowPasses
from ridgedask.graphs.tiles.cholesky import TiledFactor
from ridgedask.graphs.tiles.homes import Home, home_for, later
from ridgedask.graphs.tiles.matrix import TiledMatrix, edges_of, kept_within
from ridgedask.graphs.tiles.product import read_window, tiled_product, with_the_rest
from ridgedask.linalg import tiles
from ridgedask.linalg.factors import Factor, has_full_rank
from ridgedask.linalg.moments import Moments
from ridgedask.linalg.primal import Problem
from ridgedask.linalg.systems import GramSystem, System
from ridgedask.model import Array
from ridgedask.planning.layout import between
from ridgedask.sources.base import Graph


class _TiledSystem(GramSystem):
    gram: Any

    def factorise(self, alpha: float) -> Factor:
        return TiledFactor(self.gram, alpha * self.penalty)

    def rank(self, alpha: float) -> int | None:
        return len(self.gram) if has_full_rank(self.factors.at(alpha), alpha * self.penalty) else None


def _gram(job: Job, home: Home, problem: Problem) -> TiledMatrix:
    """XᵀX of the active columns, about the means that the first pass found."""
    x, weights, sweep = job.data.x, job.data.weights, job.schedule.passes[1][0]
    parts = kept_within(home.edges, np.isin(np.arange(problem.width), problem.active))
    read, windows = with_the_rest(parts, home), between(home.edges)
    edges = edges_of(read)

    def piece(graph: Graph, rows: slice, i: int) -> Any:
        (window, columns), mean = read[i], problem.moments.x_mean[int(edges[i]) : int(edges[i + 1])]
        own_weights = weights and read_window(weights, rows, slice(0, 1), graph)
        return later(tiles.centred_rows, read_window(x, rows, windows[window], graph), columns, mean, own_weights)

    job.runner.count(sweep, x)
    gram, log = tiled_product(home, edges_of(parts), between(sweep.runs), piece, x.size_of(slice(0, 1), x.whole[1]))
    job.runner.finish(log)
    return gram


class TiledPrimal(PrimalSolver):
    """Fits any alphas and blocks of targets from one set of tiles."""

    def __init__(self, job: Job, home: Home) -> None:
        super().__init__(job.objective, job.solver, job.schedule.planner, share_factors=False)
        self._job, self._home = job, home
        self._moments: tuple[int, Moments] | None = None

    def _passes(self, block: slice) -> RowPasses:
        return RowPasses(self._job.data, block, self._job.schedule.planner, self._job.runner, matrices=0)

    def moments(self, block: slice) -> Moments:
        if self._moments is None or self._moments[0] != block.start:
            self._moments = None
            self._moments = (
                block.start,
                self._passes(block).summarize_for_fit("diagonal", self._job.schedule.passes[0][0]),
            )
        return self._moments[1]

    def fit(self, block: slice, alphas: Array) -> Fit:
        fit = self.solve(self.moments(block), alphas, self._passes(block))
        steps = ["tiled cholesky" if step == "cholesky" else step for step in fit.diagnostics.steps]
        return Fit(fit.model, replace(fit.diagnostics, steps=steps))

    def _system(self, problem: Problem) -> System:
        if self._gram_system is None:
            gram: Any = _gram(self._job, self._home, problem)
            self._gram_system = _TiledSystem(gram, problem.penalty)
        return self._gram_system

    def _escalating(self, moments: Moments, problem: Problem, alphas: Array, passes: RowPasses | None) -> Fit:
        fit = self._on(problem, alphas, passes)[0]
        return replace(fit, diagnostics=replace(fit.diagnostics, remedy=NO_TILED_QR))


def fit_in_tiles(job: Job, home: Home, alphas: Array) -> Fit:
    solver = TiledPrimal(job, home)
    return job.in_blocks(lambda block: solver.fit(block, alphas[block]))


def fit_tiled_primal(job: Job, alphas: Array) -> Fit:
    with home_for(job.schedule.tiling, job.runner) as home:
        return fit_in_tiles(job, home, alphas)
