"""What passes need from whatever runs their tasks."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle
import dask
from dask.system import CPU_COUNT
from dask.task_spec import TaskRef

from ridgedask.planning.layout import Resources
from ridgedask.planning.sweep import Sweep
from ridgedask.planning.tiling import Tiling
from ridgedask.sources.base import Graph
from ridgedask.sources.client import calling_worker

# Told of the bytes that each task has read. None where nothing shows them.
Advance = Callable[[int], None] | None
Pace = Sweep | Tiling
# An argument up to this size travels inside each task, which leaves the scheduler free to place it.
INLINE_BYTES = 2**20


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
