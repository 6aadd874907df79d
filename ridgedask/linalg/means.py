"""Weighted means that keep their digits at any offset."""

from dataclasses import dataclass

import numpy as np

from ridgedask.keys import checkpoint_key
from ridgedask.model import Array


@checkpoint_key("Mean")
@dataclass(frozen=True)
class Mean:
    """Column means as a shift plus a small remainder: one float64 near 1e9 resolves only 1e-7."""

    shift: Array
    remainder: Array

    @classmethod
    def zero(cls, width: int) -> "Mean":
        return cls(np.zeros(width), np.zeros(width))

    @property
    def value(self) -> Array:
        return self.shift + self.remainder

    def __sub__(self, other: "Mean") -> Array:
        return (self.shift - other.shift) + (self.remainder - other.remainder)

    def __getitem__(self, columns: Array | slice) -> "Mean":
        return Mean(self.shift[columns], self.remainder[columns])

    def blend(self, weight: float, other: "Mean", other_weight: float) -> "Mean":
        """The mean of both sets of rows. It starts from the heavier, so that the remainder stays small."""
        if other_weight > weight:
            return other.blend(other_weight, self, weight)
        share = other_weight / (weight + other_weight) if other_weight else 0.0
        return Mean(self.shift, self.remainder + share * (other - self))

    def subtract_from(self, rows: Array, out: Array | None = None) -> Array:
        """rows (m, width) of any real dtype minus the mean, in float64."""
        out = np.subtract(rows, self.shift, out=out, dtype=np.float64)
        out -= self.remainder
        return out


def centre(rows: Array, weights: Array | None, out: Array) -> Mean:
    """Write rows (m, width) minus their weighted mean into `out`, and return the mean.

    The shift is one of the rows, so a constant column becomes exactly zero whatever its value.
    """
    shift = rows[0 if weights is None else weights.argmax()].astype(np.float64)
    np.copyto(out, rows)
    out -= shift
    if weights is None:
        weights = np.ones(len(rows))
    remainder = weights @ out / (weights.sum() or 1.0)
    out -= remainder
    return Mean(shift, remainder)


def spreads_of(rows: Array) -> Array:
    """The range (width,) of each column of rows (m, width), which is about its centred norm and cannot underflow."""
    return np.subtract(rows.max(axis=0), rows.min(axis=0), dtype=np.float64)


def centred(rows: Array, weights: Array | None) -> tuple[Array, Mean]:
    """A centred float64 copy of rows (m, width), and their mean."""
    out = np.empty(rows.shape)
    return out, centre(rows, weights, out)
