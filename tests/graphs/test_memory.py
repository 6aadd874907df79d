"""Measured peaks stay within the plan, and so within the limit."""

import re
import tracemalloc
import warnings
from contextlib import contextmanager

import dask
import dask.array as da
import numcodecs
import numpy as np
import pytest
from dask.utils import parse_bytes
from zarr.codecs import BloscCodec, GzipCodec

import ridgedask as rd
from ridgedask.estimators.predicting import streamed
from ridgedask.planning import sweep
from ridgedask.storage.outputs import write_output
from tests.support.stores import write

LIMIT = 8 * 2**20
# Shape, chunks, type and targets. Each X is several times the limit as float64.
CASES = {
    "tall": ((60_000, 64), (4000, 64), "f4", 1),
    "tall in small chunks": ((60_000, 64), (2000, 16), "f8", 3),
    "tall in whole columns": ((60_000, 40), (60_000, 1), "f8", 1),
    "tall int8": ((200_000, 32), (20_000, 32), "i1", 1),
    "tall int8, in integers": ((30_000, 130), (3000, 130), "i1", 1),
    "wide int8": ((100, 40_000), (100, 4000), "i1", 1),
    "wide": ((100, 40_000), (100, 2000), "f4", 1),
    "wide in whole rows": ((50, 50_000), (1, 50_000), "f8", 1),
    "many targets": ((2000, 30), (500, 30), "f8", 2000),
}


@contextmanager
def measured(peaks):
    tracemalloc.start()
    try:
        with dask.config.set(num_workers=2):
            yield
        peaks.append(tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module", autouse=True)
def imported(tmp_path_factory):
    """What is imported or cached on first use is not working memory."""
    x = write(tmp_path_factory.mktemp("first") / "x", np.random.default_rng(0).random((3000, 100)), (1000, 100))
    rd.Ridge(memory_limit=LIMIT).fit(x, x).score(x, x)
    rd.Ridge(form="dual").fit(da.eye(5), np.arange(5))


def random_values(shape, dtype):
    return (20 * np.random.default_rng(shape).standard_normal(shape)).astype(dtype)


@pytest.mark.slow
def test_standardised_genotypes_with_gaps(tmp_path):
    random, peaks = np.random.default_rng(0), []
    calls = random.choice(np.int8([-1, 0, 1, 2]), (3000, 1000), p=[0.01, 0.59, 0.3, 0.1])
    x = rd.open_array(write(tmp_path / "x", calls, (1000, 500)), transpose=True, missing_value=-1)
    model = rd.Ridge(missing="mean", standardize=True, memory_limit=12 * LIMIT)
    with measured(peaks):
        model.fit(x, random.standard_normal(1000))
    assert peaks[0] <= max(model.plan_.peak_bytes, model.plan_.central_bytes) <= 12 * LIMIT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "shape"), [(rd.Ridge(), (400, 900)), (rd.RidgeCV([1e5]), (250, 900)), (rd.Ridge(), (3000, 100))], ids=str
)
def test_targets_with_different_gaps_share_the_passes(model, shape, tmp_path):
    x, y, peaks = write(tmp_path / "x", random_values(shape, "f4"), (500, 100)), random_values((shape[0], 12), "f8"), []
    with measured(peaks):
        model.set_params(missing="mean", memory_limit=LIMIT).fit(x, np.where(y > 30, np.nan, y))
    assert model.report_.passes <= 3 and model.plan_.tiles_in is None
    assert peaks[0] <= max(model.plan_.peak_bytes, model.plan_.central_bytes) <= LIMIT


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_fit_predict_and_score_from_a_store(case, tmp_path):
    shape, chunks, dtype, targets = CASES[case]
    x = write(tmp_path / "x", random_values(shape, dtype), chunks, compressors=None if case == "tall" else "auto")
    y = write(tmp_path / "y", random_values((shape[0], targets), "f8"), (min(chunks[0], 10_000) * 2, min(targets, 50)))
    model, peaks = rd.Ridge(memory_limit=LIMIT), []
    with measured(peaks):
        model.fit(x, y)
    with measured(peaks):
        model.score(x, y)
    with measured(peaks), streamed(model, x) as predictions:
        write_output(tmp_path / "out.npy", False, predictions.blocks, predictions.shape, predictions.dtype)
    with measured(peaks):
        model.predict(x).sum().compute()
    with measured(peaks), streamed(model, x) as predictions:
        write_output(tmp_path / "out.zarr", False, predictions.blocks, predictions.shape, predictions.dtype)
    assert peaks[0] <= max(model.plan_.peak_bytes, model.plan_.central_bytes) <= LIMIT, peaks
    assert max(peaks) <= LIMIT, peaks


