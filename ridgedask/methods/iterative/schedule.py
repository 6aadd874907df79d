"""Plan conjugate gradients: the form, how many systems share a pass, how much of X stays decoded, and the time."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ridgedask.errors import MemoryLimitError
from ridgedask.linalg.iterative.steps import SKETCH_PASSES
from ridgedask.methods.base import FitSpec, SearchSpec
from ridgedask.methods.linear import with_room_for_search
from ridgedask.planning.layout import COLUMNS, ROWS, USABLE, regular_edges
from ridgedask.planning.passes import MATRICES, Planner
from ridgedask.planning.schedule import FEWER, Schedule, Step
from ridgedask.planning.sparse import ASSUMED_DENSITY, SparseCost, search_notes
from ridgedask.planning.sweep import COPY_RATE, DECODE_RATE, FLOPS, Sweep, Workload, refusal
from ridgedask.units import counted, format_bytes

# Arrays with a column for each system that the client holds at its peak, and vectors (p,) or (n,) for each fold.
SYSTEM_ARRAYS, FOLD_VECTORS = 9, 8
# The Python objects around each fold's arrays, which outweigh those when X is small.
FOLD_BYTES = 2**15
# The ranks of the preconditioner's low-rank part. The first that fits is taken.
RANKS = (32, 8, 0)
# Approximate times on one core: to convert a dense value or fetch a non-zero, to multiply a non-zero by one vector and
# back, and to update one entry of a system's vectors. Then what any pass takes, on threads and on a cluster.
VALUE_SECONDS, NONZERO_SECONDS, UPDATE_SECONDS, PASS_SECONDS = 1e-9, 5e-10, 2e-8, (1e-3, 5e-2)
# The range of the estimated steps. The true number depends on alpha and the spectrum, which a plan cannot see.
FEWEST_STEPS, MOST_STEPS = 15, 60
# With no direct solver to turn to, the residual gets this many steps to fall to a tenth.
PATIENCE = 1000


@dataclass(frozen=True, kw_only=True)
class IterativeSchedule(Schedule):
    """A block of systems has `folds` folds, `alphas` alphas and one block of targets. All passes have the same runs.

    The first `held_runs` stay decoded, in up to `line_bytes` for each line. `patience` is `Stopping`'s, and with
    `falls_back` a direct solver takes over after a stall.
    """

    folds: int
    alphas: int
    rank: int
    held_runs: int
    line_bytes: float
    patience: int = PATIENCE
    falls_back: bool = False


def expected_steps(n: int, p: int) -> int:
    """For independent columns and a small alpha, each step leaves √(the short side / the long side) of the error."""
    return int(np.clip(math.log(1e20) / max(abs(math.log(n / p)), 1e-9), FEWEST_STEPS, MOST_STEPS))


def with_held(sweep: Sweep, runs: int) -> Sweep:
    """The sweep with only the reads of the runs that are not held."""
    share = 1 - sweep.runs[runs] / sweep.runs[-1]
    return replace(sweep, chunk_reads=round(share * sweep.chunk_reads), bytes_read=round(share * sweep.bytes_read))


def _values(planner: Planner) -> float:
    """How many values a pass multiplies."""
    nonzeros, cells = planner.x.nonzeros, math.prod(planner.x.shape)
    return cells if nonzeros is None else ASSUMED_DENSITY * cells if nonzeros.count is None else nonzeros.count


def _timed(sweep: Sweep, planner: Planner, width: int) -> Sweep:
    """With the seconds of a pass for `width` systems, and of their updates."""
    x, resources = planner.x, planner.resources
    work = _values(planner) * (VALUE_SECONDS + width * (NONZERO_SECONDS if sweep.nonzeros else 4 / FLOPS))
    work += sweep.bytes_read / (COPY_RATE if x.access == "memory" else DECODE_RATE)
    entries = x.shape[1 - sweep.axis] * width
    alone = entries * (UPDATE_SECONDS + 8 * sweep.tasks / COPY_RATE) + PASS_SECONDS[resources.is_cluster]
    return replace(sweep, seconds=work / min(resources.processes * sweep.concurrency, sweep.tasks) + alone)


def _sweep(planner: Planner, axis: int, work: Workload, targets: int, sparse: SparseCost) -> Sweep:
    sweep = planner.by_rows(work, targets, sparse) if axis == ROWS else planner.sweep(work, sparse)
    if planner.x.nonzeros and not sweep.nonzeros:
        raise refusal("A pass over the non-zeros", planner.resources.limit, planner.resources.limit, FEWER)
    return replace(sweep, reads_y=False)


def _holding(planner: Planner, axis: int, work: Workload, targets: int, sparse: SparseCost) -> tuple[Sweep, int, float]:
    """The sweep that leaves the most room for held runs without being slower, their number, and a line's bytes."""
    x, resources, plain = planner.x, planner.resources, _sweep(planner, axis, work, targets, sparse)
    if x.access == "memory" and not x.is_sparse and not x.copy_bytes:
        return plain, 0, 0.0
    size = _values(planner) * (12 if plain.nonzeros else x.itemsize) + 8 * x.shape[axis]
    # Non-zeros are not spread evenly over the runs, nor are the runs over the workers.
    slack, uneven = 1.25 if plain.nonzeros else 1.0, 1.25 if resources.is_cluster else 1.0
    whole = slack * uneven * (size + 4096 * len(plain.panels)) / resources.processes
    for room in sorted({min(whole, tenths / 10 * USABLE * resources.limit) for tenths in range(1, 10)}, reverse=True):
        with suppress(MemoryLimitError):
            sweep = _sweep(planner, axis, replace(work, shared_bytes=work.shared_bytes + room), targets, sparse)
            count = int(sweep.runs.searchsorted(room / whole * sweep.runs[-1], "right")) - 1
            is_free = sweep.concurrency >= plain.concurrency and sweep.seconds <= 1.2 * plain.seconds
            if count and is_free and sweep.slab >= min(plain.slab, 32):
                return sweep, count, room * resources.processes / uneven / sweep.runs[count]
    return plain, 0, 0.0


