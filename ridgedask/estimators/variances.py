"""Ridge as a mixed model: alpha by REML or GCV, its statistics, and the deviations of coefficients and predictions."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any, Self

import dask.array as da
import numpy as np

from ridgedask.errors import AccuracyWarning, GridEdgeWarning, InputError, RidgeDaskWarning
from ridgedask.estimators.base import Encoded
from ridgedask.estimators.grids import labelled
from ridgedask.estimators.linear import LinearEstimator
from ridgedask.estimators.options import alpha_per_target, flag, memory_bytes, penalty_factors
from ridgedask.estimators.predicting import Predictions, predicted
from ridgedask.estimators.splits import Splitter
from ridgedask.graphs.executors import active_executor
from ridgedask.linalg.variances.criteria import CRITERIA
from ridgedask.methods.base import FitSpec
from ridgedask.methods.variances.predictions import UncertainModel
from ridgedask.methods.variances.results import STATISTICS, Statistics, Variances
from ridgedask.model import Array
from ridgedask.reporting.plan import Plan
from ridgedask.reporting.sheet import listed
from ridgedask.sources.base import Source
from ridgedask.sources.dask.arrays import as_dask
from ridgedask.sources.dataset import open_features
from ridgedask.sources.labels.features import lags_in
from ridgedask.sources.labels.schema import Schema, Schemas
from ridgedask.sources.views.columns import with_columns
from ridgedask.sources.views.rows import selected

NEEDS_UNCERTAINTY = "it was not fitted with uncertainty=True"
AT_ZERO = (
    "zero: it leaves no residual variance. The model is practically that of alpha=0, and its heritability and "
    'deviations are not to be relied on. With more samples than features, X fits y all but exactly, and solver="qr" '
    "resolves smaller residuals. With fewer, X can fit any y, and GCV often prefers that where REML does not. Both are "
    "also drawn there by repeated rows, and by data that was centred and then fitted without an intercept."
)
AT_INFINITY = (
    "infinity: the penalised features explain no more than noise would. The model has a huge alpha, so those "
    "coefficients and the heritability are practically zero."
)


def variance_warnings(found: Variances | None, schema: Schema | None) -> list[RidgeDaskWarning]:
    if found is None:
        return []
    warnings, count = list[RidgeDaskWarning](), len(found["alpha"])

    def of(is_meant: Array) -> str:
        names = (schema and schema.column_names()) or range(count)
        return f" for target {listed([repr(names[each]) for each in np.flatnonzero(is_meant)])}" * (count > 1)

    for edge, meaning in ((-1, AT_ZERO), (1, AT_INFINITY)):
        if (is_there := found["edge"] == edge).any():
            warnings.append(
                GridEdgeWarning(f"The best alpha by {str(found.criterion).upper()}{of(is_there)} is {meaning}")
            )
    if (is_inaccurate := found.is_inaccurate).any():
        error = min(found["error"][is_inaccurate].max(), 1.0)
        what = f"{'Alpha, the' if found.criterion else 'The'} statistics and any deviations{of(is_inaccurate)}"
        remedy = 'Use solver="qr" if the fit is nearly perfect or the columns nearly dependent, and standardize=True'
        warnings.append(AccuracyWarning(f"{what} may be off by {error:.0e}. {remedy} if their units differ greatly."))
    return warnings


class MixedModel(LinearEstimator):
    """The part of `Ridge` that reads it as y = F b + X w + e, with fixed effects F and random coefficients w."""

    _saved = (*LinearEstimator._saved, "_fixed_columns_")

    uncertainty: bool
    _variances_: Variances | None

    @property
    def _criterion(self) -> str | None:
        return self.alpha if isinstance(self.alpha, str) and self.alpha in CRITERIA else None

    def _spec(self, features: int, schema: Schema | None) -> FitSpec:
        options: dict[str, Any] = {"criterion": self._criterion, "uncertainty": flag("uncertainty", self.uncertainty)}
        spec = replace(super()._spec(features, schema), **options)
        if spec.positive and spec.variance_option:
            raise InputError(
                f"{spec.variance_option} takes the coefficients to be normally distributed, so it cannot go with "
                "positive=True. Leave one of them out. GridSearchCV can choose alpha for a positive fit."
            )
        return spec

    def _alphas(self, targets: int, schema: Schema | None) -> Array:
        """NaN where the fit is to choose them."""
        return np.full(targets, np.nan) if self._criterion else alpha_per_target(self.alpha, targets, schema)

    def _with_alphas(self, spec: FitSpec, encoded: Encoded, splitter: Splitter) -> FitSpec:
        return replace(spec, alphas=self._alphas(encoded.data.y.shape[1], encoded.data.y.schema))

    def _unpenalised(self) -> Array | None:
        factors = penalty_factors(self.penalty_factor, self._schemas[0])
        return None if factors is None else np.flatnonzero(factors == 0)

    def _describe_input(self, features: int, schemas: Schemas, plan: Plan | None) -> None:
        super()._describe_input(features, schemas, plan)
        # The parameter may be changed after the fit, and must not change its predictions then.
        self._fixed_columns_ = self._unpenalised()

    def _found(self, attribute: str, reason: str, has_it: Callable[[Variances], object]) -> Variances:
        found: Variances | None = getattr(self, "_variances_", None)
        if found is None or not has_it(found):
            raise AttributeError(f"{type(self).__name__} has no {attribute}, since {reason}.")
        return found

    def _by_target(self, values: Array) -> Any:
        """A copy, or a number for a 1-D y."""
        return values.copy() if len(values) > 1 or np.ndim(self.intercept_) else float(values[0])

    @property
    def alpha_(self) -> Any:
        """The alpha that REML or GCV chose: a number for a 1-D y, and otherwise (t,)."""
        reason = 'it was not fitted with alpha="reml" or "gcv"'
        return self._by_target(self._found("alpha_", reason, lambda found: found.criterion)["alpha"])

    @property
    def statistics_(self) -> Statistics:
        """Each target's edf, residual_variance, coef_variance, heritability, log_likelihood and gcv, as attributes."""
        found = self._found("statistics_", f'{NEEDS_UNCERTAINTY} or with alpha="reml" or "gcv"', lambda found: True)
        return Statistics(*(self._by_target(found[name]) for name in STATISTICS))

    def _deviations(self, attribute: str) -> Array:
        deviations = self._found(attribute, NEEDS_UNCERTAINTY, lambda found: found.posteriors).deviations
        assert deviations is not None
        return deviations

    @property
    def coef_std_(self) -> Array:
        """The posterior standard deviations of `coef_`, in its shape."""
        return self._deviations("coef_std_")[:-1].T.reshape(self.coef_.shape)

    @property
    def intercept_std_(self) -> Any:
        """The posterior standard deviation of `intercept_`, which is 0 if none was fitted."""
        return self._by_target(self._deviations("intercept_std_")[-1])

    def predict(self, X: Any, *, return_std: bool = False, fixed_effects: bool = True) -> Any:
        """Predict the targets, and optionally say how sure each prediction is.

        Parameters
        ----------
        X : array-like or path of shape (m, p)
            Anything that `fit` takes. If X and the model both have names for the features, they are matched by name.
        return_std : bool, default=False
            Whether to return `y_std` too, which needs a fit with uncertainty=True. For each row it costs 2 p² flops in
            the primal, and in the dual 2 p times the number of training rows.
        fixed_effects : bool, default=True
            False leaves out the intercept and the features whose penalty factor is 0, which gives a breeding value.
            X need not have those features then.

        Returns
        -------
        y_pred : array of shape (m,) or (m, t)
            A NumPy array for data in memory, and a lazy Dask array for a store or a Dask array. Data on an xarray grid
            gives a DataArray that holds one of those.
        y_std : array of the same shape
            Only with `return_std`, the posterior standard deviation of each prediction. For the variance of a new
            observation, add `statistics_.residual_variance` to its square.
        """
        model = self
        if not flag("fixed_effects", fixed_effects):
            is_lazy, (model, X) = isinstance(X, da.Array), self._without_fixed_effects_for(X)
            X = as_dask(X) if is_lazy and X.layout.access == "memory" else X
        return model._predicted_with_std(X) if flag("return_std", return_std) else predicted(model, X)

    def _penalised(self) -> Array:
        """A mask of the columns. A model of format version 1 has only its parameter to tell them by."""
        self._model()
        kept = np.ones(self.n_features_in_, bool)
        if (fixed := self._fixed_columns_ if "_fixed_columns_" in vars(self) else self._unpenalised()) is not None:
            kept[fixed] = False
        if not kept.any():
            raise InputError("Every penalty factor is 0, so fixed_effects=False would leave nothing to predict with.")
        return kept

    def _without_fixed_effects(self) -> Self:
        """A stand-in, for predictions only, that has only the penalised columns and an intercept of 0."""
        kept, model, found = self._penalised(), copy.copy(self), getattr(self, "_variances_", None)
        model.intercept_ = 0.0 * self.intercept_  # A target that had no values keeps its NaN.
        if found and found.posteriors:
            training = found.training and (found.training if kept.all() else selected(found.training, kept))
            posteriors = tuple(each.without_fixed_effects() for each in found.posteriors)
            model._variances_ = replace(found, posteriors=posteriors, training=training)
        if not kept.all():
            columns, (features, targets) = np.flatnonzero(kept), self._schemas
            model.coef_, model.n_features_in_ = self.coef_[..., columns], len(columns)
            model._schemas = None, targets
            # No X has other columns at each lag, so those that are left then have no schema.
            with suppress(InputError):
                model._schemas = features and features.narrowed(columns), targets
            if hasattr(self, "feature_means_"):
                model.feature_means_ = self.feature_means_[columns]
        return model

    def _without_fixed_effects_for(self, X: Any) -> tuple[Self, Source]:
        """That stand-in, and its columns of an X that has either all of the model's or only those."""
        model = self._without_fixed_effects()
        if model.n_features_in_ < self.n_features_in_:
            needs_all = model._schemas[0] is None and lags_in(self._schemas[0])
            with nullcontext() if needs_all else suppress(InputError):
                self._check_features(x := copy.copy(open_features(X, self._schemas[0])))
                x.schema = None if needs_all else x.schema
                return model, with_columns(x, np.flatnonzero(self._penalised()))
        return model, open_features(X, model._schemas[0])

    def _uncertain(self, X: Any) -> tuple[UncertainModel, Source]:
        linear, found = self._model().linear, getattr(self, "_variances_", None)
        if not found or not found.posteriors:
            raise InputError(f"This model cannot give deviations, since {NEEDS_UNCERTAINTY}. Fit it again with that.")
        self._check_features(x := open_features(X, self._schemas[0]))
        missing, means = getattr(self, "missing_", "raise"), getattr(self, "feature_means_", None)
        return UncertainModel(linear, found, missing, means), x

    @contextmanager
    def _streamed_with_std(self, X: Any) -> Iterator[Predictions]:
        """Blocks (m, 2 t) of the predictions and then their deviations, for a caller that writes them as they come."""
        model, x = self._uncertain(X)
        with self._running([x, *filter(None, [model.found.training])]) as runner:
            blocks = model.stream(x, runner)
            yield Predictions((x.shape[0], 2 * len(model.linear.intercept)), np.dtype(float), blocks, x.samples)

    def _predicted_with_std(self, X: Any) -> tuple[Any, Any]:
        model, x = self._uncertain(X)
        both: Any
        if x.layout.access != "memory" or isinstance(X, da.Array):
            both = model.lazily(x, active_executor(memory_bytes(self.memory_limit)).resources)
        else:
            with self._streamed_with_std(x) as found:
                both = np.empty(found.shape)
                for rows, block in found.blocks:
                    both[rows] = block
        count, finish = len(model.linear.intercept), self._finish()
        return labelled(finish(both[:, :count]), x, self), labelled(finish(both[:, count:]), x, self)
