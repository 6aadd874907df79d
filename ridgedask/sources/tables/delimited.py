"""CSV files as a table. DuckDB splits them once into cells of text, which are kept as Parquet for the tasks.

No cell is given a type here, so none is guessed from a sample, and none is lost to a guess.
"""

import hashlib
import io
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from typing import Any

import dask
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from ridgedask.errors import InputError
from ridgedask.sources.base import Origins
from ridgedask.sources.client import active_client
from ridgedask.sources.tables.cells import NO_TEXT, Notation, matches, parsed
from ridgedask.sources.tables.dialect import ReadOptions, split
from ridgedask.sources.tables.files import File, reading
from ridgedask.sources.tables.names import Header
from ridgedask.sources.tables.parquet import ParquetTable
from ridgedask.sources.tables.pieces import Piece
from ridgedask.units import quoted

PIECE_BYTES = 4 * 2**20
# Up to this many bytes stay in memory and travel with the tasks, so that any cluster can read a small file.
HELD_BYTES = 4 * 2**20
UNSHARED = (
    " A large CSV file is read through a copy in Dask's temporary-directory. For a cluster, set that to a folder that "
    "the workers share, or save the table as Parquet."
)


class _Scratch:
    """A folder that goes when the last table or graph in this process that needs it does."""

    def __init__(self) -> None:
        if parent := dask.config.get("temporary-directory", None):
            os.makedirs(parent, exist_ok=True)
        self.path = os.path.abspath(tempfile.mkdtemp(prefix="ridgedask-csv-", dir=parent))
        self.remove = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self.path,)


def _copy_as_text(file: File, encoding: str, path: str) -> None:
    """Python's own text layer takes care of compression, the encoding and the line ends."""
    compression = infer_compression(file.name.lower())
    try:
        with (
            file.system.open(file.path, "rb", compression=compression) as packed,
            io.TextIOWrapper(packed, encoding) as text,
            open(path, "w", encoding="utf-8", newline="") as copy,
        ):
            shutil.copyfileobj(text, copy)
    except UnicodeError as error:
        raise InputError(
            f"{file.name} is not text in the encoding {encoding.removesuffix('-sig')} ({error}). Save it as a UTF-8 "
            'CSV file, or name its encoding, as in read_options={"encoding": "cp1252"} or "utf-16".'
        ) from None


def _without_blanks(batch: pa.RecordBatch, markers: list[str]) -> pa.RecordBatch:
    """Blank cells become null, and blank rows go. With one column a blank row is a gap, so it stays."""
    nothing, columns = pa.array(["", *markers]), []
    for cells in batch.columns:
        text = pc.utf8_trim_whitespace(cells)
        columns.append(pc.if_else(pc.is_in(text, nothing), NO_TEXT, text))
    cleaned = pa.record_batch(columns, batch.schema.names)
    if len(columns) == 1 or not all(cells.null_count for cells in columns):
        return cleaned
    return cleaned.filter(reduce(pc.or_, (matches(cells, r"\S") for cells in batch.columns)))


def _header_row(batch: pa.RecordBatch) -> int:
    """A spreadsheet pads a title with separators, so that it looks like a row with only its first cell filled."""
    filled = reduce(pc.or_, (cells.is_valid() for cells in batch.columns[1:] or batch.columns))
    if not pc.any(filled).as_py():
        filled = batch.column(0).is_valid()
    return max(int(pc.index(filled, True).as_py()), 0)


