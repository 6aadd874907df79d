"""Parquet files as one table. A task decodes its own row groups, a batch at a time."""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from dask.task_spec import Task
from fsspec.implementations.local import LocalFileSystem

from ridgedask.errors import InputError, StoreError
from ridgedask.model import Array
from ridgedask.planning.layout import between, inside, overlapping
from ridgedask.sources.base import Graph
from ridgedask.sources.tables.base import BATCH_BYTES, COLUMNS_AT_ONCE, Batch, Table, batch_rows
from ridgedask.sources.tables.files import File, reading
from ridgedask.sources.tables.names import Header

# What is fetched at once for each column, and the usual size of a page. DuckDB writes far larger ones.
LOCAL_BUFFER_BYTES, REMOTE_BUFFER_BYTES = 2**18, 2**23
PAGE_BYTES, DUCKDB_PAGE_BYTES = 2**20, 100 * 2**20
STAMP_BYTES = 2**15


@dataclass(frozen=True)
class Piece:
    """One Parquet file, or its `content`. It holds the rows of what the user knows as `file.name` from `first` on."""

    file: File
    first: int = 0
    content: bytes | None = None
    # Anything that must live as long as the file is needed.
    keeper: Any = None
    remedy: str = ""
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def is_on_disk(self) -> bool:
        return isinstance(self.file.system, LocalFileSystem)

    @property
    def buffer_bytes(self) -> int:
        return LOCAL_BUFFER_BYTES if self.is_on_disk else REMOTE_BUFFER_BYTES

    def open(self) -> Any:
        if self.content is not None:
            return pa.BufferReader(self.content)
        if self.is_on_disk:
            return pa.OSFile(self.file.path)
        return pa.PythonFile(self.file.system.open(self.file.path, cache_type="none"), "r")

    def stamp(self, stream: Any) -> tuple[int, bytes]:
        """The size and the end of the footer. Unlike a time, these are the same in every worker's copy of a file."""
        size = stream.size()
        count = min(size, STAMP_BYTES) * self.is_on_disk
        return size, hashlib.sha256(stream.read_at(count, size - count) if count else b"").digest()


@dataclass(frozen=True)
class _Part:
    """A piece, with the table's rows at which its row groups start."""

    piece: Piece
    edges: Array
    stamp: tuple[int, bytes]


@lru_cache(maxsize=4)
def _slot(token: str) -> list[Any]:
    """Room for a file's footer, since parsing one can take as long as a task."""
    return []


class _Cursor:
    """Reads on through one row group, since Parquet cannot start inside one."""

    def __init__(self, part: _Part, group: int, names: Sequence[str], rows_at_once: int) -> None:
        piece, footer = part.piece, _slot(part.piece.token)
        stream = piece.open()
        if piece.stamp(stream) != part.stamp:
            raise StoreError(f"{piece.file.name} has changed since it was opened. Open it again.")
        options = {"buffer_size": piece.buffer_bytes, "pre_buffer": False, "page_checksum_verification": True}
        file = pq.ParquetFile(stream, metadata=footer[0] if footer else None, **options)
        footer[:] = [file.metadata]
        stored = [name for name in names if name not in piece.file.partition]
        if absent := set(stored) - set(file.schema_arrow.names):
            raise InputError(
                f"{piece.file.name} has no column {min(absent)!r}, which the table's other files have. "
                "Leave out the file, or the column with drop= (--drop)."
            )
        self._batches = file.iter_batches(rows_at_once, [group], stored, use_threads=False)
        self._names, self._partition, self._rest = list(names), piece.file.partition, None
        self.row, self.stop = int(part.edges[group]), int(part.edges[group + 1])

    def can_serve(self, rows: slice, names: Sequence[str]) -> bool:
        return self._names == list(names) and self.row <= rows.start < self.stop

    def read(self, rows: slice) -> Iterator[Batch]:
        while self.row < rows.stop:
            batch: Any = next(self._batches) if self._rest is None else self._rest
            start, stop = max(rows.start - self.row, 0), min(rows.stop - self.row, len(batch))
            self._rest, self.row = batch.slice(stop) if stop < len(batch) else None, self.row + stop
            if start < stop:
                yield [self._cells(batch, name, start, stop - start) for name in self._names]

    def _cells(self, batch: Any, name: str, start: int, count: int) -> pa.Array:
        if name in self._partition:
            return pa.repeat(pa.scalar(self._partition[name], pa.string()), count)
        return batch.column(name).slice(start, count)


