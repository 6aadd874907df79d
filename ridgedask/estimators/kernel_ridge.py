"""Kernel ridge regression, at a given alpha, or with alpha and gamma chosen by cross-validation."""

import numbers
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.random import sample_without_replacement

from ridgedask.errors import InputError
from ridgedask.estimators.coefficients import NamedResults
from ridgedask.estimators.linear import Regressor
from ridgedask.estimators.options import flag
from ridgedask.estimators.predicting import Finish
from ridgedask.estimators.search import SEARCH_ATTRIBUTES, Searcher
from ridgedask.linalg.kernels import NAMED, Kernel
from ridgedask.linalg.predictions import first_column, unchanged
from ridgedask.methods.base import Fit, FitSpec, KernelFit, Method
from ridgedask.methods.kernel.exact import ExactKernel
from ridgedask.methods.kernel.nystrom import Nystrom
from ridgedask.methods.predict import Model
from ridgedask.model import Array, LinearModel, Objective
from ridgedask.sources.base import MemorySource, Source
from ridgedask.sources.dask.arrays import as_dask
from ridgedask.sources.dataset import Dataset
from ridgedask.sources.labels.samples import Ids, Samples, check_same_samples
from ridgedask.sources.opening import open_source

NAMES = (*NAMED, "precomputed")


class KernelEstimator(Regressor, NamedResults):
    _saved = (*Regressor._saved, "dual_coef_", "X_fit_", "coef_", "kernel_", "kernel_params_", "component_indices_")

    kernel: Any
    kernel_params: Any
    degree: float
    coef0: float
    n_components: int | None
    random_state: Any
    dual_coef_: Array

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _check_choices(self) -> str:
        _check_kernel(self.kernel, self.kernel_params)
        return "dual" if self.n_components is None else "primal"

    def _sends_rows(self, data: Dataset) -> bool:
        return self.n_components is None and self.kernel != "precomputed"

    @abstractmethod
    def _kernels(self, x: Source) -> list[Kernel]: ...

    def _method(self, data: Dataset) -> tuple[Method, FitSpec]:
        spec = FitSpec(Objective(flag("fit_intercept", self.fit_intercept)), kernels=tuple(self._kernels(data.x)))
        if self.n_components is None:
            return ExactKernel(), spec
        return Nystrom(), replace(spec, landmarks=_landmark_indices(self, data.x.shape[0]))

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


