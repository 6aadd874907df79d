"""A CSV file as people save it gives the clean file's numbers, or a message that names the cause."""

import csv
import gc
import gzip
import sys

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ridgedask as rd
from ridgedask.sources.tables import delimited, dialect
from tests.support.checks import assert_exact
from tests.support.command import run
from tests.support.tables import houses, matrix, to_csv

pytestmark = pytest.mark.mostly_slow
CLEAN = "area,city,price\n50.5,Oslo,1200\n61.25,Århus,1350.5\n-7,Oslo,990\n80,Lima,2100\n"
EXPECTED = [[50.5, 0, 1, 0, 1200], [61.25, 0, 0, 1, 1350.5], [-7, 0, 1, 0, 990], [80, 1, 0, 0, 2100]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "single spaces": CLEAN.replace(",", " "),
    "aligned by spaces": "".join("{:>9}{:>9}{:>9} \n\n".format(*line.split(",")) for line in CLEAN.splitlines()),
    "spaces and quotes": CLEAN.replace(",", " ").replace("Oslo", '"Oslo  ""S"" 1"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "blank lines": CLEAN.replace("\n", "\n\n"),
    "lines of spaces": " \n" + CLEAN.replace("\n", "\n \t \n"),
    "short rows of separators": CLEAN.replace("\n", "\n,\n"),
    "spaces around quotes": CLEAN.replace("Oslo", ' "Oslo, S"  '),
    "rows of separators": CLEAN.replace("\n", "\n,,\n"),
    "title": "House prices\n\n" + CLEAN,
    "padded title": "House prices,,\n,,\n" + CLEAN,
    "names": CLEAN.replace("area,city,price", " Area, CITY ,Price "),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the rows": CLEAN.replace("\n", ",\n").replace("price,", "price"),
    "quotes": "".join(f'"{line}"\n'.replace(",", '","') for line in CLEAN.splitlines()),
    "minus sign": CLEAN.replace("-", "−"),
    "decomposed accents": CLEAN.replace("Å", "A\u030a"),
}


def opened(folder, content, name="table.csv", **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    x, y = rd.open_table(folder / name, **{"target": "price"} | options)
    return np.column_stack([x.compute(), y.compute()])


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_it_was_saved(way, tmp_path):
    np.testing.assert_array_equal(opened(tmp_path, SAVED[way]), EXPECTED)


@pytest.mark.parametrize(
    ("name", "content"), [("t.CSV.gz", gzip.compress(CLEAN.encode(), mtime=0)), ("[a] b*.csv", CLEAN), ("data", CLEAN)]
)
def test_file_names(name, content, tmp_path):
    np.testing.assert_array_equal(opened(tmp_path, content, name), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (EUROPEAN, "holds '1350,5' at row 1.*decimal_separator", {"decimal_separator": ","}),
        (EUROPEAN.replace(";1", ";1.", 2), "decimal_separator", {"decimal_separator": ",", "thousands": "."}),
        (CLEAN.replace("1200", '"1,200"'), "'price' is mostly numbers, but holds '1,200'", {"thousands": ","}),
        (CLEAN.encode("cp1252"), "not text in the encoding utf-8.*encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "not text in the encoding utf-8", {"encoding": "utf-16"}),
        ("Made,today,\n" + CLEAN, "no column 'price'.*without a name.*skip", {"skip": 1}),
    ],
    ids=range(6),
)
def test_a_message_names_the_option_that_reads_the_file(content, message, options, tmp_path):
    with pytest.raises(rd.InputError, match=message):
        opened(tmp_path, content)
    np.testing.assert_array_equal(opened(tmp_path, content, read_options=options), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("61.25", "12 kg"), r"'area' is mostly numbers, but holds '12 kg' at row 1 \("),
        (CLEAN.replace("61.25", "#DIV/0!"), "'area' is mostly numbers, but holds '#DIV/0!'"),
        (CLEAN.replace("61.25", "TRUE"), "holds 'TRUE'"),
        ("area,price\n" + "1,1\n" * 3 + "NA,1\n,1\nlow,1\nhigh,1\n", "holds 'low' at row 5"),
        ("area,price\n5%,1\n6%,2\n5%,3\n", "holds '5%'"),
        ("area,price\n" + "-,1\n" * 9 + "1.5,2\n2.5,3\n", "holds '-'"),
        (CLEAN.replace("1350.5", "1,350.5"), "Line 3 of .* cannot be split like the others: '61.25,Århus,1,350.5'"),
        (CLEAN.replace("Århus,", ""), "Line 3 of"),
        (CLEAN.replace("Århus", "").replace(",", " "), 'Line 3 of.*run of spaces.*"sep": " "'),
        (CLEAN.replace("2100", "2,100"), "Line 5 of|line 5"),
        ("area,price\n" + "1,2\n" * 500 + CLEAN, "Line 502 of"),
        ("area,price\n" + "1,2\n" * 30 + "a,b,price\n1,2,3\n", "Line 32 of"),
        (CLEAN.replace("Oslo", '"Oslo'), "Line 2 of.*A quote is never closed"),
        ('"a" "price"\n"1" 2 3\n', "Line 1 of.*whitespace"),
        ("a,price\n1,2\n" + "9" * 2**21 + ",3\n", "Line 3 of .* is longer than .*max_line_size"),
        (CLEAN + CLEAN, "holds 'price'"),
        (CLEAN.replace("price", "prize"), "no column 'price'. The nearest names are 'prize'"),
        (CLEAN.replace("area", "price"), "two columns named 'price'"),
        (CLEAN.replace("area", ""), "no name for 'column0'.*--drop"),
        ("1,2\n3,4\n", "numbers where its header should be"),
        ("photo,price\n[0.1 0.2],1\n", "'photo' holds arrays as NumPy prints them"),
        ("area,price\n", "no rows"),
        ("", "is empty"),
        *((f"day,price\n{day},1\n", "'day' holds dates.*--drop") for day in ("2024-01-31", "31.01.2024", "5 Jan 2024")),
        ("id,price\n" + "".join(f"k{row},1\n" for row in range(101)), "more than 100 .*--drop.*--categorical"),
    ],
    ids=lambda text: text[-25:],
)
def test_what_would_be_misread_is_refused(content, message, tmp_path):
    with pytest.raises(rd.InputError, match=message):
        opened(tmp_path, content)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("suffix", ["txt", "pheno", "phe", "cov", "covar", "tab", "dat"])
