"""Kernel ridge regression at a given alpha."""

from typing import Any, Self

import numpy as np

from ridgedask.estimators.kernel_ridge.base import KernelEstimator
from ridgedask.estimators.kernel_ridge.options import kernel_of, landmark_indices
from ridgedask.estimators.options import alpha_per_target
from ridgedask.estimators.outcomes import Outcome, Prepared
from ridgedask.fitting.job import Job, planner_for
from ridgedask.fitting.kernel_ridge.exact import fit_exact
from ridgedask.fitting.kernel_ridge.nystrom import Landmarks, fit_nystrom
from ridgedask.graphs.runner import Runner
from ridgedask.planning.choice import schedule_fit
from ridgedask.planning.kernel_ridge import KernelRequest, schedule_kernel
from ridgedask.planning.nystrom import nystrom_planner, with_landmarks
from ridgedask.planning.schedule import Request
from ridgedask.reporting.plan import Plan
from ridgedask.sources.dataset import Dataset


class KernelRidge(KernelEstimator):
    """Fits f(x) = sum_j a_j k(x, x_j) + b, minimising sum_i s_i (f(x_i) - y_i)^2 + alpha aᵀKa.

    The exact fit takes n³ / 3 flops, and 4 n² bytes of memory or disk.

    Parameters
    ----------
    alpha : a number >= 0, or one for each target.
    kernel : "linear", "rbf", "laplacian", "polynomial" ("poly"), "sigmoid", "cosine", "precomputed", or a
        callable that maps two blocks of rows, (m, p) and (k, p), to (m, k).
    gamma, degree, coef0 : as in scikit-learn. The default gamma is 1 / p.
    kernel_params : keywords for a callable.
    fit_intercept : whether to fit b, which is not penalised.
    n_components : the number of landmarks of the Nystrom approximation, or None for the exact fit.
    random_state : picks the landmarks.
    missing, memory_limit, progress : as for `Ridge`.

    Attributes
    ----------
    dual_coef_ : a, in the shape of y, or with a row for each landmark.
    X_fit_ : the training rows or the landmarks. A lazy Dask array if they are stored and too large to hold.
    intercept_ : a number, or (t,).
    kernel_, kernel_params_ : the kernel that was used, and its parameters.
    coef_ : (p,) or (t, p), for the linear kernel alone.
    component_indices_ : the landmarks' rows in X.
    form_, solver_, plan_, report_ : as for `Ridge`.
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

    def plan(self, X: Any, y: Any, sample_weight: Any = None) -> Plan:
        """What `fit` would do, and why. Reads no chunk of X."""
        return self._plan(X, y, sample_weight)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, checkpoint: Any = None) -> Self:
        """Fit X (n, p), or a precomputed kernel (n, n), to y (n,) or (n, t). Each may be anything `Ridge` takes."""
        return self._fit(X, y, sample_weight, checkpoint)

    def _prepare(self, data: Dataset, runner: Runner, X: Any, **keywords: Any) -> Prepared:
        kernel, alphas = (
            kernel_of(self, self.gamma, data.x),
            alpha_per_target(self.alpha, data.y.shape[1], data.y.schema),
        )
        planner, distinct = planner_for(data, runner.resources), len(np.unique(alphas))
        if self.n_components is None:
            schedule = schedule_kernel(
                planner, KernelRequest(kernel.name, kernel.entry_flops(data.x.shape[1]), distinct)
            )
            job = Job(data, self._objective(), "auto", schedule, runner)
            return Prepared(schedule, lambda: Outcome(fit_exact(job, kernel, alphas)))
        indices = landmark_indices(self, data.x.shape[0])
        linear = schedule_fit(nystrom_planner(planner, len(indices)), Request("primal", alphas=distinct))
        whole = with_landmarks(linear, 1)
        job, landmarks = Job(data, self._objective(), "auto", linear, runner), Landmarks(indices, whole.passes[0][0])
        return Prepared(whole, lambda: Outcome(fit_nystrom(job, kernel, landmarks, alphas)))
