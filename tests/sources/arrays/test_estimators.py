"""Each kind of estimator on each kind of array that is larger than its memory limit."""

import tracemalloc

import dask
import h5py
import numpy as np
import pytest
import xarray as xr
from sklearn.base import clone

import ridgedask as rd
from tests.support.fields import write_vcf_zarr
from tests.support.reference import relative_error
from tests.support.stores import write

LIMIT = 2 * 2**20
pytestmark = pytest.mark.filterwarnings("ignore::ridgedask.GridEdgeWarning")


def as_field(x):
    return xr.DataArray(x.reshape(len(x), -1, 10), dims=("time", "lat", "lon"), name="x")


def packed(x, folder, chunks):
    encoding = {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -9, "chunks": (chunks[0], chunks[1] // 10, 5)}
    as_field(x).to_zarr(folder / "x", encoding={"x": encoding}, consolidated=False)
    return folder / "x/x"


def netcdf(x, folder, chunks):
    as_field(x).transpose("lat", "time", "lon").to_netcdf(folder / "x.nc", engine="scipy")
    return rd.open_array(folder / "x.nc/x", sample_dim="time")


def genotypes(x, folder, chunks):
    alleles = np.stack([x.T > 0, x.T > 1], axis=2).astype("i1")
    return rd.open_array(write_vcf_zarr(folder / "x", alleles, (*chunks[::-1], 2)), missing_value=-1, sum_axis=2)


def hdf5(x, folder, chunks):
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("X", data=x, chunks=chunks)
    return folder / "x.h5/X"


SOURCES = {
    "packed field": packed,
    "DataArray": lambda x, folder, chunks: rd.open_array(
        as_field(x).transpose("lat", "time", "lon").copy(), sample_dim="time"
    ),
    "netCDF": netcdf,
    "genotypes": genotypes,
    "npy": lambda x, folder, chunks: np.save(folder / "x", x) or folder / "x.npy",
    "HDF5": hdf5,
    "list": lambda x, folder, chunks: rd.open_array(
        [write(folder / "a", x[:33], chunks), write(folder / "b", x[33:], chunks)]
    ),
    "hstack": lambda x, folder, chunks: rd.hstack([x[:, :2], write(folder / "x", x[:, 2:].astype("i1"), chunks)]),
}
FITS = {
    "tall": (
        (12_000, 30),
        (1000, 30),
        [rd.RidgeCV(cv=3), rd.KernelRidge(n_components=20, random_state=0)],
    ),
    "wide": ((50, 8000), (50, 400), [rd.Ridge(missing="mean"), rd.RidgeClassifierCV()]),
}


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("case", FITS)
@pytest.mark.parametrize("kind", SOURCES)
def test_the_model_is_that_of_the_array_and_the_limit_holds(kind, case, tmp_path):
    (shape, chunks, models), random = FITS[case], np.random.default_rng(0)
    x, y = random.integers(0, 3, shape).astype(float), random.integers(0, 2, shape[0])
    source = SOURCES[kind](x, tmp_path, chunks)
    for model in models:
        expected, found = clone(model).fit(x, y), clone(model).set_params(memory_limit=LIMIT)
        found.plan(source, y)  # What is imported on first use is not working memory.
        tracemalloc.start()
        try:
            with dask.config.set(num_workers=2):
                found.fit(source, y)
            assert tracemalloc.get_traced_memory()[1] <= LIMIT < x.nbytes, model
        finally:
            tracemalloc.stop()
        name = "dual_coef_" if hasattr(found, "dual_coef_") else "coef_"
        assert relative_error(np.asarray(getattr(found, name)), getattr(expected, name)) <= 1e-8
