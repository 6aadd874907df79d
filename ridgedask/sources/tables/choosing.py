"""Which table, and which of its rows and columns."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ridgedask.errors import InputError, InputTypeError
from ridgedask.model import Array
from ridgedask.sources.failures import redacted
from ridgedask.sources.labels.features import table_columns
from ridgedask.sources.labels.pairing import as_names
from ridgedask.sources.labels.schema import FITTED_ON, Schema
from ridgedask.sources.paths import StorageOptions
from ridgedask.sources.request import Use, needing_tables
from ridgedask.sources.tables.base import Selected, Table
from ridgedask.sources.tables.files import find_files, warn_of_lost_partitions
from ridgedask.sources.tables.frames import ArrowTable, DaskTable, PandasTable
from ridgedask.sources.tables.numeric import is_arrow_frame, is_dask_frame, is_pandas, wanted_columns
from ridgedask.sources.tables.parquet import ParquetTable, Piece
from ridgedask.sources.tables.source import TableSource, mask_and_order, positions_of
from ridgedask.sources.tables.survey import rows_with
from ridgedask.units import quoted


def _stored(locations: Sequence[Any], storage_options: StorageOptions, read_options: Any) -> Table:
    files = find_files(locations, storage_options)
    name = redacted(os.fspath(locations[0])) + f" and {len(locations) - 1:,} more" * (len(locations) > 1)
    formats = {file.is_parquet for file in files}
    if len(formats) > 1:
        raise InputError(f"{name} holds both Parquet files and others. Name the files of one format, as in *.parquet.")
    if formats == {False}:
        with needing_tables("A CSV file"):
            from ridgedask.sources.tables.delimited import CsvTable
        table: Table = CsvTable(files, name, read_options)
    elif read_options:
        raise InputError(f"read_options are for CSV files, but {name} is Parquet. Leave them out.")
    else:
        table = ParquetTable([Piece(file) for file in files], name)
    warn_of_lost_partitions(files, table.header)
    return table


def table_of(source: Any, storage_options: StorageOptions = None, read_options: Any = None) -> Table:
    locations = source if isinstance(source, list | tuple) else [source]
    if locations and all(isinstance(each, str | os.PathLike) for each in locations):
        table = _stored(locations, storage_options, read_options)
    elif is_pandas(source) or is_dask_frame(source) or is_arrow_frame(source):
        if read_options:
            raise InputError("read_options are for CSV files, not for a DataFrame. Leave them out.")
        kind = PandasTable if is_pandas(source) else DaskTable if is_dask_frame(source) else ArrowTable
        table = kind(source.to_frame() if getattr(source, "ndim", 2) == 1 else source)
    else:
        raise InputTypeError(
            f"A table is a path, a URL, a list of them, or a data frame such as pandas', not {type(source).__name__}."
        )
    if not table.rows:
        raise InputError(f"{table.name} has 0 samples: there are no rows below its header.{table.header.note}")
    return table


def name_ids(table: Table, name: str) -> None:
    """The IDs may also be a DataFrame's index. PLINK 2 writes # before the first name of a header."""
    index, header = table.index_ids(), table.header
    if name not in header and index and index.name == name:
        table.id_column = name
    else:
        table.id_column = header.find(
            f"#{name}" if name not in header and f"#{name}" in header else name, " for the IDs"
        )


def about_ids(table: Table) -> list[str]:
    """The columns that say who a sample is: that of its ID, and beside PLINK's IID that of its family."""
    is_plink = (table.id_column or "").upper().lstrip("#") == "IID"
    return [
        name for name in table.header.names if name == table.id_column or (is_plink and name.upper() in ("FID", "#FID"))
    ]


def rows_where(table: Table, conditions: Mapping[str, Any]) -> Array:
    """The rows in which each column has its value, or one of its values."""
    kept = np.ones(table.rows, dtype=bool)
    for name, wanted in conditions.items():
        values = [str(each) for each in (wanted if isinstance(wanted, list | tuple | set) else [wanted])]
        found, seen = rows_with(table, table.header.find(str(name)), values)
        if not found.any():
            raise InputError(f"No row of {table.name} has {quoted(values)} in {name!r}, which holds {quoted(seen)}.")
        kept &= found
    return kept


