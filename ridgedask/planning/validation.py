"""The passes and the memory of a cross-validated fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from ridgedask.errors import MemoryLimitError
from ridgedask.linalg.scores import alphas_at_once
from ridgedask.linalg.validation.grid import TILED_ALPHAS
from ridgedask.planning.layout import ROWS, regular_edges
from ridgedask.planning.passes import MATRICES, TARGET_ARRAYS, Planner
from ridgedask.planning.schedule import Request, Schedule, choose_target_blocks, schedule_dual
from ridgedask.planning.sparse import SparseCost
from ridgedask.planning.splits import Round, Splits, pack
from ridgedask.planning.sweep import Sweep, Workload
from ridgedask.units import counted

MOST_PARTS = 256
# The Python objects around one summary or one split's models, which outweigh the numbers when p is small.
OBJECT_BYTES = 4096
FEWER = "use fewer features, samples, folds or alphas"


@dataclass(frozen=True)
class Search:
    """What decides the cost of choosing alpha. `splits` is None for leave-one-out.

    A score that `needs_rows` takes a further pass, and one that is not `separable` needs all targets at once.
    """

    splits: Splits | None
    alphas: int
    bands: int
    needs_rows: bool
    separable: bool
    standardize: bool
    is_automatic: bool = False

    def in_tiles(self) -> "Search":
        """Each alpha costs a factorisation there, so an automatic grid is shorter."""
        return replace(self, alphas=TILED_ALPHAS) if self.is_automatic else self


@dataclass(frozen=True)
class SearchSchedule(Schedule):
    """`rounds` group the splits of the primal. The standardised dual gathers `kernels` in each pass."""

    rounds: list[Round] = field(default_factory=list)
    kernels: int = 1


def schedule_central_search(request: Request, search: Search, planner: Planner, form: str) -> SearchSchedule:
    if form == "primal":
        return schedule_primal_search(planner, "qr" if request.is_orthogonal else "gram", search)
    return in_blocks(planner, search, lambda size: _dual(planner, request, search, size))


def in_blocks(planner: Planner, search: Search, schedule: Callable[[int], Schedule]) -> SearchSchedule:
    targets = planner.shape[2]
    chosen = choose_target_blocks(targets, schedule) if search.separable else schedule(targets)
    assert isinstance(chosen, SearchSchedule)
    return chosen


def schedule_primal_search(planner: Planner, kind: str, search: Search) -> SearchSchedule:
    """The fewest passes that fit, by trading the splits in a round against the targets in a block."""
    if search.splits is None:
        return in_blocks(planner, search, lambda size: _leave_one_out(planner, kind, search, size))
    most_parts, options = MOST_PARTS, []
    while True:
        rounds = pack(search.splits, most_parts)
        is_last = len(rounds) == len(search.splits.numbers)
        try:
            options.append(in_blocks(planner, search, partial(_folds, planner, kind, search, rounds)))
        except MemoryLimitError:
            if is_last and not options:
                raise
        if is_last or (options and (len(options[-1].targets) == 2 or len(options) > 2)):
            return min(options, key=lambda each: each.seconds)
        most_parts = min(max(each.parts for each in rounds), most_parts) * 2 // 3


def _solve_bytes(side: int, targets: int, kind: str) -> int:
    return 8 * side * (MATRICES["qr" if kind == "qr" else "shared"] * side + TARGET_ARRAYS * targets)


def _totals_bytes(p: int, kind: str, blocks: int) -> int:
    """The summary of all rows is kept for the final fit. Its Xᵀy lies in the model's memory."""
    return 8 * p**2 * (blocks if kind == "qr" else 1)


def _scoring_sweep(planner: Planner, name: str, search: Search, size: int, sets: int, bands: int) -> Sweep:
    """A pass that applies `sets` models for each alpha, and `bands` p x p matrices."""
    p, outputs = planner.shape[1], search.alphas * size
    grouped = size * min(search.alphas, alphas_at_once(size))
    line_bytes = 32 * p + 64 * grouped + 64 * search.alphas
    work = Workload(name, ROWS, 2 * p * (bands * p + outputs) + 300 * outputs, line_bytes)
    shared = 8 * p * (sets * outputs + bands * p)
    held = {"result_bytes": 160 * sets * outputs, "shared_bytes": shared, "central_bytes": 16 * p * (p + size)}
    # Leverages take p² flops a row however sparse it is.
    sparse = None if bands else SparseCost(outputs, 64 * (grouped + search.alphas) + 128, 8 * p * outputs)
    return planner.by_rows(replace(work, **held), size, sparse)  # type: ignore[arg-type]


