"""Bands in the dual: a kernel for each band, and the system of any weighted sum of those."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np

from ridgedask.keys import checkpoint_key
from ridgedask.linalg.columns import BandedView, Block, KernelAccumulator, KernelSums, Largest
from ridgedask.linalg.dual import (
    CompressedDesign,
    CompressedSystem,
    DualProgress,
    DualSolution,
    DualSystem,
    finish_kernel,
)
from ridgedask.linalg.factors import DenseMatrix
from ridgedask.linalg.products import Float64Product, SymmetricProduct
from ridgedask.linalg.validation.folds import Parts
from ridgedask.model import Array


@checkpoint_key("BandAccumulator")
class BandAccumulator:
    """Sends each column to the kernel of its band, so all the kernels together cost the flops of one."""

    def __init__(
        self, view: BandedView, is_root: bool, columns: slice, product: type[SymmetricProduct] = Float64Product
    ) -> None:
        self._band_of, self._start = view.band_of, partial(KernelAccumulator, view, is_root, columns, product=product)
        self._kernels: dict[int, KernelAccumulator] = {}

    def add(self, x: Array, start: int) -> None:
        bands = self._band_of[start : start + x.shape[1]]
        for band in np.unique(bands).tolist():
            if band not in self._kernels:
                self._kernels[band] = self._start()
            own = np.flatnonzero(bands == band)
            self._kernels[band].add(x if len(own) == len(bands) else x[:, own], start + own)

    def is_finite(self) -> bool:
        return all(each.is_finite() for each in self._kernels.values())

    def result(self) -> Parts:
        return Parts({band: each.result() for band, each in self._kernels.items()})


def _weighted(sums: KernelSums, weight: float) -> KernelSums:
    """A band's sums if its penalties were divided by `weight`. At 0, only its unpenalised columns remain."""
    block, largest = sums.block, sums.largest
    kept = (block.penalty == 0) | (weight > 0)
    return KernelSums(
        sums.matrix * (np.sqrt(weight) if sums.is_root else weight),
        sums.is_root,
        Block(block.columns, block.means * kept, block.penalty / (weight or 1.0), block.values * kept),
        replace(largest, squares=largest.squares * weight, rest=largest.rest * weight),
        sums.offset_squares * weight,
        sums.trace * weight,
        sums.scaled_trace * weight**2,
    )


@checkpoint_key("BandKernels")
@dataclass(frozen=True)
class BandKernels:
    """The `sums` of each band, whose columns were centred and scaled as `view` says."""

    view: BandedView
    sums: Parts

    @property
    def is_root(self) -> bool:
        return any(each.is_root for each in self.sums.values())

    def largest(self, weights: Array) -> Largest:
        found = ((each.largest, weights[band]) for band, each in sorted(self.sums.items()))
        scaled = (replace(each, squares=each.squares * weight, rest=each.rest * weight) for each, weight in found)
        total: Largest = reduce(add, scaled)
        return total

    @checkpoint_key("system_of_bands")
    def system(self, weights: Array) -> DualSystem | CompressedSystem:
        """For these `weights` (bands,). Costs n² flops for each band, or from roots, a QR factorisation and an SVD."""
        sums = reduce(add, (_weighted(each, weights[band]) for band, each in sorted(self.sums.items())))
        used, fit_intercept = self.view.used, self.view.objective.fit_intercept
        if sums.is_root:
            return CompressedSystem(CompressedDesign(sums, used, len(self.view.band_of)), self.view.weights[used])
        kernel, lift = finish_kernel(sums, used, fit_intercept)
        matrix = DenseMatrix(kernel if used.all() else kernel[np.ix_(used, used)])
        block = replace(sums.block, values=sums.block.values[used])
        return DualSystem(matrix, lift, block, self.view.weights[used], fit_intercept, True, sums.unit)


class BandedSolution(DualProgress):
    """For targets with their own `weights` (bands, t). Those with the same weights share a system, and all one pass."""

    def __init__(self, kernels: BandKernels, weights: Array, y: Array, alphas: Array) -> None:
        distinct, group = np.unique(weights, axis=1, return_inverse=True)
        self._groups: list[tuple[Array, DualProgress]] = []
        for number, own in enumerate(distinct.T):
            targets, get_system = np.flatnonzero(group == number), partial(kernels.system, own)
            start = get_system().start if kernels.is_root else partial(DualSolution, get_system)  # type: ignore[arg-type]
            self._groups.append((targets, start(y[:, targets], alphas[targets])))
        count, width = len(alphas), len(self._groups[0][1].block_coef)
        super().__init__(np.empty(y.shape), np.empty((width, count)), np.empty(count), np.empty(count), 1.0)
        self._gather()

    def correct(self, fitted: Array) -> None:
        for targets, solution in self._groups:
            solution.correct(fitted[:, targets])
        self._gather()

    def _gather(self) -> None:
        for targets, own in self._groups:
            self.step[:, targets], self.block_coef[:, targets] = own.step, own.block_coef
            self.error[targets], self.floor[targets] = own.error, own.floor
            self.condition = max(self.condition, own.condition)
