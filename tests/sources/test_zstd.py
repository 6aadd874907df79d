"""Chunks that are large enough to be decompressed straight into an array."""

import sys

import numcodecs
import numpy as np
import pytest
import zarr

import ridgedask as rd
from ridgedask.sources.buffers import LARGE_BYTES, empty, reusing
from ridgedask.sources.zarr.arrays import StoredArray
from ridgedask.sources.zarr.internals import declared_size
from tests.support.stores import write

VALUES = np.random.default_rng(0).standard_normal((4000, 8))


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    ("size", "expected"), [(100, None), (256, 256), (40_000, 40_000), (70_000, 70_000), (9_000_000, 9_000_000)]
)
def test_the_size_is_read_from_the_header(size, expected):
    assert declared_size(numcodecs.Zstd().encode(np.random.default_rng(0).bytes(size))[:18]) == expected


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "<i8"])
def test_large_chunks_read_right(tmp_path, dtype):
    values = (1000 * VALUES).astype(dtype)
    np.testing.assert_array_equal(rd.open_array(write(tmp_path, values, (3000, 8))).compute(), values)


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: stored[:-100],
        lambda stored: stored + stored,
        lambda stored: numcodecs.Zstd().encode(VALUES[:2000]),
        lambda stored: numcodecs.Zstd().encode(VALUES),
    ],
    ids=["truncated", "doubled", "a smaller chunk", "a larger chunk"],
)
def test_a_chunk_of_another_size_is_corrupt(tmp_path, damage):
    path, chunk = write(tmp_path, VALUES, (3000, 8)), tmp_path / "c" / "0" / "0"
    chunk.write_bytes(damage(chunk.read_bytes()))
    with pytest.raises(rd.StoreError, match=r"Chunk c/0/0 .* is corrupt"):
        rd.open_array(path).compute()


def test_chunks_in_large_files_read_right_on_any_worker(tmp_path, anywhere):
    x = np.random.default_rng(0).standard_normal((100_000, 8))
    path = write(tmp_path, x, (80_000, 8))
    assert (tmp_path / "c" / "0" / "0").stat().st_size > LARGE_BYTES
    np.testing.assert_array_equal(rd.open_array(path).compute(), x)


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems leave this to the allocator.")
def test_a_chunks_memory_is_used_again_only_once_nothing_views_it(tmp_path):
    values = np.random.default_rng(0).random((3, LARGE_BYTES // 4))
    array, spares = StoredArray(zarr.create_array(tmp_path, data=values, chunks=(1, values.shape[1]))), []

    def read(row):
        return array.read_box((slice(row, row + 1), slice(5, values.shape[1])))[0]

    with reusing(spares):
        kept, dropped = read(0), read(1)
        held = list(spares)
        del dropped
        (freed,) = (each for each in spares if each not in held)
        last = read(2)
        assert np.shares_memory(last, np.frombuffer(freed, np.uint8))
        np.testing.assert_array_equal([kept, last], values[::2, 5:])
        assert spares and empty((4 * LARGE_BYTES,)).size and all(len(each) > 3 * LARGE_BYTES for each in spares)
