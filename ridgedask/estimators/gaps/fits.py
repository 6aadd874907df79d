"""A fit for each set of targets that have the same rows, joined into one model."""

import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ridgedask.errors import InputError
from ridgedask.estimators.options import alpha_per_target
from ridgedask.estimators.outcomes import Outcome, Prepared
from ridgedask.estimators.splitting.choice import find_folds
from ridgedask.estimators.splitting.partitions import Folds
from ridgedask.fitting.gaps.parts import Mended, Part
from ridgedask.fitting.job import Fit
from ridgedask.fitting.kernel_ridge.exact import KernelFit
from ridgedask.graphs.runner import Runner
from ridgedask.model import Array, ColumnSet, LinearModel
from ridgedask.sources.dataset import Dataset, open_column
from ridgedask.sources.subsets import Mask, RowSubset


@dataclass(frozen=True)
class Call:
    """An estimator with the other arguments of its `fit`, to be prepared for data with no gaps."""

    estimator: Any
    runner: Runner
    X: Any
    keywords: dict[str, Any]

    def changed(self, **parameters: Any) -> "Call":
        twin = copy(self.estimator)
        vars(twin).update(parameters)
        return replace(self, estimator=twin)

    def prepare(self, data: Dataset) -> Prepared:
        prepared: Prepared = self.estimator._prepare(data, self.runner, self.X, **self.keywords)
        return prepared

    def repeatable(self) -> "Call":
        """Every part and fold must get the same landmarks."""
        seed = getattr(self.estimator, "random_state", 0)
        if isinstance(seed, numbers.Integral) or self.estimator.n_components is None:
            return self
        return self.changed(random_state=int(check_random_state(seed).randint(2**31)))

    def on_rows(self, mask: Mask | None, data: Dataset) -> "Call":
        """A number of folds cuts the rows that are kept. A splitter or a list speaks of all the rows of `data`."""
        cv, groups = getattr(self.estimator, "cv", None), self.keywords.get("groups")
        if cv is None or isinstance(cv, numbers.Integral):
            if mask is None or groups is None:
                return self
            return replace(
                self, keywords={"groups": RowSubset(open_column(groups, "groups", data.x, numeric=False), mask)}
            )
        folds = find_folds(cv, groups, self.X, data, data.y, self.runner)
        assert folds is not None
        if mask and folds.labels:
            folds = Folds(folds.splits, RowSubset(folds.labels, mask))
        elif mask:
            counts = folds.splits.counts
            folds = Folds(replace(folds.splits, labels=len(mask), counts=lambda k: counts(k)[:, mask.kept]), None)
        return self.changed(cv=folds)


@contextmanager
def naming(part: Part) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if part.rows == part.data.x.shape[0]:
            raise
        raise InputError(
            f"{error} That is for target {part.targets[0]}, which has {part.rows:,} of the rows."
        ) from None


def spread(blocks: list[Any], found: Mended, fill: float) -> Any:
    """Blocks whose last axis holds each part's targets, as one with all of y's. They may be lazy."""
    known = np.concatenate([part.targets for part in found.parts])
    if len(found.parts) == 1 and len(known) == len(found.gaps.in_targets):
        return blocks[0]
    positions = np.full(len(found.gaps.in_targets), len(known))
    positions[known] = np.arange(len(known))
    return np.concatenate([*blocks, np.full_like(blocks[0][..., :1], fill)], axis=-1)[..., positions]


def _joined_models(models: list[LinearModel], found: Mended) -> LinearModel:
    coef, intercept = [each.coef for each in models], [each.intercept for each in models]
    return LinearModel(spread(coef, found, 0.0), spread(intercept, found, 0.0))


def joined(fits: list[Any], found: Mended) -> Fit:
    diagnostics, aside = reduce(add, (each.diagnostics for each in fits)), found.gaps.empty_features
    spreads = spread([each.diagnostics.spreads for each in fits], found, np.nan)
    constant = ColumnSet.of(len(aside), (j for j in diagnostics.constant_columns if not aside[j]))
    diagnostics = replace(diagnostics, constant_columns=constant, spreads=spreads)
    fit: Fit = replace(fits[0], model=_joined_models([each.model for each in fits], found), diagnostics=diagnostics)
    if isinstance(fit, KernelFit) and fit.linear is not None:
        fit = replace(fit, linear=_joined_models([each.linear for each in fits], found))
    if isinstance(fit, KernelFit) and fit.indices is not None and found.mask:
        fit = replace(fit, indices=np.array([found.mask.original(each) for each in fit.indices]))
    return fit


def fit_parts(call: Call, found: Mended, alphas: Array | None = None) -> Outcome:
    """`alphas` has one for each of y's targets, if it is not the estimator's."""
    width, outcomes = len(found.gaps.in_targets), []
    for part in found.parts:
        own = call
        if alphas is not None or len(part.targets) < width:
            given = call.estimator.alpha if alphas is None else alphas
            own = call.changed(alpha=alpha_per_target(given, width, found.data.y.schema)[part.targets])
        with naming(part):
            prepared = own.prepare(part.data)
            outcome = replace(prepared.run(), form=prepared.schedule.form)
        # Its summary knows nothing of the gaps, so partial_fit cannot go on from it.
        outcome.attributes.pop("_history", None)
        outcomes.append(replace(outcome, fit=replace(outcome.fit, summary=None)))
    return replace(outcomes[0], fit=joined([each.fit for each in outcomes], found))
