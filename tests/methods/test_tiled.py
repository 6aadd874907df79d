"""Linear fits whose matrix is kept as tiles, in a scratch folder or on the workers."""

import re
import shutil
from collections import namedtuple
from contextlib import nullcontext

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn import linear_model
from sklearn.model_selection import KFold

import ridgedask as rd
from ridgedask.linalg import blas
from tests.support import hard
from tests.support.checks import assert_exact, wait_until
from tests.support.exact import exact_ridge
from tests.support.reference import random_problem, relative_error
from tests.support.refits import refit_scores
from tests.support.stores import counted, write

forms = pytest.mark.parametrize(("form", "n", "p"), [("primal", 47, 29), ("dual", 29, 47)])


def weights_for(n):
    return np.r_[0, np.random.default_rng(0).uniform(0.1, 4, n - 3), 0, 1]


@pytest.mark.mostly_slow(quick=1)
@forms
@pytest.mark.parametrize("kind", ["store", "dask"])
def test_weights_an_intercept_and_an_alpha_for_each_target(form, n, p, kind, tiled, anywhere, tmp_path):
    x, y = random_problem(n, p, offset=1e6)
    given = write(tmp_path / "x", x, (20, 11)) if kind == "store" else da.from_array(x, (20, 11))
    model = rd.Ridge([0.5, 3.0]).fit(given, y, weights_for(n))
    assert (model.form_, model.plan_.tiles_in) == (form, "workers" if anywhere else "scratch")
    assert (model.report_.steps, model.plan_.factorizations) == (["tiled cholesky"], 2)
    assert_exact(model, x, y, weights_for(n))


@pytest.mark.mostly_slow(quick=1)
@forms
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("standardize", [False, True])
def test_standardising_and_penalty_factors(form, n, p, fit_intercept, standardize, tiled):
    x, y = random_problem(n, p, targets=1)
    x, factors = x * np.logspace(-1, 1, p), np.r_[0, np.linspace(0.5, 3, p - 2), 0]
    x[:, 5] = 7.0
    options = {"fit_intercept": fit_intercept, "standardize": standardize, "penalty_factor": factors}
    model = rd.Ridge(2.0, **options).fit(x, y[:, 0], weights_for(n))
    coef, intercept = exact_ridge(x, y[:, 0], 2.0, weights_for(n), **options)
    assert (model.form_, model.plan_.tiles_in) == (form, "scratch")
    assert relative_error(model.coef_, coef) <= 1e-8
    assert model.intercept_ == pytest.approx(intercept, rel=1e-8)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(("form", "shape", "condition"), [("primal", (40, 17), 1e4), ("dual", (17, 40), 1e5)])
def test_refinement(form, shape, condition, tiled, anywhere):
    x, y = hard.ill_conditioned(condition, *shape, 2)
    model = rd.Ridge(0, form=form).fit(da.from_array(x, 25), y)
    assert model.report_.steps[:2] == ["tiled cholesky", "refinement"]
    hard.assert_exact(model, x, y)


def test_columns_in_large_units_stay_out_of_the_dual_tiles(tiled):
    x, y = random_problem(17, 40)
    x[:, :2] *= 1e9
    model = rd.Ridge().fit(x, y)
    assert model.report_.steps[0] == "dominant columns"
    hard.assert_exact(model, x, y)


@pytest.mark.mostly_slow(quick=1)
@forms
def test_what_has_no_tiled_form_is_named(form, n, p, tiled):
    x, y = hard.ill_conditioned(1e8, n, p, 2)
    with pytest.raises(rd.MemoryLimitError, match='solver="svd" has no tiled form'):
        rd.Ridge(solver="svd").fit(x, y)
    with pytest.warns(rd.AccuracyWarning, match="QR step that would help has no tiled form"):
        rd.Ridge(0).fit(x, y)
    with pytest.raises(rd.SingularError, match=r"tiled Cholesky factorisation failed.*no tiled form"):
        rd.Ridge(0).fit(x[:, :3] @ x[:3], y)
    with pytest.raises(rd.InputError, match="in tiles"):
        rd.Ridge().fit(x, y).partial_fit(x, y)


def test_leave_one_out_in_the_tiled_primal_is_refused_by_name(tiled):
    with pytest.raises(rd.MemoryLimitError, match=r"Leave-one-out has no tiled form in the primal.*cv=5"):
        rd.RidgeCV().fit(*random_problem(40, 20))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@pytest.mark.parametrize(("n", "p", "cv"), [(47, 17, 3), (23, 47, 3), (23, 47, None)])