def with_rows(table: Table, rows: Any) -> tuple[Table, Array | None]:
    """The chosen rows in the table's order, and how to arrange them."""
    if rows is None:
        return table, None
    positions = positions_of(rows_where(table, rows) if isinstance(rows, Mapping) else rows, table.rows)
    kept, order = mask_and_order(positions, table.rows)
    return Selected(table, kept), order


def all_but(table: Table, taken: Sequence[str]) -> list[str]:
    others = {*taken, *table.index, *about_ids(table)}
    names = table.header.find_all([name for name in table.header.names if name not in others])
    if unnamed := [name for name in names if name in table.unnamed]:
        raise InputError(
            f"The header of {table.name} has no name for {quoted(unnamed)}, as when a DataFrame is saved with its "
            "index. Leave it out by that name with drop= (--drop), or name it in the file. If that line is not the "
            'header, give the number of lines above it, as in read_options={"skip": 2}.'
        )
    return names


def feature_names(
    table: Table, features: Sequence[str] | None, drop: Sequence[str], targets: Sequence[str], spent: Sequence[str]
) -> list[str]:
    """Columns that are `spent` on something else are features only if they are asked for."""
    header = table.header
    dropped = [header.find(name) for name in drop]
    if features is None:
        return all_but(table, [*targets, *dropped, *(header.find(name) for name in spent)])
    names = [name for name in header.find_all(features) if name not in dropped]
    if table.id_column in names:
        raise InputError(f"The column {table.id_column!r} holds the IDs, so it cannot be a feature.")
    if both := [name for name in names if name in targets]:
        raise InputError(f"The column {both[0]!r} cannot be both a target and a feature.")
    return names


def split_columns(
    table: Table, target: Any, features: Any, drop: Any, categorical: Any, spent: Sequence[str]
) -> tuple[TableSource, TableSource | None]:
    """X and y."""
    header = table.header
    targets = header.find_all(as_names(target, "target"))
    if table.id_column in targets:
        raise InputError(f"The column {table.id_column!r} holds the IDs, so it cannot be a target.")
    listed = None if features is None else as_names(features, "features")
    names = feature_names(table, listed, as_names(drop, "drop"), targets, spent)
    given = categorical if isinstance(categorical, Mapping) else dict.fromkeys(as_names(categorical, "categorical"))
    asked = {header.find(str(name)): levels for name, levels in given.items()}
    if idle := [name for name in asked if name not in names and name not in targets]:
        raise InputError(f"The column {idle[0]!r} is named as categorical, but it is neither a feature nor a target.")
    is_vector = isinstance(target, str | int)
    y = TableSource.targets(table, targets, list(asked), is_vector) if targets else None
    return TableSource.features(table, names, {name: asked[name] for name in names if name in asked}), y


def targets_like(table: Table, names: Sequence[str], is_vector: bool, like: Schema | None) -> TableSource:
    """The model's targets by name. A lone column stands for a lone target, whatever its name."""
    wanted = table_columns(like)
    if wanted is None or (
        len(names) + len(wanted.columns) > 2 and not wanted_columns(table.header.names, Use("y", like=like))
    ):
        return TableSource.targets(table, names, (), is_vector)
    if len(names) > 1 or len(wanted.columns) > 1:
        given, names = names, table.header.find_all(wanted.input_names(), FITTED_ON)
        if not {*names} <= {*given}:
            raise InputError(
                f"The model predicts {quoted(names)}, but the targets that were chosen are {quoted(given)}. "
                "Choose the model's targets."
            )
    labels = [name for name, column in zip(names, wanted.columns, strict=True) if column.stays_text]
    source = TableSource.targets(table, names, labels, is_vector).renamed(wanted)
    return source.as_codes() if wanted.columns[0].kind == "code" else source
