"""One matrix, with sample IDs and feature names, in each of the ways that users keep one."""

import shutil

import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scipy.sparse as sp
import xarray as xr
import zarr

import ridgedask as rd
from tests.support.sparse import write_group


def _with_id_column(frame):
    return frame.rename_axis("sample_id").reset_index()


def _file(frame, path, suffix):
    path = path.with_suffix(suffix)
    getattr(_with_id_column(frame), f"to_{suffix[1:]}")(path, index=False)
    return path


def _opened(table):
    return rd.open_table(table, target=None, id="sample_id")[0]


def anndata_store(frame, path, sparse=False):
    root = zarr.create_group(path, attributes={"encoding-type": "anndata"})
    if sparse:
        write_group(path / "X", sp.csr_array(frame.to_numpy()))
    else:
        root.create_array("X", data=frame.to_numpy(), chunks=(7, 2), config={"write_empty_chunks": True})
    for table, labels in (("obs", frame.index), ("var", frame.columns)):
        group = root.create_group(table, attributes={"encoding-type": "dataframe", "_index": "_index"})
        group.create_array("_index", data=np.array(labels.tolist(), "T"))
    return path


def _anndata_file(frame, path):
    with h5py.File(path.with_suffix(".h5ad"), "w") as root:
        root.attrs["encoding-type"], root["X"] = "anndata", frame.to_numpy()
        for table, labels in (("obs", frame.index), ("var", frame.columns)):
            root[f"{table}/_index"] = np.array(labels.tolist(), h5py.string_dtype())
            root[table].attrs["_index"] = "_index"
    return f"{path.with_suffix('.h5ad')}/X"


def variant_store(frame, path, swapped=(), with_ids=True):
    """VCF Zarr, from counts of 0, 1 and 2. The `swapped` variants list their two alleles the other way round."""
    calls = (frame.to_numpy().T[:, :, None] > [0, 1]).astype("i1")
    is_swapped = frame.columns.isin(swapped)
    variables = {
        "call_genotype": (("variants", "samples", "ploidy"), np.where(is_swapped[:, None, None], 1 - calls, calls)),
        "sample_id": ("samples", frame.index.to_numpy(object)),
        "variant_id": ("variants", np.array([name if with_ids else "." for name in frame.columns], object)),
        "variant_contig": ("variants", np.zeros(len(calls), "i1")),
        "contig_id": ("contigs", np.array(["chr7"], object)),
        "variant_position": ("variants", [int(name[2:]) for name in frame.columns]),
        "variant_allele": (
            ("variants", "alleles"),
            np.where(is_swapped[:, None], ["G", "A"], ["A", "G"]).astype(object),
        ),
    }
    encoding = {"call_genotype": {"chunks": (2, 7, 2)}}
    xr.Dataset(variables).to_zarr(path, zarr_format=2, consolidated=False, write_empty_chunks=True, encoding=encoding)
    return path


def dosages(store):
    return rd.open_array(f"{store}/call_genotype", missing_value=-1, sum_axis="ploidy")


def _zipped(folder):
    return shutil.make_archive(str(folder), "zip", folder)


def _data_array(frame):
    return xr.DataArray(frame.to_numpy(), {"sample": frame.index.tolist(), "marker": frame.columns.tolist()}, name="x")


def _netcdf(frame, path):
    _data_array(frame).to_netcdf(path.with_suffix(".nc"), engine="h5netcdf")
    return f"{path.with_suffix('.nc')}/x"


# Each takes a frame, whose index holds the IDs, and a free path.
KEPT_AS = {
    "pandas": lambda frame, path: frame,
    "Dask frame": lambda frame, path: _opened(dd.from_pandas(_with_id_column(frame), npartitions=2)),
    "polars": lambda frame, path: _opened(pl.from_pandas(_with_id_column(frame))),
    "Arrow": lambda frame, path: _opened(pa.Table.from_pandas(_with_id_column(frame))),
    "CSV": lambda frame, path: _opened(_file(frame, path, ".csv")),
    "Parquet": lambda frame, path: _opened(_file(frame, path, ".parquet")),
    "AnnData": lambda frame, path: anndata_store(frame, path) / "X",
    "sparse AnnData": lambda frame, path: anndata_store(frame, path, sparse=True) / "X",
    "open AnnData": lambda frame, path: zarr.open_array(anndata_store(frame, path) / "X"),
    "zipped AnnData": lambda frame, path: f"{_zipped(anndata_store(frame, path))}/X",
    "h5ad": _anndata_file,
    "VCF Zarr": lambda frame, path: dosages(variant_store(frame, path)),
    "zipped VCF Zarr": lambda frame, path: dosages(_zipped(variant_store(frame, path))),
    "xarray": lambda frame, path: _data_array(frame),
    "netCDF": _netcdf,
    "hstack": lambda frame, path: rd.hstack([frame.iloc[:, :2], anndata_store(frame.iloc[:, 2:], path) / "X"]),
}
# These name their features, but give no IDs.
GIVEN_WHOLE = {
    "whole polars": lambda frame, path: pl.from_pandas(frame),
    "whole Arrow": lambda frame, path: pa.Table.from_pandas(frame, preserve_index=False),
    "whole CSV": lambda frame, path: frame.to_csv(path.with_suffix(".csv"), index=False) or path.with_suffix(".csv"),
}
GRIDS = ("xarray", "netCDF")


def _obs_column(series, path):
    store = anndata_store(pd.DataFrame(1.0, series.index, ["gene"]), path)
    zarr.create_array(store / "obs" / "value", data=series.to_numpy())
    return store / "obs" / "value"


# Each takes a Series named "value", whose index holds the IDs, and a free path.
COLUMN_AS = {
    "pandas": lambda series, path: series,
    "xarray": lambda series, path: xr.DataArray(series.to_numpy(), {"sample": series.index.tolist()}),
    "AnnData": _obs_column,
    "CSV": lambda series, path: rd.open_table(_file(series.to_frame(), path, ".csv"), target="value", id="sample_id")[
        1
    ],
    "polars": lambda series, path: rd.open_table(
        pl.from_pandas(_with_id_column(series.to_frame())), target="value", id="sample_id"
    )[1],
}
