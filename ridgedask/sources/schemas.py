"""Schemas to and from the plain values of a record."""

from typing import Any

import numpy as np

from ridgedask.sources.arrays.grid import Grid
from ridgedask.sources.schema import Schema, Schemas, refuse_unknown
from ridgedask.sources.stacked import Stacked
from ridgedask.sources.tables.schema import TableSchema

KINDS: dict[str, type[Schema]] = {"grid": Grid, "blocks": Stacked, "table": TableSchema}
NAMES = ("x_schema", "y_schema")


def _packed(schema: Schema, name: str, arrays: dict[str, Any]) -> dict[str, Any]:
    fields = schema.fields()
    stored = {key: f"{name}-{key}" for key, value in fields.items() if isinstance(value, np.ndarray)}
    arrays.update({place: fields.pop(key) for key, place in stored.items()})
    return {"kind": schema.kind, "fields": fields, "arrays": stored}


def _unpacked(packed: dict[str, Any] | None, arrays: dict[str, Any]) -> Schema | None:
    if packed is None:
        return None
    fields = packed["fields"] | {key: arrays[place] for key, place in packed["arrays"].items()}
    schema = KINDS[packed["kind"]].from_fields(fields)
    refuse_unknown(fields, schema.fields())
    return schema


def packed_schemas(schemas: Schemas, arrays: dict[str, Any]) -> dict[str, Any]:
    """The entries of a record's values. Their arrays go into `arrays`."""
    return {name: _packed(each, name, arrays) for name, each in zip(NAMES, schemas, strict=True) if each}


def unpacked_schemas(values: dict[str, Any], arrays: dict[str, Any]) -> Schemas:
    return _unpacked(values.get(NAMES[0]), arrays), _unpacked(values.get(NAMES[1]), arrays)
