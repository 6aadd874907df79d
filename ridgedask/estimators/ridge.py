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
from ridgedask.reporting.plan import Plan, describe_schedule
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
    """Minimises sum_i s_i (x_i.w + b - y_i)^2 + alpha |w|^2 exactly, on data of any size.

    Parameters
    ----------
    alpha : a number >= 0, or one for each target. At 0 the fit is the minimum-norm least-squares one.
        "reml" or "gcv" chooses each target's by restricted maximum likelihood or generalised cross-validation.
    fit_intercept : whether to fit b, which is not penalised.
    solver : "auto" takes further passes when its error estimate calls for them. "cholesky", "qr" and
        "svd" never switch. "cg" iterates and forms no matrix; "auto" takes it where the matrix is too large.
    standardize : penalise as if each feature had unit weighted deviation. `coef_` stays in X's units.
    penalty_factor : (p,) multipliers of alpha, with 0 for features that are not penalised.
    form : "primal" (a p x p system, one pass), "dual" (n x n, two passes), or "auto".
    missing : what NaN does. "raise" is an error, and "drop" leaves out its row. "mean" imputes a feature's
        mean, but never y: each target is fitted on the rows that have it. Under both, columns of NaN are set aside.
    uncertainty : keep what `coef_std_`, `intercept_std_` and `predict(X, return_std=True)` need.
    positive : allow no negative coefficient. The intercept stays free. It needs the primal, with XᵀX in memory.
    memory_limit : the working memory of each process, in bytes or as text such as "2GiB".
    progress : "auto" shows a bar for long work in a terminal or notebook; or True, or False.

    Attributes
    ----------
    coef_ : (p,), or (t, p) for several targets. A lazy Dask array if it outgrows the limit in a dual fit.
    intercept_ : a number, or (t,).
    alpha_ : with "reml" or "gcv", the alpha that was chosen: a number, or (t,).
    coef_std_, intercept_std_ : with `uncertainty`, their posterior standard deviations.
    statistics_ : with either, `edf`, `residual_variance`, `coef_variance`, `heritability`, `log_likelihood`, `gcv`.
    form_, solver_ : the form and the solver that gave the model.
    missing_, feature_means_ : unless missing="raise", the rule that `predict` follows, and the means (p,).
    plan_, report_ : what was planned, and what was done.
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

    def plan(self, X: Any, y: Any, sample_weight: Any = None) -> Plan:
        """What `fit` would do, and why. Reads no chunk of X."""
        return self._plan(X, y, sample_weight)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, checkpoint: Any = None) -> Self:
        """Fit X (n, p) to y (n,) or (n, t). Each is a path, a URL, or a NumPy, Dask or zarr array.

        checkpoint: a folder or URL in which the passes keep their results, so that the same call resumes after an
        interruption. It is removed when the fit succeeds.
        """
        return self._fit(X, y, sample_weight, checkpoint)

    def _describe(self, outcome: Outcome, runner: Runner) -> tuple[dict[str, Any], list[RidgeDaskWarning]]:
        data, found = outcome.problem.data, outcome.fit.variances
        found = found and with_deviations(found, data.x.shape[1], (data, outcome.problem.spec, runner))
        attributes: dict[str, Any] = {"_variances_": found}
        if outcome.fit.summary is not None:
            summary = Summary(outcome.fit.summary, data.y.is_vector, data.schemas)
            attributes["_history"] = History(summary, effort_of(runner), runner.log.messages())
        return attributes, variance_warnings(found, data.y.schema)

    def fit_summary(self, summary: Summary) -> Self:
        """Fit from `summarize`'s result, without the data, and under its rule for gaps. Costs p³ / 3 flops."""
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
        """Add rows to those seen so far. The solve waits until the model is used."""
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
    """`Ridge` with the best of a grid of alphas, for about the price of one fit.

    Parameters
    ----------
    alphas : the grid, or "auto" for 25 values across the spectrum of X.
    scoring : a name that `score` takes. The default is "r2" on folds, and the squared error for
        leave-one-out.
    cv : None for exact leave-one-out, a number of folds, a scikit-learn splitter, or a list of
        (train, test) indices. With `groups`, None leaves one group out, and a number is GroupKFold.
    alpha_per_target : choose an alpha for each target.

    The other parameters are `Ridge`'s.

    Attributes
    ----------
    alpha_, best_score_ : numbers, or (t,) with an alpha for each of several targets.
    alphas_, scoring_ : the grid and the score that were used.
    cv_scores_ : the mean score over the folds, (n_alphas,), or (n_alphas, t) with an alpha per target.

    The other attributes are `Ridge`'s.
    """

    _saved = LinearEstimator._saved + SEARCH_ATTRIBUTES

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

    def plan(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Plan:
        """What `fit` would do, and why. It may scan the weights and groups, but reads no chunk of X."""
        return self._plan(X, y, sample_weight, groups)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, checkpoint: Any = None) -> Self:
        """Choose alpha, and fit all rows with it. Rows with the same value in `groups` (n,) stay together."""
        return self._fit(X, y, sample_weight, checkpoint, groups)
