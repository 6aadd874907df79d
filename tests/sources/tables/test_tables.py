"""Every form of a table gives the model of its matrix."""

import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn import kernel_ridge, linear_model
from sklearn.model_selection import LeaveOneGroupOut, train_test_split

import ridgedask as rd
from tests.support.checks import assert_exact
from tests.support.reference import relative_error
from tests.support.shared import shared_path
from tests.support.tables import FORMS, LEVELS, houses, matrix, saved_as

EVERY_FORM = pytest.mark.parametrize("form", FORMS)
FRAME = houses()
X, Y = matrix(FRAME), FRAME["price"].to_numpy()


def predicted(model, x):
    return x @ model.coef_.T + model.intercept_


@pytest.mark.mostly_slow
@EVERY_FORM
def test_a_table_gives_the_model_of_its_matrix(form, tmp_path, anywhere, finely_cut):
    x, y = rd.open_table(saved_as(form, FRAME, tmp_path), target="price")
    model = rd.Ridge().fit(x, y)
    assert_exact(model, X, Y)
    assert model.report_.categories == LEVELS
    assert model.feature_names_in_.tolist() == list(FRAME)[:-1]
    assert ("worker" in model.plan_.runs_on) == (anywhere is not None and form != "pandas")
    np.testing.assert_array_equal(x.compute(), X)


@pytest.mark.mostly_slow(quick=1)
@EVERY_FORM
def test_a_saved_model_matches_columns_and_levels_by_name(form, tmp_path):
    rd.Ridge().fit(FRAME.drop(columns="price"), FRAME["price"]).save(tmp_path / "model")
    model, new = rd.load(tmp_path / "model"), FRAME[:20]
    table = saved_as(form, new[list(new)[::-1]].assign(note="x").rename(columns={"area": " AREA"}), tmp_path)
    found = model.predict(table)
    assert isinstance(found, np.ndarray if form == "pandas" else da.Array)
    np.testing.assert_allclose(found, predicted(model, X[:20]))
    opened = rd.open_table(table, target="price")
    assert model.score(*opened) == pytest.approx(model.score(X[:20], Y[:20]))
    with pytest.raises(rd.InputError, match=r"no column 'rooms', which the model was fitted on.*nearest.*'room'"):
        model.predict(saved_as(form, new.rename(columns={"rooms": "room"}), tmp_path, "other"))


@pytest.mark.parametrize("form", ["csv", "pandas"])
def test_an_unseen_level_is_zeros_with_a_warning(form, tmp_path, anywhere):
    model = rd.Ridge().fit(*rd.open_table(FRAME, target="price"))
    new = FRAME.assign(city=["Pune", *FRAME["city"][1:]])
    table = saved_as(form, new, tmp_path)
    with pytest.warns(rd.UnseenLevelWarning, match="'city' has levels .*'Pune'"):
        score = model.score(table, Y)
    assert score == pytest.approx(model.score(matrix(new), Y))
    if anywhere is None:
        with pytest.warns(rd.UnseenLevelWarning, match="Pune"):
            np.testing.assert_allclose(model.predict(table), predicted(model, matrix(new)))


def with_gaps():
    frame = FRAME.astype({"rooms": "Int64", "lift": "boolean"})
    for row, name in enumerate(frame):
        frame.at[3 + 7 * row, name] = None
    return frame


