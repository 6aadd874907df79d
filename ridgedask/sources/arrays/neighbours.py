"""What lies beside an array in its zarr store or HDF5 file, where its coordinates and names are kept."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from ridgedask.errors import StoreError
from ridgedask.model import Array
from ridgedask.sources.locations import denies_what_it_lacks, local_path, read_group, read_metadata
from ridgedask.sources.redaction import describe, redacted
from ridgedask.sources.retries import is_denied
from ridgedask.sources.stored import StoredArray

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
