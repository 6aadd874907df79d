"""Set up, and always tear down, the machinery behind one call."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ridgedask.errors import InputError, warn
from ridgedask.estimators.options import memory_bytes, progress_setting
from ridgedask.graphs.executors import choose_executor
from ridgedask.graphs.runner import Runner
from ridgedask.reporting.progress import choose_progress
from ridgedask.reporting.report import Effort
from ridgedask.sources.base import Source
from ridgedask.sources.labels.table import TableSchema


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
    found = re.match(r"(X|y) contains (NaN|infinity) at row \d+(?:, column (\d+))?( \(counting from 0\))?", str(error))
    source = next(iter(sources[found[1] == "y" :]), None) if found else None
    if not found or source is None or source.schema is None:
        return
    schema, position = source.schema, int(found[3] or 0)
    names = schema.owner_names() if isinstance(schema, TableSchema) else schema.column_names()
    if names and position < len(names) and (found[3] or len(names) == 1):
        what = "an empty cell or NaN" if found[2] == "NaN" else found[2]
        rule = ' To fit a table with gaps, pass missing="drop" or "mean".' * (
            found[2] == "NaN" and "missing" not in str(error)
        )
        error.args = (f"{found[0]}: {what} in {names[position]!r}{str(error)[found.end() :]}{rule}",)


def effort_of(runner: Runner) -> Effort:
    reads = (sum(sweep.chunk_reads for sweep in runner.sweeps), sum(sweep.bytes_read for sweep in runner.sweeps))
    return Effort(len(runner.sweeps), *reads, runner.seconds, runner.y_bytes_read)
