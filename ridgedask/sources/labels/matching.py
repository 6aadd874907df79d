"""Pair the columns of new data with those of a model or a summary, whatever kinds of schema the two have."""

from dataclasses import replace

import numpy as np

from ridgedask.errors import InputError, warn
from ridgedask.model import Array
from ridgedask.sources.labels.features import Blocks, Lags, alleles_of, lags_in
from ridgedask.sources.labels.grid import Grid
from ridgedask.sources.labels.pairing import ABSENT, Wording, as_text, is_default, located, pair
from ridgedask.sources.labels.schema import Schema, TableSchema
from ridgedask.units import quoted

THE_MODEL = "the model"


def _check_units(like: Grid, grid: Grid, owner: str) -> None:
    found, wanted = (" ".join(each.attrs.get("units", "").split()) for each in (grid, like))
    if found and wanted and found != wanted:
        warn(
            f"{owner} is in the units {found!r}, but the data before it was in {wanted!r}. Convert it, if they differ."
        )


def _number(label: str) -> float:
    try:
        return float(label)
    except ValueError:
        return np.nan


def _labels_beside(schema: Schema, other: Schema) -> Array | None:
    """A line of numbers, such as wavelengths, names its columns if the other side has such names too.

    They take the other's spelling, since 400 may be written 400.0 there.
    """
    if (labels := schema.labels()) is not None or not isinstance(schema, Grid) or len(schema.dims) != 1:
        return labels
    index, theirs = schema.coords.get(schema.dims[0]), other.labels()
    if index is None or theirs is None:
        return None
    dtype = index.values.dtype
    is_numeric = dtype.kind in "iuf"
    found = np.array([*map(_number, theirs.tolist())], dtype if dtype.kind == "f" else float) if is_numeric else theirs
    positions = located(index.values, found)
    if (positions == ABSENT).all():
        return None
    return np.where(positions >= 0, theirs[positions.clip(0)], as_text(index.values))


def _share_labels(like: Schema, schema: Schema) -> bool:
    wanted, found = like.labels(), schema.labels()
    return wanted is not None and found is not None and bool((located(wanted, found) != ABSENT).any())


def _refuse_moved_blocks(like: Blocks, schema: Blocks, words: Wording) -> None:
    """A block goes by position where the model's has no names, unless it has those of another."""
    wanted, found = like.labels(), schema.labels()
    if wanted is None or found is None:
        return
    unplaced, strays = wanted[(found == "") & (wanted != "")], found[(wanted == "") & (found != "")]
    if (located(unplaced, strays) != ABSENT).any():
        raise InputError(
            f"{words.owner} has its named blocks in other places than {words.wanter}. Give hstack the same blocks in "
            "the same order."
        )


def _pair_by_names(like: Schema, schema: Schema, words: Wording) -> Array | None:
    wanted, found = _labels_beside(like, schema), _labels_beside(schema, like)
    if wanted is None or found is None:
        return None
    if isinstance(schema, Blocks) and len(wanted) == len(found) and (is_blank := found == "").any():
        # Columns with no name go by position, so those with one must be in their place too.
        found = np.where(is_blank, as_text(wanted), found)
        if pair(wanted, found, words, fold=True) is None:
            return None
        raise InputError(
            f"{words.owner} has its named columns in other places than {words.wanter}, beside unnamed ones."
        )
    if isinstance(like, Blocks) and (wanted == "").any() and not is_default(found):
        raise InputError(
            f"{words.owner} has named columns, but {words.wanter} has blocks of {list(like.widths)} columns, not all "
            "with names, so they cannot be matched. Give hstack the same blocks in the same order."
        )
    index = pair(wanted, found, words, fold=any(isinstance(each, TableSchema) for each in (like, schema)))
    mine, theirs = alleles_of(like, len(wanted)), alleles_of(schema, len(found))
    for name, one, at in (
        zip(wanted, mine, range(len(found)) if index is None else index, strict=False) if mine and theirs else ()
    ):
        if one and theirs and theirs[at] not in ("", one):
            raise InputError(
                f"{words.owner} counts another allele of {name!r} than {words.wanter}. Give hstack the same blocks "
                "in the same order, and swapped alleles are flipped."
            )
    return index


