"""Plan and run cross-validation in the primal.

Folds take a summary for each part of the rows, and merge their training sets from those. Leave-one-out takes the full
fit, and then a pass for each row's leverage. Both start from XᵀX, and go on to QR factors if rounding could change the
choice. In tiles there are no summaries to merge, so each fold is a fit of its own.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from ridgedask.errors import MemoryLimitError, SingularError
from ridgedask.graphs.calls import Call, shared
from ridgedask.graphs.passes import Pass, as_vector, over_rows
from ridgedask.graphs.tasks import Start
from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.accumulate import SlabBuffer, summary_accumulator
from ridgedask.linalg.moments import Moments
from ridgedask.linalg.predictions import Scorer
from ridgedask.linalg.primal import Problem
from ridgedask.linalg.products import SymmetricProduct
from ridgedask.linalg.scores import Scoring, alphas_at_once
from ridgedask.linalg.systems import RootSystem
from ridgedask.linalg.threads import side_by_side
from ridgedask.linalg.validation.folds import (
    FoldScorer,
    GramPath,
    Models,
    PartAccumulator,
    Parts,
    RootPath,
    merged,
    path_for,
    training_sets,
)
from ridgedask.linalg.validation.grid import alphas_around, automatic_alphas, spectrum_ends
from ridgedask.linalg.validation.leave_one_out import Design, Hat, LeaveOneOutScorer, LeftOut, Rows
from ridgedask.linalg.validation.rows import ByTarget
from ridgedask.linalg.validation.selection import HeldOut, Scoreboard
from ridgedask.methods.base import NO_TILED_QR, TOLERANCE, Fit, Scored, SearchJob, SearchSpec
from ridgedask.methods.ladder import Ladder, does_not_fit
from ridgedask.methods.predict import plan_scores
from ridgedask.methods.primal.fit import fit_primal, plan_tiled_primal
from ridgedask.methods.primal.passes import RowPasses, plan_summaries, with_weight
from ridgedask.methods.primal.solver import PrimalSolver
from ridgedask.methods.weights import counted_rows
from ridgedask.model import Array, LinearModel, Objective
from ridgedask.planning.layout import ROWS, USABLE, regular_edges, shifted
from ridgedask.planning.passes import MATRICES, TARGET_ARRAYS, Planner
from ridgedask.planning.schedule import FEWER, Schedule, Step, choose_target_blocks, repeated, tiled_search_schedule
from ridgedask.planning.sparse import SparseCost
from ridgedask.planning.splits import Round, pack
from ridgedask.planning.spread import EIGENBASIS_FLOPS, IN_FLIGHT, Spread, SpreadWork, plan_spread
from ridgedask.planning.sweep import Sweep, Workload
from ridgedask.sources.base import MemorySource, Source
from ridgedask.sources.views.transformed import Mapped

# One pass keeps a summary for at most this many parts, such as folds or groups. More parts take further passes.
MOST_PARTS = 256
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


def plan_primal_search(planner: Planner, spec: SearchSpec, kind: str = "") -> Schedule:
    """The fewest passes that fit, by trading the splits in a round against the targets in a block."""
    kind, targets = kind or ("qr" if spec.is_orthogonal else "gram"), planner.shape[2]
    if spec.splits is None:
        return choose_target_blocks(targets, partial(_plan_leave_one_out, planner, kind, spec), spec.is_separable)
    most_parts, options = MOST_PARTS, []
    while True:
        rounds = pack(spec.splits, most_parts)
        is_last = len(rounds) == spec.fold_count
        try:
            options.append(
                choose_target_blocks(targets, partial(_plan_folds, planner, kind, spec, rounds), spec.is_separable)
            )
        except MemoryLimitError:
            if is_last and not options:
                raise
        if is_last or (options and (len(options[-1].targets) == 2 or len(options) > 2)):
            return min(options, key=lambda each: each.seconds)
        most_parts = min(max(each.parts for each in rounds), most_parts) * 2 // 3


def _solve_bytes(side: int, targets: int, kind: str) -> int:
    return 8 * side * (MATRICES["qr" if kind == "qr" else "shared"] * side + TARGET_ARRAYS * targets)


def _totals_bytes(p: int, kind: str, blocks: int) -> int:
    """The summary of all rows is kept for the final fit. Its Xᵀy lies in the model's memory."""
    return 8 * p**2 * (blocks if kind == "qr" else 1)


def _scoring_sweep(planner: Planner, name: str, spec: SearchSpec, size: int, sets: int, eigenbases: int) -> Sweep:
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


def _keeps_paths(spec: SearchSpec, blocks: int) -> bool:
    """Whether each split's eigenbases stay from block to block. Those of several candidates are too many."""
    return blocks > 1 and spec.candidate_count == 1


