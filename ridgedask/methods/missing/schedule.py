"""The passes of a fit with gaps, as far as they can be known from y alone."""

from collections import Counter
from dataclasses import replace

import numpy as np

from ridgedask.errors import InputError
from ridgedask.methods.base import FitSpec, Job, Method, SearchSpec, planner_for
from ridgedask.methods.driver import job_for
from ridgedask.methods.missing.census import TargetCensus, plan_census
from ridgedask.methods.missing.parts import Part, Rule, parts_of
from ridgedask.methods.missing.sharing import joint_job
from ridgedask.planning.schedule import Schedule, Step, repeated
from ridgedask.sources.dataset import Dataset

SHARED = "The gaps in y leave the targets {:,} different sets of rows, which share these passes."
APART = (
    "The gaps in y leave the targets {:,} different sets of rows, which take passes of their own. Sharing needs room, "
    "and a direct linear fit: in the dual without standardize or a QR solver, and in the primal without a search."
)
BY_FOLD = "If X has gaps, each fold has its own means, and so repeats the passes of the search."


def schedule_with_gaps(method: Method, job: Job, data: Dataset, rule: Rule, targets: TargetCensus | None) -> Schedule:
    """The census of `data`, and then a `job` that was planned as if X had no gaps, for the parts that `targets` has."""
    schedule, spec, imputes = job.schedule, job.spec, rule.missing == "mean"
    parts = parts_of(job.data, targets, targets.by_column < data.x.shape[0]) if targets and not rule.drops_rows else []
    if len(parts) > 1:
        if isinstance(spec, SearchSpec) and spec.pools_rows:
            raise InputError(
                f'select="{spec.select}" needs each row\'s mean error over all targets, but the gaps in y leave the '
                "targets different rows. Use folds, such as cv=5, or alpha_per_target=True."
            )
        schedule = _as_one(_schedules(method, job, parts, replace(spec, parts=len(parts))), job, len(parts))
    notes = [BY_FOLD] * bool(imputes and isinstance(spec, SearchSpec) and spec.splits and not rule.is_pairwise)
    planner = planner_for(data, job.runner.resources)
    census = {} if rule.is_pairwise else {"census": Step(plan_census(planner, 1, not imputes))}
    return replace(schedule, passes=census | schedule.passes, notes=schedule.notes + notes)


def _schedules(method: Method, whole: Job, parts: list[Part], spec: FitSpec) -> list[Schedule]:
    """Those that `ByParts` runs in turn. Parts with equally many targets are planned once."""
    if joint := joint_job(method, whole.data, parts, spec, whole.runner):
        return [replace(joint.schedule, notes=[*joint.schedule.notes, SHARED.format(len(parts))])]
    found, counts = list[Schedule](), Counter(len(part.targets) for part in parts)
    for width, part in {len(part.targets): part for part in reversed(parts)}.items():
        with part.named_in_errors():
            own = job_for(method, part.data, part.spec(spec), whole.runner).schedule
        passes = repeated(_without_final_fit(own, spec) if isinstance(spec, SearchSpec) else own.passes, counts[width])
        # One pass at the end gives the deviations of all parts.
        if passes.pop("deviations", None) and len(found) == len(counts) - 1:
            passes["deviations"] = own.passes["deviations"]
        found.append(replace(own, passes=passes, notes=[*own.notes, APART.format(len(parts))]))
    if isinstance(spec, SearchSpec):
        found += _schedules(method, whole, parts, spec.chosen(0, np.ones(whole.data.y.shape[1])))
    return found


def _without_final_fit(search: Schedule, spec: SearchSpec) -> dict[str, Step]:
    """No part is fitted before all have been scored, and then the fit starts afresh."""
    if search.form == "primal" and search.tiling:
        folds = spec.fold_count
        fits = {name: Step(sweep, times // (folds + 1) * folds) for name, (sweep, times) in search.passes.items()}
        return fits | {"scores": search.passes["scores"]}
    return {name: step for name, step in search.passes.items() if name != "coefficients"}


def _as_one(schedules: list[Schedule], whole: Job, parts: int) -> Schedule:
    first = schedules[0]
    return replace(
        first,
        planner=replace(first.planner, y=whole.data.y.layout),
        passes={f"{name} {index}": step for index, each in enumerate(schedules) for name, step in each.passes.items()},
        client_bytes=max(each.client_bytes for each in (whole.schedule, *schedules)),
        tiling=first.tiling and replace(first.tiling, factorisations=first.tiling.factorisations * parts),
    )
