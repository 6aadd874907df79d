"""A table's columns as one matrix."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from dask.task_spec import Task

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.planning.layout import Layout, between, inside, overlapping, shifted
from ridgedask.sources.base import Graph, Origins, Source
from ridgedask.sources.labels.table import FITTED_ON, Column, TableSchema
from ridgedask.sources.log import ReadLog, record
from ridgedask.sources.tables import cells as cell
from ridgedask.sources.tables.base import COLUMNS_AT_ONCE, Selected, Table, TableReader, refusal
from ridgedask.sources.tables.codes import would_merge
from ridgedask.sources.tables.ids import samples_in
from ridgedask.sources.tables.kinds import Categorical, feature_columns, feature_type, target_columns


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
