"""Fetch and decode the chunks of a zarr array one by one, so that a missing or damaged one is seen.

zarr's own indexing reads a missing chunk as the fill value, and names no chunk in its errors.
"""

import asyncio
import math
from collections.abc import AsyncGenerator
from concurrent.futures import Future
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.codecs import ShardingCodec
from zarr.dtype import UInt64

from ridgedask.errors import StoreError
from ridgedask.model import Array
from ridgedask.sources.boxes import Index
from ridgedask.sources.failures import UnreadableError, describe, retried_async
from ridgedask.sources.zarr.internals import (
    Buffer,
    Decoder,
    chunk_spec_of,
    format_2_codecs,
    start_on_zarrs_loop,
    unwrapped,
    with_faster_zstd,
)
from ridgedask.sources.zarr.stores import rectilinear

ABSENT = 2**64 - 1
# Codecs that give a view of their input, and those that decompress in pieces and then join them.
VIEWING, JOINING = {"bytes", "transpose", "crc32c"}, {"gzip", "zlib", "bz2", "lzma"}


class Chunks:
    """The chunks of one array, which for a sharded array are those inside the shards."""

    def __init__(self, array: "zarr.Array[Any]", name: str) -> None:
        metadata: Any = array.metadata
        self._metadata, self._store, self._name = metadata, array.store, name
        self._prefix = f"{array.path}/" if array.path else ""
        # s3fs asks for an object's size first, which doubles the wait, unless it is given a range.
        is_s3 = "s3" in getattr(getattr(array.store, "fs", None), "protocol", ())
        self._whole = OffsetByteRequest(0) if is_s3 else None
        self._sharding: ShardingCodec | None = None
        self._shard_tables: dict[str, asyncio.Future[Array | None]] = {}
        if metadata.zarr_format == 3 and not hasattr(metadata.chunk_grid, "chunk_shape"):
            raise rectilinear(name)
        self.shape: Index = array.shards or array.chunks
        codecs: Any
        if metadata.zarr_format == 2:
            codecs, order = format_2_codecs(metadata), metadata.order
        else:
            codecs, order = metadata.codecs, "C"
            if len(codecs) == 1 and isinstance(codecs[0], ShardingCodec):
                self._sharding = codecs[0]
                self._per_shard = tuple(np.floor_divide(self.shape, codecs[0].chunk_shape).tolist())
                codecs, self.shape = list(codecs[0].codecs), codecs[0].chunk_shape
            elif any(isinstance(codec, ShardingCodec) for codec in codecs):
                self.shape = metadata.chunk_grid.chunk_shape
        self._spec = chunk_spec_of(self.shape, metadata.dtype, metadata.fill_value, order)
        self._codecs, self._decoder = codecs, Decoder(with_faster_zstd(codecs), self._spec)

    @property
    def copies(self) -> int:
        """What decoding a chunk takes, in chunks: the stored bytes, and a codec's input and output."""
        names = [
            codec.codec_id if self._metadata.zarr_format == 2 else codec.to_dict()["name"].removeprefix("numcodecs.")
            for codec in unwrapped(self._codecs)
        ]
        if JOINING.intersection(names):
            return 4
        return 3 if sum(name not in VIEWING for name in names) > 1 else 2

    def key(self, index: Index) -> str:
        """The name of the file that holds a chunk."""
        if self._sharding is not None:
            index = tuple(each // count for each, count in zip(index, self._per_shard, strict=True))
        return str(self._metadata.encode_chunk_key(index))

    def label(self, index: Index) -> str:
        return self.key(index) if self._sharding is None else f"{index} in shard {self.key(index)}"

    async def _get(self, key: str, byte_range: ByteRequest | None = None) -> Buffer | None:
        try:
            return await retried_async(lambda: self._store.get(self._prefix + key, self._spec.prototype, byte_range))
        except MemoryError:
            raise
        except Exception as error:  # each file system has its own exceptions
            raise UnreadableError(f"Cannot read chunk {key} of {self._name}. {describe(error)}") from None

    async def document(self) -> bytes:
        """The array's metadata, as it is stored now. Empty if there is none."""
        has_attributes = bool(self._metadata.attributes)
        names = [".zarray", ".zattrs"][: 1 + has_attributes] if self._metadata.zarr_format == 2 else ["zarr.json"]
        files = await asyncio.gather(*(self._get(name, self._whole) for name in names))
        return b"".join(each.to_bytes() for each in files if each is not None)

    async def _get_part(self, key: str, byte_range: ByteRequest, size: int) -> Buffer | None:
        """fsspec passes on the whole file from a server that ignores ranges, and less than was asked at its end."""
        stored = await self._get(key, byte_range)
        if stored is None or len(stored) == size:
            return stored
        if len(stored) > size:
            raise StoreError(
                f"The server of {self._name} ignores requests for a range of bytes, which shards need. Use another "
                "server, or download the store."
            )
        raise self._corrupt(f"Shard {key}", "it is cut short")

    async def fetch_one(self, index: Index) -> Buffer | None:
        """The stored bytes of a chunk, or None where it is absent."""
        if self._sharding is None:
            return await self._get(self.key(index), self._whole)
        return await self._inner(index, await self._known_table(self.key(index)))

    async def _known_table(self, key: str) -> Array | None:
        """Chunks of one shard that are fetched together wait for the same table."""
        if key not in self._shard_tables:
            self._shard_tables[key] = asyncio.ensure_future(self._table(key))
        return await self._shard_tables[key]

    async def misnamed(self, absent: list[Index]) -> tuple[str, str] | None:
        """The key of an absent chunk and the name it has instead. Old format 2 stores do not state their separator."""
        if self._metadata.zarr_format != 2 or len(self.shape) < 2:
            return None
        keys = [(key, key.translate(str.maketrans("./", "/."))) for key in map(self.key, absent)]
        found = await asyncio.gather(*(self._get(other, RangeByteRequest(0, 1)) for _, other in keys))
        return next((pair for pair, stored in zip(keys, found, strict=True) if stored is not None), None)

    async def _table(self, key: str) -> Array | None:
        """A shard's index: the offset and length of each chunk in it."""
        assert self._sharding is not None
        spec = chunk_spec_of((*self._per_shard, 2), UInt64(endianness="little"), ABSENT, "C")
        codecs, size = self._sharding.index_codecs, 8 * math.prod(spec.shape)
        for codec in codecs:
            size = codec.compute_encoded_size(size, spec)
        at_start = getattr(self._sharding.index_location, "value", self._sharding.index_location) == "start"
        stored = await self._get_part(key, RangeByteRequest(0, size) if at_start else SuffixByteRequest(size), size)
        return (
            None if stored is None else await self._decode(Decoder(codecs, spec), stored, f"The index of shard {key}")
        )

    async def _inner(self, index: Index, table: Array | None) -> Buffer | None:
        if table is None:
            return None
        offset, length = table[tuple(np.mod(index, self._per_shard))].tolist()
        if offset == ABSENT:
            return None
        if (stored := await self._get_part(self.key(index), RangeByteRequest(offset, offset + length), length)) is None:
            raise StoreError(f"Shard {self.key(index)} of {self._name} was removed while it was being read.")
        return stored

    async def decode(self, index: Index, stored: Buffer) -> Array:
        return await self._decode(self._decoder, stored, f"Chunk {self.label(index)}")

    async def _decode(self, decoder: Decoder, stored: Buffer, what: str) -> Array:
        try:
            return await decoder(stored)
        except MemoryError:
            raise
        except Exception as error:  # each codec has its own exceptions
            raise self._corrupt(what, describe(error)) from None

    def _corrupt(self, what: str, how: str) -> StoreError:
        return StoreError(f"{what} of {self._name} is corrupt ({how}). Restore it from a copy, or write it again.")


MOST_IN_FLIGHT, MOST_BYTES_IN_FLIGHT = 64, 128 * 2**20
Pending = dict[Index, Future[Any]]


def depth_for(box_bytes: int, chunk_bytes: int) -> int:
    """How many chunks to fetch besides the one in use: no more than the box itself takes.

    A plan that is short of memory asks for smaller boxes, and so has fewer reads in flight.
    """
    return min(min(box_bytes, MOST_BYTES_IN_FLIGHT) // max(chunk_bytes, 1), MOST_IN_FLIGHT)


async def fetched(
    chunks: Chunks, wanted: list[Index], ahead: list[Index], depth: int, pending: Pending
) -> AsyncGenerator[tuple[Index, Any], None]:
    """The stored bytes of each wanted chunk. `pending` brings fetches that have begun, and keeps those of `ahead`."""
    order = [*wanted, *ahead[:depth]]
    for stale in pending.keys() - set(order):
        del pending[stale]
    for position, index in enumerate(wanted):
        # On Python 3.14 the loop keeps a chunk that had already arrived until its next turn.
        await asyncio.sleep(0)
        for upcoming in order[position : position + depth + 1]:
            if upcoming not in pending:
                pending[upcoming] = start_on_zarrs_loop(chunks.fetch_one(upcoming))
        yield index, await asyncio.wrap_future(pending.pop(index))
