"""Schemas of any kind: put them side by side, pair new columns with a model's, name them in results, and save them."""

import json
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ridgedask.errors import InputError, warn
from ridgedask.model import Array
from ridgedask.sources.labels.grid import COUNTED, Grid
from ridgedask.sources.labels.pairing import ABSENT, TEXT, Wording, as_text, is_default, located, pair
from ridgedask.sources.labels.schema import Column, Names, Schema, Schemas, TableSchema, refuse_unknown, runs_in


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


THE_MODEL = "the model"


def leaves(schema: Schema | None, width: int) -> list[tuple[Schema | None, int]]:
    """The blocks, however they are nested, with their widths."""
    return (
        [leaf for each in schema.each() for leaf in leaves(*each)] if isinstance(schema, Blocks) else [(schema, width)]
    )


def names_of(schema: Schema | None, width: int) -> list[str]:
    """A name for each column. One that has none is named by its position, as in scikit-learn."""
    names: list[str] = []
    for part, size in leaves(schema, width):
        own = part.column_names() if part else None
        if own is None and isinstance(part, Grid) and (part.coords or len(part.dims) > 1):
            own = part.cell_names()
        names += own or [f"x{len(names) + column}" for column in range(size)]
    return names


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


def _check_units(like: Grid, grid: Grid, owner: str) -> None:
    found, wanted = (" ".join(each.attrs.get("units", "").split()) for each in (grid, like))
    if found and wanted and found != wanted:
        warn(
            f"{owner} is in the units {found!r}, but the data before it was in {wanted!r}. Convert it, if they differ."
        )


def _number(label: str) -> float:
    try:
        return float(label)
    except ValueError:
        return np.nan


def _labels_beside(schema: Schema, other: Schema) -> Array | None:
    """A line of numbers, such as wavelengths, names its columns if the other side has such names too.

    They take the other's spelling, since 400 may be written 400.0 there.
    """
    if (labels := schema.labels()) is not None or not isinstance(schema, Grid) or len(schema.dims) != 1:
        return labels
    index, theirs = schema.coords.get(schema.dims[0]), other.labels()
    if index is None or theirs is None:
        return None
    dtype = index.values.dtype
    is_numeric = dtype.kind in "iuf"
    found = np.array([*map(_number, theirs.tolist())], dtype if dtype.kind == "f" else float) if is_numeric else theirs
    positions = located(index.values, found)
    if (positions == ABSENT).all():
        return None
    return np.where(positions >= 0, theirs[positions.clip(0)], as_text(index.values))


def _share_labels(like: Schema, schema: Schema) -> bool:
    wanted, found = like.labels(), schema.labels()
    return wanted is not None and found is not None and bool((located(wanted, found) != ABSENT).any())


def _refuse_moved_blocks(like: Blocks, schema: Blocks, words: Wording) -> None:
    """A block goes by position where the model's has no names, unless it has those of another."""
    wanted, found = like.labels(), schema.labels()
    if wanted is None or found is None:
        return
    unplaced, strays = wanted[(found == "") & (wanted != "")], found[(wanted == "") & (found != "")]
    if (located(unplaced, strays) != ABSENT).any():
        raise InputError(
            f"{words.owner} has its named blocks in other places than {words.wanter}. Give hstack the same blocks in "
            "the same order."
        )


def _pair_by_names(like: Schema, schema: Schema, words: Wording) -> Array | None:
    wanted, found = _labels_beside(like, schema), _labels_beside(schema, like)
    if wanted is None or found is None:
        return None
    if isinstance(schema, Blocks) and len(wanted) == len(found) and (is_blank := found == "").any():
        # Columns with no name go by position, so those with one must be in their place too.
        found = np.where(is_blank, as_text(wanted), found)
        if pair(wanted, found, words, fold=True) is None:
            return None
        raise InputError(
            f"{words.owner} has its named columns in other places than {words.wanter}, beside unnamed ones."
        )
    if isinstance(like, Blocks) and (wanted == "").any() and not is_default(found):
        raise InputError(
            f"{words.owner} has named columns, but {words.wanter} has blocks of {list(like.widths)} columns, not all "
            "with names, so they cannot be matched. Give hstack the same blocks in the same order."
        )
    index = pair(wanted, found, words, fold=any(isinstance(each, TableSchema) for each in (like, schema)))
    mine, theirs = alleles_of(like, len(wanted)), alleles_of(schema, len(found))
    for name, one, at in (
        zip(wanted, mine, range(len(found)) if index is None else index, strict=False) if mine and theirs else ()
    ):
        if one and theirs and theirs[at] not in ("", one):
            raise InputError(
                f"{words.owner} counts another allele of {name!r} than {words.wanter}. Give hstack the same blocks "
                "in the same order, and swapped alleles are flipped."
            )
    return index


def pair_columns(like: Schema | None, schema: Schema | None, owner: str, wanter: str = THE_MODEL) -> Array | None:
    """The index that gives columns of this `schema` the order of `like`, or None for "by position"."""
    like, schema = (
        each.parts[0] if isinstance(each, Blocks) and len(each.parts) == 1 else each for each in (like, schema)
    )
    if like is None or schema is None:
        return None
    words = Wording(owner, "column", wanter, "Give it every one of them, in any order.")
    if isinstance(like, Grid) and isinstance(schema, Grid):
        _check_units(like, schema, owner)
        if (wanted := like.variants) and (found := schema.variants):
            return wanted.index_in(found, replace(words, noun="variant"))
        schema.check_like(like, owner)
        # One may have the names under another coordinate, which the grids' rule does not compare.
        return _pair_by_names(like, schema, words) if _share_labels(like, schema) else None
    if isinstance(like, Blocks) and isinstance(schema, Blocks) and like.widths == schema.widths:
        _refuse_moved_blocks(like, schema, words)
        starts = np.cumsum([0, *like.widths])
        within = [
            pair_columns(*each, f"block {number} of {owner}", wanter)
            for number, each in enumerate(zip(like.parts, schema.parts, strict=True))
        ]
        if all(each is None for each in within):
            return None
        return np.concatenate(
            [
                start + (np.arange(width) if own is None else own)
                for start, width, own in zip(starts, like.widths, within, strict=False)
            ]
        )
    return _pair_by_names(like, schema, words)


def are_alike(first: Schema | None, second: Schema | None, is_lone_target: bool = False) -> bool:
    """Whether sums over the columns of the two may be added as they stand. A Series' name does not count."""
    if first is None or second is None or (is_lone_target and not (first.as_released() and second.as_released())):
        return True
    if isinstance(first, TableSchema) and isinstance(second, TableSchema) and first != second:
        return False
    try:
        return pair_columns(first, second, "One summary", "the other") is None
    except InputError:
        return False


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
