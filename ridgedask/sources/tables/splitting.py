"""Split the text of a CSV file into rows of cells, in memory that does not grow with its length or its width.

DuckDB's and Arrow's readers hold thousands of rows at once, which takes gigabytes for a table of genes.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc

from ridgedask.errors import InputError

# A row is kept as one string, with ASCII's unit separator between its cells. Python counts that as white space.
UNIT = "\x1f"
# The value of the option `sep` that stands for any run of spaces and tabs.
WHITESPACE = "whitespace"
IF_SPACED = f' If spaces separate its columns, pass read_options={{"sep": "{WHITESPACE}"}}.'
BATCH_ROWS, BATCH_CHARACTERS = 2048, 2**21

# A line or a row, with the number of the line at which it starts.
Numbered = tuple[int, str]


@dataclass(frozen=True)
class Splitter:
    """`name` is the file's, and the other fields are read options. An empty `sep` gives one column."""

    name: str
    quote: str
    escape: str
    comment: str
    max_line_size: int
    skip: int = 0
    sep: str = ""

    def lines(self, text: TextIO) -> Iterator[Numbered]:
        """Those below `skip`, without comments."""
        numbered = enumerate(iter(partial(text.readline, self.max_line_size + 1), ""), 1)
        quote, comment = re.escape(self.quote), re.escape(self.comment)
        quoted = rf"{quote}[^{quote}]*{quote}?|" * bool(quote)
        for number, line in islice(numbered, self.skip, None):
            if len(line) > self.max_line_size:
                raise InputError(
                    f"Line {number} of {self.name} is longer than {self.max_line_size:,} characters. If it should be, "
                    f'raise the limit, as in read_options={{"max_line_size": {16 * self.max_line_size}}}.'
                )
            if comment and self.comment in line:
                line = re.split(f"^((?:{quoted}[^{comment}])*+)", line, maxsplit=1)[1]
                if not line.strip():
                    continue
            yield number, line

    def rows(self, lines: Iterable[Numbered]) -> Iterator[Numbered]:
        # The csv module's limit on a cell, which is process-wide, is less than a long list of numbers needs.
        csv.field_size_limit(max(csv.field_size_limit(), self.max_line_size))
        # Most quotes enclose a whole cell that needs none, as R's do. The csv module is several times slower on those.
        quote = re.escape(self.quote or '"')
        others = "[^" + re.escape("".join({self.quote or '"', self.escape}))
        plain = re.compile(rf"(?:{others}]*+(?<![^{UNIT}]){quote}{others}{UNIT}]*+{quote}(?![^{UNIT}\n]))++{others}]*+")
        for number, line in (rest := iter(lines)):
            row = self._marked(line)
            if not self.quote or self.quote not in line:
                yield number, row
                continue
            if plain.fullmatch(row):
                yield number, row.replace(self.quote, "")
                continue
            # A quoted cell may go on in the lines that follow.
            text = map(self._for_csv_module, chain([line], (each for _, each in rest)))
            try:
                cells = next(csv.reader(text, delimiter=UNIT, quotechar=self.quote, skipinitialspace=True, strict=True))
            except csv.Error:
                cause = "A quote is never closed, or text follows it. Write a quote inside a quoted cell twice."
                cause += IF_SPACED * (not self.sep)
                raise self._refusal(number, line, cause) from None
            yield number, UNIT.join([cell.replace(UNIT, self.sep or UNIT) for cell in cells])

    def _marked(self, line: str) -> str:
        if self.sep != WHITESPACE:
            return line.replace(self.sep or UNIT, UNIT)
        quote = re.escape(self.quote)
        quoted = rf"(?:{quote}[^{quote}]*{quote})+|" * bool(quote and self.quote in line)
        return UNIT.join(re.findall(rf"{quoted}[^ \t\n]+", line))

    def _for_csv_module(self, line: str) -> str:
        """The module allows no spaces after a closing quote, and would take an escape outside quotes too."""
        line, quote = self._marked(line), self.quote
        if self.escape not in ("", '"', quote):
            parts = line.split(2 * self.escape)
            line = self.escape.join(part.replace(self.escape + quote, 2 * quote) for part in parts)
        return re.sub(rf"(?<={re.escape(quote)}) +(?={UNIT}|$)", "", line) if f"{quote} " in line else line

    def _refusal(self, number: int, row: str, cause: str) -> InputError:
        shown = row.rstrip("\n").replace(UNIT, " " if self.sep == WHITESPACE else self.sep)[:80]
        return InputError(f"Line {number} of {self.name} cannot be split like the others: {shown!r}. {cause}")

    def batches(self, rows: Iterable[Numbered], width: int, note: str) -> Iterator[pa.Array]:
        """The cells of some rows, row after row. Blank rows go, but with one column they are gaps."""
        waiting, size = list[str](), 0
        for number, row in rows:
            if width > 1 and (not row or row.isspace()):
                continue
            if (count := row.count(UNIT) + 1) != width:
                *cells, extra = row.split(UNIT, width)
                if count < width or extra.strip():
                    cause = (
                        f"Its cells number {count:,}, not {width:,}. Give every row one cell for each column, and "
                        f"put quotes around a cell that holds the separator.{note}"
                    )
                    raise self._refusal(number, row, cause)
                row = UNIT.join(cells)
            waiting.append(row)
            size += len(row)
            if len(waiting) == BATCH_ROWS or size >= BATCH_CHARACTERS:
                yield _cells(waiting)
                waiting, size = [], 0
        if waiting:
            yield _cells(waiting)


def _cells(rows: list[str]) -> pa.Array:
    return pc.split_pattern(pa.array(rows, pa.string()), UNIT).flatten()
