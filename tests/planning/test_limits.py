"""A refusal names limits that work, and a plan stays within its limit."""

import os
import re
import sys

import dask
import numpy as np
import psutil
import pytest
import zarr
from dask.utils import parse_bytes
from hypothesis import given
from hypothesis import strategies as st

import ridgedask as rd
from ridgedask.planning.layout import USABLE

MODELS = {
    "linear": lambda: rd.Ridge(),
    "linear search": lambda: rd.RidgeCV([1, 2], cv=3),
    "kernel": lambda: rd.KernelRidge(kernel="rbf"),
    "kernel search": lambda: rd.KernelRidgeCV(kernel="rbf"),
    "Nystrom": lambda: rd.KernelRidge(kernel="rbf", n_components=300),
}


def empty(shape, chunks):
    return zarr.create_array(zarr.storage.MemoryStore(), shape=shape, chunks=chunks, dtype="f4")


def assert_fits(plan):
    assert max(plan.peak_bytes, plan.central_bytes) <= USABLE * plan.memory_limit


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("name", MODELS)
@given(
    shape=st.tuples(st.integers(300, 12_000), st.integers(300, 12_000)),
    chunks=st.tuples(st.integers(30, 300), st.integers(30, 300)),
    targets=st.sampled_from([1, 5]),
    limit=st.integers(2**20, 2**24),
)
def test_every_limit_that_a_refusal_names_works(name, shape, chunks, targets, limit):
    model, x, y = MODELS[name](), empty(shape, chunks), np.zeros((shape[0], targets))
    try:
        assert_fits(model.set_params(memory_limit=limit).plan(x, y))
    except rd.MemoryLimitError as refused:
        limits = re.findall(r"needs (?:a memory limit of )?([\d.]+ \w*B)", str(refused))
        assert str(refused).count("Raise memory_limit") == 1
        assert parse_bytes(limits[0]) == min(map(parse_bytes, limits))
        for enough in set(limits):
            assert_fits(model.set_params(memory_limit=enough).plan(x, y))


def test_a_refusal_does_not_name_a_limit_for_a_method_that_cannot_do_the_fit():
    """Conjugate gradients would need less, but cannot do REML."""
    x, y = empty((2000, 9000), (2000, 100)), np.zeros(2000)
    with pytest.raises(rd.MemoryLimitError) as caught:
        rd.Ridge("reml", memory_limit="1MiB").plan(x, y)
    enough = re.findall("needs a memory limit of (.*?), but", str(caught.value))[0]
    assert_fits(rd.Ridge("reml", memory_limit=enough).plan(x, y))


def test_a_higher_limit_never_refuses_a_kernel_fit_that_a_lower_one_takes():
    """Below 15 MiB the rows are small enough to hold, but would leave the tiles no room."""
    x, y = empty((3591, 189), (50, 189)), np.zeros(3591)
    with dask.config.set(num_workers=2):
        for limit in np.arange(12.5, 16, 0.5):
            assert_fits(rd.KernelRidge(kernel="rbf", memory_limit=int(limit * 2**20)).plan(x, y))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not hold allocations to these limits")
@pytest.mark.parametrize(("name", "use"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_the_default_limit_is_half_of_what_a_ulimit_leaves(name, use, anywhere, tmp_path):
    x, left = zarr.create_array(tmp_path / "x", shape=(100, 10), dtype="f4"), 2**29
    process = psutil.Process(min(anywhere.run(os.getpid).values()) if anywhere else None)
    before = process.rlimit(getattr(psutil, name))
    assert rd.Ridge().plan(x, np.zeros(100)).memory_limit > left
    process.rlimit(getattr(psutil, name), (getattr(process.memory_info(), use) + left, before[1]))
    try:
        limit = rd.Ridge().plan(x, np.zeros(100)).memory_limit
    finally:
        process.rlimit(getattr(psutil, name), before)
    assert limit == pytest.approx(left / 2, rel=0.3)
