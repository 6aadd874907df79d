"""The flags that pick a table's rows and columns. Imported only for a table."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.sources.labels.features import table_columns
from ridgedask.sources.labels.samples import Samples
from ridgedask.sources.labels.schema import FITTED_ON
from ridgedask.sources.request import Use
from ridgedask.sources.tables.base import Selected, Table
from ridgedask.sources.tables.choosing import (
    about_ids,
    all_but,
    feature_names,
    name_ids,
    rows_where,
    table_of,
    targets_like,
)
from ridgedask.sources.tables.numeric import wanted_columns
from ridgedask.sources.tables.source import TableSource, column_source, mask_and_order, samples_in, table_array
from ridgedask.sources.views.rows import Alignment
from ridgedask.units import quoted


def pairs_of(flag: str, form: str, texts: list[str] | None) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for text in texts or ():
        key, separator, value = text.partition("=")
        if not separator:
            raise InputError(f"{flag} takes {form}, not {text!r}.")
        found.setdefault(key, []).append(value)
    return found


def read_options(texts: list[str] | None) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key, values in pairs_of("--read-option", "KEY=VALUE", texts).items():
        options[key] = values if key == "nullstr" else values[-1]
        if key in ("skip", "max_line_size") and values[-1].isdecimal():
            options[key] = int(values[-1])
        elif key == "header":
            options[key] = {"true": True, "false": False}.get(values[-1].lower())
    return options


class OpenTable:
    """A table on the command line. Its columns that serve as something else are `spent`, and are not features."""

    def __init__(
        self, location: str, storage_options: dict[str, Any], options: dict[str, Any], id_name: str | None
    ) -> None:
        self.table: Table = table_of(location, storage_options, options)
        if id_name is not None:
            name_ids(self.table, id_name)
        self._order: Array | None = None
        self._alignment: Alignment | None = None
        self.spent: list[str] = []
        self.features_read: list[str] = []
        self.targets_read: list[str] = []
        # The targets, which may have been read from another table.
        self.named_as_targets: list[str] = []

    @property
    def listing(self) -> str:
        return quoted(self.table.header.names, 12)

    def names(self, texts: Iterable[str] | None) -> list[str]:
        """Commas separate names, unless the whole text is one."""
        header = self.table.header
        return [header.find(name) for text in texts or () for name in ([text] if text in header else text.split(","))]

    def has(self, text: str) -> bool:
        return text in self.table.header or all(name in self.table.header for name in text.split(","))

    def where(self, texts: list[str]) -> Array:
        conditions = pairs_of("--where", "COLUMN=VALUE", texts)
        self.spent += [name for name, values in conditions.items() if len(values) == 1]
        return rows_where(self.table, conditions)

    def keep(self, kept: Array) -> None:
        self.table = Selected(self.table, kept)

    @property
    def samples(self) -> Samples:
        return samples_in(self.table, ())

    @property
    def value_columns(self) -> list[str]:
        """All but those that say who a sample is."""
        ids = about_ids(self.table)
        return [name for name in self.table.header.names if name not in ids]

    def align(self, alignment: Alignment) -> None:
        """Before any column is read, so that the rows that are left out give no levels and no errors."""
        kept, self._order = mask_and_order(alignment.rows, self.table.rows)
        self._alignment = alignment
        self.keep(kept)

    def _array(self, source: TableSource) -> Any:
        return table_array(source, self._order, self._alignment)

    def column(self, name: str) -> Any:
        self.spent.append(name)
        return self._array(column_source(self.table, name))

    def text(self, name: str) -> Any:
        """A column as it is written."""
        return self._array(TableSource.targets(self.table, [name], [name], True))

    def targets(self, texts: list[str] | None, labels: list[str], like: Any) -> Any:
        """By default the model's, or else all the columns."""
        wanted = table_columns(like)
        if texts or wanted is None or len(self.value_columns) == 1:
            names = self.table.header.find_all(self.names(texts)) or all_but(self.table, self.names(self.spent))
        else:
            names = self.table.header.find_all(wanted.input_names(), FITTED_ON)
        self.spent, self.targets_read = self.spent + names, names
        if self.table.id_column in names:
            raise InputError(f"The column {self.table.id_column!r} holds the IDs, so it cannot be a target.")
        if wanted:
            return self._array(targets_like(self.table, names, len(names) == 1, like))
        return self._array(TableSource.targets(self.table, names, labels, len(names) == 1))

    def features(self, names: list[str] | None, drop: list[str], categorical: list[str], like: Any) -> Any:
        """A model that knows its columns picks them itself."""
        if wanted := wanted_columns(self.table.header.names, Use("X", like=like)):
            return self._array(TableSource.features_like(self.table, wanted))
        header = self.table.header
        self.features_read = found = feature_names(self.table, names, drop, self.targets_read, self.spent)
        # It may be the target itself or, say, last year's, so neither keeping nor dropping it is safe.
        others = () if names else self.named_as_targets
        if twins := [name for name in others if name in header and header.find(name) in found]:
            raise InputError(
                f"The target {twins[0]!r} is also a column of {self.table.name}, so it would be a feature. Leave "
                "it out, with --drop if that is X. If it holds other values, list it in --features."
            )
        asked = {name: None for name in found if name in categorical}
        return self._array(TableSource.features(self.table, found, asked))

    @staticmethod
    def penalised(x: Any, covariates: list[str]) -> Array:
        """0 for the features that come from these columns, and 1 for the rest."""
        if idle := [name for name in covariates if name not in x._source.names]:
            raise InputError(f"The covariate {idle[0]!r} is not a feature, since it is dropped or has another use.")
        return np.array([float(name not in covariates) for name in x._source.schema.owner_names()])
