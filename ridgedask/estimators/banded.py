"""Banded ridge: a penalty for each band of features and each target, and each band's part in the model."""

import numbers
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import dask.array as da
import numpy as np
from sklearn.utils import check_random_state

from ridgedask.errors import InputError, RidgeDaskWarning
from ridgedask.estimators.base import Encoded
from ridgedask.estimators.linear import LinearEstimator, Regressor
from ridgedask.estimators.options import flag
from ridgedask.estimators.predicting import predicted
from ridgedask.estimators.running import Outcome, folder_for
from ridgedask.estimators.search import SEARCH_ATTRIBUTES, Searcher
from ridgedask.estimators.splits import Splitter
from ridgedask.graphs.runner import Runner
from ridgedask.methods.banded.standings import BandedFit, BandedSpec
from ridgedask.methods.base import FitSpec, SearchSpec
from ridgedask.methods.predict import mean_score, shares_of_r2
from ridgedask.model import Array
from ridgedask.sources.arrays.named import is_xarray
from ridgedask.sources.base import Source
from ridgedask.sources.dask.arrays import as_dask
from ridgedask.sources.dataset import Dataset, open_features
from ridgedask.sources.factors import in_order_of
from ridgedask.sources.labels.features import bands_of
from ridgedask.sources.request import needed
from ridgedask.sources.views.transformed import Zeroed
from ridgedask.units import counted, quoted

# Random weights come from Dirichlet distributions of these concentrations in turn: near a corner, and anywhere.
CONCENTRATIONS = 0.1, 1.0
# A weight under this share of its candidate's largest counts as 0, so that no penalty overflows.
LEAST_WEIGHT = 1e-100
# An option, a value that RidgeCV takes but banded ridge does not, and one that works.
UNSUPPORTED = (
    ("missing", "mean", "drop"),
    ("solver", "cg", "auto"),
    ("scoring", "neg_mean_absolute_error", "neg_mean_squared_error"),
)