def _check_lags(like: Schema | None, schema: Schema | None, owner: str, wanter: str) -> None:
    """Columns that are lagged in another way would have the right number, and give wrong predictions in silence."""
    wanted, found = lags_in(like), lags_in(schema)
    if wanted and found != wanted:
        mine, theirs = ("the lags " + " and ".join(map(str, each)) if each else "no lags" for each in (found, wanted))
        flag = f" (--lags {','.join(map(str, wanted[0]))})" * all(each == wanted[0] for each in wanted)
        raise InputError(
            f"{owner} has {mine}, but {wanter} has {theirs}. Give it the same ones, with ridgedask.lagged{flag}. "
            "An array that is computed from a lagged one forgets them, so compute first and lag last."
        )
    if wanted and (type(like) is not type(schema) or getattr(like, "widths", 0) != getattr(schema, "widths", 0)):
        raise InputError(f"{owner} has its lagged blocks in other places than {wanter}. Nest hstack and lagged alike.")


def pair_columns(like: Schema | None, schema: Schema | None, owner: str, wanter: str = THE_MODEL) -> Array | None:
    """The index that gives columns of this `schema` the order of `like`, or None for "by position"."""
    if (
        isinstance(like, Blocks)
        and isinstance(schema, Blocks)
        and like.names
        and schema.names not in (None, like.names)
    ):
        raise InputError(
            f"{owner} has the blocks {quoted(schema.names or ())}, but {wanter} has {quoted(like.names)}. Give hstack "
            "the same blocks in the same order."
        )
    like, schema = (
        each.parts[0] if isinstance(each, Blocks) and len(each.parts) == 1 else each for each in (like, schema)
    )
    _check_lags(like, schema, owner, wanter)
    if like is None or schema is None:
        return None
    if isinstance(like, Lags) and isinstance(schema, Lags):
        index = pair_columns(like.inner, schema.inner, owner, wanter)
        return None if index is None else np.add.outer(schema.width * np.arange(len(like.lags)), index).ravel()
    words = Wording(owner, "column", wanter, "Give it every one of them, in any order.")
    if isinstance(like, Grid) and isinstance(schema, Grid):
        _check_units(like, schema, owner)
        if (wanted := like.variants) and (found := schema.variants):
            return wanted.index_in(found, replace(words, noun="variant"))
        schema.check_like(like, owner)
        # One may have the names under another coordinate, which the grids' rule does not compare.
        return _pair_by_names(like, schema, words) if _share_labels(like, schema) else None
    if isinstance(like, Blocks) and isinstance(schema, Blocks) and like.widths == schema.widths:
        _refuse_moved_blocks(like, schema, words)
        starts = np.cumsum([0, *like.widths])
        within = [
            pair_columns(*each, f"block {number} of {owner}", wanter)
            for number, each in enumerate(zip(like.parts, schema.parts, strict=True))
        ]
        if all(each is None for each in within):
            return None
        return np.concatenate(
            [
                start + (np.arange(width) if own is None else own)
                for start, width, own in zip(starts, like.widths, within, strict=False)
            ]
        )
    return _pair_by_names(like, schema, words)


def are_alike(first: Schema | None, second: Schema | None, is_lone_target: bool = False) -> bool:
    """Whether sums over the columns of the two may be added as they stand. A Series' name does not count."""
    if first is None or second is None or (is_lone_target and not (first.as_released() and second.as_released())):
        return True
    if isinstance(first, TableSchema) and isinstance(second, TableSchema) and first != second:
        return False
    try:
        return pair_columns(first, second, "One summary", "the other") is None
    except InputError:
        return False
