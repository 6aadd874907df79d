"""The estimators that choose their alpha: the search that their options ask for, and the attributes that it gives."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, TimeSeriesSplit
from sklearn.utils.metadata_routing import get_routing_for_object

from ridgedask.errors import AccuracyWarning, InputError, RidgeDaskWarning
from ridgedask.estimators.base import Encoded, Estimator
from ridgedask.estimators.options import flag, non_negative, one_of
from ridgedask.estimators.running import Outcome
from ridgedask.estimators.search_warnings import edge_warnings, gamma_warnings, shrunk_away, worse_than_the_mean
from ridgedask.estimators.splits import Splitter
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.validation.grid import AUTO_ALPHAS
from ridgedask.linalg.validation.rows import ERROR_POWERS, MEAN_HITS, RowScoring
from ridgedask.linalg.validation.selection import SELECTIONS
from ridgedask.methods.base import FitSpec, Folds, SearchSpec
from ridgedask.methods.details import NOT_KEPT
from ridgedask.model import Array
from ridgedask.planning.spread import dwarfs
from ridgedask.reporting.plan import Plan
from ridgedask.sources.dask.client import calling_worker
from ridgedask.sources.dataset import Dataset

SEARCH_ATTRIBUTES = ("alpha_", "best_score_", "alphas_", "scoring_", "cv_scores_", "fold_scores_")
WHEN_KEPT = {
    "fold_scores_": "It needs a search with folds, such as cv=5, and room for their scores in the memory limit.",
    "cv_results_": "RidgeCV and RidgeClassifierCV keep it for leave-one-out of rows, if store_cv_results=True.",
}


class Searcher(Estimator):
    alphas: Any
    cv: Any
    scoring: str | None
    select: str
    # A generator that was given as `cv`, and the splits that it gave.
    _drawn: tuple[Iterator[Any], Folds] | None = None

    def plan(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Plan:
        """Say what `fit` would do, and why, without reading any chunk of X.

        Parameters
        ----------
        X, y : array-like or path
            As in `fit`. A classifier scans its labels.
        sample_weight, groups : array-like or path of shape (n,), default=None
            As in `fit`. They may be scanned.

        Returns
        -------
        Plan
            The form, the passes over X and the memory that they need.
        """
        return self._plan(X, y, sample_weight, groups)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, checkpoint: Any = None) -> Self:
        """Choose the penalty by cross-validation, and then fit all the rows with it.

        Parameters
        ----------
        X, y : array-like or path
            The features (n, p), and the targets or labels (n,) or (n, t), in any form that `Ridge.fit` takes.
        sample_weight : array-like or path of shape (n,), default=None
            A weight >= 0 for each row, in the fits and in the scores.
        groups : array-like or path of shape (n,), default=None
            A label for each row. Rows that share one are held out together, unless `cv` is a splitter that ignores it.
        checkpoint : path or URL, default=None
            A folder that lets the same call resume after an interruption. It is removed when the fit succeeds.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, checkpoint, groups)

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn's meta-estimators which metadata to pass on.

        It asks for `groups` if the splitter does, and under the splitter's alias, unless `set_fit_request` has decided.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRequest
            What each method asks for.
        """
        request = super().get_metadata_routing()
        if request.fit.requests.get("groups") is None:
            wanted = get_routing_for_object(self.cv).split.requests.get("groups", False)
            request.fit.add_request(param="groups", alias=wanted)
        return request

    def __getattr__(self, name: str) -> Any:
        if name not in WHEN_KEPT or not self.__sklearn_is_fitted__():
            return object.__getattribute__(self, name)  # It raises, with a property's own reason if that has one.
        reason = why_left_out(self.plan_) if name == "fold_scores_" else None
        raise AttributeError(f"This {type(self).__name__} has no {name}. {reason or WHEN_KEPT[name]}")

    def _sends_rows(self, data: Dataset) -> bool:
        """Scoring takes at least min(n, p)² flops for each target, alpha and fold. A fit inside a task stays there."""
        grid, folds = _grid(self.alphas, False), getattr(self.cv, "n_splits", self.cv)
        fits = (AUTO_ALPHAS if grid is None else len(grid)) * (int(folds) if isinstance(folds, Integral) else 1)
        size = sum(each.size_of(*each.whole) for each in data.sources if each.is_local)
        return (
            dwarfs(min(data.x.shape) ** 2 * data.y.shape[1] * fits * self._candidate_count(), size)
            and calling_worker() is None
        )

    def _candidate_count(self) -> int:
        return 1

    def _without_signal(self, outcome: Outcome) -> int:
        """A correlation is the same however far its fit is shrunk, so it must also be one that chance could give."""
        spec, selection, is_shrunk = outcome.problem.spec, outcome.selection, shrunk_away(outcome)
        assert isinstance(spec, SearchSpec) and selection
        if spec.scoring.score.is_relative:
            is_shrunk &= selection.tables[selection.best].max(axis=0) < 2 / np.sqrt(outcome.rows)
        return int(is_shrunk.sum())

    def _splitter(self, X: Any, groups: Any, data: Dataset, runner: Runner) -> Splitter:
        """A generator gives its splits only once, so they are kept for the `fit` that follows a `plan`."""
        if not isinstance(self.cv, Iterator) or groups is not None:
            return Splitter(self.cv, groups, X, runner)
        if self._drawn is None or self._drawn[0] is not self.cv or self._drawn[1].splits.labels != data.x.shape[0]:
            folds = Splitter(self.cv, None, X, runner).folds(data.x, data.y)
            assert folds is not None
            self._drawn = self.cv, folds
        return Splitter(self._drawn[1], None, X, runner)

    def _with_alphas(self, spec: FitSpec, encoded: Encoded, splitter: Splitter) -> FitSpec:
        is_multilabel = bool(encoded.attributes.get("multilabel_"))
        scoring = None if self.scoring is None else self._scoring(self.scoring, is_multilabel)
        if scoring and scoring.top and (idle := scoring.check_classes(len(encoded.attributes["classes_"]))):
            raise InputError(f"{idle} Use a smaller number.")
        folds = splitter.folds(encoded.data.x, encoded.labels, encoded.strata)
        search = SearchSpec(
            **vars(spec),
            grid=_grid(self.alphas, folds is None),
            folds=folds,
            scoring=scoring
            or self._scoring(self._default_scoring if folds else "neg_mean_squared_error", is_multilabel),
            per_target=flag("alpha_per_target", getattr(self, "alpha_per_target", False)),
            divides_by_rows=folds is None and self.scoring is None,
            select=one_of("select", self.select, SELECTIONS),
        )
        stores_rows = flag("store_cv_results", getattr(self, "store_cv_results", False))
        if folds is None:
            return self._with_rows(search, *encoded.data.y.shape, stores_rows)
        if stores_rows:
            raise InputError(
                f"{'groups' if self.cv is None else 'cv!=None'} and store_cv_results=True are incompatible, since only "
                "leave-one-out of rows has such results. fold_scores_ has the score of each fold."
            )
        # With gaps in y, the targets are scored apart. The copies are those of tasks, of merges and of other kernels.
        width = encoded.data.y.shape[1] if search.per_target or self.missing == "mean" else 1
        copies = 2 + max(len(spec.kernels), 1) * (1 + (self.missing != "raise"))
        size = 8 * search.fold_count * search.distinct_alphas * width * copies
        return replace(search, recorded_folds=search.fold_count, reserved_bytes=size)

    def _with_rows(self, spec: SearchSpec, rows: int, targets: int, stores_rows: bool) -> SearchSpec:
        """Leave-one-out, with what the options need of the single rows."""
        needs_losses = spec.select != "best"
        if not needs_losses and not stores_rows:
            return spec
        if needs_losses and spec.scoring.family not in (*ERROR_POWERS, *MEAN_HITS):
            raise InputError(
                f"{spec.scoring.name} is not a mean over the rows, so leave-one-out gives it no standard error for "
                f'select="{spec.select}". Use folds, such as cv=5, or scoring="neg_mean_squared_error".'
            )
        scoring = RowScoring(
            **vars(spec.scoring),
            losses=None if not needs_losses else "each" if spec.per_target else "pooled",
            results=None if not stores_rows else "squares" if self.scoring is None else "predictions",
        )
        # With gaps, the results are then copied to their places among all the rows.
        size = 8 * rows * targets * spec.distinct_alphas * stores_rows * (1 + (self.missing != "raise"))
        return replace(spec, scoring=scoring, reserved_bytes=size)

    def _describe(self, outcome: Outcome, runner: Runner) -> tuple[dict[str, Any], list[RidgeDaskWarning]]:
        spec, selection = outcome.problem.spec, outcome.selection
        assert isinstance(spec, SearchSpec) and selection
        rows, alphas, table = outcome.problem.data.x.shape[0], selection.alphas, selection.tables[selection.best]
        reported = np.array(selection.tables) * (selection.total_weight / rows if spec.divides_by_rows else 1.0)

        def by_target(values: Array) -> Any:
            """Without the last axis, if all targets share one alpha."""
            if table.shape[1] > 1:
                return selection.spread(values)
            return values[..., 0] if values.ndim > 1 else float(values[0])

        scores, chosen, details = reported[selection.best], selection.chosen, selection.details[selection.best]
        attributes = {
            "alpha_": alphas[chosen],
            "best_score_": scores[chosen, np.arange(len(chosen))],
            "cv_scores_": scores,
        }
        attributes |= {} if details.fold_scores is None else {"fold_scores_": details.fold_scores}
        attributes = {name: by_target(values) for name, values in attributes.items()}
        if details.results is not None:
            is_vector = outcome.problem.data.y.is_vector and not is_classifier(self)
            attributes["cv_results_"] = details.results[:, 0] if is_vector else details.results
        larger = None if spec.select == "best" else alphas[chosen]
        warnings = edge_warnings(alphas, table, spec.grid is None, shrunk_away(outcome), larger)
        if flat := spec.scoring.check_spreads(outcome.fit.diagnostics.spreads):
            warnings.append(RidgeDaskWarning(f"{flat} report_.constant_targets lists them."))
        if spec.scoring.name == "r2" and (best_r2 := float(scores.max(axis=0).mean())) < 0:
            warnings.append(worse_than_the_mean(best_r2, self.cv))
        if selection.error:
            problem = (
                f"The validation scores may be off by {min(selection.error, 1):.0e}, so another alpha may be better."
            )
            warnings.append(AccuracyWarning(f"{problem} {selection.remedy}"))
        if spec.kernels and not callable(spec.kernels[0].kind) and "gamma" in spec.kernels[0].parameters:
            gammas = np.array([each.parameters["gamma"] for each in spec.kernels])
            attributes |= {
                "gamma_": gammas[selection.best].item(),
                "gammas_": gammas,
                "grid_scores_": by_target(reported),
            }
            warnings += gamma_warnings(gammas, np.array(selection.tables).max(axis=1).mean(axis=1))
        return outcome.problem.attributes | attributes | {"alphas_": alphas, "scoring_": spec.scoring.name}, warnings


def why_left_out(plan: Plan | None) -> str | None:
    """The plan's note, if it had no room for the folds' scores."""
    return next((note for note in (plan.notes if plan else ()) if note.startswith(NOT_KEPT)), None)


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


class Stratified(StratifiedKFold):
    """StratifiedKFold for labels with gaps. The fit leaves those rows out, so they may count as any class."""

    def split(self, X: Any, y: Any, groups: Any = None) -> Any:
        codes: dict[Any, int] = {}
        numbered = (0 if each is None or each != each else codes.setdefault(each, len(codes)) for each in y)
        return super().split(X, np.fromiter(numbered, np.intp, len(y)), groups)


def shuffled(count: int, seed: int, has_groups: bool, has_classes: bool) -> Any:
    """The kind of folds that a number for `cv` gives, in a random order."""
    kind = GroupKFold if has_groups else Stratified if has_classes else KFold
    return kind(count, shuffle=True, random_state=seed)


def forward(count: int) -> Any:
    return TimeSeriesSplit(count)
