"""The tasks of a pass: merged in a fixed tree, or as a Dask array for the user to compute."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import List, Task, TaskRef

from ridgedask.graphs.base import is_large
from ridgedask.graphs.tasks import Companion, Run, Start, accumulate, each_lag, merge, sum_of_lags
from ridgedask.linalg.predictions import unchanged
from ridgedask.model import Array
from ridgedask.planning.layout import ROWS, between, inside, shifted
from ridgedask.planning.sweep import Sweep
from ridgedask.sources.base import Graph, Source
from ridgedask.sources.dataset import Dataset, checked_weights, refuse_non_finite
from ridgedask.sources.log import Logged, record

Check = Callable[[Array, int], Array]


@dataclass(frozen=True)
class Pass:
    """Feed `x` to the accumulator `start(run)`, with some columns of each companion: y, weights, folds or None.

    `held` has a handle for each run, by its start and stop, that is already decoded and need not be read. A checkpoint
    stores the result only if the pass `is_kept`.
    """

    sweep: Sweep
    x: Source
    start: Start
    companions: list[tuple[Source | None, slice, Check]] = field(default_factory=list)
    held: dict[tuple[int, int], Any] = field(default_factory=dict)
    is_kept: bool = True

    def run(self, lines: slice) -> Run:
        sweep, breadth = self.sweep, self.x.layout.shape[1 - self.sweep.axis]
        pace = sweep.slab, sweep.concurrency, sweep.blas_threads, sweep.nonzeros
        return Run(sweep.axis, inside(sweep.panels, lines), breadth, *pace)

    def _beside(self, graph: Graph, lines: slice) -> Any:
        companions = [
            each
            and Task(None, Companion, each.window(lines, columns, graph), columns, check, each.layout.decoding_bytes)
            for each, columns, check in self.companions
        ]
        return List(*companions) if companions else ()

    def add_task(self, graph: Graph, lines: slice, start: Any) -> TaskRef:
        """Add the task for a run of `lines`. `start` is `self.start`, or a reference to a shared copy of it."""
        run, held = self.run(lines), self.held.get((lines.start, lines.stop))
        sweep, (rows, columns) = self.sweep, run.window(lines)
        if sweep.lagging:
            offsets = sweep.lagging.offsets(lines.start)
            spans, size = [shifted(lines, offset) for offset in offsets], self.x.size_of(rows, columns) * len(offsets)
            given = start, run, List(*(self.x.window(rows, span, graph) for span in spans)), offsets
            if not sweep.sums_lags:
                return graph.add("accumulate", each_lag, *given, size=size)
            beside = List(*(self._beside(graph, span) for span in spans))
            return graph.add("accumulate", sum_of_lags, *given, beside, size=size)
        companions = self._beside(graph, lines)
        # Dask places the tasks of one name alike, and only those whose run is held should follow their data.
        name, x = ("accumulate", self.x.window(rows, columns, graph)) if held is None else ("reuse", held)
        return graph.add(name, accumulate, start, run, x, companions, size=self.x.size_of(rows, columns))


def as_it_is(block: Array, row: int) -> Array:
    return block


def as_vector(block: Array, row: int) -> Array:
    return block[:, 0]


def _checked_targets(first_column: int | None, block: Array, row: int) -> Array:
    refuse_non_finite(block, "y", row, first_column)
    return block


def target_check(y: Source, targets: slice) -> Check:
    return partial(_checked_targets, None if y.is_vector else targets.start)


def over_rows(sweep: Sweep, data: Dataset, targets: slice, start: Start) -> Pass:
    """A pass whose accumulator takes x, these targets of y, and the weights."""
    companions = [(data.y, targets, target_check(data.y, targets)), (data.weights, slice(0, 1), checked_weights)]
    return Pass(sweep, data.x, start, companions)


def add_tree(graph: Graph, parts: list[Any], sweep: Sweep) -> TaskRef:
    """Merge in pairs, in an order that depends on nothing but their number, so that the bits do not either."""
    if len(parts) == 1:
        return parts[0]
    half = (len(parts) + 1) // 2
    halves = add_tree(graph, parts[:half], sweep), add_tree(graph, parts[half:], sweep)
    return graph.add("merge", merge, sweep.concurrency, sweep.blas_threads, *halves)


def _finished(finish: Callable[[Array], Array], result: Logged) -> Array:
    record(result.log)
    return finish(result.value)


def deferred(work: Pass, finish: Callable[[Array], Array], example: Array, summed: bool) -> da.Array:
    """The tasks' results one below the other, or if `summed` their sum with a row for each of X's, after `finish`.

    `example` has the dtype and the trailing shape of what `finish` returns.
    """
    graph, sweep = Graph(), work.sweep
    start = graph.add("model", unchanged, work.start) if is_large(work.start) else work.start
    blocks = [work.add_task(graph, lines, start) for lines in between(sweep.runs)]
    lengths = tuple(np.diff(sweep.runs).tolist())
    if summed:
        blocks, lengths = [add_tree(graph, blocks, sweep)], (work.x.shape[ROWS],)
    name = graph.new_key("predict")[0]
    for index, block in enumerate(blocks):
        key = (name, index, 0)[: 1 + example.ndim]
        graph.tasks[key] = Task(key, _finished, finish, block)
    return da.Array(graph.tasks, name, (lengths, *((size,) for size in example.shape[1:])), meta=example[:0])
