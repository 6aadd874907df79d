"""Count the gaps of X, and take the means of what is there."""

from dataclasses import dataclass

import numpy as np

from ridgedask.errors import NonFiniteCell
from ridgedask.keys import checkpoint_key
from ridgedask.linalg.means import Mean
from ridgedask.model import Array


@dataclass(frozen=True)
class Observed:
    """The weight of each column's values that are not gaps, and their mean. All are (p,), or (weightings, p)."""

    weight: Array
    mean: Mean

    @classmethod
    def of(cls, x: Array, gaps: Array, weights: Array) -> "Observed":
        """For weights (m, weightings). The shift is one of the values, so a constant column stays exactly constant."""
        weight, shift, sums = np.zeros((3, weights.shape[1], x.shape[1]))
        for index, own in enumerate(weights.T):
            rows = slice(None) if own.all() else np.flatnonzero(own)
            if own.any():
                shift[index] = np.nan_to_num(np.fmax.reduce(x[rows], axis=0))
                shifted, absent = np.subtract(x[rows], shift[index], dtype=np.float64), gaps[rows]
                np.copyto(shifted, 0.0, where=absent)
                sums[index] = own[rows] @ shifted
                np.logical_not(absent, out=shifted)
                weight[index] = own[rows] @ shifted
        return cls(weight, Mean(shift, sums / np.where(weight > 0, weight, 1.0)))

    def __add__(self, other: "Observed") -> "Observed":
        weight = self.weight + other.weight
        share = other.weight / np.where(weight > 0, weight, 1.0)
        gap, is_heavier = other.mean - self.mean, share > 0.5
        remainder = np.where(is_heavier, other.mean.remainder - (1 - share) * gap, self.mean.remainder + share * gap)
        return Observed(weight, Mean(np.where(is_heavier, other.mean.shift, self.mean.shift), remainder))

    def __getitem__(self, index: int | Array) -> "Observed":
        return Observed(self.weight[index], Mean(self.mean.shift[index], self.mean.remainder[index]))

    @property
    def means(self) -> Array:
        """NaN where no value has any weight."""
        return np.where(self.weight > 0, self.mean.value, np.nan)


@dataclass(frozen=True)
class Census:
    """Of a block: the gaps in each column, what is observed, and if they were asked for, the gaps in each row."""

    by_column: Array
    observed: Observed
    by_row: Array

    @classmethod
    def of(cls, x: Array, weights: Array, corner: tuple[int, int], row_type: type | None) -> "Census":
        if np.isinf(x).any():
            row, column = np.argwhere(np.isinf(x))[0] + corner
            raise NonFiniteCell("X", "infinity", row, int(column)).error()
        gaps = np.isnan(x)
        by_row = np.empty(0) if row_type is None else gaps.sum(axis=1, dtype=row_type)
        return cls(gaps.sum(axis=0), Observed.of(x, gaps, weights), by_row)


class Tally:
    """Gathers the censuses of blocks that lie one below the other, or else side by side."""

    def __init__(self, rows_differ: bool) -> None:
        self._rows_differ = rows_differ
        self._by_column, self._observed, self._by_row = list[Array](), list[Observed](), list[Array]()

    def take(self, part: Census) -> None:
        if self._rows_differ:
            self._by_column = [sum(self._by_column, part.by_column)]
            self._observed = [sum(self._observed, part.observed)]
            self._by_row.append(part.by_row)
        else:
            self._by_column.append(part.by_column)
            self._observed.append(part.observed)
            self._by_row = [sum(self._by_row, part.by_row)]

    def is_finite(self) -> bool:
        """A census names an infinity itself."""
        return True

    def result(self) -> Census:
        fields = ((each.weight, each.mean.shift, each.mean.remainder) for each in self._observed)
        weight, shift, remainder = map(np.hstack, zip(*fields, strict=True))
        return Census(np.hstack(self._by_column), Observed(weight, Mean(shift, remainder)), np.hstack(self._by_row))


@checkpoint_key("RowCensus")
class RowCensus(Tally):
    def __init__(self, row_type: type | None, rows: slice) -> None:
        super().__init__(rows_differ=True)
        self._row_type, self._next = row_type, rows.start

    def add(self, x: Array, weights: Array | None) -> None:
        self.take(Census.of(x, np.ones((len(x), 1)) if weights is None else weights, (self._next, 0), self._row_type))
        self._next += len(x)


@checkpoint_key("ColumnCensus")
class ColumnCensus(Tally):
    def __init__(self, row_type: type | None, weights: Array, columns: slice) -> None:
        super().__init__(rows_differ=False)
        self._row_type, self._weights = row_type, weights

    def add(self, x: Array, start: int) -> None:
        self.take(Census.of(x, self._weights, (0, start), self._row_type))


def filled(x: Array, means: Array, keeps_gaps: bool) -> Array:
    """A float64 copy with the means (p,) in its gaps. A column whose mean is NaN is set aside, as zeros."""
    values = x.astype(np.float64)
    if not keeps_gaps:
        np.copyto(values, means, where=np.isnan(x))
    values[:, np.isnan(means)] = 0.0
    return values
