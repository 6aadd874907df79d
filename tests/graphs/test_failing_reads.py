"""Reads that fail inside worker processes."""

import os

import pytest
import zarr
from zarr.storage import LocalStore, WrapperStore

import ridgedask as rd
from ridgedask.sources.failures import PAUSES
from tests.support.checks import assert_exact
from tests.support.reference import random_problem
from tests.support.stores import write


class Flaky(WrapperStore):
    """Chunk c/1/0 fails its first `failures` reads. A file lists the process of each attempt."""

    def __init__(self, store, attempts, failures):
        super().__init__(store)
        self.attempts, self.failures = attempts, failures

    def _with_store(self, store):
        return Flaky(store, self.attempts, self.failures)

    async def get(self, key, prototype, byte_range=None):
        if key == "c/1/0":
            with self.attempts.open("a") as file:
                print(os.getpid(), file=file)
            if len(self.attempts.read_text().split()) <= self.failures:
                raise ConnectionResetError("the line dropped")
        return await super().get(key, prototype, byte_range)


def test_workers_retry_a_passing_error_and_name_a_lasting_one(client, tmp_path):
    x, y = random_problem(40, 3)
    store, passing, lasting = LocalStore(write(tmp_path / "x", x, (10, 3))), tmp_path / "passing", tmp_path / "lasting"
    with pytest.raises(rd.StoreError, match=r"Cannot read chunk c/1/0 of .*ConnectionResetError"):
        rd.Ridge().fit(zarr.open_array(Flaky(store, lasting, 99)), y)
    assert_exact(rd.Ridge().fit(zarr.open_array(Flaky(store, passing, 2)), y), x, y)
    for attempts, count in ((passing, 3), (lasting, 1 + len(PAUSES))):
        processes = attempts.read_text().split()
        assert len(processes) == count and str(os.getpid()) not in processes
