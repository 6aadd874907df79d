"""Options that have a value for each feature or target, and labels to say which: `penalty_factor` and `alpha`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.sources.arrays.named import coordinates_of, is_xarray
from ridgedask.sources.labels.features import leaves, names_of, owners_of
from ridgedask.sources.labels.grid import Coordinate, Grid
from ridgedask.sources.labels.pairing import ABSENT, TEXT, Wording, as_text, folded, is_default, located, pair
from ridgedask.sources.labels.schema import Schema, TableSchema
from ridgedask.sources.opening import open_source
from ridgedask.units import quoted


@dataclass(frozen=True)
class _Labelled:
    values: Array
    dims: tuple[str, ...]
    coords: dict[str, Coordinate]

    @classmethod
    def line(cls, values: Any, labels: Any) -> "_Labelled":
        return cls(np.asarray(values), ("",), {"": Coordinate(("",), np.asarray(labels))})


def _labelled(value: Any, option: str) -> _Labelled | None:
    if isinstance(value, Mapping):
        return _Labelled.line([*value.values()], np.fromiter(value, object))
    if is_xarray(value):
        return _Labelled(value.values, tuple(map(str, value.dims)), coordinates_of(value)) if value.ndim else None
    if hasattr(value, "iloc") and value.ndim == 1:
        line, index = _Labelled.line(value, value.index), value.index
        # The levels of a stacked index may be a grid's coordinates.
        for number, name in enumerate(index.names if index.nlevels > 1 else ()):
            line.coords[str(name)] = Coordinate(line.dims, np.asarray(index.get_level_values(number)))
        return line
    source = open_source(value, option) if isinstance(value, da.Array) and value.ndim in (1, 2) else None
    if source and source.samples and source.samples.dim and isinstance(grid := source.schema, Grid):
        values = np.asarray(value).reshape(-1, *grid.shape)
        return _Labelled(values, (source.samples.dim, *grid.dims), source.samples.coords | grid.coords)
    return (
        _Labelled.line(value, source.samples.ids.values) if source and source.samples and source.samples.ids else None
    )


def _keys(levels: list[Array]) -> Array:
    """One label for each position, from its coordinates."""
    return levels[0] if len(levels) == 1 else np.array([*map(str, zip(*map(as_text, levels), strict=True))], TEXT)


def _positions_along(given: _Labelled, dim: str, grid: Grid, option: str) -> Array:
    """For each cell of the grid, its position along one of the option's dimensions."""
    shared = [name for name, each in given.coords.items() if each.dims == (dim,) and name in grid.coords]
    shared, length = [dim] if dim in shared else shared, given.values.shape[given.dims.index(dim)]
    mine, theirs = ([coords[name] for name in shared] for coords in (grid.coords, given.coords))
    if dim in grid.dims and not any(one.difference(other) for one, other in zip(mine, theirs, strict=True)):
        if length != (size := grid.shape[grid.dims.index(dim)]):
            raise InputError(f"{option} has {length:,} values along {dim!r}, but the data has {size:,}.")
        return grid.by_cell(Coordinate((dim,), np.arange(size)))
    wanted, found = _keys([grid.by_cell(each) for each in mine]), _keys([each.values for each in theirs])
    if wanted.dtype.kind == found.dtype.kind == "f" and wanted.dtype != found.dtype:
        wanted, found = wanted.astype(np.float32), found.astype(np.float32)
    if ((positions := located(wanted, found)) < 0).any():
        lacking = as_text(wanted[positions < 0][:1])[0][:60]
        raise InputError(
            f"{option} needs one value at {', '.join(shared)} {lacking!r}, which the data has. "
            "Give it the data's coordinates, each once."
        )
    return positions


def _by_name(given: _Labelled, schema: Schema, option: str) -> Array:
    """The values in the order of the features. A table's column of text or lists may be named for all its features."""
    found, values, wanted = given.coords[given.dims[0]].values, given.values, schema.labels()
    if wanted is None and found.dtype.kind in "OTU":  # The names that `coef_frame` gives to cells.
        cells = np.array(names_of(schema, 0), TEXT)
        wanted = cells if (located(cells, found) != ABSENT).any() else None
    if wanted is None and isinstance(schema, Grid) and len(schema.dims) == 1 and schema.dims[0] in schema.coords:
        wanted = schema.coords[schema.dims[0]].values
    if wanted is None or is_default(found):
        return values
    # What a filter leaves of pandas' count of the rows names nothing.
    if found.dtype.kind in "iu" and (np.diff(found) > 0).all() and (located(wanted, found) == ABSENT).all():
        return values
    if not isinstance(schema, Grid):
        wanted, owners = (np.array(each(schema, len(wanted)), TEXT) for each in (names_of, owners_of))
        whole = np.flatnonzero((owners != wanted) & (located(wanted, found) == ABSENT))
        whole = whole[located(owners[whole], found) >= 0]
        values = np.append(values, values[located(owners[whole], found)])
        found = np.append(as_text(found), wanted[whole])
    words = Wording(option, "name", "the data", "Give it a value for each, or give an array with no labels.")
    index = pair(wanted, found, words, fold=isinstance(schema, TableSchema))
    return values if index is None else values[index]


def _with_default(given: Mapping[Any, Any], schema: Schema, width: int, option: str, default: float) -> list[Any]:
    """A dict's values in the order of the features. A misspelt name must not leave its feature at the default."""
    names, owners = names_of(schema, width), owners_of(schema, width)
    plain = folded if isinstance(schema, TableSchema) and len({*map(folded, names)}) == width else str
    values = {plain(str(name)): value for name, value in given.items()}
    known = {*map(plain, names), *map(plain, owners)}
    if unknown := [str(name) for name in given if plain(str(name)) not in known]:
        raise InputError(f"{option} names {quoted(unknown)}, which the data lacks. Its features are {quoted(names)}.")
    pairs = zip(map(plain, names), map(plain, owners), strict=True)
    return [values.get(name, values.get(owner, default)) for name, owner in pairs]


def in_order_of(schema: Schema | None, value: Any, option: str, default: float | None = None) -> Any:
    """The value for each column, if it comes with labels: in a dict, a Series, a DataArray or an opened array.

    A DataArray is broadcast over a grid. With a `default`, a dict may leave columns out.
    """
    if isinstance(value, Mapping):
        if schema is None or (labels := schema.labels()) is None:
            raise InputError(f"{option} is a dict of names, but the data's columns have none. Give an array.")
        if default is not None:
            return _with_default(value, schema, len(labels), option, default)
    if schema is None or (given := _labelled(value, option)) is None:
        return value
    (grid, _), *others = leaves(schema, 0)
    if isinstance(grid, Grid) and not others:
        known = {*grid.dims, *(each.dims[0] for name, each in given.coords.items() if name in grid.coords)}
        if known.issuperset(given.dims):
            return given.values[tuple(_positions_along(given, dim, grid, option) for dim in given.dims)]
    return _by_name(given, schema, option) if given.values.ndim == 1 and given.dims[0] in given.coords else value
