"""A process that is killed at any step of a write, or finds the disk full, leaves the old output or the new one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import ridgedask as rd
from tests.support.command import run
from tests.support.reference import random_problem

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and file size limits")

# One import serves many attempts, each in a forked process that meets its fault at a later step.
ATTEMPTS = """
import gc, itertools, json, os, resource, shutil, signal, sys
import pyarrow.pandas_compat, pyarrow.parquet
import ridgedask.cli.data, ridgedask.estimators.loading, ridgedask.reporting.models, ridgedask.storage.outputs
from ridgedask.cli.main import main
import tests.support.command
# A command that is refused at once imports all that parsing needs.
assert tests.support.command.attempt("predict", "new", "x.npy", "-o", "x.npy").status == 1
gc.freeze()

def kill_at(step):
    steps = itertools.count()
    def watch(event, arguments):
        writes = event in ("os.rename", "os.remove") or (event == "open" and "w" in str(arguments[1]))
        if writes and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(watch)

def fill_at(step):
    resource.setrlimit(resource.RLIMIT_FSIZE, (200 * 3**step,) * 2)

for output, arguments in json.loads(sys.argv[1]).items():
    for fault in (kill_at, fill_at):
        for step in itertools.count():
            attempt = f"{fault.__name__}-{step}-{output}"
            (shutil.copytree if os.path.isdir(output) else shutil.copy)(output, attempt)
            if not os.fork():
                fault(step)
                sys.argv = ["ridgedask", *arguments, "-o", attempt, "--overwrite", "-q"]
                try:
                    main()
                except SystemExit as stopped:
                    os._exit(stopped.code)
            status = os.waitstatus_to_exitcode(os.wait()[1])
            print(output, attempt, status, flush=True)
            if not status:
                break
"""
READERS = {
    "model": lambda path: rd.load(path).coef_,
    "out.zarr": lambda path: zarr.open_array(path, mode="r")[...],
    "out.npy": np.load,
    "out.csv": lambda path: pd.read_csv(path).to_numpy(),
    "out.parquet": lambda path: pd.read_parquet(path).to_numpy(),
}


@pytest.mark.slow
def test_the_old_output_stays_until_the_new_one_is_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = random_problem(60, 3)
    np.save("x.npy", x), np.save("y.npy", y)
    rd.Ridge(50.0).fit(x, y).save("model"), rd.Ridge().fit(x, y).save("new")
    commands = {name: ["predict", "new", "x.npy"] for name in READERS} | {"model": ["fit", "x.npy", "y.npy"]}
    for name in list(READERS)[1:]:
        run("predict", "model", "x.npy", "-o", name)
    options = {"capture_output": True, "text": True, "env": os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}}
    done = subprocess.run([sys.executable, "-c", ATTEMPTS, json.dumps(commands)], **options)
    assert done.returncode == 0 and "Traceback" not in done.stderr and "File too large" in done.stderr, done.stderr
    attempts = [line.split() for line in done.stdout.splitlines()]
    for name, read in READERS.items():
        own = [(path, int(status)) for output, path, status in attempts if output == name]
        old, new = read(name), read(own[-1][0])
        assert {status for _, status in own} == {0, 1, -9} and not np.allclose(old, new)
        for path, status in own:
            allowed = {0: [new], 1: [old], -9: [old, new]}[status]
            assert any(np.array_equal(read(path), each) for each in allowed), path
        # What a kill left is no obstacle to the next write.
        for path, _ in own[:6:2]:
            run(*commands[name], "-o", path, "--overwrite", "-q")
            np.testing.assert_array_equal(read(path), new)
