"""Tables whose columns are separated by spaces, as PLINK, R and NumPy write them."""

import os
import re
from collections.abc import Sequence

import pyarrow as pa

from ridgedask.errors import warn
from ridgedask.sources.tables.cells import Notation, parsed

# The value of the option `sep` that stands for any run of spaces and tabs.
WHITESPACE = "whitespace"
IF_SPACED = f' If spaces separate its columns, pass read_options={{"sep": "{WHITESPACE}"}}.'
WAS_SPACED = (
    ' It was split at each run of spaces. If it has one column, pass read_options={"sep": ","}. If each single space '
    'ends a cell, even an empty one, pass read_options={"sep": " "}.'
)
_PLINK_HEADER = re.compile(r"#?(FID|IID) ")
_GROUPED_NUMBER = re.compile(r"[+-]?\d{1,3}( \d{3})+([.,]\d*)?")


def cells_of(line: str, quote: str) -> list[str]:
    """A cell in quotes keeps its quotes and its spaces."""
    mark = re.escape(quote)
    return re.findall(rf"(?:{mark}[^{mark}]*{mark})+|[^ \t\n]+" if quote and quote in line else r"[^ \t\n]+", line)


def is_spaced(lines: Sequence[str], name: str, quote: str, notation: Notation) -> bool:
    """Whether the first lines of a file show that spaces separate its columns.

    Equal counts of words do not, since one column may hold "home city", "New York" and "San Diego". It takes PLINK's
    header, or two columns of numbers.
    """
    header, *rest = [line.strip() for line in lines] or [""]
    if re.search(r"[,;|\t]", header) or (width := len(cells_of(header, quote))) < 2:
        return False
    # A few uneven rows are errors in such a table, and are named when it is split.
    rows = [row for line in rest if len(row := cells_of(line, quote)) == width]
    if 2 * len(rows) <= len(rest):
        return False
    if _PLINK_HEADER.match(header):
        return True
    if any(re.search(r"[;|\t]" if notation.decimal == "," else r"[,;|\t]", line) for line in rest):
        return False
    strays = parsed(pa.array([cell for row in rows for cell in row]), notation)[1]
    numeric = width if strays is None else int((strays.reshape(-1, width).mean(axis=0) < 0.5).sum())
    if numeric > 1 and not all(_GROUPED_NUMBER.fullmatch(" ".join(row)) for row in rows):
        return True
    if numeric and notation.thousands != " ":
        warn(f'{name} is read as one column, with cells such as {rest[0][:60]!r}.{IF_SPACED} "," confirms one column.')
    return False


def rewrite_with_tabs(path: str, quote: str) -> None:
    with open(path, encoding="utf-8") as text, open(f"{path}.tabs", "w", encoding="utf-8", newline="") as copy:
        copy.writelines("\t".join(cells_of(line, quote)) + "\n" for line in text)
    os.replace(f"{path}.tabs", path)
