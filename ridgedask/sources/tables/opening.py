"""From a table, in a file or in memory, to a source. pyarrow is loaded only once there is one."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import dask.array as da

from ridgedask.errors import InputError, warn
from ridgedask.sources.base import Source
from ridgedask.sources.dask.internals import sources_in
from ridgedask.sources.labels.features import leaves
from ridgedask.sources.labels.matching import pair_columns
from ridgedask.sources.labels.pairing import as_names
from ridgedask.sources.labels.schema import Schema, TableSchema
from ridgedask.sources.paths import StorageOptions
from ridgedask.sources.request import Use, needing_tables
from ridgedask.sources.tables import numeric
from ridgedask.sources.tables.files import names_a_table

if TYPE_CHECKING:
    from ridgedask.sources.tables.source import TableSource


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
    id: str | None = None,
) -> tuple[Any, Any]:
    """Open CSV, Parquet or a data frame as lazy Dask arrays X and y.

    A column of text gives a one-hot feature for each of its values, which are called levels. A column of lists gives a
    feature for each entry. Opening reads a CSV file twice, to split it and to check every cell.

    Parameters
    ----------
    source : path, URL or data frame
        A file, a folder, a glob or a list of files, or a frame of pandas, Dask, polars or Arrow.
    target : str, list of str or None
        The column or columns that make y.
    features : list of str, default=None
        The columns that make X. None takes all but the targets, `id` and those in `drop`.
    drop : str or list of str, default=None
        Columns to leave out of X.
    categorical : list of str or dict, default=None
        Columns to one-hot encode whatever they hold, or a dict from each such column to its levels.
    rows : slice, mask, indices or dict, default=None
        The rows to keep. A dict such as {"split": "train"} picks them by value.
    storage_options : dict, default=None
        Options that fsspec needs to open a URL, such as credentials.
    read_options : dict, default=None
        How a CSV file is written: any of sep, skip, header, encoding, decimal_separator, thousands, nullstr, quote,
        escape, comment and max_line_size.
    id : str, default=None
        The column of sample IDs, for `align`. It is not a feature, and a table that has it may have no features.

    Returns
    -------
    X : dask.array.Array of shape (n, p)
        The features. `X.column(name)` gives any column of the same rows, for weights or groups.
    y : dask.array.Array of shape (n,) or (n, t), or None
        The targets, or None if `target` is None.

    Examples
    --------
    >>> import pandas as pd, ridgedask as rd
    >>> pd.DataFrame({"city": ["Lima", "Oslo", "Oslo"], "price": [2, 7, 8]}).to_csv("flats.csv", index=False)
    >>> rd.Ridge().fit(*rd.open_table("flats.csv", target="price")).coef_names_.tolist()
    ['city=Lima', 'city=Oslo']
    """
    with needing_tables("A table"):
        from ridgedask.sources.tables.choosing import OpenTable, refuse_unused_categorical
        from ridgedask.sources.tables.source import positions_of

    opened = OpenTable(source, storage_options, read_options, None if id is None else str(id))
    if rows is not None:
        opened.pick(positions_of(opened.where(rows) if isinstance(rows, Mapping) else rows, opened.table.rows))
    opened.choose_targets(as_names(target, "target"))
    opened.choose_features(None if features is None else as_names(features, "features"), as_names(drop, "drop"))
    given = categorical if isinstance(categorical, Mapping) else dict.fromkeys(as_names(categorical, "categorical"))
    levels = {opened.table.header.find(str(name)): each for name, each in given.items()}
    refuse_unused_categorical(levels, [opened])
    y = opened.read_targets([*levels], isinstance(target, str | int)) if opened.targets else None
    return opened.read_features(levels), y


def table_source(value: Any, use: Use) -> Source | None:
    """None unless `value` is a table."""
    source: Source | None
    if isinstance(value, da.Array):
        source = _reopened(value, use)
    elif numeric.is_pandas(value) and value.ndim == 1:
        return numeric.series_source(value, use)
    elif numeric.is_pandas(value):
        source = numeric.numeric_source(value, use) or _whole(value, use)
    elif numeric.is_arrow_frame(value):
        source = numeric.arrow_numeric_source(value, use) or _whole(value, use)
    elif numeric.is_dask_frame(value) or _names_tables(value):
        source = _whole(value, use)
    else:
        return None
    if use.numeric and source and source.dtype == object and isinstance(source.schema, TableSchema):
        raise InputError(
            f"{use.role} is the column {source.schema.columns[0].name!r}, which holds text or dates, not numbers."
            + " For class labels use RidgeClassifier (--classify)." * (use.role == "y")
        )
    return source


def _names_tables(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and names_a_table(value)


def _whole(value: Any, use: Use) -> Source:
    with needing_tables("A table"):
        from ridgedask.sources.tables.choosing import all_but, table_of, targets_like
        from ridgedask.sources.tables.source import TableSource

    table = table_of(value)
    if use.is_features and (wanted := numeric.wanted_columns(table.header.names, use)):
        return TableSource.features_like(table, wanted)
    names = all_but(table, ())
    if use.is_features:
        return TableSource.features(table, names, {})
    is_vector = len(names) == 1 and getattr(value, "ndim", 2 if numeric.is_arrow_frame(value) else 1) == 1
    if use.role != "y":
        return _for_use(TableSource.targets(table, names, (), is_vector, lenient=True), use)
    return _for_use(targets_like(table, names, is_vector, use.like), use)


def _for_use(source: "TableSource", use: Use) -> "TableSource":
    """A model that was fitted on a table's column has decided already whether its labels are text."""
    if use.is_features or not source.names or (isinstance(use.like, TableSchema) and not use.numeric):
        return source
    return source.as_numbers() if use.numeric else source.as_labels()


