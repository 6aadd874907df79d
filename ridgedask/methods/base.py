"""What a way of solving is: the `Method` protocol, and the values that it takes and gives."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import reduce
from operator import add
from typing import Any, Protocol

import numpy as np

from ridgedask.errors import InputError
from ridgedask.graphs.passes import as_it_is, as_vector, target_check
from ridgedask.graphs.runner import Runner
from ridgedask.graphs.tile_stores import TileStore
from ridgedask.linalg.kernels import Kernel
from ridgedask.linalg.moments import Moments
from ridgedask.linalg.scores import Scoring
from ridgedask.linalg.validation.grid import AUTO_ALPHAS, AUTO_EIGENBASES, TILED_ALPHAS, most_eigenbases
from ridgedask.linalg.validation.rows import ByTarget, RowScoring
from ridgedask.linalg.validation.selection import SCORE_TOLERANCE, Details, Scoreboard
from ridgedask.methods.variances.results import Variances
from ridgedask.model import Array, Diagnostics, LinearModel, Objective
from ridgedask.planning.layout import Resources, between
from ridgedask.planning.passes import Planner
from ridgedask.planning.schedule import Schedule
from ridgedask.planning.splits import Splits
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import ALL_ZERO, Dataset, checked_weights
from ridgedask.sources.views.transformed import Filled

# The relative error above which a fit escalates, and in the end warns. At alpha = 0 it escalates sooner,
# since users compare such coefficients with certified values one by one.
TOLERANCE, UNPENALISED_TOLERANCE = 1e-8, 1e-10
# Refinement gains a factor of about the first error with each pass, so above this it does not pay.
REFINABLE, MOST_REFINEMENTS = 1e-3, 5

NEARLY_SINGULAR = "The data is too close to singular for float64: use a larger alpha, or drop nearly dependent columns."
NOT_ESCALATED = 'Use solver="auto", which takes further passes when they are needed.'
NO_TILED_QR = "The QR step that would help has no tiled form. Use a larger alpha, or a limit that holds the matrix."
SEARCH_NEARLY_SINGULAR = "Leave the smallest alphas out of the grid."
SEARCH_NOT_ESCALATED = 'Use solver="auto", which validates again with QR factors when that is needed.'


def tolerances(alphas: Array) -> Array:
    return np.where(alphas > 0, TOLERANCE, UNPENALISED_TOLERANCE)


@dataclass(frozen=True)
class FitSpec:
    """What is to be fitted, read once from an estimator. `alphas` has one for each target.

    A kernel method has one of `kernels`, or in a search several candidates. `landmarks` are Nystrom's rows, sorted.
    With several `row_sets`, y has NaN in its gaps, which leave its targets that many different sets of rows.
    """

    objective: Objective
    alphas: Array = field(default_factory=lambda: np.empty(0))
    solver: str = "auto"
    form: str = "auto"
    kernels: tuple[Kernel, ...] = ()
    landmarks: Array | None = None
    has_gap_rule: bool = False
    # "reml" or "gcv", if that is to choose the alphas, which are then NaN.
    criterion: str | None = None
    uncertainty: bool = False
    positive: bool = False
    # How many sets of rows the whole fit has, each of which keeps a posterior until the end.
    parts: int = 1
    row_sets: int = 1
    # For the `Details` of a search, which are still held during its final fit.
    reserved_bytes: int = 0

    @property
    def is_orthogonal(self) -> bool:
        return self.solver in ("qr", "svd")

    @property
    def distinct_alphas(self) -> int:
        return len(self.alphas if self.criterion else np.unique(self.alphas))

    @property
    def variance_option(self) -> str | None:
        """The option that asks for variance components, as a message names it."""
        return f'alpha="{self.criterion}"' if self.criterion else "uncertainty=True" if self.uncertainty else None

    @property
    def unpenalised(self) -> int:
        """The number of columns whose penalty factor is zero."""
        return len(self.objective.unpenalised())


@dataclass(frozen=True)
class Folds:
    """`labels` gives each row's label in `splits`. It is None where each row is its own label.

    `sizes` counts the rows in each fold of a partition, if that is known. An `is_excerpt` has only one of a search's
    folds.
    """

    splits: Splits
    labels: Source | None
    sizes: Array | None = None
    is_excerpt: bool = False


@dataclass(frozen=True, kw_only=True)
class SearchSpec(FitSpec):
    """A fit whose alphas are chosen from a `grid`, which is None for one from the spectrum.

    `folds` is None for leave-one-out. With `divides_by_rows`, its weighted errors are reported over the number of
    rows and not over their weight, as scikit-learn's are by default. `recorded_folds` is 0 if the folds' own scores
    are not kept, and otherwise counts the folds, with those that test nothing.
    """

    grid: Array | None
    folds: Folds | None
    scoring: Scoring
    per_target: bool
    divides_by_rows: bool
    select: str = "best"
    recorded_folds: int = 0

    @property
    def recording(self) -> ByTarget | None:
        """How the folds' own scores are kept."""
        return None if not self.recorded_folds else "each" if self.per_target else "pooled"

    @property
    def stores_rows(self) -> bool:
        return isinstance(self.scoring, RowScoring) and self.scoring.results is not None

    @property
    def needs_details(self) -> bool:
        """Whether an option asks for them. Otherwise the folds' scores are kept only where there is room."""
        return self.stores_rows or self.select != "best"

    @property
    def pools_rows(self) -> bool:
        """Whether a standard error needs each row's mean loss over all the targets."""
        return isinstance(self.scoring, RowScoring) and self.scoring.losses == "pooled"

    @property
    def fold_numbers(self) -> Sequence[int]:
        return self.splits.numbers if self.splits else [0]

    @property
    def splits(self) -> Splits | None:
        return self.folds.splits if self.folds else None

    @property
    def candidate_count(self) -> int:
        """How many sets of penalties are scored from the same pass."""
        return 1

    @property
    def fold_count(self) -> int:
        return len(self.fold_numbers)

    @property
    def distinct_alphas(self) -> int:
        return AUTO_ALPHAS if self.grid is None else len(self.grid)

    @property
    def tiled_alphas(self) -> int:
        """In tiles each alpha costs a factorisation, so an automatic grid is shorter."""
        return TILED_ALPHAS if self.grid is None else len(self.grid)

    @property
    def eigenbases(self) -> int:
        """The most eigendecompositions that it takes to serve the grid."""
        return AUTO_EIGENBASES if self.grid is None else most_eigenbases(self.grid)

    @property
    def is_separable(self) -> bool:
        """Whether the score can be taken for a block of targets at a time."""
        return not (self.scoring.counts_hits or self.pools_rows)

    def chosen(self, candidate: int, alphas: Array) -> FitSpec:
        """The plain fit of one candidate."""
        spec = FitSpec(**{each.name: getattr(self, each.name) for each in fields(FitSpec)})
        kernels, reserved = self.kernels[candidate : candidate + 1], self.reserved_bytes * self.needs_details
        return replace(spec, alphas=alphas, kernels=kernels, reserved_bytes=reserved)


