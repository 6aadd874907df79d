"""Set up, and always tear down, the machinery behind one call."""

import inspect
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ridgedask
from ridgedask.errors import MissingChunkWarning
from ridgedask.estimators.options import memory_bytes, progress_setting
from ridgedask.graphs.executors import choose_executor
from ridgedask.graphs.runner import Runner
from ridgedask.reporting.progress import choose_progress
from ridgedask.reporting.report import Effort
from ridgedask.sources.base import Source


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's own line."""
    frame, level, home = inspect.currentframe(), 1, os.path.dirname(ridgedask.__file__)
    while frame and (frame.f_code.co_filename.startswith(home) or frame.f_globals["__name__"] == "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def running(sources: list[Source], memory_limit: Any, progress: Any, send_rows: bool = False) -> Iterator[Runner]:
    """A runner for these sources, X first. Missing chunks are reported once, at the end."""
    executor = choose_executor(sources, memory_bytes(memory_limit), send_rows)
    runner = Runner(executor, choose_progress(progress_setting(progress)))
    try:
        yield runner
    finally:
        runner.close()
    for message in runner.log.messages():
        warn(message, MissingChunkWarning)


def effort_of(runner: Runner) -> Effort:
    reads = (sum(sweep.chunk_reads for sweep in runner.sweeps), sum(sweep.bytes_read for sweep in runner.sweeps))
    return Effort(len(runner.sweeps), *reads, runner.seconds)
