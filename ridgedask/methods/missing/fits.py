"""Any method on data with gaps: a fit for each set of targets that have the same rows, joined into one model."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from ridgedask.errors import MemoryLimitError, SingularError
from ridgedask.graphs.passes import as_vector
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.missing import Gaps
from ridgedask.linalg.validation.selection import Details
from ridgedask.methods.base import TOLERANCE, Fit, FitSpec, Folds, Job, KernelFit, Method, Scored, SearchJob, SearchSpec
from ridgedask.methods.driver import Result, Selection, checked_folds, compare, job_for, search, solve, started
from ridgedask.methods.missing.parts import CompleteData, Part, filled_by_fold
from ridgedask.methods.missing.sharing import SharedKernel, SharedSummaries, joint_job, joint_part
from ridgedask.methods.variances.results import Variances
from ridgedask.model import Array, ColumnSet, LinearModel
from ridgedask.sources.base import Source
from ridgedask.sources.labels.features import owners_of
from ridgedask.sources.labels.schema import Schemas
from ridgedask.units import quoted

# Dropping more than this share of the rows gets a warning.
MOST_DROPPED = 0.1


class ByParts:
    """Wraps another method. Each part is planned anew, since only now is its shape known."""

    def __init__(self, method: Method, found: CompleteData, runner: Runner) -> None:
        self._method, self._found, self._runner = method, found, runner

    def solve(self, spec: FitSpec, targets: int) -> Result:
        """`spec` is for all of y's `targets`, not for one part's."""
        found, spec = self._found, replace(spec, parts=len(self._found.parts))
        joint = joint_job(self._method, found.data, found.parts, spec, self._runner)
        if joint and joint.schedule.form == "dual":
            # A part's own kernel is centred on its own rows and has a QR stage, so it may succeed where this fails.
            if result := self._on_one_kernel(joint, spec, targets):
                return result
            joint = None
        if isinstance(spec, SearchSpec):
            return self._search(spec, targets)
        shared = SharedSummaries(joint, found.data, found.parts) if joint else None
        return Result(self._joined([self._solved(part, spec, shared).fit for part in found.parts]))

    def _on_one_kernel(self, joint: Job, spec: FitSpec, targets: int) -> Result | None:
        """None unless the result is accurate."""
        found = self._found
        for part in found.parts if found.data.weights else ():
            with part.named_in_errors():  # It is refused, before the pass, if none of its rows has any weight.
                replace(joint, data=part.data).load_weights()
        with suppress(SingularError, MemoryLimitError), started(joint) as job:
            if isinstance(spec, SearchSpec):
                fit, selection = self._search(spec, targets, SharedKernel(job))
            else:
                fit, selection = self._all_parts(self._method.fit(job, job.spec.alphas)), None
            is_unsure = (selection and selection.error) or (fit.variances and fit.variances.is_inaccurate.any())
            if fit.diagnostics.error <= TOLERANCE and not is_unsure:
                return Result(fit, selection)
        return None

    def _search(self, spec: SearchSpec, targets: int, kernel: SharedKernel | None = None) -> Result:
        found, first = self._found, self._found.parts[0]
        if len(found.parts) == 1 and not (found.imputes and spec.splits):
            fit, selection = self._solved(first, spec)
            assert selection is not None
            # The default score of leave-one-out is over the rows that have the target.
            weight = selection.total_weight * first.data.x.shape[0] / first.rows
            details = [replace(each, results=self._on_all_rows([each.results])) for each in selection.details]
            fit, selection = self._joined([fit]), replace(selection, total_weight=weight, details=details)
        else:
            fit, selection = search(self._held_out(spec, kernel), targets, spec.select)
        assert selection is not None
        return Result(fit, replace(selection, spread=partial(self._spread, np.nan)))

    def _solved(self, part: Part, spec: FitSpec, shared: SharedSummaries | None = None) -> Result:
        with part.named_in_errors():
            job = job_for(self._method, part.data, spec if self._found.is_whole else part.spec(spec), self._runner)
            job = shared.given_to(job) if shared else job
            fit, selection = solve(self._method, job)
        # Its summary knows nothing of the gaps, so partial_fit cannot go on from it.
        return Result(replace(fit, summary=None, form=fit.form or job.schedule.form), selection)

    def _compared(self, part: Part, spec: SearchSpec, kernel: SharedKernel | None) -> Selection:
        with part.named_in_errors():
            job = job_for(self._method, part.data, spec, self._runner)
        assert isinstance(job, SearchJob)
        with nullcontext(kernel.given_to(job)) if kernel else started(job) as job:
            return compare(self._method.held_out(job))

    def _held_out(self, spec: SearchSpec, kernel: SharedKernel | None) -> Iterator[Scored]:
        """Each part is scored apart, and under imputation each fold too. An automatic grid is the first one found."""
        parts, worst, grid = self._found.parts, None, spec.grid
        sums: list[Any] = [0.0] * len(parts)
        counts, explained = [0] * len(parts), sums.copy()
        details: list[list[Details]] = [[] for _ in parts]
        for x, folds, indices in self._searches(spec):
            for index in indices:
                part = replace(parts[index], data=replace(parts[index].data, x=x))
                own = replace(spec, grid=grid, folds=folds, per_target=spec.per_target or len(parts) > 1)
                selection = self._compared(part, own, kernel)
                explained[index] += selection.explained
                counts[index] += 1
                scale = selection.total_weight / part.rows if spec.divides_by_rows else 1.0
                sums[index] += np.array(selection.tables) * scale
                earlier: list[Any] = details[index] or [None] * len(selection.details)
                details[index] = [_with_fold(*pair, scale) for pair in zip(earlier, selection.details, strict=True)]
                grid = selection.alphas
                worst = max(worst or selection, selection, key=lambda each: (each.error, each.is_suspect))
            if kernel and x is not parts[0].data.x:
                kernel.release()
        assert worst is not None
        table = np.concatenate([total / count for total, count in zip(sums, counts, strict=True)], axis=-1)
        shares = np.concatenate([total / count for total, count in zip(explained, counts, strict=True)])
        for candidate, scores in enumerate(table if spec.per_target else table.mean(axis=-1, keepdims=True)):
            refit = partial(self._refit, spec, kernel, candidate, scores.shape[1] > 1)
            yield Scored(
                worst.alphas,
                scores,
                refit,
                parts[0].data.x.shape[0],
                worst.error,
                worst.remedy,
                worst.is_suspect,
                explained=shares,
                details=self._of_all_targets([each.pop(0) for each in details], spec.per_target),
            )

    def _of_all_targets(self, details: list[Details], per_target: bool) -> Details:
        """From those of each part."""
        by_fold = _side_by_side([each.fold_scores for each in details])
        if by_fold is not None and not per_target:
            # A target that a fold does not test counts with its mean score. Were it left out, the folds would differ
            # by which targets they have, and that would pass for noise.
            is_untested = np.isnan(by_fold[:, :1])
            means = np.nan_to_num(by_fold, copy=False).sum(axis=0) / (~is_untested).sum(axis=0)
            np.copyto(by_fold, means, where=is_untested)
            by_fold = np.where(is_untested.all(axis=-1, keepdims=True), np.nan, by_fold.mean(axis=-1, keepdims=True))
        std_errors = _side_by_side([each.std_errors for each in details])
        return Details(by_fold, std_errors, self._on_all_rows([each.results for each in details]))

    def _on_all_rows(self, results: list[Any]) -> Array | None:
        """The parts' leave-one-out results (rows, targets, alphas) as one array, with NaN for all that was left out."""
        found, first = self._found, results[0]
        if first is None:
            return None
        # A classifier's targets are its classes, and not the columns of y.
        width = first.shape[1] if found.is_whole else len(found.gaps.in_targets)
        whole = np.full((found.gaps.rows, width, first.shape[2]), np.nan)
        rows = np.flatnonzero(found.mask.kept) if found.mask else np.arange(found.gaps.rows)
        for part, own in zip(found.parts, results, strict=True):
            if part.rows < len(rows):
                column = slice(part.targets[0], part.targets[0] + 1)
                own[np.isnan(self._runner.load(found.data.y, column, as_vector))] = np.nan
            whole[rows[:, None], np.arange(width) if found.is_whole else part.targets] = own
        return whole

    def _searches(self, spec: SearchSpec) -> Iterator[tuple[Source, Folds | None, Sequence[int]]]:
        """Each imputation of X, the folds that use it, and the numbers of the parts that those test."""
        found, folds, numbers = self._found, spec.folds, []
        if folds:
            for part in found.parts:
                with part.named_in_errors():  # A split that has no test rows for a part is not among that part's.
                    numbers.append(checked_folds(folds, part.data, spec, self._runner).splits.numbers)
        if not found.imputes or folds is None:
            yield found.parts[0].data.x, folds, range(len(found.parts))
            return
        splits = replace(folds.splits, numbers=sorted(set().union(*numbers)))
        for number, x in zip(splits.numbers, filled_by_fold(found, splits, folds.labels, self._runner), strict=True):
            tested = [index for index, own in enumerate(numbers) if number in own]
            yield x, Folds(replace(splits, numbers=[number]), folds.labels, is_excerpt=True), tested

    def _refit(
        self, spec: SearchSpec, kernel: SharedKernel | None, candidate: int, per_target: bool, alphas: Array
    ) -> Fit:
        alphas = self._spread(1.0, alphas) if per_target else alphas
        if kernel:
            return self._all_parts(kernel.fit(alphas[joint_part(self._found.data, self._found.parts).targets]))
        return self.solve(spec.chosen(candidate, alphas), len(alphas)).fit

    def _all_parts(self, fit: Fit) -> Fit:
        """From the fit of the joint job."""
        found = replace(self._found, parts=[joint_part(self._found.data, self._found.parts)])
        return ByParts(self._method, found, self._runner)._joined([replace(fit, form="dual")])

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
        if fit.variances:
            own = [(each.variances, part.targets) for each, part in zip(fits, found.parts, strict=True)]
            fit = replace(fit, variances=Variances.joined(own, len(spreads)))
        if isinstance(fit, KernelFit) and fit.linear is not None:
            fit = replace(fit, linear=joined([each.linear for each in fits]))
        if isinstance(fit, KernelFit) and fit.indices is not None and found.mask:
            fit = replace(fit, indices=np.array([found.mask.original(each) for each in fit.indices]))
        return fit


def _with_fold(earlier: Details | None, new: Details, scale: float) -> Details:
    """One part's details, from searches that each had other folds. Its scores are multiplied by `scale`."""
    if earlier is None:
        return new if new.std_errors is None else replace(new, std_errors=new.std_errors * scale)
    if earlier.fold_scores is None or new.fold_scores is None:
        return Details()
    return Details(np.fmax(earlier.fold_scores, new.fold_scores, out=earlier.fold_scores))


def _side_by_side(parts: list[Any]) -> Array | None:
    return None if any(each is None for each in parts) else np.concatenate(parts, axis=-1)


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
