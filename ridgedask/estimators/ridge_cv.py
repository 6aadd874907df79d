"""Ridge regression with alpha chosen by cross-validation."""

from typing import Any, Self

from ridgedask.estimators.base import SEARCH_ATTRIBUTES
from ridgedask.estimators.linear import LinearEstimator
from ridgedask.estimators.options import flag
from ridgedask.estimators.outcomes import Prepared
from ridgedask.estimators.regression import Regressor
from ridgedask.estimators.ridge import Ridge
from ridgedask.estimators.searching import Searcher, linear_search, regression_task
from ridgedask.graphs.runner import Runner
from ridgedask.reporting.plan import Plan
from ridgedask.sources.dataset import Dataset


class RidgeCV(Regressor, LinearEstimator, Searcher):
    """`Ridge` with the best of a grid of alphas, for about the price of one fit.

    Parameters
    ----------
    alphas : the grid, or "auto" for 25 values across the spectrum of X.
    scoring : a name that `score` takes. The default is "r2" on folds, and the squared error for
        leave-one-out.
    cv : None for exact leave-one-out, a number of folds, a scikit-learn splitter, or a list of
        (train, test) indices. With `groups`, None leaves one group out, and a number is GroupKFold.
    alpha_per_target : choose an alpha for each target.

    The other parameters are `Ridge`'s.

    Attributes
    ----------
    alpha_, best_score_ : numbers, or (t,) with an alpha for each of several targets.
    alphas_, scoring_ : the grid and the score that were used.
    cv_scores_ : the mean score over the folds, (n_alphas,), or (n_alphas, t) with an alpha per target.

    The other attributes are `Ridge`'s.
    """

    _saved = LinearEstimator._saved + SEARCH_ATTRIBUTES

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: str | None = None,
        cv: Any = None,
        alpha_per_target: bool = False,
        solver: str = "auto",
        standardize: bool = False,
        penalty_factor: Any = None,
        form: str = "auto",
        missing: str = "raise",
        memory_limit: int | str | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.alpha_per_target = alpha_per_target
        self.solver = solver
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.form = form
        self.missing = missing
        self.memory_limit = memory_limit
        self.progress = progress

    def plan(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Plan:
        """What `fit` would do, and why. It may scan the weights and groups, but reads no chunk of X."""
        return self._plan(X, y, sample_weight, groups=groups)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, checkpoint: Any = None) -> Self:
        """Choose alpha, and fit all rows with it. Rows with the same value in `groups` (n,) stay together."""
        return self._fit(X, y, sample_weight, checkpoint, groups=groups)

    def _prepare(self, data: Dataset, runner: Runner, X: Any, **keywords: Any) -> Prepared:
        folds, scoring = regression_task(self, data, runner, X, keywords["groups"])
        per_target = flag("alpha_per_target", self.alpha_per_target)
        return linear_search(self, Ridge, data, runner, (folds, scoring, per_target)).prepared()