def test_the_command_reads_plinks_tables(suffix, tmp_path):
    (path := tmp_path / f"t.{suffix}").write_text(" FID  IID  Y\n   a   a1  1\n   b   b1  3\n   a   a2  2\n")
    np.save(tmp_path / "X.npy", x := np.array([[1.0], [2], [4]]))
    run("fit", tmp_path / "X.npy", path, "--target", "Y", "-o", tmp_path / "m")
    assert_exact(rd.load(tmp_path / "m"), x, np.array([1.0, 3, 2]))


@pytest.mark.parametrize("name", ["city", "home city"])
def test_one_column_of_several_words_stays_one(name, tmp_path):
    (path := tmp_path / "t.txt").write_text(f"{name}\nNew York\nSan Diego\n")
    assert list(rd.open_table(path, target=None)[0].column(name).compute()) == ["New York", "San Diego"]
    with pytest.raises(rd.InputError, match='"sep": "whitespace"'):
        rd.open_table(path, target="home")


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("house price\n1 200\n2 350\n", {"thousands": " "}, [[1200], [2350]]),
        ("house price\n1 200\n2 350\n", {"sep": "whitespace"}, [[1, 200], [2, 350]]),
        ("room type\nRoom 1\nRoom 2\n", {"sep": ","}, [[1, 0], [0, 1]]),
    ],
)
def test_spaces_that_may_or_may_not_separate_get_a_warning(content, options, expected, tmp_path):
    (path := tmp_path / "t.txt").write_text(content)
    with pytest.warns(rd.RidgeDaskWarning, match="read as one column"), pytest.raises(rd.InputError, match="whitesp"):
        rd.open_table(path, target="price")
    np.testing.assert_array_equal(rd.open_table(path, target=None, read_options=options)[0], expected)


def test_a_single_space_as_the_separator_keeps_empty_cells(tmp_path):
    found = opened(tmp_path, "a b price\n1  3\n4 5 6\n", read_options={"sep": " "})
    np.testing.assert_array_equal(found, [[1, np.nan, 3], [4, 5, 6]])


def test_a_point_is_no_number_beside_decimal_commas(tmp_path):
    with pytest.raises(rd.InputError, match=r"holds '1\.200'"):
        opened(tmp_path, EUROPEAN.replace("1200", "1.200"), read_options={"decimal_separator": ","})


@pytest.mark.slow
def test_a_damaged_archive_and_options_that_lose_rows_are_refused(tmp_path):
    with pytest.raises(rd.StoreError, match=r"Cannot read .*t\.csv\.gz"):
        opened(tmp_path, gzip.compress(CLEAN.encode())[:-12], "t.csv.gz")
    with pytest.raises(rd.InputError, match="no option 'ignore_errors'"):
        opened(tmp_path, CLEAN, read_options={"ignore_errors": True})


