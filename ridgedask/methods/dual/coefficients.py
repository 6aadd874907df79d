"""The pass for the dual's coefficients. They go into an array, or nowhere, to be computed again when they are used."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ridgedask.graphs.passes import Pass, deferred
from ridgedask.keys import checkpoint_key
from ridgedask.linalg.columns import BandedView, CoefficientAccumulator, CoefficientRun, ColumnView, scaled_dense
from ridgedask.linalg.dual_weights import DualWeights, add_precisely, precise_product
from ridgedask.linalg.predictions import unchanged
from ridgedask.methods.base import Job
from ridgedask.methods.dual.form import DualForm, changed, checksum_of
from ridgedask.model import Array, LinearModel
from ridgedask.planning.layout import COLUMNS, ROWS
from ridgedask.planning.passes import Planner
from ridgedask.planning.sparse import SparseCost
from ridgedask.planning.sweep import Sweep, Workload


def plan_coefficients(planner: Planner, fitted: int, client_bytes: float, is_precise: bool = False) -> Sweep:
    """For `fitted` targets at a time. With `is_precise`, for the passes that refine a lazy model.

    Lazy coefficients of a stored X are computed again in the same runs, for all targets, and beside whatever uses them.
    """
    if planner.keeps_residue and not is_precise:
        plan_coefficients(planner, fitted, client_bytes, is_precise=True)  # It must fit too, in case it is needed.
    is_repeated = planner.is_lazy and planner.x.access != "memory"
    n, targets = planner.x.shape[ROWS], planner.shape[2] if is_repeated else fitted
    work = Workload(
        "the coefficients",
        COLUMNS,
        line_flops=n * (4 * targets + 50),
        slab_line_bytes=(64 if is_precise else 8) * n + 128,
        result_bytes=16 * n * fitted,
        # A constant column also gives its index.
        result_line_bytes=64 * targets if is_repeated else (16 if planner.is_lazy else 8) * targets + 8,
        shared_bytes=n
        * ((8 + 4 * is_precise) * targets if is_repeated and planner.resources.is_cluster else 8 * fitted),
        # Each block of targets, and each refinement, notes the constant columns at a bit each.
        client_bytes=client_bytes + planner.shape[1] / 8 * (planner.shape[2] / fitted + 2),
        in_any_order=True,
        lag_line_bytes=8 if planner.is_lazy else 8 * targets + 8,
    )
    # Lazy coefficients are watched by checksums of dense slabs.
    sparse = SparseCost(2 * targets + 8, 256 + 24 * targets, 24 * n * targets)
    return planner.sweep(work, None if planner.is_lazy else sparse)


class Coefficients:
    """Gathers the model (p, t), for one block of targets after another."""

    def __init__(self, job: Job) -> None:
        self._job, self._targets = job, slice(0, 0)
        self._coef, self.intercept = self._empty(), np.zeros(job.data.y.shape[1])

    def _empty(self) -> Array:
        return self._job.empty_model().coef

    def restart(self, targets: slice) -> None:
        self._targets = targets
        self._coef[:, targets], self.intercept[targets] = 0.0, 0.0

    def step(self, view: ColumnView, dual: Array, with_fitted: bool, client_bytes: float) -> Pass:
        """The pass for w += Zᵀ dual, whose results go to `take`."""
        sweep = plan_coefficients(self._job.schedule.planner, dual.shape[1], client_bytes)
        return Pass(sweep, self._job.data.x, partial(CoefficientAccumulator, view, dual, with_fitted))

    def take(self, columns: slice, result: Any) -> CoefficientRun:
        run: CoefficientRun = result
        self._coef[columns, self._targets] += run.coef
        return run

    def finish(self, columns: Array, values: Array, units: Array) -> None:
        """Set the columns of the primal block, and scale each target."""
        self._coef[columns, self._targets] = values
        self._coef[:, self._targets] *= units

    def model(self) -> LinearModel:
        return LinearModel(self._coef, self.intercept)


@checkpoint_key("Checksummed")
class _Checksummed(CoefficientAccumulator):
    """Returns the checksum of the run of X, and leaves its coefficients behind.

    A checksum holds only for the same `cuts`. As an argument, they keep a checkpoint from serving another plan.
    """

    def __init__(self, cuts: tuple[Array, Array, int], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._checksum = 0

    def add(self, x: Array, start: int) -> None:
        super().add(x, start)
        self._checksum = checksum_of(x, self._checksum)

    def result(self) -> Any:
        run = super().result()
        run.coef = np.empty(0)
        return run, self._checksum


@checkpoint_key("PreciselyChecksummed")
class _PreciselyChecksummed(_Checksummed):
    def add(self, x: Array, start: int) -> None:
        scaled = scaled_dense(x, np.arange(start, start + x.shape[1]), self._view, self._buffer)
        self._finish(scaled, precise_product(x, scaled, self._view.used, self._dual))
        self._checksum = checksum_of(x, self._checksum)


@checkpoint_key("Recomputed", weights="expansions")
class _Recomputed:
    def __init__(self, weights: DualWeights, checksums: dict[int, int], name: str, columns: slice) -> None:
        self._weights, self._expected, self._name, self._columns = weights, checksums, name, columns
        self._parts: list[Array] = []
        self._checksum = 0

    def add(self, x: Array, start: int) -> None:
        self._checksum = checksum_of(x, self._checksum)
        self._parts.append(self._weights.coefficients(x, start))

    def is_finite(self) -> bool:
        """The checksum finds any value that the fit did not see."""
        return True

    def result(self) -> Array:
        if self._checksum != self._expected[self._columns.start]:
            raise changed(self._name, self._columns)
        return np.vstack(self._parts)


class LazyCoefficients(Coefficients):
    """Keeps the dual coefficients (n, t) instead, and their residue once any target is refined.

    If the plan has no room for a residue, summing the steps costs the rounding that a QR solve has.
    The views of its blocks of targets must centre and scale the columns alike.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._dual, self._mean_term = np.zeros(job.data.y.shape), np.zeros(len(self.intercept))
        self._residue: Array | None = None
        # For each block of targets, by its first: its view, and the columns and values of its primal block.
        self._views: dict[int, ColumnView] = {}
        self._apart: dict[int, tuple[Array, Array]] = {}
        self._checksums: dict[int, int] = {}
        # The model is computed in the runs and slabs of the latest pass, so that their checksums can be compared.
        self._sweep: Sweep = job.schedule.sweep("coefficients")

    def _empty(self) -> Array:
        return np.empty((0, 0))

    def restart(self, targets: slice) -> None:
        super().restart(targets)
        self._dual[:, targets], self._mean_term[targets] = 0.0, 0.0

    def step(self, view: ColumnView, dual: Array, with_fitted: bool, client_bytes: float) -> Pass:
        self._views[self._targets.start] = view
        if with_fitted and self._residue is None and (planner := self._job.schedule.planner).keeps_residue:
            self._sweep = plan_coefficients(planner, dual.shape[1], client_bytes, is_precise=True)
            self._residue = np.zeros(self._dual.shape, np.float32)
        if self._residue is None:
            self._dual[:, self._targets] += dual
        else:
            if view.objective.fit_intercept:
                # This leaves Zᵀ dual as it is, and makes it independent of how the means of X are rounded.
                dual -= np.outer(view.weights / view.weights.sum(), dual.sum(axis=0))
            add_precisely(self._dual[:, self._targets], self._residue[:, self._targets], dual)
        cuts = self._sweep.runs, self._sweep.panels, self._sweep.slab
        kind = _Checksummed if self._residue is None else _PreciselyChecksummed
        return Pass(self._sweep, self._job.data.x, partial(kind, cuts, view, dual, with_fitted))

    def take(self, columns: slice, result: Any) -> CoefficientRun:
        run: CoefficientRun
        run, self._checksums[columns.start] = result
        self._mean_term[self._targets] += run.mean_term
        return run

    def finish(self, columns: Array, values: Array, units: Array) -> None:
        self._apart[self._targets.start] = columns, values * units
        self._dual[:, self._targets] *= units
        self._mean_term[self._targets] *= units

    def _weights(self) -> DualWeights:
        views: list[Any] = [each for _, each in sorted(self._views.items())]
        assert all(np.array_equal(each.weights, views[0].weights) for each in views)
        columns = np.unique(np.concatenate([own for own, _ in self._apart.values()])).astype(np.intp)
        values = np.full((len(columns), len(self.intercept)), np.nan)
        view = replace(views[0], used=np.any([each.used for each in views], axis=0), block=columns[:0])
        for first, (own, block) in self._apart.items():
            values[columns.searchsorted(own), first : first + block.shape[1]] = block
        if isinstance(view, BandedView):
            view = replace(view, band_weights=np.hstack([each.band_weights for each in views]))
        return DualWeights(view, self._dual, self._mean_term, columns, values, self._residue)

    def model(self) -> LinearModel:
        x = self._job.data.x
        coef: Any
        if x.layout.access == "memory":
            coef = DualForm.of(self._weights(), x, self._job.runner.resources.client_limit).lazy()
        else:
            work = Pass(self._sweep.lag_by_lag(), x, partial(_Recomputed, self._weights(), self._checksums, x.name))
            coef = deferred(work, unchanged, np.empty((1, len(self.intercept))), summed=False)
        return LinearModel(coef, self.intercept)


def coefficients_for(job: Job) -> Coefficients:
    return (LazyCoefficients if job.schedule.planner.is_lazy else Coefficients)(job)
