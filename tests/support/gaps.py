"""Fits with gaps, by mending the arrays and solving each target apart."""

import numpy as np

from tests.support.reference import random_problem, svd_ridge


def gappy_problem(n, p, targets=3, in_y=True):
    """Column 2 of X is empty, and three others have gaps. The last two targets have theirs in the same rows."""
    (x, y), random = random_problem(n, p, targets), np.random.default_rng(1)
    x[:, [0, 3, p - 1]] = np.where(random.random((n, 3)) < 0.1, np.nan, x[:, [0, 3, p - 1]])
    x[:, 2] = np.nan
    if in_y:
        y[random.random(n) < 0.15, -2:] = np.nan
    return x, y


def imputed(x, weights, train=slice(None)):
    present = weights[train, None] * ~np.isnan(x[train])
    means = (present * np.nan_to_num(x[train])).sum(axis=0) / np.maximum(present.sum(axis=0), 1e-300)
    return np.where(np.isnan(x), means, x) * present.any(axis=0)


def complete(x, y):
    both = np.isnan(np.column_stack([x, y]))
    return ~both[:, ~both.all(axis=0)].any(axis=1)


def ridge_with_gaps(x, y, alphas, missing, weights):
    """coef (t, p) and intercept (t,)."""
    rows = complete(x, y)[:, None] & np.ones(y.shape, bool) if missing == "drop" else ~np.isnan(y)
    x, alphas = imputed(x, weights), np.broadcast_to(alphas, y.shape[1])
    fits = [svd_ridge(x[own], y[own, j], alphas[j], weights[own]) for j, own in enumerate(rows.T)]
    return tuple(map(np.concatenate, zip(*fits, strict=True)))
