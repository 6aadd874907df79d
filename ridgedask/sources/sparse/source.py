"""What the sparse sources in memory and in stores share."""

import math
from typing import Literal

import numpy as np

from ridgedask.planning.layout import ROWS, Layout, Nonzeros, regular_edges
from ridgedask.sources.base import Source
from ridgedask.sources.sparse.compressed import Compressed
from ridgedask.sources.sparse.reading import PIECE_BYTES

# Seen as a Dask array, the matrix has dense blocks of about this size, unless that makes too many.
BLOCK_BYTES, MOST_BLOCKS = 2 * 2**20, 2**15


class CompressedSource(Source):
    """A CSR matrix. A reader of it holds `held` bytes of stored chunks, each of about `chunk_rows` rows."""

    def __init__(self, matrix: Compressed, access: Literal["memory", "store"], held: int, chunk_rows: int) -> None:
        self.name, self.dtype, self.matrix = matrix.name, matrix.dtype, matrix
        (n, p), itemsize = matrix.shape, self.dtype.itemsize
        step = max(BLOCK_BYTES // max(p * itemsize, 1), math.ceil(n / MOST_BLOCKS))
        edges, chunk_shape = (regular_edges(n, step), np.array([0, p])), (chunk_rows, p * bool(chunk_rows))
        held += PIECE_BYTES * min(matrix.stored + n, 2**14) // 2**14
        value_bytes = matrix.data.dtype.itemsize + matrix.indices.dtype.itemsize
        nonzeros = Nonzeros(matrix.stored, value_bytes, None if matrix.is_sorted else ROWS)
        self.layout = Layout(edges, itemsize, access, chunk_shape, sparse_bytes=held).offering(nonzeros)
