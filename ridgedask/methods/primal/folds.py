"""Plan and score folds in the primal. Each part of the rows gets a summary, and training sets are merged from those."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ridgedask.graphs.calls import Call, shared
from ridgedask.graphs.passes import Pass, as_vector, over_rows
from ridgedask.graphs.tasks import Start
from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.accumulate import SlabBuffer, summary_accumulator
from ridgedask.linalg.moments import Moments
from ridgedask.linalg.primal import Problem
from ridgedask.linalg.products import SymmetricProduct
from ridgedask.linalg.scores import Scoring
from ridgedask.linalg.threads import side_by_side
from ridgedask.linalg.validation.folds import (
    FoldScorer,
    GramPath,
    Models,
    PartAccumulator,
    Parts,
    merged,
    path_for,
    training_sets,
)
from ridgedask.linalg.validation.rows import ByTarget
from ridgedask.linalg.validation.selection import HeldOut, Scoreboard
from ridgedask.methods.base import SearchJob, SearchSpec
from ridgedask.methods.primal.passes import plan_summaries
from ridgedask.methods.primal.scoring import Totals, scoring_sweep, solve_bytes, totals_bytes
from ridgedask.model import Array, Objective
from ridgedask.planning.layout import regular_edges, shifted
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import FEWER, Schedule, Step
from ridgedask.planning.splits import Round
from ridgedask.planning.spread import EIGENBASIS_FLOPS, Spread, SpreadWork, plan_spread
from ridgedask.planning.sweep import Sweep
from ridgedask.sources.base import MemorySource, Source
from ridgedask.sources.views.transformed import Mapped

# The Python objects around one summary or one split's models, which outweigh the numbers when p is small.
OBJECT_BYTES = 4096
# Many targets are scored this many at a time, to save memory. The splits then share no merges, which costs little only
# if there are this many features for each part.
PIECE_TARGETS, FEATURES_PER_PART = 512, 64


@dataclass(frozen=True)
class FoldSchedule(Schedule):
    """Each of the `rounds` is a group of splits that share a pass."""

    rounds: list[Round] = field(default_factory=list)

    def numbered(self, numbers: Sequence[int]) -> Iterator[tuple[Round, Sequence[int]]]:
        """Each round, and the `numbers` of its splits."""
        stop = 0
        for each in self.rounds:
            start, stop = stop, stop + len(each.test)
            yield each, numbers[start:stop]


def _keeps_paths(spec: SearchSpec, blocks: int) -> bool:
    """Whether each split's eigenbases stay from block to block. Those of several candidates are too many."""
    return blocks > 1 and spec.candidate_count == 1


def plan_folds(planner: Planner, kind: str, spec: SearchSpec, rounds: list[Round], size: int) -> Schedule:
    _, p, t = planner.shape
    edges, parts, splits = regular_edges(t, size), max(r.parts for r in rounds), max(len(r.train) for r in rounds)
    blocks, repeats = len(edges) - 1, len(rounds) * (len(edges) - 1)
    eigenbases = 16 * p**2 * spec.eigenbases * (kind == "gram")
    bookkeeping = sum(each.size_in_bytes for each in rounds) + OBJECT_BYTES * (parts + splits * spec.scoring.needs_rows)
    is_kept = _keeps_paths(spec, blocks)
    held = planner.keeping(totals_bytes(p, kind, blocks) + bookkeeping + splits * eigenbases * is_kept)
    alphas, summaries = spec.distinct_alphas, parts + math.ceil(math.log2(splits)) + 2
    model_bytes = 8 * p * alphas * spec.scoring.needs_rows

    def scoring_bytes(targets: int) -> int:
        needed = 8 * (p + 17) * (p + targets + 4) * summaries + eigenbases + model_bytes * targets * (splits + 1)
        return needed + solve_bytes(p, targets, kind) + 160 * alphas * targets

    # The scores of every further candidate wait for the later rounds.
    waiting = 8 * alphas * (4 * size + spec.recorded_folds * (size if spec.per_target else 1))
    held = held.keeping(waiting * (spec.candidate_count - 1) * (len(rounds) > 1))
    client_bytes = held.client_peak(scoring_bytes(size), f"Cross-validating the {p:,} x {p:,} system", FEWER)
    work = SpreadWork(
        "Scoring the folds",
        splits * spec.candidate_count,
        size,
        item_flops=(EIGENBASIS_FLOPS + 4 if kind == "gram" else 4 * alphas) * p**3,
        target_flops=(alphas + 4) * p**2 * (3 if spec.scoring.needs_rows else 1),
        call_bytes=scoring_bytes,
        shared_bytes=8 * (p + 17) * (p + size + 4) * parts,
        prepared_bytes=splits * eigenbases,
        has_later_blocks=is_kept,
        result_bytes=splits * size * (24 * alphas + model_bytes) * spec.candidate_count,
        is_divisible=kind == "gram" and not spec.scoring.needs_rows,
    )
    spread = plan_spread(planner.resources, work)
    held = replace(held, kept_by_workers=spread.kept_bytes)
    passes, notes = {"summary": Step(plan_summaries(held, kind, size, parts), repeats)}, []
    if spec.scoring.needs_rows:
        passes["scores"] = Step(scoring_sweep(held, "the folds' scores", spec, size, splits, 0), repeats)
        notes.append("This score cannot be had from summaries, so it takes a further pass.")
    if len(rounds) > 1:
        notes.append(f"The splits are too many, or overlap too much, for one pass: they take {len(rounds)} rounds.")
    return FoldSchedule("primal", planner, edges, passes, client_bytes, True, notes=notes, rounds=rounds, spread=spread)


