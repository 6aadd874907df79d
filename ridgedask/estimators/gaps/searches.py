"""Cross-validation with gaps: scores for each set of targets and each fold's own means, and then one choice."""

from dataclasses import replace
from typing import Any

import numpy as np

from ridgedask.estimators.gaps.fits import Call, fit_parts, joined, naming, spread
from ridgedask.estimators.outcomes import Outcome, Searching
from ridgedask.estimators.splitting.partitions import Folds
from ridgedask.fitting.gaps.parts import Mended, Part, filled_by_fold
from ridgedask.fitting.kernel_ridge.exact import best_of
from ridgedask.fitting.validation.search import SearchJob, Selection
from ridgedask.model import Array

BY_TARGET = ("alpha_", "best_score_", "cv_scores_", "grid_scores_")


def _searching(call: Call, part: Part) -> Searching:
    with naming(part):
        searching = call.prepare(part.data).searching
    assert searching is not None
    return searching


class _Scores:
    """Sums of tables (kernels, alphas, targets or 1) for each part. An automatic grid is the first one found."""

    def __init__(self, call: Call, found: Mended) -> None:
        self._call, self._parts = call, found.parts
        self._sums: list[Any] = [0.0] * len(found.parts)
        self._folds = [0] * len(found.parts)
        self.worst: Selection | None = None

    def add(self, index: int, part: Part, **parameters: Any) -> None:
        searching = _searching(self._call.changed(**parameters), part)
        job = replace(searching.job, scores_only=True, per_target=searching.job.per_target or len(self._parts) > 1)
        selection, tables = searching.run(job)
        is_default = job.search.splits is None and self._call.estimator.scoring is None
        self._sums[index] += np.array(tables) * (selection.total_weight / part.rows if is_default else 1.0)
        self._folds[index] += 1
        self._call = self._call.changed(alphas=selection.alphas)
        self.worst = max(self.worst or selection, selection, key=lambda each: (each.doubt, each.is_suspect))

    def means(self) -> list[Array]:
        return [total / count for total, count in zip(self._sums, self._folds, strict=True)]


def _scores(call: Call, found: Mended, first: SearchJob) -> _Scores:
    """`first` is the search of the first part."""
    scores = _Scores(call, found)
    if not found.imputes or first.search.splits is None:
        for index, part in enumerate(found.parts):
            scores.add(index, part)
        return scores
    jobs = [first, *(_searching(call, part).job for part in found.parts[1:])]
    # A split that has no test rows for a part is not among that part's.
    numbers = [job.search.splits.numbers for job in jobs if job.search.splits]
    splits, labels = replace(first.search.splits, numbers=sorted(set().union(*numbers))), first.labels
    for number, x in zip(splits.numbers, filled_by_fold(found, splits, labels, call.runner), strict=True):
        for index, part in enumerate(found.parts):
            if number in numbers[index]:
                fold = Folds(replace(splits, numbers=[number]), labels)
                scores.add(index, replace(part, data=replace(part.data, x=x)), cv=fold)
    return scores


def _widened(outcome: Outcome, found: Mended) -> Outcome:
    """From the targets of the parts in turn, to all of y's."""
    attributes, ends = dict(outcome.attributes), np.cumsum([len(part.targets) for part in found.parts])
    for name in set(BY_TARGET) & set(attributes) if np.ndim(attributes["alpha_"]) else ():
        attributes[name] = spread(np.split(attributes[name], ends[:-1], axis=-1), found, np.nan)
    return replace(outcome, attributes=attributes)


def search_parts(call: Call, found: Mended) -> Outcome:
    whole = _searching(call, found.parts[0])
    if len(found.parts) == 1 and not (found.imputes and whole.job.search.splits):
        part = found.parts[0]
        with naming(part):
            selection, tables = whole.run(whole.job)
        # The default score of leave-one-out is over the rows that have the target.
        weight = selection.total_weight * part.data.x.shape[0] / part.rows
        selection = replace(selection, fit=joined([selection.fit], found), total_weight=weight)
        return _widened(replace(whole.describe(whole.job, selection, tables), form=whole.job.schedule.form), found)
    scores = _scores(call, found, whole.job)
    assert scores.worst is not None
    table, sizes = np.concatenate(scores.means(), axis=-1), [len(part.targets) for part in found.parts]
    per_target = table.shape[-1] > 1 and bool(getattr(call.estimator, "alpha_per_target", False))
    tables = list(table if per_target else table.mean(axis=-1, keepdims=True))
    choice = best_of(tables)
    best = np.broadcast_to(scores.worst.alphas[tables[choice].argmax(axis=0)], sum(sizes))
    plain = replace(call, estimator=whole.plain(choice, float(best[0])), keywords={})
    outcome = fit_parts(plain, found, spread(np.split(best, np.cumsum(sizes)[:-1]), found, 1.0) if per_target else None)
    selection = replace(scores.worst, fit=outcome.fit, scores=tables[choice], total_weight=whole.job.data.x.shape[0])
    described = whole.describe(replace(whole.job, per_target=per_target), selection, tables)
    return _widened(replace(described, form=outcome.form), found)