def test_na_is_a_gap_among_numbers_and_a_level_among_words(tmp_path):
    found = opened(tmp_path, "area,land,price\nNA,NA,1\n#N/A,DE,2\n3,,-999\n", read_options={"nullstr": -999})
    np.testing.assert_array_equal(found, [[np.nan, 0, 1, 1], [np.nan, 1, 0, 2], [3, np.nan, np.nan, np.nan]])


def test_words_outweigh_a_number_by_their_cells(tmp_path):
    found = opened(tmp_path, "size,price\n" + "big,0\n" * 2 + "1,0\n")
    np.testing.assert_array_equal(found[:, :-1], [[0, 1], [0, 1], [1, 0]])


def test_the_limit_on_levels_gives_way_to_categorical(tmp_path):
    rows = [f"k{row:03},{row}\n" for row in range(101)]
    np.testing.assert_array_equal(opened(tmp_path, "id,price\n" + "".join(rows[:100]))[:, :-1], np.eye(100))
    found = opened(tmp_path, "id,price\n" + "".join(rows), categorical="id")
    np.testing.assert_array_equal(found[:, :-1], np.eye(101))


def test_a_stray_cell_far_down_is_found(tmp_path):
    with pytest.raises(rd.InputError, match="holds '12 kg' at row 30000"):
        opened(tmp_path, "area,price\n" + "1.5,2\n" * 30_000 + "12 kg,2\n")


def test_a_stray_cell_at_predict_is_named(tmp_path):
    (tmp_path / "new.csv").write_text(CLEAN.replace("80", "eighty"))
    model = rd.Ridge().fit(pd.DataFrame({"area": [1.0, 2]}), [1, 2])
    with pytest.raises(rd.InputError, match=r"'area' holds 'eighty' where a number belongs, at row 3 .*new\.csv"):
        model.predict(tmp_path / "new.csv").compute()


def test_a_large_file_goes_through_a_copy_that_is_removed(tmp_path, monkeypatch, client):
    monkeypatch.setattr(delimited, "HELD_BYTES", 0)
    monkeypatch.setattr(delimited, "PIECE_BYTES", 1)
    monkeypatch.setattr(delimited, "COLUMN_BYTES", 0)
    monkeypatch.setattr(dialect, "BATCH_ROWS", 20)
    frame, scratch = houses(), tmp_path / "scratch"
    with dask.config.set({"temporary-directory": str(scratch)}):
        model = rd.Ridge().fit(*rd.open_table(to_csv(frame, tmp_path / "t.csv"), target="price"))
        predictions = model.predict(tmp_path / "t.csv")
    gc.collect()
    assert len(list(scratch.glob("*/*.parquet"))) == 4
    assert_exact(model, matrix(frame), frame["price"])
    assert "worker" in model.plan_.runs_on
    np.testing.assert_allclose(predictions, model.predict(matrix(frame)))
    del predictions
    gc.collect()
    assert not list(scratch.iterdir())


