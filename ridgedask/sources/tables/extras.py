"""The libraries that tables need are optional."""

from collections.abc import Iterator
from contextlib import contextmanager

from ridgedask.errors import InputError


@contextmanager
def needing_tables(what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{what} needs {error.name}. Install it with: pip install 'ridgedask[tables]'") from None
