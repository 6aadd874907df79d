"""What tells one input from another, without reading much of it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ridgedask.fitting.resuming.digests import digest_of
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.blas import spans
from ridgedask.model import Array
from ridgedask.planning.layout import ROWS, Layout
from ridgedask.sources.arrays.flat import Flattened
from ridgedask.sources.base import Source, spans_holding
from ridgedask.sources.concatenated import Concatenated
from ridgedask.sources.selection import Reordered
from ridgedask.sources.subsets import RowSubset
from ridgedask.sources.views import RowRange, Transposed

SAMPLE_VALUES = 2**18


def _digest_block(block: Array, row: int) -> str:
    return digest_of(block)


def _sample_windows(layout: Layout) -> list[tuple[slice, slice]]:
    """The start of the first, the middle and the last chunk."""
    windows = []
    for share in (0.0, 0.5, 1.0):
        (top, bottom), (left, right) = (edges[int(share * (len(edges) - 2)) :][:2].tolist() for edges in layout.edges)
        right = min(right, left + SAMPLE_VALUES)
        window = slice(top, min(bottom, top + SAMPLE_VALUES // (right - left))), slice(left, right)
        windows += [window] * (window not in windows)
    return windows


def _in_pieces(source: Source) -> Iterator[Any]:
    """All the values of a source in memory. A sparse one gives only those that it stores."""
    reader: Any = source.standalone_reader(*source.whole)
    (rows, columns), nonzeros = source.whole, source.layout.nonzeros
    if nonzeros is None:
        yield from (reader.read(span, columns) for span in spans(rows.stop, SAMPLE_VALUES // columns.stop + 1))
        return
    axis = nonzeros.grain or ROWS
    for span in spans_holding(reader.counts(axis, rows, columns), SAMPLE_VALUES, SAMPLE_VALUES):
        tile = reader.read_sparse(*((span, columns) if axis == ROWS else (rows, span)))
        yield tile.data, tile.indices.astype(np.int64), tile.indptr.astype(np.int64)


def _table_origins(table: Any) -> Iterator[Any]:
    # They need pyarrow, which is optional.
    from ridgedask.sources.tables.base import Selected
    from ridgedask.sources.tables.delimited import CsvTable
    from ridgedask.sources.tables.parquet import ParquetTable

    if isinstance(table, Selected):
        yield table._mask.kept
        yield from _table_origins(table._inner)
    elif isinstance(table, CsvTable):
        yield {*table._options.gaps}, table.notation.decimal, table.notation.thousands, table.digests
    elif isinstance(table, ParquetTable):
        yield [(part.piece.file.partition, part.stamp) for part in table._parts]


def _origins(source: Source) -> Iterator[Any]:
    """All the values in memory, and each choice that says which stored values are read, and as what."""
    if source.layout.access == "memory":
        yield from map(digest_of, _in_pieces(source))
    elif isinstance(source, Concatenated):
        for part in source._parts:
            yield _label(part), *_origins(part)
    elif isinstance(source, RowSubset):
        yield source._mask.kept, *_origins(source._inner)
    elif isinstance(source, Reordered):
        yield np.arange(source.inner.shape[ROWS], dtype=np.int64)[source.rows], *_origins(source.inner)
    elif isinstance(source, Transposed):
        yield "transposed", *_origins(source._inner)
    elif isinstance(source, RowRange):  # Its name holds the range.
        yield from _origins(source._inner)
    elif isinstance(source, Flattened):
        conversion = source._conversion
        yield [*source._axes], {*conversion.missing}, conversion.sum_axis, conversion.encoding
    elif hasattr(source, "table"):
        yield from _table_origins(source.table)


def _label(source: Source) -> list[Any]:
    return [source.shape] if source.layout.access == "memory" else [source.shape, source.name, source.dtype.name]


def digest_of_data(source: Source, runner: Runner) -> str:
    """Values that are not in memory count by three samples."""
    is_held = source.layout.access == "memory"
    samples = [] if is_held else runner.sample(source, _sample_windows(source.layout), _digest_block)
    return digest_of([_label(source), source.schema and source.schema.fields(), [*_origins(source)], samples])
