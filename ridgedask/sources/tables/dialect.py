"""Split a CSV file into cells, by the user's options or else by its first lines, in memory that does not grow.

DuckDB's and Arrow's readers hold thousands of rows at once, which takes gigabytes for a table of genes.
"""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any, Self, TextIO

import pyarrow as pa
import pyarrow.compute as pc

from ridgedask.errors import InputError
from ridgedask.sources.tables.cells import Notation, parsed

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


# Checkpoints hash these options with their defaults.
SPLITTING = ("sep", "skip", "quote", "escape", "comment", "max_line_size")
DEFAULTS = {"comment": "", "quote": '"', "escape": '"', "max_line_size": 2**21}
OPTIONS = (*SPLITTING, "header", "encoding", "decimal_separator", "thousands", "nullstr")
# Of two that split a file equally well, the earlier is taken.
SEPARATORS = ",|;\t"
SAMPLE_LINES, SAMPLE_CHARACTERS, SPACED_SAMPLE_CELLS = 1000, 2**22, 1000
# More lines than these above a header get a warning, and cannot outnumber the table's.
TITLE_LINES, PREAMBLE_LINES = 5, 20

_WAS_SPACED = (
    ' It was split at each run of spaces. If it has one column, pass read_options={"sep": ","}. If each single space '
    'ends a cell, even an empty one, pass read_options={"sep": " "}.'
)
_IF_TITLED = ' If there are lines above the header, give their number, as in read_options={"skip": 2}.'
_PLINK_HEADER = re.compile(r"\s*#?(FID|IID) ")
_GROUPED_NUMBER = re.compile(rf"[+-]?\d{{1,3}}({UNIT}\d{{3}})+([.,]\d*)?")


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
        if not str(given.get("max_line_size", 1)).isdecimal():
            raise InputError(f"In read_options, max_line_size must be a number, not {given['max_line_size']!r}.")
        if not isinstance(given.get("sep") or "", str):
            raise InputError(f"In read_options, sep must be text, not {given['sep']!r}.")
        for name in ("quote", "escape", "comment"):
            if not isinstance(mark := given.get(name) or "", str) or len(mark) > 1:
                raise InputError(f"In read_options, {name} must be one character or none, not {mark!r}.")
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

    def splitter(self, name: str) -> Splitter:
        given = self.splitting
        marks = {each: given.get(each) or "" for each in ("quote", "escape", "comment", "sep")}
        marks["sep"] = marks["sep"].replace(r"\t", "\t")
        return Splitter(name, max_line_size=int(given["max_line_size"]), skip=int(given.get("skip", 0)), **marks)


@dataclass(frozen=True)
class Dialect:
    """The table has `width` columns from line `first` on, which is 0 if there is no table.

    `note` is added to errors that the dialect may have caused, and `warning` is given as a warning.
    """

    splitter: Splitter
    first: int
    width: int
    note: str = ""
    warning: str = ""


def dialect_of(lines: Iterable[Numbered], splitter: Splitter, options: ReadOptions) -> Dialect:
    sample, size = list[Numbered](), 0
    for line in islice(lines, SAMPLE_LINES):
        sample.append(line)
        if (size := size + len(line[1])) > SAMPLE_CHARACTERS and len(sample) > 2:
            break
    if not sample:
        return Dialect(splitter, 0, 1)
    if "sep" in options.splitting:
        return _split_by(splitter, sample, options)[1]
    text, spaced = "".join(line for _, line in sample), replace(splitter, sep=WHITESPACE)
    separators = [each for each in SEPARATORS if each in text]
    # A comma beside a quote is no decimal mark. Without one, nothing shows that commas separate.
    has_quoted_cells = bool(quote := splitter.quote) and (f"{quote}," in text or f",{quote}" in text)
    if options.notation.decimal == "," and not has_quoted_cells:
        separators = [each for each in separators if each != ","]
    numeric = _spaced_numeric_columns(spaced, sample, separators, options.notation) if " " in text else 0
    if numeric > 1:
        return replace(_split_by(spaced, sample, options, may_have_title=False)[1], note=_WAS_SPACED)
    tried = [_split_by(replace(splitter, sep=each), sample, options) for each in separators]
    if tried := [(even, dialect) for even, dialect in tried if dialect.width > 1]:
        return max(tried, key=lambda each: (each[0], each[1].width))[1]
    note = IF_SPACED * bool(re.search(r"\S +\S", text))
    if "," in text and options.notation.decimal == ",":
        note += ' If commas separate its columns as well as its decimals, also pass read_options={"sep": ","}.'
    warning = f'{splitter.name} is read as one column.{IF_SPACED} If not, pass read_options={{"sep": ","}}.'
    single = _split_by(splitter, sample, options)[1]
    return replace(single, note=note, warning=warning if numeric else single.warning)


