"""Calls with their two alleles swapped at some variants.

The swap comes before the sum over the ploidy, since 2 - x would be wrong for a haploid call.
"""

import dask.array as da
import numpy as np

from ridgedask.model import Array
from ridgedask.sources.base import Origins
from ridgedask.sources.boxes import Box, Boxed, Take


def _swapped(calls: Array, is_swapped: Array) -> Array:
    """Gaps, padding and further alleles stay as they are."""
    return np.where(is_swapped & ((calls == 0) | (calls == 1)), calls == 0, calls).astype(calls.dtype, copy=False)


class _Swapped(Boxed):
    def __init__(self, inner: Boxed, is_swapped: Array, axis: int) -> None:
        self._inner, self._is_swapped, self._axis = inner, is_swapped, axis
        self.name, self.shape, self.dtype, self.chunks = inner.name, inner.shape, inner.dtype, inner.chunks
        self.is_local, self.is_remote, self.chunk_copies = inner.is_local, inner.is_remote, inner.chunk_copies + 3

    def visit(self, box: Box, take: Take, ahead: Box | None = None) -> None:
        def take_swapped(part: Box, values: Array) -> None:
            along = tuple(span if axis == self._axis else slice(None) for axis, span in enumerate(part))
            take(part, _swapped(values, self._is_swapped[along]))

        self._inner.visit(box, take_swapped, ahead)

    def origins(self) -> Origins:
        return self._inner.origins() | {"swapped": self._is_swapped}

    def for_task(self, box: Box) -> Boxed:
        return _Swapped(self._inner.for_task(box), self._is_swapped, self._axis)


def with_swapped_alleles(calls: Boxed | da.Array, is_swapped: Array, axis: int) -> Boxed | da.Array:
    """`is_swapped` masks the variants, which lie along `axis`."""
    is_swapped = is_swapped.reshape([-1 if each == axis else 1 for each in range(len(calls.shape))])
    if isinstance(calls, Boxed):
        return _Swapped(calls, is_swapped, axis)
    return _swapped(calls, is_swapped)  # type: ignore[arg-type, return-value]
