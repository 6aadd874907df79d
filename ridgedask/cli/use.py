"""The commands that take a saved model: predict, score, coef and inspect."""

from typing import Annotated, Any

import typer

import ridgedask as rd
from ridgedask.cli import flags
from ridgedask.cli.cluster import connected
from ridgedask.cli.fit import summary_as_dict
from ridgedask.cli.inputs import Opener, storage_options
from ridgedask.cli.printing import on_one_line, progress_for, show
from ridgedask.errors import InputError
from ridgedask.units import quoted

FORMATS = ".csv, .tsv, .parquet, .npy, .zarr or .nc"
Output = Annotated[str, typer.Option("--output", "-o", metavar="OUT", help=f"A {FORMATS}.")]
MOST_INTERCEPTS = 50


def predict(
    context: typer.Context,
    model: flags.Model,
    x: flags.Features,
    output: Output,
    scores: Annotated[bool, typer.Option("--scores", help="Write a classifier's decision values.")] = False,
    std: Annotated[bool, typer.Option("--std", help="Write the predictions' standard deviations too.")] = False,
    no_fixed_effects: Annotated[
        bool, typer.Option("--no-fixed-effects", help="Leave out the intercept and the covariates: breeding values.")
    ] = False,
    grid: flags.Grid = False,
    id_name: flags.IdName = None,
    rows: flags.Rows = None,
    covariates: flags.Covariates = None,
    lags: flags.Lags = None,
    groups: flags.Groups = None,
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
    missing_chunks: flags.MissingChunks = "warn",
    storage_option: flags.StorageOption = None,
    band: flags.Band = None,
    part: flags.Part = None,
    memory_limit: flags.MemoryLimit = None,
    scheduler: flags.Scheduler = None,
    scheduler_file: flags.SchedulerFile = None,
    workers: flags.Workers = None,
    as_json: flags.Json = False,
    quiet: flags.Quiet = False,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write a model's predictions for X."""
    from ridgedask.cli.data import open_data
    from ridgedask.cli.writing import Destination, refuse_writing_to_inputs
    from ridgedask.estimators.predicting import for_each_class, streamed

    opener = Opener.of(context.params)
    refuse_writing_to_inputs(context.params, output)
    destination, asked = Destination(output, overwrite, opener.options, grid), [*filter(None, [id_name]), *(keep or ())]
    destination.check([name for text in asked for name in (text, *text.split(","))])
    estimator = opener.model(model).set_params(memory_limit=memory_limit, progress=progress_for(quiet))
    if scores and not hasattr(estimator, "classes_"):
        raise InputError("--scores gives a classifier's decision values, but this model is a regression.")
    if part is not None and part not in (names := _band_names(estimator, "--part")):
        raise InputError(f"The model has no band {part!r}. Its bands are {quoted(names)}.")
    if (std or no_fixed_effects) and not isinstance(estimator, rd.Ridge):
        flag = "--std" if std else "--no-fixed-effects"
        raise InputError(f"{flag} needs a model that was fitted without --cv, --classify and --kernel.")
    with connected(scheduler, scheduler_file, workers):
        reading = estimator._without_fixed_effects() if no_fixed_effects and covariates is None else estimator
        data = open_data(opener, x, None, reading, needs_y=False)
        estimator, rows_of_x = estimator._without_fixed_effects_for(data.x) if no_fixed_effects else (estimator, data.x)
        if part is not None:
            estimator, rows_of_x = estimator._part(data.x, names.index(part))
        finish = for_each_class if scores else None
        with estimator._streamed_with_std(rows_of_x) if std else streamed(estimator, rows_of_x, finish) as found:
            destination.predictions(estimator, found, data.kept, scores, std)
    facts, text = _written("predictions", found.shape, output)
    show(as_json, facts, None if quiet else text)


def _band_names(estimator: Any, flag: str) -> list[str]:
    if not hasattr(estimator, "band_names_"):
        raise InputError(f"{flag} needs a banded model, which `fit` makes with --band or --bands.")
    return [*map(str, estimator.band_names_)]


def _written(what: str, shape: tuple[int, ...], output: str) -> tuple[dict[str, Any], str]:
    from ridgedask.sources.failures import redacted

    name = redacted(output)
    return {"output": name, "shape": shape}, f"Wrote {what} of shape {shape} to {on_one_line(name)}"


def score(
    context: typer.Context,
    model: flags.Model,
    x: flags.Features,
    y: flags.Targets = None,
    scoring: Annotated[
        flags.Text, typer.Option(metavar="NAME", help=f"A score, {flags.SCORINGS}.", show_default="r2 or accuracy")
    ] = None,
    per_target: Annotated[
        bool, typer.Option("--per-target", help="Give each target's name or number, and score.")
    ] = False,
    output: Annotated[
        flags.Text, typer.Option("--output", "-o", metavar="OUT", help=f"With --per-target, a {FORMATS}.")
    ] = None,
    grid: flags.Grid = False,
    id_name: flags.IdName = None,
    rows: flags.Rows = None,
    weights: flags.Weights = None,
    covariates: flags.Covariates = None,
    lags: flags.Lags = None,
    groups: flags.Groups = None,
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
    band: flags.Band = None,
    split: flags.Split = False,
    plot: flags.SharesPlot = None,
    memory_limit: flags.MemoryLimit = None,
    scheduler: flags.Scheduler = None,
    scheduler_file: flags.SchedulerFile = None,
    workers: flags.Workers = None,
    as_json: flags.Json = False,
    quiet: flags.Quiet = False,
    overwrite: flags.Overwrite = False,
) -> None:
    """Score a model on X and Y."""
    from ridgedask.cli.data import open_data
    from ridgedask.cli.writing import Destination, refuse_writing_to_inputs, scored_names
    from ridgedask.methods.predict import mean_score
    from ridgedask.reporting.plots import check_plot, save_plot, shares_figure
    from ridgedask.reporting.sheet import json_number

    opener = Opener.of(context.params)
    refuse_writing_to_inputs(context.params, output, plot)
    if plot is not None:
        if not split:
            raise InputError("--plot draws the bands' shares of R², so it needs --split.")
        check_plot(plot, overwrite)
    destination = None if output is None else Destination(output, overwrite, opener.options, grid)
    if destination and not per_target:
        raise InputError("-o holds a score for each target, so it needs --per-target.")
    if grid and not destination:
        raise InputError("--grid needs --per-target and -o.")
    estimator = opener.model(model).set_params(memory_limit=memory_limit, progress=progress_for(quiet))
    names = _band_names(estimator, "--split") if split else []
    if destination:
        destination.check([], ["target", *(f"share_{each}" for each in names)] if split else ())
    with connected(scheduler, scheduler_file, workers):
        data = open_data(opener, x, y, estimator)
        options = {"per_target": True, "split": True} if split else {"per_target": per_target}
        scores = estimator.score(data.x, data.y, data.weights, scoring=scoring, **options)
    if split:
        if destination:
            destination.per_band(estimator, scores, "share")
        if plot is not None:
            save_plot(shares_figure(names, scores), plot)
        return show(
            as_json, *_shares(names, scores, scored_names(estimator, scores.shape[1]), per_target and not destination)
        )
    mean = mean_score(scores)
    facts, text = {"scoring": scoring or estimator._default_scoring, "score": json_number(mean)}, str(mean)
    if destination:
        destination.per_target(estimator, scores, "score")
    elif per_target:
        facts["per_target"] = [json_number(each) for each in scores]
        labels = map(on_one_line, scored_names(estimator, len(scores)) or range(len(scores)))
        text = "\n".join(f"{label}\t{each}" for label, each in zip(labels, scores.tolist(), strict=True))
    show(as_json, facts, text)


def _shares(bands: list[str], shares: Any, targets: list[str] | None, per_target: bool) -> tuple[dict[str, Any], str]:
    """As JSON, and as a line for each band, or with `per_target` for each target under a line of headings."""
    from ridgedask.methods.predict import mean_score
    from ridgedask.reporting.sheet import json_number

    means = dict(zip(bands, map(mean_score, shares), strict=True))
    facts: dict[str, Any] = {"scoring": "r2", "shares": {name: json_number(each) for name, each in means.items()}}
    lines: list[Any] = [*means.items()]
    if per_target:
        facts["per_target"] = {name: [*map(json_number, each)] for name, each in zip(bands, shares, strict=True)}
        lines = [("target", *bands), *zip(targets or range(shares.shape[1]), *shares.tolist(), strict=True)]
    return facts, "\n".join("\t".join(map(on_one_line, line)) for line in lines)


def coef(
    context: typer.Context,
    model: flags.Model,
    output: Output,
    intercept: Annotated[bool, typer.Option("--intercept", help="Write the intercept too.")] = False,
    storage_option: flags.StorageOption = None,
    memory_limit: flags.MemoryLimit = None,
    as_json: flags.Json = False,
    quiet: flags.Quiet = False,
    overwrite: flags.Overwrite = False,
) -> None:
    """Write a model's coefficients, with the names of their features and targets."""
    from ridgedask.cli.writing import Destination, refuse_writing_to_inputs
    from ridgedask.estimators.coefficients import target_headings
    from ridgedask.reporting.sheet import json_number

    opener = Opener.of(context.params)
    refuse_writing_to_inputs(context.params, output)
    estimator = opener.model(model).set_params(memory_limit=memory_limit)
    shape, values = estimator._coef().shape, estimator._model().linear.intercept
    Destination(output, overwrite, opener.options, grid=True).coefficients(estimator, values if intercept else None)
    facts, text = _written("coefficients", shape, output)
    facts["intercept"] = [*map(json_number, values)] if len(shape) > 1 else json_number(values[0])
    if len(values) > MOST_INTERCEPTS:
        text += f"\nThere are {len(values):,} intercepts, which --json prints and --intercept writes."
    else:
        names = [f" of {on_one_line(each)}" * (len(values) > 1) for each in target_headings(estimator)]
        text += "".join(f"\nintercept{name}: {value}" for name, value in zip(names, values.tolist(), strict=True))
    show(as_json, facts, None if quiet else text)


def inspect(
    context: typer.Context,
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A saved model or summary.")],
    plot: Annotated[
        flags.Text, typer.Option(metavar="FILE", help="Draw how the search went: .png, .svg or .pdf.")
    ] = None,
    alphas: Annotated[flags.Text, typer.Option(metavar="OUT", help=f"Write each target's alpha: {FORMATS}.")] = None,
    scores: Annotated[
        flags.Text, typer.Option(metavar="OUT", help="Write each target's validation score, after --alpha-per-target.")
    ] = None,
    fold_scores: Annotated[flags.Text, typer.Option(metavar="OUT", help="Write each fold's scores.")] = None,
    cv_results: Annotated[
        flags.Text, typer.Option(metavar="OUT", help="Write each row's leave-one-out result, after --store-cv-results.")
    ] = None,
    storage_option: flags.StorageOption = None,
    as_json: flags.Json = False,
    overwrite: flags.Overwrite = False,
) -> None:
    """Show what a saved model or summary holds."""
    from ridgedask.cli.writing import refuse_writing_to_inputs, write_chosen, write_details
    from ridgedask.reporting.models import model_as_dict, model_as_text
    from ridgedask.sources.failures import redacted

    outputs = {"alphas": alphas, "scores": scores, "fold scores": fold_scores, "leave-one-out results": cv_results}
    refuse_writing_to_inputs(context.params, plot, *outputs.values())
    loaded = rd.load(model, storage_options=storage_options(storage_option))
    if alphas is not None or scores is not None:
        write_chosen(loaded, {"alpha": alphas, "score": scores}, overwrite, storage_options(storage_option))
    for name, location in (("fold_scores", fold_scores), ("cv_results", cv_results)):
        if location is not None:
            write_details(loaded, name, location, overwrite, storage_options(storage_option))
    if plot is not None:
        from ridgedask.reporting.plots import save_validation_plot

        save_validation_plot(loaded, plot, overwrite)
    if isinstance(loaded, rd.Summary):
        return show(as_json, summary_as_dict(loaded), repr(loaded))
    written = [f"Wrote the {what} to {on_one_line(redacted(each))}" for what, each in outputs.items() if each]
    show(as_json, model_as_dict(loaded), "\n".join(written) or model_as_text(loaded))