def _filled_rows(splitter: Splitter, sample: list[Numbered]) -> list[Numbered]:
    """Up to the first that cannot be split, which is reported when the whole file is read."""
    rows: list[Numbered] = []
    with suppress(InputError):
        rows.extend(each for each in splitter.rows(sample) if each[1].strip())
    return rows


def _spaced_numeric_columns(spaced: Splitter, sample: list[Numbered], separators: list[str], notation: Notation) -> int:
    """How many columns of numbers there would be if spaces separated them. PLINK's header counts as two.

    Equal counts of words show nothing, since one column may hold "home city", "New York" and "San Diego".
    """
    header = next((line for _, line in sample if line.strip()), "")
    is_plink = bool(_PLINK_HEADER.match(header))
    if any(each in header or not is_plink for each in separators) or notation.thousands == " ":
        return 0
    count = max(SPACED_SAMPLE_CELLS // (header.count(" ") + 1), 20)
    first, *rest = [row for _, row in _filled_rows(spaced, sample[:count])] or [""]
    # A few uneven rows are errors in such a table, and are named when it is split.
    width, even = first.count(UNIT) + 1, [row for row in rest if row.count(UNIT) == first.count(UNIT)]
    if width < 2 or 2 * len(even) <= len(rest):
        return 0
    if is_plink or all(map(_GROUPED_NUMBER.fullmatch, even)):
        return 1 + is_plink
    strays = parsed(pa.array(UNIT.join(even).split(UNIT)), notation)[1]
    return width if strays is None else int((strays.reshape(-1, width).mean(axis=0) < 0.5).sum())


def _split_by(
    splitter: Splitter, sample: list[Numbered], options: ReadOptions, may_have_title: bool = True
) -> tuple[int, Dialect]:
    """How many of the sample's rows fit the table that this separator gives, and where that table starts."""
    if not (rows := _filled_rows(splitter, sample)):
        return 0, Dialect(splitter, 0, 1)
    widths = [row.count(UNIT) + 1 for _, row in rows]
    # Empty cells at the end of a row need no column.
    needs = [row.rstrip().count(UNIT) + 1 for _, row in rows]
    top = _top_row(widths, needs) if may_have_title and "skip" not in options.splitting else 0
    width = widths[top]
    even = sum(need <= width <= has for need, has in zip(needs[top:], widths[top:], strict=True))
    if options.header and width > 1:
        # A spreadsheet pads a title with separators, so that it looks like a row with only its first cell filled.
        top = next((index for index in range(top, len(rows)) if needs[index] > 1), top)
    first = rows[top][0]
    if not top:
        # With one column and no header, a first row of spaces is a gap, and an empty line above it may be one.
        is_bare = width == 1 and not options.header
        first = next(number for number, line in sample if line != "\n") if is_bare else first
        warning = (
            f"{splitter.name} starts with an empty line, which is passed over. If it is a gap, write NA there. If not, "
            f'pass read_options={{"skip": {first - 1}}}.'
        ) * (is_bare and first > sample[0][0])
        return even, Dialect(splitter, first, width, _IF_TITLED * (even < len(rows)), warning)
    note = f" It was read from line {first} on, as those above have fewer cells."
    note += " If its header lacks a name for the first column, as R writes it, add one." * (needs[0] == width - 1 > 1)
    cells = pa.array([cell.strip() for _, row in rows[: top + 1] for cell in row.split(UNIT)])
    has_numbers = parsed(cells, options.notation)[0].null_count < len(cells)
    if options.header and top <= TITLE_LINES and max(needs[:top]) == 1 and not has_numbers:
        return even, Dialect(splitter, first, width, note)
    above = rows[top - 1][1].strip().replace(UNIT, splitter.sep)
    warning = (
        f"{splitter.name} is read from line {first} on, as those above have fewer cells, such as {above[:60]!r}. If "
        f'they are no part of the table, say so with read_options={{"skip": {first - 1}}}. If they are, give every '
        "row one cell for each column."
    )
    return even, Dialect(splitter, first, width, note, warning)


def _top_row(widths: list[int], needs: list[int]) -> int:
    """The first row that is wide enough for all. If the rest then make no table, the first of the usual width."""
    most = max(needs)
    top = next(index for index, width in enumerate(widths) if width >= most)
    below = widths[top + 1 :]
    if below and min(below) >= widths[top] and top <= max(len(below), PREAMBLE_LINES):
        return top
    usual = Counter(widths).most_common(1)[0][0]
    return next(index for index, width in enumerate(widths) if width >= usual)
