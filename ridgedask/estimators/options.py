"""Check the users' options, and turn them into the values that the lower layers take."""

import numbers
import os
from collections.abc import Collection
from typing import Any

import numpy as np
from dask.utils import parse_bytes

from ridgedask.errors import InputError
from ridgedask.linalg.variances.criteria import CRITERIA
from ridgedask.model import Array
from ridgedask.sources.factors import in_order_of
from ridgedask.sources.labels.schema import Schema
from ridgedask.sources.opening import open_array

FORMS = ("auto", "primal", "dual")
MISSING = ("raise", "drop", "mean")
SOLVERS = ("auto", "cholesky", "qr", "svd", "cg")
# They change how a fit runs, and not what it finds.
RUN_OPTIONS = ("memory_limit", "progress")


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name}={value!r} is not supported. Use one of: {', '.join(choices)}.")
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def progress_setting(value: Any) -> bool | str:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if value != "auto":
        raise InputError(f'progress must be "auto", True or False, not {value!r}.')
    return "auto"


def memory_bytes(value: Any) -> int | None:
    if value is None:
        return None
    try:
        is_size = isinstance(value, numbers.Real) or (isinstance(value, str) and value.strip()[:1].isdigit())
        size = parse_bytes(value if isinstance(value, str) else float(value)) if is_size else 0
    except (ValueError, OverflowError):
        size = 0
    if size < 1000:  # such as 4, meant as gigabytes
        raise InputError(f'memory_limit={value!r} is not a size. Give a number of bytes, or text such as "2GiB".')
    return size


def non_negative(name: str, value: Any) -> Array:
    """A number, or a 1-D array of them."""
    try:
        values = np.asarray(value)
    except ValueError:
        values = np.array(None)
    if values.dtype.kind not in "biuf" or values.ndim > 1:
        raise InputError(f"{name} must be a number or a 1-D array of numbers, not {value!r}.")
    values = values.astype(np.float64)
    bad = np.flatnonzero(~(np.isfinite(values) & (values >= 0)))
    if len(bad):
        place = f"{name}[{bad[0]}]" if values.ndim else name
        raise InputError(f"{place} is {values.flat[bad[0]]:g}, but it must be a finite number >= 0.")
    return values


def alpha_per_target(alpha: Any, targets: int, schema: Schema | None = None) -> Array:
    if isinstance(alpha, str) and alpha == "auto":
        raise InputError('alpha must be a number. To have it chosen, use RidgeCV("auto") or another CV estimator.')
    if isinstance(alpha, str) and alpha in CRITERIA:
        raise InputError(
            f'alpha="{alpha}" is only for linear regression. Give a number, or choose by cross-validation.'
        )
    alphas = non_negative("alpha", in_order_of(schema, alpha, "alpha"))
    if alphas.size not in (1, targets):
        raise InputError(f"alpha has {alphas.size:,} values, but y has {targets:,} targets. Give one, or one for each.")
    return np.broadcast_to(alphas, targets)


def penalty_factors(value: Any, schema: Schema | None) -> Array | None:
    """In the order of the features that `schema` names. Those that a dict leaves out get 1."""
    if value is None:
        return None
    value = open_array(value) if isinstance(value, str | os.PathLike) else value
    return non_negative("penalty_factor", in_order_of(schema, value, "penalty_factor", default=1.0))
