"""The results of passes as JSON and arrays. Only the types named here are ever rebuilt."""

from dataclasses import fields
from typing import Any

import numpy as np

from ridgedask.linalg.accumulate import runs_down_columns
from ridgedask.linalg.coefficients import CoefficientRun
from ridgedask.linalg.column_tiles import Block
from ridgedask.linalg.diagonals import ColumnFacts, DiagonalMoments
from ridgedask.linalg.fingerprints import Fingerprint
from ridgedask.linalg.gaps import Census, Observed
from ridgedask.linalg.gradient import LongSum
from ridgedask.linalg.kernel import KernelSums, Largest
from ridgedask.linalg.means import Mean
from ridgedask.linalg.moments import GramMoments, QRMoments
from ridgedask.linalg.scores import ErrorSums, HitSums
from ridgedask.linalg.validation.leverage import LeftOut, Rows
from ridgedask.linalg.validation.parts import Parts
from ridgedask.model import Array
from ridgedask.sources.log import Logged, ReadLog

# These names, and the fields of the records, are part of the stored format.
COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}
MAPPINGS: dict[str, Any] = {"dict": dict, "parts": Parts}
RECORDS: dict[str, Any] = {
    "block": Block,
    "census": Census,
    "coefficients": CoefficientRun,
    "columns": ColumnFacts,
    "diagonal": DiagonalMoments,
    "errors": ErrorSums,
    "fingerprint": Fingerprint,
    "gradient": LongSum,
    "gram": GramMoments,
    "hits": HitSums,
    "kernel": KernelSums,
    "largest": Largest,
    "left out": LeftOut,
    "log": ReadLog,
    "logged": Logged,
    "mean": Mean,
    "observed": Observed,
    "qr": QRMoments,
    "rows": Rows,
}
# A field that earlier releases stored, and that nothing needs.
RETIRED = "fingerprint"
_NAMES = {kind: name for name, kind in (COLLECTIONS | MAPPINGS | RECORDS).items()}


class NotStoredError(TypeError):
    """A result of a kind that no checkpoint holds."""


def flattened(value: Any, arrays: list[Array]) -> Any:
    """A tree of [name, content] pairs, whose arrays go into `arrays`."""
    if isinstance(value, np.ndarray):
        # The order in memory decides how later products round.
        arrays.append(np.asfortranarray(value) if value.ndim == 2 and runs_down_columns(value) else value)
        return ["array", len(arrays) - 1]
    if value is None or isinstance(value, int | float | str | np.generic):
        return value.item() if isinstance(value, np.generic) else value
    name = _NAMES.get(type(value))
    if name is None:
        raise NotStoredError(type(value).__name__)
    if name in RECORDS:
        return [name, {each.name: flattened(getattr(value, each.name), arrays) for each in fields(value)}]
    return [name, [flattened(each, arrays) for each in (value.items() if name in MAPPINGS else value)]]


def rebuilt(tree: Any, arrays: list[Array]) -> Any:
    if not isinstance(tree, list):
        return tree
    name, content = tree
    if name == "array":
        return arrays[content]
    if name in RECORDS:
        return RECORDS[name](**{field: rebuilt(each, arrays) for field, each in content.items() if field != RETIRED})
    return (COLLECTIONS | MAPPINGS)[name](rebuilt(each, arrays) for each in content)
