"""X, y and the weights, opened together and checked against each other."""

import numbers
import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgedask.errors import InputError, NonFiniteCell, warn
from ridgedask.model import Array
from ridgedask.sources.base import MemorySource, Source
from ridgedask.sources.labels.features import leaves
from ridgedask.sources.labels.grid import Grid
from ridgedask.sources.labels.samples import align_hint, check_same_samples
from ridgedask.sources.labels.schema import Schema, Schemas, TableSchema, target_among_features, telling
from ridgedask.sources.opening import open_source
from ridgedask.sources.views.transformed import watched

ALL_ZERO = "Every sample weight is zero. At least one must be positive."


@dataclass(frozen=True)
class Dataset:
    x: Source
    y: Source
    weights: Source | None

    @property
    def schemas(self) -> Schemas:
        return self.x.schema, self.y.schema

    @property
    def samples_lost(self) -> dict[str, int]:
        """How many samples of each input `align` left out."""
        inputs = {"X": self.x, "y": self.y, "sample_weight": self.weights}
        return {
            block + role: count
            for role, source in inputs.items()
            if source and source.samples
            for block, count in source.samples.lost.items()
        }

    @property
    def sources(self) -> list[Source]:
        return [each for each in (self.x, self.y, self.weights) if each is not None]


def open_features(value: Any, like: Schema | None = None) -> Source:
    x = open_source(value, "X", like=like)
    if x.is_vector:
        raise InputError(
            f"X must be 2-D, samples x features, but it has shape ({x.shape[0]},). Reshape your data: "
            "X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one sample."
        )
    for count, noun in zip(x.shape, ("sample", "feature"), strict=True):
        if not count:
            raise InputError(f"X has 0 {noun}(s) (shape={x.shape}) while a minimum of 1 is required.")
    return x


def check_sample_dims(first: Source, second: Source, roles: tuple[str, str]) -> None:
    """Refuse inputs whose samples lie along different dimensions, which equal lengths would pair in silence."""
    for (one, other), (role, other_role) in (((first, second), roles), ((second, first), roles[::-1])):
        along = other.samples.dim if other.samples else None
        if isinstance(one.schema, Grid) and along in one.schema.dims:
            raise InputError(
                f"{other_role} has its samples along {along!r}, but {role} along {one.schema.sample_dim!r}. Name the "
                f"dimension, as in open_array({role}, sample_dim={along!r}) or --sample-dim."
            )


def open_aligned(value: Any, role: str, x: Source, *, numeric: bool = True, like: Schema | None = None) -> Source:
    """An array with a row for each row of X."""
    along = x.samples.dim if x.samples else None
    source = open_source(value, role, numeric=numeric, like=like, along=along, is_features=False)
    check_sample_dims(x, source, ("X", role))
    if source.shape[0] != x.shape[0]:
        hint = "They must have one row for each sample." + align_hint(x.samples, source.samples)
        if source.shape[0] == x.shape[1]:
            hint = "If X is stored as features x samples, use open_array(X, transpose=True) or --transpose."
        elif source.shape[1] == x.shape[0]:
            hint = f"If {role} is stored with samples along its columns, use open_array({role}, transpose=True)."
            hint += " The command has --transpose-y." * (role == "y")
        if any(re.search(r"\.mat(/|$)", each.name, re.IGNORECASE) for each in (x, source)):
            hint += " MATLAB stores each matrix and vector transposed, so one from its files needs transpose=True."
        raise InputError(f"X has {x.shape[0]:,} rows, but {role} has {source.shape[0]:,}. {hint}")
    if not source.shape[1]:
        raise InputError(f"{role} has no columns.")
    if source is not value:  # A source that is passed in was checked when it was opened.
        check_same_samples(x.samples, source.samples, ("X", role))
    return watched(source, role)


