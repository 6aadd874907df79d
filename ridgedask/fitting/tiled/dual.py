"""The dual in tiles: a pass for the columns' means and scales, then one for the tiles of XXᵀ."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ridgedask.errors import MemoryLimitError
from ridgedask.fitting.dual import fit_dual
from ridgedask.fitting.job import NO_TILED_QR, NOT_ESCALATED, Fit, Job
from ridgedask.fitting.kernels import Kernels
from ridgedask.graphs.passes import Pass
from ridgedask.graphs.tiles.cholesky import TiledFactor
from ridgedask.graphs.tiles.homes import Home, home_for, later
from ridgedask.graphs.tiles.matrix import TiledMatrix, edges_of, kept_within
from ridgedask.graphs.tiles.product import read_window, tiled_product, with_the_rest
from ridgedask.linalg import tiles
from ridgedask.linalg.column_tiles import ColumnView
from ridgedask.linalg.diagonals import ColumnAccumulator, mean_and_scales
from ridgedask.linalg.dual import DualSystem, lift_for
from ridgedask.linalg.factors import has_full_rank
from ridgedask.linalg.kernel import KernelSums
from ridgedask.model import Array
from ridgedask.planning.layout import between
from ridgedask.planning.passes import MATRICES
from ridgedask.sources.base import Graph


class TiledDualSystem(DualSystem):
    kernel: Any

    def factorise(self, alpha: float) -> TiledFactor:
        return TiledFactor(self.kernel, alpha / self.weights)

    def rank(self, alpha: float) -> int | None:
        is_full = has_full_rank(self.factors.at(alpha), alpha / self.weights)
        return len(self.kernel) - self.fit_intercept if is_full else None


class TiledKernels(Kernels):
    """There is one stage. Columns that would swamp the kernel show in the first pass, so they never enter it."""

    system: TiledDualSystem

    def __init__(self, home: Home, job: Job, weights: Array, used: Array) -> None:
        self._job, self._planner, self._stages = job, job.schedule.planner, []
        self.view = ColumnView(job.objective, weights, used, job.objective.unpenalised())
        self.steps, self.remedy = ["tiled cholesky"], NOT_ESCALATED if job.solver == "cholesky" else NO_TILED_QR
        recipe = np.empty((3, job.data.x.shape[1]))
        sums = self._survey(self.view.block, recipe)
        if job.solver == "auto" and len(dominant := sums.largest.dominant(int(used.sum()))):
            block = np.union1d(self.view.block, dominant)
            with suppress(MemoryLimitError):  # The error estimate then tells what they cost.
                self._planner.centre(recipe.nbytes + 8 * len(used) * MATRICES["qr"] * len(block), "")
                sums = self._survey(block, recipe)
                self.steps.insert(0, "dominant columns")
        self.largest = sums.largest
        kernel, fit_intercept = self._kernel(home, recipe), job.objective.fit_intercept
        lift = lift_for(kernel.diagonal(), fit_intercept)
        lifted: Any = replace(kernel, constant=lift)
        apart = replace(sums.block, values=sums.block.values[used])
        self.system = TiledDualSystem(lifted, lift, apart, weights[used], fit_intercept, False, sums.unit)

    def _survey(self, block: Array, recipe: Array) -> KernelSums:
        """Fills `recipe` (3, p) with how each column becomes one of Z."""
        sweep, sums = self._planner.keeping(recipe.nbytes).columns(len(block)), None
        self.view = replace(self.view, block=block)
        for columns, facts in self._job.runner.stream(
            Pass(sweep, self._job.data.x, partial(ColumnAccumulator, self.view))
        ):
            recipe[:, columns], sums = facts.recipe, facts.sums if sums is None else sums + facts.sums
        assert sums is not None
        return sums

    def _kernel(self, home: Home, recipe: Array) -> TiledMatrix:
        x, sweep = self._job.data.x, self._job.schedule.passes[1][0]
        parts, windows = kept_within(home.edges, self.view.used), between(home.edges)
        read = with_the_rest(parts, home)

        def piece(graph: Graph, columns: slice, i: int) -> Any:
            window = read_window(x, windows[read[i][0]], columns, graph)
            return later(tiles.scaled_columns, window, read[i][1], *mean_and_scales(recipe[:, columns]))

        self._job.runner.count(sweep, x)
        line_bytes = x.size_of(x.whole[0], slice(0, 1))
        kernel, log = tiled_product(home, edges_of(parts), between(sweep.runs), piece, line_bytes)
        self._job.runner.finish(log)
        return kernel


def fit_tiled_dual(job: Job, alphas: Array) -> Fit:
    with home_for(job.schedule.tiling, job.runner) as home:
        return fit_dual(job, alphas, partial(TiledKernels, home))