@pytest.mark.mostly_slow(quick=1)
@EVERY_FORM
def test_empty_cells_are_gaps(form, tmp_path):
    frame = with_gaps()
    x, y = rd.open_table(saved_as(form, frame, tmp_path), target="price")
    np.testing.assert_array_equal(x.compute(), matrix(frame))
    kept = frame.notna().all(axis=1)
    assert_exact(rd.Ridge(missing="drop").fit(x, y), X[kept], Y[kept])
    with pytest.raises(rd.InputError, match=r"row 45.*empty cell or NaN in 'price'"):
        rd.Ridge().fit(X, y)
    with pytest.raises(rd.InputError, match=r"row 1, .*empty cell or NaN in 'city'.*missing="):
        rd.Ridge().fit(x[9:12], y[9:12])


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("form", ["csv", "parquet", "pandas"])
def test_labels_groups_and_weights_come_from_columns(form, tmp_path):
    frame = FRAME.assign(site=[f"site {row % 7}" for row in range(60)], weight=np.arange(1, 61))
    table = saved_as(form, frame, tmp_path)
    x, y = rd.open_table(table, target="city", drop=["site", "weight", "price"])
    features = matrix(FRAME.drop(columns="city"))
    model = rd.RidgeClassifier().fit(x, y, x.column("weight"))
    peer = linear_model.RidgeClassifier().fit(features, frame["city"], frame["weight"])
    assert relative_error(model.coef_, peer.coef_) <= 1e-8
    np.testing.assert_array_equal(model.predict(table), peer.predict(features))
    assert model.score(x, y) == pytest.approx(peer.score(features, frame["city"]))
    with pytest.raises(rd.InputError, match=r"'city', which holds text.*RidgeClassifier"):
        rd.Ridge().fit(x, y)

    x, y = rd.open_table(table, target="price", drop=["site", "weight"])
    splits, alphas = list(LeaveOneGroupOut().split(X, Y, frame["site"])), [1e-9, 1e-2, 1e3]
    with warnings.catch_warnings(action="ignore", category=rd.GridEdgeWarning):
        found = rd.RidgeCV(alphas).fit(x, y, groups=x.column("site")).best_score_
    assert found == pytest.approx(linear_model.RidgeCV(alphas, cv=splits).fit(X, Y).best_score_)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("form", ["csv", "parquet", "pandas"])
@pytest.mark.parametrize(
    ("values", "dtype"),
    [([2**53 + 1, 2**53], np.int64), ([True, False], bool), (["a", None], object), ([0.5, 1], float)],
)
def test_a_target_keeps_its_type(form, values, dtype, tmp_path):
    _, y = rd.open_table(saved_as(form, pd.DataFrame({"x": [1, 2], "y": values}), tmp_path), target="y")
    np.testing.assert_array_equal(y.compute(), np.array(values, dtype), strict=True)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("rows", [slice(7, 50), np.median(Y) < Y, [59, 3, 3, 20, -4, 8], slice(None, None, -2)])
@pytest.mark.parametrize("form", ["parquet", "dask"])
def test_chosen_rows_keep_the_names(form, rows, tmp_path):
    table = saved_as(form, FRAME, tmp_path)
    whole = rd.open_table(table, target="price")
    for x, y in (rd.open_table(table, target="price", rows=rows, categorical=LEVELS), (each[rows] for each in whole)):
        model = rd.Ridge().fit(x, y)
        assert_exact(model, X[rows], Y[rows])
        np.testing.assert_allclose(model.predict(FRAME[list(FRAME)[::-1]]), predicted(model, X))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([60], "outside"),
        ([True], "mask has 1 entries"),
        ([0.5], "integer"),
        ((0, 9), "slice"),
        ([[1], [1, 2]], "a dict"),
        (slice(0), "none"),
    ],
)
def test_rows_that_the_table_lacks_are_refused(rows, message):
    with pytest.raises(rd.InputError, match=message):
        rd.open_table(FRAME, target="price", rows=rows)


def test_rows_that_are_left_out_give_no_levels_and_no_errors(tmp_path):
    frame = FRAME.astype({"area": object})
    frame.loc[frame["grade"] == "b", "area"] = "unknown"
    x, y = rd.open_table(
        saved_as("csv", frame, tmp_path), target="price", rows={"grade": "a", "city": ["Oslo", "Lima"]}
    )
    kept = FRAME.query("grade == 'a' and city != 'Århus'").drop(columns="grade")
    assert_exact(rd.Ridge().fit(x, y), matrix(kept, levels={"city": ["Lima", "Oslo"]}), kept["price"])


def test_scikit_learn_splits_an_opened_table(tmp_path):
    x, _, y, _ = train_test_split(*rd.open_table(saved_as("csv", FRAME, tmp_path), target="price"), random_state=0)
    model = rd.Ridge().fit(x, y)
    assert_exact(model, *train_test_split(X, Y, random_state=0)[::2])
    assert model.report_.categories == LEVELS


