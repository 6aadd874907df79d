"""Decide how each column becomes numbers, and refuse those for which any choice would be a guess."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ridgedask.errors import InputError, warn
from ridgedask.sources.labels.pairing import folded
from ridgedask.sources.labels.schema import Column
from ridgedask.sources.tables import cells
from ridgedask.sources.tables.base import Table
from ridgedask.sources.tables.survey import Facts, number_like_levels, survey
from ridgedask.units import quoted

MOST_LEVELS, MOST_ASKED_LEVELS = 100, 10_000
DROP, ASK = "Leave it out with drop= (--drop)", "name it in categorical= (--categorical)"

# The columns that the user calls categorical, each with its levels if they are given.
Categorical = Mapping[str, Sequence[Any] | None]


def _in_order(levels: frozenset[str]) -> tuple[str, ...]:
    try:
        return tuple(sorted(levels, key=lambda level: (float(level) if level.lower() != "nan" else np.inf, level)))
    except ValueError:
        return tuple(sorted(levels))


def _given_levels(name: str, levels: Sequence[Any]) -> tuple[str, ...]:
    texts = [] if isinstance(levels, str) else cells.level_text(pa.array(map(str, levels), pa.string()))
    if not texts or None in texts or len(set(texts)) < len(texts) or len(texts) > MOST_ASKED_LEVELS:
        raise InputError(f"The levels of {name!r} must be a list of 1 to {MOST_ASKED_LEVELS:,} different values.")
    return tuple(filter(None, texts))


def _is_mostly_numbers(facts: Facts) -> bool:
    """Whether most cells are numbers, or else most distinct values, since a mark such as "-" may fill most rows."""
    if 2 * (facts.numbers + facts.number_like) >= facts.numbers + facts.words + facts.flags + facts.dates:
        return True
    if facts.levels is None:
        return facts.most_levels > 0 and facts.numbers > facts.most_levels and 10 * facts.numbers > facts.words
    return 2 * number_like_levels(facts.levels) > len(facts.levels)


def _numeric(name: str, facts: Facts) -> Column | None:
    if facts.other_type:
        raise InputError(f"The column {name!r} has the type {facts.other_type}, which holds no numbers. {DROP}.")
    if facts.list_length:
        return Column(name, "vector", facts.list_length)
    if facts.words or facts.dates or (facts.flags and facts.numbers):
        return None
    return Column(name, "flag" if facts.flags else "number")


def _refuse_strays(name: str, facts: Facts, otherwise: str) -> None:
    if facts.stray and not facts.is_declared_categorical and _is_mostly_numbers(facts):
        cell, place = facts.stray
        raise InputError(
            f"The column {name!r} is mostly numbers, but holds {quoted([cell])} at {place}. "
            + cells.stray_remedy(cell, f" If its values are {otherwise}, {ASK}.")
        )


def _feature(name: str, facts: Facts, is_asked: bool) -> Column:
    numeric = _numeric(name, facts)
    if is_asked and facts.list_length:
        raise InputError(f"The column {name!r} holds lists, so it cannot be categorical.")
    if numeric and not is_asked and not (facts.is_declared_categorical and facts.levels != set()):
        return numeric
    if not is_asked:
        if facts.dates > facts.words + facts.numbers and not facts.is_declared_categorical:
            raise InputError(
                f"The column {name!r} holds dates or times. {DROP}, turn it into numbers, or {ASK} for a feature "
                "for each value."
            )
        _refuse_strays(name, facts, "categories")
    if facts.levels is None:
        remedy = f"{DROP}, or merge its rare levels" if is_asked else f"{DROP}, or {ASK} for a feature for each"
        raise InputError(f"The column {name!r} has more than {facts.most_levels:,} different values. {remedy}.")
    if not facts.levels:
        raise InputError(f"The column {name!r} is categorical, but every cell of it is empty. {DROP}.")
    _warn_of_lookalikes(name, facts.levels)
    return Column(name, "category", levels=_in_order(facts.levels))


def _warn_of_lookalikes(name: str, levels: frozenset[str]) -> None:
    spellings: dict[str, list[str]] = {}
    for level in sorted(levels):
        spellings.setdefault(folded(level).replace(" ", "").rstrip(".\0"), []).append(level)
    if alike := [each for each in spellings.values() if len(each) > 1]:
        warn(
            f"The column {name!r} has levels that differ only in letter case or spacing, or in a final point: "
            f"{quoted(alike[0])}. Each becomes a feature of its own. If they mean the same, spell them alike."
        )


def _by_type(name: str, kind: pa.DataType) -> Column | None:
    if pa.types.is_fixed_size_list(kind) and cells.is_number(kind.value_type):
        return Column(name, "vector", kind.list_size)
    return Column(name, "number") if cells.is_number(kind) else Column(name, "flag") if kind == pa.bool_() else None


def feature_columns(table: Table, names: Sequence[str], categorical: Categorical) -> list[Column]:
    """How each column becomes features. Reads the columns whose type does not settle that."""
    known = {name: _by_type(name, table.types[name]) for name in names if name not in categorical}
    for name, levels in categorical.items():
        if levels is not None:
            known[name] = Column(name, "category", levels=_given_levels(name, levels))
    asked, other = Facts(MOST_ASKED_LEVELS, is_declared_categorical=True), Facts(MOST_LEVELS)
    blank = {name: replace(asked if name in categorical else other) for name in names if not known.get(name)}

    def decide(name: str, facts: Facts) -> Column:
        return _feature(name, facts, name in categorical)

    found = survey(table, blank, decide)
    return [known.get(name) or decide(name, found[name]) for name in names]


def feature_type(table: Table, names: Sequence[str], columns: Sequence[Column]) -> np.dtype[Any]:
    """float32 where that loses nothing, since it halves a panel."""
    small = (pa.float32(), pa.float16(), pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.bool_())
    kinds = (table.types[name] for name, column in zip(names, columns, strict=True) if column.kind != "category")
    is_small = all((kind.value_type if cells.is_list(kind) else kind) in small for kind in kinds)
    return np.dtype(np.float32 if is_small else np.float64)


def target_columns(
    table: Table, names: Sequence[str], labels: Sequence[str], lenient: bool = False
) -> tuple[list[Column], np.dtype[Any]]:
    """Text stays text, and whole numbers with no gaps stay whole. `labels` stay text whatever they look like, and
    with `lenient` so does text that is mostly numbers.
    """
    unknown = [name for name in names if name not in labels and not pa.types.is_floating(table.types[name])]
    found = survey(table, {name: Facts(0) for name in unknown}, _numeric)
    columns = []
    for name in names:
        column = None if name in labels else _numeric(name, found[name]) if name in found else Column(name, "number")
        if column is None and name in found and not lenient:
            _refuse_strays(name, found[name], "labels")
        columns.append(column or Column(name, "label"))
    if texts := [column.name for column in columns if column.kind == "label"]:
        if len(columns) > 1:
            raise InputError(
                f"The column {texts[0]!r} holds labels, so it cannot be one of several targets. Name the columns to "
                "predict with target= (--target)."
            )
        return columns, np.dtype(object)
    for count, dtype in (("whole_numbers", np.int64), ("flags", np.bool_)):
        if all(name in found and getattr(found[name], count) == table.rows for name in names):
            return columns, np.dtype(dtype)
    return columns, np.dtype(np.float64)
