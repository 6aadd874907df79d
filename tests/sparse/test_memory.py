"""Measured peaks stay within the plan, for matrices that would be many times the limit if they were dense."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import zarr

import ridgedask as rd
from tests.support.sparse import write_group

LIMIT = 12 * 2**20


def peak_of(function, *arguments):
    tracemalloc.start()
    try:
        with dask.config.set(num_workers=2):
            function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module", autouse=True)
def imported(tmp_path_factory):
    """What is imported or cached on first use is not working memory."""
    x = write_group(tmp_path_factory.mktemp("first") / "x", sp.eye_array(100, format="csr"))
    rd.Ridge().fit(x, np.arange(100)).score(x, np.arange(100))


def skewed(n, p):
    """One in fifty values is set, but there are also a few full columns, and a stretch of full rows."""
    random = np.random.default_rng(0)
    x = sp.csr_array((random.random(n * p // 50), random.integers(0, [[n], [p]], (2, n * p // 50))), (n, p))
    x = sp.hstack([x[:, 3:], random.random((n, 3))], format="csr")
    return sp.vstack([random.random((n // 100, p)), x[n // 100 :]], format="csr")


TALL, WIDE = (30_000, 300), (300, 30_000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "form", "is_stored", "model"),
    [
        (TALL, "csr", False, rd.Ridge()),
        (TALL, "csc", False, rd.Ridge()),
        (TALL, "csr", True, rd.Ridge()),
        (TALL, "csc", True, rd.Ridge()),
        (WIDE, "csr", False, rd.Ridge()),
        (WIDE, "csr", True, rd.Ridge()),
        ((30_000, 120), "csr", False, rd.RidgeCV(cv=3, scoring="neg_mean_absolute_error")),
        ((30_000, 100), "csr", False, rd.Ridge(solver="qr")),
        ((30_000, 100), "csr", True, rd.RidgeCV()),
        ((30_000, 100), "csc", True, rd.Ridge(solver="qr")),
        ((400, 4000), "csr", False, rd.KernelRidge(kernel="cosine")),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
def test_fit_and_score(shape, form, is_stored, model, tmp_path):
    x, random = skewed(*shape).asformat(form), np.random.default_rng(1)
    x = write_group(tmp_path / "x", x, 50_000) if is_stored else x
    y, weights = random.standard_normal(shape[0]), np.exp(2 * random.standard_normal(shape[0]))
    peak = peak_of(model.set_params(memory_limit=LIMIT).fit, x, y, weights)
    assert peak <= max(model.plan_.peak_bytes, model.plan_.central_bytes) <= LIMIT
    assert peak_of(model.score, x, y) <= LIMIT


def test_a_few_rows_of_a_dask_block_are_not_expanded_with_the_others():
    x = skewed(30_000, 100)
    some = rd.open_array(da.from_array(x, -1, asarray=False), rows=slice(0, None, 50))
    assert peak_of(rd.Ridge(solver="svd", memory_limit=LIMIT).fit, some, np.arange(600.0)) <= LIMIT


def test_two_million_rows_of_five_thousand_columns_are_planned_within_a_gibibyte(tmp_path):
    n, p = 2_000_000, 5_000
    group = zarr.create_group(tmp_path, attributes={"encoding-type": "csr_matrix", "shape": [n, p]})
    for key, size, dtype in (("data", 25 * n, "f8"), ("indices", 25 * n, "i4"), ("indptr", n + 1, "i4")):
        group.create_array(key, shape=(size,), dtype=dtype, chunks=(2**18,))
    plan = rd.Ridge(memory_limit="1GiB").plan(tmp_path, np.broadcast_to(0.0, n))
    assert (plan.form, plan.tiles_in, plan.passes, plan.bytes_read) == ("primal", None, 1, 12 * 25 * n)
    assert max(plan.peak_bytes, plan.central_bytes) <= 2**30 and not plan.notes
    turned = rd.Ridge(memory_limit="1GiB").plan(rd.open_array(tmp_path, transpose=True), np.zeros(p))
    assert (turned.form, turned.notes) == ("dual", [])
    group.attrs.update({"encoding-type": "csc_matrix"})
    group.create_array("indptr", shape=(p + 1,), dtype="i4", overwrite=True)
    (note,) = rd.Ridge(memory_limit="1GiB").plan(tmp_path, np.broadcast_to(0.0, n)).notes
    assert "compressed by columns, but this form needs whole rows" in note
