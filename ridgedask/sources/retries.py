"""Which failed reads are tried again, and how often."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ridgedask.errors import RidgeDaskError, StoreError

T = TypeVar("T")
# The seconds to wait before each further attempt.
PAUSES = (0.05, 0.25, 1.0)
_LASTING = (
    FileNotFoundError,
    NotADirectoryError,
    PermissionError,
    MemoryError,
    ImportError,
    TypeError,
    ValueError,
    RidgeDaskError,
)


class UnreadableError(StoreError):
    """A read was denied or kept failing, which says nothing of what is stored."""


@contextmanager
def _forgiving() -> Iterator[None]:
    """Swallow an error, unless another attempt would meet the same refusal."""
    try:
        yield
    except Exception as error:  # each file system has its own exceptions
        if isinstance(error, _LASTING) or getattr(error, "status", None) in (401, 403):
            raise


def retried(read: Callable[[], T]) -> T:
    for pause in PAUSES:
        with _forgiving():
            return read()
        time.sleep(pause)
    return read()


async def retried_async(read: Callable[[], Awaitable[T]]) -> T:
    for pause in PAUSES:
        with _forgiving():
            return await read()
        await asyncio.sleep(pause)
    return await read()