@dataclass(frozen=True)
class Fit:
    """`summary` is there when the fit can be continued from it.

    `form` is set only where it may differ from the plan's: after gaps have changed the data's shape, or after a stall.
    """

    model: LinearModel
    diagnostics: Diagnostics
    summary: Moments | None = None
    form: str | None = field(default=None, kw_only=True)
    variances: Variances | None = field(default=None, kw_only=True)


@dataclass(frozen=True, kw_only=True)
class KernelFit(Fit):
    """`model` has a coefficient for each of the `rows`. For the linear kernel, `linear` is the same model in X."""

    kernel: Kernel
    rows: Source
    linear: LinearModel | None = None
    indices: Array | None = None


@dataclass(frozen=True)
class Job:
    """All that a method runs on. `tiles` holds the matrix while the job runs, if its schedule is tiled.

    A job that shares its first pass with others is given what that `gathered`: a summary, or the dual's stage.
    """

    data: Dataset
    spec: FitSpec
    schedule: Schedule
    runner: Runner
    tiles: TileStore | None = None
    gathered: Any = None

    @property
    def objective(self) -> Objective:
        return self.spec.objective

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
        """All n weights, for a method that holds an n x n matrix anyway."""
        if self.data.weights is None:
            return np.ones(self.data.x.shape[0])
        weights = self.runner.load(self.data.weights, slice(0, 1), checked_weights)
        if not weights.any():
            raise InputError(ALL_ZERO)
        return weights

    def load_targets(self, block: slice) -> Array:
        check = as_it_is if self.spec.row_sets > 1 else target_check(self.data.y, block)
        return self.runner.load(self.data.y, block, check)

    @property
    def remedy(self) -> str:
        """For an error that the last stage still leaves."""
        return NOT_ESCALATED if self.spec.solver == "cholesky" else NO_TILED_QR if self.tiles else NEARLY_SINGULAR


