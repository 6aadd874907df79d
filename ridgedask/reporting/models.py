"""A fitted estimator as `ridgedask inspect` shows it."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ridgedask.reporting.sheet import Rows, as_text, listed
from ridgedask.reporting.statistics import variance_tables
from ridgedask.units import counted

if TYPE_CHECKING:
    from ridgedask.estimators.base import Estimator

MOST_NAMED = 50
# A list that cannot be shown whole only needs to show what its names look like.
FIRST_OF_MANY = 4
# Random candidates give some bands weights as small as 1e-16, whose huge penalties would look like a fault.
SLIGHT_WEIGHT = 1e-6


def _values(values: Any) -> str:
    if hasattr(values, "dask"):
        return f"{values.size:,} values, in a lazy array"
    values = np.ravel(values)
    if len(values) <= 6:
        return ", ".join(f"{each:.6g}" for each in values)
    least, median, most = np.nanmin(values), np.nanmedian(values), np.nanmax(values)
    return f"{len(values):,} values from {least:.6g} to {most:.6g}, median {median:.6g}"


def _alpha(model: "Estimator") -> Any:
    return model.alpha_ if hasattr(model, "alpha_") else model.alpha


def _kernel_facts(model: "Estimator") -> dict[str, Any]:
    if not hasattr(model, "kernel_"):
        return {"standardize": model.standardize}
    approximation = {"n_components": model.n_components}
    return {"kernel": model.kernel_, **model.kernel_params_, **approximation, "n_rows": len(model.dual_coef_)}


def _coefficient_rows(model: "Estimator") -> Rows:
    if hasattr(model, "kernel_"):
        parameters = "".join(f", {name} {value:.6g}" for name, value in model.kernel_params_.items())
        basis = counted(len(model.dual_coef_), "Nystrom landmark" if model.n_components else "training row")
        return [
            ("kernel", f"{model.kernel_}{parameters}, on {basis}"),
            ("dual coefficients", _values(model.dual_coef_)),
        ]
    rows = [] if model.penalty_factor is None else [("penalty factors", _values(model.penalty_factor))]
    if hasattr(model, "classes_"):
        rows.append(("classes", listed([repr(each) for each in model.classes_.tolist()])))
    return [*rows, ("coefficients", _values(model.coef_) + " (positive=True)" * model._is_positive)]


def _names(model: "Estimator") -> list[list[str]]:
    """The names of the features and of the targets. Each list is empty unless the data gave them."""
    return [list(getattr(model, name, ())) for name in ("coef_names_", "target_names_")]


def _targets(model: "Estimator") -> int:
    return math.prod(model.dual_coef_.shape[1:] if hasattr(model, "kernel_") else model.coef_.shape[:-1])


def _name_rows(model: "Estimator") -> Rows:
    named = zip(("features", "targets"), _names(model), strict=True)
    return [
        (label, listed([*map(repr, names)], MOST_NAMED if len(names) <= MOST_NAMED else FIRST_OF_MANY))
        for label, names in named
        if names
    ]


def _coefficient_table(model: "Estimator") -> list[str]:
    names, coef = _names(model)[0], getattr(model, "coef_", None) if not hasattr(model, "kernel_") else None
    if not names or len(names) > MOST_NAMED or not isinstance(coef, np.ndarray) or coef.size > 6 * len(names):
        return []
    columns = np.atleast_2d(coef).T
    rows = [(repr(name), "".join(f"{each:>14.6g}" for each in row)) for name, row in zip(names, columns, strict=True)]
    return [as_text("Coefficients", rows)]


def _plain(value: Any) -> Any:
    """JSON has no NaN, which is the intercept of a target with no values."""
    values = np.asarray(value)
    return np.where(np.isfinite(values), values, None).tolist() if values.dtype.kind == "f" else values.tolist()  # type: ignore[call-overload]


def model_as_dict(model: "Estimator") -> dict[str, Any]:
    """Everything but the coefficients, as values that JSON can hold."""
    facts = {
        "estimator": type(model).__name__,
        "n_features": model.n_features_in_,
        "n_targets": _targets(model),
        "alpha": _alpha(model),
        "fit_intercept": model.fit_intercept,
        **_kernel_facts(model),
        "intercept": model.intercept_,
    }
    for name in (
        "classes",
        "scoring",
        "best_score",
        "alphas",
        "cv_scores",
        "gammas",
        "grid_scores",
        "intercept_std",
        "band_names",
        "candidates",
    ):
        if hasattr(model, f"{name}_"):
            facts[name] = getattr(model, f"{name}_")
    if getattr(model, "select", "best") != "best":
        facts["select"] = model.select
    plain = {name: _plain(value) for name, value in facts.items()}
    plain |= {key: names for key, names in zip(("coef_names", "target_names"), _names(model), strict=True) if names}
    if hasattr(model, "statistics_"):
        plain["statistics"] = {name: _plain(value) for name, value in vars(model.statistics_).items()}
    return plain | {"plan": model.plan_ and model.plan_.to_dict(), "report": model.report_.to_dict()}


def model_as_text(model: "Estimator") -> str:
    size = f"{counted(model.n_features_in_, 'feature')}, {counted(_targets(model), 'target')}"
    alpha = "for each band, as listed below" if hasattr(model, "candidates_") else _values(_alpha(model))
    alpha += ", on standardised features" * getattr(model, "standardize", False)
    rows = [("size", size), *_name_rows(model), ("alpha", alpha), *_coefficient_rows(model)]
    rows += [("intercept", _values(model.intercept_) if model.fit_intercept else "none")]
    found = getattr(model, "_variances_", None)
    tables = variance_tables(model, found) if found else _coefficient_table(model)
    parts = [as_text(type(model).__name__, rows), *tables, repr(model.report_)]
    if hasattr(model, "candidates_"):
        parts.append(_band_table(model))
    elif hasattr(model, "cv_scores_"):
        parts.append(_validation_table(model))
    return "\n".join(parts)


def _band_table(model: "Estimator") -> str:
    sizes, rows = np.bincount(model.feature_bands_), []
    least = np.where(model.alpha_ > 0, model.alpha_, np.inf).min(axis=0)
    for name, size, alphas in zip(model.band_names_.tolist(), sizes, model.alpha_, strict=False):
        is_slight = alphas * SLIGHT_WEIGHT > least
        facts = [counted(size, "feature")]
        if len(used := alphas[~np.isnan(alphas) & ~is_slight]):
            facts.append(f"alpha {_values(used)}")
        if count := int(is_slight.sum()):
            facts.append(f"left out, or nearly, for {counted(count, 'target')}")
        rows.append((repr(name), "; ".join(facts)))
    tried = f"{counted(len(model.candidates_), 'candidate')}, each at {counted(len(model.alphas_), 'alpha')}"
    rank = "the best" if model.select == "best" else "within one standard error of the best"
    return as_text(f"Bands: mean {model.scoring_} {np.nanmean(model.best_score_):.8g}, {rank} of {tried}", rows)


def _validation_table(model: "Estimator") -> str:
    scores = model.cv_scores_.reshape(len(model.alphas_), -1).mean(axis=1)
    rows, is_best = [], model.select == "best"
    for position in np.argsort(model.alphas_, kind="stable"):
        chosen = int(np.sum(model.alpha_ == model.alphas_[position]))
        mark = ("  <- best" if is_best else "  <- chosen") + f" for {counted(chosen, 'target')}" * np.ndim(model.alpha_)
        rows.append((f"{model.alphas_[position]:.6g}", f"{scores[position]:<14.8g}{mark * bool(chosen)}"))
    rule = "" if is_best else ". The largest within one standard error of the best is chosen"
    return as_text(f"Validation: mean {model.scoring_} for each alpha{rule}", rows)
