"""Where tasks run: on local threads, or on the workers of a distributed Client."""

import os
import pickle
import shutil
import socket
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import cloudpickle
import dask
import dask.threaded
from dask.system import CPU_COUNT
from dask.task_spec import TaskRef
from distributed import Client, KilledWorker, as_completed
from distributed.client import FutureCancelledError
from distributed.system import MEMORY_LIMIT

from ridgedask.errors import ClusterError, StoreError
from ridgedask.graphs.tasks import stop_on
from ridgedask.linalg.threads import blas_threads
from ridgedask.planning.kernel_ridge import rows_fit
from ridgedask.planning.layout import Resources
from ridgedask.planning.sweep import Sweep
from ridgedask.planning.tiling import WORKER_TASK_SHARE, Tiling
from ridgedask.sources.base import Graph, Source
from ridgedask.units import counted

Advance = Callable[[int], None]
Pace = Sweep | Tiling
# An argument up to this size travels inside each task, which leaves the scheduler free to place it.
INLINE_BYTES = 2**20
# A worker starts to spill at this share of its limit, and its interpreter takes about this much.
WORKER_SHARE, INTERPRETER_BYTES = 0.7, 160 * 2**20


@dataclass(frozen=True)
class Batch:
    """Submitted tasks. The `handles` of their outputs can be arguments of later tasks."""

    handles: list[Any]
    wait: Callable[[], None]


def is_large(value: Any) -> bool:
    buffers: list[pickle.PickleBuffer] = []
    size = len(cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append))
    return size + sum(each.raw().nbytes for each in buffers) > INLINE_BYTES


def scratch_parent() -> str:
    return str(dask.config.get("temporary-directory", None) or tempfile.gettempdir())


def _free_scratch() -> int:
    try:
        os.makedirs(scratch_parent(), exist_ok=True)
        return shutil.disk_usage(scratch_parent()).free
    except OSError as error:
        raise StoreError(f"Dask's temporary-directory cannot hold tiles: {error}") from None


def _worker_room(dask_worker: Any) -> tuple[tuple[str, int], int, int]:
    """A name for the worker's disk, the bytes free on it, and how many this worker may spill there."""
    folder, manager = dask_worker.local_directory, dask_worker.memory_manager
    free = shutil.disk_usage(folder).free
    allowed = (manager.max_spill or free) if hasattr(dask_worker.data, "disk") else 0
    return (socket.gethostname(), os.stat(folder).st_dev), free, allowed


def _local_threads() -> int:
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


def _tick(result: Any) -> None: ...


class Executor(ABC):
    resources: Resources

    @abstractmethod
    def submit(self, graph: Graph, outputs: list[TaskRef], pace: Pace, advance: Advance) -> Batch: ...

    def share(self, value: Any, everywhere: bool = True) -> Any:
        """A handle for an argument that many tasks take."""
        return value

    def fetch(self, handle: Any) -> Any:
        return handle

    def fetch_all(self, handles: list[Any]) -> list[Any]:
        """The results of a batch that has finished."""
        return handles

    def release(self) -> None:  # noqa: B027
        """Give up whatever is still queued or held."""


class Threads(Executor):
    def __init__(self, memory_limit: int | None) -> None:
        threads, limit = _local_threads(), memory_limit or MEMORY_LIMIT // 2
        description = counted(threads, "local thread")
        self.resources = Resources(1, threads, limit, limit, False, description, _free_scratch, threads)

    def submit(self, graph: Graph, outputs: list[TaskRef], pace: Pace, advance: Advance) -> Batch:
        if len(graph.tasks) == 1:
            values = [graph.tasks[outputs[0].key]()]
            advance(sum(graph.sizes.values()))
            return Batch(values, lambda: None)
        stop = threading.Event()
        callbacks = [(None, None, None, lambda key, *_: advance(graph.sizes.get(key, 0)), None)]
        pool = ThreadPoolExecutor(pace.concurrency, "ridgedask", stop_on, (stop,))
        with blas_threads(pace.blas_threads), pool:
            try:
                values = dask.threaded.get(graph.tasks, [each.key for each in outputs], pool=pool, callbacks=callbacks)
            finally:
                stop.set()
        return Batch(list(values), lambda: None)


