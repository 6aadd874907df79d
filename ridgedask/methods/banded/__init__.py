"""Banded ridge: a search over weights for bands of features, each candidate with the whole grid of alphas.

A candidate is an ordinary ridge problem whose penalty factors are divided by its weights. So it is scored and fitted
by the code of the primal or the dual, from what one pass has gathered for all candidates. The driver is given one
table, in which each target has the scores of its own best candidate.
"""

from collections.abc import Iterator

from ridgedask.errors import MemoryLimitError
from ridgedask.methods.banded.dual import BandedDualSearch, plan_banded_dual
from ridgedask.methods.banded.primal import score_candidates
from ridgedask.methods.banded.standings import BandedJob, BandedSpec, with_room_for_standings
from ridgedask.methods.base import FitSpec, Scored, SearchJob
from ridgedask.methods.dual import Dual
from ridgedask.methods.primal import Primal
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule

NO_TILES = "Banded ridge has no tiled form."


class BandedPrimal(Primal):
    def plan(self, planner: Planner, spec: FitSpec) -> Schedule:
        assert isinstance(spec, BandedSpec)
        if self.is_tiled:
            raise MemoryLimitError(NO_TILES)
        return super().plan(with_room_for_standings(planner, spec), spec)

    def held_out(self, job: SearchJob) -> Iterator[Scored]:
        yield score_candidates(BandedJob(**vars(job)))


class BandedDual(Dual):
    def plan(self, planner: Planner, spec: FitSpec) -> Schedule:
        assert isinstance(spec, BandedSpec)
        if self.is_tiled:
            raise MemoryLimitError(NO_TILES)
        return plan_banded_dual(with_room_for_standings(planner, spec), spec)

    def held_out(self, job: SearchJob) -> Iterator[Scored]:
        yield BandedDualSearch(BandedJob(**vars(job))).scored()
