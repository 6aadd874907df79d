"""Scores from sums that merge, so that any of them can be streamed."""

from collections.abc import Callable
from dataclasses import dataclass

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
        """From targets and predictions, both (m, t)."""
        weights = np.ones(len(y)) if weights is None else weights
        (y_centred, y_mean), (fit_centred, fit_mean) = centred(y, weights), centred(fitted, weights)
        errors = np.abs(y - fitted)
        pairs = (y_centred, y_centred), (fit_centred, fit_centred), (fit_centred, y_centred), (errors, errors)
        yy, ff, fy, squared = (np.einsum("i,ij,ij->j", weights, *pair) for pair in pairs)
        return cls(float(weights.sum()), y_mean, fit_mean, yy, ff, fy, squared, weights @ errors)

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
