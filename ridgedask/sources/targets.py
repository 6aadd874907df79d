"""Some of the targets, with no gaps."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.task_spec import Task

from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS, between, inside, regular_edges, shifted
from ridgedask.sources.base import Graph, Origins, Reader, Source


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
