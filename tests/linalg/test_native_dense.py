"""The native product for tall data, and the native fingerprints, against NumPy."""

import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ridgedask as rd
from ridgedask.errors import InputError
from ridgedask.linalg import native
from ridgedask.linalg.dense import NativeProduct
from ridgedask.linalg.fingerprints import Fingerprint
from ridgedask.linalg.moments import centre
from tests.support.reference import relative_error, svd_ridge
from tests.support.stores import write

DTYPES = st.sampled_from(["f4", "f8", "f4", "f8", "f2", ">f4", ">f8", "i1", "u1", "i2", "i4", "u4", "i8", "?"])
LAYOUTS = st.sampled_from(["rows", "columns", "window", "column window", "every other", "reversed", "unaligned"])


def matrix(random, rows, columns, dtype, layout):
    values = (100 * random.random((2 * rows, 2 * columns + 1)) - 30 * (dtype[0] in "fi")).astype(dtype)
    if dtype == "?":
        values &= random.random(values.shape) < 0.5
    corner = values[:rows, :columns]
    return {
        "rows": corner.copy(),
        "columns": corner.copy("F"),
        "window": values[rows:, 1 : columns + 1],
        "column window": values.copy("F")[rows:, :columns],
        "every other": values[::2, 1::2],
        "reversed": corner[::-1],
        "unaligned": np.frombuffer(b"\0" + corner.tobytes(), dtype, offset=1).reshape(rows, columns),
    }[layout]


@pytest.mark.usefixtures("each_instruction_set")
@pytest.mark.parametrize("is_weighted", [False, True])
@given(st.integers(1, 600), st.integers(1, 70), st.integers(1, 16), DTYPES, DTYPES, LAYOUTS, LAYOUTS)
def test_the_kernel_adds_the_shifted_product(is_weighted, rows, features, targets, x_type, y_type, x_layout, y_layout):
    random, side = np.random.default_rng([rows, features]), features + 1 + targets
    x, y = matrix(random, rows, features, x_type, x_layout), matrix(random, rows, targets, y_type, y_layout)
    shift, before = random.normal(20, 5, side), random.standard_normal((side, side))
    weights = (random.random(2 * rows) * (random.random(2 * rows) < 0.8))[::2] if is_weighted else None
    total = before.copy("F")
    assert NativeProduct(total).add_shifted(x, y, shift, weights, lambda size: np.full(size, np.nan))

    z = np.column_stack([x.astype(float), np.ones(rows), y.astype(float)]) - shift
    z *= np.sqrt(weights)[:, None] if is_weighted else 1.0
    bound = 1e-13 * (np.abs(z).T @ np.abs(z) + np.abs(before))
    assert (np.abs(total - before - np.tril(z.T @ z)) <= bound).all()
    np.testing.assert_array_equal(np.triu(total, 1), np.triu(before, 1))


@pytest.mark.usefixtures("each_instruction_set")
@pytest.mark.parametrize(("bad", "column"), [(np.nan, 0), (np.inf, 17), (-np.inf, 18)])
def test_a_bad_value_is_found_even_in_a_row_of_no_weight(bad, column):
    random = np.random.default_rng(0)
    x, weights = random.random((300, 19), np.float32), np.ones(300)
    x[299, column], weights[299] = bad, 0.0
    with pytest.raises(InputError, match=f"row 299, column {column}"):
        rd.Ridge().fit(x, random.random(300), sample_weight=weights)


