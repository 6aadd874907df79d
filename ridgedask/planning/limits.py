"""Make a refusal name a limit that the whole fit would pass, and not just the step that came first."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ridgedask.errors import MemoryLimitError
from ridgedask.planning.passes import Planner
from ridgedask.planning.sweep import Shortfall
from ridgedask.units import format_bytes

Planned = TypeVar("Planned")

MOST_TRIES = 40


def _as_typed(size: float) -> int:
    """The limit of a user who copies this size from a message."""
    number, unit = format_bytes(size).split()
    return int(float(number) * 1024 ** "BKMGTP".index(unit[0]))


def _tried(plan: Callable[[Planner], object], planner: Planner, named: Shortfall) -> Shortfall:
    """Follow the refusals upwards from `named`, as a user would have to."""
    size = named.enough
    for _ in range(MOST_TRIES):
        limit = _as_typed(size)
        try:
            plan(replace(planner, resources=replace(planner.resources, limit=limit, central_limit=limit)))
        except MemoryLimitError as refused:
            sizes = [each.enough for each in refused.args if isinstance(each, Shortfall)]
            size = min((each for each in sizes if _as_typed(each) > limit), default=2 * limit)
        else:
            return replace(named, enough=size)
    return named


def planned(plan: Callable[[Planner], Planned], planner: Planner) -> Planned:
    """`plan(planner)`. Each limit that its refusal names has been tried."""
    try:
        return plan(planner)
    except MemoryLimitError as refused:
        reasons = [_tried(plan, planner, each) if isinstance(each, Shortfall) else each for each in refused.args]
    raise MemoryLimitError(*reasons)
