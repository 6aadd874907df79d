"""Plan and run the passes that give predictions with their standard deviations, side by side as (m, 2 t).

A primal model takes whole rows. A dual one needs each new row's products with all the training rows, so it takes a
batch of new rows at a time, and reads their columns beside those of the training rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import dask.array as da
import numpy as np

from ridgedask.graphs.passes import Pass, as_it_is, deferred
from ridgedask.graphs.runner import Runner
from ridgedask.linalg import blas
from ridgedask.linalg.predictions import unchanged
from ridgedask.linalg.variances.posterior import Posterior
from ridgedask.methods.variances.results import READING_FLOPS, Variances
from ridgedask.model import Array, LinearModel
from ridgedask.planning.layout import COLUMNS, ROWS, USABLE, Resources, between, cuts
from ridgedask.planning.sweep import Workload, plan_sweep
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import refuse_non_finite
from ridgedask.sources.views.rows import RowRange
from ridgedask.sources.views.transformed import Filled

# A batch's sums take at most this share of the room, since tasks, merges and the last step hold copies of them.
BATCH_SHARE = 1 / 12


@dataclass(frozen=True)
class _Predictor:
    """With `allows_gaps`, a NaN in a row spreads to all its sums, and so to its results."""

    linear: LinearModel
    found: Variances
    allows_gaps: bool

    @property
    def width(self) -> int:
        return len(self.linear.intercept) + sum(each.width for each in self.found.posteriors)

    def _parts(self, sums: Array) -> Iterator[tuple[Posterior, Array]]:
        edges = np.cumsum([len(self.linear.intercept), *(each.width for each in self.found.posteriors)])
        return zip(self.found.posteriors, (sums[:, span] for span in between(edges)), strict=True)

    def add(self, sums: Array, x: Array, row: int, column: int, training: Array | None = None) -> None:
        """Add to sums (m, width) the part of x (m, c), whose first value is at (row, column)."""
        refuse_non_finite(np.where(np.isnan(x), 0, x) if self.allows_gaps else x, "X", row, column)
        x, columns = x.astype(np.float64), slice(column, column + x.shape[1])
        blas.add_product(sums[:, : len(self.linear.intercept)], x, np.asfortranarray(self.linear.coef[columns]))
        for posterior, total in self._parts(sums):
            posterior.add_sums(total, x, columns, training)

    def finish(self, sums: Array) -> Array:
        count = len(self.linear.intercept)
        fitted, variances = sums[:, :count] + self.linear.intercept, np.full((len(sums), count), np.nan)
        for each, total in self._parts(sums):
            variances[:, each.targets] = each.variances_from(total, self.found["alpha"][each.targets])
        return np.hstack([fitted, np.sqrt(variances) * np.sqrt(self.found["residual_variance"])])


class _ByRows:
    def __init__(self, predictor: _Predictor, rows: slice) -> None:
        self._predictor, self._first, self._done = predictor, rows.start, 0
        self._out = np.empty((rows.stop - rows.start, 2 * len(predictor.linear.intercept)))

    def add(self, x: Array) -> None:
        sums = np.zeros((len(x), self._predictor.width), order="F")
        self._predictor.add(sums, x, self._first + self._done, 0)
        self._out[self._done : self._done + len(x)] = self._predictor.finish(sums)
        self._done += len(x)

    def is_finite(self) -> bool:
        """`add` has refused any other value."""
        return True

    def result(self) -> Array:
        return self._out


class _ByColumns:
    def __init__(self, predictor: _Predictor, rows: slice, columns: slice) -> None:
        self._predictor, self._first = predictor, rows.start
        self._sums = np.zeros((rows.stop - rows.start, predictor.width), order="F")

    def add(self, x: Array, start: int, training: Array) -> None:
        self._predictor.add(self._sums, x, self._first, start, training)

    def is_finite(self) -> bool:
        """`add` has refused any other value."""
        return True

    def result(self) -> Array:
        return self._sums


@dataclass(frozen=True)
class UncertainModel:
    """`missing` is the model's rule for gaps, and `means` (p,) are those that it was fitted with."""

    linear: LinearModel
    found: Variances
    missing: str = "raise"
    means: Array | None = None

    @property
    def _predictor(self) -> _Predictor:
        return _Predictor(self.linear, replace(self.found, deviations=None, training=None), self.missing == "drop")

    def _filled(self, x: Source) -> Source:
        if self.means is None or (x.dtype.kind != "f" and not np.isnan(self.means).any()):
            return x
        return Filled(x, self.means, keeps_gaps=self.missing == "drop")

    def _passes(self, x: Source, resources: Resources) -> Iterator[tuple[slice, Pass]]:
        """Some rows, and the pass for them."""
        predictor, training, name = self._predictor, self.found.training, "predictions and their deviations"
        (p, t), width = self.linear.coef.shape, predictor.width
        held = 2 * self.linear.coef.nbytes + sum(each.size for each in self.found.posteriors)
        gains = 48 * max(len(each.values) * len(each.targets) for each in self.found.posteriors)
        if training is None:
            work = Workload(
                name,
                ROWS,
                line_flops=2 * (p + t) * width,
                slab_line_bytes=32 * (p + width) + 64 * t,
                result_line_bytes=16 * t,
                shared_bytes=held,
                merge_flops=READING_FLOPS * p * width,
                scratch_bytes=gains + 8 * p * t,
            )
            x = self._filled(x)
            yield x.whole[ROWS], Pass(plan_sweep(x.layout, resources, work), x, partial(_ByRows, predictor))
            return
        n, layout = training.shape[COLUMNS], training.layout
        room = USABLE * min(resources.limit, resources.client_limit) - held - gains
        for rows in between(cuts(x.layout, ROWS, max(int(BATCH_SHARE * room / (8 * (width + t))), 1))):
            batch, count = self._filled(RowRange(x, rows)), rows.stop - rows.start
            work = Workload(
                name,
                COLUMNS,
                line_flops=2 * count * width,
                slab_line_bytes=32 * (count + n) + 8 * t,
                result_bytes=8 * count * width,
                input_line_bytes=n * (3 * layout.itemsize + layout.copy_bytes),
                input_chunk_bytes=layout.chunk_bytes,
                input_decoding_bytes=layout.decoding_bytes,
                input_strip_bytes=n * layout.chunk_shape[ROWS] * layout.itemsize,
                shared_bytes=held + gains + 32 * count * (n + t),
            )
            start, beside = partial(_ByColumns, predictor, rows), (training, training.whole[COLUMNS], as_it_is)
            yield rows, Pass(plan_sweep(batch.layout, resources, work), batch, start, [beside])

    def stream(self, x: Source, runner: Runner) -> Iterator[tuple[slice, Array]]:
        """Runs of rows in order, each with its results (m, 2 t)."""
        for rows, work in self._passes(x, runner.resources):
            if work.sweep.axis == ROWS:
                yield from runner.stream(work)
            else:
                yield rows, self._predictor.finish(runner.reduce(work))

    def lazily(self, x: Source, resources: Resources) -> da.Array:
        example, is_dual = np.empty((1, 2 * len(self.linear.intercept))), self.found.training is not None
        finish = self._predictor.finish if is_dual else unchanged
        return da.concatenate([deferred(work, finish, example, is_dual) for _, work in self._passes(x, resources)])
