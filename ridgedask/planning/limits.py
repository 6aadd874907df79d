"""Make a refusal name a limit that the whole fit would pass, and not just the step that came first."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ridgedask.errors import MemoryLimitError
from ridgedask.planning.passes import Planner
from ridgedask.units import format_bytes

Planned = TypeVar("Planned")

_NAMED_LIMIT = re.compile(r"(?<=needs a memory limit of )[\d.]+ (?:[KMGTP]i)?B")
MOST_TRIES = 40


def _bytes_in(size: str) -> int:
    number, unit = size.split()
    return int(float(number) * 1024 ** "BKMGTP".index(unit[0]))


def _enough(plan: Callable[[Planner], object], planner: Planner, named: str) -> str:
    """Follow the refusals upwards from `named`, as a user would have to."""
    size = named
    for _ in range(MOST_TRIES):
        limit = _bytes_in(size)
        try:
            plan(replace(planner, resources=replace(planner.resources, limit=limit, central_limit=limit)))
        except MemoryLimitError as refused:
            larger = [each for each in _NAMED_LIMIT.findall(str(refused)) if _bytes_in(each) > limit]
            size = min(larger, key=_bytes_in, default=format_bytes(2 * limit))
        else:
            return size
    return named


def planned(plan: Callable[[Planner], Planned], planner: Planner) -> Planned:
    """`plan(planner)`. Each limit that its refusal names has been tried."""
    try:
        return plan(planner)
    except MemoryLimitError as refused:
        message = _NAMED_LIMIT.sub(lambda named: _enough(plan, planner, named[0]), str(refused))
    raise MemoryLimitError(message)
