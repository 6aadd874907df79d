"""Sources one below the other, or side by side."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from dask.task_spec import List, Task
from scipy import sparse

from ridgedask.errors import InputError
from ridgedask.linalg.integers import VALUES_PER_EXCEPTION
from ridgedask.linalg.sparse import FASTER_DENSE, Sparse
from ridgedask.model import Array
from ridgedask.planning.layout import (
    COLUMNS,
    ROWS,
    Lagging,
    Layout,
    Nonzeros,
    regular_edges,
    shifted,
)
from ridgedask.sources.base import Graph, Origins, Source, touched
from ridgedask.sources.labels import samples
from ridgedask.sources.labels.matching import THE_MODEL
from ridgedask.sources.labels.schema import TableSchema
from ridgedask.sources.request import Use
from ridgedask.sources.views.columns import matched

T = TypeVar("T")


def _window(axis: int, along: T, across: T) -> tuple[T, T]:
    return (across, along) if axis else (along, across)


def _pieces(edges: Array, span: slice) -> list[tuple[int, slice]]:
    """Each part that `span` touches, and the lines of it there, in the part's own numbering."""
    return [(part, shifted(lines, -whole.start)) for part, whole, lines in touched(edges, span)]


@dataclass(frozen=True)
class _Unopened:
    """A reader may keep its latest chunks, so of stores one below the other, only one has a reader at a time."""

    window: Task


class _Reader:
    def __init__(self, parts: Sequence[Any], are_sparse: Sequence[bool], edges: Array, axis: int, dtype: Any) -> None:
        self._parts, self._are_sparse, self._edges, self._axis, self._dtype = parts, are_sparse, edges, axis, dtype
        self._latest: tuple[int, Any] = -1, None

    def _reader(self, part: int) -> Any:
        if not isinstance(self._parts[part], _Unopened):
            return self._parts[part]
        if (latest := self._latest)[0] != part:
            self._latest = latest = part, self._parts[part].window()
        return latest[1]

    def _windows(self, rows: slice, columns: slice) -> list[tuple[int, tuple[slice, slice]]]:
        along, across = _window(self._axis, rows, columns)
        return [(part, _window(self._axis, lines, across)) for part, lines in _pieces(self._edges, along)]

    def read(self, rows: slice, columns: slice) -> Array:
        windows, first = self._windows(rows, columns), 0
        if len(windows) == 1:
            return np.asarray(self._reader(windows[0][0]).read(*windows[0][1]), self._dtype)
        out = np.empty((rows.stop - rows.start, columns.stop - columns.start), self._dtype)
        for part, window in windows:
            lines = shifted(window[self._axis], first - window[self._axis].start)
            out[_window(self._axis, lines, slice(None))], first = self._reader(part).read(*window), lines.stop
        return out

    def counts(self, axis: int, rows: slice, columns: slice) -> Array:
        def own(part: int, window: tuple[slice, slice]) -> Any:
            lines, breadth = _window(axis, *(span.stop - span.start for span in window))
            return self._reader(part).counts(axis, *window) if self._are_sparse[part] else np.full(lines, breadth)

        found = (own(*each) for each in self._windows(rows, columns))
        return np.concatenate(list(found)) if axis == self._axis else sum(found, next(found))

    def read_sparse(self, rows: slice, columns: slice) -> Sparse:
        slabs = [
            self._reader(part).read_sparse(*window)
            if self._are_sparse[part]
            else sparse.csr_array(np.asarray(self._reader(part).read(*window), np.float64))
            for part, window in self._windows(rows, columns)
        ]
        if len(slabs) == 1:
            return slabs[0]
        return (sparse.hstack if self._axis else sparse.vstack)([each.tocsr() for each in slabs], format="csr")


