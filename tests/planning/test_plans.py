"""Plans from metadata alone, for stores that hold no chunks."""

import re

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import ridgedask as rd
from ridgedask.planning.layout import Layout, Resources, regular_edges
from ridgedask.planning.sweep import Workload, plan_sweep


def plan_for(shape, chunks, targets=1, **options):
    x = zarr.create_array({}, shape=shape, chunks=chunks, dtype="f4")
    y = zarr.create_array({}, shape=(shape[0], targets), chunks=(min(shape[0], 1000), min(targets, 100)), dtype="f8")
    return rd.Ridge(**options).plan(x, y)


@pytest.mark.parametrize(("n", "last_primal"), [(100, 148), (1000, 1050), (5000, 5050)])
def test_where_the_form_flips(n, last_primal):
    forms = [plan_for((n, p), (100, 100), memory_limit="8GiB").form for p in (n, last_primal, last_primal + 1, 2 * n)]
    assert forms == ["primal", "primal", "dual", "dual"]


@pytest.mark.parametrize("cv", [None, 6])
def test_a_search_takes_the_dual_sooner_than_a_plain_fit(cv):
    x, y = np.zeros((600, 640)), np.zeros((600, 500))
    assert rd.Ridge().plan(x, y).form == "primal"
    assert rd.RidgeCV(np.logspace(1, 20, 20), cv=cv, alpha_per_target=True).plan(x, y).form == "dual"


def test_the_plan_says_why():
    assert "primal's 10 x 10 system is no larger" in plan_for((500, 10), (50, 10)).reason
    assert "dual's 10 x 10 system is smaller" in plan_for((10, 500), (10, 50)).reason
    assert "was asked for" in plan_for((500, 10), (50, 10), form="dual").reason


def test_memory_is_flat_in_the_long_side():
    small, large = (plan_for((n, 512), (8192, 512), memory_limit="512MiB") for n in (10**7, 10**9))
    assert max(small.peak_bytes, large.peak_bytes) <= 2**29
    assert large.peak_bytes <= 1.05 * small.peak_bytes


@pytest.mark.parametrize(
    ("shape", "chunks", "targets", "options", "cause"),
    [
        ((10**6, 50), (10**6, 50), 1, {}, "one chunk of X .*smaller chunks"),
        ((20_000, 20_000), (100, 100), 1, {"solver": "qr"}, "20,000 x 20,000 system.*no tiled form"),
        ((10**5, 1000), (1000, 1000), 10**4, {}, "coefficients"),
        ((10**5, 1300), (1000, 1300), 1, {"solver": "svd"}, "memory_limit"),
    ],
)
def test_a_refusal_names_a_limit_that_works(shape, chunks, targets, options, cause):
    with pytest.raises(rd.MemoryLimitError, match=cause) as caught:
        plan_for(shape, chunks, targets, memory_limit="32MiB", **options)
    enough = re.search(r"needs a memory limit of (.*?), but the limit is 32.0 MiB", str(caught.value))[1]
    assert plan_for(shape, chunks, targets, memory_limit=enough, **options).passes


def test_what_outgrows_the_limit_is_tiled_or_lazy():
    assert plan_for((20_000, 20_000), (100, 100), solver="cholesky", memory_limit="128MiB").tiles_in == "scratch"
    assert "lazy array" in plan_for((100, 10**6), (100, 1000), 100, memory_limit="32MiB").notes[-1]


@pytest.mark.slow
@settings(max_examples=300)
@given(
    shape=st.tuples(st.integers(1, 10**5), st.integers(1, 3000)),
    chunks=st.tuples(st.integers(20, 10**4), st.integers(5, 3000)),
    access=st.sampled_from(["memory", "store", "graph"]),
    machine=st.tuples(st.integers(1, 5), st.integers(1, 8), st.integers(20, 30)),
    axis=st.integers(0, 1),
    result=st.sampled_from([0, 10**4, 10**6]),
)
def test_a_sweep_covers_every_line_within_the_limit(shape, chunks, access, machine, axis, result):
    edges, (processes, threads, power) = tuple(map(regular_edges, shape, chunks)), machine
    layout = Layout.in_memory(shape, 4) if access == "memory" else Layout(edges, 4, access, chunks)
    resources = Resources(processes, threads, 2**power, 2**power, processes > 1, "")
    work = Workload("work", axis, shape[1 - axis] ** 2, 8 * shape[1 - axis], result, input_line_bytes=16)
    try:
        sweep = plan_sweep(layout, resources, work)
    except rd.MemoryLimitError as refused:
        assert "needs a memory limit of" in str(refused)
        return
    for cuts in (sweep.runs, sweep.panels):
        assert (cuts[0], cuts[-1]) == (0, shape[axis]) and (np.diff(cuts) > 0).all()
    assert np.isin(sweep.runs, sweep.panels).all()
    assert sweep.peak_bytes <= resources.limit
    assert sweep.concurrency * sweep.blas_threads <= threads
