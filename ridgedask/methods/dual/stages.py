"""The dual's matrix, in stages of rising cost and accuracy, and the passes that form it.

First comes XXᵀ, then XXᵀ without the columns that swamp it, and then a QR factor, which squares nothing. Tiles have one
stage: a first pass finds the columns that would swamp XXᵀ, so those never enter it. A kernel that several
sets of rows share has no QR stage.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ridgedask.errors import MemoryLimitError
from ridgedask.graphs.passes import Pass
from ridgedask.graphs.tile_stores import TileStore, later
from ridgedask.graphs.tiled_matrix import TiledMatrix, edges_of, kept_within, read_window, tiled_product, with_the_rest
from ridgedask.linalg import integers, native, tiles
from ridgedask.linalg.columns import ColumnView, KernelAccumulator, KernelSums, Largest
from ridgedask.linalg.diagonals import ColumnAccumulator, mean_and_scales
from ridgedask.linalg.dual import (
    CompressedDesign,
    CompressedSystem,
    DualProgress,
    DualSystem,
    SharedSolution,
    finish_kernel,
    lift_for,
)
from ridgedask.linalg.factors import DenseMatrix, SymmetricMatrix
from ridgedask.linalg.integers import NativeIntegerProduct, TableProduct
from ridgedask.linalg.missing import row_sets
from ridgedask.linalg.products import Float64Product, IntegerProduct, SparseProduct, SymmetricProduct
from ridgedask.methods.base import Job
from ridgedask.methods.ladder import Ladder
from ridgedask.model import Array, Objective
from ridgedask.planning.layout import COLUMNS, ROWS, Layout, between
from ridgedask.planning.passes import MATRICES, Planner
from ridgedask.planning.sparse import SparseCost
from ridgedask.planning.sweep import Sweep, Workload
from ridgedask.sources.base import Graph


def _byte_products(x: Layout, objective: Objective) -> list[type[SymmetricProduct]]:
    """The products that may beat float64 BLAS on an X that is stored as bytes."""
    if not x.holds_bytes:
        return []
    if objective.scales_columns:
        return [TableProduct] if native.library() and x.shape[ROWS] >= integers.LEAST_TABLE_SIDE else []
    if native.library():
        return [NativeIntegerProduct, IntegerProduct]
    return [IntegerProduct] * (x.itemsize <= 4)  # Imputed values come as float64, and need the library.


def plan_kernel(planner: Planner, objective: Objective, is_root: bool, block: int, count: int = 1) -> Sweep:
    """XXᵀ or its root, with `block` columns kept apart, for `count` scalings of the columns."""
    n = planner.x.shape[ROWS]

    def plan(product: type[SymmetricProduct], sparse: SparseCost | None) -> Sweep:
        cost = product.cost(n)
        work = Workload(
            "the QR factor of Xᵀ" if is_root else "XXᵀ",
            COLUMNS,
            line_flops=count * (4 if is_root else 1) * cost.line_flops,
            slab_line_bytes=count * ((16 if is_root else 8) + cost.value_bytes) * n + 128,
            result_bytes=count * 8 * n * (n + 2 * block + 8),
            merge_flops=4 * n**3 if is_root else 0,
            slab_factor=cost.slab_factor,
            scratch_bytes=count * cost.scratch_bytes,
            in_any_order=True,
        )
        sweep = planner.sweep(work, sparse)
        return sweep if is_root else sweep.multiplied_by(product)

    pairs = SparseProduct.cost(n)
    sparse = SparseCost(8 * count, 256, count * pairs.scratch_bytes, pairs.pair_seconds)
    best = plan(Float64Product, None if is_root else sparse)
    for product in () if is_root or best.nonzeros else _byte_products(planner.x, objective):
        with suppress(MemoryLimitError):  # The room that it needs may also cost more reads than it saves time.
            other = plan(product, None)
            best = other if other.chunk_reads <= best.chunk_reads and other.seconds < best.seconds else best
    return best


def plan_columns(planner: Planner, block: int) -> Sweep:
    """The columns' means and scales, with `block` columns kept apart."""
    n = planner.x.shape[ROWS]
    work = Workload("the means and scales", COLUMNS, 50 * n, 8 * n + 128, 16 * n * (block + 4), result_line_bytes=48)
    return planner.sweep(work)


@dataclass(frozen=True)
class DualStage:
    """`view` centres and scales the columns, and only its used rows enter `system`. `steps` are those so far."""

    view: ColumnView
    largest: Largest
    system: DualSystem | CompressedSystem
    steps: list[str]

    def restricted(self, used: Array) -> "DualStage":
        """Of a shared stage: that of the rows in the mask `used` (n,), which takes no pass."""
        assert isinstance(self.system, DualSystem)
        view = replace(self.view, weights=self.view.weights * used, used=used, is_shared=False)
        return DualStage(view, self.largest, self.system.restricted(view.weights[self.view.used]), list(self.steps))

    def by_rows(self, y: Array) -> Iterator[tuple[Array, "DualStage"]]:
        """For y (n, t): each set of targets that have the same rows, and their stage. Keep only one at a time."""
        if not self.view.is_shared:
            return iter([(np.arange(y.shape[1]), self)])
        return ((targets, self.restricted(rows & self.view.used)) for rows, targets in row_sets(y))

    def start(self, y: Array, alphas: Array) -> DualProgress:
        """For y (used rows, t), which is centred unless the stage is shared."""
        if not self.view.is_shared:
            return self.system.start(y, alphas)
        assert isinstance(self.system, DualSystem)
        return SharedSolution(self.system, y, alphas)


