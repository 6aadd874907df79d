"""The Cholesky factor of a tiled matrix, which stays where the tiles live."""

from typing import Any

import numpy as np

from ridgedask.errors import SingularError
from ridgedask.graphs.tiles.homes import later
from ridgedask.graphs.tiles.matrix import TiledMatrix, triangle
from ridgedask.linalg import blas, tiles
from ridgedask.linalg.factors import Factor, probes
from ridgedask.model import Array
from ridgedask.planning.layout import between
from ridgedask.sources.base import Graph


class TiledFactor(Factor):
    """Of A = matrix + diag(ridge). Costs size³ / 3 flops, and each solve reads the factor twice.

    So one graph factorises and solves: `solution` is A⁻¹ right, for right (size, t). `response` is A⁻¹ applied to
    probes of the size of A's rounding errors, over eps, and gives the condition number.
    """

    def __init__(self, matrix: TiledMatrix, ridge: Array, right: Array | None = None) -> None:
        self._home, self._spans = matrix.home, between(matrix.edges)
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
        small = solved + [self._home.add(graph, "norms", each, is_tile=False) for each in squares]
        self._home.progress.begin("Factorising", sum(graph.sizes.values()))
        handles = self._home.keep(graph, [*small, *self._lower.values()])
        self._lower, found = dict(zip(self._lower, handles[len(small) :], strict=True)), handles[: len(small)]
        found = self._home.fetch(found)
        self.response, self.solution = np.hsplit(np.hstack(found[: len(solved)]).T, [noise.shape[1]])
        # Lower bounds for the scaled matrix's norm, from columns of its factor, and for its inverse's.
        inverse_norm = blas.column_squares(self.scales[:, None] * self.response).sum() / np.vdot(noise, self.response)
        self.condition = max(float(np.sum(found[len(solved) :], axis=0).max() * inverse_norm), 1.0)

    def _add_factorisation(self, graph: Graph, matrix: TiledMatrix, ridge: Array) -> None:
        home, lower, spans = self._home, self._lower, self._spans
        for i, j in triangle(len(spans)):
            own_ridge = ridge[spans[i]] if i == j else None
            tile: Any = later(tiles.with_ridge, matrix.recipe(graph, i, j), matrix.is_fresh, matrix.constant, own_ridge)
            for k in range(j):
                update = later(
                    tiles.plus_product, home.in_place, -1.0, tile, lower[i, k], lower[j, k] if i > j else None
                )
                tile = home.add(graph, "update", update)
            if i == j:
                finish = later(tiles.factorised, home.in_place, tile)
            else:
                finish = later(tiles.divided, home.in_place, True, tile, lower[j, j])
            size = 8 * (spans[i].stop - spans[i].start) * (spans[j].stop - spans[j].start)
            lower[i, j] = home.add(graph, "factor", finish, size=size)

    def _pieces(self, right: Array) -> list[Any]:
        return [self._home.place(np.array(right[span].T, dtype=np.float64, order="F")) for span in self._spans]

    def _forward(self, graph: Graph, row: list[Any], is_tile: bool = False) -> list[Any]:
        """row L⁻ᵀ, where `row` holds the last pieces, and those before them are zero. None is zero too."""
        home, solved = self._home, dict[int, Any]()
        for j, piece in enumerate(row, len(self._spans) - len(row)):
            for k, earlier in solved.items():
                work = later(tiles.plus_product, home.in_place, -1.0, piece, earlier, self._lower[j, k])
                piece = home.add(graph, "forward", work, is_tile)
            work = later(tiles.divided, home.in_place, True, piece, self._lower[j, j])
            solved[j] = home.add(graph, "forward", work, is_tile)
        return list(solved.values())

    def _backward(self, graph: Graph, row: list[Any]) -> list[Any]:
        """row L⁻¹. A piece of `row` may still be read by a forward step, so it is never changed."""
        home, solved = self._home, dict[int, Any]()
        for j, piece in reversed(list(enumerate(row))):
            for k, earlier in solved.items():
                work = later(tiles.plus_backward_product, piece, earlier, self._lower[k, j])
                piece = home.add(graph, "backward", work, is_tile=False)
            work = later(tiles.divided, False, False, piece, self._lower[j, j])
            solved[j] = home.add(graph, "backward", work, is_tile=False)
        return list(solved.values())[::-1]

    def _through(self, right: Array, *steps: Any) -> Array:
        if not right.shape[1]:
            return np.empty(right.shape)
        graph, row = Graph(), self._pieces(right)
        for step in steps:
            row = step(graph, row)
        return np.hstack(self._home.compute(graph, row)).T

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
            outputs = [self._home.add(graph, "squares", each, is_tile=False) for each in squares]
            found.append(np.sum(self._home.compute(graph, outputs), axis=0))
        return np.concatenate(found)
