"""Linear coefficients that are kept as the dual's weights, and computed from X when they are needed.

Where Zᵀa cancels, its rounding spoils the predictions. Lags of data with an offset are such a case, since their zeros
lie far from the other values. A fit then refines w, and that carries over to a model without w only if Zᵀa is all but
exact, in the fit and afterwards. So a refined model keeps more digits of a, and uses `precise_product`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ridgedask.linalg.accumulate import SlabBuffer
from ridgedask.linalg.blas import spans
from ridgedask.linalg.columns import BandedView, ColumnView, ScaledColumns, scaled_dense
from ridgedask.model import Array


def _leading(values: Array, bits: int) -> Array:
    """Each column of values (n, k), rounded to this many bits of its largest."""
    large = np.ldexp(1.5, np.frexp(np.abs(values).max(axis=0))[1] + 52 - bits)
    leading: Array = values + large
    leading -= large
    return leading


def precise_product(x: Array, scaled: ScaledColumns, used: Array, dual: Array, residue: Array | None = None) -> Array:
    """Zᵀ dual (c, t) for the columns x (n, c), with about 20 more bits than float64 gives. Costs 6 n c t flops.

    The leading bits of the two are so few that BLAS multiplies them exactly, and what is left of them is small.
    """
    # The rest of the mean is taken out afterwards, through a column of ones, since it would round each value.
    rest = np.column_stack([x - scaled.mean.shift, used])
    rest[~used] = 0.0
    bits = (53 - len(x).bit_length()) // 2
    first, out = _leading(rest, bits), np.empty((rest.shape[1], dual.shape[1]))
    rest -= first
    for targets in spans(dual.shape[1], len(out)):
        whole = dual[:, targets]
        small = whole - (leading := _leading(whole, bits))
        small += 0.0 if residue is None else whole * residue[:, targets]
        out[:, targets] = first.T @ leading + (first.T @ small + rest.T @ whole)
        out[:-1, targets] -= np.outer(scaled.mean.remainder, out[-1, targets])
    out[:-1] *= scaled.scales[:, None]
    return out[:-1]


def add_precisely(dual: Array, residue: Array, step: Array) -> None:
    """dual += step, all (n, t), with what is rounded away kept in `residue`. One row at a time needs no memory."""
    for row, share, added in zip(dual, residue, step, strict=True):
        total = row + added
        taken = total - row
        lost = (row - (total - taken)) + (added - taken) + row * share
        row[:], share[:] = total, lost / np.where(total == 0, np.inf, total)


@dataclass(frozen=True)
class DualWeights:
    """w = Zᵀ dual in the user's units, for `dual` (n, t) and the Z of a `view` that has no block.

    The sorted `columns` (k,) were solved apart, and have `values` (k, t). A NaN there marks a target for which the
    column was not. `mean_term` (t,) is mean·w over all but those values. If the fit was refined, the weights are
    dual (1 + residue), with a float32 `residue` (n, t).
    """

    view: ColumnView
    dual: Array
    mean_term: Array
    columns: Array
    values: Array
    residue: Array | None = None

    @property
    def band_weights(self) -> Array:
        """(bands, t). Without bands, the features are one band of weight 1."""
        return self.view.band_weights if isinstance(self.view, BandedView) else np.ones((1, self.dual.shape[1]))

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in (self.dual, self.values, self.residue) if each is not None)

    def for_targets(self, targets: slice) -> "DualWeights":
        view = self.view
        view = replace(view, band_weights=view.band_weights[:, targets]) if isinstance(view, BandedView) else view
        dual, residue = self.dual[:, targets], None if self.residue is None else self.residue[:, targets]
        return DualWeights(view, dual, self.mean_term[targets], self.columns, self.values[:, targets], residue)

    def _scaled(self, x: Array, start: int, buffer: SlabBuffer) -> tuple[ScaledColumns, Array, Array]:
        """Z for the columns x (n, c) from `start`, and the positions and the values of those that were solved apart."""
        within = slice(*self.columns.searchsorted([start, start + x.shape[1]]))
        scaled = scaled_dense(x, np.arange(start, start + x.shape[1]), self.view, buffer)
        return scaled, self.columns[within] - start, self.values[within]

    def _from_dual(self, x: Array, scaled: ScaledColumns, chosen: slice | Array = slice(None)) -> Array:
        if self.residue is None:
            coef: Array = scaled.z[:, chosen].T @ self.dual
        else:
            coef = precise_product(x, scaled, self.view.used, self.dual, self.residue)[chosen]
        coef *= scaled.scales[chosen, None]
        self.view.weigh(coef, scaled.columns[chosen])
        return coef

    def coefficients(self, x: Array, start: int) -> Array:
        """(c, t) for the columns x (n, c) from `start`. Costs 2 n c t flops."""
        scaled, apart, values = self._scaled(x, start, SlabBuffer())
        coef = self._from_dual(x, scaled)
        coef[apart] = np.where(np.isnan(values), coef[apart], values)
        return coef

    def times(self, new: Array, slabs: Iterable[tuple[slice, Array]]) -> Array:
        """new (m, p) @ w, through each band's kernel with X, which comes in slabs of columns.

        Costs 2 m n (p + bands t) flops. The new rows are centred too, since the kernel would lose a large offset.
        Its rounding would undo refinement, so a refined model takes the coefficients first.
        """
        kernels, buffer = np.zeros((len(self.band_weights), len(new), len(self.dual))), SlabBuffer()
        out = np.tile(self.mean_term, (len(new), 1))
        for columns, x in slabs:
            scaled, apart, values = self._scaled(x, columns.start, buffer)
            centred = new[:, columns] - scaled.mean.shift - scaled.mean.remainder
            out += scaled.mean.value[apart] @ np.nan_to_num(values) if len(apart) else 0.0
            if self.residue is not None:
                out += centred @ self.coefficients(x, columns.start)
                continue
            if len(apart):
                out += centred[:, apart] @ np.where(np.isnan(values), self._from_dual(x, scaled, apart), values)
                centred[:, apart] = 0.0
            centred *= scaled.scales
            band_of = self.view.band_of[columns] if isinstance(self.view, BandedView) else np.zeros(1, np.intp)
            for band in (bands := np.unique(band_of)):
                own = band_of == band if len(bands) > 1 else slice(None)
                kernels[band] += centred[:, own] @ scaled.z[:, own].T
        for kernel, weights in zip(kernels, self.band_weights, strict=True):
            out += (kernel @ self.dual) * weights
        return out
