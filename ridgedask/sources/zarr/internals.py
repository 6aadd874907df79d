"""The only module that uses zarr's private names: its event loop, its buffers, and the inner methods of its codecs.

tests/sources/test_private_names.py lists them, and says which one has moved in a new zarr.
"""

import asyncio
import math
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numcodecs
from zarr.abc.codec import BaseCodec
from zarr.abc.store import Store
from zarr.codecs import BloscCodec, BytesCodec, ZstdCodec
from zarr.codecs._v2 import V2Codec
from zarr.codecs.numcodecs import Blosc
from zarr.core.array_spec import ArrayConfig, ArraySpec
from zarr.core.buffer import Buffer, default_buffer_prototype
from zarr.core.sync import _get_loop, sync
from zarr.storage import WrapperStore

from ridgedask.model import Array
from ridgedask.sources import buffers
from ridgedask.sources.boxes import Index

__all__ = ["Buffer", "default_buffer_prototype", "sync"]


T = TypeVar("T")


class _InlineExecutor(ThreadPoolExecutor):
    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        future: Future[T] = Future()
        # On Python 3.14, awaiting a finished future gives the loop no turn, and it keeps each result until it has one.
        asyncio.get_running_loop().call_soon(future.set_result, function(*arguments, **keywords))
        return future


def run_here(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run on the calling thread. zarr's shared loop and pool would use cores and memory outside the plan."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        loop = asyncio.new_event_loop()
    else:
        return sync(coroutine)
    loop.set_default_executor(_InlineExecutor(1))
    try:
        return loop.run_until_complete(coroutine)
    finally:
        loop.close()


def start_on_zarrs_loop(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """A remote store's connections belong to zarr's own event loop."""
    return asyncio.run_coroutine_threadsafe(coroutine, _get_loop())


async def ensure_open(store: Store) -> None:
    await store._ensure_open()


def innermost(store: Store) -> Store:
    return innermost(store._store) if isinstance(store, WrapperStore) else store


def chunk_spec_of(shape: Index, dtype: Any, fill_value: Any, order: Any) -> ArraySpec:
    config = ArrayConfig.from_dict({"order": order})
    return ArraySpec(shape, dtype, fill_value, config, default_buffer_prototype())


def format_2_codecs(metadata: Any) -> list[Any]:
    return [V2Codec(metadata.filters, metadata.compressor)]


def unwrapped(codecs: Sequence[Any]) -> Sequence[Any]:
    """zarr wraps the filters and the compressor of format 2 as one codec."""
    if isinstance(first := codecs[0], V2Codec):
        return [codec for codec in (*(first.filters or ()), first.compressor) if codec]
    return codecs


def _is_blosc(codecs: Sequence[Any]) -> bool:
    """Whether Blosc is the last codec, and so made the stored bytes."""
    return any(isinstance(last, numcodecs.Blosc | BloscCodec | Blosc) for last in unwrapped(codecs)[-1:])


class Decoder:
    """Codecs undone in turn. zarr's pipeline makes a task for each, which takes longer than decoding a small chunk."""

    def __init__(self, codecs: Sequence[Any], spec: ArraySpec) -> None:
        self._steps, self._is_blosc = [], _is_blosc(codecs)
        for codec in codecs:
            self._steps.append((codec, spec))
            spec = codec.resolve_metadata(spec)

    async def __call__(self, value: Any) -> Array:
        if not len(value):
            raise ValueError("it is empty")
        # Blosc trusts the length in its 16-byte header, and would read on into other memory.
        if self._is_blosc and len(value) < max(16, int.from_bytes(value[12:16].to_bytes(), "little")):
            raise ValueError("it is cut short")
        for codec, spec in reversed(self._steps):
            # A codec defines one method or the other.
            if type(codec).decode is BaseCodec.decode:
                value = await codec._decode_single(value, spec)
            else:
                (value,) = await codec.decode([(value, spec)])
        return value.as_numpy_array()


MAGIC = bytes.fromhex("28b52ffd")


def declared_size(header: bytes) -> int | None:
    """The decompressed size in a frame's first 18 bytes, if it takes two, four or eight of them."""
    if len(header) < 18 or header[:4] != MAGIC or not header[4] >> 6:
        return None
    # A byte for the window, unless the frame is one segment, and a dictionary's number come first.
    start = 5 + (not header[4] & 0x20) + (0, 1, 2, 4)[header[4] & 3]
    length = 2 ** (header[4] >> 6)
    return int.from_bytes(header[start : start + length], "little") + 256 * (length == 2)


class _IntoArray(ZstdCodec):
    """Decompresses zarr's default codec straight into memory that is used again.

    zarr decompresses into `bytes`, whose memory arrives in small pages. Even fresh huge ones take about a third
    off the time to read chunks of 32 MB or more.
    """

    async def _decode_single(self, chunk_bytes: Buffer, chunk_spec: ArraySpec) -> Buffer:
        stored = chunk_bytes.as_numpy_array()
        size = math.prod(chunk_spec.shape) * chunk_spec.dtype.to_native_dtype().itemsize
        # A shorter frame would leave the rest of the array unwritten, with no error.
        if declared_size(stored[:18].tobytes()) != size:
            return await super()._decode_single(chunk_bytes, chunk_spec)
        values = buffers.empty((size,))
        numcodecs.Zstd().decode(stored, values)
        return chunk_spec.prototype.buffer.from_array_like(values)


def with_faster_zstd(codecs: Sequence[Any]) -> Sequence[Any]:
    if [type(codec) for codec in codecs[:2]] == [BytesCodec, ZstdCodec]:
        return [codecs[0], _IntoArray(), *codecs[2:]]
    return codecs
