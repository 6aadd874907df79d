"""Tables, gaps and covariates on the command line."""

import csv
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.metrics import r2_score

import ridgedask as rd
from tests.support.checks import assert_exact
from tests.support.command import attempt, facts, run
from tests.support.reference import relative_error, svd_ridge
from tests.support.tables import houses, matrix, to_csv

FRAME = houses()
X, Y = matrix(FRAME), FRAME["price"].to_numpy()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    to_csv(FRAME, "t.csv"), FRAME.to_parquet("t.parquet")


def assert_covariates_are_unpenalised(coef, covariates, x, y):
    """By projecting them out. `coef` is for x."""
    basis = np.column_stack([np.ones(len(y)), covariates])
    x, y = (each - basis @ np.linalg.lstsq(basis, each)[0] for each in (x, y))
    assert relative_error(coef, svd_ridge(x, y, 1.0, fit_intercept=False)[0]) <= 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("table", ["t.csv", "t.parquet"])
def test_every_command_takes_a_table(table):
    assert "60 samples, 11 features" in run("plan", table, "--target", "price")
    printed = run("fit", table, "--target", "price", "-o", "m")
    model = rd.load("m")
    assert_exact(model, X, Y)
    assert f"'city=Oslo' {model.coef_[2]:.6g}" in " ".join(printed.split()) and printed == run("inspect", "m")
    assert facts("inspect", "m")["coef_names"][3:6] == ["city=Århus", "rooms", "photo[0]"]
    run("summarize", table, "--target", "price", "-o", "s"), run("fit", "--summary", "s", "-o", "m", "--overwrite")
    fitted = X @ model.coef_ + model.intercept_
    to_csv(FRAME[list(FRAME)[-2::-1]], "new.csv")
    for name, read in (("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)):
        run("predict", "m", "new.csv", "-o", name)
        np.testing.assert_allclose(read(name)["predicted_price"], fitted)
    assert float(run("score", "m", table)) == pytest.approx(r2_score(Y, fitted))


def test_the_flags_choose_rows_and_columns():
    frame = FRAME.assign(weight=np.arange(1.0, 61))
    to_csv(frame, "t.csv")
    flags = "--where", "grade=a", "--rows", "5:", "--weights", "Weight", "--drop", "photo,city", "--target", "price"
    run("fit", "t.csv", *flags, "--categorical", "rooms", "-o", "m")
    kept = frame[5:].query("grade == 'a'")
    x = matrix(kept[["area", "rooms", "lift"]], levels={"rooms": sorted(set(kept["rooms"]))})
    assert_exact(model := rd.load("m"), x, kept["price"], kept["weight"])
    expected = r2_score(kept["price"], model.predict(x), sample_weight=kept["weight"])
    assert float(run("score", "m", "t.csv", *flags)) == pytest.approx(expected)
    run("predict", "m", "t.csv", *flags[:4], "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy"), model.predict(x))

    run("fit", "t.csv", "--target", "price,area", "--features", "rooms", "--features", "lift", "-o", "two")
    assert_exact(model := rd.load("two"), FRAME[["rooms", "lift"]], FRAME[["price", "area"]])
    run("score", "two", "t.csv", "--per-target", "-o", "scores.csv")
    scores = r2_score(FRAME[["price", "area"]], model.predict(FRAME), multioutput="raw_values")
    assert dict(pd.read_csv("scores.csv").to_numpy()) == pytest.approx({"price": scores[0], "area": scores[1]})


def test_groups_come_from_a_column():
    found = facts("fit", "t.csv", "--target", "price", "--groups", "city", "--cv", "loo", "--alphas", "2", "-o", "m")
    x = matrix(FRAME.drop(columns="city"))
    peer = rd.RidgeCV([2.0]).fit(x, Y, groups=FRAME["city"].to_numpy(str))
    assert found["best_score"] == pytest.approx(peer.best_score_)


def test_labels_stay_text_in_a_csv_file():
    labels = np.where(FRAME["area"] > 110, "=1+1", "-2")
    to_csv(pd.DataFrame({"area": FRAME["area"], "@size": labels}), "t.csv")
    run("fit", "t.csv", "--target", "@size", "--categorical", "@size", "--classify", "-o", "m")
    run("predict", "m", "t.csv", "-o", "out.csv"), run("predict", "m", "t.csv", "-o", "out.parquet")
    predicted = rd.load("m").predict(FRAME).tolist()
    assert set(predicted) == {"=1+1", "-2"} and pd.read_parquet("out.parquet")["predicted_@size"].tolist() == predicted
    cells = [cell for (cell,) in csv.reader(Path("out.csv").read_text().splitlines())]
    assert cells == ["predicted_@size", *({"=1+1": "'=1+1"}.get(each, each) for each in predicted)]


def test_gaps_and_unseen_levels():
    to_csv(FRAME.assign(area=[None, *FRAME["area"][1:]]), "t.csv")
    assert "empty cell or NaN in 'area'" in attempt("fit", "t.csv", "--target", "price", "-o", "m").error
    run("fit", "t.csv", "--target", "price", "--missing", "drop", "-o", "m")
    assert_exact(rd.load("m"), X[1:], Y[1:])
    assert facts("summarize", "t.csv", "--target", "price", "--missing", "drop", "-o", "s")["n_samples"] == 59
    to_csv(FRAME.assign(area=[None, *FRAME["area"][1:]], grade="c"), "new.csv")
    assert attempt("predict", "m", "new.csv", "-o", "out.csv").error.startswith("warning: The column 'grade'")
    assert pd.read_csv("out.csv")["predicted_price"].isna().tolist() == [True] + [False] * 59


def test_read_options():
    to_csv(FRAME.drop(columns="photo"), "t.csv", sep=";", decimal=",")
    assert "--read-option 'decimal_separator=,'" in attempt("plan", "t.csv", "--target", "price").error
    run("fit", "t.csv", "--target", "price", "--read-option", "decimal_separator=,", "-o", "m")
    assert_exact(rd.load("m"), matrix(FRAME.drop(columns="photo")), Y)


def test_a_folder_at_a_url():
    fsspec.filesystem("memory").pipe_file("/sales/a.parquet", FRAME.to_parquet())
    run("fit", "memory://sales", "--target", "price", "-o", "m")
    run("predict", "m", "memory://sales", "-o", "memory://results/out.npy", "--overwrite")
    with fsspec.open("memory://results/out.npy") as file:
        np.testing.assert_allclose(np.load(file), rd.load("m").predict(X))


def test_covariates_among_the_columns():
    run("fit", "t.csv", "--target", "price", "--covariates", "area,city", "-o", "m")
    assert_covariates_are_unpenalised(rd.load("m").coef_[4:], X[:, :4], X[:, 4:], Y)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    ("given", "later"),
    [
        ("y.npy --covariates c.npy", "c.npy"),
        ("y.npy --covariates c.csv", "t.csv"),
        ("t.csv --target price --covariates area,grade", "t.csv"),
    ],
)
def test_genotypes_with_covariates(given, later):
    calls = np.random.default_rng(0).integers(0, 2, (90, 60, 2), dtype=np.int8)
    calls[3, 5] = calls[7, 9, 1] = -1
    zarr.create_array("calls", data=calls, chunks=(40, 25, 2), dimension_names=["variants", "samples", "ploidy"])
    dosages = np.where(calls < 0, np.nan, calls).sum(axis=2).T
    dosages = np.where(np.isnan(dosages), np.nanmean(dosages, axis=0), dosages)
    covariates = matrix(FRAME[["area", "grade"]])[:, : 2 if later == "c.npy" else 3]
    np.save("y.npy", Y), np.save("c.npy", covariates), to_csv(FRAME[["area", "grade"]], "c.csv")
    flags = "--sample-dim", "samples", "--sum-axis", "2", "--missing-value", "-1"
    run("fit", "calls", *given.split(), *flags, "--missing", "mean", "-o", "m")
    model = rd.load("m")
    assert_covariates_are_unpenalised(model.coef_[-90:], covariates, dosages, Y)
    fitted = np.hstack([covariates, dosages]) @ model.coef_ + model.intercept_
    run("predict", "m", "calls", *flags, "--covariates", later, "--rows", "50:", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy"), fitted[50:])
    assert float(run("score", "m", "calls", *given.split(), *flags)) == pytest.approx(r2_score(Y, fitted))
    assert "--covariates" in attempt("predict", "m", "calls", *flags, "-o", "new.npy").error


def test_where_in_y_chooses_the_rows_of_an_array():
    np.save("x.npy", X)
    run("fit", "x.npy", "t.csv", "--target", "price", "--where", "city=Oslo", "--where", "city=Lima", "-o", "m")
    assert_exact(rd.load("m"), X[:56], Y[:56])


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit t.csv -o new", "--target, or give Y. t.csv has 'area', 'city'"),
        ("fit typo.csv --target price -o new", "typo.csv does not exist"),
        ("fit t.csv --target prize -o new", "nearest names are 'price'"),
        ("fit t.csv --target city -o new", "use --classify"),
        ("fit t.csv --target price --features area,price -o new", "both a target and a feature"),
        ("fit t.csv --target price --covariates price -o new", "has another use"),
        ("fit t.csv --target price --weights aria -o new", "nearest names are 'area'"),
        ("fit t.csv --target price --weights city -o new", "sample_weight is the column 'city'"),
        ("fit t.csv --target price --where city -o new", "COLUMN=VALUE"),
        ("fit t.csv --target price --where city=Rome -o new", "which holds 'Lima', 'Oslo'"),
        ("fit t.csv --target price --transpose -o new", "--transpose applies only if X is an array"),
        ("fit t.csv --target price --missing-value -1 -o new", "nullstr"),
        ("fit t.csv --target price --missing skip -o new", "--missing 'skip'"),
        ("fit t.csv --target price --covariates area --kernel rbf -o new", "a kernel does not have"),
        ("fit t.csv --target price --read-option skip=many -o new", "skip"),
        ("fit t.csv short.npy --rows 0:5 -o new", "X has 60 rows, but y has 59"),
        ("fit short.npy short.npy --drop a -o new", "--drop applies only if X is a table"),
        ("fit --summary s --where a=b -o new", "takes the place of X, Y, --where"),
        ("predict m t.csv -o t.csv --overwrite", "never replaced"),
        ("predict m t.csv -o t.parquet --overwrite", "never replaced"),
        ("predict m t.csv -o http://127.0.0.1:1/out.csv", "for reading only"),
    ],
    ids=lambda text: text[-45:],
)
def test_a_mistake_is_one_message_and_leaves_nothing(command, message):
    np.save("short.npy", Y[:59])
    before = sorted(Path().rglob("*"))
    outcome = attempt(*command.split())
    assert (outcome.status, outcome.out) == (1, "")
    assert outcome.error.startswith("error: ") and outcome.error.count("\n") == 1 and message in outcome.error
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize("targets", ["price", "price,rooms"])
def test_the_models_targets_are_not_scored_in_place_of_those_that_were_asked_for(targets):
    rd.Ridge().fit(FRAME[["lift"]], FRAME[["price", "area"]]).save("m")
    assert "The model predicts 'price', 'area'" in attempt("score", "m", "t.parquet", "--target", targets).error


