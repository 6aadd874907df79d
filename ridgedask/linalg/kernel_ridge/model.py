"""A kernel model, applied to one block of its training rows after another."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgedask.linalg import blas
from ridgedask.linalg.kernel_ridge.functions import Kernel
from ridgedask.model import Array, LinearModel

# With a tile of new rows, this many training rows make a block of the kernel that stays in the cache.
CACHED_ROWS = 1024


def block_rows(shape: tuple[int, int], room: int) -> int:
    """The training rows to take at once, so that they and their copies use an eighth of `room` bytes."""
    return max(min(shape[0], CACHED_ROWS, room // (192 * shape[1] + 2**14)), 1)


@dataclass(frozen=True)
class KernelModel:
    """`read(rows, columns)` gives training rows, and `dual` has a coefficient (n, t) for each."""

    kernel: Kernel
    read: Callable[[slice, slice], Array]
    block: int
    dual: LinearModel

    @property
    def intercept(self) -> Array:
        return self.dual.intercept

    def predict(self, x: Array) -> Array:
        """Costs n entries of the kernel for each row of x (m, p)."""
        # An infinite distance would give a finite prediction. NaN makes the caller name the value.
        if not np.isfinite(x).all():
            return np.full((len(x), len(self.intercept)), np.nan)
        fitted = np.zeros((len(x), len(self.intercept)))
        for rows in blas.spans(len(self.dual.coef), self.block):
            fitted += self.kernel(x, self.read(rows, slice(0, x.shape[1]))) @ self.dual.coef[rows]
        return fitted + self.intercept

    def as_linear(self, features: int) -> LinearModel:
        """For the linear kernel: w = Xᵀa, which predicts without the training rows."""
        coef = np.zeros((features, len(self.intercept)))
        for rows in blas.spans(len(self.dual.coef), self.block):
            coef += self.kernel.shifted(self.read(rows, slice(0, features))).T @ self.dual.coef[rows]
        return LinearModel(coef, self.intercept - (0.0 if self.kernel.shift is None else self.kernel.shift @ coef))
