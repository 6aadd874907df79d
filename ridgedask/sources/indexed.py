"""A stored array that is indexed as zarr's own is, so that it can take its place in a Dask graph."""

import itertools
from typing import Any, Self

import numpy as np

from ridgedask.model import Array
from ridgedask.sources.stored import StoredArray


class IndexedArray(StoredArray):
    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __dask_tokenize__(self) -> object:
        return id(self)

    def bounded(self, selection: Any) -> tuple[Array, list[Any]]:
        """The box that bounds some slices, integers and lists, and the same selection within it."""
        selection = selection if isinstance(selection, tuple) else (selection,)
        box, rest = [], []
        for length, part in itertools.zip_longest(self.shape, selection, fillvalue=slice(None)):
            assert isinstance(length, int)
            picked: Any = range(length)[part] if isinstance(part, slice) else np.asarray(part, np.intp) % length
            ends = np.array([*picked[:1], *picked[-1:]]) if isinstance(picked, range) else picked
            first, stop = (int(ends.min()), int(ends.max()) + 1) if ends.size else (0, 0)
            box.append(slice(first, stop))
            rest.append(slice(None, None, picked.step) if isinstance(picked, range) else picked - first)
        return self.read_box(tuple(box)), rest

    def __getitem__(self, selection: Any) -> Array:
        values, rest = self.bounded(selection)
        return values[tuple(rest)]

    # xarray reads through zarr's two other ways of indexing as well.
    @property
    def vindex(self) -> Self:
        return self

    @property
    def oindex(self) -> "_AxisByAxis":
        return _AxisByAxis(self)


class _AxisByAxis:
    def __init__(self, stored: IndexedArray) -> None:
        self._stored = stored

    def __getitem__(self, selection: Any) -> Array:
        values, rest = self._stored.bounded(selection)
        for axis in reversed(range(len(rest))):
            values = values[(*[slice(None)] * axis, rest[axis])]
        return values
