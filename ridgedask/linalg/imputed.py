"""Summaries whose gaps can be filled again, so that those of separate rows still add up to that of one fit.

The moments are of [X with its gaps filled | a mask for each column with gaps]. Other means are then a change of basis.
"""

from dataclasses import dataclass, replace

import numpy as np

from ridgedask.errors import InputError
from ridgedask.linalg import blas
from ridgedask.linalg.gaps import Observed
from ridgedask.linalg.means import Mean
from ridgedask.linalg.moments import Moments
from ridgedask.model import Array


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
    """Rows that were dropped stay dropped."""
    if gaps is None:
        return moments.select(features), None
    fewer = replace(gaps, in_features=gaps.in_features[features], observed=gaps.observed[features])
    return moments.select(np.append(features, _masks_of(gaps)[features][fewer.masked])), fewer
