"""Which table, and which of its rows and columns."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ridgedask.errors import InputError, InputTypeError
from ridgedask.model import Array
from ridgedask.sources.failures import redacted
from ridgedask.sources.labels.features import table_columns
from ridgedask.sources.labels.samples import Samples
from ridgedask.sources.labels.schema import FITTED_ON, Schema, target_among_features, telling
from ridgedask.sources.paths import StorageOptions
from ridgedask.sources.request import Use, needing_tables
from ridgedask.sources.tables.base import Selected, Table
from ridgedask.sources.tables.files import FAM, find_files, warn_of_lost_partitions
from ridgedask.sources.tables.frames import ArrowTable, DaskTable, PandasTable
from ridgedask.sources.tables.kinds import Categorical
from ridgedask.sources.tables.numeric import is_arrow_frame, is_dask_frame, is_pandas, wanted_columns
from ridgedask.sources.tables.parquet import ParquetTable, Piece
from ridgedask.sources.tables.source import (
    TableArray,
    TableSource,
    column_source,
    mask_and_order,
    samples_in,
    table_array,
)
from ridgedask.sources.tables.survey import rows_with
from ridgedask.sources.views.rows import Alignment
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
            from ridgedask.sources.tables.fam import FamTable
        table: Table = (FamTable if all(FAM.search(file.name) for file in files) else CsvTable)(
            files, name, read_options
        )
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


def about_ids(table: Table) -> list[str]:
    """The columns that say who a sample is: that of its ID, and beside PLINK's IID that of its family."""
    is_plink = (table.id_column or "").upper().lstrip("#") == "IID"
    return [
        name for name in table.header.names if name == table.id_column or (is_plink and name.upper() in ("FID", "#FID"))
    ]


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


