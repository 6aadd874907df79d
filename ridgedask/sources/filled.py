"""Views that have no gaps: X with means in their place, and some of the targets."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.task_spec import Task

from ridgedask.linalg.gaps import filled
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS, between, inside, regular_edges, shifted
from ridgedask.sources.base import Graph, Reader, Source


@dataclass(frozen=True)
class _FilledReader:
    inner: Reader
    means: Array
    first: int
    masked: Array
    keeps_gaps: bool

    def read(self, rows: slice, columns: slice) -> Array:
        own = slice(columns.start, min(columns.stop, self.first + len(self.means)))
        x = self.inner.read(rows, own)
        values = filled(x, self.means[shifted(own, -self.first)], self.keeps_gaps)
        return np.hstack([values, np.isnan(x[:, self.masked])]) if len(self.masked) else values


class Filled(Source):
    """With `masked` columns, whose masks follow the features, it serves only passes by rows.

    `held_bytes` is what the centre keeps about the gaps meanwhile. With `keeps_gaps`, columns are only set aside.
    """

    def __init__(
        self, inner: Source, means: Array, masked: Array | None = None, held_bytes: int = 0, keeps_gaps: bool = False
    ) -> None:
        self._inner, self._means, self._masked = inner, means, np.empty(0, np.intp) if masked is None else masked
        self.name, self.dtype, self.is_local = inner.name, np.dtype(np.float64), inner.is_local
        self._keeps_gaps = keeps_gaps
        self.schema, self.held_bytes, layout = inner.schema, held_bytes, inner.layout
        columns = np.append(layout.edges[COLUMNS][:-1], len(means) + len(self._masked))
        copies = 1 + (8 if layout.access == "memory" else inner.dtype.itemsize) + 8 * bool(len(self._masked))
        edges = layout.edges[ROWS], columns
        self.layout = replace(layout, edges=edges, itemsize=8, copy_bytes=layout.copy_bytes + copies)

    def window(self, rows: slice, columns: slice, graph: Graph) -> Any:
        own = slice(columns.start, min(columns.stop, len(self._means)))
        return Task(
            None,
            _FilledReader,
            self._inner.window(rows, own, graph),
            self._means[own],
            own.start,
            self._masked,
            self._keeps_gaps,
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

    def window(self, rows: slice, columns: slice, graph: Graph) -> Any:
        wanted = self._columns[columns]
        window = self._inner.window(rows, slice(int(wanted[0]), int(wanted[-1]) + 1), graph)
        return Task(None, _TargetReader, window, wanted, columns.start, self._step)
