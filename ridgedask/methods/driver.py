"""Plan a job for any method, and run it: a plain fit, or the search that chooses its alphas and candidate."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import NamedTuple, TypeVar

import numpy as np

from ridgedask.errors import InputError
from ridgedask.graphs.runner import Runner
from ridgedask.graphs.tile_stores import open_tile_store
from ridgedask.linalg.predictions import unchanged
from ridgedask.linalg.validation.selection import Details, choose
from ridgedask.methods.base import Fit, FitSpec, Folds, Job, Method, Scored, SearchJob, SearchSpec, planner_for
from ridgedask.methods.details import plan_search
from ridgedask.model import Array
from ridgedask.sources.base import MemorySource
from ridgedask.sources.dataset import ALL_ZERO, Dataset, checked_weights
from ridgedask.sources.views.transformed import Mapped


@dataclass(frozen=True)
class Selection:
    """What a search found. `tables` holds each candidate's scores, and `best` is the winner's place among them.

    `details` has those of each candidate, and `chosen` the position of the alpha for each column of the best table.

    `spread` takes an array whose last axis has the targets that were scored, and gives it one for each of y's.
    The other fields are those of `Scored`.
    """

    alphas: Array
    tables: list[Array]
    best: int
    total_weight: float
    error: float
    remedy: str
    is_suspect: bool
    explained: Array
    details: list[Details]
    chosen: Array = field(default_factory=lambda: np.empty(0, np.intp))
    spread: Callable[[Array], Array] = unchanged


class Result(NamedTuple):
    fit: Fit
    selection: Selection | None = None


def job_for(method: Method, data: Dataset, spec: FitSpec, runner: Runner) -> Job:
    """Checks the folds and plans the passes. It may scan the weights and the groups, but reads no chunk of X."""
    if not isinstance(spec, SearchSpec):
        planner = planner_for(data, runner.resources).keeping(spec.reserved_bytes)
        return Job(data, spec, method.plan(planner, spec), runner)
    if spec.folds is None:
        _check_leave_one_out(data, runner)
    folds = spec.folds and checked_folds(spec.folds, data, spec, runner)
    planner = planner_for(data, runner.resources, *([folds.labels] if folds and folds.labels else []))
    return SearchJob(data, *plan_search(method, planner, replace(spec, folds=folds)), runner)


AnyJob = TypeVar("AnyJob", bound=Job)


@contextmanager
def started(job: AnyJob) -> Iterator[AnyJob]:
    """The job with the store for its tiles, if it has any."""
    with open_tile_store(job.schedule.tiling, job.runner) if job.schedule.tiling else nullcontext() as tiles:
        yield replace(job, tiles=tiles)


def solve(method: Method, job: Job) -> Result:
    with started(job) as job:
        if isinstance(job, SearchJob):
            return search(method.held_out(job), job.data.y.shape[1], job.spec.select)
        return Result(method.fit(job, job.spec.alphas))


def search(candidates: Iterable[Scored], targets: int, select: str) -> Result:
    """Fit the candidate that has the best score, at the alphas that `select` chooses. The first of equals wins."""
    best: list[Fit | Callable[[], Fit]] = []

    def keep(scored: Scored) -> None:
        chosen = scored.alphas[choose(select, scored.alphas, scored.scores, scored.details)]
        refit = partial(scored.refit, chosen if len(chosen) > 1 else np.repeat(chosen, targets))
        best[:] = [refit() if scored.holds_memory else refit]

    selection = compare(candidates, keep)
    chosen = choose(select, selection.alphas, selection.tables[selection.best], selection.details[selection.best])
    return Result(best[0] if isinstance(best[0], Fit) else best[0](), replace(selection, chosen=chosen))


def compare(candidates: Iterable[Scored], keep: Callable[[Scored], None] = lambda scored: None) -> Selection:
    """`keep` sees each candidate that is the best so far, before the next one is scored."""
    tables, details, error, selection = list[Array](), list[Details](), 0.0, None
    for scored in candidates:
        tables.append(scored.scores)
        details.append(scored.details)
        error = max(error, scored.error)
        if (best := _best_of(tables)) == len(tables) - 1:
            selection = Selection(
                scored.alphas,
                tables,
                best,
                scored.total_weight,
                0.0,
                scored.remedy,
                scored.is_suspect,
                scored.explained,
                details,
            )
            keep(scored)
        del scored
    assert selection is not None
    return replace(selection, error=error)


def _best_of(tables: list[Array]) -> int:
    """Which of these tables (alphas, t) is best, when each target takes its own best alpha."""
    return int(np.argmax([each.max(axis=0).mean() for each in tables]))


def _weighted_folds(fold_of: Array, rows: slice, columns: slice, labels: Array, weights: Array) -> Array:
    """The fold of each row, or -1 if its weight is 0."""
    return np.where(checked_weights(weights, rows.start) > 0, fold_of[labels[:, 0]], np.intp(-1))[:, None]


def _count_by_fold(block: Array, row: int) -> tuple[Array, Array]:
    return np.unique(block[block >= 0], return_counts=True)


def _is_positive(block: Array, row: int) -> Array:
    return checked_weights(block, row) > 0


def _set_sizes(folds: Folds, data: Dataset, runner: Runner) -> tuple[Array, Array]:
    """For each split, how many rows with a positive weight it trains on, and how many it tests on."""
    splits, rows = folds.splits, data.x.shape[0]
    weights = data.weights or MemorySource(np.broadcast_to(True, rows), "weights")
    if splits.fold_of is None or folds.labels is None:
        present = runner.load(weights, slice(0, 1), _is_positive)
        if not present.any():
            raise InputError(ALL_ZERO)
        train, test = np.array([np.count_nonzero(splits.counts(each)[:, present], axis=1) for each in splits.numbers]).T
        return train, test
    sizes = folds.sizes
    if sizes is None or data.weights is not None:
        sizes = np.zeros(int(splits.fold_of.max()) + 1, np.int64)
        weighted = Mapped(partial(_weighted_folds, splits.fold_of), [folds.labels, weights], 1, np.intp)
        weighted.layout = replace(weighted.layout, copy_bytes=folds.labels.layout.copy_bytes + 40)
        for _, (found, counts) in runner.scan(weighted, slice(0, 1), _count_by_fold):
            sizes[found] += counts
    if not sizes.any():
        raise InputError(ALL_ZERO)
    test = sizes if len(splits.numbers) == len(sizes) else sizes[splits.numbers]
    return sizes.sum() - test, test


def _count_positive(block: Array, row: int) -> int:
    return int(np.count_nonzero(checked_weights(block, row)))


def _check_leave_one_out(data: Dataset, runner: Runner) -> None:
    rows = data.x.shape[0]
    if data.weights is not None:
        rows = sum(count for _, count in runner.scan(data.weights, slice(0, 1), _count_positive))
    if rows < 2:
        raise InputError(
            "Leave-one-out needs 2 samples with a positive weight, but there is 1 sample." if rows else ALL_ZERO
        )


def checked_folds(folds: Folds, data: Dataset, spec: SearchSpec, runner: Runner) -> Folds:
    """The splits that have something to test on, once all are known to have something to train on."""
    numbers, scoring, (train, test) = folds.splits.numbers, spec.scoring, _set_sizes(folds, data, runner)
    is_refused = (train == 0) | ((test == 1) & scoring.score.needs_spread)
    first = int(is_refused.argmax())
    if not train[first]:
        raise InputError(f"Fold {numbers[first]} has no training rows with a positive weight. Use other splits.")
    if is_refused[first]:
        raise InputError(
            f"Fold {numbers[first]} has one test row, on which {scoring.name} is undefined. Use larger folds, "
            'scoring="neg_mean_squared_error", or cv=None without groups for leave-one-out.'
        )
    if not test.any():
        raise InputError("No fold has test rows with a positive weight.")
    if spec.select != "best" and np.count_nonzero(test) < 2 and not folds.is_excerpt:
        raise InputError(
            f'select="{spec.select}" needs 2 folds that have test rows with a positive weight, since the score of one '
            "has no standard error. Use more folds."
        )
    # Unlike a list, this takes 8 bytes for each split.
    kept = numbers if test.all() else array("q", compress(numbers, test))
    return replace(folds, splits=replace(folds.splits, numbers=kept))
