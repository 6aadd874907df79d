"""A source is a 2-D array that tasks read in windows. The simplest is a NumPy array."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from dask.task_spec import Task, TaskRef

from ridgedask.errors import InputTypeError
from ridgedask.linalg.sparse import Sparse
from ridgedask.model import Array
from ridgedask.planning.layout import Layout, between, inside, overlapping, shifted
from ridgedask.sources.labels.samples import Samples
from ridgedask.sources.labels.schema import Schema

Origins = dict[str, Any]


class Reader(Protocol):
    def read(self, rows: slice, columns: slice) -> Array:
        """The values of a window, in the source's own coordinates and dtype. It may be a view."""


class SparseReader(Reader, Protocol):
    """The reader of a source that can also give a window as a sparse matrix."""

    def counts(self, axis: int, rows: slice, columns: slice) -> Array:
        """An upper bound on the non-zeros in each of a window's rows (`axis` 0) or columns (`axis` 1)."""

    def read_sparse(self, rows: slice, columns: slice) -> Sparse:
        """A window as float64 CSR or CSC, sorted and without duplicates. It may share the user's memory."""


def spans_holding(counts: Array, most_values: int, most_lines: int) -> Iterator[slice]:
    """Group rows or columns with these counts of values into spans. One with over `most_values` stands alone."""
    totals, start = np.cumsum(counts), 0
    while start < len(counts):
        stop = int(totals.searchsorted(totals[start] - counts[start] + most_values, "right"))
        stop = min(max(stop, start + 1), start + most_lines)
        yield slice(start, stop)
        start = stop


class Graph:
    """Dask tasks under construction, and how many bytes of X each one reads."""

    def __init__(self) -> None:
        self.tasks: dict[Any, Any] = {}
        self.sizes: dict[Any, int] = {}
        # Keys never depend on the arguments, so that a rewritten store cannot give a stale result.
        self._token = uuid.uuid4().hex

    def new_key(self, name: str) -> tuple[str, int]:
        return f"{name}-{self._token}", len(self.tasks)

    def add(self, name: str, function: Callable[..., Any], *arguments: Any, size: int = 0) -> TaskRef:
        key = self.new_key(name)
        self.tasks[key] = Task(key, function, *arguments)
        if size:
            self.sizes[key] = size
        return TaskRef(key)


class Source(ABC):
    """Any input as samples x features. A 1-D array counts as one column, and has `is_vector` set."""

    name: str
    dtype: np.dtype[Any]
    layout: Layout
    is_vector: bool = False
    # Whether the values live in this process only, so that workers could get them only through it.
    is_local: bool = False
    # The labels of its rows and of its columns. A view passes on those that it keeps.
    samples: Samples | None = None
    schema: Schema | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.layout.shape

    @property
    def whole(self) -> tuple[slice, slice]:
        return slice(0, self.shape[0]), slice(0, self.shape[1])

    @abstractmethod
    def window(self, rows: slice, columns: slice, graph: Graph) -> Any:
        """A task argument that becomes a Reader of this window. Any tasks that it needs join `graph`."""

    @abstractmethod
    def origins(self) -> Origins:
        """All that decides the values, besides the shape and dtype: other sources, choices, and a store's path.

        A checkpoint knows its data by these, keys included, so they are part of its stored format. They leave out
        how the source is displayed, cut or read.
        """

    def standalone_reader(self, rows: slice, columns: slice) -> Reader:
        """A reader to use outside a graph, which only a source whose windows depend on no other task can give."""
        window = self.window(rows, columns, Graph())
        reader: Reader = window() if isinstance(window, Task) else window
        return reader

    def size_of(self, rows: slice, columns: slice) -> int:
        """The bytes of a window that count as progress when it is read."""
        return (rows.stop - rows.start) * (columns.stop - columns.start) * self.dtype.itemsize


@dataclass(frozen=True)
class Patch:
    """Values whose first entry is at (row, column) of their source."""

    values: Array
    row: int
    column: int

    def read(self, rows: slice, columns: slice) -> Array:
        return self.values[shifted(rows, -self.row), shifted(columns, -self.column)]


class MemorySource(Source):
    is_local = True

    def __init__(self, values: Array, name: str) -> None:
        self.name, self.dtype, self.is_vector = name, values.dtype, values.ndim == 1
        self.values = values[:, None] if self.is_vector else values
        self.layout = Layout.in_memory(self.values.shape, values.itemsize)

    def origins(self) -> Origins:
        return {"values": self.values}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Patch:
        return Patch(self.values[rows, columns], rows.start, columns.start)


def unmasked(values: Any) -> Array:
    """A plain array. One with masked values is copied, with NaN, NaT or None in their place."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    kind = values.dtype.kind
    gap: Any = np.float32(np.nan) if kind in "biufc" else np.array("NaT", values.dtype) if kind in "mM" else None
    return np.where(values.mask, gap, values.data)


def objects_as_numbers(values: Array, role: str) -> Array:
    try:
        return values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputTypeError(f"{role} holds something other than numbers: {error}") from None


def touched(edges: Array, span: slice) -> list[tuple[int, slice, slice]]:
    """The number and the lines of each block that `span` touches, and the part of `span` in it."""
    parts = zip(overlapping(edges, span), between(inside(edges, span)), strict=True)
    return [(index, slice(*edges[index : index + 2].tolist()), part) for index, part in parts]
