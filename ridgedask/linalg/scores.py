"""Scores from sums that merge, so that any of them can be streamed."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ridgedask.errors import InputError
from ridgedask.keys import checkpoint_key
from ridgedask.linalg.moments import Mean, centred
from ridgedask.model import Array, LinearModel
from ridgedask.units import counted

# The square of anything smaller loses digits to underflow.
LEAST_SPREAD = 1e-150
# About this many predictions of each row are scored at a time, since each takes several temporaries.
SCORED_AT_ONCE = 1024
# The decision value of a class that a model has not seen.
NEVER = -1e300
# Stands for top_1_accuracy, top_2_accuracy and so on.
TOP_K = "top_K_accuracy"
ScoreError = tuple[Array, Array | float]


def alphas_at_once(targets: int) -> int:
    return max(SCORED_AT_ONCE // targets, 1)


@dataclass(frozen=True)
class MomentSums:
    """Weighted sums for each target that second moments can give: centred yᵀy, ŷᵀŷ and ŷᵀy, and squared errors."""

    weight: float
    yy: Array
    ff: Array
    fy: Array
    squared: Array


@dataclass(frozen=True)
class ErrorSums(MomentSums):
    """What the rows themselves add: the absolute errors, and the means by which the sums merge.

    `rows` counts those that have weight.
    """

    absolute: Array
    y_mean: Mean
    fit_mean: Mean
    rows: int = 0

    @classmethod
    def of(cls, y: Array, fitted: Array, weights: Array | None) -> "ErrorSums":
        """From targets (m, t) and predictions (m, t), or (m, alphas, t) for several models at once."""
        weights = np.ones(len(y)) if weights is None else weights
        y_centred, y_mean = centred(y, weights)
        fit_centred, mean = centred(fitted.reshape(len(y), -1), weights)
        fit_centred = fit_centred.reshape(fitted.shape)
        fit_mean = Mean(mean.shift.reshape(fitted.shape[1:]), mean.remainder.reshape(fitted.shape[1:]))
        if fitted.ndim == 3:
            y, y_centred = y[:, None], y_centred[:, None]
        errors = np.abs(y - fitted)
        pairs = (y_centred, y_centred), (fit_centred, fit_centred), (fit_centred, y_centred), (errors, errors)
        yy, ff, fy, squared = (np.einsum("i,i...,i...->...", weights, *pair) for pair in pairs)
        absolute, rows = np.tensordot(weights, errors, 1), int(np.count_nonzero(weights))
        return cls(float(weights.sum()), yy, ff, fy, squared, absolute, y_mean, fit_mean, rows)

    @staticmethod
    def joined(parts: "list[ErrorSums]") -> "ErrorSums":
        """Stack the sums that the same rows gave for consecutive groups of alphas."""
        names = "ff", "fy", "squared", "absolute"
        sums: dict[str, Any] = {name: np.vstack([getattr(each, name) for each in parts]) for name in names}
        shifts, remainders = zip(*((each.fit_mean.shift, each.fit_mean.remainder) for each in parts), strict=True)
        return replace(parts[0], fit_mean=Mean(np.vstack(shifts), np.vstack(remainders)), **sums)

    @property
    def spreads(self) -> Array:
        """About the norm of each centred target. Where its squares underflow, its mean's remainder still shows."""
        return np.maximum(np.sqrt(self.yy), np.abs(self.y_mean.remainder))

    def __add__(self, other: "ErrorSums") -> "ErrorSums":
        weight = self.weight + other.weight
        pull = self.weight / weight * other.weight if weight else 0.0
        y_gap, fit_gap = other.y_mean - self.y_mean, other.fit_mean - self.fit_mean
        return ErrorSums(
            weight,
            self.yy + other.yy + pull * y_gap**2,
            self.ff + other.ff + pull * fit_gap**2,
            self.fy + other.fy + pull * y_gap * fit_gap,
            self.squared + other.squared,
            self.absolute + other.absolute,
            self.y_mean.blend(self.weight, other.y_mean, other.weight),
            self.fit_mean.blend(self.weight, other.fit_mean, other.weight),
            self.rows + other.rows,
        )


