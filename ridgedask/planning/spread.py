"""Decide where the work between two passes runs, such as scoring the folds, and cut it into calls."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from ridgedask.planning.layout import USABLE, Resources, between, regular_edges
from ridgedask.planning.sweep import FLOPS, SECONDS_PER_SLOT
from ridgedask.units import counted, format_bytes

# An eigenbasis of side m takes about as long as this many times m³ flops.
EIGENBASIS_FLOPS = 14
# A call is long enough to hide the scheduler. Each thread gets many, so that none waits long for the last.
CALL_SECONDS, CALLS_PER_SLOT = 0.5, 16
# Bytes a second through the client and the scheduler. Work is sent only if it takes a few times longer than that.
SEND_RATE, LEAST_GAIN = 400e6, 3
# Shorter work on data in memory stays on local threads.
LEAST_REMOTE_SECONDS = 30
# Work that takes this long, in all or for each item, has a progress bar, and a checkpoint keeps its results.
LONG_SECONDS, LONG_ITEM_SECONDS = 5.0, 0.05
# What stays on a worker during a pass may take this share of its memory.
KEPT_SHARE = 0.3
# Fewer targets than this would leave BLAS far below its speed.
LEAST_WIDTH = 64
# For each call that is running, this many are on their way or wait to be fetched, counting itself.
IN_FLIGHT = 3


@dataclass(frozen=True)
class SpreadWork:
    """The same work for each of some `items`, such as folds, on a block of `targets`.

    An item takes `item_flops` once, and `target_flops` for each target. A running call on w targets holds
    `call_bytes(w)`, which includes a copy of its inputs. Any worker may come to hold all the block's shared inputs,
    `shared_bytes`. If the block is cut, or `has_later_blocks`, it may also hold what all the items prepare for their
    targets, `prepared_bytes`. The results are `result_bytes` in all.
    """

    name: str
    items: int
    targets: int
    item_flops: float
    target_flops: float
    call_bytes: Callable[[int], float]
    shared_bytes: float
    prepared_bytes: float = 0.0
    has_later_blocks: bool = False
    result_bytes: float = 0.0
    is_divisible: bool = True


@dataclass(frozen=True)
class Spread:
    """Calls that run in the client, one at a time, each with `client_threads` of its own, unless they are `on_workers`.

    There, a call takes up to `width` targets and `items_per_call` items, and each worker needs `peak_bytes`.
    Of those, it holds `kept_bytes` during the passes too.
    """

    name: str = ""
    is_long: bool = False
    note: str = ""
    on_workers: bool = False
    width: int = 0
    items_per_call: int = 0
    concurrency: int = 1
    blas_threads: int = 1
    in_flight: int = 1
    peak_bytes: int = 0
    kept_bytes: float = 0.0
    client_threads: int = 1
    # Whether the calls are so small that BLAS is faster on one thread.
    is_small: bool = False

    def pieces(self, targets: int) -> list[slice]:
        """The targets of a block that each call takes."""
        return between(regular_edges(targets, self.width or targets))

    def groups(self, items: int) -> list[slice]:
        """The items that each call takes, where items share work. Otherwise each may have calls of its own."""
        return between(regular_edges(items, self.items_per_call or items))


def dwarfs(flops: float, size: int) -> bool:
    """Whether this much work is worth sending `size` bytes of the user's memory to a cluster."""
    return flops / FLOPS >= max(LEAST_REMOTE_SECONDS, LEAST_GAIN**2 * size / SEND_RATE)


def plan_spread(resources: Resources, work: SpreadWork) -> Spread:
    """On the workers, if there are any, the work is worth sending, and they have room for it."""
    target_flops = work.targets * work.target_flops
    seconds = work.items * (work.item_flops + target_flops) / FLOPS
    is_long = seconds >= min(LONG_SECONDS, LONG_ITEM_SECONDS * work.items)
    here = Spread(work.name, is_long, client_threads=resources.client_threads, is_small=not is_long)
    if not resources.is_cluster:
        return here
    slots = resources.processes * resources.threads
    wanted = math.ceil(min(CALLS_PER_SLOT * slots, seconds / max(CALL_SECONDS, SECONDS_PER_SLOT * slots)))
    # Cutting the targets finer than this gains nothing, since each piece waits for its item's own work.
    most_pieces = max(int(target_flops // max(work.item_flops, 1)), 1) if work.is_divisible else 1
    width = math.ceil(work.targets / min(math.ceil(wanted / work.items), most_pieces))
    items_per_call = math.ceil(work.items / wanted)
    calls = math.ceil(work.items / items_per_call) * math.ceil(work.targets / width)
    staying = f"{work.name} stays in this process, since"
    if calls == 1 or seconds < LEAST_GAIN * (work.shared_bytes + work.result_bytes) / SEND_RATE:
        return replace(here, note=f"{staying} the workers would not be faster.")
    kept, usable = work.prepared_bytes * work.has_later_blocks, USABLE * resources.limit
    concurrency = min(resources.threads, math.ceil(calls / resources.processes))

    def peak() -> int:
        """The worker that is sent an input holds both the message and the value."""
        prepared = work.prepared_bytes if width < work.targets else kept
        return int(2 * work.shared_bytes + prepared + concurrency * work.call_bytes(width))

    while peak() > usable:
        if work.is_divisible and width >= 2 * LEAST_WIDTH:
            width = math.ceil(width / 2)
        elif concurrency > 1:
            concurrency -= 1
        else:
            break
    if (needed := max(peak(), kept / KEPT_SHARE)) > usable:
        return replace(here, note=f"{staying} a worker would need a limit of {format_bytes(needed / USABLE)}.")
    threads, in_flight = resources.threads // concurrency, IN_FLIGHT * concurrency * resources.processes
    pace = f"{concurrency} at a time in each, on {counted(threads, 'BLAS thread')}"
    note = f"{work.name} runs on the workers, in tasks of up to {counted(width, 'target')}, {pace}."
    return Spread(work.name, True, note, True, width, items_per_call, concurrency, threads, in_flight, peak(), kept)
