"""Eigenvalues of a symmetric matrix, with its eigenvectors or only with a few vectors in their basis.

Matrices are column-major and are overwritten, so that a decomposition holds no more of them than a Cholesky solve.
"""

import math

import numpy as np

from ridgedask.linalg import blas
from ridgedask.linalg.threads import threads_safe_for
from ridgedask.model import Array

# A symmetric update takes this many columns at a time. Threaded BLAS crashes on a whole large one.
STRIP = 512
# LAPACK's own reduction reads the matrix once for each column, so it is the faster only while that stays in the cache.
LARGEST_IN_CACHE = 2500


def _times(left: Array, right: Array) -> Array:
    """By SciPy's BLAS, like the calls around it. NumPy has a BLAS of its own, whose idle threads would compete."""
    total = np.zeros((len(left), right.shape[1]), order="F")
    blas.add_product(total, left, right)
    return total


class Reflectors:
    """The orthogonal Q = I - V T Vᵀ of columns = Q [upper; 0], for columns (m, k). Costs 2 m k² flops."""

    def __init__(self, columns: Array) -> None:
        packed, count = np.array(columns, order="F"), min(columns.shape)
        self._triangle = np.zeros((count, count), order="F")
        if count:
            blas.call_lapack("dgeqrt", *packed.shape, count, packed, self._triangle, np.empty(count * packed.shape[1]))
        self.upper, self._vectors = np.triu(packed[:count]), packed[:, :count]
        self._vectors[:count] = np.tril(self._vectors[:count], -1) + np.eye(count)

    def rotate(self, right: Array, back: bool = False) -> Array:
        """Overwrite right (m, t) with Qᵀ right, or with Q right."""
        triangle = self._triangle if back else self._triangle.T
        blas.add_product(right, self._vectors, _times(triangle, _times(self._vectors.T, right)), -1.0)
        return right

    def rotate_symmetric(self, lower: Array) -> None:
        """Overwrite the lower triangle of A (m, m) with that of Qᵀ A Q = A - V Wᵀ - W Vᵀ. Costs 4 m² k flops."""
        vectors, strips = self._vectors, list(blas.spans(len(lower), STRIP))
        scaled, partners = _times(vectors, self._triangle), np.zeros(vectors.shape, order="F")
        for strip in strips:
            below = lower[strip.stop :, strip]
            blas.add_symmetric_product(partners[strip], lower[strip, strip], scaled[strip])
            blas.add_product(partners[strip], below.T, scaled[strip.stop :])
            blas.add_product(partners[strip.stop :], below, scaled[strip])
        blas.add_product(partners, vectors, _times(scaled.T, partners), -0.5)
        left, right = np.vstack([vectors.T, partners.T]).T, np.vstack([partners.T, vectors.T])
        for strip in strips:
            blas.add_product(lower[strip.start :, strip], left[strip.start :], right[:, strip], -1.0)


def eigenvalues_and_vectors(lower: Array, vectors: Array) -> Array:
    """The eigenvalues (m,) of a lower triangle (m, m). Writes the eigenvectors into `vectors` (m, m)."""
    size = len(lower)
    values, (found, support, integers) = np.empty(size), np.empty((3, 10 * size + 1), np.int64)
    work = np.empty(80 * size + 1)
    arguments = 0.0, 0.0, 0, 0, 0.0, found, values, vectors, support, work, len(work), integers, len(integers)
    with threads_safe_for(size):
        blas.call_lapack("dsyevr", b"V", b"A", b"L", size, lower, *arguments)
    return values


def _to_band(lower: Array, targets: Array) -> int:
    """Reduce a lower triangle (m, m) to a band, and rotate targets (m, t) alike. Gives the band's width."""
    size = len(lower)
    if 1 < size <= LARGEST_IN_CACHE:
        (diagonal, beside, scales), work = np.empty((3, size)), np.empty(64 * max(targets.shape))
        blas.call_lapack("dsytrd", b"L", size, lower, diagonal, beside, scales, work, len(work))
        blas.call_lapack("dormtr", b"L", b"L", b"T", *targets.shape, lower, scales, targets, work, len(work))
        return 1
    # A wider band makes the products faster and the rotations slower.
    width = min(8 * math.ceil(math.sqrt(size) / 20), size - 1)
    for first in range(0, size - width - 1, max(width, 1)):
        panel, rest = slice(first, first + width), slice(first + width, size)
        reflectors = Reflectors(lower[rest, panel])
        lower[rest, panel][: len(reflectors.upper)] = reflectors.upper
        reflectors.rotate(targets[rest])
        reflectors.rotate_symmetric(lower[rest, rest])
    return width


def eigenvalues_rotating(lower: Array, targets: Array, shift: float) -> Array:
    """The eigenvalues (m,) of a lower triangle (m, m). Overwrites targets (m, t) with their coordinates along the
    eigenvectors, which are never formed. Adding `shift` to the diagonal must make the matrix positive definite.

    Taking it to a band costs 4 m³ / 3 flops. The SVD of the band's Cholesky factor then takes O(m² (t + width)),
    because LAPACK can apply that SVD's rotations to the targets alone.
    """
    if not (size := len(lower)):
        return np.empty(0)
    width = _to_band(lower, targets)
    band, unused = np.zeros((width + 1, size), order="F"), np.empty((1, 1))
    for offset in range(width + 1):
        band[offset, : size - offset] = lower.diagonal(-offset)
    band[0] += shift
    blas.call_lapack("dpbtrf", b"L", size, width, band)
    (singular, beside), work, count = np.empty((2, size)), np.empty(4 * size), targets.shape[1]
    blas.call_lapack("dgbbrd", b"N", size, size, count, width, 0, band, singular, beside, unused, unused, targets, work)
    blas.call_lapack("dbdsqr", b"U", size, 0, 0, count, singular, beside, unused, unused, targets, work)
    return singular**2 - shift
