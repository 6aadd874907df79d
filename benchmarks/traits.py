"""Seventeen traits that each lack a different tenth of the samples, beside the same traits with no gaps."""

import sys

import numpy as np
import zarr

import ridgedask as rd
from benchmarks import data
from benchmarks.answers import TOLERANCE, chunks_of
from benchmarks.harness import MIB, arguments, compare, line_up, print_table

TRAITS, ABSENT = 17, 0.1
CASES = {
    "wide": data.Workload((1_800, 50_000), (1_800, 2_000), targets=TRAITS),
    "tall": data.Workload((1_000_000, 64), (65_536, 64), targets=TRAITS),
}


def traits_of(folder, absent):
    y = zarr.open_array(folder / "y", mode="r")[:].astype(np.float64)
    return np.where(np.random.default_rng(0).random(y.shape) < absent, np.nan, y)


def fit(folder, absent):
    model, y = rd.Ridge(1000.0, missing="mean"), traits_of(folder, absent)
    return lambda: model.fit(folder / "X", y)


def relative_gradient(folder, result, absent):
    """The largest |Xᵀ(y - Xw - b) - alpha w| / |Xᵀ(y - mean)| of a trait, on its own rows."""
    residuals = np.tile(traits_of(folder, absent), 2)  # The second copy stays as it is, for the scale.
    for rows, columns, values, _ in chunks_of(folder):
        residuals[rows, :TRAITS] -= values @ result.coef.T[columns]
    residuals = np.nan_to_num(residuals - np.nanmean(residuals, axis=0))
    products = np.hstack([-result.alpha * result.coef.T, np.zeros(result.coef.T.shape)])
    for rows, columns, values, _ in chunks_of(folder):
        products[columns] += values.T @ residuals[rows]
    gradients, scales = np.linalg.norm(products, axis=0).reshape(2, TRAITS)
    return (gradients / scales).max()


def run(name, options):
    workload, rows = CASES[name].toy() if options.toy else CASES[name], []
    contenders = line_up(("traits.fit", {"absent": ABSENT}), {"no gaps": ("traits.fit", {"absent": 0.0})}, options)
    with data.scratch(2 * workload.size) as folder:
        data.write(folder, workload)
        results = compare(folder, contenders, options.repeats)
        for label, each in results.items():
            gradient = relative_gradient(folder, each, contenders[label][1]["absent"])
            if not gradient <= TOLERANCE:
                sys.exit(f"The answer of {label} fails its check.")
            ratio = each.seconds / next(iter(results.values())).seconds
            rows.append([label, each.timing, f"{ratio:.3g}", each.peak // MIB, each.passes, f"{gradient:.0e}"])
    header = ["", "seconds", "over the first", "peak MiB", "passes", "gradient"]
    print_table(f"{name}: {workload.shape[0]:,} x {workload.shape[1]:,}", header, rows)


if __name__ == "__main__":
    options = arguments(__doc__, CASES, has_rivals=True)
    for name in options.only:
        run(name, options)
