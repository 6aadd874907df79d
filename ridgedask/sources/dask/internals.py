"""The zarr arrays inside a user's Dask graph, which zarr itself would read with no checks."""

import io
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import dask.array as da
import numpy as np
import zarr
from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from ridgedask.sources.zarr.arrays import IndexedArray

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


def _taken_apart(holder: Any) -> tuple[bytes, list[Any]]:
    """`holder` less the arrays in it, and those arrays. Pickling finds them at any depth."""
    kept: list[Any] = []

    class Taker(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if not isinstance(value, zarr.Array | np.ndarray | IndexedArray):
                return None
            kept.append(value)
            return len(kept) - 1

    stream = io.BytesIO()
    try:
        Taker(stream).dump(holder)
    except (TypeError, pickle.PicklingError):  # an open file or a lock, so a reader of another format
        return b"", []
    return stream.getvalue(), kept


def _substituted(holder: Any, wrap: Wrap) -> Any:
    """A copy of `holder` with each zarr array in it wrapped."""
    rest, kept = _taken_apart(holder)

    class Giver(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return wrap(kept[index]) if isinstance(kept[index], zarr.Array) else kept[index]

    has_store = any(isinstance(each, zarr.Array) for each in kept)
    return Giver(io.BytesIO(rest)).load() if has_store else holder


def _holders(array: da.Array) -> Iterator[tuple[str, Any]]:
    """The layers in which Dask or xarray may have put a zarr array, each with what would hold it."""
    for name, layer in array.dask.layers.items():
        if name.startswith(ORIGINAL):
            if isinstance(layer[name], zarr.Array | IndexedArray) or type(layer[name]).__module__.startswith("xarray."):
                yield name, layer[name]
        elif name.startswith(READING) and isinstance(layer, Blockwise) and not array.dask.dependencies[name]:
            yield name, layer


def stores_in(array: da.Array) -> list[str]:
    """The names of the zarr arrays that a Dask array is computed from."""
    holders = (holder for _, holder in _holders(with_checked_stores(array)))
    return [each.name for holder in holders for each in _taken_apart(holder)[1] if isinstance(each, IndexedArray)]


def with_checked_stores(array: da.Array, missing_chunks: str = "warn", masked: tuple[float, ...] = ()) -> da.Array:
    """The same array, with the zarr arrays that Dask or xarray put in its graph read through the checks."""

    def encoded(store: "zarr.Array[Any]") -> IndexedArray:
        return IndexedArray(store, missing_chunks=missing_chunks)

    def plain(store: "zarr.Array[Any]") -> IndexedArray:
        return encoded(store).as_plain_values(masked)

    layers, undecoded = dict(array.dask.layers), _undecoded(array)
    for name, holder in _holders(array):
        is_decoded = "open_dataset-" in name or type(holder).__module__.startswith("xarray.")
        checked = _substituted(holder, plain if name in undecoded and not is_decoded else encoded)
        layers[name] = MaterializedLayer({name: checked}) if name.startswith(ORIGINAL) else checked
    return da.Array(HighLevelGraph(layers, array.dask.dependencies), array.name, array.chunks, meta=array._meta)
