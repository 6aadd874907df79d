"""The commands that take a saved model: predict, score and inspect."""

from typing import Annotated

import typer

import ridgedask as rd
from ridgedask.cli import flags
from ridgedask.cli.cluster import connected
from ridgedask.cli.fit import summary_as_dict
from ridgedask.cli.inputs import Opener, storage_options
from ridgedask.cli.printing import progress_for, show
from ridgedask.errors import InputError


def predict(
    model: flags.Model,
    x: flags.Features,
    output: Annotated[str, typer.Option("--output", "-o", metavar="OUT", help="A .zarr or .npy path.")],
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
    """Write a model's predictions for X."""
    from ridgedask.storage.outputs import check_output, write_output

    check_output(output, overwrite)
    opener = Opener(transpose, rows, missing_chunks, storage_options(storage_option))
    estimator = opener.model(model).set_params(memory_limit=memory_limit, progress=progress_for(quiet))
    with connected(scheduler, scheduler_file, workers), estimator._streamed(*opener.aligned(x)) as predictions:
        write_output(output, overwrite, predictions.blocks, predictions.shape, predictions.dtype)
    text = f"Wrote predictions of shape {predictions.shape} to {output}"
    show(as_json, {"output": output, "shape": predictions.shape}, None if quiet else text)


def score(
    model: flags.Model,
    x: flags.Features,
    y: flags.Targets,
    scoring: Annotated[flags.Text, typer.Option(metavar="NAME", help="The default is r2, or accuracy.")] = None,
    per_target: Annotated[bool, typer.Option("--per-target", help="Give each target's score.")] = False,
    output: Annotated[
        flags.Text, typer.Option("--output", "-o", metavar="OUT", help="A .zarr or .npy path for those scores.")
    ] = None,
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
    """Score a model on X and Y."""
    from ridgedask.storage.outputs import check_output, write_output

    if output is not None:
        if not per_target:
            raise InputError("-o holds a score for each target, so it needs --per-target.")
        check_output(output, overwrite)
    opener = Opener(transpose, rows, missing_chunks, storage_options(storage_option))
    estimator = opener.model(model).set_params(memory_limit=memory_limit, progress=progress_for(quiet))
    with connected(scheduler, scheduler_file, workers):
        arrays = opener.aligned(x, y=y, sample_weight=weights)
        scores = estimator.score(*arrays, scoring=scoring, per_target=per_target)
    facts = {"scoring": scoring or estimator._default_scoring, "score": float(scores.mean()) if per_target else scores}
    lines = [facts["score"]]
    if output is not None:
        write_output(output, overwrite, [(slice(None), scores)], scores.shape, scores.dtype)
    elif per_target:
        facts["per_target"] = lines = scores.tolist()
    show(as_json, facts, "\n".join(map(str, lines)))


def inspect(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A saved model or summary.")],
    plot: Annotated[
        flags.Text, typer.Option(metavar="FILE", help="Draw the validation curve: .png, .svg or .pdf.")
    ] = None,
    storage_option: flags.StorageOption = None,
    as_json: flags.Json = False,
    overwrite: flags.Overwrite = False,
) -> None:
    """Show what a saved model or summary holds."""
    from ridgedask.reporting.models import model_as_dict, model_as_text

    loaded = rd.load(model, storage_options(storage_option))
    if plot is not None:
        from ridgedask.reporting.plots import save_validation_plot

        save_validation_plot(loaded, plot, overwrite)
    if isinstance(loaded, rd.Summary):
        return show(as_json, summary_as_dict(loaded), repr(loaded))
    show(as_json, model_as_dict(loaded), model_as_text(loaded))
