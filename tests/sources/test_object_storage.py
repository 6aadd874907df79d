"""Inputs and models on a server that speaks the S3 protocol."""

import os
import sys
import traceback
import uuid
from types import SimpleNamespace

import fsspec
import h5py
import numpy as np
import pytest
import s3fs
import xarray as xr

import ridgedask as rd
from tests.support.checks import assert_exact
from tests.support.fields import field, flat, given
from tests.support.s3 import ENVIRONMENT, SECRET, serving_s3
from tests.support.stores import write


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        with serving_s3() as found:
            yield found


@pytest.fixture
def s3(server, tmp_path):
    """A new bucket. `upload()` copies the temporary folder into it."""
    (options, gate), name = server, uuid.uuid4().hex
    files = s3fs.S3FileSystem(**options, skip_instance_cache=True, use_listings_cache=False)
    files.mkdir(name)
    gate.denied.clear()

    def upload():
        files.pipe({f"{name}/{p.relative_to(tmp_path)}": p.read_bytes() for p in tmp_path.rglob("*") if p.is_file()})

    def opened(path, **keywords):
        return rd.open_array(f"s3://{name}/{path}", storage_options=options, **keywords)

    return SimpleNamespace(
        name=name, url=f"s3://{name}", options=options, gate=gate, files=files, upload=upload, open=opened
    )


@pytest.fixture
def anywhere(anywhere):
    if anywhere:
        anywhere.run(lambda values: os.environ.update(values), ENVIRONMENT)


def write_each_format(folder, x):
    write(folder / "x.zarr", x, (15, 4))
    write(folder / "sharded.zarr", x, (15, 4), shards=(30, 8))
    np.save(folder / "x.npy", x)
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("X", data=x, chunks=(30, 8))
    for number, part in ((2, x[:25]), (10, x[25:])):
        write(folder / f"part-{number}.zarr/X", part, zarr_format=2)
    return ["x.zarr", "sharded.zarr", "x.npy", "x.h5/X", "part-*.zarr/X"]


@pytest.mark.slow
def test_each_format_in_a_bucket(s3, problem, tmp_path, anywhere):
    paths = write_each_format(tmp_path, problem[0])
    s3.upload()
    for path in paths:
        assert_exact(model := rd.Ridge().fit(s3.open(path), problem[1]), *problem)
    # One request wrote the chunk, and one read it.
    assert s3.gate.reads[f"/{s3.name}/x.zarr/c/1/0"] == 2
    np.testing.assert_allclose(model.predict(s3.open("x.zarr")).compute(), model.predict(problem[0]), rtol=1e-12)


@pytest.mark.slow
def test_fields_in_a_bucket_keep_their_grid(s3, tmp_path):
    x, y = field(7, (3, 4)), field(7, (2, 2), seed=1)
    paths = [given(route, x, tmp_path).removeprefix(f"{tmp_path}/") for route in ("zarr 3", "netCDF 4", "netCDF 3")]
    s3.upload()
    for path in paths[:2]:
        assert_exact(model := rd.Ridge().fit(s3.open(path), y), flat(x), flat(y))
        xr.testing.assert_equal(model.coef_xarray().lat, x.lat)
    with pytest.raises(rd.StoreError, match="read only from a disk"):
        s3.open(paths[2])


@pytest.mark.slow
def test_a_denied_read_is_never_a_missing_chunk(s3, problem, tmp_path, anywhere):
    write_each_format(tmp_path, problem[0])
    s3.upload()
    opened = {path: s3.open(path, missing_chunks="fill") for path in ("x.zarr", "sharded.zarr", "x.npy", "x.h5/X")}
    s3.gate.denied |= {"c/1/0", "x.npy", "x.h5"}
    for path, x in opened.items():
        with pytest.raises(rd.StoreError, match="Cannot read " + "chunk c/1/0" * ("zarr" in path)) as caught:
            rd.Ridge().fit(x, problem[1])
        assert "PermissionError" in str(caught.value)
        assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert s3.gate.reads[f"/{s3.name}/x.zarr/c/1/0"] == 2


@pytest.mark.slow
def test_what_is_absent_and_what_is_denied_are_told_apart(s3, problem, tmp_path):
    write_each_format(tmp_path, problem[0])
    (tmp_path / "x.zarr/c/1/0").unlink()
    (tmp_path / "part-2.zarr/X/0.0").write_bytes(b"")
    s3.upload()
    with pytest.raises(rd.StoreError, match=r"Chunk 0\.0 of .* is corrupt"):
        s3.open("part-2.zarr/X").compute()
    # Where a bucket may not be listed, files that are not there are denied.
    s3.gate.denied |= {".zarray", ".zattrs"}
    with pytest.warns(rd.MissingChunkWarning, match="c/1/0"):
        rd.Ridge().fit(s3.open("x.zarr"), problem[1])
    s3.gate.denied = {"sharded.zarr/zarr.json", "x.npy"}
    for path in ("sharded.zarr", "x.npy"):
        with pytest.raises(rd.StoreError, match="PermissionError"):
            s3.open(path)
    for path in ("typo.zarr", "typo.npy", "typo-*.zarr"):
        with pytest.raises(rd.PathNotFoundError):
            s3.open(path)


def test_a_model_is_saved_replaced_and_loaded(s3, problem):
    url, (x, y) = f"{s3.url}/models/m.zarr", problem
    with pytest.raises(rd.PathNotFoundError):
        rd.load(url, storage_options=s3.options)
    rd.Ridge(5.0).fit(x, y).save(url, storage_options=s3.options)
    model = rd.Ridge().fit(x, y)
    with pytest.raises(rd.OutputExistsError):
        model.save(url, storage_options=s3.options)
    model.save(url, overwrite=True, storage_options=s3.options)
    loaded = rd.load(url, storage_options=s3.options)
    assert loaded.alpha == 1.0
    assert_exact(loaded, x, y)
    assert len(s3.files.ls(url)) == 2 and SECRET.encode() not in s3.files.cat_file(f"{url}/zarr.json")

    s3.gate.denied = {"coef_/c/0/0"}
    with pytest.raises(rd.StoreError, match="nothing there has changed"):
        rd.Ridge(9.0).fit(x, y).save(url, overwrite=True, storage_options=s3.options)
    with pytest.raises(rd.StoreError, match="PermissionError") as caught:
        rd.load(url, storage_options=s3.options)
    assert "damaged" not in str(caught.value)
    s3.gate.denied.clear()
    assert rd.load(url, storage_options=s3.options).alpha == 1.0 and len(s3.files.ls(url)) == 2


@pytest.mark.slow
def test_what_another_client_wrote_is_never_replaced(s3, problem):
    model = rd.Ridge().fit(*problem)
    model.save(f"{s3.url}/first", storage_options=s3.options)
    fsspec.filesystem("s3", **s3.options).ls(s3.url)
    s3.files.pipe_file(f"{s3.url}/second/notes.txt", b"mine")
    with pytest.raises(rd.OutputExistsError, match="never replaced"):
        model.save(f"{s3.url}/second", overwrite=True, storage_options=s3.options)
    s3.gate.denied = {s3.name, f"{s3.name}/"}
    with pytest.raises(rd.StoreError, match="PermissionError"):
        model.save(f"{s3.url}/second", overwrite=True, storage_options=s3.options)


def test_without_s3fs_the_message_gives_the_command(s3, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    for call in (
        *(lambda path=path: s3.open(path) for path in ("x", "x.npy", "x*")),
        lambda: rd.load(s3.url, storage_options=s3.options),
    ):
        with pytest.raises(rd.StoreError, match=r'pip install "\.\[s3\]"'):
            call()
