"""A scheduler and workers as processes of their own, on loopback, so that each can be measured."""

import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager

from distributed import Client


@contextmanager
def separate_cluster(workers, memory_limit):
    """The client, and the process ids of the scheduler and then of the workers."""
    with tempfile.TemporaryDirectory(prefix="ridgedask-benchmark-") as folder, ExitStack() as stack:
        file = f"{folder}/scheduler.json"
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        worker = [
            "worker",
            "--nthreads",
            "1",
            "--no-nanny",
            "--memory-limit",
            memory_limit,
            "--local-directory",
            folder,
        ]
        pids = []
        for command in [["scheduler", "--port", "0"], *[worker] * workers]:
            arguments = [sys.executable, "-m", "dask", *command, *loopback, "--scheduler-file", file]
            process = stack.enter_context(subprocess.Popen(arguments, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            pids.append(process.pid)
        with Client(scheduler_file=file) as client:
            client.wait_for_workers(workers, timeout=120)
            for run in (client.run, client.run_on_scheduler):
                run(lambda: __import__("ridgedask.methods.linear") and None)
            yield client, pids
