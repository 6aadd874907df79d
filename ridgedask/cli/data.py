"""Open the arrays and tables that the flags name, with the same rows chosen in each."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np

import ridgedask as rd
from ridgedask.cli.inputs import FIRST_BAND, Opener, flag_for, lag_list, pairs_of, read_options, row_slice
from ridgedask.errors import InputError, warn
from ridgedask.model import Array
from ridgedask.sources.base import Source
from ridgedask.sources.combining import aligned_array, alignments_of, groups_of, opened_to_align, required_ids
from ridgedask.sources.dataset import open_aligned, open_features
from ridgedask.sources.factors import in_order_of
from ridgedask.sources.labels.features import lags_in, table_columns, unlagged
from ridgedask.sources.labels.pairing import as_text
from ridgedask.sources.opening import open_source
from ridgedask.sources.request import needing_tables
from ridgedask.sources.tables.files import is_plain_folder, names_a_table
from ridgedask.units import counted, quoted

if TYPE_CHECKING:
    from ridgedask.estimators.base import Estimator
    from ridgedask.sources.tables.choosing import OpenTable

IN_MESSAGES = {"y": "Y", "C": "--covariates", "sample_weight": "--weights", "groups": "--groups"}
FOR_ARRAYS, FOR_TABLES = ("transpose", "sample_dim", "sum_axis", "missing_value"), ("features", "drop")


@dataclass(frozen=True)
class Data:
    """`penalised` has 0 for each covariate among the features, and 1 for the rest.

    `kept` holds the samples' IDs and the columns of --keep, as lazy text. `lost` counts the samples that --id left
    out of each input, by the name that the command gives it.
    """

    x: Any
    y: Any
    weights: Any
    groups: Any
    penalised: Array | None
    kept: dict[str, Any]
    lost: dict[str, int]

    def penalty_factor(self, factors: Any) -> Any:
        """A factor for every feature. --penalty-factor speaks of those that are not covariates."""
        if factors is None:
            return self.penalised
        schema = open_features(self.x).schema
        if self.penalised is None:
            return np.asarray(in_order_of(schema, factors, "--penalty-factor"))
        others, joined = np.flatnonzero(self.penalised), self.penalised.copy()
        factors = np.asarray(in_order_of(schema and schema.narrowed(others), factors, "--penalty-factor"))
        if factors.shape != others.shape:
            raise InputError(
                f"--penalty-factor has {factors.size:,} values, but there are {len(others):,} features besides the "
                "covariates. Give one for each."
            )
        joined[others] = factors
        return joined


def open_data(
    flags: Opener,
    x: str,
    y: str | None,
    model: "Estimator | None" = None,
    needs_y: bool = True,
    has_folds: bool = False,
) -> Data:
    """With a `model`, tables are read as it was fitted."""
    if flags.groups and not (flags.lags or has_folds):
        raise InputError("Here --groups only marks the runs of --lags. Give that too, or leave it out.")
    wanted = lags_in(model._schemas[0]) if model else []
    if wanted and not flags.lags and all(each == wanted[0] for each in wanted):
        raise InputError(
            f"The model was fitted with lags, so give --lags {','.join(map(str, wanted[0]))}. If these rows are "
            "several runs, give --groups too."
        )
    return _Opening(flags, model._schemas if model else (None, None)).data(x, y, needs_y)


def _names(opened: "OpenTable", texts: Iterable[str] | None) -> list[str]:
    """The columns that a flag names. Commas separate names, unless the whole text is one."""
    header = opened.table.header
    return [header.find(name) for text in texts or () for name in ([text] if text in header else text.split(","))]


def _has(opened: "OpenTable", text: str) -> bool:
    return text in opened.table.header or all(name in opened.table.header for name in text.split(","))


class _Opening:
    """Finds the input that each flag speaks of. A table's own `OpenTable` then chooses its rows and columns."""

    def __init__(self, flags: Opener, like: tuple[Any, Any]) -> None:
        self.flags = flags
        self.like: tuple[Any, Any] = unlagged(like[0]), like[1]
        # For --lags: where the rows that are used lie among those of X, if some may be left out between them.
        self.positions: Array | None = None
        # With --band, X is the first of the model's named blocks, and `like` holds only what belongs to that.
        names, parts = (getattr(self.like[0], each, None) or () for each in ("names", "parts"))
        self.blocks: dict[str, Any] = dict(zip(names, parts, strict=False))
        if flags.band and like[0]:
            self.like = unlagged(next(iter(self.blocks.values()), None)), like[1]
        self.tables: dict[str, OpenTable] = {}
        self.arrays: dict[str, Any] = {}
        self.lost: dict[str, int] = {}

    def _open(self, role: str, location: str, is_table: bool = False) -> None:
        if is_table or names_a_table(location):
            with needing_tables("A table"):
                from ridgedask.sources.tables.choosing import OpenTable
            self.tables[role] = OpenTable(
                location, self.flags.options, read_options(self.flags.read_option), self.flags.id_name
            )
        elif role == "X":
            self.arrays[role] = self.flags.features_array(location)
        else:
            self.arrays[role] = self.flags.array(location, transpose=role == "y" and self.flags.transpose_y)

    def _holder(self, text: str) -> "OpenTable | None":
        return next((self.tables[role] for role in "yX" if role in self.tables and _has(self.tables[role], text)), None)

    def _open_all(self, x: str, y: str | None, needs_y: bool) -> None:
        flags = self.flags
        expects_table = bool(flags.target and y is None) or getattr(self.like[0], "kind", "") in ("table", "names")
        self._open("X", x, expects_table and is_plain_folder(x, flags.options, bool(flags.target)))
        if y is not None:
            try:
                self._open("y", y, bool(flags.target) and is_plain_folder(y, flags.options, True))
            except rd.PathNotFoundError as error:
                if "X" in self.tables and _has(self.tables["X"], y):
                    raise rd.PathNotFoundError(f"{error} For that column of X, give --target {y}.") from None
                raise
        knows_target = flags.target or table_columns(self.like[1])
        if needs_y and y is None and not ("X" in self.tables and knows_target):
            listing = quoted(self.tables["X"].table.header.names, 12) if "X" in self.tables else ""
            raise InputError(
                f"Name the target's column with --target, or give Y. {x} has {listing}."
                if "X" in self.tables
                else "Give the arrays X and Y, or a CSV or Parquet table and --target."
            )
        for name, location in flags.bands().items():
            self._open(f"--band {name}", location)
        for role, text in (("sample_weight", flags.weights), ("groups", flags.groups), ("C", flags.covariates)):
            if text is None or self._holder(text):
                continue
            try:
                self._open(role, text)
            except rd.PathNotFoundError as error:
                if (opened := self.tables.get("y") or self.tables.get("X")) and "/" not in text:
                    _names(opened, [text])  # Its error gives the nearest names.
                if not opened and role == "C":
                    hint = "No table is given that could have such a column, so give --covariates the path of one."
                    raise rd.PathNotFoundError(f"{error} {hint}") from None
                raise

    def _refuse_idle_flags(self, has_y: bool) -> None:
        for names, applies, need in (
            (FOR_ARRAYS, "X" in self.arrays, "X is an array"),
            (("transpose_y",), "y" in self.arrays, "Y is an array"),
            (FOR_TABLES, "X" in self.tables, "X is a table"),
            (("target",), ("y" if has_y else "X") in self.tables, f"{'Y' if has_y else 'X'} is a table"),
            (("where",), bool({"X", "y"} & {*self.tables}), "X or Y is a table"),
            (("categorical", "read_option", "keep"), bool(self.tables), "there is a table"),
        ):
            for name in names:
                if getattr(self.flags, name) not in (None, False, [], ()) and not applies:
                    hint = " In a CSV file, use --read-option nullstr=VALUE." * (name == "missing_value")
                    raise InputError(f"{flag_for(name)} applies only if {need}, so leave it out.{hint}")

    def _align(self, needs_y: bool) -> None:
        """--rows counts the rows of X, and --where those of its own table. The IDs then decide the rest."""
        flags = self.flags
        if flags.rows is not None and "X" in self.arrays:
            self.arrays["X"] = rd.open_array(self.arrays["X"], rows=row_slice(flags.rows))
        for role, opened in self.tables.items():
            if role in ("X", "y") and (flags.rows is not None or flags.where):
                opened.keep(self._kept(opened.table.rows, flags.rows if role == "X" else None, role))
        sources: dict[str, Source] = {}
        for role, array in self.arrays.items():
            sources[role] = opened_to_align(array, role, sources.get("X"))
        samples = {role: each.samples for role, each in (sources | self.tables).items()}
        if len(samples) == 1:
            return
        roles = sorted(samples, key=lambda role: role != "X")
        found = alignments_of({IN_MESSAGES.get(role, role): samples[role] for role in roles})
        self.positions = found["X"].rows if self.positions is None else self.positions[found["X"].rows]
        self.lost = {"y" if name == "Y" else name: each.lost for name, each in found.items()}
        if not needs_y and (lost := found["X"].lost):
            warn(f"--covariates lacks {lost:,} of the sample IDs of X, so those samples get no prediction.")
        for role, alignment in zip(roles, found.values(), strict=True):
            if role in self.tables:
                self.tables[role].pick(alignment.rows, alignment)
            else:
                self.arrays[role] = aligned_array(self.arrays[role], sources[role], alignment)

    def _kept(self, count: int, rows: str | None, roles: str) -> Array:
        """A mask of the rows that --rows, and the --where of the tables in these roles, select."""
        kept = np.zeros(count, dtype=bool)
        kept[row_slice(rows or ":")] = True
        for role in roles:
            if texts := [text for text in self.flags.where or () if self._role_of(text.partition("=")[0]) == role]:
                kept &= self.tables[role].where(pairs_of("--where", "COLUMN=VALUE", texts))
        if not kept.any():
            raise InputError(f"--rows and --where select none of the {count:,} rows.")
        if self.flags.lags and "X" in roles:
            self.positions = np.flatnonzero(kept)
        return kept

    def _lag_groups(self, x: Any, groups: Any) -> Array:
        """Each row's group. Where rows were left out a new one begins, or a lag would reach the wrong row."""
        labels = groups_of(open_source(x, "X"), groups).of(slice(0, x.shape[0]))
        if self.positions is None:
            return labels
        is_after_hole = np.diff(self.positions) > 1
        if holes := int(np.count_nonzero(is_after_hole & (np.diff(labels) == 0))):
            warn(
                f"--where or --id left out rows of X in {counted(holes, 'place')} within a run, and no lag "
                "reaches across those. To keep their history, call ridgedask.lagged before ridgedask.align."
            )
        return labels + len(labels) * np.append(0, np.cumsum(is_after_hole))

    def _copied(self) -> dict[str, Any]:
        flags, copied = self.flags, {}
        if flags.id_name is not None and (opened := self.tables.get("X")):
            copied[flags.id_name] = opened.text(str(opened.table.id_column))
        elif flags.id_name is not None:
            ids = required_ids("X", open_features(self.arrays["X"]).samples)
            texts = da.from_array(ids.values, 2**16, name=False)
            copied[flags.id_name] = texts.map_blocks(
                lambda each: as_text(each).astype(object), meta=np.empty(0, object)
            )
        for name, holder in self._columns(flags.keep):
            copied[name] = holder.text(name)
        return copied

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
            kept = self._kept(counts["X"], flags.rows, "yX")
            rows = kept if flags.where else rows
            for opened in self.tables.values():
                opened.keep(kept)
        self.arrays = {role: rd.open_array(array, rows=rows) for role, array in self.arrays.items()}

    def _role_of(self, name: str) -> str:
        roles = [role for role in "yX" if role in self.tables]
        return next((role for role in roles if _has(self.tables[role], name)), roles[-1])

    def _beside(self, role: str, text: str | None) -> Any:
        if role in self.tables:
            if len(names := self.tables[role].value_columns) != 1:
                raise InputError(f"{text} has {len(names):,} columns, but {role} takes one.")
            return self.tables[role].column(names[0])
        holder = self._holder(text) if text is not None else None
        return holder.column(text) if holder and text else self.arrays.get(role)

    def _columns(self, texts: list[str] | None) -> list[tuple[str, "OpenTable"]]:
        """Each name as it is spelt in the first table that has it, and that table."""
        names = []
        for text in texts or ():
            whole = any(text in opened.table.header for opened in self.tables.values())
            for name in [text] if whole else text.split(","):
                tables = [opened for opened in self.tables.values() if _has(opened, name)] or [*self.tables.values()]
                names += [(each, tables[0]) for each in _names(tables[0], [name])]
        return names

    def _share_uses(self) -> None:
        """A column that a flag names may be in several tables, and is a feature of none unless it is asked for."""
        flags = self.flags
        conditions = [text.partition("=")[0] for text in flags.where or ()]
        names = [flags.weights, flags.groups, *(name for name in conditions if conditions.count(name) == 1)]
        holder = self.tables.get("y") or self.tables.get("X")
        for opened in (each for role, each in self.tables.items() if role in ("X", "C") or role.startswith("--band")):
            opened.spend(filter(None, names))
            if holder:
                opened.beware_of_targets(holder, bool(flags.target))

    def data(self, x: str, y: str | None, needs_y: bool) -> Data:
        flags = self.flags
        self._open_all(x, y, needs_y)
        self._refuse_idle_flags(y is not None)
        if flags.id_name is None:
            self._choose_rows()
        else:
            self._align(needs_y)
        weights, groups = self._beside("sample_weight", flags.weights), self._beside("groups", flags.groups)
        categorical, targets = [name for name, _ in self._columns(flags.categorical)], self.arrays.get("y")
        holder = self._holder(flags.covariates) if flags.covariates is not None else None
        covariates = _names(holder, [flags.covariates or ""]) if holder else []
        if holder and (holder is not self.tables.get("X") or flags.lags):
            holder.spend(covariates)
        if opened := self.tables.get("X" if y is None else "y"):
            if needs_y:
                opened.choose_targets(_names(opened, flags.target) or opened.usual_targets(self.like[1]))
                targets = opened.read_targets(categorical, len(opened.targets) == 1, self.like[1])
            else:
                opened.spend(_names(opened, (text for text in flags.target or () if _has(opened, text))))
        self._share_uses()
        features, penalised = self._features(holder, covariates, categorical, groups)
        features, penalised = self._with_bands(features, penalised, categorical, groups)
        if categorical and not any(self.like):
            from ridgedask.sources.tables.choosing import refuse_unused_categorical

            refuse_unused_categorical(categorical, self.tables.values())
        if getattr(self.like[0], "kind", "") == "blocks" and features.shape[1:] == self.like[0].widths[1:]:
            raise InputError("The model was fitted with covariates, so give those of these rows with --covariates.")
        return Data(features, targets, weights, groups, penalised, {} if needs_y else self._copied(), self.lost)

    def _with_bands(self, x: Any, penalised: Array | None, categorical: list[str], groups: Any) -> tuple[Any, Any]:
        """X, with any covariates, is the first band."""
        first, *others = self.blocks or [FIRST_BAND]
        if not self.flags.band:
            if others and x.shape[1] < sum(self.like[0].widths):
                raise InputError(f"The model also has the bands {quoted(others)}. Give each as --band NAME=PATH.")
            return x, penalised
        blocks, levels = {first: x}, dict.fromkeys(categorical)
        for name in self.flags.bands():
            table = self.tables.get(role := f"--band {name}")
            block = (
                table.features_for(unlagged(self.blocks.get(name)), None, [], levels) if table else self.arrays[role]
            )
            blocks[name] = self._lagged(block, groups)
        joined = rd.hstack(blocks)
        return joined, None if penalised is None else np.append(penalised, np.ones(joined.shape[1] - len(penalised)))

    def _lagged(self, x: Any, groups: Any) -> Any:
        return rd.lagged(x, lag_list(self.flags.lags), groups=self._lag_groups(x, groups)) if self.flags.lags else x

    def _features(
        self, holder: "OpenTable | None", covariates: list[str], categorical: list[str], groups: Any
    ) -> tuple[Any, Any]:
        flags, opened, like = self.flags, self.tables.get("X"), self.like[0]
        is_stacked = getattr(like, "kind", "") == "blocks"
        likes, levels = [*map(unlagged, like.parts)] if is_stacked else (None, like), dict.fromkeys(categorical)
        x: Any
        x, own = self.arrays.get("X"), covariates if holder is opened and not flags.lags else []
        if opened:
            names = (
                list(dict.fromkeys(_names(opened, flags.features) + own)) if flags.features and not likes[-1] else None
            )
            drop = [] if likes[-1] else _names(opened, flags.drop)
            x = opened.features_for(likes[-1], names, drop, levels)
        x = self._lagged(x, groups)
        if flags.covariates is None:
            return x, None
        # A model of blocks has its covariates in the first, wherever they are found now.
        if opened and own and not is_stacked:
            return x, x._penalised(own)
        beside = holder or self.tables.get("C")
        block = beside.features_for(likes[0], covariates or None, [], levels) if beside else self.arrays["C"]
        joined = rd.hstack([block, x])
        return joined, (np.arange(joined.shape[1]) >= (block.shape[1] if block.ndim == 2 else 1)).astype(float)
