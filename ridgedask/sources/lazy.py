"""Dask arrays as sources, and sources as Dask arrays."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask._task_spec import convert_legacy_graph
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import List, Task, TaskRef

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS, Layout, between, inside, overlapping, shifted
from ridgedask.sources.base import Graph, Reader, Source
from ridgedask.sources.embedded import ORIGINAL, original_of, with_checked_stores
from ridgedask.sources.request import Use

Reopen = Callable[[Use], Source]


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


class _Origin(MaterializedLayer):
    """A layer that remembers the source of its array. That is for this process only, so it is never pickled."""

    def __init__(self, tasks: Any, source: Source, reopen: Reopen | None) -> None:
        super().__init__(tasks)
        self.source, self.reopen = source, reopen

    def __reduce__(self) -> tuple[Any, ...]:
        return MaterializedLayer, (self.mapping,)


def wrapped_by(array: da.Array, use: Use) -> Any:
    """The source or zarr array that `array` presents unchanged, if there is one."""
    layers = array.dask.layers
    origin = layers.get(ORIGINAL + array.name, layers.get(array.name))
    if isinstance(origin, _Origin):
        # Which axis holds the samples, and the order of the columns, may depend on the model or on X.
        depends = origin.source.schema is not None and (use.like or use.along or not use.numeric)
        return origin.reopen(use) if origin.reopen and depends else origin.source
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


def _read_window(reader: Reader, rows: slice, columns: slice, dtype: Any, ndim: int) -> Array:
    values = reader.read(rows, columns)
    return values.astype(dtype, copy=False).reshape(values.shape[:ndim])


def _read_block(facade: _Facade, box: tuple[slice, ...]) -> Array:
    rows, columns = (*box, slice(0, 1))[:2]
    if rows.start == rows.stop or columns.start == columns.stop:
        return np.empty([span.stop - span.start for span in box], facade.dtype)
    return _read_window(facade.source.standalone_reader(rows, columns), rows, columns, facade.dtype, facade.ndim)


def as_dask(source: Source, reopen: Reopen | None = None) -> da.Array:
    """A source as a Dask array, with a block for each chunk. `reopen` opens the same input for another use."""
    facade, name = _Facade(source), f"open-array-{uuid.uuid4().hex}"
    chunks = tuple(tuple(np.diff(edges).tolist()) or (0,) for edges in source.layout.edges[: facade.ndim])
    meta = np.empty((0,) * facade.ndim, source.dtype)
    if source.layout.access == "graph" and all(source.shape):
        graph = Graph()
        for (i, rows), (j, columns) in product(*(enumerate(between(edges)) for edges in source.layout.edges)):
            key, window = (name, i, j)[: 1 + facade.ndim], source.window(rows, columns, graph)
            graph.tasks[key] = Task(key, _read_window, window, rows, columns, source.dtype, facade.ndim)
        layers, dependencies = {name: _Origin(graph.tasks, source, reopen)}, {name: set[str]()}
        return da.Array(HighLevelGraph(layers, dependencies), name, chunks, meta=meta)
    whole = da.from_array(facade, chunks, name=name, getitem=_read_block, meta=meta).dask
    layers = dict(whole.layers) | {ORIGINAL + name: _Origin({ORIGINAL + name: facade}, source, reopen)}
    return da.Array(HighLevelGraph(layers, whole.dependencies), name, chunks, meta=meta)
