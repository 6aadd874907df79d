"""The passes of a whole fit by name, its blocks of targets, and refusals that name a limit which would do."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from ridgedask.errors import MemoryLimitError
from ridgedask.linalg.products import Float64Product
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS, cuts, regular_edges
from ridgedask.planning.passes import Planner
from ridgedask.planning.spread import Spread
from ridgedask.planning.sweep import FLOPS, Shortfall, Sweep
from ridgedask.planning.tiling import TileWork, Tiling, idle_bytes, plan_tiles, tile_sweep
from ridgedask.units import format_bytes

MOST_TRIES = 40
FEWER = "use fewer features, samples, folds or alphas"

Planned = TypeVar("Planned")


class Step(NamedTuple):
    """A pass, and the number of times that it runs."""

    sweep: Sweep
    repeats: int = 1


@dataclass(frozen=True)
class Schedule:
    """The passes of a fit that needs no escalation, in their order and under the names that their method gave them.

    `planner` plans any further pass. `targets` holds the boundaries of the blocks of targets. With `share_factors`,
    there is room for many alphas to share one eigendecomposition. The dual loads each block of y `y_loads` times.
    `spread` says where a search scores its candidates.
    """

    form: str
    planner: Planner
    targets: Array
    passes: dict[str, Step]
    client_bytes: int
    share_factors: bool = False
    reason: str = ""
    notes: list[str] = field(default_factory=list)
    tiling: Tiling | None = None
    y_loads: int = field(default=1, kw_only=True)
    spread: Spread = field(default_factory=Spread, kw_only=True)

    def sweep(self, name: str) -> Sweep:
        return self.passes[name].sweep

    @property
    def seconds(self) -> float:
        return sum(sweep.seconds * repeats for sweep, repeats in self.passes.values())


def repeated(passes: dict[str, Step], times: int) -> dict[str, Step]:
    return {name: Step(sweep, repeats * times) for name, (sweep, repeats) in passes.items()}


def choose_target_blocks(targets: int, schedule: Callable[[int], Schedule], is_separable: bool = True) -> Schedule:
    """The fastest schedule that fits, given the schedule for any number of targets at a time."""
    if not is_separable:
        return schedule(targets)
    best, size = None, targets
    while True:
        try:
            candidate = schedule(size)
        except MemoryLimitError:
            if size == 1 and best is None:
                raise
        else:
            if best is not None and candidate.seconds >= best.seconds:
                return best
            best = candidate
        # Few targets take next to no memory, so a further pass over X for them would never pay.
        if best is not None and size <= 64:
            return best
        size = math.ceil(targets / math.ceil(1.25 * targets / size)) if size > 4 else size - 1


def tiled_schedule(planner: Planner, form: str, size: int, needed: int, triangles: int, alphas: int) -> Schedule:
    """A schedule whose pass "tiles" forms the matrix, for `size` targets at a time and `alphas` distinct alphas.

    A solve holds `needed` bytes in this process, and `triangles` of the matrix are kept, such as it and its factor.
    """
    (n, p, t), x, is_primal = planner.shape, planner.x, form == "primal"
    side, axis, edges = p if is_primal else n, ROWS if is_primal else COLUMNS, regular_edges(t, size)
    client_bytes = planner.client_peak(needed, f"Solving for {size:,} of the targets in tiles")
    decoding = max(each.decoding_bytes for each in (x, *planner.companions))
    work = TileWork(side, triangles, strips=2, line_bytes=32 * (size + 8), fixed_bytes=decoding)
    tiling = plan_tiles(work, planner.resources, client_bytes, along=x.transposed() if is_primal else x)
    planner = planner.keeping(idle_bytes(tiling, triangles, size))
    slots = planner.resources.processes * planner.resources.threads
    name, strips = f"the tiles of {'XᵀX' if is_primal else 'XXᵀ'}", cuts(x, axis, tiling.side)
    product = tile_sweep(name, x, axis, strips, tiling, n * p * side, slots).multiplied_by(Float64Product)
    tiling = replace(tiling, factorisations=min(alphas * (len(edges) - 1), t) if alphas > 1 else 1)
    return Schedule(form, planner, edges, {"tiles": Step(product)}, client_bytes, tiling=tiling)


def tiled_search_schedule(plain: Schedule, passes: dict[str, Step], alphas: int, folds: int) -> Schedule:
    assert plain.tiling is not None
    tiling = replace(plain.tiling, factorisations=alphas * folds * (len(plain.targets) - 1) + 1)
    note = (
        "Cross-validation in tiles takes a factorisation for each alpha and fold, and then one for each alpha that "
        f"is chosen: at least {tiling.factorisations * tiling.flops / FLOPS / 60:,.1f} minutes of one core."
    )
    return replace(plain, passes=passes, tiling=tiling, notes=[note])


def _as_typed(size: float) -> int:
    """The limit of a user who copies this size from a message."""
    number, unit = format_bytes(size).split()
    return int(float(number) * 1024 ** "BKMGTP".index(unit[0]))


def _tried(plan: Callable[[Planner], object], planner: Planner, named: Shortfall) -> Shortfall:
    """`named` with a limit that really works: plan again at each limit that a refusal names, until one passes."""
    size = named.enough
    for _ in range(MOST_TRIES):
        limit = _as_typed(size)
        try:
            plan(replace(planner, resources=replace(planner.resources, limit=limit, client_limit=limit)))
        except MemoryLimitError as refused:
            sizes = [each.enough for each in refused.args if isinstance(each, Shortfall)]
            size = min((each for each in sizes if _as_typed(each) > limit), default=2 * limit)
        else:
            return replace(named, enough=size)
    return named


def planned(plan: Callable[[Planner], Planned], planner: Planner) -> Planned:
    """`plan(planner)`. If it is refused, the limit that the message suggests is one that was tried and works."""
    try:
        return plan(planner)
    except MemoryLimitError as refused:
        reasons = [_tried(plan, planner, each) if isinstance(each, Shortfall) else each for each in refused.args]
    raise MemoryLimitError(*reasons)
