"""Shuffling a labelled axis gives the same result or a refusal, for every kind of input and every pairing."""

import itertools
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import ridgedask as rd
from tests.support.labelled import COLUMN_AS, GIVEN_WHOLE, GRIDS, KEPT_AS, dosages, variant_store
from tests.support.reference import relative_error, svd_ridge

RANDOM = np.random.default_rng(0)
IDS, NAMES = [f"mouse {each:02} of the first cohort" for each in range(20)], [f"rs{each}" for each in range(101, 107)]
WIDER = pd.DataFrame(RANDOM.integers(0, 3, (20, 6)).astype(float), IDS, NAMES)
X = WIDER.iloc[:, :5]
Y = pd.Series(X.to_numpy() @ [1, -2, 3, 0.5, 4] + RANDOM.standard_normal(20), IDS, name="value")
ROWS, COLUMNS = RANDOM.permutation(20), [3, 0, 4, 2, 1]
COEF, INTERCEPT = svd_ridge(X, Y, 1.0)
PREDICTED = X.to_numpy() @ COEF[0] + INTERCEPT[0]
NAMED = KEPT_AS | GIVEN_WHOLE


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    def keep(ways, data):
        return {kind: make(data, tmp_path_factory.mktemp("kept") / "data") for kind, make in ways.items()}

    return keep


@pytest.fixture(scope="module")
def originals(kept):
    return kept(NAMED, X)


@pytest.fixture(scope="module")
def shuffled(kept):
    return kept(NAMED, X.iloc[:, COLUMNS])


def outcome(call, expected):
    try:
        found = np.asarray(call())
    except rd.InputError:
        return "refused"
    return "same" if relative_error(found, expected) < 1e-10 else "WRONG"


@pytest.mark.slow
@pytest.mark.parametrize("kind", NAMED)
def test_features_are_found_by_name_or_refused(kind, originals, shuffled, tmp_path):
    rd.Ridge().fit(originals[kind], Y.to_numpy()).save(tmp_path / "model")
    model = rd.load(tmp_path / "model")
    assert model.coef_names_.tolist() == NAMES[:5]
    found = {other: outcome(lambda x=x: model.predict(x), PREDICTED) for other, x in shuffled.items()}
    # A grid must be in the model's order, and a block must hold the features of the model's block.
    refused = (*GRIDS, "VCF Zarr", "zipped VCF Zarr") if kind in GRIDS else GRIDS * ("VCF" in kind)
    assert found == {other: "refused" if other in refused or other == kind == "hstack" else "same" for other in NAMED}
    assert outcome(lambda: model.predict(X.to_numpy()), PREDICTED) == "same"

    wider = NAMED[kind](WIDER.iloc[:, ::-1], tmp_path / "wider")
    assert outcome(lambda: model.predict(wider), PREDICTED) == ("refused" if kind in (*GRIDS, "hstack") else "same")
    with pytest.raises(rd.InputError, match="rs101"):
        model.score(NAMED[kind](WIDER.iloc[:, 1:], tmp_path / "lacking"), Y.to_numpy())


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("kind", NAMED)
def test_batches_summaries_and_penalties_pair_by_name(kind, originals, shuffled):
    x, other, y = originals[kind], shuffled[kind], Y.to_numpy()
    twice = svd_ridge(X, Y, 0.5)[0]
    batches = outcome(lambda: rd.Ridge().partial_fit(x, y).partial_fit(other, y).coef_, twice)
    assert batches == ("refused" if kind in (*GRIDS, "hstack") else "same")
    assert outcome(lambda: rd.Ridge().fit_summary(rd.summarize(x, y) + rd.summarize(other, y)).coef_, twice) != "WRONG"

    factors = pd.Series([1.0, 9.0, 25.0, 4.0, 100.0], X.columns)
    expected = svd_ridge(X / np.sqrt(factors), Y, 1.0)[0] / np.sqrt(factors.to_numpy())
    for given in (factors.iloc[COLUMNS], factors.iloc[COLUMNS].to_dict(), factors.iloc[:0:-1].to_dict()):
        for model in (rd.Ridge(penalty_factor=given), rd.RidgeCV([1.0], penalty_factor=given)):
            assert relative_error(model.fit(x, y).coef_, expected) < 1e-10
    assert relative_error(rd.Ridge().fit(rd.open_array(other, columns=NAMES[:5]), y).coef_, COEF) < 1e-10


