"""What the command writes, with its names and grids, against an SVD and scikit-learn."""

import tracemalloc
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from sklearn import linear_model

import ridgedask as rd
from tests.support.command import attempt, facts, run
from tests.support.fields import calls, field, flat, write_vcf_zarr
from tests.support.reference import random_problem, relative_error, svd_ridge
from tests.support.stores import write

TABLES = pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet"])
GRIDS = pytest.mark.parametrize("name", ["out.nc", "out.zarr"])


def read(name, *text):
    if name.endswith((".nc", ".zarr")):
        return xr.load_dataset(name, engine="zarr" if name.endswith("zarr") else "h5netcdf")
    if name.endswith("parquet"):
        return pd.read_parquet(name).fillna("")
    options = {"dtype": dict.fromkeys(text, str), "keep_default_na": False, "float_precision": "round_trip"}
    return pd.read_csv(name, sep="," if name.endswith("csv") else "\t", **options)


def assert_same(found, expected):
    xr.testing.assert_allclose(found, expected, rtol=1e-8)
    assert (found.name, found.attrs) == (expected.name, expected.attrs)


@pytest.fixture
def homes(data):
    """homes.csv, its encoded features, and m, a model of price and rent."""
    x, y = data
    city = np.resize(["Oslo", "Łódź", "Oslo"], 50)
    frame = pd.DataFrame({"id": [f"{row:03}" for row in range(50)], "size": x[:, 0].round(2), "city": city})
    frame = frame.assign(note=np.resize(["1.10", "", "a,b"], 50), price=y[:, 0], rent=y[:, 1])
    frame.to_csv("homes.csv", index=False)
    run("fit", "homes.csv", "--target", "price,rent", "--features", "size,city", "-o", "m")
    return frame, np.column_stack([frame["size"], city == "Oslo", city == "Łódź"])


@pytest.mark.mostly_slow(quick=1)
@TABLES
def test_coefficients_in_a_table(homes, data, name):
    coef, intercept = svd_ridge(homes[1], data[1], 1.0)
    printed = run("coef", "m", "-o", name).splitlines()
    assert [line.split(": ")[0] for line in printed[1:]] == ["intercept of price", "intercept of rent"]
    assert [float(line.split(": ")[1]) for line in printed[1:]] == pytest.approx(intercept, rel=1e-9)
    assert read(name).feature.tolist() == ["size", "city=Oslo", "city=Łódź"]
    assert facts("coef", "m", "-o", name, "--intercept", "--overwrite")["intercept"] == pytest.approx(intercept)
    found = read(name).set_index("feature")
    assert [*found] == ["price", "rent"] and found.index[-1] == "(intercept)"
    np.testing.assert_allclose(found, np.vstack([coef.T, intercept]), rtol=1e-9)


def test_variants_come_with_the_counted_allele(data):
    alleles = np.abs(calls(variants=3, samples=50)[0])
    path = write_vcf_zarr("calls.vcz", alleles)
    for name, values in {"id": ["rs1", "rs2", "rs3"], "allele": [["A", "G"], ["C", "-"], ["T", "TA"]]}.items():
        dims = {"_ARRAY_DIMENSIONS": ["variants", "alleles"][: np.ndim(values)]}
        zarr.open_group("calls.vcz").create_array(f"variant_{name}", data=np.array(values, "T"), attributes=dims)
    np.save("age.npy", data[0][:, 0])
    run("fit", path, "y", "--sum-axis", "ploidy", "--covariates", "age.npy", "-o", "m")
    run("coef", "m", "-o", "out.tsv", "--intercept")
    found = read("out.tsv")
    assert [*found] == ["feature", "allele", "0", "1"] and b"\r" not in Path("out.tsv").read_bytes()
    assert found.feature.tolist() == ["x0", "rs1", "rs2", "rs3", "(intercept)"]
    assert found.allele.tolist() == ["", "G", "-", "TA", ""]
    run("predict", "m", path, "--sum-axis", "ploidy", "--covariates", "age.npy", "-o", "out.csv")
    expected = np.column_stack([data[0][:, 0], alleles.sum(axis=2).T, np.ones(50)]) @ found[["0", "1"]].to_numpy()
    np.testing.assert_allclose(read("out.csv"), expected, rtol=1e-9)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("flags", ["", "--kernel linear"])
@pytest.mark.parametrize("targets", [0, slice(None)])
def test_a_npy_file_is_coef_itself_and_replaces_only_its_like(data, flags, targets):
    np.save("y.npy", data[1][:, targets])
    run("fit", "X", "y.npy", *flags.split(), "-o", "m")
    for _ in range(2):
        run("coef", "m", "-o", "out.npy", "--overwrite")
    np.testing.assert_allclose(np.load("out.npy"), svd_ridge(*data, 1.0)[0][targets], rtol=1e-8, strict=True)
    np.testing.assert_array_equal(rd.open_array("out.npy"), np.load("out.npy"))
    assert "never replaced" in attempt("coef", "m", "-o", "y.npy", "--overwrite").error


