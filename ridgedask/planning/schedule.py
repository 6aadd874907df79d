"""Choose the blocks of targets, and list the passes, of a fit that is solved at the centre."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ridgedask.errors import MemoryLimitError
from ridgedask.model import Array
from ridgedask.planning.layout import Layout, Resources, regular_edges
from ridgedask.planning.passes import MATRICES, Planner
from ridgedask.planning.sparse import search_notes
from ridgedask.planning.sweep import Sweep
from ridgedask.planning.tiling import Tiling

# float32 products must promise this share of the time, since ill-conditioned data wastes them. Fewer features never do.
ROUGH_SHARE, ROUGH_FEATURES = 0.8, 2048


@dataclass(frozen=True)
class Request:
    """The options that decide the cost. `unpenalised` counts columns, and `alphas` distinct values."""

    form: str = "auto"
    solver: str = "auto"
    unpenalised: int = 0
    alphas: int = 1
    has_gap_rule: bool = False

    @property
    def is_orthogonal(self) -> bool:
        return self.solver in ("qr", "svd")


@dataclass(frozen=True)
class Schedule:
    """The passes of a fit that needs no escalation, each with the number of times that it runs.

    `planner` plans any further pass. `targets` holds the boundaries of the blocks of targets.
    """

    form: str
    planner: Planner
    targets: Array
    passes: list[tuple[Sweep, int]]
    central_bytes: int
    share_factors: bool = False
    reason: str = ""
    notes: list[str] = field(default_factory=list)
    tiling: Tiling | None = None
    # Whether XᵀX is formed in float32, and the solution refined.
    is_rough: bool = field(default=False, kw_only=True)
    # How often the dual loads each block of targets.
    y_loads: int = field(default=1, kw_only=True)

    @property
    def seconds(self) -> float:
        return sum(sweep.seconds * repeats for sweep, repeats in self.passes)


def choose_target_blocks(targets: int, schedule: Callable[[int], Schedule]) -> Schedule:
    """The fastest schedule that fits, given the schedule for any number of targets at a time."""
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


def schedule_central(request: Request, planner: Planner, form: str) -> Schedule:
    recipe = _primal if form == "primal" else schedule_dual
    return choose_target_blocks(planner.shape[2], lambda size: recipe(planner, request, size))


def central_solve(planner: Planner, side: int, targets: int, request: Request) -> tuple[int, bool]:
    """The peak of the solve, and whether there is room for many alphas to share a factorisation."""
    if request.is_orthogonal:
        return planner.solve(side, targets, "qr"), False
    try:
        return planner.solve(side, targets, "shared" if request.alphas > 1 else "cholesky"), request.alphas > 1
    except MemoryLimitError:
        return planner.solve(side, targets, "cholesky"), False


def _primal(planner: Planner, request: Request, size: int) -> Schedule:
    _, p, t = planner.shape
    edges = regular_edges(t, size)
    central, share_factors = central_solve(planner, p, size, request)
    if request.is_orthogonal:
        passes = [(planner.summaries("qr", size), len(edges) - 1)]
    else:
        passes = [(planner.summaries("gram", size), 1)]
        if size < t:
            passes.append((planner.keeping(24 * p**2).summaries("cross", size), len(edges) - 2))
    plain = Schedule("primal", planner, edges, passes, central, share_factors, notes=search_notes(planner.x, passes))
    # Gaps are found in the first pass, so a plan under a rule for them cannot know what reading again will cost.
    return _rough_if_faster(plain) if request.solver == "auto" and size == t and not request.has_gap_rule else plain


def _rough_if_faster(plain: Schedule) -> Schedule:
    """Only where reading again is known to be cheap: not from a Dask graph, a remote store, or through a conversion."""
    planner, x = plain.planner, plain.planner.x
    _, p, t = planner.shape
    if p < ROUGH_FEATURES or x.itemsize > 4 or x.access == "graph" or x.copy_bytes or x.is_sparse or x.mapped_width:
        return plain
    held = 8 * p * (MATRICES["shared" if plain.share_factors else "cholesky"] * p + 6 * t)
    with suppress(MemoryLimitError):
        rough = replace(plain, passes=[(planner.rough_summary(t), 1), (planner.gradient(t, held), 2)], is_rough=True)
        if rough.seconds < ROUGH_SHARE * plain.seconds:
            return rough
    return plain


def schedule_dual(planner: Planner, request: Request, size: int) -> Schedule:
    n, p, t = planner.shape
    edges = regular_edges(t, size)
    block = min(request.unpenalised + (2 * n if request.is_orthogonal else 0), p)
    # A block of columns is solved by QR, as a primal problem of its own.
    side = n + block if request.is_orthogonal else max(n, 2 * block)
    central, share_factors = central_solve(planner.keeping(planner.y.decoding_bytes), side, size, request)
    passes = [(planner.kernel(False, request.unpenalised), 1)]
    if request.is_orthogonal:
        passes.append((planner.kernel(True, block), 1))
    passes.append((planner.coefficients(size, dual_solution_bytes(n, block, size)), len(edges) - 1))
    return Schedule("dual", planner, edges, passes, central, share_factors, notes=search_notes(planner.x, passes))


def dual_solution_bytes(n: int, block: int, targets: int, is_tiled: bool = False) -> int:
    """What the centre keeps while the coefficients are gathered: the kernel, its factor and the solution."""
    return 8 * n * ((0 if is_tiled else 2 * n) + 4 * block + 5 * targets)


def plan_summary_solve(resources: Resources, features: int, targets: int, request: Request) -> tuple[Planner, bool]:
    """A planner with no rows, and whether many alphas can share a factorisation. May raise MemoryLimitError."""
    planner = Planner(Layout.in_memory((0, features), 8), Layout.in_memory((0, targets), 8), (), resources)
    return planner, central_solve(planner, features, targets, request)[1]


def schedule_summary(planner: Planner, kind: str) -> Schedule:
    """One pass that keeps every target, and no solve."""
    _, p, t = planner.shape
    central = planner.centre(16 * p * (p + t), f"A summary of {p:,} features and {t:,} targets")
    passes = [(planner.summaries(kind, t), 1)]
    return Schedule("primal", planner, regular_edges(t, t), passes, central, reason="a summary holds XᵀX")
