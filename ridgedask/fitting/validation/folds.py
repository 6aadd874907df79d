"""Folds in the primal: a summary for each part of the rows, and training sets merged from those."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ridgedask.fitting.validation.search import SearchJob
from ridgedask.fitting.validation.totals import Totals
from ridgedask.graphs.passes import Pass, as_vector, over_rows
from ridgedask.graphs.tasks import Start
from ridgedask.keys import checkpoint_key
from ridgedask.linalg.accumulate import TileBuffer, summary_accumulator
from ridgedask.linalg.primal import Problem
from ridgedask.linalg.validation.folds import FoldScorer, path_for
from ridgedask.linalg.validation.parts import PartAccumulator, Parts, merged, training_sets
from ridgedask.linalg.validation.selection import Scoreboard
from ridgedask.model import Array
from ridgedask.planning.splits import Round
from ridgedask.planning.sweep import Sweep
from ridgedask.sources.base import Source
from ridgedask.sources.memory import MemorySource
from ridgedask.sources.views import Mapped


@checkpoint_key("look_up")
def _look_up(table: Array, rows: slice, columns: slice, labels: Array) -> Array:
    return table[labels]


@checkpoint_key("start_parts")
def _start_parts(kind: str, features: int, targets: int, is_sparse: bool, rows: slice) -> PartAccumulator:
    return PartAccumulator(partial(summary_accumulator, kind, features, targets, TileBuffer(), is_sparse))


def _parts_of(job: SearchJob, round_: Round) -> Source:
    if job.labels is None:
        return MemorySource(round_.part_of, "folds")
    return Mapped(partial(_look_up, round_.part_of), [job.labels], 1, round_.part_of.dtype)


def _by_part(job: SearchJob, round_: Round, block: slice, sweep: Sweep, start: Start) -> Parts:
    work = over_rows(sweep, job.data, block, start)
    companions = [*work.companions, (_parts_of(job, round_), slice(0, 1), as_vector)]
    parts: Parts = job.runner.reduce(Pass(sweep, work.x, start, companions))
    return parts


def _score_block(
    job: SearchJob, round_: Round, block: slice, parts: Parts, alphas: Array, paths: dict[int, Any], board: Scoreboard
) -> None:
    """Empties `parts`, to make room for the further pass."""
    waiting, models = [], []
    for split, train in enumerate(training_sets(parts, round_.train)):
        problem, test = Problem.of(train, job.objective), merged(parts, round_.test[split])
        path = paths.get(split) or path_for(problem, alphas, test)
        if len(job.blocks) > 1 and train.kind == "gram":
            paths[split] = path
        held_out, variance = path.held_out(problem, test), train.y_squares() / train.weight
        if job.scoring.needs_rows:
            waiting.append((held_out, variance))
            models.append(path.models(problem))
        else:
            board.add(block, held_out, variance)
        del path, problem, train, test, held_out
    parts.clear()
    if waiting:
        start = partial(FoldScorer, models, round_.test, job.scoring)
        for split, sums in sorted(_by_part(job, round_, block, job.schedule.passes[1][0], start).items()):
            held_out, variance = waiting[split]
            board.add(block, replace(held_out, sums=sums), variance)


def score_folds(job: SearchJob, kind: str, totals: Totals, board: Scoreboard) -> None:
    for number, round_ in enumerate(job.schedule.rounds):
        paths: dict[int, Any] = {}
        for block in job.blocks:
            sweep = job.schedule.passes[0][0]
            start = partial(_start_parts, kind, job.data.x.shape[1], block.stop - block.start, bool(sweep.nonzeros))
            parts = _by_part(job, round_, block, sweep, start)
            if not number:
                totals.keep(block, merged(parts, np.ones(round_.parts, dtype=int)))
            _score_block(job, round_, block, parts, totals.alphas, paths, board)
