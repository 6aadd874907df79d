"""Kill the command at random moments and resume it, and time what a checkpoint costs."""

import shutil
import subprocess
import sys
import time

import numpy as np

import ridgedask as rd
from benchmarks import data
from benchmarks.cluster import relative_gradient
from benchmarks.harness import arguments, compare, print_table

# The command, which logs each chunk of X that it opens and each result that it keeps.
COUNTING = """
import os, sys
from ridgedask.cli.main import main
log = os.open("events", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
def note(event, arguments):
    if event == "open" and "/X/c/" in str(arguments[0]):
        os.write(log, f"{arguments[0]}\\n".encode())
    if event == "os.rename" and str(arguments[1]).endswith(".npz"):
        os.write(log, b"wave\\n")
sys.addaudithook(note)
main()
"""
FIT = ["fit", "X", "y", "-o", "model", "--overwrite", "--checkpoint", "checkpoint", "--memory-limit", "72MiB", "-q"]


def _attempt(folder, seconds=None):
    """The chunks that a run read, the waves that it kept, and whether it ended by itself."""
    (folder / "events").write_text("")
    with subprocess.Popen([sys.executable, "-c", COUNTING, *FIT], cwd=folder, stderr=subprocess.PIPE) as process:
        try:
            assert process.wait(seconds) == 0, process.stderr.read()
        except subprocess.TimeoutExpired:
            process.kill()
    events = (folder / "events").read_text().splitlines()
    return [each for each in events if each != "wave"], events.count("wave"), process.returncode == 0


def kills(options):
    workload, random = data.Workload((262_144, 1024), (1024, 1024)), np.random.default_rng(0)
    workload, rows = workload.toy() if options.toy else workload, []
    with data.scratch(workload.size) as folder:
        data.write(folder, workload)
        start = time.perf_counter()
        chunks, waves, _ = _attempt(folder)
        seconds, expected = time.perf_counter() - start, rd.load(folder / "model")
        while len(rows) < (1 if options.toy else 20):
            shutil.rmtree(folder / "model")
            before, kept, has_ended = _attempt(folder, moment := random.uniform(0, seconds))
            # Once the model is saved and the checkpoint is gone, nothing is left to resume.
            if has_ended or ((folder / "model/zarr.json").exists() and not any(folder.glob("checkpoint/*.npz"))):
                continue
            after, model = _attempt(folder)[0], rd.load(folder / "model")
            same = np.array_equal(model.coef_, expected.coef_) and model.intercept_ == expected.intercept_
            assert same
            rows.append([f"{moment:.2f}", kept, len(before), len(after), len(before) + len(after) - len(chunks), same])
        gradient = relative_gradient(folder, expected)[0]
    title = f"{len(chunks)} chunk reads in {waves} waves, {seconds:.3g} s, gradient {gradient:.0e}"
    print_table(title, ["killed at s", "waves kept", "reads before", "reads after", "repeated", "same bits"], rows)


def cost(options):
    workload = data.WORKLOADS["tall"].toy() if options.toy else data.WORKLOADS["tall"]
    with data.scratch(workload.size) as folder:
        data.write(folder, workload)
        results = compare(folder, {"plain": ("ridgedask", {}), "checkpoint": ("checkpointed", {})}, options.repeats)
    rows = [[label, each.timing, f"{each.seconds / results['plain'].seconds:.3f}"] for label, each in results.items()]
    print_table("tall", ["", "seconds", "over plain"], rows)


if __name__ == "__main__":
    cases = {"kills": kills, "cost": cost}
    options = arguments(__doc__, cases)
    for name in options.only:
        cases[name](options)
