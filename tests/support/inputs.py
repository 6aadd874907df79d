"""One matrix as each kind of input (`SOURCES`), and as each lazy view of such an input (`VIEWS`)."""

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse as sp
import xarray as xr

import ridgedask as rd
from tests.support.lags import by_hand
from tests.support.plink import write_plink
from tests.support.sparse import write_group
from tests.support.stores import write


def ids(count):
    return np.array([f"s{row}" for row in range(count)])


def frame(x, prefix="x"):
    return pd.DataFrame(x, ids(len(x))).add_prefix(prefix)


def saved(path, save):
    save(path)
    return path


def table_with_ids(x, folder):
    frame(x).to_csv(folder / "x.csv", index_label="id")
    return rd.open_table(folder / "x.csv", target=None, id="id")[0]


# X has an even number of columns. A .bed holds only 0, 1, 2 and NaN.
SOURCES = {
    "numpy": lambda x, folder: x,
    "dask": lambda x, folder: da.from_array(x, (11, 9)),
    "zarr": lambda x, folder: write(folder / "x", x, (11, 9)),
    "transposed": lambda x, folder: rd.open_array(write(folder / "x", x.T, (9, 11)), transpose=True),
    "npy": lambda x, folder: saved(folder / "x.npy", lambda path: np.save(path, x)),
    "grid": lambda x, folder: xr.DataArray(x.reshape(len(x), 2, -1), {"time": ids(len(x))}, ["time", "lat", "lon"]),
    "sparse": lambda x, folder: sp.csr_array(x),
    "sparse store": lambda x, folder: write_group(folder / "x", sp.csc_array(x)),
    "frame": lambda x, folder: frame(x),
    "parquet": lambda x, folder: saved(folder / "x.parquet", frame(x).reset_index(drop=True).to_parquet),
    "table with IDs": table_with_ids,
    "bed": lambda x, folder: write_plink(folder / "x", x),
    "joined": lambda x, folder: rd.open_array([write(folder / "a", x[:7]), write(folder / "b", x[7:])]),
    "blocks": lambda x, folder: rd.hstack([write(folder / "x", x[:, :1]), sp.csr_array(x[:, 1:])]),
}
WITH_IDS = "grid", "frame", "table with IDs", "bed"
# What the names of the columns start with, before their numbers.
PREFIXES = {"frame": "x", "parquet": "x", "table with IDs": "x", "bed": "rs"}
LAGS = 2, -1


def recordings(count):
    return np.arange(count) // 10


def chosen_columns(count):
    """Backwards, and without the first or the last of `count` + 2."""
    return np.arange(count, 0, -1)


def with_other_columns(name, x, beside, opened):
    chosen = chosen_columns(x.shape[1])
    chosen = [f"{PREFIXES[name]}{column}" for column in chosen] if name in PREFIXES else chosen
    return rd.open_array(opened(np.pad(x[:, ::-1], [(0, 0), (1, 1)], "edge")), columns=chosen), beside


def aligned(name, x, beside, opened):
    """X has a sample that the others lack, and they are backwards, with one that X lacks.

    A source with no IDs of its own gets them from a frame at its side.
    """
    x, index = np.insert(x, 3, x[0], axis=0), [*np.delete(ids(len(x) + 1), 3), "unknown"]
    whole = opened(x) if name in WITH_IDS else rd.hstack([frame(x[:, :2], "z"), opened(x[:, 2:])])
    labelled = {
        role: (pd.Series if each.ndim == 1 else pd.DataFrame)(np.concatenate([each, each[:1]]), index)[::-1]
        for role, each in beside.items()
    }
    whole, *others = rd.align(whole, *labelled.values())
    return whole, dict(zip(beside, others, strict=True))


def named_blocks(name, x, beside, opened):
    return rd.hstack({"first": x[:, :2], "rest": opened(x[:, 2:])}), beside


# Each takes a source's name, X, a dict of y and the other inputs that have a value for each row, and a function that
# gives a matrix as that source. It returns the view and that dict.
VIEWS = {
    "whole": lambda name, x, beside, opened: (opened(x), beside),
    "chosen columns": with_other_columns,
    "aligned": aligned,
    "named blocks": named_blocks,
    "lagged": lambda name, x, beside, opened: (rd.lagged(opened(x), LAGS, groups=recordings(len(x))), beside),
}


def seen_through(view, x):
    """The matrix that the view of `x` stands for."""
    return by_hand(x, LAGS, recordings(len(x))) if view == "lagged" else x