@checkpoint_key("look_up")
def _look_up(table: Array, rows: slice, columns: slice, labels: Array) -> Array:
    return table[labels]


@checkpoint_key("start_parts")
def _start_parts(
    kind: str, features: int, targets: int, rows: slice, is_sparse: bool, product: type[SymmetricProduct]
) -> PartAccumulator:
    return PartAccumulator(partial(summary_accumulator, kind, features, targets, SlabBuffer(), is_sparse, product))


def _parts_of(job: SearchJob, round_: Round) -> Source:
    if job.labels is None:
        return MemorySource(round_.part_of, "folds")
    return Mapped(partial(_look_up, round_.part_of), [job.labels], 1, round_.part_of.dtype)


def _by_part(job: SearchJob, round_: Round, block: slice, sweep: Sweep, start: Start) -> Parts:
    work = over_rows(sweep, job.data, block, start)
    companions = [*work.companions, (_parts_of(job, round_), slice(0, 1), as_vector)]
    parts: Parts = job.runner.reduce(Pass(sweep, work.x, start, companions))
    return parts


def parts_of_round(job: SearchJob, round_: Round, block: slice, kind: str) -> Parts:
    """The pass that gives a summary of each part of the rows."""
    sweep, sizes = job.schedule.sweep("summary"), (job.data.x.shape[1], block.stop - block.start)
    start = partial(_start_parts, kind, *sizes, is_sparse=bool(sweep.nonzeros), product=sweep.product)
    return _by_part(job, round_, block, sweep, start)


@checkpoint_key("path_of_split")
def _path_of_split(train: Moments, test: Moments, objective: Objective, alphas: Array) -> GramPath:
    return GramPath(Problem.of(train, objective), alphas, test)


