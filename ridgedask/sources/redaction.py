"""Names and errors with no credentials in them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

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
