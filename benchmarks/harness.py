"""Time contenders in turn, each run in a fresh process, with imports excluded. Needs Linux."""

import argparse
import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.linalg  # noqa: F401  It has a BLAS of its own, which the fits use.
from threadpoolctl import threadpool_info

import ridgedask
from benchmarks.data import CORES

MIB, ROOT = 2**20, Path(__file__).resolve().parent.parent
OURS, RELEASE = "ridgedask", "the release"
# These can hold OpenBLAS to older kernels at half the speed, which would slow the floor and every peer.
BLAS_RESTRAINTS = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"}


@dataclass(frozen=True)
class Result:
    """The median of the runs' seconds, and the largest peak of memory above the process's own at the start."""

    seconds: float
    spread: tuple[float, float]
    peak: int
    coef: np.ndarray | None
    steps: list[str] | None
    passes: int | None
    alpha: float | list[float] | None
    tied: list[int]

    def error(self, reference):
        """The worst relative error of a target's coefficients. Where two alphas tie, either choice is right."""
        expected = np.atleast_2d(reference.coef)
        errors = np.linalg.norm(self.coef - expected, axis=1) / np.linalg.norm(expected, axis=1)
        return np.delete(errors, reference.tied).max()

    @property
    def timing(self):
        return f"{self.seconds:.3g} ({self.spread[0]:.3g} to {self.spread[1]:.3g})"


def arguments(description, names=(), has_rivals=False, **numbers):
    """Also frees BLAS, by starting this process again. A toy run, as in CI, keeps the environment that it was given.

    `numbers` has the default and the help of any further flag.
    """
    parser = argparse.ArgumentParser(description=description)
    if names:
        parser.add_argument("--only", nargs="+", choices=list(names), default=list(names))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--toy", action="store_true", help="tiny data, to check that the benchmark runs")
    if has_rivals:
        parser.add_argument("--release", type=_checkout, help="a checkout of an earlier version, to run beside ours")
        parser.add_argument("--no-peers", action="store_true", help="leave out the other libraries, which are slow")
    for name, (default, text) in numbers.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=float, default=default, help=text)
    options = parser.parse_args()
    if BLAS_RESTRAINTS & os.environ.keys() and not options.toy:
        freed = {name: value for name, value in os.environ.items() if name not in BLAS_RESTRAINTS}
        os.execve(sys.executable, sys.orig_argv, freed)
    print(_kernels(), flush=True)
    return options


def _checkout(text):
    if not (Path(text) / "ridgedask" / "__init__.py").exists():
        raise argparse.ArgumentTypeError(f"{text} has no package ridgedask. Give the root of a checkout.")
    return Path(text).resolve()


def _kernels():
    from ridgedask.linalg import native  # An earlier version runs this file too, and may not have it.

    found, library = [each for each in threadpool_info() if each["user_api"] == "blas"], native.library()
    names = {f"{each['internal_api']} {each['version']} ({each.get('architecture')})" for each in found}
    instructions = library.instructions if library else "none"
    return f"{CORES} cores. BLAS and its kernel: {', '.join(sorted(names))}. The native library: {instructions}."


def line_up(ours, peers, options):
    """Our contender, the same with the release's code, and the peers, as far as the options ask for them."""
    release = {RELEASE: (*ours, options.release)} if options.release else {}
    return {OURS: ours} | release | ({} if options.no_peers else peers)


def compare(folder, contenders, repeats):
    """`contenders` maps a label to a function's name, its options, and perhaps the checkout whose ridgedask it runs.

    The name is one in contenders.py, or "module.function".
    """
    runs = {label: [] for label in contenders}
    os.sync()  # Writing the data out would slow the first runs.
    for _ in range(repeats):
        for label, contender in contenders.items():
            runs[label].append(_run(folder, *contender))
    return {label: _result(each) for label, each in runs.items()}


def _run(folder, name, options, checkout=ROOT):
    with tempfile.TemporaryDirectory(prefix="ridgedask-benchmark-") as path:
        # The checkout's own benchmarks must not hide these.
        Path(path, "ridgedask").symlink_to(checkout / "ridgedask")
        Path(path, "benchmarks").symlink_to(ROOT / "benchmarks")
        command = [sys.executable, "-P", "-m", "benchmarks.harness", str(folder), name, json.dumps(options)]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=os.environ | {"PYTHONPATH": path})
        facts = json.loads(output.stdout.splitlines()[-1])
        assert (checkout / "ridgedask").samefile(facts["package"]), f"{facts['package']} ran instead of {checkout}."
    return facts | {"coef": np.load(folder / "coef.npy") if facts["has_coef"] else None}


def _result(runs):
    seconds, peak = [run["seconds"] for run in runs], max(run["peak"] for run in runs)
    last = (runs[-1][name] for name in ("coef", "steps", "passes", "alpha", "tied"))
    return Result(float(np.median(seconds)), (min(seconds), max(seconds)), peak, *last)


def blas_contenders(options):
    side, rows = (64, 256) if options.toy else (2048, 8192)
    return {threaded: ("blas", {"side": side, "rows": rows, "threaded": threaded}) for threaded in (False, True)}


def take_blas_rate(results, options):
    """The float64 flops a second of the symmetric product on all cores, threaded or side by side."""
    sizes = blas_contenders(options)[True][1]
    return CORES * sizes["rows"] * sizes["side"] ** 2 / min(results.pop(each).seconds for each in (False, True))


def blas_rate(folder, options):
    return take_blas_rate(compare(folder, blas_contenders(options), options.repeats), options)


def floor_contenders(options):
    return {"zstd": ("decompress", {})} | blas_contenders(options)


def take_floor(results, workload, options):
    """Its label and its seconds: zstd's own time for each pass, and n p min(n, p) flops at BLAS's best rate."""
    (n, p), passes = workload.shape, 1 + workload.long_axis
    zstd, rate = results.pop("zstd").seconds, take_blas_rate(results, options)
    label = f"the floor: {passes} x {zstd:.3g} s of zstd, and BLAS at {rate / 1e9:.0f} GFLOP/s"
    return label, passes * zstd + n * p * min(n, p) / rate


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def memory(field):
    """VmRSS, or its peak VmHWM, in bytes."""
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _measure(folder, name, options):
    module, _, function = name.rpartition(".")
    call = getattr(importlib.import_module(f"benchmarks.{module or 'contenders'}"), function)(folder, **options)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = memory("VmRSS"), time.perf_counter()
    found = call()
    facts = {"seconds": time.perf_counter() - start, "peak": memory("VmHWM") - before, "has_coef": found is not None}
    if found is not None:
        np.save(folder / "coef.npy", np.atleast_2d(getattr(found, "coef_", found)))
    report = getattr(found, "report_", None)
    facts |= {"steps": report and report.steps, "passes": report and report.passes, "package": ridgedask.__path__[0]}
    alpha = report and np.asarray(found.alpha_ if hasattr(found, "alpha_") else found.alpha).tolist()
    print(json.dumps(facts | {"alpha": alpha, "tied": _tied_targets(found)}))


def _tied_targets(model):
    """Those whose two best scores differ only by rounding, as they do at huge alphas for a target with no signal."""
    if np.ndim(getattr(model, "cv_scores_", None)) < 2:
        return []
    second, best = np.sort(model.cv_scores_, axis=0)[-2:]
    return np.flatnonzero(best - second <= 1e-14 * np.abs(best)).tolist()


if __name__ == "__main__":
    _measure(Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3]))
