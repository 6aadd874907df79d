"""Banded ridge beside himalaya on the same candidates, and with 50,000 targets on one worker and on two.

himalaya takes most of a minute for each candidate of the tall case. `--peer-candidates 3 --repeats 1` shortens that.
"""

import sys
import warnings
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import zarr
from sklearn.model_selection import KFold

import ridgedask as rd
from benchmarks import data
from benchmarks.answers import CHECKED_TARGETS, TOLERANCE
from benchmarks.cluster import watched, workers
from benchmarks.harness import MIB, OURS, arguments, compare, memory, print_table

LIMIT, LEAN_LIMIT = "2GiB", "224MiB"


@dataclass(frozen=True)
class Case:
    """`decades` are the ends of the grid of 20 alphas. `batches` are himalaya's alphas and targets at a time.

    Larger batches made it no faster, and took nearly three times the memory.
    """

    rows: int
    widths: tuple[int, ...]
    targets: int
    folds: int
    candidates: int
    decades: tuple[int, int]
    batches: tuple[int, int] = (0, 0)

    @property
    def alphas(self):
        return np.logspace(*self.decades, 20)

    @property
    def bands(self):
        return np.repeat(np.arange(len(self.widths)), self.widths)

    @property
    def weights(self):
        """As himalaya draws them: equal, and then from Dirichlet distributions of concentration 1 and 0.1 in turn."""
        random, bands = np.random.default_rng(0), len(self.widths)
        drawn = [random.dirichlet([1.0 if each % 2 else 0.1] * bands) for each in range(1, self.candidates)]
        return np.array([np.full(bands, 1 / bands), *drawn])

    def toy(self):
        widths = tuple(each // (100 if sum(self.widths) > self.rows else 32) for each in self.widths)
        return replace(self, rows=60, widths=widths, targets=20, candidates=3)


TALL = Case(5_000, (256, 128, 128), 2_000, 5, 20, (-1, 7), (5, 500))
CASES = {
    "tall": TALL,
    # The grid of himalaya's tutorials.
    "wide": Case(1_800, (6_000, 10_000), 2_000, 6, 10, (1, 20), (5, 500)),
    "many-targets": replace(TALL, targets=50_000, candidates=3),
}


def write(folder, case):
    """Each band has factors of its own. Targets differ in how much they depend on each band, and in their noise."""
    random, n = np.random.default_rng(0), case.rows
    normal = partial(random.standard_normal, dtype=np.float32)
    x = np.hstack([normal((n, data.FACTORS)) @ normal((data.FACTORS, p)) + normal((n, p)) + 3 for p in case.widths])
    zarr.create_array(folder / "X", data=x, chunks=(1000, min(x.shape[1], 4000)))
    y = zarr.create_array(folder / "y", shape=(n, case.targets), chunks=(1000, 1000), dtype="f4")
    for _, targets in data.windows(y.shape, (n, 1000)):
        count = len(range(case.targets)[targets])
        shares = random.dirichlet([0.5] * len(case.widths), count).T / np.array(case.widths)[:, None]
        coef = normal((x.shape[1], count)) * np.sqrt(shares[case.bands], dtype=np.float32)
        y[:, targets] = x @ coef + normal((n, count)) * np.geomspace(1, 10, count, dtype=np.float32)


def _loaded(folder, dtype="float64"):
    return [zarr.open_array(folder / name, mode="r")[:].astype(dtype) for name in "Xy"]


def _model(case, **options):
    warnings.simplefilter("ignore", rd.GridEdgeWarning)
    return rd.BandedRidgeCV(
        case.alphas, bands=case.bands, candidates=case.weights, cv=case.folds, progress=False, **options
    )


def ours(folder, case, limit=None):
    model, (x, y) = _model(Case(**case), memory_limit=limit), _loaded(folder)
    return lambda: model.fit(x, y).coef_


def himalaya(folder, case, dtype):
    """By the SVD of X for tall data, and by the eigenvalues of the kernels for wide, as it recommends."""
    from himalaya.kernel_ridge import solve_multiple_kernel_ridge_random_search
    from himalaya.ridge import solve_group_ridge_random_search

    case, (x, y) = Case(**case), _loaded(folder, dtype)
    blocks = [np.ascontiguousarray(each) for each in np.hsplit(x, np.cumsum(case.widths)[:-1])]
    options = {"n_iter": case.weights, "alphas": case.alphas, "cv": case.folds, "fit_intercept": True}
    options |= {"n_alphas_batch": case.batches[0], "n_targets_batch": case.batches[1], "progress_bar": False}

    def by_kernels():
        centred = [each - each.mean(axis=0) for each in blocks]
        kernels = np.stack([each @ each.T for each in centred])
        deltas, dual, *_ = solve_multiple_kernel_ridge_random_search(kernels, y, return_weights="dual", **options)
        return np.vstack([each.T @ dual * np.exp(delta) for each, delta in zip(centred, deltas, strict=True)]).T

    def by_features():
        return solve_group_ridge_random_search(blocks, y, return_weights=True, **options)[1].T

    return by_kernels if x.shape[1] > len(x) else by_features


def _path(x, y, alphas):
    """The coefficients (alphas, p, t) of centred x and y."""
    is_wide = x.shape[1] > len(x)
    spectrum, vectors = np.linalg.eigh(x @ x.T if is_wide else x.T @ x)
    solutions = vectors @ (vectors.T @ (y if is_wide else x.T @ y) / (spectrum[:, None] + alphas[:, None, None]))
    return x.T @ solutions if is_wide else solutions


def brute_force_error(folder, case, coef):
    """The worst relative error of a few targets, for which the whole search is repeated in NumPy."""
    checked = np.linspace(0, case.targets - 1, CHECKED_TARGETS).astype(int)
    x, y = (zarr.open_array(folder / name, mode="r") for name in "Xy")
    x, y, errors, fits = x[:].astype(float), y.oindex[:, checked].astype(float), [], []
    for roots in np.sqrt(case.weights)[:, case.bands]:
        z, error = x * roots, 0.0
        for train, test in KFold(case.folds).split(x):
            own_z, own_y = z - z[train].mean(axis=0), y - y[train].mean(axis=0)
            error += np.square(own_y[test] - own_z[test] @ _path(own_z[train], own_y[train], case.alphas)).mean(axis=1)
        errors.append(error)
        fits.append(roots[:, None] * _path(z - z.mean(axis=0), y - y.mean(axis=0), case.alphas))
    expected = np.vstack(fits)[np.vstack(errors).argmin(axis=0), :, np.arange(len(checked))]
    return _gaps(coef[checked], expected).max()


def _gaps(coef, expected):
    """For each target. One with no signal has coefficients of almost 0, at any of several alphas that tie."""
    norms = np.linalg.norm(expected, axis=1)
    return np.linalg.norm(coef - expected, axis=1) / np.maximum(norms, np.median(norms))


def beside_himalaya(name, case, folder, options):
    """Returns the error of our answer."""
    fewer = replace(case, candidates=min(int(options.peer_candidates) or case.candidates, case.candidates))
    contenders = {OURS: ("banded.ours", {"case": vars(fewer)})}
    if name == "tall":  # A limit takes the targets in blocks, as himalaya's batches do.
        contenders[f"{OURS}, a limit of {LEAN_LIMIT}"] = "banded.ours", {"case": vars(fewer), "limit": LEAN_LIMIT}
    for dtype in () if options.no_peers else ("float64", "float32") if name == "wide" else ("float64",):
        contenders[f"himalaya, {dtype}"] = "banded.himalaya", {"case": vars(fewer), "dtype": dtype}
    if fewer != case:
        contenders[f"{OURS}, all {case.candidates} candidates"] = "banded.ours", {"case": vars(case)}
    results, rows = compare(folder, contenders, options.repeats), []
    first = results[OURS]
    gaps = {
        label: _gaps(each.coef, first.coef)
        for label, each in results.items()
        if "himalaya" in label or "limit" in label
    }
    for label, each in results.items():
        gap = f"{np.median(gaps[label]):.0e} (at most {gaps[label].max():.0e})" if label in gaps else ""
        ratios = f"{each.seconds / first.seconds:.3g}", each.peak // MIB, f"{each.peak / max(first.peak, 1):.2g}"
        rows.append([label, each.timing, *ratios, gap])
    title = f"{name}: {case.rows:,} x {sum(case.widths):,}, {case.targets:,} targets, {fewer.candidates} candidates"
    print_table(title, ["", "seconds", "over ours", "peak MiB", "over ours", "a target's coefficients differ by"], rows)
    return brute_force_error(folder, fewer, first.coef) if options.no_peers else gaps["himalaya, float64"].max()


def on_workers(name, case, folder, options):
    """One run on each cluster. Returns the error of the answers."""
    rows, seconds, errors = [], {}, []
    for count in (1, 2):
        with workers(LIMIT, folder, count) as client:
            client.run(lambda: __import__("ridgedask.methods.banded") and None)
            model = _model(case, memory_limit=LIMIT)
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            before = memory("VmRSS")
            seconds[count], peak, spilled, restarts = watched(client, partial(model.fit, folder / "X", folder / "y"))
            peaks = (memory("VmHWM") - before) // MIB, peak // MIB, spilled // MIB
        errors.append(brute_force_error(folder, case, model.coef_))
        timing = f"{seconds[count]:.3g}", f"{seconds[1] / seconds[count]:.2f}"
        rows.append([count, *timing, *peaks, restarts, model.report_.passes, f"{errors[-1]:.0e}"])
    header = ["workers", "seconds", "speed-up", "client's MiB", "a worker's", "spilled", "restarts", "passes", "error"]
    print_table(
        f"{name}: {case.targets:,} targets from zarr, {case.candidates} candidates, a limit of {LIMIT}", header, rows
    )
    return max(errors)


if __name__ == "__main__":
    fewer = 0, "compare with himalaya on only this many of the candidates"
    options, wrong = arguments(__doc__, CASES, has_rivals=True, peer_candidates=fewer), []
    for name in options.only:
        case = CASES[name].toy() if options.toy else CASES[name]
        with data.scratch(
            4 * case.rows * (case.targets + sum(case.widths)) + 8 * case.targets * sum(case.widths)
        ) as folder:
            write(folder, case)
            error = (on_workers if name == "many-targets" else beside_himalaya)(name, case, folder, options)
        if not error <= TOLERANCE:
            wrong.append(name)
    if wrong:
        sys.exit(f"These answers fail their check: {', '.join(wrong)}.")
