"""The planner: it fits each pass, and each solve in this process, into the memory limit."""

from contextlib import suppress
from dataclasses import dataclass, replace

from ridgedask.errors import MemoryLimitError
from ridgedask.planning.layout import COLUMNS, ROWS, USABLE, Layout, Resources, regular_edges
from ridgedask.planning.sparse import SparseCost, plan_either
from ridgedask.planning.sweep import Sweep, Workload, plan_sweep, refusal

# Square matrices that a solve holds at its peak, and arrays with a column for each target.
MATRICES = {"cholesky": 4, "shared": 9, "singular": 12, "qr": 14}
TARGET_ARRAYS = 8


@dataclass(frozen=True)
class Planner:
    """Plans passes over X, with y and the one-column `companions` (weights, folds) read beside it.

    `kept` is what the client holds throughout, such as the model as it is filled in. With `is_lazy`,
    that leaves out the coefficients, and with `keeps_residue` it includes the further digits of a refined lazy model.
    `carried` is the size of the tables that come with a task's companions. Each worker holds `kept_by_workers`
    throughout.
    """

    x: Layout
    y: Layout
    companions: tuple[Layout, ...]
    resources: Resources
    kept: float = 0.0
    is_lazy: bool = False
    carried: int = 0
    is_weighted: bool = False
    kept_by_workers: float = 0.0
    keeps_residue: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        """Samples, features and targets."""
        return self.x.shape[ROWS], self.x.mapped_width or self.x.shape[COLUMNS], self.y.shape[COLUMNS]

    def keeping(self, size: float) -> "Planner":
        return replace(self, kept=self.kept + size)

    def client_peak(self, size: float, cause: str, remedy: str = "use fewer features, samples or targets") -> int:
        """The client's peak with `size` more bytes. Raises MemoryLimitError if that is too much."""
        if self.kept + size > USABLE * self.resources.client_limit:
            raise refusal(cause, self.kept + size, self.resources.client_limit, remedy)
        return int(self.kept + size)

    def solve(self, side: int, targets: int, method: str) -> int:
        size = 8 * side * (MATRICES[method] * side + TARGET_ARRAYS * targets)
        if self.kept > size:
            return self.client_peak(size, "Holding the model's coefficients", "fit fewer targets at a time")
        if method == "singular":
            return self.client_peak(size, f"Solving the singular {side:,} x {side:,} system", "use a larger alpha")
        return self.client_peak(size, f"Solving the {side:,} x {side:,} system")

    def by_rows(self, work: Workload, targets: int, sparse: SparseCost | None = None) -> Sweep:
        """Plan `work` with `targets` columns of y, and the companions, read for each run."""
        if components := self.x.mapped_width:
            both = components + self.x.shape[COLUMNS]
            work = replace(
                work,
                line_flops=work.line_flops + 2 * components * both,
                slab_line_bytes=work.slab_line_bytes + 24 * both,
                shared_bytes=work.shared_bytes + 8 * components * both * self.resources.is_cluster,
            )
        inputs = [(self.y, targets), *((each, each.shape[COLUMNS]) for each in self.companions)]
        # Even a view is copied when it is checked or sent to a worker.
        line = sum((2 * layout.itemsize + layout.copy_bytes) * width for layout, width in inputs)
        strip = sum(layout.chunk_shape[ROWS] * layout.itemsize * width for layout, width in inputs)
        chunk = max(layout.chunk_bytes for layout, _ in inputs)
        decoding = max(layout.decoding_bytes for layout, _ in inputs)
        work = replace(
            work, input_line_bytes=line, input_strip_bytes=strip, input_chunk_bytes=chunk, input_decoding_bytes=decoding
        )
        # A worker has the tables of a running task, and of the next one both as a message and unpacked.
        work = replace(work, scratch_bytes=work.scratch_bytes + 3 * self.carried * self.resources.is_cluster)
        return replace(self.sweep(work, sparse), reads_y=targets > 0)

    def sweep(self, work: Workload, sparse: SparseCost | None = None) -> Sweep:
        """A pass that has a `sparse` cost takes sparse slabs if X offers them."""
        work = replace(work, shared_bytes=work.shared_bytes + self.kept_by_workers)
        return plan_either(self.x, self.resources, replace(work, client_bytes=work.client_bytes + self.kept), sparse)

    def client_solve(self, side: int, targets: int, is_orthogonal: bool, alphas: int) -> tuple[int, bool]:
        """The peak of the solve, and whether there is room for this many distinct alphas to share a factorisation."""
        if is_orthogonal:
            return self.solve(side, targets, "qr"), False
        try:
            return self.solve(side, targets, "shared" if alphas > 1 else "cholesky"), alphas > 1
        except MemoryLimitError:
            return self.solve(side, targets, "cholesky"), False


def plan_reading(layout: Layout, width: int, resources: Resources, value_bytes: int = 0) -> Sweep:
    """Bring `width` columns of an array to the client, a run of rows at a time, as up to `value_bytes` a value.

    Whoever reads also keeps something, so this takes the least share of the limit that costs no further reads.
    """
    narrowed = replace(layout, edges=(layout.edges[ROWS], regular_edges(width, layout.chunk_shape[COLUMNS] or width)))
    work = Workload("reading", ROWS, 0, 1, result_line_bytes=width * max(layout.itemsize, value_bytes))
    whole = plan_sweep(narrowed, resources, work)
    for shares in (8, 4, 2):
        with suppress(MemoryLimitError):
            lean = plan_sweep(narrowed, replace(resources, limit=resources.limit // shares), work)
            if lean.bytes_read <= whole.bytes_read:
                return lean
    return whole
