"""The zarr arrays inside a user's Dask graph, which zarr itself would read with no checks."""

import io
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle
import dask.array as da
import numpy as np
import zarr
from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from ridgedask.sources.indexed import IndexedArray

ORIGINAL = "original-"
# Dask's names for the layers that move values about, and compute no new ones.
REARRANGING = ("getitem-", "transpose-", "rechunk-", "reshape-", "concatenate-", "stack-", "astype-", "copy-")
# With inline_array=True, a reading layer holds its array itself.
READING = ("from-zarr-", "array-", "open_dataset-")

Wrap = Callable[["zarr.Array[Any]"], IndexedArray]


def original_of(array: da.Array) -> Any:
    """What `from_array` wrapped to make this very array, if it did."""
    key = ORIGINAL + array.name
    return array.dask.layers[key][key] if key in array.dask.layers else None


def _undecoded(array: da.Array) -> set[str]:
    """The layers whose values reach the result as they are, so that nothing can have decoded them."""
    found, pending = set(), [array.name]
    while pending:
        name = pending.pop()
        if name not in found and (name.startswith(REARRANGING) or ORIGINAL + name in array.dask.layers):
            pending.extend(array.dask.dependencies.get(name, ()))
        found.add(name)
    return found


def _substituted(holder: Any, wrap: Wrap) -> Any:
    """A copy of `holder` with each zarr array in it wrapped. Pickling finds them at any depth."""
    kept: list[Any] = []

    class Taker(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if not isinstance(value, zarr.Array | np.ndarray | IndexedArray):
                return None
            kept.append(value)
            return len(kept) - 1

    class Giver(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return wrap(kept[index]) if isinstance(kept[index], zarr.Array) else kept[index]

    stream = io.BytesIO()
    try:
        Taker(stream).dump(holder)
    except (TypeError, pickle.PicklingError):  # an open file or a lock, so a reader of another format
        return holder
    has_store = any(isinstance(each, zarr.Array) for each in kept)
    return Giver(io.BytesIO(stream.getvalue())).load() if has_store else holder


def with_checked_stores(array: da.Array, missing_chunks: str = "warn", masked: tuple[float, ...] = ()) -> da.Array:
    """The same array, with the zarr arrays that Dask or xarray put in its graph read through the checks."""

    def encoded(store: "zarr.Array[Any]") -> IndexedArray:
        return IndexedArray(store, missing_chunks=missing_chunks)

    def plain(store: "zarr.Array[Any]") -> IndexedArray:
        return encoded(store).as_plain_values(masked)

    layers, undecoded = dict(array.dask.layers), _undecoded(array)
    for name, layer in array.dask.layers.items():
        wrap = plain if name in undecoded and "open_dataset-" not in name else encoded
        if name.startswith(ORIGINAL) and isinstance(layer[name], zarr.Array):
            layers[name] = MaterializedLayer({name: wrap(layer[name])})
        elif name.startswith(ORIGINAL) and type(layer[name]).__module__.startswith("xarray."):
            layers[name] = MaterializedLayer({name: _substituted(layer[name], encoded)})
        elif name.startswith(READING) and isinstance(layer, Blockwise) and not array.dask.dependencies[name]:
            layers[name] = _substituted(layer, wrap)
    return da.Array(HighLevelGraph(layers, array.dask.dependencies), array.name, array.chunks, meta=array._meta)
