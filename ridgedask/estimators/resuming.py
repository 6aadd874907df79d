"""`checkpoint=`: what identifies a fit, and which fits can be resumed."""

import os
from typing import Any

from ridgedask.errors import InputError, InputTypeError, RidgeDaskWarning, warn
from ridgedask.fitting.resuming.checkpoint import resume_from
from ridgedask.fitting.resuming.digests import digest_of
from ridgedask.graphs.runner import Runner
from ridgedask.planning.kernel_ridge import KernelSchedule
from ridgedask.planning.schedule import Schedule
from ridgedask.sources.base import Source
from ridgedask.sources.dataset import Dataset
from ridgedask.storage.checkpoints import CheckpointFolder

# They change how a fit runs, and not what it finds.
RUN_OPTIONS = ("memory_limit", "progress")


def folder_for(checkpoint: Any) -> CheckpointFolder | None:
    if checkpoint is None or isinstance(checkpoint, CheckpointFolder):
        return checkpoint
    if not isinstance(checkpoint, str | os.PathLike) or not os.fspath(checkpoint):
        raise InputTypeError(f"checkpoint must be the path or URL of a folder, not {checkpoint!r}.")
    return CheckpointFolder(checkpoint)


def resume(
    folder: CheckpointFolder, estimator: Any, data: Dataset, groups: Source | None, schedule: Schedule, runner: Runner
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
