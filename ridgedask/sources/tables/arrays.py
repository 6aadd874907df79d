"""A table's features or targets as a Dask array that remembers its columns."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.sources.base import Source
from ridgedask.sources.facade import as_dask
from ridgedask.sources.selection import Alignment, Reordered, selection_of
from ridgedask.sources.tables.base import Table
from ridgedask.sources.tables.source import TableSource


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
    """Choosing rows keeps the columns' names and levels. Any other operation gives a plain Dask array."""

    _source: TableSource
    _order: Array | None
    # Set if `align` chose the rows. Its own rows count among those of `_source`.
    _alignment: Alignment | None
    _opened_as: str

    @property
    def _is_unchanged(self) -> bool:
        """Assigning to a Dask array changes it in place."""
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

    def aligned(self, alignment: Alignment) -> "TableArray":
        lost = alignment.lost + (self._alignment.lost if self._alignment else 0)
        return self._picked(alignment.rows, replace(alignment, lost=lost))

    def __getitem__(self, key: Any) -> Any:
        rows, *rest = key if isinstance(key, tuple) and key else (key,)
        is_whole = len(rest) < 2 and all(each is Ellipsis or _is_everything(each, self.ndim) for each in rest)
        is_plain = isinstance(rows, slice | list | np.ndarray | range) or hasattr(rows, "iloc")
        positions = None
        if is_whole and is_plain and self._is_unchanged:
            with suppress(InputError):  # Dask gives an empty array, or its own error.
                positions = positions_of(rows, self.shape[0])
        if positions is None:
            return super().__getitem__(key)
        own = self._alignment
        return self._picked(positions, own and replace(own, ids=own.ids.picked(positions, len(positions))))

    def column(self, name: str) -> "TableArray":
        """Any column of the table, for the same rows: for `sample_weight` or `groups`."""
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
    array: TableArray = TableArray(plain.dask, plain.name, plain.chunks, meta=plain._meta)
    array._source, array._order, array._alignment, array._opened_as = source, order, alignment, plain.name
    return array


def column_source(table: Table, name: str) -> TableSource:
    """Numbers where it holds only numbers, and otherwise text. IDs are always text."""
    name = table.header.find(name)
    return TableSource.targets(table, [name], [name] * (name == table.id_column), True, lenient=True)


def _is_everything(key: Any, ndim: int) -> bool:
    return ndim == 2 and isinstance(key, slice) and key == slice(None)
