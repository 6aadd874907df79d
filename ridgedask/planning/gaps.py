"""The pass that finds X's gaps."""

from contextlib import suppress

import numpy as np

from ridgedask.errors import MemoryLimitError
from ridgedask.planning.layout import COLUMNS, ROWS
from ridgedask.planning.passes import Planner
from ridgedask.planning.sweep import Sweep, Workload


def row_count_type(columns: int) -> type:
    return np.min_scalar_type(columns).type


def bytes_held(shape: tuple[int, int, int], counts_rows: bool) -> int:
    """The centre keeps the census, and to drop rows, their counts of gaps while they are joined, and the mask."""
    n, p, t = shape
    return 64 * (p + t) + counts_rows * n * (2 * np.dtype(row_count_type(max(p, t))).itemsize + 2)


def most_weightings(planner: Planner) -> int:
    """How many folds get their means from one pass."""
    return int(np.clip(planner.resources.limit // (1000 * planner.shape[1]), 1, 16))


def plan_census(planner: Planner, weightings: int, counts_rows: bool) -> Sweep:
    """Along whichever axis is faster."""
    (n, p, _), name = planner.shape, "the gaps and means"
    per_column, per_row = 8 + 24 * weightings, 4 * counts_rows
    planner = planner.keeping(bytes_held(planner.shape, counts_rows) + 2 * p * per_column)
    planner.centre(0, "Finding the gaps", 'fill them first, or use missing="mean"')
    by_rows = Workload(name, ROWS, 100 * p * weightings, 20 * p, 4 * p * per_column, per_row, 24 * weightings)
    by_columns = Workload(
        name,
        COLUMNS,
        100 * n * weightings,
        20 * n + 4 * per_column,
        n * per_row,
        per_column,
        shared_bytes=16 * n * weightings,
    )
    options = []
    with suppress(MemoryLimitError):
        options += [planner.sweep(by_columns)] if n < p else []
    try:
        options.append(planner.by_rows(by_rows, 0))
    except MemoryLimitError:
        if not options:
            raise
    return min(options, key=lambda each: each.seconds)
