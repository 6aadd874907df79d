"""Run `ridgedask fit` here, on workers that dask-jobqueue asks of SLURM as the work calls for them."""

import argparse
import signal
import socket
import subprocess
import sys

import dask
from dask_jobqueue import SLURMCluster

parser = argparse.ArgumentParser(
    description=__doc__,
    epilog="Every other argument goes to `ridgedask fit`.",
    formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    allow_abbrev=False,
)
parser.add_argument("--max-jobs", type=int, default=10, help="the most workers at once, each in its own job")
parser.add_argument("--job-cores", type=int, default=8, help="each worker's threads")
parser.add_argument("--job-memory", default="16GiB", help="each worker's memory")
parser.add_argument("--job-time", default="04:00:00", help="each job's time limit")


def main() -> int:
    options, fit_arguments = parser.parse_known_args()
    if not fit_arguments:
        parser.error("give the arguments of `ridgedask fit`: X Y -o MODEL")
    if not dask.config.get("distributed.comm.require-encryption"):
        parser.error("DASK_CONFIG must name the dask.yaml that deploy/make-tls.sh wrote")
    # SIGTERM must cancel the jobs, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    with SLURMCluster(
        job_name="ridgedask-worker",
        cores=options.job_cores,
        memory=options.job_memory,
        walltime=options.job_time,
        # Otherwise a job is split into several workers, each with a part of its memory.
        processes=1,
        protocol="tls",
        scheduler_options={"host": socket.gethostname(), "dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    ) as cluster:
        # One worker stays, to hold the results of a pass while this host solves.
        cluster.adapt(minimum_jobs=1, maximum_jobs=options.max_jobs)
        print("Waiting for SLURM to start the first worker.", file=sys.stderr)
        cluster.wait_for_workers(1)
        command = [sys.executable, "-m", "ridgedask", "fit", "--scheduler", cluster.scheduler_address]
        with subprocess.Popen([*command, *fit_arguments]) as fit:
            try:
                return fit.wait()
            except KeyboardInterrupt:
                fit.terminate()
                return fit.wait()


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
