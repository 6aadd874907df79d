"""Plan and run the passes that apply a model: predictions and scores, streamed."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from ridgedask.errors import InputError, MemoryLimitError, warn
from ridgedask.graphs.passes import Pass, as_it_is, over_rows
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.kernels import Kernel, KernelModel
from ridgedask.linalg.predictions import ColumnPredictor, RowModel, RowPredictor, Scorer
from ridgedask.linalg.scores import Scoring
from ridgedask.methods.base import planner_for
from ridgedask.methods.dual.form import VALUE_BYTES, DualForm, DualRows
from ridgedask.model import Array, LinearModel
from ridgedask.planning.layout import COLUMNS, ROWS, Layout, Resources, between, cuts, regular_edges
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule, Step, choose_target_blocks, repeated
from ridgedask.planning.sparse import SparseCost, plan_either
from ridgedask.planning.sweep import Sweep, Workload
from ridgedask.sources.base import MemorySource, Source
from ridgedask.sources.dataset import ALL_ZERO, Dataset
from ridgedask.sources.opening import open_source
from ridgedask.sources.views.transformed import Zeroed

# With a slab of new rows, this many training rows make a block of the kernel that stays in the cache.
CACHED_ROWS = 1024


@dataclass(frozen=True)
class LinearCost:
    """`lazy` is the layout of coefficients (p, t) that are read beside X's columns instead of being held."""

    lazy: Layout | None = None

    def by_rows(self, p: int, targets: int) -> Workload:
        return Workload("predictions", ROWS, 2 * p * targets, 8 * (p + targets), shared_bytes=8 * p * targets)

    def sparse(self, breadth: int, targets: int) -> SparseCost:
        """SciPy copies the dense side of a product, or makes its result, at the `breadth` of a slab."""
        return SparseCost(targets, 72 * targets + 32, 8 * breadth * targets)

    def by_columns(self, x: Layout, targets: int) -> Workload | None:
        n, p = x.shape
        work = Workload("predictions", COLUMNS, 2 * n * targets, 8 * n, 16 * n * targets, in_any_order=True)
        if self.lazy:
            chunks = 3 * self.lazy.chunk_bytes
            return replace(work, input_line_bytes=32 * targets, scratch_bytes=chunks, lag_bytes=chunks)
        return None if x.access == "memory" else replace(work, shared_bytes=8 * p * targets)


