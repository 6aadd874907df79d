"""What all the estimators share: planning and running a fit, and holding its model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError

from ridgedask.errors import AccuracyWarning, InputError, RidgeDaskError, RidgeDaskWarning, SingularError, warn
from ridgedask.estimators import options
from ridgedask.estimators.labels import Levels
from ridgedask.estimators.predicting import Finish, predicted
from ridgedask.estimators.running import (
    FitProblem,
    Outcome,
    Prepared,
    effort_of,
    folder_for,
    prepared,
    prepared_with_gaps,
    resume,
    running,
)
from ridgedask.estimators.saving import save_estimator
from ridgedask.estimators.splits import Splitter
from ridgedask.graphs.executors import active_executor
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.missing import Gaps
from ridgedask.linalg.scores import Scoring
from ridgedask.methods.base import Fit, FitSpec, Method
from ridgedask.methods.missing.fits import loss_message
from ridgedask.methods.missing.parts import Rule
from ridgedask.methods.missing.predictions import scores_with_gaps
from ridgedask.methods.predict import Model
from ridgedask.methods.suspicions import huge_cell_message, is_suspect, underflow_message
from ridgedask.model import Array
from ridgedask.planning.schedule import Schedule
from ridgedask.reporting.plan import Plan, describe_schedule, unknown_plan
from ridgedask.reporting.report import Effort, Report, accuracy_message, describe_fit
from ridgedask.sources.base import Source
from ridgedask.sources.dask.arrays import has_unknown_sizes
from ridgedask.sources.dataset import Dataset, open_column
from ridgedask.sources.labels.samples import check_same_samples
from ridgedask.sources.labels.schema import Schemas
from ridgedask.sources.paths import Location, StorageOptions
from ridgedask.sources.views.rows import Mask


class UnfittedError(RidgeDaskError, NotFittedError):
    """The estimator has no model yet."""

    __module__ = "ridgedask"


@dataclass(frozen=True)
class Encoded:
    """The data as a regression, and the fitted `attributes` that describe its encoding.

    `labels` is y as it was given, and `strata` are the classes that a number of folds keeps in proportion.
    """

    data: Dataset
    labels: Source
    strata: Levels | None = None
    attributes: dict[str, Any] = field(default_factory=dict)


class Estimator(BaseEstimator, ABC):
    """A public estimator joins three parts: its targets, its method, and whether its alpha is given or searched for."""

    _default_scoring: ClassVar[str]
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

    alpha: Any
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
    def _scoring(self, name: Any, is_multilabel: bool) -> Scoring: ...

    @abstractmethod
    def _method(self, data: Dataset) -> tuple[Method, FitSpec]:
        """Check the options against the data. The spec has no alphas yet."""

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

    def _sends_rows(self, data: Dataset) -> bool:
        """Whether a fit's work outweighs X by so much that an X in memory is worth sending to a cluster."""
        return False

    def _running(self, sources: list[Source]) -> AbstractContextManager[Runner]:
        return running(sources, self.memory_limit, self.progress)

    def _encode(self, data: Dataset, runner: Runner) -> Encoded:
        return Encoded(data, data.y)

    def _splitter(self, X: Any, groups: Any, data: Dataset, runner: Runner) -> Splitter:
        return Splitter(None, None, X, runner)

    def _with_alphas(self, spec: FitSpec, encoded: Encoded, splitter: Splitter) -> FitSpec:
        y = encoded.data.y
        return replace(spec, alphas=options.alpha_per_target(self.alpha, y.shape[1], y.schema))

    def _describe(self, outcome: Outcome, runner: Runner) -> tuple[dict[str, Any], list[RidgeDaskWarning]]:
        """The fitted attributes and the warnings that are particular to this estimator."""
        return outcome.problem.attributes, []

    def _without_signal(self, outcome: Outcome) -> int:
        """How many targets a search found to be best predicted by a constant."""
        return 0

    def _rule(self, missing: str) -> Rule:
        return Rule(missing, is_classifier(self), self.__sklearn_tags__().input_tags.pairwise)

    def _prepared(self, data: Dataset, runner: Runner, X: Any, groups: Any) -> Prepared:
        splitter = self._splitter(X, groups, data, runner)

        def pose(rows: Dataset, mask: Mask | None) -> FitProblem:
            encoded = self._encode(rows, runner)
            method, spec = self._method(encoded.data)
            spec = self._with_alphas(spec, encoded, splitter.on_rows(mask))
            return FitProblem(method, encoded.data, spec, encoded.attributes)

        if options.one_of("missing", self.missing, options.MISSING) == "raise":
            return prepared(pose(data, None), runner)
        splitter = splitter.with_indices_listed(data)
        return prepared_with_gaps(pose, data, self._rule(self.missing), runner)

    def _plan(self, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> Plan:
        form = self._check_choices()
        if has_unknown_sizes(X):
            return unknown_plan(form, active_executor(options.memory_bytes(self.memory_limit)).resources)
        data = self._open(X, y, sample_weight)
        groups = _open_groups(groups, data)
        with running(data.sources, self.memory_limit, False, self._sends_rows(data)) as runner:
            schedule = self._prepared(data, runner, X, groups).schedule
            return describe_schedule(schedule, data.x.name, runner.y_bytes_read)

    def _fit(self, X: Any, y: Any, sample_weight: Any, checkpoint: Any, groups: Any = None) -> Self:
        self._check_choices()
        data, folder = self._open(X, y, sample_weight), folder_for(checkpoint)
        groups = _open_groups(groups, data)
        with running(data.sources, self.memory_limit, self.progress, self._sends_rows(data)) as runner:
            work = self._prepared(data, runner, X, groups)
            plan = describe_schedule(work.schedule, data.x.name, runner.y_bytes_read)
            if folder:
                resume(folder, self, data, groups, work.schedule, runner)
            try:
                outcome = work.run()
            except SingularError as error:
                raise SingularError(" ".join([str(error), *self._huge_cell(data, work.schedule, runner)])) from None
            attributes, warnings = self._describe(outcome, runner)
            if is_suspect(outcome.fit, outcome.selection, outcome.rows, outcome.problem.spec):
                warnings[:0] = map(AccuracyWarning, self._huge_cell(data, work.schedule, runner))
        # Only now does the earlier model go, so that a fit that fails leaves it whole.
        self._forget()
        self._describe_input(data.x.shape[1], data.schemas, plan)
        self.__dict__.update(attributes)
        notes = runner.log.messages() + [str(each) for each in warnings]
        is_vector = data.y.is_vector and not is_classifier(self)
        self._adopt(outcome.fit, outcome.form, outcome.rows, outcome.gaps, is_vector, effort_of(runner), notes)
        self.report_ = self.report_._with(
            samples_lost=data.samples_lost, targets_without_signal=self._without_signal(outcome)
        )
        for each in warnings:
            warn(str(each), type(each))
        # A checkpoint that stayed would answer for data that has changed where its check cannot see.
        if folder and not folder.outlives_fit:
            folder.remove()
        return self

    def _huge_cell(self, data: Dataset, schedule: Schedule, runner: Runner) -> list[str]:
        """One more pass looks for a value that could explain a fault. A precomputed kernel's may have any size."""
        is_pairwise = self.__sklearn_tags__().input_tags.pairwise
        message = None if is_pairwise else huge_cell_message(data, next(iter(schedule.passes.values())).sweep, runner)
        return [message] if message else []

    def _scores(self, score: Callable[[Model, Dataset], Array], data: Dataset, runner: Runner) -> Array:
        if not hasattr(self, "missing_"):
            return score(self._model(), data)
        means = getattr(self, "feature_means_", None)
        return scores_with_gaps(score, self._model(), data, self._rule(self.missing_), means, runner)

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
        """A name for each of the p features, such as "city=Oslo", if X had names."""
        return self._names(0, "coef_names_")

    @property
    def target_names_(self) -> Array:
        """A name for each column of y, if y had names."""
        return self._names(1, "target_names_")

    def _adopt(
        self, fit: Fit, form: str, rows: int, gaps: Gaps | None, y_is_vector: bool, effort: Effort, notes: list[str]
    ) -> None:
        """Take the model, in scikit-learn's shapes."""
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

    def plan(self, X: Any, y: Any, sample_weight: Any = None) -> Plan:
        """Say what `fit` would do, and why, without reading any chunk of X.

        Parameters
        ----------
        X, y : array-like or path
            As in `fit`. A classifier scans its labels.
        sample_weight : array-like or path of shape (n,), default=None
            As in `fit`.

        Returns
        -------
        Plan
            The form, the passes over X and the memory that they need.
        """
        return self._plan(X, y, sample_weight)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, checkpoint: Any = None) -> Self:
        """Fit the model, reading the data in chunks within the memory limit.

        Parameters
        ----------
        X : array-like or path of shape (n, p)
            A NumPy, Dask, zarr, xarray or SciPy sparse array, a data frame, or a path or URL. A precomputed kernel
            has shape (n, n).
        y : array-like or path of shape (n,) or (n, t)
            The targets. A classifier takes labels, as numbers or text, or a multilabel matrix of 0 and 1.
        sample_weight : array-like or path of shape (n,), default=None
            A weight >= 0 for each row. The weights are not normalised.
        checkpoint : path or URL, default=None
            A folder in which the passes keep their results, so that the same call resumes after an interruption.
            It is removed when the fit succeeds.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit(X, y, sample_weight, checkpoint)

    def predict(self, X: Any) -> Any:
        """Predict the targets, or a classifier's labels.

        Parameters
        ----------
        X : array-like or path of shape (m, p)
            Anything that `fit` takes. If X and the model both have names for the features, they are matched by name.

        Returns
        -------
        array of shape (m,) or (m, t)
            A NumPy array for data in memory, and a lazy Dask array for a store or a Dask array. Data on an xarray grid
            gives a DataArray that holds one of those.
        """
        return predicted(self, X)

    def save(self, path: Location, *, overwrite: bool = False, storage_options: StorageOptions = None) -> None:
        """Write the fitted model as a zarr group, which `load` opens.

        Parameters
        ----------
        path : path or URL
            Where to write it.
        overwrite : bool, default=False
            Whether to replace a model that is already there. Nothing else is ever replaced.
        storage_options : dict, default=None
            Options that fsspec needs to open a URL, such as credentials.
        """
        self._model()
        save_estimator(self, path, overwrite, storage_options)

    def to_sklearn(self) -> Any:
        """Convert the model to a fitted scikit-learn estimator that predicts the same.

        The result takes an array of the encoded features, in the order of `coef_names_`. A linear one converts to
        ONNX with skl2onnx. It is meant for predicting: fitting it again would not repeat `standardize`,
        `penalty_factor` or bands. Lazy coefficients and a kernel's training rows are read into memory. A subclass is
        converted as the estimator that it extends.

        Returns
        -------
        sklearn.base.BaseEstimator
            A `Ridge`, `RidgeClassifier` or `KernelRidge`. A kernel's intercept is added by a
            `TransformedTargetRegressor`. A `Pipeline` first fills gaps, skips empty columns, or centres the rows of an
            rbf kernel that lie far from the origin, if any of that is needed.
        """
        from ridgedask.estimators.exporting import as_sklearn

        return as_sklearn(self)

    @classmethod
    def _own_class(cls) -> Any:
        """A user's subclass is saved, and resumed, as the estimator that it extends."""
        return next(each for each in cls.__mro__ if each.__module__.startswith("ridgedask."))

    def _saved_parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._own_class()._get_param_names()}


def _open_groups(groups: Any, data: Dataset) -> Source | None:
    if groups is None:
        return None
    source = open_column(groups, "groups", data.x, numeric=False)
    for role, other in (("y", data.y), ("sample_weight", data.weights)):
        check_same_samples(other.samples if other else None, source.samples, (role, "groups"))
    return source
