"""The commands that take a saved model: predict, score and inspect."""

from typing import Annotated, Any

import typer

import ridgedask as rd
from ridgedask.cli import flags
from ridgedask.cli.cluster import connected
from ridgedask.cli.fit import summary_as_dict
from ridgedask.cli.inputs import Opener, storage_options
from ridgedask.cli.printing import on_one_line, progress_for, show
from ridgedask.errors import InputError


def predict(
    context: typer.Context,
    model: flags.Model,
    x: flags.Features,
    output: Annotated[str, typer.Option("--output", "-o", metavar="OUT", help="A .zarr, .npy, .parquet or .csv.")],
    covariates: flags.Covariates = None,
    id_name: flags.IdName = None,
    target: flags.Target = None,
    features: flags.Columns = None,
    drop: flags.Drop = None,
    keep: flags.Keep = None,
    categorical: flags.Categorical = None,
    where: flags.Where = None,
    read_option: flags.ReadOption = None,
    transpose: flags.Transpose = False,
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
    """Write a model's predictions for X."""
    from ridgedask.cli.apart import refuse_writing_to_inputs
    from ridgedask.cli.data import open_data
    from ridgedask.estimators.predicting import streamed
    from ridgedask.sources.redaction import redacted
    from ridgedask.storage.outputs import check_output, write_output

    opener = Opener.of(context.params)
    refuse_writing_to_inputs(context.params, output)
    check_output(output, overwrite, opener.options)
    estimator = opener.model(model).set_params(memory_limit=memory_limit, progress=progress_for(quiet))
    with connected(scheduler, scheduler_file, workers):
        data = open_data(opener, x, None, estimator, needs_y=False)
        with streamed(estimator, data.x) as found:
            write_output(output, overwrite, found.blocks, found.shape, found.dtype, opener.options, _targets(estimator))
    text = f"Wrote predictions of shape {found.shape} to {on_one_line(redacted(output))}"
    show(as_json, {"output": redacted(output), "shape": found.shape}, None if quiet else text)


def _targets(estimator: Any) -> list[str] | None:
    return list(getattr(estimator, "target_names_", ())) or None


def _scored_names(estimator: Any, count: int) -> list[str] | None:
    if getattr(estimator, "multilabel_", True) is False:  # Its scores are those of the classes.
        return [str(each) for each in estimator.classes_[-count:]]
    return _targets(estimator)


def score(
    context: typer.Context,
    model: flags.Model,
    x: flags.Features,
    y: flags.Targets = None,
    scoring: Annotated[flags.Text, typer.Option(metavar="NAME", help="The default is r2, or accuracy.")] = None,
    per_target: Annotated[
        bool, typer.Option("--per-target", help="Give each target's name or number, and score.")
    ] = False,
    output: Annotated[
        flags.Text, typer.Option("--output", "-o", metavar="OUT", help="A .zarr, .npy, .parquet or .csv for them.")
    ] = None,
    weights: flags.Weights = None,
    covariates: flags.Covariates = None,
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
    """Score a model on X and Y."""
    import numpy as np

    from ridgedask.cli.apart import refuse_writing_to_inputs
    from ridgedask.cli.data import open_data
    from ridgedask.reporting.sheet import json_number
    from ridgedask.storage.outputs import check_output, write_scores

    opener = Opener.of(context.params)
    refuse_writing_to_inputs(context.params, output)
    if output is not None:
        if not per_target:
            raise InputError("-o holds a score for each target, so it needs --per-target.")
        check_output(output, overwrite, opener.options)
    estimator = opener.model(model).set_params(memory_limit=memory_limit, progress=progress_for(quiet))
    with connected(scheduler, scheduler_file, workers):
        data = open_data(opener, x, y, estimator)
        scores = estimator.score(data.x, data.y, data.weights, scoring=scoring, per_target=per_target)
    # A target with no values has no score.
    mean = float(np.nanmean(scores))
    facts, text = {"scoring": scoring or estimator._default_scoring, "score": json_number(mean)}, str(mean)
    if output is not None:
        write_scores(output, overwrite, scores, opener.options, _scored_names(estimator, len(scores)))
    elif per_target:
        facts["per_target"] = [json_number(each) for each in scores]
        labels = map(on_one_line, _scored_names(estimator, len(scores)) or range(len(scores)))
        text = "\n".join(f"{label}\t{each}" for label, each in zip(labels, scores.tolist(), strict=True))
    show(as_json, facts, text)


def inspect(
    context: typer.Context,
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A saved model or summary.")],
    plot: Annotated[
        flags.Text, typer.Option(metavar="FILE", help="Draw the validation curve: .png, .svg or .pdf.")
    ] = None,
    storage_option: flags.StorageOption = None,
    as_json: flags.Json = False,
    overwrite: flags.Overwrite = False,
) -> None:
    """Show what a saved model or summary holds."""
    from ridgedask.cli.apart import refuse_writing_to_inputs
    from ridgedask.reporting.models import model_as_dict, model_as_text

    refuse_writing_to_inputs(context.params, plot)
    loaded = rd.load(model, storage_options=storage_options(storage_option))
    if plot is not None:
        from ridgedask.reporting.plots import save_validation_plot

        save_validation_plot(loaded, plot, overwrite)
    if isinstance(loaded, rd.Summary):
        return show(as_json, summary_as_dict(loaded), repr(loaded))
    show(as_json, model_as_dict(loaded), model_as_text(loaded))
