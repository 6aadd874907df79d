"""Plan and run cross-validation in the dual. Blocks of one kernel serve every fold, unless each has its own scales."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from itertools import product
from operator import add
from typing import Any

import numpy as np

from ridgedask.errors import MemoryLimitError
from ridgedask.graphs.calls import Call, shared
from ridgedask.graphs.passes import Pass
from ridgedask.graphs.tasks import Start
from ridgedask.graphs.tiled_matrix import TiledFactor
from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.columns import KernelAccumulator
from ridgedask.linalg.dual import CompressedSystem, DualSystem
from ridgedask.linalg.factors import probes
from ridgedask.linalg.outliers import may_be_swamped
from ridgedask.linalg.scores import Scoring, alphas_at_once
from ridgedask.linalg.validation.folds import SideBySide
from ridgedask.linalg.validation.grid import alphas_around, automatic_alphas, spectrum_ends
from ridgedask.linalg.validation.kernel_folds import (
    Evaluator,
    FactorisedFold,
    Fold,
    Solved,
    evaluator_for,
    training_system,
)
from ridgedask.linalg.validation.rows import RowSums
from ridgedask.linalg.validation.selection import Scoreboard
from ridgedask.methods.base import NO_TILED_QR, Scored, SearchJob, SearchSpec
from ridgedask.methods.dual.fit import fit_blocks, plan_dual, plan_tiled_dual, row_set_bytes, target_loader
from ridgedask.methods.dual.stages import DualStage, dual_ladder, plan_kernel, view_for
from ridgedask.methods.ladder import Ladder, does_not_fit
from ridgedask.model import Array
from ridgedask.planning.layout import shifted
from ridgedask.planning.passes import MATRICES, TARGET_ARRAYS, Planner
from ridgedask.planning.schedule import FEWER, Schedule, Step, repeated, tiled_search_schedule
from ridgedask.planning.spread import EIGENBASIS_FLOPS, IN_FLIGHT, Spread, SpreadWork, plan_spread
from ridgedask.units import counted


@dataclass(frozen=True)
class ScaledFoldSchedule(Schedule):
    """Standardising gives each fold its own kernel, and a pass gathers `kernels` of them."""

    kernels: int = 1


def search_bytes(n: int, spec: SearchSpec, targets: int, compressed: bool) -> int:
    """One fold's blocks of the kernel, its eigenbases, and the predictions for every alpha."""
    matrices, alphas = 40 if compressed else MATRICES["shared"] + spec.eigenbases, spec.distinct_alphas
    grouped = min(alphas, alphas_at_once(targets))
    return 8 * n * (matrices * n + (TARGET_ARRAYS + (2 + 3 * spec.stores_rows) * alphas + 5 * grouped) * targets)


def has_own_kernels(spec: SearchSpec) -> bool:
    return spec.splits is not None and spec.objective.standardize


def plan_scoring(planner: Planner, spec: SearchSpec, size: int, compressed: bool, kernels: int = 1) -> Spread:
    """Folds with kernels of their own are scored one after another, so only their targets are spread.

    The calls share this many `kernels`.
    """
    n, alphas = planner.shape[0], spec.distinct_alphas
    test = n / max(spec.fold_count, 2) if spec.splits else n
    train = n - test if spec.splits else n
    # A worker also has the eigenbases and the targets of the calls that wait, and a copy of the kernels.
    waiting = 8 * n**2 * (IN_FLIGHT * (spec.eigenbases + 1) + kernels)
    work = SpreadWork(
        "Scoring the folds" if spec.splits else "Scoring every alpha",
        spec.candidate_count * (1 if has_own_kernels(spec) else spec.fold_count),
        size,
        item_flops=(4 * alphas if compressed else EIGENBASIS_FLOPS) * train**3,
        target_flops=2 * train * (train + alphas * test) + 300 * alphas * test,
        call_bytes=lambda width: search_bytes(n, spec, width, compressed) + waiting + 16 * n * IN_FLIGHT * width,
        shared_bytes=8 * n * (n * kernels * (6 if compressed else 1) + size),
        result_bytes=8 * n * alphas * size * spec.stores_rows,
        is_divisible=spec.is_separable and not compressed,
    )
    return plan_spread(planner.resources, work)


