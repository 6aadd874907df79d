"""Passes that apply a model, and passes that only read."""

from dataclasses import replace

from ridgedask.errors import MemoryLimitError
from ridgedask.planning.layout import COLUMNS, ROWS, Layout, Resources, regular_edges
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule, choose_target_blocks
from ridgedask.planning.sweep import Sweep, Workload, plan_sweep


def _by_columns(x: Layout, targets: int) -> Workload:
    n, p = x.shape
    return Workload("predictions", COLUMNS, 2 * n * targets, 8 * n, 16 * n * targets, shared_bytes=8 * p * targets)


def _along_the_better_axis(by_rows: Sweep | MemoryLimitError, x: Layout, resources: Resources, t: int) -> Sweep:
    """By columns where that is much faster, as for a wide store whose chunks hold whole columns."""
    try:
        by_columns = None if x.access == "memory" else plan_sweep(x, resources, _by_columns(x, t))
    except MemoryLimitError:
        by_columns = None
    if by_columns and (isinstance(by_rows, MemoryLimitError) or by_columns.seconds < 0.7 * by_rows.seconds):
        return by_columns
    if isinstance(by_rows, MemoryLimitError):
        raise by_rows
    return by_rows


def plan_predictions(x: Layout, targets: int, resources: Resources) -> Sweep:
    p = x.shape[COLUMNS]
    work = Workload("predictions", ROWS, 2 * p * targets, 8 * p, result_line_bytes=8 * targets)
    by_rows: Sweep | MemoryLimitError
    try:
        by_rows = plan_sweep(x, resources, replace(work, shared_bytes=8 * p * targets))
    except MemoryLimitError as refused:
        by_rows = refused
    return _along_the_better_axis(by_rows, x, resources, targets)


def plan_scores(planner: Planner, targets: int) -> Sweep:
    """Scores by rows, for a model with `targets` outputs."""
    p = planner.x.shape[COLUMNS]
    work = Workload("scores", ROWS, (2 * p + 300) * targets, 8 * p + 56 * targets, 200 * targets)
    return planner.by_rows(replace(work, shared_bytes=8 * p * targets), targets)


def _plan_scores_of_predictions(planner: Planner, targets: int) -> Sweep:
    """Scores by rows, from predictions that are all at the centre."""
    n = planner.x.shape[ROWS]
    planner = replace(planner, x=Layout.in_memory((n, targets), 8)).keeping(8 * n * targets)
    return planner.by_rows(Workload("scores", ROWS, 300 * targets, 56 * targets, 200 * targets), targets)


def schedule_scores(planner: Planner, separable: bool) -> Schedule:
    """`separable` scores can be taken for a block of targets at a time."""
    targets = planner.y.shape[COLUMNS]

    def schedule(size: int) -> Schedule:
        by_rows: Sweep | MemoryLimitError
        try:
            by_rows = plan_scores(planner, size)
        except MemoryLimitError as refused:
            by_rows = refused
        edges = regular_edges(targets, size)
        sweep = _along_the_better_axis(by_rows, planner.x, planner.resources, size)
        sweeps = [sweep] if sweep.axis == ROWS else [sweep, _plan_scores_of_predictions(planner, size)]
        return Schedule("primal", planner, edges, [(each, len(edges) - 1) for each in sweeps], 0)

    return choose_target_blocks(targets, schedule) if separable else schedule(targets)


def plan_reading(layout: Layout, width: int, resources: Resources) -> Sweep:
    """Bring `width` columns of an array to the centre, a run of rows at a time."""
    narrowed = replace(layout, edges=(layout.edges[ROWS], regular_edges(width, layout.chunk_shape[COLUMNS] or width)))
    return plan_sweep(narrowed, resources, Workload("reading", ROWS, 0, 1, result_line_bytes=width * layout.itemsize))
