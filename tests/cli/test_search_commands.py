"""--cv, --classify and `inspect --plot`, against scikit-learn."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from sklearn import linear_model, metrics
from sklearn import model_selection as splitters

import ridgedask as rd
from ridgedask.reporting.plots import validation_figure
from tests.support.command import attempt, facts, run
from tests.support.reference import random_problem, relative_error
from tests.support.refits import refit_scores
from tests.support.stores import write

ALPHAS, GRID = [1e-3, 1.0, 30.0, 1e5], ("--alphas", "1e-3,1,30,1e5")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("search"), np.random.default_rng(1)
    x, y = random_problem(60, 12, targets=3)
    y += [1.5, 4, 6] * random.standard_normal(y.shape)
    labels = np.array(["ëlk", "[red]dog", "cat"])[np.digitize(y[:, 0], np.quantile(y[:, 0], [0.2, 0.5]))]
    arrays = {"x": x, "y": y, "groups": np.array(list("abcde"))[random.integers(0, 5, 60)], "labels": labels}
    paths = {
        name: write(folder / name, each.astype("T") if each.dtype.kind == "U" else each, (25, 6)[: each.ndim])
        for name, each in arrays.items()
    }
    return SimpleNamespace(at=SimpleNamespace(**paths), **arrays)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    ("cv", "grouped", "splitter"),
    [
        ("loo", False, None),
        (4, False, splitters.KFold(4)),
        (3, True, splitters.GroupKFold(3)),
        ("loo", True, splitters.LeaveOneGroupOut()),
    ],
)
def test_fit_chooses_as_scikit_learn_does(tmp_path, data, cv, grouped, splitter):
    flags = data.at.x, data.at.y, "--cv", cv, *GRID, "--rows", "5:", *(["--groups", data.at.groups] * grouped)
    x, y, groups = data.x[5:], data.y[5:], data.groups[5:] if grouped else None
    peer = linear_model.RidgeCV(ALPHAS, cv=splitter and list(splitter.split(x, y, groups))).fit(x, y)
    found = facts("fit", *flags, "-o", tmp_path / "model")
    assert (found["alpha"], found["best_score"]) == (peer.alpha_, pytest.approx(peer.best_score_, rel=1e-9))
    assert relative_error(rd.load(tmp_path / "model").coef_, peer.coef_) <= 1e-8
    assert facts("plan", *flags)["passes"] == found["report"]["passes"] == (1 if splitter else 2)
    assert facts("inspect", tmp_path / "model") == found
    assert float(run("score", tmp_path / "model", data.at.x, data.at.y)) == pytest.approx(peer.score(data.x, data.y))


def test_inspect_lists_each_alphas_score_and_targets(tmp_path, data):
    flags = "--cv", 3, "--alphas", "0,1,30,1e5", "--scoring", "neg_mean_absolute_error", "--alpha-per-target"
    alphas = [0.0, *ALPHAS[1:]]
    found = facts("fit", data.at.x, data.at.y, *flags, "-o", tmp_path / "model")
    expected = refit_scores(data.x, data.y, alphas, list(splitters.KFold(3).split(data.x)), "neg_mean_absolute_error")
    np.testing.assert_allclose(found["cv_scores"], expected, rtol=1e-9)
    assert found["alpha"] == [alphas[each] for each in expected.argmax(axis=0)]
    lines = run("inspect", tmp_path / "model").splitlines()[-4:]
    for position, line in enumerate(lines):
        assert [float(each) for each in line.split()[:2]] == pytest.approx(
            [alphas[position], expected[position].mean()]
        )
        count = np.sum(expected.argmax(axis=0) == position)
        assert (f"best for {count} target" in line) == (count > 0)


def test_the_grid_is_automatic_unless_given_and_an_edge_warns(tmp_path, data):
    assert len(facts("fit", data.at.x, data.at.y, "--cv", 3, "-o", tmp_path / "auto")["alphas"]) == 25
    outcome = attempt("fit", data.at.x, data.at.y, "--cv", 3, "--alphas", "1e4,1e5", "-o", tmp_path / "edge")
    assert outcome.status == 0
    assert outcome.error.startswith("warning: The best alpha is the smallest in the grid (10000)")


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize(
    ("flags", "peer"),
    [
        (("--alpha", 3), linear_model.RidgeClassifier(3.0)),
        (("--balance-classes", "--cv", "loo", *GRID), linear_model.RidgeClassifierCV(ALPHAS, class_weight="balanced")),
    ],
)
def test_text_labels_are_fitted_predicted_and_scored(tmp_path, data, flags, peer):
    model, expected = tmp_path / "model", peer.fit(data.x, data.labels).predict(data.x)
    assert "'[red]dog', 'cat', 'ëlk'" in run("fit", data.at.x, data.at.labels, "--classify", *flags, "-o", model)
    assert facts("inspect", model)["classes"] == peer.classes_.tolist()
    for name, read in (("out.npy", np.load), ("out.zarr", zarr.open_array)):
        run("predict", model, data.at.x, "-o", tmp_path / name)
        assert read(tmp_path / name)[:].tolist() == expected.tolist()
    for scoring in ("accuracy", "balanced_accuracy"):
        score = facts("score", model, data.at.x, data.at.labels, "--scoring", scoring)["score"]
        assert score == pytest.approx(getattr(metrics, f"{scoring}_score")(data.labels, expected))


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (GRID, "--alphas needs --cv"),
        (("--alpha-per-target",), "--alpha-per-target needs --cv"),
        (("--cv", 3, "--alpha", 1), "--alphas instead of --alpha"),
        (("--balance-classes",), "needs --classify"),
        (("--classify", "--cv", 3, "--alpha-per-target"), "one alpha for all its classes"),
        (("--cv", "five"), "a number of folds or loo"),
        (("--cv", 61), "more folds than the data has rows"),
        (("--cv", 3, "--alphas", ""), "--alphas takes numbers"),
        (("--cv", 3, "--groups", ""), "--groups is empty"),
        (("--cv", 3, "--scoring", "f1"), "Use one of: r2, "),
        (("--classify",), "y is continuous"),
    ],
)
def test_a_mistake_is_one_message(tmp_path, data, flags, message):
    outcome = attempt("fit", data.at.x, data.at.y, *flags, "-o", tmp_path / "model")
    assert (outcome.status, outcome.out, outcome.error.count("\n")) == (1, "", 1)
    assert message in outcome.error
    assert not (tmp_path / "model").exists()


@pytest.mark.slow
def test_the_plot_is_written_once_and_only_for_a_search(tmp_path, data, monkeypatch):
    pytest.importorskip("matplotlib")
    rd.RidgeCV(ALPHAS).fit(data.x, data.y).save(tmp_path / "search")
    rd.Ridge().fit(data.x, data.y).save(tmp_path / "plain")
    run("inspect", tmp_path / "search", "--plot", tmp_path / "curve.png")
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    for model, name, message in [
        ("search", "curve.png", "already exists"),
        ("search", "curve.txt", "must end in"),
        ("plain", "other.png", "not fitted with --cv"),
        ("search", "other.png", "A plot needs matplotlib"),
    ]:
        outcome = attempt("inspect", tmp_path / model, "--plot", tmp_path / name)
        assert outcome.status == 1
        assert message in outcome.error


@pytest.mark.parametrize("per_target", [False, True])
def test_the_plot_shows_the_sorted_scores_and_the_choice(data, per_target):
    pytest.importorskip("matplotlib")
    model = rd.RidgeCV([30, 0, 1e5, 1], cv=3, alpha_per_target=per_target).fit(data.x, data.y)
    panels = validation_figure(model).axes
    curve, chosen = panels[0].lines[:2]
    assert len(panels) == (3 if per_target else 1)
    assert curve.get_xdata().tolist() == [0, 1, 30, 1e5]
    np.testing.assert_allclose(curve.get_ydata(), np.median(model.cv_scores_.reshape(4, -1), axis=1)[[1, 3, 0, 2]])
    assert chosen.get_xdata()[0] == np.median(model.alpha_)
    assert -1 < panels[0].get_xlim()[0] < 0


def test_an_overfitted_score_does_not_flatten_the_plot():
    pytest.importorskip("matplotlib")
    model = rd.RidgeCV([0, 0.1, 1, 10, 100, 1e4], cv=5).fit(*random_problem(30, 23, targets=1))
    model.cv_scores_[0] = -1e3
    axes = validation_figure(model).axes[0]
    assert -10 < axes.get_ylim()[0] < model.cv_scores_[-1] < model.best_score_ < axes.get_ylim()[1]
    assert axes.lines[-1].get_xdata().tolist() == [0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@pytest.mark.parametrize(
    ("name", "flags", "first"),
    [("fold_scores", ("--cv", 3), "fold"), ("cv_results", ("--cv", "loo", "--store-cv-results"), "sample")],
)
def test_inspect_writes_the_details_of_a_search(data, name, flags, first, tmp_path):
    model, flag = tmp_path / "model", f"--{name.replace('_', '-')}"
    attempt("fit", data.at.x, data.at.y, *GRID, *flags, "--alpha-per-target", "--select", "one_std_error", "-o", model)
    options = {"cv": 3} if first == "fold" else {"store_cv_results": True}
    peer = rd.RidgeCV(ALPHAS, alpha_per_target=True, select="one_std_error", **options).fit(data.x, data.y)
    assert facts("inspect", model)["alpha"] == peer.alpha_.tolist()
    assert "<- chosen for" in run("inspect", model, "--plot", tmp_path / "plot.svg")
    for suffix in ("npy", "csv", "csv", "parquet", "zarr"):
        run("inspect", model, flag, tmp_path / f"out.{suffix}", "--overwrite")
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected := getattr(peer, f"{name}_"), rtol=1e-8)
    expected = expected.swapaxes(1, 2) if first == "fold" else expected
    grid, table = xr.open_zarr(tmp_path / "out.zarr", consolidated=False)[name], pd.read_csv(tmp_path / "out.csv")
    assert (grid.dims, grid.alpha.values.tolist()) == ((first, "target", "alpha"), ALPHAS)
    np.testing.assert_allclose(grid, expected, rtol=1e-8)
    np.testing.assert_allclose(table["alpha_30.0"], expected[table[first], table["target"], 2], rtol=1e-8)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet").astype(table.dtypes), table)
    other = "--cv-results" if first == "fold" else "--fold-scores"
    assert f"{other} needs a model" in attempt("inspect", model, other, tmp_path / "other.csv").error
