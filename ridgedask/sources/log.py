"""What tasks saw while they read. A log travels with its task's result, so none is lost."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ridgedask.errors import MissingChunkWarning
from ridgedask.units import counted

MOST_LISTED = 1000

_current: "ContextVar[ReadLog | None]" = ContextVar("read_log", default=None)


@dataclass
class ReadLog:
    """`missing` maps a store's name and fill value to the keys of its absent chunks."""

    missing: dict[tuple[str, str], set[str]] = field(default_factory=dict)

    def update(self, other: "ReadLog") -> None:
        for store, keys in other.missing.items():
            known = self.missing.setdefault(store, set())
            known.update(sorted(keys - known)[: MOST_LISTED - len(known)])

    def messages(self) -> list[str]:
        return [_message(name, _some(keys), fill) for (name, fill), keys in self.missing.items()]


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


def logged(function: Callable[..., Any], *arguments: Any) -> Logged:
    """Call `function`, and collect what it records."""
    log = ReadLog()
    token = _current.set(log)
    try:
        return Logged(function(*arguments), log)
    finally:
        _current.reset(token)


def record(log: ReadLog) -> None:
    """Add to the running task's log. In a task of the user's own graph there is none, so warn at once."""
    if (current := _current.get()) is not None:
        current.update(log)
    elif log.missing:
        from distributed import warn

        # The text names no chunk, so that Python can tell the warnings of many tasks for repeats.
        for name, fill in log.missing:
            warn(_message(name, "chunks", fill), MissingChunkWarning)
