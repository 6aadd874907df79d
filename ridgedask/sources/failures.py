"""Failed reads: which are tried again, and how they are reported with no credentials in the message."""

import asyncio
import io
import os
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeVar

from ridgedask.errors import RidgeDaskError, StoreError


def redacted(text: object) -> str:
    """`text` without the passwords and signed queries of any URLs in it."""
    without_users = re.sub(r"(?<=://)[^/\s]*@", "", str(text))
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", without_users)


def describe(error: BaseException) -> str:
    return redacted(f"{type(error).__name__}: {error}".removesuffix(": "))


@contextmanager
def explained(action: str, location: str | os.PathLike[str], remedy: str = "") -> Iterator[None]:
    """Each file system has its own exceptions, and their text may hold credentials."""
    try:
        yield
    except (RidgeDaskError, MemoryError):
        raise
    except Exception as error:
        name = redacted(os.fspath(location))
        raise StoreError(f"Cannot {action} {name}. {describe(error).strip()}{remedy}") from None


T = TypeVar("T")
# The seconds to wait before each further attempt, unless the server asks for more, up to LONGEST_PAUSE.
PAUSES = (0.05, 0.25, 1.0)
LONGEST_PAUSE = 60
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


def is_denied(error: BaseException) -> bool:
    return isinstance(error, PermissionError) or getattr(error, "status", None) in (401, 403)


def _true_cause(error: Exception) -> BaseException:
    """fsspec reports any failure to open a file on a web server as an absent file."""
    cause = error.__cause__
    is_from_web = isinstance(cause, TimeoutError) or type(cause).__module__.startswith("aiohttp")
    if cause and is_from_web and isinstance(error, FileNotFoundError) and getattr(cause, "status", None) != 404:
        return cause
    return error


def _pause_after(error: Exception, attempt: int) -> float:
    """The seconds until the next attempt. Raises the failure's true cause if there is to be none."""
    cause = _true_cause(error)
    # The flag keeps a retried read inside another from multiplying the attempts.
    if not (isinstance(cause, _LASTING) or is_denied(cause) or "is_given_up" in vars(cause)):
        if attempt < len(PAUSES):
            asked = (getattr(cause, "headers", None) or {}).get("Retry-After", "")
            return max(PAUSES[attempt], min(float(asked), LONGEST_PAUSE) if asked.isdecimal() else 0)
        cause.add_note("The read was tried several times.")
        vars(cause)["is_given_up"] = True
    raise cause


def retried(read: Callable[[], T]) -> T:
    """A FileNotFoundError from this means that the file is absent, and never that a server was busy or refused."""
    attempts = count()
    while True:
        try:
            return read()
        except Exception as error:  # each file system has its own exceptions
            pause = _pause_after(error, next(attempts))
        time.sleep(pause)


async def retried_async(read: Callable[[], Awaitable[T]]) -> T:
    attempts = count()
    while True:
        try:
            return await read()
        except Exception as error:  # each file system has its own exceptions
            pause = _pause_after(error, next(attempts))
        await asyncio.sleep(pause)


class RetriedFile(io.RawIOBase):
    """A file of an fsspec file system, for a library that makes its own reads. `options` are those of its `open`."""

    _stream: Any = None

    def __init__(self, system: Any, path: str, **options: Any) -> None:
        self._stream = retried(lambda: system.open(path, "rb", **options))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._stream.seek(offset, whence))

    def tell(self) -> int:
        return int(self._stream.tell())

    def read(self, size: int = -1) -> bytes:
        # fsspec moves its position only once a read has succeeded.
        return bytes(retried(lambda: self._stream.read(size)))

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        return int(retried(lambda: self._stream.readinto(buffer)))

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
        super().close()
