"""Data frames as tables. Their cells are converted a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import pyarrow as pa
from dask.task_spec import List, Task, TaskRef

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.planning.layout import overlapping
from ridgedask.sources.base import Graph
from ridgedask.sources.dask.internals import Tasks, is_shuffled
from ridgedask.sources.labels.pairing import Header
from ridgedask.sources.labels.samples import Ids
from ridgedask.sources.tables.base import BATCH_BYTES, Batch, Table, batch_rows
from ridgedask.sources.tables.numeric import index_ids, names_in


def _cells(series: Any) -> pa.Array:
    if series.dtype.kind == "c":  # Arrow has no such type, and as text they would become levels.
        raise InputError(f"The column {series.name!r} holds complex numbers. Give it real ones, or leave it out.")
    if str(series.dtype) == "category":
        codes = series.cat.codes.to_numpy()
        levels = _cells(series.cat.categories.to_series())
        levels = levels if not isinstance(levels, pa.ExtensionArray) else pa.array(map(str, series.cat.categories))
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), levels)
    if str(series.dtype).startswith("period"):
        series = series.dt.to_timestamp()
    if str(series.dtype).startswith("Sparse"):
        series = series.sparse.to_dense()
    try:
        cells = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # cells of several types, which their text will tell apart
        texts = (str(each.tolist() if isinstance(each, np.ndarray) else each) for each in series)
        cells = pa.array(list(texts), pa.string(), mask=series.isna().to_numpy())
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def _row_bytes(series: Any) -> int:
    sample = series.iloc[:16] if series.dtype.kind == "O" else ()
    return 8 * max([1, *(len(each) for each in sample if isinstance(each, list | np.ndarray | str))])


@dataclass(frozen=True)
class _Reader:
    """`frames` hold the rows between `edges`."""

    frames: Sequence[Any]
    edges: Array
    positions: dict[str, int]
    name: str

    def batches(self, rows: slice, names: Sequence[str]) -> Iterator[Batch]:
        for index in overlapping(self.edges, rows):
            frame, first, last = self.frames[index], int(self.edges[index]), int(self.edges[index + 1])
            if len(frame) != last - first:
                raise InputError(f"A partition of {self.name} has changed its length since it was opened.")
            columns = [frame.iloc[:, self.positions[name]] for name in names]
            step, stop = batch_rows(sum(map(_row_bytes, columns))), min(rows.stop, last) - first
            for start in range(max(rows.start - first, 0), stop, step):
                yield [_cells(column.iloc[start : min(start + step, stop)]) for column in columns]

    def place(self, row: int) -> str:
        return f"row {row} (counting from 0) of {self.name}"


class _Frame(Table):
    def __init__(self, frame: Any, name: str) -> None:
        names = names_in(frame)
        self.name, self.header = name, Header(names, name)
        self._positions = {each: position for position, each in enumerate(names)}
        self.types = {
            each: pa.from_numpy_dtype(dtype) if isinstance(dtype, np.dtype) and dtype.kind in "biuf" else pa.null()
            for each, dtype in zip(names, frame.dtypes, strict=True)
        }


class PandasTable(_Frame):
    access = "memory"

    def __init__(self, frame: Any) -> None:
        super().__init__(frame, "the DataFrame")
        self._frame, self.edges = frame, np.array([0, len(frame)])

    def window(self, rows: slice, graph: Graph) -> Task:
        edges = np.array([rows.start, rows.stop])
        return Task(None, _Reader, [self._frame.iloc[rows]], edges, self._positions, self.name)

    def decoding_bytes(self, names: Sequence[str]) -> int:
        return 2 * BATCH_BYTES

    def index_ids(self) -> Ids:
        return index_ids(self._frame.index)

    def is_local(self) -> bool:
        return True


@dataclass(frozen=True)
class _ArrowReader:
    """`rows` are those of the table from `first` on, and `cell_bytes` has each column's mean size."""

    rows: pa.Table
    first: int
    cell_bytes: dict[str, float]

    def batches(self, rows: slice, names: Sequence[str]) -> Iterator[Batch]:
        chosen = self.rows.select(names).slice(rows.start - self.first, rows.stop - rows.start)
        step = batch_rows(sum(max(self.cell_bytes[name], 8) for name in names))
        return (batch.columns for batch in chosen.to_batches(step) if len(batch))

    def place(self, row: int) -> str:
        return f"row {row} (counting from 0) of the data frame"


