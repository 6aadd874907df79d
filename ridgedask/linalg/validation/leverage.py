"""Exact leave-one-out in the primal: row i's error is its residual over 1 - h_i, with h the leverage."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.primal import Problem
from ridgedask.linalg.scores import Scoring
from ridgedask.linalg.systems import ROUNDING
from ridgedask.linalg.validation.folds import GramPath, Models, RootPath
from ridgedask.linalg.validation.grid import Basis
from ridgedask.model import Array

# Below this, 1 - h has lost too many digits. Leverages sum to at most p + 1, so few rows can get here.
LEAST_SLACK = 1e-3


@dataclass(frozen=True)
class Rows:
    """Rows set aside: their indices (k,), x (k, p), y (k, t) and weights (k,)."""

    indices: Array
    x: Array
    y: Array
    weights: Array

    def __add__(self, other: "Rows") -> "Rows":
        return Rows(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


@dataclass(frozen=True)
class LeftOut:
    """The sums of the rows' leave-one-out predictions, and the doubt (alphas, t) in their squared errors."""

    sums: Any
    doubt: Array
    aside: Rows

    def __add__(self, other: "LeftOut") -> "LeftOut":
        return LeftOut(self.sums + other.sums, self.doubt + other.doubt, self.aside + other.aside)


@checkpoint_key("Hat")
@dataclass(frozen=True)
class Hat:
    """The full fit at every alpha. `sizes` (alphas, t) scale its rounding, and are None after a QR pass."""

    models: Models
    bases: list[Basis]
    active: Array
    mean_leverage: float
    sizes: Array | None

    @classmethod
    def of(cls, problem: Problem, path: GramPath | RootPath) -> "Hat":
        sizes = path.sizes(problem) if isinstance(path, GramPath) else None
        return cls(
            path.models(problem), path.bases, problem.active, problem.fit_intercept / problem.moments.weight, sizes
        )

    def leverage(self, centred: Array) -> tuple[Array, Array]:
        """h / weight (m, alphas), and the square of each row's exposure to rounding in XᵀX."""
        if len(self.active) < centred.shape[1]:
            centred = centred[:, self.active]
        leverage, exposure = np.empty((2, len(centred), self.models.coef.shape[1]))
        for basis in self.bases:
            squares = centred @ basis.vectors
            squares *= squares
            weights = np.vstack([basis.gains, basis.gains**2 * (basis.exposure + basis.slack[:, None])])
            leverage[:, basis.band.positions], exposure[:, basis.band.positions] = np.hsplit(squares @ weights.T, 2)
        return leverage + self.mean_leverage, exposure


@checkpoint_key("LeaveOneOutScorer")
class LeaveOneOutScorer:
    """Costs 2 p² flops a row for each band, and 2 p t for each alpha.

    After a QR pass, rows whose leverage is too close to 1 are set aside instead of scored.
    """

    def __init__(self, hat: Hat, scoring: Scoring, rows: slice) -> None:
        self._hat, self._scoring, self._first = hat, scoring, rows.start
        self._result: LeftOut | None = None

    def add(self, x: Array, y: Array, weights: Array | None) -> None:
        hat, models = self._hat, self._hat.models
        weights = np.ones(len(x)) if weights is None else weights
        centred = models.x_mean.subtract_from(x)
        leverage, exposure = hat.leverage(centred)
        slack, y_centred = 1.0 - weights[:, None] * leverage, models.y_mean.subtract_from(y)[:, None]
        is_aside = slack.min(axis=1) < (LEAST_SLACK if hat.sizes is None else -np.inf)
        aside = Rows(self._first + np.flatnonzero(is_aside), x[is_aside], y[is_aside], weights[is_aside])
        slack = np.where(is_aside[:, None], 1.0, np.maximum(slack, blas.EPS))
        weights, doubt = np.where(is_aside, 0.0, weights), np.zeros(models.coef.shape[1:])

        def predictions(alphas: slice) -> Array:
            """Also fills in their doubt."""
            errors = (y_centred - models.predict(centred, alphas)) / slack[:, alphas, None]
            if hat.sizes is not None:
                residual_noise = ROUNDING * np.sqrt(exposure[:, alphas] + hat.mean_leverage) / slack[:, alphas]
                slack_noise = ROUNDING * (1.0 + weights[:, None] * exposure[:, alphas]) / slack[:, alphas]
                doubt[alphas] = error_doubt(errors, weights, residual_noise, hat.sizes[alphas], slack_noise)
            return np.subtract(y_centred, errors, out=errors)

        sums = self._scoring.measure_about(models.y_mean, y, map(predictions, models.groups()), weights)
        result = LeftOut(sums, doubt, aside)
        self._result = result if self._result is None else self._result + result
        self._first += len(x)

    def is_finite(self) -> bool:
        """The first pass has seen these values."""
        return True

    def result(self) -> LeftOut | None:
        return self._result


def error_doubt(errors: Array, weights: Array, noise: Array, sizes: Array, relative_noise: Array) -> Array:
    """The doubt (alphas, t) in the squares of errors (m, alphas, t), each off by noise * sizes + relative_noise.

    Both noises are (m, alphas), and `sizes` is (alphas, t).
    """
    errors, weighted = np.abs(errors), weights[:, None] * noise
    absolute = sizes * (2 * np.einsum("ia,iat->at", weighted, errors) + sizes * (weighted * noise).sum(axis=0)[:, None])
    return absolute + 2 * np.einsum("ia,iat,iat->at", weights[:, None] * relative_noise, errors, errors)
