"""Parquet's own types, layouts and faults."""

import decimal
import tracemalloc

import dask
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ridgedask as rd
from ridgedask.sources.tables import footers, parquet
from tests.support.checks import assert_exact
from tests.support.tables import houses, matrix, to_csv
from tests.support.web import serving

FRAME = houses()
X, Y = matrix(FRAME), FRAME["price"].to_numpy()


def opened(folder, column):
    pq.write_table(pa.table({"x": column, "y": np.zeros(len(column))}), folder / "t.parquet", row_group_size=2)
    return rd.open_table(folder / "t.parquet", target="y")[0].compute()


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([decimal.Decimal("0.1"), None]), [[0.1], [np.nan]]),
        (pa.array(np.array([1.5, 2], np.float16)), [[1.5], [2]]),
        (pa.array([2**24 + 1, None], pa.int32()), [[2**24 + 1], [np.nan]]),
        (pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)), [[1, 2], [3, 4], [5, 6]]),
        (pa.array([None, [], [1, None]], pa.large_list(pa.int8())), [[np.nan] * 2, [np.nan] * 2, [1, np.nan]]),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2)), np.eye(2)),
        (pa.array(["b", "a", None], pa.large_string()), [[0, 1], [1, 0], [np.nan] * 2]),
        (pa.array(["10", "9", "10"]).dictionary_encode(), [[0, 1], [1, 0], [0, 1]]),
        (pa.array(["1.5", " 2"]), [[1.5], [2]]),
    ],
)
def test_types(column, expected, tmp_path):
    np.testing.assert_array_equal(opened(tmp_path, column), expected)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([[1, 2], [3, 4], [5]]), "list of 1 values where 2 belong, at row 2"),
        (pa.array([1, 2], pa.timestamp("s")), "holds dates"),
        (pa.array([["a"], ["b"]]), "holds no numbers.*--drop"),
        (pa.array([{"a": 1}]), "holds no numbers"),
        (pa.array(["1", "2", "12 kg"]), "holds '12 kg' at row 2"),
    ],
)
def test_types_that_are_refused(column, message, tmp_path):
    with pytest.raises(rd.InputError, match=message):
        opened(tmp_path, column)


def test_partition_folders_are_columns_and_an_index_is_not(tmp_path):
    frame = FRAME.sort_values(["grade", "rooms"], kind="stable").rename_axis("id")
    frame.to_parquet(tmp_path / "set", partition_cols=["grade", "rooms"])
    expected = matrix(frame[["area", "city", "photo", "lift", "grade", "rooms"]])
    np.testing.assert_array_equal(rd.open_table(tmp_path / "set", target="price")[0].compute(), expected)
    some, _ = rd.open_table(tmp_path / "set" / "*=b" / "*" / "*.parquet", target="price", features="area")
    np.testing.assert_array_equal(some.compute()[:, 0], frame.query("grade == 'b'")["area"])


def test_files_may_differ_in_order_and_type_but_not_in_their_columns(tmp_path):
    pq.write_table(pa.table({"a": pa.array([1, 2], pa.int8()), "y": [1, 2]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"y": [3.5], "a": [0.1]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"y": [3.5], "a": [0.1]})[:0], tmp_path / "2.parquet")
    x, y = rd.open_table(tmp_path, target="y")
    np.testing.assert_array_equal(np.column_stack(dask.compute(x, y)), [[1, 1], [2, 2], [0.1, 3.5]])
    pq.write_table(pa.table({"y": [4.0]}), tmp_path / "3.parquet")
    with pytest.raises(rd.InputError, match=r"3\.parquet has no column 'a'"):
        rd.Ridge().fit(*rd.open_table(tmp_path, target="y"))


def test_faults_name_the_file(tmp_path):
    path = tmp_path / "t.parquet"
    with pytest.raises(rd.PathNotFoundError, match=r"t\.parquet does not exist"):
        rd.open_table(path, target="price")
    FRAME.to_parquet(path)
    x, y = rd.open_table(path, target="price")
    FRAME.assign(area=FRAME["area"] + 1).to_parquet(path)
    with pytest.raises(rd.StoreError, match="has changed since it was opened"):
        rd.Ridge().fit(x, y)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(rd.StoreError, match=r"Cannot read .*t\.parquet"):
        rd.open_table(tmp_path, target="price")
    (tmp_path / "_delta_log").mkdir(), (tmp_path / "_delta_log" / "0.json").touch()
    with pytest.raises(rd.InputError, match="deleted rows"):
        rd.open_table(tmp_path, target="price")


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_a_url_with_a_password(name, tmp_path):
    FRAME.to_parquet(tmp_path / "t.parquet", row_group_size=25), to_csv(FRAME, tmp_path / "t.csv")
    with serving(tmp_path, "ada:hunter2") as host:
        model = rd.Ridge().fit(*rd.open_table(f"http://ada:hunter2@{host}/{name}?key=hunter2", target="price"))
        with pytest.raises(rd.StoreError) as refused:
            rd.open_table(f"http://ada:hunter3@{host}/{name}", target="price")
    assert_exact(model, X, Y)
    assert "hunter" not in repr(model.plan_) + str(refused.value)


