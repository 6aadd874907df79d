"""Columns that are the cells of named dimensions, or genetic variants, and how later data is compared with them."""

import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.sources.labels.pairing import ABSENT, TEXT, Wording, as_text, index_from, located
from ridgedask.sources.labels.schema import Schema
from ridgedask.sources.request import needed

# The coordinates of a grid of variants. VCF Zarr's `variant_contig` is an index into its `contig_id`.
ID, CONTIG, CONTIG_INDEX, POSITION = "variant_id", "contig_id", "variant_contig", "variant_position"
REFERENCE, COUNTED = "reference_allele", "counted_allele"


def _joined(*parts: Array) -> Array:
    return reduce(lambda first, second: first + ":" + second, parts)


def _is_blank(values: Array) -> Array:
    return np.asarray((values == "") | (values == "."))


@dataclass(frozen=True)
class Variants:
    """Genetic variants, known by their ID, or else by contig, position and alleles. Each coordinate is (p,)."""

    coords: Mapping[str, Array]

    @classmethod
    def of(cls, coords: Mapping[str, Array]) -> Self | None:
        return cls(coords) if ID in coords or {POSITION, REFERENCE, COUNTED} <= coords.keys() else None

    def text(self, name: str) -> Array:
        """Empty for a coordinate that the data lacks."""
        if name in self.coords:
            return as_text(self.coords[name])
        return np.full(len(self.coords.get(ID, self.coords.get(POSITION, ()))), "", TEXT)

    def unique_ids(self) -> Array:
        """Empty for a variant whose ID is missing or shared."""
        ids = self.text(ID).copy()
        ids[_is_blank(ids) | (located(ids, ids) < 0)] = ""
        return ids

    def names(self) -> Array:
        """The ID, or for a variant with no unique one, contig:position:reference:counted."""
        names, contig = self.unique_ids(), CONTIG if CONTIG in self.coords else CONTIG_INDEX
        if POSITION not in self.coords:
            return self.text(ID)
        if (lacking := names == "").any():
            parts = (contig, POSITION, REFERENCE, COUNTED)
            names[lacking] = _joined(*(self.text(each)[lacking] for each in parts if each in self.coords))
        return names

    def _sites(self, shared: set[str], in_any_order: bool) -> Array:
        contigs = self.text(CONTIG if CONTIG in shared else CONTIG_INDEX if CONTIG_INDEX in shared else "")
        # chr1 and 1 are two spellings of one contig.
        parts = [np.where(np.strings.startswith(contigs, "chr"), np.strings.replace(contigs, "chr", "", 1), contigs)]
        if COUNTED in shared:
            one, other = self.text(REFERENCE), self.text(COUNTED)
            is_kept = (one < other) | (not in_any_order)
            parts += [np.where(is_kept, one, other), np.where(is_kept, other, one)]
        return _joined(self.text(POSITION), *parts)

    def positions_in(self, other: "Variants") -> Array:
        """The position of each of these variants among the other's, or ABSENT or REPEATED."""
        shared = self.coords.keys() & other.coords.keys()
        telling = shared & {ID, CONTIG if CONTIG in shared else CONTIG_INDEX, POSITION, REFERENCE, COUNTED}
        if telling and all(np.array_equal(self.text(name), other.text(name)) for name in telling):
            return np.arange(len(self.text(ID)))
        ids = self.unique_ids()
        positions = np.where(ids == "", ABSENT, located(ids, other.unique_ids()))
        # A>AT and AT>A at one position are two variants, so the alleles are tried in their own order first.
        for in_any_order in (False, True) if POSITION in shared else ():
            if len(lacking := np.flatnonzero(positions == ABSENT)):
                sites = self._sites(shared, in_any_order)[lacking]
                positions[lacking] = located(sites, other._sites(shared, in_any_order))
        return positions

    def _agree(self, other: "Variants", positions: Array, order: tuple[str, str]) -> Array:
        """Whether our reference and counted allele are the other's in this order. One that is missing may be any."""
        pairs = [
            (self.text(mine), other.text(theirs)[positions])
            for mine, theirs in zip((REFERENCE, COUNTED), order, strict=True)
        ]
        upper = np.strings.upper(np.array(pairs))
        # Letter case counts only where nothing else tells a variant's two alleles apart, as with D and d.
        pairs = list(np.where((upper[0] == upper[1]).any(axis=0), np.array(pairs), upper))
        agree = [(mine == theirs) | _is_blank(mine) | _is_blank(theirs) for mine, theirs in pairs]
        return np.asarray(agree[0] & agree[1])

    def swapped_in(self, other: "Variants") -> Array:
        """A mask of the other's variants that count our reference allele."""
        positions, swapped = self.positions_in(other), np.zeros(len(other.text(ID)), bool)
        is_same, is_reverse = (
            self._agree(other, positions.clip(0), each) for each in ((REFERENCE, COUNTED), (COUNTED, REFERENCE))
        )
        swapped[positions[(positions >= 0) & is_reverse & ~is_same]] = True
        return swapped

    def index_in(self, other: "Variants", words: Wording) -> Array | None:
        """The index that puts the other's variants in our order, or None if they are. Its alleles must be flipped."""
        positions = self.positions_in(other)
        length = len(other.text(ID))
        is_in_place = np.array_equal(positions, np.arange(length))
        index = None if is_in_place else index_from(positions, self.names(), length, words)
        if len(clashes := np.flatnonzero(~self._agree(other, positions, (REFERENCE, COUNTED)))):
            mine, theirs = int(clashes[0]), int(positions[clashes[0]])
            found, wanted = (
                f"{each.text(REFERENCE)[at][:20]}/{each.text(COUNTED)[at][:20]}"
                for each, at in ((other, theirs), (self, mine))
            )
            raise InputError(
                f"The variant {self.names()[mine][:60]!r} has the alleles {found!r} in {words.owner}, but {wanted!r} "
                f"in {words.wanter} ({len(clashes):,} differ). Only swapped alleles of calls are flipped, so put both "
                "on the same reference and strand."
            )
        return index


