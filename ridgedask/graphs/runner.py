"""Run passes in waves, so that neither the scheduler nor the workers hold more than a wave's worth."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from ridgedask.errors import StoreError
from ridgedask.graphs.base import Advance, Batch, Executor
from ridgedask.graphs.calls import Call
from ridgedask.graphs.passes import Pass, add_tree
from ridgedask.graphs.tasks import merge, read_rows
from ridgedask.linalg.fingerprints import Fingerprint
from ridgedask.model import Array
from ridgedask.planning.layout import between, inside, shifted
from ridgedask.planning.passes import plan_reading
from ridgedask.planning.spread import Spread
from ridgedask.planning.sweep import Sweep
from ridgedask.sources.base import Graph, MemorySource, Source
from ridgedask.sources.log import Logged, ReadLog

AddTask = Callable[[Graph, slice], TaskRef]


class Progress:
    """Is told of each pass. This base class shows nothing, and so needs no `advance`."""

    advance: Advance = None

    def begin(self, name: str, total: int, in_bytes: bool = True) -> None: ...

    def close(self) -> None: ...

    def counting(self, name: str, total: int) -> Iterator[int]:
        """range(total), as a bar that begins now and advances whenever the next index is asked for."""

        def indices() -> Iterator[int]:
            for index in range(total):
                yield index
                if self.advance:
                    self.advance(1)

        self.begin(name, total, in_bytes=False)
        return indices()


class Ledger:
    """A checkpoint's view of one pass, of which an earlier fit did `done` lines. This base class keeps nothing.

    A call counts as a pass of one line.
    """

    done = 0

    def earlier(self) -> Iterator[tuple[slice, Logged]]:
        return iter(())

    def keep(self, lines: slice, result: Logged) -> None:
        """Store a result, in place of any earlier one that began at the same line."""


def _waves(sweep: Sweep) -> Iterator[list[slice]]:
    for first in range(0, len(sweep.runs) - 1, sweep.wave):
        yield between(sweep.runs[first : first + sweep.wave + 1])


def _rest_of(sweep: Sweep, done: int) -> Sweep:
    """The sweep without its first `done` lines. Under the same plan, its waves are the ones that were left."""
    if not done:
        return sweep
    length = int(sweep.runs[-1])
    runs = inside(sweep.runs, slice(done, length)) if done < length else sweep.runs[-1:]
    chunks, size = (count * (length - done) // length for count in (sweep.chunk_reads, sweep.bytes_read))
    return replace(sweep, runs=runs, chunk_reads=chunks, bytes_read=size)


class Runner:
    """`sweeps` lists the passes over X so far, and `log` what their tasks saw.

    `y_bytes_read` counts what was decoded of all other arrays: y, the weights and the groups.
    """

    def __init__(self, executor: Executor, progress: Progress) -> None:
        self.executor, self.progress, self._started = executor, progress, time.perf_counter()
        self.resources = executor.resources
        self.sweeps: list[Sweep] = []
        self.log, self.y_bytes_read = ReadLog(), 0
        self.ledger_for: Callable[[Pass | Call], Ledger] = lambda work: Ledger()
        self._seen: dict[tuple[str, int], Fingerprint] = {}

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def close(self) -> None:
        self.progress.close()
        self.executor.release()

    def count(self, sweep: Sweep, x: Source) -> None:
        """Note that a pass over X begins."""
        self.sweeps.append(sweep)
        first, length = sweep.runs[[0, -1]].tolist()
        self.progress.begin(f"Pass {len(self.sweeps)}: {sweep.name}", x.size_of(*x.whole) * (length - first) // length)

    def _begin(self, work: Pass) -> tuple[Sweep, AddTask, Ledger]:
        ledger = self.ledger_for(work) if work.is_kept else Ledger()
        sweep = _rest_of(work.sweep, ledger.done)
        self.count(sweep, work.x)
        self.y_bytes_read += sum(
            sweep.bytes_beside(each.layout, columns) for each, columns, _ in work.companions if each
        )
        start = self.executor.share(work.start)
        return sweep, lambda graph, lines: work.add_task(graph, lines, start), ledger

    def finish(self, log: ReadLog) -> None:
        """Take the log of a whole pass, and compare what it read with the first pass that read the same cells.

        A checkpoint from before fingerprints leaves cells out of them, so such a pass finds no match.
        """
        self.log.update(log)
        for title, each in log.fingerprints.items():
            if each.differs_from(self._seen.setdefault((title, each.cells), each)):
                raise StoreError(
                    f"{title} gave other values in a later pass than in its first. It must not change during a fit, "
                    "nor may the order of its rows, and a random Dask array needs a seed."
                )

    def _finished(self, sweep: Sweep, add_task: AddTask, merged: bool) -> Iterator[tuple[list[slice], list[Any]]]:
        """Each wave's runs, and the handles of their results or of the sum of those.

        No wave refers to another, so the scheduler can forget each one, and a lost worker costs no earlier one.
        """
        pending: list[tuple[list[slice], Batch]] = []

        def oldest() -> tuple[list[slice], list[Any]]:
            runs, batch = pending.pop(0)
            batch.wait()
            return runs, batch.handles

        for runs in _waves(sweep):
            graph = Graph()
            outputs = [add_task(graph, lines) for lines in runs]
            outputs = [add_tree(graph, outputs, sweep)] if merged else outputs
            pending.append((runs, self.executor.submit(graph, outputs, sweep, self.progress.advance)))
            # On a cluster a wave goes out before the last one is awaited, so that no worker idles between them.
            if len(pending) > self.resources.is_cluster:
                yield oldest()
        while pending:
            yield oldest()

    def reduce(self, work: Pass) -> Any:
        """The sum of the tasks' results."""
        sweep, add_task, ledger = self._begin(work)
        total = [result for _, result in ledger.earlier()]
        for runs, handles in self._finished(sweep, add_task, merged=True):
            total.append(self.executor.fetch(handles.pop()))
            total = [merge(sweep.concurrency, sweep.blas_threads, *total)] if len(total) > 1 else total
            ledger.keep(slice(0, runs[-1].stop), total[0])
        self.finish(total[0].log)
        return total[0].value

    def stream(self, work: Pass) -> Iterator[tuple[slice, Any]]:
        """Each run and its result. They come in order, unless the workload allowed any."""
        results, lagging = self._stream(*self._begin(work)), work.sweep.lagging
        if not lagging:
            return results
        return (
            (shifted(lines, offset), each.pop(0)) for lines, each in results for offset in lagging.offsets(lines.start)
        )

    def _stream(self, sweep: Sweep, add_task: AddTask, ledger: Ledger) -> Iterator[tuple[slice, Any]]:
        log = ReadLog()
        for lines, result in ledger.earlier():
            log.update(result.log)
            yield lines, result.value
        for runs, handles in self._finished(sweep, add_task, merged=False):
            for lines in runs:
                result = self.executor.fetch(handles.pop(0))
                ledger.keep(lines, result)
                log.update(result.log)
                yield lines, result.value
                del result
        self.finish(log)

    def spread(self, spread: Spread, calls: Iterable[Call], count: int) -> Iterator[Any]:
        """The results of `count` calls, in order. `calls` is drawn from only as there is room for another."""
        pending: deque[tuple[Ledger, Any]] = deque()

        def oldest() -> Any:
            ledger, started = pending.popleft()
            if ledger.done:
                result = next(ledger.earlier())[1].value
            else:
                result = self.executor.fetch(started) if spread.on_workers else started
                ledger.keep(slice(0, 1), Logged(result, ReadLog()))
            if spread.is_long and self.progress.advance:
                self.progress.advance(1)
            return result

        if spread.is_long:
            self.progress.begin(spread.name, count, in_bytes=False)
        for call in calls:
            ledger = self.ledger_for(call) if spread.is_long else Ledger()
            pending.append((ledger, None if ledger.done else call.start(spread, self.executor)))
            del call
            if len(pending) == spread.in_flight:
                yield oldest()
        while pending:
            yield oldest()

    def scan(
        self, source: Source, columns: slice, digest: Callable[[Array, int], Any], sweep: Sweep | None = None
    ) -> Iterator[tuple[slice, Any]]:
        """`digest(block, first_row)` for runs of rows of an array other than X. A costly one brings its own `sweep`."""
        if isinstance(source, MemorySource):
            return iter([(source.whole[0], digest(source.values[:, columns], 0))])

        def add_task(graph: Graph, rows: slice) -> TaskRef:
            return graph.add("read", read_rows, source.window(rows, columns, graph), rows, columns, digest)

        sweep = sweep or plan_reading(source.layout, columns.stop - columns.start, self.resources)
        self.y_bytes_read += sweep.bytes_beside(source.layout, columns)
        return self._stream(sweep, add_task, Ledger())

    def load(self, source: Source, columns: slice, check: Callable[[Array, int], Array]) -> Array:
        """Some whole columns of an array other than X, as `check` returns them."""
        return np.concatenate([block for _, block in self.scan(source, columns, check)])

    def sample(
        self, source: Source, windows: list[tuple[slice, slice]], digest: Callable[[Array, int], Any]
    ) -> list[Any]:
        """`digest(block, first_row)` for a few small windows, one at a time."""
        graph, pace = Graph(), replace(plan_reading(source.layout, 1, self.resources), concurrency=1)
        outputs = [graph.add("read", read_rows, source.window(*each, graph), *each, digest) for each in windows]
        batch = self.executor.submit(graph, outputs, pace, None)
        batch.wait()
        return [each.value for each in self.executor.fetch_all(batch.handles)]
