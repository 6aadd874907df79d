"""Keep the fetches of a remote store in flight while earlier chunks are decoded and used."""

import asyncio
from collections.abc import AsyncGenerator
from concurrent.futures import Future
from typing import Any

from zarr.core.sync import _get_loop

from ridgedask.sources.boxes import Index
from ridgedask.sources.chunks import Chunks

MOST_IN_FLIGHT, MOST_BYTES_IN_FLIGHT = 64, 128 * 2**20
Pending = dict[Index, Future[Any]]


def depth_for(box_bytes: int, chunk_bytes: int) -> int:
    """How many chunks to fetch besides the one in use: no more than the box itself takes.

    A plan that is short of memory asks for smaller boxes, and so has fewer reads in flight.
    """
    return min(min(box_bytes, MOST_BYTES_IN_FLIGHT) // max(chunk_bytes, 1), MOST_IN_FLIGHT)


async def fetched(
    chunks: Chunks, wanted: list[Index], ahead: list[Index], depth: int, pending: Pending
) -> AsyncGenerator[tuple[Index, Any], None]:
    """The stored bytes of each wanted chunk. `pending` brings fetches that have begun, and keeps those of `ahead`."""
    order = [*wanted, *ahead[:depth]]
    for stale in pending.keys() - set(order):
        del pending[stale]
    for position, index in enumerate(wanted):
        # On Python 3.14 the loop keeps a chunk that had already arrived until its next turn.
        await asyncio.sleep(0)
        for upcoming in order[position : position + depth + 1]:
            if upcoming not in pending:
                # A remote store's connections belong to zarr's own event loop.
                pending[upcoming] = asyncio.run_coroutine_threadsafe(chunks.fetch_one(upcoming), _get_loop())
        yield index, await asyncio.wrap_future(pending.pop(index))
