"""missing="drop" and "mean" in fits, predictions, scores and summaries."""

import dask.array as da
import numpy as np
import pytest
from sklearn import linear_model, metrics

import ridgedask as rd
from tests.support.gaps import complete, gappy_problem, imputed, ridge_with_gaps
from tests.support.kernels import dense_solve, kernel_values
from tests.support.reference import random_problem, relative_error
from tests.support.stores import counted, write

rules = pytest.mark.parametrize("missing", ["drop", "mean"])
shapes = pytest.mark.parametrize("shape", [(70, 9), (30, 60)])


def weights_for(n):
    return np.r_[0, np.random.default_rng(0).uniform(0.1, 4, n - 1)]


def assert_matches(model, x, y, missing, weights, alpha=None):
    coef, intercept = ridge_with_gaps(x, y, model.alpha if alpha is None else alpha, missing, weights)
    assert relative_error(model.coef_, coef) <= 1e-8
    np.testing.assert_allclose(model.intercept_, intercept, rtol=1e-8)


@pytest.mark.mostly_slow(quick=1)
@rules
@shapes
@pytest.mark.parametrize("kind", ["numpy", "store", "dask", "tiled"])
def test_fit_predict_and_score(missing, shape, kind, finely_cut, tmp_path, request):
    (x, y), weights = gappy_problem(*shape), weights_for(shape[0])
    if kind == "tiled":
        request.getfixturevalue("tiled")
    wrap = {
        "store": lambda name, a: write(tmp_path / name, a, (16, 2 if name == "y" else 20)),
        "dask": lambda _, a: da.from_array(a, 16),
    }
    given = [wrap.get(kind, lambda _, a: a)(name, a) for name, a in (("x", x), ("y", y))]
    rd.Ridge([0.5, 2, 8], missing=missing).fit(*given, weights).save(tmp_path / "model")
    model = rd.load(tmp_path / "model")
    assert_matches(model, x, y, missing, weights)
    expected = imputed(x, weights) @ model.coef_.T + model.intercept_
    expected[~complete(x, x) & (missing == "drop")] = np.nan
    np.testing.assert_allclose(model.predict(given[0]), expected, rtol=1e-10)
    rows = complete(x, y)[:, None] | (~np.isnan(y) & (missing == "mean"))
    scores = [metrics.r2_score(y[own, j], expected[own, j], sample_weight=weights[own]) for j, own in enumerate(rows.T)]
    np.testing.assert_allclose(model.score(*given, weights, per_target=True), scores, rtol=1e-9)


@rules
@shapes
def test_on_workers(missing, shape, client, tmp_path):
    x, y = gappy_problem(*shape)
    model = rd.Ridge(missing=missing).fit(write(tmp_path / "x", x, (16, 20)), y)
    assert_matches(model, x, y, missing, np.ones(len(x)))


@rules
def test_the_report_counts_and_the_plan_reads_nothing(missing, tmp_path):
    x, y = gappy_problem(70, 9, in_y=False)
    (stored, reads), y[5, 0], model = counted(tmp_path / "x", x, (16, 9)), np.nan, rd.Ridge(missing=missing)
    assert model.plan(stored, y).passes == 2 and not reads
    report, dropped = model.fit(stored, y).report_, (~complete(x, y)).sum() * (missing == "drop")
    counts = np.isnan(x).sum() - 70, 1, dropped, 1, 0
    assert (tuple(report.gaps.values()), report.n_samples, report.constant_columns) == (counts, 70 - dropped, [])
    assert f"rows dropped: {dropped}" in repr(report) and reads.total() == report.chunk_reads
    assert np.isnan(model.feature_means_[2]) and not model.coef_[:, 2].any()


@rules
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_an_empty_target_is_set_aside(missing, fit_intercept):
    x, y = random_problem(30, 4, 3)
    peer = linear_model.Ridge(np.array([1, 3]), fit_intercept=fit_intercept).fit(x, y[:, [0, 2]])
    y[:, 1] = np.nan
    model = rd.Ridge([1, 2, 3], missing=missing, fit_intercept=fit_intercept).fit(x, y)
    np.testing.assert_allclose(model.predict(x), np.insert(peer.predict(x), 1, np.nan, axis=1), rtol=1e-10)
    assert model.score(x, y) == pytest.approx(peer.score(x, y[:, [0, 2]]))


def test_a_constant_column_with_gaps_stays_constant():
    x, y = random_problem(40, 3, 1)
    x[:, 1] = np.where(np.isin(np.arange(40), np.argsort(y[:, 0])[:9]), np.nan, 0.1)
    model = rd.Ridge(missing="mean", standardize=True).fit(x, y, weights_for(40))
    assert model.report_.constant_columns == [1] and model.coef_[1] == 0


@pytest.mark.slow
def test_lazy_coefficients_with_gaps(tmp_path):
    x, y = gappy_problem(24, 9000, 70)
    stored = write(tmp_path / "x", x, (24, 500))
    model = rd.Ridge(missing="mean", memory_limit="5MiB").fit(stored, y)
    assert isinstance(model.coef_, da.Array)
    x, rows = imputed(x, np.ones(24)), ~np.isnan(y[:, -1])
    peer = linear_model.Ridge().fit(x[rows], y[rows, -1])
    np.testing.assert_allclose(model.predict(stored)[:, -1], peer.predict(x), rtol=1e-8)
    assert model.score(stored, y, per_target=True)[-1] == pytest.approx(peer.score(x[rows], y[rows, -1]))


