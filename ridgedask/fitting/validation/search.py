"""What a cross-validated recipe is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgedask.fitting.job import Fit, Job
from ridgedask.graphs.passes import as_vector
from ridgedask.linalg.scores import Scoring
from ridgedask.linalg.validation.selection import Scoreboard
from ridgedask.model import Array
from ridgedask.planning.validation import Search, SearchSchedule
from ridgedask.sources.base import Source

NOT_ESCALATED = 'Use solver="auto", which validates again with QR factors when that is needed.'
NEARLY_SINGULAR = "Leave the smallest alphas out of the grid."


@dataclass(frozen=True)
class SearchJob(Job):
    """`labels` gives each row's label in `search.splits`. `alphas` is None for a grid from the spectrum."""

    schedule: SearchSchedule
    search: Search
    labels: Source | None
    alphas: Array | None
    scoring: Scoring
    per_target: bool
    scores_only: bool = False

    def scoreboard(self) -> Scoreboard:
        folds = len(self.search.splits.numbers) if self.search.splits else 1
        return Scoreboard(self.scoring, self.search.alphas, self.data.y.shape[1], folds, self.per_target)

    def fold_weights(self, weights: Array) -> list[tuple[Array, Array]]:
        """The training and test weights (n,) of each split, for a recipe that holds n rows anyway."""
        splits = self.search.splits
        if splits is None:
            return [(weights, weights)]
        labels = slice(None) if self.labels is None else self.runner.load(self.labels, slice(0, 1), as_vector)
        return [tuple(splits.counts(number)[:, labels] * weights) for number in splits.numbers]

    def best_alphas(self, alphas: Array, board: Scoreboard) -> Array:
        """One for each target. The first of equals wins."""
        return np.broadcast_to(alphas[board.scores.argmax(axis=0)], self.data.y.shape[1])

    def final(self, fit: Callable[[], Fit]) -> Fit | None:
        return None if self.scores_only else fit()

    @property
    def remedy(self) -> str:
        return NOT_ESCALATED if self.solver == "cholesky" else NEARLY_SINGULAR


@dataclass(frozen=True)
class Selection:
    """`scores` is (alphas, 1), or (alphas, t). `doubt` is 0 unless rounding may have changed the choice.

    It `is_suspect` if it has met what a huge value in X would cause, which `doubt` does not count.
    """

    fit: Fit | None
    alphas: Array
    scores: Array
    total_weight: float
    doubt: float
    remedy: str
    is_suspect: bool = False
