"""Run contenders on a workload, check their answers without the library, and print them side by side."""

import sys

import numpy as np
import zarr

from benchmarks import data
from benchmarks.harness import MIB, compare, floor_contenders, print_table, take_floor

# The accuracy that the library promises.
TOLERANCE = 1e-8
CHECKED_TARGETS = 8


def chunks_of(folder):
    """X in pieces: the rows, the columns, the values in float64, and the columns' penalty factors."""
    x = zarr.open_array(folder / "X", mode="r")
    steps = [chunk * max(least // chunk, 1) for chunk, least in zip(x.chunks, (4096, 512), strict=True)]
    for rows, columns in data.windows(x.shape, steps):
        yield rows, columns, x[rows, columns].astype(np.float64), 1.0


def genotypes_of(folder, standardize=False):
    """As `chunks_of`, with the alleles summed and each gap filled by its variant's mean."""
    x = zarr.open_array(folder / "X", mode="r")
    for strip, _ in data.windows((x.shape[0], 1), (x.chunks[0], 1)):
        calls = x[strip]
        if calls.ndim == 3:
            calls = np.where((calls[..., 0] | calls[..., 1]) < 0, np.int8(-1), calls[..., 0] + calls[..., 1])
        for part, _ in data.windows((len(calls), 1), (max(2**18 // x.shape[1], 1), 1)):
            values, gaps = calls[part].astype(np.float64), np.nonzero(calls[part] < 0)
            absent = np.bincount(gaps[0], minlength=len(values))
            values[gaps] = ((values.sum(axis=1) + absent) / (x.shape[1] - absent))[gaps[0]]
            columns = slice(strip.start + part.start, strip.start + part.start + len(values))
            yield slice(None), columns, values.T, values.var(axis=1)[:, None] if standardize else 1.0


def relative_gradients(folder, pieces, fits):
    """For each of `fits`, the largest |Xᵀ(y - Xw - b) - alpha w| / |Xᵀ(y - mean)| of its first targets."""
    y = zarr.open_array(folder / "y", mode="r")
    y = (y[:][:, None] if y.ndim == 1 else y[:, :CHECKED_TARGETS]).astype(np.float64)
    coef = np.hstack([each.coef[: y.shape[1]].T for each in fits])
    alphas = np.hstack([np.resize(each.alpha, y.shape[1]) for each in fits])
    residuals = np.tile(y, len(fits) + 1)  # The last copy stays as it is, for the scale.
    for rows, columns, values, _ in pieces(folder):
        residuals[rows, : len(alphas)] -= values @ coef[columns]
    residuals -= residuals.mean(axis=0)
    products, factors = np.zeros((len(coef), residuals.shape[1])), np.empty((len(coef), 1))
    for rows, columns, values, factors[columns] in pieces(folder):
        products[columns] += values.T @ residuals[rows]
    products[:, : len(alphas)] -= alphas * factors * coef
    norms = np.linalg.norm(products, axis=0).reshape(-1, y.shape[1])
    return (norms[:-1] / norms[-1]).max(axis=1)


def contest(title, workload, contenders, options, write=data.write, pieces=chunks_of, has_floor=False, agreeing=()):
    """Exits if a fit by any version of ridgedask is wrong, or differs from one of the `agreeing` peers'."""
    workload = workload.toy() if options.toy else workload
    with data.scratch(2 * workload.size) as folder:
        write(folder, workload)
        results = compare(folder, contenders | (floor_contenders(options) if has_floor else {}), options.repeats)
        fits = {label: each for label, each in results.items() if each.passes}
        gradients = dict(zip(fits, relative_gradients(folder, pieces, fits.values()) if fits else (), strict=True))
    floor = take_floor(results, workload, options) if has_floor else None
    first, rows = next(iter(results.values())), []
    # A contender at another alpha has other coefficients.
    gaps = {
        label: each.error(first)
        for label, each in results.items()
        if each is not first and each.coef is not None and each.alpha in (None, first.alpha)
    }
    for label, each in results.items():
        checks = (f"{found[label]:.0e}" if label in found else "" for found in (gradients, gaps))
        ratio = f"{each.seconds / first.seconds:.3g}"
        rows.append([label, each.timing, ratio, each.peak // MIB, each.passes or "", *checks])
    if floor:
        label, seconds = floor
        rows.append([label, f"{seconds:.3g}", f"1 / {first.seconds / seconds:.2f}", *[""] * 4])
    header = ["", "seconds", "over the first", "peak MiB", "passes", "gradient", "differs from the first by"]
    print_table(f"{title}: {workload.shape[0]:,} x {workload.shape[1]:,}", header, rows)
    wrong = [label for label, each in gradients.items() if not each <= TOLERANCE]
    wrong += [label for label in agreeing if label in results and not gaps.get(label, np.inf) <= TOLERANCE]
    if wrong:
        sys.exit(f"These answers fail their check: {', '.join(wrong)}.")
