"""Run graphs on a cluster's workers. Whatever a lost worker held can be computed again, to the same bits."""

import asyncio
import logging
import os
import shutil
import socket
import threading
import time
import uuid
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, TypeVar

import dask
from dask.task_spec import DataNode, Task, TaskRef
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker, as_completed, worker_client
from distributed.client import ClosedClientError, FutureCancelledError
from distributed.client import Future as DaskFuture
from distributed.comm import CommClosedError
from distributed.system import MEMORY_LIMIT

import ridgedask
from ridgedask.errors import ClusterError, RidgeDaskError, StoreError
from ridgedask.graphs.base import (
    Advance,
    Batch,
    Executor,
    Pace,
    default_limit,
    is_large,
    local_threads,
    offered_by_worker,
    offered_under_ulimits,
)
from ridgedask.graphs.tasks import other_version
from ridgedask.planning.layout import Resources
from ridgedask.planning.tiling import WORKER_TASK_SHARE
from ridgedask.sources.base import Graph, Source
from ridgedask.sources.dask.client import calling_worker
from ridgedask.sources.log import logged
from ridgedask.units import counted

T = TypeVar("T")
logger = logging.getLogger("ridgedask")
PING_SECONDS = 1.0
WAITING = "The Dask cluster has no workers, so ridgedask is waiting for one. Ctrl-C gives up."
LOST = "The Dask scheduler was lost ({}). Start it again, and rerun: a fit with a checkpoint resumes."
# Workers that are started together arrive a moment apart.
GATHERING_SECONDS = 1.0


