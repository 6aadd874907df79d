"""Stores behind a web server, and the credentials that reach them."""

import shutil
import traceback

import fsspec
import numpy as np
import pytest
import zarr
from packaging.version import Version

import ridgedask as rd
from tests.support.checks import assert_exact
from tests.support.fields import field, given
from tests.support.stores import write
from tests.support.web import serving

LOGIN = "ada:hunter2"


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("options", [{}, {"shards": (30, 8)}, {"zarr_format": 2}], ids=str)
def test_a_store_over_http(options, problem, tmp_path, anywhere):
    x, y = problem
    write(tmp_path / "x", x, (15, 4), **options)
    with serving(tmp_path) as host:
        assert_exact(rd.Ridge().fit(f"http://{host}/x", y), x, y)


@pytest.mark.skipif(Version(fsspec.__version__) < Version("2026.9"), reason="data.md gives this limit")
def test_a_zip_file_at_a_url_works_as_its_message_says(problem, tmp_path, anywhere):
    write(tmp_path / "data/x", problem[0], (15, 4))
    shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data")
    with serving(tmp_path) as host:
        with pytest.raises(rd.PathNotFoundError, match="write zip://") as caught:
            rd.open_array(f"http://{host}/data.zip/x")
        assert_exact(rd.Ridge().fit(str(caught.value).split()[-1], problem[1]), *problem)


@pytest.mark.skipif(Version(fsspec.__version__) < Version("2026.9"), reason="data.md gives this limit")
def test_coordinates_are_found_beside_a_url_with_a_query(tmp_path):
    grid = field(7, (2, 2))
    netcdf = given("netCDF 4", grid, tmp_path).removeprefix(f"{tmp_path}/")
    shutil.make_archive(tmp_path / "sea", "zip", given("zarr 2", grid, tmp_path).removesuffix("/sst"))
    with serving(tmp_path) as host:
        for url in (f"http://{host}/{netcdf}?key=a/b", f"zip://sst::http://{host}/sea.zip?key=a/b"):
            np.testing.assert_array_equal(rd.Ridge().fit(url, np.arange(7.0)).coef_xarray().lat, grid.lat)


@pytest.mark.slow
def test_a_server_error_is_not_a_missing_chunk(problem, tmp_path, anywhere):
    write(tmp_path / "x", problem[0], (15, 4))
    with serving(tmp_path, failing=["c/1/1"]) as host, pytest.raises(rd.StoreError, match="Cannot read chunk c/1/1"):
        rd.Ridge().fit(rd.open_array(f"http://{host}/x", missing_chunks="fill"), problem[1])


def test_a_chunk_that_the_server_lacks(problem, tmp_path):
    write(tmp_path / "x", problem[0], (15, 4), zarr_format=2)
    (tmp_path / "x/1.1").unlink()
    with serving(tmp_path) as host, pytest.warns(rd.MissingChunkWarning, match="1.1"):
        rd.Ridge().fit(f"http://{host}/x", problem[1])


def test_a_group_on_a_server_that_lists_nothing(tmp_path):
    zarr.create_group(tmp_path / "data").create_array("X", data=np.eye(2))
    with serving(tmp_path) as host, pytest.raises(rd.InputError, match="is a group"):
        rd.open_array(f"http://{host}/data")


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("route", ["URL", "zarr array", "storage option"])
def test_credentials_are_neither_printed_nor_saved(route, problem, tmp_path):
    x, y = problem
    write(tmp_path / "x", x, (30, 8))
    with serving(tmp_path, LOGIN) as host:
        source = f"http://{LOGIN}@{host}/x"
        if route == "zarr array":
            source = zarr.open_array(source, mode="r")
        elif route == "storage option":
            headers = {"Authorization": "Basic YWRhOmh1bnRlcjI="}
            source = rd.open_array(f"http://{host}/x", storage_options={"headers": headers})
        model = rd.Ridge().fit(source, y)
    assert_exact(model, x, y)
    model.save(tmp_path / "model")
    text = f"{model.plan_} {model.report_} {(tmp_path / 'model/zarr.json').read_text()}"
    assert host in text and "hunter2" not in text and "YWRh" not in text


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "url", ["http://ada:hunter2@{}/typo", "http://eve:hunter2@{}/x", "http://{}/x?key=hunter2", "no://a:hunter2@{}/x"]
)
@pytest.mark.parametrize("action", ["open", "load", "save"])
def test_errors_leave_credentials_out(url, action, problem, tmp_path):
    write(tmp_path / "x", problem[0])
    call = {"open": rd.open_array, "load": rd.load, "save": rd.Ridge().fit(*problem).save}[action]
    with serving(tmp_path, LOGIN) as host, pytest.raises(rd.RidgeDaskError) as caught:
        call(url.format(host))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_model_loads_over_http(problem, tmp_path):
    rd.Ridge().fit(*problem).save(tmp_path / "model")
    with serving(tmp_path) as host:
        assert_exact(rd.load(f"http://{host}/model"), *problem)
