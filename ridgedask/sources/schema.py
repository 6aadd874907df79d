"""What the columns of a source mean."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable
from typing import Any, ClassVar, Self

import numpy as np


class Schema(ABC):
    """A model keeps those of its X and y, and opens later data to match them."""

    kind: ClassVar[str]

    @abstractmethod
    def fields(self) -> dict[str, Any]:
        """What is saved: values that JSON can hold, and NumPy arrays of numbers."""

    @classmethod
    @abstractmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self: ...

    def input_names(self) -> list[str] | None:
        """The names of the user's own columns."""
        return None

    def column_names(self) -> list[str] | None:
        """A name for each column of the source, where one of the user's may become many."""
        return None

    def categories(self) -> dict[str, list[str]]:
        """The levels of each one-hot encoded column."""
        return {}

    def same_as(self, other: "Schema | None") -> bool:
        if type(other) is not type(self):
            return False
        mine, theirs = self.fields(), other.fields()
        return mine.keys() == theirs.keys() and all(_same(mine[key], theirs[key]) for key in mine)


# Those of X and of y.
Schemas = tuple[Schema | None, Schema | None]


def _same(first: Any, second: Any) -> bool:
    return np.array_equal(first, second, equal_nan=True) if isinstance(first, np.ndarray) else bool(first == second)


def refuse_unknown(saved: Iterable[str], known: Container[str]) -> None:
    """Raises KeyError for what a later release saved, since it might change the predictions."""
    for name in saved:
        if name not in known:
            raise KeyError(name)
