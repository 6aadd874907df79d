import json

import numpy as np
import pytest
from typer.testing import CliRunner

import ridgedask as rd
from ridgedask.cli.main import app
from tests.support.hard import assert_exact
from tests.support.reference import random_problem
from tests.support.stores import write

X, Y = random_problem(24, 3)
WEIGHTS = np.linspace(0.5, 2, 24)


def run(line):
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(autouse=True)
def stores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, values in {"x": X, "y": Y, "w": WEIGHTS, "factors": np.array([0, 1, 2.5])}.items():
        write(tmp_path / name, values)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(("solver", "kind"), [("auto", "gram"), ("qr", "qr")])
def test_summaries_from_two_places_give_the_one_fit(solver, kind):
    first = json.loads(run(f"summarize x y --weights w --rows 0:10 --solver {solver} -o a --json"))
    assert (first["kind"], first["n_samples"], first["n_features"]) == (kind, 10, 3)
    assert "14 samples" in run(f"summarize x y --weights w --rows 10: --solver {solver} -o b")
    run("fit --summary a --summary b --alpha 3 --standardize -o model")
    model = rd.load("model")
    assert (model.alpha, model.standardize) == (3, True)
    assert_exact(model, X, Y, WEIGHTS)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(("solver", "factors"), [("cholesky", "0,1,2.5"), ("svd", "factors")])
def test_fit_takes_the_modelling_options(solver, factors):
    run(f"fit x y --standardize --solver {solver} --penalty-factor {factors} -o model")
    model = rd.load("model")
    assert (model.solver_, model.standardize, list(model.penalty_factor)) == (solver, True, [0, 1, 2.5])
    assert_exact(model, X, Y)


def test_mistakes_are_named_and_write_nothing(tmp_path):
    rd.summarize(X, Y).save("a")
    rd.summarize(X[:, :2], Y).save("narrow")
    rd.Ridge().fit(X, Y).save("model")
    for line, message in {
        "fit --summary a --summary narrow": r"features \(3 and 2\)",
        "fit --summary model": "not a summary",
        "fit x y --summary a": "takes the place of X",
        "fit --summary a --solver qr": 'kind "qr"',
        "fit x y --solver lsqr": "auto, cholesky, qr, svd",
        "fit x y --penalty-factor 1,2": "X has 3 features",
        "summarize x y --solver lsqr": "auto, cholesky, qr, svd",
    }.items():
        with pytest.raises(rd.InputError, match=message):
            run(f"{line} -o out")
        assert not (tmp_path / "out").exists()
