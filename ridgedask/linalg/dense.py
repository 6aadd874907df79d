"""The native product for tall data, which is in c/dense.c."""

from collections.abc import Callable

import numpy as np

from ridgedask.linalg import native
from ridgedask.linalg.products import Float64Product
from ridgedask.model import Array

# Beyond this width BLAS's own copies cost next to nothing. Up to the second, its threads gain nothing.
WIDEST, WIDEST_AGAINST_THREADS = 1024, 64
# The rows that the kernel converts at a time.
DEPTH = 256
# So its slabs need not fit the cache, and where there is room, longer ones save calls.
SLAB_FACTOR = 4


class NativeProduct(Float64Product):
    """Takes the stored values, so that no float64 slab is written and read again. Without the library it is BLAS."""

    @staticmethod
    def name() -> str:
        library = native.library()
        return f"the native float64 kernel for {library.instructions}" if library else Float64Product.name()

    @staticmethod
    def beats_blas(side: int, blas_threads: int) -> bool:
        """In this process. The kernel runs on one thread."""
        return bool(native.library()) and side <= (WIDEST if blas_threads == 1 else WIDEST_AGAINST_THREADS)

    def add_shifted(
        self, x: Array, y: Array, shift: Array, weights: Array | None, scratch: Callable[[int], Array]
    ) -> bool:
        if not (library := native.library()):
            return False
        rows, side = len(x), x.shape[1] + 1 + y.shape[1]
        assert self.total.flags.f_contiguous and self.total.shape == (side, side) and shift.shape == (side,)
        roots = np.ones(rows) if weights is None else np.sqrt(weights, dtype=np.float64)
        assert len(y) == len(roots) == rows
        depth = min(rows, DEPTH)
        packed = scratch((depth + 2) * (side + 8) + 8)
        library.call("add_shifted_gram", self.total, rows, shift, roots, packed, depth, *_matrix(x), *_matrix(y))
        return True


def _matrix(values: Array) -> tuple[Array, int, int, int, int]:
    """The fields of the kernel's `Matrix`, which holds float32 or float64."""
    dtype = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
    values = values.astype(dtype, copy=not values.flags.aligned)
    return values, values.itemsize, values.shape[1], values.strides[0], values.strides[1]
