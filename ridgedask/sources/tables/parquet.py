"""Parquet files as one table. Opening them reads their footers alone, and each task decodes its own row groups."""

import hashlib
import io
import threading
import uuid
from bisect import bisect_right
from collections import deque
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
from ridgedask.sources.base import Graph, Origins
from ridgedask.sources.failures import retried
from ridgedask.sources.labels.pairing import Header, first_repeated
from ridgedask.sources.paths import as_given
from ridgedask.sources.tables.base import BATCH_BYTES, COLUMNS_AT_ONCE, Batch, Table, batch_rows
from ridgedask.sources.tables.files import File, reading
from ridgedask.sources.tables.footers import Section, sections

# What is fetched at once for each column.
LOCAL_BUFFER_BYTES, REMOTE_BUFFER_BYTES = 2**18, 2**22
STAMP_BYTES = 2**15


class Remote(io.RawIOBase):
    """A file at a URL, with no cache but what is asked for. Arrow would fetch its columns one after another."""

    def __init__(self, file: File) -> None:
        self._file, self._size, self._position = file, int(retried(lambda: file.system.size(file.path))), 0
        self._fetched: dict[int, bytes] = {}

    def _fetch(self, spans: Sequence[slice]) -> list[bytes]:
        return retried(lambda: self._fetch_once(spans))

    def _fetch_once(self, spans: Sequence[slice]) -> list[bytes]:
        starts, stops = [span.start for span in spans], [span.stop for span in spans]
        found: list[bytes] = self._file.system.cat_ranges([self._file.path] * len(spans), starts, stops)
        for span, each in zip(spans, found, strict=True):
            if isinstance(each, BaseException):
                raise each
            if len(each) != span.stop - span.start:
                raise OSError("The server gave other bytes than those asked for. It must support ranges.")
        return found

    def fetch_together(self, spans: Sequence[slice]) -> None:
        if spans:
            self._fetched = dict(zip((span.start for span in spans), self._fetch(spans), strict=True))

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        stop = self._position = self._size if size < 0 else min(start + size, self._size)
        held = self._fetched.pop(start, b"")
        return held[: max(stop - start, 0)] if len(held) >= stop - start else self._fetch([slice(start, stop)])[0]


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

    def open(self) -> tuple[pa.NativeFile, Remote | None]:
        if self.content is not None:
            return pa.BufferReader(self.content), None
        if self.is_on_disk:
            return pa.OSFile(self.file.path), None
        remote = Remote(self.file)
        return pa.PythonFile(remote, "r"), remote

    def stamp(self, stream: Any) -> tuple[int, bytes]:
        """The size and the end of the footer. Unlike a time, these are the same in every worker's copy of a file."""
        size = stream.size()
        count = min(size, STAMP_BYTES) * self.is_on_disk
        return size, hashlib.sha256(stream.read_at(count, size - count) if count else b"").digest()


@dataclass(frozen=True)
class Part:
    """Some row groups of a piece, which start at the table's rows `edges`. Its file has `first` rows before them."""

    piece: Piece
    section: Section
    edges: Array
    first: int
    stamp: tuple[int, bytes]


@lru_cache(maxsize=2)
def _slot(token: str, section: Section) -> list[Any]:
    """Room for a parsed footer, since parsing one can take as long as a task."""
    return []


class _Opened:
    """An open file. Opening takes time for each column that it has, so one serves all that a task reads of it."""

    def __init__(self, part: Part) -> None:
        self.part, self.piece, footer = part, part.piece, _slot(part.piece.token, part.section)
        stream, self._remote = self.piece.open()
        if self.piece.stamp(stream) != part.stamp:
            raise StoreError(f"{self.piece.file.name} has changed since it was opened. Open it again.")
        options = {"buffer_size": self.piece.buffer_bytes, "pre_buffer": False, "page_checksum_verification": True}
        footer[:] = footer or [part.section.metadata(stream)]
        self._file = pq.ParquetFile(stream, metadata=footer[0], **options)
        self._leaves = {path[0]: index for index, path in enumerate(self._file.reader.column_paths)}

    def batches(self, group: int, names: Sequence[str], rows_at_once: int) -> Any:
        stored = [name for name in names if name not in self.piece.file.partition]
        if absent := [name for name in stored if name not in self._leaves]:
            raise InputError(
                f"{self.piece.file.name} has no column {absent[0]!r}, which the table's other files have. "
                "Leave out the file, or the column with drop= (--drop)."
            )
        if self._remote:
            self._remote.fetch_together([self._beginning(group, name) for name in stored])
        return self._file.iter_batches(rows_at_once, [group], stored, use_threads=False)

    def _beginning(self, group: int, name: str) -> slice:
        chunk = self._file.metadata.row_group(group).column(self._leaves[name])
        start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
        return slice(start, start + min(chunk.total_compressed_size, self.piece.buffer_bytes))


