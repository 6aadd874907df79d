"""The call that splits a CSV file into cells, and the options that users may give it."""

import codecs
import glob
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import duckdb
import pyarrow as pa

from ridgedask.errors import InputError
from ridgedask.sources.tables.cells import Notation
from ridgedask.sources.tables.spaces import IF_SPACED, WAS_SPACED, WHITESPACE, cells_of, is_spaced, rewrite_with_tabs

# DuckDB's options that can lose no row in silence. The rest are applied here.
SPLITTING = ("sep", "skip", "quote", "escape", "comment", "max_line_size")
OPTIONS = (*SPLITTING, "header", "encoding", "decimal_separator", "thousands", "nullstr")
# Left to itself, DuckDB takes a row that starts with #DIV/0! for a comment, and an apostrophe for a quote.
DEFAULTS = {"comment": "", "quote": '"', "escape": '"', "max_line_size": 2**21}
SETTINGS: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
BATCH_ROWS, SAMPLE_LINES = 2048, 20


@dataclass(frozen=True)
class ReadOptions:
    """`header` is True, False or "assumed", and `gaps` are the cells that count as empty."""

    splitting: dict[str, Any]
    header: bool | str
    encoding: str
    notation: Notation
    gaps: list[str]

    @classmethod
    def of(cls, given: Mapping[str, Any] | None) -> Self:
        given = dict(given or {})
        if unknown := [name for name in given if name not in OPTIONS]:
            raise InputError(f"read_options has no option {unknown[0]!r}. Use any of: {', '.join(OPTIONS)}.")
        notation = Notation(given.get("decimal_separator", "."), given.get("thousands", ""))
        marks = ("", ".", ",", "'", " ", "\xa0", "\u202f")
        if notation.decimal not in (".", ",") or notation.thousands not in marks or len({*vars(notation).values()}) < 2:
            raise InputError(
                "In read_options, decimal_separator must be a point or a comma, and thousands another mark: "
                "a point, a comma, an apostrophe or a space."
            )
        if not isinstance(given.get("header", True), bool):
            raise InputError('In read_options, header must be True or False. Lines above it are given by "skip".')
        if not str(given.get("skip", 0)).isdecimal():
            raise InputError(f"In read_options, skip must be a number of lines, not {given['skip']!r}.")
        try:
            encoding = codecs.lookup(given.get("encoding", "utf-8")).name
        except (LookupError, TypeError):
            raise InputError(f"read_options names an unknown encoding, {given['encoding']!r}.") from None
        gaps = given.get("nullstr", [])
        return cls(
            DEFAULTS | {name: given[name] for name in SPLITTING if name in given},
            given.get("header", "assumed"),
            "utf-8-sig" if encoding == "utf-8" else encoding,
            notation,
            [str(each) for each in (gaps if isinstance(gaps, list | tuple) else [gaps])],
        )


def _call(connection: Any, function: str, path: str, options: dict[str, Any]) -> Any:
    fixed = "header = false, all_varchar = true, hive_partitioning = false"
    named = ", ".join(f"{name} = ${name}" for name in options)
    return connection.sql(f"FROM {function}($path, {fixed}, {named})", params={"path": glob.escape(path), **options})


def _explained(error: Exception, name: str) -> InputError:
    text = str(error)
    if line := re.search(r"CSV Error on Line: (\d+)\s+Original Line: (.*?)\n+(.*?)\s*Possible", text, re.DOTALL):
        cause = " ".join(line[3].split())[-200:].rstrip(".")
        return InputError(
            f"Line {line[1]} of {name} cannot be split like the others: {line[2][:80]!r}. {cause}. "
            "Give every row one cell for each column, and put quotes around a cell that holds the separator."
        )
    if "sniffing" in text:
        return InputError(
            f"{name} cannot be split into rows of equal length. Look for a quote that is never closed, or name the "
            'separator and the lines above the header, as in read_options={"sep": ";", "skip": 2}.'
        )
    return InputError(f"Cannot read {name} as CSV. {text.splitlines()[0]}")


def _batches(reader: Any, name: str, note: str) -> Iterator[pa.RecordBatch]:
    try:
        yield from reader
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        raise InputError(f"{_explained(error, name)}{note}") from None


@contextmanager
def split(path: str, name: str, options: ReadOptions) -> Iterator[tuple[Iterator[pa.RecordBatch], str]]:
    """Every row of a UTF-8 file as text, the header too, and a note on any lines that were passed over."""
    splitting, note = dict(options.splitting), ""
    with open(path, encoding="utf-8") as text:
        below = islice(text, int(splitting.get("skip", 0)), None)
        filled = (line for line in below if line.strip() and line[0] != splitting["comment"])
        lines = list(islice(filled, SAMPLE_LINES))
    if "sep" not in splitting and is_spaced(lines, name, splitting["quote"], options.notation):
        splitting["sep"], note = WHITESPACE, WAS_SPACED
    with duckdb.connect(config=SETTINGS) as connection:
        try:
            splitting |= {"buffer_size": 2 * int(splitting["max_line_size"])}
            if splitting.get("sep") == WHITESPACE:
                rewrite_with_tabs(path, splitting["quote"])
                width = len(cells_of(lines[0], splitting["quote"])) if lines else 1
                columns = {f"column{index}": "VARCHAR" for index in range(width)}
                splitting |= {"sep": "\t", "auto_detect": False, "columns": columns}
            else:
                sniffed = _call(connection, "sniff_csv", path, splitting)
                skipped, width = sniffed.project("SkipRows, len(Columns)").fetchall()[0]
                if skipped and "skip" not in splitting:
                    note = f" Its header was taken from line {skipped + 1}: those above have another number of cells."
                if width == 1 and "sep" not in splitting:
                    splitting |= _strictly(path, skipped)
                    note += IF_SPACED * ("sep" not in splitting and any(" " in line.strip() for line in lines))
            reader = _call(connection, "read_csv", path, splitting).to_arrow_reader(BATCH_ROWS)
        except (duckdb.Error, ValueError, TypeError) as error:
            raise InputError(f"{_explained(error, name)}{note}") from None
        yield _batches(reader, name, note), note


def _strictly(path: str, skipped: int) -> dict[str, Any]:
    """DuckDB reads a file with one uneven row as a single column. Held to the first line, it names that row."""
    with open(path, encoding="utf-8") as text:
        line = next(islice(text, skipped, None), "")
    separator = max(",;\t|", key=line.count)
    if separator not in line or re.fullmatch(r'"[^"]*"\s*', line):
        return {}
    columns = {f"column{index}": "VARCHAR" for index in range(line.count(separator) + 1)}
    return {"sep": separator, "skip": skipped, "auto_detect": False, "columns": columns}
