"""The grid of alphas, and the few factorisations that serve all of it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgedask.linalg import blas
from ridgedask.linalg.factors import BAND_RATIO, Band, Factor, band_from
from ridgedask.linalg.threads import threads_safe_for
from ridgedask.model import Array

AUTO_ALPHAS, AUTO_BANDS = 25, 4


def automatic_alphas(matrix: Array, scales: Array, rows: int) -> Array:
    """A grid across the spectrum of diag(scales) matrix diag(scales), whose eigenvalues alpha is added to.

    It runs from a tenth of one row's share of the smallest eigenvalue, where the fit is least squares,
    to 100 times the largest, where it is the mean.
    """
    with threads_safe_for(len(matrix)):
        spectrum = np.linalg.eigvalsh(scales[:, None] * matrix * scales)
    spectrum = spectrum[spectrum > 1e-12 * spectrum.max(initial=0.0)]
    smallest, largest = (spectrum[0], spectrum[-1]) if len(spectrum) else (1.0, 1.0)
    return np.logspace(np.floor(np.log10(smallest / (10 * rows))), np.ceil(np.log10(100 * largest)), AUTO_ALPHAS)


def most_bands(alphas: Array) -> int:
    """A band reaches at least BAND_RATIO times its smallest alpha."""
    bands, reach = 0, -1.0
    for alpha in np.unique(alphas):
        if alpha > reach:
            bands, reach = bands + 1, alpha * BAND_RATIO
    return bands


@dataclass(frozen=True)
class Basis:
    """A band with the gains (alphas, rank) of all its alphas.

    Rounding errors of the matrix's own scale grow by `exposure` (rank,), squared, along each basis vector.
    """

    band: Band
    gains: Array
    exposure: Array

    @property
    def vectors(self) -> Array:
        return self.band.basis

    @property
    def slack(self) -> Array:
        """How much sharing the band magnifies rounding, for each alpha."""
        return 1.0 / self.gains.min(axis=1, initial=1.0)

    def sizes(self, rotated: Array) -> Array:
        """The size (alphas, t) that rounding errors scale with, for solutions gains * rotated (rank, t)."""
        squares, gains = rotated**2, self.gains**2
        return np.sqrt((gains * self.exposure) @ squares) + self.slack[:, None] * np.sqrt(gains @ squares)


def bases_for(factorise: Callable[[float], Factor], penalty: Array, squares: Array, alphas: Array) -> list[Basis]:
    """The bands of M + alpha diag(penalty), where `squares` is the scale of M's diagonal."""
    left, bases = np.argsort(alphas, kind="stable"), []
    while len(left):
        if len(penalty):
            band = band_from(factorise(float(alphas[left[0]])), penalty, alphas, left)
        else:
            band = Band(left, 0.0, np.zeros((0, 0)), np.zeros(0), 1.0)
        gains = np.array([band.gains(alpha) for alpha in alphas[band.positions]])
        bases.append(
            Basis(band, gains, blas.column_squares(np.sqrt(squares + band.anchor * penalty)[:, None] * band.basis))
        )
        left = left[len(band.positions) :]
    return bases


def doubt_from(wobble: Array, squared: Array) -> Array:
    """How far a sum of squared errors can move when the predictions move by `wobble` in norm."""
    return wobble * (2 * np.sqrt(squared) + wobble)
