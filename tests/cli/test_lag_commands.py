"""--lags, against a design that is built by hand."""

import numpy as np
import pandas as pd
import pytest

import ridgedask as rd
from tests.support.checks import assert_exact
from tests.support.command import attempt, facts, run
from tests.support.lags import by_hand
from tests.support.reference import random_problem, relative_error
from tests.support.stores import write

pytestmark = pytest.mark.slow
X, Y = random_problem(30, 3, targets=1)
RUNS = np.arange(30) // 10
DESIGN = by_hand(X, [-1, 0, 1], RUNS)


def test_fit_predict_and_score(tmp_path):
    x, y, runs = (write(tmp_path / name, values) for name, values in (("x", X), ("y", Y), ("runs", RUNS)))
    model, flags, out = tmp_path / "model", ("--lags", "-1:2", "--groups", runs), tmp_path / "out.npy"
    run("fit", x, y, "-o", model, *flags)
    assert_exact(rd.load(model), DESIGN, Y)
    plain = rd.Ridge().fit(DESIGN, Y)
    run("predict", model, x, "-o", out, "--lags", "-1,0,1", "--groups", runs)
    np.testing.assert_allclose(np.load(out), plain.predict(DESIGN), rtol=1e-10)
    assert facts("score", model, x, y, *flags)["score"] == pytest.approx(plain.score(DESIGN, Y))
    run("summarize", x, y, "-o", tmp_path / "summary", *flags)
    assert_exact(rd.Ridge().fit_summary(rd.load(tmp_path / "summary")), DESIGN, Y)
    for others, words in (
        ((), "fitted with lags, so give --lags -1,0,1"),
        (("--lags", "0:3"), "the lags [0, 1, 2]"),
        (("--lags", "1.5"), "whole numbers"),
        (("--groups", runs), "only marks the runs"),
    ):
        assert words in " ".join(attempt("score", model, x, y, *others).error.split())
    searched = facts("fit", x, y, "-o", tmp_path / "searched", "--cv", "loo", "--alphas", "3", *flags)
    assert searched["cv_scores"] == pytest.approx(rd.RidgeCV([3.0]).fit(DESIGN, Y, groups=RUNS).cv_scores_)


def test_a_table_with_covariates_and_rows_that_are_left_out(tmp_path):
    kept, table, model = np.arange(30) != 14, tmp_path / "table.csv", tmp_path / "model"
    pd.DataFrame(X, columns=[*"abc"]).assign(y=Y, run=RUNS, good=kept.astype(int)).to_csv(table, index=False)
    flags = "--lags", "0,2", "--groups", "run", "--covariates", "c", "--where", "good=1"
    assert "in 1 place within a run" in " ".join(
        attempt("fit", table, "--target", "y", "-o", model, *flags).error.split()
    )
    design = np.hstack([X[kept, 2:], by_hand(X[kept, :2], [0, 2], (RUNS + (np.arange(30) > 14))[kept])])
    plain = rd.Ridge(penalty_factor=[0, 1, 1, 1, 1]).fit(design, Y[kept])
    assert rd.load(model).coef_names_.tolist() == ["c", "a_lag0", "b_lag0", "a_lag2", "b_lag2"]
    assert relative_error(rd.load(model).coef_, plain.coef_) <= 1e-8
    assert float(attempt("score", model, table, *flags).out) == pytest.approx(plain.score(design, Y[kept]))
