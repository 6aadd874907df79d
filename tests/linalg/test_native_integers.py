"""The native products of bytes: exact on integers, and as accurate as BLAS on scaled and imputed genotypes."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import ridgedask as rd
from ridgedask.linalg import blas, integers, native, threads
from ridgedask.linalg.columns import CoefficientAccumulator, ColumnView, KernelAccumulator
from ridgedask.linalg.integers import NativeIntegerProduct, TableProduct, small_integers, times
from ridgedask.linalg.missing import Observed, filled
from ridgedask.model import Objective
from ridgedask.planning import sweep
from tests.support.reference import relative_error, svd_ridge

pytestmark = pytest.mark.usefixtures("each_instruction_set")
LAYOUTS = [np.ascontiguousarray, np.asfortranarray, lambda values: np.repeat(values[::-1], 2, axis=1)[::-1, ::2]]


def product_of(kind, slab, sign=1.0):
    product = kind(np.zeros((slab.shape[1],) * 2, order="F"))
    product.add(slab, sign)
    return product.result()


def genotypes(shape, gaps=0.0):
    """Samples x variants, of which one is constant. Gaps are -1."""
    random = np.random.default_rng(0)
    x = random.binomial(2, random.uniform(0, 1, shape[1]), shape).astype("i1")
    x[:, shape[1] // 2] = 2
    x[random.random(shape) < gaps] = -1
    return x


@pytest.fixture
def called(monkeypatch):
    """The names of the native functions that ran."""
    names, call = set(), native.Library.call
    monkeypatch.setattr(native.Library, "call", lambda *given: names.add(given[1]) or call(*given))
    return names


@given(
    lines=st.integers(1, 300),
    side=st.integers(1, 200),
    bounds=st.sampled_from([(0, 0), (0, 2), (-2, 2), (240, 255), (-8, 8), (-255, 255)]),
    layout=st.sampled_from(LAYOUTS),
    sign=st.sampled_from([1.0, -1.0]),
)
def test_integer_products_are_exact(lines, side, bounds, layout, sign):
    slab = np.random.default_rng(lines).integers(*bounds, (lines, side), np.int16, endpoint=True)
    expected = np.tril(sign * slab.T @ slab.astype(float))
    np.testing.assert_array_equal(product_of(NativeIntegerProduct, layout(slab), sign), expected)


@pytest.mark.parametrize("largest", [5, 6, 15, 16, 255, 1448, 1449, 4095])
def test_sums_at_the_edge_of_their_bits(largest):
    slab = np.full((4100, 7), largest, np.int16)
    slab[0, 0] = 0
    np.testing.assert_array_equal(product_of(NativeIntegerProduct, slab), np.tril(slab.T.astype(int) @ slab))


@settings(max_examples=15)
@given(rows=st.integers(1, 1100), columns=st.integers(1, 150), order=st.sampled_from("CF"), power=st.integers(1, 2))
def test_integers_times_a_vector(rows, columns, order, power):
    random = np.random.default_rng(rows)
    whole, vector = random.integers(-510, 511, (rows, columns)).astype("i2", order), random.integers(-9, 9, columns) / 8
    np.testing.assert_array_equal(times(whole, vector, power), whole.astype(float) ** power @ vector)


@pytest.mark.parametrize("value", [0.5, 256, 65_536, np.nan, np.inf])
def test_one_other_float_is_noticed(value):
    x = np.ones((40, 40), np.float32)
    np.testing.assert_array_equal(small_integers(x), x)
    x[-1, -1] = value
    assert small_integers(x) is None


@given(
    samples=st.integers(20, 600),
    gaps=st.sampled_from([0, 0.002, 0.04, 0.2]),
    other=st.sampled_from([(0, 1), (0.3, 1e-9), (1e9, 1), (2, 1e-12), (0, 1e-30), (300, 0), (65_536, 0), (0.7, 0)]),
    layout=st.sampled_from(LAYOUTS),
    options=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_filled_gaps_and_a_covariate_cost_no_accuracy(called, monkeypatch, samples, gaps, other, layout, options):
    monkeypatch.setattr(threads, "allowed", lambda: 2)
    (intercept, is_weighted, has_block), random = options, np.random.default_rng(samples)
    x = genotypes((samples, 80), gaps)
    x = np.where(x < 0, np.ma.masked_less(x, 0).mean(axis=0), x)
    x[:, 7], x[3, 8], x[:, 9] = random.normal(*other, samples), other[0], 2.0
    x[5, 9] -= 1e-9
    weights = np.r_[0, random.lognormal(0, 2, samples - 1)] if is_weighted else np.ones(samples)
    objective = Objective(fit_intercept=intercept, standardize=False, penalty_factor=None)
    view = ColumnView(objective, weights, weights > 0, np.array([7, 8, 30][: 3 * has_block], int))
    exact = x.astype(np.longdouble) - x[1]
    exact -= weights @ exact / weights.sum()
    variances, z = weights @ exact**2 / weights.sum(), (exact if intercept else x) * view.used[:, None]
    z[:, view.block] = 0
    called.clear()
    kernel = KernelAccumulator(view, False, slice(0, 80), product=NativeIntegerProduct)
    kernel.add(layout(x), 0)
    expected = z.astype(float) @ z.astype(float).T
    np.testing.assert_allclose(np.tril(kernel.result().matrix), np.tril(expected), rtol=0, atol=1e-14 * expected.max())
    assert "add_fractions" in called or gaps > 0.002
    # Standardising would show any variance that had lost its digits.
    view, dual = replace(view, objective=replace(objective, standardize=True)), random.standard_normal((samples, 1))
    coefficients = CoefficientAccumulator(view, dual, False, slice(0, 80))
    coefficients.add(layout(x), 0)
    varying = variances > 0
    assert coefficients.result().constant.tolist() == np.flatnonzero(~varying).tolist()
    errors = coefficients.result().coef[varying, 0] * variances[varying] - z.T[varying] @ dual[:, 0]
    assert (np.abs(errors) <= 1e-12 * np.abs(z.T[varying]) @ np.abs(dual[:, 0])).all()


@given(rows=st.integers(1, 70), columns=st.integers(1, 9), gaps=st.sampled_from([0, 0.1, 0.9]))
def test_the_means_of_float32_columns_fill_their_gaps(called, rows, columns, gaps):
    random = np.random.default_rng(rows)
    x = random.normal(1e4, 1, (columns, rows + 3)).astype("f4")[:, 2:-1].T
    x[:, 0], weights = 0.1, random.integers(0, 3, (rows, 2)) / 3
    x[random.random(x.shape) < gaps] = np.nan
    observed, totals = Observed.of(x, np.isnan(x), weights), weights.T @ ~np.isnan(x)
    np.testing.assert_allclose(observed.weight, totals, rtol=1e-14)
    expected = weights.T @ np.nan_to_num(x) / np.where(totals > 0, totals, np.nan)
    np.testing.assert_allclose(observed.means, expected, rtol=1e-14)
    assert not observed.mean.remainder[:, 0].any()
    x[0, -1], means = -np.inf, random.standard_normal(columns)
    np.testing.assert_array_equal(filled(x, means, False), np.where(np.isnan(x), means, x))
    assert "fill_gaps" in called


def test_dosages_among_whole_numbers_need_no_more_than_the_float64_slab():
    x, dual = genotypes((600, 2000)).astype("f4"), np.random.default_rng(1).standard_normal((600, 1))
    x[:, 500:1000] += 0.25
    x[::20, 1000:] = 0.98
    objective = Objective(fit_intercept=True, standardize=False, penalty_factor=None)
    view = ColumnView(objective, np.ones(600), np.ones(600, bool), np.empty(0, int))
    accumulator = CoefficientAccumulator(view, dual, False, slice(0, 2000))
    tracemalloc.start()
    for span in blas.spans(2000, 500):
        accumulator.add(x[:, span], span.start)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 9 * 600 * 500
    np.testing.assert_allclose(accumulator.result().coef, (x - x.mean(0, float)).T @ dual, rtol=0, atol=1e-12)


@given(
    lines=st.integers(1, 140),
    side=st.integers(2, 300),
    gaps=st.sampled_from([0, 0.02, 0.3]),
    layout=st.sampled_from(LAYOUTS[:2]),
    sign=st.sampled_from([1.0, -1.0]),
)
def test_tables_are_as_accurate_as_blas(lines, side, gaps, layout, sign):
    random, x = np.random.default_rng(lines), genotypes((side, lines), gaps).T
    slab = np.where(x < 0, 0.0, x - random.uniform(0, 2, (lines, 1))) * random.lognormal(0, 1, (lines, 1))
    exact = slab.astype(np.longdouble)
    error = product_of(TableProduct, layout(slab), sign) - np.tril(sign * exact.T @ exact)
    assert np.abs(error).max() <= 8 * blas.EPS * blas.column_squares(slab).max()


def test_tables_keep_a_sample_of_zeros_at_zero():
    slab = (genotypes((200, 32)).T + 1) / 7
    slab[:, 101] = 0.0
    assert not product_of(TableProduct, slab)[101].any()


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("position", [0, 199])
def test_tables_show_what_is_not_finite(value, position):
    slab = genotypes((200, 32)).T.astype(float)
    slab[3, position] = value
    assert not np.isfinite(product_of(TableProduct, slab)[position, position])


@pytest.mark.parametrize(("kind", "scale"), [(NativeIntegerProduct, 1), (TableProduct, 0.3)])
def test_threads_change_no_bit_and_a_worker_may_lack_the_library(kind, scale, monkeypatch):
    slab = genotypes((777, 64)).T * scale
    alone = product_of(kind, slab)
    monkeypatch.setattr(threads, "allowed", lambda: 3)
    np.testing.assert_array_equal(product_of(kind, slab), alone)
    monkeypatch.setenv("RIDGEDASK_NATIVE", "0")
    np.testing.assert_allclose(product_of(kind, slab), alone, rtol=1e-14)


@settings(max_examples=12)
@given(
    kind=st.sampled_from([("i1", 0, 3), ("i1", -128, 128), ("u1", 0, 256), ("u1", 253, 256), ("?", 0, 2)]),
    shape=st.sampled_from([(30, 200), (300, 130)]),
    order=st.sampled_from("CF"),
    intercept=st.booleans(),
    is_weighted=st.booleans(),
    targets=st.sampled_from([1, 5]),
)
def test_fits_of_bytes(called, monkeypatch, kind, shape, order, intercept, is_weighted, targets):
    monkeypatch.setattr(sweep, "SLAB_BYTES", 1)
    monkeypatch.setattr(sweep, "SLAB_LINES", 9)
    random, (dtype, low, high), n = np.random.default_rng(0), kind, shape[0]
    x, y = random.integers(low, high, shape).astype(dtype, order=order), random.standard_normal((n, targets))
    x[:, 5], weights = x[0, 5], np.r_[0, random.lognormal(0, 2, n - 1)] if is_weighted else None
    called.clear()
    model = rd.Ridge(fit_intercept=intercept).fit(x, y, weights)
    assert ("multiply_integers" in called) == (n == 30 or not is_weighted)
    expected = svd_ridge(x, y, 1.0, weights, intercept)[0]
    assert relative_error(model.coef_.ravel(), expected.ravel()) <= 1e-9


@pytest.mark.mostly_slow(quick=6)
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@pytest.mark.parametrize(
    ("shape", "gaps", "model", "kernel"),
    [
        ((40, 300), 0, rd.Ridge(penalty_factor=np.r_[0, np.ones(299)]), "integers"),
        ((40, 300), 0, rd.RidgeCV(), "integers"),
        ((600, 130), 0, rd.RidgeCV(cv=3, standardize=True), "integers"),
        ((600, 130), 0, rd.RidgeCV(), "integers"),
        ((40, 300), 0.01, rd.Ridge(missing="mean", standardize=True), "levels"),
        ((40, 300), 0.01, rd.RidgeCV(cv=3, missing="mean"), "integers"),
        ((40, 300), 0, rd.RidgeCV(cv=3, standardize=True), "levels"),
    ],
)
def test_summed_calls_give_the_model_of_their_floats(called, monkeypatch, tmp_path, shape, gaps, model, kernel):
    monkeypatch.setattr(integers, "LEAST_TABLE_SIDE", 0)
    x, y = genotypes(shape, gaps), np.random.default_rng(1).standard_normal(shape[0])
    alleles = np.stack([np.minimum(x.T, 1), x.T == 2], axis=-1)
    names = "variants", "samples", "ploidy"
    zarr.create_array(tmp_path / "call_genotype", data=alleles, chunks=(100, 25, 2), dimension_names=names)
    calls = rd.open_array(tmp_path / "call_genotype", missing_value=-1, sum_axis="ploidy")
    expected = model.fit(np.where(x < 0, np.nan, x), y).predict(x + 1)
    assert f"multiply_{kernel}" not in called
    np.testing.assert_allclose(model.fit(calls, y).predict(x + 1), expected, rtol=1e-9, atol=1e-12)
    assert f"multiply_{kernel}" in called
    assert {"integers": "exact integers", "levels": "tables"}[kernel] in " ".join(str(model.plan(calls, y)).split())
