"""The exact kernel fit: the training rows' kernel as tiles, solved by Cholesky or else by its spectrum."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from ridgedask.errors import SingularError
from ridgedask.graphs.tile_stores import TileStore, later
from ridgedask.graphs.tiled_matrix import TileAt, TiledFactor, TiledMatrix, read_window
from ridgedask.linalg.kernels import Kernel, Spectrum, relative_error, symmetrised, with_intercept
from ridgedask.linalg.moments import spreads_of
from ridgedask.linalg.validation.grid import alphas_around
from ridgedask.linalg.validation.kernel_folds import FactorisedFold, Fold, Solved
from ridgedask.linalg.validation.selection import Scoreboard
from ridgedask.methods.base import REFINABLE, SEARCH_NEARLY_SINGULAR, Fit, FitSpec, Job, KernelFit, Scored, SearchJob
from ridgedask.methods.kernel.rows import TrainingRows, kernel_fit, shifted_kernel, training_rows
from ridgedask.methods.kernel.schedule import KernelSchedule, plan_exact_kernel
from ridgedask.methods.ladder import Ladder
from ridgedask.model import Array, Diagnostics, LinearModel
from ridgedask.planning.layout import between
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule
from ridgedask.sources.base import Graph, MemorySource
from ridgedask.units import counted

LARGER_ALPHA = "K + alpha I is close to singular. Use a larger alpha, or rescale X."
INDEFINITE = (
    "K + alpha I is indefinite or singular at alpha={:g}, as the sigmoid kernel's often is, so the tiled Cholesky "
    "factorisation fails. Use a larger alpha, or a positive definite kernel. {}"
)


class ExactKernel:
    def plan(self, planner: Planner, spec: FitSpec) -> Schedule:
        return plan_exact_kernel(planner, spec)

    def fit(self, job: Job, alphas: Array) -> Fit:
        return _Training(job).fit(job.spec.kernels[0], None, alphas)

    def held_out(self, job: SearchJob) -> Iterator[Scored]:
        """An automatic grid is found for the first kernel, and the others reuse it."""
        training, kernels, alphas = _Training(job), job.spec.kernels, job.spec.grid
        used, intercept = training.used, job.objective.fit_intercept
        folds = [Fold(train[used], test[used], intercept) for train, test in job.fold_weights(training.all_weights)]
        for kernel in kernels:
            matrix = training.matrix(kernel)
            alphas = alphas_around(np.mean(training.weights * matrix.diagonal())) if alphas is None else alphas
            board, error = _validate(job, matrix, training.y, folds, alphas)
            # There is room for one kernel's tiles, so the best of several is formed again.
            refit = partial(training.fit, kernel, matrix if len(kernels) == 1 else None)
            del matrix
            found = float(training.weights.sum()), error, SEARCH_NEARLY_SINGULAR
            yield Scored(
                alphas, board.scores, refit, *found, explained=board.explained(alphas), details=board.details()
            )


class _Training:
    """The rows that have weight, and their targets."""

    def __init__(self, job: Job) -> None:
        assert isinstance(job.schedule, KernelSchedule)
        self._job, self._holds_rows = job, job.schedule.holds_rows
        self.all_weights = job.load_weights()
        self.used = self.all_weights > 0
        self.weights, self.y = self.all_weights[self.used], job.load_targets(job.blocks[0])[self.used]
        self._rows = training_rows(job, self._holds_rows, job.spec.kernels[0].name == "precomputed")

    def _shifted(self, kernel: Kernel) -> Kernel:
        return shifted_kernel(kernel, self._rows.mean, self._job.objective.fit_intercept)

    def matrix(self, kernel: Kernel) -> TiledMatrix:
        return _kernel_matrix(self._job, self._shifted(kernel), self._rows).restricted(self.used)

    def fit(self, kernel: Kernel, matrix: TiledMatrix | None, alphas: Array) -> KernelFit:
        job, system = self._job, KernelSystem(self._job, matrix or self.matrix(kernel), self.weights)
        y, mean = Fold(self.weights, self.weights, job.objective.fit_intercept).centre(self.y)
        model, rows = LinearModel(np.zeros((len(self.used), len(alphas))), mean.value), np.flatnonzero(self.used)
        for alpha in np.unique(alphas)[::-1]:
            targets = np.flatnonzero(alphas == alpha)
            solved = system.solve(float(alpha), y[:, targets])
            model.coef[np.ix_(rows, targets)] = solved.dual[:, : len(targets)]
            model.intercept[targets] += solved.border_coef[:, : len(targets)].sum(axis=0)
            del solved
        if kernel.name == "linear" and not self._holds_rows:
            job.runner.count(job.schedule.sweep("coefficients"), job.data.x)
        found = replace(system.found, spreads=spreads_of(self.y))
        return kernel_fit(job, Fit(model, found), self._shifted(kernel), self._rows.source)


def _validate(
    job: SearchJob, matrix: TiledMatrix, y: Array, folds: list[Fold], alphas: Array
) -> tuple[Scoreboard, float]:
    """The scores, and their error if that could change the choice."""
    board, dropped = job.scoreboard(), 0
    for number, fold in zip(job.spec.fold_numbers, folds, strict=True):
        train, ones = fold.train > 0, np.ones((len(y), int(fold.fit_intercept)))
        system = KernelSystem(job, matrix.restricted(train), fold.train[train])
        evaluator = FactorisedFold(matrix, ones, fold, alphas, system.solve, job.spec.splits is None)
        held_out = fold.held_out(job.spec.scoring, y, evaluator.predictions(y))
        board.add(job.blocks[0], held_out, fold.variance(y), number)
        dropped += system.dropped
        del system, evaluator
    return board, np.inf if dropped else board.error_to_report()


def _precomputed(rows: TrainingRows, spans: list[slice]) -> TileAt:
    def tile_at(graph: Graph, i: int, j: int) -> Any:
        own = read_window(rows.source, spans[i], spans[j], graph)
        mirrored = read_window(rows.source, spans[j], spans[i], graph) if i > j else None
        return later(
            symmetrised, own, mirrored, rows.largest, "The precomputed kernel", (spans[i].start, spans[j].start)
        )

    return tile_at


def _evaluated(kernel: Kernel, rows: TrainingRows, spans: list[slice], store: TileStore) -> TileAt:
    source = rows.source
    placed: Callable[[int], Any] = cache(lambda i: store.place(source.values[spans[i]]))  # type: ignore[attr-defined]

    def block(graph: Graph, i: int) -> Any:
        return placed(i) if isinstance(source, MemorySource) else read_window(source, spans[i], source.whole[1], graph)

    return lambda graph, i, j: later(kernel, block(graph, i), block(graph, j) if i > j else None)


def _kernel_matrix(job: Job, kernel: Kernel, rows: TrainingRows) -> TiledMatrix:
    schedule, store = job.schedule, job.tiles
    assert isinstance(schedule, KernelSchedule) and schedule.tiling and store
    maker, spans = store, between(store.edges)
    if schedule.fetches_kernel:
        pace = {"concurrency": 1, "blas_threads": job.runner.resources.threads}
        maker = TileStore(job.runner.executor, replace(schedule.tiling, location="workers", **pace), store.progress)  # type: ignore[arg-type]
    if not schedule.holds_rows:
        job.runner.count(schedule.sweep("tiles"), job.data.x)
    tile_at = _precomputed(rows, spans) if kernel.name == "precomputed" else _evaluated(kernel, rows, spans, maker)
    if schedule.stores_kernel:
        return TiledMatrix.computed(store, store.edges, tile_at, maker)
    return TiledMatrix.of(store, store.edges, tile_at, is_fresh=True)


class KernelSystem:
    """Solves at any alpha, on rows whose weights (n,) are positive. `found` describes all its solves so far."""

    def __init__(self, job: Job, matrix: TiledMatrix, weights: Array) -> None:
        self._job, self._matrix, self._weights = job, matrix, weights
        self._ladder: Ladder[Spectrum | None] = Ladder(None, [partial(_plan_spectrum, job, matrix, weights)])
        self.found = Diagnostics("cholesky", 1.0, 0.0, None, [], [], LARGER_ALPHA)
        self.dropped = 0

    def solve(self, alpha: float, y: Array) -> Solved:
        def attempt() -> tuple[Solved, Diagnostics]:
            spectrum = self._ladder.state
            return self._by_cholesky(alpha, y) if spectrum is None else self._by_spectrum(spectrum, alpha, y)

        try:
            # A factorisation of a singular matrix may succeed by the luck of rounding.
            solved, found = self._ladder.climb(attempt, lambda each: each[1].error <= REFINABLE)
        except SingularError:
            raise SingularError(INDEFINITE.format(alpha, self._ladder.refusal)) from None
        self.found += found
        return solved

    def _by_cholesky(self, alpha: float, y: Array) -> tuple[Solved, Diagnostics]:
        ones = np.ones((len(y), int(self._job.objective.fit_intercept)))
        factor = TiledFactor(self._matrix, alpha / self._weights, np.hstack([y, ones]))
        solution, of_ones = np.hsplit(factor.solution, [y.shape[1]])
        solved = with_intercept(np.hstack([solution, factor.response]), of_ones, factor.scales, factor.inverse_diagonal)
        step = "cholesky" if self._matrix.store.is_on_client else "tiled cholesky"
        error = relative_error(solved, y.shape[1])
        return solved, Diagnostics("cholesky", factor.condition, error, None, [], [step], LARGER_ALPHA)

    def _by_spectrum(self, spectrum: Spectrum, alpha: float, y: Array) -> tuple[Solved, Diagnostics]:
        solved, dropped = spectrum.solve(alpha, y), spectrum.dropped(alpha)
        error, remedy = relative_error(solved, y.shape[1]), LARGER_ALPHA
        if dropped:
            directions = counted(dropped, "direction")
            remedy = (
                f"K + alpha I is singular, so the fit is by least squares, without {directions}. Use a larger alpha."
            )
            error, self.dropped = np.inf, max(self.dropped, dropped)
        return solved, Diagnostics("eigh", spectrum.condition(alpha), error, None, [], ["eigh"], remedy)


def _plan_spectrum(job: Job, matrix: TiledMatrix, weights: Array, _: Spectrum | None) -> Callable[[], Spectrum]:
    assert isinstance(job.schedule, KernelSchedule)
    job.schedule.check_room_for_spectrum(len(matrix))
    return lambda: Spectrum(matrix.gathered(), weights, job.objective.fit_intercept)
