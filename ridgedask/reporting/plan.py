"""What a fit will do, and why."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import cycle

from ridgedask.planning.layout import COLUMNS, ROWS, Layout, Resources, between, widest
from ridgedask.planning.passes import plan_reading
from ridgedask.planning.schedule import Schedule
from ridgedask.planning.sweep import Sweep
from ridgedask.reporting.sheet import Rows, Sheet
from ridgedask.units import counted, format_bytes

SMALL_CHUNK_BYTES = 4 * 10**6
PLACES = {
    "memory": "in this process",
    "scratch": "in a scratch folder",
    "workers": "on the workers and their disks",
}


@dataclass(frozen=True, repr=False)
class Plan(Sheet):
    """What a fit will do and what it will cost, as given by an estimator's `plan` and `plan_`.

    Print it to read it. A fit that finds it needs more accuracy takes further passes, which only its `Report` counts.
    An attribute that cannot be known without reading X is None.

    Attributes
    ----------
    form, reason : str
        "primal" (a p x p system) or "dual" (an n x n system), and why that form was chosen.
    source, runs_on : str
        Descriptions of X, and of the threads or the cluster that will do the work.
    n_samples, n_features, n_targets : int
        The size of the problem.
    target_blocks : int
        The number of blocks in which the targets are taken, so that they fit the memory limit.
    passes, tasks : int
        The numbers of passes over X, and of tasks.
    pass_details, notes : list of str
        A line for each kind of pass, which names the routine that forms XᵀX or XXᵀ, and any remarks or advice.
    chunk_reads, bytes_read : int
        The chunks and the decoded bytes of X that all the passes read.
    y_bytes_read : int
        The bytes read of any y, weights and groups that are not in memory.
    memory_limit, peak_bytes, central_bytes : int
        In bytes, the limit for each process, the most that a process needs to read, and the most that yours needs to
        solve. Without a cluster, your process does both.
    tiles_in : {"memory", "scratch", "workers"} or None
        Where the matrix is kept if it is cut into tiles: in your process, in a scratch folder, or on the workers.
    tile_size, tile_bytes, factorizations : int or None
        With tiles, the longest side of one, the bytes of all, and the number of Cholesky factorisations.
    """

    form: str | None
    reason: str
    source: str
    runs_on: str
    memory_limit: int
    n_samples: int | None = None
    n_features: int | None = None
    n_targets: int | None = None
    target_blocks: int | None = None
    passes: int | None = None
    pass_details: list[str] = field(default_factory=list)
    tasks: int | None = None
    chunk_reads: int | None = None
    bytes_read: int | None = None
    peak_bytes: int | None = None
    central_bytes: int | None = None
    notes: list[str] = field(default_factory=list)
    tiles_in: str | None = None
    tile_size: int | None = None
    tile_bytes: int | None = None
    factorizations: int | None = None
    y_bytes_read: int | None = None

    def _rows(self) -> Rows:
        rows = [("form", f"{self.form or 'unknown'}: {self.reason}"), ("X", self.source)]
        limit = f"a limit of {format_bytes(self.memory_limit)}"
        if self.passes is None:
            return [*rows, ("runs on", self.runs_on), ("memory", limit)]
        sizes = zip((self.n_samples, self.n_features, self.n_targets), ("sample", "feature", "target"), strict=True)
        rows += [("size", ", ".join(counted(count or 0, noun) for count, noun in sizes)), ("runs on", self.runs_on)]
        rows += [("" if index else "passes", step) for index, step in enumerate(self.pass_details)]
        chunks = f" in {counted(self.chunk_reads, 'chunk')}" if self.chunk_reads else ""
        chunks += f" of X, and {format_bytes(self.y_bytes_read)} of y" if self.y_bytes_read else ""
        peaks = f"{format_bytes(self.peak_bytes or 0)} to read, {format_bytes(self.central_bytes or 0)} to solve"
        rows += [("reads", format_bytes(self.bytes_read or 0) + chunks), ("memory", f"at most {peaks}, of {limit}")]
        if self.tiles_in:
            tiles = (
                f"{format_bytes(self.tile_bytes or 0)} {PLACES[self.tiles_in]}, at most {self.tile_size:,} on a side"
            )
            rows.append(("tiles", f"{tiles}, for {counted(self.factorizations or 0, 'Cholesky factorisation')}"))
        return rows + [("note", note) for note in self.notes]


def _step(sweep: Sweep, repeats: int) -> str:
    tasks = f"{counted(sweep.tasks, 'task')}, {sweep.concurrency} at a time in each process"
    name = sweep.name + f" ({repeats} times)" * (repeats > 1)
    product = f", by {sweep.product_name}" * bool(sweep.product_name)
    return f"{name}: {tasks}, on {counted(sweep.blas_threads, 'BLAS thread')}{product}"


def _rereading_note(layout: Layout, sweep: Sweep) -> str | None:
    rounds = sweep.bytes_read / (math.prod(layout.shape) * layout.itemsize)
    if rounds < 1.5:
        return None
    if sweep.tasks_per_run > 1:
        return f"The pass for {sweep.name} reads each chunk {rounds:.3g} times, since several tiles need it."
    lines = int(sweep.panels[1])
    side = min(layout.shape[1 - sweep.axis], max(2**22 // lines, 1))
    better = (lines, side) if sweep.axis == ROWS else (side, lines)
    note = (
        f"Under this limit, some tasks take only {counted(lines, 'row' if sweep.axis == ROWS else 'column')} of X at a "
        f"time, so their pass reads each chunk {rounds:.3g} times. Chunks of {better[0]:,} x {better[1]:,} would be "
        "read once"
    )
    is_small = math.prod(better) * layout.itemsize < SMALL_CHUNK_BYTES
    return note + (", but they are small enough to be slow, so a higher limit is better." if is_small else ".")


def _readings_of_y(schedule: Schedule) -> Iterator[tuple[Sweep, slice, int]]:
    """The tasks that read a block of targets, that block, and how many times they do."""
    planner, blocks = schedule.planner, between(schedule.targets)
    if schedule.form == "dual" and planner.y.access != "memory":
        widths = {block.stop - block.start for block in blocks}
        loading = {width: plan_reading(planner.y, width, planner.resources) for width in widths}
        yield from ((loading[block.stop - block.start], block, schedule.y_loads) for block in blocks)
    # The passes take the blocks in turn.
    turns = cycle(blocks)
    for sweep, repeats in (each for each in schedule.passes.values() if each[0].reads_y):
        rounds, rest = divmod(repeats, len(blocks))
        yield from ((sweep, block, rounds) for block in blocks if rounds)
        yield from ((sweep, next(turns), 1) for _ in range(rest))


def _companion_bytes(schedule: Schedule) -> int:
    """What is read of the weights and the groups. The dual loads them once."""
    planner, total = schedule.planner, 0
    for layout in (each for each in planner.companions if each.access != "memory"):
        passes = [(plan_reading(layout, 1, planner.resources), 1)] if schedule.form == "dual" else []
        passes += [each for each in schedule.passes.values() if each[0].reads_y]
        total += sum(sweep.bytes_beside(layout, slice(0, 1)) * repeats for sweep, repeats in passes)
    return total


def _reads_of_y(schedule: Schedule, x_bytes: int) -> tuple[int, list[str]]:
    """The bytes read of y, and a note if its chunks make them far more than needed, and many beside those of X."""
    x, y, readings = schedule.planner.x, schedule.planner.y, list(_readings_of_y(schedule))
    read = sum(sweep.bytes_beside(y, block) * times for sweep, block, times in readings)
    # What would be read if the runs, and then also the blocks, began and ended with chunks.
    aligned = sum(y.shape[ROWS] * y.row_bytes(block) * times for _, block, times in readings)
    needed = sum(y.shape[ROWS] * y.itemsize * (block.stop - block.start) * times for _, block, times in readings)
    # Labels are one stored column, however many classes they stand for, and one block needs all of y.
    needed = min(needed, aligned) if len(schedule.targets) > 2 else aligned
    if not read or read < 1.5 * needed or read - needed < x_bytes / 4:
        return read, []
    rows, columns = min(y.chunk_shape[ROWS], y.shape[ROWS]), min(y.chunk_shape[COLUMNS], y.shape[COLUMNS])
    # A chunk a quarter as long as what a task takes adds at most a quarter to its reads, wherever the task begins.
    if read > 1.2 * aligned:
        run = widest(readings[0][0].runs)
        rows = x.chunk_shape[ROWS] if schedule.form == "primal" and 0 < x.chunk_shape[ROWS] <= run else -(-run // 4)
    if aligned > 1.2 * needed:
        columns = -(-int(schedule.targets[1]) // 4)
    return read, [
        f"Each task takes only part of y's chunks of {y.chunk_shape[ROWS]:,} x {y.chunk_shape[COLUMNS]:,}, so "
        f"{read / needed:.3g} times as much of y is read as is needed. Store y in chunks of {rows:,} x {columns:,}."
    ]


def describe_schedule(schedule: Schedule, source: str, y_bytes_read: int = 0) -> Plan:
    """`y_bytes_read` is what it took to make the schedule, such as a read of y for its classes."""
    planner, passes, layout = schedule.planner, schedule.passes.values(), schedule.planner.x
    notes = [*filter(None, dict.fromkeys(_rereading_note(layout, sweep) for sweep, _ in passes)), *schedule.notes]
    blocks = len(schedule.targets) - 1
    if blocks > 1:
        notes.append(f"y is taken in {blocks} blocks of {int(schedule.targets[1]):,} targets, each with its own pass.")
    if schedule.spread.note:
        notes.append(schedule.spread.note)
    x_bytes = sum(sweep.bytes_read * repeats for sweep, repeats in passes)
    y_bytes, advice = _reads_of_y(schedule, x_bytes)
    notes += advice
    if layout.access == "graph":
        notes.append("The memory that the Dask array's own tasks use is not known, and is not counted.")
    if layout.access != "memory":
        source += f", in chunks of {layout.chunk_shape[0]:,} x {layout.chunk_shape[1]:,}"
    if planner.is_lazy:
        notes.append("The coefficients outgrow the limit, so coef_ will be a lazy array, computed from X.")
    tiling = schedule.tiling
    if tiling and tiling.location != "memory":
        notes.insert(0, "The matrix does not fit the limit, so it is kept and factorised as tiles.")
    plan = Plan(
        schedule.form,
        schedule.reason,
        source,
        planner.resources.description,
        planner.resources.limit,
        *planner.shape,
        target_blocks=blocks,
        passes=sum(repeats for _, repeats in passes),
        pass_details=[_step(*each) for each in passes],
        tasks=sum(sweep.tasks * repeats for sweep, repeats in passes),
        chunk_reads=sum(sweep.chunk_reads * repeats for sweep, repeats in passes),
        bytes_read=x_bytes,
        y_bytes_read=y_bytes_read + y_bytes + _companion_bytes(schedule),
        peak_bytes=max(schedule.spread.peak_bytes, *(sweep.peak_bytes for sweep, _ in passes)),
        central_bytes=schedule.client_bytes,
        notes=notes,
    )
    if tiling is None:
        return plan
    return replace(
        plan,
        tasks=(plan.tasks or 0) + tiling.tasks * tiling.factorisations,
        peak_bytes=max(plan.peak_bytes or 0, tiling.peak_bytes * (tiling.location != "memory")),
        tiles_in=tiling.location,
        tile_size=tiling.side,
        tile_bytes=tiling.stored_bytes,
        factorizations=tiling.factorisations,
    )


def unknown_plan(form: str, resources: Resources) -> Plan:
    reason = "X has unknown chunk sizes, which `fit` finds by computing it once more"
    return Plan(None if form == "auto" else form, reason, "a Dask array", resources.description, resources.limit)
