"""Coefficients, predictions and each target's figures, on the grids that xarray gave the data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_classifier

from ridgedask.model import Array
from ridgedask.sources.base import Source
from ridgedask.sources.labels.grid import Coordinate, Grid
from ridgedask.sources.labels.samples import Samples
from ridgedask.sources.labels.schema import Schema
from ridgedask.sources.request import needed

if TYPE_CHECKING:
    from ridgedask.estimators.base import Estimator

_POINT = Grid("sample", (), (), {})


@dataclass(frozen=True)
class Labelling:
    """The grids that flatten into the rows and the columns of a result. If `transposed`, the columns come first."""

    rows: Grid
    columns: Grid
    name: str | None
    attrs: dict[str, str] = field(default_factory=dict)
    transposed: bool = False

    @property
    def grids(self) -> tuple[Grid, Grid]:
        return (self.columns, self.rows) if self.transposed else (self.rows, self.columns)

    def xarray(self, values: Any, purpose: str) -> Any:
        """`values` has its axes in the order of `grids`. `purpose` is for the error if xarray is not installed."""
        xr, (first, second) = needed("xarray", "xarray", purpose), self.grids
        # xarray does not know NumPy's variable-width text.
        coords = {
            name: (each.dims, each.values.astype(object) if each.values.dtype.kind == "T" else each.values, each.attrs)
            for name, each in (first.coords | second.coords).items()
        }
        array = xr.DataArray(values.reshape(first.shape + second.shape), coords, first.dims + second.dims)
        for dim, levels in (first.stacked | second.stacked).items():
            index = _stacked_index({name: coords[name][1] for name in levels})
            array = array.drop_vars(levels).assign_coords(xr.Coordinates.from_pandas_multiindex(index, dim))
            for name in levels:
                array.coords[name].attrs.update(coords[name][2])
        return array.assign_attrs(self.attrs).rename(self.name)


def _stacked_index(levels: dict[str, Array]) -> Any:
    """`unstack` follows the order of each level, and `set_index` would sort them, which turns a map upside down."""
    import pandas as pd

    orders = [pd.Index(values).dropna().unique() for values in levels.values()]
    is_complete, codes = math.prod(map(len, orders)) == len(next(iter(levels.values()))), []
    for number, values in enumerate(levels.values()):
        # Where cells are left out, labels first appear out of turn. Numbers and dates still show which way they run.
        if not is_complete and values.dtype.kind in "iufmM":
            rises, falls = (values[1:] > values[:-1]).sum(), (values[1:] < values[:-1]).sum()
            orders[number] = orders[number].sort_values(ascending=bool(rises >= falls))
        codes.append(orders[number].get_indexer(values))
    return pd.MultiIndex(orders, codes, names=[*levels])


def _line(dim: str, size: int, labels: Any = None) -> Grid:
    coords = {} if labels is None else {dim: Coordinate((dim,), np.asarray(labels))}
    return Grid("sample", (dim,), (size,), coords)


def _columns(schema: Schema | None, dim: str, size: int) -> Grid:
    if isinstance(schema, Grid) and schema.dims and schema.size == size:
        return schema
    names = schema.column_names() if schema else None
    return _line(dim, size, names if names and len(names) == size else None)


def _targets(estimator: "Estimator", count: int, is_vector: bool) -> Grid:
    """What the outputs of a model are. A single one keeps the dimensions of y, if it had more than one."""
    schema = estimator._schemas[1]
    if is_classifier(estimator) and not (isinstance(schema, Grid) and schema.size == count > 1):
        return _POINT if is_vector else _line("class", count, estimator.classes_)
    if is_vector and not (isinstance(schema, Grid) and len(schema.dims) > 1):
        return _POINT
    return _columns(schema, "target", count)


def _apart(grid: Grid, taken: set[str]) -> Grid:
    """The targets' grid, with target_ before each name that is taken."""

    def renamed(name: str) -> str:
        return f"target_{name}" if name in taken else name

    coords = {renamed(name): replace(each, dims=tuple(map(renamed, each.dims))) for name, each in grid.coords.items()}
    stacked = {renamed(dim): tuple(map(renamed, levels)) for dim, levels in grid.stacked.items()}
    return Grid(grid.sample_dim, tuple(map(renamed, grid.dims)), grid.shape, coords, stacked=stacked)


def _grid_of_y(estimator: "Estimator") -> Grid | None:
    schema = estimator._schemas[1]
    return schema if isinstance(schema, Grid) else None


def of_predictions(
    estimator: "Estimator", samples: Samples | None, shape: tuple[int, ...], taken: Iterable[str] = ()
) -> Labelling:
    """The samples of X by the grid of y. `taken` are further names that the targets' dimensions must avoid."""
    y = _grid_of_y(estimator)
    dim = (samples and samples.dim) or (y.sample_dim if y else "sample")
    own = samples.coords if samples else {}
    coords = {name: replace(each, dims=(dim,)) for name, each in own.items() if not each.levels}
    rows = Grid(
        dim, (dim,), shape[:1], coords, stacked={name: each.levels for name, each in own.items() if each.levels}
    )
    targets = _apart(_targets(estimator, math.prod(shape[1:]), len(shape) == 1), {dim, *own, *taken})
    attrs = y.attrs if y and not is_classifier(estimator) else {}
    return Labelling(rows, targets, y.name if y else None, attrs)


def of_coefficients(estimator: "Estimator") -> Labelling:
    """The grid of y and then that of X, as in `coef_`, which is written a run of features at a time."""
    *count, width = estimator.coef_.shape
    features, targets = (
        _columns(estimator._schemas[0], "feature", width),
        _targets(estimator, math.prod(count), not count),
    )
    return Labelling(features, _apart(targets, {*features.dims, *features.coords}), "coef", transposed=True)


def of_targets(estimator: "Estimator", count: int, name: str | None) -> Labelling:
    return Labelling(_apart(_targets(estimator, count, count == 1), {name} if name else set()), _POINT, name)


def of_bands(estimator: "Estimator", count: int, name: str) -> Labelling:
    """The bands, and then the grid of y."""
    names = np.array([*map(str, estimator.band_names_)], object)
    targets = _apart(_targets(estimator, count, count == 1), {name, "band"})
    return Labelling(targets, _line("band", len(names), names), name, transposed=True)


def of_trials(
    estimator: "Estimator", shape: tuple[int, ...], name: str, first: str, last: str, labels: Array
) -> Labelling:
    """The `first` axis, then the grid of y if `shape` has three axes, and `last` the alphas or the candidates."""
    count = math.prod(shape[1:-1])
    own = _apart(_targets(estimator, count, count == 1), {name, first, last}) if len(shape) > 2 else _POINT
    rows = Grid(first, (first, *own.dims), (shape[0], *own.shape), own.coords, stacked=own.stacked)
    return Labelling(rows, _line(last, len(labels), labels), name)


def labelled(predictions: Any, x: Source, estimator: "Estimator") -> Any:
    """What `predict` returns, given the plain NumPy or Dask array: a DataArray if there is anything to label."""
    y = _grid_of_y(estimator)
    if not (x.samples and x.samples.is_xarray) and not (y and (y.as_released().coords or len(y.dims) > 1)):
        return predictions
    return of_predictions(estimator, x.samples, predictions.shape).xarray(predictions, "Predicting on a grid")
