"""Schedule a search over alpha, and turn its result into scikit-learn's attributes."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.metadata_routing import get_routing_for_object

from ridgedask.errors import AccuracyWarning, GridEdgeWarning, InputError, RidgeDaskWarning
from ridgedask.estimators.base import Estimator
from ridgedask.estimators.options import non_negative, objective_of, one_of
from ridgedask.estimators.outcomes import Outcome, Prepared, Searching
from ridgedask.estimators.splitting.checks import check_leave_one_out, checked
from ridgedask.estimators.splitting.choice import find_folds
from ridgedask.estimators.splitting.partitions import Folds
from ridgedask.fitting.job import planner_for
from ridgedask.fitting.recipes import search_linear
from ridgedask.fitting.validation.search import SearchJob, Selection
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.scores import Scoring, scores_for
from ridgedask.linalg.validation.grid import AUTO_ALPHAS, AUTO_BANDS, most_bands
from ridgedask.model import Array, Objective
from ridgedask.planning.choice import schedule_search
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Request, Schedule
from ridgedask.planning.validation import Search
from ridgedask.sources.dataset import Dataset
from ridgedask.units import counted

# The automatic grid ends at least squares, where a gain under this share of the score is not worth a warning.
LEAST_GAIN = 1e-3


class Searcher(Estimator):
    """What the estimators that take `cv` share."""

    cv: Any
    # A generator that was given as `cv`, and the splits that it gave.
    _drawn: tuple[Iterator[Any], Folds] | None = None

    def get_metadata_routing(self) -> Any:
        """Asks for `groups` if the splitter does, and under its alias, unless `set_fit_request` has decided."""
        request = super().get_metadata_routing()
        if request.fit.requests.get("groups") is None:
            wanted = get_routing_for_object(self.cv).split.requests.get("groups", False)
            request.fit.add_request(param="groups", alias=wanted)
        return request

    def _prepared(self, data: Dataset, runner: Runner, X: Any, **keywords: Any) -> Prepared:
        """A generator gives its splits only once, so they are kept for the `fit` that follows a `plan`."""
        if not isinstance(self.cv, Iterator) or keywords["groups"] is not None:
            return super()._prepared(data, runner, X, **keywords)
        if self._drawn is None or self._drawn[0] is not self.cv or self._drawn[1].splits.labels != data.x.shape[0]:
            folds = find_folds(self.cv, None, X, data, data.y, runner)
            assert folds is not None
            self._drawn = self.cv, folds
        twin = copy(self)
        twin.cv = self._drawn[1]
        return twin._prepared(data, runner, X, **keywords)


def _grid(alphas: Any, leave_one_out: bool) -> Array | None:
    if isinstance(alphas, str):
        if alphas != "auto":
            raise InputError(f'alphas={alphas!r} is not supported. Give a list of numbers, or "auto".')
        return None
    grid = np.atleast_1d(non_negative("alphas", alphas))
    if not len(grid):
        raise InputError('alphas is empty. Give at least one number, or "auto".')
    if leave_one_out and not grid.all():
        raise InputError(f"alphas[{grid.argmin()}] is 0, but leave-one-out needs alphas > 0. Use folds to try 0.")
    return grid


def regression_task(estimator: Any, data: Dataset, runner: Runner, X: Any, groups: Any) -> tuple[Folds | None, Scoring]:
    name = None if estimator.scoring is None else one_of("scoring", estimator.scoring, scores_for("regression"))
    folds = find_folds(estimator.cv, groups, X, data, data.y, runner)
    return folds, Scoring(name or ("r2" if folds else "neg_mean_squared_error"))


def search_job(
    estimator: Any,
    data: Dataset,
    runner: Runner,
    task: tuple[Folds | None, Scoring, bool],
    objective: Objective,
    scheduled: Callable[[Planner, Search], Schedule],
) -> SearchJob:
    """`task` is the folds, the score, and whether each target gets its own alpha."""
    folds, scoring, per_target = task
    grid = _grid(estimator.alphas, folds is None)
    if folds is None:
        check_leave_one_out(data, runner)
    else:
        folds = checked(folds, data, scoring, runner)
    alphas, bands = (AUTO_ALPHAS, AUTO_BANDS) if grid is None else (len(grid), most_bands(grid))
    splits, labels = (folds.splits, folds.labels) if folds else (None, None)
    search = Search(
        splits, alphas, bands, scoring.needs_rows, not scoring.counts_hits, objective.standardize, grid is None
    )
    schedule: Any = scheduled(planner_for(data, runner.resources, *([labels] if labels else [])), search)
    search, solver = search.in_tiles() if schedule.tiling else search, getattr(estimator, "solver", "auto")
    per_target = per_target and data.y.shape[1] > 1
    return SearchJob(data, objective, solver, schedule, runner, search, labels, grid, scoring, per_target)


def like(kind: Any, estimator: Any, **parameters: Any) -> Any:
    """An estimator of another kind, with the parameters that the two share."""
    return kind(
        **{name: getattr(estimator, name) for name in kind._get_param_names() if name not in parameters}, **parameters
    )


def _linear_search(job: SearchJob) -> tuple[Selection, list[Array]]:
    selection = search_linear(job)
    return selection, [selection.scores]


def linear_search(
    estimator: Any, plain: type, data: Dataset, runner: Runner, task: tuple[Folds | None, Scoring, bool]
) -> Searching:
    objective = objective_of(estimator, data.x.shape[1], data.x.schema)
    scheduled = partial(schedule_search, Request(estimator.form, estimator.solver, len(objective.unpenalised())))
    job = search_job(estimator, data, runner, task, objective, scheduled)
    return Searching(
        job,
        _linear_search,
        lambda job, selection, _: outcome_of(estimator, job, selection),
        lambda _, alpha: like(plain, estimator, alpha=alpha),
    )


def reported(estimator: Any, job: SearchJob, selection: Selection, scores: Array) -> Array:
    """scikit-learn's default for leave-one-out divides the weighted errors by the rows, not by their weight."""
    is_default = job.search.splits is None and estimator.scoring is None
    return scores * (selection.total_weight / job.data.x.shape[0] if is_default else 1.0)


