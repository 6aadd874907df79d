"""Cut a pass over the non-zeros of a sparse array into tasks that fit the memory limit.

The plan gives a tile's most lines and most non-zeros. Tasks cut their own tiles to both, since only they can see
how the non-zeros are spread.
"""

import math
from dataclasses import dataclass

import numpy as np

from ridgedask.model import Array
from ridgedask.planning import sweep
from ridgedask.planning.layout import USABLE, Layout, Resources
from ridgedask.planning.sweep import COPY_RATE, DECODE_RATE, FLOPS, Sweep, Workload, cuts

# What a task takes for each non-zero of its tile: the tile, its copies, its transpose and its dense parts.
VALUE_BYTES = 128
# The same for each position across the tile, since a single line may be full, and for each line of the run.
ACROSS_BYTES, COUNT_BYTES = 2 * VALUE_BYTES, 32
# Beyond these a tile gains nothing, and below the least it is slower than a dense one.
MOST_VALUES, MOST_LINES, LEAST_VALUES = 2**19, 2**16, 2**10
# A task with a smaller tile than this gives its core to the threads of another.
WANTED_VALUES = 2**16
# Rough times on one core: to handle a non-zero, to multiply it by a dense value, and to multiply a pair.
VALUE_SECONDS, VECTOR_SECONDS, PAIR_SECONDS = 2e-8, 1e-9, 1e-8
# The share of non-zeros that is assumed where it cannot be known. It only sizes the tasks.
ASSUMED_DENSITY = 0.02


@dataclass(frozen=True)
class SparseCost:
    """What a pass needs if its tiles are sparse: each non-zero meets `vectors` dense values, and perhaps its line."""

    vectors: int
    tile_line_bytes: float
    scratch_bytes: float = 0.0
    has_pairs: bool = False
    most_lines: int | None = None


def _seconds(layout: Layout, work: Workload, cost: SparseCost, values: float) -> float:
    length = layout.shape[work.axis]
    pairs = min(values**2 / length / 2 * PAIR_SECONDS, length * work.line_flops / FLOPS) * cost.has_pairs
    lines = length * (work.input_line_bytes / DECODE_RATE + cost.tile_line_bytes / COPY_RATE)
    return values * (VALUE_SECONDS + cost.vectors * VECTOR_SECONDS) + pairs + lines


def _runs(layout: Layout, axis: int, count: int, longest: int) -> Array:
    length = layout.shape[axis]
    lines = min(math.ceil(length / count), longest)
    if layout.access == "graph":
        return cuts(layout, axis, min(sweep.graph_run(layout, axis, lines), longest))
    count = math.ceil(length / lines)
    return np.arange(count + 1) * length // count


def plan_sparse_sweep(layout: Layout, resources: Resources, work: Workload, cost: SparseCost) -> Sweep | None:
    """None if the layout offers no sparse tiles, or if they do not fit."""
    if (nonzeros := layout.nonzeros) is None:
        return None
    length, breadth = layout.shape[work.axis], layout.shape[1 - work.axis]
    values = ASSUMED_DENSITY * length * breadth if nonzeros.count is None else nonzeros.count
    waves, usable = 1 + resources.is_cluster, USABLE * resources.limit
    common = work.shared_bytes + work.central_bytes * (not resources.is_cluster) + 2 * work.result_bytes
    fixed = waves * work.result_bytes + work.scratch_bytes + cost.scratch_bytes + ACROSS_BYTES * breadth
    fixed += layout.decoding_bytes + 2 * work.input_chunk_bytes
    run_line = work.input_line_bytes + 2 * waves * work.result_line_bytes + COUNT_BYTES
    # Against the grain, every tile costs a search of the whole array, so it should be as large as it can.
    is_searched = nonzeros.grain == 1 - work.axis
    for concurrency in range(resources.threads, 0, -1):
        room = (usable - common) / concurrency - fixed
        if (capacity := int(0.7 * room // VALUE_BYTES)) >= min(WANTED_VALUES, max(values, LEAST_VALUES)):
            break
    tile = int(min(0.15 * room // cost.tile_line_bytes, cost.most_lines or MOST_LINES, length))
    longest = int(0.15 * room // run_line)
    if capacity < LEAST_VALUES or min(tile, longest) < min(length, 16):
        return None
    capacity = min(capacity, 2**30 if is_searched else MOST_VALUES, max(nonzeros.count or length * breadth, 1))

    slots, whole = resources.processes * concurrency, values * nonzeros.value_bytes
    reading = whole / (COPY_RATE if layout.access == "memory" else DECODE_RATE)
    searches = max(math.ceil(values / capacity), math.ceil(length / tile)) if is_searched else 1
    seconds = _seconds(layout, work, cost, values) + searches * reading
    merging = 3 * work.result_bytes / COPY_RATE
    overhead = merging + work.input_strip_bytes / DECODE_RATE + (2 * reading if is_searched else 0.0)
    runs = _runs(layout, work.axis, sweep.run_count(resources, slots, seconds, merging, overhead), longest)

    count, run = len(runs) - 1, int(np.diff(runs).max())
    concurrency = min(concurrency, math.ceil(count / resources.processes))
    peak = common + concurrency * (fixed + capacity * VALUE_BYTES + tile * cost.tile_line_bytes + run * run_line)
    waiting = concurrency * waves * (work.result_bytes + 2 * run * work.result_line_bytes)
    further = sweep.further_runs(usable - peak, waiting, count, slots)
    wave = sweep.wave_of(slots, further)
    rounds = searches + 2 * count - 1 if is_searched and layout.access == "store" else 1
    chunk_reads, size = 0, int(rounds * whole)
    if layout.access == "graph":
        chunk_reads, size = layout.reads(work.axis, np.append(runs[:-1:wave], length))
    pace = tile, concurrency, max(resources.threads // concurrency, 1), wave, int(peak + further * waiting)
    seconds = (seconds + count * overhead) / min(slots, count)
    name = f"{work.name}, from the non-zeros"
    return Sweep(name, work.axis, runs, runs, *pace, chunk_reads, size, seconds, nonzeros=capacity)


def plan_either(layout: Layout, resources: Resources, work: Workload, cost: SparseCost | None) -> Sweep:
    """Over the non-zeros if the pass has a `cost` for that and the layout allows it, and otherwise in dense tiles."""
    return (cost and plan_sparse_sweep(layout, resources, work, cost)) or sweep.plan_sweep(layout, resources, work)
