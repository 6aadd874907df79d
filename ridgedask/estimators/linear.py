"""The two halves of a linear regressor: numbers as targets, and a coefficient for each feature."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from ridgedask.errors import InputError
from ridgedask.estimators.base import Estimator
from ridgedask.estimators.coefficients import NamedResults
from ridgedask.estimators.options import FORMS, SOLVERS, flag, one_of, penalty_factors
from ridgedask.estimators.predicting import Finish
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.predictions import first_column, unchanged
from ridgedask.linalg.scores import Scoring, scores_for
from ridgedask.methods.base import Fit, FitSpec, Method
from ridgedask.methods.dual.form import DualForm, form_of
from ridgedask.methods.iterative import DirectOrIterative
from ridgedask.methods.predict import Model, linear_model, mean_score, streamed_scores
from ridgedask.model import Array, LinearModel, Objective
from ridgedask.sources.dataset import Dataset, open_dataset
from ridgedask.sources.labels.schema import Schema
from ridgedask.units import counted


class Regressor(MultiOutputMixin, RegressorMixin, Estimator):
    _default_scoring = "r2"

    def _open(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        return open_dataset(X, y, sample_weight)

    def _scoring(self, name: Any, is_multilabel: bool = False) -> Scoring:
        return Scoring(one_of("scoring", name, scores_for("regression")))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, scoring: str | None = None, per_target: bool = False
    ) -> Any:
        """Score the predictions for X against y, reading both in chunks.

        Parameters
        ----------
        X, y : array-like or path
            The features (m, p) and the true targets (m,) or (m, t).
        sample_weight : array-like or path of shape (m,), default=None
            A weight >= 0 for each row.
        scoring : str, default=None
            "r2" (also for None), "explained_variance", "pearson", "neg_mean_squared_error",
            "neg_root_mean_squared_error" or "neg_mean_absolute_error".
        per_target : bool, default=False
            Whether to give each target's score, in place of their mean.

        Returns
        -------
        float or ndarray of shape (t,)
            The score. Higher is better.
        """
        per_target, score = (
            flag("per_target", per_target),
            self._scoring(self._default_scoring if scoring is None else scoring),
        )
        scores = self._score_by(partial(streamed_scores, score), X, y, sample_weight)
        return scores if per_target else mean_score(scores)

    def _score_by(self, score: Callable[[Runner, Model, Dataset], Array], X: Any, y: Any, sample_weight: Any) -> Array:
        model, data = self._model(), open_dataset(X, y, sample_weight, like=self._schemas)
        self._check_features(data.x)
        if data.y.shape[1] != model.targets:
            raise InputError(f"y has {counted(data.y.shape[1], 'target')}, but the model predicts {model.targets}.")
        with self._running(data.sources + model.sources) as runner:
            return self._scores(partial(score, runner), data, runner)


class LinearEstimator(NamedResults):
    _saved = ("coef_", *NamedResults._saved)

    form: str
    solver: str
    standardize: bool
    penalty_factor: Any
    # The name of a lazy `coef_` and its dual form, which holds only until the user assigns another.
    _dual: tuple[str, DualForm] | None = None

    @property
    def _is_positive(self) -> bool:
        """The estimators that search for alpha have no such parameter."""
        return flag("positive", getattr(self, "positive", False))

    def _check_choices(self) -> str:
        one_of("solver", self.solver, SOLVERS)
        form = one_of("form", self.form, FORMS)
        if self._is_positive and form == "dual":
            raise InputError('positive=True has no dual form. Use form="auto" or "primal".')
        return form

    def _spec(self, features: int, schema: Schema | None) -> FitSpec:
        factors = penalty_factors(self.penalty_factor, schema)
        if factors is not None and factors.shape != (features,):
            raise InputError(
                f"penalty_factor has shape {factors.shape}, but X has {features:,} features. Give one for each."
            )
        objective = Objective(flag("fit_intercept", self.fit_intercept), flag("standardize", self.standardize), factors)
        has_gap_rule, positive = self.missing != "raise", self._is_positive
        return FitSpec(objective, solver=self.solver, form=self.form, has_gap_rule=has_gap_rule, positive=positive)

    def _method(self, data: Dataset) -> tuple[Method, FitSpec]:
        return DirectOrIterative(), self._spec(data.x.shape[1], data.x.schema)

    def _take(self, fit: Fit, y_is_vector: bool) -> None:
        self._take_coef(fit.model.coef)

    def _take_coef(self, coef: Any) -> None:
        self.coef_ = coef[:, 0] if coef.shape[1] == 1 else coef.T
        self._dual = (self.coef_.name, form) if (form := form_of(coef)) else None

    def _linear(self) -> LinearModel:
        coef: Any = self.coef_ if isinstance(self.coef_, da.Array) else np.asarray(self.coef_, dtype=np.float64)
        coef = coef[:, None] if coef.ndim == 1 else coef.T
        return LinearModel(coef, np.broadcast_to(self.intercept_, coef.shape[1]))

    def _fitted_model(self) -> Model:
        name, form = self._dual or ("", None)
        return linear_model(self._linear(), form if name == getattr(self.coef_, "name", None) else None)

    def _finish(self) -> Finish:
        return first_column if self.coef_.ndim == 1 else unchanged
