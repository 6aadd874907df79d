from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from ridgedask.linalg import blas, threads

VIEWS = {
    "rows": lambda matrix: matrix,
    "columns": np.asfortranarray,
    "window of rows": lambda matrix: np.pad(matrix, 2)[2:-2, 2:-2],
    "window of columns": lambda matrix: np.asfortranarray(np.pad(matrix, 2))[2:-2, 2:-2],
}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def thread_counts():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture(params=[3, 8192], ids=["in blocks", "whole"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(threads, "LARGEST_THREADED", request.param)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("count", "width"), [(9, 7), (1, 7), (9, 1), (0, 4)])
def test_products_accumulate_in_place_from_any_view(blocks, view, count, width):
    rows, other = normal(count, width), normal(count, 2)
    gram, product = VIEWS["window of columns"](np.ones((width, width))), np.ones((width, 2), order="F")
    blas.add_gram(gram, VIEWS[view](rows), -2)
    blas.add_product(product, VIEWS[view](rows).T, VIEWS[view](other), 3)
    assert_allclose(blas.mirror(gram), 1 - 2 * rows.T @ rows, rtol=0, atol=1e-13)
    assert_allclose(product, 1 + 3 * rows.T @ other, rtol=0, atol=1e-13)


@pytest.mark.parametrize("total", [np.zeros((3, 3)), np.zeros((3, 3), np.float32, order="F")])
def test_an_output_that_blas_would_misread_is_refused(total):
    with pytest.raises(TypeError, match=r"column-major float(32|64)"):
        blas.add_gram(total, normal(5, 3))


def test_mirror_crosses_its_own_blocks():
    matrix = normal(150, 150)
    assert_array_equal(blas.mirror(matrix.copy()), np.tril(matrix) + np.tril(matrix, -1).T)


def test_cholesky_and_its_solves(blocks):
    rows, right = normal(30, 8), normal(8, 2)
    lower, expected = np.asfortranarray(rows.T @ rows), np.linalg.cholesky(rows.T @ rows)
    assert blas.cholesky_in_place(lower)
    assert_allclose(np.tril(lower), expected, rtol=0, atol=1e-13)
    assert_allclose(expected @ blas.solve_lower(lower, right), right, rtol=0, atol=1e-13)
    assert_allclose(expected.T @ blas.solve_lower(lower, right, transpose=True), right, rtol=0, atol=1e-13)


@pytest.mark.parametrize("value", [-1.0, 0.0, np.nan])
def test_cholesky_reports_a_bad_last_pivot(blocks, value):
    assert not blas.cholesky_in_place(np.asfortranarray(np.diag([1.0] * 7 + [value])))


def test_pivoted_cholesky_finds_the_rank(blocks):
    rows = normal(3, 7)
    lower = np.asfortranarray(rows.T @ rows)
    rank, order = blas.pivoted_cholesky_in_place(lower, 1e-12)
    root = np.tril(lower)[:, :rank]
    assert rank == 3
    assert_allclose(root @ root.T, rows[:, order].T @ rows[:, order], rtol=0, atol=1e-13)


@pytest.mark.parametrize("width", [0, 1, 40])
def test_absorbing_rows_solves_least_squares(width, capfd):
    x, y = normal(90, width), normal(90, 2)
    upper, rotated, unexplained = np.zeros((width, width), order="F"), np.zeros((width, 2), order="F"), 0
    for span in blas.spans(90, 25):
        targets = np.array(y[span], order="F")
        blas.absorb_rows(upper, rotated, np.array(x[span], order="F"), targets)
        unexplained += blas.column_squares(targets)
    expected = np.linalg.lstsq(x, y)[0]
    assert_allclose(np.linalg.solve(upper, rotated), expected, rtol=0, atol=1e-13)
    assert_allclose(unexplained, np.square(y - x @ expected).sum(axis=0), rtol=1e-13)
    assert capfd.readouterr() == ("", "")  # LAPACK prints its complaints


@pytest.mark.parametrize("size", [0.0, 1e-200, 1.0, 1e200])
def test_norms_survive_squares_out_of_range(size):
    assert_allclose(blas.column_norms(size * np.array([[3.0], [-4.0]])), [5 * size], rtol=1e-15)
    assert_allclose(blas.column_norms(np.ones((2, 1)), size * np.array([3.0, 4.0])), [5 * size], rtol=1e-15)


def test_limits_that_overlap_restore_the_threads():
    with threadpool_limits(3, "blas"):
        first, second = threads.blas_threads(1), threads.blas_threads(2)
        first.__enter__()
        second.__enter__()
        seen = [thread_counts()]
        for each in (first, second):
            each.__exit__(None, None, None)
            seen.append(thread_counts())
    assert seen == [{1}, {2}, {3}]


def test_one_thread_may_restore_the_limit_that_another_set():
    with threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        limit = threads.blas_threads(1)
        first.submit(limit.__enter__).result()
        assert thread_counts() == {1}
        second.submit(limit.__exit__, None, None, None).result()
        assert thread_counts() == {3}
        with threadpool_limits(2, "blas"):
            assert thread_counts() == {2}


def test_only_a_large_factorisation_is_held_to_one_thread(monkeypatch):
    monkeypatch.setattr(threads, "LARGEST_THREADED", 4)
    with threadpool_limits(2, "blas"):
        with threads.threads_safe_for(4):
            assert thread_counts() == {2}
        with pytest.raises(KeyError), threads.threads_safe_for(5):
            assert thread_counts() == {1}
            raise KeyError
        assert thread_counts() == {2}


@pytest.mark.parametrize("side", [0, 5, 300])
def test_multiply_by_lower(side):
    random = np.random.default_rng(0)
    lower, right = np.asfortranarray(random.random((side, side))), random.random((side, 200))
    product = np.array(right, order="F")
    blas.multiply_by_lower(lower, product, 2)
    np.testing.assert_allclose(product, 2 * np.tril(lower) @ right, rtol=1e-12)
