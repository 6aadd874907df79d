"""What the workers offer, and whether they can do the work at all."""

import asyncio
import os
import shutil
import socket
from collections.abc import Sequence
from typing import Any

from dask.task_spec import Task
from distributed import Client

import ridgedask
from ridgedask.errors import RidgeDaskError, StoreError
from ridgedask.graphs import memory
from ridgedask.graphs.tasks import other_version
from ridgedask.sources.base import Graph, Source
from ridgedask.sources.log import logged


def present(client: Any) -> list[dict[str, Any]]:
    """`scheduler_info` may return the Client's periodic copy instead, which lists five workers at most."""
    return list(client.sync(client.scheduler.identity, n_workers=-1)["workers"].values())


def offered_under_ulimits(client: Client) -> list[int]:
    """A worker that cannot answer is named by `check_versions`."""
    return [size for sizes in client.run(memory.offered_under_ulimits, on_error="ignore").values() for size in sizes]


def _worker_room(dask_worker: Any) -> tuple[tuple[str, int], int, int]:
    """A name for the worker's disk, the bytes free on it, and how many this worker may spill there."""
    folder, manager = dask_worker.local_directory, dask_worker.memory_manager
    free = shutil.disk_usage(folder).free
    allowed = (manager.max_spill or free) if hasattr(dask_worker.data, "disk") else 0
    return (socket.gethostname(), os.stat(folder).st_dev), free, allowed


def room_on_disks(client: Client) -> int:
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


def check_stores(client: Client, sources: Sequence[Source]) -> None:
    """Every worker reads the first value of each store."""
    graph = Graph()
    windows = [each.window(slice(0, 1), slice(0, 1), graph) for each in sources if each.layout.access == "store"]
    if not windows or graph.tasks:
        return
    faults = {name: fault for name, fault in client.run(_probe, windows, on_error="ignore").items() if fault}
    if faults:
        raise StoreError(f"{min(faults.values())} ({len(faults):,} of the workers found that, such as {min(faults)}.)")
