"""A titled list of facts, as text, HTML and JSON."""

import html
import math
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import asdict
from itertools import islice
from typing import Any, Self

Rows = list[tuple[str, str]]


def as_text(title: str, rows: Rows) -> str:
    indent = max(len(label) for label, _ in rows) + 4
    wrapper = textwrap.TextWrapper(100, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False)
    return "\n".join([title, *(wrapper.fill(f"  {label}".ljust(indent) + text) for label, text in rows)])


def as_html(title: str, rows: Rows) -> str:
    cell = '<{0} style="text-align: left">{1}</{0}>'.format
    body = "".join(f"<tr>{cell('th', html.escape(label))}{cell('td', html.escape(text))}</tr>" for label, text in rows)
    return f"<table><caption>{html.escape(title)}</caption>{body}</table>"


def listed(items: Collection[Any], most: int = 10) -> str:
    return ", ".join(map(str, islice(items, most))) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def json_number(value: float) -> float | None:
    """JSON has no infinity and no NaN."""
    return float(value) if math.isfinite(value) else None


class Sheet(ABC):
    """Mixed into a dataclass of plain values."""

    @abstractmethod
    def _rows(self) -> Rows: ...

    def to_dict(self) -> dict[str, Any]:
        """Give the attributes as values that JSON can hold.

        Returns
        -------
        dict
            Each attribute by its name. A number that is not finite becomes None.
        """
        fields = asdict(self)  # type: ignore[call-overload]
        return {name: json_number(value) if isinstance(value, float) else value for name, value in fields.items()}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """Rebuild the object from what `to_dict` gave, as `load` does.

        Parameters
        ----------
        fields : dict
            The attributes by name. One that a later release added only informs, so it is left out.

        Returns
        -------
        Plan or Report
            An object of this class.
        """
        return cls(**{name: each for name, each in fields.items() if name in vars(cls)["__dataclass_fields__"]})

    def __repr__(self) -> str:
        return as_text(type(self).__name__, self._rows())

    def _repr_html_(self) -> str:
        return as_html(type(self).__name__, self._rows())
