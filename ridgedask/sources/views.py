"""Sources made of other sources, at no cost until they are read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.task_spec import List, Task

from ridgedask.linalg.sparse import Sparse
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS, inside, shifted
from ridgedask.sources.base import Graph, Origins, Reader, Source, SparseReader
from ridgedask.sources.labels.pairing import as_text
from ridgedask.sources.labels.samples import Ids, Samples
from ridgedask.sources.labels.schema import Names


@dataclass(frozen=True)
class _TransposedReader:
    inner: SparseReader

    def read(self, rows: slice, columns: slice) -> Array:
        return self.inner.read(columns, rows).T

    def counts(self, axis: int, rows: slice, columns: slice) -> Array:
        return self.inner.counts(1 - axis, columns, rows)

    def read_sparse(self, rows: slice, columns: slice) -> Sparse:
        return self.inner.read_sparse(columns, rows).T


class Transposed(Source):
    def __init__(self, inner: Source) -> None:
        self._inner, self.name, self.dtype, self.is_local = inner, inner.name, inner.dtype, inner.is_local
        self.layout = inner.layout.transposed()
        if inner.schema and (names := inner.schema.labels()) is not None:
            self.samples = Samples(Ids.held("", names), is_pandas=inner.samples is not None and inner.samples.is_pandas)
        if inner.samples and inner.samples.ids and inner.samples.has_ids:
            self.schema = Names(as_text(inner.samples.ids.values))

    def origins(self) -> Origins:
        return {"transposed": self._inner}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        return Task(None, _TransposedReader, self._inner.window(columns, rows, graph))


@dataclass(frozen=True)
class _OffsetReader:
    inner: SparseReader
    first: int

    def read(self, rows: slice, columns: slice) -> Array:
        return self.inner.read(shifted(rows, self.first), columns)

    def counts(self, axis: int, rows: slice, columns: slice) -> Array:
        return self.inner.counts(axis, shifted(rows, self.first), columns)

    def read_sparse(self, rows: slice, columns: slice) -> Sparse:
        return self.inner.read_sparse(shifted(rows, self.first), columns)


class RowRange(Source):
    def __init__(self, inner: Source, rows: slice) -> None:
        self._inner, self._first, self.dtype = inner, rows.start, inner.dtype
        self.name = f"{inner.name}[{rows.start}:{rows.stop}]"
        self.is_vector, self.is_local, self.schema = inner.is_vector, inner.is_local, inner.schema
        self.samples = inner.samples and inner.samples.picked(rows, rows.stop - rows.start)
        edges = inside(inner.layout.edges[ROWS], rows) - rows.start
        self.layout = replace(inner.layout, edges=(edges, inner.layout.edges[COLUMNS])).offering(inner.layout.nonzeros)

    def origins(self) -> Origins:
        return {"of": self._inner, "first row": self._first}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        return Task(None, _OffsetReader, self._inner.window(shifted(rows, self._first), columns, graph), self._first)


@dataclass(frozen=True)
class _MappedReader:
    function: Callable[..., Array]
    inputs: Sequence[Reader]
    widths: Sequence[int]

    def read(self, rows: slice, columns: slice) -> Array:
        blocks = (each.read(rows, slice(0, width)) for each, width in zip(self.inputs, self.widths, strict=True))
        return self.function(rows, columns, *blocks)


class Mapped(Source):
    """`function(rows, columns, *blocks)`, where the blocks are those rows of each input, whole."""

    def __init__(self, function: Callable[..., Array], inputs: Sequence[Source], width: int, dtype: Any) -> None:
        self._function, self._inputs, self.dtype = function, inputs, np.dtype(dtype)
        self.name, self.is_local = inputs[0].name, all(each.is_local for each in inputs)
        largest = max((each.layout for each in inputs), key=lambda layout: layout.decoding_bytes)
        chunk_shape = (
            largest.chunk_shape[ROWS],
            -(-largest.chunk_shape[COLUMNS] * largest.itemsize // self.dtype.itemsize),
        )
        edges = largest.edges[ROWS], np.array([0, width])
        layout = replace(largest, edges=edges, itemsize=self.dtype.itemsize, chunk_shape=chunk_shape)
        read = sum(each.layout.row_bytes(each.whole[COLUMNS]) for each in inputs)
        self.layout = replace(layout, other_row_bytes=read - chunk_shape[COLUMNS] * self.dtype.itemsize)

    def origins(self) -> Origins:
        return {"of": self._inputs, "function": self._function}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        readers = List(*(each.window(rows, each.whole[COLUMNS], graph) for each in self._inputs))
        return Task(None, _MappedReader, self._function, readers, [each.shape[COLUMNS] for each in self._inputs])
