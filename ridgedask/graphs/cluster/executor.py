"""Run graphs on the workers. Whatever a lost worker held can be computed again, to the same bits."""

import time
import uuid
import warnings
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from dask.task_spec import DataNode, TaskRef
from distributed import Client, Future, as_completed
from distributed.system import MEMORY_LIMIT

from ridgedask.graphs.base import Advance, Batch, Executor, Pace, is_large, local_threads
from ridgedask.graphs.cluster import workers
from ridgedask.graphs.cluster.nested import outside_the_pool
from ridgedask.graphs.cluster.watch import Watch
from ridgedask.graphs.memory import default_limit, offered_by_worker
from ridgedask.planning.layout import Resources
from ridgedask.planning.tiling import WORKER_TASK_SHARE
from ridgedask.sources.base import Graph, Source
from ridgedask.units import counted

# Workers that are started together arrive a moment apart.
GATHERING_SECONDS = 1.0


def _tick(result: Any) -> None: ...


class Cluster(Executor):
    """The workers are checked against this process and the `sources` before they get their first task."""

    def __init__(self, client: Client, memory_limit: int | None, sources: Sequence[Source] = ()) -> None:
        self._client, self._watched, self._sources, self._is_checked = client, Watch(client), sources, False
        self._futures: weakref.WeakKeyDictionary[Future[Any], Any] = weakref.WeakKeyDictionary()
        self._held = ExitStack()
        present = self._present_workers()
        threads = min(worker["nthreads"] for worker in present)
        offered = min(worker["memory_limit"] or MEMORY_LIMIT // len(present) for worker in present)
        offered = min([offered_by_worker(offered), *self._watched(workers.offered_under_ulimits, client)])
        description = f"{counted(len(present), 'worker')} with {counted(threads, 'thread')} each"
        limits = min(memory_limit or offered, offered), memory_limit or default_limit()
        self.resources = Resources(
            len(present), threads, *limits, True, description, self._room_for_tiles, local_threads()
        )
        self._offered = offered * len(present)

    def _present_workers(self) -> list[dict[str, Any]]:
        while not (present := self._watched(workers.present, self._client)):
            self._watched.note_workers(0)
            # An adaptive cluster starts a worker only for a task.
            request = self._client.submit(int, pure=False)
            try:
                self._watched(request.result)
                time.sleep(GATHERING_SECONDS)
            finally:
                request.release()
        return present

    def _room_for_tiles(self) -> int:
        self._watched(workers.check_versions, self._client)
        return int((1 - WORKER_TASK_SHARE) * self._offered) + self._watched(workers.room_on_disks, self._client)

    def _send(self, tasks: dict[Any, Any], keys: list[Any]) -> list[Any]:
        if not self._is_checked:
            self._watched(workers.check_versions, self._client)
            self._watched(workers.check_stores, self._client, self._sources)
            # The tasks of a Dask array may themselves be fits, which must not wait behind the one that needs them.
            may_wait = all(each.layout.access != "graph" for each in self._sources)
            self._held.enter_context(outside_the_pool(may_wait))
            self._is_checked = True
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            futures: list[Any] = self._watched(self._client.get, tasks, keys, sync=False, fifo_timeout="0ms")
        self._futures.update(dict.fromkeys(futures))
        return futures

    def submit(self, graph: Graph, outputs: list[TaskRef], pace: Pace, advance: Advance) -> Batch:
        # A future for a task would keep its result in memory, so progress follows a tiny dependent.
        ticks = {graph.add("tick", _tick, TaskRef(key)).key: size for key, size in graph.sizes.items() if advance}
        futures = self._send(graph.tasks, [each.key for each in outputs] + list(ticks))

        def wait() -> None:
            for future in as_completed(futures, loop=self._client.loop):
                if future.status in ("error", "cancelled"):
                    future.result()
                if advance:
                    advance(ticks.get(future.key, 0))

        return Batch(futures[: len(outputs)], lambda: self._watched(wait))

    def share(self, value: Any) -> Any:
        """The scheduler keeps a copy, since data that is scattered dies with its worker."""
        if not is_large(value):
            return value
        key = f"shared-{uuid.uuid4().hex}"
        (future,) = self._send({key: DataNode(key, value)}, [key])
        self._futures[future] = value
        return future

    def shared(self, handle: Any) -> Any:
        return self._futures[handle] if isinstance(handle, Future) else handle

    def fetch(self, handle: Any) -> Any:
        return self._watched(handle.result)

    def fetch_all(self, handles: list[Any]) -> list[Any]:
        return list(self._watched(self._client.gather, handles))

    def release(self) -> None:
        for future in list(self._futures):
            future.release()
        self._held.close()
