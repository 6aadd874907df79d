"""A fit from zarr beside the hardware's floor, plain Dask and scikit-learn."""

from benchmarks import data
from benchmarks.harness import MIB, arguments, compare, print_table

REFERENCE = "scikit-learn, float64"


def run(name, workload, options):
    (n, p), (side, rows) = workload.shape, (64, 256) if options.toy else (2048, 8192)
    contenders = {
        "ridgedask": ("ridgedask", {}),
        "plain Dask": ("plain_dask", {}),
        "plain Dask, one BLAS thread a task": ("plain_dask", {"blas_threads": 1}),
        REFERENCE: ("scikit_learn", {"dtype": "float64"}),
        "read": ("read", {}),
        "decompress": ("decompress", {}),
        "threaded": ("blas", {"side": side, "rows": rows, "threaded": True}),
        "side by side": ("blas", {"side": side, "rows": rows, "threaded": False}),
    }
    with data.scratch(workload.size) as folder:
        data.write(folder, workload)
        results = compare(folder, contenders, options.repeats)
    rate = data.CORES * rows * side**2 / min(results.pop(each).seconds for each in ("threaded", "side by side"))
    flops, passes, ours = n * p * min(n, p) / rate, 1 + workload.long_axis, results["ridgedask"]
    floors = {"floor": results.pop("read"), "floor with zstd alone": results.pop("decompress")}
    table = []
    for label, reading in floors.items():
        seconds = passes * reading.seconds + flops
        table.append([label, f"{seconds:.3g}", f"{seconds / ours.seconds:.2f}", "", ""])
    for label, each in results.items():
        error = "" if label == REFERENCE else f"{each.error(results[REFERENCE]):.0e}"
        table.append([label, each.timing, f"{each.seconds / ours.seconds:.2f}", each.peak // MIB, error])
    title = f"{name}: {n:,} x {p:,}, {ours.passes} pass(es), BLAS at {rate / 1e9:.0f} GFLOP/s"
    print_table(title, ["", "seconds", "over ours", "peak MiB", "error"], table)


if __name__ == "__main__":
    options = arguments(__doc__, data.WORKLOADS)
    for name in options.only:
        run(name, data.WORKLOADS[name].toy() if options.toy else data.WORKLOADS[name], options)
