"""The candidates of a banded search, and the running best of each target."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ridgedask.errors import MemoryLimitError, SingularError
from ridgedask.linalg.validation.selection import SCORE_TOLERANCE, Details, Scoreboard, std_error
from ridgedask.methods.base import Fit, Scored, SearchJob, SearchSpec
from ridgedask.methods.ladder import Ladder, does_not_fit
from ridgedask.model import Array
from ridgedask.planning.passes import Planner

# A candidate's number, some targets, and its scores for those.
Boards = Iterable[tuple[int, slice, Scoreboard]]


@dataclass(frozen=True, kw_only=True)
class BandedSpec(SearchSpec):
    """`band_of` (p,) gives each feature's band, and each row of `candidates` (k, bands) a weight for each band."""

    band_of: Array
    candidates: Array

    @property
    def candidate_count(self) -> int:
        return len(self.candidates)

    @property
    def heaviest(self) -> Array:
        """Each band's largest weight. The automatic grid is made for these, since no candidate needs larger alphas."""
        return self.candidates.max(axis=0)

    def weighted(self, weights: Array) -> "BandedSpec":
        """With the penalties divided by `weights` (bands,). Unpenalised columns stay so even at a weight of 0."""
        objective, own = self.objective, weights[self.band_of]
        factors = np.ones(len(own)) if objective.penalty_factor is None else objective.penalty_factor
        factors = np.divide(factors, own, out=np.where(factors > 0, np.inf, 0.0), where=own > 0)
        return replace(self, objective=replace(objective, penalty_factor=factors))


@dataclass(frozen=True)
class BandedJob(SearchJob):
    spec: BandedSpec

    def weighted(self, weights: Array) -> "BandedJob":
        return replace(self, spec=self.spec.weighted(weights))

    def board_for(self, targets: int) -> Scoreboard:
        """Only a target's best score under each candidate is kept, so the others need only be known to lose."""
        return self.scoreboard(targets=targets, loser_tolerance=np.inf if self.spec.per_target else SCORE_TOLERANCE)


@dataclass(frozen=True, kw_only=True)
class BandedFit(Fit):
    """`winners` (t,) has each target's candidate, and `best_scores` each candidate's score at its best alpha.

    Those are (candidates, t), or (candidates, 1) if all targets share their penalties. `fold_scores` has the same for
    each fold that is recorded.
    """

    winners: Array
    best_scores: Array
    fold_scores: Array


def with_room_for_standings(planner: Planner, spec: BandedSpec) -> Planner:
    """The standings are held throughout, as are a few copies of a candidate's penalties."""
    _, p, t = planner.shape
    by_candidate = spec.candidate_count * (1 + spec.needs_details)
    return planner.keeping(8 * t * (by_candidate + 2 * spec.distinct_alphas + 8) * spec.per_target + 40 * p)


class _Leaders:
    """Each target's best candidate so far, its scores (alphas, t), and the share that it explains at the top alpha."""

    def __init__(self, alphas: int, targets: int) -> None:
        self.candidates, self.explained = np.zeros(targets, np.intp), np.full(targets, np.nan)
        self.scores = np.full((alphas, targets), -np.inf)

    def challenge(self, targets: slice, candidates: Array | int, scores: Array, explained: Array | float) -> None:
        """The first of equal candidates wins, in whatever order they come."""
        new, old = scores.max(axis=0), self.scores[:, targets].max(axis=0)
        wins = (new > old) | ((new == old) & (candidates < self.candidates[targets]))
        for held, values in ((self.candidates, candidates), (self.scores, scores), (self.explained, explained)):
            np.copyto(held[..., targets], values, where=wins)