@pytest.mark.mostly_slow(quick=1)
@TABLES
def test_ids_and_columns_are_copied_as_they_are_written(homes, data, name):
    frame, x = homes
    coef, intercept = svd_ridge(x, data[1], 1.0)
    for _ in range(2):
        run("predict", "m", "homes.csv", "--id", "id", "--keep", "note,city", "--rows", "7:", "-o", name, "--overwrite")
    found = read(name, "id", "note")
    assert [*found] == ["id", "note", "city", "predicted_price", "predicted_rent"]
    assert found.iloc[:, :3].to_numpy().tolist() == frame[["id", "note", "city"]][7:].to_numpy().tolist()
    np.testing.assert_allclose(found.iloc[:, 3:], x[7:] @ coef.T + intercept, rtol=1e-9)


@pytest.mark.mostly_slow(quick=1)
@GRIDS
def test_in_a_group_they_are_coordinates(homes, name):
    run("predict", "m", "homes.csv", "--id", "id", "--keep", "note", "--grid", "-o", name)
    found = read(name).prediction
    assert found.dims == ("sample", "target") and found.target.values.tolist() == ["price", "rent"]
    assert [found[each].values.tolist() for each in ("id", "note")] == [homes[0].id.tolist(), homes[0].note.tolist()]
    np.testing.assert_allclose(found, rd.load("m").predict(homes[0]))


def test_a_series_name_leaves_the_heading_of_predictions(data):
    rd.Ridge().fit(data[0], pd.Series(data[1][:, 0], name="feature")).save("m")
    run("predict", "m", "X", "-o", "p.csv"), run("coef", "m", "-o", "c.csv")
    assert ([*read("p.csv")], [*read("c.csv")]) == (["prediction"], ["feature", "target_feature"])


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("classes", [["no", "yes"], ["a", "b", "c"]])
def test_a_classifier_has_a_column_for_each_class(data, classes):
    x, labels = data[0], np.resize(classes, 50)
    peer = linear_model.RidgeClassifier().fit(x, labels)
    rd.RidgeClassifier().fit(x, labels).save("m")
    expected = peer.decision_function(x)
    expected = expected if expected.ndim == 2 else np.column_stack([-expected, expected])
    for name in ("out.csv", "out.nc", "out.npy"):
        run("predict", "m", "X", "--scores", "-o", name)
    assert [*read("out.csv")] == [f"decision_{each}" for each in classes]
    for found in (read("out.csv"), read("out.nc").decision.sel({"class": classes}), np.load("out.npy")):
        np.testing.assert_allclose(found, expected, rtol=1e-9)
    run("predict", "m", "X", "-o", "out.nc", "--overwrite"), run("coef", "m", "-o", "coef.csv")
    assert read("out.nc").prediction.values.tolist() == peer.predict(x).tolist()
    found = read("coef.csv").set_index("feature")
    assert [*found] == (classes if len(classes) > 2 else ["yes"])
    np.testing.assert_allclose(found.T, np.atleast_2d(peer.coef_), rtol=1e-9)


