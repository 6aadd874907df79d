"""A folder, a glob and a list mean the same files for arrays and tables, locally and at a URL."""

import io
import uuid
import warnings
from pathlib import PurePosixPath, PureWindowsPath

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather

import ridgedask as rd
from ridgedask.sources.paths import split_glob


@pytest.fixture(params=["local", "URL"])
def root(request, tmp_path, monkeypatch):
    """A relative path in a working directory whose name looks like a glob, or a URL."""
    (folder := tmp_path / "run[1]").mkdir()
    monkeypatch.chdir(folder)
    return "t" if request.param == "local" else f"memory://{uuid.uuid4().hex}/t"


def put(root, files):
    """Each file holds its bytes, or its number in the format of its suffix, which by default is Parquet."""
    for name, content in files.items():
        with fsspec.open(f"{root}/{name}", "wb") as file:
            if isinstance(content, bytes):
                file.write(content)
            elif name.endswith(".npy"):
                np.save(file, [[content]])
            else:
                frame = pd.DataFrame({"x": [content]})
                file.write(frame.to_csv(index=False).encode() if name.endswith(".csv") else frame.to_parquet())


def rows(location):
    is_array = isinstance(location, str) and location.endswith(".npy")
    return (rd.open_array(location) if is_array else rd.open_table(location, target=None)[0]).compute().tolist()


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("suffix", ["npy", "parquet", "csv"])
def test_hidden_names_are_passed_over_unless_they_are_spelt_out(root, suffix):
    put(root, {f"p10.{suffix}": 2, f"p9.{suffix}": 1, f".p.{suffix}": 3, f".copies/p9.{suffix}": 4, "_SUCCESS": b""})
    whole = [f"{root}/*.{suffix}", f"{root}/**/*.{suffix}"] + [root, f"{root}/*", f"{root}/**"] * (suffix != "npy")
    assert [rows(each) for each in whole] == [[[1], [2]]] * len(whole)
    assert rows(f"{root}/.*.{suffix}") == [[3]]
    assert rows(f"{root}/.c*/*.{suffix}") == [[4]]
    put(root, {f"_p.{suffix}": 5})
    for each in whole:
        with pytest.warns(rd.RidgeDaskWarning, match=f"not read: '_p.{suffix}'. To read them too"):
            assert rows(each) == [[1], [2]]
    assert rows(f"{root}/_*.{suffix}") == [[5]]
    with pytest.raises(rd.PathNotFoundError, match=rf"Nothing matches .*q\*\.{suffix}"):
        rows(f"{root}/q*.{suffix}")


def test_a_folder_loses_no_table_in_silence(root):
    put(root, {"000000_0": 1, "a.snappy.parquet": 2, "b.parquet/part": 3, "README": b"x", "notes.txt": b"x", "e": b""})
    assert rows(root) == [[1], [2], [3]]
    with pytest.warns(rd.RidgeDaskWarning, match="only the files are read, and not 'b.parquet/part'"):
        assert rows(f"{root}/*.parquet") == [[2]]
    put(root, {"a.parquet.bak": 4, "more.csv": 5})
    with pytest.warns(rd.RidgeDaskWarning, match=r"not read: 'a.parquet.bak', 'more.csv'"):
        assert rows(root) == [[1], [2], [3]]


def test_tables_that_cannot_be_read_are_named_beside_those_that_can(root):
    put(root, {"a.csv": 1, "b.csv.zst": b"x", "c.feather": b"ARROW1", "a.csv.md5": b"x"})
    with pytest.warns(rd.RidgeDaskWarning, match=r"not read: 'b.csv.zst', 'c.feather'\. "):
        assert rows(root) == [[1]]


def test_other_files_in_a_folder_need_not_be_readable(tmp_path):
    put(tmp_path, {"a.csv": 1})
    (tmp_path / "notes.md").symlink_to("gone"), (tmp_path / "loop.png").symlink_to("loop.png")
    assert rows(tmp_path) == [[1]]


def test_a_store_in_a_hidden_folder_is_not_passed_over_in_silence(root):
    put(root, {"a/x.npy": 1, "_b/x.npy": 2})
    with pytest.warns(rd.RidgeDaskWarning, match="not read: '_b'"):
        assert rows(f"{root}/*/x.npy") == [[1]]


