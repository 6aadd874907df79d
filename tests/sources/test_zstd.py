"""Chunks that are large enough to be decompressed straight into an array."""

import numcodecs
import numpy as np
import pytest

import ridgedask as rd
from ridgedask.sources.zarr.internals import declared_size
from ridgedask.sources.zarr.stores import LARGE_FILE_BYTES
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
    assert (tmp_path / "c" / "0" / "0").stat().st_size > LARGE_FILE_BYTES
    np.testing.assert_array_equal(rd.open_array(path).compute(), x)