@pytest.fixture(scope="module")
def columns(kept):
    """In another order; and in another order, without three samples and with a stranger."""
    fewer = pd.concat([Y.iloc[ROWS[3:]], pd.Series({"stranger": 1e6}, name="value")])
    return kept(COLUMN_AS, Y.abs().iloc[ROWS]), kept(COLUMN_AS, fewer)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("kind", KEPT_AS)
def test_samples_in_another_order_are_refused_or_aligned(kind, originals, columns):
    x, y, kept_rows = originals[kind], Y.to_numpy(), np.sort(ROWS[3:])
    pairings = {
        "y": lambda column: rd.Ridge().fit(x, column),
        "weights": lambda column: rd.Ridge().fit(x, y, column),
        "groups": lambda column: rd.RidgeCV([1.0], cv=2).fit(x, y, groups=column),
        "covariates": lambda column: rd.hstack([column, x]),
    }
    for (other, column), pairing in itertools.product(columns[0].items(), pairings.values()):
        only_warns = kind == other == "pandas"
        with (
            pytest.warns(rd.RidgeDaskWarning, match="align")
            if only_warns
            else pytest.raises(rd.InputError, match="align")
        ):
            pairing(column)

    for column in columns[1].values():
        model = rd.Ridge().fit(*rd.align(x, column))
        assert relative_error(model.coef_, svd_ridge(X.iloc[kept_rows], Y.iloc[kept_rows], 1.0)[0]) < 1e-10
        assert (model.report_.samples_lost, model.coef_names_.tolist()) == ({"X": 3, "y": 1}, NAMES[:5])


def test_a_column_of_ids_is_noticed_though_nobody_named_it(originals, tmp_path):
    pd.DataFrame({"IID": IDS, "age": 3, "value": Y.to_numpy()}).iloc[ROWS].to_csv(tmp_path / "y.csv", index=False)
    y = rd.open_table(tmp_path / "y.csv", target="value", features=["age"])[1]
    for kind in KEPT_AS:
        with pytest.raises(rd.InputError, match=r"another order.*align.*--id"):
            rd.Ridge().fit(originals[kind], y)


def test_an_index_is_noticed_in_any_frame_and_between_any_two_inputs():
    shuffled = xr.DataArray(Y.abs().to_numpy(), {"sample": IDS})[ROWS]
    for call in (
        lambda: rd.Ridge().fit(dd.from_pandas(X, npartitions=2), shuffled),
        lambda: rd.Ridge().fit(pa.Table.from_pandas(X), shuffled),
        lambda: rd.RidgeCV([1.0], cv=2).fit(X.to_numpy(), Y.to_numpy(), shuffled, groups=X.rs101),
    ):
        with pytest.raises(rd.InputError, match="another order"):
            call()
    assert relative_error(rd.Ridge().fit(pa.Table.from_pandas(X), Y).coef_, COEF) < 1e-10


def test_a_transposed_table_has_its_features_in_its_rows(tmp_path):
    model, stored = rd.Ridge().fit(rd.open_array(X.T, transpose=True), Y), WIDER.iloc[:, ::-1].T
    stored.to_csv(tmp_path / "x.csv", index_label="marker")
    for table in (stored, rd.open_table(tmp_path / "x.csv", target=None, id="marker")[0]):
        assert relative_error(model.predict(rd.open_array(table, transpose=True)).compute(), PREDICTED) < 1e-10