CALENDAR_SYNONYMS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}


@dataclass(frozen=True, eq=False)
class Coordinate:
    """The index of a stacked dimension holds tuples, and `levels` names the coordinates that they are made of."""

    dims: tuple[str, ...]
    values: Array
    attrs: dict[str, str] = field(default_factory=dict)
    levels: tuple[str, ...] = ()

    @property
    def epoch(self) -> str:
        """What its numbers count from, if they stand for dates."""
        calendar = self.attrs.get("calendar", "standard").lower()
        is_counted = " since " in self.attrs.get("units", "") and self.values.dtype.kind in "iuf"
        return f"{self.attrs['units']} ({CALENDAR_SYNONYMS.get(calendar, calendar)})" if is_counted else ""

    @property
    def holds_dates(self) -> bool:
        return self.values.dtype.kind == "M" or hasattr(next(self.values.flat, None), "isoformat")

    def with_dates(self, name: str) -> "Coordinate":
        """Dates where xarray can make them. Otherwise the numbers stay, beside their units."""
        if not self.epoch:
            return self
        xr = needed("xarray", "xarray", f"Decoding the dates in {name}")
        with suppress(ValueError, OverflowError, ImportError), warnings.catch_warnings(action="ignore"):
            dates = xr.conventions.decode_cf_variable(name, xr.Variable(self.dims, self.values, self.attrs))
            return Coordinate(self.dims, dates.values, text_attributes(dates.attrs))
        return self

    def difference(self, other: "Coordinate") -> str | None:
        """The first place where two of the same shape differ, in words."""
        one, two = (self, other) if self.epoch == other.epoch else (self.with_dates("X"), other.with_dates("X"))
        mine, theirs = one.values, two.values
        if len(self.dims) > 1 and set(self.dims) == set(other.dims):
            theirs = theirs.transpose([other.dims.index(dim) for dim in self.dims])
        if mine.shape != theirs.shape:
            return f"shape {mine.shape} against {theirs.shape}"
        if one.epoch and two.epoch and one.epoch != two.epoch:
            return f"{one.epoch!r} against {two.epoch!r}"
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
        return f"{mine.ravel()[differs[0]]} against {theirs.ravel()[differs[0]]} at position {differs[0]:,}"


def text_attributes(attrs: Any) -> dict[str, str]:
    return {key: attrs[key] for key in ("units", "calendar", "long_name") if isinstance(attrs.get(key), str)}


