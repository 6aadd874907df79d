"""Predictions as tables, and every format at a URL."""

import csv
import io
import uuid
from contextlib import nullcontext

import fsspec
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import zarr

import ridgedask as rd
from ridgedask.storage import writers
from ridgedask.storage.outputs import check_output, write_output, write_scores

VALUES = np.random.default_rng(0).standard_normal((10, 3))
FORMATS = pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".npy", ".zarr"])


@pytest.fixture(params=["disk", "url"])
def folder(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else f"memory://{uuid.uuid4().hex}"


def put(location, values, overwrite=False, targets=None):
    blocks = [(rows, values[rows]) for rows in (slice(0, 3), slice(3, len(values)))]
    write_output(location, overwrite, blocks, values.shape, values.dtype, None, targets)


def read(location):
    if location.endswith(".zarr"):
        return zarr.open_array(location, mode="r")[...]
    with fsspec.open(location) as file:
        content = io.BytesIO(file.read())
    if location.endswith("sv"):
        return pd.read_csv(content, sep="," if location.endswith(".csv") else "\t", engine="pyarrow")
    return np.load(content) if location.endswith(".npy") else pd.read_parquet(content)


def names_in(folder):
    system, root = fsspec.url_to_fs(folder)
    return {path.removeprefix(root).split("/")[1] for path in system.find(root)}


@pytest.mark.mostly_slow(quick=1)
@FORMATS
def test_an_output_is_whole_or_as_it_was(suffix, folder, monkeypatch):
    def interrupted():
        yield slice(0, 3), VALUES[:3]
        raise KeyboardInterrupt

    monkeypatch.setattr(writers, "CSV_CELLS", 7), monkeypatch.setattr(writers, "ROW_GROUP_CELLS", 7)
    location = f"{folder}/out{suffix}"
    with pytest.raises(KeyboardInterrupt):
        write_output(location, False, interrupted(), VALUES.shape, float)
    assert not names_in(folder)
    put(location, VALUES + 1)
    with pytest.raises(rd.OutputExistsError, match="--overwrite"):
        put(location, VALUES)
    with pytest.raises(KeyboardInterrupt):
        write_output(location, True, interrupted(), VALUES.shape, float)
    np.testing.assert_array_equal(read(location), VALUES + 1)
    put(location, VALUES, overwrite=True)
    np.testing.assert_array_equal(read(location), VALUES)
    assert names_in(folder) == {f"out{suffix}"}


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_columns_are_named_after_the_targets(suffix, tmp_path):
    location = str(tmp_path / f"out{suffix}")
    for values, targets, headings in (
        (VALUES[:, 0], None, ["prediction"]),
        (VALUES[:, :2], ['a,"b"', "c\nd"], ['predicted_a,"b"', "predicted_c\nd"]),
        (VALUES[:, :2], None, ["predicted_0", "predicted_1"]),
    ):
        put(location, values, True, targets)
        assert list(read(location)) == headings


def test_no_name_becomes_a_formula(tmp_path):
    names, location = ["=A1", "+A1", "-A1", "@A1", " =A1", "-1.5", "a=b"], str(tmp_path / "scores.csv")
    write_scores(location, False, -np.arange(7.0), None, names)
    assert read(location)["target"].tolist() == [f"'{name}" for name in names[:5]] + names[5:]
    assert read(location)["score"].tolist() == [0, -1, -2, -3, -4, -5, -6]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_an_output_that_was_added_to_is_never_replaced(suffix, tmp_path):
    put(location := str(tmp_path / f"out{suffix}"), VALUES)
    getattr(read(location).assign(note="mine"), f"to_{suffix[1:]}")(location, index=False)
    with pytest.raises(rd.OutputExistsError, match="never replaced"):
        put(location, VALUES, overwrite=True)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_labels_stay_with_their_rows_and_stay_text(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "CSV_CELLS", 80), monkeypatch.setattr(writers, "ROW_GROUP_CELLS", 80)
    texts = ["007", None, "a\tb", "c\rd", 'é,"', "-", "-1.5e-3", "-.5", "-1+A1", "=A1"]
    labels = {"=id": np.split(np.array(texts, object), [1, 1, 8]), "row": [np.array([*"0123456789"], object)]}
    blocks, path = [(rows, VALUES[rows, 0]) for rows in (slice(0, 3), slice(3, 10))], tmp_path / f"out{suffix}"
    for _ in range(2):
        write_output(path, True, blocks, (10,), float, labels=labels)
    if suffix == ".parquet":
        found, heading = pq.read_table(path).to_pydict(), "=id"
    else:
        with open(path, encoding="utf-8", newline="") as file:
            rows = csv.reader(file, delimiter="," if suffix == ".csv" else "\t")
            found, heading = {name: cells for name, *cells in zip(*rows, strict=True)}, "'=id"
        texts = ["007", "", *texts[2:8], "'-1+A1", "'=A1"]
    assert list(found) == [heading, "row", "prediction"]
    assert (found[heading], found["row"]) == (texts, [*"0123456789"])
    assert [float(each) for each in found["prediction"]] == VALUES[:, 0].tolist()


@pytest.mark.parametrize(
    ("old", "new", "is_replaced"),
    [
        ("fold,target,alpha_1e-05,alpha_0.1", "fold,target,alpha_3.0", True),
        ("fold,note,alpha_0.1", "fold,alpha_0.1", False),
        ("sample,alpha_1,alpha_2", "sample,alpha_1.0,alpha_2.0", False),
        ("sample,alpha_0.1", "sample,prediction", False),
        ("target,share_a,share_b", "target,share_a,share_b", True),
        ("target,alpha_a,alpha_mine", "target,alpha_a,alpha_b", False),
    ],
)
def test_a_table_of_alphas_or_bands_replaces_only_its_like(old, new, is_replaced, tmp_path):
    (path := tmp_path / "out.csv").write_text(f"{old}\n")
    with nullcontext() if is_replaced else pytest.raises(rd.OutputExistsError, match="never replaced"):
        check_output(path, True, headings=new.split(","))


@pytest.mark.parametrize("headings", ["id,height,prediction", "id", "id,prediction,note", "feature,id", ""])
def test_a_table_with_columns_that_would_be_lost_is_never_replaced(headings, tmp_path):
    (path := tmp_path / "out.csv").write_text(f"{headings}\n")
    with pytest.raises(rd.OutputExistsError, match="never replaced"):
        write_output(path, True, [], (0,), float, labels={"id": []})
