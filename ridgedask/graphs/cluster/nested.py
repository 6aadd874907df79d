"""Work that is started from inside a Dask task, as by `client.map` or joblib's Dask back end."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from distributed import worker_client

from ridgedask.sources.client import calling_worker

_changed = threading.Condition()
_admitted: list[int] = []


@contextmanager
def _admission(most: int) -> Iterator[None]:
    thread = threading.get_ident()
    with _changed:
        _changed.wait_for(lambda: len({*_admitted, thread}) <= most or thread in _admitted)
        _admitted.append(thread)
    try:
        yield
    finally:
        with _changed:
            _admitted.remove(thread)
            _changed.notify_all()


@contextmanager
def outside_the_pool(may_wait: bool) -> Iterator[None]:
    """Give the calling task's place in the worker's pool of threads to the tasks that it is about to wait for.

    The worker then also starts further callers. So that their memory does not add up, those that `may_wait` go on
    only as many at a time as it has threads.
    """
    if (worker := calling_worker()) is None:
        yield
        return
    with worker_client(), _admission(worker.state.nthreads) if may_wait else nullcontext():
        yield
