"""Parquet files as one table. Opening them reads their footers alone."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from dask.task_spec import Task

from ridgedask.errors import InputError
from ridgedask.planning.layout import overlapping
from ridgedask.sources.base import Graph, Origins
from ridgedask.sources.locations import as_given
from ridgedask.sources.tables.base import BATCH_BYTES, COLUMNS_AT_ONCE, Table
from ridgedask.sources.tables.files import reading
from ridgedask.sources.tables.footers import Section, sections
from ridgedask.sources.tables.names import Header
from ridgedask.sources.tables.pieces import Piece
from ridgedask.sources.tables.row_groups import Part, Paused, Reader

# The usual size of a page. DuckDB writes far larger ones.
PAGE_BYTES, DUCKDB_PAGE_BYTES = 2**20, 100 * 2**20
# What an open file holds: for each byte of its footer, and for each column.
PARSED_BYTES, OPEN_COLUMN_BYTES = 8, 1500


@dataclass(frozen=True)
class _Footer:
    """`costs` has for each column its decoded bytes a row, and the bytes that its reader holds."""

    schema: pa.Schema
    # Each with the rows of its groups.
    sections: list[tuple[Section, list[int]]]
    stamp: tuple[int, bytes]
    costs: dict[str, tuple[float, int]]


def _footer(piece: Piece) -> _Footer:
    found, largest = [], None
    with reading(piece.file.name), piece.open()[0] as stream:
        for section, metadata in sections(stream):
            groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
            found.append((section, [group.num_rows for group in groups]))
            largest = max(filter(None, [largest, *groups]), key=lambda group: group.total_byte_size, default=None)
        file = pq.ParquetFile(stream, metadata=metadata)
        schema, stamp = file.schema_arrow, piece.stamp(stream)
    page = DUCKDB_PAGE_BYTES if "DuckDB" in (metadata.created_by or "") else PAGE_BYTES
    costs = dict.fromkeys([*schema.names, *piece.file.partition], (32.0, 0))
    for index, path in enumerate(file.reader.column_paths if largest and largest.num_rows else ()):
        chunk = largest.column(index)  # type: ignore[union-attr]
        size, packed = chunk.total_uncompressed_size, chunk.total_compressed_size
        # A page, its dictionary both as stored and as decoded, and the compressed bytes.
        held = min(2 * size, page + 2 * PAGE_BYTES) + min(packed, page + piece.buffer_bytes)
        costs[path[0]] = max(size, 8 * chunk.num_values) / largest.num_rows, held  # type: ignore[union-attr]
    return _Footer(schema, found, stamp, costs)


class ParquetTable(Table):
    access = "store"

    def __init__(self, pieces: Sequence[Piece], name: str) -> None:
        self.name, self.types, self._paused = name, {}, Paused()
        self._parts: list[Part] = []
        self._row_bytes: dict[str, float] = {}
        self._held: dict[str, int] = {}
        self._open_bytes = 0
        with ThreadPoolExecutor(16) as pool:
            footers = map(_footer, pieces) if pieces[0].is_on_disk else pool.map(_footer, pieces)
            for piece, footer in zip(pieces, footers, strict=True):
                self._add(piece, footer)
        self.header = Header(list(self.types), name)
        self.edges = np.unique(np.concatenate([[0], *(part.edges for part in self._parts)]))
        self._starts = np.array([*(part.edges[0] for part in self._parts), self.rows])

    def _add(self, piece: Piece, footer: _Footer) -> None:
        names = footer.schema.names
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InputError(f"{piece.file.name} has two columns named {twice!r}. Rename one.")
        types = dict(zip(names, footer.schema.types, strict=True)) | dict.fromkeys(piece.file.partition, pa.string())
        for name, kind in types.items():
            self.types[name] = kind if self.types.get(name, kind) == kind else pa.null()
            self._row_bytes[name] = max(self._row_bytes.get(name, 0), footer.costs[name][0])
            self._held[name] = max(self._held.get(name, 0), footer.costs[name][1])
        index = (footer.schema.pandas_metadata or {}).get("index_columns", ())
        self.index |= {name for name in index if isinstance(name, str)}
        first = piece.first
        for section, groups in footer.sections:
            self._open_bytes = max(self._open_bytes, PARSED_BYTES * section.size + OPEN_COLUMN_BYTES * len(names))
            if sum(groups):
                start = int(self._parts[-1].edges[-1]) if self._parts else 0
                self._parts.append(Part(piece, section, start + np.cumsum([0, *groups]), first, footer.stamp))
                first += sum(groups)

    def window(self, rows: slice, graph: Graph) -> Task:
        parts = [self._parts[index] for index in overlapping(self._starts, rows)]
        return Task(None, Reader, parts, self._row_bytes, self._paused)

    def origins(self) -> Origins:
        firsts = [part for part in self._parts if not part.first]
        return {
            "files": [(as_given(part.piece.file.name), *part.stamp) for part in firsts],
            "partitions": [(part.edges[0], part.piece.file.partition) for part in firsts],
        }

    def decoding_bytes(self, names: Sequence[str]) -> int:
        row = sum(sorted(self._row_bytes[name] for name in names)[-COLUMNS_AT_ONCE:])
        batch = min(max(BATCH_BYTES, row), row * int(np.diff(self.edges).max()))
        # A batch grows by doubling, has levels beside its values, and is converted.
        return int(sum(sorted(self._held[name] for name in names)[-COLUMNS_AT_ONCE:]) + 4 * batch + self._open_bytes)

    def is_local(self) -> bool:
        return any("memory" in part.piece.file.system.protocol for part in self._parts)
