"""From a sparse matrix, in memory, in a Dask array or in a zarr group, to a source."""

from typing import Any

import dask.array as da
import zarr
from scipy.sparse import issparse

from ridgedask.errors import InputError
from ridgedask.sources.base import Source
from ridgedask.sources.encodings import SPARSE_MATRICES
from ridgedask.sources.lazy import with_known_sizes
from ridgedask.sources.redaction import redacted
from ridgedask.sources.sparse.lazy import SparseDaskSource
from ridgedask.sources.sparse.memory import SparseMemorySource, compressed
from ridgedask.sources.sparse.stored import SparseZarrSource
from ridgedask.sources.views import Transposed


def sparse_source(value: Any, role: str, name: str, missing_chunks: str) -> Source | None:
    """None unless `value` is sparse. `name` is its path, if it was given by one."""
    if isinstance(value, zarr.Group) and value.attrs.get("encoding-type") in SPARSE_MATRICES:
        is_transposed = value.attrs["encoding-type"] == "csc_matrix"
        name = name or redacted(value.store_path).removeprefix("file://")
        source: Source = SparseZarrSource(value, is_transposed, name, missing_chunks)
        return Transposed(source) if is_transposed else source
    if isinstance(value, da.Array) and issparse(value._meta):
        if value.ndim != 2:
            raise InputError(f"{role} has shape {value.shape}, but a Dask array of sparse blocks must be 2-D.")
        return SparseDaskSource(with_known_sizes(value), "a Dask array of sparse blocks", missing_chunks)
    return _in_memory(value, role) if issparse(value) else None


def _in_memory(value: Any, role: str) -> Source:
    if value.ndim > 2:
        raise InputError(f"{role} has shape {value.shape}, but it must have one or two dimensions.")
    matrix, is_transposed = compressed(value.tocoo().reshape(-1, 1) if value.ndim == 1 else value, role)
    source: Source = SparseMemorySource(matrix)
    source.name, source.is_vector = "a sparse matrix in memory", value.ndim == 1
    return Transposed(source) if is_transposed else source
