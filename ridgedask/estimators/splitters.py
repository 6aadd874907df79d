"""scikit-learn's splitters, as the command's --shuffle and --forward choose them."""

from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, TimeSeriesSplit


class Stratified(StratifiedKFold):
    """It also takes labels with gaps. The fit leaves those rows out, so they may count as any class."""

    def split(self, X: Any, y: Any, groups: Any = None) -> Any:
        codes: dict[Any, int] = {}
        numbered = (0 if each is None or each != each else codes.setdefault(each, len(codes)) for each in y)
        return super().split(X, np.fromiter(numbered, np.intp, len(y)), groups)


def forward(count: int) -> Any:
    return TimeSeriesSplit(count)


def shuffled(count: int, seed: int, has_groups: bool, has_classes: bool) -> Any:
    """The kind of folds that a number for `cv` gives, in a random order."""
    kind = GroupKFold if has_groups else Stratified if has_classes else KFold
    return kind(count, shuffle=True, random_state=seed)
