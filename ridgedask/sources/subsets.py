"""Some of the rows of a source, chosen by a mask."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.task_spec import Task
from scipy.sparse import vstack

from ridgedask.linalg.sparse import Sparse
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS, between, inside, regular_edges, shifted, subdivided
from ridgedask.sources.base import Graph, Origins, Source, SparseReader, spans_holding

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
class _Reader:
    """`bits` packs the mask of the inner rows between `edges`, and the first that it keeps is row `first`."""

    inner: SparseReader
    edges: Array
    bits: Array
    first: int
    is_sparse: bool

    def read(self, rows: slice, columns: slice) -> Array:
        mask, start = Mask(np.unpackbits(self.bits).view(bool)), int(self.edges[0])
        parts = []
        # A chunk's rows at a time, since those that are left out may be far more than those kept.
        edges = inside(self.edges - start, mask.span(shifted(rows, -self.first)))
        for strip in between(subdivided(edges, rows.stop - rows.start) if self.is_sparse else edges):
            if (kept := mask.kept[strip]).any():
                parts.append(self.inner.read(shifted(strip, start), columns)[kept])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _behind(self, rows: slice) -> tuple[slice, Array]:
        """The inner rows that these span, and which of them are kept."""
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
        return Task(None, _Reader, inner, edges, bits, rows.start, self.layout.is_sparse)
