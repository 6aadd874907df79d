"""The training rows of a kernel fit: checked once, and then held, or watched for changes."""

import zlib
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ridgedask.errors import StoreError
from ridgedask.graphs.passes import Pass
from ridgedask.graphs.runner import Runner
from ridgedask.keys import checkpoint_key
from ridgedask.linalg.kernels import Kernel, KernelModel
from ridgedask.methods.base import Fit, Job, KernelFit
from ridgedask.methods.predict import KernelCost
from ridgedask.model import Array, LinearModel
from ridgedask.planning.layout import ROWS, between, shifted
from ridgedask.planning.passes import Planner
from ridgedask.planning.sweep import Sweep, Workload
from ridgedask.sources.base import MemorySource, Source
from ridgedask.sources.views.transformed import Mapped


def plan_inspection(planner: Planner, name: str, kept_line_bytes: float = 0.0) -> Sweep:
    """A pass that checks X's rows, and brings `kept_line_bytes` of each to the client."""
    width = planner.x.shape[1]
    return planner.sweep(Workload(name, ROWS, 10 * width, 16 * width, 8 * width, result_line_bytes=4 + kept_line_bytes))


def row_checksums(rows: Array) -> Array:
    """Of the values, whatever their byte order."""
    rows = np.ascontiguousarray(rows, dtype=rows.dtype.newbyteorder("<"))
    return np.array([zlib.crc32(row.data) for row in rows], dtype=np.uint32)


@checkpoint_key("Inspection")
class _Inspection:
    """Keeps those of a run's rows that are `wanted`, or all of them for None."""

    def __init__(self, wanted: Array | None, with_checksums: bool, rows: slice) -> None:
        self._wanted, self._with_checksums, self._next = wanted, with_checksums, rows.start
        self.kept: list[Array] = []
        self.checksums: list[Array] = []
        self.sums, self.largest = np.zeros(1), 0.0

    def add(self, x: Array) -> None:
        first, self._next = self._next, self._next + len(x)
        if self._wanted is None:
            self.kept.append(x.copy())
        else:
            self.kept.append(x[self._wanted[slice(*self._wanted.searchsorted([first, self._next]))] - first])
        if self._with_checksums:
            self.checksums.append(row_checksums(x))
        self.sums = self.sums + x.sum(axis=0, dtype=np.float64)
        self.largest = max(self.largest, float(x.max()), -float(x.min()))

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.sums).all())

    def result(self) -> "_Inspection":
        return self


@dataclass(frozen=True)
class TrainingRows:
    """`mean` (p,) and the `largest` magnitude are those of all of X."""

    source: Source
    mean: Array
    largest: float


def inspected(x: Source, sweep: Sweep, runner: Runner, wanted: Array | None, watch: bool = False) -> TrainingRows:
    """One pass. The source holds the `wanted` rows (sorted, or None for all); with `watch`, it is X with checksums."""
    kept = np.empty((x.shape[0] if wanted is None else len(wanted), x.shape[1]), x.dtype.newbyteorder("="))
    checksums, sums, largest, filled = [], np.zeros(x.shape[1]), 0.0, 0
    for _, found in runner.stream(Pass(sweep, x, partial(_Inspection, wanted, watch))):
        for rows in found.kept:
            kept[shifted(slice(0, len(rows)), filled)], filled = rows, filled + len(rows)
        checksums += found.checksums
        sums, largest = sums + found.sums, max(largest, found.largest)
    source: Source = MemorySource(kept, x.name)
    if watch:
        source = Mapped(partial(_unchanged, np.concatenate(checksums), x.name), [x], x.shape[1], x.dtype)
    return TrainingRows(source, sums / x.shape[0], largest)


def _unchanged(checksums: Array, name: str, rows: slice, columns: slice, block: Array) -> Array:
    changed = np.flatnonzero(row_checksums(block) != checksums[rows])
    if len(changed):
        raise StoreError(
            f"The model reads its training rows from {name}, where row {rows.start + changed[0]:,} has changed since "
            "the fit began. Fit again, and save the model to make it independent of X."
        )
    return block[:, columns]


def training_rows(job: Job, hold: bool, is_precomputed: bool) -> TrainingRows:
    x, watch = job.data.x, not (hold or is_precomputed or isinstance(job.data.x, MemorySource))
    found = inspected(x, job.schedule.sweep("rows"), job.runner, None if hold else np.empty(0, np.intp), watch)
    return found if hold or watch else TrainingRows(x, found.mean, found.largest)


def shifted_kernel(kernel: Kernel, mean: Array, fit_intercept: bool) -> Kernel:
    """With an intercept, shifting X changes no linear model, and keeps an offset from swamping XXᵀ."""
    return replace(kernel, shift=mean) if fit_intercept and kernel.name == "linear" else kernel


def kernel_fit(job: Job, fit: Fit, kernel: Kernel, rows: Source) -> KernelFit:
    if kernel.name != "linear":
        return KernelFit(fit.model, fit.diagnostics, kernel=kernel, rows=rows)
    blocks = between(KernelCost(rows.layout, job.runner.resources.client_limit).edges)
    linear = KernelModel(kernel, rows.standalone_reader(*rows.whole).read, blocks, fit.model).as_linear(rows.shape[1])
    return KernelFit(
        LinearModel(fit.model.coef, linear.intercept), fit.diagnostics, kernel=kernel, rows=rows, linear=linear
    )
