"""Class labels and groups that look like numbers, but that reading them as numbers would merge: 01 and 1."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ridgedask.sources.tables import cells as cell
from ridgedask.sources.tables.base import Table, TableReader
from ridgedask.sources.tables.survey import over_parts, waves

# A column of more different values is judged by this many, so that a column of weights is never held as text.
MOST_DISTINCT = 2**18
# Whole numbers that may merge with others: those with a leading zero, or with more digits than float64 has.
_FRAGILE = re.compile(r"[+-]?(0\d+|\d{16,})")


def _distinct(reader: TableReader, rows: slice, name: str) -> set[str]:
    found: set[str] = set()
    for (cells,) in reader.batches(rows, [name]):
        found.update(filter(None, cell.level_text(pc.unique(cell.plain(cells)), exact=True)))
        if len(found) > MOST_DISTINCT:
            break
    return found


def would_merge(table: Table, name: str, dtype: np.dtype[Any]) -> bool:
    """Whether two cells that are written differently are one number of this type. Reads the column."""
    kind = table.types[name]
    if dtype.kind == "b" or pa.types.is_floating(kind) or (pa.types.is_integer(kind) and dtype.kind == "i"):
        return False
    found: set[str] = set()
    for parts in waves(table, 8):
        found = found.union(*over_parts(table, parts, _distinct, name))
        if len(found) > MOST_DISTINCT:
            break
    if len(found) > MOST_DISTINCT and any(map(_FRAGILE.fullmatch, found)):
        return True
    if dtype.kind == "i":
        return len({*map(int, found)}) < len(found)
    numbers = cell.parsed(pa.array(found, pa.string()), table.notation)[0].to_numpy(zero_copy_only=False)
    numbers = numbers[~np.isnan(numbers)]
    return len(np.unique(numbers)) < len(numbers)
