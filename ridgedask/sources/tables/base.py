"""A table is named columns that tasks read in batches of rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Protocol

import numpy as np
import pyarrow as pa
from dask.task_spec import Task

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.planning.layout import inside, shifted
from ridgedask.sources.base import Graph, Origins
from ridgedask.sources.labels.pairing import Header
from ridgedask.sources.labels.samples import Ids
from ridgedask.sources.tables.cells import BadCell, Notation
from ridgedask.sources.views.rows import Mask

# Each column of an open Parquet reader holds a page and a dictionary, so a wide table is read in parts.
COLUMNS_AT_ONCE = 16
BATCH_BYTES, MOST_BATCH_ROWS = 2**21, 2**16

Batch = list[pa.Array]


def batch_rows(row_bytes: float) -> int:
    return int(min(max(BATCH_BYTES // max(row_bytes, 1), 1), MOST_BATCH_ROWS))


class TableReader(Protocol):
    def batches(self, rows: slice, names: Sequence[str]) -> Iterator[Batch]:
        """Exactly these rows of these columns, in order, in batches that are not empty."""

    def place(self, row: int) -> str:
        """Where the user would look for this row."""


def refusal(bad: BadCell, name: str, reader: TableReader, first_row: int) -> InputError:
    return InputError(f"The column {name!r} {bad.problem}, at {reader.place(first_row + bad.position)}. {bad.remedy}")


class Table(ABC):
    """`edges` are the rows at which a read can start without decoding any before them."""

    name: str
    header: Header
    edges: Array
    access: Literal["memory", "store", "graph"]
    # The null type stands for one that only the cells can tell.
    types: dict[str, pa.DataType]
    notation = Notation()
    # Columns that are features only if asked for: a stored index, and those of a CSV file that have no name.
    index: frozenset[str] = frozenset()
    unnamed: frozenset[str] = frozenset()
    # The column, or the name of the pandas index, that the user gave as that of the samples' IDs.
    id_column: str | None = None

    @property
    def rows(self) -> int:
        return int(self.edges[-1])

    @abstractmethod
    def window(self, rows: slice, graph: Graph) -> Task:
        """A task argument that becomes a TableReader of these rows."""

    @abstractmethod
    def decoding_bytes(self, names: Sequence[str]) -> int:
        """What a reader of these columns holds."""

    @property
    def identity(self) -> object:
        """A value that is equal for every selection of rows from the same table."""
        return self.name if self.access == "store" else self

    def index_ids(self) -> Ids | None:
        """A DataFrame's index."""
        return None

    def origins(self) -> Origins:
        """What decides the values, as in `Source.origins`. A DataFrame is known by its values alone."""
        return {}

    def is_local(self) -> bool:
        """Whether a cluster's workers could get the rows only through this process."""
        return False


@dataclass(frozen=True)
class _SelectedReader:
    """`bits` packs the mask of the inner rows between `edges`, and the first that it keeps is row `first`."""

    inner: TableReader
    edges: Array
    bits: Array
    first: int

    def _mask(self) -> Mask:
        return Mask(np.unpackbits(self.bits).view(bool))

    def batches(self, rows: slice, names: Sequence[str]) -> Iterator[Batch]:
        mask, start = self._mask(), int(self.edges[0])
        cuts = inside(self.edges - start, mask.span(shifted(rows, -self.first))).tolist()
        for row, stop in pairwise(cuts):
            if not mask.kept[row:stop].any():
                continue
            for batch in self.inner.batches(slice(start + row, start + stop), names):
                kept, row = mask.kept[row : row + len(batch[0])], row + len(batch[0])
                if kept.any():
                    yield batch if kept.all() else [cells.filter(kept) for cells in batch]

    def place(self, row: int) -> str:
        return self.inner.place(int(self.edges[0]) + self._mask().original(row - self.first))


class Selected(Table):
    """Some rows of a table. The others are never looked at, so they give no levels and no errors."""

    def __init__(self, inner: Table, kept: Array) -> None:
        self._inner, self._mask = inner, Mask(kept)
        for name in ("name", "header", "access", "types", "notation", "index", "unnamed", "id_column"):
            setattr(self, name, getattr(inner, name))
        self.edges = np.unique([self._mask.before(edge) for edge in inner.edges.tolist()])

    def window(self, rows: slice, graph: Graph) -> Task:
        span = self._mask.span(rows)
        edges, bits = inside(self._inner.edges, span), np.packbits(self._mask.kept[span])
        return Task(None, _SelectedReader, self._inner.window(span, graph), edges, bits, rows.start)

    def decoding_bytes(self, names: Sequence[str]) -> int:
        return self._inner.decoding_bytes(names) + BATCH_BYTES

    @property
    def identity(self) -> object:
        return self._inner.identity

    def index_ids(self) -> Ids | None:
        ids = self._inner.index_ids()
        return ids and ids.picked(self._mask.kept, self.rows)

    def origins(self) -> Origins:
        return {"of": self._inner.origins(), "mask": self._mask.kept}

    def is_local(self) -> bool:
        return self._inner.is_local()
