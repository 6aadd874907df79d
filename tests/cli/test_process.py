"""What only a process of its own can show."""

import json
import os
import re
import select
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
import zarr

import ridgedask as rd
from tests.support.checks import assert_exact

COMMAND = [sys.executable, "-m", "ridgedask"]


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    assert all(name in done.stdout for name in ("demo", "plan", "fit", "predict", "score", "inspect"))
    assert not re.search(r"\| +(sklearn|dask|zarr|scipy|numpy)$", done.stderr, re.MULTILINE)


@pytest.mark.cluster
def test_local_workers(data):
    done = subprocess.run([*COMMAND, "fit", "X", "y", "-o", "m", "--workers", "2", "--json"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert "2 workers" in json.loads(done.stdout)["plan"]["runs_on"]
    assert_exact(rd.load("m"), *data)


def read_until(terminal, pattern):
    """What the terminal shows, up to `pattern` or until it closes."""
    shown = b""
    with suppress(OSError):
        while not re.search(pattern, shown) and select.select([terminal], [], [], 120)[0]:
            if not (more := os.read(terminal, 65536)):
                break
            shown += more
    return shown.decode(errors="replace")


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("where", [[], ["--workers", "1"]], ids=["threads", "cluster"])
def test_the_bar_shows_on_a_terminal_and_ctrl_c_stops_cleanly(where, tmp_path):
    # Chunks that were never written make hours of work out of no data.
    for name, width in (("X", 256), ("y", 1)):
        zarr.create_array(tmp_path / name, shape=(10**9, width), chunks=(2**14, width), dtype="f4")
    terminal, its_end = os.openpty()
    process = subprocess.Popen(
        [*COMMAND, "fit", "X", "y", "-o", "m", "--missing-chunks", "fill", *where],
        cwd=tmp_path,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120"},
        stderr=its_end,
        start_new_session=True,
        # A shell's background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(its_end)
    try:
        shown = read_until(terminal, rb"B/s.*\d:\d\d:\d\d")
        assert re.search(r"Pass 1.*GiB.*B/s.*\d:\d\d:\d\d", shown), shown
        children = psutil.Process(process.pid).children(recursive=True)
        # A terminal sends Ctrl-C to the workers too.
        os.killpg(process.pid, signal.SIGINT)
        shown = read_until(terminal, rb"(?!)")
        assert process.wait(60) == 130
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        os.close(terminal)
    assert "Traceback" not in shown and "\x1b[?25h" in shown, shown
    assert bool(children) == bool(where) and sorted(os.listdir(tmp_path)) == ["X", "y"]