@checkpoint_key("score_splits")
def _score_splits(
    parts: Parts,
    counts: Array,
    objective: Objective,
    scoring: Scoring,
    alphas: Array,
    recording: ByTarget | None,
    *paths: GramPath,
    threads: int = 1,
) -> tuple[tuple[Any, ...], list[tuple[Array, Array, Models]]]:
    """The totals of the scores of some splits, whose `counts` (2, splits, parts) give their training and test sets.

    For a score that needs the rows, it gives each split's error estimate, variance and models instead.
    Many targets are scored in pieces, on up to `threads` threads.
    """
    first = next(iter(parts.values()))
    (features, targets), waiting = first.xy.shape, []
    board = Scoreboard.of_call(scoring, len(alphas), targets, counts.shape[1], recording)
    is_large = targets > 2 * PIECE_TARGETS and features >= FEATURES_PER_PART * len(parts)
    if is_large and first.kind == "gram" and not scoring.needs_rows:
        narrow, pieces = parts.of_targets(slice(1)), list(blas.spans(targets, PIECE_TARGETS))
        # Each piece merges an XᵀX of its own, and together they must hold no more than all the targets would.
        together = min(threads, (features + targets) // (features + PIECE_TARGETS))
        for split, own in enumerate(np.hsplit(counts, counts.shape[1])):
            sets = (merged(narrow, each) for each in own[:, 0])
            shared_path = paths[split] if paths else _path_of_split(next(sets), next(sets), objective, alphas)
            rest = own, objective, scoring, alphas, None, shared_path
            calls = [partial(_score_splits, parts.of_targets(piece), *rest) for piece in pieces]
            for piece, (totals, _) in zip(pieces, side_by_side(calls, together, threads), strict=True):
                board.include(piece, *totals, folds=[split])
            del shared_path, rest, calls
        return board.totals, []
    for split, train in enumerate(training_sets(parts, counts[0])):
        problem, test = Problem.of(train, objective), merged(parts, counts[1, split])
        path = paths[split] if paths else path_for(problem, alphas, test)
        held_out, variance = path.held_out(problem, test), train.y_squares() / train.weight
        if scoring.needs_rows:
            waiting.append((held_out.error_estimate, variance, path.models(problem)))
        else:
            board.add(slice(None), held_out, variance, split)
        del path, problem, train, test, held_out
    return board.totals, waiting


def in_pieces(
    spread: Spread, parts: Parts, targets: int, numbers: Sequence[int]
) -> tuple[list[Call], list[tuple[slice, Sequence[int]]]]:
    """The pieces that `calls_for` takes, and for each of its calls the targets and the `numbers` of the splits."""
    pieces = spread.pieces(targets)
    order = [(piece, numbers[group]) for piece in pieces for group in spread.groups(len(numbers))]
    return [shared(parts.of_targets(piece)) for piece in pieces], order


def calls_for(
    job: SearchJob, round_: Round, parts: Parts, pieces: list[Call], alphas: Array, paths: list[Call]
) -> Iterator[Call]:
    """A call for each piece of a block's targets and each group of splits. Fills `paths`, if calls can share them."""
    spread, counts = job.schedule.spread, np.array([round_.train, round_.test])
    is_reused = len(pieces) > 1 or _keeps_paths(job.spec, len(job.blocks))
    if not paths and is_reused and next(iter(parts.values())).kind == "gram":
        # The eigenbases depend on X alone. An index takes a copy, which does not keep the other targets in memory.
        narrow = parts.of_targets(np.arange(1))
        for train, test in zip(training_sets(narrow, counts[0]), counts[1], strict=True):
            paths.append(Call(_path_of_split, train, merged(narrow, test), job.objective, alphas))
        del narrow, train
    options = job.objective, job.spec.scoring, alphas, job.spec.recording
    for sent in pieces:
        for group in spread.groups(counts.shape[1]):
            yield Call(_score_splits, sent, counts[:, group], *options, *paths[group], threads=spread.client_threads)


def _score_block(
    job: SearchJob,
    round_: Round,
    numbers: Sequence[int],
    block: slice,
    parts: Parts,
    alphas: Array,
    paths: list[Call],
    board: Scoreboard,
) -> None:
    """Empties `parts`, to make room for the further pass."""
    spread, waiting = job.schedule.spread, []
    sent, order = in_pieces(spread, parts, block.stop - block.start, numbers)
    results = job.runner.spread(spread, calls_for(job, round_, parts, sent, alphas, paths), len(order))
    del sent
    for (piece, folds), (totals, unscored) in zip(order, results, strict=True):
        board.include(shifted(piece, block.start), *totals, folds=folds)
        waiting += unscored
    parts.clear()
    if waiting:
        start = partial(FoldScorer, [models for *_, models in waiting], round_.test, job.spec.scoring)
        for split, sums in sorted(_by_part(job, round_, block, job.schedule.sweep("scores"), start).items()):
            error_estimate, variance, _ = waiting[split]
            board.add(block, HeldOut(sums, error_estimate), variance, numbers[split])


def score_folds(job: SearchJob, kind: str, totals: Totals, board: Scoreboard) -> None:
    assert isinstance(job.schedule, FoldSchedule)
    for round_, numbers in job.schedule.numbered(job.spec.fold_numbers):
        paths: list[Call] = []
        for block in job.blocks:
            parts = parts_of_round(job, round_, block, kind)
            if round_ is job.schedule.rounds[0]:
                totals.keep(block, merged(parts, np.ones(round_.parts, dtype=int)))
            _score_block(job, round_, numbers, block, parts, totals.alphas, paths, board)
