"""Conjugate gradients where neither side of X is small, beside scikit-learn and the release's tiles."""

import atexit
import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import scipy.sparse
import zarr
from scipy.sparse.linalg import LinearOperator, cg
from sklearn import linear_model
from sklearn.model_selection import StratifiedKFold

import ridgedask as rd
from benchmarks import data, sparse
from benchmarks.answers import TOLERANCE, chunks_of, relative_gradients
from benchmarks.cluster import watched, workers
from benchmarks.harness import MIB, OURS, RELEASE, arguments, compare, print_table

ALPHA, DRAWS, CLASSES, FOLDS, ALPHAS = 1.0, 60, 20, 5, np.logspace(-1, 2.5, 8)
POPULATIONS, FST = 9, 0.05


def write_group(path, x, times=1):
    """AnnData's group, with the rows of x `times` over."""
    n, p = x.shape
    group = zarr.create_group(path, attributes={"encoding-type": "csr_matrix", "shape": [times * n, p]})
    pointers = np.append(np.add.outer(x.nnz * np.arange(times), x.indptr[:-1]), times * x.nnz)
    group.create_array("indptr", data=pointers, chunks=(2**18,))
    for key in ("data", "indices"):
        stored = group.create_array(key, shape=(times * x.nnz,), dtype=getattr(x, key).dtype, chunks=(2**18,))
        for copy in range(times):
            stored[copy * x.nnz : (copy + 1) * x.nnz] = getattr(x, key)


def write_text(folder, options):
    """TF-IDF of words whose ranks are log-uniform, in the files that `sparse.load` reads. Also labels of 20 classes."""
    (n, p), random = (2000, 1500) if options.toy else (400_000, 300_000), np.random.default_rng(0)
    words = ((p + 1) ** random.random(n * DRAWS)).astype(np.int32) - 1
    x = scipy.sparse.csr_array((np.ones(len(words)), words, DRAWS * np.arange(n + 1, dtype=np.int32)), (n, p))
    x.sum_duplicates()
    x.data *= (1 + np.log((1 + n) / (1 + np.bincount(x.indices, minlength=p))))[x.indices]
    x.data /= np.repeat(np.sqrt(np.add.reduceat(x.data**2, x.indptr[:-1])), np.diff(x.indptr))
    outputs = x @ random.standard_normal((p, CLASSES)) + random.standard_normal((n, CLASSES))
    for name, values in {"y": outputs[:, 0] + 3, "labels": outputs.argmax(axis=1)}.items():
        np.save(folder / f"{name}.npy", values)
    for key in sparse.VECTORS:
        np.save(folder / f"{key}.npy", getattr(x, key))
    write_group(folder / "X", x)
    return x


def reference(x, y, alpha):
    """SciPy's conjugate gradients, run until rounding stops them."""
    (n, p), mean = x.shape, x.mean(axis=0)
    diagonal = np.bincount(x.indices, x.data**2, p) - n * mean**2 + alpha
    system = LinearOperator((p, p), lambda w: x.T @ (x @ w - mean @ w) + alpha * w, dtype=float)
    coef, failed = cg(system, x.T @ (y - y.mean()), rtol=1e-14, M=scipy.sparse.diags_array(1 / diagonal))
    assert not failed
    return coef


def error(coef, expected):
    return np.linalg.norm(coef - expected) / np.linalg.norm(expected)


def ours(folder, solver):
    x, y = sparse.load(folder)
    model = rd.Ridge(ALPHA, solver=solver, progress=False)
    return lambda: model.fit(x, y)


def scikit_learn(folder, tol):
    x, y = sparse.load(folder)
    return lambda: linear_model.Ridge(ALPHA, tol=tol).fit(x, y)


def _solver(options):
    """At full size the choice is left to the library."""
    return "cg" if options.toy else "auto"


