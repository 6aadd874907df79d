"""Answers that owe nothing to the code under test."""

import numpy as np
from scipy.optimize import nnls


def svd_ridge(x, y, alpha, weights=None, fit_intercept=True, rcond=1e-13):
    """coef (t, p) and intercept (t,), from the SVD of the centred data, for one alpha or one per target."""
    x, y = np.asarray(x, dtype=np.longdouble), np.asarray(y, dtype=np.longdouble).reshape(len(x), -1)
    weights = np.ones(len(x)) if weights is None else np.asarray(weights, dtype=float)
    x_mean, y_mean = np.zeros(x.shape[1]), np.zeros(y.shape[1])
    # Centring twice leaves no trace of a large offset.
    for _ in range(2 * fit_intercept):
        x_step, y_step = (np.average(each, axis=0, weights=weights) for each in (x, y))
        x, y, x_mean, y_mean = x - x_step, y - y_step, x_mean + x_step, y_mean + y_step
    root = np.sqrt(weights)[:, None]
    left, singular, right = np.linalg.svd((root * x).astype(float), full_matrices=False)
    kept = singular > rcond * singular[0]
    gains = singular[kept, None] / (singular[kept, None] ** 2 + np.broadcast_to(alpha, y.shape[1]))
    coef = right[kept].T @ (gains * (left[:, kept].T @ (root * y).astype(float)))
    return coef.T, (y_mean - x_mean @ coef).astype(float)


def nnls_ridge(x, y, penalty, weights, fit_intercept):
    """coef (p,) >= 0 for y (n,), with the `penalty` of each feature as a further row of SciPy's problem."""
    x, y = (each - np.average(each, axis=0, weights=weights) * fit_intercept for each in (x, y))
    root, ridge = np.sqrt(weights), np.sqrt(np.broadcast_to(penalty, x.shape[1]))
    stacked = np.vstack([root[:, None] * x, np.diag(ridge)])
    return nnls(stacked, np.append(root * y, 0 * ridge), maxiter=100 * len(ridge))[0]


def relative_error(found, expected):
    """The worst |found - expected| / |expected| over the rows of `expected`."""
    expected = np.atleast_2d(expected)
    gap = np.linalg.norm(np.reshape(found, expected.shape) - expected, axis=1)
    return (gap / np.maximum(np.linalg.norm(expected, axis=1), 1e-300)).max()


def random_problem(n, p, targets=2, seed=0, offset=3.0):
    random = np.random.default_rng(seed)
    x = random.standard_normal((n, p))
    return x + offset, x @ random.standard_normal((p, targets)) + random.standard_normal((n, targets)) + 5.0
