"""Schemas that are made of others, by joining or lagging. For any schema, its columns' names and its stored form."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.sources.labels.grid import COUNTED, Grid
from ridgedask.sources.labels.pairing import TEXT, is_default
from ridgedask.sources.labels.schema import Column, Names, Schema, Schemas, TableSchema, refuse_unknown, runs_in


@dataclass(frozen=True, eq=False)
class Blocks(Schema):
    kind = "blocks"

    widths: tuple[int, ...]
    parts: tuple[Schema | None, ...]
    names: tuple[str, ...] | None = None

    def each(self) -> list[tuple[Schema | None, int]]:
        return list(zip(self.parts, self.widths, strict=True))

    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"widths": list(self.widths), "kinds": [each and each.kind for each in self.parts]}
        for number, part in enumerate(self.parts):
            fields |= {f"{number}-{key}": value for key, value in (part.fields() if part else {}).items()}
        return fields | ({"names": list(self.names)} if self.names else {})

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        parts = []
        for number, kind in enumerate(fields["kinds"]):
            own = {key.partition("-")[2]: value for key, value in fields.items() if key.startswith(f"{number}-")}
            parts.append(KINDS[kind].from_fields(own) if kind else None)
        return cls(tuple(fields["widths"]), tuple(parts), tuple(fields.get("names", ())) or None)

    def as_released(self) -> "Blocks":
        return Blocks(self.widths, tuple(each.as_released() if each else None for each in self.parts))

    def narrowed(self, columns: Array) -> Schema | None:
        runs = runs_in(self.widths, columns)
        parts = tuple(part.narrowed(within) if (part := self.parts[owner]) else None for owner, within in runs)
        widths, names = tuple(len(within) for _, within in runs), self.names
        if names:
            return Blocks(widths, parts, tuple(names[owner] for owner, _ in runs))
        return parts[0] if len(parts) == 1 else Blocks(widths, parts)

    def column_names(self) -> list[str] | None:
        """Columns with no name of their own are named by their position, as in scikit-learn."""
        if self.names or lags_in(self):
            return names_of(self, 0)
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

    def is_cut_like(self, other: "Blocks") -> bool:
        """Whether the blocks of the two have the same widths, and the same names if both have any."""
        return self.widths == other.widths and (self.names or other.names) == (other.names or self.names)

    def same_as(self, other: Schema | None) -> bool:
        if not isinstance(other, Blocks) or not self.is_cut_like(other):
            return False
        return all(not (one and two) or one.same_as(two) for one, two in zip(self.parts, other.parts, strict=True))


@dataclass(frozen=True, eq=False)
class Lags(Schema):
    """A block of columns for each lag. Each block has `width` columns, which mean what `inner` says."""

    kind = "lags"

    lags: tuple[int, ...]
    width: int
    inner: Schema | None

    def fields(self) -> dict[str, Any]:
        return {"lags": list(self.lags)} | Blocks((self.width,), (self.inner,)).fields()

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        ((inner, width),) = Blocks.from_fields(fields).each()
        return cls(tuple(fields["lags"]), width, inner)

    def as_released(self) -> "Lags":
        return replace(self, inner=self.inner and self.inner.as_released())

    def narrowed(self, columns: Array) -> "Lags":
        owners, picked = zip(*runs_in([self.width] * len(self.lags), columns), strict=True)
        if any(not np.array_equal(each, picked[0]) for each in picked):
            raise InputError(
                "Every lag must keep the same columns. Pick them before `lagged`, or lag them apart and use hstack."
            )
        lags = tuple(self.lags[owner] for owner in owners)
        return Lags(lags, len(picked[0]), self.inner and self.inner.narrowed(picked[0]))

    def column_names(self) -> list[str]:
        return names_of(self, 0)

    def labels(self) -> Array | None:
        if self.inner is None or (own := self.inner.labels()) is None or is_default(own):
            return None
        return np.where(np.tile(own == "", len(self.lags)), "", np.array(self.column_names(), TEXT))

    def categories(self) -> dict[str, list[str]]:
        return self.inner.categories() if self.inner else {}

    def same_as(self, other: Schema | None) -> bool:
        if not isinstance(other, Lags) or (self.lags, self.width) != (other.lags, other.width):
            return False
        return not (self.inner and other.inner) or self.inner.same_as(other.inner)


KINDS: dict[str, type[Schema]] = {each.kind: each for each in (Grid, Blocks, Lags, TableSchema, Names)}


def lags_in(schema: Schema | None) -> list[list[int]]:
    """The lags of each lagged block, however they are nested."""
    if isinstance(schema, Lags):
        return [list(schema.lags), *lags_in(schema.inner)]
    return [lags for part in schema.parts for lags in lags_in(part)] if isinstance(schema, Blocks) else []


def has_bands_or_lags(schema: Schema | None) -> bool:
    """Whether any block, however it is nested, has a name or is lagged."""
    if isinstance(schema, Blocks):
        return bool(schema.names) or any(map(has_bands_or_lags, schema.parts))
    return isinstance(schema, Lags)


def unlagged(schema: Schema | None) -> Schema | None:
    """The schema of what was given to `lagged`. Any other stands for itself."""
    return schema.inner if isinstance(schema, Lags) else schema


def bands_of(schema: Schema | None) -> tuple[list[str], Array] | None:
    """The names of the outermost blocks of `hstack`, or their numbers, and each feature's position among them (p,)."""
    if isinstance(schema, Lags):
        inner = bands_of(schema.inner)
        return inner and (inner[0], np.tile(inner[1], len(schema.lags)))
    if not isinstance(schema, Blocks):
        return None
    # Picking columns may have cut a block in several.
    owners = schema.names or [str(number) for number in range(len(schema.parts))]
    names = list(dict.fromkeys(owners))
    return names, np.repeat([names.index(each) for each in owners], schema.widths)