@pytest.mark.mostly_slow(quick=1)
@rules
@pytest.mark.parametrize("kind", ["rbf", "precomputed", "nystrom"])
def test_kernels(missing, kind):
    (x, y), weights = gappy_problem(40, 6), np.ones(40)
    kernel = kernel_values(imputed(x, weights), imputed(x, weights), "rbf")
    given, options = x, {"kernel": "rbf", "missing": missing, "fit_intercept": True}
    if kind == "precomputed":
        given, options["kernel"] = kernel, kind
    used = complete(given, y)[:, None] | (~np.isnan(y) & (missing == "mean"))
    model = rd.KernelRidge(n_components=used[:, 0].sum() if kind == "nystrom" else None, **options).fit(given, y)
    for j, own in enumerate(used.T):
        dual, intercept = dense_solve(kernel, np.nan_to_num(y[:, j]), 1.0, own * weights, True)
        np.testing.assert_allclose(model.predict(given)[own, j], (kernel @ dual + intercept)[own, 0], rtol=1e-8)
    if kind == "nystrom":
        np.testing.assert_array_equal(model.component_indices_, np.flatnonzero(used[:, 0]))


@pytest.mark.mostly_slow(quick=1)
@rules
@pytest.mark.parametrize("classes", [np.array([2.0, 5, 7]), np.array(["a", "b", "c"], object)])
def test_a_classifier_leaves_out_rows_with_no_label(missing, classes):
    x, y = gappy_problem(70, 9, in_y=False)
    labels, labelled = classes[y.argsort(axis=0).argsort(axis=0)[:, 0] // 30], np.arange(70) % 9 > 0
    labels[~labelled] = None
    rows, filled = labelled & (complete(x, y) | (missing == "mean")), imputed(x, np.ones(70))
    model = rd.RidgeClassifier(class_weight="balanced", missing=missing).fit(x, labels)
    peer = linear_model.RidgeClassifier(class_weight="balanced").fit(filled[rows], labels[rows])
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-10)
    blank = np.nan if classes.dtype == float else ""
    expected = np.where(complete(x, y) | (missing == "mean"), peer.predict(filled), blank)
    np.testing.assert_array_equal(model.predict(x), expected)
    assert model.score(x, labels) == pytest.approx(peer.score(filled[rows], labels[rows]))


@pytest.mark.slow
@rules
@pytest.mark.parametrize("solver", ["auto", "qr"])
def test_summaries_and_batches_add_up_to_one_fit(missing, solver, tmp_path):
    (x, y), weights = gappy_problem(90, 7, 2), weights_for(90)
    x[:20, 4], x[60:, 1] = np.nan, x[60:, 1] + 5
    batches, model = (
        [slice(0, 20), slice(20, 21), slice(21, 60), slice(60, 90)],
        rd.Ridge(missing=missing, solver=solver),
    )
    for index, rows in enumerate(batches):
        model.partial_fit(x[rows], y[rows], weights[rows])
        rd.summarize(x[rows], y[rows], weights[rows], missing=missing, solver=solver).save(tmp_path / str(index))
    assert_matches(model, x, y, missing, weights)
    summary = sum(rd.load(tmp_path / str(index)) for index in range(4))
    pooled, whole = rd.Ridge().fit_summary(summary), rd.Ridge(missing=missing).fit(x, y, weights)
    np.testing.assert_allclose(pooled.predict(x), whole.predict(x), rtol=1e-9)
    assert pooled.report_.gaps == whole.report_.gaps
    if missing == "mean":
        assert_matches(rd.Ridge().fit_summary(summary.select([4, 1, 0])), x[:, [4, 1, 0]], y, missing, weights)


def test_what_cannot_be_filled_is_named():
    x, y = gappy_problem(30, 5)
    with pytest.raises(rd.InputError, match="missing='skip' is not supported"):
        rd.Ridge(missing="skip").fit(x, y)
    with pytest.raises(rd.InputError, match="Targets 0 and 1 have their gaps in different rows"):
        rd.summarize(x, y, missing="mean")
    with pytest.raises(rd.InputError, match='missing="drop" and missing="raise" cannot be added'):
        rd.summarize(x, y, missing="drop") + rd.summarize(*random_problem(30, 5, 3))
    with pytest.raises(rd.InputError, match="with gaps, so it keeps no summary"):
        rd.Ridge(missing="drop").fit(x, y).partial_fit(x, y)
    with pytest.raises(rd.InputError, match="y holds nothing but gaps"):
        rd.Ridge(missing="mean").fit(x, y * np.nan)
    x[::2, 1] = x[1::2, 3] = np.nan
    with pytest.raises(rd.InputError, match="Each of the 30 rows has a gap"):
        rd.Ridge(missing="drop").fit(x, y)
    x[7, 4] = np.inf
    with pytest.raises(rd.InputError, match="infinity at row 7, column 4"):
        rd.Ridge(missing="mean").fit(x, y)
