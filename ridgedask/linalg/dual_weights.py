"""Linear coefficients that are kept as the dual's weights, and computed from X when they are needed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ridgedask.linalg.accumulate import SlabBuffer
from ridgedask.linalg.columns import BandedView, ColumnView, ScaledColumns, scaled_dense
from ridgedask.model import Array


@dataclass(frozen=True)
class DualWeights:
    """w = Zᵀ dual in the user's units, for `dual` (n, t) and the Z of a `view` that has no block.

    The sorted `columns` (k,) were solved apart, and have `values` (k, t). A NaN there marks a target for which the
    column was not. `mean_term` (t,) is mean·w over all but those values.
    """

    view: ColumnView
    dual: Array
    mean_term: Array
    columns: Array
    values: Array

    @property
    def band_weights(self) -> Array:
        """(bands, t). Without bands, the features are one band of weight 1."""
        return self.view.band_weights if isinstance(self.view, BandedView) else np.ones((1, self.dual.shape[1]))

    def for_targets(self, targets: slice) -> "DualWeights":
        view = self.view
        view = replace(view, band_weights=view.band_weights[:, targets]) if isinstance(view, BandedView) else view
        return DualWeights(view, self.dual[:, targets], self.mean_term[targets], self.columns, self.values[:, targets])

    def _scaled(self, x: Array, start: int, buffer: SlabBuffer) -> tuple[ScaledColumns, Array, Array]:
        """Z for the columns x (n, c) from `start`, and the positions and the values of those that were solved apart."""
        within = slice(*self.columns.searchsorted([start, start + x.shape[1]]))
        scaled = scaled_dense(x, np.arange(start, start + x.shape[1]), self.view, buffer)
        return scaled, self.columns[within] - start, self.values[within]

    def _from_dual(self, scaled: ScaledColumns, chosen: slice | Array) -> Array:
        coef: Array = scaled.z[:, chosen].T @ self.dual
        coef *= scaled.scales[chosen, None]
        self.view.weigh(coef, scaled.columns[chosen])
        return coef

    def coefficients(self, x: Array, start: int) -> Array:
        """(c, t) for the columns x (n, c) from `start`. Costs 2 n c t flops."""
        scaled, apart, values = self._scaled(x, start, SlabBuffer())
        coef = self._from_dual(scaled, slice(None))
        coef[apart] = np.where(np.isnan(values), coef[apart], values)
        return coef

    def times(self, new: Array, slabs: Iterable[tuple[slice, Array]]) -> Array:
        """new (m, p) @ w, through each band's kernel with X, which comes in slabs of columns.

        Costs 2 m n (p + bands t) flops. The new rows are centred too, since the kernel would lose a large offset.
        """
        kernels, buffer = np.zeros((len(self.band_weights), len(new), len(self.dual))), SlabBuffer()
        out = np.tile(self.mean_term, (len(new), 1))
        for columns, x in slabs:
            scaled, apart, values = self._scaled(x, columns.start, buffer)
            centred = new[:, columns] - scaled.mean.shift - scaled.mean.remainder
            if len(apart):
                out += centred[:, apart] @ np.where(np.isnan(values), self._from_dual(scaled, apart), values)
                out += scaled.mean.value[apart] @ np.nan_to_num(values)
                centred[:, apart] = 0.0
            centred *= scaled.scales
            band_of = self.view.band_of[columns] if isinstance(self.view, BandedView) else np.zeros(1, np.intp)
            for band in (bands := np.unique(band_of)):
                own = band_of == band if len(bands) > 1 else slice(None)
                kernels[band] += centred[:, own] @ scaled.z[:, own].T
        for kernel, weights in zip(kernels, self.band_weights, strict=True):
            out += (kernel @ self.dual) * weights
        return out
