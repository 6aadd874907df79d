"""No output replaces one of the command's own inputs, or lands inside one."""

import os
import shutil
import uuid
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest

import ridgedask as rd
from tests.support.command import attempt, run


@pytest.fixture
def inputs(data):
    x, y = data
    rd.RidgeCV([1.0]).fit(x, y).save("m"), rd.summarize(x, y).save("s")
    os.mkdir("parts"), os.mkdir("tables")
    np.save("X.npy", x), np.save("w.npy", np.ones(50)), np.save("parts/1.npy", x[:20]), np.save("parts/2.npy", x[20:])
    pd.DataFrame(x, columns=[*"abcd"]).assign(y=y[:, 0], site=np.arange(50) % 3).to_csv("tables/t.csv", index=False)
    run("predict", "m", "X", "-o", "p.zarr")
    os.symlink("X", "link"), os.symlink("../w.npy", "parts/weights"), os.link("X.npy", "twin.npy")
    shutil.make_archive("X", "zip", "X")


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_every_output_is_kept_from_every_input(inputs):
    before = contents()
    for command, harm in {
        "predict m X.npy -o X.npy": "replace X.npy",
        "predict m ./X.npy -o parts/../X.npy": "replace ./X.npy",
        f"predict m file://{Path.cwd()}/X.npy -o X.npy": "replace file://",
        "predict m X.npy -o twin.npy": "replace X.npy",
        "predict m parts/*.npy -o parts/2.npy": "replace parts/*.npy",
        "predict m X --covariates p.zarr -o p.zarr": "replace p.zarr",
        "predict m X -o m/p.npy": "lie inside m",
        "predict m link -o X/p.npy": "lie inside link",
        "predict m X -o link/p.npy": "lie inside X",
        "predict m tables -o tables/p.csv": "lie inside tables",
        "score m X p.zarr --per-target -o p.zarr": "replace p.zarr",
        "score m X y --weights parts/weights --per-target -o w.npy": "replace parts/weights",
        "fit X y -o y/model": "lie inside y",
        "fit zip://::X.zip y -o X.zip": "replace zip://::X.zip",
        "fit X y --cv 2 --groups p.zarr -o p.zarr/model": "lie inside p.zarr",
        "fit X y --checkpoint X/work -o new": "lie inside X",
        "fit --summary s -o s/model": "lie inside s",
        "summarize X y -o X/summary": "lie inside X",
        "inspect m --plot m/curve.png": "lie inside m",
    }.items():
        outcome = attempt(*command.split(), "--overwrite")
        assert outcome.status == 1 and f"would {harm}" in outcome.error, (command, outcome.error)
    assert contents() == before


def test_an_input_at_a_url_is_kept_too(inputs):
    folder = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").put_file("X.npy", f"{folder}/X.npy")
    for x in ("X.npy", "*.npy"):
        assert "would replace" in attempt("predict", "m", f"{folder}/{x}", "-o", f"{folder}/X.npy", "--overwrite").error
    run("predict", "m", f"{folder}/X.npy", "-o", f"{folder}/X2.npy")


def test_a_name_that_only_resembles_an_inputs_is_free(inputs):
    run("fit", "X", "y", "-o", "X2")
    search = "--cv", 3, "--alphas", 1, "--groups", "site"
    for _ in range(2):
        run("fit", "tables/t.csv", "--target", "y", *search, "-o", "site", "--overwrite")
    np.testing.assert_allclose(rd.load("site").coef_, rd.load("m").coef_[0], rtol=1e-9)


def test_a_checkpoint_is_kept_from_the_model_under_any_name(data):
    os.mkdir("work"), os.symlink("work", "alias")
    assert "a folder of its own" in attempt("fit", "X", "y", "--checkpoint", "work", "-o", "alias/model").error
