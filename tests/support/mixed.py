"""The mixed model y = F b + X w + e with dense matrices, written from its definition."""

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import minimize_scalar


class DenseModel:
    """For one target, on its rows that have a value and a positive weight. The design's last column is of ones."""

    def __init__(self, x, y, weights=None, penalty_factor=None, standardize=False, fit_intercept=True):
        weights = np.ones(len(y)) if weights is None else weights
        rows, self.ones = (weights > 0) & ~np.isnan(y), int(fit_intercept)
        x, weights = x[rows].astype(float), weights[rows]
        variances = np.average((x - np.average(x, axis=0, weights=weights)) ** 2, axis=0, weights=weights)
        penalty = np.ones(x.shape[1]) if penalty_factor is None else np.asarray(penalty_factor, float)
        penalty = penalty * np.where(variances > 1e-20, variances, 1.0) if standardize else penalty
        self.signal = (variances[penalty > 0] / penalty[penalty > 0]).sum()
        self.penalty = np.append(penalty, np.zeros(self.ones))
        self.design, self.y = np.sqrt(weights)[:, None] * self.widened(x), np.sqrt(weights) * y[rows]

    def widened(self, x):
        return np.hstack([x, np.ones((len(x), self.ones))])

    def log_likelihood(self, alpha):
        is_random = self.penalty > 0
        contrasts = np.eye(len(self.y)) if is_random.all() else null_space(self.design[:, ~is_random].T)
        z, y = contrasts.T @ self.design[:, is_random], contrasts.T @ self.y
        shape = np.eye(len(y)) + z / (alpha * self.penalty[is_random]) @ z.T
        covariance = shape * (y @ np.linalg.solve(shape, y)) / len(y)
        return -(np.linalg.slogdet(2 * np.pi * covariance)[1] + y @ np.linalg.solve(covariance, y)) / 2

    def _root(self, alpha):
        """R with (XᵀSX + penalty)⁻¹ = R Rᵀ, and the matrix that takes y to the coefficients."""
        stacked = np.vstack([self.design, np.diag(np.sqrt(alpha * self.penalty))])
        norms = np.linalg.norm(stacked, axis=0)
        root = np.linalg.pinv(stacked / norms) / norms[:, None]
        return root, root[:, : len(self.y)]

    def coefficients(self, alpha):
        return self._root(alpha)[1] @ self.y

    def _fit(self, alpha):
        hat, n = self.design @ self._root(alpha)[1], len(self.y)
        variance = np.square(self.y - hat @ self.y).sum() / (n - hat.trace())
        return hat.trace(), variance, n * variance / (n - hat.trace())

    def statistics(self, alpha):
        edf, variance, gcv = self._fit(alpha)
        genetic = variance / alpha * self.signal
        return {
            "edf": edf,
            "residual_variance": variance,
            "coef_variance": variance / alpha,
            "heritability": genetic / (genetic + variance),
            "log_likelihood": self.log_likelihood(alpha),
            "gcv": gcv,
        }

    def deviations(self, alpha, rows=None):
        """Of rows @ coefficients, or of each coefficient."""
        root = self._root(alpha)[0]
        return np.sqrt(self._fit(alpha)[1]) * np.linalg.norm(root if rows is None else rows @ root, axis=1)

    def loss(self, criterion, alpha):
        return -self.log_likelihood(alpha) if criterion == "reml" else self._fit(alpha)[2]

    def best_alpha(self, criterion, least=1e-3, most=1e5, points=17):
        logs = np.linspace(np.log(least), np.log(most), points)
        best = int(np.argmin([self.loss(criterion, np.exp(each)) for each in logs]))
        assert 0 < best < points - 1, "The test's data has no optimum within the range."
        found = minimize_scalar(lambda log: self.loss(criterion, np.exp(log)), logs[best - 1 : best + 2], tol=1e-9)
        return np.exp(found.x)
