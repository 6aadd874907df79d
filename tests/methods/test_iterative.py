"""Conjugate gradients: a bound that holds, the choice of them, what they keep, and how they resume."""

import re
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from sklearn.model_selection import KFold, TimeSeriesSplit

import ridgedask as rd
from ridgedask.graphs.runner import Progress
from ridgedask.linalg.iterative import slabs
from ridgedask.methods import iterative
from ridgedask.methods.iterative import schedule, solver
from ridgedask.planning import sparse, sweep
from ridgedask.sources.sparse.compressed import EntryReader
from tests.methods.test_checkpoints import interrupt, outcome
from tests.support import hard, shared
from tests.support.checks import assert_exact, peak_of, wait_until
from tests.support.command import facts
from tests.support.exact import exact_ridge
from tests.support.reference import random_problem, relative_error, svd_ridge
from tests.support.refits import refit_scores
from tests.support.sparse import sparse_problem, write_group
from tests.support.stores import counted, write

pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
forms = pytest.mark.parametrize(("form", "n", "p"), [("primal", 40, 12), ("dual", 12, 30)])


def empty(shape):
    return zarr.create_array({}, shape=shape, chunks=(1000, 1000), dtype="i1"), np.zeros(shape[0])


@pytest.mark.mostly_slow
@pytest.mark.parametrize("seed", range(24))
def test_the_error_is_under_the_bound_and_a_large_bound_warns(seed):
    """Ill-conditioned, in mixed units and at an offset, against exact rational arithmetic."""
    random = np.random.default_rng(seed)
    n, p = (20, 7) if seed % 2 else (7, 14)
    x, y = hard.ill_conditioned(10.0 ** random.integers(0, 8), n, p, seed=seed)
    x = (x + random.choice([0, 1, 1e6])) * 10.0 ** random.uniform(-1, 1, p) ** random.choice([1, 3])
    factors = random.choice([0, 0.01, 1, 50], p, p=[0.1, 0.1, 0.7, 0.1]) if seed % 3 else None
    options = {"fit_intercept": seed % 5 > 0, "standardize": seed % 4 > 1, "penalty_factor": factors}
    alpha, weights = 10.0 ** random.choice([-14, -7, -3, 0, 25]), random.uniform(0.1, 3, n) * (np.arange(n) != 2)
    model = rd.Ridge(alpha, solver="cg", form=random.choice(["auto", "auto", "primal", "dual"]).item(), **options)
    warned = hard.fit_noting_warning(model, sp.csr_array(x) if seed % 8 > 4 else x, y, weights)
    assert relative_error(model.coef_, exact_ridge(x, y, alpha, weights, **options)[0]) <= model.report_.error
    assert warned == (model.report_.error > 1e-8)


