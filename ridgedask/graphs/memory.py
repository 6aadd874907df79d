"""How much memory a process offers to a plan."""

import sys

import psutil
from distributed.system import MEMORY_LIMIT

from ridgedask.sources.client import calling_worker

# A worker starts to spill at this share of its limit, and its interpreter takes about this much.
WORKER_SHARE, INTERPRETER_BYTES = 0.7, 160 * 2**20


def offered_by_worker(worker_limit: int) -> int:
    return int(max(WORKER_SHARE * worker_limit - INTERPRETER_BYTES, 0.1 * worker_limit))


def offered_under_ulimits() -> list[int]:
    """Half of what `ulimit -v` and `ulimit -d` leave, for each that is set.

    They also count address space that is never used, such as the stacks and buffers of threads.
    """
    if sys.platform != "linux":  # Other systems lack these limits, or do not hold allocations to them.
        return []
    process = psutil.Process()
    used = process.memory_info()
    limits = (process.rlimit(psutil.RLIMIT_AS)[0], used.vms), (process.rlimit(psutil.RLIMIT_DATA)[0], used.data)
    return [max(limit - size, 0) // 2 for limit, size in limits if limit != psutil.RLIM_INFINITY]


def default_limit() -> int:
    """The limit of the calling process, which is a worker if the caller is a Dask task."""
    offers = [MEMORY_LIMIT // 2, *offered_under_ulimits()]
    if (worker := calling_worker()) and worker.memory_manager.memory_limit:
        offers.append(offered_by_worker(worker.memory_manager.memory_limit))
    return min(offers)