def plan_dual_search(planner: Planner, spec: SearchSpec, size: int) -> Schedule:
    n = planner.shape[0]
    # Each split's training and test weights.
    planner = planner.keeping(16 * n * spec.fold_count if spec.splits else 0)
    plain = plan_dual(planner, spec, size)
    needed = search_bytes(n, spec, size, spec.is_orthogonal) + planner.y.decoding_bytes + row_set_bytes(n, spec, size)
    cause = f"Cross-validating the {n:,} x {n:,} system"
    plain = replace(plain, client_bytes=max(planner.client_peak(needed, cause, FEWER), plain.client_bytes))
    plain = replace(plain, spread=plan_scoring(planner, spec, size, spec.is_orthogonal))
    if not has_own_kernels(spec):
        return plain
    count = spec.fold_count + 1
    for rounds in range(1, count + 1):
        kernels = math.ceil(count / rounds)
        try:
            client_bytes = planner.client_peak(needed + 8 * n**2 * (kernels + 1), cause, FEWER)
            sweep = plan_kernel(
                planner.keeping(8 * n**2 * (rounds > 1)), spec.objective, False, spec.unpenalised, kernels
            )
            break
        except MemoryLimitError:
            if kernels == 1:
                raise
    passes = repeated(plain.passes, count) | {"coefficients": plain.passes["coefficients"]}
    passes["kernel"] = Step(sweep, math.ceil(count / kernels))
    note = f"Standardising gives each fold its own kernel, and a pass gathers {counted(kernels, 'kernel')}."
    return replace(
        ScaledFoldSchedule(**vars(plain), kernels=kernels), passes=passes, client_bytes=client_bytes, notes=[note]
    )


def plan_tiled_dual_search(planner: Planner, spec: SearchSpec, size: int) -> Schedule:
    own_kernels, folds = has_own_kernels(spec), spec.fold_count
    held = planner.keeping(
        8 * planner.shape[0] * (2 * folds + (8 + 3 * spec.stores_rows) * spec.tiled_alphas * (size + 8))
    )
    plain = plan_tiled_dual(held, spec, size, triangles=2 + own_kernels)
    passes = repeated(plain.passes, 1 + folds * own_kernels) | {"coefficients": plain.passes["coefficients"]}
    return tiled_search_schedule(plain, passes, spec.tiled_alphas, folds)


