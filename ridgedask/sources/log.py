"""What tasks saw while they read. A log travels with its task's result, so none is lost."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ridgedask.errors import MissingChunkWarning, RidgeDaskWarning, UnseenLevelWarning
from ridgedask.linalg.fingerprints import Fingerprint
from ridgedask.units import counted

MOST_LISTED = 1000

_current: "ContextVar[ReadLog | None]" = ContextVar("read_log", default=None)


@dataclass
class ReadLog:
    """`missing` maps a store's name and fill value to the keys of its absent chunks, and `unseen` a table's column to
    its levels that the model lacks. `invalid` maps an array's name and valid range to some of its values outside that.
    `fingerprints` has one for each input that is watched.
    """

    missing: dict[tuple[str, str], set[str]] = field(default_factory=dict)
    unseen: dict[str, set[str]] = field(default_factory=dict)
    invalid: dict[tuple[str, str], set[str]] = field(default_factory=dict)
    fingerprints: dict[str, Fingerprint] = field(default_factory=dict)

    def update(self, other: "ReadLog") -> None:
        _join(self.missing, other.missing)
        _join(self.unseen, other.unseen)
        _join(self.invalid, other.invalid)
        for title, each in other.fingerprints.items():
            self.fingerprints[title] = self.fingerprints.get(title, Fingerprint()) + each

    def warnings(self) -> list[RidgeDaskWarning]:
        absent = [MissingChunkWarning(_message(name, _some(keys), fill)) for (name, fill), keys in self.missing.items()]
        invalid = [
            RidgeDaskWarning(_invalid_message(name, f"values such as {min(values)}", bounds))
            for (name, bounds), values in self.invalid.items()
        ]
        return [*absent, *invalid, *(UnseenLevelWarning(_unseen_message(*each)) for each in self.unseen.items())]

    def messages(self) -> list[str]:
        return [str(each) for each in self.warnings()]


def _join(mine: dict[Any, set[str]], theirs: dict[Any, set[str]]) -> None:
    for place, keys in theirs.items():
        known = mine.setdefault(place, set())
        known.update(sorted(keys - known)[: MOST_LISTED - len(known)])


def _unseen_message(column: str, levels: set[str]) -> str:
    shown = ", ".join(repr(level[:60]) for level in sorted(levels)[:5]) + " and more" * (len(levels) > 5)
    return (
        f"The column {column!r} has levels that are not among the model's: {shown}. "
        "Their rows get zeros for all of that column's features."
    )


def _invalid_message(name: str, values: str, bounds: str) -> str:
    return (
        f"{name} holds {values} outside its valid range, {bounds}. They are used as data, since that attribute is "
        "often in other units. If they mark gaps, give them as missing_value (--missing-value), or mask them in xarray."
    )


def _some(keys: set[str]) -> str:
    return f"{'at least ' * (len(keys) >= MOST_LISTED)}{counted(len(keys), 'chunk')} (such as {min(keys)})"


def _message(name: str, chunks: str, fill: str) -> str:
    return (
        f"{name} lacks {chunks}, read as the fill value {fill}. zarr leaves out chunks that hold nothing else, but "
        'so does an interrupted write. Open the array with missing_chunks="fill" if this is expected, or "raise" '
        "to refuse it."
    )


@dataclass(frozen=True)
class Logged:
    value: Any
    log: ReadLog

    def __add__(self, other: "Logged") -> "Logged":
        log = ReadLog()
        log.update(self.log)
        log.update(other.log)
        return Logged(self.value + other.value, log)


@contextmanager
def collecting() -> Iterator[ReadLog]:
    """The log of what this thread records meanwhile."""
    token = _current.set(log := ReadLog())
    try:
        yield log
    finally:
        _current.reset(token)


def logged(function: Callable[..., Any], *arguments: Any) -> Logged:
    with collecting() as log:
        return Logged(function(*arguments), log)


def record(log: ReadLog) -> None:
    """Add to the running task's log. In a task of the user's own graph there is none, so warn at once."""
    if (current := _current.get()) is not None:
        current.update(log)
    elif log.missing or log.unseen or log.invalid:
        from distributed import warn

        # The text names no chunk, so that Python can tell the warnings of many tasks for repeats.
        for name, fill in log.missing:
            warn(_message(name, "chunks", fill), MissingChunkWarning)
        for name, bounds in log.invalid:
            warn(_invalid_message(name, "values", bounds), RidgeDaskWarning)
        for column, levels in log.unseen.items():
            warn(_unseen_message(column, levels), UnseenLevelWarning)
