"""The commands that learn from data, plan, fit and summarize, and the estimator that their flags ask for."""

import math
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ridgedask as rd
from ridgedask.cli import flags
from ridgedask.cli.cluster import connected
from ridgedask.cli.inputs import Opener, flag_for, numbers
from ridgedask.cli.printing import progress_for, show
from ridgedask.errors import InputError

if TYPE_CHECKING:
    from ridgedask.estimators.base import Estimator

LINEAR_DEFAULTS = {"standardize": False, "penalty_factor": None, "solver": "auto", "form": "auto"}
# The kernel's parameter that each flag sets.
PARAMETERS = {"gamma": "gamma", "gammas": "gamma", "degree": "degree", "coef0": "coef0"}


@dataclass(frozen=True)
class KernelChoice:
    kernel: str | None
    gamma: float | None
    gammas: str | None
    degree: float | None
    coef0: float | None
    n_components: int | None

    def settings(self, settings: dict[str, Any], is_search: bool, seed: int) -> dict[str, Any]:
        """The estimator's parameters, given the `settings` that a linear one would have."""
        from ridgedask.linalg.kernels import NAMED

        given: dict[str, Any] = {name: value for name, value in vars(self).items() if value is not None}
        if self.kernel is None:
            if given:
                raise InputError(f"{flag_for(next(iter(given)))} needs --kernel, such as --kernel rbf.")
            return settings
        idle = [name for name, default in LINEAR_DEFAULTS.items() if not _is(settings.get(name), default)]
        if self.kernel in (*NAMED, "precomputed"):
            used = NAMED[self.kernel][1] if self.kernel in NAMED else ()
            idle += [name for name, parameter in PARAMETERS.items() if name in given and parameter not in used]
        if idle:
            raise InputError(f"{flag_for(idle[0])} does not apply to --kernel {self.kernel}, so leave it out.")
        if self.n_components is not None:
            given["random_state"] = seed
        if self.gammas is not None:
            if not is_search or self.gamma is not None:
                raise InputError("--gammas needs --cv, such as --cv 5 or --cv loo, and takes the place of --gamma.")
            given["gammas"] = numbers("--gammas", self.gammas)
        elif is_search and self.gamma is not None:
            given["gammas"] = given.pop("gamma")
        return {name: value for name, value in settings.items() if name not in LINEAR_DEFAULTS} | given


