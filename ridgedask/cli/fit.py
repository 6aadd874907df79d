"""The commands that read the data to learn from it: plan, fit and summarize."""

from functools import reduce
from operator import add
from typing import Annotated, Any

import typer

import ridgedask as rd
from ridgedask.cli import flags
from ridgedask.cli.choice import Choice, KernelChoice
from ridgedask.cli.cluster import connected
from ridgedask.cli.inputs import Opener, storage_options
from ridgedask.cli.printing import progress_for, show
from ridgedask.errors import InputError


def fit(
    context: typer.Context,
    x: Annotated[flags.Text, typer.Argument(metavar="X", help="A zarr array, samples x features.")] = None,
    y: Annotated[flags.Text, typer.Argument(metavar="Y", help="A zarr array with a row for each sample.")] = None,
    output: Annotated[flags.Text, typer.Option("--output", "-o", metavar="MODEL", help="Where to save it.")] = None,
    summaries: Annotated[
        list[str] | None, typer.Option("--summary", metavar="S", help="Fit summaries instead of X and Y. Repeatable.")
    ] = None,
    alpha: flags.Alpha = None,
    no_intercept: flags.NoIntercept = False,
    standardize: flags.Standardize = False,
    penalty_factor: flags.PenaltyFactor = None,
    solver: flags.Solver = "auto",
    form: flags.Form = "auto",
    classify: flags.Classify = False,
    balance_classes: flags.Balanced = False,
    kernel: flags.Kernel = None,
    gamma: flags.Gamma = None,
    degree: flags.Degree = None,
    coef0: flags.Coef0 = None,
    n_components: flags.Components = None,
    random_state: flags.RandomState = None,
    cv: flags.Cv = None,
    alphas: flags.Alphas = None,
    groups: flags.Groups = None,
    scoring: flags.Scoring = None,
    alpha_per_target: flags.AlphaPerTarget = False,
    weights: flags.Weights = None,
    transpose: flags.Transpose = False,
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
    """`plan` and `fit` take the same arguments, so one function serves both."""
    from ridgedask.reporting.models import model_as_dict, model_as_text
    from ridgedask.storage.records import check_destination

    opener = Opener(transpose, rows, missing_chunks, storage_options(storage_option))
    only_plan = context.info_name == "plan"
    if not only_plan:
        if output is None:
            raise InputError("Say where to save the model, with -o MODEL.")
        check_destination(output, "model", overwrite, opener.options)
    settings = {"fit_intercept": not no_intercept, "standardize": standardize, "solver": solver, "form": form}
    settings |= {"memory_limit": memory_limit, "progress": progress_for(quiet)}
    if penalty_factor is not None:
        settings["penalty_factor"] = opener.numbers_or_array("--penalty-factor", penalty_factor)
    choice = Choice(alpha, classify, balance_classes, cv, alphas, groups, scoring, alpha_per_target)
    model = choice.estimator(settings, KernelChoice(kernel, gamma, degree, coef0, n_components, random_state))

    if summaries:
        if classify or cv or kernel:
            raise InputError("--summary cannot go with --cv, --classify or --kernel, which need the rows.")
        if only_plan or any((x, weights, rows, transpose)):
            raise InputError(
                "--summary goes with `fit`, and takes the place of X, Y, --weights, --rows and --transpose."
            )
        model.fit_summary(reduce(add, (_summary(each, opener) for each in summaries)))
    elif x is None or y is None:
        raise InputError("Give the arrays X and Y, or --summary.")
    else:
        with connected(scheduler, scheduler_file, workers):
            arrays = opener.aligned(x, y=y, sample_weight=weights, **({"groups": groups} if groups else {}))
            if only_plan:
                plan = model.plan(*arrays)
                return show(as_json, plan.to_dict(), repr(plan))
            model.fit(*arrays)
    assert output is not None
    model.set_params(memory_limit=None, progress="auto").save(output, overwrite, opener.options)
    show(as_json, model_as_dict(model), None if quiet else model_as_text(model))


def _summary(location: str, opener: Opener) -> "rd.Summary":
    summary = rd.load(location, opener.options)
    if not isinstance(summary, rd.Summary):
        raise InputError(f"{location} is a model, not a summary. Make one with `ridgedask summarize`.")
    return summary


def summary_as_dict(summary: "rd.Summary") -> dict[str, Any]:
    return {name: getattr(summary, name) for name in ("kind", "n_samples", "n_features", "n_targets", "total_weight")}


def summarize(
    x: flags.Features,
    y: flags.Targets,
    output: Annotated[str, typer.Option("--output", "-o", metavar="S", help="Where to save the summary.")],
    solver: Annotated[str, typer.Option(metavar="auto|qr", help="qr keeps twice the digits.")] = "auto",
    weights: flags.Weights = None,
    transpose: flags.Transpose = False,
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
    from ridgedask.storage.records import check_destination

    opener = Opener(transpose, rows, missing_chunks, storage_options(storage_option))
    check_destination(output, "summary", overwrite, opener.options)
    with connected(scheduler, scheduler_file, workers):
        arrays = opener.aligned(x, y=y, sample_weight=weights)
        summary = rd.summarize(*arrays, solver=solver, memory_limit=memory_limit, progress=progress_for(quiet))
    summary.save(output, overwrite, opener.options)
    show(as_json, summary_as_dict(summary), None if quiet else repr(summary))
