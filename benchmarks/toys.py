"""Run every benchmark once on tiny data, which shows only that they still work."""

import subprocess
import sys

RUNS = [
    "speed --only wide genotypes-gaps",
    "memory --only tall",
    "steps --only tall",
    "cluster --only wide",
    "validation --only k-fold 100000-targets",
    "tiles --only kernel linear nystrom",
    "tables --only small-groups",
    "banded --only tall wide --no-peers",
    "aligning",
    "reml",
    "sparse",
    "iterative --only text",
    "resuming",
    "scale",
    "projection",
]

if __name__ == "__main__":
    for run in RUNS:
        subprocess.run([sys.executable, "-m", *f"benchmarks.{run} --toy --repeats 1".split()], check=True)
