"""Bands in the primal. The summaries do not depend on the penalties, so those of one pass serve every candidate."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from ridgedask.graphs.passes import over_rows
from ridgedask.graphs.tasks import Start
from ridgedask.linalg import blas
from ridgedask.linalg.moments import Moments
from ridgedask.linalg.primal import Problem
from ridgedask.linalg.validation.folds import Parts, RootPath, SideBySide, merged, path_for
from ridgedask.linalg.validation.leave_one_out import Hat, LeaveOneOutScorer
from ridgedask.linalg.validation.selection import HeldOut, Scoreboard
from ridgedask.methods.banded.standings import BandedJob, Boards, Standings
from ridgedask.methods.base import Fit, Scored
from ridgedask.methods.ladder import Ladder
from ridgedask.methods.primal.folds import FoldSchedule, calls_for, in_pieces, parts_of_round
from ridgedask.methods.primal.leave_one_out import all_models, with_rows_set_aside
from ridgedask.methods.primal.passes import RowPasses
from ridgedask.methods.primal.scoring import Totals
from ridgedask.methods.primal.search import plan_qr_search
from ridgedask.methods.primal.solver import PrimalSolver
from ridgedask.model import Array
from ridgedask.planning.splits import Round
from ridgedask.sources.views.columns import Targets


def score_candidates(job: BandedJob) -> Scored:
    """From XᵀX, and then from QR factors for the candidates that rounding leaves in doubt."""
    standings, totals, stages = Standings(job), None, [plan_qr_search] if job.spec.solver == "auto" else []
    ladder: Ladder[Any] = Ladder((job, "qr" if job.spec.is_orthogonal else "gram"), stages)

    def attempt() -> bool:
        nonlocal totals
        planned, kind = ladder.state
        # A second attempt keeps the grid of the first, and lets its summaries go.
        grid, totals = totals.alphas if totals else job.spec.grid, None
        totals = kept = Totals(replace(planned, spec=replace(job.spec.weighted(job.spec.heaviest), grid=grid)))
        boards = _by_folds if job.spec.splits else _leaving_one_out
        return standings.take(boards(planned, kind, kept, standings), lambda: kept.alphas)

    standings.settle(ladder, attempt)
    assert totals is not None
    return standings.scored(totals.alphas, totals.weight, partial(_fit_winners, ladder.state[0], totals))


def _by_folds(job: BandedJob, kind: str, totals: Totals, standings: Standings) -> Boards:
    assert isinstance(job.schedule, FoldSchedule)
    rounds = job.schedule.rounds
    for block in job.blocks:
        # The scores of a candidate wait here if its splits take several rounds.
        waiting: dict[int, Scoreboard] = {}
        for round_, numbers in job.schedule.numbered(job.spec.fold_numbers):
            parts = parts_of_round(job, round_, block, kind)
            if round_ is rounds[0]:
                totals.keep(block, merged(parts, np.ones(round_.parts, dtype=int)))
            boards = _score_round(
                job, round_, numbers, parts, block.stop - block.start, totals.alphas, standings.pending
            )
            for candidate, board in zip(standings.pending, boards, strict=True):
                waiting[candidate] = waiting[candidate] + board if candidate in waiting else board
                if round_ is rounds[-1]:
                    yield candidate, block, waiting.pop(candidate)
            parts.clear()


def _score_round(
    job: BandedJob,
    round_: Round,
    numbers: Sequence[int],
    parts: Parts,
    width: int,
    alphas: Array,
    candidates: list[int],
) -> Iterator[Scoreboard]:
    """The summaries are sent to the workers once, for all candidates."""
    spread, jobs = job.schedule.spread, (job.weighted(job.spec.candidates[each]) for each in candidates)
    sent, order = in_pieces(spread, parts, width, numbers)
    calls = (call for each in jobs for call in calls_for(each, round_, parts, sent, alphas, []))
    results = job.runner.spread(spread, calls, len(candidates) * len(order))
    for _ in candidates:
        board = job.board_for(width)
        for piece, folds in order:
            board.include(piece, *next(results)[0], folds=folds)
        yield board


def _leaving_one_out(job: BandedJob, kind: str, totals: Totals, standings: Standings) -> Boards:
    """A pass finds the rows' errors under as many candidates as the plan has room for."""
    passes = job.schedule.passes["scores"].repeats // len(job.blocks)
    for block in job.blocks:
        total = RowPasses.of(job, block).summarize(kind, job.schedule.sweep("summary"))
        totals.keep(block, total)
        for span in blas.spans(len(standings.pending), math.ceil(job.spec.candidate_count / passes)):
            yield from _score_left_out(job, block, total, totals.alphas, standings, standings.pending[span])


def _score_left_out(
    job: BandedJob, block: slice, total: Moments, alphas: Array, standings: Standings, candidates: list[int]
) -> Boards:
    def problem_of(candidate: int) -> Problem:
        return Problem.of(total, job.spec.weighted(job.spec.candidates[candidate]).objective)

    def start_for(problem: Problem) -> Start:
        path = path_for(problem, alphas)
        return partial(LeaveOneOutScorer, Hat.of(problem, path, all_models(job, problem, path)), job.spec.scoring)

    starts = [start_for(problem_of(each)) for each in candidates]
    found = job.runner.reduce(over_rows(job.schedule.sweep("scores"), job.data, block, partial(SideBySide, starts)))
    del starts
    for index, candidate in enumerate(candidates):
        left_out, board = found[index], job.board_for(len(total.yy))
        if len(left_out.aside.indices):
            problem, standings.is_suspect = problem_of(candidate), True
            left_out = with_rows_set_aside(job, block, problem, RootPath(problem, alphas), alphas, left_out)
        board.add(slice(None), HeldOut(left_out.sums, left_out.error_estimate), total.y_squares() / total.weight)
        yield candidate, block, board


def _fit_winners(job: BandedJob, totals: Totals, winners: Array, alphas: Array) -> Fit:
    """In each block, the targets that chose the same candidate are fitted together."""
    model, spreads, found, rank = totals.model, np.empty(len(alphas)), [], 0
    if (first := totals.summaries[0]).kind == "qr" and first.xx.any():
        # The rank of X, and not of a winner that leaves bands out, which would look as if columns had been lost.
        rank = Problem.of(first, job.spec.weighted(job.spec.heaviest).objective).system().rank(alphas.max()) or 0
    for block, total in zip(job.blocks, totals.summaries, strict=True):
        for winner in np.unique(winners[block]):
            own = np.flatnonzero(winners[block] == winner)
            targets, weighted = block.start + own, job.weighted(job.spec.candidates[winner])
            weighted = replace(weighted, data=replace(job.data, y=Targets(job.data.y, targets)))
            passes = RowPasses.of(weighted, slice(0, len(own)))
            fit = PrimalSolver.of(weighted, share_factors=True).solve(total.of_targets(own), alphas[targets], passes)
            model.coef[:, targets], model.intercept[targets] = fit.model.coef, fit.model.intercept
            spreads[targets] = fit.diagnostics.spreads
            found.append(fit.diagnostics)
            rank = max(rank, fit.diagnostics.rank or 0)
            del fit
    return Fit(model, replace(reduce(add, found), spreads=spreads, rank=rank))