def _nonzeros(parts: Sequence[Layout]) -> Nonzeros | None:
    """The non-zeros of the joined parts, or None if so much is dense that dense products are faster."""
    sizes = [each.shape[ROWS] * each.shape[COLUMNS] for each in parts]
    dense = sum(size for size, each in zip(sizes, parts, strict=True) if not each.nonzeros)
    if dense >= FASTER_DENSE * sum(sizes):
        return None
    found = [each.nonzeros for each in parts if each.nonzeros]
    counts = [each.count for each in found if each.count is not None]
    grain = next((each.grain for each in found if each.grain is not None), None)
    total = dense + sum(counts) if len(counts) == len(found) else None
    return Nonzeros(total, max(each.value_bytes for each in found), grain)


def _layout(parts: Sequence[Layout], axis: int, itemsize: int) -> Layout:
    """The layout of joined parts. On the other axis it has the chunks of the part that costs most to read twice."""
    starts, nonzeros = np.cumsum([0, *(each.shape[axis] for each in parts)]), _nonzeros(parts)
    accesses = {each.access for each in parts}
    access: Any = next(each for each in ("graph", "store", "memory") if each in accesses)
    chunked = [each for each in parts if each.is_sparse or (each.access != "memory" and not nonzeros)]
    copies = max(each.copy_bytes + (each.access != "memory" or each.is_sparse) * each.itemsize for each in parts)
    if not chunked:
        edges = _window(axis, starts[[0, -1]], parts[0].edges[1 - axis])
        return Layout(edges, itemsize, "memory", (0, 0), copy_bytes=copies + itemsize)
    main = max(chunked, key=lambda each: each.shape[axis] * each.itemsize)
    step = int(np.diff(main.edges[axis]).max(initial=1))
    cuts = [each.edges[axis] if each.access != "memory" else regular_edges(each.shape[axis], step) for each in parts]
    along = np.append(
        np.concatenate([each[:-1] + start for each, start in zip(cuts, starts, strict=False)]), starts[-1]
    )
    # Readers side by side hold their chunks at the same time.
    held = (sum if axis else max)(each.decoding_bytes for each in parts)
    if nonzeros or access == "memory":
        edges = _window(axis, starts[[0, -1]] if main.is_searched(axis) else along, main.edges[1 - axis])
        # The largest part may be in memory, and have no chunks, though another is stored.
        rows, columns = (
            size or int(np.diff(each).max(initial=1)) for size, each in zip(main.chunk_shape, edges, strict=True)
        )
        chunk_shape = (0, 0) if access == "memory" else (rows, columns)
        return Layout(edges, itemsize, access, chunk_shape, copy_bytes=copies, sparse_bytes=held).offering(nonzeros)
    edges, rows = _window(axis, along, main.edges[1 - axis]), max(main.chunk_shape[ROWS], 1)
    # A plan allows for two chunks, and takes a panel of one chunk to need no copy.
    chunk_shape = rows, max(main.chunk_shape[COLUMNS], -(-held // (2 * rows * itemsize)))
    return Layout(edges, itemsize, access, chunk_shape, copy_bytes=copies + itemsize * (min(map(len, edges)) == 2))


def _with_lags(joined: Layout, parts: Sequence[Layout], axis: int) -> Layout:
    """Side by side, a part that shares no chunks among lags counts as one lag."""
    own, lagging = [each.lagging or Lagging(((each.shape[COLUMNS], 1),), 0, 0, 0) for each in parts], None
    if axis == COLUMNS and any(each.lagging for each in parts) and not joined.is_sparse:
        reach = np.max([(each.before, each.after, each.rows) for each in own], axis=0).tolist()
        lagging = Lagging(tuple(stretch for each in own for stretch in each.stretches), *reach)
    overlap = (sum if axis else max)(each.overlap_bytes for each in parts)
    return replace(joined, lagging=lagging, overlap_bytes=overlap).offering(joined.nonzeros)


class Concatenated(Source):
    """The parts have the same length across `axis`."""

    def __init__(self, parts: Sequence[Source], axis: int) -> None:
        self._parts, self._axis = [each for each in parts if each.shape[axis]] or parts[:1], axis
        self._edges = np.cumsum([0, *(each.shape[axis] for each in self._parts)])
        if len({each.dtype.kind in "biufc" for each in parts}) > 1:
            raise InputError(f"Numbers cannot be joined with other values: {', '.join(str(x.dtype) for x in parts)}.")
        self.dtype = np.result_type(*{each.dtype for each in parts})
        names = [each.name for each in parts]
        self.name = (" beside " if axis else ", ").join(names if len(names) < 4 else [names[0], "...", names[-1]])
        self.is_vector = not axis and all(each.is_vector for each in parts)
        # An array in memory is sent to the workers in windows, but a store in this process cannot be.
        unsendable = any(each.is_local and each.layout.access == "store" for each in parts)
        self.is_local = unsendable or all(each.is_local for each in parts)
        layouts = [each.layout for each in self._parts]
        layout = _with_lags(_layout(layouts, axis, self.dtype.itemsize), layouts, axis)
        # A few covariates do not cost genotypes their faster products.
        others = sum(each.shape[axis] for each in self._parts if not each.layout.holds_bytes)
        were_bytes = others * VALUES_PER_EXCEPTION < layout.shape[axis]
        self.layout = replace(layout, were_bytes=were_bytes).offering(layout.nonzeros)

    def origins(self) -> Origins:
        return {"side by side" if self._axis else "one below another": self._parts}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        along, across = _window(self._axis, rows, columns)
        pieces, readers = _pieces(self._edges, along), []
        for part, lines in pieces:
            window = self._parts[part].window(*_window(self._axis, lines, across), graph)
            can_wait = self._axis == ROWS and isinstance(window, Task) and not window.dependencies
            readers.append(_Unopened(window) if can_wait else window)
        are_sparse = tuple(self._parts[part].layout.nonzeros is not None for part, _ in pieces)
        edges = self._edges[pieces[0][0] : pieces[-1][0] + 2]
        return Task(None, _Reader, List(*readers), are_sparse, edges, self._axis, self.dtype)


def is_list_of_stores(value: Any) -> bool:
    """A list of numbers, or of lists of them, is data."""
    return isinstance(value, list | tuple) and any(
        isinstance(each, str | os.PathLike) or getattr(each, "shape", ()) for each in value
    )


def one_below_another(values: Sequence[Any], opened: Callable[[Any, Use], Source], use: Use) -> Source:
    """Each part gets the columns of the model, or else of the first part that has names."""
    parts: list[Source] = []
    like, widths = use.like, []
    for value in values:
        part = opened(value, replace(use, like=like))
        widths.append(part.shape[COLUMNS])
        if not use.like and widths[-1] != widths[0]:
            raise _other_widths(parts[0], part)
        parts.append(matched(part, like, f"{use.role} ({part.name})", THE_MODEL if use.like else "the first store"))
        # A table that was held to the first would lose its own levels.
        like = like or (None if isinstance(part.schema, TableSchema) else part.schema)
    first = next((each for each in parts if each.schema), parts[0])
    for part in parts:
        if part.shape[COLUMNS] != first.shape[COLUMNS]:
            raise _other_widths(first, part)
        is_table = any(isinstance(each.schema, TableSchema) for each in (first, part))
        if is_table and part.schema and not part.schema.same_as(first.schema):
            raise InputError(
                f"{first.name} and {part.name} have other columns or categories, so their rows cannot be joined. "
                "For tables, give the whole list to open_table."
            )
    if len(parts) == 1:
        return first
    joined = Concatenated(parts, ROWS)
    joined.schema, joined.samples = first.schema, samples.one_below_another([each.samples for each in parts])
    return joined


def _other_widths(first: Source, other: Source) -> InputError:
    return InputError(
        f"Stores that are joined by rows need the same columns, but {first.name} has {first.shape[COLUMNS]:,} and "
        f"{other.name} has {other.shape[COLUMNS]:,}. To put them side by side, use hstack."
    )
