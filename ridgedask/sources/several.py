"""Several stores, given as a list or a glob, joined by rows."""

import glob
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import fsspec
import numpy as np

from ridgedask.errors import InputError, PathNotFoundError
from ridgedask.planning.layout import COLUMNS, ROWS
from ridgedask.sources.arrays.grid import Coordinate, Grid, samples_of, with_samples
from ridgedask.sources.base import Source
from ridgedask.sources.concatenated import Concatenated
from ridgedask.sources.locations import Location, StorageOptions, cannot_open, is_url
from ridgedask.sources.redaction import redacted
from ridgedask.sources.request import Use
from ridgedask.sources.retries import retried


def is_list_of_stores(value: Any) -> bool:
    """A list of numbers, or of lists of them, is data."""
    return isinstance(value, list | tuple) and any(
        isinstance(each, str | os.PathLike) or getattr(each, "shape", ()) for each in value
    )


def natural_order(text: str) -> tuple[list[Any], str]:
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+)", text))], text


def matches(location: Location, storage_options: StorageOptions) -> list[str] | None:
    """None unless it is a glob. Numbers sort by value, so that part-2 comes before part-10."""
    text = os.fspath(location) if is_url(location) else os.path.expanduser(location)
    is_literal = "::" in text or text.startswith("http") if is_url(text) else _exists_as_written(text)
    # What follows the last wildcard may be inside a file, and a store that lacks it must not be passed over.
    if is_literal or not (found := re.fullmatch(r"(.*[*?\[][^/]*)(.*)", text)):
        return None
    pattern, rest = found.groups()
    if is_url(text):
        try:
            files, path = fsspec.url_to_fs(pattern, **storage_options or {})
            files.invalidate_cache()
            paths = [files.unstrip_protocol(each) for each in retried(lambda: files.glob(path))]
        except Exception as error:  # each file system has its own exceptions
            raise cannot_open(pattern, error) from None
    else:
        paths = glob.glob(pattern, recursive=True)
    if not paths:
        raise PathNotFoundError(f"Nothing matches {redacted(pattern)}.")
    return [path + rest for path in sorted(paths, key=natural_order)]


def _exists_as_written(text: str) -> bool:
    found = re.match(r".*[*?\[][^/]*", text)
    return found is None or os.path.lexists(found[0])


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
