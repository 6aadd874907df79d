"""What the columns of several blocks side by side mean."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ridgedask.model import Array
from ridgedask.sources.labels.grid import Grid
from ridgedask.sources.labels.pairing import TEXT, is_default
from ridgedask.sources.labels.schema import Names, Schema, runs_in
from ridgedask.sources.labels.table import TableSchema


@dataclass(frozen=True, eq=False)
class Blocks(Schema):
    kind = "blocks"

    widths: tuple[int, ...]
    parts: tuple[Schema | None, ...]

    def each(self) -> list[tuple[Schema | None, int]]:
        return list(zip(self.parts, self.widths, strict=True))

    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"widths": list(self.widths), "kinds": [each and each.kind for each in self.parts]}
        for number, part in enumerate(self.parts):
            fields |= {f"{number}-{key}": value for key, value in (part.fields() if part else {}).items()}
        return fields

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        parts = []
        for number, kind in enumerate(fields["kinds"]):
            own = {key.partition("-")[2]: value for key, value in fields.items() if key.startswith(f"{number}-")}
            parts.append(KINDS[kind].from_fields(own) if kind else None)
        return cls(tuple(fields["widths"]), tuple(parts))

    def as_released(self) -> "Blocks":
        return Blocks(self.widths, tuple(each.as_released() if each else None for each in self.parts))

    def narrowed(self, columns: Array) -> Schema | None:
        runs = runs_in(self.widths, columns)
        parts = tuple(part.narrowed(within) if (part := self.parts[owner]) else None for owner, within in runs)
        return parts[0] if len(parts) == 1 else Blocks(tuple(len(within) for _, within in runs), parts)

    def column_names(self) -> list[str] | None:
        """Columns with no name of their own are named by their position, as in scikit-learn."""
        known, names = [each.column_names() if each else None for each in self.parts], list[str]()
        if not any(known):
            return None
        for own, width in zip(known, self.widths, strict=True):
            names += own or [f"x{len(names) + column}" for column in range(width)]
        return names

    def labels(self) -> Array | None:
        known = [
            None if part is None or (own := part.labels()) is None or is_default(own) else own for part in self.parts
        ]
        if all(own is None for own in known):
            return None
        return np.concatenate(
            [np.full(width, "", TEXT) if own is None else own for own, width in zip(known, self.widths, strict=True)]
        )

    def categories(self) -> dict[str, list[str]]:
        return {name: levels for each in self.parts if each for name, levels in each.categories().items()}

    def same_as(self, other: Schema | None) -> bool:
        if not isinstance(other, Blocks) or self.widths != other.widths:
            return False
        return all(not (one and two) or one.same_as(two) for one, two in zip(self.parts, other.parts, strict=True))


KINDS: dict[str, type[Schema]] = {"grid": Grid, "blocks": Blocks, "table": TableSchema, "names": Names}
