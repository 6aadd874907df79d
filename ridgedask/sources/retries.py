"""Which failed reads are tried again, and how often."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from ridgedask.errors import RidgeDaskError

T = TypeVar("T")
# The seconds to wait before each further attempt.
PAUSES = (0.05, 0.25, 1.0)
_LASTING = (FileNotFoundError, PermissionError, MemoryError, ImportError, TypeError, ValueError, RidgeDaskError)


def pauses() -> Iterator[float]:
    return iter(PAUSES)


def next_pause(error: Exception, remaining: Iterator[float]) -> float | None:
    """None if the attempts are used up, or if another would meet the same refusal."""
    is_denied = getattr(error, "status", None) in (401, 403)
    return None if is_denied or isinstance(error, _LASTING) else next(remaining, None)


def retried(read: Callable[[], T]) -> T:
    remaining = pauses()
    while True:
        try:
            return read()
        except Exception as error:  # each file system has its own exceptions
            if (pause := next_pause(error, remaining)) is None:
                raise
        time.sleep(pause)
