"""What the columns of a source mean."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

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


# Those of X and of y.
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