def view_for(job: Job, weights: Array, used: Array) -> ColumnView:
    """`weights` (n,) give the columns' means and scales, and `used` (n,) masks the rows that have any part."""
    return ColumnView(job.objective, weights, used, job.objective.unpenalised(), job.spec.row_sets > 1)


def dual_ladder(job: Job, view: ColumnView, gathered: KernelSums | None = None) -> Ladder[DualStage]:
    """The ladder at its first stage. `gathered` holds that stage's sums, if another pass has made them."""
    if job.gathered:
        stage = job.gathered.restricted(view.used)
    elif job.tiles:
        stage = _tiled_stage(job, job.tiles, view)
    else:
        stage = _kernel_stage(job, view, gathered or _plan_sums(job, view, False)(), ["cholesky"])
    if job.spec.is_orthogonal:
        compress = _plan_compression(job, replace(stage, steps=[]))
        del stage, gathered
        return Ladder(compress(), [])
    stages = [_plan_without_dominant_columns] + [_plan_compression] * (not view.is_shared)
    return Ladder(stage, [partial(each, job) for each in stages if job.spec.solver == "auto" and not job.tiles])


def _plan_sums(job: Job, view: ColumnView, is_root: bool) -> Callable[[], KernelSums]:
    sweep = plan_kernel(job.schedule.planner, job.objective, is_root, len(view.block))
    start = partial(KernelAccumulator, view, is_root, product=sweep.product)
    return partial(job.runner.reduce, Pass(sweep, job.data.x, start))


def _stage_of(
    job: Job, view: ColumnView, sums: KernelSums, kernel: SymmetricMatrix, lift: float, steps: list[str]
) -> DualStage:
    apart, weights = replace(sums.block, values=sums.block.values[view.used]), view.weights[view.used]
    options = job.objective.fit_intercept, job.schedule.share_factors, sums.unit
    return DualStage(view, sums.largest, DualSystem(kernel, lift, apart, weights, *options), steps)


def _kernel_stage(job: Job, view: ColumnView, sums: KernelSums, steps: list[str]) -> DualStage:
    kernel, lift = finish_kernel(sums, view.used, job.objective.fit_intercept)
    return _stage_of(
        job, view, sums, DenseMatrix(kernel if view.used.all() else kernel[np.ix_(view.used, view.used)]), lift, steps
    )


def _plan_without_dominant_columns(job: Job, stage: DualStage) -> Callable[[], DualStage] | None:
    dominant = stage.largest.dominant(int(stage.view.used.sum()))
    if not len(dominant):
        return None
    view, steps = replace(stage.view, block=np.union1d(stage.view.block, dominant)), stage.steps
    job.schedule.planner.solve(len(view.used) + len(view.block), job.blocks[0].stop, "cholesky")
    sums = _plan_sums(job, view, False)
    return lambda: _kernel_stage(job, view, sums(), [*steps, "dominant columns", "cholesky"])


def _plan_compression(job: Job, stage: DualStage) -> Callable[[], DualStage]:
    view = replace(stage.view, block=np.union1d(stage.view.block, stage.largest.columns))
    job.schedule.planner.solve(len(view.used) + len(view.block), job.blocks[0].stop, "qr")
    sums, largest, steps = _plan_sums(job, view, True), stage.largest, stage.steps

    def compress() -> DualStage:
        design = CompressedDesign(sums(), view.used, job.data.x.shape[1])
        return DualStage(view, largest, CompressedSystem(design, view.weights[view.used]), [*steps, "qr", "svd"])

    return compress


def _tiled_stage(job: Job, store: TileStore, view: ColumnView) -> DualStage:
    scaling, steps = np.empty((3, job.data.x.shape[1])), ["tiled cholesky"]
    sums = _survey_columns(job, view, scaling)
    if job.spec.solver == "auto" and len(dominant := sums.largest.dominant(int(view.used.sum()))):
        wider = replace(view, block=np.union1d(view.block, dominant))
        with suppress(MemoryLimitError):  # The error estimate then tells what they cost.
            job.schedule.planner.client_peak(
                scaling.nbytes + 8 * len(view.used) * MATRICES["qr"] * len(wider.block), ""
            )
            sums, view = _survey_columns(job, wider, scaling), wider
            steps.insert(0, "dominant columns")
    kernel = _tiled_kernel(job, store, view.used, scaling)
    lift = lift_for(kernel.diagonal(), job.objective.fit_intercept)
    return _stage_of(job, view, sums, replace(kernel, constant=lift), lift, steps)


def _survey_columns(job: Job, view: ColumnView, scaling: Array) -> KernelSums:
    """Fills `scaling` (3, p) with how each column of X becomes one of Z."""
    sweep, sums = plan_columns(job.schedule.planner.keeping(scaling.nbytes), len(view.block)), None
    for columns, facts in job.runner.stream(Pass(sweep, job.data.x, partial(ColumnAccumulator, view))):
        scaling[:, columns], sums = facts.scaling, facts.sums if sums is None else sums + facts.sums
    assert sums is not None
    return sums


def _tiled_kernel(job: Job, store: TileStore, used: Array, scaling: Array) -> TiledMatrix:
    x, sweep = job.data.x, job.schedule.sweep("tiles")
    parts, windows = kept_within(store.edges, used), between(store.edges)
    read = with_the_rest(parts, store)

    def piece(graph: Graph, columns: slice, i: int) -> Any:
        window = read_window(x, windows[read[i][0]], columns, graph)
        return later(tiles.scaled_columns, window, read[i][1], *mean_and_scales(scaling[:, columns]))

    job.runner.count(sweep, x)
    line_bytes = x.size_of(x.whole[0], slice(0, 1))
    kernel, log = tiled_product(store, edges_of(parts), between(sweep.runs), piece, line_bytes)
    job.runner.finish(log)
    return kernel
