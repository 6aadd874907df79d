"""Exact ridge regression on data larger than memory.

Start with `Ridge`, or with `RidgeCV` to have alpha chosen. They work as in scikit-learn, but X and y may also be paths
or URLs, which are read in chunks, on local threads or on the active Dask cluster. `RidgeClassifier`, `KernelRidge`
and `BandedRidgeCV` fit related models. `open_array` and `open_table` open data that needs options, and `align`,
`hstack` and `lagged` combine it. An estimator's `plan` says what a fit would cost, and `load` opens a saved model.

In the docstrings, X has n samples (rows) and p features, and y has t targets. A "pass" is one read of all of X.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ridgedask.errors import (
    AccuracyWarning,
    ClusterError,
    GridEdgeWarning,
    InputError,
    InputTypeError,
    MemoryLimitError,
    MissingChunkWarning,
    MissingExtraError,
    OutputExistsError,
    PathNotFoundError,
    RidgeDaskError,
    RidgeDaskWarning,
    SingularError,
    StoreError,
    UnseenLevelWarning,
)

if TYPE_CHECKING:
    from ridgedask.estimators.banded import BandedRidgeCV
    from ridgedask.estimators.base import UnfittedError
    from ridgedask.estimators.classifiers import RidgeClassifier, RidgeClassifierCV
    from ridgedask.estimators.kernel_ridge import KernelRidge, KernelRidgeCV
    from ridgedask.estimators.loading import load
    from ridgedask.estimators.ridge import Ridge, RidgeCV
    from ridgedask.estimators.summary import Summary, summarize
    from ridgedask.reporting.plan import Plan
    from ridgedask.reporting.report import Report
    from ridgedask.sources.combining import align, hstack, lagged
    from ridgedask.sources.opening import open_array
    from ridgedask.sources.tables.opening import open_table

__version__ = "0.2.0"

# Loaded on first use, so that neither `--help` nor a worker imports scikit-learn.
_HOMES = {
    "BandedRidgeCV": "estimators.banded",
    "KernelRidge": "estimators.kernel_ridge",
    "KernelRidgeCV": "estimators.kernel_ridge",
    "Plan": "reporting.plan",
    "Report": "reporting.report",
    "Ridge": "estimators.ridge",
    "RidgeCV": "estimators.ridge",
    "RidgeClassifier": "estimators.classifiers",
    "RidgeClassifierCV": "estimators.classifiers",
    "Summary": "estimators.summary",
    "UnfittedError": "estimators.base",
    "align": "sources.combining",
    "hstack": "sources.combining",
    "lagged": "sources.combining",
    "load": "estimators.loading",
    "open_array": "sources.opening",
    "open_table": "sources.tables.opening",
    "summarize": "estimators.summary",
}

__all__ = [
    "AccuracyWarning",
    "BandedRidgeCV",
    "ClusterError",
    "GridEdgeWarning",
    "InputError",
    "InputTypeError",
    "KernelRidge",
    "KernelRidgeCV",
    "MemoryLimitError",
    "MissingChunkWarning",
    "MissingExtraError",
    "OutputExistsError",
    "PathNotFoundError",
    "Plan",
    "Report",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "RidgeDaskError",
    "RidgeDaskWarning",
    "SingularError",
    "StoreError",
    "Summary",
    "UnfittedError",
    "UnseenLevelWarning",
    "align",
    "hstack",
    "lagged",
    "load",
    "open_array",
    "open_table",
    "summarize",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ridgedask' has no attribute {name!r}")
    return getattr(import_module(f"ridgedask.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
