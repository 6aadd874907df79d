"""Exact leave-one-out in the primal: row i's error is its residual over 1 - h_i, with h the leverage.

Where h is nearly 1, `Design` takes 1 - h_i = |Q₂[i]|² instead, with Q₂ the orthogonal complement of the penalised
design. That sum cannot cancel.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.orthogonal import RowSpace, noise_level, row_space
from ridgedask.linalg.primal import Problem
from ridgedask.linalg.scores import Scoring
from ridgedask.linalg.systems import ROUNDING, RootSystem
from ridgedask.linalg.threads import threads_safe_for
from ridgedask.linalg.validation.folds import GramPath, Models, RootPath
from ridgedask.linalg.validation.grid import Basis
from ridgedask.model import Array

# Below this, 1 - h has lost too many digits. Leverages sum to at most p + 1, so few rows can get here.
LEAST_SLACK = 1e-3
# Where |Q₂[i]| is below this, the other rows may not determine the fit. Up to MOST_REFITS such rows are refitted.
LEAST_COMPLEMENT, MOST_REFITS = 1e-6, 64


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
    """The sums of the rows' leave-one-out predictions, and the error estimate (alphas, t) in their squared errors."""

    sums: Any
    error_estimate: Array
    aside: Rows

    def __add__(self, other: "LeftOut") -> "LeftOut":
        return LeftOut(self.sums + other.sums, self.error_estimate + other.error_estimate, self.aside + other.aside)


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
    def of(cls, problem: Problem, path: GramPath | RootPath, models: Models) -> "Hat":
        sizes = path.sizes(problem) if isinstance(path, GramPath) else None
        return cls(models, path.bases, problem.active, problem.fit_intercept / problem.moments.weight, sizes)

    def leverage(self, centred: Array) -> tuple[Array, Array]:
        """h / weight (m, alphas), and the square of each row's exposure to rounding in XᵀX."""
        if len(self.active) < centred.shape[1]:
            centred = centred[:, self.active]
        leverage, exposure = np.empty((2, len(centred), self.models.coef.shape[1]))
        for basis in self.bases:
            squares = centred @ basis.vectors
            squares *= squares
            weights = np.vstack([basis.gains, basis.gains**2 * (basis.exposure + basis.slack[:, None])])
            leverage[:, basis.eigenbasis.positions], exposure[:, basis.eigenbasis.positions] = np.hsplit(
                squares @ weights.T, 2
            )
        return leverage + self.mean_leverage, exposure


@checkpoint_key("LeaveOneOutScorer")
class LeaveOneOutScorer:
    """Costs 2 p² flops a row for each eigenbasis, and 2 p t for each alpha.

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
        weights, error_estimate = np.where(is_aside, 0.0, weights), np.zeros(models.coef.shape[1:])

        def predictions(alphas: slice) -> Array:
            """The leave-one-out predictions. Also fills in their error estimate."""
            errors = (y_centred - models.predict(centred, alphas)) / slack[:, alphas, None]
            if hat.sizes is not None:
                residual_noise = ROUNDING * np.sqrt(exposure[:, alphas] + hat.mean_leverage) / slack[:, alphas]
                slack_noise = ROUNDING * (1.0 + weights[:, None] * exposure[:, alphas]) / slack[:, alphas]
                error_estimate[alphas] = error_in_left_out_squares(
                    errors, weights, residual_noise, hat.sizes[alphas], slack_noise
                )
            return np.subtract(y_centred, errors, out=errors)

        sums = self._scoring.measure_about(models.y_mean, y, map(predictions, models.groups()), weights)
        result = LeftOut(sums, error_estimate, aside)
        self._result = result if self._result is None else self._result + result
        self._first += len(x)

    def is_finite(self) -> bool:
        """The first pass has already refused values that are not finite."""
        return True

    def result(self) -> LeftOut | None:
        return self._result


def error_in_left_out_squares(
    errors: Array, weights: Array, noise: Array, sizes: Array, relative_noise: Array
) -> Array:
    """The rounding (alphas, t) in the squares of errors (m, alphas, t), each off by noise * sizes + relative_noise.

    Both noises are (m, alphas), and `sizes` is (alphas, t).
    """
    errors, weighted = np.abs(errors), weights[:, None] * noise
    absolute = sizes * (2 * np.einsum("ia,iat->at", weighted, errors) + sizes * (weighted * noise).sum(axis=0)[:, None])
    return absolute + 2 * np.einsum("ia,iat,iat->at", weights[:, None] * relative_noise, errors, errors)


@dataclass(frozen=True)
class Design:
    """Weighted rows x (m, p) and y (m, t), centred if there is an intercept.

    `ones` (m,) is the intercept's column. The last rows are single samples, with the roots (k,) of their weights.
    """

    x: Array
    y: Array
    ones: Array | None
    roots: Array
    penalty: Array
    space: RowSpace

    def left_out(self, alphas: Array) -> tuple[Array, Array]:
        """The errors (k, alphas, t) of the single samples, and the error estimate (alphas, t) in their squares."""
        parts = [self._at(alpha) for alpha in alphas]
        return np.stack([errors for errors, _ in parts], axis=1), np.stack(
            [error_estimate for _, error_estimate in parts]
        )

    def _at(self, alpha: float) -> tuple[Array, Array]:
        first = len(self.x) - len(self.roots)
        complement = self._complement(alpha)
        projected, rows = complement.T @ self.y, complement[first:]
        norms = np.maximum(blas.column_norms(rows.T), blas.EPS)[:, None]
        errors = rows @ projected / norms**2
        noise = ROUNDING * (np.abs(errors) + blas.column_norms(projected) / norms) / norms
        lone = np.flatnonzero(norms < LEAST_COMPLEMENT).tolist()
        for row in lone if len(lone) <= MOST_REFITS else ():
            errors[row], noise[row] = self._refit(first + row, alpha), 0.0
        return errors / self.roots[:, None], (noise * (2 * np.abs(errors) + noise)).sum(axis=0)

    def _complement(self, alpha: float) -> Array:
        """The rows of Q₂ that belong to x."""
        basis, ridge = self.space.basis, np.sqrt(alpha * self.penalty)
        if basis is None:
            stacked = np.vstack([self.x, np.diag(ridge)])
        else:
            stacked = np.vstack([self.x @ basis, np.linalg.qr(ridge[:, None] * basis, mode="r")])
        if self.ones is not None:
            stacked = np.column_stack([np.append(self.ones, np.zeros(len(stacked) - len(self.x))), stacked])
        # Householder QR keeps the light rows accurate only if the heavy ones come first.
        order = np.argsort(-np.abs(stacked / blas.column_norms(stacked)).max(axis=1, initial=0.0), kind="stable")
        with threads_safe_for(len(stacked)):
            orthogonal = np.linalg.qr(stacked[order], mode="complete")[0]
        return orthogonal[np.argsort(order)[: len(self.x)], stacked.shape[1] :]

    def _refit(self, row: int, alpha: float) -> Array:
        others = np.arange(len(self.x)) != row
        x, y = self.x, self.y
        if self.ones is not None:
            ones = np.where(others, self.ones, 0.0)
            x, y = (each - np.outer(self.ones, ones @ each / (ones @ ones)) for each in (x, y))
        # A column that only this row varies is left with rounding of its whole size, so that is the scale.
        space = row_space(x[others], blas.column_norms(self.x), self.penalty, noise_level(*x.shape))
        if not space.rank:
            return y[row]
        system = RootSystem(x[others], self.penalty, space)
        return y[row] - x[row] @ system.solve(y[others], blas.column_squares(y), np.full(y.shape[1], alpha)).coef
