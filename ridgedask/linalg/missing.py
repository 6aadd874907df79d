"""Count the gaps of X, and summarise rows so that their gaps can be filled again with the pooled means.

Such a summary is of [X with its gaps filled | a mask for each column with gaps], so other means are a change of basis,
and the summaries of separate rows still add up to that of one fit.
"""

from bisect import bisect
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import coo_array, issparse

from ridgedask.errors import InputError, NonFiniteCell
from ridgedask.keys import checkpoint_key
from ridgedask.linalg import blas, native
from ridgedask.linalg.moments import Mean, Moments
from ridgedask.linalg.sparse import Sparse, with_values
from ridgedask.model import Array


def _native_for(x: Array) -> native.Library | None:
    """c/gaps.c takes float32 whose columns are contiguous, as genotypes are."""
    return native.library() if x.dtype == np.float32 and x.strides[0] == 4 and x.flags.aligned else None


@dataclass(frozen=True)
class Observed:
    """The weight of each column's values that are not gaps, and their mean. All are (p,), or (weightings, p)."""

    weight: Array
    mean: Mean

    @classmethod
    def of(cls, x: Array, gaps: Array, weights: Array) -> "Observed":
        """For weights (m, weightings). The shift is one of the values, so a constant column stays exactly constant."""
        weight, shift, sums = np.zeros((3, weights.shape[1], x.shape[1]))
        for index, own in enumerate(weights.T):
            rows = slice(None) if own.all() else np.flatnonzero(own)
            if own.any():
                shift[index] = np.nan_to_num(np.fmax.reduce(x[rows], axis=0))
                if library := _native_for(x):
                    found = shift[index], sums[index], weight[index]
                    library.call("sum_observed", x, *x.shape, x.strides[1] // 4, own.astype(np.float64), *found)
                    continue
                shifted, absent = np.subtract(x[rows], shift[index], dtype=np.float64), gaps[rows]
                np.copyto(shifted, 0.0, where=absent)
                sums[index] = own[rows] @ shifted
                np.logical_not(absent, out=shifted)
                weight[index] = own[rows] @ shifted
        return cls(weight, Mean(shift, sums / np.where(weight > 0, weight, 1.0)))

    @classmethod
    def of_entries(cls, entries: Sparse, gaps: Array, weights: Array) -> "Observed":
        """The same for a COO matrix. The shift is 0 for a column in which a row with weight stores nothing."""
        total = partial(np.bincount, entries.col, minlength=entries.shape[1])
        weight, shift, sums = np.zeros((3, weights.shape[1], entries.shape[1]))
        for index, own in enumerate(weights.T):
            stored = own[entries.row]
            has_zeros, seen = total(stored > 0) < np.count_nonzero(own), stored * ~gaps
            is_shift = (seen > 0) & ~has_zeros[entries.col]
            shift[index, entries.col[is_shift]] = entries.data[is_shift]
            sums[index] = total(seen * np.where(gaps, 0.0, entries.data - shift[index, entries.col]))
            weight[index] = total(seen) + has_zeros * np.maximum(own.sum() - total(stored), 0.0)
        return cls(weight, Mean(shift, sums / np.where(weight > 0, weight, 1.0)))

    def __add__(self, other: "Observed") -> "Observed":
        weight = self.weight + other.weight
        share = other.weight / np.where(weight > 0, weight, 1.0)
        gap, is_heavier = other.mean - self.mean, share > 0.5
        remainder = np.where(is_heavier, other.mean.remainder - (1 - share) * gap, self.mean.remainder + share * gap)
        return Observed(weight, Mean(np.where(is_heavier, other.mean.shift, self.mean.shift), remainder))

    def __getitem__(self, index: int | Array) -> "Observed":
        return Observed(self.weight[index], Mean(self.mean.shift[index], self.mean.remainder[index]))

    @property
    def means(self) -> Array:
        """NaN where no value has any weight."""
        return np.where(self.weight > 0, self.mean.value, np.nan)


@dataclass(frozen=True)
class Census:
    """Of a block: the gaps in each column, what is observed, and if they were asked for, the gaps in each row."""

    by_column: Array
    observed: Observed
    by_row: Array

    @classmethod
    def of(cls, x: Array | Sparse, weights: Array, corner: tuple[int, int], row_type: type | None) -> "Census":
        if issparse(x):
            entries = coo_array(x)
            gaps = np.isnan(entries.data)
            in_rows, by_column = (np.bincount(entries.coords[axis][gaps], minlength=x.shape[axis]) for axis in (0, 1))
            by_row: Array = np.empty(0) if row_type is None else in_rows.astype(row_type)
            return cls(by_column, Observed.of_entries(entries, gaps, weights), by_row)
        if np.isinf(x).any():
            row, column = np.argwhere(np.isinf(x))[0] + corner
            raise NonFiniteCell("X", "infinity", row, int(column)).error()
        gaps = np.isnan(x)
        by_row = np.empty(0) if row_type is None else gaps.sum(axis=1, dtype=row_type)
        return cls(gaps.sum(axis=0), Observed.of(x, gaps, weights), by_row)


class Tally:
    """Gathers the censuses of blocks that lie one below the other, or else side by side."""

    takes_gaps = True

    def __init__(self, rows_differ: bool) -> None:
        self._rows_differ = rows_differ
        self._by_column, self._observed, self._by_row = list[Array](), list[Observed](), list[Array]()
        self._starts: list[int] = []

    def take(self, part: Census, start: int = 0) -> None:
        """Blocks side by side may come in any order, with the column at which they `start`."""
        if self._rows_differ:
            self._by_column = [sum(self._by_column, part.by_column)]
            self._observed = [sum(self._observed, part.observed)]
            self._by_row.append(part.by_row)
        else:
            self._starts.insert(place := bisect(self._starts, start), start)
            self._by_column.insert(place, part.by_column)
            self._observed.insert(place, part.observed)
            self._by_row = [sum(self._by_row, part.by_row)]

    def is_finite(self) -> bool:
        """Any infinity has already been refused."""
        return True

    def result(self) -> Census:
        fields = ((each.weight, each.mean.shift, each.mean.remainder) for each in self._observed)
        weight, shift, remainder = map(np.hstack, zip(*fields, strict=True))
        return Census(np.hstack(self._by_column), Observed(weight, Mean(shift, remainder)), np.hstack(self._by_row))


@checkpoint_key("RowCensus")
class RowCensus(Tally):
    def __init__(self, row_type: type | None, rows: slice) -> None:
        super().__init__(rows_differ=True)
        self._row_type, self._next = row_type, rows.start

    def add(self, x: Array, weights: Array | None) -> None:
        weights = np.ones((x.shape[0], 1)) if weights is None else weights
        self.take(Census.of(x, weights, (self._next, 0), self._row_type))
        self._next += len(weights)


@checkpoint_key("ColumnCensus")
class ColumnCensus(Tally):
    def __init__(self, row_type: type | None, weights: Array, columns: slice) -> None:
        super().__init__(rows_differ=False)
        self._row_type, self._weights = row_type, weights

    def add(self, x: Array, start: int) -> None:
        self.take(Census.of(x, self._weights, (0, start), self._row_type))


def filled(x: Array, means: Array, keeps_gaps: bool) -> Array:
    """A float64 copy with the means (p,) in its gaps. A column whose mean is NaN is set aside, as zeros."""
    if keeps_gaps:
        values = x.astype(np.float64)
    elif library := _native_for(x):
        values = np.empty(x.shape, order="F")
        assert means.shape == x.shape[1:]
        library.call("fill_gaps", x, *x.shape, x.strides[1] // 4, np.ascontiguousarray(means, np.float64), values)
    else:
        np.copyto(values := x.astype(np.float64), means, where=np.isnan(x))
    values[:, np.isnan(means)] = 0.0
    return values


def filled_entries(x: Sparse, means: Array, keeps_gaps: bool) -> Sparse:
    """The same for CSR or CSC. Only a stored value can be a gap, so nothing fills in."""
    own = means[x.indices] if x.format == "csr" else np.repeat(means, np.diff(x.indptr))
    values = x.data if keeps_gaps else np.where(np.isnan(x.data), own, x.data)
    return with_values(x, np.where(np.isnan(own), 0.0, values))


def row_sets(y: Array) -> list[tuple[Array, Array]]:
    """The targets of y (n, t) by the rows in which they are not NaN: a mask (n,) and the targets, for each such set."""
    found: dict[bytes, list[int]] = {}
    for target, column in enumerate(y.T):
        found.setdefault(np.isnan(column).tobytes(), []).append(target)
    return [(~np.frombuffer(gaps, bool), np.array(targets)) for gaps, targets in found.items()]


@dataclass(frozen=True)
class Gaps:
    """What was found in `rows` rows, and done by the rule `missing`: the gaps in each feature and in each target."""

    missing: str
    rows: int
    in_features: Array
    in_targets: Array
    observed: Observed

    @property
    def masked(self) -> Array:
        """The features that have a mask in a summary."""
        return np.flatnonzero(self.in_features * (self.missing == "mean"))

    @property
    def empty_features(self) -> Array:
        return self.in_features == self.rows

    @property
    def empty_targets(self) -> Array:
        return self.in_targets == self.rows

    def __add__(self, other: "Gaps") -> "Gaps":
        counts = self.in_features + other.in_features, self.in_targets + other.in_targets
        return Gaps(self.missing, self.rows + other.rows, *counts, self.observed + other.observed)

    def counts(self, rows_used: int) -> dict[str, int]:
        """For the report. The gaps of columns that are set aside do not count again."""
        return {
            "in_X": int(self.in_features[~self.empty_features].sum()),
            "in_y": int(self.in_targets[~self.empty_targets].sum()),
            "rows_dropped": self.rows - rows_used,
            "features_set_aside": int(self.empty_features.sum()),
            "targets_set_aside": int(self.empty_targets.sum()),
        }


def _recombined(moments: Moments, first: Array, second: Array, factors: Array) -> Moments:
    """The summary of the columns `first` plus `factors` times the columns `second`. The index -1 is a zero column."""

    def mixed(matrix: Array) -> Array:
        padded = np.concatenate([matrix, np.zeros((*matrix.shape[:-1], 1))], axis=-1)
        return padded[..., first] + factors * padded[..., second]

    old = moments.x_mean
    mean = Mean(mixed(old.shift), mixed(old.remainder))
    if moments.kind == "gram":
        return replace(moments, x_mean=mean, xx=np.asfortranarray(mixed(mixed(moments.xx).T)), xy=mixed(moments.xy.T).T)
    xx, xy = (np.zeros((len(first), width), order="F") for width in (len(first), len(moments.yy)))
    targets = np.array(moments.xy, order="F")
    blas.absorb_rows(xx, xy, np.asfortranarray(mixed(moments.xx)), targets)
    return replace(moments, x_mean=mean, xx=xx, xy=xy, yy=moments.yy + blas.column_squares(targets))


def _masks_of(gaps: Gaps) -> Array:
    """The column of each feature's mask, or -1."""
    columns = np.full(len(gaps.in_features), -1)
    columns[gaps.masked] = len(columns) + np.arange(len(gaps.masked))
    return columns


def _as_part_of(moments: Moments, own: Gaps, whole: Gaps) -> Moments:
    """The summary of the same rows, as a fit of more rows would have seen them."""
    has_values_elsewhere = own.empty_targets != whole.empty_targets
    if own.missing == "drop":
        # A column that is empty only here is a gap in every one of these rows.
        is_lost = has_values_elsewhere.any() or (own.empty_features != whole.empty_features).any()
        return replace(moments, rows=0, weight=0.0) if is_lost else moments
    if has_values_elsewhere.any() and moments.weight:
        raise InputError(
            f"Target {has_values_elsewhere.argmax()} has values in some of the rows, and none in others where other "
            'targets have. One summary cannot serve both: summarise that target apart, or use missing="drop".'
        )
    masks, further = _masks_of(own), len(whole.masked)
    change = np.nan_to_num(whole.observed.means) - np.nan_to_num(own.observed.means)
    first, second = np.append(np.arange(len(masks)), masks[whole.masked]), np.append(masks, np.full(further, -1))
    return _recombined(moments, first, second, np.append(change, np.zeros(further)))


def pooled(*both: tuple[Moments, Gaps | None]) -> tuple[Moments, Gaps | None]:
    """The summary of the rows of two, as one fit would have seen them."""
    (first, first_gaps), (second, second_gaps) = both
    rules = [gaps.missing if gaps else "raise" for _, gaps in both]
    if rules[0] != rules[1]:
        raise InputError(
            f'Summaries made with missing="{rules[0]}" and missing="{rules[1]}" cannot be added. Give both the same.'
        )
    if first_gaps is None or second_gaps is None:
        return first + second, None
    whole = first_gaps + second_gaps
    return _as_part_of(first, first_gaps, whole) + _as_part_of(second, second_gaps, whole), whole


def without_masks(moments: Moments, gaps: Gaps | None) -> Moments:
    return moments.select(np.arange(len(gaps.in_features))) if gaps and len(gaps.masked) else moments


def selected(moments: Moments, gaps: Gaps | None, features: Array) -> tuple[Moments, Gaps | None]:
    """The summary of some features. Rows that were dropped for a gap in another feature stay dropped."""
    if gaps is None:
        return moments.select(features), None
    fewer = replace(gaps, in_features=gaps.in_features[features], observed=gaps.observed[features])
    return moments.select(np.append(features, _masks_of(gaps)[features][fewer.masked])), fewer
