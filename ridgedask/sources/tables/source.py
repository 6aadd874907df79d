"""A table's columns as one matrix with sample IDs: as a source, and as a Dask array that remembers its table."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.task_spec import Task

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.planning.layout import Layout, between, inside, overlapping, shifted
from ridgedask.sources.base import Graph, Origins, Source
from ridgedask.sources.dask.arrays import as_dask
from ridgedask.sources.dask.internals import empty_block
from ridgedask.sources.labels.pairing import TEXT
from ridgedask.sources.labels.samples import ID_COLUMN, Ids, Samples
from ridgedask.sources.labels.schema import FITTED_ON, Column, TableSchema
from ridgedask.sources.log import ReadLog, record
from ridgedask.sources.tables import cells as cell
from ridgedask.sources.tables.base import COLUMNS_AT_ONCE, Selected, Table, TableReader, refusal
from ridgedask.sources.tables.kinds import Categorical, feature_columns, feature_type, target_columns
from ridgedask.sources.tables.survey import over_parts, waves, would_merge
from ridgedask.sources.views.rows import Alignment, Reordered, selection_of, whole_rows

# Beyond those that are named like IDs, this many unused columns are looked at.
MOST_CANDIDATES = 16
# A wave of parts is held as text while it is copied.
PARTS_AT_ONCE = 8


def _as_written(cells: pa.Array) -> Array:
    """Cells as IDs: dates, or else text that is empty in the gaps."""
    cells = cell.plain(cells)
    if (
        pa.types.is_temporal(cells.type)
        and not cells.null_count
        and (dates := cells.to_numpy(zero_copy_only=False)).dtype.kind == "M"
    ):
        return np.asarray(dates.astype("M8[us]"))
    if cell.is_text(cells.type) or pa.types.is_integer(cells.type):
        return np.array(pc.fill_null(pc.utf8_trim_whitespace(cells.cast(pa.string())), "").to_pylist(), TEXT)
    return np.array([text or "" for text in cell.level_text(cells, exact=True)], TEXT)


def _read(reader: TableReader, rows: slice, name: str) -> list[Array]:
    try:
        return [_as_written(cells) for (cells,) in reader.batches(rows, [name])]
    except cell.BadCell as bad:
        raise refusal(bad, name, reader, rows.start) from None


def _blocks(table: Table, name: str) -> Iterator[Array]:
    for parts in waves(table, PARTS_AT_ONCE):
        for blocks in over_parts(table, parts, _read, name):
            yield from blocks


def ids_in(table: Table, name: str) -> Ids:
    return Ids(name, table.rows, partial(_blocks, table, name), (table, name))


def _might_hold_ids(kind: pa.DataType) -> bool:
    return bool(cell.is_text(kind) or pa.types.is_dictionary(kind))


def samples_in(table: Table, used: Sequence[str]) -> Samples:
    """`used` are the columns that are read as numbers or levels. Nothing is read here."""
    taken = {*used, table.id_column}
    named = [name for name in table.header.names if ID_COLUMN.fullmatch(name) or name in table.index]
    others = [name for name in table.header.names if name not in taken and _might_hold_ids(table.types[name])]
    names = [name for name in dict.fromkeys(named + others[:MOST_CANDIDATES]) if table.header.names.count(name) == 1]
    columns, index = tuple(ids_in(table, name) for name in names), table.index_ids()
    if table.id_column is not None:
        ids = index if index and table.id_column not in table.header else ids_in(table, table.id_column)
        return Samples(ids, (), table.identity)
    return Samples(index, columns, table.identity, is_pandas=index is not None)


def _one_hot(cells: pa.Array, column: Column, wanted: slice, out: Array) -> None:
    levels, codes = cell.level_codes(cells)
    positions = {level: position for position, level in enumerate(column.levels)}
    found = np.array([positions.get(level, -1) for level in levels])[codes]  # type: ignore[arg-type]
    out[...] = 0
    hits = np.flatnonzero((found >= wanted.start) & (found < wanted.stop))
    out[hits, found[hits] - wanted.start] = 1
    if (found < 0).any():
        out[np.array([level is None for level in levels])[codes]] = np.nan
        if unseen := {level for code in np.unique(codes[found < 0]) if (level := levels[code]) is not None}:
            record(ReadLog(unseen={column.name: unseen}))


def _encode(cells: pa.Array, column: Column, notation: cell.Notation, wanted: slice, out: Array) -> None:
    """Write the `wanted` features of a column."""
    if column.kind == "category":
        _one_hot(cells, column, wanted, out)
    elif column.kind == "vector":
        out[...] = cell.vectors(cells, column.length, notation)[:, wanted]
    elif column.stays_text:
        levels, codes = cell.level_codes(cells, exact=True)
        if column.kind == "code":
            levels = [None if re.fullmatch(cell.GAP, level or "") else level for level in levels]
        out[:, 0] = np.array(levels, dtype=object)[codes]
    else:
        out[:, 0] = (
            cell.integers(cells) if out.dtype.kind == "i" else cell.numbers(cells, notation, column.kind == "flag")
        )


@dataclass(frozen=True)
class _Encoding:
    """`names` are the table's own for `columns`, whose features lie between `edges`."""

    names: Sequence[str]
    columns: Sequence[Column]
    edges: Array
    dtype: np.dtype[Any]
    notation: cell.Notation


