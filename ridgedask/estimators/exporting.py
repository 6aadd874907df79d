"""A fitted model as scikit-learn's own estimators, which predict without ridgedask."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import LabelBinarizer, StandardScaler

from ridgedask.errors import InputError
from ridgedask.linalg.kernels import Kernel
from ridgedask.model import Array
from ridgedask.sources.factors import in_order_of

if TYPE_CHECKING:
    from ridgedask.estimators.base import Estimator

# scikit-learn's rbf kernel magnifies rounding by gamma |row|². Where the mean row exceeds this, rows are centred first.
FAR_FROM_ORIGIN = 1e3


def as_sklearn(estimator: "Estimator") -> Any:
    model = estimator._model()
    if model.kernel and callable(model.kernel.kind):
        raise InputError(
            "A callable kernel takes blocks of rows here, but single rows in scikit-learn, so this model cannot be "
            'converted. Fit with a named kernel, or with kernel="precomputed".'
        )
    steps, columns = _steps_for_gaps(estimator)
    settings = _alpha_setting(estimator)
    is_vector = model.targets == 1 and estimator._finish()(np.zeros((1, 1))).ndim == 1
    coef = np.array(model.linear.coef if model.source is None or model.kernel else estimator.coef_.T, np.float64)
    coef, intercept = coef.reshape(-1) if is_vector else coef, np.array(model.linear.intercept, np.float64)
    if model.kernel:
        rows = np.array(estimator.X_fit_[:, columns], np.float64)
        if model.kernel.kind == "rbf":
            centring = StandardScaler(with_std=False).fit(rows)
            if model.kernel.parameters["gamma"] * (centring.mean_ @ centring.mean_) > FAR_FROM_ORIGIN:
                steps, rows = [*steps, centring], centring.transform(rows, copy=False)
        found = _kernel_ridge(model.kernel, rows, coef, intercept, settings)
    else:
        settings |= {"fit_intercept": estimator.fit_intercept, "positive": getattr(estimator, "positive", False)}
        found = _classifier(estimator, settings) if is_classifier(estimator) else Ridge(**settings)
        found.coef_, found.intercept_ = coef[columns].T, intercept
        found.n_features_in_ = found.coef_.shape[-1]
    return make_pipeline(*steps, found) if steps else found


def _alpha_setting(estimator: Any) -> dict[str, Any]:
    """The alpha that was chosen or given. The penalties of bands have no counterpart."""
    alpha = getattr(estimator, "alpha_" if hasattr(estimator, "alpha_") else "alpha")
    if isinstance(alpha, str):  # A criterion that was set after the fit.
        return {}
    alpha = np.array(in_order_of(estimator._schemas[1], alpha, "alpha"), np.float64)
    return {"alpha": alpha if alpha.ndim else float(alpha)} if alpha.ndim < 2 else {}


def _steps_for_gaps(estimator: "Estimator") -> tuple[list[Any], Array | slice]:
    """The transformer that follows the model's rule for gaps, if one is needed, and the columns that it passes on.

    A column that had no values has the mean NaN. Whatever it holds later is ignored.
    """
    if not hasattr(estimator, "feature_means_"):
        return [], slice(None)
    means = estimator.feature_means_[None, :]
    kept, imputes = np.flatnonzero(~np.isnan(means)), estimator.missing_ == "mean"
    if len(kept) == means.size:
        return [SimpleImputer().fit(means)] if imputes else [], slice(None)
    selecting = ColumnTransformer([("kept", SimpleImputer() if imputes else "passthrough", kept.tolist())])
    return [selecting.fit(means)], kept


def _classifier(estimator: Any, settings: dict[str, Any]) -> Any:
    found, classes = RidgeClassifier(class_weight=estimator.class_weight, **settings), estimator.classes_
    # Each class comes twice, since scikit-learn warns of labels that are nearly all distinct.
    labels = np.eye(2, len(classes), dtype=np.int64) if estimator.multilabel_ else np.tile(classes, 2)
    binarizer = LabelBinarizer(neg_label=-1).fit(labels)
    # Some versions make `classes_` a property of the binarizer.
    vars(found).update(_label_binarizer=binarizer, classes_=binarizer.classes_)
    return found


def _kernel_ridge(kernel: Kernel, rows: Array, coef: Array, intercept: Array, settings: dict[str, Any]) -> Any:
    """scikit-learn's has no intercept, so one is added as the shift of a transformed target."""
    found = KernelRidge(kernel=kernel.kind, **kernel.parameters, **settings)
    found.X_fit_, found.dual_coef_, found.n_features_in_ = rows, coef, rows.shape[1]
    if not intercept.any():
        return found
    shifted = TransformedTargetRegressor(transformer=StandardScaler(with_std=False)).fit(rows[:1], coef[:1])
    shifted.regressor = shifted.regressor_ = found
    shifted.transformer_.mean_ = intercept
    return shifted