@dataclass(frozen=True)
class HitSums:
    """The weight of each class, and of its rows that were predicted right. Multilabel rows are one class."""

    totals: Array
    hits: Array

    @classmethod
    def of(cls, is_multilabel: bool, y: Array, fitted: Array, weights: Array | None, top: int = 0) -> "HitSums":
        """From ±1 targets (m, t) and decision values (m, t) or (m, alphas, t).

        With `top`, a row is right if its class is among that many with the highest values.
        """
        weights = np.ones(len(y)) if weights is None else weights
        by_row = fitted.reshape(len(y), -1, y.shape[1])
        if is_multilabel or y.shape[1] == 1:
            right = ((by_row > 0) == (y[:, None] > 0)).all(axis=2) | (top > 1)
            members = np.ones((len(y), 1)) if is_multilabel else np.hstack([y < 0, y > 0])
        elif top:
            right, members = _is_among_top(top, y.argmax(axis=1), by_row), y > 0
        else:
            right, members = by_row.argmax(axis=2) == y.argmax(axis=1)[:, None], y > 0
        members = members * weights[:, None]
        return cls(members.sum(axis=0), (right.T @ members).reshape(*fitted.shape[1:-1], -1))

    @staticmethod
    def joined(parts: "list[HitSums]") -> "HitSums":
        return HitSums(parts[0].totals, np.vstack([each.hits for each in parts]))

    @property
    def weight(self) -> float:
        return float(self.totals.sum())

    def __add__(self, other: "HitSums") -> "HitSums":
        return HitSums(self.totals + other.totals, self.hits + other.hits)


def _is_among_top(top: int, classes: Array, values: Array) -> Array:
    """(m, alphas), for values (m, alphas, t). As in scikit-learn, the later of two equal classes ranks higher."""
    classes = classes[:, None, None]
    own = np.take_along_axis(values, classes, axis=2)
    ahead = np.where(np.arange(values.shape[2]) > classes, values >= own, values > own)
    return (np.count_nonzero(ahead, axis=2) < top) & (own[..., 0] > NEVER)


@dataclass(frozen=True)
class ClassSums(HitSums):
    """Also the weight of the rows for which each class was predicted. Each label of a multilabel y is a class."""

    predicted: Array
    is_multilabel: bool
    row_weight: float

    @classmethod
    def counted(cls, is_multilabel: bool, y: Array, fitted: Array, weights: Array | None) -> "ClassSums":
        weights = np.ones(len(y)) if weights is None else weights
        by_row = fitted.reshape(len(y), -1, y.shape[1])
        if is_multilabel:
            members, chosen = y > 0, by_row > 0
        elif y.shape[1] == 1:
            members, chosen = np.hstack([y < 0, y > 0]), np.concatenate([by_row <= 0, by_row > 0], axis=2)
        else:
            members, chosen = y > 0, by_row.argmax(axis=2)[..., None] == np.arange(y.shape[1])
        shape = *fitted.shape[1:-1], -1
        hits, predicted = (
            np.tensordot(weights, each, 1).reshape(shape) for each in (chosen & members[:, None], chosen)
        )
        return cls(weights @ members, hits, predicted, is_multilabel, float(weights.sum()))

    @staticmethod
    def joined(parts: list[Any]) -> "ClassSums":
        hits, predicted = (np.vstack([getattr(each, name) for each in parts]) for name in ("hits", "predicted"))
        return replace(parts[0], hits=hits, predicted=predicted)

    @property
    def weight(self) -> float:
        return self.row_weight

    def __add__(self, other: Any) -> "ClassSums":
        names = "totals", "hits", "predicted", "row_weight"
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in names})


def _r2(sums: MomentSums) -> Array:
    """As in scikit-learn, a constant target scores 1 if it is predicted exactly and 0 otherwise."""
    return 1.0 - np.divide(sums.squared, sums.yy, out=(sums.squared > 0).astype(float), where=sums.yy > 0)


def explained_variance(sums: MomentSums) -> Array:
    """R² without the error in the mean, so that any constant prediction scores 0. A constant target scores 0 too."""
    return (2 * sums.fy - sums.ff) / np.where(sums.yy > 0, sums.yy, np.inf)


