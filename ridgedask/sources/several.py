"""Several stores, given as a list or a glob, joined by rows."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ridgedask.errors import InputError
from ridgedask.planning.layout import COLUMNS, ROWS
from ridgedask.sources.arrays.grid import Coordinate, Grid, samples_of, with_samples
from ridgedask.sources.base import Source
from ridgedask.sources.concatenated import Concatenated
from ridgedask.sources.request import Use


def is_list_of_stores(value: Any) -> bool:
    """A list of numbers, or of lists of them, is data."""
    return isinstance(value, list | tuple) and any(
        isinstance(each, str | os.PathLike) or getattr(each, "shape", ()) for each in value
    )


def one_below_another(values: Sequence[Any], opened: Callable[[Any, Use], Source], use: Use) -> Source:
    parts: list[Source] = []
    for value in values:
        # A grid may be stored in another order of dimensions. A table held to the first would lose its own levels.
        grids = (each.schema for each in parts if isinstance(each.schema, Grid))
        parts.append(opened(value, replace(use, like=use.like or next(grids, None))))
    first = next((each for each in parts if each.schema), parts[0])
    for part in parts:
        if part.shape[COLUMNS] != first.shape[COLUMNS]:
            raise InputError(
                f"Stores that are joined by rows need the same columns, but {first.name} has "
                f"{first.shape[COLUMNS]:,} and {part.name} has {part.shape[COLUMNS]:,}. To put them side by side, "
                "use hstack."
            )
        if part.schema and not part.schema.same_as(first.schema):
            raise InputError(
                f"{first.name} and {part.name} have other columns or categories, so their rows cannot be joined. "
                "For tables, give the whole list to open_table."
            )
    if len(parts) == 1:
        return first
    joined, found = Concatenated(parts, ROWS), [samples_of(each.schema) for each in parts]
    if samples := samples_of(first.schema):
        shared = {
            name: [each.coords[name] for each in found if each and name in each.coords] for name in samples.coords
        }
        samples = replace(
            samples, coords={name: _end_to_end(each) for name, each in shared.items() if len(each) == len(parts)}
        )
    joined.schema = with_samples(first.schema, samples)
    return joined


def _end_to_end(parts: list[Coordinate]) -> Coordinate:
    values = [each.values for each in parts]
    # Labels of different kinds, or that count from different dates, must still differ from any others.
    if len({(each.values.dtype.kind in "mM", each.attrs.get("units")) for each in parts}) > 1:
        values = [np.array([f"{x} {each.attrs.get('units', '')}" for x in each.values]) for each in parts]
    return replace(parts[0], values=np.concatenate(values))
