"""Kernel ridge from its definition: scikit-learn's kernels, and one dense solve of the bordered system."""

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels

from tests.support.refits import SCORES


def smooth_problem(n, p=4, targets=2, seed=0):
    random = np.random.default_rng(seed)
    x = random.standard_normal((n, p))
    return x, np.sin(x @ random.standard_normal((p, targets)) / np.sqrt(p)) + 0.2 * random.random((n, targets)) + 2


def kernel_values(a, b, kernel="linear", **parameters):
    return pairwise_kernels(a, b, metric=kernel, **parameters)


def dense_solve(kernel, y, alpha, weights=None, fit_intercept=False):
    """The dual coefficients (n, t) and the intercept (t,). Weights may be zero."""
    n, y = len(y), y.reshape(len(y), -1)
    weights = np.ones(n) if weights is None else weights
    matrix = np.block([[weights[:, None] * kernel + alpha * np.eye(n), weights[:, None]], [np.ones(n), 0]])
    right = np.vstack([weights[:, None] * y, np.zeros(y.shape[1])])
    size = n + fit_intercept
    solution = np.linalg.solve(matrix[:size, :size], right[:size])
    return solution[:n], solution[n:].sum(axis=0)


def refit_kernel_scores(kernel, y, alphas, splits, scoring, weights, fit_intercept):
    """(alphas, t), from a solve for every fold and alpha. With no `splits` it leaves one out, and pools."""
    (sign, metric), rows = SCORES[scoring], np.arange(len(y))

    def predict(alpha, train, test):
        dual, intercept = dense_solve(kernel[np.ix_(train, train)], y[train], alpha, weights[train], fit_intercept)
        return kernel[np.ix_(test, train)] @ dual + intercept

    def score(test, fitted):
        return sign * metric(y[test], fitted, sample_weight=weights[test], multioutput="raw_values")

    if splits is None:
        return np.array([score(rows, np.vstack([predict(a, rows[rows != i], [i]) for i in rows])) for a in alphas])
    return np.mean([[score(test, predict(a, train, test)) for a in alphas] for train, test in splits], axis=0)