class KernelRidge(KernelEstimator):
    """Ridge regression with a kernel, exact or by the Nystrom approximation.

    It fits ``f(x) = sum_j a_j k(x, x_j) + b``, and minimises ``sum_i s_i (f(x_i) - y_i)² + alpha aᵀKa`` for weights s.
    The exact fit of n samples takes n³ / 3 flops, and 4 n² bytes of memory or disk.

    Parameters
    ----------
    alpha : float or array-like of shape (t,), default=1.0
        The penalty >= 0, for all targets or for each.
    kernel : str or callable, default="linear"
        "linear", "rbf", "laplacian", "polynomial" (or "poly"), "sigmoid", "cosine" or "precomputed". A callable maps
        two blocks of rows, (m, p) and (k, p), to their kernel (m, k), and a model that has one cannot be saved.
    gamma : float, default=None
        The scale of the rbf, laplacian, polynomial and sigmoid kernels, as in scikit-learn. None means 1 / p.
    degree : float, default=3
        The degree of the polynomial kernel.
    coef0 : float, default=1
        The constant of the polynomial and sigmoid kernels.
    kernel_params : dict, default=None
        Keyword arguments for a callable kernel.
    fit_intercept : bool, default=False
        Whether to fit an intercept, which is not penalised.
    n_components : int, default=None
        None gives the exact fit. A number M gives the Nystrom approximation on M random rows, called landmarks, which
        takes 3 M² flops for each row.
    random_state : int or RandomState, default=None
        The seed that picks the landmarks.
    missing : {"raise", "drop", "mean"}, default="raise"
        What NaN does, as in `Ridge`.
    memory_limit : int or str, default=None
        The working memory of each process, in bytes or as text such as "2GiB".
    progress : bool or "auto", default="auto"
        Whether to show a progress bar.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (n,) or (n, t)
        The coefficients a. With `n_components` it has a row for each landmark.
    X_fit_ : ndarray of shape (n, p)
        The training rows or the landmarks. It is a lazy Dask array if they are stored and too large to hold.
    kernel_, kernel_params_ : str or callable, dict
        The kernel that was used, and its parameters.
    coef_ : ndarray of shape (p,) or (t, p)
        Only with the linear kernel, the coefficients of the features.
    component_indices_ : ndarray of shape (n_components,)
        Only with `n_components`, the landmarks' rows in X.
    intercept_, form_, solver_, plan_, report_, n_features_in_, feature_names_in_, missing_, feature_means_
        As in `Ridge`.

    Examples
    --------
    >>> import ridgedask as rd
    >>> rd.KernelRidge(1e-6, kernel="poly", degree=2).fit([[0], [1], [2]], [0, 1, 4]).predict([[3]]).round(2)
    array([9.])
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        kernel: Any = "linear",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        n_components: int | None = None,
        random_state: Any = None,
        missing: str = "raise",
        memory_limit: int | str | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.fit_intercept = fit_intercept
        self.n_components = n_components
        self.random_state = random_state
        self.missing = missing
        self.memory_limit = memory_limit
        self.progress = progress

    def _kernels(self, x: Source) -> list[Kernel]:
        return [_kernel_of(self, self.gamma, x)]


class KernelRidgeCV(KernelEstimator, Searcher):
    """Kernel ridge regression with the best of a grid of alphas and gammas, chosen by cross-validation.

    The exact fit takes a factorisation of n³ / 3 flops for each gamma, alpha and fold. Leave-one-out costs about as
    much as two folds.

    Parameters
    ----------
    alphas : array-like of shape (n_alphas,) or "auto", default=(0.1, 1.0, 10.0)
        The grid. "auto" takes values around the kernel's mean eigenvalue.
    kernel : str or callable, default="linear"
        The kernel, such as "rbf", as in `KernelRidge`.
    gammas : float or array-like of shape (n_gammas,), default=None
        The values of the kernel's gamma to choose from. All targets share the choice. None means 1 / p.
    degree : float, default=3
        The degree of the polynomial kernel.
    coef0 : float, default=1
        The constant of the polynomial and sigmoid kernels.
    kernel_params : dict, default=None
        Keyword arguments for a callable kernel.
    fit_intercept : bool, default=False
        Whether to fit an intercept, which is not penalised.
    scoring : str, default=None
        Any name that `score` takes. None means "r2" on folds, and "neg_mean_squared_error" for leave-one-out.
    cv : int, splitter or iterable of (train, test), default=None
        The splits, as in `RidgeCV`. None leaves out one row, or one group if `fit` is given `groups`.
    alpha_per_target : bool, default=False
        Whether to choose an alpha for each target, and not one for all.
    n_components : int, default=None
        The number of landmarks of the Nystrom approximation, or None for the exact fit.
    random_state : int or RandomState, default=None
        The seed that picks the landmarks.
    missing : {"raise", "drop", "mean"}, default="raise"
        What NaN does, as in `Ridge`.
    memory_limit : int or str, default=None
        The working memory of each process, in bytes or as text such as "2GiB".
    progress : bool or "auto", default="auto"
        Whether to show a progress bar.
    select : {"best", "one_std_error"}, default="best"
        How alpha is chosen from its scores, as in `RidgeCV`. Gamma is always chosen by the best score.

    Attributes
    ----------
    gamma_, gammas_ : float, ndarray of shape (n_gammas,)
        For a kernel that has a gamma, the one that was chosen and those that were tried.
    grid_scores_ : ndarray of shape (n_gammas, n_alphas), or (n_gammas, n_alphas, t) with `alpha_per_target`
        For such a kernel, `cv_scores_` at each gamma.
    alpha_, best_score_, alphas_, scoring_, cv_scores_, fold_scores_
        As in `RidgeCV`, at the chosen gamma.
    dual_coef_, X_fit_, kernel_, kernel_params_, coef_, component_indices_
        As in `KernelRidge`.
    intercept_, form_, solver_, plan_, report_, n_features_in_, feature_names_in_, missing_, feature_means_
        As in `Ridge`.

    Examples
    --------
    >>> import ridgedask as rd
    >>> search = rd.KernelRidgeCV([0.1], kernel="rbf", gammas=[0.001, 0.1, 10.0])
    >>> search.fit([[0], [1], [2], [3], [4]], [0, 3, 4, 3, 0]).gamma_
    0.1
    """

    _saved = (*KernelEstimator._saved, *SEARCH_ATTRIBUTES, "gamma_", "gammas_", "grid_scores_")

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        kernel: Any = "linear",
        gammas: Any = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        scoring: str | None = None,
        cv: Any = None,
        alpha_per_target: bool = False,
        n_components: int | None = None,
        random_state: Any = None,
        missing: str = "raise",
        memory_limit: int | str | None = None,
        progress: bool | str = "auto",
        select: str = "best",
    ) -> None:
        self.alphas = alphas
        self.kernel = kernel
        self.gammas = gammas
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.alpha_per_target = alpha_per_target
        self.n_components = n_components
        self.random_state = random_state
        self.missing = missing
        self.memory_limit = memory_limit
        self.progress = progress
        self.select = select

    def _kernels(self, x: Source) -> list[Kernel]:
        gammas = self.gammas
        is_list = isinstance(gammas, list | tuple) or np.ndim(gammas) > 0
        kernels = [_kernel_of(self, gamma, x, "Each of gammas") for gamma in (gammas if is_list else [gammas])]
        if not kernels:
            raise InputError("gammas is empty. Give at least one number, or None.")
        if len(kernels) > 1 and (callable(self.kernel) or "gamma" not in kernels[0].parameters):
            raise InputError(
                f"The {kernels[0].name} kernel takes no gamma, so there is none to choose. Leave gammas out."
            )
        return kernels


def _check_kernel(kernel: Any, kernel_params: Any) -> None:
    if not callable(kernel) and (not isinstance(kernel, str) or kernel not in NAMES):
        raise InputError(
            f"kernel={kernel!r} is not supported. Use one of {', '.join(NAMES)}, or a callable on two blocks of rows."
        )
    if not isinstance(kernel_params, dict | None):
        raise InputError(f"kernel_params must be a dict of keywords for a callable kernel, not {kernel_params!r}.")
    if kernel_params and not callable(kernel):
        raise InputError(
            f"kernel_params would be ignored, since it is for a callable. For kernel={kernel!r}, pass gamma, degree "
            "or coef0 as parameters of their own."
        )


def _number(name: str, value: Any, condition: str = "") -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and np.isfinite(float(value))
    if not is_number or not {"": True, " > 0": value > 0, " >= 0": value >= 0}[condition]:
        raise InputError(f"{name} must be a finite number{condition}, not {value!r}.")
    return float(value)


def _kernel_of(estimator: KernelEstimator, gamma: Any, x: Source, gamma_name: str = "gamma") -> Kernel:
    """Parameters that the kernel does not use are checked all the same, as in scikit-learn."""
    values = {
        "gamma": 1.0 / x.shape[1] if gamma is None else _number(gamma_name, gamma, " > 0"),
        "degree": _number("degree", estimator.degree, " >= 0"),
        "coef0": _number("coef0", estimator.coef0),
    }
    if callable(estimator.kernel):
        return Kernel(estimator.kernel, dict(estimator.kernel_params or {}))
    if estimator.kernel in NAMED:
        return Kernel(estimator.kernel, {name: values[name] for name in NAMED[estimator.kernel][1]})
    if x.shape[0] != x.shape[1]:
        raise InputError(
            f"A precomputed kernel must be square, with a row and a column for each sample, but X has shape {x.shape}. "
            "To fit some of the samples, select both their rows and their columns."
        )
    if x.schema and (columns := x.schema.labels()) is not None:
        check_same_samples(x.samples, Samples(Ids.held("", columns)), ("The kernel's rows", "its columns"))
    return Kernel("precomputed")


def _landmark_indices(estimator: KernelEstimator, rows: int) -> Array:
    """Sorted, and drawn evenly from all rows, in memory that does not grow with their number."""
    count = estimator.n_components
    if not isinstance(count, numbers.Integral) or isinstance(count, bool) or int(count) < 1:
        raise InputError(f"n_components must be a whole number >= 1, or None for the exact fit, not {count!r}.")
    if int(count) > rows:
        raise InputError(
            f"n_components={count} is more than the data has rows (n_samples={rows}), and each component is a row. "
            "Use fewer, or None for the exact fit."
        )
    if estimator.kernel == "precomputed":
        raise InputError("n_components needs the rows themselves, so it cannot go with a precomputed kernel.")
    try:
        generator = check_random_state(estimator.random_state)
    except ValueError:
        raise InputError(
            f"random_state must be None, a RandomState, or a whole number from 0 to 2**32 - 1, not "
            f"{estimator.random_state!r}."
        ) from None
    return np.sort(sample_without_replacement(rows, count, random_state=generator))
