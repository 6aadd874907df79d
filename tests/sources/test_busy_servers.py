"""Web servers and buckets that are busy for a while, or that deny the files which they lack."""

import time
import uuid
from contextlib import contextmanager
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import s3fs
import scipy.sparse as sp
import xarray as xr
import zarr

import ridgedask as rd
from ridgedask.sources import failures
from tests.support.checks import assert_exact
from tests.support.fields import field, flat, given
from tests.support.s3 import ENVIRONMENT, serving_s3
from tests.support.sparse import write_group
from tests.support.stores import write
from tests.support.tables import houses, matrix, to_csv
from tests.support.web import Busy, serving


@pytest.fixture(params=["HTTP", "S3"])
def published(request, tmp_path, monkeypatch, no_pauses):
    """Serves the temporary folder as it is by then, and yields its URL and the storage options."""

    @contextmanager
    def over_http(busy=None, may_be_listed=True, denied=()):
        with serving(tmp_path, busy=busy, absent=404 if may_be_listed else 403, denied=denied) as host:
            yield f"http://{host}", None

    @contextmanager
    def in_a_bucket(busy=None, may_be_listed=True, denied=()):
        with serving_s3() as (options, gate):
            # The client's own retries would hide ours.
            options |= {"config_kwargs": {"retries": {"total_max_attempts": 1}}}
            files, name = s3fs.S3FileSystem(**options, skip_instance_cache=True), uuid.uuid4().hex
            files.mkdir(name)
            paths = (each for each in tmp_path.rglob("*") if each.is_file())
            files.pipe({f"{name}/{path.relative_to(tmp_path)}": path.read_bytes() for path in paths})
            gate.busy, gate.may_be_listed, gate.denied = busy, may_be_listed, denied
            yield f"s3://{name}", options

    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    return over_http if request.param == "HTTP" else in_a_bucket


def write_each_format(folder, x, y):
    write(folder / "x.zarr", x)
    write(folder / "sharded.zarr", x, (30, 8), shards=(60, 8))
    write(folder / "old.zarr", x, zarr_format=2)
    (folder / "old.zarr/.zattrs").unlink()
    for zarr_format in (2, 3):
        write_group(folder / f"sparse{zarr_format}.zarr", sp.csr_array(x), 500, zarr_format)
    np.save(folder / "x.npy", x)
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("X", data=x, chunks=(30, 8))
    rd.Ridge().fit(x, y).save(folder / "model")
    return ["x.zarr", "sharded.zarr", "old.zarr", "sparse2.zarr", "sparse3.zarr", "x.npy", "x.h5/X"]


@pytest.mark.slow
def test_each_request_for_each_format_is_tried_again(published, problem, tmp_path):
    paths, grid = write_each_format(tmp_path, *problem), field(7, (2, 2))
    fields = [given(route, grid, tmp_path).removeprefix(f"{tmp_path}/") for route in ("zarr 3", "netCDF 4")]
    with published(busy := Busy()) as (url, options):
        for path in paths:
            x = rd.open_array(f"{url}/{path}", storage_options=options)
            busy.reset()
            assert_exact(rd.Ridge().fit(x, problem[1]), *problem)
        for path in fields:
            model = rd.Ridge().fit(rd.open_array(f"{url}/{path}", storage_options=options), y := np.arange(7.0))
            assert_exact(model, flat(grid), y)
            xr.testing.assert_equal(model.coef_xarray().lat, grid.lat)
        assert_exact(rd.load(f"{url}/model", storage_options=options), *problem)
    assert busy.refusals > 50


