"""Ridge classifiers: regression on ±1 targets, one for each class."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning

from ridgedask.errors import InputError, RidgeDaskWarning, warn
from ridgedask.estimators.base import Encoded
from ridgedask.estimators.labels import Levels, class_weighted, find_levels, signs_of
from ridgedask.estimators.linear import LinearEstimator
from ridgedask.estimators.options import flag, one_of
from ridgedask.estimators.predicting import Finish, predicted
from ridgedask.estimators.search import SEARCH_ATTRIBUTES, Searcher
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.predictions import decided, decided_or_blank, first_column, unchanged
from ridgedask.linalg.scores import NEVER, TOP_K, Scoring, scores_for
from ridgedask.methods.predict import Model, linear_model, streamed_scores
from ridgedask.model import Array, LinearModel
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import Dataset, open_dataset


def _checked_levels(labels: Source, runner: Runner) -> Levels:
    levels = find_levels(labels, "y", runner)
    values = levels.values
    if values.dtype.kind in "cV" or (values.dtype.kind == "f" and (values != np.round(values)).any()):
        raise InputError("Unknown label type: y is continuous, but a classifier needs classes. Use a regressor.")
    if values.dtype.kind in "mM" or (values.dtype == object and not all(isinstance(each, str) for each in values)):
        raise InputError("Unknown label type: y holds dates, or objects that are not text. Use numbers or text.")
    if labels.shape[1] > 1 and (values.dtype.kind not in "biuf" or not np.isin(values, (0, 1)).all()):
        raise InputError("A y with several columns is multilabel, so it must hold only 0 and 1.")
    # Fixed-width text, as in scikit-learn, since files cannot hold predictions that are Python objects.
    return Levels(values.astype(str), levels.counts) if values.dtype == object else levels


def _with_unseen(model: LinearModel, count: int) -> LinearModel:
    """A model with a column for each class, and for `count` more that it never predicts."""
    coef, intercept = model.coef, model.intercept
    if len(intercept) == 1:
        coef, intercept = np.hstack([-coef, coef]), np.append(-intercept, intercept)
    return LinearModel(np.pad(coef, ((0, 0), (0, count))), np.append(intercept, np.full(count, NEVER)))


class Classifier(ClassifierMixin, LinearEstimator):
    _default_scoring = "accuracy"
    _saved = (*LinearEstimator._saved, "classes_", "multilabel_")

    class_weight: Any
    classes_: Array
    multilabel_: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        # A class cannot be told by a low value of a feature, so scikit-learn's checks must not expect a good score.
        tags.classifier_tags.poor_score = getattr(self, "positive", False) is True
        return tags

    def _open(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        data = open_dataset(X, y, sample_weight, numeric=False)
        if data.y.shape[1] == 1 and not data.y.is_vector:
            warn(
                "A column-vector y was passed when a 1d array was expected. It is read as labels.",
                DataConversionWarning,
            )
        return data

    def _encode(self, data: Dataset, runner: Runner) -> Encoded:
        levels, is_multilabel = _checked_levels(data.y, runner), data.y.shape[1] > 1
        classes = np.arange(data.y.shape[1]) if is_multilabel else levels.values
        if len(classes) == 1:
            raise InputError(f"y has only one class ({classes.tolist()[0]!r}), but a classifier needs at least two.")
        weights = data.weights if self.class_weight is None else class_weighted(self.class_weight, data, levels, runner)
        encoded = Dataset(data.x, signs_of(data.y, classes, is_multilabel), weights)
        return Encoded(
            encoded, data.y, None if is_multilabel else levels, {"classes_": classes, "multilabel_": is_multilabel}
        )

    def _scoring(self, name: Any, is_multilabel: bool) -> Scoring:
        if isinstance(name, str) and name.lower() == TOP_K.lower():
            raise InputError(f'scoring="{name}" needs a number in its name, as in "top_5_accuracy".')
        family = one_of("scoring", Scoring(name).family if isinstance(name, str) else name, scores_for("classes"))
        if is_multilabel and family not in scores_for("multilabel"):
            raise InputError(f'{name} is undefined for a multilabel y. Use scoring="accuracy" or "f1_macro".')
        return Scoring(name, is_multilabel)

    def _finish(self) -> Finish:
        decide = decided_or_blank if getattr(self, "missing_", "") == "drop" else decided
        return partial(decide, self.classes_, self.multilabel_)

    def decision_function(self, X: Any) -> Any:
        """Give each class's decision value, ``X @ coef_.T + intercept_``.

        Parameters
        ----------
        X : array-like or path of shape (m, p)
            As in `predict`.

        Returns
        -------
        array of shape (m, n_classes), or (m,) for two classes
            The largest value wins, and of two classes a positive value means the second. It is lazy where `predict` is.
        """
        return predicted(self, X, first_column if self._model().targets == 1 else unchanged)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, scoring: str | None = None, per_target: bool = False
    ) -> Any:
        """Score the predictions for X against the labels y, reading both in chunks.

        Parameters
        ----------
        X, y : array-like or path
            The features (m, p), and the true labels (m,) or a multilabel matrix.
        sample_weight : array-like or path of shape (m,), default=None
            A weight >= 0 for each row.
        scoring : str, default=None
            "accuracy" (also for None), "balanced_accuracy", "f1_macro", "top_5_accuracy" with any number in place of 5,
            or "neg_mean_squared_error" of the decision values against ±1.
        per_target : bool, default=False
            Whether to give a score for each column of decision values. Only "neg_mean_squared_error" has one.

        Returns
        -------
        float or ndarray
            The score. Higher is better.
        """
        model, data = self._model(), open_dataset(X, y, sample_weight, numeric=False, like=self._schemas)
        score = self._scoring(self._default_scoring if scoring is None else scoring, self.multilabel_)
        if flag("per_target", per_target) and score.counts_hits:
            raise InputError(f"{score.name} is one number for all classes, so per_target does not apply.")
        if idle := score.check_classes(len(self.classes_)):
            warn(idle, RidgeDaskWarning)
        self._check_features(data.x)
        expected = len(self.classes_) if self.multilabel_ else 1
        if data.y.shape[1] != expected:
            raise InputError(f"y has {data.y.shape[1]} columns, but the model was fitted on {expected}.")
        with self._running(data.sources + model.sources) as runner:
            scores = self._scores(partial(self._scored, score, runner), data, runner)
        return scores if per_target else float(scores.mean())

    def _scored(self, score: Scoring, runner: Runner, model: Model, data: Dataset) -> Array:
        unseen = self._unseen(_checked_levels(data.y, runner).values, score)
        classes = np.concatenate([self.classes_, unseen]) if len(unseen) else self.classes_
        model = linear_model(_with_unseen(self._linear(), len(unseen))) if len(unseen) else model
        data = Dataset(data.x, signs_of(data.y, classes, self.multilabel_), data.weights)
        return streamed_scores(score, runner, model, data)

    def _unseen(self, labels: Array, score: Scoring) -> Array:
        known = set(self.classes_.tolist())
        unseen = labels[[label not in known and not self.multilabel_ for label in labels.tolist()]]
        # Text against numbers is a mistake, whereas a new class is merely never predicted.
        is_other_type = (labels.dtype.kind in "biuf") != (self.classes_.dtype.kind in "biuf")
        if len(unseen) and (is_other_type or not score.counts_hits):
            raise InputError(
                f"y has the label {unseen.tolist()[0]!r}, but the classes are {self.classes_.tolist()[:20]}."
            )
        if len(unseen) == len(labels):
            example, classes = unseen.tolist()[0], self.classes_.tolist()[:20]
            warn(f"No label of y, such as {example!r}, is among the classes {classes}.", RidgeDaskWarning)
        return unseen


class RidgeClassifier(Classifier):
    """Classify by ridge regression on a target of ±1 for each class.

    It predicts the class whose target comes out highest, and costs as much as `Ridge` with a target for each class.

    Parameters
    ----------
    alpha : float or array-like, default=1.0
        The penalty >= 0, for all the ±1 targets or for each.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is not penalised.
    class_weight : dict or "balanced", default=None
        A factor for the weights of each label's rows. "balanced" makes it the inverse of the label's frequency.
    solver : {"auto", "cholesky", "qr", "svd", "cg"}, default="auto"
        How to solve, as in `Ridge`.
    standardize : bool, default=False
        Whether to penalise as if each feature had a standard deviation of 1.
    penalty_factor : array-like of shape (p,), dict or path, default=None
        A multiplier of alpha for each feature. A feature with 0 is not penalised.
    form : {"auto", "primal", "dual"}, default="auto"
        Whether to solve a p x p system (primal) or an n x n one (dual).
    missing : {"raise", "drop", "mean"}, default="raise"
        What NaN does, as in `Ridge`.
    memory_limit : int or str, default=None
        The working memory of each process, in bytes or as text such as "2GiB".
    progress : bool or "auto", default="auto"
        Whether to show a progress bar.
    positive : bool, default=False
        Whether to keep every coefficient >= 0, as in `Ridge`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, or for a multilabel y the numbers of its columns.
    multilabel_ : bool
        Whether y was a matrix of 0 and 1, with a column for each label.
    coef_ : ndarray of shape (n_classes, p), or (p,) for two classes
        The coefficients.
    intercept_, form_, solver_, plan_, report_, n_features_in_, feature_names_in_, missing_, feature_means_
        As in `Ridge`.

    Examples
    --------
    >>> import ridgedask as rd
    >>> rd.RidgeClassifier().fit([[0], [1], [4], [5]], ["low", "low", "high", "high"]).predict([[6]]).tolist()
    ['high']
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
        positive: bool = False,
    ) -> None:
        self.alpha = alpha
        self.positive = positive
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.solver = solver
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.form = form
        self.missing = missing
        self.memory_limit = memory_limit
        self.progress = progress


