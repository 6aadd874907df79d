"""Several stores, given as a list or a glob, joined by rows."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ridgedask.errors import InputError
from ridgedask.planning.layout import COLUMNS, ROWS
from ridgedask.sources.base import Source
from ridgedask.sources.columns import matched
from ridgedask.sources.concatenated import Concatenated
from ridgedask.sources.labels import samples
from ridgedask.sources.labels.features import THE_MODEL
from ridgedask.sources.labels.table import TableSchema
from ridgedask.sources.request import Use


def is_list_of_stores(value: Any) -> bool:
    """A list of numbers, or of lists of them, is data."""
    return isinstance(value, list | tuple) and any(
        isinstance(each, str | os.PathLike) or getattr(each, "shape", ()) for each in value
    )


def one_below_another(values: Sequence[Any], opened: Callable[[Any, Use], Source], use: Use) -> Source:
    """Each part gets the columns of the model, or else of the first part that has names."""
    parts: list[Source] = []
    like, widths = use.like, []
    for value in values:
        part = opened(value, replace(use, like=like))
        widths.append(part.shape[COLUMNS])
        if not use.like and widths[-1] != widths[0]:
            raise _other_widths(parts[0], part)
        parts.append(matched(part, like, f"{use.role} ({part.name})", THE_MODEL if use.like else "the first store"))
        # A table that was held to the first would lose its own levels.
        like = like or (None if isinstance(part.schema, TableSchema) else part.schema)
    first = next((each for each in parts if each.schema), parts[0])
    for part in parts:
        if part.shape[COLUMNS] != first.shape[COLUMNS]:
            raise _other_widths(first, part)
        is_table = any(isinstance(each.schema, TableSchema) for each in (first, part))
        if is_table and part.schema and not part.schema.same_as(first.schema):
            raise InputError(
                f"{first.name} and {part.name} have other columns or categories, so their rows cannot be joined. "
                "For tables, give the whole list to open_table."
            )
    if len(parts) == 1:
        return first
    joined = Concatenated(parts, ROWS)
    joined.schema, joined.samples = first.schema, samples.one_below_another([each.samples for each in parts])
    return joined


def _other_widths(first: Source, other: Source) -> InputError:
    return InputError(
        f"Stores that are joined by rows need the same columns, but {first.name} has {first.shape[COLUMNS]:,} and "
        f"{other.name} has {other.shape[COLUMNS]:,}. To put them side by side, use hstack."
    )
