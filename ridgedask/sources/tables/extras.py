"""The libraries that tables need are optional."""

from collections.abc import Iterator
from contextlib import contextmanager

from ridgedask.errors import MissingLibraryError


@contextmanager
def needing_tables(what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingLibraryError(f"{what} needs {error.name}. Run: pip install 'ridgedask[tables]'") from None