def open_column(value: Any, role: str, x: Source, *, numeric: bool = True) -> Source:
    source = open_aligned(value, role, x, numeric=numeric)
    if source.shape[1] != 1:
        raise InputError(f"{role} has shape {source.shape}, but it must hold one value for each sample.")
    return source


def _refuse_target_among_features(x: Source, y: Source) -> None:
    """For a table that is given as a path, all of whose columns become features."""
    if isinstance(x.schema, TableSchema) and isinstance(y.schema, TableSchema):
        features = x.schema.input_names()
        if twins := [name for name in telling(y.schema.input_names()) if name in features]:
            remedy = f"Choose the features with open_table, as in X, y = open_table(path, target={twins[0]!r})."
            raise target_among_features(twins[0], x.name, remedy)


def _warn_of_unsummed_calls(x: Source) -> None:
    if any(isinstance(part, Grid) and {"variants", "ploidy"} <= {*part.dims} for part, _ in leaves(x.schema, 0)):
        warn(
            "X holds calls whose ploidy axis was not summed, so each chromosome's allele is a feature of its own. To "
            'count alleles, open it with sum_axis="ploidy" (--sum-axis ploidy).'
        )


def _warn_of_fitted_ids(x: Source, y: Source) -> None:
    """Warn if PLINK's column of IDs is fitted. They are often numbers, so nothing else would notice."""
    parts = (part for source in (x, y) for part, _ in leaves(source.schema, 0) if isinstance(part, TableSchema))
    if any(name in ("IID", "#IID") for part in parts for name in part.input_names()):
        warn(
            "The column 'IID' is fitted as a feature or a target. If it holds the samples' IDs, name it with "
            "open_table(..., id='IID') or --id IID, which also leaves FID out."
        )


def open_dataset(
    x_value: Any,
    y_value: Any,
    weight_value: Any,
    *,
    numeric: bool = True,
    allow_weightless: bool = False,
    like: Schemas = (None, None),
) -> Dataset:
    """Reads metadata only, but checks at once the weights that are in memory.

    `allow_weightless` is for one batch among many, whose weights may all be zero.
    """
    if y_value is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    x = watched(open_features(x_value, like[0]), "X")
    y = open_aligned(y_value, "y", x, numeric=numeric, like=like[1])
    if like[0] is None:
        _warn_of_unsummed_calls(x)
        _warn_of_fitted_ids(x, y)
    if like[0] is None and isinstance(x_value, str | os.PathLike):
        _refuse_target_among_features(x, y)
    if weight_value is None:
        return Dataset(x, y, None)
    if isinstance(weight_value, numbers.Real):
        weight_value = np.broadcast_to(float(weight_value), x.shape[0])
    weights = open_column(weight_value, "sample_weight", x)
    check_same_samples(y.samples, weights.samples, ("y", "sample_weight"))
    if isinstance(weights, MemorySource) and not checked_weights(weights.values, 0).any() and not allow_weightless:
        raise InputError(ALL_ZERO)
    return Dataset(x, y, weights)


def refuse_non_finite(values: Array, role: str, row: int, column: int | None = 0) -> None:
    """Name the first NaN or infinity of a block whose first entry is at (row, column)."""
    if values.dtype.kind != "f" or np.isfinite(values).all():
        return
    i, j = np.argwhere(~np.isfinite(values))[0]
    value, column = "NaN" if np.isnan(values[i, j]) else "infinity", None if column is None else int(column + j)
    raise NonFiniteCell(role, value, row + i, column, "Fill it, or leave its row out.").error()


def checked_weights(block: Array, row: int) -> Array:
    """A block (m, 1) of weights that starts at `row`, as float64 (m,)."""
    refuse_non_finite(block, "sample_weight", row, None)
    weights = block[:, 0].astype(np.float64, copy=False)
    if weights.min(initial=0.0) < 0:
        first = int(np.argmax(weights < 0))
        raise InputError(f"sample_weight is negative ({weights[first]:g}) at row {row + first}. Weights must be >= 0.")
    return weights