class DualSearch:
    def __init__(self, job: SearchJob) -> None:
        self._job, self._weights = job, job.load_weights()
        self._used, self._remedy = self._weights > 0, NO_TILED_QR if job.tiles else job.search_remedy
        self._targets, self._results = target_loader(job), job.empty_results()

    def scored(self) -> Scored:
        job, folds = self._job, self._job.fold_weights(self._weights)
        own_kernels, numbers = has_own_kernels(job.spec), job.spec.fold_numbers
        ladders = self._ladders([self._weights, *(train for train, _ in folds if own_kernels)])
        whole = next(ladders)
        alphas = self._grid(whole.state) if job.spec.grid is None else job.spec.grid
        if own_kernels:
            alone = [([fold], [number], alphas) for fold, number in zip(folds, numbers, strict=True)]
            board = reduce(add, (self._validate(next(ladders), *each) for each in alone))
            if board.error_to_report() and job.spec.solver == "auto" and not job.tiles:
                # An alpha that lost in one fold, and so was scored loosely there, is close to the best overall.
                ladders = self._ladders([train for train, _ in folds])
                board = reduce(add, (self._validate(next(ladders), *each, True) for each in alone))
        else:
            board = self._validate(whole, folds, numbers, alphas)
        error_estimates = board.error_to_report(), self._remedy, board.is_suspect
        refit = partial(fit_blocks, job, whole, self._targets)
        found = alphas, board.scores, refit, float(self._weights.sum()), *error_estimates
        return Scored(*found, explained=board.explained(alphas), details=board.details(self._results))

    def _ladders(self, weightings: list[Array]) -> Iterator[Ladder[DualStage]]:
        """A kernel with the means and scales of each weighting, as many in a pass as the schedule allows."""
        job, schedule = self._job, self._job.schedule
        views = [view_for(job, each, self._used) for each in weightings]
        if job.tiles or job.gathered:
            yield from (dual_ladder(job, view) for view in views)
            return
        sweep = schedule.sweep("kernel")
        for span in blas.spans(len(views), schedule.kernels if isinstance(schedule, ScaledFoldSchedule) else 1):
            starts: list[Start] = [
                partial(KernelAccumulator, view, False, product=sweep.product) for view in views[span]
            ]
            sums = job.runner.reduce(Pass(sweep, job.data.x, partial(SideBySide, starts)))
            for index, view in enumerate(views[span]):
                yield dual_ladder(job, view, sums.pop(index))

    def _grid(self, stage: DualStage) -> Array:
        system, weights, rows = stage.system, self._weights[self._used], len(self._weights)
        if not isinstance(system, DualSystem):
            root, penalty = np.sqrt(weights)[:, None] * system.design.values, system.design.penalty
            scales = 1.0 / np.sqrt(np.where(penalty > 0, penalty, np.inf))
            return automatic_alphas(*spectrum_ends(root.T.copy() @ root, scales, rows), rows)
        offsets = system.centring()
        if system.kernel.values is None:
            return alphas_around(float(np.mean(system.weights * (system.kernel.diagonal() - 2 * offsets))))
        smallest, largest = spectrum_ends(system.kernel.values - offsets[:, None] - offsets, np.sqrt(weights), rows)
        # A few columns in large units hide the eigenvalues of the rest, whose squares still tell their size.
        columns = stage.largest
        hidden = (columns.rest + columns.squares[len(weights) // 2 :].sum()) * weights.mean()
        return automatic_alphas(hidden if 0 < hidden < 1e-3 * smallest else smallest, largest, rows)

    def _validate(
        self,
        ladder: Ladder[DualStage],
        folds: list[tuple[Array, Array]],
        numbers: Sequence[int],
        alphas: Array,
        any_could_win: bool = False,
    ) -> Scoreboard:
        """The scores of these folds, from the first stage at which rounding cannot change the choice."""
        return ladder.climb(
            lambda: self._score(ladder.state.system, folds, numbers, alphas),
            lambda board: not board.error_estimate(any_could_win),
            self._has_room_to_climb,
        )

    def _has_room_to_climb(self) -> bool:
        job = self._job
        if job.tiles:
            return False
        try:
            size = search_bytes(len(self._used), job.spec, job.blocks[0].stop, compressed=True)
            job.schedule.planner.client_peak(size, "Cross-validating with a QR factor")
        except MemoryLimitError as refused:
            self._remedy = does_not_fit("A further pass", refused)
            return False
        return True

    def _score(
        self,
        system: DualSystem | CompressedSystem,
        folds: list[tuple[Array, Array]],
        numbers: Sequence[int],
        alphas: Array,
    ) -> Scoreboard:
        job, board, spread = self._job, self._job.scoreboard(), self._job.schedule.spread
        if isinstance(system, CompressedSystem):
            spread = plan_scoring(job.schedule.planner, job.spec, job.blocks[0].stop, compressed=True)
        board.is_suspect = may_be_swamped(system.block.values, system.block.penalty == 0)
        order, calls_for = self._in_pieces(alphas, spread.width or job.blocks[0].stop)
        sent, used, evaluate = shared(system), self._used, _factorised_fold if job.tiles else evaluator_for

        def calls() -> Iterator[Call]:
            for train, test in folds:
                fold = Fold(train[used], test[used], job.objective.fit_intercept)
                yield from calls_for(score_fold, Call(evaluate, sent, fold, alphas, job.spec.splits is None), fold)

        results = job.runner.spread(spread, calls(), len(folds) * len(order))
        for (number, targets), totals in zip(product(numbers, order), results, strict=True):
            if self._results is not None:
                *totals, self._results[self._used, targets] = totals
            board.include(targets, *totals, folds=[number])
        return board

    def _in_pieces(self, alphas: Array, width: int) -> tuple[list[slice], Callable[..., Iterator[Call]]]:
        """The targets in pieces of up to `width`, and what makes a call for each piece. A lone block is sent once."""
        blocks, scoring = self._job.blocks, self._job.spec.scoring
        pieces = [list(blas.spans(block.stop - block.start, width)) for block in blocks]
        sent = lru_cache(1)(lambda index: [shared(self._targets(index)[:, piece]) for piece in pieces[index]])

        def calls_for(function: Callable[..., Any], *first: object, **for_speed: int) -> Iterator[Call]:
            for index in range(len(pieces)):
                yield from (Call(function, *first, scoring, alphas, y, self._used, **for_speed) for y in sent(index))

        order = [shifted(piece, block.start) for block, own in zip(blocks, pieces, strict=True) for piece in own]
        return order, calls_for


@checkpoint_key("score_fold")
def score_fold(
    evaluator: Evaluator | FactorisedFold, fold: Fold, scoring: Scoring, alphas: Array, y: Array, used: Array
) -> tuple[Any, ...]:
    """The totals of one fold's scores for y (n, t), of which the `used` rows count. Any rows' results come last."""
    board, y = Scoreboard(scoring, len(alphas), y.shape[1], 1, True), y[used]
    held_out = fold.held_out(scoring, y, evaluator.predictions(y))
    board.add(slice(None), held_out, fold.variance(y))
    return *board.totals, *(held_out.sums.results if isinstance(held_out.sums, RowSums) else ())


def _factorised_fold(
    whole: DualSystem | CompressedSystem, fold: Fold, alphas: Array, leave_one_out: bool
) -> FactorisedFold:
    """Tiles have no eigendecomposition, so each alpha takes a factorisation of the training rows' part."""
    assert isinstance(whole, DualSystem)
    system, border = training_system(whole, fold)
    return FactorisedFold(whole.kernel, border, fold, alphas, partial(_solved, system), leave_one_out)


def _solved(system: DualSystem, alpha: float, y: Array) -> Solved:
    factor = system.factorise(alpha)
    assert isinstance(factor, TiledFactor)
    bordered = system.bordered(factor)

    def diagonals() -> tuple[Array, Array]:
        explained = factor.expand(bordered.whitened @ bordered.inner.expand(np.eye(bordered.inner.rank)))
        return factor.inverse_diagonal(), blas.column_squares(explained.T)

    return Solved(*bordered.solve(np.hstack([y, factor.scales[:, None] * probes(len(y))])), factor.scales, diagonals)
