"""BLAS thread limits that may overlap in time."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache

import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded before the controller looks.
from threadpoolctl import ThreadpoolController

# Threaded OpenBLAS crashes in symmetric products and factorisations from about 16,000 columns.
LARGEST_THREADED = 8192

_lock = threading.Lock()
_requests: list[int] = []
_restore = ExitStack()


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _apply(previous: int | None) -> None:
    if not _requests:
        _restore.close()
    elif previous is None:
        _restore.enter_context(_controller().limit(limits=min(_requests)))
    elif min(_requests) != previous:
        _controller().limit(limits=min(_requests))


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Run BLAS on at most `count` threads.

    The limit is process-wide, so the smallest open request holds and the last to close restores.
    """
    with _lock:
        previous = min(_requests, default=None)
        _requests.append(count)
        _apply(previous)
    try:
        yield
    finally:
        with _lock:
            previous = min(_requests)
            _requests.remove(count)
            _apply(previous)


def threads_safe_for(size: int) -> AbstractContextManager[None]:
    """Guard a LAPACK call on a size x size matrix that cannot be cut into tiles."""
    return blas_threads(1) if size > LARGEST_THREADED else nullcontext()
