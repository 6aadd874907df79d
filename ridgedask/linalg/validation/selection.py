"""Gather the folds' scores, choose alpha, and tell whether rounding could have changed the choice."""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgedask.linalg.scores import Scoring
from ridgedask.model import Array

# Relative to y's variance for squared errors: the chosen alpha's true score is within the first of the
# best, and every score is right to the second.
CHOICE_TOLERANCE, SCORE_TOLERANCE = 1e-9, 1e-6


@dataclass(frozen=True)
class HeldOut:
    """The sums of one fold for every alpha, and the doubt (alphas, t) in their squared errors."""

    sums: Any
    doubt: Array
    variance: Array


class Scoreboard:
    """Mean scores (alphas, t) over `folds` folds, or (alphas, 1) for a score of all targets together."""

    def __init__(self, scoring: Scoring, alphas: int, targets: int, folds: int, per_target: bool) -> None:
        self._scoring, self._folds, self._per_target = scoring, folds, per_target
        width = 1 if scoring.counts_hits else targets
        self._scores, self._doubts, self._scale = np.zeros((alphas, width)), np.zeros((alphas, width)), np.zeros(width)

    def add(self, targets: slice, held_out: HeldOut) -> None:
        doubt, scale = self._in_units_of_the_score(held_out)
        if self._scoring.counts_hits:
            targets, doubt = slice(None), doubt.max(axis=1, keepdims=True)
        self._scores[:, targets] += self._scoring.value(held_out.sums) / self._folds
        self._doubts[:, targets] += doubt / self._folds
        self._scale[targets] += scale / self._folds

    def __add__(self, other: "Scoreboard") -> "Scoreboard":
        """The board of both sets of folds."""
        both = copy(self)
        both._scores, both._doubts = self._scores + other._scores, self._doubts + other._doubts
        both._scale = self._scale + other._scale
        return both

    def _in_units_of_the_score(self, held_out: HeldOut) -> tuple[Array, Array | float]:
        sums, variance = held_out.sums, held_out.variance
        doubt = np.where(variance > 0, held_out.doubt / sums.weight, 0.0)
        match self._scoring.name:
            case "r2":
                return doubt * sums.weight / np.where(sums.yy > 0, sums.yy, np.inf), 1.0
            case "neg_mean_squared_error":
                return doubt, variance
            case "neg_root_mean_squared_error" | "neg_mean_absolute_error":
                error = sums.squared / sums.weight
                return np.sqrt(error + doubt) - np.sqrt(error), np.sqrt(variance)
        # A count of hits moves only if a decision value lies that close to a tie.
        return doubt / np.where(variance > 0, variance, 1.0), 1e3 if self._scoring.counts_hits else 1.0

    def _pooled(self, values: Array) -> Array:
        return values if self._per_target else values.mean(axis=-1, keepdims=True)

    @property
    def scores(self) -> Array:
        """(alphas, t) with an alpha for each target, and otherwise (alphas, 1)."""
        return self._pooled(self._scores)

    def doubt(self) -> float:
        """0 if the tolerances surely hold, and otherwise the largest relative error that breaks them."""
        scores, doubts, scale = self.scores, self._pooled(self._doubts), self._pooled(self._scale)
        if not np.isfinite(scores).all() or np.isnan(doubts).any():
            return np.inf
        could_win = scores + doubts >= (scores - doubts).max(axis=0)
        size = np.maximum(scale, np.abs(scores))
        relative = doubts / np.where(size > 0, size, np.inf)
        return float(relative[relative > np.where(could_win, CHOICE_TOLERANCE, SCORE_TOLERANCE)].max(initial=0.0))
