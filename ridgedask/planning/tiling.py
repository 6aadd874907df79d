"""Cut a symmetric matrix into tiles whose tasks fit the memory limit, and choose where they are kept."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ridgedask.errors import MemoryLimitError
from ridgedask.model import Array
from ridgedask.planning.layout import USABLE, Layout, Resources, cuts, regular_edges
from ridgedask.planning.passes import TARGET_ARRAYS
from ridgedask.planning.sweep import DECODE_RATE, FLOPS, Sweep, refusal
from ridgedask.units import format_bytes

TileLocation = Literal["memory", "scratch", "workers"]

# A task holds three inputs and its output, and may convert or load a fifth.
TASK_TILES = 5
# A worker fills its memory with finished tiles, so only this share is left for the tasks that run.
WORKER_TASK_SHARE = 0.3
# Larger tiles move fewer bytes for each flop, and smaller ones leave more tasks to run side by side.
LARGEST_SIDE, EFFICIENT_SIDE, SMALLEST_SIDE = 4096, 512, 16
# A factorisation has (tiles along a side)³ / 6 tasks, all in one graph.
MOST_ALONG_A_SIDE = 128
# The Python objects of one such task.
GRAPH_TASK_BYTES = 4096
# Training rows that take up to this share of the limit are held. Otherwise they are read whenever needed.
ROWS_SHARE = 0.25


def rows_fit(size: float, limit: int) -> bool:
    return size <= ROWS_SHARE * limit


@dataclass(frozen=True)
class Tiling:
    """`edges` cut the matrix. `peak_bytes` are a process's running tasks, and `stored_bytes` all kept tiles."""

    location: TileLocation
    edges: Array
    concurrency: int
    blas_threads: int
    peak_bytes: int
    stored_bytes: int
    factorisations: int = 1

    @property
    def side(self) -> int:
        return int(np.diff(self.edges).max())

    @property
    def tiles(self) -> int:
        return math.comb(len(self.edges), 2)

    @property
    def tasks(self) -> int:
        """Of one factorisation."""
        return math.comb(len(self.edges) + 1, 3)

    @property
    def flops(self) -> float:
        return int(self.edges[-1]) ** 3 / 3


@dataclass(frozen=True)
class TileWork:
    """`triangles` of a size x size matrix are kept at once, and `strips` rows of tiles.

    Besides its tiles, a task needs `line_bytes` for each row of a tile, and `fixed_bytes`.
    """

    size: int
    triangles: int
    strips: int
    line_bytes: float = 0.0
    fixed_bytes: float = 0.0
    largest_side: int = LARGEST_SIDE

    def task_bytes(self, side: int) -> float:
        return 8 * TASK_TILES * side**2 + self.line_bytes * side + self.fixed_bytes

    def widest(self, room: float) -> int:
        """The largest side whose task fits `room`."""
        square, room = 8 * TASK_TILES, max(room - self.fixed_bytes, 0.0)
        return int((math.sqrt(self.line_bytes**2 + 4 * square * room) - self.line_bytes) / (2 * square))

    def stored_bytes(self, side: int) -> int:
        return 4 * self.size * (self.triangles * (self.size + side) + 2 * self.strips * side)


def right_side_bytes(size: int, targets: int) -> int:
    """What the client holds of a tiled solve, which takes a few probes along."""
    return 8 * size * (TARGET_ARRAYS + 2) * (targets + 8)


def idle_bytes(tiling: Tiling, triangles: int, targets: int) -> int:
    """What the client keeps while a pass runs between two solves: the tiles' handles, y and the probes' response."""
    return GRAPH_TASK_BYTES * triangles * tiling.tiles + 8 * int(tiling.edges[-1]) * (3 * targets + 32)


