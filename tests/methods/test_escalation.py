"""Which steps a fit takes. Any warning that a test does not expect fails it."""

import dask.array as da
import numpy as np
import pytest

import ridgedask as rd
from ridgedask.linalg import threads
from ridgedask.methods import dual, primal
from tests.support.exact import exact_ridge
from tests.support.hard import assert_exact, ill_conditioned
from tests.support.reference import random_problem, relative_error, svd_ridge
from tests.support.stores import counted

pytestmark = pytest.mark.mostly_slow
natural_shapes = pytest.mark.parametrize(("form", "n", "p"), [("primal", 40, 8), ("dual", 8, 40)])


def needing(name):
    """A form, X, y, and the steps that a fit at alpha = 0 must begin with."""
    tall, wide = random_problem(40, 6, targets=3), random_problem(8, 40, targets=3)
    return {
        "primal refinement": ("primal", *ill_conditioned(1e4, 40, 6, 3), ["cholesky", "refinement"]),
        "primal qr": ("primal", *ill_conditioned(1e9, 40, 6, 3), ["cholesky", "qr"]),
        "primal svd": ("primal", tall[0][:, [0, 1, 2, 3, 1]], tall[1], ["cholesky", "qr", "svd"]),
        "dual refinement": ("dual", *ill_conditioned(1e5, 8, 40, 3), ["cholesky", "refinement"]),
        "dual block": ("dual", wide[0] * ([1e9] * 2 + [1] * 38), wide[1], ["cholesky", "dominant columns", "cholesky"]),
        "dual svd": ("dual", wide[0][[0, 1, 2, 3, 4, 5, 6, 1]], wide[1], ["cholesky", "qr", "svd"]),
    }[name]


steps = pytest.mark.parametrize(
    "name", ["primal refinement", "primal qr", "primal svd", "dual refinement", "dual block", "dual svd"]
)


@steps
def test_each_step_on_threads_and_on_a_cluster(anywhere, finely_cut, name):
    form, x, y, expected = needing(name)
    model = rd.Ridge(0, form=form).fit(da.from_array(x, 14), y)
    assert model.report_.steps[: len(expected)] == expected
    assert_exact(model, x, y)


@steps
def test_the_report_counts_the_further_passes(tmp_path, name):
    form, x, y, _ = needing(name)
    stored, reads = counted(tmp_path / "x", x, (20, 20))
    report = rd.Ridge(0, form=form).fit(stored, y).report_
    reading = [step for step in report.steps if step in ("cholesky", "qr", "refinement")]
    # A deficient rank takes one more, to look for a huge row.
    assert set(reads.values()) == {report.passes} == {len(reading) + (form == "dual") + ("svd" in name)}


@steps
def test_each_step_with_blocks_of_targets(monkeypatch, name):
    for form in (primal, dual):
        monkeypatch.setattr(form, "choose_target_blocks", lambda _, with_blocks_of: with_blocks_of(1))
    monkeypatch.setattr(threads, "LARGEST_THREADED", 4)
    form, x, y, expected = needing(name)
    model = rd.Ridge([1.0, 0, 1e-3], form=form).fit(x, y)
    assert model.report_.passes > 3
    assert set(expected) <= set(model.report_.steps)
    assert_exact(model, x, y)


@pytest.mark.parametrize(("n", "p", "passes"), [(2000, 100, 1), (30_000, 2, 1), (100, 1000, 2)])
@pytest.mark.parametrize("alpha", [0, 1.0, 1e12])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_easy_data_takes_no_further_step(n, p, passes, alpha, fit_intercept):
    x, y = random_problem(n, p)
    y[:, 1] = np.random.default_rng(1).standard_normal(n)
    model = rd.Ridge(alpha, fit_intercept=fit_intercept).fit(x, y)
    report = model.report_
    assert (report.steps, report.passes, report.rank) == (["cholesky"], passes, min(n - fit_intercept, p))
    assert relative_error(model.coef_, svd_ridge(x, y, alpha, fit_intercept=fit_intercept)[0]) < 1e-10


