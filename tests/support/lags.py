"""A lagged design, built row by row."""

import numpy as np


def by_hand(x, lags, groups=None):
    """A row has a value only if every row on the way back to it has the same group."""
    groups, design = [0] * len(x) if groups is None else groups, np.zeros((len(x), len(lags), x.shape[1]))
    for row in range(len(x)):
        for place, lag in enumerate(lags):
            first, last = sorted((row, row - lag))
            if first >= 0 and last < len(x) and len(set(groups[first : last + 1])) == 1:
                design[row, place] = x[row - lag]
    return design.reshape(len(x), -1)
