"""Assertions that many tests make."""

import time
import tracemalloc

import numpy as np

from tests.support.reference import relative_error, svd_ridge


def assert_exact(model, x, y, weights=None):
    coef, intercept = svd_ridge(x, y, model.alpha, weights, model.fit_intercept)
    assert relative_error(model.coef_, coef) <= 1e-8
    # The intercept is a difference of terms of this size.
    scale = np.linalg.norm(coef, axis=1) * np.linalg.norm(np.asarray(x, float).mean(axis=0)) + np.abs(intercept)
    assert (np.abs(model.intercept_ - intercept) <= 1e-8 * scale).all()


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def peak_of(function, *arguments, **keywords):
    tracemalloc.start()
    try:
        function(*arguments, **keywords)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
