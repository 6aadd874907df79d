"""Coefficients and predictions on the grids that xarray gave the data."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ridgedask.sources.base import Source
from ridgedask.sources.labels.grid import Coordinate, Grid
from ridgedask.sources.labels.samples import Samples
from ridgedask.sources.labels.schema import Schema
from ridgedask.sources.request import needed


def _coords(grid: Grid) -> dict[str, Any]:
    """xarray and netCDF do not know NumPy's variable-width text."""
    return {
        name: (each.dims, each.values.astype(object) if each.values.dtype.kind == "T" else each.values, each.attrs)
        for name, each in grid.coords.items()
    }


def _line(dim: str, size: int, labels: Any = None) -> Grid:
    coords = {} if labels is None else {dim: Coordinate((dim,), np.asarray(labels))}
    return Grid("sample", (dim,), (size,), coords)


def _columns(schema: Schema | None, dim: str, size: int) -> Grid:
    if isinstance(schema, Grid) and schema.dims and schema.size == size:
        return schema
    names = schema.column_names() if schema else None
    return _line(dim, size, names if names and len(names) == size else None)


def _targets(estimator: Any, count: int, is_vector: bool) -> Grid:
    """What the outputs of a model are. A single one keeps the dimensions of y, if it had more than one."""
    schema = estimator._schemas[1]
    if is_classifier(estimator) and not (isinstance(schema, Grid) and schema.size == count > 1):
        return Grid("sample", (), (), {}) if is_vector else _line("class", count, estimator.classes_)
    if is_vector and not (isinstance(schema, Grid) and len(schema.dims) > 1):
        return Grid("sample", (), (), {})
    return _columns(schema, "target", count)


def _apart(grid: Grid, taken: set[str]) -> Grid:
    """The targets' grid, with target_ before each name that is taken."""

    def renamed(name: str) -> str:
        return f"target_{name}" if name in taken else name

    coords = {
        renamed(name): Coordinate(tuple(map(renamed, each.dims)), each.values, each.attrs)
        for name, each in grid.coords.items()
    }
    return Grid(grid.sample_dim, tuple(map(renamed, grid.dims)), grid.shape, coords)


def labelled(predictions: Any, x: Source, estimator: Any) -> Any:
    """What `predict` returns, given the plain NumPy or Dask array: a DataArray if there is anything to label."""
    samples, fitted = x.samples if x.samples and x.samples.dim else None, estimator._schemas[1]
    y = fitted if isinstance(fitted, Grid) else None
    if not (samples and samples.is_xarray) and not (y and (y.as_released().coords or len(y.dims) > 1)):
        return predictions
    xr = needed("xarray", "xarray", "Predicting on a grid")
    samples = samples or Samples(dim=y.sample_dim if y else "sample")
    is_vector = predictions.ndim == 1
    targets = _apart(
        _targets(estimator, 1 if is_vector else predictions.shape[1], is_vector), {str(samples.dim), *samples.coords}
    )
    coords = {name: (samples.dim, each.values, each.attrs) for name, each in samples.coords.items()} | _coords(targets)
    values = predictions.reshape(predictions.shape[0], *targets.shape)
    attrs = y.attrs if y and not is_classifier(estimator) else None
    return xr.DataArray(values, coords, (samples.dim, *targets.dims), attrs=attrs).rename(y and y.name)


def coef_xarray(estimator: Any) -> Any:
    """`coef_` with the dimensions of y and then those of X. Features and targets that had no values are NaN."""
    xr, coef = needed("xarray", "xarray", "coef_xarray"), estimator.coef_
    features = _columns(estimator._schemas[0], "feature", coef.shape[-1])
    targets = _targets(estimator, 1 if coef.ndim == 1 else coef.shape[0], coef.ndim == 1)
    targets = _apart(targets, {*features.dims, *features.coords})
    empty_targets = np.isnan(estimator.intercept_)[..., None] if coef.ndim > 1 else np.isnan(estimator.intercept_)
    for empty in (np.isnan(getattr(estimator, "feature_means_", 0.0)), empty_targets):
        coef = np.where(empty, np.nan, coef)
    values = coef.reshape(*targets.shape, *features.shape)
    return xr.DataArray(values, _coords(targets) | _coords(features), (*targets.dims, *features.dims)).rename("coef")
