"""Means that keep their digits at any offset, and summaries of rows, which merge and are never subtracted."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas, native
from ridgedask.model import Array

# Shorter lines would leave the native loop's vectors empty.
NATIVE_WIDTH = 8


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


def centre(rows: Array, weights: Array | None, out: Array, may_be_native: bool = True) -> Mean:
    """Write rows (m, width) minus their weighted mean into `out`, and return the mean.

    The shift is one of the rows, so a constant column becomes exactly zero whatever its value.
    """
    shift = rows[0 if weights is None else weights.argmax()].astype(np.float64)
    weights = np.ones(len(rows)) if weights is None else np.ascontiguousarray(weights, np.float64)
    weight = float(weights.sum()) or 1.0
    library, along = may_be_native and native.library(), int(out.strides[1:] == (8,))
    if library and out.ndim == 2 and out.strides[along] == 8 and rows.shape[along] >= NATIVE_WIDTH:
        assert out.shape == rows.shape and out.dtype == np.float64 and len(weights) == len(rows)
        # Rows that came from another worker may be unaligned or packed anew, and must still give the same bits.
        if not (rows.dtype in (np.float32, np.float64) and rows.strides[along] == rows.itemsize and rows.flags.aligned):
            np.copyto(out, rows)
            rows = out
        remainder, matrices = np.zeros(len(shift)), (out, out.strides[1 - along], rows, rows.strides[1 - along])
        name = "centre_rows" if along else "centre_columns"
        library.call(name, *matrices, rows.itemsize, *rows.shape, shift, weights, weight, remainder)
    else:
        np.copyto(out, rows)
        out -= shift
        remainder = weights @ out / weight
        out -= remainder
    return Mean(shift, remainder)


def spreads_of(rows: Array) -> Array:
    """The range (width,) of each column of rows (m, width), which is about its centred norm and cannot underflow.

    Gaps are passed over.
    """
    return np.subtract(np.fmax.reduce(rows), np.fmin.reduce(rows), dtype=np.float64)


def centred(rows: Array, weights: Array | None, may_be_native: bool = True) -> tuple[Array, Mean]:
    """A centred float64 copy of rows (m, width), and their mean."""
    out = np.empty(rows.shape)
    return out, centre(rows, weights, out, may_be_native)


@dataclass(frozen=True)
class Moments(ABC):
    """Total weight, means and centred second moments of X (n, p) and y (n, t).

    xx is (p, p), xy is (p, t) and yy is (t,). What they hold depends on the kind.
    `positive_rows` of the `rows` have a positive weight. It is None where they were not counted.
    """

    kind: ClassVar[str]
    rows: int
    weight: float
    x_mean: Mean
    y_mean: Mean
    xx: Array
    xy: Array
    yy: Array
    positive_rows: int | None = field(default=None, kw_only=True)

    @property
    def counted_rows(self) -> int:
        return self.rows if self.positive_rows is None else self.positive_rows

    def __add__(self, other: Self) -> Self:
        """The summary of both sets of rows, by the pairwise update."""
        if not other.weight or not self.weight:
            return replace(self if self.weight else other, rows=self.rows + other.rows)
        weight = self.weight + other.weight
        root = np.sqrt(self.weight / weight * other.weight)
        gaps = root * (other.x_mean - self.x_mean), root * (other.y_mean - self.y_mean)
        is_counted = self.positive_rows is not None and other.positive_rows is not None
        return type(self)(
            self.rows + other.rows,
            weight,
            self.x_mean.blend(self.weight, other.x_mean, other.weight),
            self.y_mean.blend(self.weight, other.y_mean, other.weight),
            *self._joined(other, *gaps),
            positive_rows=self.counted_rows + other.counted_rows if is_counted else None,
        )

    def __getstate__(self) -> dict[str, Any]:
        """NumPy pickles a strided array by rows and with several copies, which makes a large Xᵀy slow to send."""
        return vars(self) | {"xy": self.xy if self.xy.flags.forc else self.xy.copy(order="K")}

    def of_targets(self, targets: Array | slice) -> Self:
        """The summary of y[:, targets]."""
        return replace(self, y_mean=self.y_mean[targets], xy=self.xy[:, targets], yy=self.yy[targets])

    def about_origin(self) -> Self:
        """The same rows with uncentred moments and zero means, for a fit without an intercept."""
        root = np.sqrt(self.weight)
        xx, xy, yy = self._joined(None, root * self.x_mean.value, root * self.y_mean.value)
        x_mean, y_mean = (Mean.zero(size) for size in self.xy.shape)
        return replace(self, x_mean=x_mean, y_mean=y_mean, xx=xx, xy=xy, yy=yy)

    @abstractmethod
    def _joined(self, other: Self | None, x_row: Array, y_row: Array) -> tuple[Array, Array, Array]:
        """The moments of these rows, of other's, and of one more row."""

    @abstractmethod
    def select(self, features: Array) -> Self:
        """The summary of X[:, features]."""

    @abstractmethod
    def x_squares(self) -> Array:
        """The weighted sum of squares of each feature about its mean, (p,)."""

    @abstractmethod
    def y_squares(self) -> Array:
        """The weighted sum of squares of each target about its mean, (t,)."""

    @abstractmethod
    def as_gram(self) -> "GramMoments": ...


