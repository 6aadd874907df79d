"""The pass for the dual's coefficients. They go into an array, or nowhere, to be computed again when they are used."""

import zlib
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ridgedask.errors import StoreError
from ridgedask.graphs.passes import Pass, deferred
from ridgedask.keys import checkpoint_key
from ridgedask.linalg.columns import CoefficientAccumulator, CoefficientRun, ColumnView
from ridgedask.linalg.predictions import unchanged
from ridgedask.methods.base import Job
from ridgedask.model import Array, LinearModel
from ridgedask.planning.layout import COLUMNS, ROWS
from ridgedask.planning.passes import Planner
from ridgedask.planning.sparse import SparseCost
from ridgedask.planning.sweep import Sweep, Workload


def plan_coefficients(planner: Planner, fitted: int, client_bytes: float) -> Sweep:
    """For `fitted` targets at a time. Lazy ones come with all targets, and leave room for whatever uses them."""
    n, targets = planner.x.shape[ROWS], planner.shape[2] if planner.is_lazy else fitted
    work = Workload(
        "the coefficients",
        COLUMNS,
        line_flops=n * (4 * targets + 50),
        slab_line_bytes=8 * n + 128,
        result_bytes=16 * n * fitted,
        # A constant column also gives its index.
        result_line_bytes=64 * targets if planner.is_lazy else 8 * targets + 8,
        shared_bytes=8 * n * (targets if planner.resources.is_cluster else fitted),
        # Each block of targets, and each refinement, notes the constant columns at a bit each.
        client_bytes=client_bytes + planner.shape[1] / 8 * (planner.shape[2] / fitted + 2),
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


@dataclass
class _Expansion:
    """A block of targets: w = Zᵀ dual, apart from the primal block's `columns`, which have `values`."""

    view: ColumnView
    dual: Array
    columns: Array
    values: Array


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
        self._checksum = zlib.crc32(np.ascontiguousarray(x).data, self._checksum)

    def result(self) -> Any:
        run = super().result()
        run.coef = np.empty(0)
        return run, self._checksum


@checkpoint_key("Recomputed")
class _Recomputed:
    def __init__(self, expansions: list[_Expansion], checksums: dict[int, int], name: str, columns: slice) -> None:
        self._expansions, self._expected, self._name, self._columns = expansions, checksums, name, columns
        self._parts = [CoefficientAccumulator(each.view, each.dual, False, columns) for each in expansions]
        self._checksum = 0

    def add(self, x: Array, start: int) -> None:
        self._checksum = zlib.crc32(np.ascontiguousarray(x).data, self._checksum)
        for part in self._parts:
            part.add(x, start)

    def is_finite(self) -> bool:
        """The checksum finds any value that the fit did not see."""
        return True

    def result(self) -> Array:
        first, stop = self._columns.start, self._columns.stop
        if self._checksum != self._expected[first]:
            raise StoreError(
                f"coef_ is computed from X ({self._name}), whose columns {first:,} to {stop - 1:,} have changed "
                "since the fit. Fit again, and save the model to make it independent of X."
            )
        blocks = [part.result().coef for part in self._parts]
        for block, each in zip(blocks, self._expansions, strict=True):
            within = (each.columns >= first) & (each.columns < stop)
            block[each.columns[within] - first] = each.values[within]
        return np.hstack(blocks)


class LazyCoefficients(Coefficients):
    """Keeps the dual coefficients (n, t) instead. Summing their steps costs the rounding that a QR solve has."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._expansions: dict[int, _Expansion] = {}
        self._checksums: dict[int, int] = {}
        # Every pass has the same runs and slabs, so that their checksums can be compared.
        self._sweep: Sweep = job.schedule.sweep("coefficients")

    def _empty(self) -> Array:
        return np.empty((0, 0))

    def restart(self, targets: slice) -> None:
        super().restart(targets)
        self._expansions.pop(targets.start, None)

    def step(self, view: ColumnView, dual: Array, with_fitted: bool, client_bytes: float) -> Pass:
        empty = _Expansion(view, np.zeros(dual.shape), np.empty(0), np.empty(0))
        self._expansions.setdefault(self._targets.start, empty).dual += dual
        cuts = self._sweep.runs, self._sweep.panels, self._sweep.slab
        return Pass(self._sweep, self._job.data.x, partial(_Checksummed, cuts, view, dual, with_fitted))

    def take(self, columns: slice, result: Any) -> CoefficientRun:
        run: CoefficientRun
        run, self._checksums[columns.start] = result
        return run

    def finish(self, columns: Array, values: Array, units: Array) -> None:
        expansion = self._expansions[self._targets.start]
        expansion.columns, expansion.values = columns, values * units
        expansion.dual *= units

    def model(self) -> LinearModel:
        x, expansions = self._job.data.x, [each for _, each in sorted(self._expansions.items())]
        work = Pass(self._sweep, x, partial(_Recomputed, expansions, self._checksums, x.name))
        coef: Any = deferred(work, unchanged, np.empty((1, len(self.intercept))), summed=False)
        return LinearModel(coef, self.intercept)


def coefficients_for(job: Job) -> Coefficients:
    return (LazyCoefficients if job.schedule.planner.is_lazy else Coefficients)(job)
