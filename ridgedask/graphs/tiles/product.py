"""Z Zᵀ as stored tiles, accumulated a slab of Z's columns at a time."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from ridgedask.graphs.executors import Batch
from ridgedask.graphs.tiles.homes import Home, later
from ridgedask.graphs.tiles.matrix import TiledMatrix, triangle
from ridgedask.linalg import blas, tiles
from ridgedask.model import Array
from ridgedask.sources.base import Graph, Reader, Source
from ridgedask.sources.log import ReadLog

# The piece of Z in a slab and a row of tiles, from `later`.
Piece = Callable[[Graph, slice, int], Any]


def _read(reader: Reader, rows: slice, columns: slice) -> Array:
    return reader.read(rows, columns)


def read_window(source: Source, rows: slice, columns: slice, graph: Graph) -> Any:
    return later(_read, source.window(rows, columns, graph), rows, columns)


def with_the_rest(parts: list[tuple[int, Array]], home: Home) -> list[tuple[int, Array]]:
    """The `parts` from `kept_within`, and then the other intervals, of which nothing is kept."""
    others = sorted(set(range(len(home.edges) - 1)) - {index for index, _ in parts})
    return [*parts, *((index, np.empty(0, np.intp)) for index in others)]


def tiled_product(
    home: Home, edges: Array, slabs: list[slice], piece: Piece, line_bytes: int
) -> tuple[TiledMatrix, ReadLog]:
    """Each slab is a wave, whose pieces are read once. `line_bytes` of X stand behind a column of Z.

    Also gives the log of that reading. It is whole, since a piece is also read for each of the home's rows of tiles
    that `edges` leave out. Those come last.
    """
    count, pairs = len(home.edges) - 1, triangle(len(edges) - 1)
    previous, log = Batch([None] * len(pairs), lambda: None), ReadLog()

    def wait(batch: Batch) -> None:
        """Its handles are the tiles, and then the logs of its pieces."""
        batch.wait()
        for each in home.fetch(batch.handles[len(pairs) :]):
            log.update(each)

    for slab in slabs:
        graph, outputs = Graph(), []
        pieces = [home.add(graph, "piece", piece(graph, slab, i), with_log=True) for i in range(count)]
        for (i, j), total in zip(pairs, previous.handles, strict=False):
            work = later(tiles.plus_product, home.in_place, 1.0, total, pieces[i], pieces[j] if i > j else None)
            work = later(blas.mirror, work) if i == j and slab == slabs[-1] else work
            outputs.append(
                home.add(graph, "accumulate", work, size=(slab.stop - slab.start) * line_bytes // len(pairs))
            )
        # A wave goes out before the last one is awaited, so that no worker idles between them.
        batch = home.submit(graph, [*outputs, *(graph.add("log", attrgetter("log"), each) for each in pieces)])
        wait(previous)
        previous = batch
    wait(previous)
    return TiledMatrix.stored(home, edges, dict(zip(pairs, previous.handles, strict=False))), log
