"""The entry point. It imports nothing heavy, so that `--help` answers at once."""

import io
import signal
import sys
import warnings
from functools import cache, partial
from typing import Annotated

import typer

import ridgedask as rd
from ridgedask.cli import fit, flags, use
from ridgedask.cli.cluster import connected
from ridgedask.cli.printing import progress_for, show, tell

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(rd.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Exact ridge regression on data larger than memory."""


@app.command()
def demo(workers: flags.Workers = None, as_json: flags.Json = False, quiet: flags.Quiet = False) -> None:
    """Write a store larger than its memory limit, fit it, and check the answer."""
    from ridgedask.cli.demo import run_demo

    with connected(None, None, workers):
        facts = run_demo(progress_for(quiet), (lambda _: None) if quiet or as_json else print)
    show(as_json, facts, None)


app.command("plan", help="Show what `fit` would do, without reading X.")(fit.fit)
app.command("fit", help="Fit a model and save it.")(fit.fit)
for _command in (fit.summarize, use.predict, use.score, use.coef, use.inspect):
    app.command()(_command)


def main() -> None:
    # Python's own filter shows a warning again if it comes from another line, or if any filter has changed since.
    warn_once = cache(partial(tell, "warning"))
    warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
    # What the terminal cannot encode is escaped, as it is on stderr.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # A batch scheduler's SIGTERM cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="ridgedask")
    except rd.RidgeDaskError as error:
        tell("error", error)
        sys.exit(1)
    except MemoryError:
        tell("error", "The machine ran out of memory. Lower memory_limit.")
        sys.exit(1)