def _reopened(array: da.Array, use: Use) -> Source | None:
    """What `open_table` gave, with the model's columns and levels in place of its own."""
    arrays = sys.modules.get("ridgedask.sources.tables.source")
    if arrays is None or not isinstance(array, arrays.TableArray) or not array._is_unchanged:
        if use.is_features and use.like:
            _check_computed(array, use.like)
        return None
    from ridgedask.sources.tables.choosing import targets_like

    own = array._source
    source = own.with_rows(None)
    if use.like is not None and not use.like.same_as(own.schema):
        if not use.is_features:
            source = targets_like(own.table, own.names, own.is_vector, use.like)
        elif wanted := numeric.wanted_columns(own.table.header.names, use):
            source = own.features_like(own.table, wanted)
    arranged: Source = array._arranged(_for_use(source, use))
    return arranged


def _table_names(schema: Schema | None, width: int) -> list[str | None]:
    """None for each feature that is not a table's."""
    parts = leaves(schema, width)
    return [
        name
        for part, size in parts
        for name in (part.column_names() if isinstance(part, TableSchema) else [None] * size)
    ]


def _check_computed(array: da.Array, like: Schema) -> None:
    """An array computed from a named one goes by position, which is wrong if that one's order or levels differ."""
    for name, source in sources_in(array).items():
        if source.schema is None or source.shape[1:] != array.shape[1:]:
            continue
        # An array that is as it was opened keeps its names, and is matched by them.
        if name == array.name:
            continue
        for theirs, mine in zip(*(_table_names(each, source.shape[1]) for each in (source.schema, like)), strict=False):
            if theirs and mine and theirs.casefold() != mine.casefold():
                raise InputError(
                    f"X is computed from {source.name}, which has the feature {theirs!r} where the model has "
                    f"{mine!r}. Pass the table itself, or give open_table the model's features and levels. "
                    "To choose rows, use rows= in open_array or open_table."
                )
        # Other inputs only get a warning, since the computation may be what puts their columns in order.
        with suppress(InputError):
            if pair_columns(like, source.schema, source.name) is None:
                continue
        warn(
            f"X is computed from {source.name}, whose columns are not the model's in the model's order, and a computed "
            "array has no names to match. Open it with columns=model.coef_names_ first, unless you have reordered it."
        )
