"""The primal's passes over the rows: what each costs, and how it runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ridgedask.errors import InputError
from ridgedask.graphs.passes import over_rows
from ridgedask.graphs.runner import Runner
from ridgedask.graphs.tile_stores import later
from ridgedask.graphs.tiled_matrix import TiledMatrix, edges_of, kept_within, read_window, tiled_product, with_the_rest
from ridgedask.keys import checkpoint_key
from ridgedask.linalg import tiles
from ridgedask.linalg.accumulate import SlabBuffer, summary_accumulator
from ridgedask.linalg.diagonals import DiagonalAccumulator
from ridgedask.linalg.gradient import MOST_EXACT_ROWS, GradientAccumulator, ShiftedModel
from ridgedask.linalg.moments import Moments
from ridgedask.linalg.primal import Problem
from ridgedask.linalg.rough import RoughAccumulator
from ridgedask.methods.base import Job
from ridgedask.model import Array
from ridgedask.planning.layout import ROWS, between
from ridgedask.planning.passes import MATRICES, Planner
from ridgedask.planning.sparse import SparseCost
from ridgedask.planning.sweep import Sweep, Workload
from ridgedask.sources.base import Graph
from ridgedask.sources.dataset import ALL_ZERO, Dataset


def plan_summaries(planner: Planner, kind: str, targets: int, parts: int = 1) -> Sweep:
    """One summary for each of `parts` sets of rows. The kinds "cross" and "diagonal" leave XᵀX out."""
    p = planner.shape[1]
    side, passes = {"gram": (p, 1), "cross": (0, 1), "diagonal": (0, 1), "qr": (p, 4)}[kind]
    work = Workload(
        "the QR factor" if kind == "qr" else "XᵀX and Xᵀy" if side else "the means and Xᵀy",
        ROWS,
        line_flops=passes * p * (side + 2 * targets),
        slab_line_bytes=16 * (p + 1 + targets),
        result_bytes=8 * parts * (p + 17) * (side + targets + 4),
        merge_flops=parts * 4 * p**2 * (p + targets) if kind == "qr" else 0,
        slab_factor=min(parts, 8),
    )
    sparse = SparseCost(targets + 3, 32 * targets + 128, 24 * p * targets + 128 * side, has_pairs=kind == "gram")
    return planner.by_rows(work, targets, sparse if kind in ("gram", "cross") else None)


def plan_float32_summary(planner: Planner, targets: int) -> Sweep:
    """With XᵀX in float32, whose faster products need longer slabs."""
    p = planner.shape[1]
    work = Workload(
        "XᵀX in float32, and Xᵀy",
        ROWS,
        line_flops=p * (p / 2 + 2 * targets + 50),
        slab_line_bytes=20 * (p + 1 + targets),
        result_bytes=8 * (p + 17) * (p + targets + 4),
        slab_factor=2,
        scratch_bytes=4 * p**2,
    )
    return planner.by_rows(work, targets)


def plan_gradient(planner: Planner, targets: int, client_bytes: float) -> Sweep:
    p = planner.shape[1] + 1
    work = Workload("refinement", ROWS, p * (12 * targets + 100), 16 * p + 64 * targets, 64 * p * targets)
    sparse = SparseCost(6 * targets, 64 * targets + 128, 48 * p * targets, most_lines=MOST_EXACT_ROWS)
    return planner.by_rows(replace(work, shared_bytes=8 * p * targets, client_bytes=client_bytes), targets, sparse)


@checkpoint_key("start_summary")
def _start_summary(kind: str, features: int, targets: int, rows: slice, is_sparse: bool = False) -> Any:
    if kind == "rough":
        return RoughAccumulator(features, targets, SlabBuffer())
    return summary_accumulator(kind, features, targets, SlabBuffer(), is_sparse)


@checkpoint_key("start_gradient")
def _start_gradient(model: ShiftedModel, rows: slice) -> GradientAccumulator:
    return GradientAccumulator(model)


@dataclass(frozen=True)
class RowPasses:
    """Each raises MemoryLimitError, before it reads, if it does not fit. The solve holds `matrices` meanwhile."""

    data: Dataset
    targets: slice
    planner: Planner
    runner: Runner
    matrices: int = MATRICES["cholesky"]

    @classmethod
    def of(cls, job: Job, targets: slice) -> Self:
        return cls(job.data, targets, job.schedule.planner, job.runner, 0 if job.tiles else MATRICES["cholesky"])

    @property
    def sizes(self) -> tuple[int, int]:
        return self.data.x.shape[1], self.targets.stop - self.targets.start

    def summarize(self, kind: str, sweep: Sweep) -> Moments:
        start: Any = partial(_start_summary, kind, *self.sizes, is_sparse=bool(sweep.nonzeros))
        start = DiagonalAccumulator if kind == "diagonal" else start
        moments: Moments = self.runner.reduce(over_rows(sweep, self.data, self.targets, start))
        return moments

    def summarize_for_fit(self, kind: str, sweep: Sweep) -> Moments:
        moments = self.summarize(kind, sweep)
        if not moments.weight:
            raise InputError(ALL_ZERO)
        return moments

    def plan_qr(self) -> Callable[[], Moments]:
        """The pass for the QR summary, beside the Gram summary that fell short."""
        features, targets = self.sizes
        planner = self.planner.keeping(8 * features * (features + 3 * targets))
        planner.solve(features, targets, "qr")
        return partial(self.summarize, "qr", plan_summaries(planner, "qr", targets))

    def gradient(self, model: ShiftedModel) -> Array:
        features, targets = self.sizes
        sweep = plan_gradient(
            self.planner, targets, client_bytes=8 * features * (self.matrices * features + 6 * targets)
        )
        return self.runner.reduce(over_rows(sweep, self.data, self.targets, partial(_start_gradient, model))).value


def tiled_gram(job: Job, problem: Problem) -> TiledMatrix:
    """XᵀX of the active columns, about the means that the first pass found."""
    x, weights, sweep, store = job.data.x, job.data.weights, job.schedule.sweep("tiles"), job.tiles
    assert store is not None
    parts = kept_within(store.edges, np.isin(np.arange(problem.width), problem.active))
    read, windows = with_the_rest(parts, store), between(store.edges)
    edges = edges_of(read)

    def piece(graph: Graph, rows: slice, i: int) -> Any:
        (window, columns), mean = read[i], problem.moments.x_mean[int(edges[i]) : int(edges[i + 1])]
        own_weights = weights and read_window(weights, rows, slice(0, 1), graph)
        return later(tiles.centred_rows, read_window(x, rows, windows[window], graph), columns, mean, own_weights)

    job.runner.count(sweep, x)
    gram, log = tiled_product(store, edges_of(parts), between(sweep.runs), piece, x.size_of(slice(0, 1), x.whole[1]))
    job.runner.finish(log)
    return gram
