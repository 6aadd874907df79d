"""The rows that `open_array` or `align` keeps."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.planning.layout import Layout
from ridgedask.sources.base import Graph, Origins, Source
from ridgedask.sources.facade import as_dask
from ridgedask.sources.labels.samples import Ids, Samples
from ridgedask.sources.lazy import DaskSource
from ridgedask.sources.memory import Patch
from ridgedask.sources.subsets import Mask, RowSubset
from ridgedask.sources.views import RowRange

# Rows that `align` reorders are gathered in memory if they take no more than this, or no more than their IDs do.
HELD_BYTES, HELD_ROW_BYTES = 2**27, 32


def _flat(rows: Any) -> Array:
    if isinstance(rows, tuple):
        raise InputError("rows is a tuple. Give slice(start, stop) for a range, or a list for single rows.")
    with suppress(ValueError):  # a ragged list
        found = np.asarray(rows)
        if found.ndim == 1 and (not found.size or found.dtype.kind in "biu"):
            return found
    raise InputError("rows must be a slice, a 1-D boolean mask or 1-D integer indices, or for a table a dict.")


def selection_of(rows: Any, count: int) -> Any:
    if isinstance(rows, slice):
        try:
            picked = range(count)[rows]
        except (TypeError, ValueError):
            raise InputError(f"rows={rows} must hold whole numbers, and a step other than 0.") from None
        selection: Any = slice(picked.start, picked.stop, 1) if picked.step == 1 else rows
    else:
        picked = selection = _flat(rows)  # type: ignore[assignment]
        if selection.dtype == bool:
            if len(selection) != count:
                raise InputError(f"The mask has {len(selection):,} entries, but the array has {count:,} rows.")
            picked = selection = np.flatnonzero(selection)  # type: ignore[assignment]
        if selection.size and not -count <= selection.min() <= selection.max() < count:
            raise InputError(f"rows has indices outside the array's {count:,} rows.")
    if not len(picked):
        raise InputError(f"rows selects none of the array's {count:,} rows.")
    return selection


class Reordered(DaskSource):
    """Rows that are repeated or out of order, which Dask's own tasks gather."""

    def __init__(self, inner: Source, rows: Any) -> None:
        super().__init__(as_dask(inner)[rows], inner.name)
        self._inner, self._rows, self.schema = inner, rows, inner.schema
        self.samples = inner.samples and inner.samples.picked(rows, self.shape[0])

    def origins(self) -> Origins:
        return {"of": self._inner, "rows": np.arange(self._inner.shape[0], dtype=np.int64)[self._rows]}


def selected(source: Source, rows: Any) -> Source:
    """Rows that keep their order are still read straight from the source. Others go through Dask."""
    selection = selection_of(rows, source.shape[0])
    if isinstance(selection, slice) and selection.step == 1:
        return RowRange(source, selection)
    mask = _as_mask(selection, source.shape[0])
    return Reordered(source, selection) if mask is None else RowSubset(source, Mask(mask))


class _Gathered(Source):
    """Rows out of order, read once when they are first needed, and then held."""

    is_local = True

    def __init__(self, inner: Source, rows: Array) -> None:
        self._inner, self._rows, self.name, self.dtype = inner, rows, inner.name, inner.dtype
        self.is_vector, self.schema = inner.is_vector, inner.schema
        self.samples = inner.samples and inner.samples.picked(rows, len(rows))
        self.layout = Layout.in_memory((len(rows), inner.shape[1]), inner.dtype.itemsize)

    @cached_property
    def _values(self) -> Array:
        whole = as_dask(self._inner).compute(scheduler="threads" if self._inner.is_local else None)
        return np.asarray(whole.reshape(self._inner.shape)[self._rows])

    def origins(self) -> Origins:
        return {"of": self._inner, "rows": self._rows}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Patch:
        return Patch(self._values[rows, columns], rows.start, columns.start)


@dataclass(frozen=True)
class Alignment:
    """The `rows` of an input that hold the samples `ids`, and the number of its others."""

    rows: Array
    lost: int
    ids: Ids

    def applied(self, source: Source) -> Source:
        """Rows in their own order are read straight from the source."""
        (count, width), is_in_order = source.shape, bool((np.diff(self.rows) > 0).all())
        is_small = width * source.dtype.itemsize <= max(HELD_BYTES // count, HELD_ROW_BYTES)
        if is_in_order:
            kept = selected(source, slice(0, count) if len(self.rows) == count else self.rows)
            kept.name = source.name
        else:
            kept = _Gathered(source, self.rows) if is_small else Reordered(source, self.rows)
        samples = kept.samples or Samples()
        lost = {"": self.lost + samples.lost.get("", 0)}
        kept.samples = replace(samples, ids=self.ids, columns=(), is_pandas=False, lost=lost)
        return kept


def _as_mask(selection: Any, count: int) -> Any:
    is_slice = isinstance(selection, slice)
    if selection.indices(count)[2] < 0 if is_slice else (np.diff(selection.astype(np.intp) % count) <= 0).any():
        return None
    mask = np.zeros(count, bool)
    mask[selection] = True
    return mask
