"""The restricted likelihood and GCV as functions of alpha, their optima, and the statistics at any alpha.

All are sums over a spectrum, which both forms give, so each alpha costs O(m) for a target.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ridgedask.linalg import blas
from ridgedask.model import Array

CRITERIA = ("reml", "gcv")
# This far beyond the spectrum, a fit is within 1e-8 of that at alpha = 0 or at infinity, and stands for it.
BEYOND = 1e8
# Each term of a criterion changes over about one unit of log alpha, so a grid of this step passes over no optimum.
STEP = 0.25
# These leave a bracket so short that a secant is exact to about 1e-11.
BISECTIONS = 16
# An optimum must beat the ends by more than rounding could.
TIE = 1e-12
# The search takes targets in groups of at most this many values, which stay in the cache.
GROUP_VALUES = 2**16


@dataclass(frozen=True)
class Spectrum:
    """Of `rows` rows with `fixed` fixed effects: the positive eigenvalues (m,), the squares (t, m) of their contrasts,
    and the sum (t,) of those that X cannot reach. Both are shares of the contrasts' `total` (t,).
    """

    values: Array
    squares: Array
    unexplained: Array
    total: Array
    rows: int
    fixed: int

    @classmethod
    def of(cls, values: Array, contrasts: Array, outside: Array, noise: Array, rows: int, fixed: int) -> "Spectrum":
        """For contrasts (len(values), t), and further squares `outside` (t,) them, which are zero within `noise`."""
        kept = np.zeros(len(values), bool)
        kept[np.argsort(-values)[: min(np.count_nonzero(values), rows - fixed)]] = True
        squares, unexplained = np.square(contrasts[kept].T, order="C"), outside + blas.column_squares(contrasts[~kept])
        unexplained[(unexplained <= noise) | (kept.sum() == rows - fixed)] = 0.0
        total = squares.sum(axis=1) + unexplained
        units = np.where(total > 0, total, 1.0)
        squares /= units[:, None]
        return cls(values[kept], squares, unexplained / units, total, rows, fixed)

    @property
    def spare(self) -> int:
        """The number of contrasts that X cannot reach."""
        return self.rows - self.fixed - len(self.values)

    def for_targets(self, targets: Array | slice) -> "Spectrum":
        parts = {name: getattr(self, name)[targets] for name in ("squares", "unexplained", "total")}
        return replace(self, **parts)


class _Residuals:
    """What a fit leaves, at alphas (t,), or at one alpha (1,) for all targets. Every sum has only positive terms."""

    def __init__(self, spectrum: Spectrum, alphas: Array) -> None:
        self._spectrum, sums = spectrum, spectrum.values + alphas[:, None]
        # The shares of each contrast that are fitted, and that are left.
        self._fitted, self._left = spectrum.values / sums, alphas[:, None] / sums
        self.edf, self.freedom = self._fitted.sum(axis=1), spectrum.spare + self._left.sum(axis=1)
        self.squares = spectrum.unexplained + self._weighed(self._left**2)

    def _weighed(self, weights: Array) -> Array:
        return np.einsum("...m,...m->...", self._spectrum.squares, weights)

    def loss(self, criterion: str) -> Array:
        """log GCV, or -2 log likelihood for each contrast, up to terms that do not depend on alpha."""
        spectrum = self._spectrum
        if criterion == "gcv":
            return np.log(self.squares / self.freedom**2)
        determinant = -np.log(self._left).sum(axis=1) / (spectrum.rows - spectrum.fixed)
        return np.log(spectrum.unexplained + self._weighed(self._left)) + determinant

    def slope(self, criterion: str) -> Array:
        """A positive multiple of the loss's derivative. Unlike differences of the loss, it keeps its digits far out."""
        change = self._fitted * self._left
        if criterion == "gcv":
            return self.freedom * self._weighed(change * self._left) - self.squares * change.sum(axis=1)
        return self.freedom * self._weighed(change) - self.squares * self.edf


