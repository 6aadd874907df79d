"""Read whole columns to learn what they hold, since a sample would miss the one stray cell."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.base
import dask.threaded
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ridgedask.model import Array
from ridgedask.planning.layout import between
from ridgedask.sources.base import Graph
from ridgedask.sources.tables import cells as cell
from ridgedask.sources.tables.base import COLUMNS_AT_ONCE, Table, TableReader, refusal

# A number with a unit, a currency or marks of its own.
_NUMBER_LIKE = (
    r"^[-+−(<>~']?\s*[$€£¥]?\s*[-+−]?[.,]?\d[\d.,'\s\x{a0}\x{202f}]*([eE][-+]?\d+)?(\s*[%$€£)-]|\s\pL{1,3})?$"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?([ t,].*)?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)([ t,].*)?|(19|20)\d\d[-/](0\d|1[0-2])"
    rf"|\d\d?:\d\d(:[\d.]+)?( ?[ap]m)?|(\w+,? )?(\d\d?\.?[- ])?{_MONTH}[- ](\d\d?,? )?\d\d(\d\d)?([ ,].*)?)$"
)
_LIST = r"^\[\s*[-+.\d][^\]]*\]$"
_PRINTED_ARRAY = r"^[^,]*[\d.]\s+[-+.\d]"
FIRST_WAVE, LARGEST_WAVE = 1, 256
# The results of a wave are all held at once, so it has fewer parts if each has many columns.
WAVE_FACTS = 2**15
FIRST_CELLS = 16


@dataclass(slots=True)
class Facts:
    """Counts of a column's cells. `levels` is None once there are more than `most_levels`."""

    most_levels: int
    numbers: int = 0
    whole_numbers: int = 0
    flags: int = 0
    dates: int = 0
    words: int = 0
    # Of the words, those that look like numbers.
    number_like: int = 0
    # The first cell that is no number, and where it is.
    stray: tuple[str, str] | None = None
    levels: frozenset[str] | None = frozenset()
    # Most columns hold only numbers, so a batch of those gives no levels unless they are known to be needed.
    needs_levels: bool = False
    lacks_levels: bool = False
    list_length: int = 0
    is_declared_categorical: bool = False
    other_type: str = ""

    def __iadd__(self, later: "Facts") -> "Facts":
        for name in ("numbers", "whole_numbers", "flags", "dates", "words", "number_like"):
            setattr(self, name, getattr(self, name) + getattr(later, name))
        for name in ("stray", "list_length", "is_declared_categorical", "other_type", "lacks_levels"):
            setattr(self, name, getattr(self, name) or getattr(later, name))
        self._add_levels(later.levels)
        return self

    @property
    def is_settled(self) -> bool:
        """Whether more cells would change nothing but the wording of a refusal."""
        has_levels = self.words or self.dates or self.is_declared_categorical
        is_hopeless = self.most_levels > 0 and self.levels is None and has_levels
        return bool(self.list_length or self.other_type or is_hopeless)

    @property
    def is_plain_numbers(self) -> bool:
        return not (self.words or self.dates or self.flags or self.is_declared_categorical or self.needs_levels)

    def _add_levels(self, levels: frozenset[str] | None) -> None:
        if levels == frozenset():
            return
        joined = None if self.levels is None or levels is None else self.levels | levels
        self.levels = joined if joined is not None and len(joined) <= self.most_levels else None

    def add(self, cells: pa.Array, notation: cell.Notation, place: Callable[[int], str]) -> None:
        self.is_declared_categorical |= isinstance(cells, pa.DictionaryArray)
        values = cell.plain(cells)
        kind, filled = values.type, len(values) - values.null_count
        distinct = cells.dictionary if isinstance(cells, pa.DictionaryArray) else None
        if cell.is_list(kind):
            self._add_lists(values)
        elif cell.is_text(kind) and self.most_levels and self.is_plain_numbers and (count := _plain(values, notation)):
            self.numbers += count
        elif cell.is_text(kind):
            encoded = values.dictionary_encode(null_encoding="encode")
            self._add_text(encoded.dictionary, encoded.indices.to_numpy(), notation, place)
            distinct = encoded.dictionary if distinct is None else distinct
        elif cell.is_number(kind):
            self.numbers += filled
            self.whole_numbers += filled * (pa.types.is_integer(kind) and kind != pa.uint64())
        elif pa.types.is_boolean(kind):
            self.flags += filled
        elif pa.types.is_temporal(kind):
            self.dates += filled
        else:
            self.other_type = str(kind)
        if self.most_levels and self.is_plain_numbers:
            self.lacks_levels = True
        elif self.levels is not None and not self.is_settled and not cell.is_list(kind):
            distinct = pc.unique(values) if distinct is None else distinct
            # Spellings that differ only in spaces or a trailing .0 are one level, but there are never many of them.
            is_many = len(distinct) > 4 * self.most_levels
            self._add_levels(None if is_many else frozenset(filter(None, cell.level_text(distinct))))

    def _add_lists(self, lists: pa.Array) -> None:
        lengths, inner = cell.list_lengths(lists), lists.type.value_type
        if not (cell.is_number(inner) or inner in (pa.bool_(), pa.null())):
            self.other_type = str(lists.type)
        elif lengths.any():
            self.list_length = int(lengths[lengths > 0][0])

    def _add_text(self, text: pa.Array, codes: Array, notation: cell.Notation, place: Callable[[int], str]) -> None:
        """The cells are `text[codes]`. Each distinct one is matched once, since a pattern costs many hashes."""
        counts, (values, strays) = np.bincount(codes), cell.parsed(text, notation)
        numbers = int(counts @ ~np.isnan(values.to_numpy(zero_copy_only=False)))
        if self.whole_numbers == self.numbers and numbers and not self.most_levels:
            self.whole_numbers += int(counts @ _matching(text, r"^\s*-?\d{1,18}\s*$"))
        self.numbers += numbers
        if strays is None:
            return
        text, counts, first = pc.utf8_trim_whitespace(text), counts * strays, int(strays[codes].argmax())
        stray = text.slice(int(codes[first]), 1)
        self.stray = self.stray or (stray[0].as_py(), place(first))
        if _matching(text, _LIST)[strays].all() and not numbers and not self.is_declared_categorical:
            if _matching(text, _PRINTED_ARRAY)[strays].any():
                raise cell.BadCell(
                    first,
                    "holds arrays as NumPy prints them, which loses digits",
                    "Save them as lists, or as Parquet. For Dask, set dataframe.convert-string to False.",
                )
            self.list_length = int(cell.list_lengths(cell.lists(stray))[0])
        is_flag, is_date = _matching(text, cell.FLAG), _matching(text, _DATE)
        self.flags += int(counts @ is_flag)
        self.dates += int(counts @ is_date)
        self.words += int(counts @ ~(is_flag | is_date))
        self.number_like += int(counts @ (_matching(text, _NUMBER_LIKE) & ~is_date))


