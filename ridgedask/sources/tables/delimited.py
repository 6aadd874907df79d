"""CSV files as a table. They are split once into cells of text, which are kept as Parquet for the tasks.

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
from functools import partial
from itertools import chain, dropwhile
from typing import Any

import dask
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from ridgedask.errors import InputError, warn
from ridgedask.sources.base import Origins
from ridgedask.sources.dask.client import active_client
from ridgedask.sources.failures import retried
from ridgedask.sources.labels.pairing import Header, first_repeated
from ridgedask.sources.tables.cells import NO_TEXT, Notation, matches, parsed
from ridgedask.sources.tables.dialect import ReadOptions, dialect_of
from ridgedask.sources.tables.files import File, reading
from ridgedask.sources.tables.parquet import ParquetTable, Piece
from ridgedask.units import quoted

# Each column of a piece takes time to read however short it is, so a wide table has larger pieces.
PIECE_BYTES, COLUMN_BYTES, LARGEST_PIECE_BYTES = 4 * 2**20, 2**13, 24 * 2**20
# Up to this many bytes stay in memory and travel with the tasks, so that any cluster can read a small file.
HELD_BYTES = 4 * 2**20
# PLINK's missing phenotype.
MINUS_NINE = r"^-9(\.0*)?$"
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


def _by_column(cells: pa.Array, width: int, gaps: list[str]) -> pa.Array:
    """Cells that come row after row, put column after column, with blank ones as null."""
    text = pc.utf8_trim_whitespace(cells).take(np.arange(len(cells), dtype=np.int32).reshape(-1, width).T.ravel())
    return pc.if_else(pc.is_in(text, pa.array(["", *gaps])), NO_TEXT, text)


def _table(batches: list[pa.Array], names: list[str]) -> pa.Table:
    counts = [len(cells) // len(names) for cells in batches]
    columns = (
        pa.chunked_array([cells.slice(index * count, count) for cells, count in zip(batches, counts, strict=True)])
        for index in range(len(names))
    )
    return pa.table(list(columns), names)


class CsvTable(ParquetTable):
    def __init__(self, files: Sequence[File], name: str, read_options: Mapping[str, Any] | None) -> None:
        self._options, self._bytes = ReadOptions.of(read_options), 0
        self._pieces: list[Piece] = []
        self._notes: list[str] = []
        self._warnings: list[str] = []
        self._digests: list[str] = []
        self._filled: set[str] = set()
        self._spelling: Header | None = None
        self._with_minus_nine = ""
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
        self.header = Header(names, name, "".join([*dict.fromkeys(self._notes)][:2]))
        if self._with_minus_nine:
            warn(
                f"{self._with_minus_nine} holds -9, which is read as a number. If it marks a gap, as in PLINK, "
                'pass read_options={"nullstr": "-9"}, spelt as it is in the file.'
            )
        if self._warnings:
            warn(
                self._warnings[0] + f" The like holds for {len(self._warnings) - 1:,} more." * (len(self._warnings) > 1)
            )

    def _read(self, file: File) -> None:
        path = os.path.join(self._scratch.path, "text.csv")
        retried(partial(_copy_as_text, file, self._options.encoding, path))
        with open(path, "rb") as stored:
            self._digests.append(hashlib.file_digest(stored, "sha256").hexdigest())
        with open(path, encoding="utf-8") as text:
            splitter = self._options.splitter(file.name)
            dialect = dialect_of(splitter.lines(text), splitter, self._options)
            self._notes += [dialect.note] * bool(dialect.note)
            self._warnings += [dialect.warning] * bool(dialect.warning)
            text.seek(0)
            rows = dropwhile(lambda row: row[0] < dialect.first, dialect.splitter.rows(splitter.lines(text)))
            batches = dialect.splitter.batches(rows, width := dialect.width, dialect.note)
            if (top := next(batches, None)) is None or not dialect.first:
                raise InputError(f"{file.name} is empty.")
            if self._options.header:
                names, top = self._names(file, [cell.strip() for cell in top[:width].to_pylist()]), top[width:]
            else:
                names = [f"column{index}" for index in range(width)]
            self._keep(file, names, chain([top], batches))
        os.remove(path)

    def _names(self, file: File, cells: list[str]) -> list[str]:
        cells = ["" if cell in self._options.gaps else cell for cell in cells]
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
        if (twice := first_repeated(names)) is not None:
            raise InputError(f"{file.name} has two columns named {twice!r}. Rename one.")
        return [first.find(name) if name in first else name for name in names]

    def _keep(self, file: File, names: list[str], batches: Iterator[pa.Array]) -> None:
        first, waiting = 0, list[pa.Array]()
        enough = max(PIECE_BYTES, min(COLUMN_BYTES * len(names), LARGEST_PIECE_BYTES))
        for cells in batches:
            waiting.append(_by_column(cells, len(names), self._options.gaps))
            if {"IID", "#IID"} & {*names} and matches(waiting[-1], MINUS_NINE).true_count:
                self._with_minus_nine = file.name
            if sum(each.nbytes for each in waiting) >= enough:
                first, waiting = first + self._write(file, first, _table(waiting, names)), []
        if waiting:
            self._write(file, first, _table(waiting, names))

    def _write(self, file: File, first: int, table: pa.Table) -> int:
        self._filled |= {name for name in self.unnamed & {*table.column_names} if table[name].null_count < len(table)}
        path = os.path.join(self._scratch.path, f"{len(self._pieces)}.parquet")
        pq.write_table(table, path, use_dictionary=False, write_statistics=False, store_schema=False)
        stored = replace(file, system=LocalFileSystem(), path=path)
        self._bytes += os.path.getsize(path)
        if self._bytes > HELD_BYTES:
            self._pieces.append(Piece(stored, first, keeper=self._scratch, remedy=UNSHARED))
        else:
            self._pieces.append(Piece(stored, first, stored.system.cat_file(path)))
            os.remove(path)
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
