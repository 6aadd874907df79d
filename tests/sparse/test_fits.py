"""Sparse input gives the SVD's answer in every form, and the dense answer in every estimator."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from sklearn.base import clone
from sklearn.model_selection import KFold
from zarr.storage import ZipStore

import ridgedask as rd
from ridgedask.sources.sparse.compressed import EntryReader
from tests.support.checks import assert_exact
from tests.support.command import facts, run
from tests.support.reference import relative_error, svd_ridge
from tests.support.shared import shared_path
from tests.support.sparse import KEPT_AS, sparse_problem, write_group
from tests.support.stores import write

pytestmark = [
    pytest.mark.mostly_slow,
    pytest.mark.usefixtures("small_sparse_slabs"),
    pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning"),
]
SHAPES = {"primal": (900, 40), "dual": (80, 500)}


def follows_the_nonzeros(model):
    return all("from the non-zeros" in step for step in model.plan_.pass_details)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("form", SHAPES)
def test_fit_predict_and_score(form, kept):
    x, y = sparse_problem(*SHAPES[form])
    weights, given = np.random.default_rng(1).integers(0, 4, len(x)), kept(x)
    model = rd.Ridge().fit(given, y, weights)
    assert model.form_ == form and follows_the_nonzeros(model)
    assert model.report_.steps == ["cholesky"]
    assert_exact(model, x, y, weights)
    predictions, expected = model.predict(given), x @ model.coef_.T + model.intercept_
    assert isinstance(predictions, np.ndarray if sp.issparse(given) else da.Array)
    np.testing.assert_allclose(predictions, expected, rtol=1e-12)
    score = model.score(given, y, weights, scoring="neg_mean_squared_error")
    assert -score == pytest.approx(np.average((y - expected) ** 2, axis=0, weights=weights).mean(), rel=1e-10)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("form", SHAPES)
def test_qr_reads_dense_windows(form, kept):
    x, y = sparse_problem(*SHAPES[form])
    assert_exact(rd.Ridge(solver="qr").fit(kept(x), y), x, y)


def hard_case(name, n, p):
    (x, y), random = sparse_problem(n, p, seed=2), np.random.default_rng(3)
    weights, noise = np.ones(n), random.standard_normal(n)
    if name == "a full column at a large offset":
        x[:, 7], y = 1e9 + noise, y + noise[:, None] + 1e7
    elif name == "constant and empty columns":
        x[:, 3], x[:, 5] = 0.1, 0.0
    elif name == "a column that is full by weight alone":
        heavy = np.arange(n) % 40 == 5
        x[:, 7], weights = heavy * (1e7 + noise), np.where(heavy, 1.0, 1e-16)
    elif name == "a column that is full where there is weight":
        weights = 1.0 * (np.arange(n) % 20 == 5)
        x[:, 7], x[:, 9] = weights * (1e8 + noise), 3.0 * (np.arange(n) % 20 == 6)
    elif name == "skewed weights":
        weights = np.exp(3 * noise)
    elif name == "full rows and empty rows":
        x[::37], x[n // 2 : 3 * n // 4], x[-3:] = 1 + random.random(x[::37].shape), 0.0, 0.0
    elif name == "sorted groups":
        x[:, :6] = np.arange(n)[:, None] * 6 // n == np.arange(6)
    elif name == "many full columns":
        x[:, ::3] = 1e4 + random.standard_normal(x[:, ::3].shape)
    elif name == "no zeros":
        x = 1e6 + random.standard_normal(x.shape)
    return x, y, weights


HARD = [
    "a full column at a large offset",
    "constant and empty columns",
    "a column that is full by weight alone",
    "a column that is full where there is weight",
    "skewed weights",
    "full rows and empty rows",
    "sorted groups",
    "many full columns",
    "no zeros",
]


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("form", SHAPES)
@pytest.mark.parametrize("name", HARD)
def test_hard_data_needs_no_second_attempt(name, form):
    x, y, weights = hard_case(name, *SHAPES[form])
    # In its light rows that column swamps the kernel, whether it is sparse or dense.
    solver = "auto" if form == "dual" and name.endswith("weight alone") else "cholesky"
    model = rd.Ridge(solver=solver).fit(sp.csr_array(x), y, weights)
    assert follows_the_nonzeros(model)
    assert_exact(model, x, y, weights)
    assert model.report_.constant_columns == np.flatnonzero(np.ptp(x[weights > 0], axis=0) == 0).tolist()


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("form", SHAPES)
def test_without_an_intercept_and_with_penalties(form):
    x, y = sparse_problem(*SHAPES[form], density=0.06)
    assert_exact(rd.Ridge(fit_intercept=False).fit(sp.csr_array(x), y), x, y)
    factors = np.random.default_rng(0).uniform(0.5, 2, x.shape[1])
    scales = np.sqrt(factors) * np.where(x.any(axis=0), x.std(axis=0), 1.0)
    model = rd.Ridge(standardize=True, penalty_factor=factors).fit(sp.csr_array(x), y)
    assert relative_error(model.coef_, svd_ridge(x / scales, y, 1.0)[0] / scales) <= 1e-8


@pytest.mark.parametrize("form", SHAPES)
def test_refinement(form):
    x, y = sparse_problem(*SHAPES[form])
    random = np.random.default_rng(5)
    if form == "primal":
        x[:, 1], x[:, 2] = x[:, 0] * (1 + 1e-5 * random.standard_normal(len(x))), 1e6 + random.standard_normal(len(x))
    else:
        x[1] = x[0] * (1 + 1e-4 * random.standard_normal(x.shape[1]))
    model = rd.Ridge(1e-9).fit(sp.csr_array(x), y)
    assert set(model.report_.steps) == {"cholesky", "refinement"}
    assert_exact(model, x, y)


@pytest.mark.slow
@pytest.mark.parametrize("form", SHAPES)
def test_tiles(form, tiled, tmp_path):
    x, y = sparse_problem(*(60, 30)[:: 1 if form == "primal" else -1], density=0.06)
    for name in ("csc", "csr store", "dask grid"):
        model = rd.Ridge().fit(KEPT_AS[name](x, tmp_path / "x"), y)
        assert model.plan_.tiles_in == "scratch"
        assert_exact(model, x, y)


@pytest.mark.parametrize(
    ("model", "form"),
    [
        (rd.RidgeCV(), "primal"),
        (rd.RidgeCV(), "dual"),
        (rd.RidgeCV(cv=KFold(3, shuffle=True, random_state=0)), "primal"),
        (rd.RidgeCV(cv=3, scoring="neg_mean_absolute_error"), "primal"),
        (rd.RidgeCV(cv=3, standardize=True), "dual"),
        (rd.RidgeCV(cv=3, penalty_factor=np.arange(500) % 200 > 0), "dual"),
        (rd.RidgeClassifierCV(cv=3), "primal"),
        (rd.RidgeClassifier(class_weight="balanced"), "dual"),
        (rd.KernelRidge(kernel="rbf"), "dual"),
        (rd.KernelRidgeCV([0.1, 1.0], kernel="linear", fit_intercept=True), "dual"),
        (rd.KernelRidge(kernel="rbf", n_components=20, random_state=0), "primal"),
    ],
    ids=lambda each: each if isinstance(each, str) else type(each).__name__,
)
def test_estimators_match_their_dense_fits(model, form):
    x, y = sparse_problem(*SHAPES[form])
    x[:, 4] = 1e3 + np.random.default_rng(0).standard_normal(len(x))
    is_classifier = hasattr(model, "decision_function")
    y, weights = np.digitize(y[:, 0], [4.5, 5.5]) if is_classifier else y, 1.0 + np.arange(len(x)) % 3
    dense, found = (clone(model).fit(each, y, weights) for each in (x, sp.csr_array(x)))
    apply = "decision_function" if is_classifier else "predict"
    np.testing.assert_allclose(getattr(found, apply)(sp.coo_array(x)), getattr(dense, apply)(x), rtol=1e-8, atol=1e-9)
    if hasattr(dense, "cv_scores_"):
        np.testing.assert_allclose(found.cv_scores_, dense.cv_scores_, rtol=1e-8)


def test_summaries_of_sparse_and_dense_batches_add():
    x, y = sparse_problem(*SHAPES["primal"])
    summary = rd.summarize(sp.csr_array(x[:500]), y[:500]) + rd.summarize(x[500:], y[500:])
    assert_exact(rd.Ridge().fit_summary(summary), x, y)
    assert_exact(rd.Ridge().fit(x[:300], y[:300]).partial_fit(sp.csc_array(x[300:]), y[300:]), x, y)


@pytest.mark.filterwarnings("ignore::ridgedask.RidgeDaskWarning")
@pytest.mark.parametrize("form", SHAPES)
@pytest.mark.parametrize("missing", ["drop", "mean"])
@pytest.mark.parametrize("solver", ["auto", "cg"])
def test_gaps_are_found_and_filled_without_expanding(form, missing, solver, monkeypatch):
    """Column 2 is empty, column 4 is constant apart from its gaps, and row 0 has no weight."""
    x, y = sparse_problem(*SHAPES[form])
    x[:, 2], x[1:, 4], x[5::11, 3], x[7::13, 4] = np.nan, 0.1, np.nan, np.nan
    weights, model = np.arange(len(x)) % 3 * 0.7, rd.Ridge(missing=missing, solver=solver, standardize=True)
    dense = rd.Ridge(missing=missing, standardize=True).fit(x, y, weights)
    monkeypatch.setattr(EntryReader, "read", None)
    model.fit(given := (sp.csr_array if form == "primal" else sp.csc_array)(x), y, weights)
    assert relative_error(model.coef_, dense.coef_) < 1e-8 and model.report_.gaps == dense.report_.gaps
    assert 4 in model.report_.constant_columns
    np.testing.assert_allclose(model.predict(given), dense.predict(x), rtol=1e-7)
    assert model.score(given, y) == pytest.approx(dense.score(x, y))
    given.data[-1] = np.inf
    with pytest.raises(rd.InputError, match="X contains infinity at row"):
        model.fit(given, y)


@pytest.mark.parametrize("form", SHAPES)
@pytest.mark.parametrize("name", ["scrambled", "csr store", "dask grid"])
def test_on_a_cluster(name, form, client, tmp_path):
    x, y = sparse_problem(*SHAPES[form])
    given = KEPT_AS[name](x, tmp_path / "x")
    model = rd.Ridge().fit(given, da.from_array(y))
    assert "2 workers" in model.plan_.runs_on
    assert_exact(model, x, y)
    np.testing.assert_allclose(model.predict(given), x @ model.coef_.T + model.intercept_, rtol=1e-12)


def test_commands(tmp_path):
    x, y = sparse_problem(*SHAPES["primal"])
    paths = write_group(tmp_path / "x", sp.csr_array(x.T), 700), write(tmp_path / "y", y)
    flags, saved = ("--transpose", "--rows", "100:"), tmp_path / "model"
    assert "from the non-zeros" in facts("plan", *paths, *flags)["pass_details"][0]
    run("fit", *paths, *flags, "-o", saved)
    run("predict", saved, paths[0], *flags, "-o", tmp_path / "out.npy")
    assert_exact(model := rd.load(saved), x[100:], y[100:])
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), x[100:] @ model.coef_.T + model.intercept_, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
def test_the_counts_in_the_scanpy_store(monkeypatch):
    monkeypatch.undo()
    path = shared_path("zarr/scanpy/10x_pbmc68k_reduced.zarr.zip")
    with ZipStore(path, mode="r") as store:
        names = "layers/counts/data", "layers/counts/indices", "layers/counts/indptr", "obs/S_score"
        *vectors, y = (zarr.open_array(store, path=name, mode="r")[...] for name in names)
    x = sp.csr_array(tuple(vectors), shape=(700, 765)).toarray()
    for form in SHAPES:
        assert_exact(rd.Ridge(form=form).fit(path / "layers/counts", path / "obs/S_score"), x, y)


@pytest.mark.parametrize("missing", ["drop", "mean"])
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_counts_are_predicted_under_a_rule_for_gaps(missing, layout):
    counts = np.random.default_rng(0).poisson(0.05, (200, 30))
    x, y = sp.csr_array(counts).asformat(layout), counts @ np.arange(30.0)
    model = rd.Ridge(missing=missing).fit(x, y)
    assert_exact(model, counts, y)
    np.testing.assert_allclose(model.predict(x), counts @ model.coef_ + model.intercept_, atol=1e-10)
