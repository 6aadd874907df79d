"""Predictions on disk."""

import numpy as np
import pytest
import zarr

import ridgedask as rd
from ridgedask.storage.outputs import write_output
from tests.support.stores import write

VALUES = np.arange(30.0).reshape(10, 3)
NAMES = pytest.mark.parametrize("name", ["out.npy", "out.zarr"])


def put(path, values, overwrite=False):
    blocks = [(rows, values[rows]) for rows in (slice(0, 3), slice(3, len(values)))]
    write_output(path, overwrite, blocks, values.shape, values.dtype)


def read(path):
    return np.load(path) if path.suffix == ".npy" else zarr.open_array(path, mode="r")[...]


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


def test_data_is_never_replaced(tmp_path):
    with pytest.raises(rd.OutputExistsError, match="never replaced"):
        put(write(tmp_path / "x.zarr", VALUES), VALUES, overwrite=True)


@pytest.mark.parametrize("name", ["out.txt", "memory://out.json"])
def test_unsupported_outputs(name):
    with pytest.raises(rd.InputError, match="must end in"):
        put(name, VALUES)
