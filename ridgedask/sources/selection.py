"""The rows that `open_array` keeps."""

from contextlib import suppress
from typing import Any

import numpy as np

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.sources.arrays.grid import samples_of, with_samples
from ridgedask.sources.base import Origins, Source
from ridgedask.sources.facade import as_dask
from ridgedask.sources.lazy import DaskSource
from ridgedask.sources.subsets import Mask, RowSubset
from ridgedask.sources.views import RowRange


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
        self._inner, self._rows = inner, rows

    def origins(self) -> Origins:
        return {"of": self._inner, "rows": np.arange(self._inner.shape[0], dtype=np.int64)[self._rows]}


def selected(source: Source, rows: Any) -> Source:
    """Rows that keep their order are still read straight from the source. Others go through Dask."""
    selection = selection_of(rows, source.shape[0])
    kept: Source
    if isinstance(selection, slice) and selection.step == 1:
        kept = RowRange(source, selection)
    elif (mask := _as_mask(selection, source.shape[0])) is not None:
        kept = RowSubset(source, Mask(mask))
    else:
        kept = Reordered(source, selection)
    samples = samples_of(source.schema)
    kept.schema = with_samples(source.schema, samples and samples.picked(selection))
    return kept


def _as_mask(selection: Any, count: int) -> Any:
    is_slice = isinstance(selection, slice)
    if selection.indices(count)[2] < 0 if is_slice else (np.diff(selection.astype(np.intp) % count) <= 0).any():
        return None
    mask = np.zeros(count, bool)
    mask[selection] = True
    return mask
