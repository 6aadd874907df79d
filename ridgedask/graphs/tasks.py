"""What one task does: wait for its turn, read a run a panel at a time, and feed it to an accumulator in slabs."""

import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

import ridgedask
from ridgedask.errors import ClusterError, InputError
from ridgedask.linalg.blas import spans
from ridgedask.linalg.sparse import Sparse
from ridgedask.linalg.threads import blas_threads
from ridgedask.model import Array
from ridgedask.planning.layout import ROWS, between, shifted
from ridgedask.sources.base import Reader, spans_holding
from ridgedask.sources.buffers import LARGE_BYTES, reusing
from ridgedask.sources.dataset import refuse_non_finite
from ridgedask.sources.log import Logged, ReadLog, collecting, logged, record
from ridgedask.sources.views.lags import sharing_reads
from ridgedask.sources.views.transformed import FilledReader

_thread = threading.local()
Start = Callable[[slice], Any]


class Accumulator(Protocol):
    """What a task feeds its slabs to.

    By rows it calls `add(slab, *companions)`, and by columns `add(slab, first_column, *companions)`. Each companion,
    such as y or the weights, is cut to the slab's lines. Sparse slabs hold NaN only if it has a true `takes_gaps`.
    """

    add: Callable[..., None]

    def is_finite(self) -> bool: ...

    def result(self) -> Any: ...


@dataclass(frozen=True)
class Run:
    """The lines between `panels`, each `breadth` values long, and how to share the process."""

    axis: int
    panels: Array
    breadth: int
    slab: int
    concurrency: int
    blas_threads: int
    # The most non-zeros in a slab, if the slabs are sparse.
    nonzeros: int = 0
    version: str = field(default_factory=lambda: ridgedask.__version__)

    def window(self, lines: slice) -> tuple[slice, slice]:
        across = slice(0, self.breadth)
        return (lines, across) if self.axis == ROWS else (across, lines)

    @property
    def lines(self) -> slice:
        return slice(int(self.panels[0]), int(self.panels[-1]))


@dataclass(frozen=True)
class Companion:
    """Columns of another array, read for the whole run. `check(block, first_row)` vets and returns them."""

    reader: Reader
    columns: slice
    check: Callable[[Array, int], Array]
    decoding_bytes: float


@dataclass(frozen=True)
class HeldRun:
    """A run's checked slabs, by the first line of their panel.

    Each pass records the panel's log again, so that its fingerprint covers all of X, and shows a change in the rest.
    """

    panels: dict[int, Logged]
    size: int

    def __sizeof__(self) -> int:
        """Dask decides by this where tasks run, and when to spill."""
        return self.size


def start_thread(stop: threading.Event) -> None:
    """For a thread that lasts one wave: its tasks end early once `stop` is set, and hand their buffers on."""
    _thread.stop, _thread.spares = stop, []


def other_version(ours: str, theirs: str, where: str) -> ClusterError:
    return ClusterError(
        f"ridgedask is {ours} here, but {theirs} on {where}. Install the same version everywhere, and restart the "
        "cluster."
    )


def check_version(clients: str) -> None:
    """A worker that joins in mid-fit was not there to be checked."""
    if clients != ridgedask.__version__:
        raise other_version(clients, ridgedask.__version__, f"a worker on {socket.gethostname()}")


@contextmanager
def _in_turn(run: Run) -> Iterator[ReadLog]:
    check_version(run.version)
    with taking_turns(run.concurrency, run.blas_threads), collecting() as log:
        yield log


def sum_of_lags(
    start: Start, run: Run, readers: Sequence[Reader], offsets: Sequence[int], companions: Sequence[Sequence[Companion]]
) -> Logged:
    """One result for a run of stored columns. Each lag has a reader, an offset in X, and its own companions."""
    with _in_turn(run) as log:
        accumulator = start(shifted(run.lines, offsets[0]))
        moved = [replace(run, panels=run.panels + offset) for offset in offsets]
        blocks = [_read_beside(*each) for each in zip(moved, companions, strict=True)]
        for lines in between(run.panels):
            with sharing_reads():
                for own, x, offset, beside in zip(moved, readers, offsets, blocks, strict=True):
                    _add_panel(accumulator, own, x, shifted(lines, offset), beside)
        return Logged(accumulator.result(), log)


def each_lag(start: Start, run: Run, readers: Sequence[Reader], offsets: Sequence[int]) -> Logged:
    """A result for each lag of one panel. An accumulator whose sums are large has `take_over`, to hold them once."""
    results, earlier = [], None
    with _in_turn(run) as log, sharing_reads():
        for x, offset in zip(readers, offsets, strict=True):
            accumulator = start(lines := shifted(run.lines, offset))
            if hasattr(earlier, "take_over"):
                accumulator.take_over(earlier)
            _add_panel(earlier := accumulator, run, x, lines, [])
            results.append(accumulator.result())
        return Logged(results, log)


def _read_beside(run: Run, companions: Sequence[Companion | None]) -> list[Any]:
    return [each and each.check(each.reader.read(run.lines, each.columns), run.lines.start) for each in companions]


def accumulate(start: Start, run: Run, x: Reader, companions: Sequence[Companion | None]) -> Logged:
    with _in_turn(run) as log:
        accumulator, spares = start(run.lines), getattr(_thread, "spares", [])
        # The plan has room to decode X or a companion, but not both.
        if any(each and each.decoding_bytes >= LARGE_BYTES for each in companions):
            spares.clear()
        blocks = _read_beside(run, companions)
        with reusing(spares):
            for lines in between(run.panels):
                _add_panel(accumulator, run, x, lines, blocks)
        return Logged(accumulator.result(), log)


