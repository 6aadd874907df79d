"""Gather the folds' scores, choose alpha, and tell whether rounding could have changed the choice."""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgedask.linalg.scores import Scoring, explained_variance
from ridgedask.model import Array

# How far rounding may move the scores of alphas that compete for the win, that of a clear winner, and any other.
# For squared errors they are relative to y's variance.
CHOICE_TOLERANCE, BEST_TOLERANCE, SCORE_TOLERANCE = 1e-9, 1e-8, 1e-6


@dataclass(frozen=True)
class HeldOut:
    """The sums of one fold for every alpha, and the error estimate (alphas, t) in their squared errors."""

    sums: Any
    error_estimate: Array


class Scoreboard:
    """Mean scores (alphas, t) over `folds` folds, or (alphas, 1) for a score of all targets together.

    The scores of alphas that surely lose may be off by `loser_tolerance`.
    """

    def __init__(
        self,
        scoring: Scoring,
        alphas: int,
        targets: int,
        folds: int,
        per_target: bool,
        loser_tolerance: float = SCORE_TOLERANCE,
    ) -> None:
        self._scoring, self._folds, self._per_target = scoring, folds, per_target
        width = 1 if scoring.counts_hits else targets
        self._scores, self._error_estimates, self._scale = (
            np.zeros((alphas, width)),
            np.zeros((alphas, width)),
            np.zeros(width),
        )
        self._explained, self._loser_tolerance, self.is_suspect = np.zeros((alphas, width)), loser_tolerance, False

    def add(self, targets: slice, held_out: HeldOut, variance: Array) -> None:
        """`variance` (t,) is that of the training targets about their mean, even without an intercept."""
        score, sums = self._scoring.score, held_out.sums
        error_estimate, scale = score.error_estimate(
            sums, np.where(variance > 0, held_out.error_estimate / sums.weight, 0.0), variance
        )
        if self._scoring.counts_hits:
            error_estimate, explained = error_estimate.max(axis=1, keepdims=True), np.array(np.nan)
        else:
            explained = np.where(sums.yy > 0, explained_variance(sums), np.nan)
        self.include(targets, score.value(sums), error_estimate, scale, explained)

    @property
    def totals(self) -> tuple[Array, ...]:
        """All that was added, for another board to `include`."""
        return self._scores, self._error_estimates, self._scale, self._explained

    def include(
        self, targets: slice, scores: Array, error_estimates: Array, scale: Array | float, explained: Array
    ) -> None:
        targets = slice(None) if self._scoring.counts_hits else targets
        self._scores[:, targets] += scores
        self._error_estimates[:, targets] += error_estimates
        self._scale[targets] += scale
        self._explained[:, targets] += explained

    def __add__(self, other: "Scoreboard") -> "Scoreboard":
        """The board of both sets of folds."""
        both = copy(self)
        both._scores, both._error_estimates = (
            self._scores + other._scores,
            self._error_estimates + other._error_estimates,
        )
        both._scale, both.is_suspect = self._scale + other._scale, self.is_suspect or other.is_suspect
        both._explained = self._explained + other._explained
        return both

    def _pooled(self, values: Array) -> Array:
        """Sums are divided only here, as in scikit-learn, so that equal counts of hits tie as they do there."""
        return (values if self._per_target else values.mean(axis=-1, keepdims=True)) / self._folds

    @property
    def scores(self) -> Array:
        """(alphas, t) with an alpha for each target, and otherwise (alphas, 1)."""
        return self._pooled(self._scores)

    def explained(self, alphas: Array) -> Array:
        """The share of each target's held-out variance that the largest alpha explains. NaN if it has none."""
        return self._explained[alphas.argmax()] / self._folds

    def error_estimate(self, any_could_win: bool = False) -> float:
        """0 if the tolerances surely hold, and otherwise the largest relative error that breaks them."""
        return self._error_estimate(any_could_win, BEST_TOLERANCE)

    def error_to_report(self) -> float:
        """The estimate to warn of. A clear winner whose score lacks a few digits is worth a pass, but no warning."""
        return self._error_estimate(False, SCORE_TOLERANCE)

    def _error_estimate(self, any_could_win: bool, best_tolerance: float) -> float:
        scores, error_estimates, scale = self.scores, self._pooled(self._error_estimates), self._pooled(self._scale)
        if not np.isfinite(scores).all() or np.isnan(error_estimates).any():
            return np.inf
        could_win = (scores + error_estimates >= (scores - error_estimates).max(axis=0)) | any_could_win
        size = np.maximum(scale, np.abs(scores))
        relative = error_estimates / np.where(size > 0, size, np.inf)
        tolerance = np.where(could_win.sum(axis=0) > 1, CHOICE_TOLERANCE, best_tolerance)
        return float(relative[relative > np.where(could_win, tolerance, self._loser_tolerance)].max(initial=0.0))
