"""Combine inputs: `align` puts them on the same samples, `hstack` side by side, and `lagged` beside their own past."""

import operator
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import dask.array as da
import numpy as np

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.planning.layout import COLUMNS, ROWS
from ridgedask.sources.base import Source
from ridgedask.sources.dask.arrays import as_dask
from ridgedask.sources.dataset import check_sample_dims, open_column
from ridgedask.sources.labels.features import Blocks, unlagged
from ridgedask.sources.labels.pairing import ABSENT, REPEATED, TEXT, as_text, is_absent, located
from ridgedask.sources.labels.samples import Ids, Samples, align_hint, check_same_samples, side_by_side
from ridgedask.sources.opening import open_source, opened_array, suits
from ridgedask.sources.request import Use
from ridgedask.sources.views.concatenation import Concatenated
from ridgedask.sources.views.lags import Groups, Lagged
from ridgedask.sources.views.rows import Alignment
from ridgedask.units import quoted


def align(*inputs: Any) -> tuple[Any, ...]:
    """Put several inputs on the samples that all of them have, matched by ID and in the order of the first.

    The IDs are read at once, and are matched in n log n time. `report_.samples_lost` counts the samples left out.

    Parameters
    ----------
    *inputs : array-like, path or None
        Put X first, since the first input is never shuffled or copied. IDs come from `open_table(..., id=)`, a pandas
        index, VCF Zarr's `sample_id`, PLINK's IID, AnnData's `obs_names` or an xarray coordinate.

    Returns
    -------
    tuple of dask.array.Array
        A lazy array for each input. None stays None.

    Examples
    --------
    >>> import pandas as pd, ridgedask as rd
    >>> X, y = rd.align(pd.DataFrame({"age": [3, 5, 8]}, ["a", "b", "c"]), pd.Series({"c": 80.0, "a": 30.0}))
    >>> y.compute()
    array([30., 80.])
    """
    given = {f"input {number} of align": each for number, each in enumerate(inputs) if each is not None}
    if not given:
        raise InputError("align takes the inputs to pair, as in X, y = align(X, y).")
    sources: dict[str, Source] = {}
    for role, value in given.items():
        sources[role] = opened_to_align(value, role, next(iter(sources.values()), None))
    alignments = alignments_of({role: each.samples for role, each in sources.items()})
    aligned = (aligned_array(given[role], sources[role], alignments[role]) for role in given)
    return tuple(None if each is None else next(aligned) for each in inputs)


def opened_to_align(value: Any, role: str, first: Source | None) -> Source:
    """Open an input for its IDs. A lone column may hold class labels, so it is opened again once its use is known."""
    is_column = hasattr(value, "iloc") and value.shape[1:] in ((), (1,))
    along = first.samples.dim if first and first.samples else None
    return open_source(value, role, numeric=False, along=along, is_features=not is_column)


def aligned_array(value: Any, source: Source, alignment: Alignment) -> Any:
    # A table's array stays one, so that it can give other columns.
    if isinstance(value, da.Array) and hasattr(value, "_aligned"):
        return value._aligned(alignment)
    return opened_array(alignment.applied(source), partial(_aligned_anew, value, source, alignment))


def _aligned_anew(value: Any, first: Source, alignment: Alignment, use: Use) -> Source:
    along = first.samples.dim if first.samples else None
    source = open_source(value, use.role, numeric=use.numeric, like=use.like, along=along, is_features=use.is_features)
    return alignment.applied(source)


def required_ids(role: str, samples: Samples | None) -> Ids:
    if not (samples and samples.ids and samples.has_ids):
        raise InputError(
            f"{role[0].upper()}{role[1:]} has no sample IDs. They come from open_table(..., id=NAME), a pandas index "
            "that is no mere count, VCF Zarr's sample_id, PLINK's IID, AnnData's obs_names, or an xarray coordinate."
        )
    return samples.ids


def _unique_ids(role: str, samples: Samples | None) -> Ids:
    ids = required_ids(role, samples)
    values = ids.values
    is_blank = values == "" if values.dtype == TEXT else values != values
    if is_blank.any():
        raise InputError(f"Row {is_blank.argmax():,} (counting from 0) of {role} has no ID. Give it one, or drop it.")
    if len(repeats := np.flatnonzero(located(values, values) == REPEATED)):
        raise InputError(
            f"The ID {quoted(as_text(values[repeats[:1]]).tolist())} is repeated in {role}, first at row "
            f"{repeats[0]:,} (counting from 0). Give each sample one row."
        )
    return ids


def _first_few(ids: Sequence[Ids]) -> str:
    return "; ".join(quoted(as_text(each.values[:3]).tolist()) for each in ids)


def alignments_of(inputs: dict[str, Samples | None]) -> dict[str, Alignment]:
    """For each role, the rows that hold the samples that all have, in the order of the first."""
    ids = [_unique_ids(role, samples) for role, samples in inputs.items()]
    positions = [np.arange(ids[0].count), *(located(ids[0].values, each.values) for each in ids[1:])]
    kept: Array = np.logical_and.reduce([each != ABSENT for each in positions])
    if not kept.any():
        raise InputError(
            f"No sample ID is in all of: {', '.join(inputs)}. Their IDs begin: {_first_few(ids)}. IDs are compared as "
            'they are written, so "007" is not "7".'
        )
    shared = ids[0].picked(kept, int(kept.sum()))
    return {
        role: Alignment(rows[kept], own.count - shared.count, shared)
        for role, rows, own in zip(inputs, positions, ids, strict=True)
    }


