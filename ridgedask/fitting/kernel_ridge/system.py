"""Solve with a kernel at any alpha: by Cholesky, or where that fails and there is room, by its spectrum."""

import numpy as np

from ridgedask.errors import SingularError
from ridgedask.fitting.job import REFINABLE, Job
from ridgedask.graphs.tiles.cholesky import TiledFactor
from ridgedask.graphs.tiles.matrix import TiledMatrix
from ridgedask.linalg.kernel_ridge.solving import Spectrum, relative_error, with_intercept
from ridgedask.linalg.validation.factorised import Solved
from ridgedask.model import Array, Diagnostics
from ridgedask.planning.kernel_ridge import KernelSchedule
from ridgedask.units import counted

LARGER_ALPHA = "K + alpha I is close to singular. Use a larger alpha, or rescale X."
INDEFINITE = (
    "K + alpha I is indefinite or singular at alpha={:g}, as the sigmoid kernel's often is, so the tiled Cholesky "
    "factorisation fails. Use a larger alpha, or a positive definite kernel. {}"
)


class KernelSystem:
    """On rows whose weights (n,) are positive. `found` describes all its solves so far."""

    def __init__(self, job: Job, matrix: TiledMatrix, weights: Array) -> None:
        self._job, self._matrix, self._weights = job, matrix, weights
        self._spectrum: Spectrum | None = None
        self.found = Diagnostics("cholesky", 1.0, 0.0, None, [], [], LARGER_ALPHA)
        self.dropped = 0

    def solve(self, alpha: float, y: Array) -> Solved:
        if self._spectrum is None:
            try:
                solved, found = self._by_cholesky(alpha, y)
            except SingularError:
                if refusal := self._lack_of_room():
                    raise SingularError(INDEFINITE.format(alpha, refusal)) from None
            else:
                # A factorisation of a singular matrix may succeed by the luck of rounding.
                if found.error <= REFINABLE or self._lack_of_room():
                    self.found += found
                    return solved
                del solved
            self._spectrum = Spectrum(self._matrix.gathered(), self._weights, self._job.objective.fit_intercept)
        return self._by_spectrum(self._spectrum, alpha, y)

    def _lack_of_room(self) -> str:
        assert isinstance(self._job.schedule, KernelSchedule)
        return self._job.schedule.spectrum_refusal(len(self._matrix))

    def _by_cholesky(self, alpha: float, y: Array) -> tuple[Solved, Diagnostics]:
        ones = np.ones((len(y), int(self._job.objective.fit_intercept)))
        factor = TiledFactor(self._matrix, alpha / self._weights, np.hstack([y, ones]))
        solution, of_ones = np.hsplit(factor.solution, [y.shape[1]])
        solved = with_intercept(np.hstack([solution, factor.response]), of_ones, factor.scales, factor.inverse_diagonal)
        step = "cholesky" if self._matrix.home.is_central else "tiled cholesky"
        error = relative_error(solved, y.shape[1])
        return solved, Diagnostics("cholesky", factor.condition, error, None, [], [step], LARGER_ALPHA)

    def _by_spectrum(self, spectrum: Spectrum, alpha: float, y: Array) -> Solved:
        solved, dropped = spectrum.solve(alpha, y), spectrum.dropped(alpha)
        error, remedy = relative_error(solved, y.shape[1]), LARGER_ALPHA
        if dropped:
            directions = counted(dropped, "direction")
            remedy = (
                f"K + alpha I is singular, so the fit is by least squares, without {directions}. Use a larger alpha."
            )
            error, self.dropped = np.inf, max(self.dropped, dropped)
        self.found += Diagnostics("eigh", spectrum.condition(alpha), error, None, [], ["eigh"], remedy)
        return solved