class OpenTable:
    """A table while its rows, targets and features are chosen, in that order, by `open_table` or by the command.

    Choosing columns reads no cell, so a wrong name is reported at once. A column that serves as something else, such
    as the weights, is "spent": it becomes a feature only if it is listed as one.
    """

    def __init__(self, source: Any, storage_options: StorageOptions, read_options: Any, id_name: str | None) -> None:
        self.table = table_of(source, storage_options, read_options)
        self.targets: list[str] = []
        self.features: list[str] = []
        self._spent: list[str] = []
        self._foreign_targets: Sequence[str] = ()
        self._order: Array | None = None
        self._alignment: Alignment | None = None
        if id_name is not None:
            self._name_ids(id_name)

    def _name_ids(self, name: str) -> None:
        """The IDs may also be a DataFrame's index. PLINK 2 writes # before the first name of a header."""
        index, header = self.table.index_ids(), self.table.header
        if name not in header and index and index.name == name:
            self.table.id_column = name
        else:
            spelt = f"#{name}" if name not in header and f"#{name}" in header else name
            self.table.id_column = header.find(spelt, " for the IDs")

    @property
    def samples(self) -> Samples:
        return samples_in(self.table, ())

    @property
    def value_columns(self) -> list[str]:
        """All the columns but those that say who a sample is."""
        ids = about_ids(self.table)
        return [name for name in self.table.header.names if name not in ids]

    def where(self, conditions: Mapping[str, Any]) -> Array:
        """A mask of the rows in which each column has its value, or one of its values."""
        table, kept = self.table, np.ones(self.table.rows, dtype=bool)
        for name, wanted in conditions.items():
            values = [str(each) for each in (wanted if isinstance(wanted, list | tuple | set) else [wanted])]
            found, seen = rows_with(table, table.header.find(str(name)), values)
            if not found.any():
                raise InputError(
                    f"No row of {table.name} has {quoted(values)} in {name!r}, which holds {quoted(seen)}."
                )
            kept &= found
            if len(values) == 1:  # The column is now constant, so it is of no use as a feature.
                self.spend([str(name)])
        return kept

    def keep(self, mask: Array) -> None:
        self.table = Selected(self.table, mask)

    def pick(self, positions: Array, alignment: Alignment | None = None) -> None:
        """Keep these rows, in this order. Those that are left out give no levels and no errors."""
        mask, self._order = mask_and_order(positions, self.table.rows)
        self._alignment = alignment
        self.keep(mask)

    def spend(self, names: Iterable[str]) -> None:
        """Names that the table lacks are passed over, since they may be another table's."""
        self._spent += [name for name in names if name in self.table.header]

    def _spent_columns(self) -> list[str]:
        return [self.table.header.find(name) for name in self._spent]

    def _array(self, source: TableSource) -> TableArray:
        return table_array(source, self._order, self._alignment)

    def column(self, name: str) -> TableArray:
        """A column for weights or groups, which is then spent."""
        self.spend([name])
        return self._array(column_source(self.table, name))

    def text(self, name: str) -> TableArray:
        """A column as it is written."""
        return self._array(TableSource.targets(self.table, [name], [name], True))

    def usual_targets(self, like: Schema | None) -> list[str]:
        """If no target is named: those of the model whose schema is `like`, or else every column that is not spent."""
        if (wanted := table_columns(like)) is None or len(self.value_columns) == 1:
            return all_but(self.table, self._spent_columns())
        return self.table.header.find_all(wanted.input_names(), FITTED_ON)

    def choose_targets(self, names: Sequence[str]) -> None:
        self.targets = self.table.header.find_all(names)
        if self.table.id_column in self.targets:
            raise InputError(f"The column {self.table.id_column!r} holds the IDs, so it cannot be a target.")

    def read_targets(self, labels: Sequence[str], is_vector: bool, like: Schema | None = None) -> TableArray:
        """The columns in `labels` stay text, unless a model has decided that already."""
        if table_columns(like):
            return self._array(targets_like(self.table, self.targets, is_vector, like))
        return self._array(TableSource.targets(self.table, self.targets, labels, is_vector))

    def beware_of_targets(self, holder: "OpenTable", were_named: bool) -> None:
        """Have `choose_features` refuse a column with the name of one of the targets that another table holds."""
        self._foreign_targets = holder.targets if were_named else telling(holder.targets)

    def choose_features(self, listed: Sequence[str] | None, drop: Sequence[str]) -> None:
        """Those that are `listed`, or else every column that is neither a target nor spent, less those in `drop`."""
        table, header = self.table, self.table.header
        dropped = [header.find(name) for name in drop]
        if listed is None:
            self.features = all_but(table, [*self.targets, *dropped, *self._spent_columns()])
            leaked = [name for name in self._foreign_targets if name in header and header.find(name) in self.features]
            remedy = "Leave it out, with --drop if that is X. If it holds other values, list it in --features."
            if leaked:
                raise target_among_features(leaked[0], table.name, remedy)
            return
        self.features = [name for name in header.find_all(listed) if name not in dropped]
        if table.id_column in self.features:
            raise InputError(f"The column {table.id_column!r} holds the IDs, so it cannot be a feature.")
        if both := [name for name in self.features if name in self.targets]:
            raise InputError(f"The column {both[0]!r} cannot be both a target and a feature.")

    def read_features(self, categorical: Categorical) -> TableArray:
        own = {name: categorical[name] for name in self.features if name in categorical}
        return self._array(TableSource.features(self.table, self.features, own))

    def features_for(
        self, like: Schema | None, listed: Sequence[str] | None, drop: Sequence[str], categorical: Categorical
    ) -> TableArray:
        """The columns of the model whose schema is `like`, if it knows them by name. Otherwise they are chosen."""
        if wanted := wanted_columns(self.table.header.names, Use("X", like=like)):
            return self._array(TableSource.features_like(self.table, wanted))
        self.choose_features(listed, drop)
        return self.read_features(categorical)


def refuse_unused_categorical(names: Iterable[str], tables: Iterable[OpenTable]) -> None:
    used = {name for each in tables for name in (*each.features, *each.targets)}
    if unused := [name for name in names if name not in used]:
        raise InputError(f"The column {unused[0]!r} is named as categorical, but it is neither a feature nor a target.")
