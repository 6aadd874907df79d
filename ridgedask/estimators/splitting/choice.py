"""The folds that `cv` and `groups` ask for."""

import numbers
from collections.abc import Iterable
from typing import Any

from sklearn.model_selection import LeaveOneGroupOut

from ridgedask.errors import InputError
from ridgedask.estimators.labels import Levels
from ridgedask.estimators.splitting.indices import (
    check_room_for_indices,
    listed_folds,
    shown_to_splitter,
    splitter_folds,
)
from ridgedask.estimators.splitting.partitions import Folds, consecutive_folds, group_folds, stratified_folds
from ridgedask.graphs.runner import Runner
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import Dataset, open_column


def find_folds(
    cv: Any, groups: Any, X: Any, data: Dataset, y: Source, runner: Runner, strata: Levels | None = None
) -> Folds | None:
    """None stands for leave-one-out. `y` is what a splitter sees: for a classifier, the labels, with their `strata`."""
    if isinstance(cv, Folds):
        return cv
    rows, is_count = data.x.shape[0], isinstance(cv, numbers.Integral)
    groups = None if groups is None else open_column(groups, "groups", data.x, numeric=False)
    if is_count and cv < 2:
        raise InputError(f"cv={cv} is too few folds. Use at least 2, or None for leave-one-out.")
    if is_count and cv > rows:
        raise InputError(f"cv={cv} is more folds than the data has rows (n_samples={rows}).")
    # Its splits follow from the groups, with nothing the size of the rows.
    if type(cv) is LeaveOneGroupOut and groups is not None:
        return group_folds(groups, None, runner)
    if isinstance(cv, type):
        raise InputError(f"cv is the class {cv.__name__}. Pass an instance of it, such as {cv.__name__}(...).")
    if cv is None or is_count:
        if groups is not None:
            return group_folds(groups, cv, runner)
        if cv is None or strata is None:
            return None if cv is None else consecutive_folds(rows, cv)
        return stratified_folds(y, strata, cv, runner)
    if hasattr(cv, "split") and not isinstance(cv, str):
        check_room_for_indices(rows, runner)
        x = X if hasattr(X, "iloc") else shown_to_splitter(data.x, "X", runner)
        groups = groups and shown_to_splitter(groups, "groups", runner)
        return splitter_folds(cv, x, shown_to_splitter(y, "y", runner), groups, runner.resources.central_limit)
    if isinstance(cv, str) or not isinstance(cv, Iterable):
        raise InputError(
            f"cv={cv!r} is not supported. Use None for leave-one-out, a number of folds, a splitter or a list of "
            "splits."
        )
    if groups is not None:
        raise InputError("groups would be ignored, since cv is a list of splits. Leave one of them out.")
    check_room_for_indices(rows, runner)
    return listed_folds(cv, rows, runner.resources.central_limit)
