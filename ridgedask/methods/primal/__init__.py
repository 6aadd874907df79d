"""The primal: one pass sums XᵀX and Xᵀy over the rows, and a p x p system is solved."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ridgedask.methods.base import Fit, FitSpec, Job, Scored, SearchJob, SearchSpec
from ridgedask.methods.primal.fit import fit_from_float32, fit_primal, plan_primal, plan_tiled_primal
from ridgedask.methods.primal.refits import plan_tiled_primal_search, score_by_refits
from ridgedask.methods.primal.search import plan_primal_search, score_from_summaries
from ridgedask.model import Array
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule, choose_target_blocks


@dataclass(frozen=True)
class Primal:
    is_tiled: bool = False

    def plan(self, planner: Planner, spec: FitSpec) -> Schedule:
        if isinstance(spec, SearchSpec):
            return (plan_tiled_primal_search if self.is_tiled else plan_primal_search)(planner, spec)
        return choose_target_blocks(
            planner.shape[2], partial(plan_tiled_primal if self.is_tiled else plan_primal, planner, spec)
        )

    def fit(self, job: Job, alphas: Array) -> Fit:
        return (fit_from_float32 if "float32 summary" in job.schedule.passes else fit_primal)(job, alphas)

    def held_out(self, job: SearchJob) -> Iterator[Scored]:
        yield score_by_refits(job) if job.tiles else score_from_summaries(job)
