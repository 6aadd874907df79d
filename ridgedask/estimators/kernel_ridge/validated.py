"""Kernel ridge regression with alpha and gamma chosen by cross-validation."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from ridgedask.errors import GridEdgeWarning, RidgeDaskWarning
from ridgedask.estimators.base import SEARCH_ATTRIBUTES
from ridgedask.estimators.kernel_ridge.base import KernelEstimator
from ridgedask.estimators.kernel_ridge.options import kernels_to_try, landmark_indices
from ridgedask.estimators.kernel_ridge.plain import KernelRidge
from ridgedask.estimators.options import flag
from ridgedask.estimators.outcomes import Outcome, Prepared, Searching
from ridgedask.estimators.searching import Searcher, like, outcome_of, regression_task, reported, search_job
from ridgedask.fitting.kernel_ridge.exact import best_of, search_exact
from ridgedask.fitting.kernel_ridge.nystrom import Landmarks, search_nystrom
from ridgedask.fitting.validation.search import SearchJob, Selection
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.kernel_ridge.functions import Kernel
from ridgedask.model import Array
from ridgedask.planning.choice import schedule_search
from ridgedask.planning.kernel_ridge import schedule_kernel_search
from ridgedask.planning.nystrom import nystrom_planner, with_landmarks
from ridgedask.planning.schedule import Request
from ridgedask.reporting.plan import Plan
from ridgedask.sources.dataset import Dataset


class KernelRidgeCV(KernelEstimator, Searcher):
    """`KernelRidge` with the best of a grid of alphas, and of gammas.

    The exact fit takes a factorisation for each gamma, alpha and fold.

    Parameters
    ----------
    alphas : the grid, or "auto" for powers of ten around the kernel's mean eigenvalue.
    gammas : those to choose from, or one number, or None for 1 / p. All targets share one.
    scoring, cv, alpha_per_target : as for `RidgeCV`.

    The other parameters are `KernelRidge`'s.

    Attributes
    ----------
    gamma_, gammas_ : the chosen gamma and those that were tried, for a kernel that has one.
    grid_scores_ : `cv_scores_` for each of `gammas_`, (n_gammas, n_alphas[, t]).

    The other attributes are `KernelRidge`'s, and `RidgeCV`'s at the chosen gamma.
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

    def plan(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Plan:
        """What `fit` would do, and why. It may scan the weights and groups, but reads no chunk of X."""
        return self._plan(X, y, sample_weight, groups=groups)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, checkpoint: Any = None) -> Self:
        """Choose alpha and gamma, and fit all rows with them. Rows with the same value in `groups` stay together."""
        return self._fit(X, y, sample_weight, checkpoint, groups=groups)

    def _prepare(self, data: Dataset, runner: Runner, X: Any, **keywords: Any) -> Prepared:
        kernels, per_target = kernels_to_try(self, data.x), flag("alpha_per_target", self.alpha_per_target)
        indices = None if self.n_components is None else landmark_indices(self, data.x.shape[0])
        task = *regression_task(self, data, runner, X, keywords["groups"]), per_target
        job_for = partial(search_job, self, data, runner, task, self._objective())
        steps = partial(self._outcome, kernels), partial(self._plain, kernels)
        if indices is None:
            cost = kernels[0].name, kernels[0].entry_flops(data.x.shape[1]), len(kernels)
            job = job_for(partial(schedule_kernel_search, *cost))
            return Searching(job, partial(search_exact, kernels=kernels), *steps).prepared()
        job = job_for(
            lambda planner, search: schedule_search(Request("primal"), nystrom_planner(planner, len(indices)), search)
        )
        whole = with_landmarks(job.schedule, len(kernels))
        search = partial(search_nystrom, kernels=kernels, landmarks=Landmarks(indices, whole.passes[0][0]))
        return Searching(job, search, *steps).prepared(whole)

    def _plain(self, kernels: list[Kernel], choice: int, alpha: float) -> Any:
        gamma = None if callable(self.kernel) else kernels[choice].parameters.get("gamma")
        return like(KernelRidge, self, alpha=alpha, gamma=gamma)

    def _outcome(self, kernels: list[Kernel], job: SearchJob, selection: Selection, scores: list[Array]) -> Outcome:
        outcome = outcome_of(self, job, selection)
        if callable(self.kernel) or "gamma" not in kernels[0].parameters:
            return outcome
        gammas, table = np.array([each.parameters["gamma"] for each in kernels]), np.array(scores)
        grid = reported(self, job, selection, table if job.per_target else table[..., 0])
        attributes = {"gamma_": float(gammas[best_of(scores)]), "gammas_": gammas, "grid_scores_": grid}
        warnings = outcome.warnings + _edge_warnings(gammas, table.max(axis=1).mean(axis=1))
        return replace(outcome, attributes=outcome.attributes | attributes, warnings=warnings)


def _edge_warnings(gammas: Array, scores: Array) -> list[RidgeDaskWarning]:
    for edge, side in ((gammas.min(), "smallest"), (gammas.max(), "largest")):
        if (gammas != edge).any() and scores[gammas == edge].max() > scores[gammas != edge].max():
            return [GridEdgeWarning(f"The best gamma is the {side} in the list ({edge:g}). Widen the list.")]
    return []