class Cluster(Executor):
    def __init__(self, client: Client, memory_limit: int | None) -> None:
        self._client = client
        self._futures: weakref.WeakSet[Any] = weakref.WeakSet()
        workers = list(client.scheduler_info(n_workers=-1)["workers"].values())
        if not workers:
            raise ClusterError(
                "The Dask cluster has no workers, so there is no budget to plan for. Start some, and call "
                "client.wait_for_workers(1) first."
            )
        threads = min(worker["nthreads"] for worker in workers)
        offered = min(worker["memory_limit"] or MEMORY_LIMIT // len(workers) for worker in workers)
        offered = int(max(WORKER_SHARE * offered - INTERPRETER_BYTES, 0.1 * offered))
        description = f"{counted(len(workers), 'worker')} with {counted(threads, 'thread')} each"
        limits = min(memory_limit or offered, offered), memory_limit or MEMORY_LIMIT // 2
        self.resources = Resources(
            len(workers), threads, *limits, True, description, self._room_for_tiles, _local_threads()
        )
        self._offered = offered * len(workers)

    def _room_for_tiles(self) -> int:
        """Workers on one machine may share a disk."""
        disks: dict[Any, int] = {}
        for disk, free, allowed in self._client.run(_worker_room).values():
            disks[disk] = min(disks.get(disk, 0) + allowed, free)
        return int((1 - WORKER_TASK_SHARE) * self._offered) + sum(disks.values())

    def submit(self, graph: Graph, outputs: list[TaskRef], pace: Pace, advance: Advance) -> Batch:
        # A future for a task would keep its result in memory, so progress follows a tiny dependent.
        ticks = {graph.add("tick", _tick, TaskRef(key)).key: size for key, size in graph.sizes.items()}
        keys = [each.key for each in outputs] + list(ticks)
        futures = self._client.get(graph.tasks, keys, sync=False, fifo_timeout="0ms")
        self._futures.update(futures)

        def wait() -> None:
            for future in as_completed(futures, loop=self._client.loop):
                if future.status != "finished":
                    self.fetch(future)
                advance(ticks.get(future.key, 0))

        return Batch(futures[: len(outputs)], wait)

    def share(self, value: Any, everywhere: bool = True) -> Any:
        if not is_large(value):
            return value
        (future,) = self._client.scatter([value], broadcast=everywhere, hash=False)
        self._futures.add(future)
        return future

    def fetch(self, handle: Any) -> Any:
        try:
            return handle.result()
        except KilledWorker as error:
            raise ClusterError(
                "Workers died again and again on one task, which usually means that they ran out of memory. "
                "Lower memory_limit, or give the workers more."
            ) from error
        except FutureCancelledError as error:
            raise ClusterError(f"The cluster gave up the work ({error.reason}). Check its logs.") from error

    def fetch_all(self, handles: list[Any]) -> list[Any]:
        return list(self._client.gather(handles))

    def release(self) -> None:
        for future in list(self._futures):
            future.release()


def active_executor(memory_limit: int | None) -> Executor:
    """The Client that Dask itself would use, or else local threads."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return Cluster(client, memory_limit) if isinstance(client, Client) else Threads(memory_limit)


def choose_executor(sources: list[Source], memory_limit: int | None, send_rows: bool = False) -> Executor:
    """An X (the first source) that only this process has stays here, unless a Dask array may need the cluster.

    With `send_rows`, the work far outweighs X, so an array in memory goes to workers that have room for it.
    """
    x = sources[0]
    if send_rows and x.layout.access == "memory":
        executor = active_executor(memory_limit)
        if rows_fit(x.size_of(*x.whole), executor.resources.limit):
            return executor
    if x.is_local and not any(each.layout.access == "graph" for each in sources):
        return Threads(memory_limit)
    return active_executor(memory_limit)
