"""Ridge solutions in 300-digit arithmetic, and the plain QR solve that sets the bar for accuracy."""

import itertools
from decimal import Decimal, localcontext

import numpy as np
import scipy.linalg

_decimals = np.vectorize(lambda value: Decimal(float(value)), otypes=[object])


def _solved(matrix, right):
    """Gaussian elimination, which needs no pivoting on a positive definite matrix."""
    rows = np.column_stack([matrix, right])
    for k in range(len(rows)):
        rows[k, k:] /= rows[k, k]
        rows[k + 1 :, k:] -= np.outer(rows[k + 1 :, k], rows[k, k:])
    for k in reversed(range(len(rows))):
        rows[:k, -1] -= rows[:k, k] * rows[k, -1]
    return rows[:, -1]


def exact_ridge(x, y, alpha, weights=None, fit_intercept=True, standardize=False, penalty_factor=None):
    """coef (p,) and the intercept for y (n,), exact for the stored values.

    A zero alpha or penalty factor is taken as the limit from above, which gives the solution of least penalty.
    """
    with localcontext(prec=300):
        x, y = _decimals(x), _decimals(y)
        weights = _decimals(np.ones(len(x)) if weights is None else weights)
        x_mean, y_mean = weights @ x / weights.sum(), weights @ y / weights.sum()
        variance = weights @ (x - x_mean) ** 2 / weights.sum()
        units = np.where(variance > Decimal("1e-400"), variance, 1) if standardize else 1
        penalty = _decimals(np.ones(x.shape[1]) if penalty_factor is None else penalty_factor) * units
        penalty += Decimal("1e-70")
        if fit_intercept:
            x, y = x - x_mean, y - y_mean
        alpha, roots = Decimal(float(alpha)) or Decimal("1e-90"), np.sqrt(weights)
        x, y = x * roots[:, None], y * roots
        if len(x) >= x.shape[1]:
            coef = _solved(x.T @ x + np.diag(alpha * penalty), x.T @ y)
        else:
            coef = _solved(x / penalty @ x.T + np.diag([alpha] * len(x)), y) @ x / penalty
        return coef.astype(float), float(y_mean - x_mean @ coef) * fit_intercept


def exact_positive_ridge(x, y, alpha, penalty_factor=None):
    """coef (p,) >= 0 with a free intercept, by trying every support. Zeros are limits, as in `exact_ridge`."""
    with localcontext(prec=300):
        x, y = (each - each.sum(axis=0) / len(each) for each in (_decimals(x), _decimals(y)))
        penalty = _decimals(np.ones(x.shape[1]) if penalty_factor is None else penalty_factor) + Decimal("1e-70")
        matrix, right = x.T @ x + np.diag((Decimal(float(alpha)) or Decimal("1e-90")) * penalty), x.T @ y
        fits = []
        for support in map(np.array, itertools.product([False, True], repeat=len(right))):
            fits.append(coef := _decimals(np.zeros(len(right))))
            coef[support] = _solved(matrix[np.ix_(support, support)], right[support])
        # At the optimum on its support, the objective is |y|² - coef . right.
        return max((coef for coef in fits if (coef >= 0).all()), key=lambda coef: coef @ right).astype(float)


def qr_ridge(x, y, alpha, fit_intercept=True):
    """coef (p,) by Householder QR in float64: of [X; √alpha I], or of Xᵀ for a wide X at alpha = 0."""
    if fit_intercept:
        x, y = x - x.mean(axis=0), y - y.mean()
    n, p = x.shape
    if alpha == 0 and n - fit_intercept < p:
        # Centred rows sum to zero, so the first says nothing new.
        q, r = np.linalg.qr(x[int(fit_intercept) :].T)
        return q @ scipy.linalg.solve_triangular(r, y[int(fit_intercept) :], trans="T")
    q, r = np.linalg.qr(np.vstack([x, np.sqrt(alpha) * np.eye(p)]))
    return scipy.linalg.solve_triangular(r, q[:n].T @ y)
