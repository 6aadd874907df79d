"""What the estimators with a coefficient for each feature share."""

from typing import Any

import dask.array as da
import numpy as np

from ridgedask.estimators import options
from ridgedask.estimators.coefficients import NamedResults
from ridgedask.estimators.predicting import Finish
from ridgedask.fitting.applying import Model, linear_model
from ridgedask.fitting.job import Fit
from ridgedask.linalg.predictions import first_column, unchanged
from ridgedask.model import LinearModel


class LinearEstimator(NamedResults):
    _saved = ("coef_", *NamedResults._saved)

    form: str
    solver: str

    def _check_choices(self) -> str:
        options.one_of("solver", self.solver, options.SOLVERS)
        return options.one_of("form", self.form, options.FORMS)

    def _take(self, fit: Fit, y_is_vector: bool) -> None:
        coef = fit.model.coef
        self.coef_ = coef[:, 0] if coef.shape[1] == 1 else coef.T

    def _linear(self) -> LinearModel:
        coef: Any = self.coef_ if isinstance(self.coef_, da.Array) else np.asarray(self.coef_, dtype=np.float64)
        coef = coef[:, None] if coef.ndim == 1 else coef.T
        return LinearModel(coef, np.broadcast_to(self.intercept_, coef.shape[1]))

    def _fitted_model(self) -> Model:
        return linear_model(self._linear())

    def _finish(self) -> Finish:
        return first_column if self.coef_.ndim == 1 else unchanged
