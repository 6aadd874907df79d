"""A kernel model, applied to one block of its training rows after another."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgedask.linalg.kernel_ridge.functions import Kernel
from ridgedask.model import Array, LinearModel


@dataclass(frozen=True)
class KernelModel:
    """`read(rows, columns)` gives each of the `blocks` of training rows, whose coefficients (n, t) are `dual`."""

    kernel: Kernel
    read: Callable[[slice, slice], Array]
    blocks: list[slice]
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
        for rows in self.blocks:
            fitted += self.kernel(x, self.read(rows, slice(0, x.shape[1]))) @ self.dual.coef[rows]
        return fitted + self.intercept

    def as_linear(self, features: int) -> LinearModel:
        """For the linear kernel: w = Xᵀa, which predicts without the training rows."""
        coef = np.zeros((features, len(self.intercept)))
        for rows in self.blocks:
            coef += self.kernel.shifted(self.read(rows, slice(0, features))).T @ self.dual.coef[rows]
        return LinearModel(coef, self.intercept - (0.0 if self.kernel.shift is None else self.kernel.shift @ coef))