class _Reader:
    def __init__(self, parts: Sequence[_Part], row_bytes: dict[str, float]) -> None:
        self._parts, self._row_bytes = parts, row_bytes
        # The cursor that the last read left inside a row group. Taking it out keeps it from other threads.
        self._left: dict[str, _Cursor] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Reader, (self._parts, self._row_bytes)

    def batches(self, rows: slice, names: Sequence[str]) -> Iterator[Batch]:
        rows_at_once = batch_rows(sum(self._row_bytes[name] for name in names))
        for part in self._parts:
            span = slice(max(rows.start, int(part.edges[0])), min(rows.stop, int(part.edges[-1])))
            if span.start >= span.stop:
                continue
            for group, lines in zip(overlapping(part.edges, span), between(inside(part.edges, span)), strict=True):
                if lines.start == lines.stop:
                    continue
                with reading(part.piece.file.name, part.piece.remedy):
                    cursor = self._left.pop("cursor", None)
                    if cursor is None or not cursor.can_serve(lines, names):
                        cursor = _Cursor(part, group, names, rows_at_once)
                    yield from cursor.read(lines)
                if cursor.row < cursor.stop:
                    self._left["cursor"] = cursor

    def place(self, row: int) -> str:
        part = next(each for each in self._parts if row < each.edges[-1])
        return f"row {row - part.edges[0] + part.piece.first} (counting from 0) of {part.piece.file.name}"


@dataclass(frozen=True)
class _Footer:
    """`costs` has for each column its decoded bytes a row, and the bytes that its reader holds."""

    schema: pa.Schema
    groups: list[int]
    stamp: tuple[int, bytes]
    costs: dict[str, tuple[float, int]]


def _footer(piece: Piece) -> _Footer:
    with reading(piece.file.name), piece.open() as stream:
        file = pq.ParquetFile(stream)
        metadata, schema, stamp = file.metadata, file.schema_arrow, piece.stamp(stream)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    page = DUCKDB_PAGE_BYTES if "DuckDB" in (metadata.created_by or "") else PAGE_BYTES
    costs = dict.fromkeys([*schema.names, *piece.file.partition], (32.0, 0))
    largest = max(groups, key=lambda group: group.total_byte_size, default=None)
    for index, path in enumerate(file.reader.column_paths if largest and largest.num_rows else ()):
        chunk = largest.column(index)  # type: ignore[union-attr]
        size, packed = chunk.total_uncompressed_size, chunk.total_compressed_size
        # A page, its dictionary both as stored and as decoded, and the compressed bytes.
        held = min(2 * size, page + 2 * PAGE_BYTES) + min(packed, page + piece.buffer_bytes)
        costs[path[0]] = max(size, 8 * chunk.num_values) / largest.num_rows, held  # type: ignore[union-attr]
    return _Footer(schema, [group.num_rows for group in groups], stamp, costs)


class ParquetTable(Table):
    access = "store"

    def __init__(self, pieces: Sequence[Piece], name: str, note: str = "") -> None:
        self.name, self.types = name, {}
        self._parts: list[_Part] = []
        self._row_bytes: dict[str, float] = {}
        self._held: dict[str, int] = {}
        with ThreadPoolExecutor(1 if pieces[0].is_on_disk else 16) as pool:
            for piece, footer in zip(pieces, pool.map(_footer, pieces), strict=True):
                self._add(piece, footer)
        self.header = Header(list(self.types), name, note)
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
        if sum(footer.groups):
            first = int(self._parts[-1].edges[-1]) if self._parts else 0
            self._parts.append(_Part(piece, first + np.cumsum([0, *footer.groups]), footer.stamp))

    def window(self, rows: slice, graph: Graph) -> Task:
        return Task(None, _Reader, [self._parts[index] for index in overlapping(self._starts, rows)], self._row_bytes)

    def decoding_bytes(self, names: Sequence[str]) -> int:
        row = sum(sorted(self._row_bytes[name] for name in names)[-COLUMNS_AT_ONCE:])
        batch = min(max(BATCH_BYTES, row), row * int(np.diff(self.edges).max()))
        # A batch grows by doubling, has levels beside its values, and is converted.
        return int(sum(sorted(self._held[name] for name in names)[-COLUMNS_AT_ONCE:]) + 4 * batch)

    def is_local(self) -> bool:
        return any("memory" in part.piece.file.system.protocol for part in self._parts)
