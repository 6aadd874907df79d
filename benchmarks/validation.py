"""Cross-validation over 20 alphas, beside scikit-learn, himalaya and a plain fit."""

from benchmarks import data
from benchmarks.harness import MIB, arguments, compare, print_table

FOLDS = data.Workload((100_000, 256), (25_000, 256), "float64")
PER_TARGET = {"cv": 5, "alpha_per_target": True, "scoring": "neg_mean_squared_error"}
CASES = {
    "k-fold": (FOLDS, {"in_memory": True, "cv": 5}, {"scikit-learn": ("scikit_learn_cv", {"cv": 5})}),
    "leave-one-out": (FOLDS, {"in_memory": True}, {"scikit-learn": ("scikit_learn_cv", {})}),
    "many-targets": (
        data.Workload((5_000, 512), (1_000, 512), "float64", targets=2_000),
        {"in_memory": True, **PER_TARGET},
        {"himalaya": ("himalaya", {})},
    ),
    "tall": (data.WORKLOADS["tall"], {"in_memory": False, "cv": 5}, {"one plain fit": ("ridgedask", {})}),
    "100000-targets": (
        data.Workload((3_000, 1_000), (750, 1_000), targets=100_000),
        {"in_memory": False, "memory_limit": "2GiB", **PER_TARGET},
        {},
    ),
}


def run(name, options):
    workload, settings, peers = CASES[name]
    workload = workload.toy() if options.toy else workload
    with data.scratch(2 * workload.size) as folder:
        data.write(folder, workload)
        results = compare(folder, {"ridgedask": ("ridgedask_cv", settings), **peers}, options.repeats if peers else 1)
    ours, rows = results["ridgedask"], []
    for label, each in results.items():
        gap = f"{ours.error(each):.0e}" if label in ("scikit-learn", "himalaya") else ""
        rows.append(
            [label, each.timing, f"{each.seconds / ours.seconds:.3g}", each.peak // MIB, each.passes or "", gap]
        )
    print_table(name, ["", "seconds", "over ours", "peak MiB", "passes", "coefficients differ by"], rows)


if __name__ == "__main__":
    options = arguments(__doc__, CASES)
    for name in options.only:
        run(name, options)
