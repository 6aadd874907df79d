"""The labels of the rows, and the check that two inputs list the same samples in the same order."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ridgedask.errors import InputError, warn
from ridgedask.model import Array
from ridgedask.sources.labels.grid import Coordinate
from ridgedask.sources.labels.pairing import ABSENT, TEXT, as_text, comparable, folded, is_default, located

ID_COLUMN = re.compile(r"(?i)#?(i?id|eid|(sample|subject)[ _.]?(id|name)?|obs_names|_index)")
ALIGN = "Pair them by ID with ridgedask.align, after open_table(..., id=NAME) for a table, or with the flag --id NAME."


class Ids:
    """A label for each of `count` rows. `blocks()` gives them in runs, and is called only if they are needed.

    Two with the same `origin` are known to be equal without being read.
    """

    def __init__(self, name: str, count: int, blocks: Callable[[], Iterable[Array]], origin: object = None) -> None:
        self.name, self.count, self.blocks, self.origin = name, count, blocks, origin or object()

    @classmethod
    def held(cls, name: str, values: Array) -> Self:
        ids = cls(name, len(values), lambda: [values])
        ids.values = values
        return ids

    @cached_property
    def values(self) -> Array:
        """Held in this process, outside the memory limit. Text takes 16 bytes, and more for over 15 characters."""
        values, first = np.empty(0), 0
        for block in self.blocks():
            block = block if block.dtype.kind in "iuM" else as_text(block)
            values = np.empty(self.count, block.dtype) if not first else values
            values = values if values.dtype == block.dtype else as_text(values)
            values[first : first + len(block)], first = block, first + len(block)
        return values

    @cached_property
    def _digest(self) -> bytes:
        digest = hashlib.sha256()
        for block in self.blocks():
            digest.update("\0".join([*as_text(block).tolist(), ""]).encode())
        return digest.digest()

    def same_as(self, other: "Ids") -> bool:
        """Stored IDs stream past, so that inputs which agree take no memory."""
        if self.origin == other.origin:
            return True
        if "values" in vars(self) and "values" in vars(other):
            values = self.values, other.values
            return np.array_equal(*(values if values[0].dtype == values[1].dtype != object else comparable(*values)))
        return self._digest == other._digest

    def picked(self, selection: Any, count: int) -> "Ids":
        origin = (self.origin, selection) if isinstance(selection, slice) else None
        return Ids(self.name, count, lambda: [self.values[selection]], origin)


@dataclass(frozen=True, eq=False)
class Samples:
    """What labels the rows of a source.

    `ids` are their IDs. `columns` are the columns of a table that might hold IDs, though nobody said so, and `table`
    is that table. `dim` and `coords` are those of named dimensions; with `is_xarray`, predictions come in a DataArray.
    `lost` counts the samples that `align` left out, under "" or the name of a block.
    """

    ids: Ids | None = None
    columns: tuple[Ids, ...] = ()
    table: object = None
    is_pandas: bool = False
    dim: str | None = None
    coords: dict[str, Coordinate] = field(default_factory=dict)
    is_xarray: bool = False
    lost: dict[str, int] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        """Tasks have no use for IDs, which may be many."""
        return Samples, (None, (), None, False, self.dim, self.coords, self.is_xarray, self.lost)

    def picked(self, selection: Any, count: int) -> "Samples":
        """Those of the `count` rows that a slice, a mask or indices select."""
        coords = {name: replace(each, values=each.values[selection]) for name, each in self.coords.items()}
        columns = tuple(each.picked(selection, count) for each in self.columns)
        return replace(self, ids=self.ids and self.ids.picked(selection, count), columns=columns, coords=coords)

    @property
    def has_ids(self) -> bool:
        """An index of pandas or xarray that merely counts the rows holds none."""
        is_index = self.is_pandas or self.dim is not None
        return bool(self.ids) and not (
            is_index and self.ids and self.ids.name in ("", self.dim) and is_default(self.ids.values)
        )


def align_hint(one: Samples | None, other: Samples | None) -> str:
    """For two inputs of different lengths: what to do, if both seem to have IDs."""
    have_ids = (
        each and (each.has_ids or any(ID_COLUMN.fullmatch(ids.name) for ids in each.columns)) for each in (one, other)
    )
    return f" {ALIGN}" * all(have_ids)


def side_by_side(parts: Sequence[Samples | None], names: Sequence[str] | None) -> Samples | None:
    """The samples of blocks side by side, which have been checked against each other."""
    known = [each for each in parts if each]
    if not known:
        return None
    labelled = max(known, key=lambda each: (each.ids is not None, not each.is_pandas, each.has_ids))
    gridded = max(known, key=lambda each: (each.dim is not None, _index(each) is not None, len(each.coords)))
    lost = {
        f"{block}block {name!r} of ": count
        for name, each in zip(names or range(len(parts)), parts, strict=True)
        if each
        for block, count in each.lost.items()
    }
    columns, is_xarray = tuple(ids for each in known for ids in each.columns), any(each.is_xarray for each in known)
    table = next((each.table for each in known if each.table), None)
    return Samples(labelled.ids, columns, table, labelled.is_pandas, gridded.dim, gridded.coords, is_xarray, lost)


def one_below_another(parts: Sequence[Samples | None]) -> Samples | None:
    """The samples of parts that are joined by rows, with the labels that all the parts have."""
    known = [each for each in parts if each]
    if not known:
        return None
    first, is_whole = known[0], len(known) == len(parts)
    shared = [name for name in first.coords if is_whole and all(name in each.coords for each in known)]
    coords = {name: _end_to_end([each.coords[name] for each in known]) for name in shared}
    found, ids = [each.ids for each in known if each.ids], None
    if first.dim in coords:
        _check_time(str(first.dim), coords[str(first.dim)])
        ids = Ids.held(str(first.dim), coords[str(first.dim)].values)
    elif len(found) == len(parts):
        count = sum(each.count for each in found)
        ids = Ids(found[0].name, count, lambda: (block for each in found for block in each.blocks()))
    return Samples(ids, (), None, all(each.is_pandas for each in known), first.dim, coords, first.is_xarray)


def _end_to_end(parts: list[Coordinate]) -> Coordinate:
    values = [each.values for each in parts]
    if all(each.holds_dates for each in parts) and len({type(each[0]) for each in values if len(each)}) > 1:
        values = [as_text(each).astype(str) for each in values]  # Dates of two calendars cannot be compared.
    # Labels of different kinds, or that count from different dates, must still differ from any others.
    elif len({(each.values.dtype.kind in "mM", each.epoch or each.attrs.get("units")) for each in parts}) > 1:
        values = [np.array([f"{each.epoch or each.attrs.get('units', '')} {x}" for x in each.values]) for each in parts]
        return Coordinate(parts[0].dims, np.concatenate(values), {"units": "several"})
    return replace(parts[0], values=np.concatenate(values))


def _check_time(dim: str, index: Coordinate) -> None:
    is_time = index.holds_dates or index.epoch or (dim == "time" and index.attrs.get("units") != "several")
    if is_time and not index.levels and len(wrong := np.flatnonzero(index.values[1:] <= index.values[:-1])):
        before, after = as_text(index.values[wrong[0] : wrong[0] + 2])
        warn(
            f"In the joined files, {dim} {'repeats' if before == after else 'runs backwards'}: {after} follows "
            f"{before} at row {wrong[0] + 1:,}. Check that the files are in order and that none overlaps another."
        )


def _index(samples: Samples) -> Coordinate | None:
    """The coordinate of its dimension, or what VCF Zarr has in place of one."""
    return samples.coords.get(samples.dim or "") or samples.coords.get("sample_id")


def _check_coordinates(one: Samples, other: Samples, roles: tuple[str, str]) -> bool:
    """Refuse coordinates that differ. If both sides have an index, only that counts, and True is returned."""
    pairs = {name: (each, other.coords[name]) for name, each in one.coords.items() if name in other.coords}
    if (first := _index(one)) and (second := _index(other)):
        pairs = {str(one.dim): (first, second)}
    for name, (mine, theirs) in pairs.items():
        if found := mine.difference(theirs):
            raise InputError(
                f"{roles[0]} and {roles[1]} label their samples differently: {name} is {found}. {ALIGN} If they are "
                f"meant to pair by position, use assign_coords to give {roles[1]} the labels of {roles[0]}."
            )
    return bool(_index(one) and _index(other))


def _columns_with(ids: Ids, samples: Samples, by_value: bool) -> list[Ids]:
    """A table's columns that hold IDs of this kind, to judge by their names, or else by their first values."""
    named = [
        each for each in samples.columns if ID_COLUMN.fullmatch(each.name) or folded(each.name) == folded(ids.name)
    ]
    others = [each for each in samples.columns if each not in named]
    if not (by_value and others):
        return named
    # Numbers could be those of anything.
    heads = np.array([as_text(next(iter(each.blocks()))[:1])[0] for each in others], TEXT)
    is_word = np.array([bool(re.search(r"[^\d\s.,+-]", each)) for each in heads.tolist()])
    is_found = is_word & (located(heads, ids.values) != ABSENT) if is_word.any() else is_word
    return named + [each for each, found in zip(others, is_found, strict=True) if found]