def test_a_named_block_cannot_change_places_with_an_unnamed_one():
    named, unnamed = WIDER.iloc[:, :3], WIDER.to_numpy()[:, 3:]
    model = rd.Ridge().fit(rd.hstack([named, unnamed]), Y)
    with pytest.raises(rd.InputError, match="same blocks in the same order"):
        model.predict(rd.hstack([unnamed, named]))


@pytest.mark.slow
def test_variants_are_found_in_joined_stores_and_under_any_coordinate(tmp_path):
    model = rd.Ridge().fit(dosages(variant_store(X, tmp_path / "first")), Y)
    halves = WIDER.iloc[:9, ::-1], WIDER.iloc[9:]
    stores = [variant_store(each, tmp_path / str(len(each)), NAMES[::2]) / "call_genotype" for each in halves]
    for given in (
        rd.open_array(stores, sum_axis="ploidy", columns=X.columns[COLUMNS]),
        xr.DataArray(X.to_numpy(), {"variants": NAMES[:5]}, ("samples", "variants"))[:, COLUMNS],
    ):
        assert relative_error(np.asarray(model.predict(given)), PREDICTED) < 1e-10
    with pytest.raises(rd.InputError, match="rs101"):
        model.predict(rd.open_array(stores, sum_axis="ploidy", columns=NAMES[1:]))


@pytest.mark.parametrize("lengths", [np.arange(400.0, 405), np.linspace(400, 401, 5, dtype="f4") + np.float32(0.1)])
def test_numbers_name_columns_however_they_are_written(lengths):
    line, frame = xr.DataArray(X.to_numpy(), {"nm": lengths}, ("sample", "nm")), X.set_axis(lengths, axis=1)
    pairs = [(line, frame.iloc[:, COLUMNS]), (frame, line[:, COLUMNS])]
    if lengths[0] == 400:
        pairs.append((frame, frame.rename(columns=int).iloc[:, COLUMNS]))
    for fitted, given in pairs:
        assert relative_error(np.asarray(rd.Ridge().fit(fitted, Y.to_numpy()).predict(given)), PREDICTED) < 1e-10


def test_what_a_filter_leaves_of_a_count_pairs_by_position():
    factors = pd.Series([1.0, 9.0, 0.0, 25.0, 4.0, 100.0]).drop(2)
    root = np.sqrt(factors.to_numpy())
    assert (
        relative_error(rd.Ridge(penalty_factor=factors).fit(X, Y).coef_, svd_ridge(X / root, Y, 1.0)[0] / root) < 1e-10
    )


def test_lengths_that_differ_point_to_align_if_there_are_ids():
    for call in (lambda: rd.Ridge().fit(X, Y[3:]), lambda: rd.hstack([Y[3:], X])):
        with pytest.raises(rd.InputError, match=r"17.*align.*--id"):
            call()
    with pytest.raises(rd.InputError, match=r"one row for each sample\.$"):
        rd.Ridge().fit(X, Y.to_numpy()[3:])


def test_targets_are_found_by_name():
    y = pd.DataFrame({"height": Y, "weight": Y**2})
    model = rd.Ridge(pd.Series({"weight": 30.0, "height": 1.0})).fit(X, y)
    assert relative_error(model.coef_, svd_ridge(X, y, [1.0, 30.0])[0]) < 1e-10
    np.testing.assert_array_equal(model.score(X, y.iloc[:, ::-1], per_target=True), model.score(X, y, per_target=True))


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("with_ids", [True, False])
def test_swapped_alleles_are_flipped(with_ids, tmp_path, anywhere):
    model = rd.Ridge().fit(dosages(variant_store(X, tmp_path / "first", with_ids=with_ids)), Y)
    later = variant_store(WIDER.iloc[:, ::-1], tmp_path / "later", swapped=NAMES[1::2], with_ids=with_ids)
    assert relative_error(model.predict(dosages(later)).compute(), PREDICTED) < 1e-10
    assert model.coef_names_[0] == ("rs101" if with_ids else "chr7:101:A:G")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (range(5), NAMES[:5]),
        (NAMES[:5], range(1, 6)),
        (range(1, 6), NAMES[:5]),
        ([f"column_{each}" for each in range(5)], NAMES[:5]),
        (["a", "a", "b", "b", "c"], ["a", "a", "b", "b", "c"]),
    ],
)
def test_default_and_identical_labels_pair_by_position(first, second):
    fitted, given = (xr.DataArray(X.to_numpy(), dims=("row", "column")).to_pandas() for _ in range(2))
    fitted.columns, given.columns = first, second
    assert relative_error(rd.Ridge().fit(fitted, Y.to_numpy()).predict(given), PREDICTED) < 1e-10