def _folds(planner: Planner, kind: str, search: Search, rounds: list[Round], size: int) -> SearchSchedule:
    _, p, t = planner.shape
    edges, parts, splits = regular_edges(t, size), max(r.parts for r in rounds), max(len(r.train) for r in rounds)
    blocks, repeats = len(edges) - 1, len(rounds) * (len(edges) - 1)
    # Blocks of targets share each split's bands, so those stay from pass to pass.
    bands = 16 * p**2 * search.bands * (kind == "gram")
    bookkeeping = sum(each.size_in_bytes for each in rounds) + OBJECT_BYTES * (parts + splits * search.needs_rows)
    held = planner.keeping(_totals_bytes(p, kind, blocks) + bookkeeping + (splits * bands if blocks > 1 else 0))
    summaries = 8 * (p + 17) * (p + size + 4) * (parts + math.ceil(math.log2(splits)) + 2)
    models = 8 * p * search.alphas * size * (splits + 1) * search.needs_rows
    needed = summaries + bands + models + _solve_bytes(p, size, kind) + 160 * search.alphas * size
    central = held.centre(needed, f"Cross-validating the {p:,} x {p:,} system", FEWER)
    passes, notes = [(held.summaries(kind, size, parts), repeats)], []
    if search.needs_rows:
        passes.append((_scoring_sweep(held, "the folds' scores", search, size, splits, 0), repeats))
        notes.append("This score cannot be had from summaries, so it takes a further pass.")
    if len(rounds) > 1:
        notes.append(f"The splits are too many, or overlap too much, for one pass: they take {len(rounds)} rounds.")
    return SearchSchedule("primal", planner, edges, passes, central, True, notes=notes, rounds=rounds)


def _leave_one_out(planner: Planner, kind: str, search: Search, size: int) -> SearchSchedule:
    _, p, t = planner.shape
    edges = regular_edges(t, size)
    held = planner.keeping(_totals_bytes(p, kind, len(edges) - 1) + 8 * p**2 * search.bands * (size < t))
    # After a QR pass, up to p rows are set aside and factorised with the complement in full.
    needed = _solve_bytes(p, size, kind) + 8 * p * (search.bands * p + 2 * search.alphas * size)
    needed += 8 * p * (24 * p + 8 * search.alphas * size) * (kind == "qr")
    central = held.centre(needed, f"Leave-one-out with the {p:,} x {p:,} system", FEWER)
    sweeps = held.summaries(kind, size), _scoring_sweep(held, "the leave-one-out errors", search, size, 1, search.bands)
    return SearchSchedule("primal", planner, edges, [(each, len(edges) - 1) for each in sweeps], central, True)


def dual_search_bytes(n: int, search: Search, targets: int, compressed: bool) -> int:
    """One fold's blocks of the kernel, its bands, and the predictions for every alpha."""
    matrices = 40 if compressed else MATRICES["shared"] + search.bands
    grouped = min(search.alphas, alphas_at_once(targets))
    return 8 * n * (matrices * n + (TARGET_ARRAYS + 2 * search.alphas + 5 * grouped) * targets)


def _dual(planner: Planner, request: Request, search: Search, size: int) -> SearchSchedule:
    n = planner.shape[0]
    # Each split's training and test weights.
    planner = planner.keeping(16 * n * len(search.splits.numbers) if search.splits else 0)
    plain = schedule_dual(planner, replace(request, alphas=search.alphas), size)
    needed = dual_search_bytes(n, search, size, request.is_orthogonal) + planner.y.decoding_bytes
    cause = f"Cross-validating the {n:,} x {n:,} system"
    central = max(planner.centre(needed, cause, FEWER), plain.central_bytes)
    schedule = replace(SearchSchedule(**vars(plain)), central_bytes=central)
    if search.splits is None or not search.standardize:
        return schedule
    # Each fold has its own scales, and so its own kernel.
    count = len(search.splits.numbers) + 1
    for rounds in range(1, count + 1):
        kernels = math.ceil(count / rounds)
        try:
            central = planner.centre(needed + 8 * n**2 * (kernels + 1), cause, FEWER)
            sweep = planner.keeping(8 * n**2 * (rounds > 1)).kernel(False, request.unpenalised, kernels)
            break
        except MemoryLimitError:
            if kernels == 1:
                raise
    passes = [(sweep, math.ceil(count / kernels)), *((each, count) for each, _ in plain.passes[1:-1]), plain.passes[-1]]
    note = f"Standardising gives each fold its own kernel, and a pass gathers {counted(kernels, 'kernel')}."
    return replace(schedule, passes=passes, central_bytes=central, notes=[note], kernels=kernels)