class ArrowTable(Table):
    """Any frame that offers Arrow's PyCapsule interface. One in memory shares it, and a stream is read whole."""

    access = "memory"

    def __init__(self, frame: Any) -> None:
        self._table, self.name = pa.table(frame), "the data frame"
        self.header, self.edges = Header(self._table.column_names, self.name), np.array([0, len(self._table)])
        self.types = dict(zip(self._table.column_names, self._table.schema.types, strict=True))
        # Unlike `nbytes`, this measures polars' text in every version of pyarrow.
        sizes = (each.get_total_buffer_size() / max(len(each), 1) for each in self._table.columns)
        self._cell_bytes = dict(zip(self._table.column_names, sizes, strict=True))
        index = (self._table.schema.pandas_metadata or {}).get("index_columns", ())
        self.index = frozenset(name for name in index if isinstance(name, str))

    def window(self, rows: slice, graph: Graph) -> Task:
        return Task(
            None, _ArrowReader, self._table.slice(rows.start, rows.stop - rows.start), rows.start, self._cell_bytes
        )

    def decoding_bytes(self, names: Sequence[str]) -> int:
        return 2 * BATCH_BYTES

    def is_local(self) -> bool:
        return True


def _measured(frame: Any, columns: list[Any]) -> tuple[int, int, list[str]]:
    if list(frame.columns) != columns:
        raise InputError("A partition of the Dask DataFrame has other columns than its meta. Give it the true meta.")
    return len(frame), int(frame.memory_usage(deep=True).sum()), [str(each) for each in frame.dtypes]


class DaskTable(_Frame):
    """A Dask DataFrame as a table. Counting its rows computes it once."""

    access = "graph"

    def __init__(self, frame: Any) -> None:
        super().__init__(frame, "the Dask DataFrame")
        parts = frame.to_delayed()
        if is_shuffled(frame):
            raise InputError(
                "The Dask DataFrame is shuffled (by a merge, a sort or set_index), so its rows may come in another "
                "order each time that it is read. Call .persist() on it first, or write it to Parquet."
            )
        measures = dask.compute(*(dask.delayed(_measured)(part, list(frame.columns)) for part in parts))
        lengths, sizes, dtypes = zip(*measures, strict=True)
        for name, declared, *found in zip(self.header.names, frame.dtypes, *dtypes, strict=True):
            if {*found} != {str(declared)}:
                self.types[name] = pa.null()
        self._tasks, self._largest = Tasks(parts[0].dask), max(sizes)
        self._keys = [part.key for part, length in zip(parts, lengths, strict=True) if length]
        self.edges, self._index = np.unique(np.cumsum([0, *lengths])), frame.index

    def index_ids(self) -> Ids | None:
        """None for an index of numbers with no name, which as a rule starts again in each partition."""
        index = self._index
        if index.name is None and index.dtype.kind in "iu":
            return None
        return Ids(str(index.name or ""), self.rows, lambda: [index_ids(index.compute()).values], self)

    def window(self, rows: slice, graph: Graph) -> Task:
        touched = overlapping(self.edges, rows)
        keys = self._keys[touched.start : touched.stop]
        self._tasks.copy_to(graph, keys)
        edges = self.edges[touched.start : touched.stop + 1]
        return Task(None, _Reader, List(*map(TaskRef, keys)), edges, self._positions, self.name)

    def decoding_bytes(self, names: Sequence[str]) -> int:
        return int(self._largest)
