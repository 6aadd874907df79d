"""Cut a pass over the non-zeros of a sparse array into tasks that fit the memory limit.

The plan gives a slab's most lines and most non-zeros. Tasks cut their own slabs to both, since only they can see
how the non-zeros are spread.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ridgedask.model import Array
from ridgedask.planning import sweep
from ridgedask.planning.layout import ROWS, USABLE, Layout, Resources, cuts
from ridgedask.planning.sweep import COPY_RATE, DECODE_RATE, FLOPS, Sweep, Workload

# What a task takes for each non-zero of its slab: the slab, its copies, its transpose and its dense parts.
VALUE_BYTES = 128
# The same for each position across the slab, since a single line may be full, and for each line of the run.
ACROSS_BYTES, COUNT_BYTES = 2 * VALUE_BYTES, 32
# Beyond these a slab gains nothing, and below the least it is slower than a dense one.
MOST_VALUES, MOST_LINES, LEAST_VALUES = 2**19, 2**16, 2**10
# Approximate times on one core: to handle a non-zero, and to multiply it by a dense value.
VALUE_SECONDS, VECTOR_SECONDS = 2e-8, 1e-9
# What a slab costs however small it is, mostly with the GIL held.
SLAB_SECONDS = 1e-3
# The share of non-zeros that is assumed where it cannot be known. It only sizes the tasks.
ASSUMED_DENSITY = 0.02


@dataclass(frozen=True)
class SparseCost:
    """What a pass needs if its slabs are sparse. Each non-zero is multiplied by `vectors` dense values.

    A pass that sums XᵀX or XXᵀ also takes `pair_seconds` for each pair of non-zeros in a line.
    """

    vectors: int
    slab_line_bytes: float
    scratch_bytes: float = 0.0
    pair_seconds: float = 0.0
    most_lines: int | None = None


def _seconds(layout: Layout, work: Workload, cost: SparseCost, values: float, threads: int) -> float:
    """For tasks that have `threads` each, which share the pairs."""
    length = layout.shape[work.axis]
    pairs = min(values**2 / length / 2 * cost.pair_seconds, length * work.line_flops / FLOPS)
    lines = length * (work.input_line_bytes / DECODE_RATE + cost.slab_line_bytes / COPY_RATE)
    return values * (VALUE_SECONDS + cost.vectors * VECTOR_SECONDS) + pairs / threads + lines


def _runs(layout: Layout, axis: int, count: int, longest: int) -> Array:
    length = layout.shape[axis]
    lines = min(math.ceil(length / count), longest)
    if layout.access == "graph":
        return cuts(layout, axis, min(sweep.graph_run(layout, axis, lines), longest))
    count = math.ceil(length / lines)
    return np.arange(count + 1) * length // count


def _plan(layout: Layout, resources: Resources, work: Workload, cost: SparseCost, concurrency: int) -> Sweep | None:
    """The pass with `concurrency` tasks at once in each process, or None if they do not fit."""
    nonzeros, length, breadth = layout.nonzeros, layout.shape[work.axis], layout.shape[1 - work.axis]
    assert nonzeros is not None
    values = ASSUMED_DENSITY * length * breadth if nonzeros.count is None else nonzeros.count
    waves, usable = 1 + resources.is_cluster, USABLE * resources.limit
    common = work.shared_bytes + work.client_bytes * (not resources.is_cluster) + 2 * work.result_bytes
    fixed = waves * work.result_bytes + work.scratch_bytes + cost.scratch_bytes + ACROSS_BYTES * breadth
    fixed += layout.decoding_bytes + work.input_decoding_bytes
    room = (usable - common) / concurrency - fixed
    # A slab of rows from CSC, or of columns from CSR, costs a search of the whole array, so it should be large.
    is_searched = nonzeros.grain == 1 - work.axis
    wanted = min(2**30 if is_searched else MOST_VALUES, length * breadth if nonzeros.count is None else values)
    capacity = int(min(0.7 * room // VALUE_BYTES, max(wanted, 1)))
    slab = int(min(0.15 * room // cost.slab_line_bytes, cost.most_lines or MOST_LINES, length))
    slab_bytes = capacity * VALUE_BYTES + slab * cost.slab_line_bytes
    run_line = work.input_line_bytes + 2 * waves * work.result_line_bytes + COUNT_BYTES
    longest = int((room - slab_bytes) // run_line)
    if capacity < min(LEAST_VALUES, wanted) or min(slab, longest) < min(length, 16):
        return None

    slots, whole = resources.processes * concurrency, values * nonzeros.value_bytes
    reading = whole / (COPY_RATE if layout.access == "memory" else DECODE_RATE)
    slabs = max(math.ceil(values / capacity), math.ceil(length / slab))
    seconds = _seconds(layout, work, cost, values, resources.threads // concurrency)
    seconds += reading * (slabs if is_searched else 1) + (slabs - 1) * concurrency * SLAB_SECONDS
    merging = 3 * work.result_bytes / COPY_RATE
    overhead = merging + work.input_strip_bytes / DECODE_RATE + (2 * reading if is_searched else 0.0)
    runs = _runs(layout, work.axis, sweep.run_count(resources, slots, seconds, merging, overhead), longest)

    count, run = len(runs) - 1, int(np.diff(runs).max())
    concurrency = min(concurrency, math.ceil(count / resources.processes))
    peak = common + concurrency * (fixed + slab_bytes + run * run_line)
    waiting = concurrency * waves * (work.result_bytes + 2 * run * work.result_line_bytes)
    further = sweep.further_runs(usable - peak, waiting, count, slots)
    wave = sweep.wave_of(slots, further)
    # A task that searches reads everything once more to count, and its last slab is seldom full.
    rounds = slabs + 2 * count - 1 if is_searched and layout.access == "store" else 1
    chunk_reads, size = rounds * layout.reads(work.axis, runs[[0, -1]])[0], int(rounds * whole)
    if layout.access == "graph":
        chunk_reads, size = layout.reads(work.axis, np.append(runs[:-1:wave], length))
    pace = slab, concurrency, max(resources.threads // concurrency, 1), wave, int(peak + further * waiting)
    # The merges of a wave mostly follow one another.
    seconds = (seconds + count * (overhead - merging)) / min(slots, count) + (count - 1) * merging / resources.processes
    name = f"{work.name}, from the non-zeros"
    return Sweep(name, work.axis, runs, runs, *pace, chunk_reads, size, seconds, nonzeros=capacity)


def plan_either(layout: Layout, resources: Resources, work: Workload, cost: SparseCost | None) -> Sweep:
    """Over the non-zeros if the pass has a `cost` for that and the layout offers them, or else in dense slabs."""
    if cost and layout.nonzeros:
        choices = {max(resources.threads >> halvings, 1) for halvings in range(resources.threads.bit_length())}
        options = [_plan(layout, resources, work, cost, each) for each in sorted(choices, reverse=True)]
        if best := min(filter(None, options), key=lambda each: each.seconds, default=None):
            return best
    return sweep.plan_sweep(layout, resources, work)


def search_notes(layout: Layout, passes: Iterable[tuple[Sweep, int]]) -> list[str]:
    """A warning for the plan, if a store is compressed along the wrong axis."""
    nonzeros = layout.nonzeros
    if not nonzeros or not nonzeros.count or layout.access != "store":
        return []
    rounds = max(each.bytes_read * bool(each.nonzeros) for each, _ in passes) / (nonzeros.count * nonzeros.value_bytes)
    kept, wanted = ("rows", "columns") if nonzeros.grain == ROWS else ("columns", "rows")
    note = f"X is compressed by {kept}, but this form needs whole {wanted}, so a pass reads it {rounds:.0f} times."
    return [f"{note} The other of CSR and CSC would be read once."] * (rounds > 4)
