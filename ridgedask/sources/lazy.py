"""Dask arrays as sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import dask.array as da
import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.task_spec import List, Task, TaskRef

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS, Layout, between, inside, overlapping
from ridgedask.sources.base import Graph, Origins, Source
from ridgedask.sources.boxes import extent, relative
from ridgedask.sources.embedded import stores_in, with_checked_stores
from ridgedask.sources.facade import sources_in
from ridgedask.sources.locations import as_given
from ridgedask.sources.memory import unmasked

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
    """A copy, so that the rest can be freed."""
    return _part(block, place, dtype, rows, columns).copy()


def _touched(edges: Array, span: slice) -> list[tuple[int, slice, slice]]:
    """The number and the lines of each block that `span` touches, and the part of `span` in it."""
    touched = zip(overlapping(edges, span), between(inside(edges, span)), strict=True)
    return [(index, slice(*edges[index : index + 2].tolist()), part) for index, part in touched]


@dataclass(frozen=True)
class _Mosaic:
    """Blocks that tile a window between `edges`, in row-major order. A read costs only the blocks that it touches."""

    blocks: Sequence[Array]
    edges: tuple[Array, Array]
    dtype: np.dtype[Any]

    def read(self, rows: slice, columns: slice) -> Array:
        width, across = len(self.edges[COLUMNS]) - 1, _touched(self.edges[COLUMNS], columns)
        grid = [
            [_part(self.blocks[i * width + j], (down, along), self.dtype, own, part) for j, along, part in across]
            for i, down, own in _touched(self.edges[ROWS], rows)
        ]
        return grid[0][0] if len(grid) == len(across) == 1 else np.block(grid)


def with_room_for_gaps(array: da.Array) -> da.Array:
    """Masked integers become floats. A vector is searched first, so that class labels with no gap stay as they are."""
    if not np.ma.isMA(array._meta) or array.dtype.kind not in "biu":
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
        """The user's own steps cannot count, since a graph's names differ from one process to the next."""
        inputs = {*sources_in(self._array), *(as_given(name) for name in stores_in(self._array))}
        return self._choices | ({"inputs": inputs} if inputs else {})

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        row_edges, column_edges = self.layout.edges
        blocks = []
        for (i, down, own), (j, along, part) in product(_touched(row_edges, rows), _touched(column_edges, columns)):
            block, place = self._block(i, j, graph), (down, along)
            blocks.append(
                block if (own, part) == place else graph.add("cut", _cut, block, place, self.dtype, own, part)
            )
        return Task(None, _Mosaic, List(*blocks), (inside(row_edges, rows), inside(column_edges, columns)), self.dtype)
