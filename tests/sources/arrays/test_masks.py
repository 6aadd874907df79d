"""What a format or its library masks is a gap, however the array is given."""

from contextlib import ExitStack

import dask.array as da
import h5netcdf
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from scipy.io import netcdf_file

import ridgedask as rd
from tests.support.checks import assert_exact

VALUES = np.random.default_rng(0).integers(-40, 40, (30, 4))
Y = np.random.default_rng(1).standard_normal(30)
IS_GAP = np.arange(120).reshape(30, 4) == 19
KEPT = ~IS_GAP.any(axis=1)
# From netcdf.h.
FILLS = {"i2": -32767, "i4": -2147483647, "f4": 9.9692099683868690e36, "f8": 9.9692099683868690e36}


class ReadWithAMask:
    """As a variable of the netCDF4 library is."""

    def __init__(self, values):
        self._values = values

    def __array__(self, dtype=None, copy=None):
        return self._values


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_masked_arrays(dtype):
    masked = np.ma.array(VALUES, dtype, mask=IS_GAP)
    lazy = da.from_array(masked, (7, 3), asarray=False)
    for x in (masked, list(masked), ReadWithAMask(masked), lazy, xr.DataArray(lazy), lazy.reshape(30, 2, 2)):
        x = rd.open_array(x, sample_dim=0) if np.ndim(x) == 3 else x
        assert_exact(rd.Ridge(missing="drop").fit(x, Y), VALUES[KEPT], Y[KEPT])
    assert masked.data[IS_GAP] == VALUES[IS_GAP]


def test_masked_labels():
    for labels in (np.arange(30) % 2, np.array(["a", "b"] * 15)):
        model = rd.RidgeClassifier(missing="drop").fit(VALUES, np.ma.array(labels, mask=~KEPT))
        np.testing.assert_allclose(model.coef_, rd.RidgeClassifier().fit(VALUES[KEPT], labels[KEPT]).coef_, rtol=1e-12)
    unmasked = da.ma.masked_less(da.arange(30, chunks=7) % 2, 0)
    assert rd.RidgeClassifier().fit(VALUES, unmasked).classes_.dtype.kind == "i"


@pytest.fixture
def each_way(tmp_path):
    """Writes values and attributes to netCDF 3 and 4, and gives each way of passing them."""

    def ways(values, **attrs):
        dims, stem = ("time", "cell")[: values.ndim], tmp_path / str(len(list(tmp_path.iterdir())))
        with netcdf_file(f"{stem}-3.nc", "w") as old, h5netcdf.File(f"{stem}-4.nc", "w") as new:
            for dim, length in zip(dims, values.shape, strict=True):
                old.createDimension(dim, length)
                new.dimensions[dim] = length
            (variable := old.createVariable("v", values.dtype, dims))[:] = values
            variable._attributes.update(attrs)
            new.create_variable("v", dims, data=values).attrs.update(attrs)
        found = [stack.enter_context(h5py.File(f"{stem}-4.nc"))["v"]]
        for path, engine in ((f"{stem}-3.nc", "scipy"), (f"{stem}-4.nc", "h5netcdf")):
            lazy = stack.enter_context(xr.open_dataset(path, engine=engine))["v"]
            found += [f"{path}/v", lazy, lazy.compute()]
        return found

    with ExitStack() as stack:
        yield ways


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1), ("f8", 1), ("i4", 1), ("i2", 1), ("i2", 0.1)])
def test_the_default_fill_of_netcdf(dtype, scale, each_way):
    attrs = {"scale_factor": np.float64(scale)} if scale != 1 else {}
    for x in each_way(np.where(IS_GAP, FILLS[dtype], VALUES).astype(dtype), **attrs):
        assert_exact(rd.Ridge(missing="drop").fit(x, Y), scale * VALUES[KEPT], Y[KEPT])


def test_where_the_default_fill_is_no_gap(each_way, tmp_path):
    values = np.where(IS_GAP, FILLS["i2"], VALUES).astype("i2")
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file["v"] = values
    xr.Dataset({"v": (("time", "cell"), values)}).to_zarr(tmp_path / "plain.zarr", consolidated=False)
    others = [
        tmp_path / "plain.h5/v",
        xr.DataArray(values),
        xr.open_zarr(tmp_path / "plain.zarr", consolidated=False).v,
    ]
    for x in (*each_way(values, _FillValue=np.int16(99)), *others):
        np.testing.assert_array_equal(rd.open_array(x), values)


@pytest.mark.parametrize(("fill", "expected"), [(None, 65535), (65535, np.nan)])
def test_dimension_scales_alone_do_not_make_a_file_netcdf(fill, expected, tmp_path):
    with h5py.File(tmp_path / "pixels.h5", "w") as file:
        file.create_dataset("v", data=np.array([[1, 65535]], "u2"), fillvalue=fill)
        for dim, name, length in zip(file["v"].dims, "ij", (1, 2), strict=True):
            file.create_dataset(name, data=np.arange(length)).make_scale(name)
            dim.attach_scale(file[name])
    np.testing.assert_array_equal(rd.open_array(tmp_path / "pixels.h5/v"), [[1, expected]])


@pytest.mark.slow
def test_integer_labels_stay_integers_unless_they_have_a_gap(each_way):
    labels = np.arange(30, dtype="i4") % 2
    for y in each_way(labels):
        assert rd.RidgeClassifier().fit(VALUES, rd.open_array(y)).classes_.dtype.kind == "i"
    for y in each_way(np.where(KEPT, labels, FILLS["i4"])):
        assert rd.RidgeClassifier(missing="drop").fit(VALUES, y).classes_.tolist() == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("bounds", [{"valid_range": np.array([-40, 39], "i2")}, {"valid_min": np.int16(-40)}], ids=list)
def test_values_outside_the_valid_range_are_used_with_a_warning(bounds, each_way, tmp_path):
    values, packing = np.where(IS_GAP, -999, VALUES).astype("i2"), {"scale_factor": np.float64(0.1)}
    for x in each_way(values, **bounds, **packing):
        with pytest.warns(rd.RidgeDaskWarning, match=r"values (such as -999 )?outside its valid range|such as -99\.9"):
            assert_exact(rd.Ridge().fit(x, Y), 0.1 * values, Y)
    for x in each_way(values, **bounds, **packing, _FillValue=np.int16(-999)):
        assert_exact(rd.Ridge(missing="drop").fit(x, Y), 0.1 * VALUES[KEPT], Y[KEPT])
    zarr.create_array(tmp_path / "x.zarr", data=values, attributes={key: each.tolist() for key, each in bounds.items()})
    with pytest.warns(rd.RidgeDaskWarning, match="such as -999 outside its valid range, -40 to"):
        assert "valid range" in str(rd.Ridge().fit(tmp_path / "x.zarr", Y).report_)
    x = rd.open_array(tmp_path / "x.zarr", missing_value=-999)
    assert_exact(rd.Ridge(missing="drop").fit(x, Y), VALUES[KEPT], Y[KEPT])
