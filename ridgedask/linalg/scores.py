"""Scores from sums that merge, so that any of them can be streamed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgedask.linalg.means import Mean, centred
from ridgedask.model import Array


@dataclass(frozen=True)
class ErrorSums:
    """Weighted sums for each target: centred yᵀy, ŷᵀŷ and ŷᵀy, and the squared and absolute errors."""

    weight: float
    y_mean: Mean
    fit_mean: Mean
    yy: Array
    ff: Array
    fy: Array
    squared: Array
    absolute: Array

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
        return cls(float(weights.sum()), y_mean, fit_mean, yy, ff, fy, squared, np.tensordot(weights, errors, 1))

    def __add__(self, other: "ErrorSums") -> "ErrorSums":
        weight = self.weight + other.weight
        pull = self.weight / weight * other.weight if weight else 0.0
        y_gap, fit_gap = other.y_mean - self.y_mean, other.fit_mean - self.fit_mean
        return ErrorSums(
            weight,
            self.y_mean.blend(self.weight, other.y_mean, other.weight),
            self.fit_mean.blend(self.weight, other.fit_mean, other.weight),
            self.yy + other.yy + pull * y_gap**2,
            self.ff + other.ff + pull * fit_gap**2,
            self.fy + other.fy + pull * y_gap * fit_gap,
            self.squared + other.squared,
            self.absolute + other.absolute,
        )


def _r2(sums: ErrorSums) -> Array:
    """As in scikit-learn, a constant target scores 1 if it is predicted exactly and 0 otherwise."""
    return 1.0 - np.divide(sums.squared, sums.yy, out=(sums.squared > 0).astype(float), where=sums.yy > 0)


def _pearson(sums: ErrorSums) -> Array:
    """A constant target or prediction scores 0."""
    scale = np.sqrt(np.maximum(sums.yy, 0.0)) * np.sqrt(np.maximum(sums.ff, 0.0))
    return np.clip(np.divide(sums.fy, scale, out=np.zeros(scale.shape), where=scale > 0), -1.0, 1.0)


REGRESSION_SCORES: dict[str, Callable[[ErrorSums], Array]] = {
    "r2": _r2,
    "neg_mean_squared_error": lambda sums: -sums.squared / sums.weight,
    "neg_root_mean_squared_error": lambda sums: -np.sqrt(sums.squared / sums.weight),
    "neg_mean_absolute_error": lambda sums: -sums.absolute / sums.weight,
    "pearson": _pearson,
}


@dataclass(frozen=True)
class HitSums:
    """The weight of each class, and of its rows that were predicted right. Multilabel rows are one class."""

    totals: Array
    hits: Array

    @classmethod
    def of(cls, is_multilabel: bool, y: Array, fitted: Array, weights: Array | None) -> "HitSums":
        """From ±1 targets (m, t) and decision values (m, t) or (m, alphas, t)."""
        weights = np.ones(len(y)) if weights is None else weights
        by_row = fitted.reshape(len(y), -1, y.shape[1])
        if is_multilabel or y.shape[1] == 1:
            right = ((by_row > 0) == (y[:, None] > 0)).all(axis=2)
            members = np.ones((len(y), 1)) if is_multilabel else np.hstack([y < 0, y > 0])
        else:
            right, members = by_row.argmax(axis=2) == y.argmax(axis=1)[:, None], y > 0
        members = members * weights[:, None]
        return cls(members.sum(axis=0), (right.T @ members).reshape(*fitted.shape[1:-1], -1))

    @property
    def weight(self) -> float:
        return float(self.totals.sum())

    def __add__(self, other: "HitSums") -> "HitSums":
        return HitSums(self.totals + other.totals, self.hits + other.hits)


def _balanced_accuracy(sums: HitSums) -> Array:
    """The mean recall of the classes that are present."""
    present = sums.totals > 0
    return np.mean(sums.hits[..., present] / sums.totals[present], axis=-1, keepdims=True)


CLASS_SCORES: dict[str, Callable[[HitSums], Array]] = {
    "accuracy": lambda sums: sums.hits.sum(axis=-1, keepdims=True) / sums.weight,
    "balanced_accuracy": _balanced_accuracy,
}


@dataclass(frozen=True)
class Scoring:
    """A score by name. It has a value for each target, or one for all of them if it counts hits."""

    name: str
    is_multilabel: bool = False

    @property
    def counts_hits(self) -> bool:
        return self.name in CLASS_SCORES

    @property
    def needs_rows(self) -> bool:
        """Whether second moments are not enough for it."""
        return self.counts_hits or self.name == "neg_mean_absolute_error"

    def measure(self, y: Array, fitted: Array, weights: Array | None) -> Any:
        if self.counts_hits:
            return HitSums.of(self.is_multilabel, y, fitted, weights)
        return ErrorSums.of(y, fitted, weights)

    def measure_about(self, mean: Mean, y: Array, fitted: Array, weights: Array | None) -> Any:
        """The same for predictions less `mean`, which is added back only if the score depends on it."""
        if self.counts_hits:
            return self.measure(y, fitted + mean.value, weights)
        return self.measure(mean.subtract_from(y), fitted, weights)

    def value(self, sums: Any) -> Array:
        return CLASS_SCORES[self.name](sums) if self.counts_hits else REGRESSION_SCORES[self.name](sums)