class Leaf(NamedTuple):
    """An innermost block. Columns with no name of their own are `prefix` and a number that counts from `first`.

    The only column of a named block needs no number, so it takes the block's name.
    """

    schema: Schema | None
    width: int
    first: int = 0
    prefix: str = "x"
    suffix: str = ""
    lone_name: str = ""

    def names(self, at_once: int = 2**12) -> Iterator[list[str]]:
        """In consecutive runs. Those that only count the columns are made `at_once` at a time."""
        schema, stop = self.schema, self.first + self.width
        own = schema.column_names() if schema else None
        if own is None and isinstance(schema, Grid) and (schema.coords or len(schema.dims) > 1):
            own = schema.cell_names()
        if own := own or ([self.lone_name] if self.lone_name and self.width == 1 else None):
            yield [name + self.suffix for name in own]
            return
        for start in range(self.first, stop, at_once):
            yield [f"{self.prefix}{number}{self.suffix}" for number in range(start, min(start + at_once, stop))]


def unnested(whole: Leaf) -> Iterator[Leaf]:
    """The innermost blocks of `whole`, in the order of the columns."""
    schema, _, first, prefix, suffix, lone_name = whole
    if isinstance(schema, Lags):
        for lag in schema.lags:
            yield from unnested(Leaf(schema.inner, schema.width, first, prefix, f"_lag{lag}{suffix}", lone_name))
    elif isinstance(schema, Blocks):
        for number, (part, width) in enumerate(schema.each()):
            name = schema.names[number] if schema.names else ""
            counting = (0, f"{name}_") if schema.names else (first, prefix)
            yield from unnested(Leaf(part, width, *counting, suffix, name))
            first += width
    else:
        yield whole


def leaves(schema: Schema | None, width: int) -> list[tuple[Schema | None, int]]:
    """The blocks, however they are nested or lagged, with their widths."""
    return [(leaf.schema, leaf.width) for leaf in unnested(Leaf(schema, width))]


def name_runs(schema: Schema | None, width: int) -> Iterator[list[str]]:
    """The names of the columns, in consecutive runs."""
    return (run for leaf in unnested(Leaf(schema, width)) for run in leaf.names())


def names_of(schema: Schema | None, width: int) -> list[str]:
    """A name for each column. One that has none is named by its position: x3, or in a named block words_3."""
    return [name for run in name_runs(schema, width) for name in run]


def owners_of(schema: Schema | None, width: int) -> list[str]:
    """For each feature, the table's column that it comes from, or else its own name."""
    names, first = names_of(schema, width), 0
    for part, size in leaves(schema, width):
        names[first : first + size] = (
            part.owner_names() if isinstance(part, TableSchema) else names[first : first + size]
        )
        first += size
    return names


def alleles_of(schema: Schema | None, width: int) -> list[str] | None:
    """The allele that each column counts, which is empty for other features. None if there are no genotypes."""
    alleles: list[str] = []
    for part, size in leaves(schema, width):
        variants = part.variants if isinstance(part, Grid) else None
        alleles += variants.text(COUNTED).tolist() if variants else [""] * size
    return alleles if any(alleles) else None


def table_columns(like: Schema | None) -> TableSchema | None:
    """The columns that a table must have for a model, if every feature has a name of its own."""
    if like is None or isinstance(like, TableSchema):
        return like
    columns: list[Column] = []
    for part, _ in leaves(like, 0):
        if part is None or (labels := part.labels()) is None or is_default(labels):
            return None
        columns += (
            part.columns if isinstance(part, TableSchema) else [Column(name, "number") for name in labels.tolist()]
        )
    return TableSchema(tuple(columns)) if len({each.name for each in columns}) == len(columns) else None


NAMES = ("x_schema", "y_schema")


def _as_bytes(texts: Array) -> Array:
    return np.frombuffer(json.dumps(texts.tolist()).encode(), np.uint8)


def _packed(schema: Schema, name: str, arrays: dict[str, Any]) -> dict[str, Any]:
    fields = schema.fields()
    stored = {key: f"{name}-{key}" for key, value in fields.items() if isinstance(value, np.ndarray)}
    texts = [key for key in stored if fields[key].dtype == TEXT]
    arrays.update(
        {place: _as_bytes(fields.pop(key)) if key in texts else fields.pop(key) for key, place in stored.items()}
    )
    return {"kind": schema.kind, "fields": fields, "arrays": stored} | ({"texts": texts} if texts else {})


def _unpacked(packed: dict[str, Any] | None, arrays: dict[str, Any]) -> Schema | None:
    if packed is None:
        return None
    fields = packed["fields"] | {key: arrays[place] for key, place in packed["arrays"].items()}
    fields |= {key: np.array(json.loads(fields[key].tobytes()), TEXT) for key in packed.get("texts", ())}
    schema = KINDS[packed["kind"]].from_fields(fields)
    refuse_unknown(fields, schema.fields())
    return schema


def packed_schemas(schemas: Schemas, arrays: dict[str, Any]) -> dict[str, Any]:
    """The entries of a record's values. Their arrays go into `arrays`."""
    return {name: _packed(each, name, arrays) for name, each in zip(NAMES, schemas, strict=True) if each}


def unpacked_schemas(values: dict[str, Any], arrays: dict[str, Any]) -> Schemas:
    return _unpacked(values.get(NAMES[0]), arrays), _unpacked(values.get(NAMES[1]), arrays)
