"""Plan a fit with gaps, which can be found only by reading X."""

from dataclasses import replace
from functools import partial

import numpy as np

from ridgedask.estimators.gaps.fits import Call, fit_parts
from ridgedask.estimators.gaps.searches import search_parts
from ridgedask.estimators.outcomes import Outcome, Prepared
from ridgedask.fitting.gaps.census import census_of_targets
from ridgedask.fitting.gaps.parts import Rule, complete_rows, mended, placeholder, refuse_emptiness, subset
from ridgedask.fitting.job import planner_for
from ridgedask.linalg.imputed import Gaps
from ridgedask.planning.gaps import plan_census
from ridgedask.sources.dataset import Dataset
from ridgedask.sources.labels.features import owners_of
from ridgedask.sources.labels.schema import Schemas
from ridgedask.sources.subsets import Mask
from ridgedask.units import quoted

BY_PATTERN = "Targets whose gaps lie in different rows repeat the passes of the fit, once for each such set."
BY_FOLD = "If X has gaps, each fold has its own means, and so repeats the passes of the search."
# Dropping more than this share of the rows gets a warning.
MOST_DROPPED = 0.1


def loss_message(gaps: Gaps, rows: int, schemas: Schemas) -> str | None:
    """If missing="drop" has left few `rows`: the columns that cost the most. Those that are set aside cost none."""
    if gaps.missing != "drop" or gaps.rows - rows <= MOST_DROPPED * gaps.rows:
        return None
    costs: dict[str, int] = {}
    for role, counts, schema in zip("Xy", (gaps.in_features, gaps.in_targets), schemas, strict=True):
        counts = np.where(counts == gaps.rows, 0, counts)
        names = owners_of(schema, len(counts)) if schema and counts.any() else None
        for column in np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), 1000)]:
            costs[f"{quoted([names[column]])} of {role}" if names else f"column {column} of {role}"] = counts[column]
    worst = ", ".join(f"{name} ({costs[name]:,})" for name in sorted(costs, key=lambda name: -costs[name])[:5])
    return (
        f'missing="drop" kept only {rows:,} of {gaps.rows:,} rows. The most gaps are in {worst}. Leave such columns '
        'out, or use missing="mean", which keeps each target\'s own rows.'
    )


def _run(call: Call, data: Dataset, rule: Rule, is_search: bool) -> Outcome:
    found = mended(data, rule, call.runner)
    refuse_emptiness(found, rule)
    outcome = (search_parts if is_search else fit_parts)(call.on_rows(found.mask, data).repeatable(), found)
    return replace(outcome, gaps=found.gaps, rows=max(part.rows for part in found.parts))


def prepare_with_gaps(call: Call, data: Dataset, rule: Rule) -> Prepared:
    # A generator gives its splits only once.
    call, mask = call.on_rows(None, data), None
    if rule.is_labelled:
        labelled = complete_rows(census_of_targets(data.y, call.runner, True), data.x.shape[0])
        mask = None if labelled.all() or not labelled.any() else Mask(labelled)
    prepared = call.on_rows(mask, data).prepare(placeholder(subset(data, mask), rule))
    schedule, searching, imputes = prepared.schedule, prepared.searching, rule.missing == "mean"
    notes = [BY_PATTERN] * (not rule.drops_rows and data.y.shape[1] > 1)
    notes += [BY_FOLD] * bool(imputes and searching and searching.job.search.splits and not rule.is_pairwise)
    census = [] if rule.is_pairwise else [(plan_census(planner_for(data, call.runner.resources), 1, not imputes), 1)]
    schedule = replace(schedule, passes=census + schedule.passes, notes=schedule.notes + notes)
    return Prepared(schedule, partial(_run, call, data, rule, searching is not None))
