"""Plan and score folds of a primal in tiles. There are no summaries to merge, so each fold is a fit of its own."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ridgedask.errors import MemoryLimitError
from ridgedask.graphs.passes import over_rows
from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.moments import Moments
from ridgedask.linalg.predictions import Scorer
from ridgedask.linalg.primal import Problem
from ridgedask.linalg.validation.grid import alphas_around
from ridgedask.linalg.validation.selection import HeldOut
from ridgedask.methods.base import NO_TILED_QR, TOLERANCE, Scored, SearchJob, SearchSpec
from ridgedask.methods.predict import plan_scores
from ridgedask.methods.primal.fit import fit_primal, plan_tiled_primal
from ridgedask.methods.primal.passes import RowPasses, with_weight
from ridgedask.methods.primal.solver import PrimalSolver
from ridgedask.methods.weights import counted_rows
from ridgedask.model import Array, LinearModel
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule, Step, choose_target_blocks, repeated, tiled_search_schedule


def plan_tiled_primal_search(planner: Planner, spec: SearchSpec) -> Schedule:
    if spec.splits is None:
        raise MemoryLimitError("Leave-one-out has no tiled form in the primal, but folds have, such as cv=5.")

    def schedule(size: int) -> Schedule:
        outputs, folds = spec.tiled_alphas * size, spec.fold_count
        plain = plan_tiled_primal(planner.keeping(8 * planner.shape[1] * outputs), spec, size)
        scores = Step(plan_scores(planner, outputs), folds * (len(plain.targets) - 1))
        passes = repeated(plain.passes, folds + 1) | {"scores": scores}
        return tiled_search_schedule(plain, passes, spec.tiled_alphas, folds)

    return choose_target_blocks(planner.shape[2], schedule, spec.is_separable)


@checkpoint_key("by_alpha")
def _by_alpha(measure: Callable[..., Any], y: Array, fitted: Array, weights: Array | None) -> Any:
    return measure(y, fitted.reshape(len(y), -1, y.shape[1]), weights)


def _grid_from_diagonal(job: SearchJob, moments: Moments) -> Array:
    problem = Problem.of(moments, job.objective)
    penalised = problem.penalty > 0
    squares = problem.moments.x_squares()[penalised] / problem.penalty[penalised]
    return alphas_around(squares.sum() / max(len(squares), 1))


def score_by_refits(job: SearchJob) -> Scored:
    """Each fold is a fit of its own, with refinement, and a pass that scores every alpha."""
    splits, scoring = job.spec.splits, job.spec.scoring
    assert splits is not None
    board, alphas, error = job.scoreboard(), job.spec.grid, 0.0
    for number in splits.numbers:
        train, test = (counted_rows(job.data, each[:, None], job.labels) for each in splits.counts(number))
        solver = PrimalSolver.of(training := replace(job, data=train), share_factors=False)
        for block in job.blocks:
            passes, targets = RowPasses.of(training, block), block.stop - block.start
            moments = with_weight(passes.summarize("diagonal", job.schedule.sweep("summary")))
            alphas = _grid_from_diagonal(job, moments) if alphas is None else alphas
            models = LinearModel(
                np.empty((job.data.x.shape[1], len(alphas) * targets)), np.empty(len(alphas) * targets)
            )
            for alpha, outputs in zip(alphas, blas.spans(len(models.intercept), targets), strict=True):
                fit = solver.solve(moments, np.full(targets, alpha), passes)
                models.coef[:, outputs], models.intercept[outputs] = fit.model.coef, fit.model.intercept
                error = max(error, fit.diagnostics.error)
            start = partial(Scorer, scoring.to_score(models), partial(_by_alpha, scoring.measure))
            sums = job.runner.reduce(over_rows(job.schedule.sweep("scores"), test, block, start))
            variance = moments.y_squares() / moments.weight
            board.add(block, HeldOut(sums, np.zeros((len(alphas), targets))), variance, number)
        del solver
    assert alphas is not None
    error = max(error * (error > 100 * TOLERANCE), board.error_to_report())
    found = alphas, board.scores, partial(fit_primal, job), 0.0, error, NO_TILED_QR
    return Scored(*found, explained=board.explained(alphas), details=board.details())
