"""The posterior variance of any x·w + b, over σ². A coefficient is the case of an x with a single 1.

Split x into z, its centred and scaled penalised columns, and h, its fixed ones. The fixed effects' estimate of it is
a combination d of the rows that span F, and what remains is (z - Zᵀd)·u, whose error is independent of that of d:

    primal:  |d|² + Σ (v·(z - Zᵀd))² / (λ + alpha),                        over the eigenvectors v of ZᵀZ
    dual:    |d|² + (|z - Zᵀd|² - Σ (e·Z(z - Zᵀd))² / (λ + alpha)) / alpha,  over the eigenvectors e of Z Zᵀ

The products of z with those vectors are its loadings.
"""

from dataclasses import dataclass, replace

import numpy as np

from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.model import Array


@checkpoint_key("Posterior")
@dataclass(frozen=True)
class Posterior:
    """For the `targets` that share their rows. With f fixed effects, it has f + m loadings and m `values`.

    In the primal, `vectors` (p, f + m) is the `right` of `Contrasts`, and `weights` is empty. In the dual it is their
    `left`, on the rows whose `weights` (n,) are positive. `inverse` has a row for each fixed column, and then one for
    any intercept. z = (x - means) scales, with a scale of 0 in a fixed column, and `crossed` (f + m, f) holds the
    loadings of Zᵀ times the vectors that span F. It is found with the deviations, as are a dual's means and scales.
    """

    targets: Array
    values: Array
    vectors: Array
    weights: Array
    inverse: Array
    means: Array
    scales: Array
    crossed: Array

    @property
    def is_dual(self) -> bool:
        return bool(len(self.weights))

    @property
    def fixed(self) -> Array:
        return np.flatnonzero(self.scales == 0)

    @property
    def size(self) -> int:
        return sum(each.nbytes for each in vars(self).values())

    @property
    def width(self) -> int:
        """The number of `sums` for each row."""
        return self.vectors.shape[1] + 1 + len(self.inverse)

    def without_fixed_effects(self) -> "Posterior":
        """For x·w over the penalised columns alone, as they are."""
        kept = self.scales > 0
        vectors = self.vectors if self.is_dual or kept.all() else self.vectors[kept]
        return replace(
            self, vectors=vectors, inverse=self.inverse[:0], means=self.means[kept], scales=self.scales[kept]
        )

    def weighted(self, training: Array) -> Array:
        """Centred and scaled columns (c, n) of the training rows, as Zᵀ (c, r)."""
        used = self.weights > 0
        return (training if used.all() else training[:, used]) * np.sqrt(self.weights[used])

    def variances(self, loadings: Array, squares: Array | float, fixed: Array | None, alphas: Array) -> Array:
        """(r, t), from the loadings (r, f + m), |z|² (r,) and h (r, k) of r rows. Costs 2 r m t flops.

        At alpha = 0, the directions that X cannot see add nothing, since the fit has none of them.
        """
        rank, sums = self.inverse.shape[1], self.values[:, None] + alphas
        gains = 1 / np.where(sums > 0, sums, np.inf)
        remaining, of_fixed = loadings[:, rank:], np.zeros(len(loadings))
        if fixed is not None:
            along = fixed @ self.inverse
            of_fixed, remaining = blas.column_squares(along.T), remaining - along @ self.crossed[rank:].T
            squares = squares + np.einsum("ij,ij->i", along, along @ self.crossed[:rank] - 2 * loadings[:, :rank])
        if not self.is_dual:
            return of_fixed[:, None] + np.square(remaining) @ gains
        # The loadings are products of two rows of X, so their plain squares could leave float64's range.
        priors, unit = 1 / np.where(alphas > 0, alphas, np.inf), self.values.max(initial=0.0) or 1.0
        explained = np.square(remaining / np.sqrt(unit)) @ (unit * gains * np.where(alphas > 0, -priors, gains))
        return of_fixed[:, None] + np.maximum(np.outer(squares, priors) + explained, 0.0)

    def crossed_by(self, loadings: Array, means: Array, scales: Array) -> Array:
        """What c columns of Z, by their loadings (c, f + m), add to `crossed` and, last, to the loadings of x = 0."""
        return loadings.T @ np.column_stack([loadings[:, : self.inverse.shape[1]], -means * scales])

    def fixed_variances(self, origin: Array, alphas: Array) -> Array:
        """(k + 1, t) for the fixed columns' coefficients and the intercept, given the loadings of x = 0."""
        count = len(self.fixed)
        loadings, squares, fixed = np.zeros((count + 1, len(origin))), np.zeros(count + 1), np.eye(count + 1)
        loadings[-1], squares[-1] = origin, np.square(self.means * self.scales).sum()
        fixed[-1, :-1] = -self.means[self.fixed]
        return self.variances(loadings, squares, fixed[:, : len(self.inverse)], alphas)

    def add_sums(self, total: Array, x: Array, columns: slice, training: Array | None) -> None:
        """Add the part of some columns x (r, c) to total (r, width), which is column-major.

        That holds z's loadings, or in the dual Z z from the same columns of the `training` rows (c, n); then |z|²;
        and then h, without its 1.
        """
        size, means, scales = self.vectors.shape[1], self.means[columns], self.scales[columns]
        # Without a row in `inverse`, there is no intercept to take up the means.
        z = np.subtract(x, means if len(self.inverse) else 0.0, dtype=np.float64)
        if len(own := np.flatnonzero(scales == 0)):
            total[:, size + 1 + np.count_nonzero(self.scales[: columns.start] == 0) + np.arange(len(own))] = z[:, own]
        z *= scales
        total[:, size] += blas.column_squares(z.T)
        if self.is_dual:
            assert training is not None
            blas.add_product(total[:, :size], z, self.weighted((training - means[:, None]) * scales[:, None]))
        else:
            blas.add_product(total[:, :size], z, self.vectors[columns])

    def variances_from(self, total: Array, alphas: Array) -> Array:
        """(r, t), from the sums over all columns."""
        size = self.vectors.shape[1]
        loadings, fixed = (
            total[:, :size] @ self.vectors if self.is_dual else total[:, :size],
            total[:, size + 1 :].copy(),
        )
        fixed[:, len(self.fixed) :] = 1.0
        return self.variances(loadings, total[:, size], fixed, alphas)