def _plan_folds(planner: Planner, kind: str, spec: SearchSpec, rounds: list[Round], size: int) -> Schedule:
    _, p, t = planner.shape
    edges, parts, splits = regular_edges(t, size), max(r.parts for r in rounds), max(len(r.train) for r in rounds)
    blocks, repeats = len(edges) - 1, len(rounds) * (len(edges) - 1)
    eigenbases = 16 * p**2 * spec.eigenbases * (kind == "gram")
    bookkeeping = sum(each.size_in_bytes for each in rounds) + OBJECT_BYTES * (parts + splits * spec.scoring.needs_rows)
    is_kept = _keeps_paths(spec, blocks)
    held = planner.keeping(_totals_bytes(p, kind, blocks) + bookkeeping + splits * eigenbases * is_kept)
    alphas, summaries = spec.distinct_alphas, parts + math.ceil(math.log2(splits)) + 2
    model_bytes = 8 * p * alphas * spec.scoring.needs_rows

    def scoring_bytes(targets: int) -> int:
        needed = 8 * (p + 17) * (p + targets + 4) * summaries + eigenbases + model_bytes * targets * (splits + 1)
        return needed + _solve_bytes(p, targets, kind) + 160 * alphas * targets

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
        passes["scores"] = Step(_scoring_sweep(held, "the folds' scores", spec, size, splits, 0), repeats)
        notes.append("This score cannot be had from summaries, so it takes a further pass.")
    if len(rounds) > 1:
        notes.append(f"The splits are too many, or overlap too much, for one pass: they take {len(rounds)} rounds.")
    return FoldSchedule("primal", planner, edges, passes, client_bytes, True, notes=notes, rounds=rounds, spread=spread)


