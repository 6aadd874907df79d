"""When a search's choice deserves a warning: it lies at an end of the grid, or predicts no better than a constant."""

from typing import Any

import numpy as np

from ridgedask.errors import GridEdgeWarning, RidgeDaskWarning
from ridgedask.estimators.running import Outcome
from ridgedask.methods.base import SearchSpec
from ridgedask.model import Array
from ridgedask.units import counted

# The automatic grid ends at least squares, where a gain under this share of the score is not worth a warning.
LEAST_GAIN = 1e-3
# A fit is as good as a constant if the share of the held-out variance that it explains is in this range.
# Below it the fit is still overfitted, and a larger alpha may uncover a signal.
LIKE_A_CONSTANT = -1e-2, 1e-3


def worse_than_the_mean(r2: float, cv: Any) -> RidgeDaskWarning:
    message = f"The best R² is negative ({r2:.2g}): every alpha predicts the held-out rows worse than their own mean."
    if cv is not None and not getattr(cv, "shuffle", False):
        message += (
            " If the rows are independent but sorted, folds of consecutive rows are unlike each other. Shuffle them "
            "with cv=KFold(shuffle=True), or --shuffle."
        )
    return RidgeDaskWarning(message)


def shrunk_away(outcome: Outcome) -> Array:
    """A mask of the targets whose own alpha is the largest, where their fit is already as good as a constant."""
    spec, selection = outcome.problem.spec, outcome.selection
    assert isinstance(spec, SearchSpec) and selection
    scores = selection.tables[selection.best][np.argsort(selection.alphas)]
    if not spec.per_target:
        return np.zeros(1, bool)
    # Leaving a row out moves the mean away from it, which costs even a constant 2 / n.
    least = LIKE_A_CONSTANT[0] - 3 / outcome.rows * (spec.folds is None)
    is_constant = (least <= selection.explained) & (selection.explained <= LIKE_A_CONSTANT[1])
    if spec.unpenalised and len(scores) > 2:
        # What those columns explain is not known, but the scores level off once only they are left.
        is_constant |= np.abs(scores[-1] - scores[-2]) <= LEAST_GAIN * np.ptp(scores, axis=0)
    is_largest = selection.alphas[selection.chosen] == selection.alphas.max()
    return is_constant & (is_largest | np.isclose(scores[-1], scores.max(axis=0), rtol=1e-12, atol=0))


def edge_warnings(
    alphas: Array, scores: Array, is_automatic: bool, is_shrunk: Array, larger: Array | None
) -> list[RidgeDaskWarning]:
    """An edge that only ties with the rest promises nothing beyond it. Nor is there anything below 0, or above an
    alpha that has shrunk a fit away. `larger` are the alphas that were chosen within a standard error of the best.
    """
    margin = LEAST_GAIN * np.maximum(np.abs(scores.max(axis=0)), np.abs(scores[-1])) * is_automatic
    above = "the fit is almost a constant" if is_automatic else "a larger one may be better"
    found, below = [], "a smaller one may be better"
    edges = (alphas.min(), "smallest", margin, below), (alphas.max(), "largest", np.where(is_shrunk, np.inf, 0), above)
    for edge, side, gain, meaning in edges:
        inner = alphas != edge
        count = int((scores[~inner][0] > scores[inner].max(axis=0) + gain).sum()) if edge and inner.any() else 0
        what = "best alpha"
        if larger is not None and side == "largest" and edge and inner.any():
            count, what = int(((larger == edge) & ~is_shrunk).sum()), "chosen alpha"
            meaning = meaning if is_automatic else "a larger one may also be within one standard error of the best"
        if count:
            targets = f" for {count:,} of {counted(scores.shape[1], 'target')}" * (scores.shape[1] > 1)
            found.append(f"The {what}{targets} is the {side} in the grid ({edge:g}), so {meaning}.")
    remedy = "To look further, give a list of alphas." if is_automatic else 'Widen the grid, or use alphas="auto".'
    return [GridEdgeWarning(" ".join([*found, remedy]))] if found else []


def gamma_warnings(gammas: Array, scores: Array) -> list[RidgeDaskWarning]:
    for edge, side in ((gammas.min(), "smallest"), (gammas.max(), "largest")):
        if (gammas != edge).any() and scores[gammas == edge].max() > scores[gammas != edge].max():
            return [GridEdgeWarning(f"The best gamma is the {side} in the list ({edge:g}). Widen the list.")]
    return []
