"""Drop rows, fill features, and group the targets by the rows that they have."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ridgedask.errors import InputError
from ridgedask.graphs.runner import Runner
from ridgedask.keys import checkpoint_key
from ridgedask.linalg.blas import spans
from ridgedask.linalg.missing import Gaps, Observed
from ridgedask.linalg.moments import Mean
from ridgedask.methods.base import FitSpec, planner_for
from ridgedask.methods.missing.census import (
    TargetCensus,
    bytes_held,
    census_of_features,
    census_of_targets,
    most_weightings,
)
from ridgedask.methods.weights import counted_rows, times_weights
from ridgedask.model import Array
from ridgedask.planning.splits import Splits
from ridgedask.sources.base import MemorySource, Source
from ridgedask.sources.dataset import Dataset
from ridgedask.sources.views.columns import Targets
from ridgedask.sources.views.rows import Mask, RowSubset
from ridgedask.sources.views.transformed import Filled, watched


@dataclass(frozen=True)
class Rule:
    """How gaps are treated. If y `is_labelled`, as for a classifier, a gap in any target drops the whole row.

    An X that `is_pairwise` is a precomputed kernel, which must stay square, so its rows only lose their weight.
    """

    missing: str
    is_labelled: bool = False
    is_pairwise: bool = False

    @property
    def drops_rows(self) -> bool:
        return self.missing == "drop" or self.is_labelled


@dataclass(frozen=True)
class Part:
    """Some of y's `targets`, as data with no gaps. `rows` of it have values, and the others no weight."""

    data: Dataset
    targets: Array
    rows: int

    def spec(self, whole: FitSpec) -> FitSpec:
        """With only these targets' alphas. A search has none."""
        return replace(whole, alphas=whole.alphas[self.targets]) if len(whole.alphas) else whole

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if self.rows == self.data.x.shape[0]:
                raise
            raise InputError(
                f"{error} That is for target {self.targets[0]}, which has {self.rows:,} of the rows."
            ) from None


@dataclass(frozen=True)
class CompleteData:
    """The data as `parts` that have no gaps. `data` is the rows in `mask`, with their gaps still in them."""

    gaps: Gaps
    data: Dataset
    mask: Mask | None
    parts: list[Part]

    @property
    def imputes(self) -> bool:
        return self.gaps.missing == "mean" and bool(self.gaps.in_features[~self.gaps.empty_features].any())

    @property
    def is_whole(self) -> bool:
        """Whether one part has all the targets."""
        return len(self.parts[0].targets) == len(self.gaps.in_targets)

    def spread(self, blocks: list[Any], fill: float) -> Any:
        """Blocks whose last axis holds each part's targets, as one with all of y's. They may be lazy."""
        if self.is_whole:
            return blocks[0]
        known = np.concatenate([part.targets for part in self.parts])
        positions = np.full(len(self.gaps.in_targets), len(known))
        positions[known] = np.arange(len(known))
        return np.concatenate([*blocks, np.full_like(blocks[0][..., :1], fill)], axis=-1)[..., positions]


def placeholder(data: Dataset, rule: Rule) -> Dataset:
    """Data that costs what the complete data will, for a plan that reads no chunk of X."""
    return data if rule.is_pairwise else replace(data, x=_filled(data, rule, np.broadcast_to(0.0, data.x.shape[1])))


def _filled(data: Dataset, rule: Rule, means: Array) -> Filled:
    return Filled(data.x, means, held_bytes=bytes_held((*data.x.shape, data.y.shape[1]), rule.drops_rows))


def subset(data: Dataset, mask: Mask | None) -> Dataset:
    if mask is None:
        return data

    def rows(source: Source, role: str) -> Source:
        """Which of the other rows a pass reads depends on its cuts, so only these can be compared."""
        return watched(RowSubset(source, mask), f"What is kept of {role}")

    weights = data.weights and rows(data.weights, "sample_weight")
    return replace(data, x=rows(data.x, "X"), y=rows(data.y, "y"), weights=weights)


@checkpoint_key("presence")
def _presence(column: int, y: Array) -> Array:
    return ~np.isnan(y[:, column, None])


