"""What a fit finds out about each target's variances, and what that adds to its plan."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ridgedask.errors import InputError
from ridgedask.linalg.variances.criteria import Spectrum, best_alphas, statistics
from ridgedask.linalg.variances.posterior import Posterior
from ridgedask.model import Array
from ridgedask.sources.base import Source
from ridgedask.units import counted, format_bytes

# The relative error of alpha, a variance or a deviation above which a fit escalates, and in the end warns.
VARIANCE_TOLERANCE = 1e-6
# What each target's figures take, with the copies that are made while they are joined.
FIGURE_BYTES = 256
# A task reads all the eigenvectors however few its lines are, and each value takes as long as this many flops.
# Counted as its overhead, that makes its run long enough for BLAS to reach its speed.
READING_FLOPS = 32


@dataclass(frozen=True)
class Statistics:
    """The fit read as a mixed model, as given by `Ridge.statistics_`.

    Each attribute is a number for a 1-D y, and otherwise has shape (t,). Here n counts a target's rows of positive
    weight, RSS is the weighted sum of squared residuals, and σ² is the residual variance.

    Attributes
    ----------
    edf : float or ndarray
        The effective degrees of freedom, including the intercept and the unpenalised features.
    residual_variance : float or ndarray
        RSS / (n - edf), which at REML's optimum is its estimate of σ².
    coef_variance : float or ndarray
        σ² / alpha, the prior variance of a coefficient whose penalty factor is 1.
    heritability : float or ndarray
        Vg / (Vg + σ²), where Vg sums each penalised coefficient's prior variance times its feature's variance.
    log_likelihood : float or ndarray
        The restricted log-likelihood, of orthonormal contrasts of the weighted rows, at this alpha's best σ².
    gcv : float or ndarray
        The criterion of generalised cross-validation, n RSS / (n - edf)².
    """

    edf: Any
    residual_variance: Any
    coef_variance: Any
    heritability: Any
    log_likelihood: Any
    gcv: Any


STATISTICS = tuple(each.name for each in fields(Statistics))
# The rows of `Variances.figures`, in the order in which they are saved.
FIGURES = ("alpha", *STATISTICS, "edge", "error")


@dataclass(frozen=True)
class Variances:
    """`figures` has a row (t,) for each of FIGURES. An "edge" of -1 or 1 is an optimum at zero or at infinity, and
    "error" estimates the relative error of the others. `criterion` is None if the alphas were given.

    With uncertainty, there is a posterior for each set of targets that have the same rows. `deviations` (p + 1, t) are
    those of the coefficients and, last, the intercepts. A dual posterior needs the `training` rows, as Xᵀ.
    """

    criterion: str | None
    figures: Array
    posteriors: tuple[Posterior, ...] = ()
    deviations: Array | None = None
    training: Source | None = None

    @classmethod
    def of(cls, spectrum: Spectrum, criterion: str | None, alphas: Array, signal: float) -> "Variances":
        """At the criterion's alphas, or without one at the given `alphas`. The caller fills in the errors."""
        edges = np.zeros(len(alphas))
        if criterion:
            if spectrum.rows <= spectrum.fixed:
                raise InputError(
                    f'alpha="{criterion}" needs more samples of positive weight than fixed effects, but a target has '
                    f"{counted(spectrum.rows, 'sample')} for {counted(spectrum.fixed, 'fixed effect')}. Use fewer "
                    "covariates, or give alpha a number."
                )
            alphas, edges = best_alphas(spectrum, criterion, signal)
        found = statistics(spectrum, alphas, signal) | {"alpha": alphas, "edge": edges, "error": np.zeros(len(alphas))}
        return cls(criterion, np.array([found[name] for name in FIGURES]))

    @classmethod
    def joined(cls, parts: Sequence[tuple["Variances", Array]], count: int) -> "Variances":
        """From parts that each have some of `count` targets. Those that none has get NaN."""
        figures, posteriors = np.full((len(FIGURES), count), np.nan), dict[int, Posterior]()
        for part, targets in parts:
            figures[:, targets] = part.figures
            for each in part.posteriors:
                # Blocks of targets share one decomposition.
                earlier = posteriors.get(id(each.vectors))
                own = np.append(earlier.targets if earlier else targets[:0], targets[each.targets])
                posteriors[id(each.vectors)] = replace(each, targets=own)
        return cls(parts[0][0].criterion, figures, tuple(posteriors.values()))

    def __getitem__(self, name: str) -> Array:
        """A view of one row of the figures."""
        return self.figures[FIGURES.index(name)]

    @property
    def is_inaccurate(self) -> Array:
        """(t,). An optimum at zero is a singular fit by its nature, and has a warning of its own."""
        return (self["error"] > VARIANCE_TOLERANCE) & (self["edge"] >= 0)


def kept_note(size: float) -> str:
    return f"uncertainty=True keeps {format_bytes(size)} with the model, which the memory above includes."