@pytest.mark.slow
@pytest.mark.parametrize(("gap", "steps"), [(1.0, ["refinement", "refinement"]), (3e-3, ["cholesky"])])
def test_float32_products_and_what_follows(gap, steps, tmp_path, float32_products):
    x, y = random_values((3000, 400), "f4"), random_values((3000,), "f8")
    x[:, 1] = x[:, 0] + gap * x[:, 1]
    x, model, peaks = write(tmp_path / "x", x, (100, 400)), rd.Ridge(memory_limit=LIMIT), []
    with measured(peaks):
        model.fit(x, y)
    assert model.report_.steps == ["float32 cholesky", *steps]
    assert peaks[0] <= max(model.plan_.peak_bytes, model.plan_.central_bytes) <= LIMIT, peaks


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("from_summary", [False, True])
def test_a_singular_matrix_is_refused_with_a_limit_that_holds(from_summary):
    x, y, peaks = np.tile(random_values((1000, 200), "f8"), 2), random_values((1000,), "f8"), []
    summary = rd.summarize(x, y)

    def fit(limit):
        model = rd.Ridge(0, form="primal", memory_limit=limit)
        return model.fit_summary(summary) if from_summary else model.fit(x, y)

    with pytest.raises(rd.MemoryLimitError, match=r"singular.*larger alpha") as refused:
        fit(LIMIT)
    limit = parse_bytes(re.search(r"limit of ([\d.]+ ?\w+)", str(refused.value))[1])
    with measured(peaks), pytest.warns(rd.AccuracyWarning):
        assert fit(limit).report_.rank == 200
    assert peaks[0] <= limit


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    ("is_remote", "options"),
    [
        (True, {"compressors": None}),
        (True, {"compressors": BloscCodec()}),
        (False, {"compressors": BloscCodec()}),
        (False, {"zarr_format": 2}),
        (False, {"shards": (60_000, 20)}),
    ],
    ids=["remote", "remote Blosc", "Blosc", "format 2", "shards"],
)
def test_chunks_are_counted_while_in_flight_and_freed_once_used(is_remote, options, tmp_path):
    location = f"memory://{tmp_path.name}/x" if is_remote else tmp_path / "x"
    x = write(location, random_values((60_000, 20), "f8"), (60_000, 1), **options)
    y, model, peaks = random_values((60_000,), "f8"), rd.Ridge(memory_limit=LIMIT), []
    with measured(peaks):
        model.fit(x, y)
    assert peaks[0] <= model.plan_.peak_bytes <= LIMIT


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(("features", "y_rows"), [(16, 256_000), (16, 64_000), (2, 128_000)])
def test_large_chunks_and_the_buffers_kept_for_them_are_counted(features, y_rows, tmp_path, monkeypatch):
    """Each thread runs several tasks, so it holds the buffers of one while the next reads y."""
    monkeypatch.setattr(sweep, "RUN_SECONDS", 1e-9)
    monkeypatch.setattr(sweep, "OVERHEAD_SHARE", 1000)
    x = write(tmp_path / "x", random_values((256_000, features), "f8"), (64_000, features))
    y = write(tmp_path / "y", random_values((256_000, 9), "f8"), (y_rows, 9))
    model, peaks = rd.Ridge(memory_limit="100MiB"), []
    with measured(peaks), dask.config.set(num_workers=1):
        model.fit(x, y)
    # A chunk of y is held both compressed and decoded.
    assert 1.9 * 72 * y_rows < peaks[0] <= model.plan_.peak_bytes


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("stored", ["X", "y"])
@pytest.mark.parametrize(
    "options",
    [
        {"compressors": GzipCodec(level=1)},
        {"zarr_format": 2, "compressors": numcodecs.Zlib()},
        {"zarr_format": 2, "filters": [numcodecs.Shuffle(8)]},
    ],
    ids=["gzip", "zlib", "a filter"],
)
def test_the_copies_that_codecs_make_are_counted(options, stored, tmp_path):
    x = y = random_values((16_000, 20), "f8")
    if stored == "X":
        x, y = write(tmp_path / "x", x, (8000, 20), **options), y[:, 0]
    else:
        y = write(tmp_path / "y", y, (8000, 20), **options)
    model, peaks = rd.Ridge(memory_limit=LIMIT), []
    with measured(peaks):
        model.fit(x, y)
    assert peaks[0] <= model.plan_.peak_bytes <= LIMIT


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@pytest.mark.parametrize(
    ("model", "shape", "targets", "tiles_in"),
    [
        (rd.Ridge(), (1300, 1100), 2, "scratch"),
        (rd.Ridge(), (1100, 2000), 2, "scratch"),
        (rd.Ridge(), (40, 20_000), 60, None),
        (rd.KernelRidge(kernel="rbf", fit_intercept=True), (1500, 10), 2, "scratch"),
        (rd.KernelRidge(kernel="rbf"), (700, 10), 2, "memory"),
        (rd.KernelRidge(kernel="cosine"), (150, 4000), 2, "memory"),
        (rd.KernelRidgeCV([0.1, 1], kernel="rbf"), (1200, 10), 2, "scratch"),
        (rd.KernelRidge(kernel="rbf", n_components=100, random_state=0), (30_000, 10), 2, None),
    ],
    ids=["tiled primal", "tiled dual", "lazy", "tiled kernel", "kernel", "lazy rows", "kernel search", "Nystrom"],
)
def test_tiles_kernels_and_lazy_coefficients(model, shape, targets, tiles_in, tmp_path):
    x = write(tmp_path / "x", random_values(shape, "f4") / 20, (100, 1000) if shape[1] > 10 else (3000, 10))
    y, peaks = random_values((shape[0], targets), "f8"), []
    with measured(peaks):
        model.set_params(memory_limit=LIMIT).fit(x, y)
    with measured(peaks):
        model.score(x, y)
    with measured(peaks):
        model.save(tmp_path / "model")
    assert model.plan_.tiles_in == tiles_in
    assert peaks[0] <= max(model.plan_.peak_bytes, model.plan_.central_bytes) <= LIMIT, peaks
    assert max(peaks) <= LIMIT, peaks


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["rbf", "cosine", "linear"])
@pytest.mark.parametrize("limit", ["9MiB", "12MiB"])
def test_wide_nystrom_landmarks_are_not_copied_by_each_task(kernel, limit, tmp_path):
    x = write(tmp_path / "x", random_values((1000, 2000), "f4") / 20, (50, 2000))
    model = rd.KernelRidge(kernel=kernel, fit_intercept=True, n_components=100, random_state=0, memory_limit=limit)
    y, peaks = random_values((1000,), "f8"), []
    with measured(peaks):
        model.fit(x, y)
    assert peaks[0] <= max(model.plan_.peak_bytes, model.plan_.central_bytes), peaks