def _matching(text: pa.Array, pattern: str) -> Array:
    found: Array = cell.matches(text, pattern).to_numpy(zero_copy_only=False)
    return found


def _plain(text: pa.Array, notation: cell.Notation) -> int:
    """How many numbers the text holds, or 0 if it holds anything but numbers and gaps."""
    # The first cells show most text for what it is, at less cost than a pattern for every cell.
    for some in (text[:FIRST_CELLS], text) if len(text) > 64 * FIRST_CELLS else (text,):
        values, strays = cell.parsed(some, notation)
        if strays is not None:
            return 0
    return int(np.count_nonzero(~np.isnan(values.to_numpy(zero_copy_only=False))))


def number_like_levels(levels: frozenset[str]) -> int:
    return int(_matching(pa.array([*levels], pa.string()), _NUMBER_LIKE).sum())


def _until_one_settles(reader: TableReader, rows: slice, facts: dict[str, Facts], notation: cell.Notation) -> int:
    """Add to `facts` until one is settled, and return the row reached. That column, perhaps long, is read no more."""
    first = rows.start
    for batch in reader.batches(rows, list(facts)):
        for (name, each), cells in zip(facts.items(), batch, strict=True):
            try:
                each.add(cells, notation, lambda position: reader.place(first + position))  # noqa: B023
            except cell.BadCell as bad:
                raise refusal(bad, name, reader, first) from None
        first += len(batch[0])
        if any(each.is_settled for each in facts.values()):
            break
    return first


def _survey_rows(
    reader: TableReader, rows: slice, blank: dict[str, Facts], notation: cell.Notation
) -> dict[str, Facts]:
    facts, names = {name: replace(each) for name, each in blank.items()}, list(blank)
    for start in range(0, len(names), COLUMNS_AT_ONCE):
        some, first = names[start : start + COLUMNS_AT_ONCE], rows.start
        while first < rows.stop and (pending := {name: facts[name] for name in some if not facts[name].is_settled}):
            first = _until_one_settles(reader, slice(first, rows.stop), pending, notation)
    return facts


