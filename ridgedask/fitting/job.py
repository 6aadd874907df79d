"""What every recipe is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from ridgedask.errors import InputError
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.moments import Moments
from ridgedask.model import Array, Diagnostics, LinearModel, Objective
from ridgedask.planning.layout import Resources, between
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import ALL_ZERO, Dataset, checked_weights
from ridgedask.sources.filled import Filled

# The relative error above which a fit escalates, and in the end warns. At alpha = 0 it escalates sooner,
# since users compare such coefficients with certified values one by one.
TOLERANCE, UNPENALISED_TOLERANCE = 1e-8, 1e-10
# Refinement gains a factor of about the first error with each pass, so above this it does not pay.
REFINABLE, MOST_REFINEMENTS = 1e-3, 5

NEARLY_SINGULAR = "The data is too close to singular for float64: use a larger alpha, or drop nearly dependent columns."
NOT_ESCALATED = 'Use solver="auto", which takes further passes when they are needed.'
NO_TILED_QR = "The QR step that would help has no tiled form. Use a larger alpha, or a limit that holds the matrix."


@dataclass(frozen=True)
class Job:
    data: Dataset
    objective: Objective
    solver: str
    schedule: Schedule
    runner: Runner

    @property
    def blocks(self) -> list[slice]:
        return between(self.schedule.targets)

    def empty_model(self) -> LinearModel:
        _, features, targets = self.schedule.planner.shape
        return LinearModel(np.zeros((features, targets), order="F"), np.zeros(targets))

    def in_blocks(self, fit_block: "Callable[[slice], Fit]", model: LinearModel | None = None) -> "Fit":
        """Fit each block of targets in turn, into `model` if one is given. A lone block otherwise keeps its summary."""
        blocks, found = self.blocks, []
        if model is None and len(blocks) == 1:
            return fit_block(blocks[0])
        for block in blocks:
            fit = fit_block(block)
            model = model or self.empty_model()
            model.coef[:, block], model.intercept[block] = fit.model.coef, fit.model.intercept
            found.append(fit.diagnostics)
            del fit
        assert model is not None
        return Fit(model, reduce(add, found))

    def load_weights(self) -> Array:
        """All n weights, for a recipe that holds an n x n matrix anyway."""
        if self.data.weights is None:
            return np.ones(self.data.x.shape[0])
        weights = self.runner.load(self.data.weights, slice(0, 1), checked_weights)
        if not weights.any():
            raise InputError(ALL_ZERO)
        return weights


@dataclass(frozen=True)
class Fit:
    """`summary` is there when the fit can be continued from it."""

    model: LinearModel
    diagnostics: Diagnostics
    summary: Moments | None = None


def planner_for(data: Dataset, resources: Resources, *others: Source) -> Planner:
    companions = tuple(each.layout for each in (data.weights, *others) if each is not None)
    return Planner(
        data.x.layout, data.y.layout, companions, resources, data.x.held_bytes if isinstance(data.x, Filled) else 0
    )


def tolerances(alphas: Array) -> Array:
    return np.where(alphas > 0, TOLERANCE, UNPENALISED_TOLERANCE)
