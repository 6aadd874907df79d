"""The passes that parts share. They all see the same X, since its gaps are filled without regard to y.

In the dual each part's kernel is a block of one kernel, and one pass gives all their coefficients. In the primal each
part needs a summary of its own, but one read of X gives them all.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ridgedask.errors import InputError, MemoryLimitError
from ridgedask.graphs.passes import Pass, as_it_is
from ridgedask.graphs.runner import Runner
from ridgedask.keys import checkpoint_key
from ridgedask.linalg.accumulate import SlabBuffer, summary_accumulator
from ridgedask.linalg.products import SymmetricProduct
from ridgedask.linalg.validation.folds import Parts
from ridgedask.methods.base import Fit, FitSpec, Job, Method, SearchSpec
from ridgedask.methods.driver import AnyJob, job_for
from ridgedask.methods.dual.fit import fit_blocks, target_loader
from ridgedask.methods.dual.stages import DualStage, dual_ladder, view_for
from ridgedask.methods.ladder import Ladder
from ridgedask.methods.linear import Linear
from ridgedask.methods.missing.parts import Part
from ridgedask.methods.primal.passes import plan_summaries
from ridgedask.methods.weights import times_weights
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, regular_edges
from ridgedask.planning.schedule import Schedule, Step
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import Dataset, checked_weights
from ridgedask.sources.views.columns import ColumnSubset


@checkpoint_key("any_presence")
def _any_presence(y: Array) -> Array:
    return np.count_nonzero(~np.isnan(y), axis=1)[:, None] > 0


def joint_part(data: Dataset, parts: list[Part]) -> Part:
    """The targets of all the parts of `data`, with their gaps, on the rows that any of them has."""
    targets = np.sort(np.concatenate([part.targets for part in parts]))
    y = data.y if len(targets) == data.y.shape[COLUMNS] else ColumnSubset(data.y, targets)
    joint = Dataset(parts[0].data.x, y, times_weights(data, data.y, _any_presence))
    return Part(joint, targets, max(part.rows for part in parts))


def joint_job(method: Method, data: Dataset, parts: list[Part], spec: FitSpec, runner: Runner) -> Job | None:
    """One job for all the parts of `data`, if they can share its passes. Reads no chunk of X."""
    if len(parts) < 2 or not isinstance(method, Linear):
        return None
    joint = joint_part(data, parts)
    # Whatever is wrong with all the parts is reported for one of them, when that is planned alone.
    with suppress(InputError, MemoryLimitError):
        job = job_for(method, joint.data, replace(joint.spec(spec), row_sets=len(parts)), runner)
        schedule = job.schedule
        if schedule.passes.keys() == {"summary"} and len(job.blocks) == 1 and not isinstance(spec, SearchSpec):
            return replace(job, schedule=_with_a_summary_each(schedule, spec, parts))
        has_kernel = schedule.form == "dual" and schedule.passes.keys() & {"kernel", "tiles"}
        if not has_kernel or spec.objective.standardize or spec.is_orthogonal:
            return None
        # Tiles are slower and have fewer stages, so the room that sharing takes must not be what calls for them.
        if not schedule.tiling or job_for(method, parts[0].data, parts[0].spec(spec), runner).schedule.tiling:
            return job
    return None


def _given(job: AnyJob, joint: Job, gathered: object, held_bytes: int) -> AnyJob:
    """A part's job on the schedule of the `joint` one, whose first pass has left `held_bytes` in this process."""
    planner = replace(job.schedule.planner, kept=joint.schedule.planner.kept + held_bytes)
    schedule = replace(joint.schedule, planner=planner, targets=regular_edges(planner.shape[2], joint.blocks[0].stop))
    return replace(job, schedule=schedule, tiles=joint.tiles, gathered=gathered)


class SharedKernel:
    """The kernel of a joint search, for one imputation of X at a time. It is formed when it is first needed."""

    def __init__(self, joint: Job) -> None:
        self._joint, self._held = joint, list[Ladder[DualStage]]()

    def _ladder(self, x: Source) -> Ladder[DualStage]:
        if not self._held:
            job = replace(self._joint, data=replace(self._joint.data, x=x))
            weights = job.load_weights()
            self._held.append(dual_ladder(job, view_for(job, weights, weights > 0)))
        return self._held[0]

    def release(self) -> None:
        """Before X is imputed with other means."""
        self._held.clear()

    def given_to(self, job: AnyJob) -> AnyJob:
        held_bytes = 0 if self._joint.tiles else 8 * job.data.x.shape[0] ** 2
        return _given(job, self._joint, self._ladder(job.data.x).state, held_bytes)

    def fit(self, alphas: Array) -> Fit:
        return fit_blocks(self._joint, self._ladder(self._joint.data.x), target_loader(self._joint), alphas)


def _summary_bytes(joint: Schedule, parts: int) -> int:
    _, p, t = joint.planner.shape
    return 8 * (p + 17) * (parts * (p + 4) + t)


def _with_a_summary_each(joint: Schedule, spec: FitSpec, parts: list[Part]) -> Schedule:
    """Raises MemoryLimitError if they do not fit together. Then p is large, and reading X is the least of the work."""
    planner, held = joint.planner, _summary_bytes(joint, len(parts))
    client_bytes = planner.client_peak(joint.client_bytes - planner.kept + held, "A summary for each set of rows")
    # A summary has only its own targets, but a task reads all of them.
    reading, widest = replace(planner, companions=(*planner.companions, planner.y)), max(len(p.targets) for p in parts)
    sweep = plan_summaries(reading, "qr" if spec.is_orthogonal else "gram", widest, len(parts))
    return replace(joint, passes={"summary": Step(sweep)}, client_bytes=client_bytes)


@checkpoint_key("SummaryForEachPart")
class _SummaryForEachPart:
    """`targets` lists each part's columns of y. A row has no weight in the summary of a part that lacks it."""

    def __init__(
        self,
        kind: str,
        features: int,
        targets: list[Array],
        is_sparse: bool,
        rows: slice,
        product: type[SymmetricProduct],
    ) -> None:
        self._targets, buffer = targets, SlabBuffer()
        self._summaries = [summary_accumulator(kind, features, len(own), buffer, is_sparse, product) for own in targets]

    def add(self, x: Array, y: Array, weights: Array | None) -> None:
        for own, summary in zip(self._targets, self._summaries, strict=True):
            present = ~np.isnan(y[:, own[0]]) * (1.0 if weights is None else weights)
            summary.add(x, np.nan_to_num(y[:, own]), present)

    def is_finite(self) -> bool:
        return all(summary.is_finite() for summary in self._summaries)

    def result(self) -> Parts:
        return Parts(enumerate(summary.result() for summary in self._summaries))


class SharedSummaries:
    """Takes the pass of a joint job in the primal, and hands its summaries to the parts' jobs in their order."""

    def __init__(self, joint: Job, data: Dataset, parts: list[Part]) -> None:
        sweep, x = joint.schedule.sweep("summary"), joint.data.x
        kind, targets = "qr" if joint.spec.is_orthogonal else "gram", [part.targets for part in parts]
        start = partial(_SummaryForEachPart, kind, x.shape[1], targets, bool(sweep.nonzeros), product=sweep.product)
        companions: Any = [(data.y, data.y.whole[COLUMNS], as_it_is), (data.weights, slice(0, 1), checked_weights)]
        self._joint, self._left = joint, joint.runner.reduce(Pass(sweep, x, start, companions))

    def given_to(self, job: Job) -> Job:
        summary = self._left.pop(min(self._left))
        return _given(job, self._joint, summary, _summary_bytes(self._joint.schedule, len(self._left)))