def _is(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default


@dataclass(frozen=True)
class Choice:
    alpha: str | None
    classify: bool
    balance_classes: bool
    random_state: int | None
    cv: str | None
    shuffle: bool
    forward: bool
    alphas: str | None
    groups: str | None
    scoring: str | None
    alpha_per_target: bool
    select: str | None
    store_cv_results: bool
    uncertainty: bool = False
    positive: bool = False

    def _refuse_idle_flags(self, kernel: KernelChoice) -> None:
        for name in ("shuffle", "forward"):
            if getattr(self, name) and self.cv in (None, "loo"):
                raise InputError(f"{flag_for(name)} needs a number of folds, such as --cv 5.")
        if self.forward and (self.shuffle or self.groups):
            raise InputError("--forward splits the rows in their order, so it cannot go with --shuffle or --groups.")
        if self.random_state is not None and not self.shuffle and kernel.n_components is None:
            raise InputError("--random-state needs --n-components or --shuffle, since nothing else is random.")
        for name in ("alphas", "groups", "scoring", "alpha_per_target", "select", "store_cv_results"):
            if getattr(self, name) and self.cv is None:
                raise InputError(f"{flag_for(name)} needs --cv, such as --cv 5 or --cv loo.")
        if self.store_cv_results and (self.cv != "loo" or self.groups or kernel.kernel):
            raise InputError("--store-cv-results needs --cv loo, and cannot go with --groups or --kernel.")
        if self.cv is not None and self.alpha is not None:
            raise InputError("--cv chooses alpha, so give the candidates with --alphas instead of --alpha.")
        if self.alpha == "auto":
            raise InputError("--alpha takes numbers. To have it chosen, give --cv instead, such as --cv 5.")
        if self.uncertainty and (self.cv or self.classify or kernel.kernel):
            raise InputError(
                "--uncertainty cannot go with --cv, --classify or --kernel. --alpha reml chooses alpha for it."
            )
        if self.positive and (self.cv or kernel.kernel):
            raise InputError("--positive cannot go with --cv or --kernel. It fits a linear model at a given --alpha.")
        if self.balance_classes and not self.classify:
            raise InputError("--balance-classes needs --classify.")
        if self.alpha_per_target and self.classify:
            raise InputError("A classifier has one alpha for all its classes, so leave out --alpha-per-target.")

    def estimator(self, settings: dict[str, Any], kernel: KernelChoice) -> "Estimator":
        from ridgedask.linalg.variances.criteria import CRITERIA

        self._refuse_idle_flags(kernel)
        settings = kernel.settings(settings, self.cv is not None, self.random_state or 0)
        if self.classify and kernel.kernel is not None:
            raise InputError("There is no kernel classifier, so --classify cannot go with --kernel.")
        plain, search = (rd.Ridge, rd.RidgeCV) if kernel.kernel is None else (rd.KernelRidge, rd.KernelRidgeCV)
        if self.balance_classes:
            settings = settings | {"class_weight": "balanced"}
        if self.cv is None:
            alpha = "1" if self.alpha is None else self.alpha
            values = [alpha] if alpha in CRITERIA else numbers("--alpha", alpha, ", or reml or gcv")
            settings = settings | {name: True for name in ("uncertainty", "positive") if getattr(self, name)}
            return (rd.RidgeClassifier if self.classify else plain)(values if values[1:] else values[0], **settings)
        if self.cv != "loo" and not self.cv.isdecimal():
            raise InputError(f"--cv takes a number of folds or loo, not {self.cv!r}.")
        alphas = "auto" if self.alphas in (None, "auto") else numbers("--alphas", str(self.alphas))
        settings = settings | {"cv": None if self.cv == "loo" else int(self.cv), "scoring": self.scoring}
        settings |= {name: value for name in ("select", "store_cv_results") if (value := getattr(self, name))}
        if self.classify:
            return rd.RidgeClassifierCV(alphas, **settings)
        return search(alphas, alpha_per_target=self.alpha_per_target, **settings)

    def splitter(self, y_shape: tuple[int, ...]) -> Any:
        """For --forward or --shuffle. The seed is fixed, so that the same command can resume a checkpoint."""
        from ridgedask.estimators.search import forward, shuffled

        if (count := int(self.cv or 0)) < 2:
            raise InputError(f"--cv {count} is too few folds. Use at least 2.")
        has_classes = self.classify and math.prod(y_shape[1:]) == 1
        return (
            forward(count) if self.forward else shuffled(count, self.random_state or 0, bool(self.groups), has_classes)
        )


def fit(
    context: typer.Context,
    x: Annotated[flags.Text, typer.Argument(metavar="X", help=flags.ABOUT_X)] = None,
    y: flags.Targets = None,
    output: Annotated[flags.Text, typer.Option("--output", "-o", metavar="MODEL", help="Where to save it.")] = None,
    summaries: Annotated[
        list[str] | None, typer.Option("--summary", metavar="S", help="Fit summaries instead of X and Y. Repeatable.")
    ] = None,
    overwrite: flags.Overwrite = False,
    quiet: flags.Quiet = False,
    as_json: flags.Json = False,
    id_name: flags.IdName = None,
    rows: flags.Rows = None,
    weights: flags.Weights = None,
    groups: flags.Groups = None,
    covariates: flags.Covariates = None,
    missing: flags.Missing = "raise",
    lags: flags.Lags = None,
    target: flags.Target = None,
    features: flags.Columns = None,
    drop: flags.Drop = None,
    categorical: flags.Categorical = None,
    where: flags.Where = None,
    read_option: flags.ReadOption = None,
    transpose: flags.Transpose = False,
    transpose_y: flags.TransposeY = False,
    sample_dim: flags.SampleDim = None,
    sum_axis: flags.SumAxis = None,
    missing_value: flags.MissingValue = None,
    missing_chunks: flags.MissingChunks = "warn",
    storage_option: flags.StorageOption = None,
    alpha: flags.Alpha = None,
    standardize: flags.Standardize = False,
    penalty_factor: flags.PenaltyFactor = None,
    no_intercept: flags.NoIntercept = False,
    positive: flags.Positive = False,
    uncertainty: flags.Uncertainty = False,
    cv: flags.Cv = None,
    alphas: flags.Alphas = None,
    scoring: flags.Scoring = None,
    shuffle: flags.Shuffle = False,
    forward: flags.Forward = False,
    alpha_per_target: flags.AlphaPerTarget = False,
    select: flags.Select = None,
    store_cv_results: flags.StoreCvResults = False,
    random_state: flags.RandomState = None,
    classify: flags.Classify = False,
    balance_classes: flags.Balanced = False,
    band: flags.Band = None,
    bands: flags.Bands = None,
    candidates: flags.Candidates = None,
    shared_alpha: flags.SharedAlpha = False,
    kernel: flags.Kernel = None,
    gamma: flags.Gamma = None,
    gammas: flags.Gammas = None,
    degree: flags.Degree = None,
    coef0: flags.Coef0 = None,
    n_components: flags.Components = None,
    memory_limit: flags.MemoryLimit = None,
    checkpoint: flags.Checkpoint = None,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    scheduler_file: flags.SchedulerFile = None,
    solver: flags.Solver = "auto",
    form: flags.Form = "auto",
) -> None:
    """`plan` and `fit` take the same arguments, so one function serves both."""
    from ridgedask.cli.data import open_data
    from ridgedask.cli.writing import refuse_writing_to_inputs
    from ridgedask.reporting.models import model_as_dict, model_as_text
    from ridgedask.storage.records import check_destination

    opener = Opener.of(context.params)
    only_plan, folder = context.info_name == "plan", None
    if not only_plan:
        if output is None:
            raise InputError("Say where to save the model, with -o MODEL.")
        refuse_writing_to_inputs(context.params, output, checkpoint)
        check_destination(output, "model", overwrite, opener.options)
        folder = None if checkpoint is None else _checkpoint_folder(checkpoint, output, opener)
    settings = {"fit_intercept": not no_intercept, "standardize": standardize, "solver": solver, "form": form}
    settings |= {"missing": missing, "memory_limit": memory_limit, "progress": progress_for(quiet)}
    if penalty_factor is not None:
        settings["penalty_factor"] = opener.numbers_or_array("--penalty-factor", penalty_factor)
    # Where the groups make no folds, they may still bound the lags.
    groups = None if lags and (forward or not (cv or band or bands)) else groups
    search = cv, shuffle, forward, alphas, groups, scoring, alpha_per_target, select, store_cv_results
    choice = Choice(alpha, classify, balance_classes, random_state, *search, uncertainty=uncertainty, positive=positive)
    kernels = KernelChoice(kernel, gamma, gammas, degree, coef0, n_components)
    if band or bands:
        model = _banded(choice, settings, kernels, context.params, opener)
    elif candidates or shared_alpha:
        raise InputError(f"{'--candidates' if candidates else '--shared-alpha'} needs --band or --bands.")
    else:
        model = choice.estimator(settings, kernels)

    if summaries:
        if classify or cv or kernel or checkpoint:
            raise InputError("--summary cannot go with --cv, --classify, --kernel or --checkpoint, which need rows.")
        if only_plan or x or opener.given():
            others = ", ".join(["X", "Y", *opener.given()])
            raise InputError(f"--summary goes with `fit`, and takes the place of {others}.")
        model.fit_summary(reduce(add, (_summary(each, opener) for each in summaries)))
    elif x is None:
        raise InputError("Give the arrays X and Y, a table and --target, or --summary.")
    elif covariates and kernel:
        raise InputError("--covariates are unpenalised features, which a kernel does not have. Leave one of them out.")
    else:
        with connected(scheduler, scheduler_file, workers):
            data = open_data(opener, x, y, has_folds=bool(groups))
            arrays, grouping = (data.x, data.y, data.weights), {"groups": data.groups} if groups else {}
            if not kernel:
                model.set_params(penalty_factor=data.penalty_factor(model.penalty_factor))
            if shuffle or forward:
                model.set_params(cv=choice.splitter(data.y.shape))
            if only_plan:
                plan = model.plan(*arrays, **grouping)
                return show(as_json, plan.to_dict(), repr(plan))
            model.fit(*arrays, **grouping, checkpoint=folder)
            # The fit knows X, the covariates and the bands only as blocks, which the user never made.
            model.report_ = model.report_._with(samples_lost=data.lost)
    assert output is not None
    model.save(output, overwrite=overwrite, storage_options=opener.options)
    if folder:
        folder.remove()
    show(as_json, model_as_dict(model), None if quiet else model_as_text(model))


def _banded(
    choice: Choice, settings: dict[str, Any], kernel: KernelChoice, given: dict[str, Any], opener: Opener
) -> Any:
    """Banded ridge always searches, so it needs no --cv. Its seed is fixed, so that a command can resume."""
    import numpy as np

    clashes = ["alpha", "classify", "kernel", "uncertainty", "positive", "summaries", *["bands"] * bool(given["band"])]
    for name in filter(given.get, clashes):
        flag, other = "--summary" if name == "summaries" else flag_for(name), "--band" if given["band"] else "--bands"
        raise InputError(f"{flag} cannot go with {other}, so leave one of them out.")
    if given["alpha_per_target"] and given["shared_alpha"]:
        raise InputError("--alpha-per-target cannot go with --shared-alpha, so leave one of them out.")
    options = replace(choice, cv=choice.cv or "loo", random_state=None).estimator(settings, kernel).get_params()
    options |= {"alpha_per_target": not given["shared_alpha"], "random_state": choice.random_state or 0}
    if labels := given["bands"]:
        options["bands"] = labels.split(",") if "," in labels else np.asarray(opener.array(labels))
    if text := given["candidates"]:
        options["candidates"] = int(text) if text.isdecimal() else np.asarray(opener.array(text))
    return rd.BandedRidgeCV(**options | {"scoring": choice.scoring or "neg_mean_squared_error"})


def _checkpoint_folder(location: str, output: str, opener: Opener) -> Any:
    """The checkpoint's folder. It outlives the fit, so that a save that fails loses no work."""
    from ridgedask.checkpoint.store import CheckpointFolder
    from ridgedask.storage.places import Place

    first, second = (Place(each, opener.options) for each in (location, output))
    if not location or first.holds(second) or second.holds(first):
        raise InputError("--checkpoint needs a folder of its own, apart from the model's.")
    return CheckpointFolder(location, opener.options, outlives_fit=True)


def _summary(location: str, opener: Opener) -> "rd.Summary":
    summary = rd.load(location, storage_options=opener.options)
    if not isinstance(summary, rd.Summary):
        raise InputError(f"{location} is a model, not a summary. Make one with `ridgedask summarize`.")
    return summary


def summary_as_dict(summary: "rd.Summary") -> dict[str, Any]:
    return {name: getattr(summary, name) for name in ("kind", "n_samples", "n_features", "n_targets", "total_weight")}


def summarize(
    context: typer.Context,
    x: flags.Features,
    y: flags.Targets = None,
    *,
    output: Annotated[str, typer.Option("--output", "-o", metavar="S", help="Where to save the summary.")],
    solver: Annotated[str, typer.Option(metavar="auto|qr", help="qr keeps twice the digits.")] = "auto",
    weights: flags.Weights = None,
    missing: flags.Missing = "raise",
    lags: flags.Lags = None,
    groups: flags.Groups = None,
    id_name: flags.IdName = None,
    target: flags.Target = None,
    features: flags.Columns = None,
    drop: flags.Drop = None,
    categorical: flags.Categorical = None,
    where: flags.Where = None,
    read_option: flags.ReadOption = None,
    transpose: flags.Transpose = False,
    transpose_y: flags.TransposeY = False,
    sample_dim: flags.SampleDim = None,
    sum_axis: flags.SumAxis = None,
    missing_value: flags.MissingValue = None,
    rows: flags.Rows = None,
    missing_chunks: flags.MissingChunks = "warn",
    storage_option: flags.StorageOption = None,
    memory_limit: flags.MemoryLimit = None,
    scheduler: flags.Scheduler = None,
    scheduler_file: flags.SchedulerFile = None,
    workers: flags.Workers = None,
    as_json: flags.Json = False,
    quiet: flags.Quiet = False,
    overwrite: flags.Overwrite = False,
) -> None:
    """Read the data once, and save all that a fit needs from it."""
    from ridgedask.cli.data import open_data
    from ridgedask.cli.writing import refuse_writing_to_inputs
    from ridgedask.storage.records import check_destination

    opener = Opener.of(context.params)
    refuse_writing_to_inputs(context.params, output)
    check_destination(output, "summary", overwrite, opener.options)
    with connected(scheduler, scheduler_file, workers):
        data = open_data(opener, x, y)
        settings: dict[str, Any] = {"solver": solver, "missing": missing, "memory_limit": memory_limit}
        summary = rd.summarize(data.x, data.y, data.weights, progress=progress_for(quiet), **settings)
    summary.save(output, overwrite=overwrite, storage_options=opener.options)
    show(as_json, summary_as_dict(summary), None if quiet else repr(summary))
