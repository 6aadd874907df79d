"""Gather the folds' scores, choose alpha, and tell whether rounding could have changed the choice."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgedask.linalg.scores import Scoring, explained_variance
from ridgedask.linalg.validation.rows import ByTarget, RowSums
from ridgedask.model import Array

# How far rounding may move the scores of alphas that compete for the win, that of a clear winner, and any other.
# For squared errors they are relative to y's variance.
CHOICE_TOLERANCE, BEST_TOLERANCE, SCORE_TOLERANCE = 1e-9, 1e-8, 1e-6
SELECTIONS = ("best", "one_std_error")


@dataclass(frozen=True)
class HeldOut:
    """The sums of one fold for every alpha, and the error estimate (alphas, t) in their squared errors."""

    sums: Any
    error_estimate: Array


@dataclass(frozen=True)
class Details:
    """What lies behind the mean scores (alphas, t or 1), as far as it is kept.

    `fold_scores` is (folds, alphas, t or 1), with NaN for a fold that tested nothing. Leave-one-out has instead the
    scores' `std_errors` over the rows, and the rows' `results` (n, t, alphas).
    """

    fold_scores: Array | None = None
    std_errors: Array | None = None
    results: Array | None = None


def std_error(by_fold: Array) -> Array:
    """That of the mean over the first axis, without the folds that are NaN. It overwrites `by_fold`."""
    by_fold -= np.nanmean(by_fold, axis=0)
    folds = np.count_nonzero(~np.isnan(by_fold), axis=0)
    return np.hypot.reduce(np.nan_to_num(by_fold, copy=False), axis=0) / np.sqrt(folds * (folds - 1))


def choose(select: str, alphas: Array, scores: Array, details: Details) -> Array:
    """The position of the chosen alpha for each column of `scores`. The first of equals wins."""
    best, columns = scores.argmax(axis=0), np.arange(scores.shape[1])
    if select == "best":
        return best
    if details.fold_scores is None:
        assert details.std_errors is not None
        margin = details.std_errors[best, columns]
    else:
        margin = std_error(details.fold_scores[:, best, columns])
    is_within = scores >= scores[best, columns] - margin
    return np.where(is_within, alphas[:, None], -1.0).argmax(axis=0)


class Scoreboard:
    """Mean scores (alphas, t) over `folds` folds, or (alphas, 1) for a score of all targets together.

    The scores of alphas that surely lose may be off by `loser_tolerance`. If one that is larger than the best may be
    chosen, give the `grid`, or its ranks. The folds that have a number below `recorded` also keep their own scores.
    """

    def __init__(
        self,
        scoring: Scoring,
        alphas: int,
        targets: int,
        folds: int,
        per_target: bool,
        loser_tolerance: float = SCORE_TOLERANCE,
        *,
        recorded: int = 0,
        grid: Array | None = None,
    ) -> None:
        self._scoring, self._folds, self._per_target = scoring, folds, per_target
        width = 1 if scoring.counts_hits else targets
        self._scores, self._error_estimates, self._scale = (
            np.zeros((alphas, width)),
            np.zeros((alphas, width)),
            np.zeros(width),
        )
        self._explained, self._loser_tolerance, self.is_suspect = np.zeros((alphas, width)), loser_tolerance, False
        # Without an alpha for each target, these are sums over the targets.
        self._by_fold = np.zeros((recorded, alphas, width if per_target else 1))
        self._is_tested, self._grid = np.zeros(recorded, bool), grid
        self._std_errors: Array | None = None

    @classmethod
    def of_call(cls, scoring: Scoring, alphas: int, targets: int, folds: int, kept: ByTarget | None) -> "Scoreboard":
        """For the `totals` of a task that scores several folds, and numbers them from 0."""
        return cls(scoring, alphas, targets, 1, kept == "each", recorded=folds if kept else 0)

    def add(self, targets: slice, held_out: HeldOut, variance: Array, fold: int = 0) -> None:
        """`variance` (t,) is that of the training targets about their mean, even without an intercept."""
        score, rows = self._scoring.score, held_out.sums if isinstance(held_out.sums, RowSums) else None
        sums = rows.sums if rows else held_out.sums
        error_estimate, scale = score.error_estimate(
            sums, np.where(variance > 0, held_out.error_estimate / sums.weight, 0.0), variance
        )
        if self._scoring.counts_hits:
            error_estimate, explained = error_estimate.max(axis=1, keepdims=True), np.array(np.nan)
        else:
            explained = np.where(sums.yy > 0, explained_variance(sums), np.nan)
        scores = score.value(sums)
        std_errors = rows.std_errors(scores) if rows and getattr(self._scoring, "losses", None) else None
        self.include(targets, scores, error_estimate, scale, explained, std_errors=std_errors, folds=[fold])

    @property
    def totals(self) -> tuple[Any, ...]:
        """All that was added, for another board to `include`."""
        return self._scores, self._error_estimates, self._scale, self._explained, self._by_fold, self._std_errors

    def include(
        self,
        targets: slice,
        scores: Array,
        error_estimates: Array,
        scale: Array | float,
        explained: Array,
        by_fold: Any = None,
        std_errors: Array | None = None,
        *,
        folds: Sequence[int],
    ) -> None:
        """Sums over the `folds` of these numbers. `by_fold` is needed only if they are several."""
        targets = slice(None) if self._scoring.counts_hits else targets
        self._scores[:, targets] += scores
        self._error_estimates[:, targets] += error_estimates
        self._scale[targets] += scale
        self._explained[:, targets] += explained
        if std_errors is not None:
            self._std_errors = np.zeros(self._scores.shape) if self._std_errors is None else self._std_errors
            self._std_errors[:, targets] = std_errors
        if not len(self._by_fold):
            return
        for fold, own in zip(folds, [scores] if len(folds) == 1 else by_fold, strict=True):
            self._is_tested[fold] = True
            if self._per_target:
                self._by_fold[fold, :, targets] += own
            else:
                self._by_fold[fold] += own.sum(axis=1, keepdims=True)

    def details(self, results: Array | None = None) -> Details:
        """Once all is added."""
        by_fold = self._by_fold if self._per_target else self._by_fold / self._scores.shape[1]
        by_fold[~self._is_tested] = np.nan
        # The targets that share an alpha also share the standard error of their mean.
        std_errors = self._std_errors if self._std_errors is None or self._per_target else self._std_errors[:, :1]
        return Details(by_fold if len(by_fold) else None, std_errors, results)

    def __add__(self, other: "Scoreboard") -> "Scoreboard":
        """The board of both sets of folds."""
        both = copy(self)
        both._scores, both._error_estimates = (
            self._scores + other._scores,
            self._error_estimates + other._error_estimates,
        )
        both._scale, both.is_suspect = self._scale + other._scale, self.is_suspect or other.is_suspect
        both._explained = self._explained + other._explained
        both._by_fold, both._is_tested = self._by_fold + other._by_fold, self._is_tested | other._is_tested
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
        for_losers: Any = self._loser_tolerance
        if self._grid is not None:
            is_larger = self._grid[:, None] >= np.where(could_win, self._grid[:, None], np.inf).min(axis=0)
            for_losers = np.where(is_larger, best_tolerance, for_losers)
        return float(relative[relative > np.where(could_win, tolerance, for_losers)].max(initial=0.0))
