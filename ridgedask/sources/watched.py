"""A source whose readers log a fingerprint of all that they read, so that any two passes can be compared."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.task_spec import Task

from ridgedask.linalg.fingerprints import Fingerprint
from ridgedask.linalg.sparse import Sparse
from ridgedask.model import Array
from ridgedask.sources.base import Graph, Origins, Source, SparseReader
from ridgedask.sources.log import ReadLog, record


@dataclass(frozen=True)
class _Reader:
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
        return Task(None, _Reader, self._inner.window(rows, columns, graph), f"{self._role} ({self.name})", self._noise)

    def size_of(self, rows: slice, columns: slice) -> int:
        return self._inner.size_of(rows, columns)


def watched(source: Source, role: str) -> Source:
    """Values in memory are not read anew, and text has no fingerprint."""
    is_needless = source.layout.access == "memory" or source.dtype.kind not in "biuf" or isinstance(source, _Watched)
    return source if is_needless else _Watched(source, role)