class _Watch:
    """Makes calls to the cluster while it pings the scheduler, since Dask would wait for ever on one that froze."""

    def __init__(self, client: Client) -> None:
        self._client: Any = client
        self._has_workers = True
        self._ping: Future[Any] | None = None
        self._asked = 0.0

    def __call__(self, function: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        outcome: Future[T] = Future()

        def call() -> None:
            try:
                outcome.set_result(function(*arguments, **keywords))
            except BaseException as error:
                outcome.set_exception(error)

        self._check_connection()
        threading.Thread(target=call, name="ridgedask-cluster", daemon=True).start()
        while not wait([outcome], PING_SECONDS).done:
            self._check_connection()
            self._check_answers()
        try:
            return outcome.result()
        except KilledWorker as error:
            raise ClusterError(
                "Workers died again and again on one task, which usually means that they ran out of memory. "
                "Lower memory_limit, or give the workers more."
            ) from error
        except (CommClosedError, ClosedClientError) as error:
            raise ClusterError(LOST.format("the connection closed")) from error
        except (CancelledError, FutureCancelledError) as error:
            self._check_connection()
            reason = getattr(error, "reason", None) or "cancelled"
            raise ClusterError(f"The cluster gave up the work ({reason}). Check its logs.") from error
        except Exception as error:
            if not isinstance(error, RidgeDaskError):
                self._check_connection()
            raise

    def _check_connection(self) -> None:
        if self._client.status != "running":
            raise ClusterError(LOST.format("the connection closed"))

    async def _count_workers(self) -> int:
        return int((await self._client.scheduler.identity(n_workers=0))["n_workers"])

    def _check_answers(self) -> None:
        """The scheduler gets as long to answer as it gives its workers."""
        if self._ping is not None and not self._ping.done():
            patience = parse_timedelta(dask.config.get("distributed.scheduler.worker-ttl")) or 300
            if time.monotonic() - self._asked > patience:
                raise ClusterError(LOST.format(f"it has not answered for {patience:.0f} s"))
            return
        if self._ping is not None and not self._ping.cancelled() and self._ping.exception() is None:
            self.note_workers(self._ping.result())
        self._asked = time.monotonic()
        self._ping = asyncio.run_coroutine_threadsafe(self._count_workers(), self._client.loop.asyncio_loop)

    def note_workers(self, count: int) -> None:
        if self._has_workers and not count:
            logger.warning(WAITING)
        self._has_workers = bool(count)


_changed = threading.Condition()
_admitted: list[int] = []


@contextmanager
def _admission(most: int) -> Iterator[None]:
    thread = threading.get_ident()
    with _changed:
        _changed.wait_for(lambda: len({*_admitted, thread}) <= most or thread in _admitted)
        _admitted.append(thread)
    try:
        yield
    finally:
        with _changed:
            _admitted.remove(thread)
            _changed.notify_all()


@contextmanager
def _outside_the_pool(may_wait: bool) -> Iterator[None]:
    """Give the calling task's place in the worker's pool of threads to the tasks that it is about to wait for.

    The worker then also starts further callers. So that their memory does not add up, those that `may_wait` go on
    only as many at a time as it has threads.
    """
    if (worker := calling_worker()) is None:
        yield
        return
    with worker_client(), _admission(worker.state.nthreads) if may_wait else nullcontext():
        yield


def _workers_of(client: Any) -> list[dict[str, Any]]:
    """`scheduler_info` may return the Client's periodic copy instead, which lists five workers at most."""
    return list(client.sync(client.scheduler.identity, n_workers=-1)["workers"].values())


def _workers_under_ulimits(client: Client) -> list[int]:
    """A worker that cannot answer is named by `check_versions`."""
    return [size for sizes in client.run(offered_under_ulimits, on_error="ignore").values() for size in sizes]


def _worker_room(dask_worker: Any) -> tuple[tuple[str, int], int, int]:
    """A name for the worker's disk, the bytes free on it, and how many this worker may spill there."""
    folder, manager = dask_worker.local_directory, dask_worker.memory_manager
    free = shutil.disk_usage(folder).free
    allowed = (manager.max_spill or free) if hasattr(dask_worker.data, "disk") else 0
    return (socket.gethostname(), os.stat(folder).st_dev), free, allowed


def _room_on_disks(client: Client) -> int:
    """Workers on one machine may share a disk."""
    disks: dict[Any, int] = {}
    for disk, free, allowed in client.run(_worker_room, on_error="ignore").values():
        disks[disk] = min(disks.get(disk, 0) + allowed, free)
    return sum(disks.values())


def check_versions(client: Client) -> None:
    """The scheduler needs ridgedask too, since it unpickles the tasks."""

    # A local function travels by value, so it also runs where the package is absent.
    def version() -> str:
        try:
            return str(__import__("ridgedask").__version__)
        except ImportError as error:
            return f"missing ({error})"

    found = {"the scheduler": client.run_on_scheduler(version)}
    found |= {f"worker {name}": each for name, each in client.run(version, on_error="ignore").items()}
    for where, theirs in found.items():
        if theirs != ridgedask.__version__:
            raise other_version(ridgedask.__version__, theirs, where)


def _first_fault(windows: list[Any]) -> str:
    try:
        for window in windows:
            logged((window() if isinstance(window, Task) else window).read, slice(0, 1), slice(0, 1))
    except RidgeDaskError as error:
        return str(error) if isinstance(error, OSError) else ""
    return ""


async def _probe(windows: list[Any]) -> str:
    """On a thread, so that the worker keeps its heartbeat."""
    return await asyncio.to_thread(_first_fault, windows)


def _check_stores(client: Client, sources: Sequence[Source]) -> None:
    """Every worker reads the first value of each store."""
    graph = Graph()
    windows = [each.window(slice(0, 1), slice(0, 1), graph) for each in sources if each.layout.access == "store"]
    if not windows or graph.tasks:
        return
    faults = {name: fault for name, fault in client.run(_probe, windows, on_error="ignore").items() if fault}
    if faults:
        raise StoreError(f"{min(faults.values())} ({len(faults):,} of the workers found that, such as {min(faults)}.)")


def _tick(result: Any) -> None: ...


class Cluster(Executor):
    """The workers are checked against this process and the `sources` before they get their first task."""

    def __init__(self, client: Client, memory_limit: int | None, sources: Sequence[Source] = ()) -> None:
        self._client, self._watched, self._sources, self._is_checked = client, _Watch(client), sources, False
        self._futures: weakref.WeakKeyDictionary[DaskFuture[Any], Any] = weakref.WeakKeyDictionary()
        self._held = ExitStack()
        present = self._present_workers()
        threads = min(worker["nthreads"] for worker in present)
        offered = min(worker["memory_limit"] or MEMORY_LIMIT // len(present) for worker in present)
        offered = min([offered_by_worker(offered), *self._watched(_workers_under_ulimits, client)])
        description = f"{counted(len(present), 'worker')} with {counted(threads, 'thread')} each"
        limits = min(memory_limit or offered, offered), memory_limit or default_limit()
        self.resources = Resources(
            len(present), threads, *limits, True, description, self._room_for_tiles, local_threads()
        )
        self._offered = offered * len(present)

    def _present_workers(self) -> list[dict[str, Any]]:
        while not (present := self._watched(_workers_of, self._client)):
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
        self._watched(check_versions, self._client)
        return int((1 - WORKER_TASK_SHARE) * self._offered) + self._watched(_room_on_disks, self._client)

    def _send(self, tasks: dict[Any, Any], keys: list[Any]) -> list[Any]:
        if not self._is_checked:
            self._watched(check_versions, self._client)
            self._watched(_check_stores, self._client, self._sources)
            # The tasks of a Dask array may themselves be fits, which must not wait behind the one that needs them.
            may_wait = all(each.layout.access != "graph" for each in self._sources)
            self._held.enter_context(_outside_the_pool(may_wait))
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
        return self._futures[handle] if isinstance(handle, DaskFuture) else handle

    def fetch(self, handle: Any) -> Any:
        return self._watched(handle.result)

    def fetch_all(self, handles: list[Any]) -> list[Any]:
        return list(self._watched(self._client.gather, handles))

    def release(self) -> None:
        for future in list(self._futures):
            future.release()
        self._held.close()
