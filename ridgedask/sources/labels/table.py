"""How a table's columns become numbers. A model keeps this, and reads later tables by it."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

from ridgedask.model import Array
from ridgedask.sources.labels.schema import Schema, refuse_unknown, runs_in

Kind = Literal["number", "flag", "vector", "category", "label", "code"]
FITTED_ON = ", which the model was fitted on"


def telling(names: list[str]) -> list[str]:
    """Less those like 0, V1 and column0, which a program gives to the columns of any table."""
    return [name for name in names if not re.fullmatch(r"(?i)(v|x|column)?\d+", name)]


@dataclass(frozen=True)
class Column:
    """A "flag" is true or false, a "vector" is a list of `length` numbers, and a "label" stays text.

    A "code" is a label that looks like a number, such as 01. Words like NA mark its gaps, as they do among numbers.
    """

    name: str
    kind: Kind
    length: int = 1
    levels: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return len(self.levels) if self.kind == "category" else self.length

    @property
    def stays_text(self) -> bool:
        return self.kind in ("label", "code")

    def names(self) -> list[str]:
        if self.kind == "vector":
            return [f"{self.name}[{index}]" for index in range(self.length)]
        return [f"{self.name}={level}" for level in self.levels] or [self.name]

    def selected(self, positions: list[int]) -> "Column | None":
        """The column that gives just these of its features, if there can be one."""
        if self.kind == "category" and len(set(positions)) == len(positions):
            return replace(self, levels=tuple(self.levels[each] for each in positions))
        return self if positions == list(range(self.width)) else None


@dataclass(frozen=True)
class TableSchema(Schema):
    kind = "table"

    columns: tuple[Column, ...]

    def fields(self) -> dict[str, Any]:
        def saved(column: Column) -> dict[str, Any]:
            details = {"vector": {"length": column.length}, "category": {"levels": list(column.levels)}}
            return {"name": column.name, "kind": column.kind, **details.get(column.kind, {})}  # type: ignore[dict-item]

        return {"columns": [saved(column) for column in self.columns]}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        refuse_unknown((each["kind"] for each in fields["columns"]), get_args(Kind))
        return cls(tuple(Column(**each | {"levels": tuple(each.get("levels", ()))}) for each in fields["columns"]))

    def narrowed(self, columns: Array) -> "TableSchema":
        """Features that no column could give in this order, such as part of a list, become columns of their own."""
        runs = runs_in([each.width for each in self.columns], columns)
        repeats, kept = Counter(owner for owner, _ in runs), []
        for owner, positions in runs:
            column = self.columns[owner]
            whole, names = column.selected(positions.tolist()) if repeats[owner] == 1 else None, column.names()
            kept += [whole] if whole else [Column(names[each], "number") for each in positions]
        return TableSchema(tuple(kept))

    def same_as(self, other: Schema | None) -> bool:
        return self == other if isinstance(other, TableSchema) else super().same_as(other)

    def input_names(self) -> list[str]:
        return [column.name for column in self.columns]

    def column_names(self) -> list[str]:
        return [name for column in self.columns for name in column.names()]

    def owner_names(self) -> list[str]:
        """For each feature, the column that it comes from."""
        return [column.name for column in self.columns for _ in range(column.width)]

    def categories(self) -> dict[str, list[str]]:
        return {column.name: list(column.levels) for column in self.columns if column.kind == "category"}
