"""The command, run in this process, since a new one takes seconds to start."""

import io
import json
import signal
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from unittest import mock

import typer.main

from ridgedask.cli.main import app, main

# Building the parser takes longer than a small fit.
typer.main.get_command = cache(typer.main.get_command)
typer.main.get_command(app)


@dataclass
class Outcome:
    status: int
    out: str
    error: str


def attempt(*arguments):
    out, error, handler = io.StringIO(), io.StringIO(), signal.getsignal(signal.SIGTERM)
    typed = mock.patch.object(sys, "argv", ["ridgedask", *map(str, arguments)])
    with typed, redirect_stdout(out), redirect_stderr(error), warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        try:
            main()
        except SystemExit as stopped:
            return Outcome(stopped.code, out.getvalue(), error.getvalue())
        finally:
            signal.signal(signal.SIGTERM, handler)


def run(*arguments):
    """What a command that must succeed, with no warning, prints."""
    outcome = attempt(*arguments)
    assert (outcome.status, outcome.error) == (0, ""), outcome.error
    return outcome.out


def facts(*arguments):
    return json.loads(run(*arguments, "--json"))
