"""Cut one pass over an array into tasks that fit the memory limit.

A line is a row or a column, whichever the pass moves along. A task takes a run of lines, reads it a
panel at a time, and converts each panel to float64 a slab at a time. Tasks go out in waves.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ridgedask.errors import MemoryLimitError
from ridgedask.linalg.products import Float64Product, SparseProduct, SymmetricProduct
from ridgedask.model import Array
from ridgedask.planning.layout import ROWS, USABLE, Lagging, Layout, Resources, between, cuts, subdivided, widest
from ridgedask.units import format_bytes

# Approximate speeds of one core. They size the tasks, and no result depends on them beyond rounding.
FLOPS, DECODE_RATE, COPY_RATE = 30e9, 400e6, 2e9
# A task is long enough to hide the scheduler, and short enough to balance the load.
RUN_SECONDS, CLUSTER_RUN_SECONDS, PARALLEL_SECONDS = 0.25, 1.0, 0.02
# The scheduler needs a few milliseconds for each run, so runs grow with the number that it must keep going.
SECONDS_PER_SLOT = 0.03
# Reading or merging for a task may take this share of its time.
OVERHEAD_SHARE = 1 / 30
PANEL_BYTES = 8 * 2**20
# A slab should stay in the cache, but BLAS needs 256 lines to reach its speed.
SLAB_BYTES, SLAB_LINES = 2**20, 256
# Each run is about three Dask tasks, and the scheduler stays small below 4,000 of those.
MOST_RUNS_PER_WAVE, MOST_RUNS_PER_SLOT = 1300, 32
# A run of lagged rows also reads a strip of its neighbour's chunks, so it takes this many strips of its own.
LAGGED_STRIPS = 32


@dataclass(frozen=True)
class Workload:
    """What a pass needs, in bytes and flops."""

    name: str
    axis: int
    line_flops: float
    slab_line_bytes: float
    result_bytes: float = 0.0  # a task's accumulator, which becomes its result
    result_line_bytes: float = 0.0  # a result that grows with the run
    input_line_bytes: float = 0.0  # y and the weights, held for the whole run
    input_chunk_bytes: float = 0.0  # their largest chunk
    input_decoding_bytes: float = 0.0  # the most that decoding one takes
    input_strip_bytes: float = 0.0  # the least of them that a task must decode
    shared_bytes: float = 0.0  # held once in each process
    client_bytes: float = 0.0  # held meanwhile by the client
    merge_flops: float = 0.0
    slab_factor: int = 1
    scratch_bytes: float = 0.0  # whatever else a task holds
    in_any_order: bool = False  # whether a pass by columns may take its slabs out of order: see `Sweep.lagging`
    lag_bytes: float = 0.0  # what each further lag then adds to a task
    lag_line_bytes: float = 0.0  # and to `result_line_bytes`


@dataclass(frozen=True)
class Sweep:
    """One pass, cut to size. `runs` and `panels` are boundaries along `axis`."""

    name: str
    axis: int
    runs: Array
    panels: Array
    slab: int
    concurrency: int
    blas_threads: int
    wave: int
    peak_bytes: int
    chunk_reads: int
    bytes_read: int
    seconds: float
    tasks_per_run: int = 1
    # The most non-zeros in a slab, if the slabs are sparse.
    nonzeros: int = 0
    # What multiplies the dense slabs, if the pass sums XᵀX or XXᵀ.
    product: type[SymmetricProduct] = Float64Product
    # Whether each task also reads its rows of one block of targets, and of the weights and groups.
    reads_y: bool = False
    # What the plan calls the symmetric product, if the pass has one.
    product_name: str = ""
    # Set if the runs and panels count stored columns, which a task reads once and then takes at each of their lags.
    lagging: Lagging | None = None
    # Whether such a task gives one result for all its lags. One that grows with the run comes for each lag apart.
    sums_lags: bool = False

    def lag_by_lag(self) -> "Sweep":
        """The same runs and panels among X's own columns, with a task for each lag."""
        if not (lagging := self.lagging):
            return self
        runs, panels = (
            np.unique(
                np.hstack([np.add.outer(lagging.offsets(s.start), [s.start, s.stop]).ravel() for s in between(each)])
            )
            for each in (self.runs, self.panels)
        )
        return replace(self, runs=runs, panels=panels, lagging=None)

    def multiplied_by(self, product: type[SymmetricProduct]) -> "Sweep":
        """For a pass that sums XᵀX or XXᵀ. Sparse slabs have their own product."""
        return replace(self, product=product, product_name=(SparseProduct if self.nonzeros else product).name())

    @property
    def tasks(self) -> int:
        return (len(self.runs) - 1) * self.tasks_per_run

    def bytes_beside(self, layout: Layout, columns: slice) -> int:
        """What the tasks decode when each reads its rows of these columns of another array. One in memory is free."""
        if layout.access == "memory":
            return 0
        # The tasks of a wave share the Dask blocks that they have in common.
        rows = np.append(self.runs[: -1 : self.wave], self.runs[-1]) if layout.access == "graph" else self.runs
        return int(layout.touched(ROWS, rows)[1].sum()) * layout.row_bytes(columns)