class CsvTable(ParquetTable):
    def __init__(self, files: Sequence[File], name: str, read_options: Mapping[str, Any] | None) -> None:
        self._options, self._bytes = ReadOptions.of(read_options), 0
        self._pieces: list[Piece] = []
        self._notes: list[str] = []
        self._digests: list[str] = []
        self._filled: set[str] = set()
        self._spelling: Header | None = None
        self.notation = self._options.notation
        with reading(name):
            self._scratch = _Scratch()
        try:
            for file in files:
                with reading(file.name):
                    self._read(file)
            super().__init__(self._pieces, name)
        except BaseException:
            self._scratch.remove()
            raise
        if self._bytes <= HELD_BYTES:
            self._scratch.remove()
        # A trailing separator makes a column with neither a name nor a value.
        names = [each for each in self.types if each in self._filled or each not in self.unnamed]
        self.unnamed &= self._filled
        if self.unnamed:
            self._notes.append(
                f" Its header leaves {quoted(sorted(self.unnamed), 3)} without a name. If that line is not the header, "
                'give the number of lines above it, as in read_options={"skip": 2}.'
            )
        self.header = Header(names, name, "".join(self._notes[:2]))

    def _read(self, file: File) -> None:
        path = os.path.join(self._scratch.path, "text.csv")
        _copy_as_text(file, self._options.encoding, path)
        with open(path, "rb") as text:
            self._digests.append(hashlib.file_digest(text, "sha256").hexdigest())
        with split(path, file.name, self._options) as (raw, note):
            self._notes += [note] * bool(note)
            batches = filter(len, (_without_blanks(batch, self._options.gaps) for batch in raw))
            if (top := next(batches, None)) is None:
                raise InputError(f"{file.name} is empty.")
            if self._options.header:
                row = _header_row(top)
                names, top = self._names(file, [cells[row].as_py() for cells in top.columns]), top.slice(row + 1)
            else:
                names = [f"column{index}" for index in range(top.num_columns)]
            self._keep(file, (batch.rename_columns(names) for batch in chain([top], batches)))
        os.remove(path)

    def _names(self, file: File, cells: list[str | None]) -> list[str]:
        named = [cell for cell in cells if cell]
        if self._options.header == "assumed" and parsed(pa.array(named, pa.string()), Notation())[1] is None:
            raise InputError(
                f"{file.name} has numbers where its header should be: {quoted(named, 4)}. Say whether they are names, "
                f'with read_options={{"header": True}}, or data, with read_options={{"header": False}}.'
                + "".join(self._notes[-1:])
            )
        names = [cell or f"column{index}" for index, cell in enumerate(cells)]
        self.unnamed |= {name for name, cell in zip(names, cells, strict=True) if not cell}
        # Every file's columns take the first one's spelling.
        first = self._spelling = self._spelling or Header(names, file.name)
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InputError(f"{file.name} has two columns named {twice!r}. Rename one.")
        return [first.find(name) if name in first else name for name in names]

    def _keep(self, file: File, batches: Iterator[pa.RecordBatch]) -> None:
        first, waiting, size = 0, list[pa.RecordBatch](), 0
        for batch in batches:
            self._filled |= {name for name in self.unnamed & {*batch.schema.names} if pc.count(batch[name]).as_py()}
            waiting, size = [*waiting, batch], size + batch.nbytes
            if size >= PIECE_BYTES:
                first, waiting, size = first + self._write(file, first, waiting), [], 0
        if waiting:
            self._write(file, first, waiting)

    def _write(self, file: File, first: int, batches: list[pa.RecordBatch]) -> int:
        table, stream = pa.Table.from_batches(batches), io.BytesIO()
        pq.write_table(table, stream, use_dictionary=False, write_statistics=False, store_schema=False)
        path = os.path.join(self._scratch.path, f"{len(self._pieces)}.parquet")
        piece = Piece(replace(file, system=LocalFileSystem(), path=path), first, stream.getvalue())
        self._bytes += stream.tell()
        if self._bytes > HELD_BYTES:
            piece.file.system.pipe_file(path, piece.content)
            piece = replace(piece, content=None, keeper=self._scratch, remedy=UNSHARED)
        self._pieces.append(piece)
        return len(table)

    def origins(self) -> Origins:
        """A CSV file counts by all of its text, wherever it lies."""
        return {
            "texts": self._digests,
            "partitions": super().origins()["partitions"],
            "marks": (self.notation.decimal, self.notation.thousands),
            "splitting": {name: each for name, each in self._options.splitting.items() if name != "max_line_size"},
            "header": bool(self._options.header),
            "gaps": {*self._options.gaps},
        }

    def is_local(self) -> bool:
        client = active_client() if self._bytes > HELD_BYTES else None
        return client is not None and not all(client.run(os.path.isdir, self._scratch.path).values())