@dataclass(frozen=True)
class SearchJob(Job):
    spec: SearchSpec

    @property
    def labels(self) -> Source | None:
        """Each row's label in the splits."""
        return self.spec.folds.labels if self.spec.folds else None

    @property
    def search_remedy(self) -> str:
        return SEARCH_NOT_ESCALATED if self.spec.solver == "cholesky" else SEARCH_NEARLY_SINGULAR

    @property
    def _alphas(self) -> int:
        return self.spec.tiled_alphas if self.tiles else self.spec.distinct_alphas

    def scoreboard(self, alphas: int = 0, targets: int = 0, loser_tolerance: float = SCORE_TOLERANCE) -> Scoreboard:
        """By default, for the whole grid and all the targets."""
        spec, alphas = self.spec, alphas or self._alphas
        # An automatic grid rises.
        grid = None if spec.select == "best" else np.arange(alphas) if spec.grid is None else spec.grid
        settings = alphas, targets or self.data.y.shape[1], spec.fold_count, spec.per_target, loser_tolerance
        return Scoreboard(spec.scoring, *settings, recorded=spec.recorded_folds, grid=grid)

    def empty_results(self) -> Array | None:
        """(n, t, alphas), if the rows' results are stored."""
        if not (isinstance(scoring := self.spec.scoring, RowScoring) and scoring.results):
            return None
        return np.full((*self.data.y.shape, self._alphas), scoring.blank)

    def fold_weights(self, weights: Array) -> list[tuple[Array, Array]]:
        """The training and test weights (n,) of each split, for a method that holds n rows anyway."""
        splits = self.spec.splits
        if splits is None:
            return [(weights, weights)]
        labels = slice(None) if self.labels is None else self.runner.load(self.labels, slice(0, 1), as_vector)
        return [tuple(splits.counts(number)[:, labels] * weights) for number in splits.numbers]


@dataclass(frozen=True)
class Scored:
    """One candidate's mean held-out `scores`: (alphas, 1), or (alphas, t) with an alpha for each target.

    `refit(alphas)` fits all rows, from whatever the validation has gathered. If that `holds_memory` which the next
    candidate needs, it is called first. `error` is 0 unless rounding may have changed the choice. The scores are
    `is_suspect` if they met what a huge value in X would cause, which `error` does not count. `explained` is
    the share of each target's held-out variance that the largest alpha explains.
    """

    alphas: Array
    scores: Array
    refit: Callable[[Array], Fit]
    total_weight: float
    error: float
    remedy: str
    is_suspect: bool = False
    holds_memory: bool = False
    explained: Array = field(kw_only=True)
    details: Details = field(default=Details(), kw_only=True)


class Method(Protocol):
    """A way of solving."""

    def plan(self, planner: Planner, spec: FitSpec) -> Schedule:
        """The passes of a fit, or for a `SearchSpec` of a search. Reads nothing. May raise MemoryLimitError."""

    def fit(self, job: Job, alphas: Array) -> Fit:
        """Run the planned fit, with `alphas` (t,)."""

    def held_out(self, job: SearchJob) -> Iterator[Scored]:
        """The scores of each candidate in turn. A linear method has one."""


def planner_for(data: Dataset, resources: Resources, *others: Source) -> Planner:
    companions = tuple(each.layout for each in (data.weights, *others) if each is not None)
    kept = data.x.held_bytes if isinstance(data.x, Filled) else 0
    return Planner(data.x.layout, data.y.layout, companions, resources, kept, is_weighted=data.weights is not None)