def _check_ids(
    first: Ids, second: Ids, roles: tuple[str, str], only_warns: bool, may_differ: bool, are_ids: bool
) -> None:
    """Refuse, or warn of, two sets of IDs that are not the same.

    only_warns: the same ones in another order get a warning, and no refusal.
    may_differ: any other difference is passed over.
    are_ids: they are known to be IDs, so that it is worth a warning even if none is at another row.
    """
    mine, theirs = comparable(first.values, second.values)
    rows = np.flatnonzero(mine != theirs)
    places = located(theirs[rows], mine)
    is_displaced = places != ABSENT
    if not len(rows) or not (is_displaced.any() or (are_ids and not may_differ)):
        return
    row = int(rows[is_displaced.argmax()])
    found = " against ".join(repr(as_text(each[row : row + 1])[0][:60]) for each in (mine, theirs))
    example = f"row {row:,} is {found}" + f" in {second.name!r}" * bool(second.name)
    if not is_displaced.any():
        warn(f"{roles[0]} and {roles[1]} have different sample IDs ({example}), and pair by position. {ALIGN}")
    elif is_displaced.all() and (located(mine[rows], theirs) != ABSENT).all():
        problem = f"{roles[0]} and {roles[1]} have the same sample IDs in another order: {example}."
        if not only_warns:
            raise InputError(f"{problem} {ALIGN}")
        warn(f"{problem} They pair by position, as in scikit-learn. To pair them by index, use ridgedask.align.")
    elif not may_differ:
        shifts = (places - rows)[is_displaced]
        # Times that are shifted as a whole are a forecast's.
        are_times = any(
            each.values.dtype.kind in "iufMm" or hasattr(each.values[0], "isoformat") for each in (first, second)
        )
        if not (are_times and (shifts == shifts[0]).all() and len(rows) == len(mine)):
            raise InputError(
                f"{roles[0]} and {roles[1]} list different samples, some at other rows: {example}. {ALIGN}"
            )


