"""The Dask client that the flags ask for."""

import json
import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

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
    import dask
    import distributed  # noqa: F401  Importing it sets the level of its log.
    import scipy.linalg  # noqa: F401

    # A fault of the cluster becomes one error of ours. Dask would log its own tracebacks as well.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        if workers is not None:
            with _interrupts_held():
                scheduler = stack.enter_context(_local_cluster(workers)).scheduler_address
        elif scheduler_file is not None:
            scheduler = _address_in(scheduler_file)
        client = stack.enter_context(_client(scheduler))
        with dask.config.set(scheduler=client.get):
            yield


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A terminal sends Ctrl-C to the workers too. Those that start in here never get it, and are closed in order."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    # Starting the tracker clears the mask.
    resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _local_cluster(workers: int) -> Any:
    from dask.system import CPU_COUNT
    from distributed import LocalCluster

    sizes = {"n_workers": workers, "threads_per_worker": max(CPU_COUNT // workers, 1)}
    # Even with no dashboard the scheduler serves HTTP, and warns if its usual port is taken.
    no_dashboard = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    return LocalCluster(host="127.0.0.1", processes=True, silence_logs=logging.CRITICAL, **sizes, **no_dashboard)


def _address_in(scheduler_file: str) -> str:
    """Dask's own reader waits for ever for a file that is absent."""
    try:
        return str(json.loads(Path(scheduler_file).read_bytes())["address"])
    except FileNotFoundError:
        raise PathNotFoundError(
            f"The scheduler file {scheduler_file} does not exist. Start the scheduler first."
        ) from None
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(
            f"{scheduler_file} holds no scheduler's address. `dask scheduler --scheduler-file` writes such a file."
        ) from None


def _client(address: str | None) -> Any:
    from distributed import Client

    from ridgedask.sources.failures import describe, redacted

    if not address:
        raise InputError("--scheduler takes an address, such as tcp://127.0.0.1:8786.")
    try:
        # A default client that fails to connect stays the default.
        return Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ClusterError(f"Cannot reach the Dask scheduler at {redacted(address)}. {describe(error)}") from None