def test_an_absent_library_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    monkeypatch.delattr(pa, "parquet")
    monkeypatch.delitem(sys.modules, delimited.__name__)
    with pytest.raises(rd.MissingExtraError, match=r'needs pyarrow.*pip install "\.\[tables\]"'):
        opened(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "options", "skip"),
    [
        ("a,b\n9,9\n" + CLEAN, {}, 2),
        ("a,,\n9,,\n" + CLEAN, {}, 2),
        ("Oslo\n" * 6 + CLEAN, {}, 6),
        ("Oslo\n" + CLEAN.partition("\n")[2], {"header": False}, 1),
        ("\n1200\n1350.5\n990\n2100\n", {"header": False}, 1),
    ],
    ids=range(5),
)
def test_lines_that_may_be_data_are_not_passed_over_in_silence(content, options, skip, tmp_path):
    (path := tmp_path / "t.csv").write_text(content)
    with pytest.warns(rd.RidgeDaskWarning, match=f'"skip": {skip}'):
        found = rd.open_table(path, target=None, read_options=options)[0].compute()
    np.testing.assert_array_equal(found[:, -1], np.array(EXPECTED)[:, -1])
    np.testing.assert_array_equal(rd.open_table(path, target=None, read_options=options | {"skip": skip})[0], found)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1,5\n2,25\n", {"header": False}, [[1.5], [2.25]]),
        ("price, EUR\n1,5\n2,25\n", {}, [[1.5], [2.25]]),
        ("1,5;2,5\n3,5;4,5\n", {"header": False}, [[1.5, 2.5], [3.5, 4.5]]),
        ("a b\n1,5 2,5\n3,5 4\n", {}, [[1.5, 2.5], [3.5, 4]]),
        ('a,b\n"1,5",2\n', {}, [[1.5, 2]]),
        ('a,b\n"−1,5e3",2\n', {}, [[-1500, 2]]),
        ("a,b\n2,'1 200,5'\n", {"thousands": " ", "quote": "'"}, [[2, 1200.5]]),
        ('"a","b"\n1,2\n', {}, [[1, 2]]),
        ('"price, EUR"\n"1,5"\n2,25\n', {}, [[1.5], [2.25]]),
        ("a,b\n1,2\n", {"sep": ","}, [[1, 2]]),
    ],
)
def test_a_decimal_comma_separates_no_cells(content, options, expected, tmp_path):
    (path := tmp_path / "t.csv").write_text(content)
    x, _ = rd.open_table(path, target=None, read_options=options | {"decimal_separator": ","})
    np.testing.assert_array_equal(x, expected)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ('a::b\n1::"x::y"\n', {"sep": "::"}, ["x::y"]),
        ("a\tb\n1\tx,y\n", {"sep": r"\t"}, ["x,y"]),
        ('#c\na,b\n1,x#y\n #d\n3,"#z"\n', {"comment": "#"}, ["x", "#z"]),
        ('a,b\n1,"x\\"y"\n2,c:\\d\n', {"escape": "\\"}, ['x"y', "c:\\d"]),
        ("a,b\n1,'it''s, so'\n", {"quote": "'"}, ["it's, so"]),
        ('a,b\n1,"x\n2,y"\n', {"quote": ""}, ['"x', 'y"']),
        ('a,b\n1,5" pipe\n2,x"\n', {}, ['5" pipe', 'x"']),
        (f'a,b\n1,"{"x" * 2**21}"\n', {"max_line_size": 2**22}, ["x" * 2**21]),
    ],
    ids=range(8),
)
def test_options_for_splitting(content, options, expected, tmp_path):
    (path := tmp_path / "t.csv").write_text(content)
    assert list(rd.open_table(path, target="a", read_options=options)[0].column("b").compute()) == expected


@pytest.mark.slow
@settings(max_examples=40, deadline=None)
@given(
    st.lists(st.tuples(*[st.text('ab,;|\t"\n#\\é', max_size=5)] * 2), min_size=1, max_size=6),
    st.sampled_from(",;|\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_cells_come_back_as_they_were_written(tmp_path_factory, rows, separator, quoting):
    rows = [(f"<{a}>{'x' * index}", f"<{b}>{'x' * index}") for index, (a, b) in enumerate(rows)]
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([("a", "b"), *rows])
    x, _ = rd.open_table(path, target=None)
    assert list(zip(x.column("a").compute(), x.column("b").compute(), strict=True)) == rows


@pytest.mark.slow
def test_a_wide_file_is_split_a_few_rows_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(dialect, "BATCH_CHARACTERS", 2**14)
    monkeypatch.setattr(delimited, "PIECE_BYTES", 0)
    monkeypatch.setattr(delimited, "LARGEST_PIECE_BYTES", 2**18)
    values = np.random.default_rng(0).standard_normal((300, 200))
    path, before, held, write = tmp_path / "t.csv", pa.total_allocated_bytes(), [], delimited.CsvTable._write

    def watched(*arguments):
        held.append(pa.total_allocated_bytes() - before)
        return write(*arguments)

    monkeypatch.setattr(delimited.CsvTable, "_write", watched)
    x, _ = rd.open_table(to_csv(pd.DataFrame(values).add_prefix("v"), path), target=None)
    np.testing.assert_array_equal(x, values)
    assert max(held) < path.stat().st_size / 2


def test_a_glob_joins_files_in_order_and_passes_over_hidden_ones(tmp_path):
    for value, name in enumerate(["part.9.csv", "part.10.csv", ".part.1.csv", ".ipynb_checkpoints/part.9.csv"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"area,price\n1,{value}\n")
    for pattern, expected in {"*.csv": [0, 1], "**/*.csv": [0, 1], ".*.csv": [2], ".ipynb_checkpoints/*": [3]}.items():
        np.testing.assert_array_equal(rd.open_table(tmp_path / pattern, target="price")[1].compute(), expected)
