"""A fit of 2,000,000 x 5,000 at 0.5% density under 1 GiB, beside SciPy's X.T @ X and scikit-learn."""

import sys

import numpy as np
import scipy.linalg
import scipy.sparse
import zarr
from sklearn import linear_model

import ridgedask as rd
from benchmarks import data
from benchmarks.harness import MIB, arguments, compare, line_up, print_table

ALPHA, DENSITY, LIMIT = 1.0, 0.005, "1GiB"
VECTORS = ("data", "indices", "indptr")


def write(folder, n, p):
    """Positive values at uniformly random places, as .npy files and as AnnData's group."""
    random = np.random.default_rng(0)
    x = scipy.sparse.random_array((n, p), density=DENSITY, format="csr", random_state=random)
    np.save(folder / "y.npy", x @ random.standard_normal(p) + random.standard_normal(n) + 3.0)
    group = zarr.create_group(folder / "X", attributes={"encoding-type": "csr_matrix", "shape": [n, p]})
    for key in VECTORS:
        np.save(folder / f"{key}.npy", getattr(x, key))
        group.create_array(key, data=getattr(x, key), chunks=(2**18,))


def load(folder):
    shape = zarr.open_group(folder / "X", mode="r").attrs["shape"]
    vectors = tuple(np.load(folder / f"{key}.npy") for key in VECTORS)
    return scipy.sparse.csr_array(vectors, shape=shape), np.load(folder / "y.npy")


def ours(folder, is_stored):
    x, y = (folder / "X", np.load(folder / "y.npy")) if is_stored else load(folder)
    model = rd.Ridge(ALPHA, memory_limit=LIMIT, progress=False)
    return lambda: model.fit(x, y)


def product(folder):
    x = load(folder)[0]

    def multiply():
        x.T @ x

    return multiply


def scikit_learn(folder):
    x, y = load(folder)
    return lambda: linear_model.Ridge(ALPHA).fit(x, y)


def reference(folder):
    """From SciPy's product. Raw sums lose nothing here, since every column is almost all zeros."""
    x, y = load(folder)
    mean = x.mean(axis=0)
    gram = (x.T @ x).toarray() - len(y) * np.outer(mean, mean) + ALPHA * np.eye(len(mean))
    return scipy.linalg.solve(gram, x.T @ (y - y.mean()), assume_a="pos")


if __name__ == "__main__":
    options = arguments(__doc__, has_rivals=True)
    n, p = (4000, 400) if options.toy else (2_000_000, 5_000)
    peers = {"SciPy's X.T @ X alone": ("sparse.product", {}), "scikit-learn": ("sparse.scikit_learn", {})}
    stored = line_up(("sparse.ours", {"is_stored": True}), {}, options)
    contenders = line_up(("sparse.ours", {"is_stored": False}), peers, options)
    contenders |= {f"{label}, from zarr": each for label, each in stored.items()}
    with data.scratch(24 * DENSITY * n * p) as folder:
        write(folder, n, p)
        results, expected = compare(folder, contenders, options.repeats), reference(folder)
    fits, rows = {label: each for label, each in results.items() if each.coef is not None}, []
    errors = {label: np.linalg.norm(each.coef - expected) / np.linalg.norm(expected) for label, each in fits.items()}
    for label, each in results.items():
        error = f"{errors[label]:.0e}" if label in errors else ""
        rows.append([label, each.timing, f"{each.seconds / results['ridgedask'].seconds:.2f}", each.peak // MIB, error])
    print_table(f"sparse: {n:,} x {p:,}", ["", "seconds", "over ours", "peak MiB", "error"], rows)
    if not all(errors[label] <= 1e-8 for label in fits.keys() - peers.keys()):
        sys.exit("The fit is wrong.")
