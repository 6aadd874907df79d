"""What leave-one-out can keep of the single rows: their results, and the standard error of their mean score."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ridgedask.keys import checkpoint_key
from ridgedask.linalg.moments import Mean
from ridgedask.linalg.scores import TOP_K, Scoring
from ridgedask.model import Array

# Whether a figure is kept for each target, or only for their mean.
ByTarget = Literal["each", "pooled"]
# The scores that are a mean over the rows: of this power of each row's error, or of its hit.
ERROR_POWERS, MEAN_HITS = {"neg_mean_squared_error": 2, "neg_mean_absolute_error": 1}, ("accuracy", TOP_K)


@dataclass(frozen=True)
class RowSums:
    """A score's own `sums` over `count` rows that have weight, and the weighted `norms` (alphas, t or 1) of their
    losses. `results` has an array (m, t, alphas) for each slab in turn.
    """

    sums: Any
    count: int
    norms: Array | None
    results: list[Array]

    def __add__(self, other: "RowSums") -> "RowSums":
        norms = None if self.norms is None or other.norms is None else np.hypot(self.norms, other.norms)
        return RowSums(self.sums + other.sums, self.count + other.count, norms, self.results + other.results)

    def std_errors(self, scores: Array) -> Array:
        """As in glmnet: the root of the weighted variance of the rows' losses over count - 1."""
        # A hit is 0 or 1, and so its own square.
        root = np.sqrt(scores) if self.norms is None else self.norms / np.sqrt(self.sums.weight)
        mean = np.abs(scores if scores.shape == root.shape else scores.mean(axis=1, keepdims=True))
        return np.sqrt(np.maximum(root - mean, 0.0) / (self.count - 1)) * np.sqrt(root + mean)


@checkpoint_key("RowScoring")
@dataclass(frozen=True, kw_only=True)
class RowScoring(Scoring):
    """Gives `RowSums`: with the norms of the rows' `losses`, and with their `results`, if those are asked for."""

    losses: ByTarget | None
    results: Literal["squares", "predictions"] | None

    @property
    def blank(self) -> float:
        """The result of a row that has no weight. Squares are weighted, as in scikit-learn."""
        return 0.0 if self.results == "squares" else np.nan

    def measure_about(self, mean: Mean, y: Array, groups: Iterable[Array], weights: Array | None) -> RowSums:
        own, norms, results = np.ones(len(y)) if weights is None else weights, [], []
        roots, centred = np.sqrt(own)[:, None, None], mean.subtract_from(y)[:, None]

        def noted() -> Iterator[Array]:
            for fitted in groups:
                if self.losses and not self.counts_hits:
                    losses = np.abs(np.where(roots > 0, centred - fitted, 0.0)) ** ERROR_POWERS[self.name]
                    losses = losses.mean(axis=2, keepdims=True) if self.losses == "pooled" else losses
                    # Unlike a sum of fourth powers, this neither overflows nor underflows.
                    norms.append(np.hypot.reduce(roots * losses, axis=0))
                    del losses
                if self.results:
                    values = (roots * (centred - fitted)) ** 2 if self.results == "squares" else fitted + mean.value
                    values[own == 0] = self.blank
                    results.append(values.transpose(0, 2, 1))
                yield fitted

        sums = super().measure_about(mean, y, noted(), weights)
        joined = [np.concatenate(results, axis=2)] if results else []
        return RowSums(sums, int(np.count_nonzero(own)), np.vstack(norms) if norms else None, joined)