def test_an_indefinite_kernel_fits_in_the_limit_that_its_refusal_names():
    x, y, peaks = random_values((600, 5), "f8") / 20, random_values((600,), "f8"), []
    model = rd.KernelRidge(kernel="sigmoid", gamma=1.0, memory_limit="3MiB")
    with pytest.raises(rd.SingularError) as refused, dask.config.set(num_workers=2):
        model.fit(x, y)
    with measured(peaks):
        model.set_params(memory_limit=re.search("limit of (.*?), but", str(refused.value))[1]).fit(x, y)
    assert model.solver_ == "eigh"
    assert peaks[0] <= model.plan_.memory_limit < 50 * 600**2


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("shape", [(60_000, 64), (100, 40_000)])
@pytest.mark.parametrize("kind", ["numpy", "dask"])
def test_fit_from_arrays(shape, kind):
    x, y = random_values(shape, "f4"), random_values(shape[:1], "f8")
    if kind == "dask":
        x = 2 * da.from_array(x, (2000, 1000))
    model, peaks = rd.Ridge(memory_limit=LIMIT), []
    with measured(peaks):
        model.fit(x, y)
    assert peaks[0] <= max(model.plan_.peak_bytes, model.plan_.central_bytes) <= LIMIT


@pytest.mark.slow
@pytest.mark.parametrize("targets", [1, 4], ids=["held", "lazy"])
def test_many_constant_columns_stay_within_the_limit_and_are_all_saved(targets, tmp_path):
    x, is_constant = random_values((6, 300_001), "f4"), np.arange(300_001) % 5 != 1
    x[:, is_constant] = 3.0
    x, y, peaks = write(tmp_path / "x", x, (6, 10_000)), random_values((6, targets), "f8"), []
    with measured(peaks):
        model = rd.Ridge(memory_limit=LIMIT).fit(x, y)
        assert "0, 2, 3, 4, 5, 7, 8, 9, 10, 12 and 239,991 more" in repr(model.report_)
    with measured(peaks):
        model.save(tmp_path / "model")
    assert peaks[0] <= max(model.plan_.peak_bytes, model.plan_.central_bytes) and max(peaks) <= LIMIT, peaks
    loaded = rd.load(tmp_path / "model").report_
    assert (
        loaded.constant_columns == model.report_.to_dict()["constant_columns"] == np.flatnonzero(is_constant).tolist()
    )


