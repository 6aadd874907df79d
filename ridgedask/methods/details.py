"""Make room in a search's plan for what it keeps besides its mean scores: those of each fold, or each row's results."""

from contextlib import suppress
from dataclasses import replace

from ridgedask.errors import MemoryLimitError
from ridgedask.methods.base import Method, SearchSpec
from ridgedask.planning.layout import USABLE
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule
from ridgedask.units import format_bytes

# Below the first share of the limit, the folds' scores are among the small objects that every plan leaves room for.
# Above the second they are not kept, unless the choice of alpha needs them.
SMALL_SHARE, MOST_SHARE = 1 / 256, 1 / 8
NOT_KEPT = "The scores of each fold are left out"


def _route(schedule: Schedule) -> tuple[object, ...]:
    repeats = {name: each.repeats for name, each in schedule.passes.items()}
    return type(schedule), schedule.form, schedule.planner.is_lazy, schedule.tiling is None, repeats


def plan_search(method: Method, planner: Planner, spec: SearchSpec) -> tuple[SearchSpec, Schedule]:
    """Fold scores that nobody asked for never cost a pass, nor get a fit refused. The spec says if they are kept."""
    size, limit = spec.reserved_bytes, planner.resources.client_limit
    if not spec.stores_rows and size <= SMALL_SHARE * limit:
        return spec, method.plan(planner, spec)
    if spec.needs_details:
        try:
            return spec, method.plan(planner.keeping(size), spec)
        except MemoryLimitError as refused:
            option = "store_cv_results=True" if spec.stores_rows else f'select="{spec.select}"'
            raise MemoryLimitError(f"{option} takes {format_bytes(size)} of the limit.", *refused.args) from None
    bare = replace(spec, recorded_folds=0, reserved_bytes=0)
    plain = method.plan(planner, bare)
    with suppress(MemoryLimitError):
        if size <= MOST_SHARE * limit and _route(full := method.plan(planner.keeping(size), spec)) == _route(plain):
            return spec, full
    # Rounded up, as the limit in a refusal is.
    needed = format_bytes(1.01 * max(size / MOST_SHARE, limit + size / USABLE))
    note = (
        f"{NOT_KEPT}, since gathering them takes {format_bytes(size)} of the limit. Raise memory_limit to at least "
        f"{needed} to keep fold_scores_, or use fewer folds or alphas."
    )
    return bare, replace(plain, notes=[*plain.notes, note])
