"""What a task does to read Parquet: decode its own row groups, a batch at a time."""

import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ridgedask.errors import InputError, StoreError
from ridgedask.model import Array
from ridgedask.planning.layout import between, inside, overlapping
from ridgedask.sources.tables.base import Batch, batch_rows
from ridgedask.sources.tables.files import reading
from ridgedask.sources.tables.footers import Section
from ridgedask.sources.tables.pieces import Piece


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