def test_covariates_from_another_table_may_be_columns_of_x_at_predict():
    FRAME[["area", "rooms"]].to_parquet("x.parquet")
    run("fit", "x.parquet", "t.parquet", "--target", "price", "--covariates", "lift", "-o", "m")
    run("predict", "m", "t.parquet", "--covariates", "lift", "-o", "out.npy")
    model, x = rd.load("m"), FRAME[["lift", "area", "rooms"]].to_numpy(float)
    np.testing.assert_allclose(np.load("out.npy"), x @ model.coef_ + model.intercept_)


def test_a_column_with_another_use_is_no_feature_of_a_second_table():
    fit = "fit", "t.csv", "t.parquet", "--target", "price", "--weights", "rooms", "--where", "grade=a", "-o", "m"
    assert "'price' is also a column of t.csv" in attempt(*fit).error
    beside = "fit", "t.parquet", "--target", "price", "--covariates", "t.csv", "-o", "m"
    assert "'price' is also a column of t.csv" in attempt(*beside).error
    run(*fit, "--drop", "price")
    assert list(rd.load("m").feature_names_in_) == ["area", "city", "photo", "lift"]


def test_a_whole_table_of_targets_stays_out_of_the_features():
    FRAME[["price"]].to_parquet("y.parquet")
    assert "'price' is also a column of t.csv" in attempt("fit", "t.csv", "y.parquet", "-o", "m").error
    assert "give --target price" in attempt("fit", "t.csv", "price", "-o", "m").error
    for y in ("y.parquet", rd.open_table("t.csv", target="price")[1]):
        with pytest.raises(rd.InputError, match=r"'price' is also a column of t\.csv"):
            rd.Ridge().fit("t.csv", y)
    # Columns that are only numbered are alike in every table.
    pd.DataFrame(X).to_csv("x.csv", index=False, header=[f"V{index}" for index in range(11)])
    pd.DataFrame({"V0": Y}).to_csv("y.csv", index=False)
    run("fit", "x.csv", "y.csv", "-o", "m")
    assert_exact(rd.load("m"), X, Y), assert_exact(rd.Ridge().fit("x.csv", "y.csv"), X, Y)


def test_a_categorical_column_must_be_used():
    outcome = attempt("plan", "t.parquet", "--target", "price", "--features", "area", "--categorical", "rooms")
    assert "'rooms' is named as categorical" in outcome.error
