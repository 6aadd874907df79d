"""Gridded data and genotypes, and the files that users keep them in."""

import numpy as np
import xarray as xr
import zarr

ENGINES = {"netCDF 3": "scipy", "netCDF 4": "h5netcdf"}
FILES = ["zarr 2", "zarr 3", *ENGINES]
ROUTES = ["NumPy", "Dask", "unloaded", *FILES]


def field(n=30, shape=(5, 4), name="sst", seed=0):
    values = np.random.default_rng(seed).standard_normal((n, *shape)) + 3
    coords = {"time": np.datetime64("2001-01-01", "ns") + np.arange(n) * np.timedelta64(1, "D")}
    coords |= {"lat": np.linspace(-30.1, 30.1, shape[0]), "lon": np.arange(shape[1]) * 10}
    return xr.DataArray(values, coords, ("time", "lat", "lon"), name, {"units": "K"})


def flat(array):
    return array.transpose("time", ...).values.reshape(array.sizes["time"], -1)


def given(route, array, folder, **encoding):
    """`array` as a DataArray, or as the path of a variable in a file."""
    chunks = {dim: 7 if dim == "time" else 3 for dim in array.dims}
    sizes = tuple(min(chunks[dim], array.sizes[dim]) for dim in array.dims)
    if route in ("NumPy", "Dask"):
        return array.chunk(chunks) if route == "Dask" else array
    path = folder / f"{len(list(folder.iterdir()))}.{'nc' if route in ENGINES else 'zarr'}"
    if route in ENGINES:
        encoding |= {"chunksizes": sizes, "zlib": True} if route == "netCDF 4" else {}
        unlimited = ["time"] if array.dims[0] == "time" else []
        array.to_netcdf(path, engine=ENGINES[route], encoding={array.name: encoding}, unlimited_dims=unlimited)
    else:
        options = {"zarr_format": 2 if route == "zarr 2" else 3, "consolidated": False, "write_empty_chunks": True}
        array.to_zarr(path, encoding={array.name: {"chunks": sizes, **encoding}}, **options)
    if route == "unloaded":
        return xr.open_zarr(path, chunks=None, consolidated=False)[array.name]
    return f"{path}/{array.name}"


def calls(variants=25, samples=18, seed=0):
    """Diploid calls with whole and half gaps, and their dosages (samples, variants)."""
    random = np.random.default_rng(seed)
    alleles = random.integers(0, 2, (variants, samples, 2), dtype="i1")
    alleles[random.random(alleles.shape) < 0.03] = -1
    alleles[random.random(alleles.shape[:2]) < 0.03] = -1
    return alleles, np.where((alleles < 0).any(axis=2), np.nan, alleles.sum(axis=2)).T


def write_vcf_zarr(root, alleles, chunks=(7, 5, 2), first_position=100, fill_value=None):
    """The path of the calls in a new store."""
    group, (variants, samples, _) = zarr.create_group(root, zarr_format=2), alleles.shape
    arrays = {
        "call_genotype": (alleles, ["variants", "samples", "ploidy"], chunks, fill_value),
        "variant_position": (first_position + 10 * np.arange(variants, dtype="i4"), ["variants"], "auto", None),
        "variant_contig": (np.zeros(variants, "i1"), ["variants"], "auto", None),
        "sample_id": (np.array([f"line{each}" for each in range(samples)], "T"), ["samples"], "auto", None),
    }
    for name, (values, dims, sizes, fill) in arrays.items():
        options = {"attributes": {"_ARRAY_DIMENSIONS": dims}, "config": {"write_empty_chunks": True}}
        group.create_array(name, data=values, chunks=sizes, fill_value=fill, **options)
    return f"{root}/call_genotype"
