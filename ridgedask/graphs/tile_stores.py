"""Where tiles stay between tasks: in this process, in a scratch folder, or on the workers, which spill them."""

import os
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from ridgedask.errors import StoreError
from ridgedask.graphs.base import Batch, Executor
from ridgedask.graphs.executors import Threads, scratch_parent
from ridgedask.graphs.runner import Progress, Runner
from ridgedask.graphs.tasks import taking_turns
from ridgedask.model import Array
from ridgedask.planning.tiling import Tiling
from ridgedask.sources.base import Graph
from ridgedask.sources.log import Logged, logged


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.remove(path)


class _OnDisk:
    """A tile in a file, which goes when nothing refers to it."""

    def __init__(self, folder: str, tile: Array) -> None:
        self._path = os.path.join(folder, f"{uuid.uuid4().hex}.tile")
        # Raw bytes, since the parser behind np.load is not safe in threads on Python 3.11.
        self._shape = tile.T.shape
        weakref.finalize(self, _remove, self._path)
        try:
            np.asfortranarray(tile).T.tofile(self._path)
        except OSError as error:
            raise StoreError(
                f"Cannot write a tile to {folder}: {error}. Point TMPDIR, or Dask's temporary-directory, at a "
                "disk with more room."
            ) from None

    def __call__(self) -> Array:
        return np.fromfile(self._path).reshape(self._shape).T


class _Later:
    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._function, self._arguments = function, arguments

    def __call__(self) -> Any:
        values = (each.value if isinstance(each, Logged) else each for each in self._arguments)
        return self._function(*(each() if isinstance(each, _Later | _OnDisk) else each for each in values))


def later(function: Callable[..., Any], *arguments: Any) -> Task:
    """An argument that its task computes only once it has its turn, and so within the plan."""
    return Task(None, _Later, function, *arguments)


def _run(pace: tuple[int, int], folder: str | None, with_log: bool, work: _Later) -> Any:
    with taking_turns(*pace):
        result = logged(work)
        value = result.value if folder is None else _OnDisk(folder, result.value)
        return Logged(value, result.log) if with_log else value


class TileStore:
    """Runs graphs of tile tasks. A handle stands for a finished tile, and keeps it alive."""

    def __init__(self, executor: Executor, tiling: Tiling, progress: Progress, folder: str | None = None) -> None:
        self._executor, self._tiling, self.progress, self._folder = executor, tiling, progress, folder
        self.edges, self.in_place = tiling.edges, tiling.location != "workers"
        self.is_on_client = tiling.location == "memory"

    def add(
        self, graph: Graph, name: str, work: Task, is_tile: bool = True, size: int = 0, with_log: bool = False
    ) -> TaskRef:
        """A task that computes `work`, from `later`. Only results that are not tiles can be fetched.

        A result `with_log` is `Logged`, and `later` takes it as its value.
        """
        pace = self._tiling.concurrency, self._tiling.blas_threads
        return graph.add(name, _run, pace, self._folder if is_tile else None, with_log, work, size=size)

    def place(self, value: Array) -> Any:
        """A handle for an array from this process that several tasks take."""
        return self._executor.share(value)

    def submit(self, graph: Graph, outputs: list[TaskRef]) -> Batch:
        return self._executor.submit(graph, outputs, self._tiling, self.progress.advance)

    def keep(self, graph: Graph, outputs: list[TaskRef]) -> list[Any]:
        batch = self.submit(graph, outputs)
        batch.wait()
        return batch.handles

    def fetch(self, handles: list[Any]) -> list[Any]:
        return self._executor.fetch_all(handles)

    def compute(self, graph: Graph, outputs: list[TaskRef]) -> list[Any]:
        return self.fetch(self.keep(graph, outputs))


@contextmanager
def open_tile_store(tiling: Tiling | None, runner: Runner) -> Iterator[TileStore]:
    """A scratch folder is removed at the end, on failure too."""
    assert tiling is not None
    if tiling.location != "scratch":
        yield TileStore(runner.executor if tiling.location == "workers" else Threads(None), tiling, runner.progress)
        return
    with tempfile.TemporaryDirectory(prefix="ridgedask-tiles-", dir=scratch_parent()) as folder:
        yield TileStore(runner.executor, tiling, runner.progress, folder)
