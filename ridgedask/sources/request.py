"""How an input is to be opened."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from ridgedask.errors import MissingExtraError, how_to_install
from ridgedask.sources.labels.schema import Schema
from ridgedask.sources.paths import StorageOptions


@dataclass(frozen=True)
class Use:
    """What the input is for. `role` names it in errors, and with `numeric` it must hold real numbers.

    `like` is the schema that a model was fitted on, and `along` the dimension that holds the samples of X. In a table,
    text becomes one-hot columns if it `is_features`, and otherwise labels.
    """

    role: str
    numeric: bool = True
    like: Schema | None = None
    along: str | None = None
    is_features: bool = True


@dataclass(frozen=True)
class Request:
    """The arguments of `open_array`."""

    transpose: bool = False
    sample_dim: str | int | None = None
    missing_values: tuple[float, ...] = ()
    sum_axis: str | int | None = None
    storage_options: StorageOptions = None
    missing_chunks: str = "warn"

    @property
    def converts(self) -> bool:
        return self.sample_dim is not None or self.sum_axis is not None or bool(self.missing_values)


def is_from(module: str, value: Any, *classes: str) -> bool:
    """Whether `value` is of one of these classes, without importing them: a module that is not loaded has made none."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, each) for each in classes))


def missing_extra(library: str | None, extra: str, purpose: str) -> MissingExtraError:
    return MissingExtraError(f"{purpose} needs {library}. {how_to_install(extra)}", name=library)


def needed(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise missing_extra(module.partition(".")[0], extra, purpose) from None


@contextmanager
def needing_tables(what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra(error.name, "tables", what) from None
