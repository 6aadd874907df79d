"""A result for each part of the rows, and the training sets that are merged from them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ridgedask.keys import checkpoint_key
from ridgedask.linalg.moments import Moments
from ridgedask.model import Array


class Parts(dict[int, Any]):
    """Values that merge, by the number of their part. A part with no rows is absent."""

    def __add__(self, other: "Parts") -> "Parts":
        return Parts(self | other | {key: value + other[key] for key, value in self.items() if key in other})


class PartAccumulator:
    """Sends each row to the accumulator of its part."""

    def __init__(self, start: Callable[[], Any]) -> None:
        self._start = start
        self._accumulators: dict[int, Any] = {}
        self._latest: list[int] = []

    def add(self, x: Array, y: Array, weights: Array | None, parts: Array) -> None:
        self._latest = np.flatnonzero(np.bincount(parts)).tolist()
        for part in self._latest:
            rows = slice(None) if len(self._latest) == 1 else np.flatnonzero(parts == part)
            if part not in self._accumulators:
                self._accumulators[part] = self._start()
            self._accumulators[part].add(x[rows], y[rows], None if weights is None else weights[rows])

    def is_finite(self) -> bool:
        return all(self._accumulators[part].is_finite() for part in self._latest)

    def result(self) -> Parts:
        return Parts({part: each.result() for part, each in self._accumulators.items()})


@checkpoint_key("SideBySide")
class SideBySide:
    """Sends each tile of columns to every one of several accumulators."""

    def __init__(self, starts: list[Callable[[slice], Any]], columns: slice) -> None:
        self._accumulators = [start(columns) for start in starts]

    def add(self, x: Array, start: int) -> None:
        for each in self._accumulators:
            each.add(x, start)

    def is_finite(self) -> bool:
        return all(each.is_finite() for each in self._accumulators)

    def result(self) -> Parts:
        return Parts(enumerate(each.result() for each in self._accumulators))


def merged(parts: Parts, counts: Array, base: Moments | None = None) -> Any:
    """`base` plus each part as many times as `counts` (parts,) says."""
    for part in np.repeat(np.arange(len(counts)), counts).tolist():
        if part in parts:
            base = parts[part] if base is None else base + parts[part]
    return base


def training_sets(parts: Parts, counts: Array, base: Moments | None = None) -> Iterator[Moments]:
    """The merge for each row of counts (splits, parts).

    Subtracting a fold from the total would cancel. Halving shares the merges instead: k log k for k folds.
    """
    common = counts.min(axis=0)
    base = merged(parts, common, base)
    if len(counts) == 1:
        assert base is not None
        yield base
    else:
        for half in np.array_split(counts - common, 2):
            yield from training_sets(parts, half, base)
