"""Passes that apply a model, and passes that only read."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from ridgedask.errors import MemoryLimitError
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS, Layout, Resources, regular_edges
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule, choose_target_blocks
from ridgedask.planning.sparse import SparseCost, plan_either
from ridgedask.planning.sweep import Sweep, Workload, cuts, plan_sweep

# With a tile of new rows, this many training rows make a block of the kernel that stays in the cache.
CACHED_ROWS = 1024


@dataclass(frozen=True)
class Linear:
    """`lazy` is the layout of coefficients (p, t) that are read beside X's columns instead of being held."""

    lazy: Layout | None = None

    def by_rows(self, p: int, targets: int) -> Workload:
        return Workload("predictions", ROWS, 2 * p * targets, 8 * (p + targets), shared_bytes=8 * p * targets)

    def sparse(self, breadth: int, targets: int) -> SparseCost:
        """SciPy copies the dense side of a product, or makes its result, at the `breadth` of a tile."""
        return SparseCost(targets, 72 * targets + 32, 8 * breadth * targets)

    def by_columns(self, x: Layout, targets: int) -> Workload | None:
        n, p = x.shape
        work = Workload("predictions", COLUMNS, 2 * n * targets, 8 * n, 16 * n * targets)
        if self.lazy:
            return replace(work, input_line_bytes=32 * targets, scratch_bytes=3 * self.lazy.chunk_bytes)
        return None if x.access == "memory" else replace(work, shared_bytes=8 * p * targets)


@dataclass(frozen=True)
class Nonlinear:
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


ModelCost = Linear | Nonlinear


def _along_the_better_axis(
    by_rows: Callable[[], Sweep], x: Layout, resources: Resources, model: ModelCost, t: int
) -> Sweep:
    """By columns where that is much faster, as for a wide store whose chunks hold whole columns."""
    work, sparse, by_columns = model.by_columns(x, t), model.sparse(x.shape[ROWS], t), None
    if work and isinstance(model, Linear) and model.lazy:
        return plan_either(x, resources, work, sparse)
    with suppress(MemoryLimitError):
        by_columns = plan_either(x, resources, work, sparse) if work else None
    try:
        sweep = by_rows()
    except MemoryLimitError:
        if by_columns is None:
            raise
        return by_columns
    return by_columns if by_columns and by_columns.seconds < 0.7 * sweep.seconds else sweep


def plan_predictions(x: Layout, targets: int, resources: Resources, model: ModelCost) -> Sweep:
    work = replace(model.by_rows(x.shape[COLUMNS], targets), result_line_bytes=8 * targets)
    sparse = model.sparse(x.shape[COLUMNS], targets)
    return _along_the_better_axis(lambda: plan_either(x, resources, work, sparse), x, resources, model, targets)


def plan_scores(planner: Planner, targets: int, model: ModelCost | None = None) -> Sweep:
    """Scores by rows, for a model with `targets` outputs."""
    model, p = model or Linear(), planner.x.shape[COLUMNS]
    work, sparse = model.by_rows(p, targets), model.sparse(p, targets)
    lines = {"line_flops": work.line_flops + 300 * targets, "tile_line_bytes": work.tile_line_bytes + 56 * targets}
    return planner.by_rows(replace(work, name="scores", result_bytes=200 * targets, **lines), targets, sparse)  # type: ignore[arg-type]


def _plan_scores_of_predictions(planner: Planner, targets: int) -> Sweep:
    """Scores by rows, from predictions that are all at the centre."""
    n = planner.x.shape[ROWS]
    planner = replace(planner, x=Layout.in_memory((n, targets), 8)).keeping(8 * n * targets)
    return planner.by_rows(Workload("scores", ROWS, 300 * targets, 56 * targets, 200 * targets), targets)


def schedule_scores(planner: Planner, separable: bool, model: ModelCost) -> Schedule:
    """`separable` scores can be taken for a block of targets at a time."""
    targets = planner.y.shape[COLUMNS]

    def schedule(size: int) -> Schedule:
        edges = regular_edges(targets, size)
        sweep = _along_the_better_axis(
            lambda: plan_scores(planner, size, model), planner.x, planner.resources, model, size
        )
        sweeps = [sweep] if sweep.axis == ROWS else [sweep, _plan_scores_of_predictions(planner, size)]
        return Schedule("primal", planner, edges, [(each, len(edges) - 1) for each in sweeps], 0)

    return choose_target_blocks(targets, schedule) if separable else schedule(targets)


def plan_reading(layout: Layout, width: int, resources: Resources, value_bytes: int = 0) -> Sweep:
    """Bring `width` columns of an array to the centre, a run of rows at a time, as up to `value_bytes` a value.

    Whoever reads also keeps something, so this takes the least share of the limit that costs no further reads.
    """
    narrowed = replace(layout, edges=(layout.edges[ROWS], regular_edges(width, layout.chunk_shape[COLUMNS] or width)))
    work = Workload("reading", ROWS, 0, 1, result_line_bytes=width * max(layout.itemsize, value_bytes))
    whole = plan_sweep(narrowed, resources, work)
    for shares in (8, 4, 2):
        with suppress(MemoryLimitError):
            lean = plan_sweep(narrowed, replace(resources, limit=resources.limit // shares), work)
            if lean.bytes_read <= whole.bytes_read:
                return lean
    return whole