def _report(title, results, errors, is_right, last="error"):
    first = next(iter(results.values()))
    rows = [
        [label, each.timing, f"{each.seconds / first.seconds:.3g}", each.peak // MIB, each.passes or "", errors[label]]
        for label, each in results.items()
    ]
    print_table(title, ["", "seconds", "over the first", "peak MiB", "passes", last], rows)
    if not is_right or "cg" not in first.steps:
        sys.exit("The fit is wrong, or was not by conjugate gradients.")


def _beside_scikit_learn(title, folder, solver, tolerances, options):
    peers = {f"scikit-learn, tol={tol:g}": ("iterative.scikit_learn", {"tol": tol}) for tol in tolerances}
    contenders = {OURS: ("iterative.ours", {"solver": solver})} | ({} if options.no_peers else peers)
    results, (x, y) = compare(folder, contenders, options.repeats), sparse.load(folder)
    expected = reference(x, y, ALPHA)
    errors = {label: error(each.coef, expected) for label, each in results.items()}
    shown = {label: f"{each:.0e}" for label, each in errors.items()}
    _report(f"{title}: {x.shape[0]:,} x {x.shape[1]:,}, in memory", results, shown, errors[OURS] <= TOLERANCE)


def text(options):
    with data.scratch(2**30) as folder:
        write_text(folder, options)
        _beside_scikit_learn("text", folder, _solver(options), [1e-10] if options.toy else [1e-10, 4e-9], options)


def tall(options):
    n, p = (4000, 400) if options.toy else (2_000_000, 5_000)
    with data.scratch(24 * sparse.DENSITY * n * p) as folder:
        sparse.write(folder, n, p)
        _beside_scikit_learn("sparse", folder, "cg", [1e-4], options)


def our_search(folder, solver):
    model = rd.RidgeClassifierCV(ALPHAS, cv=FOLDS, solver=solver, memory_limit="2GiB", progress=False)
    labels = np.load(folder / "labels.npy")
    return lambda: model.fit(folder / "X", labels)


def part_of_their_search(folder):
    """One class of one fold, at every alpha. RidgeClassifierCV makes such fits in turn, at the default tolerance."""
    x, labels = sparse.load(folder)[0], np.load(folder / "labels.npy")
    train = next(StratifiedKFold(FOLDS).split(labels, labels))[0]
    x, y = x[train], np.where(labels[train] == 0, 1.0, -1.0)

    def fit():
        for alpha in ALPHAS:
            linear_model.Ridge(alpha).fit(x, y)

    return fit


def classes(options):
    part = f"scikit-learn, 1 of its {CLASSES * FOLDS} classes and folds, without scores or the final fit"
    contenders = {OURS: ("iterative.our_search", {"solver": _solver(options)})}
    contenders |= {} if options.no_peers else {part: ("iterative.part_of_their_search", {})}
    with data.scratch(2**30) as folder:
        x = write_text(folder, options)
        results, labels = compare(folder, contenders, 1), np.load(folder / "labels.npy")
    found = error(results[OURS].coef[-1], reference(x, np.where(labels == CLASSES - 1, 1.0, -1.0), results[OURS].alpha))
    title = f"text from zarr: {CLASSES} classes, {FOLDS} folds and {len(ALPHAS)} alphas, with a limit of 2 GiB"
    _report(title, results, {OURS: f"{found:.0e}", part: ""}, found <= TOLERANCE, "error of one class")
    if part in results:
        whole = CLASSES * FOLDS * results[part].seconds
        print(
            f"\nAll of scikit-learn's folds would take {whole:.0f} s: {whole / results[OURS].seconds:.2f} times ours."
        )


def write_genotypes(folder, side, chunk):
    """Counts from equal populations whose frequencies have drifted apart. Returns the sum of the markers' variances."""
    x = zarr.create_array(folder / "X", shape=(side, side), chunks=(chunk, chunk), dtype="i1")
    population = np.arange(side) % POPULATIONS

    def write_strip(first):
        random = np.random.default_rng(first)
        ancestral = random.uniform(0.05, 0.5, chunk)
        drifted = random.beta(ancestral * (1 / FST - 1), (1 - ancestral) * (1 / FST - 1), (POPULATIONS, chunk))
        levels, effects = (255 * drifted).astype(np.uint8), random.standard_normal(chunk, np.float32)
        signal, sums = np.empty(side), np.zeros((2, chunk))
        for rows, _ in data.windows((side, 1), (chunk, 1)):
            draws = np.frombuffer(random.bytes(2 * chunk**2), np.uint8).reshape(2, chunk, chunk)
            counts = np.add(*(draws < levels[population[rows]]).view("i1"))
            x[rows, first : first + chunk], signal[rows] = counts, counts.astype(np.float32) @ effects
            sums += counts.sum(axis=0, dtype=np.int32), (counts * counts).sum(axis=0, dtype=np.int32)
        return signal, (sums[1] / side - (sums[0] / side) ** 2).sum()

    with ThreadPoolExecutor(data.CORES) as pool:
        signal, alpha = map(sum, zip(*pool.map(write_strip, range(0, side, chunk)), strict=True))
    zarr.create_array(folder / "y", data=signal / np.sqrt(alpha) + np.random.default_rng(side).standard_normal(side))
    return float(alpha)


def on_two_workers(folder, alpha, solver, seconds=0):
    """With `seconds`, the fit is interrupted after that long, and gives nothing."""
    stack, model = ExitStack(), rd.Ridge(alpha, solver=solver, memory_limit="1GiB", progress=False)
    client = stack.enter_context(workers("1GiB", folder))
    atexit.register(stack.close)
    client.run(lambda: __import__("ridgedask").Ridge and None)
    signal.signal(signal.SIGALRM, signal.default_int_handler)

    def fit():
        signal.setitimer(signal.ITIMER_REAL, seconds)
        with suppress(KeyboardInterrupt):
            facts = watched(client, lambda: model.fit(folder / "X", folder / "y"))
            signal.setitimer(signal.ITIMER_REAL, 0)
            (folder / "workers.json").write_text(json.dumps(facts))
            return model

    return fit


def genotypes(options):
    side, chunk = (200, 100) if options.toy else (40_000, 2_000)
    with data.scratch(side**2 * (17 if options.release else 1)) as folder:
        settings = {"alpha": write_genotypes(folder, side, chunk), "solver": _solver(options)}
        results = compare(folder, {OURS: ("iterative.on_two_workers", settings)}, 1)
        _, peak, spilled, restarts = json.loads((folder / "workers.json").read_text())
        if options.release:
            settings |= {"solver": "auto", "seconds": options.stop_at * results[OURS].seconds}
            results |= compare(folder, {RELEASE: ("iterative.on_two_workers", settings, options.release)}, 1)
        done = {label: each for label, each in results.items() if each.passes}
        gradients = dict(zip(done, relative_gradients(folder, chunks_of, done.values()), strict=True))
    shown = {RELEASE: "stopped unfinished, so it takes at least this long"}
    shown |= {label: f"{each:.0e}" for label, each in gradients.items()}
    _report(
        f"genotypes: {side:,} x {side:,}, on two workers of 1 GiB", results, shown, gradients[OURS] < 1e-9, "gradient"
    )
    print(f"\nOur workers peaked at {peak // MIB} MiB, spilled {spilled // MIB} MiB, and restarted {restarts} times.")


def from_a_store(folder, times, solver):
    """The limit leaves no room to keep any of X, so each pass reads all of it."""
    y = np.tile(np.load(folder / "y.npy"), times)
    model = rd.Ridge(times * ALPHA, solver=solver, memory_limit="448MiB", progress=False)
    return lambda: model.fit(folder / ("X" if times == 1 else "longer"), y)


def rows(options):
    """The same rows ten times over, at ten times the alpha, have the same solution."""
    settings = {"text": 1, "ten times its rows": 10}
    contenders = {
        label: ("iterative.from_a_store", {"times": times, "solver": _solver(options)})
        for label, times in settings.items()
    }
    with data.scratch(2**32) as folder:
        write_group(folder / "longer", x := write_text(folder, options), 10)
        results, expected = compare(folder, contenders, 1), reference(x, np.load(folder / "y.npy"), ALPHA)
    errors = {label: error(each.coef, expected) for label, each in results.items()}
    shown = {label: f"{errors[label]:.0e}, {each.seconds / each.passes:.3g}" for label, each in results.items()}
    is_right = max(errors.values()) <= TOLERANCE
    _report("text from zarr, with a limit of 448 MiB", results, shown, is_right, "error, and seconds for a pass")


if __name__ == "__main__":
    cases = {each.__name__: each for each in (text, classes, tall, genotypes, rows)}
    stop_at = 5.2, "interrupt the release's tiles at this multiple of our time; 0 lets them finish"
    options = arguments(__doc__, cases, has_rivals=True, stop_at=stop_at)
    for name in options.only:
        cases[name](options)
