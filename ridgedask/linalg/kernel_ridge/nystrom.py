"""Features whose products approximate a kernel, from its values at M landmarks."""

from dataclasses import dataclass

import numpy as np

from ridgedask.errors import InputError
from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.kernel_ridge.functions import Kernel
from ridgedask.linalg.threads import threads_safe_for
from ridgedask.model import Array

# An approximation is not expected to be closer than this.
NOTICEABLE = 1e-3
SWAMPED = "The kernel's values are so large beside alpha that rounding swamps it. Rescale X, or use a larger alpha."


@checkpoint_key("FeatureMap")
@dataclass(frozen=True)
class FeatureMap:
    """x -> k(x, landmarks) root, where root rootᵀ is the pseudo-inverse of the landmarks' own kernel.

    That kernel's eigenvalues are known to within `noise`, and none is below `least`.
    """

    kernel: Kernel
    landmarks: Array
    root: Array
    noise: float
    least: float

    @classmethod
    def of(cls, kernel: Kernel, landmarks: Array) -> "FeatureMap":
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
