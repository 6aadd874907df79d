"""Held-out errors in the dual from a factorisation for each alpha, where no eigendecomposition fits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ridgedask.linalg import blas
from ridgedask.linalg.factors import SymmetricMatrix
from ridgedask.linalg.systems import ROUNDING, weighted_norms
from ridgedask.linalg.validation.grid import doubt_from
from ridgedask.linalg.validation.kernel_folds import Fold
from ridgedask.linalg.validation.leverage import error_doubt
from ridgedask.model import Array


@dataclass(frozen=True)
class Solved:
    """a (m, t + 8) and the border's coefficients (k, t + 8), for t targets and then the probes times `scales` (m,).

    `diagonals()` gives that of (K + alpha S⁻¹)⁻¹, and what the border takes from it.
    """

    dual: Array
    border_coef: Array
    scales: Array
    diagonals: Callable[[], tuple[Array, Array]]


@dataclass(frozen=True)
class FactorisedFold:
    """`kernel` is that of all n rows. `solve(alpha, y)` is on the fold's training rows."""

    kernel: SymmetricMatrix
    border: Array
    fold: Fold
    alphas: Array
    solve: Callable[[float, Array], Solved]
    leave_one_out: bool

    def predictions(self, y: Array) -> Iterator[tuple[int, Array, Array]]:
        y = self.fold.centre(y)[0]
        if self.leave_one_out:
            return ((position, *self._left_out(y, alpha)) for position, alpha in enumerate(self.alphas))
        return self._held_out(y)

    def _left_out(self, y: Array, alpha: float) -> tuple[Array, Array]:
        """Row i's error is a_i / G_ii, where G maps y to a."""
        solved = self.solve(alpha, y)
        (dual, response), (unbordered, taken) = np.hsplit(solved.dual, [y.shape[1]]), solved.diagonals()
        diagonal = unbordered - taken
        diagonal = np.copysign(np.maximum(np.abs(diagonal), blas.EPS * np.abs(unbordered)), diagonal)
        errors, exposure = dual / diagonal[:, None], blas.column_squares(response.T)
        noises = ROUNDING * np.array([np.sqrt(exposure), exposure + np.abs(unbordered)]) / np.abs(diagonal)
        sizes = weighted_norms(solved.scales, dual)[None]
        return y - errors, error_doubt(errors[:, None], self.fold.train, noises[0, :, None], sizes, noises[1, :, None])[
            0
        ]

    def _held_out(self, y: Array) -> Iterator[tuple[int, Array, Array]]:
        train, test, targets = self.fold.train > 0, self.fold.test > 0, y.shape[1]
        duals, terms, sizes = np.zeros((len(y), len(self.alphas), targets + 8)), [], []
        for position, alpha in enumerate(self.alphas):
            solved = self.solve(alpha, y[train])
            duals[train, position] = solved.dual
            terms.append(self.border[test] @ solved.border_coef)
            sizes.append(weighted_norms(solved.scales, solved.dual[:, :targets]))
            del solved
        # One visit to the kernel serves every alpha.
        products, weights = (self.kernel @ duals.reshape(len(y), -1)).reshape(duals.shape), self.fold.test[test]
        own = self.fold.test @ np.abs(self.kernel.diagonal())
        for position, size in enumerate(sizes):
            fitted, response = np.hsplit(products[test, position] + terms[position], [targets])
            wobble = ROUNDING * size * np.sqrt(own + (weights @ response**2).sum())
            yield position, fitted, doubt_from(wobble, weights @ (y[test] - fitted) ** 2)
