"""The Dask client that the flags ask for."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from ridgedask.errors import ClusterError, InputError, PathNotFoundError


@contextmanager
def connected(scheduler: str | None, scheduler_file: str | None, workers: int | None) -> Iterator[None]:
    chosen = sum(each is not None for each in (scheduler, scheduler_file, workers))
    if chosen > 1:
        raise InputError("Give only one of --scheduler, --scheduler-file and --workers.")
    if not chosen:
        yield
        return
    # BLAS must load first: starting workers sets its thread variables to 1 in this process too.
    import scipy.linalg  # noqa: F401
    from dask.system import CPU_COUNT
    from distributed import Client, LocalCluster

    from ridgedask.sources.locations import describe, redacted

    if workers is not None:
        sizes = {"n_workers": workers, "threads_per_worker": max(CPU_COUNT // workers, 1)}
        quiet = {"dashboard_address": None, "silence_logs": logging.CRITICAL}
        with LocalCluster(host="127.0.0.1", processes=True, **sizes, **quiet) as cluster, Client(cluster):
            yield
        return
    if scheduler_file is not None and not os.path.isfile(scheduler_file):
        raise PathNotFoundError(f"The scheduler file {scheduler_file} does not exist. Start the scheduler first.")
    try:
        client = Client(scheduler, scheduler_file=scheduler_file)
    except (OSError, ValueError) as error:
        where = redacted(scheduler or scheduler_file)
        raise ClusterError(f"Cannot reach the Dask scheduler at {where}. {describe(error)}") from None
    with client:
        yield