def _explained_variance_score(sums: MomentSums) -> Array:
    """As in scikit-learn, a constant target scores 1 if its predictions are constant too."""
    return np.where(sums.yy > 0, explained_variance(sums), sums.ff <= 0)


def _pearson(sums: MomentSums) -> Array:
    """A constant target or prediction scores 0."""
    scale = np.sqrt(np.maximum(sums.yy, 0.0)) * np.sqrt(np.maximum(sums.ff, 0.0))
    return np.clip(np.divide(sums.fy, scale, out=np.zeros(scale.shape), where=scale > 0), -1.0, 1.0)


def _accuracy(sums: HitSums) -> Array:
    return sums.hits.sum(axis=-1, keepdims=True) / sums.weight


def _f1_macro(sums: ClassSums) -> Array:
    """The mean F1 of the classes that are present or predicted, or of all the labels of a multilabel y."""
    sizes = sums.totals + sums.predicted
    f1 = np.divide(2 * sums.hits, sizes, out=np.zeros(sizes.shape), where=sizes > 0)
    return np.mean(f1, axis=-1, keepdims=True, where=(sizes > 0) | sums.is_multilabel)


def _balanced_accuracy(sums: HitSums) -> Array:
    """The mean recall of the classes that are present."""
    present = sums.totals > 0
    return np.mean(sums.hits[..., present] / sums.totals[present], axis=-1, keepdims=True)


def _error_in_share(sums: MomentSums, error_estimate: Array, variance: Array) -> ScoreError:
    return error_estimate * sums.weight / np.where(sums.yy > 0, sums.yy, np.inf), 1.0


def _error_in_square(sums: MomentSums, error_estimate: Array, variance: Array) -> ScoreError:
    return error_estimate, variance


def _error_in_distance(sums: MomentSums, error_estimate: Array, variance: Array) -> ScoreError:
    error = sums.squared / sums.weight
    return np.sqrt(error + error_estimate) - np.sqrt(error), np.sqrt(variance)


def _error_in_angle(sums: MomentSums, error_estimate: Array, variance: Array) -> ScoreError:
    """The predictions move by the error estimate over the errors' norm, and their angle by that over their own."""
    # The floor is the test rows' own spread: outliers in training would make `variance` far larger.
    norms = np.sqrt(np.maximum(np.array([sums.squared, sums.ff]), sums.yy) / sums.weight)
    return error_estimate / np.where(sums.yy > 0, norms[0] * norms[1], np.inf), 1.0


def _error_in_hits(sums: HitSums, error_estimate: Array, variance: Array) -> ScoreError:
    """A count of hits moves only if a decision value lies that close to a tie."""
    return error_estimate / np.where(variance > 0, variance, 1.0), 1e3


@dataclass(frozen=True)
class Score:
    """`value` is a function of the sums that it `needs`, and higher is better.

    `error_estimate(sums, error, variance)` turns the rounding `error` of the mean squared error into that of the
    score, and also gives the score's scale. `tasks` are those that it serves. A score that `needs_spread` is undefined
    on one row, and one that `is_relative` is the same for predictions at any offset and scale.
    """

    needs: type[MomentSums | HitSums]
    value: Callable[[Any], Array]
    error_estimate: Callable[[Any, Array, Array], ScoreError]
    tasks: tuple[str, ...] = ("regression",)
    needs_spread: bool = False
    is_relative: bool = False


SCORES = {
    "r2": Score(MomentSums, _r2, _error_in_share, needs_spread=True),
    "explained_variance": Score(MomentSums, _explained_variance_score, _error_in_share, needs_spread=True),
    "accuracy": Score(HitSums, _accuracy, _error_in_hits, ("classes", "multilabel")),
    "balanced_accuracy": Score(HitSums, _balanced_accuracy, _error_in_hits, ("classes",)),
    "f1_macro": Score(ClassSums, _f1_macro, _error_in_hits, ("classes", "multilabel")),
    TOP_K: Score(HitSums, _accuracy, _error_in_hits, ("classes",)),
    "neg_mean_squared_error": Score(
        MomentSums, lambda sums: -sums.squared / sums.weight, _error_in_square, ("regression", "classes", "multilabel")
    ),
    "neg_root_mean_squared_error": Score(
        MomentSums, lambda sums: -np.sqrt(sums.squared / sums.weight), _error_in_distance
    ),
    "neg_mean_absolute_error": Score(ErrorSums, lambda sums: -sums.absolute / sums.weight, _error_in_distance),
    "pearson": Score(MomentSums, _pearson, _error_in_angle, needs_spread=True, is_relative=True),
}
# Users are not offered these.
INNER_SCORES = {"explained variance": Score(MomentSums, explained_variance, _error_in_share, needs_spread=True)}


