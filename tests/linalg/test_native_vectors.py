"""The native products of a sparse slab and a few vectors, against dense ones in extended precision."""

import numpy as np
import pytest
import scipy.sparse as sp

from ridgedask.linalg.iterative.slabs import add_round_trip, add_transposed, times

pytestmark = pytest.mark.usefixtures("each_instruction_set")


@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_every_width_and_both_directions(index):
    random = np.random.default_rng(0)
    for width in [*[1] * 8, *range(2, 36), 64, 65, 99]:
        lines, breadth = random.integers(1, 30, 2)
        x = random.standard_normal((lines, breadth)) * (random.random((lines, breadth)) < random.choice([0, 0.1, 1]))
        slab, exact = sp.csr_array(x), x.astype(np.longdouble)
        vectors = slab.data, slab.indices.astype(index), slab.indptr.astype(index)
        slab.data, slab.indices, slab.indptr = (each.repeat(2)[::2] for each in vectors)
        right, left = np.asfortranarray(random.standard_normal((breadth, width))), random.random((lines, width))
        np.testing.assert_allclose(times(slab, right), exact @ right, rtol=0, atol=2e-14)
        total = np.array(right, order="C")
        add_transposed(total, slab, left)
        np.testing.assert_allclose(total, right + exact.T @ left, rtol=0, atol=2e-14)
        for weights in (None, random.random((lines, 2))[:, :1]):
            total, values, expected = np.ones(right.shape), left.copy(), left + exact @ right
            add_round_trip(total, slab, right, values, weights)
            np.testing.assert_allclose(values, expected, rtol=0, atol=2e-14)
            expected *= 1 if weights is None else weights
            np.testing.assert_allclose(total, 1 + exact.T @ expected, rtol=0, atol=3e-13)
