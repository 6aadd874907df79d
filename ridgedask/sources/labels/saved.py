"""Schemas to and from the plain values of a record."""

import json
from typing import Any

import numpy as np

from ridgedask.model import Array
from ridgedask.sources.labels.blocks import KINDS
from ridgedask.sources.labels.pairing import TEXT
from ridgedask.sources.labels.schema import Schema, Schemas, refuse_unknown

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
