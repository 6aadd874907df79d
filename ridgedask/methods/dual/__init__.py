"""The dual: one pass sums XXᵀ over the columns, an n x n system is solved, and a second pass gives the coefficients."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ridgedask.methods.base import Fit, FitSpec, Job, Scored, SearchJob, SearchSpec
from ridgedask.methods.dual.fit import fit_dual, plan_dual, plan_tiled_dual
from ridgedask.methods.dual.search import DualSearch, plan_dual_search, plan_tiled_dual_search
from ridgedask.model import Array
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule, choose_target_blocks


@dataclass(frozen=True)
class Dual:
    is_tiled: bool = False

    def plan(self, planner: Planner, spec: FitSpec) -> Schedule:
        if isinstance(spec, SearchSpec):
            search = partial(plan_tiled_dual_search if self.is_tiled else plan_dual_search, planner, spec)
            return choose_target_blocks(planner.shape[2], search, spec.is_separable)
        return choose_target_blocks(
            planner.shape[2], partial(plan_tiled_dual if self.is_tiled else plan_dual, planner, spec)
        )

    def fit(self, job: Job, alphas: Array) -> Fit:
        return fit_dual(job, alphas)

    def held_out(self, job: SearchJob) -> Iterator[Scored]:
        yield DualSearch(job).scored()
