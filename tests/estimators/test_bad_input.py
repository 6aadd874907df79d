"""Each mistake gets one error that says what and where."""

from types import SimpleNamespace

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import ridgedask as rd
from tests.support.reference import random_problem
from tests.support.stores import counted, write

pytestmark = pytest.mark.mostly_slow
X, Y = random_problem(40, 6)
FORMS = pytest.mark.parametrize("form", ["primal", "dual"])


@pytest.fixture(params=["numpy", "dask", "path", "open_array"])
def given_as(request, tmp_path):
    def present(values):
        if request.param in ("numpy", "dask"):
            return values if request.param == "numpy" else da.from_array(values, 4)
        path = write(tmp_path / str(len(list(tmp_path.iterdir()))), values, (4,) * values.ndim)
        return path if request.param == "path" else rd.open_array(path)

    return present


def changed(values, place, value):
    values = values.copy()
    values[place] = value
    return values


def test_wrong_paths_say_what_is_there(tmp_path):
    group = zarr.create_group(tmp_path / "data")
    for name, values in (("X", X), ("targets/y", Y)):
        group.create_array(name, data=values)
    (tmp_path / "x.bin").write_bytes(X.tobytes())
    (tmp_path / "empty").mkdir()
    for source, kind, message in [
        (tmp_path / "typo", FileNotFoundError, "typo does not exist"),
        (tmp_path / "empty", FileNotFoundError, "no zarr array"),
        (tmp_path / "data/x", FileNotFoundError, "X, targets/y"),
        (tmp_path / "data", ValueError, "is a group.*X, targets/y"),
        (group, ValueError, "is a zarr group.*X"),
        (tmp_path / "x.bin", ValueError, "neither a zarr store"),
        (tmp_path / ("long" * 100), OSError, "Cannot open"),
    ]:
        with pytest.raises(kind, match=message) as caught:
            rd.Ridge().fit(source, Y)
        assert isinstance(caught.value, rd.RidgeDaskError)
    assert not (tmp_path / "typo").exists()


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("text", ["{", "{}", "[]", '{"zarr_format": 3, "node_type": "array"}'])
def test_broken_metadata(text, tmp_path):
    (tmp_path / "zarr.json").write_text(text)
    with pytest.raises(rd.RidgeDaskError, match=tmp_path.name):
        rd.Ridge().fit(tmp_path, Y)


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X[:39], Y, "X has 39 rows, but y has 40"),
        (X.T, Y, r"open_array\(X, transpose=True\)"),
        (X, Y.T, r"open_array\(y, transpose=True\)"),
        (X[:0], Y[:0], "0 sample"),
        (X[:, :0], Y, "0 feature"),
        (X, Y[:, :0], "y has no columns"),
        (X[:, 0], Y, "must be 2-D"),
        (X[:, :, None], Y, "one or two dimensions"),
        (X + 1j, Y, "Complex data"),
        (X, Y + 1j, "Complex data"),
        (X.astype(str), Y, "not numeric"),
        (X, np.arange(40).astype("M8[s]"), "not numeric"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_shapes_and_types(x, y, message, given_as):
    with pytest.raises(rd.InputError, match=message):
        rd.Ridge().plan(given_as(x), given_as(y))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.ma.masked_greater(X, 4), "NaN at row"),
        (zarr.storage.MemoryStore(), "is a MemoryStore. Pass a path"),
        ([[1, 2], [3]], "rectangular"),
        (SimpleNamespace(requires_grad=True), r"a tensor that needs gradients.*\.detach\(\)"),
        (np.array([["x", 1.0]] * 40, object), "other than numbers"),
        (xr.Dataset({"sst": xr.DataArray(X)}), "one of its variables: sst"),
    ],
)
def test_unusable_objects(x, message):
    with pytest.raises(rd.InputError, match=message):
        rd.Ridge().fit(x, Y)