def _plan_block(planner: Planner, spec: FitSpec, axis: int, rank: int, most: int) -> IterativeSchedule:
    """For blocks of at most `most` systems, or of all the targets if the score needs them together."""
    (n, p, t), is_primal, free = planner.shape, axis == ROWS, spec.unpenalised
    search = spec if isinstance(spec, SearchSpec) else None
    counts = (t, search.tiled_alphas, search.fold_count) if search else (t, 1, 1)
    sizes, room = [], max(most, t if search and not search.is_separable else 1)
    for count in counts:
        sizes.append(math.ceil(count / math.ceil(count / room)))
        room //= sizes[-1]
    (targets, alphas, folds), width, side = sizes, math.prod(sizes), p if is_primal else n
    widest = max(width, rank, free)
    held = 8 * (folds + 1) * (FOLD_VECTORS * max(side, p) + side * free + MATRICES["qr"] * free**2)
    held += 8 * side * (SYSTEM_ARRAYS * widest + rank) + 8 * (p + 4) * (t + targets * (targets < t or not is_primal))
    held += FOLD_BYTES * (folds + 1)
    client_bytes = planner.client_peak(held, f"Iterating on {counted(width, 'vector')} of {side:,} values", FEWER)
    vectors, line = 8 * (side + 3) * widest, 96 * widest + 32 * folds
    work = Workload(
        "conjugate gradients",
        axis,
        line_flops=side * (30 + 4 * width),
        slab_line_bytes=16 * side + line,
        result_bytes=max(vectors, 32 * folds * (side + free**2)),
        # The weights of the folds, and in the dual also each column's moments or coefficients.
        result_line_bytes=16 * (folds + 1) * bool(search) if is_primal else 16 * (2 * folds + targets),
        shared_bytes=3 * (vectors + 8 * side * folds) * planner.resources.is_cluster,
        client_bytes=held,
        # A slab's moments and their merging. A sparse pass has room for those anyway.
        scratch_bytes=vectors + 128 * side * (not planner.x.nonzeros),
    )
    sweep, runs, line_bytes = _holding(planner, axis, work, targets, SparseCost(2 * width, line))
    again, steps = _timed(with_held(sweep, runs), planner, width), expected_steps(n, p)
    edges = regular_edges(t, targets)
    rounds = math.ceil(counts[2] / folds) * bool(search)
    blocks = (len(edges) - 1) * (1 + rounds * math.ceil(counts[1] / alphas))
    passes = {"moments": Step(replace(_timed(sweep, planner, 1), name="the means and the diagonal"))}
    if others := (not is_primal) + SKETCH_PASSES * bool(rank) + rounds + bool(free) * is_primal * (1 + counts[2]):
        passes["preparation"] = Step(replace(again, name="the preconditioner, and any folds' means"), others)
    passes["iteration"] = Step(again, blocks * (steps + 2))
    kept = f"{sweep.runs[runs] / sweep.runs[-1]:.0%} of X stays decoded in memory. " * bool(line_bytes)
    note = (
        f"Each iteration is a pass for {counted(width, 'system')}, which reads {format_bytes(again.bytes_read)} and "
        f"takes about {again.seconds:.2g} s. {kept}The plan guesses {steps} iterations"
        + f" for each of {blocks:,} blocks of systems" * (blocks > 1)
        + ". A smaller alpha takes more."
    )
    return IterativeSchedule(
        "primal" if is_primal else "dual",
        planner,
        edges,
        passes,
        client_bytes,
        notes=[note, *search_notes(planner.x, [(again, 1)])],
        folds=folds,
        alphas=alphas,
        rank=rank,
        held_runs=runs,
        line_bytes=line_bytes,
    )


