"""Coefficients and predictions on the grids that xarray gave the data."""

from typing import Any

from ridgedask.sources.base import Source


def labelled(predictions: Any, x: Source, estimator: Any) -> Any:
    """What `predict` returns, given the plain NumPy or Dask array."""
    return predictions