@pytest.mark.parametrize("standardize", [False, True])
def test_cross_validation(n, p, cv, standardize, tiled, tmp_path):
    (x, y), alphas = random_problem(n, p), [0.1, 30.0]
    options = {"standardize": standardize, "penalty_factor": np.r_[0, np.linspace(0.5, 3, p - 1)]}
    stored, reads = counted(tmp_path / "x", x, (12, 12))
    model = rd.RidgeCV(alphas, cv=cv, scoring="r2", alpha_per_target=True, **options).fit(stored, y, weights_for(n))
    expected = refit_scores(x, y, alphas, cv and list(KFold(cv).split(x)), "r2", weights_for(n), **options)
    np.testing.assert_allclose(model.cv_scores_, expected, rtol=1e-8)
    assert model.plan_.factorizations == 2 * (cv or 1) + 1 and "each alpha and fold" in model.plan_.notes[-1]
    assert reads.total() == model.plan_.chunk_reads
    np.testing.assert_allclose(
        model.coef_, rd.Ridge(model.alpha_, **options).fit(x, y, weights_for(n)).coef_, rtol=1e-8
    )


@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@forms
def test_a_classifier_is_validated_on_the_workers(form, n, p, tiled, client):
    x, y = random_problem(n, p, targets=3)
    labels = (y - y.mean(axis=0)).argmax(axis=1)
    ours = rd.RidgeClassifierCV([1.0, 300.0], cv=2).fit(da.from_array(x, 30), labels)
    theirs = linear_model.RidgeClassifierCV([1.0, 300.0], cv=2).fit(x, labels)
    assert (ours.alpha_, ours.best_score_) == pytest.approx((theirs.alpha_, theirs.best_score_))
    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=1e-8)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@forms
def test_the_automatic_grid_is_short(form, n, p, tiled):
    model = rd.RidgeCV("auto", cv=2).fit(*random_problem(n, p))
    assert len(model.alphas_) == len(model.cv_scores_) == 10 and model.plan_.factorizations == 21


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "chunks"), [((900, 700), (100, 100)), ((700, 1400), (100, 100))], ids=["primal", "dual"]
)
def test_the_planner_turns_to_tiles_by_itself(shape, chunks, tmp_path):
    x, y = random_problem(*shape)
    stored, reads = counted(tmp_path / "x", x, chunks)
    assert rd.Ridge().plan(stored, y).tiles_in is None
    model = rd.Ridge(0.1, memory_limit="8MiB").fit(stored, y)
    assert re.search(r"tiles +.* in a scratch folder.*\n +note +The matrix does not fit", repr(model.plan_))
    assert reads.total() == model.plan_.chunk_reads
    assert model.report_.rank == min(shape[0] - 1, shape[1])
    assert_exact(model, x, y)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("estimator", [rd.Ridge, rd.KernelRidge])
@pytest.mark.parametrize("failure", [None, KeyboardInterrupt, OSError])
def test_the_scratch_folder_is_removed(estimator, failure, tiled, tmp_path, monkeypatch):
    seen, divide = [], blas.divide_by_lower

    def watched(*arguments):
        seen.extend(tmp_path.glob("*/*"))
        if failure:
            raise failure
        divide(*arguments)

    monkeypatch.setattr(blas, "divide_by_lower", watched)
    with dask.config.set({"temporary-directory": tmp_path}), pytest.raises(failure) if failure else nullcontext():
        estimator().fit(*random_problem(47, 29))
    assert seen and not list(tmp_path.iterdir())


def test_a_disk_that_is_too_small_is_refused_before_any_read(tmp_path, monkeypatch):
    x, y = random_problem(900, 700)
    stored, reads = counted(tmp_path / "x", x, (100, 100))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(2**20))
    with pytest.raises(rd.MemoryLimitError, match=r"tiles of the 700 x 700 matrix take .* room for 1.00? MiB.*TMPDIR"):
        rd.Ridge(solver="cholesky", memory_limit="8MiB").fit(stored, y)
    assert not reads


def test_workers_that_are_too_small_are_refused(client, tmp_path):
    x, y = (
        zarr.create_array(tmp_path / name, shape=shape, chunks=(1000,) * len(shape), dtype="f4")
        for name, shape in (("x", (10**6, 10**6)), ("y", (10**6,)))
    )
    with pytest.raises(rd.MemoryLimitError, match="1,000,000 x 1,000,000"):
        rd.Ridge(0).plan(x, y)


@forms
def test_the_workers_keep_nothing_afterwards(form, n, p, tiled, client):
    x, y = random_problem(n, p)
    first, second = (rd.Ridge().fit(da.from_array(x, 20), y).coef_ for _ in range(2))
    np.testing.assert_array_equal(first, second)
    wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.data)).values()))


@forms
def test_data_that_changes_between_the_passes_is_refused(form, n, p, tiled):
    (x, y), random = random_problem(n, p), np.random.default_rng(0)
    # A whole tile of constant columns, or of rows with no weight, stays out of the product.
    varies, weights = np.arange(p) >= 13, np.arange(n) >= 13
    restless = da.from_array(x, 20).map_blocks(lambda block: block + random.random(block.shape), meta=x[:0]) * varies
    with pytest.raises(rd.StoreError, match="other values in a later pass"):
        rd.Ridge().fit(restless, y, weights)
