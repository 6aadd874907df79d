"""What each further step of the accuracy ladder costs, on nearly collinear columns."""

from dataclasses import replace

from benchmarks import data
from benchmarks.harness import arguments, compare, print_table

# The costs are per row or column, so a part of each workload shows them.
WORKLOADS = {
    "tall": replace(data.WORKLOADS["tall"], shape=(262_144, 512), noise=1e-3),
    "wide": replace(data.WORKLOADS["wide"], shape=(2_000, 40_000), noise=1e-3),
}
PLAIN = 'solver="cholesky"'
CONTENDERS = {
    PLAIN: ("ridgedask", {"alpha": 1e-3, "solver": "cholesky"}),
    "the same, standardised": ("ridgedask", {"alpha": 1e-3, "solver": "cholesky", "standardize": True}),
    'solver="auto"': ("ridgedask", {"alpha": 1e-3}),
    'solver="svd"': ("ridgedask", {"alpha": 1e-3, "solver": "svd"}),
}

if __name__ == "__main__":
    options = arguments(__doc__, WORKLOADS)
    for name in options.only:
        workload = WORKLOADS[name].toy() if options.toy else WORKLOADS[name]
        with data.scratch(workload.size) as folder:
            data.write(folder, workload)
            results = compare(folder, CONTENDERS, options.repeats)
        plain = results[PLAIN].seconds
        rows = [
            [label, ", ".join(r.steps), r.passes, r.timing, f"{r.seconds / plain:.2f}"] for label, r in results.items()
        ]
        print_table(f"{name}: {workload.shape}", ["", "steps", "passes", "seconds", "over Cholesky"], rows)
