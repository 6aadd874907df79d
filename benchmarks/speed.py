"""Fits, predictions and scores from zarr, beside the hardware's floor and other libraries."""

from functools import partial
from importlib.util import find_spec

import ridgedask as rd
from benchmarks import data
from benchmarks.harness import MIB, arguments, blas_contenders, compare, print_table, take_blas_rate

OURS, REFERENCE = "ridgedask", "scikit-learn, float64"
FIT = {OURS: ("ridgedask", {}), REFERENCE: ("scikit_learn", {"dtype": "float64"})}
DASK = {"plain Dask": ("plain_dask", {}), "plain Dask, one BLAS thread a task": ("plain_dask", {"blas_threads": 1})}
READS = {"floor": ("read", {}), "floor with zstd alone": ("decompress", {})}


def measure(workload, contenders, options, write=data.write):
    workload = workload.toy() if options.toy else workload
    with data.scratch(workload.size) as folder:
        write(folder, workload)
        return workload, compare(folder, contenders, options.repeats)


def show(title, results, reference=None, floors=None):
    ours = next(iter(results.values()))
    rows = [[label, f"{each:.3g}", f"{each / ours.seconds:.2f}", "", ""] for label, each in (floors or {}).items()]
    for label, each in results.items():
        error = f"{each.error(results[reference]):.0e}" if reference and label != reference else ""
        rows.append([label, each.timing, f"{each.seconds / ours.seconds:.2f}", each.peak // MIB, error])
    print_table(title, ["", "seconds", "over the first contender", "peak MiB", "error"], rows)


def beside_the_floor(name, workload, contenders, options, reference=REFERENCE, write=data.write):
    workload, results = measure(workload, contenders | READS | blas_contenders(options), options, write)
    (n, p), rate, passes = workload.shape, take_blas_rate(results, options), 1 + workload.long_axis
    floors = {label: passes * results.pop(label).seconds + n * p * min(n, p) / rate for label in READS}
    title = f"{name}: {n:,} x {p:,}, {results[OURS].passes} pass(es), BLAS at {rate / 1e9:.0f} GFLOP/s"
    show(title, results, reference, floors)


def standard(name, options):
    peers = {"scikit-learn, float32": ("scikit_learn", {"dtype": "float32"})} if name == "tall" else {}
    if name != "wide" and find_spec("sklearnex"):
        peers["scikit-learn-intelex"] = "intelex", {}
    beside_the_floor(name, data.WORKLOADS[name], FIT | DASK | peers, options)


def tiny_chunks(options):
    contenders = FIT | {"plain Dask": ("plain_dask", {"blas_threads": 1})}
    show("tiny chunks", measure(data.Workload((200_000, 512), (128, 64)), contenders, options)[1], REFERENCE)


def genotypes(options):
    contenders = {OURS: ("transposed", {"in_float32": True}), "in float64": ("transposed", {"in_float32": False})}
    workload = data.Workload((4_000, 200_000), (1_000, 10_000), "int8")
    beside_the_floor("genotypes", workload, contenders, options, "in float64", data.write_genotypes)


def small(options):
    times = 2 if options.toy else 1000
    contenders = {label: ("repeated", {"is_ours": label == OURS, "times": times}) for label in FIT}
    workload = data.Workload((1_000, 20), (1_000, 20), "float64")
    show(f"small: {times:,} fits", measure(workload, contenders, options)[1], REFERENCE)


def applying(options):
    def write(folder, workload):
        data.write(folder, workload)
        rd.Ridge(progress=False).fit(folder / "X", folder / "y").save(folder / "model")

    contenders = {"read": ("read", {})} | {each: ("applying", {"method": each}) for each in ("predict", "score")}
    show("predict and score on tall", measure(data.WORKLOADS["tall"], contenders, options, write)[1])


def dask_ml(options):
    if find_spec("dask_ml"):
        contenders = {OURS: ("in_memory", {}), "dask-ml": ("dask_ml", {})}
        show("one alpha", measure(data.Workload((100_000, 256), (12_500, 256)), contenders, options)[1], OURS)


def mixed_precision(options):
    contenders = {OURS: ("ridgedask", {}), "in float64": ("ridgedask", {"solver": "cholesky"})}
    results = measure(data.Workload((200_000, 4096), (4096, 4096)), contenders, options)[1]
    show(f"mixed precision: {results[OURS].passes} pass(es)", results, "in float64")


if __name__ == "__main__":
    cases = {name: partial(standard, name) for name in data.WORKLOADS}
    others = tiny_chunks, genotypes, small, applying, dask_ml, mixed_precision
    cases |= {each.__name__.replace("_", "-"): each for each in others}
    options = arguments(__doc__, cases)
    for name in options.only:
        cases[name](options)
