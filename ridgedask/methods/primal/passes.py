"""The primal's passes over the rows: what each costs, and how it runs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from ridgedask.errors import InputError, MemoryLimitError
from ridgedask.graphs.passes import over_rows
from ridgedask.graphs.runner import Runner
from ridgedask.graphs.tile_stores import later
from ridgedask.graphs.tiled_matrix import TiledMatrix, edges_of, kept_within, read_window, tiled_product, with_the_rest
from ridgedask.keys import checkpoint_key
from ridgedask.linalg import native, tiles
from ridgedask.linalg.accumulate import FUSED_TARGETS, SlabBuffer, summary_accumulator
from ridgedask.linalg.dense import SLAB_FACTOR, NativeProduct
from ridgedask.linalg.diagonals import DiagonalAccumulator
from ridgedask.linalg.gradient import MOST_EXACT_ROWS, GradientAccumulator, ShiftedModel
from ridgedask.linalg.integers import NativeIntegerProduct
from ridgedask.linalg.moments import Moments
from ridgedask.linalg.primal import Problem
from ridgedask.linalg.products import Float32Product, Float64Product, SparseProduct, SymmetricProduct
from ridgedask.methods.base import Job
from ridgedask.model import Array
from ridgedask.planning.layout import ROWS, between
from ridgedask.planning.passes import MATRICES, Planner
from ridgedask.planning.sparse import SparseCost
from ridgedask.planning.sweep import Sweep, Workload
from ridgedask.sources.base import Graph
from ridgedask.sources.dataset import ALL_ZERO, Dataset

# The stored name that tells a float32 summary from an exact one, so that a checkpoint never gives one for the other.
FLOAT32_KIND = "rough"
# With fewer features than this, packing integers takes longer than multiplying them saves.
INTEGER_FEATURES = 128


def plan_summaries(
    planner: Planner, kind: str, targets: int, parts: int = 1, product: type[SymmetricProduct] = Float64Product
) -> Sweep:
    """One summary for each of `parts` sets of rows. The kinds "cross" and "diagonal" leave XᵀX out."""
    x, sweep = planner.x, _plan_with(product, planner, kind, targets, parts)
    # Imputed values come as float64, and neither they nor weighted rows are integers.
    in_integers = x.holds_bytes and x.itemsize <= 4 and not planner.is_weighted and x.shape[1] >= INTEGER_FEATURES
    if in_integers and kind == "gram" and product is Float64Product and not sweep.nonzeros and native.library():
        with suppress(MemoryLimitError):
            other = _plan_with(NativeIntegerProduct, planner, kind, targets, parts)
            if other.chunk_reads <= sweep.chunk_reads and other.seconds < sweep.seconds:
                return other
    return sweep


def _plan_with(product: type[SymmetricProduct], planner: Planner, kind: str, targets: int, parts: int) -> Sweep:
    p = planner.shape[1]
    side, passes = {"gram": (p, 1), "cross": (0, 1), "diagonal": (0, 1), "qr": (p, 4)}[kind]
    is_float32, cost, pairs = product is Float32Product, product.cost(side), SparseProduct.cost(side)
    name = "XᵀX in float32, and Xᵀy" if is_float32 else "XᵀX and Xᵀy" if side else "the means and Xᵀy"
    work = Workload(
        "the QR factor" if kind == "qr" else name,
        ROWS,
        line_flops=passes * (cost.line_flops + 2 * p * targets),
        slab_line_bytes=(16 + cost.value_bytes) * (p + 1 + targets),
        result_bytes=8 * parts * (p + 17) * (side + targets + 4),
        merge_flops=parts * 4 * p**2 * (p + targets) if kind == "qr" else 0,
        slab_factor=cost.slab_factor * min(parts, 8),
        scratch_bytes=cost.scratch_bytes,
    )
    scratch = 24 * p * targets + pairs.scratch_bytes
    sparse = SparseCost(targets + 3, 32 * targets + 128, scratch, pairs.pair_seconds * (kind == "gram"))
    may_be_sparse = kind in ("gram", "cross") and product is Float64Product
    sweep = planner.by_rows(work, targets, sparse if may_be_sparse else None)
    is_plain = kind == "gram" and product is Float64Product and targets <= FUSED_TARGETS and not sweep.nonzeros
    if is_plain and NativeProduct.beats_blas(p, sweep.blas_threads):
        product = NativeProduct
        with suppress(MemoryLimitError):
            longer = planner.by_rows(replace(work, slab_factor=max(work.slab_factor, SLAB_FACTOR)), targets)
            is_free = longer.concurrency == sweep.concurrency and np.array_equal(longer.panels, sweep.panels)
            sweep = longer if is_free and longer.wave == sweep.wave else sweep
    return sweep.multiplied_by(product) if kind == "gram" else sweep


def plan_gradient(planner: Planner, targets: int, client_bytes: float) -> Sweep:
    p = planner.shape[1] + 1
    work = Workload("refinement", ROWS, p * (12 * targets + 100), 16 * p + 64 * targets, 64 * p * targets)
    sparse = SparseCost(6 * targets, 64 * targets + 128, 48 * p * targets, most_lines=MOST_EXACT_ROWS)
    return planner.by_rows(replace(work, shared_bytes=8 * p * targets, client_bytes=client_bytes), targets, sparse)


@checkpoint_key("start_summary")
def _start_summary(
    kind: str,
    features: int,
    targets: int,
    rows: slice,
    is_sparse: bool = False,
    product: type[SymmetricProduct] = Float64Product,
) -> Any:
    kind = "gram" if kind == FLOAT32_KIND else kind
    return summary_accumulator(kind, features, targets, SlabBuffer(), is_sparse, product)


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
        kind = FLOAT32_KIND if sweep.product is Float32Product else kind
        start: Any = partial(_start_summary, kind, *self.sizes, is_sparse=bool(sweep.nonzeros), product=sweep.product)
        start = DiagonalAccumulator if kind == "diagonal" else start
        moments: Moments = self.runner.reduce(over_rows(sweep, self.data, self.targets, start))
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


def with_weight(moments: Moments) -> Moments:
    """One batch among many may have no weight, but the rows of a fit must have some."""
    if not moments.weight:
        raise InputError(ALL_ZERO)
    return moments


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
