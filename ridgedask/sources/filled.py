"""X with means in place of its gaps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.task_spec import Task

from ridgedask.linalg.missing import filled
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS, shifted
from ridgedask.sources.base import Graph, Origins, Reader, Source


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
        self._keeps_gaps, self.samples = keeps_gaps, inner.samples
        self.schema, self.held_bytes, layout = inner.schema, held_bytes, inner.layout
        columns = np.append(layout.edges[COLUMNS][:-1], len(means) + len(self._masked))
        copies = 1 + (8 if layout.access == "memory" else inner.dtype.itemsize) + 8 * bool(len(self._masked))
        edges = layout.edges[ROWS], columns
        self.layout = replace(layout, edges=edges, itemsize=8, copy_bytes=layout.copy_bytes + copies)

    def origins(self) -> Origins:
        return {"of": self._inner, "means": self._means, "masked": self._masked, "keeps gaps": self._keeps_gaps}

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
