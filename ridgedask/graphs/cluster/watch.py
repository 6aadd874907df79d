"""Calls to the cluster that end, with an error, when its scheduler is lost."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from typing import Any, TypeVar

import dask
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker
from distributed.client import ClosedClientError, FutureCancelledError
from distributed.comm import CommClosedError

from ridgedask.errors import ClusterError, RidgeDaskError

T = TypeVar("T")
logger = logging.getLogger("ridgedask")
PING_SECONDS = 1.0
WAITING = "The Dask cluster has no workers, so ridgedask is waiting for one. Ctrl-C gives up."
LOST = "The Dask scheduler was lost ({}). Start it again, and rerun: a fit with a checkpoint resumes."


class Watch:
    """Dask notices a closed connection by itself, but waits for ever on a scheduler that is frozen."""

    def __init__(self, client: Client) -> None:
        self._client: Any = client
        self._has_workers = True
        self._ping: Future[Any] | None = None
        self._asked = 0.0

    def __call__(self, function: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        outcome: Future[T] = Future()

        def call() -> None:
            try:
                outcome.set_result(function(*arguments, **keywords))
            except BaseException as error:
                outcome.set_exception(error)

        self._check_connection()
        threading.Thread(target=call, name="ridgedask-cluster", daemon=True).start()
        while not wait([outcome], PING_SECONDS).done:
            self._check_connection()
            self._check_answers()
        try:
            return outcome.result()
        except KilledWorker as error:
            raise ClusterError(
                "Workers died again and again on one task, which usually means that they ran out of memory. "
                "Lower memory_limit, or give the workers more."
            ) from error
        except (CommClosedError, ClosedClientError) as error:
            raise ClusterError(LOST.format("the connection closed")) from error
        except (CancelledError, FutureCancelledError) as error:
            self._check_connection()
            reason = getattr(error, "reason", None) or "cancelled"
            raise ClusterError(f"The cluster gave up the work ({reason}). Check its logs.") from error
        except Exception as error:
            if not isinstance(error, RidgeDaskError):
                self._check_connection()
            raise

    def _check_connection(self) -> None:
        if self._client.status != "running":
            raise ClusterError(LOST.format("the connection closed"))

    async def _count_workers(self) -> int:
        return int((await self._client.scheduler.identity(n_workers=0))["n_workers"])

    def _check_answers(self) -> None:
        """The scheduler gets as long to answer as it gives its workers."""
        if self._ping is not None and not self._ping.done():
            patience = parse_timedelta(dask.config.get("distributed.scheduler.worker-ttl")) or 300
            if time.monotonic() - self._asked > patience:
                raise ClusterError(LOST.format(f"it has not answered for {patience:.0f} s"))
            return
        if self._ping is not None and not self._ping.cancelled() and self._ping.exception() is None:
            self.note_workers(self._ping.result())
        self._asked = time.monotonic()
        self._ping = asyncio.run_coroutine_threadsafe(self._count_workers(), self._client.loop.asyncio_loop)

    def note_workers(self, count: int) -> None:
        if self._has_workers and not count:
            logger.warning(WAITING)
        self._has_workers = bool(count)
