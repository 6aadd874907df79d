"""Cross-validation by brute force: a refit for every fold and alpha."""

import numpy as np
from sklearn import metrics


def qr_ridge(x, y, alpha, weights, penalty, fit_intercept):
    """A function that predicts, from a long-double QR solve, which any scales of rows and columns leave exact."""
    x, y, root = x.astype(np.longdouble), y.astype(np.longdouble), np.sqrt(weights.astype(np.longdouble))[:, None]
    x_mean, y_mean = (np.average(each, axis=0, weights=weights) * fit_intercept for each in (x, y))
    ridge = np.diag(np.sqrt(alpha * penalty.astype(np.longdouble)))
    width = x.shape[1]
    work = np.vstack([root * np.hstack([x - x_mean, y - y_mean]), np.pad(ridge, ((0, 0), (0, y.shape[1])))])
    coef = np.zeros((width, y.shape[1]), np.longdouble)
    for j in range(width):
        pivot = j + np.abs(work[j:, j]).argmax()
        work[[j, pivot]] = work[[pivot, j]]
        mirror = work[j:, j].copy()
        mirror[0] += np.copysign(np.sqrt(mirror @ mirror), mirror[0])
        work[j:, j:] -= np.outer(2 * mirror / (mirror @ mirror), mirror @ work[j:, j:])
    for j in reversed(range(width)):
        coef[j] = (work[j, width:] - work[j, j + 1 : width] @ coef[j + 1 :]) / work[j, j]
    return lambda rows: ((rows - x_mean) @ coef + y_mean).astype(float)


def _pearson(y, fitted, sample_weight, multioutput):
    covariances = (np.cov(a, b, aweights=sample_weight) for a, b in zip(y.T, fitted.T, strict=True))
    return np.array([each[0, 1] / np.sqrt(each[0, 0] * each[1, 1]) for each in covariances])


SCORES = {
    "r2": (1, metrics.r2_score),
    "neg_mean_squared_error": (-1, metrics.mean_squared_error),
    "neg_root_mean_squared_error": (-1, metrics.root_mean_squared_error),
    "neg_mean_absolute_error": (-1, metrics.mean_absolute_error),
    "pearson": (1, _pearson),
}


def refit_scores(
    x, y, alphas, splits, scoring, weights=None, fit_intercept=True, standardize=False, penalty_factor=None
):
    """(alphas, t). With no `splits` it leaves one out, pools the predictions, and holds the scales."""
    y, weights = y.reshape(len(x), -1), np.ones(len(x)) if weights is None else weights
    sign, metric = SCORES[scoring]

    def predict(alpha, train, test, scale_rows):
        penalty = np.ones(x.shape[1]) if penalty_factor is None else np.asarray(penalty_factor, dtype=float)
        if standardize:
            centred = x[scale_rows] - np.average(x[scale_rows], axis=0, weights=weights[scale_rows])
            penalty = penalty * np.average(centred**2, axis=0, weights=weights[scale_rows])
        return qr_ridge(x[train], y[train], alpha, weights[train], penalty, fit_intercept)(x[test])

    def score(rows, fitted):
        return sign * metric(y[rows], fitted, sample_weight=weights[rows], multioutput="raw_values")

    rows = np.arange(len(x))
    if splits is None:
        return np.array([score(rows, np.vstack([predict(a, rows != i, [i], rows) for i in rows])) for a in alphas])
    return np.mean([[score(test, predict(a, train, test, train)) for a in alphas] for train, test in splits], axis=0)