def _lagging_of_rows(layout: Layout, work: Workload) -> Lagging | None:
    """Dask blocks are left out, since the tasks of a wave share those in which they overlap."""
    return layout.lagging if work.axis == ROWS and layout.access == "store" else None


class _Budget:
    """The bytes that one process needs when `concurrency` tasks run in it."""

    def __init__(self, layout: Layout, resources: Resources, work: Workload, concurrency: int) -> None:
        self.layout, self.work, self.concurrency = layout, work, concurrency
        self.usable = USABLE * resources.limit
        self.strip = widest(layout.edges[work.axis])
        if lagging := _lagging_of_rows(layout, work):
            # Its reader keeps a strip of chunks that is no larger than a panel. This leaves room for dropped rows.
            self.strip = math.ceil(self.strip / max(min(lagging.counts) // 4, 1))
        # On a cluster the next wave starts while this one's results wait to be merged.
        self.waves = 2 if resources.is_cluster else 1
        held = 0.0 if resources.is_cluster else work.client_bytes
        self.common = work.shared_bytes + held + 2 * work.result_bytes
        self.fixed = self.waves * work.result_bytes + work.scratch_bytes + layout.overlap_bytes * (work.axis == ROWS)
        self.fixed += max(layout.decoding_bytes, work.input_decoding_bytes)
        if layout.is_sparse:  # Its reader keeps its chunks throughout.
            self.fixed += min(layout.decoding_bytes, work.input_decoding_bytes)
        copies = 1 if layout.is_sparse else {"memory": 0, "store": 1, "graph": 2}[layout.access]
        self.panel_line = copies * layout.shape[1 - work.axis] * layout.itemsize
        self.copy_line = layout.shape[1 - work.axis] * layout.copy_bytes
        self.run_line = work.input_line_bytes + 2 * self.waves * work.result_line_bytes
        room = (self.usable - self.common) / concurrency - self.fixed
        wanted = work.slab_factor * max(SLAB_LINES, SLAB_BYTES // work.slab_line_bytes)
        self.slab = int(max(min(wanted, layout.shape[work.axis], room / 4 // work.slab_line_bytes), 1))
        self.room = room - self.slab * work.slab_line_bytes

    def panel_bytes(self, lines: int) -> float:
        """A panel that is one stored chunk needs no copy."""
        layout, across = self.layout, 1 - self.work.axis
        one_chunk = len(layout.edges[across]) == 2 and layout.chunk_shape[across] >= layout.shape[across]
        is_free = one_chunk and lines <= self.strip and layout.access == "store" and not layout.is_sparse
        return lines * (self.copy_line + (0.0 if is_free else self.panel_line))

    def longest_panel(self) -> int:
        lines = int(self.room // max(self.panel_line + self.copy_line + self.run_line, 1))
        if lines < self.strip:
            return min(int(self.room // max(self.panel_bytes(1) + self.run_line, 1)), self.strip)
        return lines

    def task_bytes(self, panel: int, run: int) -> float:
        return self.fixed + self.slab * self.work.slab_line_bytes + self.panel_bytes(panel) + run * self.run_line


def _choose_budget(layout: Layout, resources: Resources, work: Workload) -> _Budget:
    """The most tasks at once that read no chunk twice; failing that one task, which re-reads least."""
    for concurrency in range(resources.threads, 0, -1):
        budget = _Budget(layout, resources, work, concurrency)
        is_cut_freely = layout.access == "memory" or (layout.is_sparse and not layout.is_searched(work.axis))
        wanted = min(budget.strip, SLAB_LINES) if is_cut_freely else budget.strip
        if budget.longest_panel() >= wanted:
            return budget
    least = min(budget.strip, 16)
    if budget.longest_panel() >= least:
        return budget
    needed = budget.common + budget.task_bytes(least, least) + least * work.slab_line_bytes
    if 2 * budget.fixed > needed and max(layout.chunk_bytes, work.input_chunk_bytes) > work.result_bytes:
        owner, size = max(("X", layout.chunk_bytes), ("y or the weights", work.input_chunk_bytes), key=lambda x: x[1])
        cause = f"Decoding one chunk of {owner} ({format_bytes(size)})"
        raise refusal(cause, needed, resources.limit, "store the data in smaller chunks")
    raise refusal(f"The pass for {work.name}", needed, resources.limit, "use fewer features, samples or targets")


@dataclass(frozen=True)
class Shortfall:
    """The reason for a refusal that a limit of `enough` bytes would lift."""

    cause: str
    enough: float
    limit: int
    remedy: str

    def __str__(self) -> str:
        return (
            f"{self.cause} needs a memory limit of {format_bytes(self.enough)}, but the limit is "
            f"{format_bytes(self.limit)}. Raise memory_limit, or {self.remedy}."
        )

    @property
    def in_brief(self) -> str:
        return f"{self.cause} needs {format_bytes(self.enough)}."


def refusal(cause: str, needed: float, limit: int, remedy: str) -> MemoryLimitError:
    # Rounded up, so that the figure in the message is a limit that works.
    return MemoryLimitError(Shortfall(cause, 1.01 * needed / USABLE, limit, remedy))


def run_count(resources: Resources, slots: int, seconds: float, merging: float, overhead: float) -> int:
    """How many tasks should share `seconds` of work, when each adds `overhead`, of which `merging` is a part."""
    target = max(CLUSTER_RUN_SECONDS if resources.is_cluster else RUN_SECONDS, overhead / OVERHEAD_SHARE)
    target = max(target, SECONDS_PER_SLOT * slots * resources.is_cluster)
    return slots * math.ceil(seconds / target / slots) if seconds > max(PARALLEL_SECONDS, 2 * merging) else 1


def graph_run(layout: Layout, axis: int, lines: int) -> int:
    """A task takes whole Dask blocks, and up to `lines` of them if they are small."""
    line_bytes = layout.shape[1 - axis] * layout.itemsize
    return max(widest(layout.edges[axis]), min(lines, 8 * PANEL_BYTES // line_bytes))


def further_runs(room: float, waiting: float, count: int, slots: int) -> int:
    """The runs that a wave may give each slot beyond its first, when each such round leaves `waiting` bytes."""
    return max(int(min(room // max(waiting, 1), MOST_RUNS_PER_SLOT - 1, math.ceil(count / slots) - 1)), 0)


def wave_of(slots: int, further: int) -> int:
    return slots * min(1 + further, max(MOST_RUNS_PER_WAVE // slots, 1))


def _chunked(budget: _Budget, count: int) -> tuple[Array, Array]:
    """About `count` runs of a dense array, and their panels."""
    layout, axis = budget.layout, budget.work.axis
    even_run, line_bytes = math.ceil(layout.shape[axis] / count), layout.shape[1 - axis] * layout.itemsize
    if layout.access == "store":
        # A panel that is shorter than a slab would slow the product.
        even_run = max(budget.strip, min(even_run, max(PANEL_BYTES // line_bytes, budget.slab)))
    elif layout.access == "graph":
        even_run = graph_run(layout, axis, even_run)
    elif layout.copy_bytes:
        even_run = min(even_run, max(PANEL_BYTES // line_bytes, budget.slab))
    runs = panels = cuts(layout, axis, min(even_run, budget.longest_panel()))
    panel = widest(panels)
    if layout.access == "store" or (layout.access == "memory" and layout.copy_bytes):
        longest_run = (budget.room - budget.panel_bytes(panel)) // max(budget.run_line, 1e-9)
        count = min(max(count, math.ceil((len(panels) - 1) / max(longest_run // panel, 1))), len(panels) - 1)
        runs = panels[np.arange(count + 1) * (len(panels) - 1) // count]
    return runs, panels


def _expanded(budget: _Budget, even_run: int) -> tuple[Array, Array]:
    """The runs and the dense panels of a sparse array. A panel leaves some room, so that a run can have many."""
    layout, axis = budget.layout, budget.work.axis
    panel, length = budget.longest_panel(), layout.shape[axis]
    if not layout.is_searched(axis):
        panel = min(max(panel * 3 // 4, 1), max(int(PANEL_BYTES // budget.panel_line), budget.slab))
    longest = max(int((budget.room - budget.panel_bytes(panel)) // max(budget.run_line, 1e-9)), panel)
    if layout.access == "graph":
        runs = cuts(layout, axis, min(graph_run(layout, axis, even_run), longest))
    else:
        count = math.ceil(length / (panel if layout.is_searched(axis) else min(even_run, longest)))
        runs = np.arange(count + 1) * length // count
    return runs, subdivided(runs, panel)


def _lagged_run_count(stored: Layout, slots: int) -> int:
    """It does not depend on the lags, so that more of them read no more chunks."""
    strips, size = len(stored.edges[ROWS]) - 1, math.prod(stored.shape) * stored.itemsize
    return min(slots * max(min(strips // LAGGED_STRIPS, size // (8 * PANEL_BYTES)) // slots, 1), strips)


def _lagged_reads(layout: Layout, lagging: Lagging, cuts: Array, panel: int) -> tuple[int, int]:
    """The chunks and bytes read by rows, where each interval between `cuts` also takes the rows that its lags reach."""
    stored, rounds = lagging.stored(layout), math.ceil(widest(layout.edges[ROWS]) / (min(lagging.counts) * (panel + 1)))
    spans = np.clip([cuts[:-1] - lagging.before, cuts[1:] + lagging.after], 0, layout.shape[ROWS]).T
    chunks, size = np.sum([stored.reads(ROWS, span) for span in spans], axis=0).tolist()
    return chunks * rounds, size * rounds


def _plan_all_lags_at_once(layout: Layout, lagging: Lagging, resources: Resources, work: Workload) -> Sweep:
    """A pass along the stored columns. Its tasks hold each panel of those whole, with any rows that are dropped."""
    stored, sums_lags, further = lagging.stored(layout), not work.result_line_bytes, max(lagging.counts) - 1
    work = replace(
        work,
        line_flops=work.line_flops * layout.shape[1] / stored.shape[1],
        result_line_bytes=work.result_line_bytes + work.lag_line_bytes * further,
        input_line_bytes=work.input_line_bytes * (further + 1),
        # Results that come apart for each lag also wait to be fetched.
        result_bytes=work.result_bytes + work.lag_bytes * further * (not sums_lags),
        scratch_bytes=work.scratch_bytes + work.lag_bytes * further * sums_lags,
    )
    held = stored.copy_bytes * (lagging.rows / stored.shape[ROWS])
    sweep = plan_sweep(replace(stored, copy_bytes=held), resources, work)
    runs, panels = (np.union1d(each, lagging.edges) for each in (sweep.runs, sweep.panels))
    return replace(sweep, runs=runs if sums_lags else panels, panels=panels, lagging=lagging, sums_lags=sums_lags)


def plan_sweep(layout: Layout, resources: Resources, work: Workload) -> Sweep:
    """Raises MemoryLimitError if not even one task fits."""
    sweep = _plan_in_order(layout, resources, work)
    if layout.lagging and work.in_any_order:
        with suppress(MemoryLimitError):
            return min(
                sweep, _plan_all_lags_at_once(layout, layout.lagging, resources, work), key=lambda s: s.bytes_read
            )
    return sweep


def _plan_in_order(layout: Layout, resources: Resources, work: Workload) -> Sweep:
    budget = _choose_budget(layout, resources, work)
    length, line_bytes = layout.shape[work.axis], layout.shape[1 - work.axis] * layout.itemsize
    slots = resources.processes * budget.concurrency
    read_rate = COPY_RATE if layout.access == "memory" else DECODE_RATE
    seconds = length * (work.line_flops / FLOPS + line_bytes / read_rate + work.input_line_bytes / DECODE_RATE)
    merging = 3 * work.result_bytes / COPY_RATE + work.merge_flops / FLOPS
    overhead = merging + work.input_strip_bytes / DECODE_RATE

    count = run_count(resources, slots, seconds, merging, overhead)
    if lagging := _lagging_of_rows(layout, work):
        count = _lagged_run_count(lagging.stored(layout), slots)
    runs, panels = _expanded(budget, math.ceil(length / count)) if layout.is_sparse else _chunked(budget, count)

    count, run, panel = len(runs) - 1, widest(runs), widest(panels)
    concurrency = min(budget.concurrency, math.ceil(count / resources.processes))
    peak = budget.common + concurrency * budget.task_bytes(panel, run)
    # Each further run in a wave leaves its result waiting.
    waiting = concurrency * budget.waves * (work.result_bytes + 2 * run * work.result_line_bytes)
    # Parts of one Dask block are cut together, so a whole wave of them is in memory at once.
    is_cut = layout.access == "graph" and panel < budget.strip and not layout.is_sparse
    further = 0 if is_cut else further_runs(budget.usable - peak, waiting, count, slots)
    wave = wave_of(slots, further)

    # The tasks of a wave share the Dask blocks that they have in common.
    panels_read = np.append(runs[:-1:wave], length) if layout.access == "graph" else panels
    chunk_reads, bytes_read = layout.reads(work.axis, panels_read)
    if layout.lagging and work.axis == ROWS:
        chunk_reads, bytes_read = _lagged_reads(
            layout, layout.lagging, *((runs, panel) if lagging else (panels_read, length))
        )
    rereading = (bytes_read - length * line_bytes) / read_rate
    return Sweep(
        work.name,
        work.axis,
        runs,
        panels,
        budget.slab,
        concurrency,
        max(resources.threads // concurrency, 1),
        wave,
        int(peak + further * waiting),
        chunk_reads,
        bytes_read,
        (seconds + rereading + count * overhead) / min(slots, count),
    )
