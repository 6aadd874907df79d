"""Kernels between two blocks of rows, a (m, p) and b (k, p). Each gives a new column-major (m, k) array."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from ridgedask.errors import InputError
from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.model import Array

# |a|² + |b|² - 2 a.b loses this factor in accuracy where gamma |a|² and gamma |b|² are this large.
FAR = 64.0
# exp of less than this is below the rounding of 1.
NEGLIGIBLE = -40.0
# Entries may differ from their mirror images by this share of the largest, as they do after float32 arithmetic.
ASYMMETRY = 1e-5


def linear(a: Array, b: Array) -> Array:
    values = np.zeros((len(a), len(b)), order="F")
    blas.add_product(values, a, b.T)
    return values


def polynomial(a: Array, b: Array, gamma: float, degree: float, coef0: float) -> Array:
    values = linear(gamma * a, b)
    values += coef0
    values **= degree
    return values


def sigmoid(a: Array, b: Array, gamma: float, coef0: float) -> Array:
    values = linear(gamma * a, b)
    values += coef0
    return np.tanh(values, out=values)


def _directions(rows: Array) -> Array:
    norms = blas.column_norms(rows.T)
    return rows / np.where(norms > 0, norms, 1.0)[:, None]


def cosine(a: Array, b: Array) -> Array:
    return linear(_directions(a), _directions(b))


def laplacian(a: Array, b: Array, gamma: float) -> Array:
    values: Array = cdist(b, a, "cityblock").T
    values *= -gamma
    return np.exp(values, out=values)


def _extended(rows: Array, shift: Array, gamma: float, place: int) -> tuple[Array, Array]:
    """Rows with two more columns, so that one product gives -gamma |a - b|². Also gamma |row - shift|²."""
    extended = np.ones((len(rows), rows.shape[1] + 2))
    shifted = np.subtract(rows, shift, out=extended[:, :-2])
    shifted *= np.sqrt(2 * gamma)
    squares = blas.column_squares(shifted.T) / 2
    extended[:, place] = -squares
    return extended, squares


def rbf(a: Array, b: Array, gamma: float) -> Array:
    """Distances come from a product about a central row. Close pairs that lie far from it are subtracted directly."""
    shift = np.median(b[:: len(b) // 16 + 1], axis=0)
    (left, a_squares), (right, b_squares) = _extended(a, shift, gamma, -2), _extended(b, shift, gamma, -1)
    values, far_a, far_b = linear(left, right), np.flatnonzero(a_squares > FAR), np.flatnonzero(b_squares > FAR)
    for span in blas.spans(len(far_b) if len(far_a) else 0, 64):
        columns = far_b[span]
        slack = 4 * left.shape[1] * blas.EPS * (a_squares[far_a] + b_squares[columns].max())
        rows = far_a[~(values[:, columns].max(axis=1)[far_a] < NEGLIGIBLE - slack)]
        values[np.ix_(rows, columns)] = -gamma * cdist(a[rows], b[columns], "sqeuclidean")
    return np.exp(values, out=values)


# Each name's function, its parameters, and its flops for each feature of an entry.
NAMED: dict[str, tuple[Callable[..., Array], tuple[str, ...], float]] = {
    "linear": (linear, (), 2),
    "rbf": (rbf, ("gamma",), 2),
    "laplacian": (laplacian, ("gamma",), 30),
    "polynomial": (polynomial, ("gamma", "degree", "coef0"), 2),
    "poly": (polynomial, ("gamma", "degree", "coef0"), 2),
    "sigmoid": (sigmoid, ("gamma", "coef0"), 2),
    "cosine": (cosine, (), 2),
}


def symmetrised(
    values: Array, mirrored: Array | None, largest: float, owner: str, corner: tuple[int, int] | None
) -> Array:
    """The mean of a block and of its mirror image's transpose. `corner` is where the block starts, if that is known."""
    mirrored = values if mirrored is None else mirrored
    gap = np.subtract(values, mirrored.T, dtype=np.float64, order="F")
    if max(gap.max(), -gap.min()) > ASYMMETRY * largest:
        i, j = np.unravel_index(np.abs(gap).argmax(), gap.shape)
        where = f" at row {corner[0] + i}, column {corner[1] + j}" if corner else ""
        raise InputError(
            f"{owner} is not symmetric: it has {float(values[i, j]):g}{where}, but {float(mirrored[j, i]):g} the other "
            "way round. A kernel must treat its two arguments alike."
        )
    gap /= -2
    gap += values
    return gap


@checkpoint_key("Kernel")
@dataclass(frozen=True)
class Kernel:
    """A name in NAMED, "precomputed", or a callable on two blocks. Rows are taken relative to `shift`."""

    kind: Any
    parameters: dict[str, Any] = field(default_factory=dict)
    shift: Array | None = None

    @property
    def name(self) -> str:
        return self.kind if isinstance(self.kind, str) else "callable"

    def entry_flops(self, features: int) -> float:
        """Nothing is known of a callable, so it counts as dear."""
        return NAMED[self.name][2] * features + 100 if self.name in NAMED else np.inf

    def shifted(self, rows: Array) -> Array:
        rows = np.ascontiguousarray(rows, dtype=np.float64)
        return rows if self.shift is None else rows - self.shift

    def __call__(self, a: Array, b: Array | None = None) -> Array:
        """Without b, the kernel of a with itself."""
        a = self.shifted(a)
        other = a if b is None else self.shifted(b)
        with np.errstate(all="ignore"):
            values = NAMED[self.name][0](a, other, **self.parameters) if self.name in NAMED else self._own(a, other)
            is_finite = np.isfinite(values.sum())
        if not is_finite:
            raise InputError(
                f"The {self.name} kernel gives NaN or infinity on this data. Rescale X, or change the kernel's "
                "parameters: a fractional degree, for one, needs gamma x.y + coef0 >= 0."
            )
        if b is None and self.name not in NAMED:
            return symmetrised(values, None, np.abs(values).max(), "The callable kernel", None)
        return values

    def _own(self, a: Array, b: Array) -> Array:
        """The callable gets copies, since the rows may be the user's own or the model's."""
        values = np.array(self.kind(a.copy(), b.copy(), **self.parameters), order="F")
        if values.shape != (len(a), len(b)) or values.dtype.kind not in "biuf":
            raise InputError(
                f"The callable kernel gave {values.dtype} of shape {values.shape} for blocks of shapes {a.shape} and "
                f"{b.shape}, but it must give a real number for each pair of rows: {len(a), len(b)}. To use a function "
                "of two single rows, wrap it: lambda a, b: sklearn.metrics.pairwise_kernels(a, b, metric=function)."
            )
        return values.astype(np.float64, copy=False)
