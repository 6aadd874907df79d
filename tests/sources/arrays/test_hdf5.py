"""HDF5's links, raw files and filters, and the files that MATLAB and AnnData make of it."""

import os

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import ridgedask as rd
from tests.support.checks import assert_exact
from tests.support.fields import field, flat, given
from tests.support.web import serving


def test_a_link_reads_the_dataset_that_it_names(problem, tmp_path):
    x, grid = problem[0], field(7, (2, 2))
    for name, values in (("train", x), ("test", x + 100)):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["X"] = values
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file["X"], file["test"] = x, h5py.ExternalLink("test.h5", "/X")
        file["alias"], file["group"] = h5py.SoftLink("/test"), h5py.ExternalLink("test.h5", "/")
        file["lost"] = h5py.ExternalLink("lost.h5", "/")
        file["sea"] = h5py.ExternalLink(given("netCDF 4", grid, tmp_path).removesuffix("/sst"), "/sst")
    with h5py.File(tmp_path / "all.h5") as file, serving(tmp_path) as host:
        for inner in ("test", "alias", "group/X"):
            for source in (tmp_path / "all.h5" / inner, file[inner]):
                np.testing.assert_array_equal(rd.open_array(source), x + 100)
            with pytest.raises(rd.StoreError, match="kept in another file"):
                rd.open_array(f"http://{host}/all.h5/{inner}")
    xr.testing.assert_equal(rd.Ridge().fit(tmp_path / "all.h5/sea", np.arange(7.0)).coef_xarray().lat, grid.lat)
    with pytest.raises(rd.PathNotFoundError, match=r"all\.h5/lost links to / in lost\.h5, which is not there"):
        rd.open_array(tmp_path / "all.h5/lost/X")


def test_a_raw_file_that_is_cut_short_or_gone(problem, tmp_path):
    (x, y), raw = problem, [str(tmp_path / name) for name in ("first", "second", "unused")]
    external = [(raw[0], 16, 800), (raw[1], 0, x.nbytes), (raw[2], 0, 8)]
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("X", data=x, external=external)
    assert_exact(rd.Ridge().fit(opened := rd.open_array(tmp_path / "x.h5/X"), y), x, y)
    for damage, name in ((lambda: os.truncate(raw[1], x.nbytes - 801), "second"), (lambda: os.remove(raw[0]), "first")):
        damage()
        for source in (opened, tmp_path / "x.h5/X"):
            with pytest.raises(rd.StoreError, match=f"{name}, which is absent or cut short"):
                rd.Ridge().fit(source, y)


def test_packing_must_be_one_number(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        dataset = file.create_dataset("X", data=np.ones((2, 3), "i2"))
        dataset.attrs["scale_factor"] = [0.5, 0.5, 0.5]
        np.testing.assert_array_equal(rd.open_array(dataset), np.full((2, 3), 0.5))
        for key, value in (("add_offset", [1, 2, 3]), ("scale_factor", [0.5, 0.1, 0.01]), ("scale_factor", "half")):
            dataset.attrs[key] = value
            with pytest.raises(rd.StoreError, match=f"The {key} of .*X is .* must be one number"):
                rd.open_array(dataset)


def test_an_absent_filter_is_named(tmp_path, no_pauses):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        dataset = file.create_dataset("X", (2, 2), "f8", chunks=(2, 2), compression=511, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0, 0), b"compressed")
    with pytest.raises(rd.StoreError, match=r"HDF5 filter 511.*hdf5plugin"):
        rd.Ridge().fit(tmp_path / "x.h5/X", [1, 2])


