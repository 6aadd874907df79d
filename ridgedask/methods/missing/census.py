"""Plan and run the passes that find the gaps of X and of y."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from ridgedask.errors import MemoryLimitError, NonFiniteCell
from ridgedask.graphs.passes import Pass
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.blas import spans
from ridgedask.linalg.fingerprints import scrambled
from ridgedask.linalg.missing import Census, ColumnCensus, RowCensus, Tally
from ridgedask.methods.base import planner_for
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS
from ridgedask.planning.passes import Planner
from ridgedask.planning.sparse import SparseCost
from ridgedask.planning.sweep import Sweep, Workload
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import Dataset, checked_weights
from ridgedask.sources.labels.pairing import is_absent

PIECE_VALUES = 2**15


def _row_count_type(columns: int) -> type:
    return np.min_scalar_type(columns).type


def bytes_held(shape: tuple[int, int, int], counts_rows: bool) -> int:
    """The client keeps the census, and to drop rows, their counts of gaps while they are joined, and the mask."""
    n, p, t = shape
    return 64 * (p + t) + counts_rows * n * (2 * np.dtype(_row_count_type(max(p, t))).itemsize + 2)


def most_weightings(planner: Planner) -> int:
    """How many folds get their means from one pass."""
    return int(np.clip(planner.resources.limit // (1000 * planner.shape[1]), 1, 16))


def plan_census(planner: Planner, weightings: int, counts_rows: bool) -> Sweep:
    """Along whichever axis is faster."""
    (n, p, _), name = planner.shape, "the gaps and means"
    per_column, per_row = 8 + 24 * weightings, 4 * counts_rows
    planner = planner.keeping(bytes_held(planner.shape, counts_rows) + 2 * p * per_column)
    planner.client_peak(0, "Finding the gaps", 'fill them first, or use missing="mean"')
    by_rows = Workload(name, ROWS, 100 * p * weightings, 20 * p, 4 * p * per_column, per_row, 24 * weightings)
    by_columns = Workload(
        name,
        COLUMNS,
        100 * n * weightings,
        20 * n + 4 * per_column,
        n * per_row,
        per_column,
        shared_bytes=16 * n * weightings,
        in_any_order=True,
        lag_bytes=n * per_row,
        lag_line_bytes=per_column,
    )
    options, sparse = [], SparseCost(30 * weightings, 64 + 4 * per_column)
    with suppress(MemoryLimitError):
        options += [planner.sweep(by_columns, sparse)] if n < p else []
    try:
        options.append(planner.by_rows(by_rows, 0, sparse))
    except MemoryLimitError:
        if not options:
            raise
    return min(options, key=lambda each: each.seconds)


def _checked(block: Array, row: int) -> Array:
    return np.column_stack([checked_weights(column[:, None], row) for column in block.T])


def census_of_features(data: Dataset, runner: Runner, counts_rows: bool) -> Census:
    """The weights may have several columns, each of which gives its own means."""
    x, weights = data.x, data.weights
    columns = slice(0, weights.shape[COLUMNS] if weights else 1)
    sweep = plan_census(planner_for(data, runner.resources), columns.stop, counts_rows)
    row_type, tally = _row_count_type(x.shape[COLUMNS]) if counts_rows else None, Tally(sweep.axis == ROWS)
    if sweep.axis == ROWS:
        work = Pass(sweep, x, partial(RowCensus, row_type), [(weights, columns, _checked)])
    else:
        values = runner.load(weights, columns, _checked) if weights else np.ones((x.shape[ROWS], 1))
        work = Pass(sweep, x, partial(ColumnCensus, row_type, values))
    for lines, part in runner.stream(work):
        tally.take(part, lines.start)
    return tally.result()


@dataclass(frozen=True)
class TargetCensus:
    """The gaps in each target, a hash of the rows that they are in, and if asked for, the gaps in each row."""

    by_column: Array
    patterns: Array
    by_row: Array


def _gaps_in(block: Array, row: int) -> Array:
    if block.dtype.kind != "f":
        return np.frompyfunc(is_absent, 1, 1)(block.astype(object)).astype(bool)
    if np.isinf(block).any():
        i, j = np.argwhere(np.isinf(block))[0]
        raise NonFiniteCell("y", "infinity", row + i, int(j)).error()
    return np.isnan(block)


def _census_of_block(counts_rows: bool, block: Array, row: int) -> TargetCensus:
    width = block.shape[1]
    by_row: Array = np.zeros(len(block) * counts_rows, _row_count_type(width))
    by_column, patterns = np.zeros(width, np.int64), np.zeros(width, np.uint64)
    for span in spans(len(block), PIECE_VALUES // width + 1):
        if (gaps := _gaps_in(block[span], row + span.start)).any():
            by_column += gaps.sum(axis=0)
            # Scrambled only once, neighbouring rows stay related, and two sets of them could have the same sum.
            bits = scrambled(scrambled(np.arange(row + span.start, row + span.stop), ROWS), COLUMNS)
            patterns += bits @ gaps.astype(np.uint64)
            if counts_rows:
                by_row[span] = gaps.sum(axis=1)
    return TargetCensus(by_column, patterns, by_row)


def census_of_targets(y: Source, runner: Runner, counts_rows: bool) -> TargetCensus:
    rows, width = y.shape
    by_row: Array = np.zeros(rows * counts_rows, _row_count_type(width))
    by_column, patterns = np.zeros(width, np.int64), np.zeros(width, np.uint64)
    if y.dtype.kind in "fOT":
        for span, part in runner.scan(y, y.whole[COLUMNS], partial(_census_of_block, counts_rows)):
            by_column += part.by_column
            patterns += part.patterns
            by_row[span] = part.by_row
    return TargetCensus(by_column, patterns, by_row)
