"""The summary of all rows, kept from the first pass for the final fit."""

from dataclasses import replace

import numpy as np

from ridgedask.errors import InputError
from ridgedask.fitting.job import Fit
from ridgedask.fitting.primal import PrimalSolver
from ridgedask.fitting.row_passes import RowPasses
from ridgedask.fitting.validation.search import SearchJob
from ridgedask.linalg.moments import Moments
from ridgedask.linalg.primal import Problem
from ridgedask.linalg.validation.grid import automatic_alphas, spectrum_ends
from ridgedask.model import Array
from ridgedask.sources.dataset import ALL_ZERO


class Totals:
    """Each block's Xᵀy waits in the memory that its coefficients will take."""

    alphas: Array

    def __init__(self, job: SearchJob) -> None:
        self._job, self._model = job, job.empty_model()
        self._summaries: list[Moments] = []

    @property
    def weight(self) -> float:
        return self._summaries[0].weight

    def keep(self, block: slice, total: Moments) -> None:
        if not total.weight:
            raise InputError(ALL_ZERO)
        if not self._summaries:
            self.alphas = self._grid(total) if self._job.alphas is None else self._job.alphas
        self._model.coef[:, block] = total.xy
        # A triangular factor's signs must match its own Qᵀy, whereas any block's XᵀX serves all.
        xx = self._summaries[0].xx if self._summaries and total.kind == "gram" else total.xx
        self._summaries.append(replace(total, xx=xx, xy=self._model.coef[:, block]))

    def _grid(self, total: Moments) -> Array:
        problem = Problem.of(total.as_gram(), self._job.objective)
        scales = 1.0 / np.sqrt(np.where(problem.penalty > 0, problem.penalty, np.inf))
        return automatic_alphas(*spectrum_ends(problem.moments.xx, scales, total.rows), total.rows)

    def fit(self, alphas: Array) -> Fit:
        job, totals = self._job, iter(self._summaries)
        solver = PrimalSolver(job.objective, job.solver, job.schedule.planner, len(np.unique(alphas)) > 1)

        def fit_block(block: slice) -> Fit:
            passes = RowPasses(job.data, block, job.schedule.planner, job.runner)
            return solver.solve(next(totals), alphas[block], passes)

        return job.in_blocks(fit_block, self._model)
