"""The sparse products against dense ones in extended precision."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from ridgedask.linalg import products
from ridgedask.linalg.accumulate import SparseGramAccumulator
from ridgedask.linalg.threads import blas_threads
from tests.support.sparse import sparse_problem


@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_pairs_add_in_place_on_any_number_of_threads(index, monkeypatch):
    """This also holds SciPy's kernels to the behaviour that is relied on."""
    monkeypatch.setenv("RIDGEDASK_NATIVE", "0")
    monkeypatch.setattr(products, "BATCH", 50)
    x = sparse_problem(300, 40, density=0.1)[0]
    x[7], x[:, [0, 20, 39]] = 1.5, 0.0
    rows, totals = sp.csr_array(x), [np.ones((40, 40), order="F") for _ in range(3)]
    rows.indices, rows.indptr = rows.indices.astype(index), rows.indptr.astype(index)
    for threads, total in zip((1, 2, 50), totals, strict=True):
        with blas_threads(threads):
            products.SparseProduct(total).add(rows)
        np.testing.assert_allclose(total, 1 + np.tril(x.T @ x), rtol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["0", "1"])
def test_rounding_does_not_grow_with_the_rows_of_a_run(setting, monkeypatch):
    """Equal terms round the same way again and again. Added one by one, these are off by 1e-11."""
    monkeypatch.setenv("RIDGEDASK_NATIVE", setting)
    rows, total = sp.csr_array(np.full((1000, 2), 0.1)), np.zeros((2, 2), order="F")
    for _ in range(1000):
        products.SparseProduct(total).add(rows)
    assert total[1, 0] == pytest.approx(1e4, rel=1e-13)


@pytest.mark.slow
@given(st.integers(0, 10**6), st.integers(1, 50), st.sampled_from([0, 2, 12]), st.booleans())
def test_a_summary_is_accurate_beside_the_centred_norms(seed, width, skew, has_gram):
    random, n = np.random.default_rng(seed), 700
    densities, offsets = random.choice([0, 0.01, 0.03, 0.3, 1], width), random.choice([0, 1e9], width)
    x = (random.random((n, width)) < densities) * (offsets + random.standard_normal((n, width)))
    x, y = x[np.argsort(x[:, 0])], 1e6 + random.standard_normal((n, 2))
    weights = np.exp(skew * random.standard_normal(n)) * (np.arange(n) > seed % 200)
    accumulator = SparseGramAccumulator(width, 2, has_gram)
    for rows in np.split(np.arange(n), np.unique(random.integers(1, n, 7))):
        accumulator.add(sp.csr_array(x[rows]), y[rows], weights[rows])
    found, z = accumulator.result(), np.hstack([x, y]).astype(np.longdouble)
    for _ in range(2):
        z -= np.average(z, axis=0, weights=weights)
    expected = (z.T * weights) @ z
    bounds = 1e-13 * np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    assert (np.abs(found.xy - expected[:width, width:]) <= bounds[:width, width:]).all()
    assert not has_gram or (np.abs(found.xx - expected[:width, :width]) <= bounds[:width, :width]).all()
    np.testing.assert_allclose(found.yy, expected.diagonal()[width:], rtol=1e-13)
    np.testing.assert_allclose(found.x_mean.value, np.average(x, axis=0, weights=weights), rtol=1e-12, atol=1e-13)