@dataclass(frozen=True, eq=False)
class Grid(Schema):
    """The dimensions that flatten into the columns.

    `added` lists the coordinates that format version 1 did not read, and `stacked` gives the coordinates that are the
    levels of each stacked dimension.
    """

    kind = "grid"

    sample_dim: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: dict[str, Coordinate]
    name: str | None = None
    attrs: dict[str, str] = field(default_factory=dict)
    added: tuple[str, ...] = ()
    stacked: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def variants(self) -> Variants | None:
        """If each column is a variant that has an ID or alleles."""
        return Variants.of({name: each.values for name, each in self.coords.items()}) if len(self.dims) == 1 else None

    def fields(self) -> dict[str, Any]:
        saved: dict[str, Any] = {"sample_dim": self.sample_dim, "dims": list(self.dims), "shape": list(self.shape)}
        saved |= {"name": self.name, "attrs": self.attrs, "coords": []}
        saved |= {name: value for name in ("added", "stacked") if (value := getattr(self, name))}
        for number, (name, coordinate) in enumerate(self.coords.items()):
            values: Any = coordinate.values
            if values.dtype.kind in "biufmM":
                values = values.astype(values.dtype.newbyteorder("="))
                dtype, values = values.dtype.name, values.view("i8") if values.dtype.kind in "mM" else values
            elif name in self.added and values.ndim == 1:  # There may be millions, which are too many for JSON.
                dtype, values = "T", as_text(values)
            else:
                dtype, values = "str", as_text(values).tolist()
            saved["coords"].append({"name": name, "dims": coordinate.dims, "dtype": dtype, "attrs": coordinate.attrs})
            saved[f"coord{number}"] = values
        return saved

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        coords = {
            each["name"]: Coordinate(
                tuple(each["dims"]), np.asarray(fields[f"coord{number}"]).astype(each["dtype"]), each["attrs"]
            )
            for number, each in enumerate(fields["coords"])
        }
        dims, shape, added = (tuple(fields.get(name, ())) for name in ("dims", "shape", "added"))
        stacked = {dim: tuple(levels) for dim, levels in fields.get("stacked", {}).items()}
        return cls(fields["sample_dim"], dims, shape, coords, fields["name"], fields["attrs"], added, stacked)

    def as_released(self) -> "Grid":
        coords = {name: each for name, each in self.coords.items() if name not in self.added}
        return replace(self, coords=coords, added=(), stacked={})

    def by_cell(self, coordinate: Coordinate) -> Array:
        """A coordinate's value for each column."""
        ordered = coordinate.values.transpose(np.argsort([self.dims.index(dim) for dim in coordinate.dims]))
        shape = [size if dim in coordinate.dims else 1 for dim, size in zip(self.dims, self.shape, strict=True)]
        return np.broadcast_to(ordered.reshape(shape), self.shape).ravel()

    def _levels(self) -> tuple[str, ...]:
        """The coordinates that tell the columns apart. A dimension that has none stands for its own count."""
        return tuple(level for dim in self.dims for level in self.stacked.get(dim, (dim,)))

    def _counted(self) -> dict[str, Coordinate]:
        plain = (each for each in zip(self.dims, self.shape, strict=True) if each[0] not in self.stacked)
        return {dim: Coordinate((dim,), np.arange(size)) for dim, size in plain} | self.coords

    def narrowed(self, columns: Array) -> "Grid":
        """Some cells of several dimensions become one stacked dimension."""
        is_line = len(self.dims) == 1
        dims, coords = self.dims if is_line else ("cell",), self.coords if is_line else self._counted()
        coords = {name: Coordinate(dims, self.by_cell(each)[columns], each.attrs) for name, each in coords.items()}
        line = replace(self, dims=dims, shape=(len(columns),), coords=coords)
        return line if is_line else replace(line, added=tuple(coords), stacked={"cell": self._levels()})

    def column_names(self) -> list[str] | None:
        labels = self.labels()
        return None if labels is None else list(labels.tolist())

    def labels(self) -> Array | None:
        index = self.coords.get(self.dims[0]) if len(self.dims) == 1 else None
        if index and index.values.dtype.kind in "OSTU":
            return as_text(index.values)
        return variants.names() if (variants := self.variants) else None

    def cell_names(self) -> list[str]:
        """Such as "lat=10, lon=20", for columns that have no name of their own."""
        coords = self._counted()
        texts = {name: replace(coords[name], values=as_text(coords[name].values)) for name in self._levels()}
        parts = [np.strings.add(np.array(f"{name}=", TEXT), self.by_cell(each)) for name, each in texts.items()]
        return list(reduce(lambda first, second: first + ", " + second, parts).tolist())

    def same_as(self, other: Schema | None) -> bool:
        if isinstance(other, Grid):
            return self.difference(other) is None
        return self.labels() is not None and super().same_as(other)

    def difference(self, other: "Grid") -> str | None:
        """Why the columns of the two cannot be paired by position. As in xarray, only shared coordinates count."""
        is_bare = all(len(each.dims) < 2 for each in (self, other))
        is_bare &= not (self.as_released().coords and other.as_released().coords)
        if not (is_bare and self.size == other.size) and (self.dims, self.shape) != (other.dims, other.shape):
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
