"""The exact kernel fit, at given alphas or at those that cross-validation chooses."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from ridgedask.fitting.dual import load_targets
from ridgedask.fitting.job import Fit, Job
from ridgedask.fitting.kernel_ridge.matrix import kernel_matrix
from ridgedask.fitting.kernel_ridge.rows import training_rows
from ridgedask.fitting.kernel_ridge.system import KernelSystem
from ridgedask.fitting.validation.search import NEARLY_SINGULAR, SearchJob, Selection
from ridgedask.graphs.tiles.homes import Home, home_for
from ridgedask.graphs.tiles.matrix import TiledMatrix
from ridgedask.linalg.kernel_ridge.functions import Kernel
from ridgedask.linalg.kernel_ridge.model import KernelModel
from ridgedask.linalg.means import centred, spreads_of
from ridgedask.linalg.validation.factorised import FactorisedFold
from ridgedask.linalg.validation.grid import alphas_around
from ridgedask.linalg.validation.kernel_folds import Fold
from ridgedask.linalg.validation.selection import Scoreboard
from ridgedask.model import Array, LinearModel
from ridgedask.planning.kernel_ridge import KernelSchedule
from ridgedask.planning.layout import between
from ridgedask.planning.products import Nonlinear
from ridgedask.sources.base import Source


@dataclass(frozen=True, kw_only=True)
class KernelFit(Fit):
    """`model` has a coefficient for each of the `rows`. For the linear kernel, `linear` is the same model in X."""

    kernel: Kernel
    rows: Source
    linear: LinearModel | None = None
    indices: Array | None = None


def about(kernel: Kernel, mean: Array, fit_intercept: bool) -> Kernel:
    """With an intercept, shifting X changes no linear model, and keeps an offset from swamping XXᵀ."""
    return replace(kernel, shift=mean) if fit_intercept and kernel.name == "linear" else kernel


def kernel_fit(job: Job, fit: Fit, kernel: Kernel, rows: Source) -> KernelFit:
    if kernel.name != "linear":
        return KernelFit(fit.model, fit.diagnostics, kernel=kernel, rows=rows)
    blocks = between(Nonlinear(rows.layout, job.runner.resources.central_limit).edges)
    linear = KernelModel(kernel, rows.standalone_reader(*rows.whole).read, blocks, fit.model).as_linear(rows.shape[1])
    return KernelFit(
        LinearModel(fit.model.coef, linear.intercept), fit.diagnostics, kernel=kernel, rows=rows, linear=linear
    )


class _Training:
    """The rows that have weight, and their targets."""

    def __init__(self, job: Job, home: Home, is_precomputed: bool) -> None:
        assert isinstance(job.schedule, KernelSchedule)
        self._job, self._home, self._holds_rows = job, home, job.schedule.holds_rows
        self.all_weights = job.load_weights()
        self.used = self.all_weights > 0
        self.weights, self.y = self.all_weights[self.used], load_targets(job, job.blocks[0])[self.used]
        self._rows = training_rows(job, self._holds_rows, is_precomputed)

    def _about(self, kernel: Kernel) -> Kernel:
        return about(kernel, self._rows.mean, self._job.objective.fit_intercept)

    def matrix(self, kernel: Kernel) -> TiledMatrix:
        return kernel_matrix(self._job, self._home, self._about(kernel), self._rows).restricted(self.used)

    def fit(self, kernel: Kernel, matrix: TiledMatrix, alphas: Array) -> KernelFit:
        job, system = self._job, KernelSystem(self._job, matrix, self.weights)
        y, mean = Fold(self.weights, self.weights, job.objective.fit_intercept).centre(self.y)
        model, rows = LinearModel(np.zeros((len(self.used), len(alphas))), mean.value), np.flatnonzero(self.used)
        for alpha in np.unique(alphas)[::-1]:
            targets = np.flatnonzero(alphas == alpha)
            solved = system.solve(float(alpha), y[:, targets])
            model.coef[np.ix_(rows, targets)] = solved.dual[:, : len(targets)]
            model.intercept[targets] += solved.border_coef[:, : len(targets)].sum(axis=0)
            del solved
        if kernel.name == "linear" and not self._holds_rows:
            job.runner.count(job.schedule.passes[2][0], job.data.x)
        found = replace(system.found, spreads=spreads_of(self.y))
        return kernel_fit(job, Fit(model, found), self._about(kernel), self._rows.source)


@contextmanager
def _training(job: Job, kernel: Kernel) -> Iterator[_Training]:
    with home_for(job.schedule.tiling, job.runner) as home:
        yield _Training(job, home, kernel.name == "precomputed")


def fit_exact(job: Job, kernel: Kernel, alphas: Array) -> KernelFit:
    with _training(job, kernel) as training:
        return training.fit(kernel, training.matrix(kernel), alphas)


def _validate(
    job: SearchJob, matrix: TiledMatrix, y: Array, folds: list[Fold], alphas: Array
) -> tuple[Scoreboard, float]:
    """The scores, and the doubt in them."""
    board, dropped = job.scoreboard(), 0
    for fold in folds:
        train, ones = fold.train > 0, np.ones((len(y), int(fold.fit_intercept)))
        system = KernelSystem(job, matrix.restricted(train), fold.train[train])
        evaluator = FactorisedFold(matrix, ones, fold, alphas, system.solve, job.search.splits is None)
        variance = fold.train @ centred(y, fold.train)[0] ** 2 / fold.train.sum()
        board.add(job.blocks[0], fold.held_out(job.scoring, y, evaluator.predictions(y)), variance)
        dropped += system.dropped
        del system, evaluator
    return board, np.inf if dropped else board.doubt_to_report()


def best_of(scores: list[Array]) -> int:
    """Which of these tables (alphas, t) is best, when each target takes its own best alpha. The first of equals."""
    return int(np.argmax([each.max(axis=0).mean() for each in scores]))


def search_exact(job: SearchJob, kernels: list[Kernel]) -> tuple[Selection, list[Array]]:
    """The best kernel's selection, and every kernel's scores."""
    with _training(job, kernels[0]) as training:
        used, intercept = training.used, job.objective.fit_intercept
        folds = [Fold(train[used], test[used], intercept) for train, test in job.fold_weights(training.all_weights)]
        alphas, found = job.alphas, []
        for kernel in kernels:
            matrix = None
            matrix = training.matrix(kernel)
            alphas = alphas_around(np.mean(training.weights * matrix.diagonal())) if alphas is None else alphas
            found.append(_validate(job, matrix, training.y, folds, alphas))
        assert alphas is not None
        scores = [board.scores for board, _ in found]
        best, doubt = best_of(scores), max(doubt for _, doubt in found)
        if len(kernels) > 1:
            matrix = None
        kernel, chosen = kernels[best], job.best_alphas(alphas, found[best][0])
        fit = job.final(lambda: training.fit(kernel, matrix or training.matrix(kernel), chosen))
        return Selection(fit, alphas, scores[best], float(training.weights.sum()), doubt, NEARLY_SINGULAR), scores
