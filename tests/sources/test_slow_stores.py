"""Stores whose reads take time, or fail."""

import asyncio

import dask
import numpy as np
import pytest
import zarr
from zarr.storage import LocalStore

import ridgedask as rd
from ridgedask.sources import failures
from ridgedask.sources.opening import open_source
from tests.support.checks import assert_exact, wait_until
from tests.support.reference import random_problem
from tests.support.stores import CountingStore, write


class Distant(CountingStore):
    """Chunk c/1/0 fails its first `failures` reads. `most` is the most reads that were ever in flight."""

    failures, error, waiting, most = 0, ConnectionResetError, 0, 0

    async def note_read(self, key):
        await super().note_read(key)
        if key == "c/1/0" and self.reads[key] <= self.failures:
            raise self.error("the line dropped")
        self.waiting += 1
        self.most = max(self.most, self.waiting)
        await asyncio.sleep(0.02)
        self.waiting -= 1


def distant(path, values, chunks, **options):
    array = zarr.open_array(Distant(LocalStore(write(path, values, chunks, **options))))
    return array, array.store


def test_a_passing_error_is_retried(problem, tmp_path, no_pauses):
    x, store = distant(tmp_path / "x", problem[0], (15, 4))
    store.failures = len(failures.PAUSES)
    assert_exact(rd.Ridge().fit(x, problem[1]), *problem)
    assert store.reads.pop("c/1/0") == 4 and set(store.reads.values()) == {1}


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(("error", "attempts"), [(ConnectionResetError, 4), (TimeoutError, 4), (PermissionError, 1)])
def test_a_lasting_error_names_the_chunk(error, attempts, problem, tmp_path, no_pauses):
    x, store = distant(tmp_path / "x", problem[0], (15, 4))
    store.failures, store.error = 99, error
    with pytest.raises(rd.StoreError, match=f"Cannot read chunk c/1/0 of .*{error.__name__}"):
        rd.Ridge().fit(rd.open_array(x, missing_chunks="fill"), problem[1])
    assert store.reads["c/1/0"] == attempts


@pytest.mark.slow
def test_a_tight_limit_has_fewer_reads_in_flight(tmp_path):
    (x, y), most = random_problem(8000, 20), {}
    for limit in ("1GiB", "400KiB"):
        stored, store = distant(tmp_path / limit, x, (250, 20))
        with dask.config.set(num_workers=1):
            assert_exact(rd.Ridge(memory_limit=limit).fit(stored, y), x, y)
        assert set(store.reads.values()) == {1}
        most[limit] = store.most
    assert most["400KiB"] <= 4 and most["1GiB"] >= 16


def test_the_next_panel_is_fetched_while_this_one_is_used(problem, tmp_path):
    x, store = distant(tmp_path / "x", problem[0], (15, 8))
    reader = open_source(x, "X").standalone_reader(slice(0, 45), slice(0, 8))
    for panel, begun in enumerate([2, 3, 3]):
        rows = slice(15 * panel, 15 * panel + 15)
        np.testing.assert_array_equal(reader.read(rows, slice(0, 8)), problem[0][rows])
        wait_until(lambda begun=begun: store.reads.total() == begun)