class BandedRidgeCV(Regressor, LinearEstimator, Searcher):
    """Ridge with a penalty for each band of features and each target, chosen by cross-validation.

    A band is a set of features that share a penalty. Each candidate gives band b a weight γ_b, and so the penalty
    alpha / γ_b. Every candidate is scored at every alpha, and each target takes its best pair. The candidates share
    their passes over X, but each takes its own decompositions: one of p x p for each fold in the primal, or usually one
    of n x n in the dual. Each candidate, alpha and target then costs p² flops for each fold, or about 2 n² in the dual.

    Parameters
    ----------
    alphas : array-like of shape (n_alphas,) or "auto", default="auto"
        The grid, as in `RidgeCV`, but without 0.
    bands : array-like of shape (p,) or dict, default=None
        A label for each feature, by position or by name. With None, the bands are the blocks of `hstack`.
    candidates : int or array-like of shape (n_candidates, n_bands), default=20
        A number of random candidates, of which the first has equal weights. Or the weights themselves, in the order of
        `band_names_`, where 0 leaves a band out.
    cv : int, splitter or iterable of (train, test), default=None
        The splits, as in `RidgeCV`. None leaves out one row, or one group if `fit` is given `groups`.
    scoring : str, default="neg_mean_squared_error"
        Any name that `score` takes, apart from "neg_mean_absolute_error".
    alpha_per_target : bool, default=True
        Whether to choose the penalties for each target, and not one set for all.
    random_state : int, RandomState or Generator, default=None
        The seed of the random candidates. Even with None, a fit that resumes from a checkpoint has the same ones again.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is not penalised.
    solver : {"auto", "cholesky", "qr", "svd"}, default="auto"
        How to solve, as in `Ridge`.
    standardize : bool, default=False
        Whether to penalise as if each feature had a standard deviation of 1.
    penalty_factor : array-like of shape (p,), dict or path, default=None
        A multiplier of alpha for each feature. A feature with 0 is not penalised.
    form : {"auto", "primal", "dual"}, default="auto"
        Whether to solve a p x p system (primal) or an n x n one (dual).
    missing : {"raise", "drop"}, default="raise"
        What NaN does, as in `Ridge`.
    memory_limit : int or str, default=None
        The working memory of each process, in bytes or as text such as "2GiB".
    progress : bool or "auto", default="auto"
        Whether to show a progress bar.
    select : {"best", "one_std_error"}, default="best"
        How alpha is chosen from its scores, as in `RidgeCV`. The candidate is always chosen by the best score.
    store_cv_results : bool, default=False
        Unlike in `RidgeCV`, True is refused.

    Attributes
    ----------
    alpha_ : ndarray of shape (n_bands, t)
        The penalties. A band that is left out has an infinite one.
    band_names_, feature_bands_ : ndarray of shape (n_bands,), ndarray of shape (p,)
        The bands' names, and each feature's position among them. Numbers are sorted, and text is in order of first use.
    candidates_, alphas_, scoring_ : ndarray of shape (n_candidates, n_bands), ndarray of shape (n_alphas,), str
        The weights, the grid and the name of the score that were used.
    cv_scores_, fold_scores_ : ndarray of shape (n_candidates,), or (n_candidates, t) with `alpha_per_target`
        Each candidate's score at its best alpha. `fold_scores_`, kept as in `RidgeCV`, has a first axis for the folds.
    best_score_ : float, or ndarray of shape (t,) with `alpha_per_target`
        The score at `alpha_`. With a single target, none of these scores has an axis for the targets.
    coef_, intercept_, form_, solver_, plan_, report_, n_features_in_, feature_names_in_, missing_, feature_means_
        As in `Ridge`.

    Examples
    --------
    >>> import numpy as np, ridgedask as rd
    >>> words, motion, noise = np.random.default_rng(0).normal(size=(3, 60, 4))
    >>> X, y = rd.hstack({"words": words, "motion": motion}), words + noise
    >>> rd.BandedRidgeCV(candidates=5, cv=3, random_state=0).fit(X, y).alpha_.shape
    (2, 4)
    """

    _saved = (*LinearEstimator._saved, *SEARCH_ATTRIBUTES, "band_names_", "feature_bands_", "candidates_")

    band_names_: Array
    feature_bands_: Array
    # What the checkpoint, if there is one, puts in place of random_state=None.
    _seed: int | None = None

    def __init__(
        self,
        alphas: Any = "auto",
        *,
        bands: Any = None,
        candidates: Any = 20,
        cv: Any = None,
        scoring: str | None = "neg_mean_squared_error",
        alpha_per_target: bool = True,
        random_state: Any = None,
        fit_intercept: bool = True,
        solver: str = "auto",
        standardize: bool = False,
        penalty_factor: Any = None,
        form: str = "auto",
        missing: str = "raise",
        memory_limit: int | str | None = None,
        progress: bool | str = "auto",
        select: str = "best",
        store_cv_results: bool = False,
    ) -> None:
        self.alphas = alphas
        self.bands = bands
        self.candidates = candidates
        self.cv = cv
        self.scoring = scoring
        self.alpha_per_target = alpha_per_target
        self.random_state = random_state
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.form = form
        self.missing = missing
        self.memory_limit = memory_limit
        self.progress = progress
        self.select = select
        self.store_cv_results = store_cv_results

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, checkpoint: Any = None) -> Self:
        """Choose the penalties by cross-validation, and then fit all the rows with them.

        Parameters
        ----------
        X, y : array-like or path
            The features (n, p), usually from `hstack`, and the targets (n,) or (n, t), as in `Ridge.fit`.
        sample_weight, groups : array-like or path of shape (n,), default=None
            A weight for each row, and a label for each row, such as its recording, as in `RidgeCV.fit`.
        checkpoint : path or URL, default=None
            A folder that lets the same call resume after an interruption. It is removed when the fit succeeds.

        Returns
        -------
        self
            The fitted estimator.
        """
        folder = folder_for(checkpoint)
        self._seed = folder.seed(check_random_state(None).randint(2**31)) if folder else None
        return self._fit(X, y, sample_weight, folder, groups)

    def predict(self, X: Any, *, split: bool = False) -> Any:
        """Predict the targets, or each band's part of them.

        Parameters
        ----------
        X : array-like or path of shape (m, p)
            The features, with the same bands as in `fit`.
        split : bool, default=False
            Whether to give each band's part, without the intercept, on a new first axis. Each part takes a pass over X.

        Returns
        -------
        array of shape (m,) or (m, t), or with `split` (n_bands, m) or (n_bands, m, t)
            A NumPy array for data in memory, and a lazy Dask array for a store or a Dask array, as `hstack` gives.
        """
        if not flag("split", split):
            return predicted(self, X)
        self._model()
        parts = [predicted(*self._part(X, band)) for band in range(len(self.band_names_))]
        if is_xarray(parts[0]):
            return needed("xarray", "xarray", "A grid").concat(parts, "band").assign_coords(band=self.band_names_)
        return np.stack(parts)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        scoring: str | None = None,
        per_target: bool = False,
        split: bool = False,
    ) -> Any:
        """Score the predictions for X against y, or give each band's share of R².

        Parameters
        ----------
        X, y : array-like or path
            The features (m, p) and the true targets (m,) or (m, t).
        sample_weight : array-like or path of shape (m,), default=None
            A weight >= 0 for each row.
        scoring : str, default=None
            Any name that `Ridge.score` takes. None means "r2", which is the only score that splits.
        per_target : bool, default=False
            Whether to give each target's score, in place of their mean.
        split : bool, default=False
            Whether to give each band's share, f_b·(2 y - f) / y·y, where its part f_b, the parts' sum f, and y are
            centred on these rows. That takes up to 2 n_bands + 1 passes.

        Returns
        -------
        float or ndarray of shape (t,), or with `split` (n_bands,) or (n_bands, t)
            The score. Higher is better.
        """
        if not flag("split", split):
            return super().score(X, y, sample_weight, scoring=scoring, per_target=per_target)
        if scoring not in (None, "r2"):
            raise InputError(f"Only R² splits into the bands' shares, so split cannot go with scoring={scoring!r}.")
        self._model()
        masks = np.arange(len(self.band_names_))[:, None] == self.feature_bands_
        shares = self._score_by(partial(shares_of_r2, masks), X, y, sample_weight)
        return shares if flag("per_target", per_target) else np.array([mean_score(each) for each in shares])

    def _part(self, X: Any, band: int) -> tuple[Self, Any]:
        """This model without its intercept, and X with zeros in every other band."""
        part, x = copy(self), open_features(X, self._schemas[0])
        self._check_features(x)
        # A target that had no values keeps its NaN.
        part.intercept_ = np.where(np.isnan(self.intercept_), np.nan, 0.0)
        zeroed = Zeroed(x, self.feature_bands_ == band)
        return part, as_dask(zeroed) if isinstance(X, da.Array) else zeroed

    def _check_choices(self) -> str:
        for name, value, instead in UNSUPPORTED:
            if isinstance(getattr(self, name), str) and getattr(self, name) == value:
                raise InputError(f'BandedRidgeCV does not support {name}="{value}". Use "{instead}".')
        if flag("store_cv_results", self.store_cv_results):
            raise InputError("BandedRidgeCV does not support store_cv_results=True, since it keeps no row's errors.")
        return super()._check_choices()

    def _candidate_count(self) -> int:
        given = self.candidates
        return int(given) if isinstance(given, numbers.Integral) else len(_as_weights(given))

    def _encode(self, data: Dataset, runner: Runner) -> Encoded:
        names, band_of = _bands(self.bands, data.x)
        return Encoded(data, data.y, attributes={"band_names_": names, "feature_bands_": band_of})

    def _with_alphas(self, spec: FitSpec, encoded: Encoded, splitter: Splitter) -> FitSpec:
        search, names = super()._with_alphas(spec, encoded, splitter), encoded.attributes["band_names_"]
        assert isinstance(search, SearchSpec)
        if search.grid is not None and not search.grid.all():
            raise InputError(
                f"alphas[{search.grid.argmin()}] is 0, at which the bands have no penalty to weigh. Leave it out."
            )
        band_of = encoded.attributes["feature_bands_"]
        if isinstance(self.candidates, numbers.Integral):
            is_penalised = np.bincount(band_of, spec.objective.penalty_factor, len(names)) > 0
            seed = self._seed if self.random_state is None else self.random_state
            candidates = _random_weights(int(self.candidates), is_penalised, seed)
        else:
            candidates = _checked_weights(_as_weights(self.candidates), names)
        candidates[candidates < LEAST_WEIGHT * candidates.max(axis=1, keepdims=True)] = 0.0
        width = encoded.data.y.shape[1] if search.per_target else search.distinct_alphas
        size = search.reserved_bytes + 8 * search.recorded_folds * len(candidates) * width * (1 + spec.has_gap_rule)
        search = replace(search, divides_by_rows=False, reserved_bytes=size)
        return BandedSpec(**vars(search), band_of=band_of, candidates=candidates)

    def _describe(self, outcome: Outcome, runner: Runner) -> tuple[dict[str, Any], list[RidgeDaskWarning]]:
        attributes, warnings = super()._describe(outcome, runner)
        spec, fit, selection = outcome.problem.spec, outcome.fit, outcome.selection
        assert isinstance(spec, BandedSpec) and isinstance(fit, BandedFit) and selection
        with np.errstate(divide="ignore"):
            penalties = selection.alphas[selection.chosen] / spec.candidates[fit.winners].T
        own = {"alpha_": selection.spread(penalties), "candidates_": spec.candidates}
        for name, scores in (("cv_scores_", fit.best_scores), ("fold_scores_", fit.fold_scores)):
            if len(scores):
                own[name] = selection.spread(scores) if scores.shape[-1] > 1 else scores[..., 0]
        return attributes | own, warnings

    def _saved_parameters(self) -> dict[str, Any]:
        """The labels are saved in the features' order. A generator is not saved, but the weights that it drew are."""
        labels = None if self.bands is None else self.band_names_[self.feature_bands_]
        seed = self.random_state if isinstance(self.random_state, numbers.Integral) else None
        return super()._saved_parameters() | {"bands": labels, "random_state": seed}


