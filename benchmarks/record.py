"""Print the plan, the passes and the bits of a few hundred fits, one on each line. A refactoring changes none.

The bits depend on the machine, so compare its output before and after the change, with `diff`.
"""

import hashlib
import itertools
import json
import os
import tempfile
import warnings

import numpy as np
import scipy.sparse as sp
import zarr
from distributed import Client
from sklearn.model_selection import ShuffleSplit

import ridgedask as rd
from tests.support.clusters import local_cluster

ALPHAS, TILED = [0.01, 1.0, 300.0], "2MiB"
ATTRIBUTES = ("coef_", "dual_coef_", "intercept_", "alpha_", "gamma_", "cv_scores_", "grid_scores_", "classes_")


def problem(n, p, kind="plain"):
    random = np.random.default_rng(n + p)
    x = (random.standard_normal((n, p)) + 2) * np.geomspace(0.1, 10, p)
    if kind.startswith(("collinear", "singular")):
        x = x[:, :3] @ random.standard_normal((3, p)) + 1e-5 * x * (kind != "singular")
    x = x * (random.random((n, p)) < 0.03) if kind == "sparse" else (x % 3).astype("i1") if kind == "bytes" else x
    x[:, 1] *= 10**7 if kind == "dominant" else 1
    y = x @ random.standard_normal((p, 3)) + 5 * random.standard_normal((n, 3))
    if kind in ("gaps", "gaps in y"):
        y[5] = y[7:11, 1] = np.nan
    if kind == "gaps":
        x[[2, 9, 15], [1, 3, 1]] = x[:, 4] = np.nan
    if kind == "sparse" or kind.endswith("float32"):
        return sp.csr_array(x) if kind == "sparse" else x.astype("f4"), y
    name, chunks = f"{kind}-{n}-{p}", (n // 3 + 1, min(p // 2 + 1, 2000))
    zarr.create_array(name, data=x, chunks=chunks, config={"write_empty_chunks": True}, overwrite=True)
    return name, y


def linear(**options):
    yield rd.Ridge([0.5, 2.0, 0.5], **options)
    for cv in (None, 3):
        yield rd.RidgeCV(ALPHAS, cv=cv, alpha_per_target=cv is None, **options)


def kernels(**options):
    yield rd.KernelRidge([0.5, 2.0, 0.5], **options)
    gammas = [1e-4, 1e-3, 1e-2] if options["kernel"] == "rbf" else None
    for cv in (None, 3):
        yield rd.KernelRidgeCV(ALPHAS, gammas=gammas, cv=cv, alpha_per_target=cv is None, **options)


def cases():
    """The shape and kind of the data, and the estimators."""
    for shape, solver, standardize in itertools.product(
        [(60, 12), (24, 70)], ["auto", "cholesky", "qr", "svd"], [False, True]
    ):
        factors = np.linspace(0, 2, shape[1]) if standardize else None
        yield shape, "plain", linear(solver=solver, standardize=standardize, penalty_factor=factors)
    for shape in [(60, 12), (24, 70)]:
        for kind, alpha in itertools.product(["collinear", "singular", "dominant"], [0.0, 1e-9, 1e-3]):
            yield shape, kind, [rd.Ridge(alpha), *(rd.RidgeCV([alpha + 1e-12, 1e-6], cv=cv) for cv in (None, 3))]
        for kind, missing in itertools.product(["gaps", "gaps in y"], ["drop", "mean"]):
            yield (
                shape,
                kind,
                [*linear(missing=missing), rd.RidgeCV("auto", cv=ShuffleSplit(3, random_state=0), missing=missing)],
            )
            yield (
                shape,
                kind,
                [
                    rd.RidgeClassifier(class_weight="balanced", missing=missing),
                    rd.RidgeClassifierCV(cv=3, missing=missing),
                ],
            )
        yield shape, "plain", [*linear(fit_intercept=False), *linear(form="dual"), *linear(form="primal")]
        yield shape, "plain", [rd.RidgeCV("auto"), rd.RidgeCV("auto", cv=4, scoring="neg_mean_absolute_error")]
        yield shape, "plain", [rd.RidgeClassifier(), rd.RidgeClassifierCV(ALPHAS), rd.RidgeClassifierCV(ALPHAS, cv=3)]
    for shape, kind in itertools.product([(900, 200), (200, 900)], ["sparse", "bytes"]):
        yield shape, kind, [*linear(), rd.Ridge(standardize=True)]
    yield (300, 30000), "bytes", [rd.Ridge()]
    for shape in [(500, 300), (300, 500)]:
        yield (
            shape,
            "plain",
            [*linear(memory_limit=TILED), rd.RidgeCV("auto", cv=2, standardize=True, memory_limit=TILED)],
        )
        yield shape, "plain", [rd.Ridge(solver="qr", memory_limit=TILED), rd.Ridge(memory_limit="20kB")]
        for kind, limit in itertools.product(["collinear", "singular", "dominant"], [TILED, "8MiB"]):
            yield shape, kind, [rd.Ridge(1e-7, memory_limit=limit)]
        for kind in ("collinear", "singular"):
            yield shape, kind, [rd.RidgeCV([1e-10, 1e-6], cv=2, memory_limit="14MiB")]
        yield shape, "gaps", [rd.Ridge(missing="mean", memory_limit=TILED)]
    yield (12, 90000), "plain", [rd.Ridge(memory_limit=TILED), rd.RidgeCV(cv=2, memory_limit=TILED)]
    yield (6000, 2048), "float32", [rd.Ridge(1e4)]
    yield (6000, 2048), "collinear float32", [rd.Ridge(1e2)]
    for kernel, components in itertools.product(["rbf", "linear", "sigmoid"], [None, 9]):
        options = {
            "kernel": kernel,
            "n_components": components,
            "random_state": 0,
            "fit_intercept": kernel != "sigmoid",
        }
        yield (60, 12), "plain", kernels(**options)
        yield (
            (60, 12),
            "gaps",
            [*kernels(missing="mean", **options), *kernels(missing="drop", **options)] * (kernel == "rbf"),
        )
    yield (
        (700, 12),
        "plain",
        [*kernels(kernel="rbf", memory_limit="4MiB"), rd.KernelRidge(1e-3, kernel="sigmoid", memory_limit="4MiB")],
    )


def cluster_cases():
    for shape in [(60, 12), (24, 70)]:
        yield shape, "plain", linear()
        yield shape, "gaps", [rd.Ridge(missing="mean")]
    for shape in [(500, 300), (300, 500)]:
        yield shape, "plain", [rd.Ridge(memory_limit=TILED)]
    yield (60, 12), "plain", [*kernels(kernel="rbf"), *kernels(kernel="rbf", n_components=9, random_state=0)]


def digest(value):
    return hashlib.sha256(np.ascontiguousarray(value).tobytes()).hexdigest()[:12]


def facts(model, x, y):
    weights = np.linspace(0, 3, len(y)) if len(y) != 60 else None
    if isinstance(model, rd.RidgeClassifier | rd.RidgeClassifierCV):
        y = np.where(np.isnan(y[:, 1]), np.nan, np.arange(len(y)) % 3)
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            found = {"plan": model.plan(x, y, weights).to_dict(), "report": model.fit(x, y, weights).report_.to_dict()}
        except rd.RidgeDaskError as error:
            return {"refused": f"{type(error).__name__}: {error}"}
        found |= {name: digest(getattr(model, name)) for name in ATTRIBUTES if hasattr(model, name)}
        found |= {"predictions": digest(model.predict(x)), "score": model.score(x, y)} if len(y) <= 60 else {}
    del found["report"]["seconds"]
    return found | {"warnings": [str(each.message) for each in caught]}


def record(listed):
    for shape, kind, models in listed:
        data = problem(*shape, kind)
        for model in models:
            print(" ".join(repr(model).split())[:200], shape, kind, json.dumps(facts(model, *data), ensure_ascii=False))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        record(cases())
        with local_cluster(2) as cluster, Client(cluster):
            record(cluster_cases())
