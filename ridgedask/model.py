"""Plain values that pass between the layers."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Protocol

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

    @property
    def scales_columns(self) -> bool:
        """Whether the dual must scale any column that it keeps in its kernel."""
        factor = self.penalty_factor
        return self.standardize or (factor is not None and bool(((factor != 0) & (factor != 1)).any()))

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


@dataclass(frozen=True, eq=False)
class ColumnSet:
    """Column indices in order, at one bit for each column of X, where a list takes 40 bytes for each member."""

    bits: Array

    @classmethod
    def of(cls, width: int, columns: Iterable[int] = ()) -> "ColumnSet":
        found, rest = cls(np.zeros((width + 7) // 8, np.uint8)), iter(columns)
        while piece := list(islice(rest, 2**12)):
            found.add(piece)
        return found

    def add(self, columns: Array | list[int]) -> None:
        places, offsets = np.divmod(np.asarray(columns, np.intp), 8)
        np.bitwise_or.at(self.bits, places, (128 >> offsets).astype(np.uint8))

    def _pieces(self) -> Iterator[Array]:
        for first in range(0, len(self.bits), 2**10):
            yield 8 * first + np.flatnonzero(np.unpackbits(self.bits[first : first + 2**10]))

    def __iter__(self) -> Iterator[int]:
        return (column for piece in self._pieces() for column in piece.tolist())

    def __len__(self) -> int:
        return sum(map(len, self._pieces()))

    def __contains__(self, column: Any) -> bool:
        return bool(0 <= column < 8 * len(self.bits) and self.bits[column // 8] & (128 >> column % 8))


@dataclass(frozen=True)
class Diagnostics:
    """What a solve did, and how far it can be trusted. `remedy` says what would lower the error.

    `spreads` (t,) has about the norm of each centred target, and is 0 only for a constant one.
    """

    solver: str
    condition: float
    error: float
    rank: int | None
    constant_columns: Collection[int]
    steps: list[str]
    remedy: str = ""
    spreads: Array = field(default_factory=lambda: np.empty(0))

    def __add__(self, other: "Diagnostics") -> "Diagnostics":
        """For two blocks of targets: the steps of both, and the worse of everything else."""
        worse = max(self, other, key=lambda each: each.error)
        furthest = max(self, other, key=lambda each: ("cg", "cholesky", "qr", "svd", "eigh").index(each.solver))
        steps = self.steps + [step for step in other.steps if step not in self.steps]
        condition, spreads = max(self.condition, other.condition), np.append(self.spreads, other.spreads)
        return replace(
            furthest, condition=condition, error=worse.error, steps=steps, remedy=worse.remedy, spreads=spreads
        )


class FeatureMap(Protocol):
    """Turns rows into other features as they are read. A checkpoint knows it by its `checkpoint_key` and its fields."""

    @property
    def width(self) -> int: ...

    def __call__(self, rows: Array) -> Array:
        """Float64 features (m, width) for rows (m, p) of any real dtype."""