def _is_row_count(samples: Samples) -> bool:
    """Whether its index is one that pandas made: a count, or what is left of one after a filter or a shuffle."""
    ids = samples.ids
    return bool(ids and (not samples.has_ids or (samples.is_pandas and not ids.name and ids.values.dtype.kind in "iu")))


def check_same_samples(one: Samples | None, other: Samples | None, roles: tuple[str, str]) -> None:
    """Refuse two inputs of equal length whose labels say that their rows do not belong together."""
    if not (one and other) or _check_coordinates(one, other, roles):
        return
    are_pandas = one.is_pandas and other.is_pandas
    pairs = [(one.ids, other.ids, True)] if one.ids and other.ids else []
    if pairs and pairs[0][0].same_as(pairs[0][1]) and (are_pandas or not (_is_row_count(one) or _is_row_count(other))):
        return
    # Rows of one table are paired as the user picked them.
    if one.table is None or one.table != other.table:
        if one.ids and one.has_ids and not other.has_ids:
            pairs += [(one.ids, each, False) for each in _columns_with(one.ids, other, True)]
        elif other.ids and other.has_ids and not one.has_ids:
            pairs += [(each, other.ids, False) for each in _columns_with(other.ids, one, True)]
        elif not one.has_ids:
            named = (each for each in one.columns if ID_COLUMN.fullmatch(each.name))
            pairs += [(mine, theirs, False) for mine in named for theirs in _columns_with(mine, other, False)]
    is_count = _is_row_count(one) or _is_row_count(other)
    if any(first.same_as(second) for first, second, is_own in pairs if not is_own):
        return
    for first, second, is_own in pairs:
        if not first.same_as(second):
            is_weak = are_pandas or (is_own and not (one.has_ids and other.has_ids))
            _check_ids(first, second, roles, is_weak, is_weak or (is_own and is_count), is_own and not is_count)
