"""Run passes in waves, so that neither the scheduler nor the workers hold more than a wave's worth."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from ridgedask.graphs.executors import Batch, Executor
from ridgedask.graphs.passes import Pass, add_tree
from ridgedask.graphs.tasks import merge, read_rows
from ridgedask.model import Array
from ridgedask.planning.layout import between
from ridgedask.planning.products import plan_reading
from ridgedask.planning.sweep import Sweep
from ridgedask.sources.base import Graph, Source
from ridgedask.sources.log import ReadLog
from ridgedask.sources.memory import MemorySource

AddTask = Callable[[Graph, slice], TaskRef]


class Progress:
    """Follows the passes. This one shows nothing."""

    def begin(self, name: str, total_bytes: int) -> None: ...

    def advance(self, size: int) -> None: ...

    def close(self) -> None: ...


def _waves(sweep: Sweep) -> Iterator[list[slice]]:
    for first in range(0, len(sweep.runs) - 1, sweep.wave):
        yield between(sweep.runs[first : first + sweep.wave + 1])


class Runner:
    """`sweeps` lists the passes over X so far, and `log` what their tasks saw."""

    def __init__(self, executor: Executor, progress: Progress) -> None:
        self.executor, self.progress, self._started = executor, progress, time.perf_counter()
        self.resources = executor.resources
        self.sweeps: list[Sweep] = []
        self.log = ReadLog()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def close(self) -> None:
        self.progress.close()
        self.executor.release()

    def count(self, sweep: Sweep, x: Source) -> None:
        """Note that a pass over X begins."""
        self.sweeps.append(sweep)
        self.progress.begin(f"Pass {len(self.sweeps)}: {sweep.name}", x.size_of(*x.whole))

    def _begin(self, work: Pass) -> AddTask:
        self.count(work.sweep, work.x)
        start = self.executor.share(work.start)
        return lambda graph, lines: work.add_task(graph, lines, start)

    def _value(self, handle: Any) -> Any:
        result = self.executor.fetch(handle)
        self.log.update(result.log)
        return result.value

    def reduce(self, work: Pass) -> Any:
        """The sum of the tasks' results."""
        add_task, sweep = self._begin(work), work.sweep
        previous: Batch | None = None
        for runs in _waves(sweep):
            graph = Graph()
            total = add_tree(graph, [add_task(graph, lines) for lines in runs], sweep.blas_threads)
            if previous is not None:
                total = graph.add("merge", merge, sweep.blas_threads, previous.handles[0], total)
            # A wave goes out before the last one is awaited, so that no worker idles between them.
            batch = self.executor.submit(graph, [total], sweep, self.progress.advance)
            if previous is not None:
                previous.wait()
            previous = batch
        assert previous is not None
        previous.wait()
        return self._value(previous.handles[0])

    def stream(self, work: Pass) -> Iterator[tuple[slice, Any]]:
        """Each run and its result, in order."""
        return self._stream(work.sweep, self._begin(work))

    def _stream(self, sweep: Sweep, add_task: AddTask) -> Iterator[tuple[slice, Any]]:
        pending: list[tuple[list[slice], Batch]] = []
        for runs in _waves(sweep):
            graph = Graph()
            outputs = [add_task(graph, lines) for lines in runs]
            pending.append((runs, self.executor.submit(graph, outputs, sweep, self.progress.advance)))
            if len(pending) > self.resources.is_cluster:
                yield from self._drain(*pending.pop(0))
        while pending:
            yield from self._drain(*pending.pop(0))

    def _drain(self, runs: list[slice], batch: Batch) -> Iterator[tuple[slice, Any]]:
        batch.wait()
        for lines in runs:
            yield lines, self._value(batch.handles.pop(0))

    def scan(self, source: Source, columns: slice, digest: Callable[[Array, int], Any]) -> Iterator[tuple[slice, Any]]:
        """`digest(block, first_row)` for runs of rows of an array other than X."""
        if isinstance(source, MemorySource):
            return iter([(source.whole[0], digest(source.values[:, columns], 0))])

        def add_task(graph: Graph, rows: slice) -> TaskRef:
            return graph.add("read", read_rows, source.window(rows, columns, graph), rows, columns, digest)

        return self._stream(plan_reading(source.layout, columns.stop - columns.start, self.resources), add_task)

    def load(self, source: Source, columns: slice, check: Callable[[Array, int], Array]) -> Array:
        """Some whole columns of an array other than X, as `check` returns them."""
        return np.concatenate([block for _, block in self.scan(source, columns, check)])