@dataclass(frozen=True)
class _Reader:
    table: TableReader
    encoding: _Encoding
    row_edges: Array

    def read(self, rows: slice, columns: slice) -> Array:
        shape = rows.stop - rows.start, columns.stop - columns.start
        touched = overlapping(self.encoding.edges, columns)
        # Lists come row by row, and all else column by column.
        has_lists = any(self.encoding.columns[index].kind == "vector" for index in touched)
        out = np.empty(shape, self.encoding.dtype, order="C" if has_lists else "F")
        # All columns of some rows come first, since to open a wide file takes long.
        for part in between(inside(self.row_edges, rows)) if out.size else ():
            for start in range(0, len(touched), COLUMNS_AT_ONCE):
                self._fill(out[shifted(part, -rows.start)], part, columns, touched[start : start + COLUMNS_AT_ONCE])
        return out

    def _fill(self, out: Array, rows: slice, columns: slice, indices: range) -> None:
        how, row = self.encoding, 0
        for batch in self.table.batches(rows, [how.names[index] for index in indices]):
            block = out[row : row + len(batch[0])]
            for index, cells in zip(indices, batch, strict=True):
                first, last = how.edges[index : index + 2].tolist()
                start, stop = max(first, columns.start), min(last, columns.stop)
                part = block[:, start - columns.start : stop - columns.start]
                try:
                    _encode(cells, how.columns[index], how.notation, slice(start - first, stop - first), part)
                except cell.BadCell as bad:
                    raise refusal(bad, how.names[index], self.table, rows.start + row) from None
            row += len(block)


