"""--kernel and its flags, against scikit-learn."""

import numpy as np
import pytest
from sklearn import kernel_ridge

import ridgedask as rd
from tests.support.command import attempt, facts, run
from tests.support.kernels import dense_solve, kernel_values


def test_fit_predict_score_and_inspect(data):
    x, y = data
    run("fit", "X", "y", "--kernel", "poly", "--gamma", 0.1, "--degree", 2, "--coef0", 3, "--no-intercept", "-o", "m")
    peer = kernel_ridge.KernelRidge(kernel="poly", gamma=0.1, degree=2, coef0=3).fit(x, y)
    run("predict", "m", "X", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy"), peer.predict(x), rtol=1e-8)
    assert facts("score", "m", "X", "y")["score"] == pytest.approx(peer.score(x, y))
    assert "poly, gamma 0.1, degree 2, coef0 3, on 50 training rows" in run("inspect", "m")


def test_the_command_fits_an_intercept(data):
    x, y = data
    found = facts("fit", "X", "y", "--kernel", "rbf", "-o", "m")
    expected = dense_solve(kernel_values(x, x, "rbf"), y, 1.0, fit_intercept=True)[1]
    np.testing.assert_allclose(found["intercept"], expected, rtol=1e-8)


def test_one_gamma_serves_a_search(data):
    flags = "--kernel", "rbf", "--gamma", 0.05, "--cv", 3, "--alphas", 1
    assert facts("fit", "X", "y", *flags, "-o", "m")["gammas"] == [0.05]


def test_gammas_are_chosen_and_landmarks_repeat(data):
    search = "--kernel", "rbf", "--gammas", "1e-9,0.05,50", "--cv", 3, "--alphas", "0.01", "--n-components", 30
    assert [facts("fit", "X", "y", *search, "-o", name)["gamma"] for name in "ab"] == [0.05, 0.05]
    np.testing.assert_array_equal(rd.load("a").component_indices_, rd.load("b").component_indices_)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--gamma 1", "--gamma needs --kernel"),
        ("--kernel rbf --degree 2", "--degree does not apply to --kernel rbf"),
        ("--kernel rbf --standardize", "--standardize does not apply"),
        ("--kernel rbf --gammas 1,2", "needs --cv"),
        ("--kernel rbf --gamma 0", "gamma must be a finite number > 0"),
        ("--kernel rbf --random-state 1", "needs --n-components"),
        ("--kernel rbf --classify", "no kernel classifier"),
        ("--kernel gauss", "Use one of linear, rbf"),
    ],
)
def test_flags_that_cannot_apply(data, flags, message):
    outcome = attempt("fit", "X", "y", *flags.split(), "-o", "m")
    assert outcome.status == 1 and message in outcome.error
