"""What a cell means: as a number, as a list of numbers, or as a level."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ridgedask.model import Array

# Among numbers these mark a gap. Among other text they are words like any other, as NA is for Namibia.
GAP = r"(?i)^(|na|n/a|#n/a|nan|null|none|<na>)$"
FLAG = r"(?i)^(true|false)$"
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
NO_TEXT = pa.scalar(None, pa.string())
_TEXT = pa.string(), pa.large_string(), pa.string_view(), pa.null()


class BadCell(Exception):
    """`problem` says what is at this position of an array. Its reader knows where that is."""

    def __init__(self, position: int, problem: str, remedy: str) -> None:
        self.position, self.problem, self.remedy = position, problem, remedy


@dataclass(frozen=True)
class Notation:
    decimal: str = "."
    thousands: str = ""

    def standard(self, text: pa.Array) -> pa.Array:
        """The text with decimal points and no grouping. What breaks the notation stays unreadable."""
        if self.thousands:
            grouped = rf"^[+-]?\d{{1,3}}([{self.thousands}]\d{{3}})+([{self.decimal}]\d*)?$"
            text = pc.if_else(matches(text, grouped), pc.replace_substring(text, self.thousands, ""), text)
        if self.decimal != ".":
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), self.decimal, ".")
        return pc.replace_substring(text, "−", "-")


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.fill_null(pc.match_substring_regex(text, pattern), False)


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_text(kind: pa.DataType) -> bool:
    return kind in _TEXT


def plain(cells: pa.Array) -> pa.Array:
    """The values themselves, with all text of one type."""
    # Other extension types, such as pandas' periods, are not the numbers that they are stored as.
    if isinstance(cells, pa.ExtensionArray) and is_list(cells.type.storage_type):
        cells = cells.storage
    if isinstance(cells, pa.DictionaryArray):
        cells = cells.dictionary_decode()
    return cells.cast(pa.string()) if cells.type != pa.string() and is_text(cells.type) else cells


def parsed(text: pa.Array, notation: Notation) -> tuple[pa.Array, Array | None]:
    """The numbers in some text, and which cells, if any, are neither numbers nor gaps."""
    if notation == Notation():
        try:
            return text.cast(pa.float64()), None
        except pa.ArrowInvalid:
            pass
    text = notation.standard(pc.utf8_trim_whitespace(text))
    is_good = matches(text, _NUMBER)
    strays = pc.invert(pc.or_(is_good, matches(pc.fill_null(text, ""), GAP))).to_numpy(zero_copy_only=False)
    return pc.if_else(is_good, text, NO_TEXT).cast(pa.float64()), strays if strays.any() else None


def stray_remedy(cell: str, otherwise: str = "") -> str:
    if re.fullmatch(r"[+-]?[\d.,' \xa0\u202f]*\d[.,' \xa0\u202f]\d+([eE][+-]?\d+)?", cell.strip()):
        return (
            'If a CSV file has decimal commas, pass read_options={"decimal_separator": ","}. If it groups thousands, '
            'name their mark, as in read_options={"thousands": ","}. Otherwise correct the cell.'
        )
    return f"Correct the cell, or empty it.{otherwise}"


def numbers(cells: pa.Array, notation: Notation, is_flag: bool = False) -> Array:
    """Cells as numbers, with NaN in the gaps."""
    cells = plain(cells)
    if is_text(cells.type):
        text = cells
        if is_flag:
            digits = pc.if_else(matches(text, r"(?i)^\s*true\s*$"), "1", text)
            text = pc.if_else(matches(text, r"(?i)^\s*false\s*$"), "0", digits)
        cells, strays = parsed(text, notation)
        if strays is not None:
            cell = text[int(strays.argmax())].as_py()
            raise BadCell(int(strays.argmax()), f"holds {cell[:60]!r} where a number belongs", stray_remedy(cell))
    elif pa.types.is_decimal(cells.type):  # Arrow's direct cast is not correctly rounded
        cells = cells.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_boolean(cells.type):
        cells = cells.cast(pa.int8())
    elif not is_number(cells.type):
        raise BadCell(0, f"has the type {cells.type} where numbers belong", "Convert it to numbers.")
    values: Array = cells.to_numpy(zero_copy_only=False)
    return values


def integers(cells: pa.Array) -> Array:
    """Cells that are all whole numbers as int64. Going through float64 would merge large IDs."""
    cells = plain(cells)
    cells = pc.utf8_trim_whitespace(cells) if is_text(cells.type) else cells
    values: Array = cells.cast(pa.int64()).to_numpy()
    return values


def lists(cells: pa.Array) -> pa.Array:
    """Text such as "[0.1, 0.2]" is a list, since that is how a CSV file holds one."""
    cells = plain(cells)
    if is_text(cells.type):
        inner = pc.utf8_trim(cells, "[] \t\n")
        return pc.split_pattern(pc.if_else(matches(inner, GAP), NO_TEXT, inner), ",")
    if is_list(cells.type):
        return cells
    if len(filled := np.flatnonzero(~cells.is_null(nan_is_null=True).to_numpy(zero_copy_only=False))):
        raise BadCell(int(filled[0]), f"has the type {cells.type} where lists belong", "Give it lists of numbers.")
    return pa.nulls(len(cells), pa.list_(pa.float64()))


def _with_gaps_as(value: int, whole: pa.Array) -> Array:
    values: Array = (pc.fill_null(whole.cast(pa.int64()), value) if whole.null_count else whole).to_numpy()
    return values


def list_lengths(cells: pa.Array) -> Array:
    return _with_gaps_as(0, pc.list_value_length(cells))


def vectors(cells: pa.Array, length: int, notation: Notation) -> Array:
    """A row for each list. A list that is absent or empty gives a row of NaN."""
    cells = lists(cells)
    lengths = list_lengths(cells)
    filled = np.flatnonzero(lengths)
    if len(wrong := filled[lengths[filled] != length]):
        problem = f"holds a list of {lengths[wrong[0]]:,} values where {length:,} belong"
        raise BadCell(int(wrong[0]), problem, "Give every row a list of the same length.")
    try:
        values = numbers(cells.flatten(), notation).reshape(-1, length)
    except BadCell as bad:
        raise BadCell(int(filled[bad.position // length]), bad.problem, bad.remedy) from None
    if len(filled) == len(cells):
        return values
    padded = np.full((len(cells), length), np.nan)
    padded[filled] = values
    return padded


def _level(text: str | None, exact: bool) -> str | None:
    text = (text or "").strip()
    if not exact:
        text = re.sub(r"^(-?[0-9]+)\.0+$", r"\1", unicodedata.normalize("NFC", text))
        text = text.lower() if text.lower() in ("true", "false") else text
    return text or None


def level_text(cells: pa.Array, exact: bool = False) -> list[str | None]:
    """Each cell's level, or None. Unless `exact`, 2 is 2.0 and True is true, since formats differ in those."""
    cells = plain(cells)
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), pa.scalar(None, cells.type), cells)
    if is_number(cells.type):  # Arrow would write a large whole number with an exponent.
        values = zip(cells.to_pylist(), cells.cast(pa.string()).to_pylist(), strict=True)
        return [_level(str(int(each)) if each is not None and each % 1 == 0 else text, exact) for each, text in values]
    if pa.types.is_timestamp(cells.type):  # Its unit decides how many zeros Arrow writes.
        return [text and re.sub(r"( 00:00:00)?(\.0+)?$", "", text) for text in cells.cast(pa.string()).to_pylist()]
    try:
        return [_level(text, exact) for text in cells.cast(pa.string()).to_pylist()]
    except pa.ArrowException:
        raise BadCell(0, f"has the type {cells.type} where levels belong", "Convert it to text.") from None


def level_codes(cells: pa.Array, exact: bool = False) -> tuple[list[str | None], Array]:
    """Levels, with None for a gap, and each cell's place among them. A categorical type gives all that it declares."""
    if not isinstance(cells, pa.DictionaryArray):
        cells = plain(cells)
        if pa.types.is_nested(cells.type):
            raise BadCell(0, f"has the type {cells.type} where levels belong", "Convert it to text.")
        cells = cells.dictionary_encode()
    levels = level_text(cells.dictionary, exact)
    return [*levels, None], _with_gaps_as(len(levels), cells.indices)
