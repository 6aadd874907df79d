"""Plain values that pass between the layers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgedask.keys import checkpoint_key

Array = NDArray[Any]


@checkpoint_key("Objective")
@dataclass(frozen=True)
class Objective:
    """sum_i s_i (x_i.w + b - y_i)^2 + alpha sum_j penalty_j w_j^2, apart from alpha."""

    fit_intercept: bool = True
    standardize: bool = False
    penalty_factor: Array | None = None

    def penalty(self, variance: Array, columns: slice = slice(None)) -> Array:
        """The multiplier of alpha for these columns. Standardising is a penalty of the variance."""
        factor = np.ones(len(variance)) if self.penalty_factor is None else self.penalty_factor[columns]
        return factor * np.where(variance > 0, variance, 1.0) if self.standardize else factor

    def unpenalised(self) -> Array:
        """Indices of the columns whose penalty factor is zero."""
        if self.penalty_factor is None:
            return np.empty(0, dtype=np.intp)
        return np.flatnonzero(self.penalty_factor == 0)


@checkpoint_key("LinearModel")
@dataclass(frozen=True)
class LinearModel:
    """Predictions are `X @ coef + intercept`, with coef (p, t) and intercept (t,)."""

    coef: Array
    intercept: Array

    def predict(self, x: Array) -> Array:
        fitted: Array = x @ self.coef
        fitted += self.intercept
        return fitted

    def for_targets(self, targets: slice) -> "LinearModel":
        """A view of some targets."""
        return LinearModel(self.coef[:, targets], self.intercept[targets])


@dataclass(frozen=True)
class Diagnostics:
    """What a solve did, and how far it can be trusted. `remedy` says what would lower the error."""

    solver: str
    condition: float
    error: float
    rank: int | None
    constant_columns: list[int]
    steps: list[str]
    remedy: str = ""

    def __add__(self, other: "Diagnostics") -> "Diagnostics":
        """For two blocks of targets: the steps of both, and the worse of everything else."""
        worse = max(self, other, key=lambda each: each.error)
        furthest = max(self, other, key=lambda each: ("cholesky", "qr", "svd", "eigh").index(each.solver))
        steps = self.steps + [step for step in other.steps if step not in self.steps]
        condition = max(self.condition, other.condition)
        return replace(furthest, condition=condition, error=worse.error, steps=steps, remedy=worse.remedy)
