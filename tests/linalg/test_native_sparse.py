"""The native sparse product against dense ones in extended precision."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import ridgedask as rd
from ridgedask.linalg import products
from ridgedask.linalg.threads import blas_threads

pytestmark = pytest.mark.usefixtures("each_instruction_set")


@given(
    st.integers(0, 10**6),
    st.sampled_from([0.002, 0.02, 0.3, 1.0]),
    st.sampled_from([np.float64, np.float32, np.int8]),
    st.sampled_from([np.int32, np.int64]),
    st.sampled_from([1, 2]),
    st.sampled_from([1, -1.0]),
)
def test_any_slab_is_added_with_the_same_bits_on_any_threads(monkeypatch, seed, density, dtype, index, stride, sign):
    monkeypatch.setattr(products, "BATCH", 5)
    random = np.random.default_rng(seed)
    lines, side = random.integers(1, 90, 2)
    x = (20 * random.standard_normal((lines, side)) * (random.random((lines, side)) < density)).astype(dtype)
    x[random.random(lines) < 0.2], x[:, random.random(side) < 0.2] = 0, 0
    rows, start = sp.csr_array(x), random.standard_normal((side, side))
    vectors = rows.data, rows.indices.astype(index), rows.indptr.astype(index)
    rows.data, rows.indices, rows.indptr = (each.repeat(stride)[::stride] for each in vectors)
    totals = [start.copy(order="F") for _ in range(3)]
    for threads, total in zip((1, 2, 7), totals, strict=True):
        with blas_threads(threads):
            products.SparseProduct(total).add(rows, sign)
        np.testing.assert_array_equal(total, totals[0])
    exact = x.astype(np.longdouble)
    errors = np.abs(totals[0] - (start + sign * np.tril(exact.T @ exact)))
    assert (errors <= 2e-15 * np.tril(np.abs(start) + np.abs(exact).T @ np.abs(exact))).all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_shows_on_the_diagonal_of_its_own_column(value):
    total = np.zeros((3, 3), order="F")
    products.SparseProduct(total).add(sp.csr_array([[1.0, value, 2.0], [3.0, 0.0, 4.0]]))
    np.testing.assert_array_equal(total.diagonal(), [10.0, value, 20.0])


@pytest.mark.parametrize("shape", [(300, 61), (61, 300)])
def test_a_weighted_fit_of_unsorted_duplicates_in_either_form(shape, compiled):
    """The kernel trusts the indices, so they must be put in order, and damaged ones refused, before it runs."""
    random, (n, p) = np.random.default_rng(0), shape
    x = sp.csr_array((random.standard_normal(3 * n), random.integers(0, p, 3 * n), 3 * np.arange(n + 1)), shape)
    y, weights = random.standard_normal(n), random.random(n)
    model = rd.Ridge(1.0, progress=False).fit(x, y, sample_weight=weights)
    assert f"native sparse kernel for {compiled.instructions}" in " ".join(str(model.plan_).split())
    z = x.toarray() - np.average(x.toarray(), axis=0, weights=weights)
    expected = np.linalg.solve((z.T * weights) @ z + np.eye(p), z.T @ (weights * y))
    np.testing.assert_allclose(model.coef_, expected, atol=1e-13)
    x.indices[-1] = p
    with pytest.raises(rd.InputError, match=f"is {p}, outside 0 to {p - 1}"):
        model.fit(x, y)
