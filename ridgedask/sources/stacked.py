"""What the columns of several blocks side by side mean."""

from dataclasses import dataclass, replace
from typing import Any, Self

from ridgedask.sources.arrays.grid import Grid, Samples
from ridgedask.sources.request import Use
from ridgedask.sources.schema import Schema


@dataclass(frozen=True, eq=False)
class Stacked(Schema):
    kind = "blocks"

    widths: tuple[int, ...]
    parts: tuple[Schema | None, ...]
    samples: Samples | None = None

    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"widths": list(self.widths), "kinds": [each and each.kind for each in self.parts]}
        for number, part in enumerate(self.parts):
            fields |= {f"{number}-{key}": value for key, value in (part.fields() if part else {}).items()}
        return fields

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        from ridgedask.sources.schemas import KINDS  # which lists this class

        parts = []
        for number, kind in enumerate(fields["kinds"]):
            own = {key.partition("-")[2]: value for key, value in fields.items() if key.startswith(f"{number}-")}
            parts.append(KINDS[kind].from_fields(own) if kind else None)
        return cls(tuple(fields["widths"]), tuple(parts))

    def column_names(self) -> list[str] | None:
        """Columns with no name of their own are named by their position, as in scikit-learn."""
        known, names = [each.column_names() if each else None for each in self.parts], list[str]()
        if not any(known):
            return None
        for own, width in zip(known, self.widths, strict=True):
            names += own or [f"x{len(names) + column}" for column in range(width)]
        return names

    def categories(self) -> dict[str, list[str]]:
        return {name: levels for each in self.parts if each for name, levels in each.categories().items()}

    def suits(self, use: Use) -> bool:
        """As for a grid. A table is always opened again, to get the model's columns and levels."""
        like = use.like if isinstance(use.like, Stacked) else None
        uses = (replace(use, like=each) for each in (like.parts if like else [None] * len(self.parts)))
        return (like is None or like.widths == self.widths) and all(map(suits, self.parts, uses))

    def same_as(self, other: Schema | None) -> bool:
        if not isinstance(other, Stacked) or self.widths != other.widths:
            return False
        return all(not (one and two) or one.same_as(two) for one, two in zip(self.parts, other.parts, strict=True))


def suits(schema: Schema | None, use: Use) -> bool:
    """Whether a source that was opened with no model in view can be used as it is."""
    if isinstance(schema, Grid | Stacked):
        return schema.suits(use)
    return schema is None or (use.like is None and use.numeric)