@pytest.mark.parametrize(
    "names", [[10, 20, 30, 40, 50], [0.5, 1.5, 2.5, 3.5, 4.5], [*zip("aabbc", "xyxyx", strict=True)]]
)
def test_names_need_not_be_text(names):
    frame = X.set_axis(pd.Index(names), axis=1)
    assert relative_error(rd.Ridge().fit(frame, Y).predict(frame.iloc[:, COLUMNS]), PREDICTED) < 1e-10


def test_a_dict_of_penalty_factors_may_leave_features_out_but_not_misspell_them():
    x = rd.hstack([pd.DataFrame({"sex": ["F", "M"] * 10}, IDS), X])
    expected = rd.Ridge(penalty_factor=[0, 0, 1, 5, 1, 1, 1]).fit(x, Y).coef_
    np.testing.assert_array_equal(rd.Ridge(penalty_factor={"rs102": 5, "sex": 0}).fit(x, Y).coef_, expected)
    with pytest.raises(rd.InputError, match="penalty_factor names 'gender', which the data lacks"):
        rd.Ridge(penalty_factor={"rs102": 5, "gender": 0}).plan(x, Y)
    with pytest.raises(rd.InputError, match="penalty_factor names 'sex=W'"):
        rd.Ridge(penalty_factor=dict.fromkeys(["sex", *X, "sex=W"], 1)).plan(x, Y)
    with pytest.raises(rd.InputError, match="penalty_factor must be a number"):
        rd.Ridge(penalty_factor={"sex": None}).plan(x, Y)


def test_the_report_names_the_block_that_lost_samples():
    first, second, y = rd.align(X.iloc[:, :2], X.iloc[3:, 2:], Y.iloc[3:])
    lost = rd.Ridge().fit(rd.hstack({"near": first, "far": second}), y).report_.samples_lost
    assert lost == {"block 'near' of X": 3, "block 'far' of X": 0, "y": 0}


def test_a_penalty_factor_is_broadcast_over_a_grid():
    coords = {"time": range(20), "lat": [10.0, 60.0, 80.0], "lon": [0, 5]}
    field = xr.DataArray(WIDER.to_numpy().reshape(20, 3, 2), coords)
    by_area = 1 / np.cos(np.radians(field.lat))
    root = np.sqrt(np.repeat(by_area.values, 2))
    model = rd.Ridge(penalty_factor=by_area[::-1]).fit(field, Y.to_numpy())
    assert relative_error(model.coef_, svd_ridge(WIDER / root, Y, 1.0)[0] / root) < 1e-10

    # A Series may name the cells by a stacked index, or as `coef_frame` does.
    by_cell = by_area.broadcast_like(field[0]).to_series()
    by_name = by_cell.set_axis(model.coef_frame().index)
    for x, factors in ((field, by_cell), (field, by_name), (rd.hstack([field[:, :1], field[:, 1:]]), by_name)):
        found = rd.Ridge(penalty_factor=factors[::-1]).fit(x, Y.to_numpy())
        assert relative_error(found.coef_, model.coef_) < 1e-10


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Y.rename({IDS[1]: IDS[0]}), "'mouse 00 .* is repeated"),
        (Y.rename(str.upper), "No sample ID is in all"),
        (Y.to_numpy(), "has no sample IDs"),
        (Y.reset_index(drop=True), "has no sample IDs"),
    ],
)
def test_align_refuses_what_it_cannot_pair(other, message):
    with pytest.raises(rd.InputError, match=message):
        rd.align(X, other)