def _plan_form(planner: Planner, spec: FitSpec, axis: int) -> IterativeSchedule:
    """Blocks grow for as long as that saves a tenth of the time."""
    side = planner.shape[1 - axis]
    # In sparse data the strong directions are single columns, which the primal's diagonal already has.
    ranks = [0] if planner.x.nonzeros else sorted({min(each, side // 2) for each in RANKS}, reverse=True)
    for rank in ranks:
        try:
            best = _plan_block(planner, spec, axis, rank, 1)
            break
        except MemoryLimitError:
            if rank == ranks[-1]:
                raise
    systems = planner.shape[2] * (spec.tiled_alphas * spec.fold_count if isinstance(spec, SearchSpec) else 1)
    with suppress(MemoryLimitError):
        for power in range(1, (systems - 1).bit_length() + 1):
            wider = _plan_block(planner, spec, axis, rank, 2**power)
            best = wider if wider.seconds < 0.9 * best.seconds else best
    return best


def plan_iterations(spec: FitSpec, planner: Planner) -> IterativeSchedule:
    """The vectors lie along the short side, unless the way X is stored makes the other form's passes much faster."""
    (n, p, _), options, refusals = planner.shape, [], []
    splits = spec.splits if isinstance(spec, SearchSpec) else None
    planner = with_room_for_search(planner, spec) if isinstance(spec, SearchSpec) else planner
    axes = {"primal": [ROWS], "dual": [COLUMNS]}.get(spec.form, [ROWS, COLUMNS] if p <= n else [COLUMNS, ROWS])
    for axis in axes:
        try:
            options.append(_plan_form(planner, spec, axis))
        except MemoryLimitError as refused:
            refusals.append(refused.args)
    if not options:
        raise MemoryLimitError(*refusals[0])
    best = options[-1] if 2 * options[-1].seconds < options[0].seconds else options[0]
    return replace(best, client_bytes=max(best.client_bytes, splits.peak_bytes if splits else 0))
