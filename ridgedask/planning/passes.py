"""What each kind of pass, and each central solve, costs in memory and flops."""

from contextlib import suppress
from dataclasses import dataclass, replace

from ridgedask.errors import MemoryLimitError
from ridgedask.linalg.gradient import MOST_EXACT_ROWS
from ridgedask.planning.layout import COLUMNS, ROWS, USABLE, Layout, Resources
from ridgedask.planning.sparse import SparseCost, plan_either
from ridgedask.planning.sweep import Sweep, Workload, refusal

# Square matrices that a solve holds at its peak, and arrays with a column for each target.
MATRICES = {"cholesky": 4, "shared": 9, "singular": 12, "qr": 14}
TARGET_ARRAYS = 8


@dataclass(frozen=True)
class Planner:
    """Plans passes over X, with y and the one-column `companions` (weights, folds) read beside it.

    `kept` is what the solving process holds throughout, such as the model as it is filled in. With `is_lazy`,
    that leaves out the coefficients. `carried` is the size of the tables that come with a task's companions.
    """

    x: Layout
    y: Layout
    companions: tuple[Layout, ...]
    resources: Resources
    kept: float = 0.0
    is_lazy: bool = False
    carried: int = 0

    @property
    def shape(self) -> tuple[int, int, int]:
        """Samples, features and targets."""
        return self.x.shape[ROWS], self.x.mapped_width or self.x.shape[COLUMNS], self.y.shape[COLUMNS]

    def keeping(self, size: float) -> "Planner":
        return replace(self, kept=self.kept + size)

    def centre(self, size: float, cause: str, remedy: str = "use fewer features, samples or targets") -> int:
        """The solving process's peak with `size` more bytes. Raises MemoryLimitError if that is too much."""
        if self.kept + size > USABLE * self.resources.central_limit:
            raise refusal(cause, self.kept + size, self.resources.central_limit, remedy)
        return int(self.kept + size)

    def solve(self, side: int, targets: int, method: str) -> int:
        size = 8 * side * (MATRICES[method] * side + TARGET_ARRAYS * targets)
        if self.kept > size:
            return self.centre(size, "Holding the model's coefficients", "fit fewer targets at a time")
        if method == "singular":
            return self.centre(size, f"Solving the singular {side:,} x {side:,} system", "use a larger alpha")
        return self.centre(size, f"Solving the {side:,} x {side:,} system")

    def by_rows(self, work: Workload, targets: int, sparse: SparseCost | None = None) -> Sweep:
        """Plan `work` with `targets` columns of y, and the companions, read for each run."""
        if components := self.x.mapped_width:
            both = components + self.x.shape[COLUMNS]
            work = replace(
                work,
                line_flops=work.line_flops + 2 * components * both,
                tile_line_bytes=work.tile_line_bytes + 24 * both,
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
        """A pass that has a `sparse` cost takes sparse tiles if X offers them."""
        return plan_either(self.x, self.resources, replace(work, central_bytes=work.central_bytes + self.kept), sparse)

    def summaries(self, kind: str, targets: int, parts: int = 1) -> Sweep:
        """One summary for each of `parts` sets of rows. The kinds "cross" and "diagonal" leave XᵀX out."""
        p = self.shape[1]
        side, passes = {"gram": (p, 1), "cross": (0, 1), "diagonal": (0, 1), "qr": (p, 4)}[kind]
        work = Workload(
            "the QR factor" if kind == "qr" else "XᵀX and Xᵀy" if side else "the means and Xᵀy",
            ROWS,
            line_flops=passes * p * (side + 2 * targets),
            tile_line_bytes=16 * (p + 1 + targets),
            result_bytes=8 * parts * (p + 17) * (side + targets + 4),
            merge_flops=parts * 4 * p**2 * (p + targets) if kind == "qr" else 0,
            tile_factor=min(parts, 8),
        )
        sparse = SparseCost(targets + 3, 32 * targets + 128, 24 * p * targets + 128 * side, has_pairs=kind == "gram")
        return self.by_rows(work, targets, sparse if kind in ("gram", "cross") else None)

    def rough_summary(self, targets: int) -> Sweep:
        """With XᵀX in float32, whose faster products need longer tiles."""
        p = self.shape[1]
        work = Workload(
            "XᵀX in float32, and Xᵀy",
            ROWS,
            line_flops=p * (p / 2 + 2 * targets + 50),
            tile_line_bytes=20 * (p + 1 + targets),
            result_bytes=8 * (p + 17) * (p + targets + 4),
            tile_factor=2,
            scratch_bytes=4 * p**2,
        )
        return self.by_rows(work, targets)

    def gradient(self, targets: int, central: float) -> Sweep:
        p = self.shape[1] + 1
        work = Workload("refinement", ROWS, p * (12 * targets + 100), 16 * p + 64 * targets, 64 * p * targets)
        sparse = SparseCost(6 * targets, 64 * targets + 128, 48 * p * targets, most_lines=MOST_EXACT_ROWS)
        return self.by_rows(replace(work, shared_bytes=8 * p * targets, central_bytes=central), targets, sparse)

    def kernel(self, is_root: bool, block: int, count: int = 1) -> Sweep:
        """XXᵀ or its root, with `block` columns kept apart, for `count` scalings of the columns."""
        n = self.x.shape[ROWS]
        work = Workload(
            "the QR factor of Xᵀ" if is_root else "XXᵀ",
            COLUMNS,
            line_flops=count * (4 if is_root else 1) * n**2,
            tile_line_bytes=count * (16 if is_root else 8) * n + 128,
            result_bytes=count * 8 * n * (n + 2 * block + 8),
            merge_flops=4 * n**3 if is_root else 0,
        )
        plain = self.sweep(work, None if is_root else SparseCost(8 * count, 256, count * 128 * n, has_pairs=True))
        return plain if is_root or count > 1 or plain.nonzeros or self.x.itemsize > 1 else self._in_float32(work, plain)

    def _in_float32(self, work: Workload, plain: Sweep) -> Sweep:
        """Values of one byte are integers. Their float32 sums need room, which may cost more than they save."""
        n = self.x.shape[ROWS]
        work = replace(
            work, line_flops=work.line_flops / 2, tile_line_bytes=work.tile_line_bytes + 4 * n, scratch_bytes=4 * n**2
        )
        with suppress(MemoryLimitError):
            faster = self.sweep(work)
            if faster.chunk_reads <= plain.chunk_reads and faster.seconds < plain.seconds:
                return replace(faster, in_float32=True)
        return plain

    def columns(self, block: int) -> Sweep:
        """The columns' means and scales, with `block` columns kept apart."""
        n = self.x.shape[ROWS]
        work = Workload(
            "the means and scales", COLUMNS, 50 * n, 8 * n + 128, 16 * n * (block + 4), result_line_bytes=48
        )
        return self.sweep(work)

    def magnitudes(self, axis: int, is_sparse: bool) -> Sweep:
        """The largest and the typical size in each column. Only dense tiles may have gaps."""
        breadth, is_by_rows = self.x.shape[1 - axis], axis == ROWS
        work = Workload("huge values", axis, 100 * breadth, 20 * breadth + 128, 128 * breadth * is_by_rows)
        sparse = SparseCost(8, 128) if is_sparse else None
        return (
            self.by_rows(work, 0, sparse) if is_by_rows else self.sweep(replace(work, shared_bytes=8 * breadth), sparse)
        )

    def coefficients(self, fitted: int, central: float) -> Sweep:
        """For `fitted` targets at a time. Lazy ones come with all targets, and leave room for whatever uses them."""
        n, targets = self.x.shape[ROWS], self.shape[2] if self.is_lazy else fitted
        work = Workload(
            "the coefficients",
            COLUMNS,
            line_flops=n * (4 * targets + 50),
            tile_line_bytes=8 * n + 128,
            result_bytes=16 * n * fitted,
            # A constant column also gives its index.
            result_line_bytes=64 * targets if self.is_lazy else 8 * targets + 8,
            shared_bytes=8 * n * (targets if self.resources.is_cluster else fitted),
            # Each block of targets, and each refinement, notes the constant columns at a bit each.
            central_bytes=central + self.shape[1] / 8 * (self.shape[2] / fitted + 2),
        )
        # Lazy coefficients are watched by checksums of dense tiles.
        sparse = SparseCost(2 * targets + 8, 256 + 24 * targets, 24 * n * targets)
        return self.sweep(work, None if self.is_lazy else sparse)
