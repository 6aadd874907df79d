"""Sources one below the other, or side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from dask.task_spec import List, Task

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.planning.layout import Layout, between, inside, overlapping, regular_edges, shifted
from ridgedask.sources.base import Graph, Reader, Source

T = TypeVar("T")


def _window(axis: int, along: T, across: T) -> tuple[T, T]:
    return (across, along) if axis else (along, across)


def _pieces(edges: Array, span: slice) -> list[tuple[int, slice]]:
    """Each part that `span` touches, and the lines of it there, in the part's own numbering."""
    touched = zip(overlapping(edges, span), between(inside(edges, span)), strict=True)
    return [(part, shifted(lines, -int(edges[part]))) for part, lines in touched]


@dataclass(frozen=True)
class _Reader:
    parts: Sequence[Reader]
    edges: Array
    axis: int
    dtype: np.dtype[Any]

    def read(self, rows: slice, columns: slice) -> Array:
        along, across = _window(self.axis, rows, columns)
        pieces, out = _pieces(self.edges, along), None
        for part, lines in pieces:
            values = self.parts[part].read(*_window(self.axis, lines, across))
            if len(pieces) == 1:
                return values.astype(self.dtype, copy=False)
            if out is None:
                out = np.empty((rows.stop - rows.start, columns.stop - columns.start), self.dtype)
            out[_window(self.axis, shifted(lines, int(self.edges[part]) - along.start), slice(None))] = values
            del values
        assert out is not None
        return out


def _layout(parts: Sequence[Layout], axis: int, itemsize: int) -> Layout:
    """Across the join, the cuts are those of the part that is dearest to read twice."""
    starts = np.cumsum([0, *(each.shape[axis] for each in parts)])
    copies = max(each.copy_bytes + (each.access != "memory") * each.itemsize for each in parts)
    chunked = [each for each in parts if each.access != "memory"]
    if not chunked:
        edges = _window(axis, starts[[0, -1]], parts[0].edges[1 - axis])
        return Layout(edges, itemsize, "memory", (0, 0), copy_bytes=copies + itemsize)
    main = max(chunked, key=lambda each: each.shape[axis] * each.itemsize)
    largest = max(chunked, key=lambda each: each.chunk_bytes)
    cuts = [
        regular_edges(each.shape[axis], main.chunk_shape[axis]) if each.access == "memory" else each.edges[axis]
        for each in parts
    ]
    along = np.append(
        np.concatenate([each[:-1] + start for each, start in zip(cuts, starts, strict=False)]), starts[-1]
    )
    edges = _window(axis, along, main.edges[1 - axis])
    rows, columns = largest.chunk_shape
    chunk_shape = rows, max(columns, -(-columns * largest.itemsize // itemsize))
    access: Any = "graph" if any(each.access == "graph" for each in parts) else "store"
    # The joined copy is counted here only where a plan would take a panel of one chunk to be free.
    copies += itemsize * (min(map(len, edges)) == 2)
    return Layout(edges, itemsize, access, chunk_shape, max(each.in_flight for each in parts), copy_bytes=copies)


class Concatenated(Source):
    """The parts have the same length across `axis`."""

    def __init__(self, parts: Sequence[Source], axis: int) -> None:
        self._parts, self._axis = [each for each in parts if each.shape[axis]] or parts[:1], axis
        self._edges = np.cumsum([0, *(each.shape[axis] for each in self._parts)])
        if len({each.dtype.kind in "biufc" for each in parts}) > 1:
            raise InputError(f"Numbers cannot be joined with other values: {', '.join(str(x.dtype) for x in parts)}.")
        self.dtype = np.result_type(*(each.dtype for each in parts))
        names = [each.name for each in parts]
        self.name = (" beside " if axis else ", ").join(names if len(names) < 4 else [names[0], "...", names[-1]])
        self.is_vector = not axis and all(each.is_vector for each in parts)
        # An array in memory is sent to the workers in windows, but a store in this process cannot be.
        unsendable = any(each.is_local and each.layout.access != "memory" for each in parts)
        self.is_local = unsendable or all(each.is_local for each in parts)
        self.layout = _layout([each.layout for each in self._parts], axis, self.dtype.itemsize)

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        along, across = _window(self._axis, rows, columns)
        pieces = _pieces(self._edges, along)
        readers = [self._parts[part].window(*_window(self._axis, lines, across), graph) for part, lines in pieces]
        edges = self._edges[pieces[0][0] : pieces[-1][0] + 2]
        return Task(None, _Reader, List(*readers), edges, self._axis, self.dtype)
