"""Column names, and the rule for gaps, follow the data into summaries, models and predictions."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse
from sklearn import kernel_ridge, linear_model

import ridgedask as rd
from tests.support.command import run

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 4, (30, 4))
Y = X @ [1.0, -2.0, 0.5, 3.0] + RANDOM.standard_normal(30)
TABLE = pd.DataFrame({"age": X[:, 0], "city": np.take(["a", "b", "c"], X[:, 1] % 3), "text": list(X[:, 2:] * 1.0)})
ENCODED = np.column_stack([X[:, 0], np.eye(3)[X[:, 1] % 3], X[:, 2:]])
NAMES = np.array(["age", "city=a", "city=b", "city=c", "text[0]", "text[1]"])


def reference(x):
    return linear_model.Ridge().fit(x, Y).predict(x)


@pytest.mark.parametrize("missing", ["drop", "mean"])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_kernel_ignores_a_column_that_was_set_aside_whatever_the_type_of_x(missing, kernel):
    options = {"kernel": kernel, "gamma": 0.2}
    model = rd.KernelRidge(missing=missing, **options).fit(np.where([0, 1, 0, 0], np.nan, X), Y)
    kept = X[:, [0, 2, 3]]
    expected = kernel_ridge.KernelRidge(**options).fit(kept, Y).predict(kept)
    for x in (X, X * 1.0, sparse.csr_array(X)):
        np.testing.assert_allclose(model.predict(x), expected, rtol=1e-10, atol=1e-10)


def test_coef_names_line_up_with_the_coefficients():
    model = rd.Ridge().fit(TABLE, pd.DataFrame({"price": Y}))
    assert (model.coef_names_.tolist(), model.target_names_.tolist()) == (NAMES.tolist(), ["price"])
    np.testing.assert_allclose(model.coef_, linear_model.Ridge().fit(ENCODED, Y).coef_, rtol=1e-10)
    assert not hasattr(model.fit(X, Y), "coef_names_")


@pytest.mark.parametrize("columns", [[4, 5, 0], [3, 1, 2, 0], [1, 0, 2], [5, 0], [0, 0]])
def test_a_narrowed_summary_names_its_features(columns):
    model = rd.Ridge().fit_summary(rd.summarize(TABLE, Y).select(columns))
    assert model.coef_names_.tolist() == NAMES[columns].tolist()
    np.testing.assert_allclose(model.predict(ENCODED[:, columns]), reference(ENCODED[:, columns]), rtol=1e-10)


@pytest.mark.parametrize("columns", [[4, 5, 0], [3, 1, 2, 0]])
def test_a_model_of_a_narrowed_summary_finds_its_columns_by_name(columns, tmp_path):
    rd.summarize(TABLE, Y).select(columns).save(tmp_path / "summary")
    model = rd.Ridge().fit_summary(rd.load(tmp_path / "summary"))
    np.testing.assert_allclose(model.predict(TABLE), reference(ENCODED[:, columns]), rtol=1e-10)


def test_a_narrowed_summary_keeps_coordinates_and_blocks():
    grid = xr.DataArray(X, {"gene": list("abcd")}, ("cell", "gene"))
    model = rd.Ridge().fit_summary(rd.summarize(grid, Y).select([2, 0]))
    np.testing.assert_allclose(model.predict(grid[:, [2, 0]]), reference(X[:, [2, 0]]), rtol=1e-10)
    with pytest.raises(rd.InputError, match="not on the grid"):
        model.predict(grid[:, [0, 2]])
    model.fit_summary(rd.summarize(rd.hstack([TABLE[["age"]], grid]), Y).select([0, 4, 2]))
    assert model.coef_names_.tolist() == ["age", "d", "b"]
    found = model.predict(rd.hstack([TABLE[["age"]], grid[:, [3, 1]]]))
    np.testing.assert_allclose(found, reference(X[:, [0, 3, 1]]), rtol=1e-10)


@pytest.mark.parametrize("rule", ["raise", "drop"])
def test_a_fit_cannot_change_the_rule_of_its_summary(rule):
    summary = rd.summarize(X, Y, missing=rule)
    np.testing.assert_allclose(rd.Ridge(missing=rule).fit_summary(summary).predict(X), reference(X), rtol=1e-10)
    with pytest.raises(rd.InputError, match=f'made with missing="{rule}"'):
        rd.Ridge(missing="mean").fit_summary(summary)


@pytest.mark.parametrize(("missing", "passes"), [("raise", 1), ("drop", 2), ("mean", 2)])
def test_partial_fit_plans_the_passes_that_it_takes(missing, passes):
    model = rd.Ridge(missing=missing).partial_fit(X * 1.0, Y)
    assert model.plan_.passes == model.report_.passes == passes


def test_pandas_rows_pair_by_position():
    with pytest.warns(rd.RidgeDaskWarning, match="another order.*align"):
        model = rd.Ridge().fit(pd.DataFrame(X), pd.Series(Y, index=range(30)[::-1]))
    np.testing.assert_allclose(model.predict(X), reference(X), rtol=1e-10)


def test_any_dask_array_is_predicted_lazily(anywhere):
    model = rd.Ridge().fit(ENCODED, Y)
    table = rd.open_table(TABLE, target=None)[0]
    for x in (table, rd.open_array(sparse.csr_array(ENCODED)), rd.hstack([ENCODED[:, :2], ENCODED[:, 2:]])):
        found = model.predict(x)
        assert isinstance(found, da.Array)
        np.testing.assert_allclose(found, reference(ENCODED), rtol=1e-10)


def test_scores_by_target_are_labelled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    targets = np.column_stack([Y, X[:, 0] ** 2])
    pd.DataFrame(np.hstack([X, targets]), columns=[*"abcd", "price", "si\tze"]).to_parquet("t.parquet")
    run("fit", "t.parquet", "--target", "price,si\tze", "-o", "m")
    scores = dict(line.split("\t") for line in run("score", "m", "t.parquet", "--per-target").splitlines())
    expected = [linear_model.Ridge().fit(X, y).score(X, y) for y in targets.T]
    assert [float(scores[name]) for name in ("price", r"si\tze")] == pytest.approx(expected, rel=1e-10)


def test_a_refusal_keeps_its_reasons_when_it_is_pickled():
    with pytest.raises(rd.MemoryLimitError, match=r"needs a memory limit of .* Nystrom") as caught:
        rd.KernelRidge(kernel="rbf", memory_limit=1000).plan(X, Y)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (str(copy), copy.args[0].limit) == (str(caught.value), 1000)
