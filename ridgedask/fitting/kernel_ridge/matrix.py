"""The kernel of the training rows, as tiles."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from ridgedask.fitting.job import Job
from ridgedask.fitting.kernel_ridge.rows import TrainingRows
from ridgedask.graphs.tiles.homes import Home, later
from ridgedask.graphs.tiles.matrix import Recipe, TiledMatrix
from ridgedask.graphs.tiles.product import read_window
from ridgedask.linalg.kernel_ridge.functions import Kernel, symmetrised
from ridgedask.planning.kernel_ridge import KernelSchedule
from ridgedask.planning.layout import between
from ridgedask.sources.base import Graph
from ridgedask.sources.memory import MemorySource

NAME = "The precomputed kernel"


def _precomputed(rows: TrainingRows, spans: list[slice]) -> Recipe:
    def recipe(graph: Graph, i: int, j: int) -> Any:
        own = read_window(rows.source, spans[i], spans[j], graph)
        mirrored = read_window(rows.source, spans[j], spans[i], graph) if i > j else None
        return later(symmetrised, own, mirrored, rows.largest, NAME, (spans[i].start, spans[j].start))

    return recipe


def _evaluated(kernel: Kernel, rows: TrainingRows, spans: list[slice], home: Home) -> Recipe:
    source = rows.source
    placed: Callable[[int], Any] = cache(lambda i: home.place(source.values[spans[i]]))  # type: ignore[attr-defined]

    def block(graph: Graph, i: int) -> Any:
        return placed(i) if isinstance(source, MemorySource) else read_window(source, spans[i], source.whole[1], graph)

    return lambda graph, i, j: later(kernel, block(graph, i), block(graph, j) if i > j else None)


def kernel_matrix(job: Job, home: Home, kernel: Kernel, rows: TrainingRows) -> TiledMatrix:
    schedule, maker, spans = job.schedule, home, between(home.edges)
    assert isinstance(schedule, KernelSchedule)
    assert schedule.tiling is not None
    if schedule.fetches_kernel:
        pace = {"concurrency": 1, "blas_threads": job.runner.resources.threads}
        maker = Home(job.runner.executor, replace(schedule.tiling, home="workers", **pace), home.progress)  # type: ignore[arg-type]
    if not schedule.holds_rows:
        job.runner.count(schedule.passes[1][0], job.data.x)
    recipe = _precomputed(rows, spans) if kernel.name == "precomputed" else _evaluated(kernel, rows, spans, maker)
    if schedule.stores_kernel:
        return TiledMatrix.computed(home, home.edges, recipe, maker)
    return TiledMatrix.of(home, home.edges, recipe, is_fresh=True)
