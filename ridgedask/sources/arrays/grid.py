"""Named dimensions and their coordinates: what a model remembers of a grid, and how later data is held to it."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.sources.schema import Schema


@dataclass(frozen=True, eq=False)
class Coordinate:
    dims: tuple[str, ...]
    values: Array
    attrs: dict[str, str] = field(default_factory=dict)

    def difference(self, other: "Coordinate") -> str | None:
        """The first place where two of the same shape differ, in words."""
        mine, theirs = self.values, other.values
        if len(self.dims) > 1 and set(self.dims) == set(other.dims):
            theirs = theirs.transpose([other.dims.index(dim) for dim in self.dims])
        if mine.shape != theirs.shape:
            return f"shape {mine.shape} against {theirs.shape}"
        units = self.attrs.get("units", ""), other.attrs.get("units", "")
        if all(" since " in each for each in units) and units[0] != units[1]:
            return f"{units[0]!r} against {units[1]!r}"
        kinds = {mine.dtype.kind, theirs.dtype.kind}
        if kinds == {"f"}:  # The same grid is often saved in two precisions.
            coarser = min(mine.dtype, theirs.dtype, key=lambda dtype: dtype.itemsize)
            first, second = mine.astype(coarser), theirs.astype(coarser)
        elif kinds <= set("biuf") or kinds in ({"M"}, {"m"}):
            first, second = mine, theirs
        else:
            first, second = as_text(mine), as_text(theirs)
        differs = np.flatnonzero((first != second) & ((first == first) | (second == second)))
        if not len(differs):
            return None
        return f"{mine.flat[differs[0]]} against {theirs.flat[differs[0]]} at position {differs[0]:,}"


def as_text(values: Array) -> Array:
    texts = [each.decode(errors="backslashreplace") if isinstance(each, bytes) else str(each) for each in values.flat]
    return np.array(texts, dtype=str).reshape(values.shape)


def text_attributes(attrs: Any) -> dict[str, str]:
    return {key: attrs[key] for key in ("units", "calendar", "long_name") if isinstance(attrs.get(key), str)}


@dataclass(frozen=True, eq=False)
class Samples:
    """The dimension along the rows, and its labels if it has any. `is_xarray`: they came in a DataArray."""

    dim: str
    labels: Coordinate | None = None
    is_xarray: bool = False

    def picked(self, selection: Any) -> "Samples":
        return replace(self, labels=self.labels and replace(self.labels, values=self.labels.values[selection]))


@dataclass(frozen=True, eq=False)
class Grid(Schema):
    """The dimensions that flatten into the columns. The labels of `samples` are neither saved nor compared."""

    kind = "grid"

    samples: Samples
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: dict[str, Coordinate]
    name: str | None = None
    attrs: dict[str, str] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def fields(self) -> dict[str, Any]:
        saved: dict[str, Any] = {"sample_dim": self.samples.dim, "dims": list(self.dims), "shape": list(self.shape)}
        saved |= {"name": self.name, "attrs": self.attrs, "coords": []}
        for number, (name, coordinate) in enumerate(self.coords.items()):
            values = coordinate.values
            values = values.astype(values.dtype.newbyteorder("=")) if values.dtype.kind in "biufmM" else as_text(values)
            dtype = "str" if values.dtype.kind == "U" else values.dtype.name
            saved["coords"].append({"name": name, "dims": coordinate.dims, "dtype": dtype, "attrs": coordinate.attrs})
            is_time = values.dtype.kind in "mM"
            saved[f"coord{number}"] = values.tolist() if dtype == "str" else values.view("i8") if is_time else values
        return saved

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        coords = {
            each["name"]: Coordinate(
                tuple(each["dims"]), np.asarray(fields[f"coord{number}"]).astype(each["dtype"]), each["attrs"]
            )
            for number, each in enumerate(fields["coords"])
        }
        dims, shape = tuple(fields["dims"]), tuple(fields["shape"])
        return cls(Samples(fields["sample_dim"]), dims, shape, coords, fields["name"], fields["attrs"])

    def same_as(self, other: Schema | None) -> bool:
        return isinstance(other, Grid) and self.difference(other) is None

    def difference(self, other: "Grid") -> str | None:
        """Why the columns of the two cannot be paired by position. As in xarray, only shared coordinates count."""
        is_bare = all(len(each.dims) < 2 for each in (self, other)) and not (self.coords and other.coords)
        if is_bare and self.size == other.size:
            return None
        if (self.dims, self.shape) != (other.dims, other.shape):
            return f"the dimensions are {self._sizes()} against {other._sizes()}"
        for name, coordinate in self.coords.items():
            if name in other.coords and (found := coordinate.difference(other.coords[name])):
                return f"{name} is {found}"
        return None

    def _sizes(self) -> str:
        return f"({', '.join(f'{dim}: {size}' for dim, size in zip(self.dims, self.shape, strict=True))})"

    def check_like(self, like: "Grid", role: str) -> None:
        if found := self.difference(like):
            raise InputError(
                f"{role} is not on the grid of the data that came before it: {found}. Put it on that grid with "
                "xarray's sel, reindex_like or rename, or with assign_coords if only the labels differ."
            )


def samples_of(schema: Schema | None) -> Samples | None:
    return getattr(schema, "samples", None)


def with_samples(schema: Any, samples: Samples | None) -> Any:
    return replace(schema, samples=samples) if samples_of(schema) else schema


def check_sample_dims(first: Schema | None, second: Schema | None, roles: tuple[str, str]) -> None:
    """Equal lengths would otherwise pair the samples of one with the features of the other."""
    for (one, other), (role, other_role) in (((first, second), roles), ((second, first), roles[::-1])):
        theirs = samples_of(other)
        if isinstance(one, Grid) and theirs and theirs.dim in one.dims:
            raise InputError(
                f"{other_role} has its samples along {theirs.dim!r}, but {role} along {one.samples.dim!r}. Name the "
                f"dimension, as in open_array({role}, sample_dim={theirs.dim!r}) or --sample-dim."
            )


def check_sample_labels(first: Schema | None, second: Schema | None, roles: tuple[str, str]) -> None:
    one, other = samples_of(first), samples_of(second)
    if one and other and one.labels and other.labels and (found := one.labels.difference(other.labels)):
        raise InputError(
            f"{roles[0]} and {roles[1]} label their samples ({one.dim}) differently: {found}. Align them with "
            f"xarray's sel or align. If they are meant to pair by position, use assign_coords to give {roles[1]} "
            f"the labels of {roles[0]}."
        )
