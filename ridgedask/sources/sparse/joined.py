"""Sources that stay sparse when they are joined: several stores by rows, or a few dense columns beside a matrix."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.task_spec import List, Task
from scipy import sparse

from ridgedask.linalg.sparse.tiles import FASTER_DENSE, Sparse
from ridgedask.model import Array
from ridgedask.planning.layout import ROWS, Nonzeros, between, inside, overlapping, shifted
from ridgedask.sources.base import Graph, Reader, Source
from ridgedask.sources.concatenated import Concatenated
from ridgedask.sources.sparse.reading import shape_of

Window = tuple[slice, slice]


def _parts(edges: Array, axis: int, window: Window) -> Iterator[tuple[int, Window]]:
    """Each part that the window touches, and the window there, in the part's own numbering."""
    for part, lines in zip(overlapping(edges, window[axis]), between(inside(edges, window[axis])), strict=True):
        own = shifted(lines, -int(edges[part]))
        yield part, (own, window[1]) if axis == ROWS else (window[0], own)


@dataclass(frozen=True)
class _Dense:
    """A dense part, all of whose values count as non-zeros."""

    inner: Reader

    def read(self, rows: slice, columns: slice) -> Array:
        return self.inner.read(rows, columns)

    def counts(self, axis: int, rows: slice, columns: slice) -> Array:
        shape = shape_of(rows, columns)
        return np.full(shape[axis], shape[1 - axis])

    def read_sparse(self, rows: slice, columns: slice) -> Sparse:
        return sparse.csr_array(self.read(rows, columns).astype(np.float64, copy=False))


@dataclass(frozen=True)
class _Reader:
    parts: Sequence[Any]
    edges: Array
    axis: int
    dtype: np.dtype[Any]

    def _each(self, *window: slice) -> list[tuple[Any, Window]]:
        return [(self.parts[part], own) for part, own in _parts(self.edges, self.axis, (window[0], window[1]))]

    def read(self, rows: slice, columns: slice) -> Array:
        windows = [part.read(*own) for part, own in self._each(rows, columns)]
        return np.concatenate(windows, self.axis, dtype=self.dtype)

    def counts(self, axis: int, rows: slice, columns: slice) -> Array:
        counts = (part.counts(axis, *own) for part, own in self._each(rows, columns))
        return np.concatenate(list(counts)) if axis == self.axis else sum(counts, np.zeros(1, np.int64))

    def read_sparse(self, rows: slice, columns: slice) -> Sparse:
        tiles = [part.read_sparse(*own).tocsr() for part, own in self._each(rows, columns)]
        return tiles[0] if len(tiles) == 1 else (sparse.hstack if self.axis else sparse.vstack)(tiles, format="csr")


class _SparseJoin(Concatenated):
    def __init__(self, parts: Sequence[Source], axis: int) -> None:
        super().__init__(parts, axis)
        layouts, itemsize = [each.layout for each in self._parts], self.dtype.itemsize
        offered = [each.nonzeros or Nonzeros(math.prod(each.shape), each.itemsize, None) for each in layouts]
        counts = [each.count for each in offered if each.count is not None]
        grain = max(offered, key=lambda each: (each.count or 0) * (each.grain is not None)).grain
        nonzeros = Nonzeros(sum(counts) if len(counts) == len(offered) else None, itemsize + 4, grain)
        # Only one part is read at a time, though a sparse one keeps its chunks while a dense one is read.
        held = sum(
            max((each.decoding_bytes for each in layouts if each.is_sparse == kind), default=0) for kind in (0, 1)
        )
        copies = itemsize + max(each.copy_bytes for each in layouts)
        self.layout = replace(self.layout, sparse_bytes=held, copy_bytes=copies).offering(nonzeros)

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        touched, readers = list(_parts(self._edges, self._axis, (rows, columns))), []
        for part, own in touched:
            window = self._parts[part].window(*own, graph)
            readers.append(window if self._parts[part].layout.nonzeros else Task(None, _Dense, window))
        edges = self._edges[touched[0][0] : touched[-1][0] + 2]
        return Task(None, _Reader, List(*readers), edges, self._axis, self.dtype)


def concatenated(parts: Sequence[Source], axis: int) -> Source:
    """The parts along `axis`, as a sparse source unless too many of the values are in dense parts."""
    sizes = [sum(math.prod(each.shape) for each in parts if bool(each.layout.nonzeros) == kind) for kind in (0, 1)]
    is_sparse = sizes[1] and sizes[0] <= 2 * FASTER_DENSE * sum(sizes)
    return (_SparseJoin if is_sparse else Concatenated)(parts, axis)
