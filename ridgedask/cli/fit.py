"""The commands that read the data to learn from it: plan, fit and summarize."""

from functools import reduce
from operator import add
from typing import Annotated, Any

import typer

import ridgedask as rd
from ridgedask.cli import flags
from ridgedask.cli.choice import Choice, KernelChoice
from ridgedask.cli.cluster import connected
from ridgedask.cli.inputs import Opener
from ridgedask.cli.printing import progress_for, show
from ridgedask.errors import InputError


def fit(
    context: typer.Context,
    x: Annotated[flags.Text, typer.Argument(metavar="X", help="An array, samples x features, or a table.")] = None,
    y: flags.Targets = None,
    output: Annotated[flags.Text, typer.Option("--output", "-o", metavar="MODEL", help="Where to save it.")] = None,
    summaries: Annotated[
        list[str] | None, typer.Option("--summary", metavar="S", help="Fit summaries instead of X and Y. Repeatable.")
    ] = None,
    alpha: flags.Alpha = None,
    no_intercept: flags.NoIntercept = False,
    standardize: flags.Standardize = False,
    penalty_factor: flags.PenaltyFactor = None,
    covariates: flags.Covariates = None,
    solver: flags.Solver = "auto",
    form: flags.Form = "auto",
    classify: flags.Classify = False,
    balance_classes: flags.Balanced = False,
    kernel: flags.Kernel = None,
    gamma: flags.Gamma = None,
    gammas: flags.Gammas = None,
    degree: flags.Degree = None,
    coef0: flags.Coef0 = None,
    n_components: flags.Components = None,
    random_state: flags.RandomState = None,
    cv: flags.Cv = None,
    shuffle: flags.Shuffle = False,
    forward: flags.Forward = False,
    alphas: flags.Alphas = None,
    groups: flags.Groups = None,
    scoring: flags.Scoring = None,
    alpha_per_target: flags.AlphaPerTarget = False,
    weights: flags.Weights = None,
    missing: flags.Missing = "raise",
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
    checkpoint: flags.Checkpoint = None,
    memory_limit: flags.MemoryLimit = None,
    scheduler: flags.Scheduler = None,
    scheduler_file: flags.SchedulerFile = None,
    workers: flags.Workers = None,
    as_json: flags.Json = False,
    quiet: flags.Quiet = False,
    overwrite: flags.Overwrite = False,
) -> None:
    """`plan` and `fit` take the same arguments, so one function serves both."""
    from ridgedask.cli.apart import refuse_writing_to_inputs
    from ridgedask.cli.data import open_data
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
    search = cv, shuffle, forward, alphas, groups, scoring, alpha_per_target
    choice = Choice(alpha, classify, balance_classes, random_state, *search)
    model = choice.estimator(settings, KernelChoice(kernel, gamma, gammas, degree, coef0, n_components))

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
            data = open_data(opener, x, y)
            arrays, grouping = (data.x, data.y, data.weights), {"groups": data.groups} if groups else {}
            if not kernel:
                model.set_params(penalty_factor=data.penalty_factor(model.penalty_factor))
            if shuffle or forward:
                model.set_params(cv=choice.splitter(data.y.shape))
            if only_plan:
                plan = model.plan(*arrays, **grouping)
                return show(as_json, plan.to_dict(), repr(plan))
            model.fit(*arrays, **grouping, checkpoint=folder)
    assert output is not None
    model.save(output, overwrite=overwrite, storage_options=opener.options)
    if folder:
        folder.remove()
    show(as_json, model_as_dict(model), None if quiet else model_as_text(model))


def _checkpoint_folder(location: str, output: str, opener: Opener) -> Any:
    """It outlives the fit, so that a save that fails loses no work."""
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
    from ridgedask.cli.apart import refuse_writing_to_inputs
    from ridgedask.cli.data import open_data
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
