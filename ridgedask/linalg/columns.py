"""The dual's passes over whole columns: centre and scale them, sum the kernel, and turn its solution into w."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas
from ridgedask.linalg.accumulate import SlabBuffer
from ridgedask.linalg.integers import (
    MOST_VECTORS,
    VALUES_PER_EXCEPTION,
    Fractions,
    ScaledIntegers,
    add_fractions,
    seems_whole,
    shift_to_mean,
    split_integers,
    times,
)
from ridgedask.linalg.moments import Mean, centre
from ridgedask.linalg.products import Float64Product, SparseProduct, SymmetricProduct
from ridgedask.linalg.sparse import Sparse, crowded_columns, dense_spans, scaled_rows, with_values
from ridgedask.model import Array, Objective


@checkpoint_key("ColumnView")
@dataclass(frozen=True)
class ColumnView:
    """How the dual sees X: Z = (X - mean) / √penalty, without the columns of the primal block.

    `weights` (n,) give the means and deviations. Rows outside `used` (n,) are zeroed. `block` holds
    sorted column indices: the unpenalised columns, and those that would swamp the others in Z Zᵀ.

    A view that `is_shared` serves several sets of rows, each of which centres the block for itself. So the block is
    left as it is in X, since a huge value in one set's rows would otherwise round away the values of the others.
    """

    objective: Objective
    weights: Array
    used: Array
    block: Array
    is_shared: bool = False

    def weigh(self, coef: Array, columns: Array) -> None:
        """Finish the coefficients (c, t) of these columns, in place. Only bands have anything to do."""


@checkpoint_key("BandedView")
@dataclass(frozen=True, kw_only=True)
class BandedView(ColumnView):
    """`band_of` (p,) holds each column's band, and `band_weights` (bands, t) each target's weight for it."""

    band_of: Array
    band_weights: Array

    def weigh(self, coef: Array, columns: Array) -> None:
        for band in np.unique(bands := self.band_of[columns]):
            np.multiply(coef, self.band_weights[band], out=coef, where=(bands == band)[:, None])


@checkpoint_key("Block")
@dataclass(frozen=True)
class Block:
    """Columns kept out of the kernel: indices, means and penalties (k,), and centred values (n, k)."""

    columns: Array
    means: Array
    penalty: Array
    values: Array

    @classmethod
    def join(cls, blocks: "list[Block]") -> "Block":
        parts = [(each.columns, each.means, each.penalty, each.values) for each in blocks]
        return cls(*(np.hstack(part) for part in zip(*parts, strict=True)))


@dataclass(frozen=True)
class ScaledColumns:
    """Z (n, c) for some `columns`. `scales` and `squares` (Z's weighted mean squares) are 0 in the block.

    A z that is sparse or holds integers is not centred yet: Z is z minus `offsets` (c,) in the used rows.
    """

    z: Any
    mean: Mean
    scales: Array
    squares: Array
    constant: Array
    block: Block
    columns: Array
    offsets: Array | None = None


def scaled_dense(x: Array, columns: Array, view: ColumnView, buffer: SlabBuffer) -> ScaledColumns:
    """Centre and scale these sorted columns of X, given whole as x (n, c)."""
    z = buffer.take_like(x)
    mean = centre(x, view.weights, z)
    means = mean.value
    if view.weights.min() == view.weights.max():
        variance = blas.column_squares(z) / len(z)
    else:
        variance = np.einsum("i,ij,ij->j", view.weights / view.weights.sum(), z, z)
    faint = np.flatnonzero(variance < 1e-290)
    if len(faint) and z[np.ix_(view.weights > 0, faint)].any():
        variance[:] = np.nan  # Underflow is reported in the same way as overflow.
    squares = variance
    if not view.objective.fit_intercept:
        np.copyto(z, x)
        squares, mean, means = variance + means**2, Mean.zero(len(means)), np.zeros(len(means))
    if not view.used.all():
        z[~view.used] = 0.0

    penalty = view.objective.penalty(variance, columns)  # type: ignore[arg-type]
    apart = np.flatnonzero(np.isin(columns, view.block)) if len(view.block) else view.block
    block = Block(columns[apart], means[apart], penalty[apart], z[:, apart])
    if view.is_shared:
        block = replace(block, means=np.zeros(len(apart)), values=x[:, apart].astype(np.float64))
    scales = 1.0 / np.sqrt(np.where(penalty > 0, penalty, 1.0))
    scales[apart] = 0.0
    if (scales != 1.0).any():
        z *= scales
    return ScaledColumns(z, mean, scales, squares * scales**2, columns[variance == 0], block, columns)


def _scaled_integers(whole: Array, fractions: Fractions, columns: Array, view: ColumnView) -> ScaledColumns:
    """The same for an int16 copy of them and its fractions, which are changed in place. None is in the block."""
    mean, shares = shift_to_mean(whole, view.weights), view.weights / view.weights.max()
    shares /= shares.sum()
    rows, values = fractions.rows, fractions.values
    mean = Mean(mean.shift, mean.remainder + fractions.T.times(shares, len(columns)))
    # (w + f)² = w² + f (2 w + f)
    gains = replace(fractions, values=values * (2 * whole[rows, fractions.columns] + values))
    squares = variance = times(whole.T, shares, power=2) + gains.T.times(shares, len(columns)) - mean.remainder**2
    if not view.objective.fit_intercept:
        whole += mean.shift.astype(np.int16)
        squares, mean = variance + mean.value**2, Mean.zero(len(columns))
    whole[~view.used] = values[~view.used[rows]] = 0
    penalty = view.objective.penalty(variance, columns)  # type: ignore[arg-type]
    scales = 1.0 / np.sqrt(np.where(penalty > 0, penalty, 1.0))
    block = Block(columns[:0], scales[:0], scales[:0], np.empty((len(whole), 0)))
    z, offsets = ScaledIntegers(whole, fractions, np.ones(len(whole)), scales), mean.remainder * scales
    return ScaledColumns(z, mean, scales, squares * scales**2, columns[variance == 0], block, columns, offsets)


def _integer_groups(x: Array, columns: Array, view: ColumnView) -> list[ScaledColumns]:
    """A few columns that need float64, such as covariates, and then the integers. Empty if more than a few need it."""
    if (split := split_integers(x, view.weights)) is None:
        return []
    whole, fractions, fits = split
    del split
    fits &= ~np.isin(columns, view.block)
    if fits.all():
        return [_scaled_integers(whole, fractions, columns, view)]
    if np.count_nonzero(~fits) * VALUES_PER_EXCEPTION > len(fits):
        return []
    whole, fractions = whole[:, fits], fractions.within(fits)
    others = scaled_dense(x[:, ~fits], columns[~fits], view, SlabBuffer())
    return [others, _scaled_integers(whole, fractions, columns[fits], view)]


def _scaled_sparse(lines: Sparse, columns: Array, view: ColumnView) -> ScaledColumns:
    """For columns that are mostly zero, given as the rows of CSR `lines`. None of them is in the block."""
    shares = view.weights / view.weights.sum()
    means, squares = lines @ shares, with_values(lines, lines.data**2) @ shares
    variance = squares - means**2
    if view.objective.fit_intercept:
        squares = variance
    else:
        means = np.zeros(len(means))
    penalty = view.objective.penalty(variance, columns)  # type: ignore[arg-type]
    scales = 1.0 / np.sqrt(np.where(penalty > 0, penalty, 1.0))
    z = lines if view.used.all() else with_values(lines, lines.data * view.used[lines.indices])
    z = scaled_rows(z, scales) if (scales != 1.0).any() else z
    mean = Mean(np.zeros(len(means)), means)
    block = Block(columns[:0], means[:0], means[:0], np.empty((len(shares), 0)))
    return ScaledColumns(z.T, mean, scales, squares * scales**2, columns[variance == 0], block, columns, means * scales)


def _scaled_groups(
    x: Array | Sparse, start: int | Array, view: ColumnView, buffer: SlabBuffer, in_integers: bool
) -> Iterator[ScaledColumns]:
    """The columns that must be dense float64, then those that are integers or sparse.

    `start` is the index in X of the first column, or of every column if they are not consecutive.
    """
    columns = start if isinstance(start, np.ndarray) else np.arange(start, start + x.shape[1])
    if not issparse(x):
        # Only the float64 route notices a variance that underflows, which in integers takes a vanishing weight.
        in_integers &= view.weights[view.weights > 0].min() > 1e-250 * view.weights.max()
        if in_integers := in_integers and seems_whole(x):
            buffer.release()  # The plan has room for integers in place of the float64 slab, but not beside it.
        groups = _integer_groups(x, columns, view) if in_integers else []
        yield from groups or [scaled_dense(x, columns, view, buffer)]
        return
    lines: Sparse = x.T
    # The dense slabs also find the values whose squares underflow.
    sizes = with_values(lines, np.abs(lines.data)) @ (view.weights / view.weights.sum())
    is_dense = crowded_columns(x, view.weights) | np.isin(columns, view.block) | ((sizes > 0) & (sizes < 1e-140))
    dense, thin = np.flatnonzero(is_dense), np.flatnonzero(~is_dense)
    for group in dense_spans(x, len(dense), x.shape[0]):
        yield scaled_dense(lines[dense[group]].toarray().T, columns[dense[group]], view, buffer)
    if len(thin):
        yield _scaled_sparse(lines[thin] if len(dense) else lines, columns[thin], view)


@checkpoint_key("Largest")
@dataclass(frozen=True)
class Largest:
    """The columns of Z with the largest mean squares, in falling order, and the sum for all others."""

    capacity: int
    columns: Array
    squares: Array
    rest: float = 0.0

    def __add__(self, other: "Largest") -> "Largest":
        columns, squares = np.append(self.columns, other.columns), np.append(self.squares, other.squares)
        kept, dropped = np.split(np.argsort(-squares, kind="stable"), [self.capacity])
        return Largest(self.capacity, columns[kept], squares[kept], self.rest + other.rest + squares[dropped].sum())

    def dominant(self, rows: int) -> Array:
        """The few columns that hold nearly all of the kernel's trace, if there are such."""
        few = rows // 2
        rest = self.rest + self.squares[few:].sum()
        large = self.squares[:few] > 100 * rest / rows
        swamped = self.squares[:few][large].sum() > 1e3 * (rest + self.squares[:few][~large].sum()) / rows
        return self.columns[:few][large & swamped]


@checkpoint_key("KernelSums")
@dataclass(frozen=True)
class KernelSums:
    """Sums over columns. `matrix` (n, n) is Z Zᵀ (lower triangle) or, if `is_root`, R with RᵀR = Z Zᵀ.

    `offset_squares` sums the squared means that were taken out of Z. `trace` sums Z's mean squares, and
    `scaled_trace` does so with each multiplied by its column's squared scale.
    """

    matrix: Array
    is_root: bool
    block: Block
    largest: Largest
    offset_squares: float
    trace: float = 0.0
    scaled_trace: float = 0.0

    @property
    def unit(self) -> float:
        """The typical factor from a coefficient of Z to one of X, which makes it comparable with the block's."""
        return float(np.sqrt(self.scaled_trace / self.trace)) if 0 < self.scaled_trace < np.inf else 1.0

    def __add__(self, other: "KernelSums") -> "KernelSums":
        if self.is_root:
            matrix = np.array(self.matrix, order="F")
            _absorb(matrix, np.array(other.matrix, order="F"))
        else:
            matrix = self.matrix + other.matrix
        return KernelSums(
            matrix,
            self.is_root,
            Block.join([self.block, other.block]),
            self.largest + other.largest,
            self.offset_squares + other.offset_squares,
            self.trace + other.trace,
            self.scaled_trace + other.scaled_trace,
        )


def _absorb(upper: Array, rows: Array) -> None:
    blas.absorb_rows(upper, np.empty((len(upper), 0)), rows, np.empty((len(rows), 0)))


@checkpoint_key("KernelAccumulator", product="in_float32")
class KernelAccumulator:
    """Sums Z Zᵀ, at n² flops a column, or its root, at 2 n². `product` multiplies the dense slabs that it can take."""

    def __init__(
        self,
        view: ColumnView,
        is_root: bool,
        columns: slice,
        side: int | None = None,
        product: type[SymmetricProduct] = Float64Product,
    ) -> None:
        rows = len(view.weights)
        self._view, self._is_root, self._buffer = view, is_root, SlabBuffer()
        self._matrix = np.zeros((rows, rows) if side is None else (side, side), order="F")
        self._blocks: list[Block] = []
        self._largest = Largest(2 * rows, np.empty(0, dtype=np.intp), np.empty(0))
        self._offset_squares = 0.0
        self._trace = self._scaled_trace = 0.0
        self._product = product(self._matrix)
        self._for_floats = Float64Product(self._matrix) if product.needs_integers else self._product
        self._in_integers = product.needs_integers and not view.objective.scales_columns
        # Sparse and integer slabs are centred at the end, by subtracting v uᵀ + u vᵀ. This is v; u masks the used rows.
        self._centring = np.zeros(len(self._matrix))

    def _multiply(self, scaled: ScaledColumns) -> None:
        if scaled.offsets is not None:
            if isinstance(scaled.z, ScaledIntegers):
                self._product.add(scaled.z.whole.T)
                add_fractions(self._matrix, scaled.z.whole, scaled.z.fractions)
            else:
                SparseProduct(self._matrix).add(scaled.z.T)
            self._centring += scaled.z @ scaled.offsets - (scaled.offsets @ scaled.offsets / 2) * self._view.used
        elif self._is_root:
            _absorb(self._matrix, np.asfortranarray(scaled.z.T))
        else:
            self._for_floats.add(scaled.z.T)

    def add(self, x: Array, start: int | Array) -> None:
        for scaled in _scaled_groups(x, start, self._view, self._buffer, self._in_integers):
            self._multiply(scaled)
            self._note(scaled)

    def _note(self, scaled: ScaledColumns) -> None:
        if scaled.block.columns.size or not self._blocks:
            self._blocks.append(scaled.block)
        varying = np.flatnonzero(scaled.squares)
        self._largest += Largest(0, scaled.columns[varying], scaled.squares[varying])
        self._offset_squares += np.square(scaled.mean.value * scaled.scales)[varying].sum()
        self._trace += scaled.squares.sum()
        self._scaled_trace += scaled.squares @ scaled.scales**2

    def is_finite(self) -> bool:
        return bool(np.isfinite(self._trace) and np.isfinite(self._matrix.diagonal()).all())

    def result(self) -> KernelSums:
        self._product.result()
        if self._centring.any():
            pair = np.array([self._centring, self._view.used])
            blas.add_product(self._matrix, pair.T, pair[::-1].copy(), -1.0)
        sums = self._largest, self._offset_squares, self._trace, self._scaled_trace
        return KernelSums(self._matrix, self._is_root, Block.join(self._blocks), *sums)


@dataclass
class CoefficientRun:
    """For a run of c columns: w = Zᵀa in the user's units (c, t), Z Zᵀa (n, t) if asked for, mean·w (t,).

    `constant` holds the indices in X of the columns that do not vary. A checkpoint may give them as a list.
    """

    coef: Array
    fitted: Array | None
    mean_term: Array
    constant: Array


@checkpoint_key("CoefficientAccumulator")
class CoefficientAccumulator:
    """Turns dual coefficients (n, t) into those of a run of columns. Costs 2 n t flops a column."""

    def __init__(self, view: ColumnView, dual: Array, with_fitted: bool, columns: slice) -> None:
        self._view, self._dual, self._first, self._buffer = view, dual, columns.start, SlabBuffer()
        targets = dual.shape[1]
        fitted = np.zeros(dual.shape) if with_fitted else None
        coef = np.empty((columns.stop - columns.start, targets))
        self._run = CoefficientRun(coef, fitted, np.zeros(targets), np.empty(0, np.intp))
        self._is_finite = True
        self._is_constant = np.zeros(len(coef), bool)

    def add(self, x: Array, start: int) -> None:
        for scaled in _scaled_groups(x, start, self._view, self._buffer, self._dual.shape[1] <= MOST_VECTORS):
            self._add(scaled)

    def _add(self, scaled: ScaledColumns) -> None:
        run, first = self._run, int(scaled.columns[0]) - self._first
        is_in_place = scaled.offsets is None and scaled.columns[-1] - scaled.columns[0] < len(scaled.columns)
        if is_in_place:
            coef = np.matmul(scaled.z.T, self._dual, out=run.coef[first : first + len(scaled.columns)])
        else:
            coef = scaled.z.T @ self._dual
        if scaled.offsets is not None:
            coef -= np.outer(scaled.offsets, self._view.used @ self._dual)
        self._finish(scaled, coef)
        if not is_in_place:
            run.coef[scaled.columns - self._first] = coef

    def _finish(self, scaled: ScaledColumns, coef: Array) -> None:
        """Bring Zᵀa (c, t) to the user's units, in place, and add its part of the sums."""
        run, used = self._run, self._view.used
        self._view.weigh(coef, scaled.columns)
        if run.fitted is not None:
            run.fitted += scaled.z @ coef
            if scaled.offsets is not None:
                run.fitted[used] -= scaled.offsets @ coef
        coef *= scaled.scales[:, None]
        run.mean_term += scaled.mean.value @ coef
        self._is_constant[scaled.constant - self._first] = True
        self._is_finite &= bool(np.isfinite(scaled.squares).all())

    def is_finite(self) -> bool:
        return self._is_finite

    def take_over(self, earlier: "CoefficientAccumulator") -> None:
        """Go on with the sums of an earlier run, whose result then holds only what belongs to its own columns."""
        run, theirs = self._run, earlier._run
        run.fitted, run.mean_term, theirs.fitted, theirs.mean_term = theirs.fitted, theirs.mean_term, None, np.zeros(1)

    def result(self) -> CoefficientRun:
        self._run.constant = np.flatnonzero(self._is_constant)
        self._run.constant += self._first
        return self._run