@dataclass(frozen=True)
class KernelCost:
    """A kernel model, whose training rows and their copies take up to an eighth of `room` bytes at a time."""

    training: Layout
    room: int

    @property
    def block(self) -> int:
        n, p = self.training.shape
        wanted = max(CACHED_ROWS, self.training.chunk_shape[ROWS])
        return max(min(n, wanted, self.room // (192 * p + 2**15)), 1)

    @property
    def edges(self) -> Array:
        return cuts(self.training, ROWS, self.block)

    def by_rows(self, p: int, targets: int) -> Workload:
        n, is_held = self.training.shape[ROWS], self.training.access == "memory" and not self.training.is_sparse
        work = Workload("predictions", ROWS, n * (2 * p + 2 * targets + 40), 24 * (p + self.block) + 16 * targets)
        shared = n * (8 * targets + p * self.training.itemsize * is_held)
        return replace(work, shared_bytes=shared, scratch_bytes=24 * self.block * p + self.training.decoding_bytes)

    def sparse(self, breadth: int, targets: int) -> None:
        return None

    def by_columns(self, x: Layout, targets: int) -> None:
        return None


@dataclass(frozen=True)
class DualCost:
    """The two orders of X_new Xᵀ dual: by rows the kernel comes first, and by columns the `lazy` coefficients do."""

    form: DualForm
    lazy: Layout
    is_cluster: bool

    def by_rows(self, p: int, targets: int) -> Workload:
        form, n, bands = self.form, self.form.shape[ROWS], len(self.form.weights.band_weights)
        is_refined = form.weights.residue is not None
        columns = form.step if is_refined else min(form.step, len(form.weights.columns))
        return Workload(
            "predictions",
            ROWS,
            line_flops=2 * p * targets if is_refined else 2 * n * (p + bands * targets),
            slab_line_bytes=8 * (p + (bands + 1) * n + 3 * (targets + form.step)),
            shared_bytes=(12 if is_refined else 8) * n * targets
            + form.x_bytes * (self.is_cluster and form.checksums is not None),
            # Each task checks and scales all of X, however few its rows.
            merge_flops=(100 + 6 * targets * is_refined) * n * p,
            slab_factor=4,
            scratch_bytes=VALUE_BYTES * n * form.step + 32 * columns * targets,
        )

    def sparse(self, breadth: int, targets: int) -> None:
        return None

    def by_columns(self, x: Layout, targets: int) -> Workload:
        work = LinearCost(self.lazy).by_columns(x, targets)
        assert work is not None
        return replace(work, line_flops=work.line_flops + 2 * self.form.weights.dual.size)


ModelCost = LinearCost | KernelCost | DualCost


def _along_the_better_axis(
    by_rows: Callable[[], Sweep], x: Layout, resources: Resources, model: ModelCost, t: int
) -> Sweep:
    """By columns where that is much faster, as for a wide store whose chunks hold whole columns.

    For a dual form the axis is also the order of its products, so the one with fewer flops is taken. A refined one
    would compute its coefficients again for each slab of rows.
    """
    work, sparse, by_columns = model.by_columns(x, t), model.sparse(x.shape[ROWS], t), None
    if work and isinstance(model, LinearCost) and model.lazy:
        return plan_either(x, resources, work, sparse)
    with suppress(MemoryLimitError):
        by_columns = plan_either(x, resources, work, sparse) if work else None
    try:
        sweep = by_rows()
    except MemoryLimitError:
        if by_columns is None:
            raise
        return by_columns
    if work and by_columns and isinstance(model, DualCost):
        n, p = x.shape
        is_cheaper = model.form.weights.residue is not None or p * work.line_flops < n * model.by_rows(p, t).line_flops
        return by_columns if is_cheaper or 2 * by_columns.bytes_read < sweep.bytes_read else sweep
    return by_columns if by_columns and by_columns.seconds < 0.7 * sweep.seconds else sweep


def _plan_predictions(x: Layout, targets: int, resources: Resources, model: ModelCost) -> Sweep:
    work = replace(model.by_rows(x.shape[COLUMNS], targets), result_line_bytes=8 * targets)
    sparse = model.sparse(x.shape[COLUMNS], targets)
    return _along_the_better_axis(lambda: plan_either(x, resources, work, sparse), x, resources, model, targets)


def plan_scores(planner: Planner, targets: int, model: ModelCost | None = None) -> Sweep:
    """Scores by rows, for a model with `targets` outputs."""
    model, p = model or LinearCost(), planner.x.shape[COLUMNS]
    work, sparse = model.by_rows(p, targets), model.sparse(p, targets)
    lines = {"line_flops": work.line_flops + 300 * targets, "slab_line_bytes": work.slab_line_bytes + 56 * targets}
    return planner.by_rows(replace(work, name="scores", result_bytes=200 * targets, **lines), targets, sparse)  # type: ignore[arg-type]


def _plan_scores_of_predictions(planner: Planner, targets: int) -> Sweep:
    """Scores by rows, from predictions that are all on the client."""
    n = planner.x.shape[ROWS]
    planner = replace(planner, x=Layout.in_memory((n, targets), 8)).keeping(8 * n * targets)
    return planner.by_rows(Workload("scores", ROWS, 300 * targets, 56 * targets, 200 * targets), targets)


def _schedule_scores(planner: Planner, separable: bool, model: ModelCost) -> Schedule:
    """`separable` scores can be taken for a block of targets at a time."""
    targets = planner.y.shape[COLUMNS]

    def schedule(size: int) -> Schedule:
        edges = regular_edges(targets, size)
        sweep = _along_the_better_axis(
            lambda: plan_scores(planner, size, model), planner.x, planner.resources, model, size
        )
        passes = {"model": Step(sweep)}
        if sweep.axis != ROWS:
            passes["scores"] = Step(_plan_scores_of_predictions(planner, size))
        return Schedule("primal", planner, edges, repeated(passes, len(edges) - 1), 0)

    return choose_target_blocks(targets, schedule, separable)


@dataclass(frozen=True)
class Model:
    """Coefficients for X's columns, or with a `kernel` for its values at the training rows.

    `source` holds those rows; or, with no kernel, coefficients (p, t) that are too large for `linear`. Those of an X
    in memory also come in their `dual` form.
    """

    linear: LinearModel
    source: Source | None = None
    kernel: Kernel | None = None
    dual: DualForm | None = None

    @property
    def targets(self) -> int:
        return len(self.linear.intercept)

    @property
    def sources(self) -> list[Source]:
        """Those that may need the cluster that holds them."""
        return [self.source] if self.source and not self.dual else []

    def cost(self, resources: Resources) -> ModelCost:
        if self.source and self.kernel:
            return KernelCost(self.source.layout, resources.limit // resources.threads)
        if self.source and self.dual:
            return DualCost(self.dual, self.source.layout, resources.is_cluster)
        return LinearCost(self.source.layout if self.source else None)

    def for_rows(self, targets: slice, resources: Resources) -> RowModel:
        linear, cost = self.linear.for_targets(targets), self.cost(resources)
        if self.dual:
            return DualRows(self.dual, targets, linear.intercept)
        if not isinstance(cost, KernelCost):
            return linear
        assert self.source and self.kernel
        return KernelModel(
            self.kernel, self.source.standalone_reader(*self.source.whole).read, between(cost.edges), linear
        )

    def applied(self, targets: slice, x: Source, sweep: Sweep, resources: Resources) -> Pass:
        if sweep.axis == ROWS:
            return Pass(sweep, x, partial(RowPredictor, self.for_rows(targets, resources)))
        start = partial(ColumnPredictor, self.linear.for_targets(targets), x.shape[ROWS])
        return Pass(sweep, x, start, [(self.source, targets, as_it_is)] if self.source else [])


def linear_model(linear: LinearModel, dual: DualForm | None = None) -> Model:
    """Its coefficients may be a lazy array."""
    if isinstance(linear.coef, np.ndarray):
        return Model(linear)
    return Model(
        replace(linear, coef=np.empty((0, len(linear.intercept)))), open_source(linear.coef, "coef_"), dual=dual
    )


def prediction_pass(model: Model, x: Source, resources: Resources) -> Pass:
    sweep = _plan_predictions(x.layout, model.targets, resources, model.cost(resources))
    return model.applied(slice(0, model.targets), x, sweep, resources)


def stream_predictions(work: Pass, runner: Runner) -> Iterator[tuple[slice, Array]]:
    """Runs of rows in order, each with its predictions (m, t)."""
    return runner.stream(work) if work.sweep.axis == ROWS else iter([(work.x.whole[ROWS], runner.reduce(work))])


def streamed_scores(scoring: Scoring, runner: Runner, model: Model, data: Dataset) -> Array:
    """One for each target, or one for all. Takes a pass for each block of targets."""
    resources, measure, found, spreads = runner.resources, scoring.measure, [], []
    model = replace(model, linear=scoring.to_score(model.linear))
    schedule = _schedule_scores(planner_for(data, resources), not scoring.counts_hits, model.cost(resources))
    for block in between(schedule.targets):
        sweep = schedule.sweep("model")
        if sweep.axis == ROWS:
            work = over_rows(sweep, data, block, partial(Scorer, model.for_rows(block, resources), measure))
        else:
            fitted = MemorySource(runner.reduce(model.applied(block, data.x, sweep, resources)), "predictions")
            work = over_rows(schedule.sweep("scores"), replace(data, x=fitted), block, partial(Scorer, None, measure))
        sums = runner.reduce(work)
        if not sums.weight:
            raise InputError(ALL_ZERO)
        if scoring.score.needs_spread and sums.rows == 1:
            warn(f"{scoring.name} is undefined on one row, so it is NaN.")
            return np.full(model.targets, np.nan)
        found.append(scoring.score.value(sums))
        spreads.append(np.empty(0) if scoring.counts_hits else sums.spreads)
    if flat := scoring.check_spreads(np.concatenate(spreads)):
        warn(flat)
    return np.concatenate(found)


def shares_of_r2(masks: Array, runner: Runner, model: Model, data: Dataset) -> Array:
    """(bands, t), for the bands of features in `masks` (bands, p).

    A band's share is the mean of the variance that it explains alone, and of what it adds to all the others.
    """

    @cache
    def explained(kept: bytes) -> Array:
        x = Zeroed(data.x, np.frombuffer(kept, bool))
        return streamed_scores(Scoring("explained variance"), runner, model, replace(data, x=x))

    whole = explained(masks.any(axis=0).tobytes())
    return np.array([(explained(each.tobytes()) + whole - explained((~each).tobytes())) / 2 for each in masks])


def mean_score(scores: Array) -> float:
    """Over the targets that have one."""
    return np.nan if np.isnan(scores).all() else float(np.nanmean(scores))
