"""The ways in which zarr reads zeros, or packed integers, in silence."""

import json
import pickle
import shutil
import warnings
from functools import partial

import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

import ridgedask as rd
from tests.support.checks import assert_exact
from tests.support.stores import write
from tests.support.web import serving

pytestmark = [pytest.mark.mostly_slow, pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")]

# Each gives the first 50 rows of the store's array "x".
ROUTES = {
    "rows": lambda root: rd.open_array(root / "x", rows=slice(50)),
    "sliced open_array": lambda root: rd.open_array(root / "x")[:50],
    "sliced from_zarr": lambda root: da.from_zarr(root / "x")[:50],
    "indexed from_zarr": lambda root: da.from_zarr(root / "x").T.rechunk(20).T.astype(float)[np.arange(50)],
    "inlined from_zarr": lambda root: da.from_zarr(root / "x", inline_array=True)[:50],
    "from_array": lambda root: da.from_array(zarr.open_array(root / "x"), chunks=9)[:50],
    "xarray": lambda root: xr.open_zarr(root)["x"].data[:50],
    "inlined xarray": lambda root: xr.open_dataset(root, engine="zarr", chunks={}, inline_array=True)["x"].data[:50],
}
DECODED = ["rows", "sliced open_array", "xarray", "inlined xarray"]
UNDECODED = [name for name in ROUTES if name not in DECODED]


def write_dataset(root, x, zarr_format=3, **encoding):
    encodings = {"x": {"chunks": (10, 4), **encoding}}
    xr.Dataset({"x": (("sample", "feature"), x)}).to_zarr(root, encoding=encodings, zarr_format=zarr_format)
    return root


@pytest.fixture
def holed(problem, tmp_path):
    """A store that has lost a chunk, and what it now reads as."""
    x, y = problem
    root = write_dataset(tmp_path / "data", x, fill_value=0.0)
    (root / "x/c/2/1").unlink()
    x[20:30, 4:] = 0
    return root, x, y


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_a_missing_chunk_warns_once_and_is_in_the_report(form, holed, anywhere):
    root, x, y = holed
    with pytest.warns(rd.MissingChunkWarning, match=r"lacks 1 chunk \(such as c/2/1\)") as caught:
        model = rd.Ridge(form=form).fit(root / "x", y)
    assert [each.filename for each in caught] == [__file__]
    assert "c/2/1" in model.report_.warnings[0]
    assert_exact(model, x, y)


@pytest.mark.parametrize("route", ROUTES)
def test_a_missing_chunk_warns_by_every_route(route, holed):
    root, x, y = holed
    with pytest.warns(rd.MissingChunkWarning):
        assert_exact(rd.Ridge().fit(ROUTES[route](root), y[:50]), x[:50], y[:50])


def test_a_worker_passes_on_the_warning_from_a_sliced_array(holed, client):
    root, _, y = holed
    with pytest.warns(rd.MissingChunkWarning):
        rd.Ridge().fit(da.from_zarr(root / "x")[:50], y[:50])


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_a_missing_chunk_of_y_warns(form, problem, tmp_path):
    path = write(tmp_path / "y", problem[1], (10, 2))
    (tmp_path / "y/c/3/0").unlink()
    with pytest.warns(rd.MissingChunkWarning, match="c/3/0"):
        rd.Ridge(form=form).fit(problem[0], path)


def test_a_missing_chunk_warns_in_predict_and_score(holed):
    root, x, y = holed
    model = rd.Ridge().fit(x, y)
    with pytest.warns(rd.MissingChunkWarning):
        model.predict(root / "x").compute()
    with pytest.warns(rd.MissingChunkWarning):
        model.score(root / "x", y)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(
    "opened", [str, zarr.open_array, da.from_zarr, lambda path: da.from_zarr(path)[:, ::-1][:, ::-1]]
)
def test_missing_chunks_may_be_refused_or_accepted(opened, holed):
    root, x, y = holed
    with pytest.raises(rd.StoreError, match=r"Chunk c/2/1 of .* is missing"):
        rd.Ridge().fit(rd.open_array(opened(root / "x"), missing_chunks="raise"), y)
    assert_exact(rd.Ridge().fit(rd.open_array(opened(root / "x"), missing_chunks="fill"), y), x, y)


def test_a_chunk_missing_from_its_shard_warns(problem, tmp_path):
    x, y = problem
    x[:10, :4] = 0
    with pytest.warns(rd.MissingChunkWarning, match=r"\(0, 0\) in shard c/0/0"):
        assert_exact(rd.Ridge().fit(write(tmp_path / "x", x, (10, 4), shards=(20, 8)), y), x, y)


def test_an_unstated_separator_is_found_behind_a_chunk_that_was_left_out(problem, tmp_path):
    x, y = problem
    x[:10, :4] = 0
    path = write(tmp_path / "x", x, (10, 4), zarr_format=2, chunk_key_encoding={"name": "v2", "separator": "/"})
    metadata = json.loads((tmp_path / "x/.zarray").read_text())
    del metadata["dimension_separator"]
    (tmp_path / "x/.zarray").write_text(json.dumps(metadata))
    with pytest.raises(rd.StoreError, match="dimension_separator"):
        rd.Ridge().fit(rd.open_array(path, missing_chunks="fill"), y)


@pytest.mark.parametrize("keep", [0, 0.5], ids=["empty", "truncated"])
@pytest.mark.parametrize(
    ("key", "options"),
    [("c/1/0", {}), ("c/1/0", {"compressors": None}), ("c/1/0", {"shards": (20, 8)}), ("1.0", {"zarr_format": 2})],
)
def test_a_corrupt_chunk_is_named(keep, key, options, problem, tmp_path, anywhere):
    path, chunk = write(tmp_path / "x", problem[0], (10, 4), **options), tmp_path / "x" / key
    chunk.write_bytes(chunk.read_bytes()[: int(keep * chunk.stat().st_size)])
    with pytest.raises(rd.StoreError, match=f"{key} of .* is corrupt"):
        rd.Ridge().fit(rd.open_array(path, missing_chunks="fill"), problem[1])


@pytest.mark.parametrize("route", ROUTES)
def test_a_path_that_the_workers_lack(route, problem, tmp_path, client):
    x = ROUTES[route](write_dataset(tmp_path / "data", problem[0], fill_value=0.0))
    shutil.rmtree(tmp_path / "data")
    with pytest.raises(rd.StoreError, match="every worker needs the store at the same path"):
        rd.Ridge().fit(x, problem[1][:50])


def test_a_zip_file_that_the_workers_lack(problem, tmp_path, client):
    x = rd.open_array(shutil.make_archive(tmp_path / "x", "zip", write(tmp_path / "x", problem[0])))
    (tmp_path / "x.zip").unlink()
    with pytest.raises(rd.StoreError, match="every worker needs the store at the same path"):
        rd.Ridge().fit(x, problem[1])


@pytest.mark.slow
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_store_that_was_rewritten_after_it_was_opened(zarr_format, problem, tmp_path):
    x, y, path = np.round(10 * problem[0]).astype("f4"), problem[1], tmp_path / "x"

    def rewrite(values, **options):
        write(path, values, (10, 4), zarr_format=zarr_format, overwrite=True, **options)

    rewrite(x)
    with serving(tmp_path) as host:
        opened = [rd.open_array(path), zarr.open_array(path), da.from_zarr(path) + 0, rd.open_array(f"http://{host}/x")]
        lazy = rd.Ridge().fit(x, y).predict(path)
        rewrite(np.vstack([x, x]), compressors=None)
        for each in opened:
            assert_exact(rd.Ridge().fit(each, y), x, y)
        for values, attributes in ((x.astype("i4"), {}), (x, {"scale_factor": 2}), (x[:30], {})):
            rewrite(values, attributes=attributes)
            for use in (lazy.compute, *(partial(rd.Ridge().fit, each, y) for each in opened[::3])):
                with pytest.raises(rd.StoreError, match="has changed"):
                    use()
        rewrite(x.astype("i4"))
        for each in opened[1:3]:
            with pytest.raises(rd.StoreError, match="has changed"):
                rd.Ridge().fit(each, y)


def test_a_declared_shape_past_the_limits(tmp_path):
    zarr.create_array(tmp_path / "many", shape=(10**11 + 1, 10), chunks=(1000, 10), dtype="f8")
    zarr.create_array(tmp_path / "large", shape=(10**10, 10**10), chunks=(10**10, 10**10), dtype="f8")
    zarr.create_group(tmp_path / "sparse", attributes={"encoding-type": "csr_matrix", "shape": [2, 10**20]})
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("X", (10**14, 10), "f8", chunks=(1000, 10))
    for name in ("many", "large", "sparse", "x.h5/X"):
        with pytest.raises(rd.StoreError, match=r"declares the shape .* the limits are"):
            rd.open_array(tmp_path / name)
    rd.Ridge().fit(np.eye(3), np.arange(3)).save(tmp_path / "model")
    (document,) = tmp_path.glob("model/arrays-*/coef_/zarr.json")
    for length, cause in ((10**15, "declares the shape"), (3 * 10**8, "Chunk c/99999999 of coef_ is missing")):
        document.write_text(json.dumps(json.loads(document.read_text()) | {"shape": [length]}))
        with pytest.raises(rd.StoreError, match=f"is damaged: .*{cause}"):
            rd.load(tmp_path / "model")


def test_rectilinear_chunks_are_named(tmp_path):
    """Whether or not this zarr knows them, and has them switched on."""
    write(tmp_path / "x", np.eye(4))
    document = tmp_path / "x/zarr.json"
    grid = {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": [[1, 3], [4]]}}
    document.write_text(json.dumps(json.loads(document.read_text()) | {"chunk_grid": grid}))
    for is_on in (False, True):
        with (
            zarr.config.set({"array.rectilinear_chunks": is_on}),
            pytest.raises(rd.StoreError, match="sizes vary"),
        ):
            rd.open_array(tmp_path / "x")


def test_a_store_that_was_replaced_by_another_shape(problem, tmp_path):
    x = pickle.loads(pickle.dumps(rd.open_array(write(tmp_path / "x", problem[0]))))
    write(tmp_path / "x", problem[0][:30], overwrite=True)
    with pytest.raises(rd.StoreError, match="has changed"):
        rd.Ridge().fit(x, problem[1])


@pytest.mark.parametrize("opened", [str, da.from_zarr, lambda path: da.from_zarr(path)[::-1][::-1]])
def test_a_rewritten_store_gives_its_new_values(opened, problem, tmp_path, client):
    x, y = problem
    path = write(tmp_path / "x", x, (10, 4))
    held = da.from_zarr(path).persist()
    held.compute()
    write(path, x**2, (10, 4), overwrite=True)
    assert_exact(rd.Ridge().fit(opened(path), y), x**2, y)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_packed_values_are_refused_until_they_are_decoded(zarr_format, problem, tmp_path):
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 3.0, "_FillValue": -9999}
    root, y = write_dataset(tmp_path / "data", problem[0], zarr_format, **packing), problem[1][:50]
    for route in UNDECODED:
        with pytest.raises(rd.StoreError, match=r"packed values.*scale_factor"):
            rd.Ridge().fit(ROUTES[route](root), y)
    decoded = xr.open_zarr(root)["x"].values[:50]
    for x in (*(ROUTES[route](root) for route in DECODED), 0.01 * da.from_zarr(root / "x")[:50] + 3):
        assert_exact(rd.Ridge().fit(x, y), decoded, y)


@pytest.mark.slow
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [{"_FillValue": -999.0}, {"_FillValue": 1e20, "dtype": "f4"}, {"missing_value": -99, "dtype": "i2"}],
    ids=str,
)
def test_markers_of_gaps_are_decoded_or_refused(zarr_format, encoding, problem, tmp_path):
    x, y = np.round(10 * problem[0]), problem[1]
    assert_exact(rd.Ridge().fit(write_dataset(tmp_path / "whole", x, zarr_format, **encoding) / "x", y), x, y)
    x[33, 5] = np.nan
    root = write_dataset(tmp_path / "data", x, zarr_format, **encoding)
    for route in UNDECODED:
        if encoding.get("dtype") == "i2":
            with pytest.raises(rd.StoreError, match="declares to mean a missing value"):
                rd.Ridge().fit(ROUTES[route](root), y[:50])
        else:
            np.testing.assert_array_equal(rd.open_array(ROUTES[route](root)), x[:50])
    for whole in (zarr.open_array(root / "x"), da.from_zarr(root / "x")):
        np.testing.assert_array_equal(rd.open_array(whole), x)
    for route in DECODED:
        np.testing.assert_array_equal(ROUTES[route](root), x[:50])


def test_xarray_selections_made_before_chunking(problem, tmp_path):
    x, y = problem
    lazy = xr.open_zarr(write_dataset(tmp_path / "data", x), chunks=None)["x"]
    rows, columns = np.arange(59, 0, -2), np.array([6, 1, 3])
    crossed = lazy.isel(sample=rows, feature=columns).chunk(7).data
    assert_exact(rd.Ridge().fit(crossed, y[rows]), x[np.ix_(rows, columns)], y[rows])
    points = lazy.isel(sample=xr.DataArray(rows, dims="i"), feature=xr.DataArray(rows % 8, dims="i")).chunk(7).data
    assert_exact(rd.Ridge().fit(x[rows], points), x[rows], x[rows, rows % 8])


def test_reading_in_threads_leaves_the_warning_filters_alone(holed, finely_cut):
    root, _, y = holed
    shutil.rmtree(root / "x/c")
    before = list(warnings.filters)
    rd.Ridge().fit(rd.open_array(root / "x", missing_chunks="fill"), y)
    assert warnings.filters == before
