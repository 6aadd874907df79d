"""Some of the columns of a source: those that the user picks, those that a model has, or a group of targets."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.task_spec import Task
from scipy import sparse

from ridgedask.errors import InputError
from ridgedask.linalg.sparse import Sparse
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS, Layout, between, inside, regular_edges, shifted, subdivided
from ridgedask.sources.base import Graph, Origins, Reader, Source, SparseReader, spans_holding
from ridgedask.sources.dask.arrays import DaskSource, as_dask
from ridgedask.sources.labels.features import names_of
from ridgedask.sources.labels.matching import THE_MODEL, pair_columns
from ridgedask.sources.labels.pairing import TEXT, Wording, as_text, index_from, located
from ridgedask.sources.labels.schema import Schema, TableSchema

# Of the values that lie between those that are wanted, this many are read at a time, unless a chunk has more.
STRIP_VALUES = 2**16


def _span(columns: Array) -> slice:
    return slice(int(columns.min()), int(columns.max()) + 1)


@dataclass(frozen=True)
class _Reader:
    """Column `first + j` is the inner source's `columns[j]`. `edges` bound the inner chunks in the window."""

    inner: SparseReader
    columns: Array
    first: int
    edges: tuple[Array, Array]
    chunk_rows: int
    grain: int | None

    def read(self, rows: slice, columns: slice) -> Array:
        wanted, out = self.columns[shifted(columns, -self.first)], None
        chunk_of = self.edges[COLUMNS].searchsorted(wanted, "right")
        order = np.argsort(chunk_of, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(chunk_of[order])) + 1):
            span = _span(wanted[places])
            lines = max(self.chunk_rows, STRIP_VALUES // (span.stop - span.start), 1)
            for strip in between(subdivided(inside(self.edges[ROWS], rows), lines)):
                values = self.inner.read(strip, span)[:, wanted[places] - span.start]
                out = np.empty((rows.stop - rows.start, len(wanted)), values.dtype) if out is None else out
                out[shifted(strip, -rows.start), places] = values
        assert out is not None
        return out

    def _searched(self, wanted: Array) -> slice:
        """The inner columns to read. For CSR that is all of them, since whole rows are found without a search."""
        return slice(*self.edges[COLUMNS][[0, -1]].tolist()) if self.grain == ROWS else _span(wanted)

    def counts(self, axis: int, rows: slice, columns: slice) -> Array:
        span = self._searched(wanted := self.columns[shifted(columns, -self.first)])
        counts = self.inner.counts(axis, rows, span)
        return counts[wanted - span.start] if axis == COLUMNS else counts * int(np.bincount(wanted).max())

    def read_sparse(self, rows: slice, columns: slice) -> Sparse:
        """In strips along the stored order, since the columns that are left out may hold far more than the rest."""
        span = self._searched(wanted := self.columns[shifted(columns, -self.first)])
        within, axis = wanted - span.start, self.grain or ROWS
        counts = self.inner.counts(axis, rows, span)
        strips = spans_holding(counts, STRIP_VALUES, len(counts))
        if axis == ROWS:
            parts = [self.inner.read_sparse(shifted(each, rows.start), span).tocsr()[:, within] for each in strips]
            slab = sparse.vstack(parts, format="csr")
        else:
            kept, order = np.unique(within, return_inverse=True)
            chosen = ((each, kept[slice(*kept.searchsorted([each.start, each.stop]))] - each.start) for each in strips)
            parts = [
                self.inner.read_sparse(rows, shifted(each, span.start)).tocsc()[:, own]
                for each, own in chosen
                if len(own)
            ]
            slab = sparse.hstack(parts, format="csc")[:, order]
        slab.sort_indices()
        return slab


def _layout(inner: Layout, columns: Array) -> Layout:
    """A run of columns from one chunk is a chunk. If the runs are short, any part may touch every chunk."""
    cuts = np.flatnonzero(np.diff(inner.edges[COLUMNS].searchsorted(columns, "right"))) + 1
    cuts = cuts if len(cuts) < 4 * len(inner.edges[COLUMNS]) else cuts[:0]
    edges = inner.edges[ROWS], np.concatenate([[0], cuts, [len(columns)]])
    copies = inner.copy_bytes + inner.itemsize * (1 + inner.is_sparse)
    layout = replace(inner, edges=edges, copy_bytes=copies, chunk_copies=inner.chunk_copies + 1, lagging=None)
    return layout.offering(inner.nonzeros)


class ColumnSubset(Source):
    def __init__(self, inner: Source, columns: Array) -> None:
        self._inner, self._columns, self.name, self.dtype = inner, columns, inner.name, inner.dtype
        self.is_local, self.layout = inner.is_local, _layout(inner.layout, columns)

    def origins(self) -> Origins:
        return {"of": self._inner, "columns": self._columns}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        wanted, layout = self._columns[columns], self._inner.layout
        grain = layout.nonzeros.grain if layout.nonzeros else None
        span = self._inner.whole[COLUMNS] if grain == ROWS else _span(wanted)
        edges = inside(layout.edges[ROWS], rows), inside(layout.edges[COLUMNS], span)
        inner = self._inner.window(rows, span, graph)
        return Task(None, _Reader, inner, wanted, columns.start, edges, layout.chunk_shape[ROWS], grain)


def with_columns(source: Source, columns: Array) -> Source:
    """A window of a Dask array holds every block that it spans, so there Dask's own tasks do the picking."""
    kept: Source
    if source.layout.access == "graph" and not source.layout.is_sparse:
        kept = DaskSource(as_dask(source)[:, columns], source.name, choices={"columns": columns})
    else:
        kept = ColumnSubset(source, columns)
    kept.schema, kept.samples = source.schema and source.schema.narrowed(columns), source.samples
    return kept


def matched(source: Source, like: Schema | None, owner: str, wanter: str = THE_MODEL) -> Source:
    """`source` with the columns of the schema `like`, found by name. `owner` and `wanter` name the two in errors."""
    index = pair_columns(like, source.schema, owner, wanter)
    if index is None:
        return source
    kept = with_columns(source, index)
    kept.schema = like
    return kept


def positions_of_columns(source: Source, columns: Any) -> Array:
    """What `columns=` picks: by names, a mask, indices or a slice. A table's column stands for all its features."""
    width = source.shape[COLUMNS]
    picked = np.arange(width)[columns] if isinstance(columns, slice) else np.atleast_1d(columns)
    if picked.dtype.kind in "OSTU" and picked.ndim == 1:
        if source.schema is None:
            raise InputError(f"The columns of {source.name} have no names, so give columns= as a mask or indices.")
        names, wanted = np.array(names_of(source.schema, width), TEXT), as_text(picked)
        if isinstance(source.schema, TableSchema):
            features = {column.name: column.names() for column in source.schema.columns}
            wanted = np.array([each for name in wanted.tolist() for each in features.get(name, [name])], TEXT)
        words = Wording(source.name, "column", "columns=", f"Its names begin with {names[0][:60]!r}.")
        index = index_from(located(wanted, names), wanted, width, words)
        return np.arange(width) if index is None else index
    with suppress(IndexError, TypeError):
        if (positions := np.arange(width)[picked.ravel() if picked.dtype == bool else picked]).ndim == 1 and len(
            positions
        ):
            return positions
    raise InputError(
        f"columns must pick at least one of the {width:,} columns of {source.name}: by names, a mask of that length, "
        "indices within it, or a slice."
    )


@dataclass(frozen=True)
class _TargetReader:
    inner: Reader
    columns: Array
    first: int
    step: int

    def read(self, rows: slice, columns: slice) -> Array:
        wanted, parts = self.columns[shifted(columns, -self.first)], []
        # A few at a time, since those between them may be far more.
        for span in between(inside(regular_edges(wanted[-1] + 1, self.step), slice(wanted[0], wanted[-1] + 1))):
            if len(within := wanted[(wanted >= span.start) & (wanted < span.stop)]):
                parts.append(self.inner.read(rows, slice(int(within[0]), int(within[-1]) + 1))[:, within - within[0]])
        values = parts[0] if len(parts) == 1 else np.hstack(parts)
        return np.nan_to_num(values, copy=False, posinf=np.inf, neginf=-np.inf)


class Targets(Source):
    """Some columns, by sorted indices, with zeros in their gaps."""

    def __init__(self, inner: Source, columns: Array) -> None:
        self._inner, self._columns, self.name, self.dtype = inner, columns, inner.name, inner.dtype
        self.is_vector, self.is_local, layout = inner.is_vector, inner.is_local, inner.layout
        self._step = layout.chunk_shape[COLUMNS] or inner.shape[COLUMNS]
        self.layout = replace(
            layout, edges=(layout.edges[ROWS], np.unique(columns.searchsorted(layout.edges[COLUMNS])))
        )

    def origins(self) -> Origins:
        return {"of": self._inner, "targets": self._columns}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Any:
        wanted = self._columns[columns]
        window = self._inner.window(rows, slice(int(wanted[0]), int(wanted[-1]) + 1), graph)
        return Task(None, _TargetReader, window, wanted, columns.start, self._step)
