"""Which cluster is in use."""

import dask.base
from distributed import Client, Worker, get_worker


def active_client() -> Client | None:
    """The Client that Dask itself would use."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if isinstance(client, Client) else None


def calling_worker() -> Worker | None:
    """The worker that runs the caller, if the caller is a Dask task."""
    try:
        return get_worker()
    except ValueError:
        return None