class _Cursor:
    """Reads on through one row group, since Parquet cannot start inside one."""

    def __init__(self, part: Part, group: int, names: Sequence[str], batches: Any) -> None:
        self._batches = batches
        self._names, self._partition, self._rest = list(names), part.piece.file.partition, None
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


class Paused:
    """Cursors that reads left inside a row group, so that the next rows need no decoding of those before them."""

    def __init__(self) -> None:
        self._cursors: deque[_Cursor] = deque(maxlen=2)  # for X and y
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Paused, ()

    def take(self, rows: slice, names: Sequence[str]) -> _Cursor | None:
        with self._lock:
            cursor = next((each for each in reversed(self._cursors) if each.can_serve(rows, names)), None)
            if cursor:
                self._cursors.remove(cursor)
        return cursor

    def keep(self, cursor: _Cursor) -> None:
        if cursor.row < cursor.stop:
            with self._lock:
                self._cursors.append(cursor)


class Reader:
    def __init__(self, parts: Sequence[Part], row_bytes: dict[str, float], paused: Paused) -> None:
        self._parts, self._row_bytes, self._paused = parts, row_bytes, paused
        # The file that each thread read last.
        self._opened: dict[int, _Opened] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self._parts, self._row_bytes, self._paused)

    def _start(self, part: Part, group: int, names: Sequence[str]) -> _Cursor:
        if (thread := threading.get_ident()) not in self._opened or self._opened[thread].part is not part:
            self._opened.pop(thread, None)  # so that two are not held at once
            self._opened[thread] = _Opened(part)
        rows_at_once = batch_rows(sum(self._row_bytes[name] for name in names))
        return _Cursor(part, group, names, self._opened[thread].batches(group, names, rows_at_once))

    def batches(self, rows: slice, names: Sequence[str]) -> Iterator[Batch]:
        for part in self._parts[bisect_right(self._parts, rows.start, key=lambda part: part.edges[-1]) :]:
            span = slice(max(rows.start, int(part.edges[0])), min(rows.stop, int(part.edges[-1])))
            if span.start >= span.stop:
                break
            for group, lines in zip(overlapping(part.edges, span), between(inside(part.edges, span)), strict=True):
                if lines.start == lines.stop:
                    continue
                try:
                    with reading(part.piece.file.name, part.piece.remedy):
                        cursor = self._paused.take(lines, names) or self._start(part, group, names)
                        yield from cursor.read(lines)
                except StoreError as error:
                    # A worker pickles an error with its context, and a network library's may not allow that.
                    error.__context__ = None
                    raise
                self._paused.keep(cursor)

    def place(self, row: int) -> str:
        part = next(each for each in self._parts if row < each.edges[-1])
        return f"row {row - part.edges[0] + part.first} (counting from 0) of {part.piece.file.name}"


# The usual size of a page. DuckDB writes far larger ones.
PAGE_BYTES, DUCKDB_PAGE_BYTES = 2**20, 100 * 2**20
# What an open file holds: for each byte of its footer, and for each column.
PARSED_BYTES, OPEN_COLUMN_BYTES = 8, 1500


@dataclass(frozen=True)
class _Footer:
    """`costs` has for each column its decoded bytes a row, and the bytes that its reader holds."""

    schema: pa.Schema
    # Each section, with the number of rows in each of its row groups.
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
        if (twice := first_repeated(names)) is not None:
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
