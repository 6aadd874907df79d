"""Dask arrays as sources, and sources as Dask arrays."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask._task_spec import convert_legacy_graph
from dask.task_spec import List, Task, TaskRef

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS, Layout, between, inside, overlapping, shifted
from ridgedask.sources.base import Graph, Source
from ridgedask.sources.embedded import original_of, with_checked_stores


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


class DaskSource(Source):
    """An array whose chunk sizes are known. Its blocks are computed by its own tasks."""

    def __init__(self, array: da.Array, name: str) -> None:
        self.name, self.dtype, self.is_vector, self._array = name, array.dtype, array.ndim == 1, array
        sizes = [np.array(each, dtype=np.int64) for each in (*array.chunks, (1,))[:2]]
        self._positions = [np.flatnonzero(each) for each in sizes]
        rows, columns = (np.append(0, np.cumsum(each[each > 0])) for each in sizes)
        largest = int(sizes[ROWS].max(initial=0)), int(sizes[COLUMNS].max(initial=0))
        self.layout = Layout((rows, columns), array.dtype.itemsize, "graph", largest)

    @cached_property
    def _tasks(self) -> dict[Any, Any]:
        array = self._array
        optimised = dict(array.__dask_optimize__(with_checked_stores(array).dask, array.__dask_keys__()))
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


def wrapped_by(array: da.Array) -> Any:
    """The source or zarr array that `array` presents unchanged, if there is one."""
    original = original_of(array)
    if isinstance(original, _Facade):
        return original.source
    # from_zarr is untouched only if no getter of the user's own stands between.
    is_plain = isinstance(original, zarr.Array) and array.name.startswith("from-zarr")
    return original if is_plain and original.dtype == array.dtype else None


class _Facade:
    """What `from_array` needs of a source whose windows depend on no other task."""

    def __init__(self, source: Source) -> None:
        self.source, self.dtype = source, source.dtype
        self.shape = source.shape[: 1 if source.is_vector else 2]
        self.ndim = len(self.shape)

    def __dask_tokenize__(self) -> object:
        return id(self)


def _read_block(facade: _Facade, box: tuple[slice, ...]) -> Array:
    rows, columns = (*box, slice(0, 1))[:2]
    values = facade.source.standalone_reader(rows, columns).read(rows, columns)
    return values.astype(facade.dtype, copy=False).reshape(values.shape[: facade.ndim])


def as_dask(source: Source) -> da.Array:
    """A stored source as a Dask array, with a block for each chunk."""
    facade = _Facade(source)
    chunks = tuple(tuple(np.diff(edges).tolist()) or (0,) for edges in source.layout.edges[: facade.ndim])
    meta = np.empty((0,) * facade.ndim, source.dtype)
    return da.from_array(facade, chunks, name=f"open-array-{uuid.uuid4().hex}", getitem=_read_block, meta=meta)