@forms
@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
def test_offsets_constants_and_dependent_unpenalised_columns(form, n, p, kind):
    (x, y), factors = random_problem(n, p), np.r_[0, 0, 0, np.ones(p - 3)]
    x[:, 0], x[:, 1], x[:, 4] = np.arange(n) % 2, 1 - np.arange(n) % 2, 7.0
    x[:, 2::3] += 1e9
    y = np.column_stack([1e-170 * y[:, 0], 1e9 + y[:, 1], np.full(n, 0.1)])
    model = rd.Ridge([0.5, 30, 1], solver="cg", penalty_factor=factors).fit(kind(x), y)
    direct = rd.Ridge([0.5, 30, 1], solver="svd", form="primal", penalty_factor=factors).fit(x, y * [1e170, 1, 1])
    assert (model.form_, model.report_.constant_columns, model.report_.constant_targets) == (form, [4], [2])
    np.testing.assert_allclose(model.coef_ * [[1e170], [1], [1]], direct.coef_, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(model.intercept_ * [1e170, 1, 1], direct.intercept_, rtol=1e-7)


@pytest.mark.slow
@forms
@pytest.mark.parametrize(("cv", "scoring"), [(KFold(3), "pearson"), (TimeSeriesSplit(2), "neg_mean_absolute_error")])
def test_folds_in_blocks_of_any_size(form, n, p, cv, scoring, monkeypatch):
    """Column 0 is constant in one fold's training rows."""
    (x, y), alphas, block = random_problem(n, p, 3, offset=1e5), [0.1, 3.0, 100.0], schedule._plan_block
    x[: 2 * n // 3 + 1, 0] = 1e5
    expected = refit_scores(x - 1e5, y, alphas, list(cv.split(x)), scoring)
    for most in (2, 7, 27):
        monkeypatch.setattr(schedule, "_plan_block", lambda *given, most=most: block(*given[:-1], most))
        model = rd.RidgeCV(alphas, cv=cv, scoring=scoring, alpha_per_target=True, solver="cg").fit(x, y)
        np.testing.assert_allclose(model.cv_scores_, expected, rtol=1e-8)
        assert relative_error(model.coef_, svd_ridge(x, y, model.alpha_)[0]) <= model.report_.error <= 1e-8


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
@pytest.mark.parametrize(("name", "alpha"), [("wheat", 1000.0), ("gasoline", 1e-3), ("scanpy", 100.0)])
def test_public_data_against_the_direct_solver(name, alpha):
    if name == "scanpy":
        path = shared.shared_path("zarr/scanpy/10x_pbmc68k_reduced.zarr.zip")
        x, y = path / "layers/counts", path / "obs/S_score"
    else:
        x, y = getattr(shared, name)()
        y = y.reshape(len(x), -1)[:, 0]
    found, direct = (
        rd.RidgeCV([alpha, 10 * alpha], cv=KFold(3, shuffle=True, random_state=0), solver=each).fit(x, y)
        for each in ("cg", "auto")
    )
    np.testing.assert_allclose(found.cv_scores_, direct.cv_scores_, rtol=1e-8)
    assert relative_error(found.coef_, direct.coef_) <= found.report_.error <= 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("form", ["primal", "dual"])
def test_lags_of_a_store_with_gaps_filled(form, tmp_path):
    x, y = random_problem(40, 5)
    x[7, 2] = np.nan
    lagged = rd.lagged(write(tmp_path / "x", x, (15, 3)), [0, 2, -1])
    found, direct = (rd.Ridge(solver=each, form=form, missing="mean").fit(lagged, y) for each in ("cg", "auto"))
    assert relative_error(found.coef_, direct.coef_) <= found.report_.error


def test_the_preconditioner_and_finished_columns_save_work(monkeypatch):
    random, widths, times = np.random.default_rng(0), Counter(), slabs.times
    x = random.standard_normal((400, 150)) + 5 * random.standard_normal((400, 12)) @ random.standard_normal((12, 150))
    x, y = x * np.geomspace(0.1, 10, 150), random.standard_normal((400, 2))
    monkeypatch.setattr(
        slabs, "times", lambda lines, vectors: widths.update([vectors.shape[1]]) or times(lines, vectors)
    )
    model = rd.Ridge([10.0, 1e9], solver="cg").fit(x, y)
    assert_exact(model, x, y)
    assert model.report_.steps == ["low rank", "cg"] and widths[1] > 2 * widths[2]
    monkeypatch.setattr(schedule, "RANKS", [0])
    assert rd.Ridge([10.0, 1e9], solver="cg").fit(x, y).report_.passes > 2 * model.report_.passes


def test_what_has_no_iterative_form_is_refused_by_name():
    x, y = random_problem(20, 5)
    for model in (rd.Ridge([1, 0], solver="cg"), rd.RidgeCV([0, 1], cv=2, solver="cg")):
        with pytest.raises(rd.InputError, match='solver="cg" cannot take an alpha of 0'):
            model.plan(x, y)
    with pytest.raises(rd.InputError, match=r"cannot do leave-one-out.* cv=5"):
        rd.RidgeCV(solver="cg").plan(x, y)
    with pytest.raises(rd.InputError, match='alpha="reml", which has no iterative form'):
        rd.Ridge("reml", solver="cg").plan(x, y)
    with pytest.raises(rd.InputError, match="no summary and no partial_fit"):
        rd.Ridge(solver="cg").fit_summary(rd.summarize(x, y, solver="qr"))
    with pytest.raises(rd.InputError, match="by conjugate gradients"):
        rd.Ridge(solver="cg").fit(x, y).partial_fit(x, y)


@forms
@pytest.mark.parametrize(
    ("role", "value", "words"),
    [("X", np.nan, "X contains NaN at row 3, column 1"), ("y", np.inf, "y contains infinity at row 3, column 1")],
)
def test_a_bad_value_is_named(form, n, p, role, value, words):
    arrays = dict(zip("Xy", random_problem(n, p), strict=True))
    with pytest.raises(rd.InputError, match="Column 0 of X varies by less than 1e-145"):
        rd.Ridge(solver="cg").fit(1e-170 * arrays["X"], arrays["y"])
    arrays[role][3, 1] = value
    with pytest.raises(rd.InputError, match=words):
        rd.Ridge(solver="cg").fit(*arrays.values())


def test_the_automatic_choice():
    def plan(model, side, limit):
        return model.set_params(memory_limit=limit).plan(*empty((side, side)))

    refused, tiled, central = (
        plan(rd.Ridge(), *each) for each in [(10**6, "4GiB"), (30_000, "1GiB"), (30_000, "64GiB")]
    )
    assert "direct fit does not fit" in refused.reason and "as fast as tiles" in tiled.reason
    assert re.search(r"Each iteration is a pass for 1 system, which reads .* takes about .* s", tiled.notes[0])
    assert central.passes == 1 and 'solver="cg" may be about' in central.notes[-1]
    for model in (rd.Ridge(0), rd.RidgeCV(form="dual"), rd.Ridge(solver="cholesky")):
        assert plan(model, 30_000, "1GiB").tiles_in == "scratch"
    with pytest.raises(rd.MemoryLimitError, match=r"Conjugate gradients would fit.*cv=5"):
        plan(rd.RidgeCV(), 10**6, "4GiB")
    with pytest.raises(rd.MemoryLimitError, match="uncertainty=True, which has no iterative form"):
        plan(rd.Ridge(uncertainty=True), 30_000, "1GiB")


@pytest.mark.slow
@pytest.mark.parametrize("model", [rd.Ridge(1e-7), rd.RidgeCV([1e-7, 1e-6], cv=2)], ids=["fit", "search"])
def test_a_stall_falls_back_to_tiles_or_warns(model, tiled, monkeypatch):
    x, y = hard.ill_conditioned(1e4, 50, 24)
    expected = outcome(model.fit(x, y))
    monkeypatch.setattr(iterative, "_direct_seconds", lambda *_: 100.0)
    monkeypatch.setattr(iterative, "PATIENCE", 3)
    assert "conjugate gradients" in model.fit(x, y).plan_.reason
    assert model.report_.steps[:2] == ["cg", "tiled cholesky"]
    np.testing.assert_equal(outcome(model), expected)
    with pytest.warns(rd.AccuracyWarning, match="Conjugate gradients can prove no more.*larger alpha"):
        rd.Ridge(1e-18, solver="cg").fit(x, y)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["primal", "dual"])
def test_blocks_are_held_where_the_limit_has_room(form, tmp_path):
    x, y = random_problem(*(16_000, 60)[:: 1 if form == "primal" else -1], targets=1)
    (stored, reads), rounds = counted(tmp_path / "x", x, (1000, 60) if form == "primal" else (60, 1000)), []
    for limit in ("1GiB", "9MiB"):
        reads.clear()
        model = rd.Ridge(1e6, solver="cg", memory_limit=limit)
        with dask.config.set(num_workers=1):
            peak = peak_of(model.fit, stored, y)
        assert peak <= max(model.plan_.peak_bytes, model.plan_.central_bytes) <= model.plan_.memory_limit
        assert reads.total() == model.report_.chunk_reads
        rounds.append(reads.total() / 16)
    assert rounds[0] == 1 < rounds[1] < model.report_.passes
    assert_exact(model, x, y)


@pytest.mark.slow
def test_a_sparse_matrix_is_not_copied_or_changed(monkeypatch):
    monkeypatch.setattr(sparse, "MOST_VALUES", 2**15)
    x = sp.csr_array(sparse_problem(4000, 500, 0.3)[0])
    y, before, model = x @ np.ones(500), x.data.copy(), rd.Ridge(solver="cg")
    assert peak_of(model.fit, x, y) < x.data.nbytes / 2
    assert np.array_equal(x.data, before) and np.abs(model.coef_ - 1).max() < 0.1


@pytest.mark.slow
def test_a_run_with_most_of_the_non_zeros_is_held_too(monkeypatch):
    (x, y), reads, read = sparse_problem(200, 900), [], EntryReader.read_sparse
    x[:, :200] = random_problem(200, 200, offset=9.0)[0]
    monkeypatch.setattr(sweep, "run_count", lambda *_: 3)
    monkeypatch.setattr(EntryReader, "read_sparse", lambda *given: reads.append(given) or read(*given))
    assert_exact(rd.Ridge(1e3, solver="cg").fit(sp.csr_array(x), y), x, y)
    assert len(reads) == 3 + 1


def test_data_that_changes_is_refused_if_it_is_read_again(monkeypatch, many_waves):
    (x, y), random = random_problem(40, 6), np.random.default_rng(0)
    restless = da.from_array(x, 20).map_blocks(lambda block: block + random.random(block.shape), meta=x[:0])
    assert rd.Ridge(solver="cg").fit(restless, y).report_.chunk_reads == 2
    holding = schedule._holding
    monkeypatch.setattr(schedule, "_holding", lambda *given: (holding(*given)[0], 1, np.inf))
    with pytest.raises(rd.StoreError, match="other values in a later pass"):
        rd.Ridge(solver="cg").fit(restless, y)


@pytest.mark.slow
@forms
def test_a_checkpoint_resumes_from_the_last_iterate(form, n, p, tmp_path, monkeypatch):
    monkeypatch.setattr(solver, "WRITING_SHARE", np.inf)
    arrays = random_problem(n, p)
    for model, stops in ((rd.Ridge(solver="cg"), (3, 6)), (rd.RidgeCV([1, 9], cv=2, solver="cg"), (5, 14))):
        expected, whole = outcome(model.fit(*arrays)), model.report_.passes
        for after in stops:
            assert interrupt(model, arrays, tmp_path / "saved", after)
            np.testing.assert_equal(outcome(model.fit(*arrays, checkpoint=tmp_path / "saved")), expected)
            assert model.report_.passes <= whole - after + 2


@pytest.mark.slow
def test_the_automatic_grid_and_a_final_fit_that_stalls(tiled, monkeypatch):
    x, y = random_problem(30, 10)
    monkeypatch.setattr(iterative, "_direct_seconds", lambda *_: 100.0)
    monkeypatch.setattr(solver, "TOLERANCE", 0.0)
    model = rd.RidgeCV("auto", cv=2).fit(x, y)
    np.testing.assert_allclose(model.alphas_, np.logspace(-1, 3.5, 10))
    expected = refit_scores(x, y, model.alphas_, list(KFold(2).split(x)), "r2").mean(axis=1)
    np.testing.assert_allclose(model.cv_scores_, expected, rtol=1e-8)
    assert model.report_.steps == ["cg", "tiled cholesky"]
    assert relative_error(model.coef_, svd_ridge(x, y, model.alpha_)[0]) <= 1e-8


def test_progress_shows_the_bound_falling(monkeypatch):
    names = []
    monkeypatch.setattr(Progress, "begin", lambda self, name, size: names.append(name))
    model = rd.Ridge(solver="cg", progress=False).fit(*random_problem(60, 20))
    bounds = [float(each) for each in re.findall(r"error under (\S+)", " ".join(names))]
    assert len(names) == model.report_.passes and bounds[0] > 1e-2 and bounds[-1] <= 1e-9
    assert "relative error at most" in repr(model.report_)


@pytest.mark.slow
def test_classes_from_a_sparse_store_through_the_command(client, tmp_path):
    x, y = sparse_problem(60, 8, 0.4, targets=3)
    labels, paths = (y - y.mean(axis=0)).argmax(axis=1), [write_group(tmp_path / "x", sp.csr_array(x), 999)]
    flags = ["--classify", "--cv", "2", "--alphas", "3e4", "--solver", "cg", "--scheduler", client.scheduler.address]
    facts("fit", *paths, write(tmp_path / "y", labels), *flags, "-o", tmp_path / "model")
    found = rd.load(tmp_path / "model")
    direct = rd.RidgeClassifierCV(found.alphas_, cv=2).fit(x, labels)
    assert (found.solver_, found.alpha_, list(found.cv_scores_)) == ("cg", direct.alpha_, list(direct.cv_scores_))
    assert relative_error(found.coef_, direct.coef_) <= found.report_.error
    wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.data)).values()))
