"""A lagged design, built row by row."""

import numpy as np


def by_hand(x, lags, groups=None):
    groups, design = [0] * len(x) if groups is None else groups, np.zeros((len(x), len(lags), x.shape[1]))
    for row in range(len(x)):
        for place, lag in enumerate(lags):
            if 0 <= row - lag < len(x) and groups[row - lag] == groups[row]:
                design[row, place] = x[row - lag]
    return design.reshape(len(x), -1)
