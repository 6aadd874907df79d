"""DataFrames passed straight to an estimator."""

import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.utils import estimator_checks

import ridgedask as rd
from tests.support.checks import assert_exact
from tests.support.tables import houses, matrix, saved_as

FRAME = houses()
X, Y = matrix(FRAME), FRAME["price"].to_numpy()


@pytest.mark.parametrize("persist", [False, True])
def test_a_dask_dataframe_and_its_column(persist, tmp_path, client):
    frame = saved_as("dask", FRAME, tmp_path)
    # The middle partition ends up empty.
    frame, kept = frame.query("index < 20 or index >= 40"), np.r_[:20, 40:60]
    frame = frame.persist() if persist else frame
    model = rd.Ridge().fit(frame.drop(columns="price"), frame["price"])
    assert_exact(model, X[kept], Y[kept])
    np.testing.assert_allclose(model.predict(frame).compute(), model.predict(X[kept]))


def test_a_shuffled_dask_dataframe_must_be_persisted():
    frame = dd.from_pandas(FRAME[["area", "rooms", "price"]], npartitions=2).shuffle("rooms", shuffle_method="tasks")
    with pytest.raises(rd.InputError, match=r"shuffled.*persist"):
        rd.open_table(frame, target="price")
    assert_exact(rd.Ridge().fit(*rd.open_table(frame.persist(), target="price")), FRAME[["area", "rooms"]], Y)


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_nullable_types(backend):
    frame = FRAME.drop(columns="photo")
    typed = frame.convert_dtypes(dtype_backend=backend)
    for columns in (["area", "rooms", "lift"], ["area", "city", "lift"]):
        assert_exact(rd.Ridge().fit(typed[columns], typed["price"]), matrix(frame[columns]), Y)
    typed.loc[0, "city"] = typed.loc[1, "rooms"] = pd.NA
    model = rd.RidgeClassifier(missing="drop").fit(typed[["area", "rooms"]], typed["city"])
    peer = rd.RidgeClassifier().fit(frame[["area", "rooms"]][2:].to_numpy(), frame["city"][2:].to_numpy())
    np.testing.assert_allclose(model.coef_, peer.coef_)


def test_a_categorical_type_keeps_every_level():
    bands = pd.cut(FRAME["area"], [0, 100, 200, 300])
    model = rd.Ridge().fit(pd.DataFrame({"band": bands}), Y)
    assert model.report_.categories == {"band": ["(0, 100]", "(100, 200]", "(200, 300]"]}
    assert_exact(model, pd.get_dummies(bands), Y)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"a": [1.5, 2, "12 kg"]}), "'a' is mostly numbers, but holds '12 kg' at row 2"),
        (pd.DataFrame({"a": pd.date_range("2020", periods=3)}), "'a' holds dates"),
        (pd.DataFrame({"a": pd.period_range("2020", periods=3)}), "'a' holds dates"),
        (pd.DataFrame({"a": [1j, 2, 3]}), "Complex"),
        (pd.DataFrame([[1, "x", 2]] * 3, columns=["a", "b", "a"]), "several columns named like 'a'"),
    ],
)
def test_columns_that_are_refused(frame, message):
    with pytest.raises(rd.InputError, match=message):
        rd.Ridge().fit(frame, [1, 2, 3])


def test_numbered_columns_go_by_position():
    model = rd.Ridge().fit(pd.DataFrame(X), Y)
    assert not hasattr(model, "feature_names_in_")
    assert_exact(model, X, Y)


def test_names_and_levels_stay_text():
    model = rd.Ridge().fit(pd.DataFrame({"<b>": ["<script>", "\x1b[31mred"] * 30}), Y)
    assert "<script>" not in model.report_._repr_html_() and "&lt;script&gt;" in model.report_._repr_html_()
    assert "\x1b" not in repr(model.report_)


@pytest.mark.parametrize("check", ["check_regressor_data_not_an_array", "check_sample_weights_pandas_series"])
def test_scikit_learns_checks_of_pandas(check):
    getattr(estimator_checks, check)("Ridge", rd.Ridge())


@pytest.mark.slow
def test_numbers_need_no_pyarrow():
    script = (
        "import sys; sys.modules['pyarrow'] = None\n"
        "import pandas, ridgedask\n"
        "frame = pandas.DataFrame({'a': [1, 2, 4.0], 'b': [True, False, True]})\n"
        "print(*ridgedask.Ridge().fit(frame, frame['a']).feature_names_in_)\n"
        "ridgedask.Ridge().fit(frame.assign(c='x'), frame['a'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "a b\n" and 'pip install ".[tables]"' in done.stderr


def test_a_slice_of_blocks_is_refused_if_its_table_differs_from_the_models():
    frame, block = houses(), np.arange(60.0)
    y = frame.pop("price")
    model, turned = rd.Ridge().fit(rd.hstack([block, frame]), y), rd.hstack([block, frame[list(frame)[::-1]]])
    expected = np.column_stack([block, matrix(frame)])[:9] @ model.coef_ + model.intercept_
    for x in (rd.hstack([block, frame])[:9], rd.open_array(turned, rows=slice(9))):
        np.testing.assert_allclose(model.predict(x), expected)
    with pytest.raises(rd.InputError, match="'grade=a' where the model has 'area'"):
        model.predict(turned[:9])


def test_complex_numbers_do_not_become_levels():
    with pytest.raises(rd.InputError, match="'wave' holds complex numbers"):
        rd.open_table(houses().assign(wave=np.arange(60) * 1j), target="price")
