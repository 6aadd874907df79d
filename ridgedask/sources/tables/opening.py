"""From a table, in a file or in memory, to a source."""

from typing import Any

from ridgedask.sources.base import Source
from ridgedask.sources.schema import Schema


def table_source(value: Any, role: str, numeric: bool, like: Schema | None) -> Source | None:
    """None unless `value` is a table. `like` is the schema that a model was fitted on."""
    return None
