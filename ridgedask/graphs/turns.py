"""Tasks take turns in each process. Dask's own restrictions on workers would turn off its queuing."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ridgedask.linalg.threads import blas_threads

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

    Tasks at another pace wait, since they have divided the memory in another way, and BLAS has one thread count.
    """
    # Bad values are found in the small result, and only then sought in the tile.
    with _slot((concurrency, threads)), blas_threads(threads), np.errstate(all="ignore"):
        yield