def plan_tiles(
    work: TileWork, resources: Resources, held: float, along: Layout | None, in_memory: bool = False
) -> Tiling:
    """`held` is what the client keeps meanwhile. Tiles follow the chunks of the rows of `along`."""
    location: TileLocation = "memory" if in_memory else "workers" if resources.is_cluster else "scratch"
    if location == "workers":
        share, limit, held = WORKER_TASK_SHARE, resources.limit, 0.0
    else:
        share, limit, held = USABLE, resources.client_limit, held + in_memory * work.stored_bytes(0)
    threads = resources.client_threads if in_memory else resources.threads
    slots, matrix = threads * (1 if in_memory else resources.processes), f"the {work.size:,} x {work.size:,} matrix"
    wanted = min(max(int(work.size / (6 * math.sqrt(slots))), EFFICIENT_SIDE), LARGEST_SIDE, work.size)
    if location == "workers":
        wanted = min(2 * wanted, LARGEST_SIDE, max(math.ceil(work.size / (2 * math.sqrt(slots))), SMALLEST_SIDE))
    wanted = min(wanted, work.largest_side)
    smallest = min(max(SMALLEST_SIDE, math.ceil(2 * work.size / MOST_ALONG_A_SIDE)), work.size)

    def needs(side: int, concurrency: int, count: int = 0) -> float:
        count = count or math.ceil(work.size / side)
        tiles = concurrency * work.task_bytes(side) + in_memory * (work.stored_bytes(side) - work.stored_bytes(0))
        return tiles + (location != "workers") * GRAPH_TASK_BYTES * math.comb(count + 4, 3)

    # Below some side, the graph grows by more than the tiles shrink.
    sides = np.geomspace(smallest, max(wanted, smallest), 30).round().astype(int).tolist()
    least = min(sides, key=lambda side: needs(side, 1))

    room = share * limit - held
    if needs(least, 1) > room:
        needed = (held + needs(least, 1)) * USABLE / share
        raise refusal(f"Factorising {matrix}", needed, limit, "use fewer features or samples")
    for concurrency in range(threads, 0, -1):
        side = max(min(wanted, work.widest(room / concurrency)), least)
        while side > least and needs(side, concurrency) > room:
            side = max(side * 9 // 10, least)
        if needs(side, concurrency) <= room and side >= min(wanted, EFFICIENT_SIDE):
            break
    edges = regular_edges(work.size, math.ceil(work.size / math.ceil(work.size / side)))
    if along is not None and along.access != "memory":
        aligned = cuts(along, 0, side)
        widest = int(np.diff(aligned).max())
        if len(aligned) <= MOST_ALONG_A_SIDE and needs(widest, concurrency, len(aligned) - 1) <= room:
            edges = aligned
    side = int(np.diff(edges).max())
    if not in_memory:
        _check_room(work.stored_bytes(side), matrix, resources)
    peak = int(held + needs(side, concurrency, len(edges) - 1))
    return Tiling(location, edges, concurrency, max(threads // concurrency, 1), peak, work.stored_bytes(side))


def _check_room(needed: int, matrix: str, resources: Resources) -> None:
    room = resources.room_for_tiles()
    if needed > room:
        place, remedy = "the scratch folder has", "Point TMPDIR, or Dask's temporary-directory, at a larger disk."
        if resources.is_cluster:
            place, remedy = "the workers' memory and disks have", "Add workers, or give them larger local disks."
        raise MemoryLimitError(
            f"The tiles of {matrix} take {format_bytes(needed)}, but {place} room for {format_bytes(room)}. {remedy}"
        )


def tile_sweep(name: str, x: Layout, axis: int, strips: Array, tiling: Tiling, flops: float, slots: int) -> Sweep:
    """A pass that reads X in windows, between `strips` along `axis` and the tiles' edges across it."""
    (chunks, size), (across_chunks, across_size) = x.reads(axis, strips), x.reads(1 - axis, tiling.edges)
    whole_chunks, whole_size = x.reads(axis, np.array([0, x.shape[axis]]))
    if x.access == "store":  # The tasks of a strip share a Dask array's blocks.
        chunks, size = chunks * across_chunks // whole_chunks, size * across_size // whole_size
    pace = tiling.side, tiling.concurrency, tiling.blas_threads
    seconds = (flops / FLOPS + size / DECODE_RATE) / slots
    sweep = Sweep(name, axis, strips, strips, *pace, 1, tiling.peak_bytes, chunks, size, seconds)
    return replace(sweep, tasks_per_run=tiling.tiles + len(tiling.edges) - 1)