def _dense_slabs(run: Run, x: Reader, lines: slice) -> Iterator[tuple[slice, Array]]:
    if isinstance(x, FilledReader):  # Filling a slab at a time keeps the float64 copy in the cache.
        held = x.holding(*run.window(lines))
        for span in spans(lines.stop - lines.start, run.slab):
            yield shifted(span, lines.start), held.read(*run.window(shifted(span, lines.start)))
        return
    panel = x.read(*run.window(lines))
    for span in spans(lines.stop - lines.start, run.slab):
        yield shifted(span, lines.start), panel[span] if run.axis == ROWS else panel[:, span]


def _sparse_slabs(run: Run, x: Any, lines: slice, takes_gaps: bool) -> Iterator[tuple[slice, Sparse]]:
    """Rows come as CSR, and columns as CSC."""
    for span in spans_holding(x.counts(run.axis, *run.window(lines)), run.nonzeros, run.slab):
        window = run.window(shifted(span, lines.start))
        slab = x.read_sparse(*window).asformat("csr" if run.axis == ROWS else "csc")
        # A sparse product may skip a value, so its result would not show it.
        if not (is_fine := ~np.isinf(slab.data) if takes_gaps else np.isfinite(slab.data)).all():
            entries = slab.tocoo()
            first = int(np.argmin(is_fine))
            row, column = (int(each[first]) + side.start for each, side in zip(entries.coords, window, strict=True))
            refuse_non_finite(entries.data[first].reshape(1, 1), "X", row, column)
        yield window[run.axis], slab
        del slab


def _slabs(run: Run, x: Reader | HeldRun, lines: slice, takes_gaps: bool = False) -> Iterator[tuple[slice, Any]]:
    if not isinstance(x, HeldRun):
        return _sparse_slabs(run, x, lines, takes_gaps) if run.nonzeros else _dense_slabs(run, x, lines)
    record(x.panels[lines.start].log)
    return iter(x.panels[lines.start].value)


def hold(run: Run, x: Reader, most_bytes: float) -> HeldRun | None:
    """None if the slabs take more than `most_bytes`."""
    panels, size = {}, 0
    with taking_turns(run.concurrency, run.blas_threads):
        for lines in between(run.panels):
            with collecting() as log:
                panels[lines.start] = Logged(slabs := [], log)
                for span, slab in _slabs(run, x, lines):
                    arrays = (slab.data, slab.indices, slab.indptr) if run.nonzeros else (slab,)
                    size += sum(each.nbytes for each in arrays)
                    if size > most_bytes:
                        return None
                    # A dense slab may be a view of something larger.
                    slabs.append((span, slab if run.nonzeros else np.array(slab)))
    return HeldRun(panels, size)


def _add_panel(accumulator: Accumulator, run: Run, x: Reader, lines: slice, blocks: list[Any]) -> None:
    stop = getattr(_thread, "stop", None)
    for span, slab in _slabs(run, x, lines, getattr(accumulator, "takes_gaps", False)):
        if stop is not None and stop.is_set():
            raise CancelledError
        beside = (None if block is None else block[shifted(span, -run.lines.start)] for block in blocks)
        if run.axis == ROWS:
            accumulator.add(slab, *beside)
        else:
            accumulator.add(slab, span.start, *beside)
        if not accumulator.is_finite():
            if not run.nonzeros:
                refuse_non_finite(slab, "X", *(each.start for each in run.window(span)))
            raise InputError(
                f"The products of the values near {('row', 'column')[run.axis]} {span.start} overflow or underflow "
                "float64. Rescale the data to between 1e-140 and 1e140."
            )
        del slab


def merge(concurrency: int, threads: int, first: Logged, second: Logged) -> Logged:
    with taking_turns(concurrency, threads):
        return first + second


def read_rows(reader: Reader, rows: slice, columns: slice, digest: Callable[[Array, int], Any]) -> Logged:
    return logged(lambda: digest(reader.read(rows, columns), rows.start))


_changed = threading.Condition()
_waiting: deque[object] = deque()
_running: list[tuple[int, int]] = []


@contextmanager
def _slot(pace: tuple[int, int]) -> Iterator[None]:
    ticket = object()

    def is_next() -> bool:
        return _waiting[0] is ticket and len(_running) < pace[0] and set(_running) <= {pace}

    with _changed:
        _waiting.append(ticket)
        try:
            _changed.wait_for(is_next)
            _running.append(pace)
        finally:
            _waiting.remove(ticket)
            _changed.notify_all()
    try:
        yield
    finally:
        with _changed:
            _running.remove(pace)
            _changed.notify_all()


@contextmanager
def taking_turns(concurrency: int, threads: int) -> Iterator[None]:
    """Run as one of at most `concurrency` tasks, in order of arrival, with `threads` for BLAS.

    Tasks with other such numbers wait, since their plan divides the memory otherwise, and BLAS has one thread count.
    """
    # NumPy need not warn: `is_finite` sees a bad value in the result, and only then is the slab searched for it.
    with _slot((concurrency, threads)), blas_threads(threads), np.errstate(all="ignore"):
        yield