def _plan_leave_one_out(planner: Planner, kind: str, spec: SearchSpec, size: int) -> Schedule:
    _, p, t = planner.shape
    edges = regular_edges(t, size)
    held = planner.keeping(_totals_bytes(p, kind, len(edges) - 1) + 8 * p**2 * spec.eigenbases * (size < t))
    # After a QR pass, up to p rows are set aside and factorised with the complement in full.
    needed = _solve_bytes(p, size, kind) + 8 * p * (spec.eigenbases * p + 2 * spec.distinct_alphas * size)
    needed += 8 * p * (24 * p + 8 * spec.distinct_alphas * size) * (kind == "qr")
    # Further candidates share the pass, as long as their models take only a part of the room.
    fit_bytes = 8 * p * (spec.eigenbases * p + spec.distinct_alphas * size) + 160 * spec.distinct_alphas * size
    room = USABLE * min(planner.resources.limit, planner.resources.client_limit) - held.kept - needed
    together = int(np.clip(room / 4 // fit_bytes, 1, spec.candidate_count))
    needed += (together - 1) * fit_bytes
    client_bytes = held.client_peak(needed, f"Leave-one-out with the {p:,} x {p:,} system", FEWER)
    passes = {"summary": Step(plan_summaries(held, kind, size))}
    scoring = _scoring_sweep(held, "the leave-one-out errors", spec, size, together, together * spec.eigenbases)
    passes["scores"] = Step(scoring, math.ceil(spec.candidate_count / together))
    # The pass scores the rows, so all that is left between the passes is a model for each alpha.
    alphas, bases = spec.distinct_alphas, 8 * p**2 * (spec.eigenbases + 1)
    work = SpreadWork(
        "Fitting every alpha",
        items=1,
        targets=size,
        item_flops=0,
        target_flops=2 * p**2 * alphas,
        call_bytes=lambda width: bases + 8 * p * width * (TARGET_ARRAYS + (IN_FLIGHT + 1) * alphas),
        shared_bytes=bases,
        result_bytes=8 * p * alphas * size,
        is_divisible=kind == "gram",
    )
    spread = plan_spread(planner.resources, work)
    return Schedule("primal", planner, edges, repeated(passes, len(edges) - 1), client_bytes, True, spread=spread)


def score_from_summaries(job: SearchJob) -> Scored:
    is_auto, results = job.spec.solver == "auto", job.empty_results()
    ladder = Ladder((job, "qr" if job.spec.is_orthogonal else "gram"), [plan_qr_search] if is_auto else [])

    def attempt() -> tuple[Totals, Scoreboard]:
        planned_job, kind = ladder.state
        totals, board = Totals(planned_job), job.scoreboard()
        if job.spec.splits:
            _score_folds(planned_job, kind, totals, board)
        else:
            _score_leave_one_out(planned_job, kind, totals, board, results)
        return totals, board

    try:
        totals, board = ladder.climb(attempt, lambda found: not found[1].error_estimate())
    except SingularError:
        if not ladder.refusal:
            raise
        remedy = does_not_fit("A QR pass", ladder.refusal)
        raise MemoryLimitError(f"XᵀX is singular to working precision at the smallest alpha. {remedy}") from None
    error_estimates = board.error_to_report(), ladder.remedy("A QR pass", job.search_remedy), board.is_suspect
    return Scored(
        totals.alphas,
        board.scores,
        totals.fit,
        totals.weight,
        *error_estimates,
        explained=board.explained(totals.alphas),
        details=board.details(results),
    )


def plan_qr_search(state: tuple[SearchJob, str]) -> Callable[[], tuple[SearchJob, str]]:
    job = state[0]
    schedule = plan_primal_search(job.schedule.planner, job.spec, "qr")
    return lambda: (replace(job, schedule=schedule), "qr")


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


def _score_folds(job: SearchJob, kind: str, totals: Totals, board: Scoreboard) -> None:
    assert isinstance(job.schedule, FoldSchedule)
    for round_, numbers in job.schedule.numbered(job.spec.fold_numbers):
        paths: list[Call] = []
        for block in job.blocks:
            parts = parts_of_round(job, round_, block, kind)
            if round_ is job.schedule.rounds[0]:
                totals.keep(block, merged(parts, np.ones(round_.parts, dtype=int)))
            _score_block(job, round_, numbers, block, parts, totals.alphas, paths, board)


@checkpoint_key("without")
def _without(indices: Array, rows: slice, columns: slice, weights: Array) -> Array:
    return np.where(np.isin(np.arange(rows.start, rows.stop), indices)[:, None], 0.0, weights)


def _summary_of_the_rest(job: SearchJob, block: slice, aside: Rows) -> Moments:
    weights = job.data.weights or MemorySource(np.broadcast_to(True, job.data.x.shape[0]), "weights")
    data = replace(job.data, weights=Mapped(partial(_without, aside.indices), [weights], 1, np.float64))
    return RowPasses(data, block, job.schedule.planner, job.runner).summarize("qr", job.schedule.sweep("summary"))


def _design(problem: Problem, system: RootSystem, rest: Moments, aside: Rows) -> Design:
    """The rest as its triangular factor and one row for its mean, then the rows set aside."""
    active, whole = problem.active, problem.moments
    roots = np.sqrt(np.append(rest.weight, aside.weights))
    x = np.vstack([rest.x_mean[active] - whole.x_mean, whole.x_mean.subtract_from(aside.x[:, active])])
    y = np.vstack([rest.y_mean - whole.y_mean, whole.y_mean.subtract_from(aside.y)])
    x, y = np.vstack([rest.xx[:, active], roots[:, None] * x]), np.vstack([rest.xy, roots[:, None] * y])
    ones = np.append(np.zeros(len(rest.xx)), roots) if problem.fit_intercept else None
    return Design(x, y, ones, roots[1:], system.penalty, system.space)


def with_rows_set_aside(
    job: SearchJob, block: slice, problem: Problem, path: RootPath, alphas: Array, left_out: LeftOut
) -> LeftOut:
    aside, y_mean = left_out.aside, problem.moments.y_mean
    assert isinstance(path.system, RootSystem)
    errors, error_estimate = _design(problem, path.system, _summary_of_the_rest(job, block, aside), aside).left_out(
        alphas
    )
    sums = job.spec.scoring.measure_about(
        y_mean, aside.y, [y_mean.subtract_from(aside.y)[:, None] - errors], aside.weights
    )
    return replace(left_out, sums=left_out.sums + sums, error_estimate=left_out.error_estimate + error_estimate)


def all_models(job: SearchJob, problem: Problem, path: GramPath | RootPath) -> Models:
    spread = job.schedule.spread
    if not spread.on_workers:
        return path.models(problem)
    pieces, sent = spread.pieces(len(problem.spreads)), shared(path)
    calls = (Call(GramPath.models, sent, replace(problem, moments=problem.moments.of_targets(each))) for each in pieces)
    found = list(job.runner.spread(spread, calls, len(pieces)))
    return Models(found[0].x_mean, problem.moments.y_mean, np.concatenate([each.coef for each in found], axis=2))


def _storing_rows(runs: Iterator[tuple[slice, LeftOut]], results: Array) -> Iterator[LeftOut]:
    """Move each run's results into their rows of `results` (n, t, alphas) as it comes."""
    for rows, left_out in runs:
        np.concatenate(left_out.sums.results, out=results[rows])
        left_out.sums.results.clear()
        yield left_out


def _score_leave_one_out(job: SearchJob, kind: str, totals: Totals, board: Scoreboard, results: Array | None) -> None:
    path = None
    for block in job.blocks:
        total = RowPasses.of(job, block).summarize(kind, job.schedule.sweep("summary"))
        totals.keep(block, total)
        problem = Problem.of(total, job.objective)
        if path is None or kind == "qr":
            path = path_for(problem, totals.alphas)
        start = partial(LeaveOneOutScorer, Hat.of(problem, path, all_models(job, problem, path)), job.spec.scoring)
        work = over_rows(job.schedule.sweep("scores"), job.data, block, start)
        if results is None:
            left_out = job.runner.reduce(work)
        else:
            left_out = reduce(add, _storing_rows(job.runner.stream(work), results[:, block]))
        del start, work
        if isinstance(path, RootPath) and len(left_out.aside.indices):
            left_out = with_rows_set_aside(job, block, problem, path, totals.alphas, left_out)
            board.is_suspect = True
            if results is not None:
                (results[left_out.aside.indices, block],) = left_out.sums.results
        board.add(block, HeldOut(left_out.sums, left_out.error_estimate), total.y_squares() / total.weight)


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
