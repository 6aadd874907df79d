"""Open the arrays and tables that the flags name, with the same rows chosen in each."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

import ridgedask as rd
from ridgedask.cli.inputs import Opener, flag_for, row_slice
from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.sources.dataset import open_aligned, open_features
from ridgedask.sources.tables.extras import needing_tables
from ridgedask.sources.tables.files import is_plain_folder, names_a_table
from ridgedask.sources.tables.schema import telling

if TYPE_CHECKING:
    from ridgedask.cli.tables import OpenTable

FOR_ARRAYS, FOR_TABLES = ("transpose", "sample_dim", "sum_axis", "missing_value"), ("features", "drop")


@dataclass(frozen=True)
class Data:
    """`penalised` has 0 for each covariate among the features, and 1 for the rest."""

    x: Any
    y: Any
    weights: Any
    groups: Any
    penalised: Array | None


def open_data(flags: Opener, x: str, y: str | None, model: Any = None, needs_y: bool = True) -> Data:
    """With a `model`, tables are read as it was fitted."""
    return _Opening(flags, model._schemas if model else (None, None)).data(x, y, needs_y)


class _Opening:
    def __init__(self, flags: Opener, like: tuple[Any, Any]) -> None:
        self.flags, self.like = flags, like
        self.tables: dict[str, OpenTable] = {}
        self.arrays: dict[str, Any] = {}

    def _open(self, role: str, location: str, is_table: bool = False) -> None:
        if is_table or names_a_table(location):
            with needing_tables("A table"):
                from ridgedask.cli.tables import OpenTable, read_options
            self.tables[role] = OpenTable(location, self.flags.options, read_options(self.flags.read_option))
        elif role == "X":
            self.arrays[role] = self.flags.features_array(location)
        else:
            self.arrays[role] = self.flags.array(location, transpose=role == "y" and self.flags.transpose_y)

    def _holder(self, text: str) -> "OpenTable | None":
        return next((self.tables[role] for role in "yX" if role in self.tables and self.tables[role].has(text)), None)

    def _open_all(self, x: str, y: str | None, needs_y: bool) -> None:
        flags = self.flags
        expects_table = bool(flags.target and y is None) or getattr(self.like[0], "kind", "") == "table"
        self._open("X", x, expects_table and is_plain_folder(x, flags.options, bool(flags.target)))
        if y is not None:
            try:
                self._open("y", y, bool(flags.target) and is_plain_folder(y, flags.options, True))
            except rd.PathNotFoundError as error:
                if "X" in self.tables and self.tables["X"].has(y):
                    raise rd.PathNotFoundError(f"{error} For that column of X, give --target {y}.") from None
                raise
        knows_target = flags.target or getattr(self.like[1], "kind", "") == "table"
        if needs_y and y is None and not ("X" in self.tables and knows_target):
            raise InputError(
                f"Name the target's column with --target, or give Y. {x} has {self.tables['X'].listing}."
                if "X" in self.tables
                else "Give the arrays X and Y, or a CSV or Parquet table and --target."
            )
        for role, text in (("sample_weight", flags.weights), ("groups", flags.groups), ("C", flags.covariates)):
            if text is None or self._holder(text):
                continue
            try:
                self._open(role, text)
            except rd.PathNotFoundError:
                if (opened := self.tables.get("y") or self.tables.get("X")) and "/" not in text:
                    opened.names([text])  # Its error gives the nearest names.
                raise

    def _refuse_idle_flags(self, has_y: bool) -> None:
        for names, applies, need in (
            (FOR_ARRAYS, "X" in self.arrays, "X is an array"),
            (("transpose_y",), "y" in self.arrays, "Y is an array"),
            (FOR_TABLES, "X" in self.tables, "X is a table"),
            (("target",), ("y" if has_y else "X") in self.tables, f"{'Y' if has_y else 'X'} is a table"),
            (("where",), bool({"X", "y"} & {*self.tables}), "X or Y is a table"),
            (("categorical", "read_option"), bool(self.tables), "there is a table"),
        ):
            for name in names:
                if getattr(self.flags, name) not in (None, False, [], ()) and not applies:
                    hint = " In a CSV file, use --read-option nullstr=VALUE." * (name == "missing_value")
                    raise InputError(f"{flag_for(name)} applies only if {need}, so leave it out.{hint}")

    def _choose_rows(self) -> None:
        flags = self.flags
        if flags.rows is None and not flags.where:
            return
        # Cutting would hide lengths that differ.
        counts = {role: opened.table.rows for role, opened in self.tables.items()}
        for role, array in self.arrays.items():
            is_beside = role != "X" and "X" in self.arrays
            x = open_features(self.arrays["X"]) if is_beside else None
            counts[role] = (open_aligned(array, role, x, numeric=False) if x else array).shape[0]
        for role, count in counts.items():
            if count != counts["X"]:
                raise InputError(f"X has {counts['X']:,} rows, but {role} has {count:,}. They must have the same.")
        rows: Any = row_slice(flags.rows or ":")
        if self.tables:
            kept = np.zeros(counts["X"], dtype=bool)
            kept[rows] = True
            for role in "yX" if flags.where else ():
                if texts := [text for text in flags.where or () if self._role_of(text.partition("=")[0]) == role]:
                    rows = kept = kept & self.tables[role].where(texts)
            if not kept.any():
                raise InputError(f"--rows and --where select none of the {len(kept):,} rows.")
            for opened in self.tables.values():
                opened.keep(kept)
        self.arrays = {role: rd.open_array(array, rows=rows) for role, array in self.arrays.items()}

    def _role_of(self, name: str) -> str:
        roles = [role for role in "yX" if role in self.tables]
        return next((role for role in roles if self.tables[role].has(name)), roles[-1])

    def _beside(self, role: str, text: str | None) -> Any:
        if role in self.tables:
            if len(names := self.tables[role].table.header.names) > 1:
                raise InputError(f"{text} has {len(names):,} columns, but {role} takes one.")
            return self.tables[role].column(names[0])
        holder = self._holder(text) if text is not None else None
        return holder.column(text) if holder and text else self.arrays.get(role)

    def _categorical(self) -> list[str]:
        """Each name is spelt as in the first table that has it."""
        names = []
        for text in self.flags.categorical or ():
            whole = any(text in opened.table.header for opened in self.tables.values())
            for name in [text] if whole else text.split(","):
                tables = [opened for opened in self.tables.values() if opened.has(name)] or [*self.tables.values()]
                names += tables[0].names([name])
        return names

    def _share_uses(self) -> None:
        """A column that a flag names may be in several tables, and is a feature of none unless it is asked for."""
        flags = self.flags
        conditions = [text.partition("=")[0] for text in flags.where or ()]
        names = [flags.weights, flags.groups, *(name for name in conditions if conditions.count(name) == 1)]
        holder = self.tables.get("y") or self.tables.get("X")
        targets = holder.targets_read if holder else []
        for opened in (self.tables[role] for role in ("X", "C") if role in self.tables):
            opened.spent += [name for name in names if name and name in opened.table.header]
            opened.named_as_targets = targets if flags.target else telling(targets)

    def data(self, x: str, y: str | None, needs_y: bool) -> Data:
        flags = self.flags
        self._open_all(x, y, needs_y)
        self._refuse_idle_flags(y is not None)
        self._choose_rows()
        weights, groups = self._beside("sample_weight", flags.weights), self._beside("groups", flags.groups)
        categorical, targets = self._categorical(), self.arrays.get("y")
        holder = self._holder(flags.covariates) if flags.covariates is not None else None
        covariates = holder.names([flags.covariates or ""]) if holder else []
        if holder and holder is not self.tables.get("X"):
            holder.spent += covariates
        if opened := self.tables.get("X" if y is None else "y"):
            if needs_y:
                targets = opened.targets(flags.target, categorical, self.like[1])
            else:
                opened.spent += opened.names(text for text in flags.target or () if opened.has(text))
        self._share_uses()
        features, penalised = self._features(holder, covariates, categorical)
        used = {name for opened in self.tables.values() for name in (*opened.features_read, *opened.targets_read)}
        if not any(self.like) and (idle := [name for name in categorical if name not in used]):
            raise InputError(
                f"The column {idle[0]!r} is named as categorical, but it is neither a feature nor a target."
            )
        if getattr(self.like[0], "kind", "") == "blocks" and features.shape[1:] == self.like[0].widths[1:]:
            raise InputError("The model was fitted with covariates, so give those of these rows with --covariates.")
        return Data(features, targets, weights, groups, penalised)

    def _features(self, holder: "OpenTable | None", covariates: list[str], categorical: list[str]) -> tuple[Any, Any]:
        flags, opened, like = self.flags, self.tables.get("X"), self.like[0]
        is_stacked = getattr(like, "kind", "") == "blocks"
        likes = like.parts if is_stacked else (None, like)
        x, own = self.arrays.get("X"), covariates if holder is opened else []
        if opened:
            names = (
                list(dict.fromkeys(opened.names(flags.features) + own)) if flags.features and not likes[-1] else None
            )
            drop = [] if likes[-1] else opened.names(flags.drop)
            x = opened.features(names, drop, categorical, likes[-1])
        if flags.covariates is None:
            return x, None
        # A model of blocks has its covariates in the first, wherever they are found now.
        if opened and own and not is_stacked:
            return x, opened.penalised(x, own)
        beside = holder or self.tables.get("C")
        block = beside.features(covariates or None, [], categorical, likes[0]) if beside else self.arrays["C"]
        joined = rd.hstack([block, x])
        return joined, (np.arange(joined.shape[1]) >= (block.shape[1] if block.ndim == 2 else 1)).astype(float)
