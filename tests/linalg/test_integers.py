"""Without the native library, bytes are multiplied in float32, and nothing rounds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ridgedask as rd
from ridgedask.linalg.products import IntegerProduct
from tests.support.reference import relative_error, svd_ridge


@pytest.fixture
def multiplied(monkeypatch):
    """The numbers of columns that went through float32."""
    monkeypatch.setenv("RIDGEDASK_NATIVE", "0")
    counts, add = [], IntegerProduct.add
    monkeypatch.setattr(IntegerProduct, "add", lambda product, slab: (counts.append(len(slab)), add(product, slab)))
    return counts


@pytest.mark.parametrize("step", [7, 5000])
def test_sums_far_beyond_float32_are_exact(step):
    values, total = np.random.default_rng(0).integers(200, 256, (6, 5000)), np.zeros((6, 6), order="F")
    product = IntegerProduct(total)
    for start in range(0, 5000, step):
        product.add(values[:, start : start + step].T)
    np.testing.assert_array_equal(np.tril(product.result()), np.tril(values @ values.T))


@pytest.mark.slow
@given(
    kind=st.sampled_from([("i1", 0, 3), ("i1", -128, 128), ("u1", 253, 256), ("?", 0, 2)]),
    order=st.sampled_from("CF"),
    intercept=st.booleans(),
    is_weighted=st.booleans(),
)
def test_the_dual_of_bytes_is_exact(multiplied, kind, order, intercept, is_weighted):
    random, (dtype, low, high) = np.random.default_rng(0), kind
    x, y = random.integers(low, high, (30, 700)).astype(dtype, order=order), random.standard_normal(30)
    x[:, 5], weights = x[0, 5], np.r_[0, random.lognormal(0, 2, 29)] if is_weighted else None
    multiplied.clear()
    model = rd.Ridge(fit_intercept=intercept).fit(x, y, weights)
    assert sum(multiplied) == 700
    assert relative_error(model.coef_, svd_ridge(x, y, 1.0, weights, intercept)[0]) <= 1e-9


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@pytest.mark.parametrize(
    ("model", "columns"),
    [
        (rd.Ridge(penalty_factor=np.r_[0, np.ones(299)]), 295),  # The slab of five that holds it is float64.
        (rd.RidgeCV(cv=3), 300),
        (rd.RidgeCV(), 300),
        (rd.Ridge(standardize=True), 0),
    ],
    ids=["unpenalised", "folds", "leave-one-out", "standardised"],
)
def test_bytes_give_the_model_of_their_floats(multiplied, finely_cut, model, columns):
    random = np.random.default_rng(1)
    x, y = random.binomial(2, random.uniform(0, 1, 300), (24, 300)).astype("i1"), random.standard_normal(24)
    expected = model.fit(x.astype(float), y).predict(x + 1)
    assert not multiplied
    np.testing.assert_allclose(model.fit(x, y).predict(x + 1), expected, rtol=1e-10)
    assert sum(multiplied) == columns
