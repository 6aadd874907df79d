"""Choose the form of a fit, whether its matrix is tiled, and whether its coefficients are held."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ridgedask.errors import MemoryLimitError
from ridgedask.planning.layout import USABLE
from ridgedask.planning.limits import planned
from ridgedask.planning.nystrom import nystrom_peak, with_landmarks
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Request, Schedule, schedule_central
from ridgedask.planning.sweep import Shortfall
from ridgedask.planning.tiled import schedule_tiled, schedule_tiled_search
from ridgedask.planning.validation import Search, SearchSchedule, schedule_central_search

# Reading one value takes about as long as this many flops.
READ_FLOPS = 100
# From this ratio of features to samples, the dual's smaller system always outweighs its second pass.
SURELY_DUAL = 1.5
# Coefficients that take less than this share of the limit are always held.
LAZY_SHARE = 0.5

Recipe = Callable[[Planner, str], Schedule]


def cheaper_form(n: int, p: int, t: int) -> tuple[str, str]:
    """The form that takes less time, and why."""
    primal, dual = f"the primal's {p:,} x {p:,}", f"the dual's {n:,} x {n:,}"
    if p <= n:
        return "primal", f"{primal} system is no larger than {dual}, and takes one pass instead of two"
    primal_flops = n * p * (p + READ_FLOPS) + p**3 / 3 + 2 * p**2 * t
    dual_flops = n * p * (n + 2 * READ_FLOPS) + n**3 / 3 + 4 * n**2 * t
    if p >= SURELY_DUAL * n or dual_flops < primal_flops:
        return "dual", f"{dual} system is smaller than {primal}, by enough to pay for its second pass"
    return "primal", f"{dual} system is smaller than {primal}, but not by enough to pay for a second pass"


def _choose(planner: Planner, asked: str, central: Recipe, tiled: Recipe) -> Schedule:
    """The first that fits of: either form at the centre, the dual with lazy coefficients, and tiles."""
    n, p, t = planner.shape
    form, reason = cheaper_form(n, p, t) if asked == "auto" else (asked, f'form="{asked}" was asked for')
    held, other = planner.keeping(8 * (p + 4) * t), "dual" if form == "primal" else "primal"
    options = [(central, held, form, reason)]
    if asked == "auto" and not planner.x.mapped_width:
        options.append((central, held, other, f"the {form} would be faster, but it does not fit the memory limit"))
    is_large = 8 * p * t > LAZY_SHARE * USABLE * planner.resources.central_limit
    if form == "dual" and is_large and planner.x.access != "memory":
        held = replace(planner.keeping(8 * (n + 4) * t), is_lazy=True)
        options.append((central, held, form, reason))
    if not planner.x.mapped_width:
        options.append((tiled, held, form, reason))
    refusals: dict[Recipe, Shortfall | str] = {}
    for recipe, within, chosen, why in options:
        try:
            return replace(recipe(within, chosen), reason=why)
        except MemoryLimitError as refused:
            if chosen == form:
                (refusals[recipe],) = refused.args
    first, last = refusals[central], refusals.get(tiled, refusals[central])
    if getattr(first, "cause", first) == getattr(last, "cause", last):
        raise MemoryLimitError(last)
    raise MemoryLimitError(first, "Tiles do not help here.", last)


def _whole(asked: str, central: Recipe, tiled: Recipe, planner: Planner) -> Schedule:
    """A fit on Nystrom features must also have room for the steps that come before it."""
    if not planner.x.mapped_width:
        return _choose(planner, asked, central, tiled)
    nystrom_peak(planner)
    linear = _choose(planner, asked, central, tiled)
    with_landmarks(linear, 1)
    return linear


def schedule_fit(planner: Planner, request: Request) -> Schedule:
    recipes = partial(schedule_central, request), partial(schedule_tiled, request)
    return planned(partial(_whole, request.form, *recipes), planner)


def schedule_search(request: Request, planner: Planner, search: Search) -> SearchSchedule:
    planner, splits = planner.keeping(32 * search.alphas * planner.shape[2]), search.splits
    if splits:
        planner = replace(planner.keeping(splits.size_in_bytes), carried=splits.task_bytes)
    recipes = partial(schedule_central_search, request, search), partial(schedule_tiled_search, request, search)
    chosen = planned(partial(_whole, request.form, *recipes), planner)
    assert isinstance(chosen, SearchSchedule)
    # The dual keeps one block of targets at a time, so with several each fold and the final fit load them anew.
    loads = 1 if len(chosen.targets) == 2 else 1 + (len(splits.numbers) if splits else 1)
    return replace(chosen, central_bytes=max(chosen.central_bytes, splits.peak_bytes if splits else 0), y_loads=loads)
