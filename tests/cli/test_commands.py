"""What each command prints and writes."""

import json
import os
from pathlib import Path

import dask
import numpy as np
import pytest
import zarr
from sklearn.metrics import mean_absolute_error, r2_score

import ridgedask as rd
from tests.support.checks import assert_exact
from tests.support.command import attempt, facts, run
from tests.support.stores import write
from tests.support.web import serving


@pytest.mark.slow
def test_plan_fit_inspect_predict_and_score(data):
    x, y = data
    assert "50 samples, 4 features, 2 targets" in run("plan", "X", "y")
    plan = facts("plan", "X", "y")
    assert sorted(os.listdir()) == ["X", "y"]
    assert run("fit", "X", "y", "-o", "m") == run("inspect", "m")
    model = rd.load("m")
    assert_exact(model, x, y)
    assert facts("inspect", "m")["plan"] == plan
    assert facts("inspect", "m")["intercept"] == model.intercept_.tolist()

    fitted = x @ model.coef_.T + model.intercept_
    assert facts("predict", "m", "X", "-o", "out.zarr") == {"output": "out.zarr", "shape": [50, 2]}
    np.testing.assert_allclose(zarr.open_array("out.zarr")[...], fitted)
    assert float(run("score", "m", "X", "y")) == pytest.approx(r2_score(y, fitted))
    scoring = "--scoring", "neg_mean_absolute_error", "--per-target"
    run("score", "m", "X", "y", *scoring, "-o", "scores.npy")
    for scores in (np.load("scores.npy"), facts("score", "m", "X", "y", *scoring)["per_target"]):
        np.testing.assert_allclose(scores, -mean_absolute_error(y, fitted, multioutput="raw_values"))


def test_the_options_reach_the_model(data):
    (x, y), weights = data, np.arange(50.0)
    write("XT", x.T, (2, 7)), write("YT", y.T, (2, 7)), write("w", weights, (9,))
    options = "--alpha", "2,30", "--no-intercept", "--form", "dual", "--weights", "w", "--memory-limit", "20MiB"
    assert (
        run("fit", "XT", "YT", "-o", "m", "--transpose", "--transpose-y", "--rows", "5:-10", "--quiet", *options) == ""
    )
    model = rd.load("m")
    assert (model.alpha.tolist(), model.fit_intercept, model.form_) == ([2, 30], False, "dual")
    assert (model.plan_.memory_limit, model.memory_limit) == (20 * 2**20, None)
    assert_exact(model, x[5:-10], y[5:-10], weights[5:-10])
    run("predict", "m", "XT", "--transpose", "--rows", "-10:", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy"), x[-10:] @ model.coef_.T)


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit typo y -o new", "typo does not exist"),
        ("plan . y", "X, "),
        ("fit X y", "-o MODEL"),
        ("fit X -o new", "Give the arrays"),
        ("fit X y -o m", "Pass --overwrite"),
        ("fit X X -o y --overwrite", "never replaced"),
        ("fit X X -o y/zarr.json/m", "Cannot write"),
        ("fit X y -o new --alpha -1", "alpha is -1"),
        ("fit X y -o new --alpha nan", "alpha is nan"),
        ("fit X y -o new --alpha auto", "give --cv instead"),
        ("fit X y -o new --memory-limit 4", "text such as"),
        ("fit X y -o new --alpha one", "--alpha takes numbers"),
        ("fit X y -o new --form both", "--form 'both'"),
        ("fit X y -o new --transpose", "X has 4 rows, but y has 50"),
        ("fit X short -o new --rows 0:10", "X has 50 rows, but y has 49"),
        ("fit X y -o new --rows 7", "--rows takes A:B"),
        ("fit X y -o new --rows 60:", "selects none"),
        ("fit X y -o new --memory-limit 1kB", "Raise --memory-limit"),
        ("fit X y -o new --missing-chunks no", "--missing-chunks 'no'"),
        ("fit X y -o new --storage-option hunter2", "KEY=VALUE"),
        ("fit X y -o new --workers 1 --scheduler 127.0.0.1:1", "only one of"),
        ("fit X y -o new --scheduler-file typo", "does not exist"),
        ("fit X y -o new --scheduler-file X/zarr.json", "X/zarr.json"),
        ("fit X y -o new --scheduler-file X/c/0/0", "X/c/0/0"),
        ("fit X y -o new --scheduler=", "takes an address"),
        ("fit X y -o new --scheduler tcp://127.0.0.1:1", "Cannot reach"),
        ("fit holed y -o new", "NaN at row 49, column 3"),
        ("fit none none -o new", "0 sample"),
        ("predict m holed -o new.zarr", "NaN at row 49, column 3"),
        ("predict m y -o new.npy", "expecting 4 features"),
        ("predict X X -o new.npy", "not a saved ridgedask model"),
        ("score m X y -o new.npy", "needs --per-target"),
        ("score m X huge --json", "overflow"),
        ("inspect typo", "does not exist"),
        (f"fit X y -o {'long' * 100}", "long"),
        (f"predict m X -o {'long' * 100}.npy", "long"),
    ],
    ids=lambda text: text[:50],
)
def test_a_mistake_is_one_message_and_leaves_nothing(command, message, data):
    x, y = data
    rd.Ridge().fit(x, y).save("m")
    x[49, 3] = np.nan
    for name, values in {"holed": x, "short": y[:49], "none": x[:0], "huge": 1e200 * y}.items():
        if name in command:
            write(name, values, (20, 2))
    before = sorted(Path().rglob("*"))
    with dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        outcome = attempt(*command.split())
    assert (outcome.status, outcome.out) == (1, "")
    assert outcome.error.startswith("error: ") and outcome.error.count("\n") == 1 and message in outcome.error
    assert "hunter2" not in outcome.error and sorted(Path().rglob("*")) == before


def test_a_warning_goes_to_stderr_and_names_the_flag(data):
    os.remove("X/c/1/0")
    outcome = attempt("fit", "X", "y", "-o", "m", "--json")
    assert outcome.error.startswith("warning: X lacks 1 chunk") and "--missing-chunks" in outcome.error
    assert json.loads(outcome.out)["report"]["warnings"]
    assert not facts("fit", "X", "y", "-o", "m", "--overwrite", "--missing-chunks", "fill")["report"]["warnings"]


def test_storage_options_are_used_and_not_shown(data, tmp_path):
    option = "--storage-option", 'headers={"Authorization": "Basic YWRhOmh1bnRlcjI="}'
    with serving(tmp_path, "ada:hunter2") as host:
        printed = run("fit", f"http://{host}/X", "y", "-o", "m", "--json", *option)
    assert "YWRh" not in printed + Path("m/zarr.json").read_text()
    assert_exact(rd.load("m"), *data)


def test_a_scheduler_file(data, client):
    client.write_scheduler_file("scheduler.json")
    assert "2 workers" in facts("fit", "X", "y", "-o", "m", "--scheduler-file", "scheduler.json")["plan"]["runs_on"]
    assert_exact(rd.load("m"), *data)


@pytest.mark.slow
def test_the_demo(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    found = facts("demo")
    assert found["relative_gradient"] <= 1e-8 and found["report"]["bytes_read"] > 2 * 64 * 2**20
    assert not os.listdir(tmp_path)
