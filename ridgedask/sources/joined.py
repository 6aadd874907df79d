"""Blocks of features side by side."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any

import dask.array as da

from ridgedask.errors import InputError
from ridgedask.planning.layout import COLUMNS, ROWS
from ridgedask.sources.base import Source
from ridgedask.sources.concatenated import Concatenated
from ridgedask.sources.dataset import check_sample_dims
from ridgedask.sources.facade import as_dask
from ridgedask.sources.labels.blocks import Blocks
from ridgedask.sources.labels.samples import align_hint, check_same_samples, side_by_side
from ridgedask.sources.opening import open_source, suits
from ridgedask.sources.request import Use


def hstack(blocks: Sequence[Any]) -> da.Array:
    """Blocks of features (n, p_i) side by side, as a Dask array (n, sum of p_i). Nothing is read or copied.

    A block is anything that `fit` takes as X, and a 1-D block is one column.
    """
    if not isinstance(blocks, list | tuple) or not blocks:
        raise InputError("hstack takes a list of one or more blocks, as in hstack([covariates, genotypes]).")
    joined = _side_by_side(tuple(blocks), Use("hstack"))
    return as_dask(joined, partial(_reopened, tuple(blocks), joined))


def _reopened(blocks: Sequence[Any], joined: Source, use: Use) -> Source:
    return joined if suits(joined.schema, use) else _side_by_side(blocks, use)


def _side_by_side(blocks: Sequence[Any], use: Use) -> Source:
    like = use.like if isinstance(use.like, Blocks) else None
    if like and len(like.parts) != len(blocks):
        raise _other_blocks(use.role, f"{len(blocks)} blocks", like)
    roles = [f"block {number} of {use.role}" for number in range(len(blocks))]
    parts: list[Source] = []
    for number, (block, role) in enumerate(zip(blocks, roles, strict=True)):
        along = next((each.samples.dim for each in parts if each.samples and each.samples.dim), use.along)
        parts.append(open_source(block, role, like=like.parts[number] if like else None, along=along))
    for (first, one), (second, other) in combinations(zip(roles, parts, strict=True), 2):
        check_sample_dims(one, other, (first, second))
        if one.shape[ROWS] != other.shape[ROWS]:
            raise InputError(
                f"Blocks side by side need the same rows, but {first} has {one.shape[ROWS]:,} and {second} has "
                f"{other.shape[ROWS]:,}. If its samples are not along its first axis, open a block with "
                f"open_array and transpose=True or sample_dim.{align_hint(one.samples, other.samples)}"
            )
        check_same_samples(one.samples, other.samples, (first, second))
    widths = tuple(each.shape[COLUMNS] for each in parts)
    if like and widths != like.widths:
        raise _other_blocks(use.role, f"blocks of {list(widths)} columns", like)
    joined = Concatenated(parts, COLUMNS)
    joined.schema = Blocks(widths, tuple(each.schema for each in parts))
    joined.samples = side_by_side([each.samples for each in parts])
    return joined


def _other_blocks(role: str, found: str, like: Blocks) -> InputError:
    return InputError(
        f"{role} has {found}, but the model was fitted on blocks of {list(like.widths)} columns. "
        "Give hstack the same blocks in the same order."
    )
