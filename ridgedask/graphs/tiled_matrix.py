"""A symmetric matrix that no process holds: how it is formed, applied and factorised where its tiles live."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np

from ridgedask.errors import SingularError
from ridgedask.graphs.base import Batch
from ridgedask.graphs.tile_stores import TileStore, later
from ridgedask.linalg import blas, tiles
from ridgedask.linalg.factors import Factor, probes
from ridgedask.model import Array
from ridgedask.planning.layout import between
from ridgedask.sources.base import Graph, Reader, Source
from ridgedask.sources.log import ReadLog

# Tile (i, j), for i >= j, as an argument of a task in the graph: a handle, or from `later`.
TileAt = Callable[[Graph, int, int], Any]
# The piece of Z in a strip and a row of tiles, from `later`.
Piece = Callable[[Graph, slice, int], Any]


def triangle(count: int) -> list[tuple[int, int]]:
    return [(i, j) for i in range(count) for j in range(i + 1)]


def kept_within(edges: Array, kept: Array) -> list[tuple[int, Array]]:
    """The number of each interval in which the mask `kept` holds anything, and those positions in it."""
    return [(index, np.flatnonzero(kept[span])) for index, span in enumerate(between(edges)) if kept[span].any()]


def edges_of(parts: list[tuple[int, Array]]) -> Array:
    return np.cumsum([0, *(len(positions) for _, positions in parts)])


@dataclass(frozen=True)
class TiledMatrix:
    """The tiles that `tile_at` gives, plus a constant. If `is_fresh`, each is made anew whenever it is used."""

    store: TileStore
    edges: Array
    tile_at: TileAt
    own_diagonal: Array
    is_fresh: bool
    constant: float = 0.0
    values = None

    @classmethod
    def of(cls, store: TileStore, edges: Array, tile_at: TileAt, is_fresh: bool) -> "TiledMatrix":
        graph = Graph()
        corners = [later(tiles.diagonal_of, tile_at(graph, i, i)) for i in range(len(edges) - 1)]
        diagonal = store.compute(graph, [store.add(graph, "diagonal", each, is_tile=False) for each in corners])
        return cls(store, edges, tile_at, np.concatenate(diagonal), is_fresh)

    @classmethod
    def stored(cls, store: TileStore, edges: Array, handles: dict[tuple[int, int], Any]) -> "TiledMatrix":
        return cls.of(store, edges, lambda graph, i, j: handles[i, j], False)

    @classmethod
    def computed(cls, store: TileStore, edges: Array, tile_at: TileAt, maker: TileStore) -> "TiledMatrix":
        """Compute the tiles and keep them. If `maker` is another store, they are fetched from it a row at a time."""
        handles, pairs = dict[tuple[int, int], Any](), triangle(len(edges) - 1)
        for wave in blas.spans(len(pairs), len(pairs) if maker is store else len(edges)):
            graph = Graph()
            found = maker.keep(graph, [maker.add(graph, "tile", tile_at(graph, *pair)) for pair in pairs[wave]])
            handles.update(zip(pairs[wave], found if maker is store else maker.fetch(found), strict=True))
        return cls.stored(store, edges, handles)

    def __len__(self) -> int:
        return int(self.edges[-1])

    def diagonal(self) -> Array:
        return self.own_diagonal + self.constant

    def restricted(self, kept: Array) -> "TiledMatrix":
        """The rows and columns in the mask `kept`. Nothing is computed."""
        if kept.all():
            return self
        parts = kept_within(self.edges, kept)

        def tile_at(graph: Graph, i: int, j: int) -> Any:
            return later(tiles.sub_tile, self.tile_at(graph, parts[i][0], parts[j][0]), parts[i][1], parts[j][1])

        return replace(
            self, edges=edges_of(parts), tile_at=tile_at, own_diagonal=self.own_diagonal[kept], is_fresh=True
        )

    def __matmul__(self, right: Array) -> Array:
        """For right (size, t). Each tile is visited once. Costs 2 size² t flops."""
        spans, product = between(self.edges), np.zeros(right.shape) + self.constant * right.sum(axis=0)
        parts, pairs = [self.store.place(np.ascontiguousarray(right[span])) for span in spans], triangle(len(spans))
        # The results of a wave take no more room than `right` twice over, or than one tile.
        for wave in blas.spans(len(pairs), max(len(spans), len(self) // len(spans) // (2 * right.shape[1]))):
            graph = Graph()
            work = [
                later(tiles.products, self.tile_at(graph, i, j), parts[j], parts[i] if i > j else None)
                for i, j in pairs[wave]
            ]
            found = self.store.compute(graph, [self.store.add(graph, "product", each, is_tile=False) for each in work])
            for pair, terms in zip(pairs[wave], found, strict=True):
                for index, term in zip(pair, terms, strict=False):
                    product[spans[index]] += term
        return product

    def factorise(self, ridge: Array) -> "TiledFactor":
        return TiledFactor(self, ridge)

    def gathered(self) -> Array:
        """The whole matrix, in this process."""
        spans, whole = between(self.edges), np.empty((len(self), len(self)), order="F")
        for i, j in triangle(len(spans)):
            graph = Graph()
            tile = later(tiles.with_ridge, self.tile_at(graph, i, j), self.is_fresh, self.constant, None)
            (whole[spans[i], spans[j]],) = self.store.compute(
                graph, [self.store.add(graph, "tile", tile, is_tile=False)]
            )
        return blas.mirror(whole)


class TiledFactor(Factor):
    """Of A = matrix + diag(ridge). Costs size³ / 3 flops, and each solve reads the factor twice.

    So one graph factorises and solves: `solution` is A⁻¹ right, for right (size, t). `response` is A⁻¹ applied to
    probes of the size of A's rounding errors, over eps, and gives the condition number.
    """

    def __init__(self, matrix: TiledMatrix, ridge: Array, right: Array | None = None) -> None:
        self._store, self._spans = matrix.store, between(matrix.edges)
        self.size = self.rank = len(matrix)
        if not (matrix.diagonal() + ridge > 0).all():
            raise SingularError(tiles.NOT_POSITIVE_DEFINITE)
        self.scales = np.sqrt(matrix.diagonal() + ridge)
        noise, graph = self.scales[:, None] * probes(self.size), Graph()
        self._lower: dict[tuple[int, int], Any] = {}
        self._add_factorisation(graph, matrix, ridge)
        right = noise if right is None else np.hstack([noise, right])
        solved = self._backward(graph, self._forward(graph, self._pieces(right)))
        squares = [
            later(tiles.scaled_squares, self._lower[i, 0], self.scales[span], not i)
            for i, span in enumerate(self._spans)
        ]
        small = solved + [self._store.add(graph, "norms", each, is_tile=False) for each in squares]
        self._store.progress.begin("Factorising", sum(graph.sizes.values()))
        handles = self._store.keep(graph, [*small, *self._lower.values()])
        self._lower, found = dict(zip(self._lower, handles[len(small) :], strict=True)), handles[: len(small)]
        found = self._store.fetch(found)
        self.response, self.solution = np.hsplit(np.hstack(found[: len(solved)]).T, [noise.shape[1]])
        # Lower bounds for the scaled matrix's norm, from columns of its factor, and for its inverse's.
        inverse_norm = blas.column_squares(self.scales[:, None] * self.response).sum() / np.vdot(noise, self.response)
        self.condition = max(float(np.sum(found[len(solved) :], axis=0).max() * inverse_norm), 1.0)

    def _add_factorisation(self, graph: Graph, matrix: TiledMatrix, ridge: Array) -> None:
        store, lower, spans = self._store, self._lower, self._spans
        for i, j in triangle(len(spans)):
            own_ridge = ridge[spans[i]] if i == j else None
            tile: Any = later(
                tiles.with_ridge, matrix.tile_at(graph, i, j), matrix.is_fresh, matrix.constant, own_ridge
            )
            for k in range(j):
                update = later(
                    tiles.plus_product, store.in_place, -1.0, tile, lower[i, k], lower[j, k] if i > j else None
                )
                tile = store.add(graph, "update", update)
            if i == j:
                finish = later(tiles.factorised, store.in_place, tile)
            else:
                finish = later(tiles.divided, store.in_place, True, tile, lower[j, j])
            size = 8 * (spans[i].stop - spans[i].start) * (spans[j].stop - spans[j].start)
            lower[i, j] = store.add(graph, "factor", finish, size=size)

    def _pieces(self, right: Array) -> list[Any]:
        return [self._store.place(np.array(right[span].T, dtype=np.float64, order="F")) for span in self._spans]

    def _forward(self, graph: Graph, row: list[Any], is_tile: bool = False) -> list[Any]:
        """row L⁻ᵀ, where `row` holds the last pieces, and those before them are zero. None is zero too."""
        store, solved = self._store, dict[int, Any]()
        for j, piece in enumerate(row, len(self._spans) - len(row)):
            for k, earlier in solved.items():
                work = later(tiles.plus_product, store.in_place, -1.0, piece, earlier, self._lower[j, k])
                piece = store.add(graph, "forward", work, is_tile)
            work = later(tiles.divided, store.in_place, True, piece, self._lower[j, j])
            solved[j] = store.add(graph, "forward", work, is_tile)
        return list(solved.values())

    def _backward(self, graph: Graph, row: list[Any]) -> list[Any]:
        """row L⁻¹. A piece of `row` may still be read by a forward step, so it is never changed."""
        store, solved = self._store, dict[int, Any]()
        for j, piece in reversed(list(enumerate(row))):
            for k, earlier in solved.items():
                work = later(tiles.plus_backward_product, piece, earlier, self._lower[k, j])
                piece = store.add(graph, "backward", work, is_tile=False)
            work = later(tiles.divided, False, False, piece, self._lower[j, j])
            solved[j] = store.add(graph, "backward", work, is_tile=False)
        return list(solved.values())[::-1]

    def _through(self, right: Array, *steps: Any) -> Array:
        if not right.shape[1]:
            return np.empty(right.shape)
        graph, row = Graph(), self._pieces(right)
        for step in steps:
            row = step(graph, row)
        return np.hstack(self._store.compute(graph, row)).T

    def whiten(self, right: Array) -> Array:
        return self._through(right, self._forward)

    def expand(self, whitened: Array) -> Array:
        return self._through(whitened, self._backward)

    def solve(self, right: Array) -> Array:
        return self._through(right, self._forward, self._backward)

    def inverse_diagonal(self) -> Array:
        """diag(A⁻¹), from one row of tiles of L⁻ᵀ at a time. Costs about size³ / 3 flops."""
        found = []
        for first, span in enumerate(self._spans):
            graph, row = Graph(), [later(np.eye, span.stop - span.start)] + [None] * (len(self._spans) - first - 1)
            squares = [later(tiles.row_squares, each) for each in self._forward(graph, row, is_tile=True)]
            outputs = [self._store.add(graph, "squares", each, is_tile=False) for each in squares]
            found.append(np.sum(self._store.compute(graph, outputs), axis=0))
        return np.concatenate(found)


def _read(reader: Reader, rows: slice, columns: slice) -> Array:
    return reader.read(rows, columns)


def read_window(source: Source, rows: slice, columns: slice, graph: Graph) -> Any:
    return later(_read, source.window(rows, columns, graph), rows, columns)


def with_the_rest(parts: list[tuple[int, Array]], store: TileStore) -> list[tuple[int, Array]]:
    """The `parts` from `kept_within`, and then the other intervals, of which nothing is kept."""
    others = sorted(set(range(len(store.edges) - 1)) - {index for index, _ in parts})
    return [*parts, *((index, np.empty(0, np.intp)) for index in others)]


def tiled_product(
    store: TileStore, edges: Array, strips: list[slice], piece: Piece, line_bytes: int
) -> tuple[TiledMatrix, ReadLog]:
    """Z Zᵀ, with a wave for each strip of Z's columns. `line_bytes` of X stand behind a column of Z.

    Also gives the log of that reading. So that its fingerprint covers all of X, a piece is also read for each of the
    store's rows of tiles that `edges` leave out. Those come last.
    """
    count, pairs = len(store.edges) - 1, triangle(len(edges) - 1)
    previous, log = Batch([None] * len(pairs), lambda: None), ReadLog()

    def wait(batch: Batch) -> None:
        """The batch's handles are the tiles, and then the logs of its pieces."""
        batch.wait()
        for each in store.fetch(batch.handles[len(pairs) :]):
            log.update(each)

    for strip in strips:
        graph, outputs = Graph(), []
        pieces = [store.add(graph, "piece", piece(graph, strip, i), with_log=True) for i in range(count)]
        for (i, j), total in zip(pairs, previous.handles, strict=False):
            work = later(tiles.plus_product, store.in_place, 1.0, total, pieces[i], pieces[j] if i > j else None)
            work = later(blas.mirror, work) if i == j and strip == strips[-1] else work
            outputs.append(
                store.add(graph, "accumulate", work, size=(strip.stop - strip.start) * line_bytes // len(pairs))
            )
        # A wave goes out before the last one is awaited, so that no worker idles between them.
        batch = store.submit(graph, [*outputs, *(graph.add("log", attrgetter("log"), each) for each in pieces)])
        wait(previous)
        previous = batch
    wait(previous)
    return TiledMatrix.stored(store, edges, dict(zip(pairs, previous.handles, strict=False))), log
