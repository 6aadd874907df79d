"""Stored bytes that are fewer, or more, than the codec or the shard's index expects."""

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec
from zarr.codecs.numcodecs import Blosc
from zarr.storage import LocalStore, WrapperStore

import ridgedask as rd
from tests.support.stores import write

VALUES = np.random.default_rng(0).standard_normal((400, 8))
# At level 0, as for data that does not compress, Blosc copies the bytes without looking at them.
BLOSC = {
    "format 2": lambda: {"zarr_format": 2, "compressors": numcodecs.Blosc(clevel=0)},
    "a filter": lambda: {"zarr_format": 2, "filters": [numcodecs.Blosc(clevel=0)], "compressors": None},
    "format 3": lambda: {"compressors": BloscCodec(clevel=0)},
    "numcodecs": lambda: {"compressors": Blosc(clevel=0)},
    "a shard": lambda: {"compressors": BloscCodec(clevel=0), "shards": {"shape": (400, 8), "index_location": "start"}},
}


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.filterwarnings("ignore:Numcodecs codecs are not in the Zarr")
@pytest.mark.parametrize("kind", BLOSC)
def test_a_blosc_chunk_that_is_cut_short_is_corrupt(kind, tmp_path):
    path = write(tmp_path, VALUES, **BLOSC[kind]())
    np.testing.assert_array_equal(rd.open_array(path).compute(), VALUES)
    (chunk,) = (each for each in tmp_path.rglob("0*") if each.is_file())
    stored = chunk.read_bytes()
    for length in (len(stored) - 1, len(stored) // 2, 5):
        chunk.write_bytes(stored[:length])
        with pytest.raises(rd.StoreError, match=r"0 of .* is corrupt .*cut short"):
            rd.open_array(path).compute()


class IgnoringRanges(WrapperStore):
    """What fsspec makes of a server such as Python's http.server."""

    async def get(self, key, prototype, byte_range=None):
        return await super().get(key, prototype)


def test_shards_on_a_server_that_ignores_ranges_are_not_called_corrupt(tmp_path):
    store = IgnoringRanges(LocalStore(write(tmp_path, VALUES, (100, 8), shards=(400, 8))))
    with pytest.raises(rd.StoreError, match="ignores requests for a range"):
        rd.open_array(zarr.open_array(store)).compute()
