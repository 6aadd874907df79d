"""float32 products and float64 refinement, as a bare loop: the best case for that method, with no checks."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.linalg
import zarr
from threadpoolctl import threadpool_limits

from benchmarks.contenders import ALPHA
from benchmarks.data import CORES
from ridgedask.linalg import blas
from ridgedask.sources.opening import open_source


def fit(folder, refinements):
    x, y = open_source(folder / "X", "X"), zarr.open_array(folder / "y", mode="r")[:].astype(np.float64)
    (n, p), reader, y = x.shape, x.standalone_reader(*x.whole), y - y.mean()
    strips = list(blas.spans(n, x.layout.chunk_shape[0]))
    shift = reader.read(strips[0], slice(0, p)).mean(axis=0)

    def on_all_cores(function):
        with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
            return [
                sum(each) for each in zip(*pool.map(function, (strips[i::CORES] for i in range(CORES))), strict=True)
            ]

    def products(own):
        gram, sums, right = np.zeros((p, p), order="F"), np.zeros(p), np.zeros(p)
        for rows in own:
            block, part = reader.read(rows, slice(0, p)) - shift, np.zeros((p, p), np.float32, order="F")
            blas.add_gram(part, block)
            gram += part
            sums += block.sum(axis=0, dtype=np.float64)
            right += y[rows].astype(np.float32) @ block
        return gram, sums, right

    def solve():
        gram, sums, right = on_all_cores(products)
        gram -= np.outer(sums, sums / n)
        gram[np.diag_indices(p)] += ALPHA
        factor = scipy.linalg.cho_factor(gram, lower=True, overwrite_a=True, check_finite=False)
        coef = scipy.linalg.cho_solve(factor, right, check_finite=False)

        def gradient(own):
            total, columns, residuals, tile = np.zeros(p), np.zeros(p), 0.0, np.empty((32, p))
            for rows in own:
                block = reader.read(rows, slice(0, p))
                for span in blas.spans(len(block), len(tile)):
                    values = np.subtract(block[span], shift, out=tile[: span.stop - span.start], dtype=np.float64)
                    residual = y[rows][span] - values @ coef
                    total += residual @ values
                    columns += np.ones(len(values)) @ values
                    residuals += residual.sum()
            return total, columns, residuals

        for _ in range(refinements):
            total, columns, residuals = on_all_cores(gradient)
            coef += scipy.linalg.cho_solve(factor, total - columns * residuals / n - ALPHA * coef, check_finite=False)
        return coef

    return solve
