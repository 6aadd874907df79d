"""Apply a model a slab at a time, and turn a classifier's decision values into labels."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from scipy.sparse import issparse

from ridgedask.keys import checkpoint_key
from ridgedask.linalg.accumulate import SlabBuffer
from ridgedask.model import Array, LinearModel


def _as_float64(x: Array, buffer: SlabBuffer) -> Array:
    """x (m, c) in a form that BLAS takes. NumPy's other matmul loops are far slower, and integers overflow."""
    if issparse(x) or (x.dtype == np.float64 and (x.flags.c_contiguous or x.flags.f_contiguous)):
        return x
    slab = buffer.take_like(x)
    np.copyto(slab, x)
    return slab


# These finish lazy predictions on the workers, so their module must not import scikit-learn.
def first_column(values: Array) -> Array:
    return values[:, 0]


def unchanged(values: Array) -> Array:
    return values


class RowModel(Protocol):
    @property
    def intercept(self) -> Array: ...

    def predict(self, x: Array) -> Array:
        """(m, t) for float64 rows (m, p)."""


class RowPredictor:
    """The predictions (m, t) of a run of whole rows."""

    def __init__(self, model: RowModel, rows: slice) -> None:
        self._model, self._buffer = model, SlabBuffer()
        self._out = np.empty((rows.stop - rows.start, len(model.intercept)))
        self._latest = slice(0, 0)

    def add(self, x: Array) -> None:
        self._latest = slice(self._latest.stop, self._latest.stop + x.shape[0])
        self._out[self._latest] = self._model.predict(_as_float64(x, self._buffer))

    def is_finite(self) -> bool:
        return bool(np.isfinite(self._out[self._latest]).all())

    def result(self) -> Array:
        return self._out


class ColumnPredictor:
    """What a run of whole columns adds to the predictions (n, t). The first run brings the intercept.

    Coefficients that are not held come beside each slab.
    """

    def __init__(self, model: LinearModel, rows: int, columns: slice) -> None:
        self._coef, self._buffer = model.coef, SlabBuffer()
        self._sum = np.zeros((rows, len(model.intercept))) + (0.0 if columns.start else model.intercept)

    def add(self, x: Array, start: int, coef: Array | None = None) -> None:
        self._sum += _as_float64(x, self._buffer) @ (self._coef[start : start + x.shape[1]] if coef is None else coef)

    def is_finite(self) -> bool:
        return bool(np.isfinite(self._sum).all())

    def result(self) -> Array:
        return self._sum


@checkpoint_key("Scorer")
class Scorer:
    """Merges `measure(y, predictions, weights)` over slabs. With no model, x holds the predictions."""

    def __init__(self, model: RowModel | None, measure: Callable[..., Any], rows: slice) -> None:
        self._model, self._measure, self._buffer = model, measure, SlabBuffer()
        self._sums: Any = None
        self._finite = True

    def add(self, x: Array, y: Array, weights: Array | None) -> None:
        fitted = x if self._model is None else self._model.predict(_as_float64(x, self._buffer))
        sums = self._measure(y, fitted, weights)
        arrays = fitted, *(each for each in vars(sums).values() if isinstance(each, np.ndarray))
        self._finite = all(np.isfinite(each).all() for each in arrays)
        self._sums = sums if self._sums is None else self._sums + sums

    def is_finite(self) -> bool:
        return self._finite

    def result(self) -> Any:
        return self._sums


def decided(classes: Array, is_multilabel: bool, values: Array) -> Array:
    if is_multilabel:
        return (values > 0).astype(np.int64)
    return classes[(values[:, 0] > 0).astype(np.intp) if values.shape[1] == 1 else values.argmax(axis=1)]


def decided_or_blank(classes: Array, is_multilabel: bool, values: Array) -> Array:
    """A row that has no decision gets NaN, or empty text, since files cannot hold NaN among text."""
    labels, is_text = decided(classes, is_multilabel, values), classes.dtype.kind == "U"
    labels = labels if is_text else labels.astype(np.float64)
    labels[np.isnan(values).any(axis=1)] = "" if is_text else np.nan
    return labels
