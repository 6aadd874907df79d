"""A pass as a Dask array, for the user to compute."""

from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import Task

from ridgedask.graphs.base import is_large
from ridgedask.graphs.passes import Pass, add_tree
from ridgedask.model import Array
from ridgedask.planning.layout import ROWS, between
from ridgedask.sources.base import Graph
from ridgedask.sources.log import Logged, record


def _identity(value: Any) -> Any:
    return value


def _finished(finish: Callable[[Array], Array], result: Logged) -> Array:
    record(result.log)
    return finish(result.value)


def deferred(work: Pass, finish: Callable[[Array], Array], example: Array, summed: bool) -> da.Array:
    """The tasks' results one below the other, or if `summed` their sum with a row for each of X's, after `finish`.

    `example` has the dtype and the trailing shape of what `finish` returns.
    """
    graph, sweep = Graph(), work.sweep
    start = graph.add("model", _identity, work.start) if is_large(work.start) else work.start
    blocks = [work.add_task(graph, lines, start) for lines in between(sweep.runs)]
    lengths = tuple(np.diff(sweep.runs).tolist())
    if summed:
        blocks, lengths = [add_tree(graph, blocks, sweep)], (work.x.shape[ROWS],)
    name = graph.new_key("predict")[0]
    for index, block in enumerate(blocks):
        key = (name, index, 0)[: 1 + example.ndim]
        graph.tasks[key] = Task(key, _finished, finish, block)
    return da.Array(graph.tasks, name, (lengths, *((size,) for size in example.shape[1:])), meta=example[:0])
