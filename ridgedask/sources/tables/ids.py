"""What labels the rows of a table: its column of IDs, a pandas index, or columns that might hold IDs."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ridgedask.model import Array
from ridgedask.sources.labels.pairing import TEXT
from ridgedask.sources.labels.samples import ID_COLUMN, Ids, Samples
from ridgedask.sources.tables import cells as cell
from ridgedask.sources.tables.base import Table, TableReader, refusal
from ridgedask.sources.tables.survey import over_parts, waves

# Beyond those that are named like IDs, this many unused columns are looked at.
MOST_CANDIDATES = 16
# A wave of parts is held as text while it is copied.
PARTS_AT_ONCE = 8


def _as_written(cells: pa.Array) -> Array:
    """Empty in the gaps."""
    cells = cell.plain(cells)
    if (
        pa.types.is_temporal(cells.type)
        and not cells.null_count
        and (dates := cells.to_numpy(zero_copy_only=False)).dtype.kind == "M"
    ):
        return np.asarray(dates.astype("M8[us]"))
    if cell.is_text(cells.type) or pa.types.is_integer(cells.type):
        return np.array(pc.fill_null(pc.utf8_trim_whitespace(cells.cast(pa.string())), "").to_pylist(), TEXT)
    return np.array([text or "" for text in cell.level_text(cells, exact=True)], TEXT)


def _read(reader: TableReader, rows: slice, name: str) -> list[Array]:
    try:
        return [_as_written(cells) for (cells,) in reader.batches(rows, [name])]
    except cell.BadCell as bad:
        raise refusal(bad, name, reader, rows.start) from None


def _blocks(table: Table, name: str) -> Iterator[Array]:
    for parts in waves(table, PARTS_AT_ONCE):
        for blocks in over_parts(table, parts, _read, name):
            yield from blocks


def ids_in(table: Table, name: str) -> Ids:
    return Ids(name, table.rows, partial(_blocks, table, name), (table, name))


def _might_hold_ids(kind: pa.DataType) -> bool:
    return bool(cell.is_text(kind) or pa.types.is_dictionary(kind))


def samples_in(table: Table, used: Sequence[str]) -> Samples:
    """`used` are the columns that are read as numbers or levels. Nothing is read here."""
    taken = {*used, table.id_column}
    named = [name for name in table.header.names if ID_COLUMN.fullmatch(name) or name in table.index]
    others = [name for name in table.header.names if name not in taken and _might_hold_ids(table.types[name])]
    names = [name for name in dict.fromkeys(named + others[:MOST_CANDIDATES]) if table.header.names.count(name) == 1]
    columns, index = tuple(ids_in(table, name) for name in names), table.index_ids()
    if table.id_column is not None:
        ids = index if index and table.id_column not in table.header else ids_in(table, table.id_column)
        return Samples(ids, (), table.identity)
    return Samples(index, columns, table.identity, is_pandas=index is not None)
