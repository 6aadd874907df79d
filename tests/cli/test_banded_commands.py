"""--band in fit, predict and score, and what inspect shows of a banded model."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ridgedask as rd
from ridgedask.reporting.plots import candidates_figure, shares_figure
from tests.support.command import attempt, facts, run

pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
RANDOM = np.random.default_rng(0)
X, RUNS = RANDOM.standard_normal((40, 7)), np.arange(40) // 10
Y = X @ RANDOM.standard_normal((7, 2)) + RANDOM.standard_normal((40, 2))
SEARCH = ["--groups", "runs.npy", "--alphas", "0.5", "--candidates", "4"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, values in {"x": X[:, :4], "sound": X[:, 4:], "all": X, "y": Y, "runs": RUNS, "c": X[:, :1] ** 2}.items():
        np.save(f"{name}.npy", values)
    pd.DataFrame(X[:, 4:], columns=[*"abc"]).to_csv("sound.csv", index=False)


@pytest.mark.slow
def test_fit_predict_score_and_inspect():
    band = "--band", "sound=sound.csv"
    assert "'sound'" in run("fit", "x.npy", "y.npy", *band, *SEARCH, "-o", "model")
    x = rd.hstack({"X": X[:, :4], "sound": X[:, 4:]})
    expected = rd.BandedRidgeCV([0.5], candidates=4, random_state=0).fit(x, Y, groups=RUNS)
    run("predict", "model", "x.npy", *band, "-o", "whole.npy")
    run("predict", "model", "x.npy", *band, "--part", "sound", "-o", "part.npy")
    np.testing.assert_allclose(np.load("whole.npy"), expected.predict(X))
    np.testing.assert_allclose(np.load("part.npy"), expected.predict(X, split=True)[1])

    shares = expected.score(X, Y, split=True, per_target=True)
    scoring = "score", "model", "x.npy", "y.npy", *band, "--split"
    assert facts(*scoring, "--plot", "shares.svg")["shares"] == pytest.approx(
        {"X": shares[0].mean(), "sound": shares[1].mean()}
    )
    assert run(*scoring, "--per-target").splitlines()[0] == "target\tX\tsound"
    for again in ((), ("--overwrite",)):
        run(*scoring, "--per-target", "-o", "shares.csv", *again)
        run("inspect", "model", "--alphas", "alphas.csv", *again)
    np.testing.assert_allclose(pd.read_csv("shares.csv")[["share_X", "share_sound"]].T, shares)
    assert facts("inspect", "model", "--plot", "search.png", "--alphas", "alphas.zarr")["band_names"] == ["X", "sound"]
    np.testing.assert_allclose(
        xr.open_zarr("alphas.zarr", consolidated=False)["alpha"].sel(band="sound"), expected.alpha_[1]
    )
    assert "bands 'sound'" in attempt("predict", "model", "x.npy", "-o", "p.npy").error
    assert (
        "would replace sound.csv" in attempt("predict", "model", "x.npy", *band, "-o", "sound.csv", "--overwrite").error
    )

    drawn = candidates_figure(expected).axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(drawn, [expected.cv_scores_[: count + 1].max(axis=0).mean() for count in range(4)])
    bars = shares_figure(["$a", "b"], shares).axes[0].patches
    np.testing.assert_allclose([each.get_width() for each in bars], shares.mean(axis=1))


@pytest.mark.slow
def test_labels_covariates_lags_and_shared_penalties():
    run("fit", "all.npy", "y.npy", "--bands", "p,p,p,p,q,q,q", *SEARCH, "--shared-alpha", "-o", "labelled")
    model = rd.load("labelled")
    assert model.band_names_.tolist() == ["p", "q"]
    assert (model.alpha_[:, 0] == model.alpha_[:, 1]).all()
    others = "--band", "sound=sound.npy", "--covariates", "c.npy", "--lags", "0,1", "--groups", "runs.npy"
    run("fit", "x.npy", "y.npy", *others, *SEARCH[2:], "-o", "model")
    expected = rd.BandedRidgeCV(
        [0.5], bands=np.arange(15) > 8, candidates=4, random_state=0, penalty_factor=np.arange(15) > 0
    )
    x = np.hstack([X[:, :1] ** 2, *(rd.lagged(each, [0, 1], groups=RUNS) for each in (X[:, :4], X[:, 4:]))])
    assert float(run("score", "model", "x.npy", "y.npy", *others)) == pytest.approx(
        expected.fit(x, Y, groups=RUNS).score(x, Y)
    )
    assert "give --lags 0,1." in attempt("score", "model", "x.npy", "y.npy", *others[:4]).error


def test_a_band_that_is_nearly_left_out_is_counted_apart():
    np.save("weights.npy", [[1, 1e-12]])
    flags = "--band", "sound=sound.npy", "--alphas", "0.5", "--candidates", "weights.npy"
    text = run("fit", "x.npy", "y.npy", *flags, "-o", "model")
    assert f"3 features; left out, or nearly, for {Y.shape[1]} targets" in text and "e+11" not in text


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--band", "sound.npy"], "--band takes NAME=PATH"),
        (["--band", "X=sound.npy"], "'X' is empty or taken"),
        (["--band", "s=sound.npy", "--classify"], "--classify cannot go with --band"),
        (["--band", "s=sound.npy", "--alpha", "1"], "--alpha cannot go with --band"),
        (["--band", "s=sound.npy", "--uncertainty"], "--uncertainty cannot go with --band"),
        (["--candidates", "5"], "--candidates needs --band"),
    ],
)
def test_flags_that_do_not_apply_are_refused(flags, words):
    assert words in attempt("fit", "x.npy", "y.npy", *flags, "-o", "model").error
