"""Every kind of product keeps the same contract."""

import numpy as np
import pytest
import scipy.sparse as sp

from ridgedask.linalg.integers import NativeIntegerProduct, TableProduct
from ridgedask.linalg.products import Float32Product, Float64Product, IntegerProduct, SparseProduct


@pytest.mark.parametrize(
    "kind", [Float64Product, Float32Product, IntegerProduct, NativeIntegerProduct, TableProduct, SparseProduct]
)
def test_slabs_are_added_and_taken_out(kind):
    """Sums of such small integers are exact in any precision."""
    added, removed = np.random.default_rng(0).integers(-3, 4, (2, 40, 7)).astype(float)
    product, as_slab = kind(np.zeros((7, 7), order="F")), sp.csr_array if kind is SparseProduct else np.asarray
    product.add(as_slab(added))
    product.add(as_slab(removed[:5]), -1.0)
    np.testing.assert_array_equal(np.tril(product.result()), np.tril(added.T @ added - removed[:5].T @ removed[:5]))
