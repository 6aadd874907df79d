"""From the command: REML, its table, and the deviations of coefficients and predictions."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ridgedask as rd
from ridgedask.methods.variances.predictions import UncertainModel
from tests.support.command import attempt, facts, run
from tests.support.mixed import DenseModel
from tests.support.shared import shared_path


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_mice_go_from_plink_files_to_heritability_breeding_values_and_effects():
    bed, table = shared_path("mice/mice.bed"), pd.read_csv(shared_path("mice/mice_pheno.csv"))
    expected = json.loads(shared_path("reml/expected.json").read_text())["rrBLUP"]["Obesity.BMI"]
    theirs = np.load(shared_path("reml/effects.npz"))
    table = pd.DataFrame({"IID": table["SUBJECT.NAME"], "BMI": table["Obesity.BMI"], "male": 1 * (table.GENDER == "M")})
    table.sample(frac=1, random_state=0).to_csv("pheno.csv", index=False)

    inputs = bed, "pheno.csv", "--id", "IID", "--target", "BMI", "--covariates", "male"
    printed = run("fit", *inputs, "--alpha", "reml", "--uncertainty", "-o", "bmi.zarr")
    assert "heritability" in printed and " 0.174504 " in printed and printed == run("inspect", "bmi.zarr")
    found = facts("inspect", "bmi.zarr")
    ours = [
        found["statistics"][name] for name in ("coef_variance", "residual_variance", "heritability", "log_likelihood")
    ]
    wanted = [expected[name] for name in ("alpha", "Vu", "Ve", "h2", "log_likelihood")]
    np.testing.assert_allclose([found["alpha"], *ours], wanted, rtol=1e-5)

    some = slice(300)
    run("predict", "bmi.zarr", bed, "--rows", ":300", "--id", "IID", "--no-fixed-effects", "--std", "-o", "values.csv")
    values = pd.read_csv("values.csv")
    assert [*values] == ["IID", "predicted_BMI", "std_BMI"] and values.IID.tolist() == table.IID[some].tolist()
    np.testing.assert_allclose(values.predicted_BMI, theirs["Obesity.BMI_u"][some], rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(values.std_BMI, theirs["Obesity.BMI_se"][some], rtol=1e-5)

    run("coef", "bmi.zarr", "--intercept", "-o", "effects.tsv")
    effects = pd.read_csv("effects.tsv", sep="\t", index_col="feature")
    variants = pd.read_csv(shared_path("mice/mice.bim"), sep=r"\s+", header=None, index_col=1)
    assert [*effects] == ["allele", "BMI", "std_BMI"] and effects.allele[variants.index].tolist() == variants[
        4
    ].tolist()
    fixed = effects.loc[["(intercept)", "male"]]
    np.testing.assert_allclose([fixed.BMI, fixed.std_BMI], [expected["beta"], expected["beta_se"]], rtol=1e-5)
    np.testing.assert_allclose(
        rd.open_array(bed, rows=some) @ effects.BMI[variants.index].to_numpy(), values.predicted_BMI, atol=1e-12
    )


@pytest.fixture
def flats():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(3, 1, (50, 3)), columns=["size", "age", "floor"])
    table[["rent", "price"]] = table.to_numpy() @ random.standard_normal((3, 2)) + random.standard_normal((50, 2))
    table.to_csv("flats.csv", index=False)
    return table


@pytest.mark.slow
def test_deviations_are_written_in_each_form(flats, monkeypatch):
    inputs = "flats.csv", "--target", "rent,price", "--covariates", "floor"
    printed = run("fit", *inputs, "--alpha", "gcv", "--uncertainty", "-o", "model")
    x, alpha = flats.iloc[:, :3].to_numpy(), facts("inspect", "model")["alpha"][1]
    dense = DenseModel(x, flats.price.to_numpy(), penalty_factor=[1, 1, 0])
    assert alpha == pytest.approx(dense.best_alpha("gcv"), rel=1e-5)
    assert "by GCV" in printed and f"{dense.deviations(alpha)[0]:.6g}" in printed

    def written(*command):
        for name in ("out.csv", "out.csv", "out.nc", "out.npy")[: 3 + (command[0] == "predict")]:
            run(*command, "-o", f"{command[0]}-{name}", "--overwrite")
        return pd.read_csv(f"{command[0]}-out.csv"), xr.load_dataset(f"{command[0]}-out.nc")

    table, grid = written("coef", "model", "--intercept")
    assert [*table] == ["feature", "rent", "price", "std_rent", "std_price"]
    for found in (table.std_price, np.append(grid.std_coef[1], grid.std_intercept[1])):
        np.testing.assert_allclose(found, dense.deviations(alpha), rtol=1e-8)
    streams, stream = [], UncertainModel.stream

    def in_runs(*arguments):
        streams.append(arguments)
        return ((rows, run) for rows, block in stream(*arguments) for run in np.array_split(block, 3))

    monkeypatch.setattr(UncertainModel, "stream", in_runs)
    table, grid = written("predict", "model", "flats.csv", "--std")
    assert len(streams) == 4
    assert [*table] == ["predicted_rent", "predicted_price", "std_rent", "std_price"]
    for found in (table, np.hstack([grid.prediction, grid.std_prediction]), np.load("predict-out.npy")):
        expected = dense.widened(x) @ dense.coefficients(alpha), dense.deviations(alpha, dense.widened(x))
        np.testing.assert_allclose(np.asarray(found)[:, 1::2].T, expected, rtol=1e-8)

    flats[["age", "size"]].to_csv("bare.csv", index=False)
    run("predict", "model", "bare.csv", "--no-fixed-effects", "-o", "bare.npy")
    np.testing.assert_allclose(np.load("bare.npy")[:, 1], x[:, :2] @ dense.coefficients(alpha)[:2], rtol=1e-8)
    assert run("inspect", "model", "--alphas", "alphas.npy").strip() == "Wrote the alphas to alphas.npy"
    assert np.load("alphas.npy")[1] == alpha


def test_flags_that_do_not_go_together_are_named(flats):
    fit = "fit", "flats.csv", "--target", "rent", "-o", "model"
    assert "--uncertainty cannot go with --cv" in attempt(*fit, "--uncertainty", "--cv", 3).error
    assert "--alpha reml is only for linear regression" in attempt(*fit, "--alpha", "reml", "--kernel", "rbf").error
    assert "by REML" in run(*fit, "--alpha", "reml")
    assert "not fitted with --uncertainty" in attempt("predict", "model", "flats.csv", "--std", "-o", "out.csv").error
