"""The only module that uses Dask's private names: the layers of a graph and their names, `_meta`, and expressions.

They serve to check the zarr arrays in a user's graph, to let an array remember the source that it was made from, and
to queue a task for any worker.
tests/sources/test_private_names.py lists them, and says which one has moved in a new Dask.
"""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import cloudpickle
import dask.array as da
import numpy as np
import zarr
from dask._task_spec import convert_legacy_graph
from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef

from ridgedask.sources.base import Graph, Source
from ridgedask.sources.request import Use
from ridgedask.sources.zarr.arrays import IndexedArray

ORIGINAL = "original-"
# Dask's names for the layers that move values about, and compute no new ones.
REARRANGING = ("getitem-", "transpose-", "rechunk-", "reshape-", "concatenate-", "stack-", "astype-", "copy-")
# With inline_array=True, a reading layer holds its array itself.
READING = ("from-zarr-", "array-", "open_dataset-")

Wrap = Callable[["zarr.Array[Any]"], IndexedArray]


def add_for_any_worker(graph: Graph, name: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
    """A task that waits for whichever worker is free. Dask would otherwise pile tasks up where their inputs lie."""
    key = graph.new_key(name)
    graph.tasks[key] = Task(key, function, *arguments, _data_producer=True)
    return TaskRef(key)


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


Reopen = Callable[[Use], Source]


class _Origin(MaterializedLayer):
    """A layer that remembers the source of its array. That is for this process only, so it is never pickled."""

    def __init__(self, tasks: Any, source: Source, reopen: Reopen | None) -> None:
        super().__init__(tasks)
        self.source, self.reopen = source, reopen

    def __reduce__(self) -> tuple[Any, ...]:
        return MaterializedLayer, (self.mapping,)


def is_opened(array: Any) -> bool:
    """Whether a Dask array, or a DataArray of one, reads from what was opened before."""
    layers = array.__dask_graph__().layers
    originals = (layer.get(name) for name, layer in layers.items() if name.startswith(ORIGINAL))
    return any(isinstance(each, _Origin | IndexedArray) for each in (*layers.values(), *originals))


def origin_of(array: da.Array) -> _Origin | None:
    """The layer that remembers the source of this very array, if it was made from one."""
    origin = array.dask.layers.get(ORIGINAL + array.name, array.dask.layers.get(array.name))
    return origin if isinstance(origin, _Origin) else None


def plain_zarr_of(array: da.Array) -> "zarr.Array[Any] | None":
    """The zarr array that `from_zarr` was given, unless a getter of the user's own may change its values."""
    original = original_of(array)
    is_plain = isinstance(original, zarr.Array) and array.name.startswith("from-zarr")
    return original if is_plain and original.dtype == array.dtype else None


def sources_in(array: da.Array) -> dict[str, Source]:
    """The sources that a Dask array is computed from, each under the name of the array that was made from it."""
    layers = array.dask.layers.items()
    return {name.removeprefix(ORIGINAL): layer.source for name, layer in layers if isinstance(layer, _Origin)}


def remembering(source: Source, reopen: Reopen | None, array: da.Array) -> da.Array:
    """`array`, which `from_array` made or which has only one layer, with a note of the source that it reads."""
    layers = dict(array.dask.layers)
    name = ORIGINAL + array.name if ORIGINAL + array.name in layers else array.name
    layers[name] = _Origin(dict(layers[name]), source, reopen)
    return da.Array(HighLevelGraph(layers, array.dask.dependencies), array.name, array.chunks, meta=array._meta)


def empty_block(array: Any) -> Any:
    """An empty array of the type that a Dask array's blocks have. Any other array stands for itself."""
    return getattr(array, "_meta", array)


def is_shuffled(frame: Any) -> bool:
    return any("shuffle" in type(step).__name__.lower() for step in frame.optimize(fuse=False).expr.walk())


class Tasks:
    """The tasks of a user's Dask array or DataFrame, from which a pass takes those that it needs."""

    def __init__(self, graph: Any) -> None:
        tasks = dict(graph)
        # The conversion drops the futures of a persisted collection, which must stay to keep its blocks alive.
        self._tasks = tasks | convert_legacy_graph(tasks)

    def copy_to(self, graph: Graph, keys: Iterable[Any]) -> None:
        """Add the tasks with these keys, and all that they depend on."""
        pending = list(keys)
        while pending:
            if (needed := pending.pop()) not in graph.tasks and needed in self._tasks:
                graph.tasks[needed] = self._tasks[needed]
                pending.extend(getattr(self._tasks[needed], "dependencies", ()))
