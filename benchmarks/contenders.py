"""What is timed. Each takes the data's folder, does its untimed set-up, and returns the call to time.

That call returns the coefficients, or None.
"""

import atexit
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import dask.array as da
import numcodecs
import numpy as np
import scipy.linalg
import zarr
from sklearn import kernel_ridge, linear_model
from threadpoolctl import threadpool_limits

import ridgedask as rd
from benchmarks.data import CORES, windows
from benchmarks.processes import separate_cluster

ALPHA, ALPHAS = 1.0, np.logspace(-2, 6, 20)


def _open(folder):
    return zarr.open_array(folder / "X", mode="r"), zarr.open_array(folder / "y", mode="r")


def _on_all_cores(function, items):
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(function, items))


def decompress(folder):
    """Every chunk's file through zstd alone, from and into buffers that each core reuses."""
    x = _open(folder)[0]
    files = [path for path in (folder / "X" / "c").rglob("*") if path.is_file()]
    largest = max(path.stat().st_size for path in files)
    shares = [(files[core::CORES], np.ones(largest, np.uint8), np.ones(x.chunks, x.dtype)) for core in range(CORES)]

    def decode(share):
        paths, stored, chunk = share
        for path in paths:
            with path.open("rb", buffering=0) as file:
                numcodecs.Zstd().decode(stored[: file.readinto(stored)], chunk)

    return lambda: _on_all_cores(decode, shares)


def blas(folder, side, rows, threaded):
    """A symmetric product of rows * side² flops on each core, as one threaded call or as one call a core."""
    block = np.random.default_rng(0).standard_normal((rows * (CORES if threaded else 1), side))
    threadpool_limits(None if threaded else 1)
    block.T @ block

    def product(_=None):
        block.T @ block

    return product if threaded else partial(_on_all_cores, product, range(CORES))


def ridgedask(folder, alpha=ALPHA, **options):
    if options.get("solver") == "cholesky":
        warnings.simplefilter("ignore", rd.AccuracyWarning)
    model = rd.Ridge(alpha, progress=False, **options)
    return lambda: model.fit(folder / "X", folder / "y")


def genotypes(folder, opening, **options):
    model = rd.Ridge(ALPHA, progress=False, **options)
    return lambda: model.fit(rd.open_array(folder / "X", transpose=True, **opening), folder / "y")


def parquet(folder):
    model = rd.Ridge(ALPHA, progress=False)
    return lambda: model.fit(*rd.open_table(folder / "table", target="y"))


def spark(folder):
    """MLlib's normal equations, after a small fit that warms the JVM. The peak of memory leaves the JVM out."""
    from pyspark.ml.functions import array_to_vector
    from pyspark.ml.regression import LinearRegression
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.local.dir": str(folder / "spark"),
        "spark.log.level": "ERROR",
        "spark.sql.warehouse.dir": str(folder / "spark"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    session, y = SparkSession.builder.master(f"local[{CORES}]").config(map=settings).getOrCreate(), _open(folder)[1][:]
    atexit.register(session.stop)
    # Spark's objective is a mean over the rows, and it divides the penalty by y's deviation.
    penalty = ALPHA * float(y.std(dtype=np.float64)) / len(y)
    model = LinearRegression(featuresCol="x", labelCol="y", regParam=penalty, standardization=False, solver="normal")

    def table():
        return session.read.parquet(str(folder / "table")).withColumn("x", array_to_vector("x"))

    model.fit(table().limit(1000))
    return lambda: model.fit(table()).coefficients.toArray()


def applying(folder, method):
    model = rd.load(folder / "model").set_params(progress=False)

    def apply():
        model.score(folder / "X", folder / "y") if method == "score" else model.predict(folder / "X").compute()

    return apply


def repeated(folder, is_ours, times):
    (x, y), estimator = _loaded(folder), (rd if is_ours else linear_model).Ridge
    estimator(ALPHA).fit(x, y)
    return lambda: [estimator(ALPHA).fit(x, y) for _ in range(times)][-1]


def checkpointed(folder):
    return partial(rd.Ridge(ALPHA, progress=False).fit, folder / "X", folder / "y", checkpoint=folder / "checkpoint")


def on_workers(folder, count):
    """The client, the scheduler and the workers all share `count` cores."""
    cores, stack = sorted(os.sched_getaffinity(0))[:count], ExitStack()
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cores)
    stack.enter_context(separate_cluster(count, "2GiB"))
    atexit.register(stack.close)
    return ridgedask(folder)


