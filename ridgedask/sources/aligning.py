"""Put several inputs on the samples that all of them have, by their IDs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.sources.base import Source
from ridgedask.sources.facade import as_dask
from ridgedask.sources.labels.pairing import ABSENT, REPEATED, TEXT, as_text, located
from ridgedask.sources.labels.samples import Ids, Samples
from ridgedask.sources.opening import open_source
from ridgedask.sources.request import Use
from ridgedask.sources.selection import Alignment
from ridgedask.units import quoted


def align(*inputs: Any) -> tuple[Any, ...]:
    """The inputs as Dask arrays, on the samples that all of them have, in the order of the first.

    IDs come from `open_table(..., id=)`, a pandas index, VCF Zarr's `sample_id`, AnnData's `obs_names` or an xarray
    coordinate. They are read now, and take n log n time. The first input is never shuffled or copied, so put X
    first. The fit's report says how many samples each input lost. None stays None.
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
    """One column of a data frame may be labels. What it is for shows later, and it is opened again then."""
    is_column = hasattr(value, "iloc") and value.shape[1:] in ((), (1,))
    along = first.samples.dim if first and first.samples else None
    return open_source(value, role, numeric=False, along=along, is_features=not is_column)


def aligned_array(value: Any, source: Source, alignment: Alignment) -> Any:
    # A table's array stays one, so that it can give other columns.
    if isinstance(value, da.Array) and hasattr(value, "aligned"):
        return value.aligned(alignment)
    return as_dask(alignment.applied(source), partial(_reopened, value, source, alignment))


def _reopened(value: Any, first: Source, alignment: Alignment, use: Use) -> Source:
    along = first.samples.dim if first.samples else None
    source = open_source(value, use.role, numeric=use.numeric, like=use.like, along=along, is_features=use.is_features)
    return alignment.applied(source)


def required_ids(role: str, samples: Samples | None) -> Ids:
    if not (samples and samples.ids and samples.has_ids):
        raise InputError(
            f"{role[0].upper()}{role[1:]} has no sample IDs. They come from open_table(..., id=NAME), a pandas index "
            "that is no mere count, VCF Zarr's sample_id, AnnData's obs_names, or an xarray coordinate."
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
