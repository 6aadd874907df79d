"""The dual's view of X, in stages of rising cost and accuracy."""

from functools import partial

import numpy as np

from ridgedask.errors import MemoryLimitError
from ridgedask.fitting.job import NEARLY_SINGULAR, NOT_ESCALATED, Job
from ridgedask.graphs.passes import Pass
from ridgedask.linalg.column_tiles import Block, ColumnView
from ridgedask.linalg.compressed import CompressedDesign, CompressedSystem
from ridgedask.linalg.dual import DualSystem, finish_kernel
from ridgedask.linalg.kernel import KernelAccumulator, KernelSums
from ridgedask.model import Array


class Kernels:
    """First XXᵀ; then XXᵀ without the columns that swamp it; then a QR factor, which squares nothing.

    `weights` (n,) centre and scale the columns. Only the `used` rows (n,) enter `system`. `gathered` holds
    the sums of the first stage, if another pass has made them.
    """

    system: DualSystem | CompressedSystem

    def __init__(self, job: Job, weights: Array, used: Array, gathered: KernelSums | None = None) -> None:
        self._job, self._planner = job, job.schedule.planner
        self.view = ColumnView(job.objective, weights, used, job.objective.unpenalised())
        self.steps: list[str] = []
        self.remedy = NOT_ESCALATED if job.solver == "cholesky" else NEARLY_SINGULAR
        self._finish_kernel(gathered or self._sums(self.view.block, False))
        self._stages = [self._move_dominant_columns, self.compress] if job.solver == "auto" else []
        if job.solver in ("qr", "svd"):
            self.steps.clear()
            self.compress()

    @property
    def solver(self) -> str:
        if self._job.solver != "auto":
            return self._job.solver
        return "cholesky" if isinstance(self.system, DualSystem) else "svd"

    def _sums(self, block: Array, is_root: bool) -> KernelSums:
        sweep = self._planner.kernel(is_root, len(block))
        # From here on nothing is refused, so the last stage can make room.
        self.__dict__.pop("system", None)
        self.view = ColumnView(self.view.objective, self.view.weights, self.view.used, block)
        start = partial(KernelAccumulator, self.view, is_root, in_float32=sweep.in_float32)
        sums: KernelSums = self._job.runner.reduce(Pass(sweep, self._job.data.x, start))
        return sums

    def _finish_kernel(self, sums: KernelSums) -> None:
        used, fit_intercept = self.view.used, self.view.objective.fit_intercept
        self.largest = sums.largest
        kernel, lift = finish_kernel(sums, used, fit_intercept)
        apart = Block(sums.block.columns, sums.block.means, sums.block.penalty, sums.block.values[used])
        if not used.all():
            kernel = kernel[np.ix_(used, used)]
        weights, share_factors = self.view.weights[used], self._job.schedule.share_factors
        self.system = DualSystem(kernel, lift, apart, weights, fit_intercept, share_factors, sums.unit)
        self.steps.append("cholesky")

    def _move_dominant_columns(self) -> bool:
        dominant = self.largest.dominant(int(self.view.used.sum()))
        if not len(dominant):
            return False
        block = np.union1d(self.view.block, dominant)
        self._planner.solve(len(self.view.used) + len(block), self._job.blocks[0].stop, "cholesky")
        self._finish_kernel(self._sums(block, False))
        self.steps.insert(-1, "dominant columns")
        return True

    def compress(self) -> bool:
        used, block = self.view.used, np.union1d(self.view.block, self.largest.columns)
        self._planner.solve(len(used) + len(block), self._job.blocks[0].stop, "qr")
        design = CompressedDesign(self._sums(block, True), used, self._job.data.x.shape[1])
        self.system = CompressedSystem(design, self.view.weights[used])
        self.steps += ["qr", "svd"]
        self._stages = []
        return True

    def escalate(self) -> bool:
        """Move on to a more accurate stage. False if there is none, or none that fits."""
        while self._stages:
            try:
                if self._stages.pop(0)():
                    return True
            except MemoryLimitError as refused:
                self.remedy = f"A further pass would help, but it does not fit. {refused}"
        return False