@pytest.mark.slow
@GRIDS
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
def test_everything_on_its_grid(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    x, y = field(30, (3, 2)), field(30, (2, 4), "rain", seed=1)
    y[:, 0] += 5 * x[:, 0, :1].values
    x[:, 2, 1] = np.nan
    x.to_netcdf("x.nc", engine="h5netcdf"), y.to_netcdf("y.nc", engine="h5netcdf")
    known, alphas = flat(x)[:, :5], [0.1, 1e3]
    rd.RidgeCV(alphas, alpha_per_target=True, missing="mean").fit("x.nc/sst", "y.nc/rain").save("m")
    peer = linear_model.RidgeCV(alphas, alpha_per_target=True).fit(known, flat(y))
    coef, intercept = svd_ridge(known, flat(y), peer.alpha_)
    expected, cells = y.copy(data=(known @ coef.T + intercept).reshape(y.shape)), y[0].drop_vars("time").drop_attrs()

    def written(*words):
        run(*words, name, "--overwrite")
        return read(name)

    def on_cells(values, called):
        return cells.copy(data=np.reshape(values, cells.shape)).rename(called)

    assert_same(written("predict", "m", "x.nc/sst", "--grid", "-o").rain, expected)
    np.testing.assert_allclose(rd.open_array(f"{name}/rain"), flat(expected), rtol=1e-8)
    r2 = 1 - ((expected - y) ** 2).mean("time") / y.var("time")
    scores = written("score", "m", "x.nc/sst", "y.nc/rain", "--per-target", "--grid", "-o").score
    assert_same(scores, on_cells(r2.values, "score"))
    assert_same(written("inspect", "m", "--alphas").alpha, on_cells(peer.alpha_, "alpha"))
    assert_same(written("inspect", "m", "--scores").score, on_cells(peer.best_score_, "score"))
    found, apart = written("coef", "m", "--intercept", "-o"), {"lat": "target_lat", "lon": "target_lon"}
    assert_same(found.intercept, on_cells(intercept, "intercept").rename(apart))
    assert found.coef.dims == (*apart.values(), *apart) and found.lat.equals(x.lat)
    np.testing.assert_allclose(found.coef.values.reshape(8, 6), np.pad(coef, ((0, 0), (0, 1)), constant_values=np.nan))
    run("predict", "m", "x.nc/sst", "-o", "bare.zarr"), run("inspect", "m", "--alphas", "alphas.csv")
    np.testing.assert_allclose(zarr.open_array("bare.zarr", mode="r")[...], flat(expected), rtol=1e-8)
    assert read("alphas.csv").to_dict("list") == {"target": [*range(8)], "alpha": peer.alpha_.tolist()}


def test_the_levels_of_a_stacked_grid_are_written(data):
    y = field(50, (2, 3), "rain").drop_vars("time").stack(cell=("lat", "lon"))
    rd.Ridge().fit(data[0], y).save("m"), run("predict", "m", "X", "-o", "out.nc")
    assert_same(read("out.nc").rain.set_index(cell=["lat", "lon"]), rd.load("m").predict(data[0]))


def peak_of(*words):
    tracemalloc.start()
    try:
        with dask.config.set(num_workers=2):
            run(*words, "--overwrite")
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["out.nc", "out.zarr", "out.npy"])
def test_lazy_coefficients_stream(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    x, y = random_problem(8, 20_000, targets=100)
    rd.Ridge(memory_limit="4MiB").fit(write("x", x, (8, 1000)), y).save("m")
    rd.Ridge().fit(x[:, :2], y).save("small"), run("coef", "small", "-o", name)
    assert peak_of("coef", "m", "-o", name, "--memory-limit", "4MiB") <= 4 * 2**20
    assert (
        relative_error(np.load(name) if name == "out.npy" else read(name).coef.values, svd_ridge(x, y, 1.0)[0]) < 1e-8
    )


@pytest.mark.slow
def test_lazy_coefficients_keep_their_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = random_problem(8, 6000, targets=40)
    model = rd.Ridge(memory_limit="2MiB").fit(write("x", x, (8, 1000)), y)
    model.save("m"), run("coef", "m", "-o", "out.parquet", "--memory-limit", "2MiB")
    for found in (read("out.parquet").set_index("feature"), model.coef_frame()):
        assert dask.is_dask_collection(model.coef_) and [*found.index] == [f"x{each}" for each in range(6000)]
        assert relative_error(found.to_numpy().T, svd_ridge(x, y, 1.0)[0]) < 1e-8


@pytest.mark.slow
@GRIDS
def test_gridded_predictions_stream(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    x, y = random_problem(2000, 3)[0], field(10, (30, 40), "rain")
    rd.Ridge().fit(x[:10], y).save("m")
    command = "predict", "m", write("x", x, (100, 3)), "--grid", "-o", name, "--memory-limit", "4MiB"
    run(*command, "--rows", ":2")
    assert peak_of(*command) <= 4 * 2**20
    coef, intercept = svd_ridge(x[:10], flat(y), 1.0)
    np.testing.assert_allclose(flat(read(name).rain), x @ coef.T + intercept, atol=1e-9)


def test_a_mistake_is_told_and_leaves_nothing(homes, data):
    rd.KernelRidge(kernel="rbf").fit(*data).save("rbf"), rd.summarize(*data).save("s")
    homes[0].assign(predicted_rent=1).to_csv("again.csv", index=False)
    Path("mine.csv").write_text("feature,meaning\nsize,in square metres\n")
    before = sorted(Path().rglob("*"))
    for command, message in {
        "coef rbf -o out.csv": "no coefficient for each feature",
        "coef s -o out.csv": "is a summary",
        "coef m -o out.txt": "must end in",
        "coef m -o out.npy --intercept": "has no names",
        "coef m -o mine.csv --overwrite": "never replaced",
        "coef m -o m/out.csv": "would lie inside m",
        "predict m homes.csv -o out.npy --keep note": "no room for the columns",
        "predict m homes.csv -o out.zarr --id id": ".zarr with --grid",
        "predict m homes.csv -o out.csv --grid": "--grid writes a .zarr or a .nc",
        "predict m homes.csv -o out.csv --scores": "is a regression",
        "predict m again.csv -o out.csv --keep predicted_rent": "the predictions have that heading",
        "score m homes.csv --grid": "needs --per-target and -o",
        "inspect m --scores out.csv": "--cv and --alpha-per-target",
        "inspect m --alphas m/out.csv": "would lie inside m",
        "inspect s --alphas out.csv": "A summary has no alphas",
    }.items():
        outcome = attempt(*command.split())
        assert outcome.status == 1 and message in outcome.error, (command, outcome.error)
    assert sorted(Path().rglob("*")) == before
