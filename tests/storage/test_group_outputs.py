"""Arrays with dimensions and coordinates, in netCDF and as zarr groups, as xarray reads them."""

import io
import uuid

import fsspec
import numpy as np
import pytest
import xarray as xr
import zarr

import ridgedask as rd
from ridgedask.storage import writers
from ridgedask.storage.groups import Group, Variable, held, variable
from ridgedask.storage.outputs import write, write_output
from ridgedask.storage.places import Place

VALUES = np.random.default_rng(0).standard_normal((5, 7, 3, 4))
SUFFIXES = pytest.mark.parametrize("suffix", [".nc", ".zarr"])


@pytest.fixture(params=["disk", "url"])
def folder(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else f"memory://{uuid.uuid4().hex}"


def read(location):
    if location.endswith(".zarr"):
        return xr.open_zarr(location, consolidated=True).load().drop_attrs(deep=False)
    with fsspec.open(location) as file:
        return xr.load_dataset(io.BytesIO(file.read()), engine="h5netcdf").drop_attrs(deep=False)


def put(location, dataset, overwrite=True):
    parts = (
        {name: held(each.dims, each.values, each.attrs) for name, each in part.items()}
        for part in (dataset, dataset.coords)
    )
    write(location, overwrite, None, Group(*parts))


def files_in(location):
    system, root = fsspec.url_to_fs(location)
    return {path.removeprefix(f"{root}/") for path in system.find(root)}


@pytest.mark.mostly_slow
@SUFFIXES
@pytest.mark.parametrize("chunk_values", [5, 30, 200])
@pytest.mark.parametrize("transposed", [False, True])
def test_runs_of_rows_fall_into_their_cells(suffix, chunk_values, transposed, tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "CHUNK_BYTES", 8 * 32 * chunk_values)
    blocks = np.split(VALUES.reshape(35, 12), [1, 2, 20, 20])
    values = Variable({"a": 5, "b": 7}, {"c": 3, "d": 4}, VALUES.dtype, blocks, transposed=transposed)
    write(location := str(tmp_path / f"out{suffix}"), False, None, Group({"v": values}, {}))
    expected = xr.DataArray(VALUES, dims=[*"abcd"], name="v").transpose(*"cdab" if transposed else "abcd")
    xr.testing.assert_identical(read(location).v, expected)


@pytest.mark.mostly_slow(quick=1)
@SUFFIXES
def test_every_kind_of_coordinate_comes_back(suffix, folder):
    coords = {
        "time": np.array(["2001-01-01T06", "2001-03-01"], "M8[ns]"),
        "model_time": ("time", xr.date_range("2001-02-29", periods=2, calendar="360_day", use_cftime=True).values),
        "lead": ("time", np.array([36, 48], "m8[h]").astype("m8[ns]")),
        "id": ("time", np.array(["007", "Łódź"], object)),
        "lat": ("lat", np.array([0, 0.1, np.nan], ">f4"), {"units": "degrees_north"}),
        "is_land": ("lat", [True, False, True]),
    }
    data = {"rain": (("time", "lat"), VALUES[0, :2, :, 0], {"units": "mm"}), "kind": ("time", ["", "b"]), "one": 1.5}
    put(f"{folder}/out{suffix}", expected := xr.Dataset(data, coords))
    xr.testing.assert_identical(read(f"{folder}/out{suffix}"), expected)


@SUFFIXES
def test_a_name_is_never_taken_for_a_path(suffix, tmp_path):
    gaps = variable({"../row": 2}, {}, object, [np.array([None, "b"])], {})
    write(location := str(tmp_path / f"out{suffix}"), False, None, Group({"kg/ha": gaps}, {"zarr.json": gaps}))
    assert read(location)["kg_ha"].to_dict()["coords"]["zarr_json"]["data"] == ["", "b"]
    assert [path.name for path in tmp_path.iterdir()] == [f"out{suffix}"]
    with pytest.raises(rd.InputError, match="too alike"):
        write(location, True, None, Group({"kg/ha": gaps}, {"kg_ha": gaps}))


@pytest.mark.slow
def test_a_store_is_the_old_one_or_the_new_one_after_every_step(folder, monkeypatch):
    location, move, seen = f"{folder}/out.zarr", Place.move, []
    first = xr.Dataset({"v": ("c", [1.0, 2.0]), "one": 1.0}, {"c": [0, 1], "gone": ("c", ["a", "b"])})
    second = xr.Dataset({"v": (("c", "d"), VALUES[0, 0]), "one": 2.0}, {"c": [5, 6, 7]})
    third = second.assign(one=("d", np.arange(4.0)))

    def watched(place, source, target):
        move(place, source, target)
        seen.append(read(location))

    put(location, first)
    for old, new in ((first, second), (second, third), (third, first)):
        with monkeypatch.context() as patch:
            patch.setattr(Place, "move", watched)
            put(location, new)
        is_new = [each.identical(new) for each in seen]
        assert (
            is_new == sorted(is_new) and is_new[-1] and all(each.identical(old) for each in seen[: is_new.index(True)])
        )
        assert len(files_in(location)) == 1 + 2 * len(new.variables)
        np.testing.assert_array_equal(zarr.open_array(f"{location}/v", mode="r")[...], new.v)
        seen.clear()
    write_output(location, True, [(slice(0, 5), VALUES)], VALUES.shape, float)
    assert files_in(location) == {"zarr.json", "c.0.0.0.0"}
    np.testing.assert_array_equal(zarr.open_array(location, mode="r")[...], VALUES)
    put(location, first)
    assert read(location).identical(first) and len(files_in(location)) == 9


def test_an_interrupted_switch_leaves_the_old_group_whole(folder, monkeypatch):
    location, move = f"{folder}/out.zarr", Place.move

    def interrupted(place, source, target):
        if target.endswith("out.zarr/zarr.json"):
            raise KeyboardInterrupt
        move(place, source, target)

    put(location, old := xr.Dataset({"v": ("a", [1.0, 2.0])}))
    before = files_in(folder)
    monkeypatch.setattr(Place, "move", interrupted)
    with pytest.raises(KeyboardInterrupt):
        put(location, xr.Dataset({"v": ("b", [3.0])}, {"b": [1]}))
    assert read(location).identical(old) and files_in(folder) == before


@SUFFIXES
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_only_a_group_that_is_all_ours_is_replaced(suffix, tmp_path):
    ours, theirs = (str(tmp_path / f"{name}{suffix}") for name in ("ours", "theirs"))
    dataset, options = xr.Dataset({"v": ("a", [1.0, 2.0])}), {"engine": "h5netcdf"} if suffix == ".nc" else {}
    save = xr.Dataset.to_netcdf if suffix == ".nc" else xr.Dataset.to_zarr
    put(ours, dataset), put(ours, dataset + 1), save(dataset, theirs, **options)
    with pytest.raises(rd.OutputExistsError, match="--overwrite"):
        put(ours, dataset, overwrite=False)
    with xr.open_dataset(ours, **options or {"engine": "zarr"}) as opened:
        attrs = opened.attrs
    save(dataset.rename(v="mine").assign_attrs(attrs), ours, mode="a", **options)
    for location in (ours, theirs):
        with pytest.raises(rd.OutputExistsError, match="never replaced"):
            put(location, dataset)
