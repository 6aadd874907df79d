"""Sources as Dask arrays, which remember what they present."""

import uuid
from collections.abc import Callable
from itertools import product
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task

from ridgedask.model import Array
from ridgedask.planning.layout import between
from ridgedask.sources.base import Graph, Reader, Source
from ridgedask.sources.embedded import ORIGINAL, original_of
from ridgedask.sources.indexed import IndexedArray
from ridgedask.sources.request import Use

Reopen = Callable[[Use], Source]


class _Origin(MaterializedLayer):
    """A layer that remembers the source of its array. That is for this process only, so it is never pickled."""

    def __init__(self, tasks: Any, source: Source, reopen: Reopen | None) -> None:
        super().__init__(tasks)
        self.source, self.reopen = source, reopen

    def __reduce__(self) -> tuple[Any, ...]:
        return MaterializedLayer, (self.mapping,)


def wrapped_by(array: da.Array, use: Use) -> Any:
    """The source or zarr array that `array` presents unchanged, if there is one."""
    layers = array.dask.layers
    origin = layers.get(ORIGINAL + array.name, layers.get(array.name))
    if isinstance(origin, _Origin):
        # Which axis holds the samples, and the order of the columns, may depend on the model or on X.
        return origin.source if origin.reopen is None else origin.reopen(use)
    original = original_of(array)
    if isinstance(original, _Facade):
        return original.source
    # from_zarr is untouched only if no getter of the user's own stands between.
    is_plain = isinstance(original, zarr.Array) and array.name.startswith("from-zarr")
    return original if is_plain and original.dtype == array.dtype else None


def is_opened(array: Any) -> bool:
    """Whether a Dask array, or a DataArray of one, reads from what was opened before."""
    layers = array.__dask_graph__().layers
    originals = (layer.get(name) for name, layer in layers.items() if name.startswith(ORIGINAL))
    return any(isinstance(each, _Origin | IndexedArray) for each in (*layers.values(), *originals))


def sources_in(array: da.Array) -> list[Source]:
    """Those that a Dask array is computed from."""
    return [layer.source for layer in array.dask.layers.values() if isinstance(layer, _Origin)]


class _Facade:
    """What `from_array` needs of a source whose windows depend on no other task."""

    def __init__(self, source: Source) -> None:
        self.source, self.dtype = source, source.dtype
        self.shape = source.shape[: 1 if source.is_vector else 2]
        self.ndim = len(self.shape)

    def __dask_tokenize__(self) -> object:
        return id(self)


def _read_window(reader: Reader, rows: slice, columns: slice, dtype: Any, ndim: int) -> Array:
    values = reader.read(rows, columns)
    return values.astype(dtype, copy=False).reshape(values.shape[:ndim])


def _read_block(facade: _Facade, box: tuple[slice, ...]) -> Array:
    rows, columns = (*box, slice(0, 1))[:2]
    if rows.start == rows.stop or columns.start == columns.stop:
        return np.empty([span.stop - span.start for span in box], facade.dtype)
    return _read_window(facade.source.standalone_reader(rows, columns), rows, columns, facade.dtype, facade.ndim)


def as_dask(source: Source, reopen: Reopen | None = None) -> da.Array:
    """A source as a Dask array, with a block for each chunk. `reopen` opens the same input for another use."""
    facade, name = _Facade(source), f"open-array-{uuid.uuid4().hex}"
    chunks = tuple(tuple(np.diff(edges).tolist()) or (0,) for edges in source.layout.edges[: facade.ndim])
    meta = np.empty((0,) * facade.ndim, source.dtype)
    if source.layout.access == "graph" and all(source.shape):
        graph = Graph()
        for (i, rows), (j, columns) in product(*(enumerate(between(edges)) for edges in source.layout.edges)):
            key, window = (name, i, j)[: 1 + facade.ndim], source.window(rows, columns, graph)
            graph.tasks[key] = Task(key, _read_window, window, rows, columns, source.dtype, facade.ndim)
        layers, dependencies = {name: _Origin(graph.tasks, source, reopen)}, {name: set[str]()}
        return da.Array(HighLevelGraph(layers, dependencies), name, chunks, meta=meta)
    whole = da.from_array(facade, chunks, name=name, getitem=_read_block, meta=meta).dask
    layers = dict(whole.layers) | {ORIGINAL + name: _Origin({ORIGINAL + name: facade}, source, reopen)}
    return da.Array(HighLevelGraph(layers, whole.dependencies), name, chunks, meta=meta)
