"""Features whose products approximate a kernel, from its values at M landmarks."""

from dataclasses import dataclass

import numpy as np

from ridgedask.errors import InputError
from ridgedask.linalg import blas
from ridgedask.linalg.kernel_ridge.functions import Kernel
from ridgedask.linalg.threads import threads_safe_for
from ridgedask.model import Array


@dataclass(frozen=True)
class FeatureMap:
    """x -> k(x, landmarks) root, where root rootᵀ is the pseudo-inverse of the landmarks' own kernel."""

    kernel: Kernel
    landmarks: Array
    root: Array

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
        return cls(kernel, landmarks, root)

    def __call__(self, rows: Array) -> Array:
        """(m, M) for rows (m, p). Costs 2 M² flops and M entries of the kernel a row."""
        features: Array = self.kernel(rows, self.landmarks) @ self.root
        return features
