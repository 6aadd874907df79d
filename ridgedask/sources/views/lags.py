"""A source beside itself, with its rows shifted by each of several lags."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
from dask.task_spec import List, Task
from scipy import sparse

from ridgedask.linalg.sparse import Sparse
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS, Lagging, Layout, inside, overlapping, regular_edges, shifted
from ridgedask.sources.base import Graph, Origins, Source, SparseReader, touched
from ridgedask.sources.boxes import extent
from ridgedask.sources.labels.features import Lags

# The indices and masks that shift a row.
ROW_BYTES = 64

_shared: ContextVar[dict[tuple[int, ...], Array] | None] = ContextVar("shared", default=None)


@contextmanager
def sharing_reads() -> Iterator[None]:
    """Meanwhile, this thread's windows of the same rows at different lags read each span of columns once."""
    token = _shared.set({})
    try:
        yield
    finally:
        _shared.reset(token)


@dataclass(frozen=True)
class Groups:
    """Runs of consecutive rows between `edges`, and the number of each run's group among the `labels`."""

    edges: Array
    labels: Array

    def of(self, rows: slice) -> Array:
        return np.repeat(self.around(rows).labels, np.diff(inside(self.edges, rows)))

    def around(self, rows: slice) -> "Groups":
        runs = overlapping(self.edges, rows)
        return Groups(self.edges[runs.start : runs.stop + 1], self.labels[runs.start : runs.stop])

    def longest(self) -> int:
        """The most rows from the first of a group to its last."""
        _, first, group = np.unique(self.labels, return_index=True, return_inverse=True)
        return int((self.edges[1:] - self.edges[first][group]).max())


@dataclass(frozen=True)
class _Shifts:
    """The lags of a window reach `before` and `after` rows beyond it, and `groups` covers those."""

    lags: tuple[int, ...]
    width: int
    groups: Groups
    before: int
    after: int

    def reached(self, rows: slice) -> slice:
        """The inner rows behind `rows`."""
        first, stop = self.groups.edges[[0, -1]].tolist()
        return slice(max(rows.start - self.before, first), min(rows.stop + self.after, stop))

    def parts(self, columns: slice) -> list[tuple[slice, list[int]]]:
        """The inner columns behind `columns`, in order, each span with the lags that take it."""
        blocks = touched(regular_edges(self.width * len(self.lags), self.width), columns)
        spans = groupby(blocks, lambda block: shifted(block[2], -block[1].start))
        return [(span, [self.lags[index] for index, _, _ in alike]) for span, alike in spans]

    def moves(self, rows: slice, lags: list[int]) -> Iterator[tuple[Array, int]]:
        """For each lag, which of the rows have a value, and what to add to find those among the rows `reached`."""
        labels = self.groups.of(reached := self.reached(rows))
        own = labels[shifted(rows, -reached.start)]
        for lag in lags:
            offset = rows.start - lag - reached.start
            first, stop = (min(max(each, 0), len(own)) for each in (-offset, len(labels) - offset))
            yield first + np.flatnonzero(own[first:stop] == labels[first + offset : stop + offset]), offset


