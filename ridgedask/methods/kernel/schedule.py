"""The passes and the memory of an exact kernel fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ridgedask.errors import MemoryLimitError
from ridgedask.linalg.kernels import SPECTRUM_MATRICES
from ridgedask.methods.base import FitSpec, SearchSpec
from ridgedask.methods.kernel.rows import plan_inspection
from ridgedask.methods.predict import KernelCost
from ridgedask.planning.layout import COLUMNS, ROWS, Layout, regular_edges
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule, Step, planned
from ridgedask.planning.sweep import Sweep
from ridgedask.planning.tiling import WORKER_TASK_SHARE, TileWork, Tiling, plan_tiles, right_side_bytes, rows_fit

NYSTROM = "The Nystrom approximation (n_components=1000, say) takes any number of rows."


@dataclass(frozen=True)
class _Request:
    """`entry_flops` is the cost of one entry. Each of `kernels` is factorised `factorisations` times.

    `alphas` counts the solutions that are held at once, and is 0 without cross-validation.
    """

    name: str
    entry_flops: float
    factorisations: int
    kernels: int = 1
    alphas: int = 0
    folds: int = 0


@dataclass(frozen=True)
class KernelSchedule(Schedule):
    """`stores_kernel` keeps K's tiles beside the factor. With `fetches_kernel`, workers make them for the client.

    `solving_bytes` are what the client holds while no task runs and it has no factor, beyond the planner's own.
    `check_room_for_spectrum(rows)` raises MemoryLimitError unless an eigendecomposition fits.
    """

    holds_rows: bool = True
    stores_kernel: bool = False
    fetches_kernel: bool = False
    solving_bytes: int = 0
    check_room_for_spectrum: Callable[[int], int] = int


def plan_exact_kernel(planner: Planner, spec: FitSpec) -> KernelSchedule:
    kernel = spec.kernels[0]
    request = _Request(kernel.name, kernel.entry_flops(planner.shape[1]), spec.distinct_alphas)
    if isinstance(spec, SearchSpec):
        kernels, alphas, folds = len(spec.kernels), spec.tiled_alphas, spec.fold_count
        planner = planner.keeping(
            32 * kernels * alphas * planner.shape[2] + (spec.splits.size_in_bytes if spec.splits else 0)
        )
        request = replace(request, factorisations=alphas * folds, kernels=kernels, alphas=alphas, folds=folds)
    try:
        schedule = planned(partial(_holding_or_reading, request), planner)
    except MemoryLimitError as refused:
        if request.name == "precomputed":
            raise
        raise MemoryLimitError(*refused.args, NYSTROM) from None
    return replace(schedule, check_room_for_spectrum=partial(_check_room_for_spectrum, request, planner))


def _check_room_for_spectrum(request: _Request, planner: Planner, rows: int) -> int:
    def plan(within: Planner) -> int:
        schedule, cause = _holding_or_reading(request, within), "The eigendecomposition that handles such a matrix"
        needed = schedule.solving_bytes + 8 * SPECTRUM_MATRICES * rows**2
        return schedule.planner.client_peak(needed, cause, "use fewer samples")

    return planned(plan, planner)


def _holding_or_reading(request: _Request, planner: Planner) -> KernelSchedule:
    (n, p, _), x, resources = planner.shape, planner.x, planner.resources
    if request.name == "precomputed":
        return _schedule(planner, request, holds_rows=False)
    if rows_fit(n * p * x.itemsize, min(resources.limit, resources.client_limit)):
        try:
            return _schedule(planner, request, holds_rows=True)
        except MemoryLimitError:
            # Read the rows again instead of holding them, so that a higher limit never turns a fit into a refusal.
            if x.access == "graph":
                raise
    if x.access == "graph":
        raise MemoryLimitError(
            "A kernel model needs its training rows, but these are a Dask array that is too large to hold. Write "
            "it to a zarr store first, which the model can read again, or raise memory_limit to four times its size."
        )
    return _schedule(planner, request, holds_rows=False)


def _schedule(planner: Planner, request: _Request, holds_rows: bool) -> KernelSchedule:
    (n, p, t), x, resources = planner.shape, planner.x, planner.resources
    is_precomputed, size = request.name == "precomputed", n * p * x.itemsize
    planner = planner.keeping(size * holds_rows + 8 * p * t * (request.name == "linear"))
    needed = right_side_bytes(n, t) + 8 * n * (2 * request.folds + 8 * request.alphas * (t + 8))
    needed += planner.y.decoding_bytes
    client_bytes = planner.client_peak(needed, f"Solving for {n:,} rows", "fit fewer targets at a time")
    # Making a tile anew is worth its memory while that costs little beside the factorisation.
    is_cheap = holds_rows and request.entry_flops <= n / 10
    stores = request.factorisations + request.alphas > 1 and not is_cheap
    lines = 32 * (t + 8) + (0 if is_precomputed else 2 * p * (16 + x.itemsize))
    work = TileWork(n, 1 + stores, int(request.folds == 1), lines, 0 if holds_rows else x.decoding_bytes)
    fetches, along = resources.is_cluster and not is_cheap, None if holds_rows else x
    try:
        if fetches:
            work_here = replace(work, triangles=2, largest_side=work.widest(WORKER_TASK_SHARE * resources.limit))
        tiling = plan_tiles(work_here if fetches else work, resources, client_bytes, along, in_memory=True)
    except MemoryLimitError:
        tiling, fetches = plan_tiles(work, resources, client_bytes, along), False
    tiling = replace(tiling, factorisations=request.kernels * request.factorisations + bool(request.alphas))
    inspection = plan_inspection(planner, "the training rows", p * x.itemsize * holds_rows)
    passes = {"rows": Step(inspection)}
    if not holds_rows:
        reading = _reading(x, tiling, inspection, is_precomputed, stores or fetches)
        passes["tiles"] = Step(reading, request.kernels + (request.kernels > 1))
        if request.name == "linear":
            chunks, size = x.reads(ROWS, KernelCost(x, resources.client_limit).edges)
            passes["coefficients"] = Step(
                replace(inspection, name="the coefficients", chunk_reads=chunks, bytes_read=size)
            )
    notes = ["X_fit_ will be lazy, since the training rows are too large to hold."] * (
        not holds_rows and not is_precomputed
    )
    client_bytes = tiling.peak_bytes if tiling.location != "workers" else client_bytes
    reason = f"an exact kernel fit solves the {n:,} x {n:,} system"
    stored = tiling.stored_bytes // 2 if tiling.location == "memory" and (stores or fetches) else 0
    flags = holds_rows, stores or fetches, fetches, needed + stored
    return KernelSchedule(
        "dual", planner, regular_edges(t, t), passes, client_bytes, False, reason, notes, tiling, *flags
    )


def _reading(x: Layout, tiling: Tiling, inspection: Sweep, is_precomputed: bool, is_stored: bool) -> Sweep:
    """Each tile reads its two blocks of rows, or in a precomputed matrix itself and its mirror image.

    The tiles on the diagonal are made once more for their own diagonal, unless they are stored.
    """
    edges = tiling.edges
    chunks, lines = np.transpose(
        [x.touched(axis, edges) for axis in (ROWS, COLUMNS if is_precomputed else ROWS)], (1, 0, 2)
    )
    if not is_precomputed:
        chunks[COLUMNS], lines[COLUMNS] = len(x.edges[COLUMNS]) - 1, x.shape[COLUMNS]
    chunk_reads, values = (
        int(rows.sum() * columns.sum() + rows @ columns * (not is_stored)) for rows, columns in (chunks, lines)
    )
    return replace(
        inspection,
        name="the kernel's tiles",
        runs=edges[[0, -1]],
        concurrency=tiling.concurrency,
        blas_threads=tiling.blas_threads,
        peak_bytes=tiling.peak_bytes,
        chunk_reads=chunk_reads,
        bytes_read=values * x.itemsize,
        tasks_per_run=tiling.tiles,
    )
