"""Peak memory under a limit of 512 MiB, at each workload's size and at ten times its long side."""

from benchmarks import data
from benchmarks.harness import MIB, arguments, compare, print_table

FIT = {"fit": ("ridgedask", {"memory_limit": "512MiB"})}


def run(name, workload):
    with data.scratch(workload.size) as folder:
        data.write(folder, workload)
        data.lengthen(folder / "X", folder / "longer" / "X", workload.long_axis, 10)
        data.lengthen(folder / "y", folder / "longer" / "y", 0, 1 if workload.long_axis else 10)
        short, long = (compare(each, FIT, 1)["fit"] for each in (folder, folder / "longer"))
    growth = (long.peak - long.coef.nbytes) / (short.peak - short.coef.nbytes) - 1
    timing = f"{short.seconds:.3g}", f"{long.seconds / short.seconds:.1f}"
    return [name, short.peak // MIB, long.peak // MIB, f"{growth:+.1%}", *timing]


if __name__ == "__main__":
    options = arguments(__doc__, data.WORKLOADS)
    rows = (run(name, data.WORKLOADS[name].toy() if options.toy else data.WORKLOADS[name]) for name in options.only)
    header = ["", "peak MiB", "at 10 times", "growth, less the model", "seconds", "time at 10 times, over that"]
    print_table(__doc__, header, rows)