def over_parts(table: Table, parts: Sequence[slice], function: Callable[..., Any], *arguments: Any) -> Sequence[Any]:
    """`function(reader, rows, *arguments)` for each part, where the rows are: on the cluster, if it can read them."""
    graph = Graph()
    keys = [graph.add("survey", function, table.window(rows, graph), rows, *arguments).key for rows in parts]
    get = (None if table.is_local() else dask.base.get_scheduler()) or dask.threaded.get
    results: Sequence[Any] = get(graph.tasks, keys)
    return results


def waves(table: Table, largest: int = LARGEST_WAVE) -> Iterator[list[slice]]:
    """The table's parts, in growing groups to read at once. The first is small, since it often settles everything."""
    parts, size = between(table.edges), FIRST_WAVE
    while parts:
        yield parts[:size]
        parts, size = parts[size:], min(16 * size, largest)


def survey(table: Table, blank: dict[str, Facts], check: Callable[[str, Facts], object]) -> dict[str, Facts]:
    """`blank` has the columns, and what is known of each beforehand. `check` sees a column as soon as it is settled."""
    facts, pending = {name: replace(each) for name, each in blank.items()}, dict(blank)
    for parts in waves(table, int(np.clip(WAVE_FACTS // max(len(blank), 1), 2, LARGEST_WAVE))):
        if not pending:
            break
        for found in over_parts(table, parts, _survey_rows, dict(pending), table.notation):
            for name, each in found.items():
                facts[name] += each
        for name in [name for name in pending if facts[name].is_settled]:
            check(name, facts[name])
            del pending[name]
    mixed = [name for name in pending if facts[name].lacks_levels and not facts[name].is_plain_numbers]
    return (
        facts | survey(table, {name: replace(blank[name], needs_levels=True) for name in mixed}, check)
        if mixed
        else facts
    )


def _equal_rows(reader: TableReader, rows: slice, name: str, values: list[str]) -> tuple[Any, list[str]]:
    found, seen = [], set[str]()
    wanted = {*cell.level_text(pa.array(values, pa.string()))}
    for (cells,) in reader.batches(rows, [name]):
        try:
            levels, codes = cell.level_codes(cells)
        except cell.BadCell as bad:
            raise refusal(bad, name, reader, rows.start) from None
        found.append(np.array([level in wanted for level in levels])[codes])
        seen |= {level for level in levels[:8] if level and len(seen) < 8}
    return np.concatenate(found), sorted(seen)


def rows_with(table: Table, name: str, values: list[str]) -> tuple[Any, list[str]]:
    """Which rows have one of these values in a column, and some of the values that it has."""
    results = [each for parts in waves(table) for each in over_parts(table, parts, _equal_rows, name, values)]
    return np.concatenate([mask for mask, _ in results]), sorted({level for _, seen in results for level in seen})


# A column of more different values is judged by this many, so that a column of weights is never held as text.
MOST_DISTINCT = 2**18
# Whole numbers that may merge with others: those with a leading zero, or with more digits than float64 has.
_FRAGILE = re.compile(r"[+-]?(0\d+|\d{16,})")


def _distinct(reader: TableReader, rows: slice, name: str) -> set[str]:
    found: set[str] = set()
    for (cells,) in reader.batches(rows, [name]):
        found.update(filter(None, cell.level_text(pc.unique(cell.plain(cells)), exact=True)))
        if len(found) > MOST_DISTINCT:
            break
    return found


def would_merge(table: Table, name: str, dtype: np.dtype[Any]) -> bool:
    """Whether two cells that are written differently are one number of this type. Reads the column."""
    kind = table.types[name]
    if dtype.kind == "b" or pa.types.is_floating(kind) or (pa.types.is_integer(kind) and dtype.kind == "i"):
        return False
    found: set[str] = set()
    for parts in waves(table, 8):
        found = found.union(*over_parts(table, parts, _distinct, name))
        if len(found) > MOST_DISTINCT:
            break
    if len(found) > MOST_DISTINCT and any(map(_FRAGILE.fullmatch, found)):
        return True
    if dtype.kind == "i":
        return len({*map(int, found)}) < len(found)
    numbers = cell.parsed(pa.array(found, pa.string()), table.notation)[0].to_numpy(zero_copy_only=False)
    numbers = numbers[~np.isnan(numbers)]
    return len(np.unique(numbers)) < len(numbers)
