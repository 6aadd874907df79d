"""What the columns of a source mean: plain names, or how a table's columns become numbers."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.sources.labels.pairing import TEXT


class Schema(ABC):
    """A model keeps those of its X and y, and opens later data to match them."""

    kind: ClassVar[str]

    @abstractmethod
    def fields(self) -> dict[str, Any]:
        """What is saved: values that JSON can hold, and NumPy arrays of numbers or of `TEXT`."""

    @classmethod
    @abstractmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self: ...

    @abstractmethod
    def narrowed(self, columns: Array) -> "Schema | None":
        """The schema of X[:, columns]."""

    @abstractmethod
    def column_names(self) -> list[str] | None:
        """A name for each column of the source, where one of the user's may become many."""

    def labels(self) -> Array | None:
        """The names by which the columns are matched. A column that has none has an empty one."""
        names = self.column_names()
        return None if names is None else np.array(names, TEXT)

    def input_names(self) -> list[str] | None:
        """The names of the user's own columns, if they are a data frame's."""
        return None

    def categories(self) -> dict[str, list[str]]:
        """The levels of each one-hot encoded column."""
        return {}

    def as_released(self) -> "Schema | None":
        """Without the names that format version 1 did not read. Checkpoints know their data by this."""
        return self

    def same_as(self, other: "Schema | None") -> bool:
        """Whether the columns of the two mean the same, in the same order."""
        return other is not None and self.column_names() == other.column_names()


# The schemas of X and of y.
Schemas = tuple[Schema | None, Schema | None]


@dataclass(frozen=True, eq=False)
class Names(Schema):
    """A name for each column of numbers, as AnnData's genes have. The names may repeat."""

    kind = "names"

    values: Array
    is_frame: bool = False

    def fields(self) -> dict[str, Any]:
        return {"values": self.values, "is_frame": self.is_frame}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        return cls(fields["values"], fields["is_frame"])

    def narrowed(self, columns: Array) -> Self:
        return replace(self, values=self.values[columns])

    def column_names(self) -> list[str]:
        return list(self.values.tolist())

    def labels(self) -> Array:
        return self.values

    def input_names(self) -> list[str] | None:
        return self.column_names() if self.is_frame else None

    def as_released(self) -> None:
        return None


def runs_in(widths: Iterable[int], columns: Array) -> list[tuple[int, Array]]:
    """Each run of `columns` that lies in one of the blocks of these widths, with its positions there."""
    starts = np.cumsum([0, *widths])
    owners = starts.searchsorted(columns, "right") - 1
    cuts = np.flatnonzero(np.diff(owners)) + 1
    return list(zip(owners[np.append(0, cuts)].tolist(), np.split(columns - starts[owners], cuts), strict=True))


def refuse_unknown(saved: Iterable[str], known: Container[str]) -> None:
    """Raises KeyError for what a later release saved, since it might change the predictions."""
    for name in saved:
        if name not in known:
            raise KeyError(name)


Kind = Literal["number", "flag", "vector", "category", "label", "code"]
FITTED_ON = ", which the model was fitted on"


def telling(names: list[str]) -> list[str]:
    """The names that mean something: not 0, V1 or column0, which a program gives to the columns of any table."""
    return [name for name in names if not re.fullmatch(r"(?i)(v|x|column)?\d+", name)]


def target_among_features(name: str, table: str, remedy: str) -> InputError:
    """Such a column may be the target itself or, say, last year's, so neither keeping nor dropping it is safe."""
    return InputError(f"The target {name!r} is also a column of {table}, so it would be a feature. {remedy}")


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
