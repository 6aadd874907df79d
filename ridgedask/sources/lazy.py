"""Dask arrays as sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.task_spec import List, Task, TaskRef

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS, Layout, between, inside, overlapping, shifted
from ridgedask.sources.base import Graph, Origins, Source
from ridgedask.sources.embedded import with_checked_stores


def _checked(block: Array, rows: slice, columns: slice) -> Array:
    """The block that its array declares at these rows and columns, as a matrix."""
    if np.ma.is_masked(block):
        raise InputError("A block of a Dask array has masked values. Fill them, or leave their rows out.")
    block, declared = np.asarray(block), (rows.stop - rows.start, columns.stop - columns.start)
    block = block[:, None] if block.ndim == 1 else block
    if block.shape != declared:
        raise InputError(
            f"The Dask block at row {rows.start}, column {columns.start} has shape {block.shape}, but its "
            f"array declares {declared}. Give map_blocks or from_delayed the true chunks."
        )
    return block


def _cut(block: Array, place: tuple[slice, slice], rows: slice, columns: slice) -> Array:
    """A copy of a window of the block at `place`, so that the rest can be freed."""
    return _checked(block, *place)[shifted(rows, -place[ROWS].start), shifted(columns, -place[COLUMNS].start)].copy()


@dataclass(frozen=True)
class _Mosaic:
    """Blocks that tile a window between `edges`, in row-major order."""

    blocks: Sequence[Array]
    edges: tuple[Array, Array]

    def read(self, rows: slice, columns: slice) -> Array:
        blocks = iter(self.blocks)
        grid = [[_checked(next(blocks), r, c) for c in between(self.edges[COLUMNS])] for r in between(self.edges[ROWS])]
        whole = grid[0][0] if len(self.blocks) == 1 else np.block(grid)
        return whole[shifted(rows, -self.edges[ROWS][0]), shifted(columns, -self.edges[COLUMNS][0])]


def has_unknown_sizes(value: Any) -> bool:
    return isinstance(value, da.Array) and bool(np.isnan(value.shape).any())


def with_known_sizes(array: da.Array) -> da.Array:
    """Finding unknown sizes computes the array once. It works on a copy, since Dask does it in place."""
    if not has_unknown_sizes(array):
        return array
    sized = with_checked_stores(array).compute_chunk_sizes()
    if any(declared != found for declared, found in zip(array.shape, sized.shape, strict=True) if declared >= 0):
        raise InputError(f"A Dask array declares the shape {array.shape}, but its blocks make up {sized.shape}.")
    return sized


class DaskSource(Source):
    """An array whose chunk sizes are known. Its blocks are computed by its own tasks."""

    def __init__(self, array: da.Array, name: str, missing_chunks: str = "warn") -> None:
        self._missing_chunks = missing_chunks
        self.name, self.dtype, self.is_vector, self._array = name, array.dtype, array.ndim == 1, array
        sizes = [np.array(each, dtype=np.int64) for each in (*array.chunks, (1,))[:2]]
        self._positions = [np.flatnonzero(each) for each in sizes]
        rows, columns = (np.append(0, np.cumsum(each[each > 0])) for each in sizes)
        largest = int(sizes[ROWS].max(initial=0)), int(sizes[COLUMNS].max(initial=0))
        self.layout = Layout((rows, columns), array.dtype.itemsize, "graph", largest)

    @cached_property
    def _tasks(self) -> dict[Any, Any]:
        array = self._array
        optimised = dict(
            array.__dask_optimize__(with_checked_stores(array, self._missing_chunks).dask, array.__dask_keys__())
        )
        # The conversion drops the futures of a persisted array, which must stay to keep its blocks alive.
        return optimised | convert_legacy_graph(optimised)

    def _block(self, row: int, column: int, graph: Graph) -> Any:
        position = int(self._positions[ROWS][row]), int(self._positions[COLUMNS][column])
        key = (self._array.name, *position[: self._array.ndim])
        pending = [key]
        while pending:
            needed = pending.pop()
            if needed not in graph.tasks and needed in self._tasks:
                graph.tasks[needed] = self._tasks[needed]
                pending.extend(getattr(self._tasks[needed], "dependencies", ()))
        return TaskRef(key)

    def origins(self) -> Origins:
        """Its graph's names differ from one process to the next, so only its values can tell it from another."""
        return {}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        row_edges, column_edges = self.layout.edges
        edges, blocks = (inside(row_edges, rows), inside(column_edges, columns)), []
        for i, part_rows in zip(overlapping(row_edges, rows), between(edges[ROWS]), strict=True):
            for j, part_columns in zip(overlapping(column_edges, columns), between(edges[COLUMNS]), strict=True):
                block, place = (
                    self._block(i, j, graph),
                    (*between(row_edges[i : i + 2]), *between(column_edges[j : j + 2])),
                )
                if (part_rows, part_columns) != place:
                    block = graph.add("cut", _cut, block, place, part_rows, part_columns)
                blocks.append(block)
        return Task(None, _Mosaic, List(*blocks), edges)
