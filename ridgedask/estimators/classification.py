"""What the classifiers share: labels as ±1 targets, class weights, decisions and accuracy."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning

from ridgedask.errors import InputError, RidgeDaskWarning, warn
from ridgedask.estimators.class_weights import class_weighted
from ridgedask.estimators.gaps.applying import scores_of
from ridgedask.estimators.labels import Levels, find_levels, signs_of
from ridgedask.estimators.linear import LinearEstimator
from ridgedask.estimators.options import flag, one_of
from ridgedask.estimators.predicting import Finish, predicted
from ridgedask.fitting.applying import Model, linear_model, streamed_scores
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.decisions import decided, decided_or_blank
from ridgedask.linalg.predictions import first_column, unchanged
from ridgedask.linalg.scores import Scoring, scores_for
from ridgedask.model import Array, LinearModel
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import Dataset, open_dataset


@dataclass(frozen=True)
class Encoded:
    """The data with ±1 targets and the class weights applied, its labels, and the attributes that describe them."""

    data: Dataset
    levels: Levels
    attributes: dict[str, Any]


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
    return LinearModel(np.pad(coef, ((0, 0), (0, count))), np.append(intercept, np.full(count, -1e300)))


class Classifier(ClassifierMixin, LinearEstimator):
    _default_scoring = "accuracy"
    _saved = (*LinearEstimator._saved, "classes_", "multilabel_")

    class_weight: Any
    classes_: Array
    multilabel_: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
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
        return Encoded(encoded, levels, {"classes_": classes, "multilabel_": is_multilabel})

    def _scoring(self, name: Any, is_multilabel: bool) -> Scoring:
        one_of("scoring", name, scores_for("classes"))
        if is_multilabel and name not in scores_for("multilabel"):
            raise InputError(f'{name} is undefined for a multilabel y. Use scoring="accuracy".')
        return Scoring(name, is_multilabel)

    def _finish(self) -> Finish:
        decide = decided_or_blank if getattr(self, "missing_", "") == "drop" else decided
        return partial(decide, self.classes_, self.multilabel_)

    def decision_function(self, X: Any) -> Any:
        """X @ coef_.T + intercept_: (n,) for two classes, and otherwise (n, classes). Lazy as `predict` is."""
        return predicted(self, X, first_column if self._model().targets == 1 else unchanged)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, scoring: str | None = None, per_target: bool = False
    ) -> Any:
        """Streams X and y.

        scoring: "accuracy" (the default), "balanced_accuracy", or "neg_mean_squared_error" of the decision
        values against ±1, which alone has a value `per_target`.
        """
        model, data = self._model(), open_dataset(X, y, sample_weight, numeric=False, like=self._schemas)
        score = self._scoring(self._default_scoring if scoring is None else scoring, self.multilabel_)
        if flag("per_target", per_target) and score.counts_hits:
            raise InputError(f"{score.name} is one number for all classes, so per_target does not apply.")
        self._check_features(data.x)
        expected = len(self.classes_) if self.multilabel_ else 1
        if data.y.shape[1] != expected:
            raise InputError(f"y has {data.y.shape[1]} columns, but the model was fitted on {expected}.")
        with self._running(data.sources + model.sources) as runner:
            scores = scores_of(self, data, runner, partial(self._scored, score, runner))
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