def _zeros_of_slope(spectrum: Spectrum, criterion: str, lower: Array) -> Array:
    """For each target, the alpha between exp(lower) and exp(lower + STEP) at which the slope turns positive."""

    def slope(logs: Array) -> Array:
        return _Residuals(spectrum, np.exp(logs)).slope(criterion)

    for width in STEP / 2.0 ** np.arange(1, BISECTIONS + 1):
        lower = np.where(slope(lower + width) < 0, lower + width, lower)
    first, second = slope(lower), slope(lower + width)
    return np.exp(lower + width * np.nan_to_num(first / (first - second)).clip(0, 1))


def _best_in_group(spectrum: Spectrum, criterion: str) -> tuple[Array, Array]:
    values, unexplained = spectrum.values, spectrum.unexplained
    top, bottom = values.max() * BEYOND, values.min() / BEYOND
    # A nearly perfect fit has its optimum far below the spectrum, but under both criteria above this.
    lowest = min(bottom, values.min() * unexplained[unexplained > 0].min(initial=1.0) / (10 * spectrum.spare + 1))
    logs = np.arange(math.floor(math.log(max(lowest, 1e-300)) / STEP), math.ceil(math.log(top) / STEP)) * STEP
    falls = np.array([_Residuals(spectrum, np.exp([each])).slope(criterion) < 0 for each in logs])
    at_top, at_bottom = (_Residuals(spectrum, np.array([each])).loss(criterion) for each in (top, bottom))
    is_low = at_bottom < at_top - TIE
    alphas, edges, best = np.where(is_low, bottom, top), np.where(is_low, -1, 1), np.fmin(at_top, at_bottom) - TIE
    turns = falls[:-1] & ~falls[1:]
    # Each round refines one more local optimum of every target that has one left.
    while len(targets := np.flatnonzero(turns.any(axis=0))):
        places, own = turns[:, targets].argmax(axis=0), spectrum.for_targets(targets)
        turns[places, targets] = False
        found = _zeros_of_slope(own, criterion, logs[places])
        losses = _Residuals(own, found).loss(criterion)
        wins = losses < best[targets]
        alphas[targets[wins]], edges[targets[wins]], best[targets[wins]] = found[wins], 0, losses[wins]
    return alphas, edges


@np.errstate(divide="ignore", invalid="ignore")
def best_alphas(spectrum: Spectrum, criterion: str, signal: float) -> tuple[Array, Array]:
    """Each target's alpha (t,), and its edge (t,): -1 if the optimum is at zero, 1 if at infinity, and otherwise 0.

    Where the penalised features add nothing to the fixed effects, only their `signal` says what a huge alpha is.
    """
    count = len(spectrum.total)
    if not len(spectrum.values):
        return np.full(count, BEYOND * (signal or 1.0)), np.ones(count)
    groups = blas.spans(count, max(GROUP_VALUES // (len(spectrum.values) + 64), 1))
    alphas, edges = np.hstack([_best_in_group(spectrum.for_targets(each), criterion) for each in groups])
    return alphas, edges


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def statistics(spectrum: Spectrum, alphas: Array, signal: float) -> dict[str, Array]:
    """The fields of `statistics_` (t,). `signal` sums each penalised feature's variance over its penalty."""
    residuals, contrasts, total = _Residuals(spectrum, alphas), spectrum.rows - spectrum.fixed, spectrum.total
    variance = total * residuals.squares / residuals.freedom
    constant = 1 + np.log(2 * np.pi * total / np.float64(contrasts))
    return {
        "edf": spectrum.fixed + residuals.edf,
        "residual_variance": variance,
        "coef_variance": variance / alphas,
        "heritability": np.where(total > 0, signal / (signal + alphas), np.nan),
        "log_likelihood": -contrasts / 2 * (constant + residuals.loss("reml")),
        "gcv": spectrum.rows * variance / residuals.freedom,
    }