@pytest.mark.usefixtures("each_instruction_set")
@given(st.integers(1, 60), st.integers(1, 70), DTYPES, LAYOUTS, st.booleans())
def test_centring_agrees_with_numpy_and_zeroes_a_constant_column(rows, columns, dtype, layout, is_weighted):
    random = np.random.default_rng([rows, columns])
    x, weights = matrix(random, rows, columns, dtype, layout), random.random(2 * rows)[::2] if is_weighted else None
    x = x if x.flags.writeable else x.copy()
    x[:, columns // 2], wider = x[0, 0], np.full((rows, columns + 1), np.nan, order="F" if "column" in layout else "C")
    mean, expected = centre(x, weights, wider[:, 1:]), np.average(x.astype(float), axis=0, weights=weights)
    np.testing.assert_allclose(mean.value, expected, rtol=0, atol=1e-12)
    np.testing.assert_allclose(wider[:, 1:], x - expected, rtol=0, atol=1e-12)
    assert not wider[:, 1 + columns // 2].any() and np.isnan(wider[:, 0]).all()


def drifting_problem():
    random = np.random.default_rng(1)
    x = 1e6 + random.standard_normal((900, 21)) + np.linspace(0, 50, 900)[:, None]
    return x, (x - 1e6) @ random.standard_normal((21, 2)) + random.standard_normal((900, 2)), random.random(900)


@pytest.mark.usefixtures("each_instruction_set", "finely_cut")
def test_the_plan_names_the_product_and_one_setting_turns_it_off(monkeypatch):
    x, y, weights = drifting_problem()
    expected = svd_ridge(x - 1e6, y, 1.0, weights)[0]
    for setting, name in (("1", "by the native float64 kernel"), ("0", "by float64 BLAS")):
        monkeypatch.setenv("RIDGEDASK_NATIVE", setting)
        model = rd.Ridge().fit(x, y, sample_weight=weights)
        assert name in model.plan_.pass_details[0]
        assert relative_error(model.coef_, expected) < 1e-10


@pytest.mark.usefixtures("each_instruction_set")
def test_blas_keeps_wide_matrices():
    x = np.broadcast_to(0.0, (5000, 1500))
    assert "by float64 BLAS" in rd.Ridge().plan(x, x[:, 0]).pass_details[0]


def turn_native(setting):
    os.environ["RIDGEDASK_NATIVE"] = setting
    return native.library() is not None


@pytest.mark.usefixtures("each_instruction_set", "finely_cut")
def test_a_worker_without_the_library_gives_the_same_answer(client, tmp_path):
    x, y, weights = drifting_problem()
    write(tmp_path / "X", x, (100, 21))
    worker = min(client.nthreads())
    assert client.run(turn_native, "0", workers=[worker]) == {worker: False}
    try:
        model = rd.Ridge().fit(tmp_path / "X", y, sample_weight=weights)
    finally:
        client.run(turn_native, "1", workers=[worker])
    assert "by the native" in model.plan_.pass_details[0] and "worker" in model.plan_.runs_on
    assert relative_error(model.coef_, svd_ridge(x - 1e6, y, 1.0, weights)[0]) < 1e-10


@pytest.mark.usefixtures("each_instruction_set")
@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u1"])
@given(st.integers(1, 90), st.integers(1, 90), st.integers(0, 2**40), LAYOUTS, st.sampled_from([1, np.nan, 1e200, 0]))
def test_fingerprints_do_not_depend_on_the_library(dtype, rows, columns, start, layout, oddity):
    values = matrix(np.random.default_rng([rows, columns]), rows, columns, dtype, layout)
    if dtype == "f8" and layout != "unaligned":
        values[rows // 2, columns // 2] *= oddity
    window = slice(start, start + rows), slice(start // 3, start // 3 + columns)
    found = Fingerprint.of(values, *window)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RIDGEDASK_NATIVE", "0")
        expected = Fingerprint.of(values, *window)
    assert found.cells == expected.cells and found.slack == pytest.approx(expected.slack, rel=1e-9, abs=0)
    assert abs(found.value - expected.value) <= expected.slack / 100


@pytest.mark.usefixtures("each_instruction_set")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_centring_gives_the_same_bits_however_the_rows_arrived(dtype):
    random = np.random.default_rng(0)
    rows, weights = random.standard_normal((300, 21)).astype(dtype), random.random(300)
    unaligned = np.frombuffer(b" " + rows.tobytes(), dtype, offset=1).reshape(rows.shape)
    expected, found = np.empty((2, *rows.shape))
    centre(rows, weights, expected)
    for other in (unaligned, rows.repeat(2, axis=1)[:, ::2], rows.astype(f">{dtype}")):
        centre(other, weights, found)
        np.testing.assert_array_equal(found, expected)