class RidgeClassifierCV(Classifier, Searcher):
    """A ridge classifier with the best of a grid of alphas, chosen by cross-validation.

    Parameters
    ----------
    alphas : array-like of shape (n_alphas,) or "auto", default=(0.1, 1.0, 10.0)
        The grid, as in `RidgeCV`. All the alphas and folds share their passes over X.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is not penalised.
    scoring : str, default=None
        Any name that `score` takes. None means "accuracy" on folds, and "neg_mean_squared_error" for leave-one-out.
    cv : int, splitter or iterable of (train, test), default=None
        The splits, as in `RidgeCV`, but a number of folds keeps the classes in proportion. None is leave-one-out.
    class_weight : dict or "balanced", default=None
        A factor for the weights of each label's rows. "balanced" makes it the inverse of the label's frequency.
    solver : {"auto", "cholesky", "qr", "svd", "cg"}, default="auto"
        How to solve, as in `Ridge`.
    standardize : bool, default=False
        Whether to penalise as if each feature had a standard deviation of 1.
    penalty_factor : array-like of shape (p,), dict or path, default=None
        A multiplier of alpha for each feature. A feature with 0 is not penalised.
    form : {"auto", "primal", "dual"}, default="auto"
        Whether to solve a p x p system (primal) or an n x n one (dual).
    missing : {"raise", "drop", "mean"}, default="raise"
        What NaN does, as in `Ridge`.
    memory_limit : int or str, default=None
        The working memory of each process, in bytes or as text such as "2GiB".
    progress : bool or "auto", default="auto"
        Whether to show a progress bar.
    select : {"best", "one_std_error"}, default="best"
        How alpha is chosen from its scores, as in `RidgeCV`.
    store_cv_results : bool, default=False
        Whether to keep each row's leave-one-out result in `cv_results_`.

    Attributes
    ----------
    alpha_, best_score_, alphas_, scoring_, cv_scores_, fold_scores_, cv_results_
        As in `RidgeCV`. All the classes share one alpha.
    classes_, multilabel_, coef_
        As in `RidgeClassifier`.
    intercept_, form_, solver_, plan_, report_, n_features_in_, feature_names_in_, missing_, feature_means_
        As in `Ridge`.

    Examples
    --------
    >>> import ridgedask as rd
    >>> rd.RidgeClassifierCV().fit([[0], [1], [2], [3], [4], [5]], [0, 0, 0, 1, 1, 1]).alpha_
    1.0
    """

    _saved = (*Classifier._saved, *SEARCH_ATTRIBUTES, "cv_results_")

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
        select: str = "best",
        store_cv_results: bool = False,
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
        self.select = select
        self.store_cv_results = store_cv_results
