"""Any method on data with gaps: a fit for each set of targets that have the same rows, joined into one model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from ridgedask.errors import InputError
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.missing import Gaps
from ridgedask.methods.base import (
    Fit,
    FitSpec,
    Folds,
    Job,
    KernelFit,
    Method,
    Scored,
    SearchJob,
    SearchSpec,
    planner_for,
)
from ridgedask.methods.driver import Result, checked_folds, compare, job_for, search, solve, started
from ridgedask.methods.missing.census import plan_census
from ridgedask.methods.missing.parts import CompleteData, Part, Rule, filled_by_fold
from ridgedask.model import Array, ColumnSet, LinearModel
from ridgedask.planning.schedule import Schedule, Step
from ridgedask.sources.dataset import Dataset
from ridgedask.sources.labels.features import owners_of
from ridgedask.sources.labels.schema import Schemas
from ridgedask.units import quoted

BY_PATTERN = "Targets whose gaps lie in different rows repeat the passes of the fit, once for each such set."
BY_FOLD = "If X has gaps, each fold has its own means, and so repeats the passes of the search."
# Dropping more than this share of the rows gets a warning.
MOST_DROPPED = 0.1


def schedule_with_gaps(job: Job, data: Dataset, rule: Rule) -> Schedule:
    """The census of `data`, and then a `job` that was planned as if that will find no gaps."""
    schedule, spec, imputes = job.schedule, job.spec, rule.missing == "mean"
    notes = [BY_PATTERN] * (not rule.drops_rows and data.y.shape[1] > 1)
    notes += [BY_FOLD] * bool(imputes and isinstance(spec, SearchSpec) and spec.splits and not rule.is_pairwise)
    planner = planner_for(data, job.runner.resources)
    census = {} if rule.is_pairwise else {"census": Step(plan_census(planner, 1, not imputes))}
    return replace(schedule, passes=census | schedule.passes, notes=schedule.notes + notes)


class ByParts:
    """Wraps another method. Each part is planned anew, since only now is its shape known."""

    def __init__(self, method: Method, found: CompleteData, runner: Runner) -> None:
        self._method, self._found, self._runner = method, found, runner

    def solve(self, spec: FitSpec, targets: int) -> Result:
        """`spec` is for all of y's `targets`, not for one part's."""
        found, first = self._found, self._found.parts[0]
        if not isinstance(spec, SearchSpec):
            return Result(self._fit(spec))
        if len(found.parts) == 1 and not (found.imputes and spec.splits):
            fit, selection = self._solved(first, spec)
            assert selection is not None
            # The default score of leave-one-out is over the rows that have the target.
            weight = selection.total_weight * first.data.x.shape[0] / first.rows
            fit, selection = self._joined([fit]), replace(selection, total_weight=weight)
        else:
            fit, selection = search(self._held_out(spec), targets)
        assert selection is not None
        return Result(fit, replace(selection, spread=partial(self._spread, np.nan)))

    def _solved(self, part: Part, spec: FitSpec) -> Result:
        with _naming(part):
            job = job_for(self._method, part.data, spec, self._runner)
            fit, selection = solve(self._method, job)
        # Its summary knows nothing of the gaps, so partial_fit cannot go on from it.
        return Result(replace(fit, summary=None, form=job.schedule.form), selection)

    def _fit(self, spec: FitSpec) -> Fit:
        found = self._found
        specs = (spec if found.is_whole else replace(spec, alphas=spec.alphas[part.targets]) for part in found.parts)
        return self._joined([self._solved(*each).fit for each in zip(found.parts, specs, strict=True)])

    def _held_out(self, spec: SearchSpec) -> Iterator[Scored]:
        """Each part is scored apart, and under imputation each fold too. An automatic grid is the first one found."""
        parts, worst, grid = self._found.parts, None, spec.grid
        sums: list[Any] = [0.0] * len(parts)
        counts = [0] * len(parts)
        for index, part, folds in self._searches(spec):
            own = replace(spec, grid=grid, folds=folds, per_target=spec.per_target or len(parts) > 1)
            with _naming(part):
                job = job_for(self._method, part.data, own, self._runner)
            assert isinstance(job, SearchJob)
            with started(job) as job:
                selection = compare(self._method.held_out(job))
            sums[index] += np.array(selection.tables) * (
                selection.total_weight / part.rows if spec.divides_by_rows else 1.0
            )
            counts[index] += 1
            grid = selection.alphas
            worst = max(worst or selection, selection, key=lambda each: (each.error, each.is_suspect))
        assert worst is not None
        table = np.concatenate([total / count for total, count in zip(sums, counts, strict=True)], axis=-1)
        for candidate, scores in enumerate(table if spec.per_target else table.mean(axis=-1, keepdims=True)):
            refit = partial(self._refit, spec, candidate, scores.shape[1] > 1)
            yield Scored(
                worst.alphas, scores, refit, parts[0].data.x.shape[0], worst.error, worst.remedy, worst.is_suspect
            )

    def _searches(self, spec: SearchSpec) -> Iterator[tuple[int, Part, Folds | None]]:
        """Each part's number, and the part, with the folds that share one imputation."""
        found, folds = self._found, spec.folds
        if not found.imputes or folds is None:
            yield from ((index, part, folds) for index, part in enumerate(found.parts))
            return
        numbers = []
        for part in found.parts:
            with _naming(part):  # A split that has no test rows for a part is not among that part's.
                numbers.append(checked_folds(folds, part.data, spec.scoring, self._runner).splits.numbers)
        splits = replace(folds.splits, numbers=sorted(set().union(*numbers)))
        for number, x in zip(splits.numbers, filled_by_fold(found, splits, folds.labels, self._runner), strict=True):
            fold = Folds(replace(splits, numbers=[number]), folds.labels)
            for index, part in enumerate(found.parts):
                if number in numbers[index]:
                    yield index, replace(part, data=replace(part.data, x=x)), fold

    def _refit(self, spec: SearchSpec, candidate: int, per_target: bool, alphas: Array) -> Fit:
        return self._fit(spec.chosen(candidate, self._spread(1.0, alphas) if per_target else alphas))

    def _spread(self, fill: float, values: Array) -> Array:
        """From the targets of the parts in turn, to all of y's."""
        spread: Array = self._found.spread([values], fill)
        return spread

    def _joined(self, fits: list[Any]) -> Fit:
        found = self._found

        def joined(models: list[LinearModel]) -> LinearModel:
            coef, intercept = [each.coef for each in models], [each.intercept for each in models]
            return LinearModel(found.spread(coef, 0.0), found.spread(intercept, 0.0))

        diagnostics, aside = reduce(add, (each.diagnostics for each in fits)), found.gaps.empty_features
        spreads = found.spread([each.diagnostics.spreads for each in fits], np.nan)
        constant = ColumnSet.of(len(aside), (j for j in diagnostics.constant_columns if not aside[j]))
        diagnostics = replace(diagnostics, constant_columns=constant, spreads=spreads)
        fit: Fit = replace(fits[0], model=joined([each.model for each in fits]), diagnostics=diagnostics)
        if isinstance(fit, KernelFit) and fit.linear is not None:
            fit = replace(fit, linear=joined([each.linear for each in fits]))
        if isinstance(fit, KernelFit) and fit.indices is not None and found.mask:
            fit = replace(fit, indices=np.array([found.mask.original(each) for each in fit.indices]))
        return fit


