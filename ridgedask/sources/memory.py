"""NumPy arrays as sources."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgedask.errors import InputTypeError
from ridgedask.model import Array
from ridgedask.planning.layout import Layout, shifted
from ridgedask.sources.base import Graph, Origins, Source


@dataclass(frozen=True)
class Patch:
    """Values whose first entry is at (row, column) of their source."""

    values: Array
    row: int
    column: int

    def read(self, rows: slice, columns: slice) -> Array:
        return self.values[shifted(rows, -self.row), shifted(columns, -self.column)]


class MemorySource(Source):
    is_local = True

    def __init__(self, values: Array, name: str) -> None:
        self.name, self.dtype, self.is_vector = name, values.dtype, values.ndim == 1
        self.values = values[:, None] if self.is_vector else values
        self.layout = Layout.in_memory(self.values.shape, values.itemsize)

    def origins(self) -> Origins:
        return {"values": self.values}

    def window(self, rows: slice, columns: slice, graph: Graph) -> Patch:
        return Patch(self.values[rows, columns], rows.start, columns.start)


def unmasked(values: Any) -> Array:
    """A plain array. One with masked values is copied, with NaN, NaT or None in their place."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    kind = values.dtype.kind
    gap: Any = np.float32(np.nan) if kind in "biufc" else np.array("NaT", values.dtype) if kind in "mM" else None
    return np.where(values.mask, gap, values.data)


def objects_as_numbers(values: Array, role: str) -> Array:
    try:
        return values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputTypeError(f"{role} holds something other than numbers: {error}") from None
