"""Conjugate gradients: each step is a pass over X, no matrix is formed, and the residual bounds the error.

`DirectOrIterative` takes them when they are asked for, or when a direct fit would be refused or far slower.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ridgedask.errors import InputError, MemoryLimitError
from ridgedask.methods.banded.standings import BandedSpec
from ridgedask.methods.base import Fit, FitSpec, Job, Scored, SearchJob, SearchSpec
from ridgedask.methods.driver import job_for, started
from ridgedask.methods.iterative.schedule import PATIENCE, IterativeSchedule, expected_steps, plan_iterations
from ridgedask.methods.iterative.solver import IterativeSolver, StalledError
from ridgedask.methods.linear import EIGENBASIS_FLOPS, Linear
from ridgedask.model import Array
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule, planned
from ridgedask.planning.sweep import FLOPS

# Tiles give way if they would take this many times as long, and a central fit gets a note at the second ratio.
MUCH_SLOWER, FAR_SLOWER = 3, 5
# A direct fit that takes under these seconds is never compared.
LEAST_SECONDS = 2.0
# The residual must fall to a tenth about this many times. With tiles to fall back to, it gets their time for that.
DECADES, LEAST_PATIENCE = 10, 30


def obstacle(spec: FitSpec) -> str | None:
    """Why conjugate gradients cannot do this fit, if they cannot, as the end of a sentence about them."""
    if option := spec.variance_option or ("positive=True" if spec.positive else None):
        return f"cannot do {option}, which has no iterative form."
    if isinstance(spec, BandedSpec):
        return "cannot search the penalties of bands."
    if isinstance(spec, SearchSpec) and spec.folds is None:
        return "cannot do leave-one-out, only folds such as cv=5."
    alphas = spec.grid if isinstance(spec, SearchSpec) else spec.alphas
    if alphas is not None and not alphas.all():
        return "cannot take an alpha of 0, since only the penalty bounds the error. Use alphas above 0."
    return None


def _direct_seconds(schedule: Schedule, spec: FitSpec) -> float:
    """The passes and the factorisations."""
    resources, side = schedule.planner.resources, schedule.planner.shape[schedule.form == "primal"]
    if tiling := schedule.tiling:
        return schedule.seconds + tiling.factorisations * tiling.flops / FLOPS / resources.processes / resources.threads
    cubes = spec.fold_count * EIGENBASIS_FLOPS if isinstance(spec, SearchSpec) else 1 / 3
    return schedule.seconds + cubes * side**3 / FLOPS / resources.client_threads


def _instead_of_refusal(planner: Planner, spec: FitSpec, refused: MemoryLimitError) -> Schedule:
    try:
        schedule = planned(partial(plan_iterations, spec), planner)
    except MemoryLimitError as also:
        causes = {getattr(each, "cause", None) for each in refused.args}
        # A limit that only conjugate gradients would fit is no help to a fit that they cannot do.
        if obstacle(spec) or getattr(also.args[0], "cause", "") in causes:
            raise refused from None
        raise MemoryLimitError(*refused.args, "Conjugate gradients do not fit either.", *also.args) from None
    if reason := obstacle(spec):
        raise MemoryLimitError(*refused.args, f"Conjugate gradients would fit, but {reason}") from None
    return replace(schedule, reason="conjugate gradients need no matrix, and a direct fit does not fit the limit")


def _instead_if_faster(planner: Planner, spec: FitSpec, direct: Schedule) -> Schedule:
    """A central fit stays, since `partial_fit` may follow it."""
    seconds = _direct_seconds(direct, spec)
    if seconds < LEAST_SECONDS or obstacle(spec):
        return direct
    try:
        schedule = plan_iterations(spec, planner)
    except MemoryLimitError:
        return direct
    if (ratio := seconds / schedule.seconds) < (MUCH_SLOWER if direct.tiling else FAR_SLOWER):
        return direct
    gain = f"about {float(f'{ratio:.1g}'):,.0f} times as fast"
    if direct.tiling is None:
        note = f'solver="cg" may be {gain}, unless alpha is tiny. partial_fit cannot follow it.'
        return replace(direct, notes=[*direct.notes, note])
    affordable = ratio * expected_steps(*planner.shape[:2]) / DECADES
    return replace(
        schedule,
        reason=f"conjugate gradients should be {gain} as tiles, which follow if they stall",
        patience=int(np.clip(affordable, LEAST_PATIENCE, PATIENCE)),
        falls_back=True,
    )


class DirectOrIterative(Linear):
    def plan(self, planner: Planner, spec: FitSpec) -> Schedule:
        if spec.solver == "cg":
            if reason := obstacle(spec):
                raise InputError(f'solver="cg" {reason} The default solver has no such limit.')
            return replace(planned(partial(plan_iterations, spec), planner), reason='solver="cg" was asked for')
        try:
            direct = super().plan(planner, spec)
        except MemoryLimitError as refused:
            if spec.solver != "auto" or spec.positive:
                raise
            return _instead_of_refusal(planner, spec, refused)
        return _instead_if_faster(planner, spec, direct) if spec.solver == "auto" else direct

    def fit(self, job: Job, alphas: Array) -> Fit:
        if not isinstance(job.schedule, IterativeSchedule):
            return super().fit(job, alphas)
        with suppress(StalledError):
            return IterativeSolver(job).fit(alphas)
        return _directly(job, replace(job.spec, alphas=alphas))

    def held_out(self, job: SearchJob) -> Iterator[Scored]:
        if not isinstance(job.schedule, IterativeSchedule):
            yield from super().held_out(job)
            return
        # The list is the only reference to the solver, so that its memory is free before any direct fit begins.
        solvers: list[IterativeSolver] = []

        def refit(alphas: Array) -> Fit:
            with suppress(StalledError):
                return solvers.pop().fit(alphas)
            return _directly(job, job.spec.chosen(0, alphas))

        with suppress(StalledError):
            solvers.append(IterativeSolver(job))
            yield replace(solvers[0].scored(job), refit=refit)
            return
        solvers.clear()
        direct = job_for(Linear(), job.data, job.spec, job.runner)
        assert isinstance(direct, SearchJob)
        with started(direct) as direct:
            for scored in super().held_out(direct):
                # The tiles go when this loop ends, so the final fit must come first.
                yield replace(scored, refit=partial(_after_stall, direct, scored.refit), holds_memory=True)


def _after_stall(direct: Job, fit: Callable[[Array], Fit], alphas: Array) -> Fit:
    found = fit(alphas)
    diagnostics = replace(found.diagnostics, steps=["cg", *found.diagnostics.steps])
    return replace(found, diagnostics=diagnostics, form=direct.schedule.form)


def _directly(job: Job, spec: FitSpec) -> Fit:
    with started(job_for(Linear(), job.data, spec, job.runner)) as direct:
        return _after_stall(direct, partial(Linear().fit, direct), spec.alphas)
