"""Find a cell so far beyond the rest of its column that centring rounds the rest away, as a fill value of 1e20 does."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import issparse

from ridgedask.keys import checkpoint_key
from ridgedask.linalg.sparse import Sparse
from ridgedask.model import Array

# From this ratio on, the other values keep under half their digits.
SWAMPING = 1e8


def may_be_swamped(centred: Array, is_covariate: Array) -> bool:
    """Whether most of some column of (n, k) has collapsed to one value, as it has in a column of mostly zeros.

    Covariates (k,) are often indicators, so one of those must also be large.
    """
    distances = (np.abs(column - np.median(column)) for column in centred.T)
    pairs = zip(distances, is_covariate, strict=True)
    return any(each.max() > SWAMPING * (np.median(each) or float(is_known)) for each, is_known in pairs)


@dataclass(frozen=True)
class Magnitudes:
    """For some columns (c,): the largest magnitude, its row, and the count and the summed logs of the non-zeros."""

    columns: Array
    largest: Array
    rows: Array
    counts: Array
    logs: Array

    @classmethod
    def of(cls, x: Array | Sparse, used: Array, row: int, column: int) -> "Magnitudes":
        """Of the `used` rows (m,) of a slab (m, c) that starts at (row, column). Gaps do not count."""
        width = x.shape[1]
        if issparse(x):
            entries = x.tocoo()  # type: ignore[union-attr]
            (rows, columns), sizes = entries.coords, np.abs(entries.data)
            kept = used[rows] & (sizes > 0)
            rows, columns, sizes = rows[kept], columns[kept], sizes[kept]
            largest, places = np.zeros(width), np.zeros(width, np.intp)
            np.maximum.at(largest, columns, sizes)
            is_largest = sizes == largest[columns]
            places[columns[is_largest]] = rows[is_largest]
            counts, logs = np.bincount(columns, None, width), np.bincount(columns, np.log(sizes), width)
        else:
            sizes = np.abs(x, dtype=np.float64)
            kept = used[:, None] & (sizes > 0)
            sizes[~kept] = 0.0
            largest, places = sizes.max(axis=0), sizes.argmax(axis=0)
            counts, logs = kept.sum(axis=0), np.log(sizes, out=sizes, where=kept).sum(axis=0)
        return cls(column + np.arange(width), largest, row + places, counts, logs)

    def __add__(self, other: "Magnitudes") -> "Magnitudes":
        """Of further rows of the same columns, or else the worst column of either."""
        if not np.array_equal(self.columns, other.columns):
            return max(self.worst(), other.worst(), key=lambda each: each.excess()[0])
        largest = np.maximum(self.largest, other.largest)
        rows = np.where(other.largest > self.largest, other.rows, self.rows)
        return Magnitudes(self.columns, largest, rows, self.counts + other.counts, self.logs + other.logs)

    def excess(self) -> Array:
        """The log of how many times the largest exceeds the geometric mean of the other non-zeros.

        Probabilities span many orders of magnitude with nothing wrong, so values of up to 1 never count.
        """
        top = np.log(np.where(self.counts > 1, self.largest, 1.0))
        return np.where(top > 0, top - (self.logs - top) / np.maximum(self.counts - 1, 1), 0.0)

    def worst(self) -> "Magnitudes":
        return Magnitudes(*(each[[self.excess().argmax()]] for each in vars(self).values()))


@checkpoint_key("MagnitudeAccumulator")
class MagnitudeAccumulator:
    """Takes slabs of rows with their weights, or if all `weights` (n,) are given, slabs of columns."""

    takes_gaps = True

    def __init__(self, weights: Array | None, lines: slice) -> None:
        self._weights, self._next = weights, lines.start
        self._found: Magnitudes | None = None

    def add(self, x: Array, beside: Array | int | None) -> None:
        if self._weights is None:
            found = Magnitudes.of(
                x, np.ones(x.shape[0], bool) if beside is None else np.greater(beside, 0), self._next, 0
            )
        else:
            found = Magnitudes.of(x, self._weights > 0, 0, self._next).worst()
        self._next += x.shape[self._weights is not None]
        self._found = found if self._found is None else self._found + found

    def is_finite(self) -> bool:
        """The fit has already refused values that are not finite."""
        return True

    def result(self) -> Magnitudes | None:
        return self._found
