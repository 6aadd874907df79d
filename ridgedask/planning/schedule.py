"""Choose the form and the blocks of targets, and list the passes of a fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ridgedask.errors import MemoryLimitError
from ridgedask.model import Array
from ridgedask.planning.layout import Layout, Resources, regular_edges
from ridgedask.planning.passes import Planner
from ridgedask.planning.sweep import Sweep

# Reading one value takes about as long as this many flops.
READ_FLOPS = 100
# From this ratio of features to samples, the dual's smaller system always outweighs its second pass.
SURELY_DUAL = 1.5


@dataclass(frozen=True)
class Request:
    """The options that decide the cost. `unpenalised` counts columns, and `alphas` distinct values."""

    form: str = "auto"
    solver: str = "auto"
    unpenalised: int = 0
    alphas: int = 1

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

    @property
    def seconds(self) -> float:
        return sum(sweep.seconds * repeats for sweep, repeats in self.passes)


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


def choose_form(shape: tuple[int, int, int], form: str, schedule: Callable[[str], Schedule]) -> Schedule:
    """The schedule of the form asked for, or of the cheaper form that fits."""
    if form != "auto":
        return replace(schedule(form), reason=f'form="{form}" was asked for')
    form, reason = cheaper_form(*shape)
    try:
        return replace(schedule(form), reason=reason)
    except MemoryLimitError as refused:
        try:
            other = schedule("dual" if form == "primal" else "primal")
        except MemoryLimitError:
            raise refused from None
    return replace(other, reason=f"the {form} would be faster, but it does not fit the memory limit")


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


def schedule_fit(planner: Planner, request: Request) -> Schedule:
    _, p, t = planner.shape
    planner = planner.keeping(8 * (p + 4) * t)

    def schedule(form: str) -> Schedule:
        recipe = _primal if form == "primal" else schedule_dual
        return choose_target_blocks(t, lambda size: recipe(planner, request, size))

    return choose_form(planner.shape, request.form, schedule)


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
    return Schedule("primal", planner, edges, passes, central, share_factors)


def schedule_dual(planner: Planner, request: Request, size: int) -> Schedule:
    n, p, t = planner.shape
    edges = regular_edges(t, size)
    block = min(request.unpenalised + (2 * n if request.is_orthogonal else 0), p)
    # A block of columns is solved by QR, as a primal problem of its own.
    side = n + block if request.is_orthogonal else max(n, 2 * block)
    central, share_factors = central_solve(planner.keeping(2 * planner.y.chunk_bytes), side, size, request)
    passes = [(planner.kernel(False, request.unpenalised), 1)]
    if request.is_orthogonal:
        passes.append((planner.kernel(True, block), 1))
    passes.append((planner.coefficients(size, dual_solution_bytes(n, block, size)), len(edges) - 1))
    return Schedule("dual", planner, edges, passes, central, share_factors)


def dual_solution_bytes(n: int, block: int, targets: int) -> int:
    """What the centre keeps while the coefficients are gathered: the kernel, its factor and the solution."""
    return 8 * n * (2 * n + 4 * block + 5 * targets)


def plan_summary_solve(resources: Resources, features: int, targets: int, request: Request) -> bool:
    """Whether many alphas can share a factorisation. Raises MemoryLimitError if the solve does not fit."""
    planner = Planner(Layout.in_memory((0, features), 8), Layout.in_memory((0, targets), 8), (), resources)
    return central_solve(planner, features, targets, request)[1]


def schedule_summary(planner: Planner, kind: str) -> Schedule:
    """One pass that keeps every target, and no solve."""
    _, p, t = planner.shape
    central = planner.centre(16 * p * (p + t), f"A summary of {p:,} features and {t:,} targets")
    passes = [(planner.summaries(kind, t), 1)]
    return Schedule("primal", planner, regular_edges(t, t), passes, central, reason="a summary holds XᵀX")
