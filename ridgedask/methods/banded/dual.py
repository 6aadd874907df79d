"""Bands in the dual. One pass gives a kernel for each band, and a candidate's kernel is their weighted sum.

The stages are those of the plain dual, and each is gathered once for all candidates.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import product
from operator import add
from typing import Any

import numpy as np

from ridgedask.errors import MemoryLimitError
from ridgedask.graphs.calls import Call, shared
from ridgedask.graphs.passes import Pass
from ridgedask.graphs.tasks import Start
from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.bands import BandAccumulator, BandedSolution, BandKernels
from ridgedask.linalg.columns import BandedView
from ridgedask.linalg.dual import DualProgress
from ridgedask.linalg.outliers import may_be_swamped
from ridgedask.linalg.scores import Scoring
from ridgedask.linalg.validation.folds import SideBySide
from ridgedask.linalg.validation.kernel_folds import ComplementaryFolds, Fold, evaluator_for
from ridgedask.linalg.validation.rows import ByTarget
from ridgedask.linalg.validation.selection import Scoreboard
from ridgedask.methods.banded.standings import BandedJob, BandedSpec, Boards, Standings
from ridgedask.methods.base import Fit, Scored
from ridgedask.methods.dual.coefficients import coefficients_for
from ridgedask.methods.dual.fit import plan_dual, solve_dual
from ridgedask.methods.dual.search import DualSearch, has_own_kernels, plan_scoring, score_fold, search_bytes
from ridgedask.methods.dual.stages import DualStage, plan_kernel, view_for
from ridgedask.methods.ladder import Ladder
from ridgedask.model import Array
from ridgedask.planning.passes import TARGET_ARRAYS, Planner
from ridgedask.planning.schedule import FEWER, Schedule, Step, choose_target_blocks

# A fold with a decomposition of its own holds its predictions for every alpha, so it takes this many targets at a time.
FOLD_TARGETS = 512


def _shares_decompositions(spec: BandedSpec) -> bool:
    """Whether one decomposition should serve all of a candidate's folds, if each trains on all the other rows.

    It gives errors, from which the faint predictions of a large alpha, and so their correlation, cannot be recovered.
    """
    return spec.fold_count > 2 and not has_own_kernels(spec) and not spec.scoring.score.is_relative


def _plan_kernels(planner: Planner, spec: BandedSpec, is_root: bool, block: int, views: int) -> Step:
    """Each band's kernel under each of several `views`: all in one pass, or else a pass for each view."""
    plan = partial(plan_kernel, planner, spec.objective, is_root, block)
    try:
        return Step(plan(views * spec.candidates.shape[1]))
    except MemoryLimitError:
        return Step(plan(spec.candidates.shape[1]), views)


def _room_for_block(planner: Planner, spec: BandedSpec, is_root: bool, block: int, targets: int) -> int:
    """The peak with `block` columns kept apart. After a QR pass, each winner keeps its design until the last pass."""
    n, winners = planner.shape[0], min(spec.candidate_count, targets)
    designs = 8 * n * (2 * n + block) * winners * is_root
    blocks = 8 * n * block * (1 + spec.fold_count * has_own_kernels(spec))
    return planner.keeping(designs + blocks).solve(n + block, targets, "qr" if is_root else "shared")


def plan_banded_dual(planner: Planner, spec: BandedSpec) -> Schedule:
    (n, p, t), bands = planner.shape, spec.candidates.shape[1]
    views = 1 + spec.fold_count * has_own_kernels(spec)
    # The bands' kernels, their sum and its factor, and each split's training and test weights.
    held = planner.keeping(8 * n * (n * (bands * views + 2) + 4 * spec.fold_count * bool(spec.splits)))

    def schedule(size: int) -> Schedule:
        plain = plan_dual(held.keeping(16 * n * size), spec, size)
        needed = (
            search_bytes(n, spec, min(size, FOLD_TARGETS) if spec.is_separable else size, spec.is_orthogonal)
            + 8 * n * (TARGET_ARRAYS + spec.eigenbases) * size
        )
        peak = held.client_peak(
            needed + planner.y.decoding_bytes, f"Cross-validating {bands} kernels of {n:,} x {n:,}", FEWER
        )
        passes = plain.passes | {"kernel": _plan_kernels(held, spec, False, spec.unpenalised, views)}
        if spec.is_orthogonal:
            block = min(spec.unpenalised + bands * n, p)
            peak = max(peak, _room_for_block(held, spec, True, block, size))
            passes["qr"] = _plan_kernels(held, spec, True, block, views)
        spread = plan_scoring(held, spec, size, spec.is_orthogonal, bands * views)
        return replace(plain, passes=passes, client_bytes=max(peak, plain.client_bytes), spread=spread)

    # Several blocks of targets are loaded anew for each decomposition.
    is_shared = _shares_decompositions(spec) and spec.splits and spec.splits.fold_of is not None
    loads = spec.candidate_count * (1 if is_shared else spec.fold_count)
    return replace(choose_target_blocks(t, schedule, spec.is_separable), y_loads=loads)


