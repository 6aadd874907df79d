"""BLAS thread limits that may overlap in time, and threads of our own in place of BLAS's."""

import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded before the controller looks.
from threadpoolctl import ThreadpoolController

# Threaded OpenBLAS crashes in symmetric products and factorisations from about 16,000 columns.
LARGEST_THREADED = 8192

T = TypeVar("T")

_lock = threading.Lock()
_requests: list[int] = []
_original: list[int] = []


@cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _apply() -> None:
    for library, original in zip(_libraries(), _original, strict=True):
        # For OpenBLAS, threadpoolctl heeds only the thread that set a limit first. Another may be last to leave.
        disown = getattr(library, "clear_controlling_thread", lambda force: None)
        disown(force=True)
        library.set_num_threads(min(_requests, default=original))
        disown(force=True)


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Run BLAS on at most `count` threads.

    The limit is process-wide, so the smallest open request holds and the last to close restores.
    """
    with _lock:
        if not _requests:
            _original[:] = [library.get_num_threads() for library in _libraries()]
        _requests.append(count)
        _apply()
    try:
        yield
    finally:
        with _lock:
            _requests.remove(count)
            _apply()


def allowed() -> int:
    """The threads that the running task may use for work of its own, in place of BLAS's."""
    with _lock:
        return min(_requests, default=1)


def side_by_side(calls: Sequence[Callable[[], T]], count: int, threads: int | None = None) -> list[T]:
    """The results of `calls`, of which `count` run at a time, and divide any `threads` of BLAS among them.

    That beats threaded BLAS where NumPy's calls alternate with SciPy's: each has a BLAS whose idle threads spin.
    """
    if count <= 1:
        return [call() for call in calls]
    with blas_threads(threads // count) if threads else nullcontext(), ThreadPoolExecutor(count) as pool:
        return list(pool.map(operator.call, calls))


def threads_safe_for(size: int) -> AbstractContextManager[None]:
    """Guard a LAPACK call on a size x size matrix that cannot be made in parts."""
    return blas_threads(1) if size > LARGEST_THREADED else nullcontext()