def test_a_folder_that_only_this_process_has(client):
    fsspec.filesystem("memory").pipe_file("/houses/a.parquet", FRAME.to_parquet())
    assert_exact(rd.Ridge().fit(*rd.open_table("memory://houses", target="price")), X, Y)


def test_many_columns(tmp_path, finely_cut):
    values = np.random.default_rng(0).standard_normal((12, 41))
    pd.DataFrame(values).add_prefix("v").to_parquet(tmp_path / "t.parquet", row_group_size=5)
    model = rd.Ridge().fit(*rd.open_table(tmp_path / "t.parquet", target="v40"))
    assert model.form_ == "dual"
    assert_exact(model, values[:, :40], values[:, 40])


@pytest.mark.slow
@pytest.mark.parametrize("writing", [{}, {"write_page_index": True, "data_page_version": "2.0", "store_schema": False}])
def test_a_large_footer_is_parsed_a_few_row_groups_at_a_time(writing, tmp_path, monkeypatch):
    table = pa.Table.from_pandas(FRAME.assign(code=["1"] * 58 + ["x", "1"]))
    pq.write_table(table, path := tmp_path / "t.parquet", row_group_size=3, **writing)
    whole = rd.open_table(path, target="price", drop="code")[0]._source.origins()
    monkeypatch.setattr(footers, "SECTION_BYTES", 1500)
    with pa.OSFile(str(path)) as stream:
        parsed = [metadata.to_dict()["row_groups"] for _, metadata in footers.sections(stream)]
    assert len(parsed) > 4
    assert [group for groups in parsed for group in groups] == pq.read_metadata(path).to_dict()["row_groups"]
    with serving(tmp_path) as host:
        assert_exact(rd.Ridge().fit(*rd.open_table(f"http://{host}/t.parquet", target="price", drop="code")), X, Y)
    x, y = rd.open_table(path, target="price", drop="code")
    assert_exact(rd.Ridge().fit(x, y), X, Y)
    assert x._source.origins() == whole
    with pytest.raises(rd.InputError, match="holds 'x' at row 58"):
        rd.open_table(path, target="price")
    content = path.read_bytes()
    path.write_bytes(
        content[: (at := -pq.read_metadata(path).serialized_size // 2)] + b"\xff" * (-at - 8) + content[-8:]
    )
    with pytest.raises(rd.StoreError, match=r"t\.parquet.*footer is damaged"):
        rd.open_table(path, target="price")


@pytest.mark.slow
def test_a_wide_file_is_opened_once_for_each_read_and_counted(tmp_path, monkeypatch):
    values = np.random.default_rng(0).standard_normal((4, 2000))
    for index, half in enumerate(np.split(values, 2)):
        pq.write_table(pa.table({f"v{j}": column for j, column in enumerate(half.T)}), tmp_path / f"{index}.parquet")
    opens, start = [], parquet._Opened.__init__
    monkeypatch.setattr(parquet._Opened, "__init__", lambda *arguments: opens.append(start(*arguments)))
    np.testing.assert_array_equal(rd.open_table(tmp_path, target=None)[0], values)
    assert len(opens) == 2
    # Two columns take next to nothing, but the footer describes them all.
    with pytest.raises(rd.MemoryLimitError):
        rd.Ridge(memory_limit="4MiB").fit(*rd.open_table(tmp_path, target="v0", features="v1"))


def test_levels_that_look_like_numbers_are_found_in_groups_that_hold_no_others(tmp_path):
    column = ["1", "NA", "a", "b", "c", "c", "2", "2", "d", "e"]
    expected = np.array(column)[:, None] == sorted({*column})
    np.testing.assert_array_equal(opened(tmp_path, pa.array(column)), expected)
    with pytest.warns(rd.RidgeDaskWarning, match=r"final point: 'Oslo', 'Oslo\.'"):
        assert opened(tmp_path, pa.array(["Oslo", "Oslo."])).shape == (2, 2)


@pytest.mark.slow
def test_a_row_group_larger_than_the_limit_is_decoded_in_batches(tmp_path, monkeypatch):
    values, limit = np.random.default_rng(0).standard_normal((400_000, 24), dtype=np.float32), 32 * 2**20
    y = values.sum(axis=1, dtype=float) + np.cos(np.arange(len(values)))
    lists = pa.FixedSizeListArray.from_arrays(values.reshape(-1), 24)
    pq.write_table(pa.table({"x": lists, "y": y}), tmp_path / "t.parquet", use_dictionary=False, compression="none")
    rd.Ridge().fit(X, Y)
    held, before, cells = [], pa.total_allocated_bytes(), parquet._Cursor._cells

    def watched(*arguments):
        held.append(pa.total_allocated_bytes() - before + tracemalloc.get_traced_memory()[0])
        return cells(*arguments)

    monkeypatch.setattr(parquet._Cursor, "_cells", watched)
    tracemalloc.start()
    try:
        with dask.config.set(num_workers=2):
            model = rd.Ridge(memory_limit=limit).fit(*rd.open_table(tmp_path / "t.parquet", target="y"))
    finally:
        tracemalloc.stop()
    assert max(held) <= model.plan_.peak_bytes <= limit < values.nbytes
    centred = values - values.mean(axis=0, dtype=float)
    np.testing.assert_allclose(
        model.coef_, np.linalg.solve(centred.T @ centred + np.eye(24), centred.T @ y), rtol=1e-10
    )
