import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import ridgedask as rd
from tests.support.hard import assert_exact, ill_conditioned
from tests.support.reference import random_problem, relative_error, svd_ridge
from tests.support.stores import counted

solvers = pytest.mark.parametrize("solver", ["auto", "qr"])


@pytest.mark.mostly_slow(quick=1)
@solvers
def test_one_read_serves_any_objective(tmp_path, finely_cut, solver):
    (x, y), weights = random_problem(30, 4), np.linspace(0, 2, 30)
    stored, reads = counted(tmp_path / "x", x, (7, 2))
    summary = rd.summarize(stored, y, weights, solver=solver)
    for options in (
        {"alpha": [0, 5.0]},
        {"fit_intercept": False, "standardize": True},
        {"penalty_factor": [0, 1, 2, 3]},
        {"solver": "cholesky"},
    ):
        model = rd.Ridge(**options).fit_summary(summary)
        assert_exact(model, x, y, weights, 1e-12)
        assert model.report_.passes == 0
    assert set(reads.values()) == {1}
    assert (summary.n_samples, summary.n_features, summary.n_targets) == (30, 4, 2)
    assert summary.total_weight == pytest.approx(30)


@pytest.mark.slow
@solvers
@settings(max_examples=20)
@given(order=st.permutations(range(20)), cuts=st.sets(st.integers(1, 19), max_size=5), offset=st.sampled_from([0, 1e9]))
def test_any_split_and_order_gives_the_one_fit(solver, order, cuts, offset):
    (x, y), counts = random_problem(20, 4, offset=offset), np.arange(20) % 4
    parts = np.split(np.array(order), sorted(cuts))
    model = rd.Ridge(0.5).fit_summary(
        sum(rd.summarize(x[rows], y[rows], counts[rows], solver=solver) for rows in parts)
    )
    assert_exact(model, np.repeat(x, counts, axis=0), np.repeat(y, counts, axis=0), tolerance=1e-12)


@pytest.mark.mostly_slow(quick=1)
@solvers
@pytest.mark.parametrize("features", [slice(1, None, 2), [4, 0, -2], [True, False, False, True, True], [2, 2]])
def test_select(solver, features):
    x, y = random_problem(20, 5)
    assert_exact(rd.Ridge().fit_summary(rd.summarize(x, y, solver=solver).select(features)), x[:, features], y)


@pytest.mark.parametrize("features", [[], [5], [True, False], [0.5], "a", 2, slice(9, None), [[0, 1]]])
def test_a_bad_selection_is_refused(features):
    with pytest.raises(rd.InputError, match="5 features"):
        rd.summarize(*random_problem(9, 5)).select(features)


@pytest.mark.mostly_slow(quick=1)
@solvers
def test_a_saved_summary_fits_and_adds_as_before(anywhere, tmp_path, solver):
    x, y = random_problem(20, 4, targets=1, offset=1e9)
    first = rd.summarize(x[:12], y[:12, 0], solver=solver)
    first.save(tmp_path / "s")
    loaded = rd.load(tmp_path / "s")
    assert repr(loaded) == repr(first)
    assert_array_equal(rd.Ridge().fit_summary(loaded).coef_, rd.Ridge().fit_summary(first).coef_)
    model = rd.Ridge().fit_summary(loaded + rd.summarize(x[12:], y[12:, 0], solver=solver))
    assert np.ndim(model.intercept_) == 0
    assert_exact(model, x, y, tolerance=1e-12)
    with pytest.raises(rd.OutputExistsError):
        first.save(tmp_path / "s")


@pytest.mark.parametrize(
    ("width", "targets", "solver", "message"),
    [(3, 2, "auto", r"features \(4 and 3\)"), (4, 1, "auto", r"targets \(2 and 1\)"), (4, 2, "qr", '"gram" and "qr"')],
)
def test_summaries_that_do_not_match_are_refused_by_name(width, targets, solver, message):
    with pytest.raises(rd.InputError, match=message):
        rd.summarize(*random_problem(9, 4)) + rd.summarize(*random_problem(9, width, targets), solver=solver)


def test_what_a_summary_cannot_serve_is_refused():
    x, y = random_problem(9, 4)
    with pytest.raises(rd.InputError, match='needs a summary of kind "qr"'):
        rd.Ridge(solver="svd").fit_summary(rd.summarize(x, y))
    with pytest.raises(rd.InputError, match="only the primal"):
        rd.Ridge(form="dual").fit_summary(rd.summarize(x, y))
    with pytest.raises(rd.InputError, match="zero"):
        rd.Ridge().fit_summary(rd.summarize(x, y, np.zeros(9)))
    with pytest.raises(rd.InputTypeError, match="takes a Summary"):
        rd.Ridge().fit_summary(x)


def test_too_few_digits_are_a_warning_that_names_qr():
    x, y = ill_conditioned(1e5)
    with pytest.warns(rd.AccuracyWarning, match='solver="qr"'):
        rd.Ridge(0).fit_summary(rd.summarize(x, y))
    assert_exact(rd.Ridge(0).fit_summary(rd.summarize(x, y, solver="qr")), x, y)


def test_a_singular_gram_summary_gives_the_minimum_norm_fit_and_warns():
    x, y = random_problem(20, 4)
    x = x[:, [0, 1, 2, 3, 0]]
    with pytest.warns(rd.AccuracyWarning, match='solver="qr"'):
        model = rd.Ridge(0).fit_summary(rd.summarize(x, y))
    assert relative_error(model.coef_, svd_ridge(x, y, 0)[0]) < 1e-11
    assert_exact(rd.Ridge(0).fit_summary(rd.summarize(x, y, solver="qr")), x, y)


def test_the_solve_of_a_summary_obeys_the_memory_limit():
    x, y = random_problem(30, 200)
    with pytest.raises(rd.MemoryLimitError, match="Solving the 200 x 200 system needs a memory limit of"):
        rd.Ridge(memory_limit="1MiB").fit_summary(rd.summarize(x, y))
