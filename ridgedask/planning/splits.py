"""Splits of the rows, and their grouping into passes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ridgedask.model import Array

# Overlapping splits double the parts with each one added. Beyond this many, another pass is cheaper.
OVERLAPPING_PARTS = 32


@dataclass(frozen=True)
class Splits:
    """Every row has one of `labels` labels: its fold, its group, or its own index.

    `counts(split)` says how often each label is in that split's training and test set, (2, labels).
    """

    numbers: list[int]
    labels: int
    counts: Callable[[int], Array]
    size_in_bytes: int = 0


@dataclass(frozen=True)
class Round:
    """Splits that share a pass. Rows that all of them treat alike form a part, which gets one summary.

    `part_of` (labels,) gives each label's part, and `train` and `test` (splits, parts) count the parts.
    """

    part_of: Array
    train: Array
    test: Array

    @property
    def parts(self) -> int:
        return int(self.train.shape[1])

    @property
    def size_in_bytes(self) -> int:
        return self.part_of.nbytes + self.train.nbytes + self.test.nbytes

    def with_split(self, counts: Array) -> "Round":
        base = int(counts.max()) + 1
        distinct, part_of = _ranked((self.part_of.astype(np.intp) * base + counts[0]) * base + counts[1])
        earlier, *added = np.unravel_index(distinct, (self.parts, base, base))
        train, test = np.array(added, dtype=np.min_scalar_type(base))
        return Round(part_of, np.vstack([self.train[:, earlier], train]), np.vstack([self.test[:, earlier], test]))


def _ranked(keys: Array) -> tuple[Array, Array]:
    """The distinct keys, and each key's position among them. Counting beats sorting unless the keys are sparse."""
    if keys.max() > 4 * len(keys):
        distinct = np.unique(keys)
        return distinct, distinct.searchsorted(keys).astype(np.min_scalar_type(len(distinct)))
    is_present = np.bincount(keys) > 0
    distinct = np.flatnonzero(is_present)
    return distinct, (is_present.cumsum() - 1).astype(np.min_scalar_type(len(distinct)))[keys]


def pack(splits: Splits, most_parts: int) -> list[Round]:
    """Fill each round with consecutive splits until it would have too many parts."""
    empty = Round(np.zeros(splits.labels, np.uint8), *np.zeros((2, 0, 1), dtype=np.uint8))
    rounds: list[Round] = []
    for number in splits.numbers:
        counts = splits.counts(number)
        grown = rounds[-1].with_split(counts) if rounds else None
        if grown and grown.parts <= min(most_parts, max(2 * len(grown.train) + 1, OVERLAPPING_PARTS)):
            rounds[-1] = grown
        else:
            rounds.append(empty.with_split(counts))
    return rounds