@checkpoint_key("GramMoments")
class GramMoments(Moments):
    """xx = XᵀX (both triangles), xy = Xᵀy, yy = each target's sum of squares. A merge costs p² + p t."""

    kind = "gram"

    def _joined(self, other: Self | None, x_row: Array, y_row: Array) -> tuple[Array, Array, Array]:
        xx, xy, yy = np.array(self.xx, order="F"), np.array(self.xy, order="F"), self.yy + y_row**2
        if other is not None:
            xx += other.xx
            xy += other.xy
            yy += other.yy
        blas.add_product(xx, x_row[: len(xx), None], x_row[None, : len(xx)])  # xx may be left out
        blas.add_product(xy, x_row[:, None], y_row[None, :])
        return xx, xy, yy

    def select(self, features: Array) -> Self:
        xx = self.xx[np.ix_(features, features)].T
        return replace(self, x_mean=self.x_mean[features], xx=xx, xy=self.xy[features])

    def x_squares(self) -> Array:
        return np.maximum(self.xx.diagonal(), 0.0)

    def y_squares(self) -> Array:
        return np.maximum(self.yy, 0.0)

    def as_gram(self) -> "GramMoments":
        return self


@checkpoint_key("QRMoments")
class QRMoments(Moments):
    """xx = R of X = QR, xy = Qᵀy, yy = the squares that X leaves unexplained. A merge costs 2 p³."""

    kind = "qr"

    def _joined(self, other: Self | None, x_row: Array, y_row: Array) -> tuple[Array, Array, Array]:
        xx, xy = np.array(self.xx, order="F"), np.array(self.xy, order="F")
        others = [] if other is None else [other]
        rows = np.asfortranarray(np.vstack([x_row, *(each.xx for each in others)]))
        targets = np.asfortranarray(np.vstack([y_row, *(each.xy for each in others)]))
        blas.absorb_rows(xx, xy, rows, targets)
        return xx, xy, self.yy + sum(each.yy for each in others) + blas.column_squares(targets)

    def select(self, features: Array) -> Self:
        width, targets = len(features), np.array(self.xy, order="F")
        xx, xy = np.zeros((width, width), order="F"), np.zeros((width, len(self.yy)), order="F")
        blas.absorb_rows(xx, xy, np.asfortranarray(self.xx[:, features]), targets)
        yy = self.yy + blas.column_squares(targets)
        return replace(self, x_mean=self.x_mean[features], xx=xx, xy=xy, yy=yy)

    def x_squares(self) -> Array:
        return blas.column_squares(self.xx)

    def y_squares(self) -> Array:
        return self.yy + blas.column_squares(self.xy)

    def as_gram(self) -> GramMoments:
        xx = np.zeros(self.xx.shape, order="F")
        blas.add_gram(xx, self.xx)
        moments = blas.mirror(xx), self.xx.T @ self.xy, self.y_squares()
        return GramMoments(self.rows, self.weight, self.x_mean, self.y_mean, *moments)