class _Reader:
    """`inners` read the inner source's `spans` of columns, and `chunks` bound the rows of its chunks in the window.

    `source` has a number that tells the lagged source from others, its dtype, and whether the inner one is a store.
    """

    def __init__(
        self,
        inners: Sequence[SparseReader],
        spans: list[slice],
        shifts: _Shifts,
        chunks: Array,
        source: tuple[Any, ...],
    ) -> None:
        self._inners, self._spans, self._shifts, self._chunks = inners, spans, shifts, chunks
        self._source, self._dtype, self._is_stored = source
        self._held: tuple[int, slice, Array] | None = None

    def _inner(self, columns: slice) -> SparseReader:
        pairs = zip(self._inners, self._spans, strict=True)
        return next(inner for inner, span in pairs if span.start <= columns.start and columns.stop <= span.stop)

    def _values(self, rows: slice, columns: slice, ahead: int) -> Array:
        """A window of the inner source. A store is read on to the end of its chunks, or at most `ahead` more rows."""
        inner, chunks = self._inner(columns), self._chunks
        if (shared := _shared.get()) is not None:
            first, stop = chunks[[0, -1]].tolist()
            if (key := (self._source, first, stop, columns.start, columns.stop)) not in shared:
                shared[key] = inner.read(slice(first, stop), columns)
            return shared[key][shifted(rows, -first)]
        if not self._is_stored:
            return inner.read(rows, columns)
        held = self._held
        kept = held[2][rows.start - held[0] :] if held and held[0] <= rows.start and held[1] == columns else np.empty(0)
        if rows.start + len(kept) < rows.stop:
            # Only the rows that overlap stay while the next chunks are decoded.
            kept, held, self._held = kept.copy(), None, None
            stop = min(int(chunks[chunks.searchsorted(rows.stop)]), rows.stop + ahead)
            new = inner.read(slice(rows.start + len(kept), stop), columns)
            kept = np.concatenate([kept, new]) if len(kept) else new
            self._held = rows.start, columns, kept
        return kept[: rows.stop - rows.start]

    def read(self, rows: slice, columns: slice) -> Array:
        out, first = np.zeros(extent((rows, columns)), self._dtype), 0
        for span, lags in self._shifts.parts(columns):
            # What is read ahead takes no more memory than the result.
            values = self._values(self._shifts.reached(rows), span, len(lags) * (len(out) + 1))
            for kept, offset in self._shifts.moves(rows, lags):
                block, first = out[:, first : first + values.shape[1]], first + values.shape[1]
                if len(kept):
                    # One copy from the first row to the last is faster than picking each.
                    copied = slice(kept[0], kept[-1] + 1)
                    block[copied] = values[shifted(copied, offset)]
                    block[np.delete(np.arange(len(out)), kept)] = 0
        return out

    def counts(self, axis: int, rows: slice, columns: slice) -> Array:
        by_row, by_column = np.zeros(rows.stop - rows.start, np.int64), []
        for span, lags in self._shifts.parts(columns):
            counts = self._inner(span).counts(axis, self._shifts.reached(rows), span)
            by_column += [counts] * len(lags)
            for kept, offset in self._shifts.moves(rows, lags) if axis == ROWS else ():
                by_row[kept] += counts[kept + offset]
        return by_row if axis == ROWS else np.concatenate(by_column)

    def read_sparse(self, rows: slice, columns: slice) -> Sparse:
        blocks = []
        for span, lags in self._shifts.parts(columns):
            values = self._inner(span).read_sparse(self._shifts.reached(rows), span).tocsr()
            shape = rows.stop - rows.start, values.shape[0]
            for kept, offset in self._shifts.moves(rows, lags):
                blocks.append(sparse.csr_array((np.ones(len(kept)), (kept, kept + offset)), shape) @ values)
        return sparse.hstack(blocks, format="csr").sorted_indices()


def _layout(inner: Layout, count: int, before: int, after: int) -> Layout:
    """As if each of the `count` lags were stored, which is what they cost a pass that does not share its reads."""
    (n, p), edges, nonzeros = inner.shape, inner.edges[COLUMNS], inner.nonzeros
    is_chunked = inner.access != "memory" and not inner.is_sparse
    is_view = inner.access == "memory" and not (inner.is_sparse or inner.copy_bytes)
    # Besides the result, a reader has the inner rows behind it and those read ahead, twice while it joins them.
    held = 0 if is_view else inner.copy_bytes + 2 * inner.itemsize
    columns = np.add.outer(p * np.arange(count), edges[:-1]) if is_chunked or len(edges) > 2 else 0
    return replace(
        inner,
        edges=(inner.edges[ROWS], np.append(columns, p * count)),
        copy_bytes=inner.itemsize + held * (1 + 1 / count) + ROW_BYTES / (p * count),
        overlap_bytes=inner.overlap_bytes + int(held * p * (before + after)),
        lagging=Lagging(((p, count),), before, after, n) if is_chunked else None,
    ).offering(nonzeros and replace(nonzeros, count=nonzeros.count and nonzeros.count * count))


class Lagged(Source):
    """Row i of lag k is the inner row i - k, or zeros unless the two lie in one group."""

    def __init__(self, inner: Source, lags: tuple[int, ...], groups: Groups) -> None:
        self._inner, self.name, self.dtype, self.is_local = inner, inner.name, inner.dtype, inner.is_local
        self.samples, self.schema = inner.samples, Lags(lags, inner.shape[COLUMNS], inner.schema)
        # A lag as long as every group gives only zeros, and needs no rows.
        longest = groups.longest()
        reaching = [0, *(lag for lag in lags if abs(lag) < longest)]
        self._shifts = _Shifts(lags, inner.shape[COLUMNS], groups, max(reaching), -min(reaching))
        self.layout = _layout(inner.layout, len(lags), self._shifts.before, self._shifts.after)

    def origins(self) -> Origins:
        return {"of": self._inner, "lags": self._shifts.lags, **vars(self._shifts.groups)}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        inner, reached = self._inner, self._shifts.reached(rows)
        shifts = replace(self._shifts, groups=self._shifts.groups.around(reached))
        spans = [span for span, _ in shifts.parts(columns)]
        spans = [inner.whole[COLUMNS]] if inner.whole[COLUMNS] in spans else spans
        inners = List(*(inner.window(reached, span, graph) for span in spans))
        source = id(self), self.dtype, inner.layout.access == "store"
        return Task(None, _Reader, inners, spans, shifts, inside(inner.layout.edges[ROWS], reached), source)
