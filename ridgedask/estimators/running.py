"""One call of an estimator, from its problem to a result: the runner, the rule for gaps, and the checkpoint."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ridgedask.checkpoint.digests import digest_of
from ridgedask.checkpoint.ledger import resume_from
from ridgedask.checkpoint.store import CheckpointFolder
from ridgedask.errors import InputError, InputTypeError, RidgeDaskWarning, warn
from ridgedask.estimators.options import RUN_OPTIONS, memory_bytes, progress_setting
from ridgedask.graphs.executors import choose_executor
from ridgedask.graphs.runner import Runner
from ridgedask.linalg.missing import Gaps
from ridgedask.methods.base import Fit, FitSpec, Job, Method
from ridgedask.methods.driver import Selection, job_for, solve
from ridgedask.methods.kernel.schedule import KernelSchedule
from ridgedask.methods.missing.census import census_of_targets
from ridgedask.methods.missing.fits import ByParts
from ridgedask.methods.missing.parts import Rule, complete_data, complete_rows, placeholder, refuse_emptiness, subset
from ridgedask.methods.missing.schedule import schedule_with_gaps
from ridgedask.planning.schedule import Schedule
from ridgedask.reporting.progress import choose_progress
from ridgedask.reporting.report import Effort
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import Dataset
from ridgedask.sources.labels.schema import TableSchema
from ridgedask.sources.views.rows import Mask

if TYPE_CHECKING:
    from ridgedask.estimators.base import Estimator


@dataclass(frozen=True)
class FitProblem:
    """What an estimator asks for on some rows. A classifier's `data` has ±1 targets, and `attributes` its classes."""

    method: Method
    data: Dataset
    spec: FitSpec
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """`rows` have a part in the fit, and `form` is the one that it took. Gaps may change both from the plan's."""

    problem: FitProblem
    fit: Fit
    selection: Selection | None
    form: str
    rows: int
    gaps: Gaps | None = None


@dataclass(frozen=True)
class Prepared:
    """A fit that is checked and scheduled, and has read no chunk of X."""

    schedule: Schedule
    run: Callable[[], Outcome]


def prepared(problem: FitProblem, runner: Runner) -> Prepared:
    job = job_for(problem.method, problem.data, problem.spec, runner)
    return Prepared(job.schedule, partial(_run, problem, job))


def _run(problem: FitProblem, job: Job) -> Outcome:
    fit, selection = solve(problem.method, job)
    return Outcome(problem, fit, selection, fit.form or job.schedule.form, job.data.x.shape[0])


def prepared_with_gaps(
    pose: Callable[[Dataset, Mask | None], FitProblem], data: Dataset, rule: Rule, runner: Runner
) -> Prepared:
    """Classes, folds and landmarks depend on the rows that are kept, so `pose(those rows, their mask)` comes after."""
    # The plan depends on the rows that have a label, and on how many sets of rows the targets have.
    is_needed = rule.is_labelled or (not rule.drops_rows and data.y.shape[1] > 1)
    targets, mask = census_of_targets(data.y, runner, rule.drops_rows) if is_needed else None, None
    if targets and rule.is_labelled:
        labelled = complete_rows(targets, data.x.shape[0])
        mask = None if labelled.all() or not labelled.any() else Mask(labelled)
    expected = pose(placeholder(subset(data, mask), rule), mask)
    job = job_for(expected.method, expected.data, expected.spec, runner)
    schedule = schedule_with_gaps(expected.method, job, data, rule, targets)

    def run() -> Outcome:
        found = complete_data(data, rule, runner, targets=targets)
        refuse_emptiness(found, rule)
        problem = pose(replace(found.data, x=found.parts[0].data.x), found.mask)
        if rule.is_labelled:
            found = replace(found, parts=[replace(found.parts[0], data=problem.data)])
        fit, selection = ByParts(problem.method, found, runner).solve(problem.spec, problem.data.y.shape[1])
        return Outcome(
            problem, fit, selection, fit.form or schedule.form, max(part.rows for part in found.parts), found.gaps
        )

    return Prepared(schedule, run)


@contextmanager
def running(sources: list[Source], memory_limit: Any, progress: Any, send_rows: bool = False) -> Iterator[Runner]:
    """A runner for these sources, X first. What the readers saw is reported once, at the end."""
    executor = choose_executor(sources, memory_bytes(memory_limit), send_rows)
    runner = Runner(executor, choose_progress(progress_setting(progress)))
    try:
        yield runner
    except InputError as error:
        _name_the_column(error, sources)
        raise
    finally:
        runner.close()
    for each in runner.log.warnings():
        warn(str(each), type(each))


def _name_the_column(error: InputError, sources: list[Source]) -> None:
    """Tasks know a column only by its position, which after one-hot encoding is not the user's."""
    cell = error.cell
    source = next(iter(sources[cell.role == "y" :]), None) if cell and cell.role in ("X", "y") else None
    if not cell or source is None:
        return
    schema, position, what = source.schema, cell.column or 0, ""
    names = schema.owner_names() if isinstance(schema, TableSchema) else schema and schema.column_names()
    if names and position < len(names) and (cell.column is not None or len(names) == 1):
        what = f": {'an empty cell or NaN' if cell.value == 'NaN' else cell.value} in {names[position]!r}"
    rule = ' To fit data with gaps, pass missing="drop" or "mean".' * (cell.value == "NaN")
    error.args = (f"{cell}{what}. {cell.remedy}{rule}",)


def effort_of(runner: Runner) -> Effort:
    reads = (sum(sweep.chunk_reads for sweep in runner.sweeps), sum(sweep.bytes_read for sweep in runner.sweeps))
    return Effort(len(runner.sweeps), *reads, runner.seconds, runner.y_bytes_read)


def folder_for(checkpoint: Any) -> CheckpointFolder | None:
    if checkpoint is None or isinstance(checkpoint, CheckpointFolder):
        return checkpoint
    if not isinstance(checkpoint, str | os.PathLike) or not os.fspath(checkpoint):
        raise InputTypeError(f"checkpoint must be the path or URL of a folder, not {checkpoint!r}.")
    return CheckpointFolder(checkpoint)


def resume(
    folder: CheckpointFolder,
    estimator: "Estimator",
    data: Dataset,
    groups: Source | None,
    schedule: Schedule,
    runner: Runner,
) -> None:
    if isinstance(schedule, KernelSchedule):
        raise InputError(
            "An exact kernel fit is one factorisation, with no pass that a checkpoint could keep. Leave the "
            "checkpoint out: on a cluster, the fit outlives lost workers by itself."
        )
    if schedule.tiling:
        warn("The checkpoint will not hold this fit's tiles, which are most of its work.", RidgeDaskWarning)
    defaults = estimator._own_class()().get_params()
    # Defaults are left out, so that a parameter that a later release adds changes no identity.
    options = {
        name: getattr(estimator, name)
        for name, default in defaults.items()
        if name not in RUN_OPTIONS and digest_of(getattr(estimator, name)) != digest_of(default)
    }
    inputs = {"X": data.x, "y": data.y, "sample_weight": data.weights, "groups": groups}
    given = {role: source for role, source in inputs.items() if source}
    resume_from(folder, options | {"estimator": estimator._own_class().__name__}, given, runner)
