"""Ridge regression, at a given alpha or at one that cross-validation chooses."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from ridgedask.errors import InputError, InputTypeError, RidgeDaskWarning, warn
from ridgedask.estimators.linear import LinearEstimator, Regressor
from ridgedask.estimators.options import MISSING, memory_bytes, one_of
from ridgedask.estimators.running import Outcome, effort_of
from ridgedask.estimators.search import SEARCH_ATTRIBUTES, Searcher
from ridgedask.estimators.summary import Summary, kind_for, read_summary
from ridgedask.estimators.variances import MixedModel, variance_warnings
from ridgedask.graphs.executors import Threads
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.missing import without_masks
from ridgedask.linalg.moments import Moments
from ridgedask.methods.base import Fit
from ridgedask.methods.summaries import plan_summary_solve
from ridgedask.methods.variances.deviations import with_deviations
from ridgedask.reporting.plan import describe_schedule
from ridgedask.reporting.report import Effort
from ridgedask.sources.dataset import ALL_ZERO, Dataset, open_dataset
from ridgedask.sources.labels.schema import Schemas

SOLVED = ("coef_", "_variances_", "intercept_", "form_", "solver_", "report_", "missing_", "feature_means_")
UNCOUNTED = (
    "This summary was made before ridgedask counted the rows of zero weight, so the variances assume that it has none. "
    "If it has, summarise the data again."
)


@dataclass(frozen=True)
class History:
    """The rows seen so far, and what it took to read them."""

    summary: Summary
    effort: Effort
    notes: list[str]


class Ridge(Regressor, MixedModel):
    """Exact ridge regression on data of any size.

    It minimises ``sum_i s_i (x_i·w + b - y_i)² + alpha |w|²``, for n samples with weights s, p features and t targets.
    The primal form takes one pass over X and n p² + p³ / 3 flops, and the dual two passes and p n² + n³ / 3 flops.

    Parameters
    ----------
    alpha : float, array-like of shape (t,), "reml" or "gcv", default=1.0
        The penalty >= 0, for all targets or for each. At 0 the fit is the least-squares one of least norm. "reml" and
        "gcv" choose each target's alpha, by restricted maximum likelihood or by generalised cross-validation.
    fit_intercept : bool, default=True
        Whether to fit the intercept b, which is not penalised.
    solver : {"auto", "cholesky", "qr", "svd", "cg"}, default="auto"
        "auto" starts with Cholesky, and takes further passes if its estimate of the error calls for them. A named
        solver never switches. "cg", conjugate gradients, forms no matrix, and "auto" may take it if that is too large.
    standardize : bool, default=False
        Whether to penalise as if each feature had a weighted standard deviation of 1. `coef_` stays in X's units.
    penalty_factor : array-like of shape (p,), dict or path, default=None
        A multiplier of alpha for each feature. A feature with 0 is not penalised. A dict such as {"sex": 0} goes by
        name, and leaves the other features at 1.
    form : {"auto", "primal", "dual"}, default="auto"
        Whether to solve a p x p system (primal) or an n x n one (dual). Both give one model. "auto" takes the cheaper.
    missing : {"raise", "drop", "mean"}, default="raise"
        What NaN does. "raise" makes it an error, and "drop" leaves out its row. "mean" fills X with each feature's
        mean, and fits each target on the rows that have it. "drop" and "mean" set aside columns that are all NaN.
    memory_limit : int or str, default=None
        The working memory of each process, in bytes or as text such as "2GiB". None allows half of the machine's
        memory, and on a cluster's worker at most 70% of its own limit.
    progress : bool or "auto", default="auto"
        Whether to show a progress bar. "auto" shows one for long work in a terminal or a notebook.
    uncertainty : bool, default=False
        Whether to keep what `coef_std_`, `intercept_std_` and ``predict(X, return_std=True)`` need.
    positive : bool, default=False
        Whether to keep every coefficient >= 0. The intercept stays free. The fit is exact, and needs the primal's
        p x p matrix in memory. It cannot go with "reml", "gcv", `uncertainty`, form="dual" or solver="cg".

    Attributes
    ----------
    coef_ : ndarray of shape (p,), or (t, p) for several targets
        The coefficients w. If they outgrow the memory limit in a dual fit, they are a lazy Dask array.
    intercept_ : float or ndarray of shape (t,)
        The intercept b, which is 0.0 if none was fitted.
    alpha_ : float or ndarray of shape (t,)
        Only with "reml" or "gcv", the alpha that was chosen.
    coef_std_, intercept_std_ : ndarray or float
        Only with `uncertainty`, the posterior standard deviations of `coef_` and `intercept_`.
    statistics_ : Statistics
        Only with "reml", "gcv" or `uncertainty`, each target's variances, heritability and measures of fit.
    form_, solver_ : str
        The form and the solver that gave the model.
    plan_, report_ : Plan, Report
        What was planned (None after `fit_summary`), and what was done and how accurate it is. Print them to read them.
    n_features_in_, feature_names_in_ : int, ndarray of str
        The number of features p, after one-hot encoding, and the names of X's own columns if it had any.
    missing_, feature_means_ : str, ndarray of shape (p,)
        Only with missing="drop" or "mean", the rule that `predict` follows, and the mean of each feature.

    Examples
    --------
    >>> import ridgedask as rd
    >>> model = rd.Ridge(alpha=2.0).fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[4]])
    array([6.])
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        solver: str = "auto",
        standardize: bool = False,
        penalty_factor: Any = None,
        form: str = "auto",
        missing: str = "raise",
        memory_limit: int | str | None = None,
        progress: bool | str = "auto",
        uncertainty: bool = False,
        positive: bool = False,
    ) -> None:
        self.alpha = alpha
        self.uncertainty = uncertainty
        self.positive = positive
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.form = form
        self.missing = missing
        self.memory_limit = memory_limit
        self.progress = progress

    def _describe(self, outcome: Outcome, runner: Runner) -> tuple[dict[str, Any], list[RidgeDaskWarning]]:
        data, found = outcome.problem.data, outcome.fit.variances
        found = found and with_deviations(found, data.x.shape[1], (data, outcome.problem.spec, runner))
        attributes: dict[str, Any] = {"_variances_": found}
        if outcome.fit.summary is not None:
            summary = Summary(outcome.fit.summary, data.y.is_vector, data.schemas)
            attributes["_history"] = History(summary, effort_of(runner), runner.log.messages())
        return attributes, variance_warnings(found, data.y.schema)

    def fit_summary(self, summary: Summary) -> Self:
        """Fit from a summary of the data, without reading the data, in p³ / 3 flops.

        Parameters
        ----------
        summary : Summary
            From `summarize` or `load`. The fit follows the summary's own rule for NaN.

        Returns
        -------
        self
            The fitted estimator.
        """
        if not isinstance(summary, Summary):
            raise InputTypeError(f"fit_summary takes a Summary, from summarize or load, not {type(summary).__name__}.")
        rule = summary._gaps.missing if summary._gaps else "raise"
        if one_of("missing", self.missing, MISSING) not in ("raise", rule):
            raise InputError(
                f'This summary was made with missing="{rule}", and a fit from it cannot change that. Leave '
                f'missing="{self.missing}" out here, or give it to summarize.'
            )
        history = History(summary, Effort(), [])
        fit = self._solved(
            history, self._planned_solve(summary.n_features, summary.n_targets, summary.kind, summary._schemas)
        )
        self._forget()
        self._describe_input(summary.n_features, summary._schemas, None)
        self._history = history
        self._adopt_history(fit)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch of rows, so that the model is that of one `fit` on all the rows so far.

        It keeps a `Summary` of the rows, and solves only when the model is used. It cannot continue a model that has no
        summary, such as one that was loaded or was fitted in the dual.

        Parameters
        ----------
        X, y : array-like or path
            The batch's features (m, p), and its targets (m,) or (m, t).
        sample_weight : array-like or path of shape (m,), default=None
            A weight >= 0 for each row.

        Returns
        -------
        self
            The estimator.
        """
        data = open_dataset(X, y, sample_weight, allow_weightless=True, like=self._schemas)
        earlier = self._earlier(data)
        kind = earlier.summary.kind if earlier else kind_for(self.solver)
        schemas = self._schemas[0] or data.x.schema, self._schemas[1] or data.y.schema
        unsolved = self._planned_solve(data.x.shape[1], data.y.shape[1], kind, schemas)
        with self._running(data.sources) as runner:
            summary, schedule = read_summary(data, kind, self.missing, runner)
        history = History(summary, effort_of(runner), runner.log.messages())
        if earlier:
            notes = earlier.notes + [note for note in history.notes if note not in earlier.notes]
            history = History(earlier.summary + summary, earlier.effort + history.effort, notes)
        for name in SOLVED:
            self.__dict__.pop(name, None)
        self._describe_input(summary.n_features, history.summary._schemas, describe_schedule(schedule, data.x.name))
        self._history, self._unsolved_ = history, unsolved
        return self

    def _earlier(self, data: Dataset) -> History | None:
        if not self.__sklearn_is_fitted__():
            return None
        self._check_features(data.x)
        if "_history" not in vars(self):
            raise InputError(
                "partial_fit cannot continue this model: it was loaded, or fitted in the dual, in tiles, in "
                "blocks of targets, by conjugate gradients, from float32 products or with gaps, so it keeps no "
                'summary of its rows. To keep one, use summarize and fit_summary, or fit with form="primal" and '
                'solver="cholesky". To start again, use sklearn.base.clone.'
            )
        if data.y.shape[1] != self._history.summary.n_targets:
            raise InputError(
                f"y has {data.y.shape[1]} targets, but earlier rows had {self._history.summary.n_targets}."
            )
        return self._history

    def _planned_solve(self, features: int, targets: int, kind: str, schemas: Schemas) -> Callable[[Moments], Fit]:
        """The solve of a summary, with the options as they stand now."""
        self._check_choices()
        if self.form == "dual":
            raise InputError('A summary, and so partial_fit, serves only the primal. Use form="auto" or "primal".')
        if kind_for(self.solver) == "qr" and kind == "gram":
            raise InputError(
                f'solver="{self.solver}" needs a summary of kind "qr", but this one holds XᵀX. Summarise the data '
                'with solver="qr", or use solver="auto".'
            )
        spec = replace(self._spec(features, schemas[0]), alphas=self._alphas(targets, schemas[1]))
        return plan_summary_solve(Threads(memory_bytes(self.memory_limit)).resources, features, spec, kind)

    @staticmethod
    def _solved(history: History, solve: Callable[[Moments], Fit]) -> Fit:
        if not history.summary.total_weight:
            raise InputError(ALL_ZERO)
        return solve(without_masks(history.summary._moments, history.summary._gaps))

    def _adopt_history(self, fit: Fit) -> None:
        summary, effort, notes = self._history.summary, self._history.effort, self._history.notes
        self._variances_, warnings = fit.variances, variance_warnings(fit.variances, summary._schemas[1])
        if fit.variances and summary._moments.positive_rows is None:
            warnings.append(RidgeDaskWarning(UNCOUNTED))
        notes = notes + [str(each) for each in warnings]
        self._adopt(fit, "primal", summary.n_samples, summary._gaps, summary._y_is_vector, effort, notes)
        for each in warnings:
            warn(str(each), type(each))

    def __getattr__(self, name: str) -> Any:
        unsolved = vars(self).get("_unsolved_")
        if name not in SOLVED or unsolved is None or (name in SOLVED[-2:] and not self._history.summary._gaps):
            return object.__getattribute__(self, name)  # It raises, with a property's own reason if that has one.
        # `_unsolved_` stays, since another thread may be on its way here. The attributes now set hide it.
        self._adopt_history(self._solved(self._history, unsolved))
        return object.__getattribute__(self, name)


class RidgeCV(Regressor, LinearEstimator, Searcher):
    """Ridge regression with the best of a grid of alphas, chosen by cross-validation.

    All the alphas and folds share their passes over X, of which there are usually one or two.

    Parameters
    ----------
    alphas : array-like of shape (n_alphas,) or "auto", default=(0.1, 1.0, 10.0)
        The grid. "auto" takes up to 25 values that span the eigenvalues of XᵀX.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is not penalised.
    scoring : str, default=None
        Any name that `score` takes. None means "r2" on folds, and "neg_mean_squared_error" for leave-one-out.
    cv : int, splitter or iterable of (train, test), default=None
        A number of folds of consecutive rows, a scikit-learn splitter, or the splits' indices. None is exact
        leave-one-out. If `fit` is given `groups`, None leaves one group out, and a number means GroupKFold.
    alpha_per_target : bool, default=False
        Whether to choose an alpha for each target, and not one for all.
    solver : {"auto", "cholesky", "qr", "svd", "cg"}, default="auto"
        How to solve, as in `Ridge`.
    standardize : bool, default=False
        Whether to penalise as if each feature had a standard deviation of 1.
    penalty_factor : array-like of shape (p,), dict or path, default=None
        A multiplier of alpha for each feature. A feature with 0 is not penalised.
    form : {"auto", "primal", "dual"}, default="auto"
        Whether to solve a p x p system (primal) or an n x n one (dual).
    missing : {"raise", "drop", "mean"}, default="raise"
        What NaN does, as in `Ridge`.
    memory_limit : int or str, default=None
        The working memory of each process, in bytes or as text such as "2GiB".
    progress : bool or "auto", default="auto"
        Whether to show a progress bar.
    select : {"best", "one_std_error"}, default="best"
        "one_std_error" takes the largest alpha whose score is within one standard error of the best, like glmnet's
        lambda.1se. For leave-one-out it needs a score that is a mean over the rows, such as the default.
    store_cv_results : bool, default=False
        Whether to keep each row's leave-one-out result in `cv_results_`. It needs cv=None and no groups.

    Attributes
    ----------
    alpha_, best_score_ : float, or ndarray of shape (t,) with `alpha_per_target`
        The alpha that was chosen, and its score. With a single target, they are always numbers.
    alphas_, scoring_ : ndarray of shape (n_alphas,), str
        The grid and the name of the score that were used.
    cv_scores_ : ndarray of shape (n_alphas,), or (n_alphas, t) with `alpha_per_target`
        Each alpha's score, as a mean over the folds. Leave-one-out scores the predictions of all the rows together.
    fold_scores_ : ndarray of shape (n_folds, *cv_scores_.shape)
        Each fold's scores, in the splitter's order. Leave-one-out of rows has none, nor has a plan without room.
    cv_results_ : ndarray of shape (n, n_alphas), or (n, t, n_alphas) for a 2-D y
        Only with `store_cv_results`, each row's weighted squared error, or its prediction if `scoring` is given.
    coef_, intercept_, form_, solver_, plan_, report_, n_features_in_, feature_names_in_, missing_, feature_means_
        As in `Ridge`.

    Examples
    --------
    >>> import ridgedask as rd
    >>> rd.RidgeCV([0.1, 10.0, 1000.0]).fit([[0], [1], [2], [3], [4], [5]], [1, 0, 3, 2, 5, 3]).alpha_
    10.0
    """

    _saved = (*LinearEstimator._saved, *SEARCH_ATTRIBUTES, "cv_results_")

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: str | None = None,
        cv: Any = None,
        alpha_per_target: bool = False,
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
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.alpha_per_target = alpha_per_target
        self.solver = solver
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.form = form
        self.missing = missing
        self.memory_limit = memory_limit
        self.progress = progress
        self.select = select
        self.store_cv_results = store_cv_results
