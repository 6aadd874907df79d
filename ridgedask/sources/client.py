"""Which cluster is in use."""

import dask.base
from distributed import Client


def active_client() -> Client | None:
    """The Client that Dask itself would use."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if isinstance(client, Client) else None
