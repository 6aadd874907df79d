"""AnnData's names of cells and genes, and its encoded columns, in zarr and HDF5 alike."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgedask.errors import StoreError
from ridgedask.model import Array
from ridgedask.sources.arrays.neighbours import Hdf5Place, Place
from ridgedask.sources.base import Source
from ridgedask.sources.encodings import ENCODED_COLUMNS
from ridgedask.sources.labels.pairing import as_text, is_default
from ridgedask.sources.labels.samples import Ids, Samples
from ridgedask.sources.labels.schema import Names

# For the group that an array lies in: the table that names its rows, and the one that names its columns.
AXES = {
    "layers": ("obs", "var"),
    "raw": ("obs", "raw/var"),
    "obs": ("obs", None),
    "obsm": ("obs", None),
    "obsp": ("obs", "obs"),
    "var": ("var", None),
    "varm": ("var", None),
}


@dataclass(frozen=True)
class AxisNames:
    """The labels of a matrix as it is stored."""

    rows: Ids | None
    columns: Ids | None

    def label(self, source: Source, is_transposed: bool) -> Source:
        rows, columns = (
            (self.columns, self.rows) if is_transposed and not source.is_vector else (self.rows, self.columns)
        )
        for names, size in zip((rows, columns), source.shape, strict=True):
            if names and names.count != size:
                raise StoreError(f"{source.name} has shape {source.shape}, but {names.count:,} {names.name}.")
        source.samples = Samples(rows) if rows else source.samples
        if columns and not is_default(columns.values):
            source.schema = Names(as_text(columns.values))
        return source


def is_anndata(value: Any) -> bool:
    library = sys.modules.get("anndata")
    return library is not None and isinstance(value, library.AnnData)


def names_of_object(data: Any) -> AxisNames:
    return AxisNames(*(Ids.held(name, np.asarray(getattr(data, name))) for name in ("obs_names", "var_names")))


def _part(place: Place, name: str) -> Array:
    if (values := place.child(name).values()) is None:
        raise StoreError(f"{place.address} is damaged: it has no array {name!r}. Write it again.")
    return values


def encoded_column(place: Place) -> Array | None:
    """The values of a categorical or nullable column, with None or NaN in its gaps. None if there is no such group."""
    kind = place.group_attributes().get("encoding-type")
    if kind not in ENCODED_COLUMNS:
        return None
    if kind == "categorical":
        codes, levels = _part(place, "codes"), encoded_column(place.child("categories"))
        levels = _part(place, "categories") if levels is None else levels
        if codes.max(initial=-1) >= len(levels):
            raise StoreError(f"{place.address} is damaged: it has a code beyond its {len(levels):,} categories.")
        levels = levels if levels.dtype.kind in "biuf" else as_text(levels).astype(object)
        values, is_gap = np.append(levels, np.zeros(1, levels.dtype))[codes], codes < 0
    else:
        values, is_gap = _part(place, "values"), _part(place, "mask")
    if values.dtype.kind not in "biuf":
        return np.where(is_gap, None, values.astype(object))  # type: ignore[call-overload]
    return np.where(is_gap, np.nan, values) if is_gap.any() else values


def _index(root: Place, table: str | None) -> Ids | None:
    if table is None or not isinstance(name := (group := root.child(table)).group_attributes().get("_index"), str):
        return None
    place, label = group.child(name), f"{table.rpartition('/')[2]}_names"

    def read() -> list[Array]:
        values = encoded_column(place)
        return [_part(group, name) if values is None else values]

    # An HDF5 file is closed by the time that the names are needed.
    array = None if isinstance(place, Hdf5Place) else place.array()  # type: ignore[attr-defined]
    return Ids.held(label, read()[0]) if array is None else Ids(label, array.shape[0], read, place.address)


def names_beside(place: Place) -> AxisNames | None:
    """None unless the array or sparse matrix at this place is part of an AnnData."""
    if (group := place.parent()) is None:
        return None
    if place.name == "X" and group.name != "raw":
        root, tables = group, ("obs", "var")
    elif group.name in AXES and (above := group.parent()):
        root, tables = above, AXES[group.name]  # type: ignore[assignment]
    else:
        return None
    if root.group_attributes().get("encoding-type") != "anndata":
        return None
    return AxisNames(*(_index(root, each) for each in tables))