@dataclass(frozen=True)
class _Stage(DualStage):
    """`kernels` are those of all rows, and then of any folds with scales of their own.

    `system` has each band at its heaviest, and stands for all candidates in the grid and the rank.
    """

    view: BandedView
    kernels: list[BandKernels]

    def start(self, y: Array, alphas: Array) -> DualProgress:
        return BandedSolution(self.kernels[0], self.view.band_weights, y, alphas)


def _plan_stage(job: BandedJob, views: list[BandedView], is_root: bool, steps: list[str]) -> Callable[[], _Stage]:
    spec = job.spec
    sweep, passes = _plan_kernels(job.schedule.planner, spec, is_root, len(views[0].block), len(views))

    def gather() -> _Stage:
        kernels = []
        for span in blas.spans(len(views), len(views) // passes):
            starts: list[Start] = [
                partial(BandAccumulator, view, is_root, product=sweep.product) for view in views[span]
            ]
            sums = job.runner.reduce(Pass(sweep, job.data.x, partial(SideBySide, starts)))
            kernels += [BandKernels(view, sums[index]) for index, view in enumerate(views[span])]
        return _Stage(views[0], kernels[0].largest(spec.heaviest), kernels[0].system(spec.heaviest), steps, kernels)

    return gather


def _plan_next_stage(job: BandedJob, is_root: bool, stage: _Stage) -> Callable[[], _Stage] | None:
    """Keep apart the columns that swamp any candidate's kernel, or for a QR pass the n largest of each band."""
    whole, rows = stage.kernels[0], int(stage.view.used.sum())
    if is_root:
        apart = [each.largest.columns[: len(stage.view.used)] for each in whole.sums.values()]
    else:
        apart = [whole.largest(weights).dominant(rows) for weights in job.spec.candidates]
    block = np.union1d(stage.view.block, np.concatenate(apart))
    if not is_root and len(block) == len(stage.view.block):
        return None
    _room_for_block(job.schedule.planner, job.spec, is_root, len(block), job.blocks[0].stop)
    views = [replace(stage.view, weights=each.view.weights, block=block) for each in stage.kernels]
    return _plan_stage(
        job, views, is_root, stage.steps + (["qr", "svd"] if is_root else ["dominant columns", "cholesky"])
    )


@checkpoint_key("score_complementary_folds")
def _score_folds(
    evaluator: ComplementaryFolds,
    recording: ByTarget | None,
    scoring: Scoring,
    alphas: Array,
    y: Array,
    used: Array,
    threads: int,
) -> tuple[Any, ...]:
    """The totals of all the folds' scores for y (n, t), of which the `used` rows count."""
    variance, folds = evaluator.whole.variance(y := y[used]), evaluator.held_out(y, threads)
    board = Scoreboard.of_call(scoring, len(alphas), y.shape[1], len(folds), recording)
    for fold, held_out in enumerate(folds):
        board.add(slice(None), held_out, variance, fold)
    return board.totals


class BandedDualSearch(DualSearch):
    _job: BandedJob

    def scored(self) -> Scored:
        job, spec, used, standings = self._job, self._job.spec, self._used, Standings(self._job)
        weightings = job.fold_weights(self._weights)
        folds = [Fold(train[used], test[used], job.objective.fit_intercept) for train, test in weightings]
        ladder = self._ladder([self._weights, *(train for train, _ in weightings if has_own_kernels(spec))])
        alphas = self._grid(ladder.state) if spec.grid is None else spec.grid
        may_share = _shares_decompositions(spec) and ComplementaryFolds.serves(folds, self._weights[used])

        def attempt() -> bool:
            """If one decomposition for all folds leaves doubt, one for each fold is tried before any further pass."""
            block, kernels = ladder.state.system.block, ladder.state.kernels
            standings.is_suspect = may_be_swamped(block.values, block.penalty == 0)
            ways = [True, False] if may_share and not kernels[0].is_root else [False]
            boards = (self._boards(kernels, folds, alphas, standings.pending, together) for together in ways)
            return any(standings.take(each, lambda: alphas) for each in boards)

        standings.settle(ladder, attempt)
        return standings.scored(alphas, float(self._weights.sum()), partial(self._fit_winners, ladder))

    def _ladder(self, weightings: list[Array]) -> Ladder[_Stage]:
        job, spec = self._job, self._job.spec
        bands: dict[str, Any] = {"band_of": spec.band_of, "band_weights": np.empty((spec.candidates.shape[1], 0))}
        views = [BandedView(**vars(view_for(job, each, self._used)), **bands) for each in weightings]
        stage = _plan_stage(job, views, False, [] if spec.is_orthogonal else ["cholesky"])()
        if spec.is_orthogonal:
            compress = _plan_next_stage(job, True, stage)
            assert compress is not None
            del stage
            return Ladder(compress(), [])
        return Ladder(stage, [partial(_plan_next_stage, job, each) for each in (False, True) if spec.solver == "auto"])

    def _boards(
        self, kernels: list[BandKernels], folds: list[Fold], alphas: Array, candidates: list[int], together: bool
    ) -> Boards:
        """Each decomposition serves every block of targets in turn. With `together`, it also serves every fold."""
        job, spec, spread = self._job, self._job.spec, self._job.schedule.spread
        if kernels[0].is_root:
            count = len(kernels) * spec.candidates.shape[1]
            spread = plan_scoring(job.schedule.planner, spec, job.blocks[0].stop, True, count)
        width, is_cut = spread.width or job.blocks[0].stop, spec.is_separable and not together
        order, calls_for = self._in_pieces(alphas, min(width, FOLD_TARGETS) if is_cut else width)
        groups = [spec.fold_numbers] if together else [[each] for each in spec.fold_numbers]
        sent_kernels = [*map(shared, kernels)]

        def calls() -> Iterator[Call]:
            for weights in spec.candidates[candidates]:
                system = Call(BandKernels.system, sent_kernels[0], weights)
                if together:
                    evaluator = Call(ComplementaryFolds, system, folds, alphas)
                    yield from calls_for(_score_folds, evaluator, spec.recording, threads=spread.client_threads)
                    del evaluator
                for number, fold in enumerate([] if together else folds):
                    if len(kernels) > 1:
                        system = Call(BandKernels.system, sent_kernels[1 + number], weights)
                    yield from calls_for(score_fold, Call(evaluator_for, system, fold, alphas, not spec.splits), fold)

        results = job.runner.spread(spread, calls(), len(candidates) * len(groups) * len(order))
        for candidate in candidates:
            board = job.board_for(job.data.y.shape[1])
            for numbers, targets in product(groups, order):
                board.include(targets, *next(results), folds=numbers)
            yield candidate, slice(0, job.data.y.shape[1]), board

    def _fit_winners(self, ladder: Ladder[_Stage], winners: Array, alphas: Array) -> Fit:
        """One pass gives the coefficients of a block of targets, whichever candidates they chose."""
        job, coef, found = self._job, coefficients_for(self._job), []
        for index, block in enumerate(job.blocks):
            view = replace(ladder.state.view, band_weights=job.spec.candidates[winners[block]].T)
            ladder.state = replace(ladder.state, view=view, kernels=ladder.state.kernels[:1])
            found.append(solve_dual(job, ladder, self._targets(index), alphas[block], coef, block))  # type: ignore[arg-type]
        return Fit(coef.model(), reduce(add, found))
