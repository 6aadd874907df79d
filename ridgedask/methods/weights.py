"""The sample weights times other factors, made a block at a time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ridgedask.keys import checkpoint_key
from ridgedask.model import Array
from ridgedask.sources.base import MemorySource, Source
from ridgedask.sources.dataset import Dataset, checked_weights
from ridgedask.sources.views.transformed import Mapped

Factors = Callable[[Array], Array]


@checkpoint_key("product")
def _product(factors_of: Factors, rows: slice, columns: slice, block: Array, *weights: Array) -> Array:
    return factors_of(block) * (checked_weights(weights[0], rows.start)[:, None] if weights else 1.0)


@checkpoint_key("as_they_are")
def _as_they_are(block: Array) -> Array:
    return block


def times_weights(data: Dataset, source: Source, factors_of: Factors = _as_they_are, width: int = 1) -> Source:
    """Each row's weight times `factors_of(block)` (m, width), for the blocks of `source`."""
    return Mapped(partial(_product, factors_of), [source, *filter(None, [data.weights])], width, np.float64)


@checkpoint_key("looked_up")
def looked_up(table: Array, labels: Array) -> Array:
    """The factors of `labels` (m, 1), from a table (labels, width)."""
    return table[labels[:, 0]]


def counted_rows(data: Dataset, counts: Array, labels: Source | None) -> Dataset:
    """The data weighted by `counts` (labels, width) too. Without `labels`, each row is its own."""
    if labels is None:
        return replace(data, weights=times_weights(data, MemorySource(counts, "folds"), width=counts.shape[1]))
    return replace(data, weights=times_weights(data, labels, partial(looked_up, counts), counts.shape[1]))
