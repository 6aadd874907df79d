"""The work between two passes, as calls that can run in the client or on the workers."""

import pickle
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

import ridgedask
from ridgedask.graphs.base import Executor
from ridgedask.graphs.tasks import check_version, taking_turns
from ridgedask.keys import checkpoint_key
from ridgedask.linalg.threads import blas_threads
from ridgedask.planning.spread import Spread
from ridgedask.sources.base import Graph
from ridgedask.sources.dask.internals import add_for_any_worker


class Call:
    """`function(*arguments)`, not yet computed. The function is pure, and has a `checkpoint_key`.

    An argument may itself be a call. That one is computed once, for the first call that needs it, and its result
    stays where it was computed for as long as the object is kept. A checkpoint notes the call's digest in `key`.
    The keywords in `for_speed` change no result beyond rounding, so the digest leaves them out.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any, **for_speed: Any) -> None:
        self.function, self.arguments, self._for_speed, self.key = function, arguments, for_speed, ""

    def start(self, spread: Spread, executor: Executor) -> Any:
        """The result, or on the workers a handle for it. The arguments are let go, to free their memory."""
        if hasattr(self, "arguments"):
            arguments = [each.start(spread, executor) if isinstance(each, Call) else each for each in self.arguments]
            if spread.on_workers:
                graph, pace = Graph(), (spread.concurrency, spread.blas_threads)
                run = partial(_run, **self._for_speed)
                task = add_for_any_worker(graph, "call", run, ridgedask.__version__, pace, self.function, *arguments)
                (self._result,) = executor.submit(graph, [task], spread, None).handles
            else:
                # NumPy and SciPy each have a BLAS, whose idle threads spin and hold up the other's small calls.
                with blas_threads(1) if spread.is_small else nullcontext():
                    self._result = self.function(*arguments, **self._for_speed)
            del self.arguments
        return self._result


@checkpoint_key("shared")
def _itself(value: Any) -> Any:
    return value


def shared(value: Any) -> Call:
    """An argument that several calls take, and that is sent to the cluster once."""
    return Call(_itself, value)


def _run(version: str, pace: tuple[int, int], function: Callable[..., Any], *arguments: Any, **for_speed: Any) -> Any:
    check_version(version)
    with taking_turns(*pace):
        return function(*_repacked(arguments), **for_speed)


def _repacked(value: Any) -> Any:
    """A copy that is laid out alike whether or not the value came from another worker, and so rounds alike.

    Travel packs strided arrays, and may leave any unaligned. Only such arrays are copied, and the rest are shared.
    """
    buffers: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    views = (np.frombuffer(each.raw(), np.uint8) for each in buffers)
    return pickle.loads(rest, buffers=[each.copy() if each.ctypes.data % 8 else each for each in views])
