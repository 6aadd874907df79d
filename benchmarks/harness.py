"""Time contenders in turn, each run in a fresh process, with imports excluded. Needs Linux."""

import argparse
import importlib
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.data import CORES

MIB = 2**20


@dataclass(frozen=True)
class Result:
    """The median of the runs' seconds, and the largest peak of memory above the process's own at the start."""

    seconds: float
    spread: tuple[float, float]
    peak: int
    coef: np.ndarray | None
    steps: list[str] | None
    passes: int | None

    def error(self, reference):
        """The worst relative error of a target's coefficients."""
        expected = np.atleast_2d(reference.coef)
        return (np.linalg.norm(self.coef - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()

    @property
    def timing(self):
        return f"{self.seconds:.3g} ({self.spread[0]:.3g} to {self.spread[1]:.3g})"


def arguments(description, names=()):
    parser = argparse.ArgumentParser(description=description)
    if names:
        parser.add_argument("--only", nargs="+", choices=list(names), default=list(names))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--toy", action="store_true", help="tiny data, to check that the benchmark runs")
    return parser.parse_args()


def compare(folder, contenders, repeats):
    """`contenders` maps a label to a function's name and its options: one in contenders.py, or "module.function"."""
    runs = {label: [] for label in contenders}
    os.sync()  # Writing the data out would slow the first runs.
    for _ in range(repeats):
        for label, (name, options) in contenders.items():
            command = [sys.executable, "-m", "benchmarks.harness", str(folder), name, json.dumps(options)]
            facts = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
            runs[label].append(facts | {"coef": np.load(folder / "coef.npy") if facts["has_coef"] else None})
    return {label: _result(each) for label, each in runs.items()}


def _result(runs):
    seconds, last = [run["seconds"] for run in runs], runs[-1]
    peak = max(run["peak"] for run in runs)
    return Result(
        float(np.median(seconds)), (min(seconds), max(seconds)), peak, last["coef"], last["steps"], last["passes"]
    )


def blas_contenders(options):
    side, rows = (64, 256) if options.toy else (2048, 8192)
    return {threaded: ("blas", {"side": side, "rows": rows, "threaded": threaded}) for threaded in (False, True)}


def take_blas_rate(results, options):
    """The float64 flops a second of the symmetric product on all cores, threaded or side by side."""
    sizes = blas_contenders(options)[True][1]
    return CORES * sizes["rows"] * sizes["side"] ** 2 / min(results.pop(each).seconds for each in (False, True))


def blas_rate(folder, options):
    return take_blas_rate(compare(folder, blas_contenders(options), options.repeats), options)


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
    print(json.dumps(facts | {"steps": report and report.steps, "passes": report and report.passes}))


if __name__ == "__main__":
    _measure(Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3]))
