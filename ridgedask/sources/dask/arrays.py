"""Sources as Dask arrays, and Dask arrays as sources."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import List, Task, TaskRef

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS, Layout, between, inside
from ridgedask.sources.base import Graph, Origins, Reader, Source, touched, unmasked
from ridgedask.sources.boxes import extent, relative
from ridgedask.sources.dask.internals import (
    Reopen,
    Tasks,
    empty_block,
    origin_of,
    original_of,
    plain_zarr_of,
    remembering,
    sources_in,
    stores_in,
    with_checked_stores,
)
from ridgedask.sources.paths import as_given
from ridgedask.sources.request import Use


def wrapped_by(array: da.Array, use: Use) -> Any:
    """The source or zarr array that `array` presents unchanged, if there is one."""
    if (origin := origin_of(array)) is not None:
        # Which axis holds the samples, and the order of the columns, may depend on the model or on X.
        return origin.source if origin.reopen is None else origin.reopen(use)
    original = original_of(array)
    return original.source if isinstance(original, _Facade) else plain_zarr_of(array)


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
        return remembering(source, reopen, da.Array(graph.tasks, name, chunks, meta=meta))
    return remembering(source, reopen, da.from_array(facade, chunks, name=name, getitem=_read_block, meta=meta))


Place = tuple[slice, slice]


def check_values(block: Any, dtype: np.dtype[Any], name: str) -> None:
    """Dask never compares a block with the dtype that its array declares, and a cast to that would lose digits."""
    if np.ma.is_masked(block) and dtype.kind not in "fOmM":
        raise InputError(
            f"{name} has masked values, which {dtype} cannot hold as gaps. Convert its array with .astype(float), or "
            "text with .astype(object)."
        )
    if not np.can_cast(block.dtype, dtype):
        wider = "float64" if block.dtype.kind in "biuf" else "object"
        raise InputError(
            f"{name} holds {block.dtype}, but its array declares {dtype}. Convert the array with .astype({wider!r}), "
            "or give map_blocks or from_delayed the true dtype."
        )


def check_block(block: Any, place: Place, dtype: np.dtype[Any]) -> str:
    """Refuse a matrix that is not what its array declares at this place, and return its name."""
    name, declared = f"The Dask block at row {place[ROWS].start}, column {place[COLUMNS].start}", extent(place)
    if block.shape != declared:
        raise InputError(
            f"{name} has shape {block.shape}, but its array declares {declared}. Give map_blocks or from_delayed the "
            "true chunks."
        )
    check_values(block, dtype, name)
    return name


def _part(block: Array, place: Place, dtype: np.dtype[Any], rows: slice, columns: slice) -> Array:
    """A window of the block at `place`."""
    block = np.asanyarray(block)
    block = block[:, None] if block.ndim == 1 else block
    check_block(block, place, dtype)
    return unmasked(block[relative((rows, columns), place)])


def _cut(block: Array, place: Place, dtype: np.dtype[Any], rows: slice, columns: slice) -> Array:
    """A copy of a window of a block, so that the rest of the block can be freed."""
    return _part(block, place, dtype, rows, columns).copy()


@dataclass(frozen=True)
class _Mosaic:
    """The blocks between `edges` that cover a window, in row-major order. A read costs only those that it touches."""

    blocks: Sequence[Array]
    edges: tuple[Array, Array]
    dtype: np.dtype[Any]

    def read(self, rows: slice, columns: slice) -> Array:
        width, across = len(self.edges[COLUMNS]) - 1, touched(self.edges[COLUMNS], columns)
        grid = [
            [_part(self.blocks[i * width + j], (down, along), self.dtype, own, part) for j, along, part in across]
            for i, down, own in touched(self.edges[ROWS], rows)
        ]
        return grid[0][0] if len(grid) == len(across) == 1 else np.block(grid)


def with_room_for_gaps(array: da.Array) -> da.Array:
    """Masked integers become floats. A vector is searched first, so that class labels with no gap stay as they are."""
    if not np.ma.isMA(empty_block(array)) or array.dtype.kind not in "biu":
        return array
    return (
        array.astype(np.result_type(array.dtype, "f4")) if array.ndim > 1 or da.ma.getmaskarray(array).any() else array
    )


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
    """An array whose chunk sizes are known. Its own tasks compute its blocks, and `choices` are the steps we added."""

    def __init__(
        self, array: da.Array, name: str, missing_chunks: str = "warn", choices: Origins | None = None
    ) -> None:
        self._missing_chunks, self._choices = missing_chunks, choices or {}
        self.name, self.dtype, self.is_vector, self._array = name, array.dtype, array.ndim == 1, array
        sizes = [np.array(each, dtype=np.int64) for each in (*array.chunks, (1,))[:2]]
        self._positions = [np.flatnonzero(each) for each in sizes]
        rows, columns = (np.append(0, np.cumsum(each[each > 0])) for each in sizes)
        largest = int(sizes[ROWS].max(initial=0)), int(sizes[COLUMNS].max(initial=0))
        self.layout = Layout((rows, columns), array.dtype.itemsize, "graph", largest)

    @cached_property
    def _tasks(self) -> Tasks:
        checked = with_checked_stores(self._array, self._missing_chunks)
        return Tasks(self._array.__dask_optimize__(checked.dask, self._array.__dask_keys__()))

    def _block(self, row: int, column: int, graph: Graph) -> Any:
        position = int(self._positions[ROWS][row]), int(self._positions[COLUMNS][column])
        key = (self._array.name, *position[: self._array.ndim])
        self._tasks.copy_to(graph, [key])
        return TaskRef(key)

    def origins(self) -> Origins:
        """The stores and sources behind the array. The user's own steps are left out: their names vary by process."""
        inputs = {*sources_in(self._array).values(), *(as_given(name) for name in stores_in(self._array))}
        return self._choices | ({"inputs": inputs} if inputs else {})

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        row_edges, column_edges = self.layout.edges
        blocks = []
        for (i, down, own), (j, along, part) in product(touched(row_edges, rows), touched(column_edges, columns)):
            block, place = self._block(i, j, graph), (down, along)
            blocks.append(
                block if (own, part) == place else graph.add("cut", _cut, block, place, self.dtype, own, part)
            )
        return Task(None, _Mosaic, List(*blocks), (inside(row_edges, rows), inside(column_edges, columns)), self.dtype)