def test_least_squares_on_tiny_data_is_always_refined():
    x, y = random_problem(200, 5)
    assert [rd.Ridge(alpha).fit(x, y).report_.steps for alpha in (0, 1.0)] == [["cholesky", "refinement"], ["cholesky"]]
    assert_exact(rd.Ridge(0).fit(x, y), x, y, tolerance=1e-15)


@natural_shapes
def test_cholesky_warns_instead_of_switching(form, n, p):
    x, y = ill_conditioned(1e6, n, p)
    with pytest.warns(rd.AccuracyWarning, match='solver="auto"') as caught:
        model = rd.Ridge(0, form=form, solver="cholesky", fit_intercept=False).fit(x, y)
    report = model.report_
    assert (model.solver_, report.steps, report.passes) == ("cholesky", ["cholesky"], 1 + (form == "dual"))
    assert report.warnings == [str(caught[0].message)]
    assert 1e10 < report.condition < 1e14
    error = relative_error(model.coef_, exact_ridge(x, y, 0, fit_intercept=False)[0])
    assert error < report.error < 1e3 * error


@pytest.mark.parametrize(("form", "solver"), [("primal", "cholesky"), ("primal", "qr"), ("dual", "cholesky")])
def test_a_named_solver_refuses_what_it_cannot_factorise(form, solver):
    with pytest.raises(rd.SingularError, match='solver="auto" or solver="svd"'):
        rd.Ridge(0, form=form, solver=solver, fit_intercept=False).fit(np.ones((4, 4)), np.ones(4))


@natural_shapes
@pytest.mark.parametrize("solver", ["qr", "svd"])
def test_a_named_orthogonal_solver_is_the_one_reported(form, n, p, solver):
    x, y = ill_conditioned(1e5, n, p)
    model = rd.Ridge(0, form=form, solver=solver).fit(x, y)
    assert model.solver_ == model.report_.solver == solver
    assert "cholesky" not in model.report_.steps
    assert model.report_.passes == (1 if form == "primal" else 3 + model.report_.steps.count("refinement"))
    assert_exact(model, x, y)


def test_a_qr_pass_that_does_not_fit_is_a_warning_with_the_limit():
    x, y = ill_conditioned(1e7, 400, 300)
    with pytest.warns(rd.AccuracyWarning, match="does not fit.*needs a memory limit of"):
        model = rd.Ridge(0, form="primal", memory_limit="8MiB").fit(x, y)
    assert "qr" not in model.report_.steps
    assert 1e-8 < relative_error(model.coef_, svd_ridge(x, y, 0)[0]) < min(model.report_.error, 0.1)


def test_a_dual_that_cannot_escalate_warns_or_refuses():
    model = rd.Ridge(0, form="dual", memory_limit="8MiB", fit_intercept=False)
    with pytest.warns(rd.AccuracyWarning, match="does not fit.*needs a memory limit of"):
        model.fit(*ill_conditioned(1e8, 300, 700))
    with pytest.raises(rd.MemoryLimitError, match=r"singular.*needs a memory limit of"):
        model.fit(*ill_conditioned(1e12, 300, 700))


@pytest.mark.mostly_slow(quick=1)
@natural_shapes
@pytest.mark.parametrize("hard", [False, True])
def test_many_distinct_alphas(form, n, p, hard):
    x, y = ill_conditioned(1e5 if hard else 3, n, p, targets=40)
    x *= np.geomspace(1e-4, 1e4, p) if hard else 1
    alphas = np.random.default_rng(0).permutation(np.append(np.geomspace(1e-12, 1e10, 38), [0, 0]))
    model = rd.Ridge(alphas, form=form).fit(x, y)
    assert hard or model.report_.steps == ["cholesky", *["refinement"] * (form == "primal")]
    assert_exact(model, x, y)
