"""How an array is cut, and what the machine offers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from ridgedask.model import Array

ROWS, COLUMNS = 0, 1
# The share of a limit that plans fill. The rest covers BLAS's buffers and memory the allocator retains.
USABLE = 0.85


def regular_edges(length: int, step: int) -> Array:
    """The boundaries 0, step, 2 step, ..., length."""
    return np.append(np.arange(0, length, max(step, 1)), length)


def overlapping(edges: Array, span: slice) -> range:
    """The intervals of `edges` that `span` touches."""
    return range(int(edges.searchsorted(span.start, "right")) - 1, int(edges.searchsorted(span.stop, "left")))


def between(edges: Array) -> list[slice]:
    return [slice(int(start), int(stop)) for start, stop in pairwise(edges)]


def inside(edges: Array, span: slice) -> Array:
    """The boundaries of `span`, and those of `edges` that fall within it."""
    touched = overlapping(edges, span)
    return np.concatenate([[span.start], edges[touched.start + 1 : touched.stop], [span.stop]])


def shifted(span: slice, offset: int) -> slice:
    return slice(span.start + offset, span.stop + offset)


@dataclass(frozen=True)
class Nonzeros:
    """How many values a sparse array stores, if that is known, and the bytes of each with its index.

    With a `grain`, only whole lines along that axis can be read without a search of all the values.
    """

    count: int | None
    value_bytes: int
    grain: int | None


@dataclass(frozen=True)
class Lagging:
    """Columns that repeat stored ones, with their rows shifted.

    `stretches` has, in the order of the columns, the width of each stored block and its number of lags. A window needs
    `before` and `after` more rows of them. They have `rows` rows, though a view may have dropped some since.
    """

    stretches: tuple[tuple[int, int], ...]
    before: int
    after: int
    rows: int

    @property
    def edges(self) -> Array:
        """The boundaries of the stored blocks, side by side with no repeats."""
        return np.cumsum([0, *(width for width, _ in self.stretches)])

    @property
    def counts(self) -> list[int]:
        return [count for _, count in self.stretches]

    def offsets(self, column: int) -> tuple[int, ...]:
        """What to add to the position of a stored column, to find it at each of its lags."""
        *earlier, (width, count) = self.stretches[: self.edges.searchsorted(column, "right")]
        return tuple(sum(size * (lags - 1) for size, lags in earlier) + width * lag for lag in range(count))

    def stored(self, layout: "Layout") -> "Layout":
        """`layout` with no repeats."""
        offsets = [(span, self.offsets(span.start)[0]) for span in between(self.edges)]
        edges = [inside(layout.edges[COLUMNS], shifted(span, offset)) - offset for span, offset in offsets]
        return replace(layout, edges=(layout.edges[ROWS], np.unique(np.concatenate(edges))), lagging=None)


@dataclass(frozen=True)
class Layout:
    """Chunk boundaries along each axis, and the `access` by which a task gets a chunk.

    A window in "memory" is a free view. A task decodes the chunks of a "store" one at a time.
    The blocks of a "graph" are other tasks' results, all held at once.
    """

    edges: tuple[Array, Array]
    itemsize: int
    access: Literal["memory", "store", "graph"]
    chunk_shape: tuple[int, int]
    # The width of the features that each row is mapped to as it is read, if it is.
    mapped_width: int = 0
    # What a view takes for each value that it reads, besides the value itself.
    copy_bytes: float = 0.0
    # For a view of several arrays, whose layout is that of one of them: what else is read for each row.
    other_row_bytes: int = field(default=0, kw_only=True)
    # Whether wider values were bytes before they were masked, summed or imputed. It only guides the choice of product.
    were_bytes: bool = field(default=False, kw_only=True)
    # Set if chunks are shared by several lags. A view that moves the columns must reset it.
    lagging: Lagging | None = field(default=None, kw_only=True)
    # What lags hold of the rows beyond a panel, in a pass by rows.
    overlap_bytes: int = field(default=0, kw_only=True)
    # What decoding a chunk takes, in chunks.
    chunk_copies: int = 2
    # Set if windows are expanded from sparse values, to what a reader holds in place of dense chunks.
    sparse_bytes: int | None = None
    # Set if readers give sparse slabs too. `dataclasses.replace` resets it to None, so the layout of a view,
    # which may not keep zeros as zeros, is dense unless the view calls `offering`.
    nonzeros: Nonzeros | None = field(default=None, init=False)

    def offering(self, nonzeros: Nonzeros | None) -> "Layout":
        """A copy whose readers give sparse slabs, or for None only dense ones."""
        layout = replace(self)
        object.__setattr__(layout, "nonzeros", nonzeros)
        return layout

    @property
    def holds_bytes(self) -> bool:
        return (self.itemsize == 1 or self.were_bytes) and not self.mapped_width

    @property
    def is_sparse(self) -> bool:
        return self.sparse_bytes is not None

    @classmethod
    def in_memory(cls, shape: tuple[int, int], itemsize: int) -> "Layout":
        return cls((np.array([0, shape[0]]), np.array([0, shape[1]])), itemsize, "memory", (0, 0))

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.edges[ROWS][-1]), int(self.edges[COLUMNS][-1])

    @property
    def chunk_bytes(self) -> int:
        if self.sparse_bytes is not None:
            return self.sparse_bytes
        return self.chunk_shape[0] * self.chunk_shape[1] * self.itemsize

    @property
    def decoding_bytes(self) -> int:
        """A chunk, the compressed copy that may be as large, and any that its codecs make on the way."""
        if self.sparse_bytes is not None:
            return self.sparse_bytes
        chunks = (len(self.edges[ROWS]) - 1) * (len(self.edges[COLUMNS]) - 1)
        return (self.chunk_copies if chunks else 1) * self.chunk_bytes

    def transposed(self) -> "Layout":
        nonzeros = self.nonzeros
        if nonzeros and nonzeros.grain is not None:
            nonzeros = replace(nonzeros, grain=1 - nonzeros.grain)
        return replace(self, edges=self.edges[::-1], chunk_shape=self.chunk_shape[::-1], lagging=None).offering(
            nonzeros
        )

    def is_searched(self, axis: int) -> bool:
        """Whether any strip along `axis` costs a read of a whole sparse store."""
        is_uncut = len(self.edges[axis]) == 2 < len(self.edges[1 - axis])
        return self.is_sparse and self.access == "store" and is_uncut

    def touched(self, axis: int, cuts: Array) -> tuple[Array, Array]:
        """For each interval between `cuts` along `axis`: the chunks that it touches there, and their lines."""
        if self.access == "memory":
            return np.zeros(len(cuts) - 1, dtype=np.int64), np.diff(cuts)
        if self.access == "store" and self.is_sparse:  # Its chunks are known only by their average shape.
            lines = np.full(len(cuts) - 1, self.shape[axis]) if self.is_searched(axis) else np.diff(cuts)
            return np.diff(-(-np.cumsum(np.append(0, lines)) // self.chunk_shape[axis])), lines
        edges = self.edges[axis]
        first, last = edges.searchsorted(cuts[:-1], "right") - 1, edges.searchsorted(cuts[1:], "left")
        return last - first, edges[last] - edges[first]

    def row_bytes(self, columns: slice) -> int:
        """What is decoded for one row of these columns."""
        # Labels that are seen as a column for each class have another width than their chunks.
        if len(self.edges[COLUMNS]) == 2 and not self.is_sparse:
            return self.chunk_shape[COLUMNS] * self.itemsize + self.other_row_bytes
        return int(self.touched(COLUMNS, np.array([columns.start, columns.stop]))[1][0]) * self.itemsize

    def reads(self, axis: int, cuts: Array) -> tuple[int, int]:
        """The chunks and the bytes read when the array is taken in strips between `cuts` along `axis`."""
        chunks, lines = (int(each.sum()) for each in self.touched(axis, cuts))
        across = int(self.touched(1 - axis, self.edges[1 - axis][[0, -1]])[0].sum())
        return chunks * across, lines * self.shape[1 - axis] * self.itemsize


@dataclass(frozen=True)
class Resources:
    """`processes` that each have `threads` and `limit` bytes, and the limit of the client.

    The client is the process that called the estimator. It merges the results and solves.
    `room_for_tiles` asks how many bytes can be kept outside the client.
    """

    processes: int
    threads: int
    limit: int
    client_limit: int
    is_cluster: bool
    description: str
    room_for_tiles: Callable[[], int] = int
    client_threads: int = 1


def cuts(layout: Layout, axis: int, lines: int) -> Array:
    """Boundaries at most `lines` apart: whole chunks, or else the fewest equal parts of each."""
    edges = layout.edges[axis]
    if lines >= widest(edges):
        return np.append(edges[: -1 : lines // widest(edges)], edges[-1])
    return subdivided(edges, lines)


def subdivided(edges: Array, lines: int) -> Array:
    """Each interval in the fewest equal parts of at most `lines`."""
    lengths = np.diff(edges)
    parts = -(-lengths // lines)
    chunk = np.repeat(np.arange(len(parts)), parts)
    part = np.arange(len(chunk)) - np.repeat(np.cumsum(parts) - parts, parts)
    return np.append(edges[chunk] + part * lengths[chunk] // parts[chunk], edges[-1])


def widest(edges: Array) -> int:
    return int(np.diff(edges).max())
