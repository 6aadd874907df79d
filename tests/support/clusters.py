"""Real worker processes, on loopback alone."""

import logging

import zarr
from distributed import LocalCluster


def local_cluster(workers, threads=1, processes=True):
    sizes = {"n_workers": workers, "threads_per_worker": threads, "memory_limit": "1GiB"}
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    place = {"host": "127.0.0.1", "protocol": "tcp://", "processes": processes}
    return LocalCluster(silence_logs=logging.CRITICAL, **place, **sizes, **quiet)


def endless(folder):
    """The command's arguments for hours of work, on chunks that were never written."""
    for name, width in (("X", 256), ("y", 1)):
        zarr.create_array(folder / name, shape=(10**9, width), chunks=(2**14, width), dtype="f4")
    return [str(folder / "X"), str(folder / "y"), "--missing-chunks", "fill"]
