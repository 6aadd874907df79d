"""Kernel ridge: the kernels, a model of them, Nystrom's features, and the solve with an intercept.

A kernel takes two blocks of rows, a (m, p) and b (k, p), and gives a new column-major (m, k) array.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from ridgedask.errors import InputError
from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.factors import probes
from ridgedask.linalg.systems import ROUNDING
from ridgedask.linalg.threads import threads_safe_for
from ridgedask.linalg.validation.kernel_folds import Solved
from ridgedask.model import Array, LinearModel

# |a|² + |b|² - 2 a.b loses this factor in accuracy where gamma |a|² and gamma |b|² are this large.
FAR = 64.0
# exp of less than this is below the rounding of 1.
NEGLIGIBLE = -40.0
# Entries may differ from their mirror images by this share of the largest, as they do after float32 arithmetic.
ASYMMETRY = 1e-5
# Nystrom's own error is taken to be at least this, so smaller rounding errors are not reported.
NOTICEABLE = 1e-3
SWAMPED = "The kernel's values are so large beside alpha that rounding swamps it. Rescale X, or use a larger alpha."
# The square matrices that an eigendecomposition holds at its peak.
SPECTRUM_MATRICES = 5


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
        """Nothing is known of a callable, so it counts as too costly to compute twice."""
        return NAMED[self.name][2] * features + 100 if self.name in NAMED else np.inf

    def shifted(self, rows: Array) -> Array:
        rows = np.ascontiguousarray(rows, dtype=np.float64)
        return rows if self.shift is None else rows - self.shift

    def __call__(self, a: Array, b: Array | None = None) -> Array:
        """Without b, the kernel of a with itself."""
        a = self.shifted(a)
        other = a if b is None else self.shifted(b)
        with np.errstate(all="ignore"):
            values = (
                NAMED[self.name][0](a, other, **self.parameters) if self.name in NAMED else self._of_callable(a, other)
            )
            is_finite = np.isfinite(values.sum())
        if not is_finite:
            raise InputError(
                f"The {self.name} kernel gives NaN or infinity on this data. Rescale X, or change the kernel's "
                "parameters: a fractional degree, for one, needs gamma x.y + coef0 >= 0."
            )
        if b is None and self.name not in NAMED:
            return symmetrised(values, None, np.abs(values).max(), "The callable kernel", None)
        return values

    def _of_callable(self, a: Array, b: Array) -> Array:
        """The callable gets copies, since the rows may be the user's own or the model's."""
        values = np.array(self.kind(a.copy(), b.copy(), **self.parameters), order="F")
        if values.shape != (len(a), len(b)) or values.dtype.kind not in "biuf":
            raise InputError(
                f"The callable kernel gave {values.dtype} of shape {values.shape} for blocks of shapes {a.shape} and "
                f"{b.shape}, but it must give a real number for each pair of rows: {len(a), len(b)}. To use a function "
                "of two single rows, wrap it: lambda a, b: sklearn.metrics.pairwise_kernels(a, b, metric=function)."
            )
        return values.astype(np.float64, copy=False)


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


@checkpoint_key("FeatureMap")
@dataclass(frozen=True)
class NystromFeatures:
    """A `FeatureMap`: x -> k(x, landmarks) root, where root rootᵀ is the pseudo-inverse of the landmarks' kernel.

    That kernel's eigenvalues are known to within `noise`, and none is below `least`.
    """

    kernel: Kernel
    landmarks: Array
    root: Array
    noise: float
    least: float

    @classmethod
    def of(cls, kernel: Kernel, landmarks: Array) -> "NystromFeatures":
        """Costs about 10 M³ flops. Directions that are lost in rounding give features of zero."""
        with threads_safe_for(len(landmarks)):
            values, root = np.linalg.eigh(kernel(landmarks))
        if values[0] < -np.sqrt(blas.EPS) * values[-1]:
            raise InputError(
                f"The {kernel.name} kernel is not positive definite on this data (its eigenvalues run from "
                f"{values[0]:.3g} to {values[-1]:.3g}), so it has no Nystrom features. Leave out n_components, or use "
                "another kernel."
            )
        noise = max(blas.EPS * values[-1], -2 * values[0])
        root /= np.sqrt(np.where(values > noise, values, np.inf))
        return cls(kernel, landmarks, root, float(noise), max(float(values[0]), 0.0))

    @property
    def width(self) -> int:
        return len(self.landmarks)

    def error(self, alpha: float, weight: float) -> float:
        """How far that noise moves a fit to rows of this total `weight`, or 0 if the approximation hides it."""
        error = self.noise / (self.least + alpha * len(self.landmarks) / weight) if alpha else 0.0
        return error if error > NOTICEABLE else 0.0

    def __call__(self, rows: Array) -> Array:
        """(m, M) for rows (m, p). Costs 2 M² flops and M entries of the kernel a row."""
        features: Array = self._values(rows) @ self.root
        # Far from a landmark the values are tiny, and a feature that has no others would seem to underflow.
        features[np.abs(features) < 1e-90 * np.sqrt(self.noise)] = 0.0
        return features

    def _values(self, rows: Array) -> Array:
        """A kernel copies its arguments, so it gets no more landmarks at once than the plan for `rows` has room for."""
        (count, width), rows = self.landmarks.shape, np.ascontiguousarray(rows, dtype=np.float64)
        step = max(len(rows) * (count + width) // (2 * width), 8)
        if step >= count:
            return self.kernel(rows, self.landmarks)
        values = np.empty((len(rows), count), order="F")
        for span in blas.spans(count, step):
            values[:, span] = self.kernel(rows, self.landmarks[span])
        return values


def with_intercept(solution: Array, ones: Array, scales: Array, inverse_diagonal: Callable[[], Array]) -> Solved:
    """From A⁻¹ [y, probes] and A⁻¹ 1, where A = K + alpha S⁻¹. `ones` is (n, 1), or (n, 0) for no intercept."""
    total = ones.sum(axis=0)
    intercept = solution.sum(axis=0) / total[:, None]
    return Solved(solution - ones @ intercept, intercept, scales, lambda: (inverse_diagonal(), ones**2 @ (1 / total)))


def relative_error(solved: Solved, targets: int) -> float:
    """How far the rounding of K's entries and of the factorisation moves the worst target's a."""
    dual, response = np.hsplit(solved.dual, [targets])
    norms = blas.column_norms(dual)
    sizes = blas.column_norms(dual, solved.scales) / np.where(norms > 0, norms, np.inf)
    error = ROUNDING * np.hypot.reduce(blas.column_norms(response)) * sizes.max()
    return float(error) if np.isfinite(error) else np.inf


class Spectrum:
    """An eigendecomposition, for a K + alpha S⁻¹ that is indefinite or singular. It destroys `kernel` (n, n).

    Costs about 10 n³ flops, and then serves every alpha.
    """

    def __init__(self, kernel: Array, weights: Array, fit_intercept: bool) -> None:
        self._weights, roots = weights, np.sqrt(weights)
        self._shares = np.tile(weights / weights.sum(), (int(fit_intercept), 1))
        self._row_means = self._shares @ kernel
        # The entries of an indefinite kernel can be far larger than its diagonal.
        self._sizes = np.maximum(kernel.max(axis=0), -kernel.min(axis=0))
        kernel *= roots[:, None]
        kernel *= roots
        largest = np.sqrt(blas.column_squares(kernel).sum())
        # The intercept takes the direction √s out of both sides.
        flat = np.sqrt(self._shares).T
        along = kernel @ flat
        along -= flat @ (flat.T @ along) / 2
        if fit_intercept:
            blas.add_product(kernel, np.hstack([flat, along]), np.hstack([along, flat]).T, -1.0)
        with threads_safe_for(len(kernel)):
            self._values, vectors = np.linalg.eigh(kernel)
        vectors -= flat @ (flat.T @ vectors)
        vectors *= roots[:, None]
        self._vectors, self._noise = vectors, 4 * blas.EPS * np.sqrt(len(weights)) * largest

    def _gains(self, alpha: float) -> Array:
        values = self._values + alpha
        return 1.0 / np.where(np.abs(values) > self._noise, values, np.inf)

    def dropped(self, alpha: float) -> int:
        """The directions that are lost in rounding, which a solve leaves out as least squares does."""
        return int((self._gains(alpha) == 0).sum()) - len(self._shares) * bool(alpha <= self._noise)

    def condition(self, alpha: float) -> float:
        return max(float(np.abs(self._values + alpha).max() * np.abs(self._gains(alpha)).max()), 1.0)

    def solve(self, alpha: float, y: Array) -> Solved:
        gains, scales = self._gains(alpha), np.sqrt(self._sizes + alpha / self._weights)
        right = np.hstack([y, scales[:, None] * probes(len(y))])
        dual = self._vectors @ (gains[:, None] * (self._vectors.T @ right))

        def diagonals() -> tuple[Array, Array]:
            return np.einsum("ij,ij,j->i", self._vectors, self._vectors, gains), np.zeros(len(y))

        return Solved(dual, self._shares @ right - self._row_means @ dual, scales, diagonals)
