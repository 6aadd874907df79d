"""Check the options of a kernel estimator against the data."""

import numbers
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.random import sample_without_replacement

from ridgedask.errors import InputError
from ridgedask.linalg.kernel_ridge.functions import NAMED, Kernel
from ridgedask.model import Array
from ridgedask.sources.base import Source
from ridgedask.sources.labels.samples import Ids, Samples, check_same_samples

NAMES = (*NAMED, "precomputed")


def check_kernel(kernel: Any, kernel_params: Any) -> None:
    if not callable(kernel) and (not isinstance(kernel, str) or kernel not in NAMES):
        raise InputError(
            f"kernel={kernel!r} is not supported. Use one of {', '.join(NAMES)}, or a callable on two blocks of rows."
        )
    if not isinstance(kernel_params, dict | None):
        raise InputError(f"kernel_params must be a dict of keywords for a callable kernel, not {kernel_params!r}.")
    if kernel_params and not callable(kernel):
        raise InputError(
            f"kernel_params would be ignored, since it is for a callable. For kernel={kernel!r}, pass gamma, degree "
            "or coef0 as parameters of their own."
        )


def _number(name: str, value: Any, condition: str = "") -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and np.isfinite(float(value))
    if not is_number or not {"": True, " > 0": value > 0, " >= 0": value >= 0}[condition]:
        raise InputError(f"{name} must be a finite number{condition}, not {value!r}.")
    return float(value)


def kernel_of(estimator: Any, gamma: Any, x: Source, gamma_name: str = "gamma") -> Kernel:
    """Parameters that the kernel does not use are checked all the same, as in scikit-learn."""
    values = {
        "gamma": 1.0 / x.shape[1] if gamma is None else _number(gamma_name, gamma, " > 0"),
        "degree": _number("degree", estimator.degree, " >= 0"),
        "coef0": _number("coef0", estimator.coef0),
    }
    if callable(estimator.kernel):
        return Kernel(estimator.kernel, dict(estimator.kernel_params or {}))
    if estimator.kernel in NAMED:
        return Kernel(estimator.kernel, {name: values[name] for name in NAMED[estimator.kernel][1]})
    if x.shape[0] != x.shape[1]:
        raise InputError(
            f"A precomputed kernel must be square, with a row and a column for each sample, but X has shape {x.shape}. "
            "To fit some of the samples, select both their rows and their columns."
        )
    if x.schema and (columns := x.schema.labels()) is not None:
        check_same_samples(x.samples, Samples(Ids.held("", columns)), ("The kernel's rows", "its columns"))
    return Kernel("precomputed")


def kernels_to_try(estimator: Any, x: Source) -> list[Kernel]:
    gammas = estimator.gammas
    is_list = isinstance(gammas, list | tuple) or np.ndim(gammas) > 0
    kernels = [kernel_of(estimator, gamma, x, "Each of gammas") for gamma in (gammas if is_list else [gammas])]
    if not kernels:
        raise InputError("gammas is empty. Give at least one number, or None.")
    if len(kernels) > 1 and (callable(estimator.kernel) or "gamma" not in kernels[0].parameters):
        raise InputError(f"The {kernels[0].name} kernel takes no gamma, so there is none to choose. Leave gammas out.")
    return kernels


def landmark_indices(estimator: Any, rows: int) -> Array:
    """Sorted, and drawn evenly from all rows, in memory that does not grow with their number."""
    count = estimator.n_components
    if not isinstance(count, numbers.Integral) or isinstance(count, bool) or int(count) < 1:
        raise InputError(f"n_components must be a whole number >= 1, or None for the exact fit, not {count!r}.")
    if int(count) > rows:
        raise InputError(
            f"n_components={count} is more than the data has rows (n_samples={rows}), and each component is a row. "
            "Use fewer, or None for the exact fit."
        )
    if estimator.kernel == "precomputed":
        raise InputError("n_components needs the rows themselves, so it cannot go with a precomputed kernel.")
    try:
        generator = check_random_state(estimator.random_state)
    except ValueError:
        raise InputError(
            f"random_state must be None, a RandomState, or a whole number from 0 to 2**32 - 1, not "
            f"{estimator.random_state!r}."
        ) from None
    return np.sort(sample_without_replacement(rows, count, random_state=generator))
