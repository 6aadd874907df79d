"""Some of the rows of a source: a range, those of a mask, or any in any order."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from dask.task_spec import Task
from scipy.sparse import vstack

from ridgedask.errors import InputError
from ridgedask.linalg.sparse import Sparse
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS, Layout, between, inside, regular_edges, shifted, subdivided
from ridgedask.sources.base import Graph, Origins, Patch, Source, SparseReader, spans_holding
from ridgedask.sources.dask.arrays import DaskSource, as_dask
from ridgedask.sources.labels.samples import Ids, Samples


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


# The kept rows are counted in steps of this many, so that finding one needs no index for each.
STEP = 4096


class Mask:
    """Which rows are kept, in a byte a row."""

    def __init__(self, kept: Array) -> None:
        self.kept = kept
        self._before = np.cumsum([0, *(np.count_nonzero(kept[s]) for s in between(regular_edges(len(kept), STEP)))])

    def __len__(self) -> int:
        return int(self._before[-1])

    def before(self, row: int) -> int:
        """The number of kept rows above this one."""
        return int(self._before[row // STEP] + np.count_nonzero(self.kept[row - row % STEP : row]))

    def original(self, position: int) -> int:
        """The row that is kept at this position."""
        step = int(self._before.searchsorted(position, "right")) - 1
        return step * STEP + int(np.flatnonzero(self.kept[step * STEP :][:STEP])[position - self._before[step]])

    def span(self, positions: slice) -> slice:
        return slice(self.original(positions.start), self.original(positions.stop - 1) + 1)


@dataclass(frozen=True)
class _MaskedReader:
    """`bits` packs the mask of the inner rows between `edges`, and the first that it keeps is row `first`."""

    inner: SparseReader
    edges: Array
    bits: Array
    first: int
    # Whether a chunk's rows are expanded to far more than the chunk, from sparse values or by lags.
    is_expanded: bool

    def read(self, rows: slice, columns: slice) -> Array:
        mask, start = Mask(np.unpackbits(self.bits).view(bool)), int(self.edges[0])
        parts = []
        # A chunk's rows at a time, since those that are left out may be far more than those kept.
        edges = inside(self.edges - start, mask.span(shifted(rows, -self.first)))
        for strip in between(subdivided(edges, rows.stop - rows.start) if self.is_expanded else edges):
            if (kept := mask.kept[strip]).any():
                parts.append(self.inner.read(shifted(strip, start), columns)[kept])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _behind(self, rows: slice) -> tuple[slice, Array]:
        """The rows of the inner source that `rows` span, and a mask of those that are kept."""
        mask = Mask(np.unpackbits(self.bits).view(bool))
        span = mask.span(shifted(rows, -self.first))
        return shifted(span, int(self.edges[0])), mask.kept[span]

    def counts(self, axis: int, rows: slice, columns: slice) -> Array:
        span, kept = self._behind(rows)
        if axis == COLUMNS:
            return self.inner.counts(axis, span, columns)
        strips = between(regular_edges(len(kept), max(rows.stop - rows.start, STEP)))
        return np.concatenate([self.inner.counts(axis, shifted(s, span.start), columns)[kept[s]] for s in strips])

    def read_sparse(self, rows: slice, columns: slice) -> Sparse:
        span, kept = self._behind(rows)
        counts = self.inner.counts(ROWS, span, columns)
        # No strip holds more values than the result, whatever is left out.
        strips = (s for s in spans_holding(counts, max(int(counts[kept].sum()), STEP), len(kept)) if kept[s].any())
        parts = [self.inner.read_sparse(shifted(s, span.start), columns).tocsr()[kept[s]] for s in strips]
        return parts[0] if len(parts) == 1 else vstack(parts, format="csr")


class RowSubset(Source):
    def __init__(self, inner: Source, mask: Mask) -> None:
        self._inner, self._mask, self.name, self.dtype = inner, mask, inner.name, inner.dtype
        self.is_vector, self.is_local, self.schema = inner.is_vector, inner.is_local, inner.schema
        self.samples, layout = inner.samples and inner.samples.picked(mask.kept, len(mask)), inner.layout
        edges = np.unique([mask.before(edge) for edge in layout.edges[ROWS].tolist()])
        extra = layout.copy_bytes + 2 * inner.dtype.itemsize
        self.layout = replace(layout, edges=(edges, layout.edges[COLUMNS]), copy_bytes=extra).offering(layout.nonzeros)

    def origins(self) -> Origins:
        return {"of": self._inner, "mask": self._mask.kept}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Any:
        span = self._mask.span(rows)
        edges, bits = inside(self._inner.layout.edges[ROWS], span), np.packbits(self._mask.kept[span])
        inner = self._inner.window(span, columns, graph)
        is_expanded = self.layout.is_sparse or self.layout.lagging is not None
        return Task(None, _MaskedReader, inner, edges, bits, rows.start, is_expanded)


# Rows that `align` reorders are gathered in memory if they take no more than this, or no more than their IDs do.
HELD_BYTES, HELD_ROW_BYTES = 2**27, 32


def _flat(rows: Any) -> Array:
    if isinstance(rows, tuple):
        raise InputError("rows is a tuple. Give slice(start, stop) for a range, or a list for single rows.")
    with suppress(ValueError):  # a ragged list
        found = np.asarray(rows)
        if found.ndim == 1 and (not found.size or found.dtype.kind in "biu"):
            return found
    raise InputError("rows must be a slice, a 1-D boolean mask or 1-D integer indices, or for a table a dict.")


def selection_of(rows: Any, count: int) -> Any:
    if isinstance(rows, slice):
        try:
            picked = range(count)[rows]
        except (TypeError, ValueError):
            raise InputError(f"rows={rows} must hold whole numbers, and a step other than 0.") from None
        selection: Any = slice(picked.start, picked.stop, 1) if picked.step == 1 else rows
    else:
        picked = selection = _flat(rows)  # type: ignore[assignment]
        if selection.dtype == bool:
            if len(selection) != count:
                raise InputError(f"The mask has {len(selection):,} entries, but the array has {count:,} rows.")
            picked = selection = np.flatnonzero(selection)  # type: ignore[assignment]
        if selection.size and not -count <= selection.min() <= selection.max() < count:
            raise InputError(f"rows has indices outside the array's {count:,} rows.")
    if not len(picked):
        raise InputError(f"rows selects none of the array's {count:,} rows.")
    return selection


def whole_rows(key: Any, shape: tuple[int, ...]) -> Any:
    """The selection that `array[key]` makes, if that is one or more whole rows. Otherwise None."""
    rows, *rest = key if isinstance(key, tuple) and key else (key,)
    is_whole = all(at is ... or (len(shape) == 2 and isinstance(at, slice) and at == slice(None)) for at in rest)
    if is_whole and len(rest) < 2 and (isinstance(rows, slice | list | np.ndarray | range) or hasattr(rows, "iloc")):
        with suppress(InputError):  # Dask gives an empty array, or its own error.
            return selection_of(rows, shape[0])
    return None


class Reordered(DaskSource):
    """Rows that are repeated or out of order, which Dask's own tasks gather."""

    def __init__(self, inner: Source, rows: Any) -> None:
        super().__init__(as_dask(inner)[rows], inner.name)
        self._inner, self._rows, self.schema = inner, rows, inner.schema
        self.samples = inner.samples and inner.samples.picked(rows, self.shape[0])

    def origins(self) -> Origins:
        return {"of": self._inner, "rows": np.arange(self._inner.shape[0], dtype=np.int64)[self._rows]}


