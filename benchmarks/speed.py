"""Fits, predictions and scores from zarr, beside the hardware's floor and other libraries."""

from functools import partial
from importlib.util import find_spec

import ridgedask as rd
from benchmarks import data
from benchmarks.answers import contest, genotypes_of
from benchmarks.harness import arguments, line_up

FIT, EXACT, SPARK = ("ridgedask", {}), "scikit-learn, float64", "Spark MLlib"
SCIKIT_LEARN = {EXACT: ("scikit_learn", {"dtype": "float64"})}
TUNED_DASK = {"plain Dask, tuned": ("plain_dask", {"blas_threads": 1})}
VARIANTS = data.Workload((4_000, 200_000), (1_000, 10_000), "int8")
# The workload, and how it is written, opened and fitted.
GENOTYPES = {
    "genotypes": (VARIANTS, {}, {}, {}),
    "genotypes-gaps": (VARIANTS, {"gaps": 0.01}, {"missing_value": -1}, {"missing": "mean", "standardize": True}),
    "genotypes-primal": (data.Workload((200_000, 4_000), (10_000, 1_000), "int8"), {}, {}, {}),
    "genotypes-vcf": (VARIANTS, {"by_allele": True}, {"missing_value": -1, "sum_axis": 2}, {}),
}


def standard(name, options):
    peers = SCIKIT_LEARN | {"plain Dask": ("plain_dask", {})} | TUNED_DASK
    if name == "tall":
        peers["scikit-learn, float32"] = "scikit_learn", {"dtype": "float32"}
    if name != "wide" and find_spec("sklearnex"):
        peers["scikit-learn-intelex"] = "intelex", {}
    contest(name, data.WORKLOADS[name], line_up(FIT, peers, options), options, has_floor=True, agreeing=[EXACT])


def genotypes(name, options):
    workload, writing, opening, fitting = GENOTYPES[name]
    contenders = line_up(("genotypes", {"opening": opening, **fitting}), {}, options)
    pieces = partial(genotypes_of, standardize=fitting.get("standardize", False))
    contest(name, workload, contenders, options, partial(data.write_genotypes, **writing), pieces, has_floor=True)


def tiny_chunks(options):
    contenders = line_up(FIT, SCIKIT_LEARN | TUNED_DASK, options)
    contest("tiny chunks", data.Workload((200_000, 512), (128, 64)), contenders, options, agreeing=[EXACT])


def parquet(options):
    contenders = line_up(("parquet", {}), {SPARK: ("spark", {})} if find_spec("pyspark") else {}, options)
    workload = data.Workload((200_000, 512), (25_000, 512))
    contest("Parquet", workload, contenders, options, data.write_parquet, agreeing=[SPARK])


def small(options):
    times = 2 if options.toy else 1000
    ours, theirs = (("repeated", {"is_ours": each, "times": times}) for each in (True, False))
    workload, contenders = data.Workload((1_000, 20), (1_000, 20), "float64"), line_up(ours, {EXACT: theirs}, options)
    contest(f"small, {times:,} fits", workload, contenders, options, agreeing=[EXACT])


def applying(options):
    def write(folder, workload):
        data.write(folder, workload)
        rd.Ridge(progress=False).fit(folder / "X", folder / "y").save(folder / "model")

    contenders = {"zstd alone": ("decompress", {})}
    contenders |= {each: ("applying", {"method": each}) for each in ("predict", "score")}
    contest("predict and score on tall", data.WORKLOADS["tall"], contenders, options, write)


def dask_ml(options):
    contenders = line_up(("in_memory", {}), {"dask-ml": ("dask_ml", {})} if find_spec("dask_ml") else {}, options)
    contest("one alpha", data.Workload((100_000, 256), (12_500, 256)), contenders, options)


def mixed_precision(options):
    contenders = line_up(FIT, {}, options) | {"in float64": ("ridgedask", {"solver": "cholesky"})}
    contest("mixed precision", data.Workload((200_000, 4096), (4096, 4096)), contenders, options)


if __name__ == "__main__":
    cases = {name: partial(standard, name) for name in data.WORKLOADS}
    cases |= {name: partial(genotypes, name) for name in GENOTYPES}
    others = tiny_chunks, parquet, small, applying, dask_ml, mixed_precision
    cases |= {each.__name__.replace("_", "-"): each for each in others}
    options = arguments(__doc__, cases, has_rivals=True)
    for name in options.only:
        cases[name](options)
