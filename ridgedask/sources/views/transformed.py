"""Views that transpose a source, compute new values from it, fill its gaps, zero its columns, or fingerprint it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.task_spec import List, Task

from ridgedask.linalg.fingerprints import Fingerprint
from ridgedask.linalg.missing import filled, filled_entries
from ridgedask.linalg.sparse import Sparse, with_values
from ridgedask.model import Array, FeatureMap
from ridgedask.planning.layout import COLUMNS, ROWS, shifted
from ridgedask.sources.base import Graph, Origins, Patch, Reader, Source, SparseReader
from ridgedask.sources.labels.pairing import as_text
from ridgedask.sources.labels.samples import Ids, Samples
from ridgedask.sources.labels.schema import Names
from ridgedask.sources.log import ReadLog, record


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


@dataclass(frozen=True)
class _Panel:
    function: Callable[[Array], Array]
    rows: Array

    def __getitem__(self, span: slice) -> Array:
        return self.function(self.rows[span])


@dataclass(frozen=True)
class _FeatureReader:
    function: Callable[[Array], Array]
    inner: Reader

    def read(self, rows: slice, columns: slice) -> _Panel:
        return _Panel(self.function, self.inner.read(rows, columns))


class Featurised(Source):
    """For passes by rows alone. Its layout and its windows are the inner source's, and only its slabs are wider.

    Tasks are given `handle`, which is `features` itself, or on a cluster a reference to one shared copy.
    """

    def __init__(self, inner: Source, features: FeatureMap, handle: Any) -> None:
        self._inner, self._function = inner, handle
        self.name, self.dtype, self.is_local = inner.name, np.dtype(np.float64), inner.is_local
        self.layout = replace(inner.layout, mapped_width=features.width)

    @property
    def shape(self) -> tuple[int, int]:
        return self._inner.shape[ROWS], self.layout.mapped_width

    def origins(self) -> Origins:
        return {"of": self._inner, "features": self._function}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        return Task(None, _FeatureReader, self._function, self._inner.window(rows, columns, graph))

    def size_of(self, rows: slice, columns: slice) -> int:
        return self._inner.size_of(rows, self._inner.whole[COLUMNS])


@dataclass(frozen=True)
class FilledReader:
    inner: Any
    means: Array
    first: int
    masked: Array
    keeps_gaps: bool

    def _own(self, columns: slice) -> slice:
        return slice(columns.start, min(columns.stop, self.first + len(self.means)))

    def holding(self, rows: slice, columns: slice) -> "FilledReader":
        """Reads this window now, to fill parts of it later."""
        return replace(self, inner=Patch(self.inner.read(rows, self._own(columns)), rows.start, columns.start))

    def read(self, rows: slice, columns: slice) -> Array:
        own = self._own(columns)
        x = self.inner.read(rows, own)
        values = filled(x, self.means[shifted(own, -self.first)], self.keeps_gaps)
        return np.hstack([values, np.isnan(x[:, self.masked])]) if len(self.masked) else values

    def counts(self, axis: int, rows: slice, columns: slice) -> Any:
        return self.inner.counts(axis, rows, columns)

    def read_sparse(self, rows: slice, columns: slice) -> Sparse:
        slab = self.inner.read_sparse(rows, columns)
        return filled_entries(slab, self.means[shifted(columns, -self.first)], self.keeps_gaps)


class Filled(Source):
    """X with `means` in its gaps, then an indicator of the gaps of each `masked` column, which needs a pass by rows.

    `held_bytes` is what the client keeps about the gaps meanwhile. With `keeps_gaps`, the gaps stay, and only the
    columns that are set aside are replaced.
    """

    def __init__(
        self, inner: Source, means: Array, masked: Array | None = None, held_bytes: int = 0, keeps_gaps: bool = False
    ) -> None:
        self._inner, self._means, self._masked = inner, means, np.empty(0, np.intp) if masked is None else masked
        self.name, self.dtype, self.is_local = inner.name, np.dtype(np.float64), inner.is_local
        self._keeps_gaps, self.samples = keeps_gaps, inner.samples
        self.schema, self.held_bytes, layout = inner.schema, held_bytes, inner.layout
        columns = np.append(layout.edges[COLUMNS][:-1], len(means) + len(self._masked))
        copies = 1 + (8 if layout.access == "memory" else inner.dtype.itemsize) + 8 * bool(len(self._masked))
        edges = layout.edges[ROWS], columns
        self.layout = replace(
            layout, edges=edges, itemsize=8, copy_bytes=layout.copy_bytes + copies, were_bytes=layout.holds_bytes
        ).offering(None if len(self._masked) else layout.nonzeros)

    def origins(self) -> Origins:
        return {"of": self._inner, "means": self._means, "masked": self._masked, "keeps gaps": self._keeps_gaps}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Any:
        own = slice(columns.start, min(columns.stop, len(self._means)))
        return Task(
            None,
            FilledReader,
            self._inner.window(rows, own, graph),
            self._means[own],
            own.start,
            self._masked,
            self._keeps_gaps,
        )


@dataclass(frozen=True)
class _ZeroingReader:
    inner: SparseReader
    kept: Array
    first: int

    def read(self, rows: slice, columns: slice) -> Array:
        return self.inner.read(rows, columns) * self.kept[shifted(columns, -self.first)]

    def counts(self, axis: int, rows: slice, columns: slice) -> Array:
        return self.inner.counts(axis, rows, columns)

    def read_sparse(self, rows: slice, columns: slice) -> Sparse:
        slab = self.inner.read_sparse(rows, columns).tocsr()
        return with_values(slab, slab.data * self.kept[shifted(columns, -self.first)][slab.indices])


class Zeroed(Source):
    """X with zeros outside the columns in the mask `kept` (p,). A gap stays one wherever it is."""

    def __init__(self, inner: Source, kept: Array) -> None:
        self._inner, self._kept, self.name, self.dtype = inner, kept, inner.name, inner.dtype
        self.is_local, self.samples, self.schema, layout = inner.is_local, inner.samples, inner.schema, inner.layout
        self.layout = replace(layout, copy_bytes=layout.copy_bytes + layout.itemsize).offering(layout.nonzeros)

    def origins(self) -> Origins:
        return {"of": self._inner, "not zeroed": self._kept}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        return Task(None, _ZeroingReader, self._inner.window(rows, columns, graph), self._kept[columns], columns.start)


@dataclass(frozen=True)
class _WatchedReader:
    inner: SparseReader
    title: str
    noise: float

    def _noted(self, values: Any, rows: slice, columns: slice) -> Any:
        record(ReadLog(fingerprints={self.title: Fingerprint.of(values, rows, columns, self.noise)}))
        return values

    def read(self, rows: slice, columns: slice) -> Array:
        return self._noted(self.inner.read(rows, columns), rows, columns)

    def counts(self, axis: int, rows: slice, columns: slice) -> Array:
        return self.inner.counts(axis, rows, columns)

    def read_sparse(self, rows: slice, columns: slice) -> Sparse:
        return self._noted(self.inner.read_sparse(rows, columns), rows, columns)


class _Watched(Source):
    def __init__(self, inner: Source, role: str) -> None:
        self._inner, self._role, self.name, self.dtype, self.layout = inner, role, inner.name, inner.dtype, inner.layout
        self.is_vector, self.is_local = inner.is_vector, inner.is_local
        self.samples, self.schema = inner.samples, inner.schema
        # What is computed anew may round in another way on another worker.
        is_computed = inner.layout.access == "graph" and inner.dtype.kind == "f"
        self._noise = 4 * float(np.finfo(inner.dtype).eps) if is_computed else 0.0

    def origins(self) -> Origins:
        return self._inner.origins()

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        return Task(
            None, _WatchedReader, self._inner.window(rows, columns, graph), f"{self._role} ({self.name})", self._noise
        )

    def size_of(self, rows: slice, columns: slice) -> int:
        return self._inner.size_of(rows, columns)


def watched(source: Source, role: str) -> Source:
    """`source`, logging a fingerprint of what is read so that passes can be compared. Not for memory or text."""
    is_needless = source.layout.access == "memory" or source.dtype.kind not in "biuf" or isinstance(source, _Watched)
    return source if is_needless else _Watched(source, role)
