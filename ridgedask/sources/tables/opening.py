"""From a table, in a file or in memory, to a source. pyarrow is loaded only once there is one."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import dask.array as da

from ridgedask.errors import InputError
from ridgedask.sources.base import Source
from ridgedask.sources.embedded import ORIGINAL
from ridgedask.sources.locations import StorageOptions
from ridgedask.sources.schema import Schema
from ridgedask.sources.stacked import Stacked
from ridgedask.sources.tables.extras import needing_tables
from ridgedask.sources.tables.files import names_a_table
from ridgedask.sources.tables.numeric import is_dask_frame, is_pandas, numeric_source, series_source
from ridgedask.sources.tables.schema import TableSchema

# Any other role is that of features, or of a block of them.
BESIDE_X = ("y", "sample_weight", "groups")


def open_table(
    source: Any,
    *,
    target: Any,
    features: Any = None,
    drop: Any = None,
    categorical: Any = None,
    rows: Any = None,
    storage_options: StorageOptions = None,
    read_options: Mapping[str, Any] | None = None,
) -> tuple[Any, Any]:
    """Open CSV or Parquet (a file, folder, pattern, URL or list of them), or a DataFrame, as Dask arrays X and y.

    A column of lists gives a feature for each entry, and a column of text one for each level. `X.column(name)` is
    any other column, for weights or groups.

    target: a column's name, or a list of names. With None, y is None.
    features: the columns to use. By default, all but the targets and those in `drop`.
    categorical: columns to one-hot encode whatever they hold, or a dict from each to its levels.
    rows: the rows to keep, as a slice, a mask, indices, or a dict such as {"split": "train"}.
    storage_options: passed to fsspec, for a URL.
    read_options: for CSV, any of sep, skip, header, encoding, decimal_separator, thousands, nullstr, quote, escape,
        comment and max_line_size.
    """
    with needing_tables("A table"):
        from ridgedask.sources.tables.arrays import table_array
        from ridgedask.sources.tables.choosing import split_columns, table_of, with_rows

    table, order = with_rows(table_of(source, storage_options, read_options), rows)
    # A column that is held to one value tells nothing.
    conditions = rows.items() if isinstance(rows, Mapping) else ()
    spent = [str(name) for name, value in conditions if not isinstance(value, list | tuple | set) or len(value) == 1]
    x, y = split_columns(table, target, features, drop, categorical, spent)
    return table_array(x, order), y and table_array(y, order)


def table_source(value: Any, role: str, numeric: bool, like: Schema | None) -> Source | None:
    """None unless `value` is a table. `like` is the schema that a model was fitted on."""
    if isinstance(value, da.Array):
        source = _reopened(value, role, like)
    elif is_pandas(value) and value.ndim == 1:
        return series_source(value, numeric)
    elif is_pandas(value):
        source = numeric_source(value, role not in BESIDE_X, like) or _whole(value, role, like)
    elif is_dask_frame(value) or _names_tables(value):
        source = _whole(value, role, like)
    else:
        return None
    if numeric and source and source.dtype == object and isinstance(source.schema, TableSchema):
        raise InputError(
            f"{role} is the column {source.schema.columns[0].name!r}, which holds text or dates, not numbers."
            + " For class labels use RidgeClassifier (--classify)." * (role == "y")
        )
    return source


def _names_tables(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and names_a_table(value)


def _whole(value: Any, role: str, like: Schema | None) -> Source:
    with needing_tables("A table"):
        from ridgedask.sources.tables.choosing import all_but, table_of, targets_like
        from ridgedask.sources.tables.source import TableSource

    table = table_of(value)
    if role not in BESIDE_X and isinstance(like, TableSchema):
        return TableSource.features_like(table, like)
    names = all_but(table, ())
    if role not in BESIDE_X:
        return TableSource.features(table, names, {})
    is_vector = len(names) == 1 and getattr(value, "ndim", 1) == 1
    if role != "y":
        return TableSource.targets(table, names, (), is_vector, lenient=True)
    return targets_like(table, names, is_vector, like)


def _reopened(array: da.Array, role: str, like: Schema | None) -> Source | None:
    """What `open_table` gave, with the model's columns and levels in place of its own."""
    arrays = sys.modules.get("ridgedask.sources.tables.arrays")
    if arrays is None or not isinstance(array, arrays.TableArray) or not array._is_unchanged:
        if role not in BESIDE_X:
            _refuse_other_columns(array, like)
        return None
    from ridgedask.sources.tables.choosing import targets_like

    own = array._source
    if not isinstance(like, TableSchema) or like.same_as(own.schema):
        source = own.with_rows(None)
    elif role not in BESIDE_X:
        source = own.features_like(own.table, like)
    else:
        source = targets_like(own.table, own.names, own.is_vector, like)
    arranged: Source = array._arranged(source)
    return arranged


def _feature_names(schema: Schema | None, width: int) -> list[str | None]:
    """None for each feature that is not a table's."""
    if isinstance(schema, Stacked):
        return [name for each in zip(schema.parts, schema.widths, strict=True) for name in _feature_names(*each)]
    return [*schema.column_names()] if isinstance(schema, TableSchema) else [None] * width


def _refuse_other_columns(array: da.Array, like: Schema | None) -> None:
    """An array computed from a table goes by position, which is wrong if that table's order or levels differ."""
    if not isinstance(like, TableSchema | Stacked):
        return
    for key, layer in array.dask.layers.items():
        source = getattr(layer, "source", None)
        if source is None or source.shape[1:] != array.shape[1:]:
            continue
        # An array that is as it was opened will be opened again, with the model's columns.
        if key.removeprefix(ORIGINAL) == array.name and layer.reopen and type(source.schema) is type(like):
            continue
        for theirs, mine in zip(
            *(_feature_names(each, source.shape[1]) for each in (source.schema, like)), strict=False
        ):
            if theirs and mine and theirs.casefold() != mine.casefold():
                raise InputError(
                    f"X is computed from {source.name}, which has the feature {theirs!r} where the model has "
                    f"{mine!r}. Pass the table itself, or give open_table the model's features and levels. "
                    "To choose rows, use rows= in open_array or open_table."
                )