class TableSource(Source):
    schema: TableSchema

    def __init__(
        self, table: Table, names: Sequence[str], columns: Sequence[Column], dtype: np.dtype[Any], is_vector: bool
    ) -> None:
        self.table, self.names, self.name, self.dtype = table, names, table.name, dtype
        self.schema, self.is_local = TableSchema(tuple(columns)), table.is_local()
        self.samples = samples_in(table, names)
        edges = np.cumsum([0, *(column.width for column in columns)])
        self._encoding = _Encoding(names, columns, edges, dtype, table.notation)
        width = int(edges[-1])
        self.is_vector = is_vector and columns[0].kind != "vector"
        # A plan allows for two chunks while one is decoded, and for the panel that it is copied to.
        chunk_rows = -(-table.decoding_bytes(names) // (2 * max(width, 1) * dtype.itemsize))
        self.layout = Layout(
            (table.edges, np.unique([0, width])),
            dtype.itemsize,
            table.access,
            (chunk_rows, width),
            copy_bytes=dtype.itemsize * (table.access != "graph"),
        )

    @classmethod
    def features(cls, table: Table, names: Sequence[str], categorical: Categorical) -> Self:
        if not names and table.id_column is None:
            raise InputError(f"No column of {table.name} is left to be a feature.")
        columns = feature_columns(table, names, categorical)
        return cls(table, names, columns, feature_type(table, names, columns), False)

    @classmethod
    def features_like(cls, table: Table, like: TableSchema) -> Self:
        names = table.header.find_all(like.input_names(), FITTED_ON)
        return cls(table, names, like.columns, feature_type(table, names, like.columns), False)

    @classmethod
    def targets(
        cls, table: Table, names: Sequence[str], labels: Sequence[str], is_vector: bool, lenient: bool = False
    ) -> Self:
        return cls(table, names, *target_columns(table, names, labels, lenient), is_vector)

    def as_labels(self) -> Self:
        """For classes and groups: text, wherever numbers would merge some."""
        column, *others = self.schema.columns
        is_number = not others and column.kind == "number"
        return self.as_codes() if is_number and would_merge(self.table, self.names[0], self.dtype) else self

    def as_codes(self) -> Self:
        return type(self)(
            self.table, self.names, [replace(self.schema.columns[0], kind="code")], np.dtype(object), self.is_vector
        )

    def as_numbers(self) -> Self:
        """For targets and weights, which are numbers however they are written."""
        is_code = self.schema.columns[0].kind == "code"
        return self.targets(self.table, self.names, (), self.is_vector) if is_code else self

    def renamed(self, like: TableSchema) -> Self:
        """With the model's spelling of the names, so that summaries of several tables add up."""
        pairs = zip(self.schema.columns, like.columns, strict=True)
        columns = [replace(mine, name=theirs.name) for mine, theirs in pairs]
        return type(self)(self.table, self.names, columns, self.dtype, self.is_vector)

    def with_rows(self, kept: Array | None) -> Self:
        table = self.table if kept is None else Selected(self.table, kept)
        return type(self)(table, self.names, self.schema.columns, self.dtype, self.is_vector)

    def origins(self) -> Origins:
        return {"table": self.table.origins(), "columns": [*self.names]}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Task:
        return Task(None, _Reader, self.table.window(rows, graph), self._encoding, inside(self.table.edges, rows))


def positions_of(rows: Any, count: int) -> Array:
    """The rows that a slice, a mask or indices pick, each counted from the first."""
    selection = selection_of(rows, count)
    return np.arange(*selection.indices(count)) if isinstance(selection, slice) else selection.astype(np.int64) % count


def mask_and_order(positions: Array, count: int) -> tuple[Array, Array | None]:
    """The rows to read, and how to arrange them if they are not wanted once each in the table's order."""
    kept = np.zeros(count, dtype=bool)
    kept[positions] = True
    return kept, None if (np.diff(positions) > 0).all() else np.cumsum(kept)[positions] - 1


class TableArray(da.Array):
    """Columns of a table. Choosing rows keeps their names and levels; other operations give a plain Dask array."""

    _source: TableSource
    _order: Array | None
    # Set if `align` chose the rows. Its own rows count among those of `_source`.
    _alignment: Alignment | None
    _opened_as: str

    @property
    def _is_unchanged(self) -> bool:
        """Whether it still stands for its table. Assigning to a Dask array changes it in place."""
        return self.name == getattr(self, "_opened_as", None)

    def _arranged(self, source: TableSource) -> Source:
        """Other columns of the same table, with this array's order of rows."""
        return arranged(source, self._order, self._alignment)

    def _picked(self, positions: Array, alignment: Alignment | None = None) -> "TableArray":
        positions = positions if self._order is None else self._order[positions]
        kept, order = mask_and_order(positions, self._source.shape[0])
        return table_array(
            self._source.with_rows(None if kept.all() else kept) if alignment else self._source.with_rows(kept),
            order,
            alignment,
        )

    def _aligned(self, alignment: Alignment) -> "TableArray":
        lost = alignment.lost + (self._alignment.lost if self._alignment else 0)
        return self._picked(alignment.rows, replace(alignment, lost=lost))

    def __getitem__(self, key: Any) -> Any:
        if not self._is_unchanged or (rows := whole_rows(key, self.shape)) is None:
            return super().__getitem__(key)
        positions = positions_of(rows, self.shape[0])
        own = self._alignment
        return self._picked(positions, own and replace(own, ids=own.ids.picked(positions, len(positions))))

    def _penalised(self, covariates: Sequence[str]) -> Array:
        """0 for the features that come from these columns, and 1 for the rest."""
        if unused := [name for name in covariates if name not in self._source.names]:
            raise InputError(f"The covariate {unused[0]!r} is not a feature, since it is dropped or has another use.")
        return np.array([float(name not in covariates) for name in self._source.schema.owner_names()])

    def column(self, name: str) -> "TableArray":
        """Get any column of the table for the same rows, to use as `sample_weight` or `groups`.

        Parameters
        ----------
        name : str
            The column's name. It need not be a feature.

        Returns
        -------
        dask.array.Array of shape (n,)
            The column, as a lazy array.
        """
        if not self._is_unchanged:
            raise InputError("This array was assigned to, so it no longer stands for its table. Open the table again.")
        source = column_source(self._source.table, name).as_labels()
        return table_array(source, self._order, self._alignment)


def arranged(source: TableSource, order: Array | None, alignment: Alignment | None) -> Source:
    if alignment and (order is None or len(order) == source.shape[0]):
        return replace(alignment, rows=np.arange(source.shape[0]) if order is None else order).applied(source)
    if order is None:
        return source
    reordered = Reordered(source, order)
    reordered.is_local = source.is_local
    return reordered


def table_array(source: TableSource, order: Array | None = None, alignment: Alignment | None = None) -> TableArray:
    if order is None or not source.shape[1]:
        rows = source.shape[0] if order is None else len(order)
        plain = as_dask(source) if source.shape[1] else da.empty((rows, 0), chunks=-1)
    else:
        plain = as_dask(arranged(source, order, alignment)) if alignment else as_dask(source)[order]
    array: TableArray = TableArray(plain.dask, plain.name, plain.chunks, meta=empty_block(plain))
    array._source, array._order, array._alignment, array._opened_as = source, order, alignment, plain.name
    return array


def column_source(table: Table, name: str) -> TableSource:
    """Numbers where it holds only numbers, and otherwise text. IDs are always text."""
    name = table.header.find(name)
    return TableSource.targets(table, [name], [name] * (name == table.id_column), True, lenient=True)
