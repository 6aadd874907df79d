"""A fitted model's coefficients, with the names of its features and targets."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from ridgedask.errors import InputError
from ridgedask.estimators import grids
from ridgedask.estimators.base import Estimator
from ridgedask.estimators.running import running
from ridgedask.graphs.passes import as_it_is
from ridgedask.model import Array
from ridgedask.sources.labels.features import name_runs, names_of
from ridgedask.sources.request import needed
from ridgedask.units import counted


class NamedResults(Estimator):
    coef_: Any

    def _coef(self) -> Any:
        self._model()
        return self.coef_

    def coef_frame(self) -> Any:
        """Give the coefficients as a pandas frame, with the names of the features and targets.

        Returns
        -------
        pandas.DataFrame of shape (p, t)
            A row for each feature and a column for each target, all in memory. Of the kernels, only "linear" has them.
        """
        pd, coef = needed("pandas", "tables", "coef_frame"), self._coef()
        index = pd.Index(names_of(self._schemas[0], coef.shape[-1]), name="feature")
        return pd.DataFrame(np.concatenate([*coefficient_blocks(self)]), index, target_headings(self))

    def coef_xarray(self) -> Any:
        """Give the coefficients on the grids of y and X.

        Returns
        -------
        xarray.DataArray
            `coef_`, with the dimensions of y and then those of X. Features and targets that had no values are NaN.
        """
        coef = self._coef()
        return grids.of_coefficients(self).xarray(blanked(self, coef.T, slice(None)).T, "coef_xarray")

    def target_xarray(self, values: Any) -> Any:
        """Put a value for each target on the grid of y, as for a map of scores.

        Parameters
        ----------
        values : float or array-like of shape (t,)
            For example `alpha_`, or the result of ``score(X, y, per_target=True)``.

        Returns
        -------
        xarray.DataArray
            The values, with the dimensions and coordinates that y had apart from its samples.
        """
        count = self._model().targets
        if np.shape(values) not in ((), (count,)):
            raise InputError(f"values has shape {np.shape(values)}, but the model has {counted(count, 'target')}.")
        return grids.of_targets(self, count, None).xarray(np.broadcast_to(values, count).copy(), "target_xarray")


def blanked(estimator: Estimator, coef: Any, features: slice) -> Any:
    """Some features' coefficients, (m,) or (m, t), with NaN for the features and targets that had no values."""
    coef = np.where(np.isnan(estimator.intercept_), np.nan, coef)
    means = getattr(estimator, "feature_means_", None)
    return coef if means is None else np.where(np.isnan(means[features]), np.nan, coef.T).T


def coefficient_blocks(estimator: Estimator) -> Iterator[Array]:
    """Consecutive runs of features (m, t). Lazy coefficients are read within the memory limit."""
    model = estimator._model()
    if model.source is None:
        yield model.linear.coef
        return
    with running([model.source], estimator.memory_limit, False) as runner:
        for _, block in runner.scan(model.source, model.source.whole[1], as_it_is):
            yield block
            del block


def name_blocks(estimator: Estimator) -> Iterator[Array]:
    """The features' names in consecutive runs. Those that only count the features are made as they are needed."""
    return (np.array(run, object) for run in name_runs(estimator._schemas[0], estimator.n_features_in_))


def target_headings(estimator: Estimator, count: int | None = None) -> list[Any]:
    """Their names, or a classifier's classes, of which two have one column. Else their numbers, or coef for one."""
    count, schema = count or estimator._model().targets, estimator._schemas[1]
    if is_classifier(estimator) and not estimator.multilabel_:
        return list(estimator.classes_[-count:].tolist())
    if (names := names_of(schema, count)) != names_of(None, count) or (schema and schema.column_names()):
        return names
    return [*range(count)] if count > 1 else [getattr(schema, "name", None) or "coef"]
