"""A source whose rows are mapped to many more features, a tile at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.task_spec import Task

from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS
from ridgedask.sources.base import Graph, Origins, Reader, Source


@dataclass(frozen=True)
class _Panel:
    function: Callable[[Array], Array]
    rows: Array

    def __getitem__(self, span: slice) -> Array:
        return self.function(self.rows[span])


@dataclass(frozen=True)
class _Reader:
    function: Callable[[Array], Array]
    inner: Reader

    def read(self, rows: slice, columns: slice) -> _Panel:
        return _Panel(self.function, self.inner.read(rows, columns))


class Featurised(Source):
    """For passes by rows alone. Its layout and its windows are the inner source's, and only its tiles are wider.

    `function` maps rows (m, p) to (m, width), and may be a handle on a cluster.
    """

    def __init__(self, inner: Source, function: Any, width: int) -> None:
        self._inner, self._function = inner, function
        self.name, self.dtype, self.is_local = inner.name, np.dtype(np.float64), inner.is_local
        self.layout = replace(inner.layout, mapped_width=width)

    @property
    def shape(self) -> tuple[int, int]:
        return self._inner.shape[ROWS], self.layout.mapped_width

    def origins(self) -> Origins:
        return {"of": self._inner, "features": self._function}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        return Task(None, _Reader, self._function, self._inner.window(rows, columns, graph))

    def size_of(self, rows: slice, columns: slice) -> int:
        return self._inner.size_of(rows, self._inner.whole[COLUMNS])
