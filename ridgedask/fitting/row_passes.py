"""The passes of the primal, for one block of targets."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from ridgedask.errors import InputError
from ridgedask.graphs.passes import over_rows
from ridgedask.graphs.runner import Runner
from ridgedask.keys import checkpoint_key
from ridgedask.linalg.accumulate import TileBuffer, summary_accumulator
from ridgedask.linalg.diagonals import DiagonalAccumulator
from ridgedask.linalg.gradient import GradientAccumulator, ShiftedModel
from ridgedask.linalg.moments import Moments
from ridgedask.linalg.rough import RoughAccumulator
from ridgedask.model import Array
from ridgedask.planning.passes import Planner
from ridgedask.planning.sweep import Sweep
from ridgedask.sources.dataset import ALL_ZERO, Dataset


@checkpoint_key("start_summary")
def _start_summary(kind: str, features: int, targets: int, rows: slice, is_sparse: bool = False) -> Any:
    if kind == "rough":
        return RoughAccumulator(features, targets, TileBuffer())
    return summary_accumulator(kind, features, targets, TileBuffer(), is_sparse)


@checkpoint_key("start_gradient")
def _start_gradient(model: ShiftedModel, rows: slice) -> GradientAccumulator:
    return GradientAccumulator(model)


@dataclass(frozen=True)
class RowPasses:
    """Each raises MemoryLimitError, before it reads, if it does not fit. The solve holds `matrices` meanwhile."""

    data: Dataset
    targets: slice
    planner: Planner
    runner: Runner
    matrices: int = 4

    @property
    def sizes(self) -> tuple[int, int]:
        return self.data.x.shape[1], self.targets.stop - self.targets.start

    def summarize(self, kind: str, sweep: Sweep) -> Moments:
        start: Any = partial(_start_summary, kind, *self.sizes, is_sparse=bool(sweep.nonzeros))
        start = DiagonalAccumulator if kind == "diagonal" else start
        moments: Moments = self.runner.reduce(over_rows(sweep, self.data, self.targets, start))
        return moments

    def summarize_for_fit(self, kind: str, sweep: Sweep) -> Moments:
        moments = self.summarize(kind, sweep)
        if not moments.weight:
            raise InputError(ALL_ZERO)
        return moments

    def factorise(self) -> Moments:
        """The QR summary, beside the Gram summary that fell short."""
        features, targets = self.sizes
        planner = self.planner.keeping(8 * features * (features + 3 * targets))
        planner.solve(features, targets, "qr")
        return self.summarize("qr", planner.summaries("qr", targets))

    def gradient(self, model: ShiftedModel) -> Array:
        features, targets = self.sizes
        sweep = self.planner.gradient(targets, central=8 * features * (self.matrices * features + 6 * targets))
        return self.runner.reduce(over_rows(sweep, self.data, self.targets, partial(_start_gradient, model))).value