def test_an_array_computed_from_other_columns_is_refused():
    model = rd.Ridge().fit(*rd.open_table(FRAME, target="price"))
    same, _ = rd.open_table(FRAME, target="price")
    np.testing.assert_allclose(model.predict(2 * same), predicted(model, 2 * X))
    other, _ = rd.open_table(FRAME[list(FRAME)[::-1]], target="price")
    with pytest.raises(rd.InputError, match="'grade=a' where the model has 'area'"):
        model.predict(2 * other)


def test_batches_and_summaries_share_their_levels(tmp_path):
    parts = [saved_as("csv", part, tmp_path, len(part)) for part in (FRAME[:25], FRAME[25:])]
    with pytest.raises(rd.InputError, match="cannot be added"):
        sum(rd.summarize(*rd.open_table(part, target="price")) for part in parts)
    summaries = [rd.summarize(*rd.open_table(part, target="price", categorical=LEVELS)) for part in parts]
    assert_exact(rd.Ridge().fit_summary(sum(summaries)), X, Y)
    model = rd.Ridge()
    for part in parts[::-1]:
        model.partial_fit(*rd.open_table(part, target="price"))
    assert_exact(model, X, Y)
    assert_exact(rd.Ridge().fit(*rd.open_table(parts, target="price")), X, Y)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("form", ["parquet", "pandas"])
def test_the_dual_and_kernels_read_tables(form, tmp_path, finely_cut):
    table = saved_as(form, FRAME, tmp_path)
    x, y = rd.open_table(table, target="price")
    assert_exact(rd.Ridge(form="dual").fit(x, y), X, Y)
    rd.KernelRidge(kernel="rbf", gamma=1e-3).fit(x, y).save(tmp_path / "model")
    peer = kernel_ridge.KernelRidge(kernel="rbf", gamma=1e-3).fit(X, Y)
    np.testing.assert_allclose(rd.load(tmp_path / "model").predict(table), peer.predict(X), rtol=1e-8)


def test_several_targets_are_scored_by_name():
    features, targets = FRAME[["rooms", "lift"]], FRAME[["price", "area"]]
    model = rd.Ridge().fit(features, targets)
    expected = model.score(features.to_numpy(float), targets.to_numpy(), per_target=True)
    for arguments in ((FRAME, targets[["area", "price"]]), rd.open_table(FRAME, target=["area", "price"])):
        np.testing.assert_allclose(model.score(*arguments, per_target=True), expected)


def test_codes_are_the_same_levels_in_every_format(tmp_path):
    frame = FRAME[["rooms", "lift", "price"]]
    model = rd.Ridge().fit(*rd.open_table(frame, target="price", categorical=["rooms", "lift"]))
    levels = {"rooms": [1, 2, 3, 4, 5, 6], "lift": [False, True]}
    assert_exact(model, matrix(frame, levels=levels), Y)
    for table in (saved_as("csv", frame.astype({"rooms": float}), tmp_path), frame.astype("category")):
        np.testing.assert_allclose(model.predict(table), predicted(model, matrix(frame, levels=levels)))


@pytest.mark.slow
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_diamonds(form, tmp_path):
    path = shared_path("diamonds/diamonds.csv")
    frame = pd.read_csv(path)
    if form == "parquet":
        frame.to_parquet(path := tmp_path / "diamonds.parquet", row_group_size=10_000)
    levels = {name: sorted(set(frame[name])) for name in ("cut", "color", "clarity")}
    model = rd.Ridge().fit(*rd.open_table(path, target="price"))
    assert_exact(model, matrix(frame, levels=levels), frame["price"])
    assert (model.report_.categories, model.n_features_in_) == (levels, 26)


@pytest.mark.slow
def test_bike():
    path, targets = shared_path("bike/hour.csv"), ["casual", "registered", "cnt"]
    with pytest.raises(rd.InputError, match=r"'dteday' holds dates.*--drop.*--categorical"):
        rd.open_table(path, target=targets)
    model, frame = rd.Ridge().fit(*rd.open_table(path, target=targets, drop="dteday")), pd.read_csv(path)
    assert_exact(model, frame.drop(columns=["dteday", *targets]), frame[targets])
    assert relative_error(model.coef_[0] + model.coef_[1], model.coef_[2]) <= 1e-8
