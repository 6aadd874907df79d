"""A task reads a shard's index once, and never uses one from an earlier run."""

import numpy as np
import zarr
from zarr.storage import LocalStore

from ridgedask.sources.opening import open_source
from tests.support.stores import CountingStore, write


def test_panels_share_an_index_but_a_new_run_reads_it_again(problem, tmp_path):
    x, columns = problem[0].round(), slice(0, 8)
    store = CountingStore(LocalStore(write(tmp_path / "x", x, (10, 8), shards=(60, 8))))
    reader = open_source(zarr.open_array(store), "X").standalone_reader(slice(0, 60), columns)
    panels = [reader.read(slice(first, first + 10), columns) for first in range(0, 60, 10)]
    np.testing.assert_array_equal(np.vstack(panels), x)
    assert store.reads.total() == 6 + 1
    reader.read(slice(0, 10), columns)
    # These values compress less, so each chunk moves within the shard.
    zarr.open_array(tmp_path / "x", mode="r+")[...] = problem[0]
    np.testing.assert_array_equal(reader.read(slice(0, 60), columns), problem[0])
