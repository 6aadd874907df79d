"""Open what `save` wrote."""

from typing import Any

import ridgedask
from ridgedask.errors import StoreError
from ridgedask.estimators.banded import BandedRidgeCV
from ridgedask.estimators.classifiers import RidgeClassifier, RidgeClassifierCV
from ridgedask.estimators.kernel_ridge import KernelRidge, KernelRidgeCV
from ridgedask.estimators.ridge import Ridge, RidgeCV
from ridgedask.estimators.saving import restore
from ridgedask.estimators.summary import summary_from
from ridgedask.sources.failures import describe, redacted
from ridgedask.sources.paths import Location, StorageOptions
from ridgedask.storage.records import read_record

ESTIMATORS = {
    each.__name__: each
    for each in (Ridge, RidgeCV, RidgeClassifier, RidgeClassifierCV, KernelRidge, KernelRidgeCV, BandedRidgeCV)
}


def load(path: Location, *, storage_options: StorageOptions = None) -> Any:
    """Open an estimator or a `Summary` that `save` wrote, and check it against its checksums.

    Parameters
    ----------
    path : path or URL
        Where it was saved. Nothing there is unpickled.
    storage_options : dict, default=None
        Options that fsspec needs to open a URL, such as credentials.

    Returns
    -------
    estimator or Summary
        The fitted estimator, or the summary.

    Examples
    --------
    >>> import ridgedask as rd
    >>> rd.Ridge(2.0).fit([[0], [1], [2]], [1, 3, 5]).save("model.zarr")
    >>> rd.load("model.zarr")
    Ridge(alpha=2.0)
    """
    record = read_record(path, storage_options)
    name = record.values.get("estimator", record.kind)
    if record.kind != "summary" and name not in ESTIMATORS:
        raise StoreError(f"{redacted(path)} holds a {name}, which this ridgedask does not have. Upgrade ridgedask.")
    try:
        return summary_from(record) if record.kind == "summary" else restore(ESTIMATORS[name], record)
    except (TypeError, LookupError) as error:
        # The checksums hold, so it is as its writer meant it.
        raise StoreError(
            f"{redacted(path)} was written by ridgedask {record.values.get('written_by', 'of another version')}, and "
            f"holds something that {ridgedask.__version__} does not know ({describe(error)}). Upgrade ridgedask."
        ) from None