def scores_for(task: str) -> list[str]:
    return [name for name, score in SCORES.items() if task in score.tasks]


@checkpoint_key("Scoring")
@dataclass(frozen=True)
class Scoring:
    """A score by name, as tasks are given it. It has a value for each target, or one for all if it counts hits."""

    name: str
    is_multilabel: bool = False

    @property
    def score(self) -> Score:
        return SCORES.get(self.family) or INNER_SCORES[self.name]

    @property
    def top(self) -> int:
        """The K of top_K_accuracy, and otherwise 0."""
        found = re.fullmatch("top_([1-9][0-9]{0,17})_accuracy", self.name)
        return int(found[1]) if found else 0

    @property
    def family(self) -> str:
        """Its name in `SCORES`."""
        return TOP_K if self.top else self.name

    @property
    def counts_hits(self) -> bool:
        return issubclass(self.score.needs, HitSums)

    @property
    def needs_rows(self) -> bool:
        """Whether second moments are not enough for it."""
        return self.score.needs is not MomentSums

    def check_spreads(self, spreads: Array) -> str | None:
        """Refuse targets, of these centred norms (t,), whose squares underflow. Gives a warning for constant ones."""
        if not self.needs_rows and ((spreads > 0) & (spreads < LEAST_SPREAD)).any():
            raise InputError(
                f"A target varies so little that the squares for {self.name} underflow float64. Scale y up."
            )
        count = np.count_nonzero(spreads == 0)
        name = {"r2": "R²", "explained_variance": self.name}.get(self.name)
        if not name or not count:
            return None
        return (
            f"y has {counted(int(count), 'constant target')}, for which {name} is undefined. As in scikit-learn, such "
            "a target scores 1 if it is predicted exactly, and otherwise 0, which distorts the mean score."
        )

    def check_classes(self, count: int) -> str | None:
        """Says so if the score is the same for any model of `count` classes."""
        if self.top < count:
            return None
        return f"With only {count} classes, every one is among the top {self.top}, so {self.name} tells nothing."

    def to_score(self, model: LinearModel) -> LinearModel:
        """A model with the same score. At a large alpha, the intercept would round a correlation away."""
        if not self.score.is_relative:
            return model
        sizes = np.maximum(model.coef.max(axis=0, initial=0.0), -model.coef.min(axis=0, initial=0.0))
        is_faint = (sizes > 0) & (sizes < 1e-50)
        coef = model.coef / np.where(is_faint, sizes / 1e-50, 1.0) if is_faint.any() else model.coef
        return LinearModel(coef, np.zeros(len(sizes)))

    @checkpoint_key("measure")
    def measure(self, y: Array, fitted: Array, weights: Array | None) -> Any:
        if self.score.needs is ClassSums:
            return ClassSums.counted(self.is_multilabel, y, fitted, weights)
        if self.counts_hits:
            return HitSums.of(self.is_multilabel, y, fitted, weights, self.top)
        return ErrorSums.of(y, fitted, weights)

    def measure_about(self, mean: Mean, y: Array, groups: Iterable[Array], weights: Array | None) -> Any:
        """As `measure`, for predictions less `mean`, which is added back only if the score depends on it.

        They come as (m, some alphas, t), for one group of alphas after another.
        """
        if self.counts_hits:
            parts = [self.measure(y, fitted + mean.value, weights) for fitted in groups]
            return parts[0].joined(parts)
        y = mean.subtract_from(y)
        return ErrorSums.joined([self.measure(y, fitted, weights) for fitted in groups])
