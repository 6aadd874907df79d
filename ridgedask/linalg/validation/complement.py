"""Leave-one-out for rows whose leverage is nearly 1, without forming 1 - h.

With Q₂ the orthogonal complement of the penalised design, 1 - h_i = |Q₂[i]|², a sum that cannot cancel.
"""

from dataclasses import dataclass

import numpy as np

from ridgedask.linalg import blas
from ridgedask.linalg.orthogonal import RowSpace, noise_level, row_space
from ridgedask.linalg.systems import ROUNDING, RootSystem
from ridgedask.linalg.threads import threads_safe_for
from ridgedask.model import Array

# Where |Q₂[i]| is below this, the other rows may not determine the fit. So many such rows are refitted.
LEAST_COMPLEMENT, MOST_REFITS = 1e-6, 64


@dataclass(frozen=True)
class Design:
    """Weighted rows x (m, p) and y (m, t), centred if there is an intercept.

    `ones` (m,) is the intercept's column. The last rows are single samples, with the roots (k,) of their weights.
    """

    x: Array
    y: Array
    ones: Array | None
    roots: Array
    penalty: Array
    space: RowSpace

    def left_out(self, alphas: Array) -> tuple[Array, Array]:
        """The errors (k, alphas, t) of the single samples, and the doubt (alphas, t) in their squares."""
        parts = [self._at(alpha) for alpha in alphas]
        return np.stack([errors for errors, _ in parts], axis=1), np.stack([doubt for _, doubt in parts])

    def _at(self, alpha: float) -> tuple[Array, Array]:
        first = len(self.x) - len(self.roots)
        complement = self._complement(alpha)
        projected, rows = complement.T @ self.y, complement[first:]
        norms = np.maximum(blas.column_norms(rows.T), blas.EPS)[:, None]
        errors = rows @ projected / norms**2
        noise = ROUNDING * (np.abs(errors) + blas.column_norms(projected) / norms) / norms
        lone = np.flatnonzero(norms < LEAST_COMPLEMENT).tolist()
        for row in lone if len(lone) <= MOST_REFITS else ():
            errors[row], noise[row] = self._refit(first + row, alpha), 0.0
        return errors / self.roots[:, None], (noise * (2 * np.abs(errors) + noise)).sum(axis=0)

    def _complement(self, alpha: float) -> Array:
        """The rows of Q₂ that belong to x."""
        basis, ridge = self.space.basis, np.sqrt(alpha * self.penalty)
        if basis is None:
            stacked = np.vstack([self.x, np.diag(ridge)])
        else:
            stacked = np.vstack([self.x @ basis, np.linalg.qr(ridge[:, None] * basis, mode="r")])
        if self.ones is not None:
            stacked = np.column_stack([np.append(self.ones, np.zeros(len(stacked) - len(self.x))), stacked])
        # Householder QR keeps the light rows accurate only if the heavy ones come first.
        order = np.argsort(-np.abs(stacked / blas.column_norms(stacked)).max(axis=1, initial=0.0), kind="stable")
        with threads_safe_for(len(stacked)):
            orthogonal = np.linalg.qr(stacked[order], mode="complete")[0]
        return orthogonal[np.argsort(order)[: len(self.x)], stacked.shape[1] :]

    def _refit(self, row: int, alpha: float) -> Array:
        others = np.arange(len(self.x)) != row
        x, y = self.x, self.y
        if self.ones is not None:
            ones = np.where(others, self.ones, 0.0)
            x, y = (each - np.outer(self.ones, ones @ each / (ones @ ones)) for each in (x, y))
        # A column that only this row varies is left with rounding of its whole size, so that is the scale.
        space = row_space(x[others], blas.column_norms(self.x), self.penalty, noise_level(*x.shape))
        if not space.rank:
            return y[row]
        system = RootSystem(x[others], self.penalty, space)
        return y[row] - x[row] @ system.solve(y[others], blas.column_squares(y), np.full(y.shape[1], alpha)).coef