def outcome_of(estimator: Any, job: SearchJob, selection: Selection) -> Outcome:
    alphas, scores = selection.alphas, reported(estimator, job, selection, selection.scores)
    best = selection.scores.argmax(axis=0)
    attributes: dict[str, Any] = {"alpha_": alphas[best], "best_score_": scores.max(axis=0), "cv_scores_": scores}
    if not job.per_target:
        attributes = {"alpha_": float(alphas[best[0]]), "best_score_": float(scores.max()), "cv_scores_": scores[:, 0]}
    warnings = _edge_warnings(alphas, selection.scores, job.alphas is None)
    assert selection.fit is not None
    if flat := job.scoring.check_spreads(selection.fit.diagnostics.spreads):
        warnings.append(RidgeDaskWarning(f"{flat} report_.constant_targets lists them."))
    if job.scoring.name == "r2" and (best_r2 := float(scores.max(axis=0).mean())) < 0:
        warnings.append(_worse_than_the_mean(best_r2, estimator.cv))
    if selection.doubt:
        doubt = f"The validation scores may be off by {min(selection.doubt, 1):.0e}, so another alpha may be better."
        warnings.append(AccuracyWarning(f"{doubt} {selection.remedy}"))
    attributes |= {"alphas_": alphas, "scoring_": job.scoring.name}
    return Outcome(selection.fit, attributes, warnings, is_suspect=selection.is_suspect or selection.doubt > 0)


def _worse_than_the_mean(r2: float, cv: Any) -> RidgeDaskWarning:
    message = f"The best R² is negative ({r2:.2g}): every alpha predicts the held-out rows worse than their own mean."
    if cv is not None and not getattr(cv, "shuffle", False):
        message += (
            " If the rows are independent but sorted, folds of consecutive rows are unlike each other. Shuffle them "
            "with cv=KFold(shuffle=True), or --shuffle."
        )
    return RidgeDaskWarning(message)


def _edge_warnings(alphas: Array, scores: Array, is_automatic: bool) -> list[RidgeDaskWarning]:
    """An edge that only ties with the rest promises nothing beyond it, and nothing lies below 0."""
    margin = LEAST_GAIN * np.maximum(np.abs(scores.max(axis=0)), np.abs(scores[-1])) * is_automatic
    above = "the fit is almost a constant" if is_automatic else "a larger one may be better"
    found, below = [], "a smaller one may be better"
    for edge, side, gain, meaning in ((alphas.min(), "smallest", margin, below), (alphas.max(), "largest", 0.0, above)):
        inner = alphas != edge
        count = int((scores[~inner][0] > scores[inner].max(axis=0) + gain).sum()) if edge and inner.any() else 0
        if count:
            targets = f" for {count:,} of {counted(scores.shape[1], 'target')}" * (scores.shape[1] > 1)
            found.append(f"The best alpha{targets} is the {side} in the grid ({edge:g}), so {meaning}.")
    remedy = "To look further, give a list of alphas." if is_automatic else 'Widen the grid, or use alphas="auto".'
    return [GridEdgeWarning(" ".join([*found, remedy]))] if found else []
