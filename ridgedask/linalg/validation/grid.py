"""The grid of alphas, and the few factorisations that serve all of it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.factors import EIGENBASIS_RATIO, Eigenbasis, Factor, eigenbasis_from, probes
from ridgedask.linalg.systems import ROUNDING, RootSystem
from ridgedask.linalg.threads import threads_safe_for
from ridgedask.model import Array

AUTO_ALPHAS, AUTO_EIGENBASES, TILED_ALPHAS = 25, 4, 10
# A training set has about this share of the rows, so it cannot see more eigenvalues than that.
TRAINING_SHARE = 0.8
# A ridge of up to this share of each diagonal entry adds next to nothing to the rounding that the matrix already has.
HARMLESS_RIDGE = 1 / 8


def _resolved_spectrum(matrix: Array, scales: Array) -> Array:
    """The eigenvalues of diag(scales) matrix diag(scales) that stand out from rounding, in falling order."""
    with threads_safe_for(len(matrix)):
        spectrum = np.linalg.eigvalsh(scales[:, None] * matrix * scales)[::-1]
    return spectrum[spectrum > 1e-12 * spectrum.max(initial=0.0)]


def spectrum_ends(matrix: Array, scales: Array, rows: int) -> tuple[float, float]:
    """The smallest and the largest eigenvalue of diag(scales) matrix diag(scales) that alpha competes with."""
    spectrum, visible = _resolved_spectrum(matrix, scales), max(int(TRAINING_SHARE * rows), 1)
    if not len(spectrum):
        return 1.0, 1.0
    smallest, diagonal = spectrum[:visible][-1], matrix.diagonal() * scales**2
    if len(spectrum) < min(visible, int(np.count_nonzero(diagonal > 0))):
        # Columns in small units drown in the rounding of the large ones. On a unit diagonal they show.
        levelled = _resolved_spectrum(matrix, scales / np.sqrt(np.where(diagonal > 0, diagonal, np.inf)))
        if len(levelled) > len(spectrum):
            smallest = np.minimum(smallest, np.sort(diagonal)[::-1][: len(levelled)][:visible][-1])
    return float(smallest), float(spectrum[0])


def automatic_alphas(smallest: float, largest: float, rows: int) -> Array:
    """A grid across a spectrum.

    It runs from a tenth of one row's share of the smallest eigenvalue, where the fit is least squares,
    to 100 times the largest, where it is the mean.
    """
    return np.logspace(np.floor(np.log10(smallest / (10 * rows))), np.ceil(np.log10(100 * largest)), AUTO_ALPHAS)


def alphas_around(mean_eigenvalue: float) -> Array:
    """A grid where each alpha costs a factorisation, and only the trace is known: a millionth to 1,000 times."""
    return 10.0 ** (np.round(np.log10(abs(mean_eigenvalue) or 1.0)) + np.arange(TILED_ALPHAS) - 6)


def alphas_near(row_squares: float) -> Array:
    """A grid for conjugate gradients, which tiny alphas would stall: a hundredth to 300 times a row's sum of squares.

    That sum is the best alpha if signal and noise are equally strong.
    """
    return 10.0 ** (np.round(np.log10(row_squares or 1.0)) + np.arange(TILED_ALPHAS) / 2 - 2)


def most_eigenbases(alphas: Array) -> int:
    """An eigenbasis reaches at least EIGENBASIS_RATIO times its smallest alpha."""
    eigenbases, reach = 0, -1.0
    for alpha in np.unique(alphas):
        if alpha > reach:
            eigenbases, reach = eigenbases + 1, alpha * EIGENBASIS_RATIO
    return eigenbases


@checkpoint_key("Basis", eigenbasis="band")
@dataclass(frozen=True)
class Basis:
    """An eigenbasis with the gains (alphas, rank) of all its alphas.

    Rounding errors of the matrix's own scale grow by `exposure` (rank,), squared, along each basis vector.
    """

    eigenbasis: Eigenbasis
    gains: Array
    exposure: Array

    @property
    def vectors(self) -> Array:
        return self.eigenbasis.vectors

    @property
    def slack(self) -> Array:
        """How much sharing the eigenbasis magnifies the rounding of the matrix that the gains invert, at each alpha."""
        return 1.0 / self.gains.min(axis=1, initial=1.0)

    def term_sizes(self, rotated: Array) -> Array:
        """The norm (alphas, t) of the terms that add up to the fit, for solutions gains * rotated (rank, t)."""
        return np.sqrt((self.gains**2 * self.exposure) @ rotated**2)

    def sizes(self, rotated: Array) -> Array:
        """The size (alphas, t) that the rounding errors of those solutions scale with."""
        return self.term_sizes(rotated) + self.slack[:, None] * np.sqrt(self.gains**2 @ rotated**2)


def _widest_eigenbasis(
    factorise: Callable[[float], Factor], penalty: Array, diagonal: Array | None, alphas: Array, positions: Array
) -> Eigenbasis:
    """The higher its anchor, the further it reaches. Alphas below the anchor bear the rounding of its ridge."""
    least, most = (float(alphas[each]) for each in positions[[0, -1]])
    if diagonal is not None and most > EIGENBASIS_RATIO * least:
        harmless = HARMLESS_RIDGE * (diagonal[penalty > 0] / penalty[penalty > 0])
        anchor = float(harmless.min(initial=EIGENBASIS_RATIO * least))
        if anchor > least:
            eigenbasis = eigenbasis_from(factorise(anchor), anchor, penalty, alphas, positions)
            # Otherwise M has an eigenvalue below -least / 2, and only a factorisation there tells if that is too low.
            if (anchor - least) * eigenbasis.growth.max(initial=0.0) <= 1 - least / (2 * anchor):
                return eigenbasis
            del eigenbasis
    return eigenbasis_from(factorise(least), least, penalty, alphas, positions)


def bases_for(
    factorise: Callable[[float], Factor], penalty: Array, squares: Array, alphas: Array, diagonal: Array | None = None
) -> list[Basis]:
    """The eigenbases of M + alpha diag(penalty), where `squares` is the scale of M's diagonal.

    Give that `diagonal` if M was formed, and so rounded. Then fewer eigenbases may serve.
    """
    left, bases = np.argsort(alphas, kind="stable"), []
    while len(left):
        if len(penalty):
            eigenbasis = _widest_eigenbasis(factorise, penalty, diagonal, alphas, left)
        else:
            eigenbasis = Eigenbasis(left, 0.0, np.zeros((0, 0)), np.zeros(0), 1.0)
        gains = np.array([eigenbasis.gains(alpha) for alpha in alphas[eigenbasis.positions]])
        bases.append(
            Basis(
                eigenbasis,
                gains,
                blas.column_squares(np.sqrt(squares + eigenbasis.anchor * penalty)[:, None] * eigenbasis.vectors),
            )
        )
        left = left[len(eigenbasis.positions) :]
    return bases


def root_perturbation(
    system: RootSystem, alpha: float, coef: Array, targets: Array, squares: Array, rows: Array
) -> Array:
    """How far (t,) the rounding of a QR solve can move rows (m, p) @ coef (p, t), in norm.

    `targets` match the system's root, and `squares` (t,) also count what lies outside it.
    """
    factor = system.factors.at(alpha)
    outside = np.maximum(squares - blas.column_squares(targets) * (1 + 64 * blas.EPS), 0.0)
    residual = np.sqrt(outside + blas.column_squares(targets - system.root @ coef))
    first = np.linalg.norm(rows @ factor.expand(probes(factor.rank)))
    second = np.linalg.norm(rows @ factor.solve(system.norms[:, None] * probes(factor.size)))
    return ROUNDING * (first * (blas.column_norms(coef, system.norms) + residual) + second * residual)


def error_in_squares(perturbation: Array, squared: Array) -> Array:
    """How far a sum of squared errors can move when the predictions move by `perturbation` in norm."""
    return perturbation * (2 * np.sqrt(squared) + perturbation)
