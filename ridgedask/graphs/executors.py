"""Local threads, and the choice between them and a cluster."""

import os
import shutil
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.threaded
from dask.task_spec import TaskRef

from ridgedask.errors import StoreError
from ridgedask.graphs.base import Advance, Batch, Executor, Pace, default_limit, local_threads
from ridgedask.graphs.cluster import Cluster
from ridgedask.graphs.tasks import start_thread
from ridgedask.linalg.threads import blas_threads
from ridgedask.planning.layout import Resources
from ridgedask.planning.tiling import rows_fit
from ridgedask.sources.base import Graph, Source
from ridgedask.sources.dask.client import active_client
from ridgedask.units import counted


def scratch_parent() -> str:
    return str(dask.config.get("temporary-directory", None) or tempfile.gettempdir())


def _free_scratch() -> int:
    try:
        os.makedirs(scratch_parent(), exist_ok=True)
        return shutil.disk_usage(scratch_parent()).free
    except OSError as error:
        raise StoreError(f"Dask's temporary-directory cannot hold tiles: {error}") from None


class Threads(Executor):
    def __init__(self, memory_limit: int | None) -> None:
        threads, limit = local_threads(), memory_limit or default_limit()
        description = counted(threads, "local thread")
        self.resources = Resources(1, threads, limit, limit, False, description, _free_scratch, threads)

    def submit(self, graph: Graph, outputs: list[TaskRef], pace: Pace, advance: Advance) -> Batch:
        advance = advance or (lambda size: None)
        if len(graph.tasks) == 1:
            values = [graph.tasks[outputs[0].key]()]
            advance(sum(graph.sizes.values()))
            return Batch(values, lambda: None)
        stop = threading.Event()
        callbacks = [(None, None, None, lambda key, *_: advance(graph.sizes.get(key, 0)), None)]
        pool = ThreadPoolExecutor(pace.concurrency, "ridgedask", start_thread, (stop,))
        with blas_threads(pace.blas_threads), pool:
            try:
                values = dask.threaded.get(graph.tasks, [each.key for each in outputs], pool=pool, callbacks=callbacks)
            finally:
                stop.set()
        return Batch(list(values), lambda: None)


def active_executor(memory_limit: int | None, sources: Sequence[Source] = ()) -> Executor:
    """The Client that Dask itself would use, or else local threads."""
    client = active_client()
    return Threads(memory_limit) if client is None else Cluster(client, memory_limit, sources)


def choose_executor(sources: list[Source], memory_limit: int | None, send_rows: bool = False) -> Executor:
    """An X (the first source) that only this process has stays here, unless a Dask array may need the cluster.

    With `send_rows`, the work far outweighs X, so an array in memory goes to workers that have room for it.
    """
    x = sources[0]
    if send_rows and x.layout.access == "memory":
        executor = active_executor(memory_limit, sources)
        if rows_fit(x.size_of(*x.whole), executor.resources.limit):
            return executor
    if x.is_local and not any(each.layout.access == "graph" for each in sources):
        return Threads(memory_limit)
    return active_executor(memory_limit, sources)
