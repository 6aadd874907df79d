"""What the kernel estimators share: the model, its training rows, and what can be saved."""

import numbers
from typing import Any

import numpy as np

from ridgedask.errors import InputError
from ridgedask.estimators.coefficients import NamedResults
from ridgedask.estimators.kernel_ridge.options import check_kernel
from ridgedask.estimators.options import flag
from ridgedask.estimators.predicting import Finish
from ridgedask.estimators.regression import Regressor
from ridgedask.fitting.applying import Model
from ridgedask.fitting.job import Fit
from ridgedask.fitting.kernel_ridge.exact import KernelFit
from ridgedask.linalg.kernel_ridge.functions import Kernel
from ridgedask.linalg.predictions import first_column, unchanged
from ridgedask.model import Array, LinearModel, Objective
from ridgedask.sources.facade import as_dask
from ridgedask.sources.memory import MemorySource
from ridgedask.sources.opening import open_source


class KernelEstimator(Regressor, NamedResults):
    _saved = (*Regressor._saved, "dual_coef_", "X_fit_", "coef_", "kernel_", "kernel_params_", "component_indices_")

    kernel: Any
    kernel_params: Any
    n_components: int | None
    dual_coef_: Array

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _check_choices(self) -> str:
        check_kernel(self.kernel, self.kernel_params)
        return "dual" if self.n_components is None else "primal"

    def _sends_rows(self) -> bool:
        return self.n_components is None and self.kernel != "precomputed"

    def _objective(self) -> Objective:
        return Objective(flag("fit_intercept", self.fit_intercept))

    def _take(self, fit: Fit, y_is_vector: bool) -> None:
        assert isinstance(fit, KernelFit)
        targets = 0 if y_is_vector else slice(None)
        self.dual_coef_ = fit.model.coef[:, targets]
        self.kernel_, self.kernel_params_ = fit.kernel.kind, fit.kernel.parameters
        if fit.kernel.name != "precomputed":
            self.X_fit_ = fit.rows.values if isinstance(fit.rows, MemorySource) else as_dask(fit.rows)
        if fit.linear is not None:
            self.coef_ = fit.linear.coef.T[targets]
        if fit.indices is not None:
            self.component_indices_ = fit.indices

    def _fitted_model(self) -> Model:
        coef = self.coef_.T if self.kernel_ == "linear" else self.dual_coef_
        coef = np.asarray(coef, dtype=np.float64).reshape(len(coef), -1)
        linear = LinearModel(coef, np.broadcast_to(self.intercept_, coef.shape[1]))
        if self.kernel_ in ("linear", "precomputed"):
            return Model(linear)
        return Model(linear, open_source(self.X_fit_, "X_fit_"), Kernel(self.kernel_, self.kernel_params_))

    def _coef(self) -> Any:
        self._model()
        if self.kernel_ != "linear":
            raise InputError(
                f"A model with the kernel {self.kernel_!r} has no coefficient for each feature, as one with the linear "
                "kernel has. Its dual_coef_ belong to the training rows."
            )
        return self.coef_

    def _finish(self) -> Finish:
        return first_column if self.dual_coef_.ndim == 1 else unchanged

    def _saved_parameters(self) -> dict[str, Any]:
        if callable(self.kernel_) or callable(self.kernel):
            raise InputError(
                "A model with a callable kernel cannot be saved, since a saved model never holds code. Use a named "
                'kernel or "precomputed", or keep dual_coef_, intercept_ and X_fit_ yourself.'
            )
        parameters = super()._saved_parameters()
        # The landmarks that a generator picked are saved instead.
        return parameters | ({} if isinstance(parameters["random_state"], numbers.Integral) else {"random_state": None})