@contextmanager
def _naming(part: Part) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if part.rows == part.data.x.shape[0]:
            raise
        raise InputError(
            f"{error} That is for target {part.targets[0]}, which has {part.rows:,} of the rows."
        ) from None


def loss_message(gaps: Gaps, rows: int, schemas: Schemas) -> str | None:
    """If missing="drop" has left few `rows`: the columns that cost the most. Those that are set aside cost none."""
    if gaps.missing != "drop" or gaps.rows - rows <= MOST_DROPPED * gaps.rows:
        return None
    costs: dict[str, int] = {}
    for role, counts, schema in zip("Xy", (gaps.in_features, gaps.in_targets), schemas, strict=True):
        counts = np.where(counts == gaps.rows, 0, counts)
        names = owners_of(schema, len(counts)) if schema and counts.any() else None
        for column in np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), 1000)]:
            costs[f"{quoted([names[column]])} of {role}" if names else f"column {column} of {role}"] = counts[column]
    worst = ", ".join(f"{name} ({costs[name]:,})" for name in sorted(costs, key=lambda name: -costs[name])[:5])
    return (
        f'missing="drop" kept only {rows:,} of {gaps.rows:,} rows. The most gaps are in {worst}. Leave such columns '
        'out, or use missing="mean", which keeps each target\'s own rows.'
    )
