"""What some of a source's columns mean."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ridgedask.model import Array
from ridgedask.sources.arrays.grid import Grid
from ridgedask.sources.schema import Schema
from ridgedask.sources.stacked import Stacked
from ridgedask.sources.tables.schema import Column, TableSchema


def _runs(widths: Sequence[int], columns: Array) -> list[tuple[int, Array]]:
    """Each run of `columns` that lies in one of the blocks of these widths, with its positions there."""
    starts = np.cumsum([0, *widths])
    owners = starts.searchsorted(columns, "right") - 1
    cuts = np.flatnonzero(np.diff(owners)) + 1
    return list(zip(owners[np.append(0, cuts)].tolist(), np.split(columns - starts[owners], cuts), strict=True))


def _of_table(schema: TableSchema, columns: Array) -> TableSchema:
    """Features that no column could give in this order, such as part of a list, become columns of their own."""
    runs = _runs([each.width for each in schema.columns], columns)
    repeats, kept = Counter(owner for owner, _ in runs), []
    for owner, positions in runs:
        column = schema.columns[owner]
        whole, names = column.selected(positions.tolist()) if repeats[owner] == 1 else None, column.names()
        kept += [whole] if whole else [Column(names[each], "number") for each in positions]
    return TableSchema(tuple(kept))


def narrowed(schema: Schema | None, columns: Array) -> Schema | None:
    """The schema of X[:, columns]. Some cells of a grid of several dimensions are no grid, so they have none."""
    if isinstance(schema, TableSchema):
        return _of_table(schema, columns)
    if isinstance(schema, Stacked):
        runs = _runs(schema.widths, columns)
        parts = tuple(narrowed(schema.parts[owner], positions) for owner, positions in runs)
        return parts[0] if len(parts) == 1 else Stacked(tuple(len(positions) for _, positions in runs), parts)
    if isinstance(schema, Grid) and len(schema.dims) == 1:
        coords = {name: replace(each, values=each.values[columns]) for name, each in schema.coords.items() if each.dims}
        return replace(schema, shape=(len(columns),), coords=schema.coords | coords)
    return None