def test_ids_and_labels_stay_as_they_are_written(tmp_path):
    ids = ["007", "7", "1.1", "1.10", "9007199254740993001", "9007199254740993002"]
    (tmp_path / "x.csv").write_text("id,x\n" + "".join(f"{each},{row}\n" for row, each in enumerate(ids)))
    (tmp_path / "y.csv").write_text(
        "id,y,code\n" + "".join(f"{each},0{ids.index(each)},{each}\n" for each in ids[::-1])
    )
    x = rd.open_table(tmp_path / "x.csv", target=None, id="id")[0]
    y, code = (rd.open_table(tmp_path / "y.csv", target=name, features=[], id="id")[1] for name in ("y", "code"))
    assert rd.Ridge(0.0).fit(*rd.align(x, y)).coef_ == pytest.approx([1.0])
    assert rd.RidgeClassifier().fit(*rd.align(x, y)).classes_.tolist() == [0, 1, 2, 3, 4, 5]
    assert rd.RidgeClassifier().fit(*rd.align(x, code)).classes_.tolist() == sorted(ids)


def _in_calendar(calendar, start, units="K"):
    time = xr.date_range(start, periods=20, calendar=calendar, use_cftime=True)
    return xr.DataArray(X.to_numpy(), {"time": time, "depth": range(5, 10)}, name="sst", attrs={"units": units})


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("calendar", ["360_day", "noleap"])
def test_dates_of_model_calendars_are_compared_as_dates(calendar, tmp_path):
    for name, start, epoch in (("a", "2000-02-20", 1850), ("b", "2000-02-20", 2000), ("c", "2000-02-21", 1850)):
        encoding = {"time": {"units": f"days since {epoch}-01-01"}}
        _in_calendar(calendar, start).to_netcdf(tmp_path / f"{name}.nc", engine="h5netcdf", encoding=encoding)
    a, b, c = (f"{tmp_path}/{name}.nc/sst" for name in "abc")
    assert rd.Ridge(0.0).fit(a, b).coef_ == pytest.approx(np.eye(5), abs=1e-10)
    with pytest.raises(rd.InputError, match="time"):
        rd.Ridge().fit(a, c)
    assert rd.align(b, c)[0].shape == (19, 5)
    with pytest.warns(rd.RidgeDaskWarning, match="time runs backwards"):
        rd.open_array([b, c])


def test_what_is_probably_a_mistake_gets_a_warning(tmp_path):
    y, gappy = Y.to_numpy(), X.copy()
    gappy.iloc[:8, 2] = gappy.iloc[0, 1] = np.nan
    model = rd.Ridge().fit(_in_calendar("noleap", "2000"), y)
    calls = f"{variant_store(X, tmp_path / 'calls')}/call_genotype"
    mistakes = {
        "units 'degC'": lambda: model.predict(_in_calendar("noleap", "2000", "degC")),
        "'Oslo'": lambda: rd.Ridge().fit(X.assign(city=["Oslo", "oslo ", "Lima", "Lima"] * 5), y),
        "--id IID": lambda: rd.Ridge().fit(X.assign(IID=range(20)), y),
        "ploidy": lambda: rd.Ridge().fit(calls, y),
        "only 12 of 20 rows.*rs103": lambda: rd.Ridge(missing="drop").fit(gappy, y),
    }
    for message, mistake in mistakes.items():
        with pytest.warns(rd.RidgeDaskWarning, match=message):
            mistake()
    with warnings.catch_warnings(action="error"):
        rd.Ridge(missing="drop").fit(gappy.drop(columns="rs103"), y)