@pytest.mark.parametrize("suffix", ["npy", "csv"])
def test_links_to_folders_are_followed_and_count_nothing_twice(suffix, tmp_path):
    put(tmp_path, {f"t/a/x.{suffix}": 1, f"elsewhere/x.{suffix}": 2})
    (tmp_path / "t/b").symlink_to("../elsewhere"), (tmp_path / "t/latest").symlink_to("a")
    for pattern in [f"t/*/*.{suffix}", f"t/**/x.{suffix}"] + ["t", "t/*"] * (suffix == "csv"):
        assert rows(f"{tmp_path}/{pattern}") == [[1], [2]]


def test_partitions_are_columns_and_a_list_says_that_it_loses_them(root):
    put(root, files := {"_k=7/a.parquet": 1, "_k=8/a.parquet": 2})
    for each in (root, f"{root}/*", f"{root}/*/a.parquet", f"{root}/**/*.parquet"):
        assert rows(each) == [[1, 7], [2, 8]]
    assert rows(f"{root}/_k=7") == rows(f"{root}/_k=7/*") == rows([f"{root}/_k=7/a.parquet"]) == [[1]]
    with pytest.warns(rd.RidgeDaskWarning, match="differ in '_k'.*pass the folder above"):
        assert rows([f"{root}/{name}" for name in reversed(files)]) == [[2], [1]]


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    ("log", "data"), [("_delta_log/0.json", "k=1"), (".hoodie/0", "k=1"), ("metadata/1.metadata.json", "data/k=1")]
)
def test_a_versioned_table_is_read_only_as_a_list(root, log, data):
    put(root, {log: b"{}", f"{data}/old.parquet": 1, f"{data}/new.parquet": 2})
    for each in (root, f"{root}/**/*.parquet", f"{root}/{data}", f"{root}/{data}/*.parquet", f"{root}*"):
        with pytest.raises(rd.InputError, match=r"deleted rows\. Pass the list"):
            rows(each)
    assert rows(f"{root}/{data}/new.parquet") == [[2]]
    with pytest.warns(rd.RidgeDaskWarning, match="list only its current files"):
        assert rows([f"{root}/{data}/old.parquet", f"{root}/{data}/new.parquet"]) == [[1], [2]]


def test_arrow_files_are_named_with_a_way_out(root):
    table, file, stream = pa.table({"x": [1]}), io.BytesIO(), io.BytesIO()
    feather.write_feather(table, file)
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write(table)
    put(root, {"a.feather": file.getvalue(), "set/b.arrow": stream.getvalue(), "c": file.getvalue()})
    for name in ("a.feather", "set", "c"):
        with pytest.raises(rd.InputError, match=r"is an Arrow \(Feather\) file.*read_table"):
            rows(f"{root}/{name}")
    with pytest.raises(rd.InputError, match="is an Arrow"):
        rd.Ridge().fit(f"{root}/a.feather", [1.0])
    assert rows(feather.read_table(io.BytesIO(file.getvalue()))) == [[1]]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (PureWindowsPath(r"C:\data\part-*.zarr\group\X"), ("part-*.zarr", "/group/X")),
        (PureWindowsPath(r"\\?\C:\data\20*\a/?.h5\X"), ("20*/a/?.h5", "/X")),
        (PureWindowsPath(r"\\?\C:\data\X"), ("", "")),
        (PureWindowsPath(r"*\X"), ("*", "/X")),
        (PurePosixPath(r"/data/a\b*/X"), (r"a\b*", "/X")),
    ],
)
def test_a_glob_is_split_at_the_separators_of_its_system(path, expected):
    assert split_glob(path) == expected
    assert path.as_posix().endswith("".join(expected))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_glob_that_matches_table_files_passes_over_folders(root, suffix):
    put(root, {f"a.{suffix}": 1, f"b.{suffix}": 2, "plots/a.png": b"no table"})
    with warnings.catch_warnings(action="error"):
        assert rows(f"{root}/*") == [[1], [2]]
    put(root, {f"old/a.{suffix}": 3})
    with pytest.warns(rd.RidgeDaskWarning, match=f"only the files are read, and not 'old/a.{suffix}'"):
        assert rows(f"{root}/*") == [[1], [2]]
    assert rows(f"{root}/o*") == [[3]]
    assert rows(f"{root}/**/*.{suffix}") == [[1], [2], [3]]
