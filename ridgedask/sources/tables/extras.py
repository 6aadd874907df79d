"""The libraries that tables need are optional."""

from collections.abc import Iterator
from contextlib import contextmanager

from ridgedask.sources.request import missing_extra


@contextmanager
def needing_tables(what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra(error.name, "tables", what) from None
