"""A table's features or targets as a Dask array that remembers its columns."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.sources.base import Source
from ridgedask.sources.facade import as_dask
from ridgedask.sources.selection import Reordered
from ridgedask.sources.tables.source import TableSource


def positions_of(key: Any, count: int) -> Array | None:
    """The rows that a slice, a mask or indices pick, or None for any other key."""
    if isinstance(key, slice):
        return np.arange(*key.indices(count))
    picked = np.asarray(key) if isinstance(key, list | np.ndarray | range) or hasattr(key, "iloc") else None
    if picked is None or picked.ndim != 1 or picked.dtype.kind not in "biu":
        return None
    if picked.dtype == bool:
        return np.flatnonzero(picked) if len(picked) == count else None
    is_inside = picked.size == 0 or -count <= picked.min() <= picked.max() < count
    return picked.astype(np.int64) % count if is_inside else None


def mask_and_order(positions: Array, count: int) -> tuple[Array, Array | None]:
    """The rows to read, and how to arrange them if they are not wanted once each in the table's order."""
    kept = np.zeros(count, dtype=bool)
    kept[positions] = True
    return kept, None if (np.diff(positions) > 0).all() else np.unique(positions, return_inverse=True)[1]


class TableArray(da.Array):
    """Choosing rows keeps the columns' names and levels. Any other operation gives a plain Dask array."""

    _source: TableSource
    _order: Array | None
    _opened_as: str

    @classmethod
    def of(cls, source: TableSource, order: Array | None = None) -> "TableArray":
        plain = as_dask(source) if order is None else as_dask(source)[order]
        array: TableArray = cls(plain.dask, plain.name, plain.chunks, meta=plain._meta)
        array._source, array._order, array._opened_as = source, order, plain.name
        return array

    @property
    def _is_unchanged(self) -> bool:
        """Assigning to a Dask array changes it in place."""
        return self.name == getattr(self, "_opened_as", None)

    def _arranged(self, source: TableSource) -> Source:
        """Other columns of the same table, with this array's order of rows."""
        if self._order is None:
            return source
        arranged = Reordered(source, self._order)
        arranged.schema, arranged.is_local = source.schema, source.is_local
        return arranged

    def __getitem__(self, key: Any) -> Any:
        rows, *rest = key if isinstance(key, tuple) and key else (key,)
        is_whole = len(rest) < 2 and all(each is Ellipsis or _is_everything(each, self.ndim) for each in rest)
        positions = positions_of(rows, self.shape[0]) if is_whole and self._is_unchanged else None
        if positions is None or not len(positions):
            return super().__getitem__(key)
        positions = positions if self._order is None else self._order[positions]
        kept, order = mask_and_order(positions, self._source.shape[0])
        return TableArray.of(self._source.with_rows(kept), order)

    def column(self, name: str) -> "TableArray":
        """Any column of the table, for the same rows: for `sample_weight` or `groups`."""
        if not self._is_unchanged:
            raise InputError("This array was assigned to, so it no longer stands for its table. Open the table again.")
        table = self._source.table
        names: Sequence[str] = [table.header.find(name)]
        return TableArray.of(TableSource.targets(table, names, (), True, lenient=True), self._order)


def _is_everything(key: Any, ndim: int) -> bool:
    return ndim == 2 and isinstance(key, slice) and key == slice(None)
