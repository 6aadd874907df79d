"""Every way of storing an array gives the same model."""

import asyncio
import shutil

import numpy as np
import pytest
import zarr
from zarr.codecs import BytesCodec, ShardingCodec, TransposeCodec
from zarr.storage import ZipStore

import ridgedask as rd
from tests.support.checks import assert_exact
from tests.support.shared import shared_path
from tests.support.stores import write

pytestmark = pytest.mark.mostly_slow
FORMATS = {
    "v3": {},
    "v2": {"zarr_format": 2},
    "v2 F order": {"zarr_format": 2, "order": "F"},
    "v2 nested": {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    "transposed": {"filters": [TransposeCodec(order=(1, 0))]},
    "big-endian": {"serializer": BytesCodec(endian="big")},
    "uncompressed": {"compressors": None},
    "shards": {"shards": (28, 6)},
    "index first": {"shards": {"shape": (28, 6), "index_location": "start"}},
    "compressed shards": {"serializer": ShardingCodec(chunk_shape=(7, 1))},
}


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
@pytest.mark.parametrize("form", ["primal", "dual"])
@pytest.mark.parametrize("name", FORMATS)
def test_formats(name, form, problem, tmp_path, finely_cut):
    x, y = problem
    assert_exact(rd.Ridge(form=form).fit(write(tmp_path / "x", x, (7, 3), **FORMATS[name]), y), x, y)


@pytest.mark.parametrize("dtype", [">f8", ">f2", ">i2"])
def test_big_endian_types(dtype, problem, tmp_path):
    x, y = (10 * problem[0]).astype(dtype), problem[1].astype(">f4")
    paths = [write(tmp_path / name, values, zarr_format=2) for name, values in (("x", x), ("y", y))]
    assert_exact(rd.Ridge().fit(*paths), x, y)


@pytest.mark.parametrize("kind", ["group", "zip", "file URL", "relative"])
def test_locations(kind, problem, tmp_path, anywhere, monkeypatch):
    x, y = problem
    group = zarr.create_group(tmp_path / "data")
    group.create_array("inner/X", data=x, chunks=(7, 4), shards=(14, 8))
    group.create_array("y", data=y, chunks=(11, 1))
    archive = shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    root = {"group": tmp_path / "data", "zip": archive, "file URL": (tmp_path / "data").as_uri(), "relative": "data"}
    assert_exact(rd.Ridge().fit(f"{root[kind]}/inner/X", f"{root[kind]}/y"), x, y)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("kind", ["memory", "memory URL", "writable zip"])
def test_stores_that_only_this_process_has(kind, problem, tmp_path, anywhere):
    x, y = problem
    store = {"memory": {}, "memory URL": f"memory://{tmp_path}", "writable zip": ZipStore(tmp_path / "x.zip", mode="w")}
    stored = zarr.create_array(store[kind], data=x, chunks=(7, 3))
    model = rd.Ridge().fit(stored, y)
    assert_exact(model, x, y)
    np.testing.assert_allclose(model.predict(stored).compute(scheduler="threads"), x @ model.coef_.T + model.intercept_)
    np.testing.assert_array_equal(stored[...], x)


def test_a_fit_inside_a_running_event_loop_as_in_a_notebook(problem, tmp_path):
    async def cell():
        return rd.Ridge().fit(write(tmp_path / "x", problem[0], (7, 3)), problem[1])

    assert_exact(asyncio.run(cell()), *problem)


CORNERS = np.zeros((8, 8))
CORNERS[0, 0], CORNERS[0, 1], CORNERS[7, 7] = 1, 2, 3
CODECS = ["blosc", "blosc_transpose", "none", "none_transpose", "bz2", "gzip", "zstd"]
PUBLISHED = {
    "zarr-python-v2/18_3.zarr": np.arange(20000).reshape(2000, 10),
    **{f"zarr-python-v2/19_{i}.zarr": np.arange(20000).reshape(200, 100, order="F") for i in (0, 1, 2, 5)},
    "zarr-python-v2/10_4.zarr": np.linspace(0, 1, 3333),
    "zarr-python-v2/nested.zarr": np.array([[1, 2], [3, 4]]),
    **{f"zarr.js/simple_{name}.zarr": CORNERS for name in ("F", "float16_BE", "nested", "gzip_BE", "BE")},
    "zarr.js/empty.zarr": np.zeros((8, 8)),
    **{f"zarrs/array_{name}.zarr": np.arange(100).reshape(10, 10) for name in CODECS},
    "zarrs/sharded_array_write_read.zarr/group/array": np.arange(64).reshape(8, 8),
}


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("name", PUBLISHED)
def test_stores_from_other_writers(name):
    array, expected = rd.open_array(shared_path(f"zarr/{name}"), missing_chunks="fill"), PUBLISHED[name]
    np.testing.assert_array_equal(array.compute(), expected.astype(array.dtype))
    if expected.ndim == 2:
        y = np.sin(np.arange(len(expected)))
        assert_exact(rd.Ridge().fit(array, y), expected, y)


@pytest.mark.parametrize("missing_chunks", ["warn", "fill"])
def test_a_store_that_does_not_state_its_separator(missing_chunks):
    x = rd.open_array(shared_path("zarr/zarr-python-v2/nested_legacy.zarr"), missing_chunks=missing_chunks)
    with pytest.raises(rd.StoreError, match='"dimension_separator": "/"'):
        rd.Ridge().fit(x, [1.0, 2.0])


def test_a_store_with_nan_for_its_fill_value():
    path = shared_path("zarr/zarrs/array_write_read.zarr/group/array")
    row, column = np.argwhere(np.isnan(zarr.open_array(path, mode="r")[...]))[0]
    with pytest.raises(rd.InputError, match=f"NaN at row {row}, column {column}"):
        rd.Ridge().fit(path, np.arange(8.0))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
def test_a_zip_file_from_anndata():
    path = shared_path("zarr/scanpy/10x_pbmc68k_reduced.zarr.zip")
    with ZipStore(path, mode="r") as store:
        x, y = (zarr.open_array(store, path=name, mode="r")[...] for name in ("X", "obs/S_score"))
    assert_exact(rd.Ridge().fit(path / "X", path / "obs/S_score"), x, y)
    assert rd.open_array(path / "layers/counts").shape == x.shape
    with pytest.raises(rd.InputError, match=r"is a group.*X"):
        rd.open_array(path)
