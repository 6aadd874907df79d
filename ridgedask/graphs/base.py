"""What passes need from whatever runs their tasks, and the memory that a process offers."""

import pickle
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle
import dask
import psutil
from dask.system import CPU_COUNT
from dask.task_spec import TaskRef
from distributed.system import MEMORY_LIMIT

from ridgedask.planning.layout import Resources
from ridgedask.planning.spread import Spread
from ridgedask.planning.sweep import Sweep
from ridgedask.planning.tiling import Tiling
from ridgedask.sources.base import Graph
from ridgedask.sources.dask.client import calling_worker

# Called with the bytes that each task has read, to move a progress bar. None if there is no bar.
Advance = Callable[[int], None] | None
# Says how many tasks run at once in a process, and how many BLAS threads each gets.
Pace = Sweep | Tiling | Spread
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


def local_threads() -> int:
    """A Dask task has only the threads of its worker, which shares the machine with others."""
    worker = calling_worker()
    return int(dask.config.get("num_workers", None) or (worker.state.nthreads if worker else CPU_COUNT))


class Executor(ABC):
    resources: Resources

    @abstractmethod
    def submit(self, graph: Graph, outputs: list[TaskRef], pace: Pace, advance: Advance) -> Batch: ...

    def share(self, value: Any) -> Any:
        """A handle for an argument that many tasks take."""
        return value

    def shared(self, handle: Any) -> Any:
        """What a handle from `share` stands for. Anything else stands for itself."""
        return handle

    def fetch(self, handle: Any) -> Any:
        return handle

    def fetch_all(self, handles: list[Any]) -> list[Any]:
        """The results of a batch that has finished."""
        return handles

    def release(self) -> None:  # noqa: B027
        """Give up whatever is still queued or held."""


def offered_by_worker(worker_limit: int) -> int:
    return int(max(WORKER_SHARE * worker_limit - INTERPRETER_BYTES, 0.1 * worker_limit))


def offered_under_ulimits() -> list[int]:
    """Half of what `ulimit -v` and `ulimit -d` leave, for each that is set.

    They also count address space that is never used, such as the stacks and buffers of threads.
    """
    if sys.platform != "linux":  # Other systems lack these limits, or do not hold allocations to them.
        return []
    process = psutil.Process()
    used = process.memory_info()
    limits = (process.rlimit(psutil.RLIMIT_AS)[0], used.vms), (process.rlimit(psutil.RLIMIT_DATA)[0], used.data)
    return [max(limit - size, 0) // 2 for limit, size in limits if limit != psutil.RLIM_INFINITY]


def default_limit() -> int:
    """The limit of the calling process, which is a worker if the caller is a Dask task."""
    offers = [MEMORY_LIMIT // 2, *offered_under_ulimits()]
    if (worker := calling_worker()) and worker.memory_manager.memory_limit:
        offers.append(offered_by_worker(worker.memory_manager.memory_limit))
    return min(offers)
