"""What the regressors share."""

from functools import partial
from typing import Any

from sklearn.base import MultiOutputMixin, RegressorMixin

from ridgedask.errors import InputError
from ridgedask.estimators.base import Estimator
from ridgedask.estimators.gaps.applying import scores_of
from ridgedask.estimators.options import flag, one_of
from ridgedask.fitting.applying import mean_score, streamed_scores
from ridgedask.linalg.scores import Scoring, scores_for
from ridgedask.sources.dataset import Dataset, open_dataset
from ridgedask.units import counted


class Regressor(MultiOutputMixin, RegressorMixin, Estimator):
    _default_scoring = "r2"

    def _open(self, X: Any, y: Any, sample_weight: Any) -> Dataset:
        return open_dataset(X, y, sample_weight)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, scoring: str | None = None, per_target: bool = False
    ) -> Any:
        """The mean score over the targets, or with `per_target` an array (t,). Streams X and y.

        scoring: "r2" (the default), "neg_mean_squared_error", "neg_root_mean_squared_error",
        "neg_mean_absolute_error" or "pearson".
        """
        model, per_target = self._model(), flag("per_target", per_target)
        name = one_of("scoring", self._default_scoring if scoring is None else scoring, scores_for("regression"))
        data = open_dataset(X, y, sample_weight, like=self._schemas)
        self._check_features(data.x)
        if data.y.shape[1] != model.targets:
            raise InputError(f"y has {counted(data.y.shape[1], 'target')}, but the model predicts {model.targets}.")
        with self._running(data.sources + model.sources) as runner:
            scores = scores_of(self, data, runner, partial(streamed_scores, Scoring(name), runner))
        return scores if per_target else mean_score(scores)
