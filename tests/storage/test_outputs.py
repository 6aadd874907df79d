"""Predictions on disk."""

import shutil
from pathlib import Path, PureWindowsPath

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr

import ridgedask as rd
from ridgedask.storage import places
from ridgedask.storage.outputs import write_output
from ridgedask.storage.places import Place
from tests.support.stores import write

VALUES = np.arange(30.0).reshape(10, 3)
NAMES = pytest.mark.parametrize("name", ["out.npy", "out.zarr"])


def put(path, values, overwrite=False):
    blocks = [(rows, values[rows]) for rows in (slice(0, 3), slice(3, len(values)))]
    write_output(path, overwrite, blocks, values.shape, values.dtype)


def read(path):
    if path.suffix in (".csv", ".parquet"):
        return getattr(pd, f"read_{path.suffix[1:]}")(path).to_numpy()
    return np.load(path) if path.suffix == ".npy" else zarr.open_array(path, mode="r")[...]


@pytest.mark.mostly_slow(quick=1)
@NAMES
@pytest.mark.parametrize("values", [VALUES, np.asfortranarray(VALUES), np.zeros(7), np.ones((900, 700)).cumsum(0)])
def test_an_output_is_replaced_only_with_overwrite(name, values, tmp_path):
    put(tmp_path / name, VALUES + 1)
    with pytest.raises(rd.OutputExistsError, match="--overwrite"):
        put(tmp_path / name, values)
    put(tmp_path / name, values, overwrite=True)
    np.testing.assert_array_equal(read(tmp_path / name), values, strict=True)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@NAMES
def test_an_interrupted_write_leaves_the_earlier_output(name, tmp_path):
    def blocks():
        yield slice(0, 3), VALUES[:3]
        raise KeyboardInterrupt

    put(tmp_path / name, VALUES + 1)
    with pytest.raises(KeyboardInterrupt):
        write_output(tmp_path / name, True, blocks(), VALUES.shape, float)
    np.testing.assert_array_equal(read(tmp_path / name), VALUES + 1)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_what_a_killed_first_write_left_in_an_object_store_is_no_obstacle(tmp_path, monkeypatch):
    url, files, move, left = f"memory://{tmp_path.name}/out.zarr", fsspec.filesystem("memory"), Place.move, {}

    def dying(place, source, target):
        if target.endswith("zarr.json"):
            left.update(files.cat(place.root, recursive=True, on_error="omit"))
            raise KeyboardInterrupt
        move(place, source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Place, "move", dying)
        put(url, np.ones((900, 70)))
    files.pipe({path: content for path, content in left.items() if "/c/" in path})
    with pytest.raises(rd.OutputExistsError, match="never replaced"):
        put(url, VALUES)
    files.pipe(left)
    put(url, VALUES)
    np.testing.assert_array_equal(zarr.open_array(url, mode="r")[...], VALUES)
    assert [path.partition(".zarr/")[2] for path in files.find(url)] == ["c/0/0", "zarr.json"]


@pytest.mark.parametrize("name", ["predictions.zarr", "predictions.parquet", "predictions.csv"])
def test_a_saved_output_is_known_as_ours(name, tmp_path):
    saved = Path(__file__).parent / "saved" / "version-1" / name
    path = Path((shutil.copytree if saved.is_dir() else shutil.copy)(saved, tmp_path / name))
    np.testing.assert_array_equal(read(path), VALUES)
    put(path, VALUES + 1, overwrite=True)
    np.testing.assert_array_equal(read(path), VALUES + 1)


def test_data_is_never_replaced(tmp_path):
    with pytest.raises(rd.OutputExistsError, match="never replaced"):
        put(write(tmp_path / "x.zarr", VALUES), VALUES, overwrite=True)


@pytest.mark.parametrize("name", ["out.txt", "memory://out.json"])
def test_unsupported_outputs(name):
    with pytest.raises(rd.InputError, match="must end in"):
        put(name, VALUES)


@NAMES
def test_a_windows_path_is_staged_beside_itself_and_replaced(name, tmp_path, monkeypatch):
    """Python's own calls take a Windows path with forward slashes, so such a path works on any system."""
    monkeypatch.setattr(places, "local_path", PureWindowsPath)
    assert Place(r"C:\data\out.zarr", None).root == "C:/data/out.zarr"
    monkeypatch.chdir(tmp_path)
    for shift in range(3):
        put(str(PureWindowsPath(tmp_path / "results" / name)), VALUES + shift, overwrite=True)
        np.testing.assert_array_equal(read(tmp_path / "results" / name), VALUES + shift)
    assert [path.name for path in (*tmp_path.iterdir(), *(tmp_path / "results").iterdir())] == ["results", name]