def _bands(labels: Any, x: Source) -> tuple[Array, Array]:
    """The bands' names, and each feature's position among them."""
    if labels is None:
        if (found := bands_of(x.schema)) is None:
            raise InputError(
                'X has no bands. Join them with hstack({"words": A, "motion": B}), or give `bands`, a label for '
                "each feature."
            )
        return np.array(found[0], object), found[1]
    values = np.asarray(in_order_of(x.schema, labels, "bands"))
    if values.shape != (x.shape[1],):
        raise InputError(f"bands has shape {values.shape}, but X has {x.shape[1]:,} features. Give a label for each.")
    listed = values.tolist()
    if blank := [at for at, each in enumerate(listed) if not isinstance(each, str | numbers.Real) or each != each]:
        raise InputError(f"bands[{blank[0]}] is {listed[blank[0]]!r}, but a band's label must be text or a number.")
    names = list(dict.fromkeys(listed))
    is_numeric = not any(isinstance(each, str) for each in names)
    position = {name: at for at, name in enumerate(sorted(names) if is_numeric else names)}
    return np.array([*position], None if is_numeric else object), np.array([position[each] for each in listed])


def _random_weights(count: int, is_penalised: Array, random_state: Any) -> Array:
    """(count, bands). A band with no penalised feature has nothing to weigh, so it takes no part in the draw."""
    if count < 1:
        raise InputError(f"candidates={count} is too few. Give at least 1, or an array of weights.")
    try:
        random = random_state if isinstance(random_state, np.random.Generator) else check_random_state(random_state)
    except ValueError:
        raise InputError(f"random_state={random_state!r} is not supported. Give a whole number, or None.") from None
    weights, bands = np.ones((count, len(is_penalised))), int(is_penalised.sum())
    if bands:
        draws = [random.dirichlet(np.full(bands, each), -(-count // len(CONCENTRATIONS))) for each in CONCENTRATIONS]
        weights[:, is_penalised] = np.stack(draws, axis=1).reshape(-1, bands)[:count]
        weights[0, is_penalised] = 1 / bands
    return weights


def _as_weights(candidates: Any) -> Array:
    try:
        weights = np.array(candidates, np.float64)
    except (TypeError, ValueError):
        weights = np.empty(0)
    if weights.ndim != 2 or not weights.size:
        raise InputError(f"candidates must be a whole number, or an array of weights (k, bands), not {candidates!r}.")
    return weights


def _checked_weights(weights: Array, names: Array) -> Array:
    if weights.shape[1] != len(names):
        raise InputError(
            f"candidates has shape {weights.shape}, but X has {counted(len(names), 'band')}: "
            f"{quoted([*map(str, names)])}. Give each candidate a weight for each."
        )
    if len(bad := np.flatnonzero(~((np.isfinite(weights) & (weights >= 0)).all(axis=1) & weights.any(axis=1)))):
        raise InputError(
            f"candidates[{bad[0]}] is {weights[bad[0]].tolist()}, but weights must be finite, >= 0 and not all 0."
        )
    return weights
