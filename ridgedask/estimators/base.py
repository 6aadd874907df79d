"""What all the estimators share: planning and running a fit, and holding its model."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError

from ridgedask.errors import AccuracyWarning, InputError, RidgeDaskError, SingularError, warn
from ridgedask.estimators import options
from ridgedask.estimators.gaps.applying import rule_for
from ridgedask.estimators.gaps.fits import Call
from ridgedask.estimators.gaps.preparing import loss_message, prepare_with_gaps
from ridgedask.estimators.outcomes import Outcome, Prepared
from ridgedask.estimators.predicting import Finish, predicted
from ridgedask.estimators.resuming import folder_for, resume
from ridgedask.estimators.running import effort_of, running
from ridgedask.estimators.saving import save_estimator
from ridgedask.fitting.applying import Model
from ridgedask.fitting.job import Fit
from ridgedask.fitting.suspicions import huge_cell_message, is_suspect, underflow_message
from ridgedask.graphs.executors import active_executor
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.imputed import Gaps
from ridgedask.model import Array
from ridgedask.reporting.plan import Plan, describe_schedule, unknown_plan
from ridgedask.reporting.report import Effort, Report, accuracy_message, describe_fit
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import Dataset, open_column
from ridgedask.sources.labels.samples import check_same_samples
from ridgedask.sources.labels.schema import Schemas
from ridgedask.sources.lazy import has_unknown_sizes
from ridgedask.sources.locations import Location, StorageOptions

SEARCH_ATTRIBUTES = ("alpha_", "best_score_", "alphas_", "scoring_", "cv_scores_")


class UnfittedError(RidgeDaskError, NotFittedError):
    """The estimator has no model yet."""

    __module__ = "ridgedask"


class Estimator(BaseEstimator, ABC):
    # The fitted attributes that are saved, besides the plan and the report.
    _saved: ClassVar[tuple[str, ...]] = (
        "intercept_",
        "form_",
        "solver_",
        "n_features_in_",
        "feature_names_in_",
        "missing_",
        "feature_means_",
    )

    fit_intercept: bool
    missing: str
    memory_limit: int | str | None
    progress: bool | str
    intercept_: Any
    n_features_in_: int
    plan_: Plan | None
    report_: Report
    _schemas: Schemas = (None, None)

    @abstractmethod
    def _open(self, X: Any, y: Any, sample_weight: Any) -> Dataset: ...

    @abstractmethod
    def _prepare(self, data: Dataset, runner: Runner, X: Any, **keywords: Any) -> Prepared:
        """Check the options against the data, and schedule the fit. Reads no chunk of X."""

    @abstractmethod
    def _check_choices(self) -> str:
        """Check the options that need no data, and give the form that they ask for."""

    @abstractmethod
    def _take(self, fit: Fit, y_is_vector: bool) -> None:
        """Set the attributes that hold the coefficients."""

    @abstractmethod
    def _fitted_model(self) -> Model: ...

    @abstractmethod
    def _finish(self) -> Finish:
        """From the model's outputs (m, t) to what `predict` returns."""

    def _sends_rows(self) -> bool:
        """Whether a fit's work outweighs X by so much that an X in memory is worth sending to a cluster."""
        return False

    def _running(self, sources: list[Source]) -> AbstractContextManager[Runner]:
        return running(sources, self.memory_limit, self.progress)

    def _prepared(self, data: Dataset, runner: Runner, X: Any, **keywords: Any) -> Prepared:
        if options.one_of("missing", self.missing, options.MISSING) == "raise":
            return self._prepare(data, runner, X, **keywords)
        return prepare_with_gaps(Call(self, runner, X, keywords), data, rule_for(self, self.missing))

    def _plan(self, X: Any, y: Any, sample_weight: Any, **keywords: Any) -> Plan:
        form = self._check_choices()
        if has_unknown_sizes(X):
            return unknown_plan(form, active_executor(options.memory_bytes(self.memory_limit)).resources)
        data = self._open(X, y, sample_weight)
        with running(data.sources, self.memory_limit, False, self._sends_rows()) as runner:
            schedule = self._prepared(data, runner, X, **keywords).schedule
            return describe_schedule(schedule, data.x.name, runner.y_bytes_read)

    def _fit(self, X: Any, y: Any, sample_weight: Any, checkpoint: Any, **keywords: Any) -> Self:
        self._check_choices()
        data, folder = self._open(X, y, sample_weight), folder_for(checkpoint)
        if keywords.get("groups") is not None:
            keywords["groups"] = open_column(keywords["groups"], "groups", data.x, numeric=False)
            for role, other in (("y", data.y), ("sample_weight", data.weights)):
                check_same_samples(other.samples if other else None, keywords["groups"].samples, (role, "groups"))
        with running(data.sources, self.memory_limit, self.progress, self._sends_rows()) as runner:
            prepared = self._prepared(data, runner, X, **keywords)
            plan = describe_schedule(prepared.schedule, data.x.name, runner.y_bytes_read)
            if folder:
                resume(folder, self, data, keywords.get("groups"), prepared.schedule, runner)
            outcome = self._run(prepared, data, runner)
        # Only now does the earlier model go, so that a fit that fails leaves it whole.
        self._forget()
        self._describe_input(data.x.shape[1], data.schemas, plan)
        self.__dict__.update(outcome.attributes)
        notes = runner.log.messages() + [str(each) for each in outcome.warnings]
        is_vector = data.y.is_vector and not is_classifier(self)
        form = outcome.form or prepared.schedule.form
        self._adopt(replace(outcome, rows=outcome.rows or data.x.shape[0]), form, is_vector, effort_of(runner), notes)
        self.report_ = self.report_._with(samples_lost=data.samples_lost)
        for each in outcome.warnings:
            warn(str(each), type(each))
        # A checkpoint that stayed would answer for data that has changed where its check cannot see.
        if folder and not folder.outlives_fit:
            folder.remove()
        return self

    def _run(self, prepared: Prepared, data: Dataset, runner: Runner) -> Outcome:
        """Where a huge value in X could explain what the fit met, one more pass looks for it."""

        def huge_cell() -> str | None:
            # The entries of a precomputed kernel may have any size.
            if self.__sklearn_tags__().input_tags.pairwise:
                return None
            return huge_cell_message(data, prepared.schedule.passes[0][0], runner)

        try:
            outcome = prepared.run()
        except SingularError as error:
            raise SingularError(" ".join(filter(None, (str(error), huge_cell())))) from None
        suspect = outcome.is_suspect or is_suspect(outcome.fit, outcome.rows or data.x.shape[0], self.fit_intercept)
        # Cholesky drops nothing in silence, and when it is named, its warning says what would take further passes.
        message = huge_cell() if suspect and getattr(self, "solver", "") != "cholesky" else None
        return replace(outcome, warnings=[AccuracyWarning(message), *outcome.warnings]) if message else outcome

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_") or name in ("_history", "_schemas")]:
            delattr(self, name)

    def _describe_input(self, features: int, schemas: Schemas, plan: Plan | None) -> None:
        self.n_features_in_, self.plan_, self._schemas = features, plan, schemas
        if schemas[0] and (names := schemas[0].input_names()):
            self.feature_names_in_ = np.array(names, dtype=object)

    def _names(self, role: int, attribute: str) -> Array:
        schema = self._schemas[role]
        if not schema or not (names := schema.column_names()):
            raise AttributeError(f"{type(self).__name__} has no {attribute}, since it was not fitted on named columns.")
        return np.array(names, dtype=object)

    @property
    def coef_names_(self) -> Array:
        """(p,): a name for each feature, where one of `feature_names_in_` may have become many."""
        return self._names(0, "coef_names_")

    @property
    def target_names_(self) -> Array:
        """A name for each column of y."""
        return self._names(1, "target_names_")

    def _adopt(self, outcome: Outcome, form: str, y_is_vector: bool, effort: Effort, notes: list[str]) -> None:
        """Take the model, in scikit-learn's shapes."""
        fit, rows, gaps = outcome.fit, outcome.rows or 0, outcome.gaps
        coef, intercept = fit.model.coef, fit.model.intercept
        if not np.isfinite(intercept).all() or (isinstance(coef, np.ndarray) and not np.isfinite(coef.sum())):
            raise InputError("The coefficients overflow float64. Rescale X and y to between 1e-140 and 1e140.")
        self._take(fit, y_is_vector)
        if gaps and gaps.empty_targets.any():
            intercept = np.where(gaps.empty_targets, np.nan, intercept)
        self.intercept_ = intercept[0] if y_is_vector else intercept
        if not self.fit_intercept and not intercept.any():
            self.intercept_ = 0.0
        self.form_, self.solver_ = form, fit.diagnostics.solver
        message = underflow_message(fit) or accuracy_message(fit.diagnostics)
        loss = loss_message(gaps, rows, self._schemas) if gaps else None
        self.report_ = describe_fit(form, fit.diagnostics, rows, effort, [*notes, *filter(None, (loss, message))])
        self.report_ = self.report_._with(categories=self._schemas[0].categories() if self._schemas[0] else {})
        if gaps:
            self._adopt_gaps(gaps)
        if loss:
            warn(loss)
        if message:
            warn(message, AccuracyWarning)

    def _adopt_gaps(self, gaps: Gaps) -> None:
        self.missing_, self.report_ = gaps.missing, self.report_._with(gaps=gaps.counts(self.report_.n_samples))
        if not self.__sklearn_tags__().input_tags.pairwise:
            self.feature_means_ = gaps.observed.means

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "raise"
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in vars(self)

    def _model(self) -> Model:
        if not self.__sklearn_is_fitted__():
            raise UnfittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")
        return self._fitted_model()

    def _check_features(self, x: Source) -> None:
        if x.shape[1] != self.n_features_in_:
            hint = " If X is stored as features x samples, transpose it." * (x.shape[0] == self.n_features_in_)
            raise InputError(
                f"X has {x.shape[1]} features, but {type(self).__name__} is expecting {self.n_features_in_} "
                f"features as input.{hint}"
            )

    def predict(self, X: Any) -> Any:
        """Predictions for X (n, p): a NumPy array for data in memory, and a lazy one for a store or Dask array."""
        return predicted(self, X)

    def save(self, path: Location, *, overwrite: bool = False, storage_options: StorageOptions = None) -> None:
        """Write a zarr group that `load` reads. With `overwrite`, it replaces a model and nothing else."""
        self._model()
        save_estimator(self, path, overwrite, storage_options)

    @classmethod
    def _own_class(cls) -> Any:
        """A user's subclass is saved, and resumed, as the estimator that it extends."""
        return next(each for each in cls.__mro__ if each.__module__.startswith("ridgedask."))

    def _saved_parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._own_class()._get_param_names()}