def selected(source: Source, rows: Any) -> Source:
    """Rows that keep their order are still read straight from the source. Others go through Dask."""
    selection = selection_of(rows, source.shape[0])
    if isinstance(selection, slice) and selection.step == 1:
        return RowRange(source, selection)
    mask = _as_mask(selection, source.shape[0])
    return Reordered(source, selection) if mask is None else RowSubset(source, Mask(mask))


class _Gathered(Source):
    """Rows out of order, read once when they are first needed, and then held."""

    is_local = True

    def __init__(self, inner: Source, rows: Array) -> None:
        self._inner, self._rows, self.name, self.dtype = inner, rows, inner.name, inner.dtype
        self.is_vector, self.schema = inner.is_vector, inner.schema
        self.samples = inner.samples and inner.samples.picked(rows, len(rows))
        self.layout = Layout.in_memory((len(rows), inner.shape[1]), inner.dtype.itemsize)

    @cached_property
    def _values(self) -> Array:
        whole = as_dask(self._inner).compute(scheduler="threads" if self._inner.is_local else None)
        return np.asarray(whole.reshape(self._inner.shape)[self._rows])

    def origins(self) -> Origins:
        return {"of": self._inner, "rows": self._rows}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Patch:
        return Patch(self._values[rows, columns], rows.start, columns.start)


@dataclass(frozen=True)
class Alignment:
    """The `rows` of an input that hold the samples `ids`, and the number of its others."""

    rows: Array
    lost: int
    ids: Ids

    def applied(self, source: Source) -> Source:
        """The aligned rows of `source`. If they keep their order, they are read straight from it."""
        (count, width), is_in_order = source.shape, bool((np.diff(self.rows) > 0).all())
        is_small = width * source.dtype.itemsize <= max(HELD_BYTES // count, HELD_ROW_BYTES)
        if is_in_order:
            kept = selected(source, slice(0, count) if len(self.rows) == count else self.rows)
            kept.name = source.name
        else:
            kept = _Gathered(source, self.rows) if is_small else Reordered(source, self.rows)
        samples = kept.samples or Samples()
        lost = {"": self.lost + samples.lost.get("", 0)}
        kept.samples = replace(samples, ids=self.ids, columns=(), is_pandas=False, lost=lost)
        return kept


def _as_mask(selection: Any, count: int) -> Any:
    is_slice = isinstance(selection, slice)
    if selection.indices(count)[2] < 0 if is_slice else (np.diff(selection.astype(np.intp) % count) <= 0).any():
        return None
    mask = np.zeros(count, bool)
    mask[selection] = True
    return mask
