"""Ridge classifiers: regression on ±1 targets, one for each class."""

from dataclasses import replace
from typing import Any, Self

from ridgedask.estimators.base import SEARCH_ATTRIBUTES
from ridgedask.estimators.classification import Classifier
from ridgedask.estimators.outcomes import Outcome, Prepared
from ridgedask.estimators.plain import schedule_plain
from ridgedask.estimators.searching import Searcher, linear_search
from ridgedask.estimators.splitting.choice import find_folds
from ridgedask.graphs.runner import Runner
from ridgedask.reporting.plan import Plan
from ridgedask.sources.dataset import Dataset


class RidgeClassifier(Classifier):
    """Predicts the class whose ±1 target a `Ridge` fit puts highest.

    Parameters
    ----------
    class_weight : None, "balanced", or a dict from labels to the factors of their rows' weights.

    The other parameters are `Ridge`'s.

    Attributes
    ----------
    classes_ : the sorted labels, or for a multilabel y the numbers of its columns.
    multilabel_ : whether y was a matrix of 0 and 1 with a column for each label.
    coef_ : (p,) for two classes, and otherwise (classes, p).

    The other attributes are `Ridge`'s.
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        class_weight: Any = None,
        solver: str = "auto",
        standardize: bool = False,
        penalty_factor: Any = None,
        form: str = "auto",
        missing: str = "raise",
        memory_limit: int | str | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.solver = solver
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.form = form
        self.missing = missing
        self.memory_limit = memory_limit
        self.progress = progress

    def plan(self, X: Any, y: Any, sample_weight: Any = None) -> Plan:
        """What `fit` would do, and why. It scans the labels, but reads no chunk of X."""
        return self._plan(X, y, sample_weight)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, checkpoint: Any = None) -> Self:
        """Fit X (n, p) to labels y (n,), of numbers or text, or to a multilabel matrix (n, labels)."""
        return self._fit(X, y, sample_weight, checkpoint)

    def _prepare(self, data: Dataset, runner: Runner, X: Any, **keywords: Any) -> Prepared:
        encoded = self._encode(data, runner)
        schedule, fit = schedule_plain(self, encoded.data, runner)
        return Prepared(schedule, lambda: Outcome(fit(), encoded.attributes))


class RidgeClassifierCV(Classifier, Searcher):
    """`RidgeClassifier` with the best of a grid of alphas.

    Parameters
    ----------
    scoring : "accuracy" (the default on folds), "balanced_accuracy", or "neg_mean_squared_error" against
        the ±1 targets (the default for leave-one-out).
    cv : as in `RidgeCV`, but a number of folds is stratified by class.

    The other parameters and the attributes are those of `RidgeClassifier` and `RidgeCV`.
    """

    _saved = Classifier._saved + SEARCH_ATTRIBUTES

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: str | None = None,
        cv: Any = None,
        class_weight: Any = None,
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
        self.class_weight = class_weight
        self.solver = solver
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.form = form
        self.missing = missing
        self.memory_limit = memory_limit
        self.progress = progress

    def plan(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Plan:
        """What `fit` would do, and why. It scans the labels, but reads no chunk of X."""
        return self._plan(X, y, sample_weight, groups=groups)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, checkpoint: Any = None) -> Self:
        """Choose alpha, and fit all rows with it. Rows with the same value in `groups` (n,) stay together."""
        return self._fit(X, y, sample_weight, checkpoint, groups=groups)

    def _prepare(self, data: Dataset, runner: Runner, X: Any, **keywords: Any) -> Prepared:
        encoded, is_multilabel = self._encode(data, runner), data.y.shape[1] > 1
        strata = None if is_multilabel else encoded.levels
        folds = find_folds(self.cv, keywords["groups"], X, encoded.data, data.y, runner, strata)
        default = "accuracy" if folds else "neg_mean_squared_error"
        scoring = self._scoring(default if self.scoring is None else self.scoring, is_multilabel)
        search = linear_search(self, RidgeClassifier, encoded.data, runner, (folds, scoring, False))

        def describe(*found: Any) -> Outcome:
            outcome = search.describe(*found)
            return replace(outcome, attributes=outcome.attributes | encoded.attributes)

        return replace(search, describe=describe).prepared()
