"""From a sparse matrix, in memory, in a Dask array or in a zarr group, to a source."""

from typing import Any

import zarr

from ridgedask.errors import InputTypeError
from ridgedask.sources.base import Source


def sparse_source(value: Any, role: str, name: str, missing_chunks: str) -> Source | None:
    """None unless `value` is sparse. `name` is its path, if it was given by one."""
    if isinstance(value, zarr.Group) and "encoding-type" in value.attrs:
        raise InputTypeError(f"{name} is a sparse matrix, and sparse input is not supported. Store it densely.")
    return None
