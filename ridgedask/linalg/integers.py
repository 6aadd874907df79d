"""Products of small integers in float32, which BLAS does at twice float64's speed, and without any rounding."""

import numpy as np

from ridgedask.linalg import blas
from ridgedask.model import Array

# float32 holds every integer up to this.
LARGEST_EXACT = 2**24


class IntegerGram:
    """Adds S Sᵀ to the lower triangle of `total` (n, n), through a float32 matrix that is emptied before it can round.

    In whatever order BLAS adds, no partial sum exceeds the sum over the columns of their largest squares.
    """

    def __init__(self, total: Array) -> None:
        self._total, self._sums, self._bound = total, np.zeros(total.shape, np.float32, order="F"), 0.0

    def add(self, columns: Array) -> None:
        """For float32 `columns` (n, c) of whole numbers below 4,096. Costs n² c float32 flops."""
        largest = float(max(columns.max(), -columns.min(), 1.0)) ** 2
        for span in blas.spans(columns.shape[1], int(LARGEST_EXACT // largest)):
            growth = largest * (span.stop - span.start)
            if self._bound + growth > LARGEST_EXACT:
                self.flush()
            blas.add_gram(self._sums, columns[:, span].T)
            self._bound += growth

    def flush(self) -> None:
        self._total += self._sums
        self._sums[:], self._bound = 0.0, 0.0