def test_matlab_files_are_said_to_be_transposed(problem, tmp_path):
    x, y, path = problem[0], problem[1][:, 0], tmp_path / "data.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        file["X"], file["y"] = x.T, y[None]
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    with pytest.raises(rd.InputError, match=r"X has 8 rows, but y has 1\..*MATLAB stores .* transpose=True"):
        rd.Ridge().fit(path / "X", path / "y")
    with serving(tmp_path) as host:
        assert_exact(rd.Ridge().fit(rd.open_array(f"http://{host}/data.mat/X", transpose=True), y), x, y)


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_an_open_dataset_has_its_coordinates(mode, tmp_path):
    grid = field(7, (3, 2)).drop_vars("lon").assign_coords(depth=("lon", [5.0, 7.0]))
    y = grid.isel(lat=0, lon=0, drop=True)
    with h5py.File(given("netCDF 4", grid, tmp_path).removesuffix("/sst"), mode) as file:
        assert_exact(model := rd.Ridge().fit(file["sst"], y), flat(grid), y.values)
        xr.testing.assert_equal(
            model.coef_xarray().coords.to_dataset(), grid.isel(time=0, drop=True).coords.to_dataset()
        )
        with pytest.raises(rd.InputError, match="time"):
            rd.Ridge().fit(file["sst"], y[::-1])
    with pytest.raises(rd.InputError, match="lat"):
        model.predict(grid.assign_coords(lat=grid.lat + 1))


def write_anndata(root, x, genes, codes):
    """As anndata 0.12 lays it out, in an h5py file or a zarr group."""

    def put(group, name, values):
        if isinstance(group, zarr.Group):
            return group.create_array(name, data=values, attributes={"encoding-type": "array"})
        return group.create_dataset(name, data=values.astype(object if values.dtype.kind == "T" else values.dtype))

    root.attrs["encoding-type"] = "anndata"
    put(root, "X", x)
    for table, names in (("var", genes), ("obs", [f"cell{each}" for each in range(len(x))])):
        (group := root.create_group(table)).attrs["_index"] = "_index"
        put(group, "_index", np.array(names, "T"))
    columns = {
        "kind": ("categorical", {"codes": codes, "categories": np.array(["B", "T", "NK"], "T")}),
        "age": ("nullable-integer", {"values": np.arange(len(x)), "mask": codes < 0}),
        "donor": ("categorical", {"codes": np.arange(len(x)) // 20, "categories": np.array(["01", "1", "2"], "T")}),
    }
    for name, (kind, parts) in columns.items():
        (column := group.create_group(name)).attrs["encoding-type"] = kind
        for part, values in parts.items():
            put(column, part, values)


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")
@pytest.mark.parametrize("route", ["zarr", "h5ad", "h5py"])
def test_anndata_has_its_names_and_encoded_columns(route, problem, tmp_path):
    x, genes, codes = problem[0], list("abcdefgh"), np.where(np.arange(60) == 3, -1, np.arange(60) % 3)
    path, kept = tmp_path / f"cells.{route}", codes >= 0
    if route == "zarr":
        write_anndata(zarr.create_group(path), x, genes, codes)
    else:
        with h5py.File(path, "w") as file:
            write_anndata(file, x, genes, codes)
    part = h5py.File(path).get if route == "h5py" else path.joinpath
    labels = np.array(["B", "T", "NK"])[codes]
    model = rd.RidgeClassifier(missing="drop").fit(part("X"), part("obs/kind"))
    expected = rd.RidgeClassifier().fit(x[kept], labels[kept]).predict(x)
    np.testing.assert_array_equal(model.predict(pd.DataFrame(x, columns=genes).iloc[:, ::-1]), expected)
    assert_exact(rd.Ridge(missing="drop").fit(part("X"), part("obs/age")), x[kept], np.arange(60.0)[kept])
    search = [
        rd.RidgeCV(cv=3).fit(part("X"), problem[1], groups=each) for each in (part("obs/donor"), np.arange(60) // 20)
    ]
    assert search[0].best_score_ == pytest.approx(search[1].best_score_, rel=1e-12)
    with pytest.raises(rd.InputError, match="align"):
        rd.Ridge().fit(part("X"), pd.Series(problem[1][:, 0], [f"cell{each}" for each in range(60)][::-1]))