def parts_of(data: Dataset, found: TargetCensus, usable: Array, has_gaps: bool = True) -> list[Part]:
    """The `usable` targets by their rows, of data whose X is complete. Unless y still `has_gaps`, that is one part."""
    patterns, parts = found.patterns * np.uint64(has_gaps), []
    for pattern in dict.fromkeys(patterns[usable].tolist()):
        targets = np.flatnonzero(usable & (patterns == pattern))
        gaps, y, weights = int(found.by_column[targets[0]]) * has_gaps, data.y, data.weights
        if gaps:
            weights = times_weights(data, y, partial(_presence, int(targets[0])))
        y = Targets(y, targets) if gaps or len(targets) < len(usable) else y
        parts.append(Part(replace(data, y=y, weights=weights), targets, y.shape[0] - gaps))
    return parts


def complete_rows(found: TargetCensus, rows: int) -> Array:
    """The rows that have every target, apart from those that no row has."""
    return found.by_row == np.count_nonzero(found.by_column == rows)


def complete_data(
    data: Dataset,
    rule: Rule,
    runner: Runner,
    known: Array | None = None,
    ignored: Array | None = None,
    targets: TargetCensus | None = None,
) -> CompleteData:
    """Takes a pass over y, and one over X. With the means that are `known` to a model, "mean" needs none over X.

    `ignored` masks targets that get no part. `targets` is the census of y, if that has been taken.
    """
    (n, p), targets = data.x.shape, targets or census_of_targets(data.y, runner, rule.drops_rows)
    kept = complete_rows(targets, n) if rule.drops_rows else None
    in_features, observed = np.zeros(p, np.int64), Observed(np.zeros(p), Mean.zero(p))
    if not rule.is_pairwise and (known is None or rule.missing == "drop"):
        x = data.x if known is None else Filled(data.x, known, keeps_gaps=True)
        census = census_of_features(replace(data, x=x), runner, rule.missing == "drop")
        in_features, observed = census.by_column, census.observed[0]
        if kept is not None and rule.missing == "drop":
            kept &= census.by_row == np.count_nonzero(in_features == n) * (known is None)
    gaps, mask = Gaps(rule.missing, n, in_features, targets.by_column, observed), None
    if kept is not None and not kept.any():
        return CompleteData(gaps, data, Mask(kept), [])
    if kept is not None and not kept.all():
        mask = None if rule.is_pairwise else Mask(kept)
        data = subset(data, mask) if mask else replace(data, weights=times_weights(data, MemorySource(kept, "rows")))
    x, usable = data.x, ~(gaps.empty_targets | (False if ignored is None else ignored))
    if known is not None or in_features.any():
        x = _filled(data, rule, observed.means if known is None else known)
    parts = parts_of(replace(data, x=x), targets, usable, not rule.drops_rows)
    if rule.is_pairwise and kept is not None and not kept.all():
        parts = [
            replace(each, data=replace(each.data, y=Targets(data.y, each.targets)), rows=int(kept.sum()))
            for each in parts
        ]
    return CompleteData(gaps, data, mask, parts)


def refuse_emptiness(found: CompleteData, rule: Rule) -> None:
    gaps = found.gaps
    if rule.is_labelled and gaps.empty_targets.any():
        raise InputError(f"Column {gaps.empty_targets.argmax()} of y holds nothing but gaps, so it has no classes.")
    for empty, role in ((gaps.empty_features, "X"), (gaps.empty_targets, "y")):
        if empty.all():
            raise InputError(f"{role} holds nothing but gaps.")
    if not found.parts:
        counts = np.where(gaps.empty_features, 0, gaps.in_features)
        worst = f"Column {counts.argmax()} of X has {counts.max():,} of them. " * bool(counts.any())
        raise InputError(
            f"Each of the {gaps.rows:,} rows has a gap, so none is left. {worst}"
            'Use missing="mean", or leave columns out.'
        )


def filled_by_fold(found: CompleteData, splits: Splits, labels: Source | None, runner: Runner) -> Iterator[Source]:
    """For each split, X with the means of its training rows. One pass serves several splits."""
    data = found.data
    for span in spans(len(splits.numbers), most_weightings(planner_for(data, runner.resources))):
        counts = np.column_stack([splits.counts(number)[0] for number in splits.numbers[span]])
        observed = census_of_features(counted_rows(data, counts, labels), runner, False).observed
        yield from (Filled(data.x, means) for means in observed.means)
