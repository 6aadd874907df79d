"""Cross-validation over 20 alphas, beside scikit-learn, himalaya and a plain fit."""

import numpy as np

from benchmarks import data
from benchmarks.answers import contest
from benchmarks.harness import arguments, line_up

FOLDS = data.Workload((100_000, 256), (25_000, 256), "float64")
PER_TARGET = {"cv": 5, "alpha_per_target": True, "scoring": "neg_mean_squared_error"}
# Leave one run out, of six runs of equal length, over the wide grid that is usual for voxels.
RUNS = {"cv": 6, "alphas": np.logspace(1, 20, 20).tolist()}
CASES = {
    "k-fold": (FOLDS, {"in_memory": True, "cv": 5}, {"scikit-learn": ("scikit_learn_cv", {"cv": 5})}),
    "leave-one-out": (FOLDS, {"in_memory": True}, {"scikit-learn": ("scikit_learn_cv", {})}),
    "many-targets": (
        data.Workload((5_000, 512), (1_000, 512), "float64", targets=2_000),
        {"in_memory": True, **PER_TARGET},
        {"himalaya": ("himalaya", {"cv": 5})},
    ),
    "wide-grid": (
        data.Workload((600, 640), (600, 640), "float64", targets=500),
        {"in_memory": True, **PER_TARGET, **RUNS},
        {"himalaya": ("himalaya", RUNS), "himalaya, by the kernel": ("himalaya", RUNS | {"by_kernel": True})},
    ),
    "tall": (data.WORKLOADS["tall"], {"in_memory": False, "cv": 5}, {}),
    "100000-targets": (
        data.Workload((3_000, 1_000), (750, 1_000), targets=100_000),
        {"in_memory": False, "memory_limit": "2GiB", **PER_TARGET},
        {},
    ),
}


def run(name, options):
    workload, settings, peers = CASES[name]
    contenders = line_up(("ridgedask_cv", settings), peers, options)
    if name == "tall":
        contenders["one plain fit"] = "ridgedask", {}
    contest(name, workload, contenders, options, has_floor=name == "tall", agreeing=peers)


if __name__ == "__main__":
    options = arguments(__doc__, CASES, has_rivals=True)
    for name in options.only:
        run(name, options)
