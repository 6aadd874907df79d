"""SciPy may be built on a BLAS whose integers have 64 bits. NumPy's wheels carry such a one, which stands in here."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info

import ridgedask as rd
from ridgedask.linalg import blas
from tests.support.checks import assert_exact
from tests.support.reference import random_problem


@pytest.fixture(autouse=True)
def wide_integers(monkeypatch):
    paths = [each["filepath"] for each in threadpool_info() if "scipy_openblas64_" in each["filepath"]]
    if not paths:
        pytest.skip("needs the OpenBLAS of NumPy's wheels")
    library = ctypes.CDLL(paths[0])

    def routine(name, arity):
        return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arity)((f"scipy_{name}_64_", library))

    monkeypatch.setattr(blas, "_routine", routine)
    blas._integer.cache_clear()
    assert blas._integer() is ctypes.c_int64
    yield
    blas._integer.cache_clear()


@pytest.mark.parametrize("solver", ["cholesky", "qr"])
@pytest.mark.parametrize("shape", [(50, 7), (7, 50)])
def test_fits(shape, solver):
    x, y = random_problem(*shape)
    assert_exact(rd.Ridge(solver=solver).fit(x, y), x, y)


def test_the_integers_that_lapack_writes():
    root = np.random.default_rng(0).standard_normal((6, 4))
    matrix = root @ root.T
    factor = np.asfortranarray(matrix)
    rank, order = blas.pivoted_cholesky_in_place(factor, 1e-10)
    lower = np.tril(factor)[:, :rank]
    assert rank == 4
    assert_allclose(lower @ lower.T, matrix[np.ix_(order, order)], atol=1e-12)
    assert not blas.cholesky_in_place(np.asfortranarray(-matrix))
