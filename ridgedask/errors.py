"""Errors and warnings. Each also derives from the built-in that callers would catch."""

import inspect
import os
import warnings
from dataclasses import dataclass, replace


class RidgeDaskError(Exception):
    """Base of every error that ridgedask raises on purpose."""


class InputError(RidgeDaskError, ValueError):
    """An argument, or a value in the data, cannot be used."""

    # Set for a value that is not finite, so that the caller of a task can name its column.
    cell: "NonFiniteCell | None" = None


class InputTypeError(InputError, TypeError):
    """An argument is a kind of object that cannot be used."""


class PathNotFoundError(RidgeDaskError, FileNotFoundError):
    """Nothing is stored at a path or URL."""


class OutputExistsError(RidgeDaskError, FileExistsError):
    """Writing would replace something that may not be replaced."""


class StoreError(RidgeDaskError, OSError, ValueError):
    """A store is damaged, unsupported or out of reach."""

    # Where it is set: what is wrong, without the remedy, for a caller that has another.
    fault = ""


# With MemoryError second, Python refuses the `__new__` by which Dask unpickles an error.
class MemoryLimitError(MemoryError, RidgeDaskError):
    """The work cannot be done within the memory limit.

    Its `args` are the reasons. If several name a limit, the message begins with the smallest.
    """

    def __str__(self) -> str:
        shortfalls = [each for each in self.args if hasattr(each, "enough")]
        if len(shortfalls) < 2:
            return " ".join(map(str, self.args))
        least = min(shortfalls, key=lambda each: each.enough)
        lead, *rest = self.args if least is self.args[0] else (replace(least, cause="The work"), *self.args)
        return " ".join([str(lead), *(str(getattr(each, "in_brief", each)) for each in rest)])


class SingularError(RidgeDaskError, ValueError):
    """The solver cannot factorise this problem, since its matrix is singular to within rounding."""


class ClusterError(RidgeDaskError, RuntimeError):
    """The Dask cluster cannot run the work."""


class MissingExtraError(RidgeDaskError, ImportError):
    """An optional library is needed and is not installed, so the message says how to install it."""


class RidgeDaskWarning(UserWarning):
    """Base of every warning that ridgedask gives."""


class AccuracyWarning(RidgeDaskWarning):
    """The estimated error of a result is above the tolerance."""


class MissingChunkWarning(RidgeDaskWarning):
    """Chunks absent from a store were read as its fill value."""


class GridEdgeWarning(RidgeDaskWarning):
    """The best alpha or gamma is the smallest or the largest that was tried."""


class UnseenLevelWarning(RidgeDaskWarning):
    """A categorical column has a level that the model was not fitted on."""


def how_to_install(extra: str) -> str:
    """No package of this name is published, so the command installs from a clone."""
    return f'To install it, run this in your clone of ridgedask: pip install ".[{extra}]"'


def warn(message: str, category: type[Warning] = RidgeDaskWarning) -> None:
    """Warn at the user's own line."""
    frame, level, ours = inspect.currentframe(), 1, os.path.dirname(__file__)
    while frame and (frame.f_code.co_filename.startswith(ours) or frame.f_globals.get("__name__") == "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


# Tracebacks then show the names under which these are public.
for _kind in [each for each in globals().values() if isinstance(each, type)]:
    _kind.__module__ = "ridgedask"


@dataclass(frozen=True)
class NonFiniteCell:
    """`value` is "NaN" or "infinity", and `role` the array that holds it."""

    role: str
    value: str
    row: int
    column: int | None
    remedy: str = "Only NaN marks a gap."

    def __str__(self) -> str:
        place = f"row {self.row}" + ("" if self.column is None else f", column {self.column}")
        return f"{self.role} contains {self.value} at {place} (counting from 0)"

    def error(self) -> InputError:
        error = InputError(f"{self}. {self.remedy}")
        error.cell = self
        return error