class Standings:
    """Takes the candidates' scores as they come. Those that rounding may have spoilt are set apart, to be redone."""

    def __init__(self, job: BandedJob) -> None:
        self._job, spec = job, job.spec
        self._shape = spec.distinct_alphas, job.data.y.shape[1] if spec.per_target else 1
        self._sure, self._doubtful = _Leaders(*self._shape), _Leaders(*self._shape)
        self._best_scores = np.zeros((spec.candidate_count, self._shape[1]))
        # If all targets share their penalties, a candidate is judged only once all its blocks of targets are in.
        self._pooled = np.zeros((spec.candidate_count, spec.distinct_alphas, 1))
        # The folds' scores, or in their place the standard error of leave-one-out if `select` needs it.
        # The last axis has each target at its best alpha, or else the targets' mean at every alpha.
        layers = spec.recorded_folds or int(spec.needs_details)
        self._by_fold = np.zeros((layers, spec.candidate_count, self._shape[spec.per_target]))
        self.pending, self.error, self.is_suspect = list(range(spec.candidate_count)), 0.0, False

    def take(self, boards: Boards, get_alphas: Callable[[], Array]) -> bool:
        """The scores of the `pending` candidates. True if none is left in doubt."""
        self._doubtful.scores[:], self._pooled[self.pending], self.error = -np.inf, 0.0, 0.0
        self._by_fold[:, self.pending], doubted = 0.0, set()
        for candidate, targets, board in boards:
            if is_doubtful := board.error_estimate():
                doubted.add(candidate)
            self.error, scores = max(self.error, board.error_to_report()), board.scores
            details = board.details()
            by_fold = details.fold_scores if details.std_errors is None else details.std_errors[None]
            by_fold = np.empty((0, *scores.shape)) if by_fold is None else by_fold
            if self._job.spec.per_target:
                self._by_fold[:, candidate, targets] = by_fold[:, scores.argmax(axis=0), np.arange(scores.shape[1])]
                self._best_scores[candidate, targets] = scores.max(axis=0)
                leaders = self._doubtful if is_doubtful else self._sure
                leaders.challenge(targets, candidate, scores, board.explained(get_alphas()))
            else:
                share = (targets.stop - targets.start) / self._job.data.y.shape[1]
                self._pooled[candidate] += scores * share
                self._by_fold[:, candidate] += by_fold[..., 0] * share
        self.pending = sorted(doubted)
        return not doubted

    def settle(self, ladder: Ladder[Any], attempt: Callable[[], bool]) -> None:
        """Climb until an `attempt` leaves no doubt, or no stage is left."""
        try:
            ladder.climb(attempt, bool)
        except SingularError:
            if not ladder.refusal:
                raise
            remedy = does_not_fit("A further pass", ladder.refusal)
            raise MemoryLimitError(
                f"A candidate is singular to working precision at the smallest alpha. {remedy}"
            ) from None
        self._remedy = ladder.remedy("A further pass", self._job.search_remedy)

    def scored(self, alphas: Array, total_weight: float, fit: Callable[[Array, Array], Fit]) -> Scored:
        """`fit(winners, alphas)` fits all rows, with a candidate and an alpha for each target."""
        leaders, doubtful, whole = self._sure, self._doubtful, slice(None)
        leaders.challenge(whole, doubtful.candidates, doubtful.scores, doubtful.explained)
        if not self._job.spec.per_target:
            self._best_scores = self._pooled.max(axis=1)
            self._by_fold = np.take_along_axis(self._by_fold, self._pooled.argmax(axis=1)[None], axis=2)
            for candidate, scores in enumerate(self._pooled):
                leaders.challenge(whole, candidate, scores, np.nan)
        details, spec = Details(), self._job.spec
        if spec.select != "best":
            won = self._by_fold[:, leaders.candidates, np.arange(self._shape[1])]
            # Only the standard error at each target's best alpha is known, and no other is looked at.
            details = Details(std_errors=np.broadcast_to(std_error(won) if spec.splits else won, self._shape))

        def refit(chosen: Array) -> Fit:
            found = fit(winners := np.broadcast_to(leaders.candidates, len(chosen)), chosen)
            return BandedFit(
                found.model,
                found.diagnostics,
                winners=winners,
                best_scores=self._best_scores,
                fold_scores=self._by_fold[: spec.recorded_folds],
            )

        found = alphas, leaders.scores, refit, total_weight, self.error, self._remedy, self.is_suspect
        return Scored(*found, explained=leaders.explained, details=details)
