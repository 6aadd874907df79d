"""What lies beside an array in its zarr store or HDF5 file, such as AnnData's names and encoded columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from ridgedask.errors import StoreError
from ridgedask.model import Array
from ridgedask.sources.base import Source
from ridgedask.sources.encodings import ENCODED_COLUMNS
from ridgedask.sources.failures import describe, is_denied, redacted
from ridgedask.sources.labels.pairing import as_text, is_default
from ridgedask.sources.labels.samples import Ids, Samples
from ridgedask.sources.labels.schema import Names
from ridgedask.sources.paths import local_path
from ridgedask.sources.request import is_from
from ridgedask.sources.zarr.arrays import StoredArray
from ridgedask.sources.zarr.stores import denies_what_it_lacks, read_group, read_metadata

T = TypeVar("T")


class Place(Protocol):
    """Where an array or a group may be."""

    @property
    def name(self) -> str:
        """The last part of its path."""

    @property
    def address(self) -> str:
        """The same for every way of reaching it."""

    def parent(self) -> Self | None: ...

    def child(self, name: str) -> Self: ...

    def group_attributes(self) -> Mapping[str, Any]:
        """Empty where there is no group."""

    def values(self) -> Array | None:
        """The whole array, or None where there is none."""


@dataclass(frozen=True)
class ZarrPlace:
    store: Store
    path: str

    @property
    def _root(self) -> str:
        if isinstance(self.store, LocalStore):
            return local_path(self.store.root).as_posix()
        return self.store.path.rstrip("/") if isinstance(self.store, FsspecStore) else ""

    @property
    def name(self) -> str:
        return (self.path or self._root).rpartition("/")[2]

    @property
    def address(self) -> str:
        return redacted(f"{self._root or self.store}/{self.path}").rstrip("/")

    def parent(self) -> "ZarrPlace | None":
        """A store that was opened at the array itself is opened again, a folder higher."""
        if self.path:
            return replace(self, path=self.path.rpartition("/")[0])
        above, _, name = self._root.rpartition("/")
        if not name or above.endswith(":/"):
            return None
        if isinstance(self.store, FsspecStore):
            return ZarrPlace(FsspecStore(self.store.fs, read_only=True, path=above), "")
        return ZarrPlace(LocalStore(above or "/", read_only=True), "")

    def child(self, name: str) -> "ZarrPlace":
        return replace(self, path=f"{self.path}/{name}".lstrip("/"))

    def _node(self, read: Callable[[Store, str], T], what: str, other_kind: type[Exception]) -> T | None:
        """None where there is nothing, or where `read` raises `other_kind`."""
        try:
            try:
                return read(self.store, self.path)
            except Exception as error:  # each file system has its own exceptions
                if is_denied(error) and denies_what_it_lacks(self.store, self.path.rpartition("/")[0]):
                    return None
                raise
        except (FileNotFoundError, other_kind):
            return None
        except Exception as error:  # each file system, and each part of the metadata, has its own exceptions
            raise StoreError(f"Cannot read the {what} {self.address}. {describe(error)}") from None

    def array(self) -> "zarr.Array[Any] | None":
        return self._node(read_metadata, "coordinate", zarr.errors.NodeTypeValidationError)

    def group_attributes(self) -> Mapping[str, Any]:
        return {} if (group := self._node(read_group, "group", ValueError)) is None else group.attrs

    def values(self) -> Array | None:
        # A chunk of nothing but the fill value, such as a coordinate that is just [0], is never written.
        return None if (array := self.array()) is None else StoredArray(array, missing_chunks="fill").read_all()


@dataclass(frozen=True)
class Hdf5Place:
    """`root` is an open h5py file."""

    root: Any
    path: str

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def address(self) -> str:
        return redacted(f"{self.root.filename}/{self.path}")

    def parent(self) -> "Hdf5Place | None":
        return replace(self, path=self.path.rpartition("/")[0]) if self.path else None

    def child(self, name: str) -> "Hdf5Place":
        return replace(self, path=f"{self.path}/{name}".lstrip("/"))

    def group_attributes(self) -> Mapping[str, Any]:
        node = self.root.get(self.path or "/")
        return {} if node is None or hasattr(node, "dtype") else node.attrs

    def values(self) -> Array | None:
        node = self.root.get(self.path or "/")
        if not hasattr(node, "dtype"):
            return None
        return np.asarray(node.asstr(errors="backslashreplace")[...] if node.dtype.kind in "OS" else node[...])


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
    return is_from("anndata", value, "AnnData")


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