def hstack(blocks: Sequence[Any] | Mapping[str, Any]) -> da.Array:
    """Put blocks of features side by side, without reading or copying them.

    Parameters
    ----------
    blocks : list or dict of array-like or path
        Each block is anything that `fit` takes as X, with the same n rows. A 1-D block is one column. A dict gives the
        blocks names, which a model records, and by which it finds them at `predict` and `score`.

    Returns
    -------
    dask.array.Array of shape (n, columns of all blocks)
        A lazy array to use as X. Its blocks are the bands of `BandedRidgeCV`.

    Examples
    --------
    >>> import numpy as np, ridgedask as rd
    >>> rd.hstack({"age": np.ones(5), "genes": np.ones((5, 3))}).shape
    (5, 4)
    """
    if not isinstance(blocks, list | tuple | Mapping) or not blocks:
        raise InputError(
            "hstack takes a list of one or more blocks, as in hstack([covariates, genotypes]), or a dict of them."
        )
    names = tuple(blocks) if isinstance(blocks, Mapping) else None
    if odd := [name for name in names or () if not isinstance(name, str) or not name]:
        raise InputError(f"The names of hstack's blocks must be text, and not empty, but one is {odd[0]!r}.")
    given = tuple(blocks.values() if isinstance(blocks, Mapping) else blocks)
    joined = _side_by_side(given, names, Use("hstack"))
    return opened_array(joined, partial(_joined_anew, given, names, joined))


def _joined_anew(blocks: Sequence[Any], names: tuple[str, ...] | None, joined: Source, use: Use) -> Source:
    return joined if suits(joined.schema, use) else _side_by_side(blocks, names, use)


def _side_by_side(blocks: Sequence[Any], names: tuple[str, ...] | None, use: Use) -> Source:
    like = use.like if isinstance(use.like, Blocks) else None
    if like and like.names and names:
        if sorted(names) != sorted(like.names):
            raise InputError(
                f"{use.role} has the blocks {quoted(names)}, but the model was fitted on {quoted(like.names)}. Give "
                "hstack those, in any order."
            )
        blocks, names = [blocks[names.index(name)] for name in like.names], like.names
    if like and len(like.parts) != len(blocks):
        raise _other_blocks(use.role, f"{len(blocks)} blocks", like)
    roles = [f"block {name!r} of {use.role}" for name in names or range(len(blocks))]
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
    joined.schema = Blocks(widths, tuple(each.schema for each in parts), names)
    joined.samples = side_by_side([each.samples for each in parts], names)
    return joined


def _other_blocks(role: str, found: str, like: Blocks) -> InputError:
    return InputError(
        f"{role} has {found}, but the model was fitted on blocks of {list(like.widths)} columns. "
        "Give hstack the same blocks in the same order."
    )


def lagged(X: Any, lags: Sequence[int], *, groups: Any = None) -> da.Array:
    """Put X at each of several lags side by side, without reading or copying it.

    Row i of lag k is row i - k of X, or zeros if that row is outside X or in another group. A model records its lags,
    and refuses others at `predict` and `score`.

    Parameters
    ----------
    X : array-like or path of shape (n, p)
        Anything that `fit` takes as X. A 1-D array is one column.
    lags : sequence of int
        Distinct numbers of rows, in the order of their blocks of columns. A negative lag looks ahead.
    groups : array-like or path of shape (n,), default=None
        A label for each row, read at once. Give each recording its own label, so that no lag reaches into another.
        Rows that share a label are one group, even if other rows lie between them.

    Returns
    -------
    dask.array.Array of shape (n, p * len(lags))
        A lazy array to use as X.

    Examples
    --------
    >>> import ridgedask as rd
    >>> rd.lagged([1.0, 2.0, 3.0], [0, 1]).compute().tolist()
    [[1.0, 0.0], [2.0, 1.0], [3.0, 2.0]]
    """
    try:
        found = tuple(map(operator.index, lags))
    except TypeError:
        found = ()
    if not found or len(set(found)) < len(found):
        raise InputError(
            f"lags={lags!r} must be a list of distinct whole numbers of rows, such as [0, 1, 2] or range(3)."
        )
    inner = open_source(X, "X of lagged")
    if not all(inner.shape):
        raise InputError(f"X of lagged has the shape {inner.shape}, but it needs at least one row and one column.")
    view = Lagged(inner, found, runs := groups_of(inner, groups))

    def anew(use: Use) -> Source:
        if suits(view.schema, use):
            return view
        return Lagged(open_source(X, use.role, like=unlagged(use.like), along=use.along), found, runs)

    return opened_array(view, anew)


def groups_of(x: Source, groups: Any) -> Groups:
    """Reads a label for each row of `x`. With None, all rows are one group."""
    if groups is None:
        return Groups(np.array([0, x.shape[ROWS]]), np.zeros(1, np.intp))
    source = open_column(groups, "groups", x, numeric=False)
    labels = as_dask(source).compute(scheduler="threads" if source.is_local else None).ravel()
    is_blank = labels != labels if labels.dtype != object else np.frompyfunc(is_absent, 1, 1)(labels).astype(bool)
    if is_blank.any():
        raise InputError(f"groups has no label at row {is_blank.argmax():,} (counting from 0). Give every row one.")
    edges, numbers = np.r_[0, np.flatnonzero(labels[1:] != labels[:-1]) + 1, len(labels)], dict[Any, int]()
    return Groups(edges, np.array([numbers.setdefault(each, len(numbers)) for each in labels[edges[:-1]].tolist()]))
