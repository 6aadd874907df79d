"""What the primal's folds and its leave-one-out share: the summary of all rows, and the costs of scoring."""

from dataclasses import replace

import numpy as np

from ridgedask.linalg.moments import Moments
from ridgedask.linalg.primal import Problem
from ridgedask.linalg.scores import alphas_at_once
from ridgedask.linalg.validation.grid import automatic_alphas, spectrum_ends
from ridgedask.methods.base import Fit, SearchJob, SearchSpec
from ridgedask.methods.primal.passes import RowPasses, with_weight
from ridgedask.methods.primal.solver import PrimalSolver
from ridgedask.model import Array
from ridgedask.planning.layout import ROWS
from ridgedask.planning.passes import MATRICES, TARGET_ARRAYS, Planner
from ridgedask.planning.sparse import SparseCost
from ridgedask.planning.sweep import Sweep, Workload


def solve_bytes(side: int, targets: int, kind: str) -> int:
    return 8 * side * (MATRICES["qr" if kind == "qr" else "shared"] * side + TARGET_ARRAYS * targets)


def totals_bytes(p: int, kind: str, blocks: int) -> int:
    """The summary of all rows is kept for the final fit. Its Xᵀy lies in the model's memory."""
    return 8 * p**2 * (blocks if kind == "qr" else 1)


def scoring_sweep(planner: Planner, name: str, spec: SearchSpec, size: int, sets: int, eigenbases: int) -> Sweep:
    """A pass that applies `sets` models for each alpha, and `eigenbases` p x p matrices."""
    p, outputs = planner.shape[1], spec.distinct_alphas * size
    grouped = size * min(spec.distinct_alphas, alphas_at_once(size))
    line_bytes = 32 * p + 64 * grouped + 64 * spec.distinct_alphas
    work = Workload(name, ROWS, 2 * p * (eigenbases * p + outputs) + 300 * outputs, line_bytes)
    if spec.stores_rows:
        work = replace(work, slab_line_bytes=line_bytes + 16 * outputs, result_line_bytes=8 * outputs)
    shared = 8 * p * (sets * outputs + eigenbases * p)
    held = {"result_bytes": 160 * sets * outputs, "shared_bytes": shared, "client_bytes": 16 * p * (p + size)}
    # Leverages take p² flops a row however sparse it is.
    sparse = None if eigenbases else SparseCost(outputs, 64 * (grouped + spec.distinct_alphas) + 128, 8 * p * outputs)
    return planner.by_rows(replace(work, **held), size, sparse)  # type: ignore[arg-type]


class Totals:
    """The summary of all rows, kept for the final fit.

    Each block's Xᵀy waits in the memory that its coefficients will take.
    """

    alphas: Array

    def __init__(self, job: SearchJob) -> None:
        self._job, self.model = job, job.empty_model()
        self.summaries: list[Moments] = []

    @property
    def weight(self) -> float:
        return self.summaries[0].weight

    def keep(self, block: slice, total: Moments) -> None:
        with_weight(total)
        if not self.summaries:
            self.alphas = self._grid(total) if self._job.spec.grid is None else self._job.spec.grid
        self.model.coef[:, block] = total.xy
        # A triangular factor's signs must match its own Qᵀy, whereas any block's XᵀX serves all.
        xx = self.summaries[0].xx if self.summaries and total.kind == "gram" else total.xx
        self.summaries.append(replace(total, xx=xx, xy=self.model.coef[:, block]))

    def _grid(self, total: Moments) -> Array:
        problem = Problem.of(total.as_gram(), self._job.objective)
        scales = 1.0 / np.sqrt(np.where(problem.penalty > 0, problem.penalty, np.inf))
        return automatic_alphas(*spectrum_ends(problem.moments.xx, scales, total.rows), total.rows)

    def fit(self, alphas: Array) -> Fit:
        job, totals = self._job, iter(self.summaries)
        solver = PrimalSolver.of(job, share_factors=len(np.unique(alphas)) > 1)

        def fit_block(block: slice) -> Fit:
            passes = RowPasses.of(job, block)
            return solver.solve(next(totals), alphas[block], passes)

        return job.in_blocks(fit_block, self.model)