@pytest.mark.parametrize(
    "options",
    [{"alpha": alpha} for alpha in (-1, np.nan, np.inf, "1", None, [1, -1], [1, 2, 3])]
    + [{"memory_limit": limit} for limit in ("lots", "2 cups", 0, -5, np.nan)]
    + [{"form": "both"}, {"fit_intercept": "no"}, {"progress": "yes"}],
    ids=str,
)
def test_bad_options_are_refused_before_any_reading(options, tmp_path):
    stored, reads = counted(tmp_path / "x", X, (10, 6))
    with pytest.raises(rd.InputError, match=next(iter(options))):
        rd.Ridge(**options).fit(stored, Y)
    assert not reads


def test_a_chunk_too_large_is_refused_before_any_reading(tmp_path):
    stored, reads = counted(tmp_path / "x", X, (100_000, 6))
    with pytest.raises(MemoryError, match=r"one chunk of X \(4.58 MiB\)"):
        rd.Ridge(memory_limit="4MiB").fit(stored, Y)
    assert not reads


@FORMS
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (changed(np.ones(40), 33, -2), r"negative \(-2\) at row 33"),
        (changed(np.ones(40), 33, np.nan), "NaN at row 33"),
        (np.zeros(40), "Every sample weight is zero"),
        (np.ones(39), "sample_weight has 39"),
        (np.ones((40, 2)), "one value for each sample"),
    ],
    ids=["negative", "NaN", "zero", "short", "matrix"],
)
def test_bad_weights(weights, message, form, given_as):
    with pytest.raises(rd.InputError, match=message):
        rd.Ridge(form=form).fit(X, Y, given_as(weights))


@FORMS
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_values_that_are_not_finite_are_located(value, name, form, given_as, finely_cut):
    with pytest.raises(rd.InputError, match=f"X contains {name} at row 27, column 5"):
        rd.Ridge(form=form).fit(given_as(changed(X, (27, 5), value)), Y, changed(np.ones(40), 27, 0))
    with pytest.raises(rd.InputError, match=f"y contains {name} at row 27, column 1"):
        rd.Ridge(form=form).fit(X, given_as(changed(Y, (27, 1), value)))


def test_a_workers_error_arrives_as_it_was_raised(tmp_path, client):
    with pytest.raises(rd.InputError, match="X contains NaN at row 27, column 5"):
        rd.Ridge().fit(write(tmp_path / "x", changed(X, (27, 5), np.nan), (10, 3)), Y)


@FORMS
def test_values_whose_products_overflow(form):
    with pytest.raises(rd.InputError, match="Rescale"):
        rd.Ridge(form=form).fit(1e200 * X, Y)


@pytest.mark.mostly_slow(quick=1)
def test_mistakes_at_predict_and_score(given_as):
    model = rd.Ridge().fit(changed(X, (slice(None), 5), 0), Y)
    with pytest.raises(rd.InputError, match="X has 5 features, but Ridge is expecting 6"):
        model.predict(given_as(X[:, :5]))
    with pytest.raises(rd.InputError, match="transpose"):
        model.predict(given_as(X.T))
    # That column's coefficient is zero, which must not hide the NaN.
    with pytest.raises(rd.InputError, match="NaN at row 27, column 5"):
        np.asarray(model.predict(given_as(changed(X, (27, 5), np.nan))))
    with pytest.raises(rd.InputError, match="NaN at row 27, column 5"):
        model.score(given_as(changed(X, (27, 5), np.nan)), Y)
    with pytest.raises(rd.InputError, match="y has 1 target, but the model predicts 2"):
        model.score(X, given_as(Y[:, 0]))
    with pytest.raises(rd.InputError, match="Every sample weight is zero"):
        model.score(X, Y, given_as(np.zeros(40)))
    with pytest.raises(rd.InputError, match="Use one of: r2"):
        model.score(X, Y, scoring="accuracy")


def test_columns_in_another_order_are_matched_by_name():
    table = pd.DataFrame(X, columns=list("abcdef"))
    model = rd.Ridge().fit(table, Y)
    np.testing.assert_allclose(model.predict(table[list("fedcba")]), X @ model.coef_.T + model.intercept_)
