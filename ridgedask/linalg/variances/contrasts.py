"""Take the fixed effects F out of y = F b + Z u + e, and turn what is left into independent contrasts.

Rows are scaled by √weight, and Z's columns by 1 / √penalty. The contrast along an eigenvector of Z Zᵀ that is
orthogonal to F, with the eigenvalue λ, then has the variance σ² (1 + λ / alpha).
"""

from dataclasses import dataclass

import numpy as np

from ridgedask.linalg import blas
from ridgedask.linalg.orthogonal import noise_level, noise_scales, row_space
from ridgedask.linalg.systems import ROUNDING
from ridgedask.linalg.threads import threads_safe_for
from ridgedask.linalg.variances.eigen import Reflectors, eigenvalues_and_vectors, eigenvalues_rotating
from ridgedask.model import Array

# With at least this many rows for each target, rotating the targets is faster than forming the eigenvectors.
ROWS_PER_TARGET = 100


def has_many_targets(rows: int, targets: int) -> bool:
    return targets > max(rows // ROWS_PER_TARGET, 1)


class FixedEffects:
    """Columns F (r, k) of `rank` f, and their estimates: b = inverse (k, f) @ the first f rotated rows of y - Z u.

    `offsets` (k,) are the norms that centring took out of them. Dependent columns get the least norm, as in the fit.
    """

    def __init__(self, columns: Array, offsets: Array, noise: float) -> None:
        space = row_space(columns, noise_scales(blas.column_norms(columns), offsets), np.zeros(len(offsets)), noise)
        basis = np.eye(len(offsets)) if space.basis is None else space.basis
        self.rank, self.reflectors = space.rank, Reflectors(columns @ basis)
        self.inverse = blas.solve_lower(np.asfortranarray(self.reflectors.upper.T), basis.T).T

    def rotated(self, rows: Array) -> Array:
        return self.reflectors.rotate(np.array(rows, order="F"))


@dataclass(frozen=True)
class Contrasts:
    """The eigenvalues (r - f,), of which those within `noise` of zero are zero. `inverse` is that of `FixedEffects`.

    `left` (r, r) has f columns that span F, and then the eigenvectors. `right` (q, f + q) has Zᵀ times those f columns,
    and then the eigenvectors of the contrasts' ZᵀZ. Either may have been left out.
    """

    values: Array
    inverse: Array
    noise: float
    left: Array | None = None
    right: Array | None = None

    @property
    def fixed(self) -> int:
        return int(self.inverse.shape[1])

    def of(self, y: Array) -> Array:
        """The contrasts (r - f, t) of y (r, t)."""
        assert self.left is not None
        return self.left[:, self.fixed :].T @ y

    def error(self, alphas: Array) -> Array:
        """The largest relative error that rounding leaves in any λ + alpha. At alpha = 0, zeros are left out."""
        smallest = self.values[self.values > 0].min(initial=np.inf)
        least = np.where(alphas > 0, alphas + self.values.min(initial=np.inf), smallest)
        return self.noise / least + ROUNDING * np.sqrt(self.values.max(initial=0.0) / least)


def kernel_noise(trace: float) -> float:
    """The error of a kernel's eigenvalues."""
    return 8 * ROUNDING * trace


def from_kernel(kernel: Array, fixed: FixedEffects, y: Array, keeps_vectors: bool) -> tuple[Contrasts, Array]:
    """From the lower triangle of Z Zᵀ (r, r), which is destroyed. Also gives the contrasts of y (r, t)."""
    rank, trace, left = fixed.rank, float(kernel.trace()), None
    fixed.reflectors.rotate_symmetric(kernel)
    if keeps_vectors:
        left = np.eye(len(kernel), order="F")
        values = eigenvalues_and_vectors(kernel[rank:, rank:], left[rank:, rank:])
        rotated = fixed.reflectors.rotate(left, back=True)[:, rank:].T @ y
    else:
        rotated = fixed.rotated(y)[rank:]
        values = eigenvalues_rotating(kernel[rank:, rank:], rotated, trace / max(len(kernel), 1) or 1.0)
    noise = kernel_noise(trace)
    return Contrasts(np.where(values > noise, values, 0.0), fixed.inverse, noise, left), rotated


def from_root(root: Array, fixed: FixedEffects, is_summary: bool, noise: float = 0.0) -> Contrasts:
    """From Z (r, q) itself, by an SVD, which keeps twice the digits of a kernel. `noise` is any that Z brings along.

    The rows of a summary are known to be independent, and only it needs the vectors on the right.
    """
    rank, rotated, left = fixed.rank, fixed.rotated(root), np.eye(len(root), order="F")
    values, rest = np.zeros(len(root) - rank), rotated[rank:]
    with threads_safe_for(max(root.shape)):
        left[rank:, rank:], singular, right = np.linalg.svd(rest, is_summary or rest.shape[1] < len(rest))
    values[: len(singular)] = singular**2
    if not is_summary:
        values[values <= noise + noise_level(*root.shape) ** 2 * blas.column_squares(root).sum()] = 0.0
    vectors = np.hstack([rotated[:rank].T, right.T]) if is_summary else None
    return Contrasts(values, fixed.inverse, noise, fixed.reflectors.rotate(left, back=True), vectors)
