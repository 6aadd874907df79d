"""Decompress zarr's default codec straight into a NumPy array.

zarr decompresses into `bytes`, whose memory arrives in small pages. NumPy asks for huge ones, which
takes about a third off the time to read chunks of 32 MB or more.
"""

import math
from collections.abc import Sequence
from typing import Any

import numcodecs
import numpy as np
from zarr.codecs import BytesCodec, ZstdCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer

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
    async def _decode_single(self, chunk_bytes: Buffer, chunk_spec: ArraySpec) -> Buffer:
        stored = chunk_bytes.as_numpy_array()
        size = math.prod(chunk_spec.shape) * chunk_spec.dtype.to_native_dtype().itemsize
        # A shorter frame would leave the rest of the array unwritten, with no error.
        if declared_size(stored[:18].tobytes()) != size:
            return await super()._decode_single(chunk_bytes, chunk_spec)
        values = np.empty(size, np.uint8)
        numcodecs.Zstd().decode(stored, values)
        return chunk_spec.prototype.buffer.from_array_like(values)


def with_faster_zstd(codecs: Sequence[Any]) -> Sequence[Any]:
    if [type(codec) for codec in codecs[:2]] == [BytesCodec, ZstdCodec]:
        return [codecs[0], _IntoArray(), *codecs[2:]]
    return codecs
