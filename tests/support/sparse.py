"""Sparse problems, and the ways in which users keep them."""

import dask.array as da
import numpy as np
import scipy.sparse as sp
import zarr


def sparse_problem(n, p, density=0.03, targets=2, seed=0):
    """Dense x with mostly zeros, positive so that the means matter, and y."""
    random = np.random.default_rng(seed)
    x = (random.random((n, p)) < density) * (1 + random.random((n, p)))
    return x, x @ random.standard_normal((p, targets)) + random.standard_normal((n, targets)) + 5.0


def write_group(path, matrix, chunk=97, zarr_format=3, **replaced):
    """As AnnData writes CSR and CSC."""
    attributes = {"encoding-type": f"{matrix.format}_matrix", "encoding-version": "0.1.0", "shape": list(matrix.shape)}
    group = zarr.create_group(path, attributes=attributes, zarr_format=zarr_format)
    for key in ("data", "indices", "indptr"):
        values = replaced.get(key, getattr(matrix, key))
        group.create_array(key, data=values, chunks=(chunk,), config={"write_empty_chunks": True})
    return str(path)


def scrambled(x):
    """CSR with unsorted indices, each value in two halves, and an explicit zero in every row."""
    rows, columns = np.nonzero(x)
    values = np.concatenate([x[rows, columns] / 2] * 2 + [np.zeros(len(x))])
    rows, columns = np.concatenate([rows, rows, np.arange(len(x))]), np.concatenate([columns, columns, [1] * len(x)])
    order = np.lexsort([np.random.default_rng(0).random(len(rows)), rows])
    return sp.csr_array((values[order], columns[order], rows[order].searchsorted(np.arange(len(x) + 1))), x.shape)


def in_blocks(x, chunks, form=sp.csr_array):
    return da.from_array(x, chunks).map_blocks(form, meta=form((0, 0), dtype=x.dtype))


# Each takes dense values and a free path.
KEPT_AS = {
    "csr": lambda x, path: sp.csr_array(x),
    "csc": lambda x, path: sp.csc_matrix(x),
    "scrambled": lambda x, path: scrambled(x),
    "scrambled csc": lambda x, path: scrambled(x.T).T,
    "csr store": lambda x, path: write_group(path, scrambled(x), 700),
    "csc store": lambda x, path: write_group(path, sp.csc_array(x), 700, zarr_format=2),
    "dask": lambda x, path: in_blocks(x, (len(x) // 3 + 1, -1)),
    "dask grid": lambda x, path: in_blocks(x, (len(x) // 2 + 1, x.shape[1] // 2 + 1), sp.csc_matrix),
}