@pytest.mark.slow
def test_each_request_for_a_table_is_tried_again(published, tmp_path):
    (folder := tmp_path / "set").mkdir()
    (frame := houses()).to_parquet(folder / "t.parquet", row_group_size=25)
    frame.to_parquet(tmp_path / "bare"), to_csv(frame, tmp_path / "t.csv")
    with published(busy := Busy()) as (url, options):
        for path in ["set/t.parquet", "bare", "t.csv"] + ["set", "s*/*.parquet"] * bool(options):
            busy.times = 1
            x, y = rd.open_table(f"{url}/{path}", target="price", storage_options=options)
            busy.reset()
            assert_exact(rd.Ridge().fit(x, y), matrix(frame), frame["price"].to_numpy())
            busy.times = 1000
            with pytest.raises(rd.StoreError, match=r"429|503|TooMany|Unavailable"):
                rd.open_table(f"{url}/{path}", target="price", storage_options=options)
    assert busy.refusals > 30


@pytest.mark.mostly_slow(quick=1)
def test_a_server_that_stays_busy_is_never_said_to_lack_the_file(published, problem, tmp_path):
    write_each_format(tmp_path, *problem)
    with published(busy := Busy(0)) as (url, options):
        for path in ("x.zarr", "x.npy", "x.h5/X"):
            busy.times = 0
            x = rd.open_array(f"{url}/{path}", storage_options=options)
            busy.times = 1000
            with pytest.raises(rd.StoreError, match=r"429|503|TooMany|Unavailable"):
                rd.open_array(f"{url}/{path}", storage_options=options)
            with pytest.raises(rd.StoreError, match=r"429|503|TooMany|Unavailable"):
                rd.Ridge().fit(x, problem[1])


def test_the_pause_that_a_server_asks_for_is_kept_and_nested_reads_add_no_attempts(monkeypatch):
    monkeypatch.setattr(failures, "time", SimpleNamespace(sleep=(pauses := []).append))
    asked = iter(["7", time.ctime(), "86400", "1"])

    def read():
        error = OSError("busy")
        error.headers = {"Retry-After": next(asked)}
        raise error

    with pytest.raises(OSError, match="busy"):
        failures.retried(lambda: failures.retried(read))
    assert pauses == [7, failures.PAUSES[1], failures.LONGEST_PAUSE]


@pytest.mark.slow
def test_a_store_that_denies_what_it_lacks_opens_but_a_denied_chunk_is_an_error(published, problem, tmp_path):
    paths, grid = write_each_format(tmp_path, *problem), field(7, (2, 2)).drop_vars("lon")
    fields = [given(route, grid, tmp_path).removeprefix(f"{tmp_path}/") for route in ("zarr 2", "zarr 3")]
    zarr.create_group(tmp_path / fields[0].replace("sst", "lon"), zarr_format=2)
    write(tmp_path / "holed.zarr", problem[0], (30, 8))
    (tmp_path / "holed.zarr/c/1/0").unlink()
    with published(may_be_listed=False) as (url, options):

        def opened(path, **keywords):
            return rd.open_array(f"{url}/{path}", storage_options=options, **keywords)

        for path in paths:
            assert_exact(rd.Ridge().fit(opened(path), problem[1]), *problem)
        assert_exact(rd.load(f"{url}/model", storage_options=options), *problem)
        for path in fields:
            xr.testing.assert_equal(rd.Ridge().fit(opened(path), np.arange(7.0)).coef_xarray().lat, grid.lat)
            with pytest.raises(rd.InputError, match="is a group"):
                opened(path.removesuffix("/sst"))
        with pytest.raises(rd.StoreError, match=r"Cannot read chunk c/1/0.*(403|PermissionError)"):
            opened("holed.zarr", missing_chunks="fill").compute()
        with pytest.raises(rd.StoreError, match=r"403|PermissionError"):
            opened("typo.zarr")


@pytest.mark.mostly_slow(quick=1)
def test_where_absent_files_are_told_apart_denied_metadata_is_an_error(published, tmp_path):
    path = given("zarr 2", field(7, (2, 2)), tmp_path).removeprefix(f"{tmp_path}/")
    with published(denied=(denied := [])) as (url, options):
        for names in (["sst/.zattrs"], [f"lat/{name}" for name in (".zarray", ".zattrs", ".zgroup", "zarr.json")]):
            denied[:] = names
            with pytest.raises(rd.StoreError, match=r"403|PermissionError"):
                rd.open_array(f"{url}/{path}", storage_options=options)