def test_many_alphas_cost_leave_one_out_little_more_than_their_coefficients():
    x, y, peaks = random_values((200, 10), "f8"), random_values((200, 1000), "f8"), []
    for count in (2, 20):
        with measured(peaks), pytest.warns(rd.GridEdgeWarning):
            rd.RidgeCV(np.logspace(0, 4, count), alpha_per_target=True, memory_limit="8GiB").fit(x, y)
    assert peaks[1] < 2 * peaks[0]


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "chunks"), [((8000, 180), (500, 180)), ((300, 6000), (300, 500))])
def test_reml_and_deviations(shape, chunks, tmp_path):
    values, peaks = random_values(shape, "f4"), []
    x, y = write(tmp_path / "x", values, chunks), values[:, 0] + 60 * np.random.default_rng(0).standard_normal(shape[0])
    model = rd.Ridge("reml", uncertainty=True, memory_limit=LIMIT)
    with warnings.catch_warnings(action="ignore", category=rd.GridEdgeWarning), measured(peaks):
        model.fit(x, y)
        with model._streamed_with_std(x) as found:
            assert sum(len(block) for _, block in found.blocks) == shape[0]
    assert peaks[0] <= LIMIT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "chunks", "lags"),
    [
        ((40_000, 4), (20_000, 4), 25),
        ((40_000, 4), None, 25),
        ((100, 3000), (50, 500), 12),
        ((60_000, 40), (3000, 40), 1),
    ],
    ids=["tall", "in memory", "wide", "one lag"],
)
def test_lags(shape, chunks, lags, tmp_path):
    values, peaks, model = random_values(shape, "f8"), [], rd.Ridge(memory_limit=LIMIT)
    x = rd.lagged(write(tmp_path / "x", values, chunks) if chunks else values, range(-1, lags - 1))
    with measured(peaks):
        model.fit(x, values[:, 0])
    assert peaks[0] <= max(model.plan_.peak_bytes, model.plan_.central_bytes) <= LIMIT


@pytest.mark.slow
def test_a_model_in_its_dual_form(tmp_path):
    x, y, peaks = random_values((100, 8000), "f4"), random_values((100, 400), "f8"), []
    model = rd.Ridge(memory_limit=LIMIT)
    for use in (lambda: model.fit(x, y), lambda: model.score(x, y), lambda: model.save(tmp_path / "model")):
        with measured(peaks):
            use()
    assert isinstance(model.coef_, da.Array) and max(peaks) <= LIMIT
