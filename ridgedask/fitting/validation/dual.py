"""Cross-validation in the dual: blocks of one kernel serve every fold, unless each has its own scales."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial, reduce
from operator import add

import numpy as np

from ridgedask.errors import MemoryLimitError, SingularError
from ridgedask.fitting.coefficients import coefficients_for
from ridgedask.fitting.dual import load_targets, solve_dual
from ridgedask.fitting.job import Fit
from ridgedask.fitting.kernels import Kernels
from ridgedask.fitting.validation.search import SearchJob, Selection
from ridgedask.graphs.passes import Pass
from ridgedask.graphs.tasks import Start
from ridgedask.linalg.column_tiles import ColumnView
from ridgedask.linalg.dual import DualSystem
from ridgedask.linalg.kernel import KernelAccumulator
from ridgedask.linalg.means import centred
from ridgedask.linalg.outliers import may_be_swamped
from ridgedask.linalg.validation.factorised import FactorisedFold
from ridgedask.linalg.validation.grid import automatic_alphas, spectrum_ends
from ridgedask.linalg.validation.kernel_folds import Evaluator, Fold, evaluator_for
from ridgedask.linalg.validation.parts import SideBySide
from ridgedask.linalg.validation.selection import Scoreboard
from ridgedask.model import Array
from ridgedask.planning.validation import dual_search_bytes


class DualSearch:
    can_escalate = True

    def __init__(self, job: SearchJob) -> None:
        self._job, self._weights, self._remedy = job, job.load_weights(), job.remedy
        self._used = self._weights > 0
        self._targets: Callable[[int], Array] = lru_cache(1)(lambda index: load_targets(job, job.blocks[index]))

    def _kernels(self, weightings: list[Array]) -> Iterator[Kernels]:
        """A kernel with the means and scales of each weighting, as many in a pass as the schedule allows."""
        job, sweep = self._job, self._job.schedule.passes[0][0]
        for first in range(0, len(weightings), job.schedule.kernels):
            batch = weightings[first : first + job.schedule.kernels]
            views = [ColumnView(job.objective, each, self._used, job.objective.unpenalised()) for each in batch]
            starts: list[Start] = [
                partial(KernelAccumulator, view, False, in_float32=sweep.in_float32) for view in views
            ]
            sums = job.runner.reduce(Pass(sweep, job.data.x, partial(SideBySide, starts)))
            for index, weights in enumerate(batch):
                yield Kernels(job, weights, self._used, sums.pop(index))

    def _grid(self, kernels: Kernels) -> Array:
        system, weights, rows = kernels.system, self._weights[self._used], len(self._weights)
        if not isinstance(system, DualSystem):
            root, penalty = np.sqrt(weights)[:, None] * system.design.values, system.design.penalty
            scales = 1.0 / np.sqrt(np.where(penalty > 0, penalty, np.inf))
            return automatic_alphas(*spectrum_ends(root.T.copy() @ root, scales, rows), rows)
        smallest, largest = spectrum_ends(system.kernel - system.lift, np.sqrt(weights), rows)
        # A few columns in large units hide the eigenvalues of the rest, whose squares still tell their size.
        columns = kernels.largest
        hidden = (columns.rest + columns.squares[len(weights) // 2 :].sum()) * weights.mean()
        return automatic_alphas(hidden if 0 < hidden < 1e-3 * smallest else smallest, largest, rows)

    def _evaluator(self, kernels: Kernels, fold: Fold, alphas: Array) -> Evaluator | FactorisedFold:
        return evaluator_for(kernels.system, fold, alphas, self._job.search.splits is None)

    def _score(self, kernels: Kernels, weights: tuple[Array, Array], alphas: Array, board: Scoreboard) -> None:
        job, used = self._job, self._used
        fold = Fold(weights[0][used], weights[1][used], job.objective.fit_intercept)
        apart = kernels.system.block
        board.is_suspect = board.is_suspect or may_be_swamped(apart.values, apart.penalty == 0)
        evaluator = self._evaluator(kernels, fold, alphas)
        for index, block in enumerate(job.blocks):
            y = self._targets(index)[used]
            variance = fold.train @ centred(y, fold.train)[0] ** 2 / fold.train.sum()
            board.add(block, fold.held_out(job.scoring, y, evaluator.predictions(y)), variance)

    def _escalate(self, kernels: Kernels) -> bool:
        job = self._job
        if not self.can_escalate:
            return False
        try:
            size = dual_search_bytes(len(self._used), job.search, job.blocks[0].stop, compressed=True)
            job.schedule.planner.centre(size, "Cross-validating with a QR factor")
        except MemoryLimitError as refused:
            self._remedy = f"A further pass would help, but it does not fit. {refused}"
            return False
        return kernels.escalate()

    def _validate(
        self, kernels: Kernels, folds: list[tuple[Array, Array]], alphas: Array, any_could_win: bool = False
    ) -> Scoreboard:
        """The scores of these folds, from the first stage of `kernels` that leaves no doubt."""
        while True:
            board = self._job.scoreboard()
            try:
                for weights in folds:
                    self._score(kernels, weights, alphas, board)
            except SingularError:
                if not self._escalate(kernels):
                    raise
            else:
                if not board.doubt(any_could_win) or not self._escalate(kernels):
                    return board

    def _fit(self, whole: Kernels, alphas: Array) -> Fit:
        job, coef, found = self._job, coefficients_for(self._job), []
        for index, block in enumerate(job.blocks):
            found.append(solve_dual(job, whole, self._targets(index), alphas[block], coef, block))
        return Fit(coef.model(), reduce(add, found))

    def run(self) -> Selection:
        job, folds = self._job, self._job.fold_weights(self._weights)
        # y comes first, so that a fault in it shows before the long pass.
        self._targets(0)
        own_kernels = job.search.splits is not None and job.objective.standardize
        gathered = self._kernels([self._weights, *(train for train, _ in folds if own_kernels)])
        whole = next(gathered)
        alphas = self._grid(whole) if job.alphas is None else job.alphas
        if own_kernels:
            board = reduce(add, (self._validate(next(gathered), [fold], alphas) for fold in folds))
            if board.doubt_to_report() and job.solver == "auto" and self.can_escalate:
                # An alpha that lost in one fold, and so was scored loosely there, is close to the best overall.
                gathered = self._kernels([train for train, _ in folds])
                board = reduce(add, (self._validate(next(gathered), [fold], alphas, True) for fold in folds))
        else:
            board = self._validate(whole, folds, alphas)
        fit = job.final(lambda: self._fit(whole, job.best_alphas(alphas, board)))
        weight = float(self._weights.sum())
        return Selection(fit, alphas, board.scores, weight, board.doubt_to_report(), self._remedy, board.is_suspect)