def plain_dask(folder, blas_threads=None):
    """What a user writes by hand. Unless it is limited, BLAS competes with Dask's threads."""

    def fit():
        x, y = (da.from_zarr(each).astype(np.float64) for each in _open(folder))
        with threadpool_limits(blas_threads):
            x_mean, y_mean = da.compute(x.mean(axis=0), y.mean())
            x, y = x - x_mean, y - y_mean
            if x.shape[0] >= x.shape[1]:
                gram, right = da.compute(x.T @ x, x.T @ y)
                return scipy.linalg.solve(gram + ALPHA * np.eye(len(gram)), right, assume_a="pos")
            kernel, right = da.compute(x @ x.T, y)
            return (x.T @ scipy.linalg.solve(kernel + ALPHA * np.eye(len(kernel)), right, assume_a="pos")).compute()

    return fit


def scikit_learn(folder, dtype):
    """Load the store, and fit it in place."""
    x, y = _open(folder)
    model = linear_model.Ridge(ALPHA, solver="cholesky", copy_X=False)
    return lambda: model.fit(x[:].astype(dtype, copy=False), y[:].astype(dtype, copy=False))


def intelex(folder):
    """A strip of chunks at a time, in float64."""
    from sklearnex.linear_model import IncrementalRidge

    (x, y), model = _open(folder), IncrementalRidge(alpha=ALPHA, copy_X=False)

    def fit():
        for rows, _ in windows(x.shape, (x.chunks[0], x.shape[1])):
            model.partial_fit(x[rows].astype(np.float64, copy=False), y[rows].astype(np.float64, copy=False))
        return model.coef_

    return fit


def dask_ml(folder):
    """Its L-BFGS, with the C at which its objective would be ours if it left the intercept alone."""
    from dask_ml.linear_model import LinearRegression

    x, y = (da.from_array(each, (-(-len(each) // CORES), -1)[: each.ndim]) for each in _loaded(folder))
    return partial(LinearRegression(C=1 / (2 * ALPHA), solver="lbfgs").fit, x, y)


def in_memory(folder):
    return partial(rd.Ridge(ALPHA, progress=False).fit, *_loaded(folder))


def _loaded(folder):
    return [each[:].astype(np.float64) for each in _open(folder)]


def ridgedask_cv(folder, in_memory, alphas=ALPHAS, **options):
    warnings.simplefilter("ignore", rd.GridEdgeWarning)
    arrays = _loaded(folder) if in_memory else (folder / "X", folder / "y")
    return partial(rd.RidgeCV(alphas, progress=False, **options).fit, *arrays)


def scikit_learn_cv(folder, **options):
    return partial(linear_model.RidgeCV(ALPHAS, **options).fit, *_loaded(folder))


def kernel(folder, is_ours):
    """Predictions stand in for the coefficients."""
    (x, y), model = _loaded(folder), (rd if is_ours else kernel_ridge).KernelRidge(ALPHA, kernel="rbf")
    return lambda: model.fit(x, y).predict(x[:50])


def nystrom(folder, **options):
    model = rd.KernelRidge(ALPHA, kernel="rbf", fit_intercept=True, random_state=0, progress=False, **options)
    return lambda: model.fit(folder / "X", folder / "y").dual_coef_


def himalaya(folder, cv, alphas=ALPHAS, by_kernel=False):
    """By the SVD of X, or by the eigenvalues of XXᵀ, which it recommends for wide data."""
    from himalaya.kernel_ridge import KernelRidgeCV
    from himalaya.ridge import RidgeCV

    x, y = _loaded(folder)
    warnings.simplefilter("ignore", UserWarning)  # Its advice on which of the two to use.
    model = (KernelRidgeCV if by_kernel else RidgeCV)(np.array(alphas), cv=cv, fit_intercept=True)
    return lambda: (model.fit(x, y).get_primal_coef() if by_kernel else model.fit(x, y).coef_).T
